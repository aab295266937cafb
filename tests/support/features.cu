/* Kernels for the features of a launch that any GPU has. */
#include "tests/support/kernels.cuh"

struct Span {
    uint8_t scale;
    const uint32_t *from;
    uint32_t count;
    uint32_t *to;
};

struct Wide {
    uint32_t words[1000];
};

template <int AMOUNT> __global__ void add_constant(uint32_t *value)
{
    *value += AMOUNT;
}

template __global__ void add_constant<1>(uint32_t *);
template __global__ void add_constant<2>(uint32_t *);

__global__ void negate(int32_t *value)
{
    *value = -*value;
}

extern "C" {

__constant__ uint32_t weights[4];
__device__ uint32_t total;

/* Has 16 static bytes. Passes a word through them, and through the last of the dynamic ones. */
__global__ void use_shared(uint32_t *value, uint32_t dynamic_bytes)
{
    extern __shared__ uint32_t dynamic[];
    __shared__ volatile uint32_t fixed[4];
    volatile uint32_t *last = &dynamic[dynamic_bytes / 4 - 1];

    fixed[*value % 4] = *value + 1;
    *last = fixed[*value % 4] + 1;
    *value = *last;
}

__global__ void scale_span(Span span)
{
    if (thread_index() < span.count)
        span.to[thread_index()] = span.scale * span.from[thread_index()];
}

__global__ void mix_scalars(double *sums, int8_t a, double b, uint16_t c, int64_t d, float e,
                            const __grid_constant__ Wide wide)
{
    sums[0] = a + b + c + (double)d + e;
    sums[1] = wide.words[0] + wide.words[999];
}

/* Each thread stores its number in the whole grid, counted along x, then y, then z. */
__global__ void number_threads(uint32_t *numbers)
{
    uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    uint32_t number =
        ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;

    numbers[number] = number + 1;
}

__global__ void set_total(uint32_t value, uint64_t linger_ns)
{
    *(volatile uint32_t *)&total = value;
    sleep_ns(linger_ns);
}

__global__ void weigh_total(uint32_t *result, uint32_t index)
{
    *result = total * weights[index];
}

__global__ void read_total(uint32_t *result)
{
    *result = total;
}
}
