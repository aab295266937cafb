/* How the kernels for compute capability 9.0 get their factors.
 *
 * A block stays on its multiprocessor and makes one tile of c after another. One of its threads
 * feeds a ring in shared memory through the tensor copy engine, which also swizzles the slices and
 * pads them with zeros, and eight warps multiply out of it. The ring fills for the next tile while
 * they write the last. No block waits for another.
 *
 * A slice is lines of 128 bytes, each along whichever axis of its factor is contiguous. The n-th
 * 16 bytes of line i lie at place n ^ (i % 8). */
#pragma once

#include <cuda.h>

#include "kernels/matmul_tile.cuh"

constexpr int GROUP_THREADS = 128, CONSUMERS = 2 * GROUP_THREADS;

__device__ inline unsigned swizzled_offset(unsigned line, unsigned byte)
{
    return line * LINE_BYTES + (byte ^ line % 8 * 16);
}

/* Each thread has its own copy, which holds its place in the ring. */
template <class S> class Ring
{
    static constexpr int STAGE_BYTES = (S::M + S::N) * LINE_BYTES;
    unsigned memory, barriers, stage = 0, phase = 0, oldest = 0;

    __device__ unsigned filled(unsigned index) const
    {
        return barriers + index * sizeof(uint64_t);
    }
    __device__ unsigned emptied(unsigned index) const
    {
        return filled(S::STAGES + index);
    }
    __device__ static void wait(unsigned barrier, unsigned parity)
    {
        asm volatile("{ .reg .pred done;\n"
                     "AGAIN: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
                     "@!done bra AGAIN; }" ::"r"(barrier),
                     "r"(parity)
                     : "memory");
    }
    __device__ unsigned advance()
    {
        const unsigned slice = memory + stage * STAGE_BYTES;
        if (++stage == S::STAGES) {
            stage = 0;
            phase ^= 1;
        }
        return slice;
    }

    /* A box is S::K deep. It has BOX_ROWS rows if its lines run along k, and otherwise S::K. */
    __device__ static void copy(unsigned to, const CUtensorMap &map, const View &view, int matrix,
                                int row, int rows, int k, unsigned barrier)
    {
        const bool along_k = view.column_stride == 1;
#pragma unroll 1
        for (int i = 0; i < rows; i += along_k ? BOX_ROWS : S::K)
            asm volatile(
                "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to + i * LINE_BYTES),
                "l"(&map), "r"(along_k ? k : row + i), "r"(along_k ? row + i : k),
                "r"(view.batch_stride ? matrix : 0), "r"(barrier)
                : "memory");
    }

  public:
    /* The whole block makes it together. */
    __device__ Ring()
    {
        extern __shared__ uint4 dynamic_shared[];
        __shared__ uint64_t states[2 * S::STAGES];

        memory = (unsigned(__cvta_generic_to_shared(dynamic_shared)) + RING_ALIGNMENT - 1) &
                 ~(RING_ALIGNMENT - 1u);
        barriers = __cvta_generic_to_shared(states);
        if (threadIdx.x < S::STAGES)
            asm volatile("mbarrier.init.shared.b64 [%0], 1;\n"
                         "mbarrier.init.shared.b64 [%1], %2;\n"
                         "fence.proxy.async.shared::cta;" ::"r"(filled(threadIdx.x)),
                         "r"(emptied(threadIdx.x)), "n"(CONSUMERS / 32)
                         : "memory");
        __syncthreads();
    }

    /* Where the rest of the block's shared memory begins. */
    __device__ unsigned end() const
    {
        return memory + S::STAGES * STAGE_BYTES;
    }

    /* Waits for a free stage, and starts to copy a tile's slices of a and then b into it. */
    __device__ void fill(const RingArgs &args, const CUtensorMap &a, const CUtensorMap &b,
                         const Tile &tile, int k)
    {
        const unsigned barrier = filled(stage);

        wait(emptied(stage), phase ^ 1);
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier),
                     "n"(STAGE_BYTES)
                     : "memory");
        const unsigned slice = advance();
        copy(slice, a, args.product.a, tile.matrix, tile.row, S::M, k, barrier);
        copy(slice + S::M * LINE_BYTES, b, args.product.b, tile.matrix, tile.column, S::N, k,
             barrier);
    }

    /* Waits for the next stage, and returns its address. */
    __device__ unsigned take()
    {
        wait(filled(stage), phase);
        return advance();
    }

    /* Hands back the oldest stage that the warp has taken. All its reads must have ended. */
    __device__ void release()
    {
        if (threadIdx.x % 32 == 0)
            asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(emptied(oldest)) : "memory");
        oldest = oldest + 1 == S::STAGES ? 0 : oldest + 1;
    }
};

/* A launch plan does not know which GPU it will get, so it launches blocks for the largest. Those
 * past this many have no tiles. It is the fewest that finish in the least number of rounds. */
__device__ inline unsigned count_workers(unsigned tiles)
{
    unsigned multiprocessors;

    asm("mov.u32 %0, %%nsmid;" : "=r"(multiprocessors));
    const unsigned most = min(gridDim.x, multiprocessors), rounds = (tiles + most - 1) / most;
    return (tiles + rounds - 1) / rounds;
}

/* The multiplying warps each make a Core from `core_args`, and give it every tile of the block. */
template <class S, class Core, class... CoreArgs>
__device__ void multiply_tiles(const RingArgs &args, const CUtensorMap &a, const CUtensorMap &b,
                               const CoreArgs &...core_args)
{
    static_assert(S::THREADS == CONSUMERS + GROUP_THREADS, "registers move between warpgroups");
    const unsigned workers = count_workers(args.tiles);
    const auto tile = [&](unsigned number) {
        return tile_at(args.product, number, S::M, S::N, Core::BAND);
    };

    if (blockIdx.x >= workers)
        return;
    if (threadIdx.x == CONSUMERS)
        asm volatile("prefetch.tensormap [%0];\nprefetch.tensormap [%1];" ::"l"(&a), "l"(&b));
    Ring<S> ring;

    if (threadIdx.x >= CONSUMERS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        for (unsigned i = blockIdx.x; i < args.tiles && threadIdx.x == CONSUMERS; i += workers) {
            const Tile own = tile(i);
#pragma unroll 1
            for (int k = 0; k < args.product.k; k += S::K)
                ring.fill(args, a, b, own, k);
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        Core core(args.product, ring, core_args...);
        for (unsigned i = blockIdx.x; i < args.tiles; i += workers)
            core.multiply(tile(i));
        core.finish();
    }
}
