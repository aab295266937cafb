/* Kernels for test_modern.c. */
#include <cooperative_groups.h>
#include <cuda.h>

namespace cg = cooperative_groups;

extern "C" __global__ void ranks(unsigned *out)
{
    out[blockIdx.x] = 100 * cg::this_cluster().num_blocks() + cg::this_cluster().block_rank();
}

extern "C" __global__ void count(unsigned *total, unsigned *out)
{
    atomicAdd(total, 1);
    cg::this_grid().sync();
    out[blockIdx.x] = *(volatile unsigned *)total;
}

/* Loads the box of eight floats that starts at (row, column). */
extern "C" __global__ void tile(const __grid_constant__ CUtensorMap map, int row, int column,
                                float *out)
{
    __shared__ __align__(128) float box[8];
    __shared__ unsigned long long arrival;
    unsigned to = __cvta_generic_to_shared(box), barrier = __cvta_generic_to_shared(&arrival);
    unsigned done = 0;

    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                 "fence.proxy.async;\n"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 32;\n"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%1], [%2, {%3, %4}], [%0];"
                 :
                 : "r"(barrier), "r"(to), "l"(&map), "r"(column), "r"(row)
                 : "memory");
    for (long long start = clock64(); !done && clock64() - start < 1000000000;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                     " selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier)
                     : "memory");
    for (int i = 0; done && i < 8; i++)
        out[i] = box[i];
}
