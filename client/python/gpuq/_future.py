"""Futures, and the thread that completes them."""

from __future__ import annotations

import concurrent.futures
import contextlib
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import CODES, Invalid
from ._result import Result

if TYPE_CHECKING:
    from ._client import Client

_CANCELLED = CODES["cancelled"]


class Future(concurrent.futures.Future[Result]):
    """A `concurrent.futures.Future` that can also be awaited.

    It is done only once its job has ended, when nothing writes to the job's arrays any more.
    """

    # These two are dropped when the job ends.
    _task: _native.Task | None = None
    _client: Client | None = None
    _withdrawn = False
    _success: Result | None = None  # which result() can return with no lock

    def _ask_to_cancel(self) -> _native.Task | None:
        if task := self._task:
            self._withdrawn = True
            task.cancel()
        return task

    def cancel(self) -> bool:
        """Stops the job, queued or running, and waits for that. False if it ended otherwise."""
        task = self._ask_to_cancel()
        return super().cancel() if task and task.wait() == _CANCELLED else self.cancelled()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def result(self, timeout: float | None = None) -> Result:
        """Raises the job's error unless it ended `ok`. Ctrl-C cancels the job."""
        if self._success is not None:
            return self._success
        if self._task:
            self._wait(timeout)
        return super().result(0)

    def _wait(self, timeout: float | None) -> None:
        client = self._client
        if client and timeout != 0 and client._courier.is_current():
            raise Invalid("a done-callback cannot wait for a future; use Client.run() there")
        try:
            super().exception(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise

    def __await__(self) -> Generator[Any, None, Result]:
        return self._await().__await__()

    async def _await(self) -> Result:
        import asyncio

        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(ended.set)

        if not self.done():
            self.add_done_callback(wake)
            try:
                await ended.wait()
            except asyncio.CancelledError:
                self._ask_to_cancel()
                await ended.wait()
                raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()

    def _complete(self, record: _native._Record) -> None:
        client, self._client = self._client, None  # callbacks may still use it
        try:
            if not record[0]:
                self.set_result(result := Result(record))
                self._success = result
            elif record[0] == _CANCELLED and self._withdrawn:
                super().cancel()
                self.set_running_or_notify_cancel()
            else:
                self.set_exception(Result(record)._error())
        finally:
            self._task = None
            del client


class Courier:
    """The thread that completes one connection's futures and runs their callbacks."""

    def __init__(self, connection: _native.Connection) -> None:
        self._connection = connection
        self._thread = threading.Thread(target=self._serve, name="gpuq-futures", daemon=True)
        # Every future that is not complete, or whose callbacks have not returned.
        self.pending: set[Future] = set()
        self._progress = threading.Condition(threading.Lock())
        self._thread.start()

    def _serve(self) -> None:
        while self._deliver():
            with self._progress:
                self._progress.notify_all()

    def _deliver(self) -> bool:
        ended = self._connection.take_finished()
        for future, record in ended:
            try:
                future._complete(record)
            except BaseException as error:  # such as a callback's SystemExit
                hook_arguments = (type(error), error, error.__traceback__, self._thread)
                threading.excepthook(threading.ExceptHookArgs(hook_arguments))
            self.pending.discard(future)
        return bool(ended)

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def flush(self) -> None:
        """Waits for every job, and for those that their callbacks submit."""
        if self.is_current():
            raise Invalid("a done-callback cannot wait for all jobs; use close(cancel=True) there")
        while self._connection.flush() or self.pending:
            with self._progress:
                if self.pending:
                    self._progress.wait(0.05)

    def stop(self) -> None:
        """Cancels what is outstanding, disconnects, and completes every future."""
        self._connection.abort()
        if not self.is_current():
            self._thread.join()
