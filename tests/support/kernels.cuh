/* What the test kernels share. */
#pragma once

#include <cstdint>

inline __device__ uint64_t now_ns()
{
    uint64_t now;

    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    return now;
}

inline __device__ void sleep_ns(uint64_t duration_ns)
{
    for (uint64_t start = now_ns(); now_ns() - start < duration_ns;)
        __nanosleep(200000);
}

inline __device__ uint32_t thread_index()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}
