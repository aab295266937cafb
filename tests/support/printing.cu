/* A module that prints is never batched, so these are kept apart from the other kernels. */
#include "tests/support/kernels.cuh"

#include <cstdio>

extern "C" {

/* Prints "tag TAG line N" for each N below `lines`. */
__global__ void print(uint32_t tag, uint32_t lines)
{
    for (uint32_t i = 0; i < lines; i++)
        printf("tag %u line %u\n", tag, i);
}

__global__ void nap_alone(uint64_t duration_ns)
{
    sleep_ns(duration_ns);
}
}
