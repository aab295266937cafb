"""A sweep of 200 variants, beside one CuPy process for each. Needs a running gpuqd.

Both sides compile with empty caches, compare with the same answer, warm up three times, time ten
runs, and have as many variants under way at once. They must agree on which variants fail.
"""

import argparse
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

N = 1024
TIMEOUT_S = 1
REPEATS = 10
RTOL, ATOL = 1e-4, 1e-2
CRASH, HANG, WRONG = 1, 2, 3
TEXT = (
    (Path(__file__).parents[2] / "examples/tune_matmul.cu").read_text()
    + """
__device__ unsigned long long now_ns()
{
    unsigned long long now;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void variant(int n, const float *a, const float *b, float *c)
{
    const bool first = blockIdx.x + blockIdx.y + threadIdx.x == 0;

    multiply(n, a, b, c);
    if (BUG == 1 && first)
        *(volatile int *)0x100 = 1;
    if (BUG == 2 && first)
        for (auto start = now_ns(); now_ns() - start < 5000000000;)
            continue;
    if (BUG == 3 && first)
        c[0] += 1;
}
"""
)


def shape(p):
    return (N // p["BN"], N // p["BM"]), (p["BM"] // p["TM"]) * (p["BN"] // p["TN"])


def all_variants():
    tiles, parts = [32, 64, 128], [2, 4, 8]
    rows = itertools.product(tiles, tiles, [4, 8, 16, 32], parts, parts, [0])
    every = [dict(zip(["BM", "BN", "BK", "TM", "TN", "BUG"], row, strict=True)) for row in rows]
    variants = [p for p in every if shape(p)[1] <= 512][:200]
    for index, bug in {4: CRASH, 36: HANG, 68: CRASH, 100: WRONG, 132: HANG, 164: CRASH}.items():
        variants[index]["BUG"] = bug
    return variants


def child(folder, p):
    """Judges one variant, as a script that had no daemon would."""
    import cupy

    a, b, expected = np.load(f"{folder}/data.npy")
    kernel = cupy.RawKernel(TEXT, "variant", tuple(f"-D{name}={p[name]}" for name in p))
    kernel.compile()
    c = cupy.zeros((N, N), np.float32)
    grid, block = shape(p)
    call = (grid, (block,), (np.int32(N), cupy.asarray(a), cupy.asarray(b), c))

    # Other processes share the GPU, so a timer as short as the sweep's would kill good variants.
    signal.alarm(3 * TIMEOUT_S)
    try:
        kernel(*call)
        answer = c.get()
    except cupy.cuda.runtime.CUDARuntimeError:
        os._exit(10 + CRASH)
    signal.alarm(0)
    if not np.allclose(answer, expected, RTOL, ATOL):
        os._exit(10 + WRONG)
    for _ in range(3 + REPEATS):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        kernel(*call)
        end.record()
        end.synchronize()
        cupy.cuda.get_elapsed_time(start, end)
    os._exit(0)


def by_processes(folder, variants, width):
    statuses = {
        0: "ok",
        10 + CRASH: "fault",
        10 + WRONG: "check_failed",
        -signal.SIGALRM: "timeout",
    }
    environment = os.environ | {"CUPY_CACHE_DIR": tempfile.mkdtemp(dir=folder)}

    def judge(p):
        command = [sys.executable, __file__, "--child", folder, json.dumps(p)]
        code = subprocess.run(command, env=environment).returncode
        return statuses.get(code, f"exit {code}")

    with ThreadPoolExecutor(width) as pool:
        return list(pool.map(judge, variants))


def by_sweep(folder, variants, width):
    import gpuq

    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=folder)
    a, b, expected = np.load(f"{folder}/data.npy")

    def job(source, p):
        arguments = (np.int32(N), gpuq.In(a), gpuq.In(b), gpuq.Out(np.empty_like(a)))
        return source.kernel("variant").job(*arguments, grid=shape(p)[0], block=shape(p)[1])

    options = {"rtol": RTOL, "atol": ATOL, "timeout": TIMEOUT_S, "repeats": REPEATS}
    table = gpuq.sweep(gpuq.Source(TEXT), variants, job, expected, threads=width, **options)
    statuses = {repr(row.parameters): row.status for row in table}
    return [statuses[repr(p)] for p in variants]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="give the baseline only this many good variants")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        child(args.child[0], json.loads(args.child[1]))

    # NVRTC keeps a cache of its own.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    width = len(os.sched_getaffinity(0))
    variants = all_variants()
    wanted = {0: "ok", CRASH: "fault", HANG: "timeout", WRONG: "check_failed"}
    sample = variants
    if args.sample:
        good = [p for p in variants if not p["BUG"]]
        sample = good[:: len(good) // args.sample][: args.sample]
    runs = [("gpuq.sweep", by_sweep, variants), ("a process each", by_processes, sample)]

    with tempfile.TemporaryDirectory() as folder:
        a, b = np.random.default_rng(0).standard_normal((2, N, N), np.float32)
        np.save(f"{folder}/data.npy", np.array([a, b, a.astype(np.float64) @ b], np.float32))
        for name, run, some in runs:
            start = time.perf_counter()
            statuses = run(folder, some, width)
            seconds = time.perf_counter() - start
            counts = dict(Counter(statuses))
            print(f"{name:15} {len(some)} variants, {width} at once: {seconds:.2f} s,", end=" ")
            print(f"{len(some) / seconds:.1f} a second", counts)
            if statuses != [wanted[p["BUG"]] for p in some]:
                sys.exit("a variant was misjudged")


if __name__ == "__main__":
    main()
