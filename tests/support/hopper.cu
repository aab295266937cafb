/* Kernels for the features of a launch that need a real GPU of compute capability 9. */
#include <cooperative_groups.h>
#include <cstdint>

struct alignas(64) TensorMap {
    uint64_t opaque[16];
};

extern "C" {

/* Each block stores the number of the next block of its cluster, read from that one's memory. */
__global__ void read_neighbour(uint32_t *numbers)
{
    __shared__ uint32_t own;
    cooperative_groups::cluster_group cluster = cooperative_groups::this_cluster();

    own = blockIdx.x;
    cluster.sync();
    numbers[blockIdx.x] =
        *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}

/* Each block stores how many blocks had arrived when it passed a barrier over the whole grid. */
__global__ void count_arrivals(uint32_t *counts, uint32_t *arrived)
{
    if (threadIdx.x == 0)
        atomicAdd(arrived, 1);
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0)
        counts[blockIdx.x] = *(volatile uint32_t *)arrived;
}

/* For one thread: copies the 8 by 8 tile of words at (x, y). */
__global__ void load_tile(uint32_t *result, const __grid_constant__ TensorMap map, int x, int y)
{
    __shared__ alignas(128) uint32_t tile[64];
    __shared__ uint64_t barrier;
    uint32_t tile_at = __cvta_generic_to_shared(tile);
    uint32_t barrier_at = __cvta_generic_to_shared(&barrier);
    uint32_t done = 0;

    asm volatile("mbarrier.init.shared.b64 [%0], 1;\n"
                 "fence.proxy.async;\n"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;\n"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%1], [%2, {%3, %4}], [%0];"
                 :
                 : "r"(barrier_at), "r"(tile_at), "l"(&map), "r"(x), "r"(y)
                 : "memory");
    for (int tries = 0; tries < 1000000 && !done; tries++)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0;\n"
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier_at)
                     : "memory");
    for (int i = 0; i < 64; i++)
        result[i] = tile[i];
}
}
