/* Kernels for the cases that are graphs of jobs on residents. */
#include <stdint.h>

/* `order` makes each job follow the last, and records the order in which they ran. */
extern "C" __global__ void advance_block(uint32_t value, uint4 *words, uint32_t *order)
{
    uint32_t i = blockIdx.x * blockDim.x + threadIdx.x, first = value + 4 * i;
    uint4 old = words[i];

    words[i] = make_uint4(3 * old.x + first, 3 * old.y + first + 1, 3 * old.z + first + 2,
                          3 * old.w + first + 3);
    if (i == 0)
        *order = 3 * *order + value;
}

/* One task of a stencil graph: arithmetic in proportion to `rounds`, and a result that depends on
 * the three tasks before it. */
extern "C" __global__ void stencil_task(uint32_t rounds, const uint32_t *left, const uint32_t *same,
                                        const uint32_t *right, uint32_t *out)
{
    uint32_t i = blockIdx.x * blockDim.x + threadIdx.x, value = i;
    uint32_t result = 3 * *left + 5 * *same + 7 * *right + 1;

    for (uint32_t round = 0; round < rounds; round++)
        value = (value ^ value >> 15) * 2654435761u + round;
    if (i == 0)
        out[0] = result;
    if (value == 0x5bd1e995u)
        out[1] = i;
}

static __device__ uint64_t now_ns()
{
    uint64_t now;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* A step of examples/heat.cu, on a strip as wide as the block, that takes `row_ns` for each row. */
extern "C" __global__ void diffuse_slowly(uint64_t row_ns, int rows, const float *old,
                                          const float *above, const float *below, float *next,
                                          float *top, float *bottom)
{
    int columns = blockDim.x, column = threadIdx.x;
    uint64_t until = now_ns() + rows * row_ns;

    for (int row = 0, i = column; row < rows; row++, i += columns) {
        float north = row > 0 ? old[i - columns] : above[column];
        float south = row < rows - 1 ? old[i + columns] : below[column];
        float west = column > 0 ? old[i - 1] : 0;
        float east = column < columns - 1 ? old[i + 1] : 0;

        next[i] = old[i] + 0.2f * (north + south + west + east - 4 * old[i]);
    }
    top[column] = next[column];
    bottom[column] = next[(rows - 1) * columns + column];
    for (uint64_t now; (now = now_ns()) < until;)
        __nanosleep(until - now < 1000000 ? until - now : 1000000);
}
