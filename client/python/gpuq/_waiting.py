"""Waiting for a call that cannot itself be interrupted."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def interruptibly(function: Callable[..., T], *args: Any) -> T:
    """Calls `function`. Ctrl-C ends the wait at once, and leaves the call to finish by itself."""
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=call, name="gpuq-call", daemon=True).start()
    except RuntimeError:  # the interpreter is exiting
        return function(*args)
    return outcome.result()
