"""Kernels that Triton compiles and runs itself, to compare with."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def softmax(y, x, n, step, scale, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0) * n + columns * step
    row = tl.load(x + places, columns < n, -float("inf")) * scale
    powers = tl.exp(row - tl.max(row))
    tl.store(y + places, powers / tl.sum(powers), columns < n)


@triton.jit
def matmul(a, b, c, depth, TILE: tl.constexpr):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    sums = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, depth, TILE):
        sums = tl.dot(a.load([row, k]), b.load([k, column]), sums)
    c.store([row, column], sums.to(tl.float16))


def run_softmax(array):
    x = torch.from_numpy(array).cuda()
    y = torch.empty_like(x)
    compiled = softmax[(len(x),)](y, x, x.shape[1], 1, 0.5, BLOCK=1024)
    return compiled, y.cpu().numpy()


def run_matmul(left, right):
    a, b = torch.from_numpy(left).cuda(), torch.from_numpy(right).cuda()
    c = a.new_empty((len(a), b.shape[1]))
    descriptors = [TensorDescriptor.from_tensor(each, [64, 64]) for each in (a, b, c)]
    compiled = matmul[(len(a) // 64, b.shape[1] // 64)](*descriptors, len(b), TILE=64)
    return compiled, c.cpu().numpy()
