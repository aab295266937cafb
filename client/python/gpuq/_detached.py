"""Detached jobs, which the daemon stores. A job's note says what arrays its outputs are."""

from __future__ import annotations

import contextlib
import json
import operator
import struct
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from ._buffers import Array
from ._errors import CODES, Denied, Error, Invalid
from ._job import Job
from ._native import Connection
from ._result import Result
from ._session import Session
from ._waiting import interruptibly

_STORING_MS = 10_000
_LONGEST_WAIT_S = 5.0  # a wait that Ctrl-C has left behind ends within this


def _ask(connection: Connection, op: str, **fields: object) -> dict[str, Any]:
    message = json.dumps({"op": op, **fields})
    return dict(json.loads(interruptibly(connection.request, message)))


def _describe(array: Array, buffer: int | None) -> dict[str, Any]:
    """The types of ml_dtypes have only a name, and a structured type has only its fields."""
    dtype = array.dtype
    is_native = dtype.kind != "V" and dtype.isbuiltin != 2
    kind = np.lib.format.dtype_to_descr(dtype) if is_native or dtype.names else dtype.name
    return {"buffer": buffer, "dtype": kind, "shape": array.shape, "strides": array.strides}


def _dtype_of(kind: Any) -> np.dtype[Any]:
    import ml_dtypes

    if isinstance(kind, str):
        return np.dtype(getattr(ml_dtypes, kind, kind))
    return np.dtype(np.lib.format.descr_to_dtype(kind))


def _arrays_in(note: str) -> list[dict[str, Any]] | None:
    try:
        return list(json.loads(note)["gpuq_arrays"])
    except (ValueError, KeyError, TypeError):
        return None


def _location_in(ending: dict[str, Any]) -> Any:
    if not (at := ending.get("location")):
        return None
    block, thread = (tuple(at.get(name) or (0, 0, 0)) for name in ("block", "thread"))
    has_thread = at.get("thread") is not None
    return at["kernel"], at.get("file"), at.get("line"), has_thread, block, thread, at.get("offset")


class DetachedJob:
    """A job on the daemon's disk, from `Client.detach` or `Client.open_detached`."""

    def __init__(self, client: Session, id: int, connection: Connection | None = None) -> None:
        self._client = client
        self.id = id
        self._known_to = connection or client._connection
        # The first and last time at which it can have been submitted.
        self._submitted_ms = 0, time.time_ns() // 1_000_000
        # The id must reach the caller even if the daemon has gone since it gave it.
        with contextlib.suppress(Error):
            exact_ms = _ask(self._known_to, "find", job=id)["submitted_ms"]
            self._submitted_ms = exact_ms, exact_ms

    def _check(self, connection: Connection) -> Connection:
        """Another connection's daemon may have a new store, in which the id is another job's."""
        if connection is not self._known_to:
            self._compare(_ask(connection, "find", job=self.id))
            self._known_to = connection
        return connection

    def _check_if_stored(self, connection: Connection) -> None:
        if connection is self._known_to:
            return
        try:
            found = _ask(connection, "find", job=self.id)
        except (Denied, Invalid):
            return
        self._compare(found)

    def _compare(self, found: dict[str, Any]) -> None:
        first_ms, last_ms = self._submitted_ms
        if not first_ms <= found["submitted_ms"] <= last_ms:
            raise Invalid(f"the daemon has another store, where {self.id} is another job's id")

    def _ask(self, op: str, **fields: object) -> dict[str, Any]:
        return _ask(self._check(self._client._connection), op, job=self.id, **fields)

    def done(self) -> bool:
        return "result" in self._ask("wait", timeout_ms=0)

    def result(self, timeout: float | None = None) -> Result:
        """Waits, and raises the job's error unless it ended `ok`. The outputs are new arrays.

        Ctrl-C, or `TimeoutError`, leaves the job as it is.
        """
        answer = self._await_end(timeout)
        ending = answer["result"]
        code = 0 if ending["status"] == "ok" else CODES[ending["status"]]
        record: Any = (
            code,
            ending.get("message", ""),
            ending["log"],
            ending["device"],
            self.id,
            struct.pack("5Q", *map(int, ending["stage_ns"])),
            () if code else self._fetch_outputs(answer),
            (tuple(ending.get("warnings", ())), (), 0, 0, [], None),
            _location_in(ending),
        )
        result = Result(record)
        result.raise_for_status()
        return result

    def cancel(self) -> bool:
        """False if it has ended already."""
        try:
            self._ask("cancel")
        except (Invalid, Denied):
            # One whose result is being stored can no longer be cancelled, and is not yet done.
            if "result" in self._ask("wait", timeout_ms=_STORING_MS):
                return False
            raise
        return True

    def forget(self) -> None:
        """Removes a job that has ended, with its outputs and its key."""
        self._ask("forget")

    def _await_end(self, timeout: float | None) -> dict[str, Any]:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            wait_s = min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT_S)
            answer = self._ask("wait", timeout_ms=round(wait_s * 1000))
            if "result" in answer:
                return answer
            if time.monotonic() >= deadline:
                raise TimeoutError(f"detached job {self.id} has not ended")

    def _fetch_outputs(self, answer: dict[str, Any]) -> tuple[Array, ...]:
        connection = self._check(self._client._connection)
        data = {}
        for output in answer["result"]["outputs"]:
            data[output["buffer"]] = memory = np.empty(output["size"], np.uint8)
            interruptibly(connection.fetch, self.id, output["buffer"], memory)
        if (arrays := _arrays_in(answer["note"])) is None:
            return tuple(data.values())
        return tuple(
            np.empty(each["shape"], _dtype_of(each["dtype"]))
            if each["buffer"] is None
            else np.ndarray(
                each["shape"], _dtype_of(each["dtype"]), data[each["buffer"]], 0, each["strides"]
            )
            for each in arrays
        )

    def __repr__(self) -> str:
        return f"<gpuq.DetachedJob {self.id}>"


Predecessors = DetachedJob | int | Iterable[DetachedJob | int]


def detach(client: Session, job: Job, key: str | None, after: Predecessors) -> DetachedJob:
    if not isinstance(job, Job):
        raise TypeError(f"expected kernel.job(...) or Job(step, ...), not {type(job).__name__}")
    task = job._build(client, may_spread=False)
    connection = client._connection
    for each in [after] if isinstance(after, DetachedJob | int) else after:
        # A submit with a key may be repeated after its predecessor has been forgotten.
        if isinstance(each, DetachedJob):
            each._check_if_stored(connection)
        task.after_detached(each.id if isinstance(each, DetachedJob) else operator.index(each))
    if not all(isinstance(array, np.ndarray) for array in task.outputs()):
        raise Invalid("the outputs of a detached job are NumPy arrays")
    arrays = [_describe(array, task.output_index(array)) for array in task.outputs()]
    id = interruptibly(task.detach, key, json.dumps({"gpuq_arrays": arrays}))
    return DetachedJob(client, id, connection)


def open_detached(client: Session, id_or_key: int | str) -> DetachedJob:
    connection = client._connection
    if isinstance(id_or_key, str):
        return DetachedJob(client, _ask(connection, "find", key=id_or_key)["job"], connection)
    _ask(connection, "outputs", job=operator.index(id_or_key))
    return DetachedJob(client, operator.index(id_or_key), connection)
