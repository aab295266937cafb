/* Kernels for the Python package's tests. */
#include "../support/kernels.cuh"

#include <cstdio>

struct Span {
    int count;
    float factor;
    float *data;
};

__constant__ float weights[4];

template <typename T, int FACTOR> __global__ void scale(T *values)
{
    values[threadIdx.x] *= FACTOR;
}

extern "C" {

__global__ void saxpy(int n, float a, const float *x, float *y)
{
    if (thread_index() < n)
        y[thread_index()] += a * x[thread_index()];
}

__global__ void fill(int *values, int value)
{
    values[thread_index()] = value;
}

__global__ void scale_span(Span span)
{
    if (threadIdx.x < span.count)
        span.data[threadIdx.x] *= span.factor;
}

__global__ void read_weights(float *values)
{
    values[threadIdx.x] = weights[threadIdx.x];
}

__global__ void describe(int *sizes, const void *pointer)
{
    unsigned shared_bytes;

    asm("mov.u32 %0, %dynamic_smem_size;" : "=r"(shared_bytes));
    const unsigned found[] = {gridDim.x,  gridDim.y,  gridDim.z,    blockDim.x,
                              blockDim.y, blockDim.z, shared_bytes, pointer == nullptr};
    for (int i = 0; i < 8; i++)
        sizes[i] = found[i];
}

__global__ void say(int number)
{
    printf("number %d \xff\n", number);
}

__global__ void nap(uint64_t duration_ns)
{
    sleep_ns(duration_ns);
}

__global__ void crash()
{
    *(volatile int *)0x100 = 1;
}
}
