/* Kernels for the tests of residents that move. */
#include "../support/kernels.cuh"

/* The result depends on the order of all that came before. */
static __device__ void mix_word(unsigned *to, const unsigned *a, const unsigned *b, unsigned salt,
                                int crashes)
{
    to[threadIdx.x] = 3 * to[threadIdx.x] + 5 * a[threadIdx.x] + 7 * b[threadIdx.x] + salt;
    if (crashes)
        *(volatile int *)0x100 = 1;
}

extern "C" {

/* Each value makes another module, whose kernels have yet to be tried. */
#ifdef VARIANT
__global__ void variant(int *value)
{
    *value = VARIANT;
}
#endif

__global__ void mix(unsigned *to, const unsigned *a, const unsigned *b, unsigned salt, int crashes)
{
    mix_word(to, a, b, salt, crashes);
}

__global__ void mix_with_scratch(unsigned *to, const unsigned *a, const unsigned *b, unsigned salt,
                                 int crashes, void *scratch)
{
    mix_word(to, a, b, salt, crashes);
}

__global__ void hold(void *first, void *second, uint64_t duration_ns)
{
    sleep_ns(duration_ns);
}
}
