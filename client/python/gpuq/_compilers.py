"""Compiling in helper processes.

A call into NVRTC cannot be interrupted, and its crash would end the interpreter. A helper can be
stopped at Ctrl-C or a time limit, and its crash costs one source. NVRTC also takes over SIGINT and
SIGTERM for a few milliseconds, once in a process, which could end an interpreter that has threads.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import subprocess
import sys
import threading
from typing import Any

from . import _native
from ._errors import CompileError, Disconnected, error_for

_Surroundings = tuple[str | None, dict[str, str]]
_LONGEST_POLL_MS = 2**31 - 1


class _Helper(subprocess.Popen[bytes]):
    surroundings: _Surroundings


def _surroundings() -> _Surroundings:
    """What a helper inherits. It decides where includes, NVRTC and the cache are found."""
    try:
        directory = os.getcwd()
    except OSError:
        directory = None
    # A helper must reach its client's daemon, whatever the variable says by now.
    return directory, {name: value for name, value in os.environ.items() if name != "GPUQ_SOCKET"}


def _await_reply(fd: int, timeout: float) -> None:
    watch = select.poll()
    watch.register(fd, select.POLLIN)
    if not watch.poll(timeout * 1000 if timeout * 1000 < _LONGEST_POLL_MS else None):
        raise CompileError(f"the compiler was stopped at its compile_timeout of {timeout:g} s")


class Compilers:
    """One client's helpers: as many as there are threads compiling. An idle one soon exits."""

    def __init__(self, socket: str) -> None:
        here = os.path.dirname(__file__)
        self._command = [sys.executable, "-S", os.path.join(here, "_compile_helper.py"), socket]
        self._command += [here, os.path.dirname(_native.__file__)]
        self._lock = threading.RLock()
        self._idle: list[_Helper] = []
        self._busy: set[_Helper] = set()
        self._closed = False

    def _take(self) -> tuple[_Helper, bool]:
        """Also says whether the helper is new."""
        surroundings = _surroundings()
        with self._lock:
            if self._closed:
                raise Disconnected("the client is closed")
            while self._idle and self._idle[-1].surroundings != surroundings:
                self._give_back(self._idle.pop(), False)
            new, pipe = not self._idle, subprocess.PIPE
            if new:
                # In a session of its own, it does not get the terminal's Ctrl-C.
                helper = _Helper(
                    self._command,
                    stdin=pipe,
                    stdout=pipe,
                    env=surroundings[1],
                    start_new_session=True,
                )
                helper.surroundings = surroundings
            else:
                helper = self._idle.pop()
            self._busy.add(helper)
            return helper, new

    def _give_back(self, helper: _Helper, usable: bool) -> None:
        with self._lock:
            self._busy.discard(helper)
            if usable and not self._closed:
                self._idle.append(helper)
                return
        helper.kill()
        with contextlib.suppress(BrokenPipeError), helper:
            pass

    def _ask(self, request: tuple[object, ...], timeout: float) -> tuple[int, Any]:
        while True:
            helper, new = self._take()
            reply: tuple[int, Any] | None = None
            assert helper.stdin and helper.stdout
            try:
                with contextlib.suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):
                    pickle.dump(request, helper.stdin)
                    helper.stdin.flush()
                    _await_reply(helper.stdout.fileno(), timeout)
                    reply = pickle.load(helper.stdout)
            finally:
                self._give_back(helper, reply is not None)
            if reply is not None:
                return reply
            # An old one may only have been idle for too long.
            if new and not self._closed:
                raise CompileError(f"the compiler died, with exit status {helper.returncode}")

    def compile(self, *request: object, timeout: float) -> tuple[bytes, list[bytes], str]:
        """Takes what `Connection.compile` does, and returns the image, the symbols and the log."""
        code, answer = self._ask(request, timeout)
        if code:
            raise error_for(code, answer)
        image, symbols, log = answer
        if image is None:
            raise CompileError("the source did not compile", log)
        return image, symbols, log

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
            for helper in (*idle, *self._busy):
                helper.kill()
        for helper in idle:
            self._give_back(helper, False)
