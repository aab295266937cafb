"""The Triton kernels of test_frameworks.py. Products are made in tiles of 128 x 128 x 64."""

import triton
import triton.language as tl


@triton.jit
def softmax(y, x, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    place = tl.program_id(0) * columns + column
    row = tl.load(x + place, mask=column < columns, other=-float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(y + place, weights / tl.sum(weights), mask=column < columns)


@triton.jit
def matmul(a, b, c, depth):
    top, left = tl.program_id(0) * 128, tl.program_id(1) * 128
    tile = tl.zeros((128, 128), tl.float32)
    for k in range(0, depth, 64):
        tile = tl.dot(a.load([top, k]), b.load([k, left]), tile)
    c.store([top, left], tile.to(tl.float16))


@triton.jit
def matmul_from_pointers(a, b, c, rows, columns, depth):
    matmul(
        tl.make_tensor_descriptor(a, [rows, depth], [depth, 1], [128, 64]),
        tl.make_tensor_descriptor(b, [depth, columns], [columns, 1], [64, 128]),
        tl.make_tensor_descriptor(c, [rows, columns], [columns, 1], [128, 128]),
        depth,
    )
