"""Futures, and the thread that completes them."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import functools
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import CODES, Invalid
from ._result import Result

_CANCELLED = CODES["cancelled"]
_SPIN_S = 100e-6
_STANDARD_STATE = frozenset(vars(concurrent.futures.Future()))


class _Condition(threading.Condition):
    """Entered and left with no Python code, in which Ctrl-C could leave it locked."""

    __enter__ = property(operator.attrgetter("_lock.__enter__"))
    __exit__ = property(operator.attrgetter("_lock.__exit__"))


# The futures that a courier has yet to complete, with their conditions.
_undelivered: dict[Future, Any] = {}


def _release_abandoned_locks() -> None:
    """wait() and as_completed() lock futures one by one, and if Ctrl-C comes meanwhile, never
    unlock them. The courier would stop at the first."""
    for condition in _undelivered.copy().values():
        while condition._is_owned():
            condition.release()


class Future(concurrent.futures.Future[Result]):
    """A `concurrent.futures.Future` that can also be awaited. `Client.submit` makes it.

    It is done only once its job has ended, when nothing writes to the job's arrays any more.
    """

    # The standard class's lock, and a thread to complete it, cost as much as the rest of a small
    # job, and result() needs neither. So that state is made when something first asks for it, and
    # only from then on is the task watched by the courier.

    _withdrawn = False
    _success: Result | None = None

    def __init__(self, task: _native.Task, courier: Courier) -> None:
        self._task = task
        self._courier = courier

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name in _STANDARD_STATE:
                try:
                    self._make_state()
                except BaseException:
                    _release_abandoned_locks()
                    raise
            return object.__getattribute__(self, name)

    def _make_state(self) -> None:
        if not self._task.poll():
            self._courier.check_process()
        with self._courier.lock:
            if _STANDARD_STATE.isdisjoint(vars(self)):
                state: concurrent.futures.Future[Result] = concurrent.futures.Future()
                _undelivered[self] = state._condition = _Condition()
                if not self._task.watch(self):
                    del _undelivered[self]
                    self._complete(state)
                vars(self).update(vars(state))

    def _complete(self, future: concurrent.futures.Future[Result]) -> None:
        record = self._task.poll()
        assert record is not None
        if not record[0]:
            future.set_result(result := self._success or Result(record))
            self._success = result
        elif record[0] == _CANCELLED and self._withdrawn:
            concurrent.futures.Future.cancel(future)
            future.set_running_or_notify_cancel()
        else:
            future.set_exception(Result(record)._error())

    def _ask_to_cancel(self) -> None:
        if not self._task.poll():
            self._withdrawn = True
            self._task.cancel()

    def add_done_callback(self, fn: Callable[[Future], object]) -> None:
        # asyncio.wait() takes this for a future of its own loop, which the callback would not wake.
        if getattr(fn, "__module__", None) == "asyncio.tasks":
            raise TypeError("asyncio.wait() takes tasks; give it asyncio.ensure_future(future)")
        super().add_done_callback(functools.partial(self._courier.call_back, fn))

    def cancel(self) -> bool:
        """Stops the job, queued or running, and waits for that. False if it ended otherwise."""
        self._ask_to_cancel()
        record = self._task.wait(None)
        assert record is not None
        return self._withdrawn and record[0] == _CANCELLED and super().cancel()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def result(self, timeout: float | None = None) -> Result:
        """Raises the job's error unless it ended `ok`. Ctrl-C cancels the job."""
        if self._success is None:
            task = self._task
            record = task.poll()
            if record is None or task.watched:
                self._wait(timeout)
                record = task.poll()
            if record is None or record[0] or task.watched:
                return super().result(0)
            self._success = Result(record)
        return self._success

    def _wait(self, timeout: float | None) -> None:
        task = self._task
        if timeout == 0 or (self.done() if task.watched else task.poll()):
            return
        self._courier.check_may_wait("a future; use Client.run() there")
        try:
            # Another thread may begin to watch it meanwhile.
            if (task.watched or task.wait(timeout)) and task.watched:
                super().exception(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise

    def __await__(self) -> Generator[Any, None, Result]:
        return self._await().__await__()

    async def _await(self) -> Result:
        import asyncio

        task = self._task
        try:
            # A small job ends sooner than two threads can be woken, so the loop first turns freely.
            until = time.perf_counter() + _SPIN_S
            while not task.poll() and time.perf_counter() < until:
                await asyncio.sleep(0)
            if task.watched or not task.poll():
                await self._until_done()
        except asyncio.CancelledError:
            self._ask_to_cancel()
            while not self.done():  # the job may write to its arrays until then
                with contextlib.suppress(asyncio.CancelledError):
                    await self._until_done()
            raise
        if self._withdrawn and self.cancelled():
            raise asyncio.CancelledError
        return self.result()

    async def _until_done(self) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(ended.set)

        if not self.done():
            self._courier.check_may_wait("a future; use Client.run() there")
            self.add_done_callback(wake)
            await ended.wait()


class Courier:
    """The thread that completes one connection's watched futures and runs their callbacks."""

    def __init__(self, connection: _native.Connection) -> None:
        self.lock = threading.RLock()  # for making a future's state
        self._connection = connection
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._serve, name="gpuq-futures", daemon=True)
        self._thread.start()
        _couriers.add(self)

    def _serve(self) -> None:
        while self._deliver():
            pass

    def _deliver(self) -> bool:
        futures = self._connection.take_watchers()
        for future in futures or ():
            try:
                future._complete(future)
            except BaseException as error:
                self._report(error)
            _undelivered.pop(future, None)
        return futures is not None

    def call_back(self, callback: Callable[[Future], object], future: Future) -> None:
        """The standard class skips the callbacks after a SystemExit, and one may end an `await`."""
        try:
            callback(future)
        except BaseException as error:
            if isinstance(error, Exception) or not self._is_current():
                raise
            self._report(error)

    def _report(self, error: BaseException) -> None:
        hook_arguments = (type(error), error, error.__traceback__, self._thread)
        threading.excepthook(threading.ExceptHookArgs(hook_arguments))

    def _is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise Invalid("a future does not survive fork(); wait for it in the parent")

    def check_may_wait(self, what: str) -> None:
        self.check_process()
        if self._is_current():
            raise Invalid(f"a done-callback cannot wait for {what}")

    def flush(self) -> None:
        """Waits for every job, and for those that their callbacks submit."""
        self.check_may_wait("all jobs; use close(cancel=True) there")
        _release_abandoned_locks()
        self._connection.flush()

    def stop(self) -> None:
        """Cancels what is outstanding, disconnects, and completes every future."""
        if os.getpid() == self._pid:
            _release_abandoned_locks()
            self._connection.abort()
            if not self._is_current():
                self._thread.join()


_couriers: weakref.WeakSet[Courier] = weakref.WeakSet()


@atexit.register
def _stop_couriers() -> None:
    """One whose client has been dropped may still have callbacks to run."""
    for courier in _couriers.copy():
        courier.stop()
