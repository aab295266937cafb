/* Kernels for the command line's tests. */
#include <stdint.h>
#include <stdio.h>

extern "C" {

__global__ void scalars(uint64_t *out, uint8_t a, uint16_t b, uint16_t c, uint32_t d, uint64_t e,
                        uint64_t f, const void *g)
{
    const uint64_t values[] = {a, b, c, d, e, f, (uint64_t)g};

    for (int i = 0; i < 7; i++)
        out[i] = values[i];
}

__global__ void shape(unsigned *out)
{
    unsigned shared_bytes;

    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));

    const unsigned values[] = {gridDim.x,  gridDim.y,  gridDim.z,   blockDim.x,
                               blockDim.y, blockDim.z, shared_bytes};
    for (int i = 0; i < 7; i++)
        out[i] = values[i];
}

/* to[i] += from[i] + 1 */
__global__ void add(int n, const float *from, float *to)
{
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        to[i] += from[i] + 1;
}

struct View {
    int8_t sign;
    const float *data;
    int16_t index;
    float scale;
    uint8_t bias;
};

__global__ void view(View view, float *out)
{
    *out = view.sign * view.data[view.index] * view.scale + view.bias;
}

__constant__ float weights[2];
__device__ int offset;

__global__ void symbols(float *out)
{
    *out = 10 * weights[0] + weights[1] + offset;
}

__global__ void greet(int number)
{
    printf("hello %d \033[2J\n", number);
}

__device__ static uint64_t now_ns()
{
    uint64_t time;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__global__ void spin(unsigned duration_ms)
{
    for (uint64_t start = now_ns(); now_ns() - start < duration_ms * 1000000ULL;)
        continue;
}
}
