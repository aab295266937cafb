/* Multiplies f64 slices out of the ring, on the tensor cores. */
#pragma once

#include "kernels/matmul_ring.cuh"
#include "kernels/matmul_warp.cuh"

/* A thread's share of 16 rows of a factor, 4 * QUADS deep: an upper and a lower row of each quad.
 */
template <int QUADS> struct Piece {
    double at[QUADS][2];
};

/* The order of a slice's 16 columns is free, as long as both factors agree. The one used here
 * spreads each half of a warp over all the banks, whichever way the lines run. */
struct PieceReader {
    unsigned offsets[4][2];

    __device__ PieceReader(const View &view, int first_line)
    {
        const int place = threadIdx.x % 4;
#pragma unroll
        for (int quad = 0; quad < 4; quad++)
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const int row = threadIdx.x % 32 / 4 + 8 * half;
                const int k = place % 2 + (place ^ quad) * 2 + place / 2 * 8;
                offsets[quad][half] = view.column_stride == 1
                                          ? swizzled_offset(first_line + row, k * sizeof(double))
                                          : swizzled_offset(first_line + k, row * sizeof(double));
                asm("" : "+r"(offsets[quad][half])); /* or the loop works them out again */
            }
    }

    template <int QUADS, int COUNT>
    __device__ void read(Piece<QUADS> (&pieces)[COUNT], unsigned slice, int step) const
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
#pragma unroll
            for (int quad = 0; quad < QUADS; quad++)
#pragma unroll
                for (int half = 0; half < 2; half++)
                    asm volatile(
                        "ld.shared.f64 %0, [%1];"
                        : "=d"(pieces[i].at[quad][half])
                        : "r"(slice + offsets[step * QUADS + quad][half] + i * 16 * LINE_BYTES));
    }
};

__device__ inline void mma(double (&sums)[4], const Piece<1> &a, const Piece<1> &b, int half)
{
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
                 "{%0,%1,%2,%3};"
                 : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
                 : "d"(a.at[0][0]), "d"(a.at[0][1]), "d"(b.at[0][half]));
}

__device__ inline void mma(double (&sums)[4], const Piece<2> &a, const Piece<2> &b, int half)
{
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
                 "{%8,%9}, {%0,%1,%2,%3};"
                 : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
                 : "d"(a.at[0][0]), "d"(a.at[0][1]), "d"(a.at[1][0]), "d"(a.at[1][1]),
                   "d"(b.at[0][half]), "d"(b.at[1][half]));
}

/* A warp makes ROWS x COLUMNS elements. It reads a step ahead, so a step is as many QUADS deep as
 * there are registers for two of. */
template <class S, int ROWS, int COLUMNS, int QUADS> struct DoubleCore {
    using Sums = WarpSums<double, Shape<S::M, S::N, S::K, S::STAGES, CONSUMERS>, ROWS, COLUMNS>;
    static constexpr int BAND = 8, STEPS = 4 / QUADS;
    static_assert(S::K * sizeof(double) == LINE_BYTES, "a slice is one line deep");
    struct Fragment {
        Piece<QUADS> a[ROWS / 16], b[COLUMNS / 16];
    };
    const MatmulArgs &args;
    Ring<S> &ring;
    const PieceReader a, b;

    __device__ DoubleCore(const MatmulArgs &args_, Ring<S> &ring_)
        : args(args_), ring(ring_), a(args.a, Sums().row), b(args.b, S::M + Sums().column)
    {
    }

    __device__ void load(Fragment &fragment, unsigned slice, int step) const
    {
        b.read(fragment.b, slice, step);
        a.read(fragment.a, slice, step);
    }

    __device__ void multiply(const Tile &tile)
    {
        Sums warp;
        Fragment fragments[2];
        unsigned slice = ring.take();

        load(fragments[0], slice, 0);
#pragma unroll 1
        for (int k = 0; k < args.k; k += S::K) {
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                if (step == STEPS - 1 && k + S::K < args.k)
                    slice = ring.take();
                /* The slice before has been multiplied, so it has certainly been read. */
                if (step == STEPS - 1 && k > 0)
                    ring.release();
                load(fragments[(step + 1) % 2], slice, (step + 1) % STEPS);
#pragma unroll
                for (int i = 0; i < Sums::DOWN; i++)
#pragma unroll
                    for (int j = 0; j < Sums::ACROSS; j++)
                        mma(warp.sums[i][j], fragments[step % 2].a[i], fragments[step % 2].b[j / 2],
                            j % 2);
            }
        }
        if (warp.template is_aligned_inside<double>(args, tile))
            warp.template store_aligned<double>(args, tile);
        else
            warp.template store<double>(args, tile);
        __syncwarp();
        ring.release();
    }

    __device__ void finish()
    {
    }
};
