/* Doubles 32 numbers, unless FLAW says otherwise. UNROLL only makes variants differ. */
#include "../support/kernels.cuh"

enum {
    NONE,
    CRASH,
    HANG,
    WRONG,
    OVERRUN,
    IDLE,
    SYNTAX
};

extern "C" __global__ void twice(const float *x, float *y)
{
    static_assert(FLAW != SYNTAX, "this variant is broken");
    if (FLAW == CRASH)
        *(volatile int *)0x100 = UNROLL;
    if (FLAW == HANG)
        sleep_ns(8000000000);
    if (FLAW == OVERRUN)
        y[32] = 1;
    if (FLAW != IDLE)
        y[threadIdx.x] += x[threadIdx.x] * (FLAW == WRONG ? 2.01f : 2);
}
