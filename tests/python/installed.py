"""Run by check_install, in a new environment that is the current folder."""

import os
import signal
import subprocess
from pathlib import Path

import gpuq
import numpy as np

home = Path.cwd().resolve()
(home / "config/gpuq").mkdir(parents=True)
(home / "config/gpuq/gpuqd.conf").write_text("[daemon]\nsimulate = 1\n")
if "GPUQ_SOCKET" in os.environ:
    subprocess.run([gpuq._client._find_daemon(), "--background"], check=True)

with gpuq.connect() as gpu:
    pid = gpu.request("status")["pid"]
    try:
        x = np.ones(4, np.float32)
        twice = gpuq.Source("__global__ void twice(float *x) { x[threadIdx.x] *= 2; }")
        gpu.run(twice.kernel("twice").job(gpuq.InOut(x), grid=1, block=4))
        assert gpu.reduce("sum", x) == 8
        subprocess.run(["bin/gpuq", "status"], check=True, stdout=subprocess.DEVNULL)

        assert Path(f"/proc/{pid}/exe").resolve() == home / "bin/gpuqd"
        assert Path(gpuq.__file__).resolve().is_relative_to(home)
        assert (Path(gpuq.__file__).parent / "py.typed").exists()
        for process, library in (pid, "libuv"), (pid, "libglib"), ("self", "libcjson"):
            lines = Path(f"/proc/{process}/maps").read_text().splitlines()
            assert str(home) in next(line for line in lines if library in line)
    finally:
        os.kill(pid, signal.SIGTERM)
print(f"gpuq {gpuq.__version__} ran a kernel")
