/* One block's share of a matrix product, for factors of any strides and alignment.
 *
 * Slices of both factors stream through a ring in shared memory, element by element, and land with
 * k as the slow axis whatever their layout was. A Core multiplies them from there. */
#pragma once

#include "kernels/matmul_args.h"

template <int M_, int N_, int K_, int STAGES_, int THREADS_> struct Shape {
    static constexpr int M = M_, N = N_, K = K_, STAGES = STAGES_, THREADS = THREADS_;
};
#define SHAPE(F) Shape<F##_M, F##_N, F##_K, F##_STAGES, F##_THREADS>

template <class T, int COUNT> struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
    T at[COUNT];
};

struct Tile {
    int matrix, row, column;
};

/* Tiles are numbered in bands of a few rows, so that blocks that run together share cache. */
__device__ inline Tile tile_at(const MatmulArgs &args, unsigned number, int tile_m, int tile_n,
                               unsigned band = 8)
{
    const unsigned down = (args.m + tile_m - 1) / tile_m, across = (args.n + tile_n - 1) / tile_n;
    const unsigned index = number % (down * across);
    const unsigned top = index / across / band * band, height = min(band, down - top);
    const unsigned within = index - top * across;
    return {int(number / (down * across)), int(top + within % height) * tile_m,
            int(within / height) * tile_n};
}

/* Writes COUNT neighbouring elements of a row of c, or those of them that exist. */
template <class T, int COUNT, class Real>
__device__ void store_run(const MatmulArgs &args, int matrix, int row, int column, const Real *sums)
{
    using Run = Pack<T, COUNT>;
    if (row >= args.m)
        return;
    const Real alpha = Real(args.alpha), beta = Real(args.beta);
    T *out = &element<T>(args.c, matrix, row, column);

    if (args.c.column_stride == 1 && column + COUNT <= args.n &&
        uintptr_t(out) % alignof(Run) == 0) {
        Run run = {};
        if (beta != 0)
            run = *reinterpret_cast<Run *>(out);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            run.at[i] = T(fma(alpha, sums[i], beta * Real(run.at[i])));
        *reinterpret_cast<Run *>(out) = run;
        return;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++, out += args.c.column_stride)
        if (column + i < args.n)
            *out = T(fma(alpha, sums[i], beta != 0 ? beta * Real(*out) : Real(0)));
}

/* Starts copying an element to shared memory, or a zero if it does not exist. */
template <class Real, class T> __device__ void copy_start(Real *to, const T *from, bool exists)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(T) == sizeof(Real)) {
        asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %3, 0;\n"
                     "cp.async.ca.shared.global [%0], [%1], %2, absent; }" ::"r"(
                         unsigned(__cvta_generic_to_shared(to))),
                     "l"(from), "n"(sizeof(T)), "r"(unsigned(exists)));
        return;
    }
#endif
    *to = exists ? Real(*from) : Real(0);
}

__device__ inline void copies_commit()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;");
#endif
}

/* Waits for all but the block's latest PENDING commits. */
template <int PENDING> __device__ void copies_wait()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
    __syncthreads();
}

/* Copies successive slices of ROWS rows of a factor. The block covers a patch 8 deep at a time,
 * with neighbouring threads along whichever axis is nearer to contiguous. */
template <class T, class Real, int ROWS, class S> struct SliceLoader {
    static constexpr int PITCH = ROWS + SLICE_PADDING, DEPTH = 8, SPAN = S::THREADS / DEPTH;
    const char *next;
    int64_t span_bytes, depth_bytes;
    int offset, rows_left, depth_left;

    __device__ SliceLoader(const View &view, int matrix, int first_row, int rows, int depth)
    {
        const bool along_k = view.column_stride < view.row_stride;
        const int row = along_k ? threadIdx.x / DEPTH : threadIdx.x % SPAN;
        const int k = along_k ? threadIdx.x % DEPTH : threadIdx.x / SPAN;
        next = reinterpret_cast<char *>(&element<T>(view, matrix, first_row + row, k));
        span_bytes = SPAN * sizeof(T) * view.row_stride;
        depth_bytes = DEPTH * sizeof(T) * view.column_stride - ROWS / SPAN * span_bytes;
        offset = k * PITCH + row;
        rows_left = rows - first_row - row;
        depth_left = depth - k;
    }

    __device__ void load(Real *slice)
    {
#pragma unroll
        for (int k = 0; k < S::K; k += DEPTH) {
            const int limit = depth_left > 0 ? rows_left : 0;
#pragma unroll
            for (int i = 0; i < ROWS / SPAN; i++) {
                copy_start(slice + offset + k * PITCH + i * SPAN, reinterpret_cast<const T *>(next),
                           i * SPAN < limit);
                next += span_bytes;
                asm("" : "+l"(next)); /* or every multiple of the step takes up two registers */
            }
            next += depth_bytes;
            depth_left -= DEPTH;
        }
    }
};

/* Multiplies with ordinary fused multiply-adds. A thread holds ROWS x COLUMNS sums, in squares of
 * four by four, and a warp is 4 threads high and 8 wide. */
template <class Real_, class S, int ROWS, int COLUMNS> struct FmaCore {
    using Real = Real_;
    using Quad = Pack<Real, 4>;
    static constexpr int STEP = 1, WARPS_ACROSS = S::N / (8 * COLUMNS);
    static_assert(S::M * S::N == S::THREADS * ROWS * COLUMNS, "the threads must cover the tile");
    struct Fragment {
        Quad a[ROWS / 4], b[COLUMNS / 4];
    };
    Real sums[ROWS][COLUMNS] = {};
    /* Neighbouring lanes form squares of two by two, whose wide loads the hardware merges. */
    const int row = threadIdx.x / 32 / WARPS_ACROSS * 4 * ROWS +
                    (threadIdx.x / 16 % 2 * 2 + threadIdx.x % 2) * 4;
    const int column = threadIdx.x / 32 % WARPS_ACROSS * 8 * COLUMNS + threadIdx.x / 2 % 8 * 4;

    __device__ void load(Fragment &fragment, const Real *a, const Real *b) const
    {
#pragma unroll
        for (int i = 0; i < ROWS / 4; i++)
            fragment.a[i] = *reinterpret_cast<const Quad *>(a + row + i * 16);
#pragma unroll
        for (int j = 0; j < COLUMNS / 4; j++)
            fragment.b[j] = *reinterpret_cast<const Quad *>(b + column + j * 32);
    }

    /* Going back and forth lets each instruction reuse an operand of the one before. */
    __device__ void multiply(const Fragment &fragment)
    {
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
#pragma unroll
            for (int step = 0; step < ROWS; step++) {
                const int i = j % 2 ? ROWS - 1 - step : step;
                sums[i][j] =
                    fma(fragment.a[i / 4].at[i % 4], fragment.b[j / 4].at[j % 4], sums[i][j]);
            }
    }

    template <class T> __device__ void store(const MatmulArgs &args, const Tile &tile) const
    {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int j = 0; j < COLUMNS; j += 4)
                store_run<T, 4>(args, tile.matrix, tile.row + row + i / 4 * 16 + i % 4,
                                tile.column + column + j * 8, &sums[i][j]);
    }
};

/* Needs SLICES_BYTES() of dynamic shared memory. */
template <class T, class S, class Core>
__device__ void multiply_tile(const MatmulArgs &args, const Tile &tile)
{
    using Real = typename Core::Real;
    constexpr int A_PITCH = S::M + SLICE_PADDING, B_PITCH = S::N + SLICE_PADDING;
    constexpr int B_START = S::K * A_PITCH, STAGE = S::K * (A_PITCH + B_PITCH);
    constexpr int STEPS = S::K / Core::STEP;
    static_assert(STEPS % 2 == 0, "the two fragments alternate");
    extern __shared__ uint4 dynamic_shared[];
    Real *const ring = reinterpret_cast<Real *>(dynamic_shared);
    SliceLoader<T, Real, S::M, S> a(args.a, tile.matrix, tile.row, args.m, args.k);
    SliceLoader<T, Real, S::N, S> b(args.b, tile.matrix, tile.column, args.n, args.k);
    const auto fill = [&](int stage) {
        a.load(ring + stage);
        b.load(ring + stage + B_START);
        copies_commit();
    };
    Core core;
    typename Core::Fragment fragments[2];

#pragma unroll 1
    for (int stage = 0; stage < S::STAGES - 1; stage++)
        fill(stage * STAGE);
    copies_wait<S::STAGES - 2>();
    core.load(fragments[0], ring, ring + B_START);

    int reading = 0, writing = (S::STAGES - 1) * STAGE;
#pragma unroll 1
    for (int left = args.k; left > 0; left -= S::K) {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            if (step == STEPS - 1) {
                copies_wait<S::STAGES - 2>();
                writing = reading;
                reading = reading == (S::STAGES - 1) * STAGE ? 0 : reading + STAGE;
            }
            const int k = (step + 1) % STEPS * Core::STEP;
            core.load(fragments[(step + 1) % 2], ring + reading + k * A_PITCH,
                      ring + reading + B_START + k * B_PITCH);
            /* Copying zeros past the end costs a large tile less than a branch would. */
            if (step == 0 && (S::M > SMALL_M || left > (S::STAGES - 1) * S::K))
                fill(writing);
            else if (step == 0)
                copies_commit();
            core.multiply(fragments[step % 2]);
        }
    }
    copies_wait<0>();
    core.template store<T>(args, tile);
}

#define TILE_KERNEL(name, T, F, ...)                                                            \
    extern "C" __global__ void __launch_bounds__(F##_THREADS, 1) name(const MatmulArgs args)    \
    {                                                                                           \
        multiply_tile<T, SHAPE(F), __VA_ARGS__>(args, tile_at(args, blockIdx.x, F##_M, F##_N)); \
    }
