/* Compiled to each format, as seeds for fuzz_image.c. It is small, and has a variable and prints.
 */
#include <cstdio>

__device__ int total;

extern "C" __global__ void count(int step)
{
    printf("%d\n", total += step);
}
