/* How the differential test launches a kernel NAME: as the variable NAME_shape says, on the
 * arguments (random words, zeroed words). */
#pragma once

enum {
    KERNEL_WORDS = 1 << 15, /* In each of the two buffers. */
};

enum {
    SHAPE_COOPERATIVE = 1,
    SHAPE_APPROXIMATE_F32 = 2, /* The output is numbers that may differ in their last places. */
    SHAPE_APPROXIMATE_F64 = 4,
};

typedef struct {
    unsigned grid[3], block[3];
    unsigned shared_bytes;
    unsigned flags;
} Shape;

#ifdef __CUDACC__
#define SHAPED_KERNEL(name, attributes, ...)       \
    __device__ Shape name##_shape = {__VA_ARGS__}; \
    extern "C" __global__ void attributes name(const unsigned *in, unsigned *out)
#define KERNEL(name, blocks, threads, ...) \
    SHAPED_KERNEL(name, , {blocks, 1, 1}, {threads, 1, 1}, __VA_ARGS__)

static __device__ inline unsigned thread_index()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

/* A float in [-1, 1). */
static __device__ inline float unit(unsigned word)
{
    return (int)word / 256 * 0x1p-23f;
}
#endif
