"""Jobs and sweeps on a `dask.distributed` cluster, whose workers each use their machine's gpuqd.

Dask moves the jobs, retries them and keeps track of the workers. A task fails, and so is retried,
only if its worker has no daemon to use; whatever a daemon says of a job is the task's result.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
import threading
import time
import uuid
from collections.abc import Generator, Sequence
from typing import Any

from ._client import Client, connect
from ._errors import Denied, Disconnected, Error, LocalError
from ._job import Job
from ._plan import Parameters, Plan
from ._result import Result
from ._table import Row

__all__ = ["client", "run", "submit"]

_RETRIES = 5
# A worker with no daemon would otherwise use up the retries of every task in an instant.
_PAUSE_AFTER_LOSS_S = 1.0

_lock = threading.Lock()
_clients: dict[int, Client] = {}


def _client(lost: Client | None = None) -> Client:
    with _lock:
        if _clients.get(os.getpid()) in (None, lost):
            _clients[os.getpid()] = connect()
        return _clients[os.getpid()]


def client() -> Client:
    """This process's connection, as `gpuq.connect()` finds it: $GPUQ_SOCKET is the worker's.

    One that has been lost or closed is replaced.
    """
    gpu = _client()
    try:
        gpu.request("usage")
    except Disconnected:
        return _client(lost=gpu)
    return gpu


def _run(job: Job) -> Result:
    """Connects again once, in case the daemon has been restarted."""
    try:
        return _client().run(job)
    except Disconnected:
        time.sleep(_PAUSE_AFTER_LOSS_S)
        return client().run(job)


def run(job: Job) -> Result:
    """The task for a job, as in `cluster.map(gpuq.dask.run, jobs, pure=False, retries=5)`.

    The job's own arrays are left as they are; what it wrote is in `Result.outputs`. If the job did
    not end `ok`, that raises its error.
    """
    # Dask may run a task twice on the same arguments, and its arrays may be read-only.
    memo: dict[int, Any] = {}
    for step in job.steps:
        for _, source, written in step._transfers():
            if source is not None:
                memo.setdefault(id(source), source)
            if written is not None:
                memo[id(written)] = written.copy(order="K")
    try:
        return _run(copy.deepcopy(job, memo))
    except (Denied, Disconnected, LocalError):
        raise
    except Error as error:
        return Result._of(error)


def submit(cluster: Any, job: Job, **options: Any) -> Any:
    """Submits a job to a `distributed.Client`, and returns Dask's future for its `Result`."""
    return cluster.submit(run, job, **{"pure": False, "retries": _RETRIES} | options)


@dataclasses.dataclass(frozen=True)
class _Sweep:
    plan: Plan
    variants: Sequence[Parameters]

    def itself(self) -> _Sweep:
        return self

    def judge(self, index: int) -> Row:
        return self.plan.judge(_run, self.variants[index])


def _judge_on(
    cluster: Any, plan: Plan, variants: Sequence[Parameters]
) -> Generator[tuple[int, Row], None, None]:
    import distributed

    if not isinstance(cluster, distributed.Client):
        raise TypeError(f"client is a gpuq.Client or a distributed.Client, not {type(cluster)}")
    name = uuid.uuid4().hex
    # As a task's result, and unlike scattered data, this survives the worker that holds it.
    shared = cluster.submit(_Sweep(plan, variants).itself, key=f"gpuq-plan-{name}")
    keys = [f"gpuq-variant-{name}-{index}" for index in range(len(variants))]
    futures = [
        cluster.submit(_Sweep.judge, shared, index, key=key, retries=_RETRIES)
        for index, key in enumerate(keys)
    ]
    indices = {key: index for index, key in enumerate(keys)}
    try:
        for future in distributed.as_completed(futures, loop=cluster.loop):
            index = indices[future.key]
            try:
                row = future.result()
            except Disconnected as error:
                row = Row(variants[index], error.status, error.message)
            except distributed.KilledWorker as error:
                row = Row(variants[index], "interrupted", str(error))
            # A result that is kept would be computed again if its worker were lost.
            future.release()
            yield index, row
    finally:
        cluster.cancel([shared, *futures])


def _time_in_turns_on(cluster: Any, plan: Plan, rows: list[Row]) -> list[Row]:
    """As one task, so that one machine times them all. If none can, they keep their times."""
    import distributed

    key = f"gpuq-leaders-{uuid.uuid4().hex}"
    task = functools.partial(plan.time_in_turns, _run, rows)
    try:
        return list(cluster.submit(task, key=key, retries=_RETRIES).result())
    except (Disconnected, distributed.KilledWorker):
        return rows
