"""A connection to gpuqd."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._buffers import Array, Resident, Shape, Shaped, check_array
from ._builtins import Compare, Eigh, Matmul, Operand, Reduce, Reduction
from ._detached import DetachedJob, Predecessors, detach, open_detached
from ._errors import Disconnected, Invalid
from ._future import Courier, Future
from ._job import Job, JobOptions
from ._judge import judge
from ._modules import Module
from ._result import Result, Timing
from ._session import Loadable, Loaded, Session
from ._tensors import CudaArray, Tensor
from ._verdict import Verdict
from ._waiting import interruptibly

if TYPE_CHECKING:
    from typing_extensions import Unpack

_DEFAULT_RECONNECT_S = 60.0
_REDIAL_PAUSE_S = 0.1


@functools.cache
def _find_daemon() -> str:
    """The gpuqd that came with the package is of its version, so it is preferred to $PATH's."""
    import importlib.metadata

    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("gpuq") or ():
            if file.name == "gpuqd" and os.access(path := str(file.locate()), os.X_OK):
                return os.path.realpath(path)
    return "gpuqd"


def _list_devices(devices: Iterable[int | str] | int | str | None) -> str | None:
    if devices is None:
        return None
    names = (
        str(devices) if isinstance(devices, int | np.integer | str) else ",".join(map(str, devices))
    )
    if not names:
        raise Invalid("devices names no GPU")
    return names


def _disconnect(connection: _native.Connection, pid: int) -> None:
    """A client can be dropped under any lock, so this must not wait for callbacks."""
    if os.getpid() == pid:
        connection.abort()


def _hold(task: _native.Task, after: Future | Iterable[Future]) -> None:
    for future in [after] if isinstance(after, Future) else after:
        if not isinstance(future, Future):
            raise TypeError(f"after takes the futures of submit(), not {type(future).__name__}")
        future._task.poll()
        task.after(future._task)


class Client(Session):
    """One connection, from `connect`. Any thread may use it; a child of fork() may not.

    Leaving a `with` block waits for the outstanding jobs, or cancels them if there is an exception.
    They are also cancelled when the interpreter exits.
    """

    def __init__(self, connection: _native.Connection) -> None:
        super().__init__(connection)
        self._courier = Courier(connection)
        self._finalizer = weakref.finalize(self, _disconnect, connection, self._pid)

    def __enter__(self) -> Client:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(cancel=kind is not None)

    def flush(self) -> None:
        """Waits until every job has ended and its future's callbacks have returned."""
        if os.getpid() == self._pid:
            self._courier.flush()

    def close(self, *, cancel: bool = False) -> None:
        """Waits for the outstanding jobs, or cancels them, and disconnects. Ctrl-C cancels them."""
        try:
            if not cancel:
                self.flush()
        except KeyboardInterrupt:
            self.close(cancel=True)
            raise
        self._finalizer()
        self._courier.stop()
        self._modules.clear()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be pickled; send the job, and connect where it arrives")

    # ---- Jobs

    def _build(self, job: Job) -> _native.Task:
        if not isinstance(job, Job):
            raise TypeError(f"expected kernel.job(...) or Job(step, ...), not {type(job).__name__}")
        return job._build(self)

    def run(self, job: Job) -> Result:
        """Runs a job, and raises its error unless it ends `ok`. Ctrl-C cancels it."""
        return self._run(self._build(job))

    def submit(self, job: Job, *, after: Future | Iterable[Future] = ()) -> Future:
        """Queues a job. Past `max_in_flight`, this waits for room.

        It is held until the futures in `after` have ended `ok`, and its inputs are read only then.
        If one of them ends otherwise, it ends `Interrupted`.
        """
        task = self._build(job)
        if after:
            _hold(task, after)
        future = Future(task, self._courier)
        try:
            task.submit(self)
        except BaseException:
            future._ask_to_cancel()  # Ctrl-C can come just after the job was accepted
            raise
        return future

    def detach(self, job: Job, *, key: str | None = None, after: Predecessors = ()) -> DetachedJob:
        """Stores a copy of a job and its inputs, which outlives this process and the daemon.

        Its own arrays are never written. Repeating the call with the same `key` makes no new job.
        It runs only once the detached jobs in `after` have ended `ok`.
        """
        return detach(self, job, key, after)

    def open_detached(self, id_or_key: int | str) -> DetachedJob:
        """A stored job, by its id or by the key that it was given."""
        return open_detached(self, id_or_key)

    def check(self, job: Job) -> Result:
        """Runs a job alone, looking for stray writes, changed inputs and unwritten outputs."""
        return self.run(job.replace(check=True))

    def bench(self, job: Job, repeats: int = 20, **options: Unpack[JobOptions]) -> Timing:
        """Times a job's steps with the GPU to itself. Its warnings become Python's."""
        if repeats < 1:
            raise Invalid(f"repeats is 1 or more, not {repeats}")
        result = self.run(job.replace(**options).replace(bench=repeats))
        for warning in result.warnings:
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        assert result.timing is not None
        return result.timing

    def judge(
        self,
        jobs: Job | Iterable[Job],
        *,
        repeats: int | None = None,
        **options: Unpack[JobOptions],
    ) -> Verdict:
        """Checks and times one candidate. Each job is a case, with `expect` on its outputs.

        The cases run in order until one fails, and that is a verdict and not an exception. Each is
        timed 10 times, unless `repeats` or the job's own `bench` says otherwise.
        """
        if repeats is not None and not 1 <= repeats <= 10000:
            raise Invalid(f"repeats is from 1 to 10,000, not {repeats}")
        if repeats is not None:
            options["bench"] = repeats
        return judge(self, self.run, jobs, options)

    # ---- Modules

    def load(self, module: Module) -> str:
        """Compiles and sends a module now, not with its first job. Returns its warnings."""
        return self._load(module, frozenset(module._asked)).log

    def inspect(self, module: Module) -> dict[str, Any]:
        """Describes a module's kernels, as `gpuq inspect --json` does."""
        loaded = self._load(module, frozenset(module._asked))
        return dict(json.loads(interruptibly(_native.inspect, loaded.handle)))

    # ---- Memory

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        """An uninitialised array that this client's jobs use without a copy."""
        layout = Shaped(shape, dtype)
        memory: Any = self._connection.alloc(layout.nbytes)
        return np.ndarray(layout.shape, layout.dtype, memory)

    def resident(
        self,
        shape: Shape,
        dtype: DTypeLike,
        *,
        device: int | str | None = None,
        name: str | None = None,
    ) -> Resident:
        """Zeros on a GPU: by default, the one with the most room. They move to the jobs that need
        them, but have their home on `device`. With a `name`, they outlast the connection."""
        return Resident(self, shape, dtype, None if device is None else str(device), name)

    def upload(
        self, array: Array | Tensor, *, device: int | str | None = None, name: str | None = None
    ) -> Resident:
        """A resident copy of an array. A CUDA array's is on its own GPU by default. Others can
        open it by `name` only once it has all of the data."""
        array = check_array(array, "upload", False)
        if device is None and isinstance(array, CudaArray):
            device = next((gpu.uuid for gpu in self.devices if gpu.uuid == array.uuid), None)
        home = None if device is None else str(device)
        resident = Resident(self, array.shape, array.dtype, home, name, _is_draft=True)
        resident.upload(array)
        if name is not None:
            resident._publish()
        return resident

    def open_resident(self, name: str) -> Resident:
        """A resident that any of this user's connections has made with that name."""
        return Resident._open(self, name)

    def remove_resident(self, name: str) -> None:
        """Frees the name. The memory goes when those who have it open have freed it."""
        self.request("remove", name=name)

    # ---- Built-ins. For a future, or for options, submit `Job(Matmul(a, b))` and so on.

    def reduce(self, reduction: Reduction, x: Operand, y: Operand | None = None) -> Any:
        """One NumPy scalar from all of `x`. `y` is the other side of a `dot`."""
        return self.run(Job(Reduce(reduction, x, y))).outputs[-1][()]

    def matmul(self, a: Operand, b: Operand) -> Array:
        return self.run(Job(Matmul(a, b))).outputs[-1]

    def eigh(self, a: Operand) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors, as `numpy.linalg.eigh` gives them."""
        *_, values, vectors = self.run(Job(Eigh(a))).outputs
        return values, vectors

    def compare(
        self, actual: Operand, expected: Operand, *, rtol: float = 0.0, atol: float = 0.0
    ) -> None:
        """Raises `CheckFailed` unless |actual - expected| <= atol + rtol |expected| throughout."""
        self.run(Job(Compare(actual, expected, rtol=rtol, atol=atol)))

    # ---- The daemon

    def request(self, op: str, /, **fields: object) -> dict[str, Any]:
        """Sends one control message, such as `status`, and returns the answer."""
        message = json.dumps({"op": op, **fields})
        return dict(json.loads(interruptibly(self._connection.request, message)))


class _ReconnectingClient(Client):
    """Connects again when it is next used after its daemon has gone."""

    def __init__(
        self,
        connection: _native.Connection,
        dial: Callable[[], _native.Connection],
        patience_s: float,
    ) -> None:
        self._dial, self._patience_s = dial, patience_s
        self._redialling = threading.Lock()
        super().__init__(connection)

    @property
    def _connection(self) -> _native.Connection:
        self._reconnect_if_lost()
        return self._current

    @_connection.setter
    def _connection(self, connection: _native.Connection) -> None:
        self._current = connection

    def _load(self, module: Loadable, names: frozenset[str]) -> Loaded:
        self._reconnect_if_lost()
        return super()._load(module, names)

    def _reconnect_if_lost(self) -> None:
        if os.getpid() != self._pid or not self._current.is_lost():
            return
        with self._redialling:
            if self._current.is_lost():
                connection, let_go = self._await_daemon(), self._finalizer
                # The old connection's thread completes its futures, and then ends.
                Client.__init__(self, connection)
                let_go()

    def _await_daemon(self) -> _native.Connection:
        deadline = time.monotonic() + self._patience_s
        while time.monotonic() < deadline:
            with contextlib.suppress(Disconnected):
                return self._dial()
            time.sleep(_REDIAL_PAUSE_S)
        return self._dial()


def connect(
    socket: str | os.PathLike[str] | None = None,
    *,
    private: bool = False,
    autostart: bool = True,
    max_in_flight: int = 1024,
    devices: Iterable[int | str] | int | str | None = None,
    reconnect: bool | float = False,
) -> Client:
    """Connects to `socket`, to $GPUQ_SOCKET, to this user's own daemon or to the system's.

    If no socket is named and no daemon answers, one is started for this user. A `private` client
    shares a GPU address space with no other. `devices` limits it to some GPUs, by index or UUID,
    in place of $GPUQ_DEVICES. With `reconnect`, a client whose daemon has gone connects again when
    it is next used, and waits that many seconds for one, or 60 for True.
    """
    path = os.fsencode(socket) if socket is not None else b""
    if socket is not None and not path:
        raise Invalid("the socket's path is empty")
    gpuqd = os.fsencode(_find_daemon()) if autostart and not path else b""
    patience_s = _DEFAULT_RECONNECT_S if reconnect is True else float(reconnect)

    def dial(path: bytes, limit: str | None) -> _native.Connection:
        return interruptibly(_native.Connection, path, gpuqd, private, max_in_flight, limit)

    limit = _list_devices(devices)
    connection = dial(path, limit)
    client: Client
    if reconnect:
        # The environment, the working directory and the GPUs' indices may change meanwhile.
        path = path or os.environb.get(b"GPUQ_SOCKET", b"")
        if limit or os.environ.get("GPUQ_DEVICES"):
            limit = ",".join(uuid for uuid, _, allowed in connection.describe()[0] if allowed)
        redial = functools.partial(dial, path and os.path.abspath(path), limit)
        client = _ReconnectingClient(connection, redial, patience_s)
    else:
        client = Client(connection)
    if warning := connection.warning():
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return client
