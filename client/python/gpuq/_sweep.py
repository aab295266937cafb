"""Checking and timing every variant of a kernel."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
import os
import queue
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._client import Client, connect
from ._errors import Disconnected, Error, Invalid
from ._expectation import CompareFunction
from ._job import Job, JobOptions
from ._journal import Journal
from ._keys import Key, Keys, describe_gpus
from ._mirrors import Mirrors
from ._modules import Source
from ._plan import Parameters, Plan
from ._result import Result
from ._table import COLUMNS, Row, Table
from ._tensors import to_numpy
from ._waiting import take

_LEADERS = 3
_MOST_FINALS = 4
_UNSETTLED = frozenset({"busy", "cancelled", "disconnected", "expired", "interrupted", "too_large"})


def _is_settled(row: Row) -> bool:
    """False if the row says nothing of its variant. A compiler that left no log was killed."""
    return row.status not in _UNSETTLED and (row.status != "compile_error" or bool(row.log))


def _keys(plan: Plan, variants: Sequence[Parameters], gpus: dict[str, object] | None) -> list[Key]:
    shared = Keys(gpus)
    keys = [Key(shared, plan.job(each)) for each in variants]
    if not all(key.text for key in keys):
        message = "the journal keeps no variant whose #include names its file through a macro"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return keys


def _variants(
    grid: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    where: Callable[[Parameters], bool] | None,
) -> list[Parameters]:
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise TypeError(f"the grid needs a list of values for {name}, such as [{values!r}]")
        grid = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
    plain = (
        {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in each.items()
        }
        for each in grid
    )
    distinct = {repr(sorted(each.items())): each for each in plain}
    if clashes := {name for each in distinct.values() for name in each}.intersection(COLUMNS):
        raise Invalid(f"the table has a column called {min(clashes)}; give the macro another name")
    return [each for each in distinct.values() if where is None or where(each)]


class _Runner:
    """Runs a sweep's jobs on one client, from any thread, until it is stopped."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.gpus = describe_gpus(client)
        self._mirrors = Mirrors(client)
        self._running: set[concurrent.futures.Future[Result]] = set()
        self._stopping = threading.Event()

    def __call__(self, job: Job) -> Result:
        """A client may reconnect at any point, which must not be held against a variant."""
        while True:
            connection = self.client._connection
            if describe_gpus(self.client) != self.gpus:
                raise Disconnected("the daemon came back with other GPUs; begin the sweep again")
            try:
                result = self._run(job)
            except Error as error:
                if isinstance(error, Disconnected) or self.client._connection is connection:
                    raise
            else:
                if self.client._connection is connection:
                    return result

    def _run(self, job: Job) -> Result:
        with self._mirrors.applied_to(job) as mirrored:
            self._running.add(future := self.client.submit(mirrored))
            try:
                if self._stopping.is_set():
                    future.cancel()
                return future.result()
            finally:
                self._running.discard(future)

    def stop(self) -> None:
        self._stopping.set()
        for future in self._running.copy():
            future.cancel()
        self._mirrors.clear()


def _judge_here(
    run: _Runner, plan: Plan, variants: Sequence[Parameters], threads: int | None
) -> Generator[tuple[int, Row], None, None]:
    """Each thread compiles a variant and then waits for it, so the GPUs and the cores both work.

    Futures will not do: Ctrl-C in as_completed() leaves them locked, and their threads stuck.
    """
    threads = threads or len(os.sched_getaffinity(0)) + len(run.client.devices)
    if threads < 1:
        raise ValueError(f"threads must be 1 or more; got {threads}")
    threads = min(threads, len(variants))
    left: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    judged: queue.SimpleQueue[tuple[int, Row] | BaseException] = queue.SimpleQueue()
    is_over = False

    def judge() -> None:
        while (index := left.get()) is not None and not is_over:
            try:
                judged.put((index, plan.judge(run, variants[index])))
            except BaseException as error:
                judged.put(error)

    try:
        # A compilation can take minutes, so Ctrl-C does not wait for the threads.
        for _ in range(threads):
            threading.Thread(target=judge, name="gpuq-sweep", daemon=True).start()
        for index in range(len(variants)):
            left.put(index)
        for _ in variants:
            yield take(judged)
    finally:
        is_over = True
        for _ in range(threads):
            left.put(None)


def _time_leaders(
    time_in_turns: Callable[[list[Row]], list[Row]], rows: dict[int, Row], new: set[int]
) -> Iterator[tuple[int, Row]]:
    """The least of many noisy times is too low, so the fastest rows are replaced by new ones."""
    timed_again: set[int] = set()
    for _ in range(_MOST_FINALS):
        good = [i for i, row in rows.items() if row.ok]
        leaders = sorted(good, key=lambda i: rows[i].median or 0)[:_LEADERS]
        if len(leaders) < 2 or leaders[0] in timed_again or new.isdisjoint(leaders):
            return
        timed_again.update(leaders)
        for i, row in zip(leaders, time_in_turns([rows[i] for i in leaders]), strict=True):
            if _is_settled(row):
                yield i, row


def _definable(source: Any) -> Any:
    """What has `define`. Triton is imported only for one of its own functions."""
    if type(source).__module__.startswith("triton."):
        from .triton import Kernel

        return Kernel(source)
    if not hasattr(source, "define"):
        raise TypeError(
            "a sweep takes a gpuq.Source, such as Source.open(path), or a Triton function"
        )
    return source


def sweep(
    source: Source | Any,
    grid: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    job: Callable[[Any, Parameters], Job],
    expected: ArrayLike | tuple[ArrayLike | None, ...] | None = None,
    *,
    where: Callable[[Parameters], bool] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    compare: CompareFunction | None = None,
    timeout: float = 2.0,
    repeats: int = 10,
    flush_l2: bool = False,
    journal: str | os.PathLike[str] | None = None,
    rejudge: bool = False,
    client: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Table:
    """Compiles, checks and times every variant of a source, and returns a row for each.

    source    a `Source`; or a `@triton.jit` function, whose macros are its keyword arguments
    grid      values for each macro, which are tried in every combination; or a list of variants
    job       given the source with a variant's macros defined, and the variant, returns its job
    expected  the right answer, or a tuple with one (or None) for each Out and InOut of the job;
              None if the job's markers hold the answers
    where     says which variants to try
    timeout   the seconds after which one run is taken to hang
    journal   a file that keeps each row, so that the same sweep goes on from where it stopped
    rejudge   whether to try the variants that are in the journal too, and replace their rows
    client    a `gpuq.Client`, or a `distributed.Client`; by default, a private connection
    threads   how many variants are under way at once; by default, one for each core and each GPU
    progress  whether to show a bar; by default, only on a terminal or in a notebook
    """
    from tqdm.auto import tqdm

    source = _definable(source)
    answers = expected if isinstance(expected, tuple) else (expected,)
    if compare and (rtol is not None or atol is not None or equal_nan):
        raise Invalid("compare takes the place of rtol, atol and equal_nan; give one or the other")
    if not 1 <= repeats <= 10000 or not timeout > 0:
        raise Invalid(f"repeats is from 1 to 10,000 and timeout above 0; got {repeats}, {timeout}")
    options = JobOptions(check=True, bench=repeats, flush_l2=flush_l2, timeout=timeout)
    arrays = tuple(None if answer is None else to_numpy(answer) for answer in answers)
    plan = Plan(
        source, job, None if expected is None else arrays, rtol, atol, equal_nan, compare, options
    )
    variants = _variants(grid, where)
    kept = None if journal is None else Journal(journal)

    with contextlib.ExitStack() as stack:
        if client is None:
            client = stack.enter_context(connect(private=True))
        run = _Runner(client) if isinstance(client, Client) else None
        keys = _keys(plan, variants, run.gpus if run else None) if kept else []
        rows = {
            i: dataclasses.replace(kept.rows[key.text], parameters=variants[i])
            for i, key in enumerate(keys)
            if kept and key.text and key.text in kept.rows and not rejudge
        }
        left = [i for i in range(len(variants)) if i not in rows]
        if run:
            stack.callback(run.stop)
            judged = _judge_here(run, plan, [variants[i] for i in left], threads)
            time_in_turns = functools.partial(plan.time_in_turns, run)
        else:
            from .dask import _judge_on, _time_in_turns_on

            judged = _judge_on(client, plan, [variants[i] for i in left])
            time_in_turns = functools.partial(_time_in_turns_on, client, plan)
        stack.callback(judged.close)

        hidden = None if progress is None else not progress
        bar = tqdm(total=len(variants), initial=len(rows), unit="variant", disable=hidden)
        stack.callback(bar.close)
        failed = sum(not row.ok for row in rows.values())

        def keep(index: int, row: Row) -> None:
            if (
                kept
                and _is_settled(row)
                and (text := keys[index].text)
                and keys[index].is_current()
            ):
                kept.add(text, row)

        for position, row in judged:
            rows[left[position]] = row
            keep(left[position], row)
            failed += not row.ok
            bar.set_postfix(failed=failed, refresh=False)
            bar.update()
        for index, row in _time_leaders(time_in_turns, rows, set(left)):
            rows[index] = row
            # A cluster's last times are of whichever worker was free, and so are not kept.
            if run or not row.ok:
                keep(index, row)
    return Table(rows[i] for i in range(len(variants)))
