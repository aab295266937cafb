"""Daemons and kernels for the tests."""

import contextlib
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import gpuq
import numpy as np

HERE = Path(__file__).parent
ON_GPU = os.environ.get("GPUQ_TEST_GPU") == "1"
KERNELS = gpuq.Source.open(HERE / "kernels.cu")
SAXPY, FILL, NAP, CRASH = map(KERNELS.kernel, ["saxpy", "fill", "nap", "crash"])
PATIENCE_S = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


class Daemon:
    def __init__(self, gpus=1, flags=(), environment=None):
        # pytest's own folders can be too long for a socket's path.
        self.folder = tempfile.TemporaryDirectory(prefix="gpuq-")
        self.socket = f"{self.folder.name}/socket"
        self.command = ["gpuqd", "--socket", self.socket, "--state-dir", self.folder.name]
        self.command += [] if ON_GPU or not gpus else ["--simulate", str(gpus)]
        self.command += flags
        self.environment = os.environ | (environment or {})
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, env=self.environment)
        wait_until(self.answers)

    def answers(self):
        assert self.process.poll() is None
        with contextlib.suppress(gpuq.Disconnected), gpuq.connect(self.socket):
            return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        self.folder.cleanup()


def jobs(gpu):
    return gpu.request("list")["jobs"]


def wait_until_running(gpu):
    wait_until(lambda: any(job["state"] == "running" for job in jobs(gpu)))


def nap(seconds=8, **options):
    return NAP.job(np.uint64(seconds * 1e9), grid=1, block=1, **options)


def fill(array, value, **options):
    return FILL.job(gpuq.Out(array), np.int32(value), grid=1, block=array.size, **options)


def small(**options):
    return fill(np.zeros(4, "i4"), 1, **options)


def start_script(text, socket):
    """A Python process that has this module's names."""
    program = f"import sys; sys.path.insert(0, {str(HERE)!r})\nfrom support import *\n"
    return subprocess.Popen(
        [sys.executable, "-c", program + textwrap.dedent(text)],
        env=os.environ | {"GPUQ_SOCKET": socket},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


# ---- A sweep

NONE, CRASHES, HANGS, WRONG, OVERRUNS, IDLE, BROKEN = range(7)
VARIANTS = gpuq.Source.open(HERE / "variants.cu")
X = np.arange(1, 33, dtype=np.float32)


def twice(source, parameters):
    return source.kernel("twice").job(gpuq.In(X), gpuq.Out(np.empty_like(X)), grid=1, block=32)
