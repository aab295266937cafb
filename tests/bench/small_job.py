"""The small job's kernel and data, and how CuPy runs it."""

from functools import cache
from typing import Any

import numpy as np

N = 1024
BLOCK = 256
SOURCE = """
extern "C" __global__ void saxpy(int n, float a, const float *x, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = a * x[i] + y[i];
}
"""
X = np.arange(N, dtype=np.float32)
Y = np.ones(N, dtype=np.float32)


@cache
def load_cupy() -> tuple[Any, Any]:
    """On first use, since a machine with only the simulator has no CuPy."""
    import cupy

    return cupy, cupy.RawKernel(SOURCE, "saxpy")


def cupy_saxpy(a: int, x: Any, y: Any, out: Any = None) -> Any:
    cupy, kernel = load_cupy()
    on_gpu = cupy.asarray(y)
    kernel((N // BLOCK,), (BLOCK,), (np.int32(N), np.float32(a), cupy.asarray(x), on_gpu))
    return on_gpu.get(out=out)
