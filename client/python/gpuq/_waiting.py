"""Waiting in a way that Ctrl-C always ends."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# A signal that comes just before a wait begins does not end it, and is seen only afterwards.
_LOOK_FOR_SIGNALS_S = 0.1
_LOOK_FOR_ENDS_S = 0.002


def take(results: "queue.SimpleQueue[T | BaseException]") -> T:
    """The next of them, which is raised if it is an exception."""
    while True:
        with contextlib.suppress(queue.Empty):
            result = results.get(timeout=_LOOK_FOR_SIGNALS_S)
            break
    if isinstance(result, BaseException):
        raise result
    return result


def interruptibly(function: Callable[..., T], *args: Any) -> T:
    """Calls `function`. Ctrl-C ends the wait at once, and leaves the call to finish by itself."""
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    outcome: queue.SimpleQueue[T | BaseException] = queue.SimpleQueue()

    def call() -> None:
        try:
            outcome.put(function(*args))
        except BaseException as error:
            outcome.put(error)

    try:
        threading.Thread(target=call, name="gpuq-call", daemon=True).start()
    except RuntimeError:  # the interpreter is exiting
        return function(*args)
    return take(outcome)


class Abandoned:
    """Calls that Ctrl-C left to finish by themselves, and that later work must not overtake."""

    def __init__(self) -> None:
        self._calls: list[threading.Lock] = []  # each is locked while its call is under way

    def call(self, function: Callable[..., object], *args: Any) -> None:
        """As `interruptibly`. If Ctrl-C comes before the call has begun, it never does."""
        under_way = threading.Lock()

        def unless_abandoned() -> None:
            with under_way:
                if not is_abandoned:
                    function(*args)

        is_abandoned = False
        try:
            interruptibly(unless_abandoned)
        except BaseException:
            is_abandoned = True
            self._calls.append(under_way)
            raise

    def wait(self) -> None:
        while self._calls:
            if any(under_way.locked() for under_way in self._calls):
                time.sleep(_LOOK_FOR_ENDS_S)
            else:
                self._calls = []
