"""The program that compiles for a client; see _compilers.py.

Usage: _compile_helper.py SOCKET PACKAGE_DIRECTORY...
"""

import contextlib
import os
import pickle
import select
import sys
import types

_IDLE_S = 10


def main() -> None:
    # The package's own __init__ would import NumPy, which takes longer than most compilations.
    sys.modules["gpuq"] = package = types.ModuleType("gpuq")
    package.__path__ = sys.argv[2:]
    from gpuq import _errors, _native

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    connection = None
    while select.select([0], [], [], _IDLE_S)[0]:
        request = pickle.load(sys.stdin.buffer)
        reply: tuple[int, object]
        try:
            connection = connection or _native.Connection(os.fsencode(sys.argv[1]), b"", False, 1)
            reply = (0, connection.compile(*request))
        except _errors.Error as error:
            reply = (_errors.CODES[error.status], error.message)
        except ValueError as error:
            reply = (_errors.CODES["invalid"], str(error))
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    with contextlib.suppress(EOFError, BrokenPipeError):
        main()
    os._exit(0)
