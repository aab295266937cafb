"""Run by check_install, in a new environment that is the current folder."""

import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import sys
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
        # Before Python 3.12 None is counted, whichever release built the wheel.
        references = sys.getrefcount(None)
        for _ in range(500):
            gpu.flush()
        assert sys.getrefcount(None) > references - 250
        subprocess.run(["bin/gpuq", "status"], check=True, stdout=subprocess.DEVNULL)

        assert Path(f"/proc/{pid}/exe").resolve() == home / "bin/gpuqd"
        assert Path(gpuq.__file__).resolve().is_relative_to(home)
        assert (Path(gpuq.__file__).parent / "py.typed").exists()
        for process, library in (pid, "libuv"), (pid, "libglib"), ("self", "libcjson"):
            lines = Path(f"/proc/{process}/maps").read_text().splitlines()
            assert str(home) in next(line for line in lines if library in line)
    finally:
        os.kill(pid, signal.SIGTERM)

files = importlib.metadata.files("gpuq")
licences = {file.name: file.read_text() for file in files if "licenses" in file.parts}
index = dict(line.split(": ") for line in licences["INDEX.txt"].splitlines())
bundled = [file.name for file in files if re.match(r"lib(?!gpuq).*\.so", file.name)]
assert bundled and "gpuqd authors" in licences["LICENSE"]
assert "Redistributions in binary form" in licences["cccl.txt"] and "cub/" in licences["cccl.txt"]
for library in bundled:
    entry = index[re.match(r".*?\.so\.\d+", library)[0]]  # by its soname
    if shutil.which("dpkg-query"):
        notice = licences[entry.split()[0]]
        assert "copyright" in notice.lower()
        assert set(re.findall(r"common-licenses/([\w.+-]*\w)", notice)) <= licences.keys()
print(f"gpuq {gpuq.__version__} ran a kernel")
