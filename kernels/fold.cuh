/* Folds one or two arrays into one result, in a single launch at memory speed.
 *
 * The order of operations depends on the element count alone: not on the GPU, on timing or on
 * alignment. That is what makes a floating-point result the same on every run.
 *
 * An operation supplies Element, State, INPUTS, identity(), add(), merge() and finish(). Each
 * thread calls add() in ascending order of index. */
#pragma once

#include <cub/block/block_reduce.cuh>

#include "kernels/fold.h"

/* Reads 16 bytes that will not be wanted again. An L2::256B prefetch hint would cost 8% of the
 * bandwidth on an H200. */
template <class Pack> __device__ Pack load_once(const Pack *from)
{
#if __CUDA_ARCH__ >= 800
    uint4 words;
    Pack pack;
    asm("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
        : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
        : "l"(from));
    memcpy(static_cast<void *>(&pack), &words, sizeof pack);
    return pack;
#else
    return *from;
#endif
}

template <unsigned THREADS, class Op>
__device__ typename Op::State fold_own_tiles(const Fold &fold, const Op &op)
{
    using T = typename Op::Element;
    constexpr unsigned WIDTH = 16 / sizeof(T);
    constexpr unsigned TILE = FOLD_TILE_BYTES(THREADS) / sizeof(T);
    struct alignas(16) Pack {
        T at[WIDTH];
    };
    const T *x = static_cast<const T *>(fold.x);
    const T *y = Op::INPUTS == 2 ? static_cast<const T *>(fold.y) : x;
    const uint64_t step = uint64_t(gridDim.x) * TILE;
    uint64_t tile = uint64_t(blockIdx.x) * TILE;
    typename Op::State state = op.identity();

    if ((uintptr_t(x) | uintptr_t(y)) % sizeof(Pack) == 0) {
#pragma unroll 1
        for (; tile + TILE <= fold.count; tile += step) {
            const uint64_t first = tile + threadIdx.x * WIDTH;
            Pack xs[FOLD_LOADS], ys[FOLD_LOADS];
#pragma unroll
            for (unsigned load = 0; load < FOLD_LOADS; load++) {
                xs[load] = load_once(reinterpret_cast<const Pack *>(x + first) + load * THREADS);
                ys[load] = load_once(reinterpret_cast<const Pack *>(y + first) + load * THREADS);
            }
#pragma unroll
            for (unsigned load = 0; load < FOLD_LOADS; load++)
#pragma unroll
                for (unsigned i = 0; i < WIDTH; i++)
                    op.add(state, xs[load].at[i], ys[load].at[i],
                           first + load * THREADS * WIDTH + i);
        }
    }
#pragma unroll 1
    for (uint64_t first = tile + threadIdx.x * WIDTH; first < fold.count; first += step) {
#pragma unroll 1
        for (unsigned i = 0; i < FOLD_LOADS * WIDTH; i++) {
            const uint64_t index = first + i / WIDTH * THREADS * WIDTH + i % WIDTH;
            if (index < fold.count)
                op.add(state, x[index], y[index], index);
        }
    }
    return state;
}

template <unsigned THREADS = FOLD_THREADS, unsigned STATE_BYTES = FOLD_STATE_BYTES, class Op>
__device__ void fold_all(const Fold &fold, const Op &op)
{
    using State = typename Op::State;
    using BlockReduce = cub::BlockReduce<State, THREADS>;
    static_assert(sizeof(State) <= STATE_BYTES, "the plan reserves too little");
    __shared__ typename BlockReduce::TempStorage storage;
    __shared__ bool is_last;
    const auto merge = [&op](const State &a, const State &b) { return op.merge(a, b); };
    State *states = static_cast<State *>(fold.states);

    State state = BlockReduce(storage).Reduce(fold_own_tiles<THREADS>(fold, op), merge);
    if (threadIdx.x == 0) {
        states[blockIdx.x] = state;
        __threadfence();
        is_last = atomicAdd(fold.arrivals, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (!is_last)
        return;

    /* Whichever block arrives last merges all the blocks' states, in one fixed order. */
    __threadfence();
    state = op.identity();
#pragma unroll 4
    for (unsigned block = threadIdx.x; block < gridDim.x; block += THREADS)
        state = op.merge(state, states[block]);
    state = BlockReduce(storage).Reduce(state, merge);
    if (threadIdx.x == 0)
        op.finish(state);
}
