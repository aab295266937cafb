/* Kernels for the tests of checking and timing. */
#include "tests/support/kernels.cuh"

#include <cstdio>

__device__ uint32_t launches;

extern "C" {

__global__ void count_launches(uint32_t *result)
{
    *result = ++launches;
}

__global__ void fill(uint32_t *values, uint32_t count, uint32_t value)
{
    if (thread_index() < count)
        values[thread_index()] = value;
}

__global__ void add_up(float *sum, unsigned long long *count)
{
    atomicAdd(sum, 1.0f);
    atomicAdd(count, 1);
}

/* These two rely on their counter's starting at zero. */

__global__ void append(uint32_t *count, uint64_t *list)
{
    uint32_t index = atomicAdd(count, 1);

    printf("appending\n");
    list[index] = 1;
}

__global__ void wait_for_zero(volatile uint32_t *lock)
{
    for (uint64_t start = now_ns(); *lock != 0 && now_ns() - start < 20000000000;)
        __nanosleep(200000);
}

/* Writes to `victim` only if `flag` does not start as zero. */
__global__ void stray_unless_zero(const uint32_t *flag, uint32_t *victim)
{
    if (*flag != 0)
        *victim = 0xbad;
}
}
