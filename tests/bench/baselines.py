"""The small job through CuPy, in process and behind a process pool. Prints its figures as JSON."""

import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from small_job import X, Y, cupy_saxpy

POOL_DEPTH = 256


def check(a: int, result: Any) -> None:
    if not np.array_equal(result, a * X + Y):
        sys.exit("wrong answer")


def time_each(run: Callable[[int], Any], seconds: float) -> list[float]:
    check(1, run(1))
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        a = len(times) % 1000
        result = run(a)
        times.append(time.perf_counter() - start)
        check(a, result)
    return times


def pipeline(pool: ProcessPoolExecutor, seconds: float) -> float:
    count = 0
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        futures = [pool.submit(cupy_saxpy, a, X, Y) for a in range(POOL_DEPTH)]
        for a, future in enumerate(futures):
            check(a, future.result())
        count += POOL_DEPTH
    return count / (time.perf_counter() - start)


def main() -> None:
    seconds = float(sys.argv[1])
    alone = time_each(lambda a: cupy_saxpy(a, X, Y), seconds)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pooled = time_each(lambda a: pool.submit(cupy_saxpy, a, X, Y).result(), seconds)
        pooled_rate = pipeline(pool, seconds)
    figures = {
        "cupy_us": statistics.median(alone) * 1e6,
        "cupy_per_s": len(alone) / sum(alone),
        "pool_us": statistics.median(pooled) * 1e6,
        "pool_per_s": pooled_rate,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
