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


def check_the_extras_compilers(gpu):
    """A log names the header that a source clashes with."""
    del os.environ["CUDA_HOME"]
    text = "#include <cuda_fp16.h>\n__global__ void k(half *y) { *y = 3; }\n"
    for compiler in "nvrtc", "nvcc":
        job = gpuq.Source(text, compiler=compiler).kernel("k").job
        assert gpu.run(job(gpuq.Out(np.empty(1, np.float16)), grid=1, block=1)).outputs[0] == 3
        try:
            log = gpu.load(gpuq.Source(text + "typedef int half;", compiler=compiler))
        except gpuq.CompileError as error:
            log = error.log
        assert str(home) in log, log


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
        if (home / "with-cuda").exists():
            check_the_extras_compilers(gpu)
        # Before Python 3.12 None is counted, whichever release built the wheel.
        references = sys.getrefcount(None)
        for _ in range(500):
            gpu.flush()
        assert sys.getrefcount(None) > references - 250
        subprocess.run(["bin/gpuq", "status"], check=True, stdout=subprocess.DEVNULL)

        assert Path(f"/proc/{pid}/exe").resolve() == home / "bin/gpuqd"
        assert Path(gpuq.__file__).resolve().is_relative_to(home)
        assert (Path(gpuq.__file__).parent / "py.typed").exists()
        loaded = (pid, "libuv"), (pid, "libglib"), (pid, "libseccomp"), ("self", "libcjson")
        for process, library in loaded:
            lines = Path(f"/proc/{process}/maps").read_text().splitlines()
            assert str(home) in next(line for line in lines if library in line)
    finally:
        os.kill(pid, signal.SIGTERM)

files = importlib.metadata.files("gpuq")
licences = {file.name: file.read_text() for file in files if "licenses" in file.parts}
index = dict(line.split(": ") for line in licences["INDEX.txt"].splitlines())
bundled = {
    file.name: file.read_binary() for file in files if re.match(r"lib(?!gpuq).*\.so", file.name)
}
assert "libseccomp.so.2" in index and "gpuqd authors" in licences["LICENSE"]
assert "Redistributions in binary form" in licences["cccl.txt"] and "cub/" in licences["cccl.txt"]
for contents in bundled.values():
    # A library is there under its own name too, and the index has its soname.
    (entry,) = (index[name] for name in index if bundled.get(name) == contents)
    if shutil.which("dpkg-query"):
        notice = licences[entry.split()[0]]
        assert "copyright" in notice.lower()
        assert set(re.findall(r"common-licenses/([\w.+-]*\w)", notice)) <= licences.keys()
print(f"gpuq {gpuq.__version__} ran a kernel")
