import contextlib
import os
import signal

import gpuq
import pytest
from machine import Machine
from support import Daemon


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """No test may reach the user's daemon or cache."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["GPUQ_SOCKET"] = str(tmp_path_factory.getbasetemp() / "none")
    # A shell's background job ignores Ctrl-C, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def daemon():
    with Daemon(gpus=2) as daemon:
        yield daemon


@pytest.fixture
def gpu(daemon):
    with gpuq.connect(daemon.socket) as client:
        yield client
        client.close(cancel=True)


@pytest.fixture
def start(tmp_path):
    """Gives a function that starts a machine, and returns it with a client."""
    with contextlib.ExitStack() as stack:

        def start(*flags, **options):
            machine = stack.enter_context(Machine(tmp_path, *flags))
            gpu = gpuq.connect(machine.socket, **options)
            stack.callback(gpu.close, cancel=True)
            return machine, gpu

        yield start
