/* The sums that a warp keeps for the tensor cores, and how they reach c. */
#pragma once

#include "kernels/matmul_tile.cuh"

/* Where a thread stands in a warp's share of a tile, made of the tensor cores' 16 x 8 pieces. */
template <class Real, class S, int ROWS, int COLUMNS> struct WarpSums {
    static constexpr int DOWN = ROWS / 16, ACROSS = COLUMNS / 8, WARPS_ACROSS = S::N / COLUMNS;
    static_assert(S::M * S::N == S::THREADS / 32 * ROWS * COLUMNS, "the warps must cover the tile");
    Real sums[DOWN][ACROSS][4] = {};
    const int lane = threadIdx.x % 32;
    const int row = threadIdx.x / 32 / WARPS_ACROSS * ROWS;
    const int column = threadIdx.x / 32 % WARPS_ACROSS * COLUMNS;

    template <class T> __device__ void store(const MatmulArgs &args, const Tile &tile) const
    {
#pragma unroll
        for (int i = 0; i < 2 * DOWN; i++)
#pragma unroll
            for (int j = 0; j < ACROSS; j++)
                store_run<T, 2>(args, tile.matrix, tile.row + row + i * 8 + lane / 4,
                                tile.column + column + j * 8 + lane % 4 * 2,
                                &sums[i / 2][j][i % 2 * 2]);
    }

    template <class T>
    __device__ bool is_aligned_inside(const MatmulArgs &args, const Tile &tile) const
    {
        return tile.row + row + ROWS <= args.m && tile.column + column + COLUMNS <= args.n &&
               args.c.column_stride == 1 && args.c.row_stride % 2 == 0 &&
               uintptr_t(&element<T>(args.c, tile.matrix, 0, 0)) % sizeof(Pack<T, 2>) == 0;
    }

    /* store(), where is_aligned_inside() holds. It reads 16 rows of c at once. */
    template <class T> __device__ void store_aligned(const MatmulArgs &args, const Tile &tile) const
    {
        using Pair = Pack<T, 2>;
        const Real alpha = Real(args.alpha), beta = Real(args.beta);
        const auto pair = [&](int i, int j) -> Pair & {
            T *first = &element<T>(args.c, tile.matrix, tile.row + row + i * 8 + lane / 4, 0);
            return reinterpret_cast<Pair *>(first + tile.column + column)[j * 4 + lane % 4];
        };
#pragma unroll
        for (int i = 0; i < DOWN; i++) {
            Pair old[2 * ACROSS] = {};
#pragma unroll
            for (int k = 0; k < 2 * ACROSS; k++)
                if (beta != 0)
                    old[k] = pair(2 * i + k / ACROSS, k % ACROSS);
#pragma unroll
            for (int k = 0; k < 2 * ACROSS; k++) {
                const Real *own = &sums[i][k % ACROSS][k / ACROSS * 2];
                pair(2 * i + k / ACROSS,
                     k % ACROSS) = {T(fma(alpha, own[0], beta * Real(old[k].at[0]))),
                                    T(fma(alpha, own[1], beta * Real(old[k].at[1])))};
            }
        }
    }
};
