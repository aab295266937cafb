/* Differential kernels whose threads work together: barriers, warps, atomics, clusters and grids.
 */
#include "tests/sim/kernels/shape.h"

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;

enum {
    EVERY_LANE = 0xffffffff,
};

KERNEL(tree_reduction, 8, 1024)
{
    __shared__ float sums[1024];

    sums[threadIdx.x] = unit(in[thread_index()]);
    for (unsigned width = 512; width > 0; width /= 2) {
        __syncthreads();
        if (threadIdx.x < width)
            sums[threadIdx.x] += sums[threadIdx.x + width];
    }
    if (threadIdx.x == 0)
        out[blockIdx.x] = __float_as_uint(sums[0]);
}

SHAPED_KERNEL(tiled_matmul, , {4, 4, 1}, {16, 16, 1})
{
    __shared__ float a[16][16], b[16][17];
    unsigned x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y;
    unsigned column = blockIdx.x * 16 + x;
    float sum = 0;

    for (int tile = 0; tile < 64; tile += 16) {
        a[y][x] = unit(in[row * 64 + tile + x]);
        b[y][x] = unit(in[4096 + (tile + y) * 64 + column]);
        __syncthreads();
        for (int k = 0; k < 16; k++)
            sum = fmaf(a[y][k], b[k][x], sum);
        __syncthreads();
    }
    out[row * 64 + column] = __float_as_uint(sum);
}

KERNEL(bitonic_sort, 2, 256, 1024)
{
    extern __shared__ unsigned keys[];
    unsigned i = threadIdx.x;

    keys[i] = in[thread_index()];
    for (unsigned size = 2; size <= 256; size *= 2) {
        for (unsigned stride = size / 2; stride > 0; stride /= 2) {
            __syncthreads();
            if ((i ^ stride) > i && (keys[i] > keys[i ^ stride]) == !(i & size)) {
                unsigned kept = keys[i];

                keys[i] = keys[i ^ stride];
                keys[i ^ stride] = kept;
            }
        }
    }
    __syncthreads();
    out[thread_index()] = keys[i];
}

KERNEL(large_dynamic_shared, 2, 512, 200000)
{
    extern __shared__ unsigned keys[];

    for (unsigned i = threadIdx.x; i < 50000; i += blockDim.x)
        keys[i] = in[i % KERNEL_WORDS] + i;
    __syncthreads();
    out[thread_index()] = keys[in[thread_index()] % 50000];
}

SHAPED_KERNEL(game_of_life, , {1, 1, 1}, {24, 20, 1})
{
    __shared__ unsigned char cells[20][24];
    unsigned x = threadIdx.x, y = threadIdx.y;
    bool alive = in[y * 24 + x] & 1;

    for (int generation = 0; generation < 8; generation++) {
        int around = -alive;

        cells[y][x] = alive;
        out[480 + generation] = __syncthreads_count(alive);
        for (int k = 0; k < 9; k++)
            around += cells[(y + 19 + k / 3) % 20][(x + 23 + k % 3) % 24];
        alive = around == 3 || (alive && around == 2);
        if (!__syncthreads_or(alive))
            break;
    }
    out[y * 24 + x] = alive;
}

KERNEL(early_exit_before_barrier, 2, 200)
{
    __shared__ unsigned values[200];

    if (threadIdx.x >= 77)
        return;
    values[threadIdx.x] = in[thread_index()];
    __syncthreads();
    out[thread_index()] = values[76 - threadIdx.x];
}

KERNEL(producer_and_consumer_warps, 2, 96)
{
    __shared__ unsigned mailbox[32];
    unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;

    for (int round = 0; round < 10 && warp < 2; round++) {
        if (warp == 0) {
            mailbox[lane] = in[round * 32 + lane];
            asm volatile("barrier.arrive 1, 64; barrier.sync 2, 64;" ::: "memory");
        } else {
            asm volatile("barrier.sync 1, 64;" ::: "memory");
            out[thread_index()] = out[thread_index()] * 5 + mailbox[31 - lane];
            asm volatile("barrier.arrive 2, 64;" ::: "memory");
        }
    }
}

KERNEL(warp_scan, 4, 128)
{
    double sum = unit(in[thread_index()]);

    for (int distance = 1; distance < 32; distance *= 2) {
        double below = __shfl_up_sync(EVERY_LANE, sum, distance);

        if (threadIdx.x % 32 >= distance)
            sum += below;
    }
    reinterpret_cast<double *>(out)[thread_index()] = sum;
}

KERNEL(shuffles_across_branches, 2, 64)
{
    unsigned value = in[thread_index()];

    if (value & 1)
        out[thread_index()] = __shfl_xor_sync(EVERY_LANE, value * 3, 5) + 1;
    else
        out[thread_index() + 128] = __shfl_xor_sync(EVERY_LANE, value / 7, 5);
}

KERNEL(ballot_compaction, 4, 128)
{
    unsigned value = in[thread_index()], lane = threadIdx.x % 32;
    unsigned kept = __ballot_sync(EVERY_LANE, value % 3 == 0);

    if (value % 3 == 0)
        out[thread_index() - lane + __popc(kept & ((1u << lane) - 1))] =
            __reduce_max_sync(kept, value) - value + __match_any_sync(kept, value % 4);
}

KERNEL(shared_histogram, 8, 256)
{
    __shared__ unsigned bins[256];

    bins[threadIdx.x] = 0;
    __syncthreads();
    for (unsigned i = thread_index(); i < 20000; i += 2048)
        atomicAdd(&bins[reinterpret_cast<const unsigned char *>(in)[i]], 1);
    __syncthreads();
    atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

KERNEL(commuting_atomics, 8, 128)
{
    unsigned value = in[thread_index()];
    unsigned long long *wide = reinterpret_cast<unsigned long long *>(out + 8), seen = 0, before;

    atomicMax(&out[0], value);
    atomicMin(reinterpret_cast<int *>(&out[1]), value);
    atomicXor(&out[2], value);
    atomicInc(&out[3], 99);
    atomicAdd(reinterpret_cast<float *>(&out[4]), value % 16);
    atomicAdd(reinterpret_cast<double *>(&out[6]), value);
    do {
        before = seen;
        seen = atomicCAS(wide, before, (before + 1) * (value | 1) - 1);
    } while (seen != before);
}

KERNEL(floating_point_atomics, 8, 128, 0, SHAPE_APPROXIMATE_F32)
{
    atomicAdd(reinterpret_cast<float *>(out) + threadIdx.x, fabsf(unit(in[thread_index()])));
}

KERNEL(spin_lock_within_a_warp, 3, 64)
{
    volatile unsigned *total = &out[1];

    while (atomicCAS(&out[0], 0, 1) != 0)
        continue;
    __threadfence();
    *total = *total + in[thread_index()];
    __threadfence();
    atomicExch(&out[0], 0);
}

KERNEL(last_block_sums, 12, 32)
{
    volatile unsigned *partials = out + 2;
    unsigned sum = __reduce_add_sync(EVERY_LANE, in[thread_index()]);

    if (threadIdx.x > 0)
        return;
    partials[blockIdx.x] = sum;
    __threadfence();
    if (atomicAdd(&out[0], 1) == gridDim.x - 1)
        for (unsigned i = 0; i < gridDim.x; i++)
            out[1] = out[1] * 3 + partials[i];
}

KERNEL(first_block_waits_for_last, 4, 32)
{
    volatile unsigned *chain = out;

    while (blockIdx.x < 3 && chain[thread_index() + 32] == 0)
        __nanosleep(100);
    chain[thread_index()] = (chain[thread_index() + 32] + in[thread_index()]) | 1;
}

KERNEL(tiles_of_a_block, 2, 128)
{
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    unsigned value = in[thread_index()];
    auto alike = cg::labeled_partition(cg::tiled_partition<32>(cg::this_thread_block()), value % 3);

    out[2 * thread_index()] = cg::inclusive_scan(tile, value) + tile.shfl(value, 3);
    out[2 * thread_index() + 1] = cg::reduce(alike, value, cg::less<unsigned>()) + alike.size();
}

KERNEL(tiles_of_several_warps, 2, 256)
{
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());

    out[thread_index()] = cg::reduce(tile, in[thread_index()], cg::plus<unsigned>()) +
                          tile.shfl(in[thread_index()], 40);
}

KERNEL(grid_wide_diffusion, 6, 128, 0, SHAPE_COOPERATIVE)
{
    unsigned i = thread_index();

    out[i] = in[i];
    for (int step = 0; step < 6; step++) {
        const unsigned *from = out + step % 2 * 768;

        cg::this_grid().sync();
        out[(step + 1) % 2 * 768 + i] = from[(i + 300) % 768] + 3 * from[767 - i];
    }
}

SHAPED_KERNEL(cluster_exchange, __cluster_dims__(2, 2, 1), {4, 2, 1}, {64, 1, 1})
{
    __shared__ unsigned values[64], total;
    cg::cluster_group cluster = cg::this_cluster();
    unsigned i = blockIdx.y * 256 + thread_index(), rank = cluster.block_rank();

    values[threadIdx.x] = in[i];
    total = 0;
    cluster.sync();
    atomicAdd(cluster.map_shared_rank(&total, 0), in[i]);
    out[i] = cluster.map_shared_rank(values, (rank + 1) % 4)[63 - threadIdx.x] + rank;
    cluster.sync();
    out[i] += total + cluster.query_shared_rank(values) + __clusterIdx().x;
}

KERNEL(asynchronous_copies, 2, 64)
{
    __shared__ uint4 staged[64];

    __pipeline_memcpy_async(&staged[threadIdx.x], in + 4 * thread_index(), 16, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    reinterpret_cast<uint4 *>(out)[thread_index()] = staged[63 - threadIdx.x];
}

#pragma nv_diag_suppress static_var_with_dynamic_init
KERNEL(barrier_in_shared_memory, 2, 96)
{
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ unsigned values[96];
    unsigned value = in[thread_index()];

    if (threadIdx.x == 0)
        init(&barrier, blockDim.x);
    __syncthreads();
    for (int round = 0; round < 4; round++) {
        values[threadIdx.x] = value;
        barrier.arrive_and_wait();
        value += 3 * values[(threadIdx.x + 41) % 96];
        barrier.wait(barrier.arrive());
    }
    out[thread_index()] = value;
}

KERNEL(matrix_fragments, 1, 32)
{
    __shared__ uint4 rows[32];
    unsigned address = __cvta_generic_to_shared(&rows[threadIdx.x * 5 % 32]), a, b, c, d;

    rows[threadIdx.x] = reinterpret_cast<const uint4 *>(in)[threadIdx.x];
    __syncwarp();
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address)
                 : "memory");
    __syncwarp();
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(address),
                 "r"(a + d), "r"(b ^ c)
                 : "memory");
    __syncwarp();
    reinterpret_cast<uint4 *>(out)[threadIdx.x] = rows[threadIdx.x];
}
