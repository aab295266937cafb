#!/usr/bin/env python3
"""Finds the best tile sizes for a matrix product, and plots the speed of each."""

import argparse
from pathlib import Path

import gpuq
import numpy as np

SOURCE = gpuq.Source.open(Path(__file__).with_suffix(".cu"))
GRID = {
    "BM": [32, 64, 128],
    "BN": [32, 64, 128],
    "BK": [8, 16, 32],
    "TM": [2, 4, 8],
    "TN": [2, 4, 8],
}
QUICK_GRID = {"BM": [32, 128], "BN": [64], "BK": [8], "TM": [2, 8], "TN": [2]}


def tune(n: int, grid: dict[str, list[int]], repeats: int, journal: str | None) -> gpuq.Table:
    a, b = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
    c = np.empty_like(a)

    def job(source: gpuq.Source, p: dict[str, int]) -> gpuq.Job:
        return source.kernel("matmul").job(
            np.int32(n),
            gpuq.In(a),
            gpuq.In(b),
            gpuq.Out(c),
            grid=(n // p["BN"], n // p["BM"]),
            block=(p["BM"] // p["TM"]) * (p["BN"] // p["TN"]),
        )

    expected = a.astype(np.float64) @ b
    return gpuq.sweep(SOURCE, grid, job, expected, timeout=10, repeats=repeats, journal=journal)


def plot(table: gpuq.Table, n: int, path: str) -> None:
    """A cell for each block tile and thread tile, which shows its best BK."""
    from matplotlib.figure import Figure

    cells: dict[tuple[tuple[int, int], tuple[int, int]], gpuq.Row] = {}
    for row in table:  # the fastest come first
        p = row.parameters
        cells.setdefault(((p["BM"], p["BN"]), (p["TM"], p["TN"])), row)
    blocks, threads = (sorted({key[axis] for key in cells}) for axis in (0, 1))
    speeds = np.array(
        [[2 * n**3 / (cells[b, t].median or np.nan) / 1e12 for t in threads] for b in blocks]
    )

    figure = Figure((8, 6), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(speeds, cmap="Blues", vmin=0, aspect="auto")
    for (y, x), speed in np.ndenumerate(speeds):
        row = cells[blocks[y], threads[x]]
        text = f"{speed:.3g}\nBK {row.parameters['BK']}" if row.ok else row.status
        dark = speed > 0.55 * np.nanmax(speeds)
        color = "white" if dark else "black" if row.ok else "firebrick"
        weight = "bold" if row is table[0] else "normal"
        axes.text(x, y, text, ha="center", va="center", size=8, color=color, weight=weight)
    axes.set_xticks(range(len(threads)), [f"{rows} x {columns}" for rows, columns in threads])
    axes.set_yticks(range(len(blocks)), [f"{rows} x {columns}" for rows, columns in blocks])
    axes.set_xlabel("Elements for each thread (TM x TN)")
    axes.set_ylabel("Elements for each block (BM x BN)")
    axes.set_title(f"{len(table)} variants of a float32 matrix product, n = {n}")
    figure.colorbar(image, label="TFLOP/s, at the best BK")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small enough for the simulator")
    parser.add_argument("--journal", help="a file from which a stopped sweep goes on")
    parser.add_argument("--csv", help="where to write the table")
    parser.add_argument("--plot", help="where to write the plot; needs matplotlib")
    args = parser.parse_args()

    n, grid, repeats = (128, QUICK_GRID, 1) if args.quick else (1024, GRID, 10)
    table = tune(n, grid, repeats, args.journal)
    print(table)
    print("best:", table.best.parameters)
    if args.csv:
        table.to_csv(args.csv)
    if args.plot:
        plot(table, n, args.plot)


if __name__ == "__main__":
    main()
