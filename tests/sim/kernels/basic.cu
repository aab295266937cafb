/* Kernels for the tests of the simulated driver. */
#include <cassert>
#include <cstdio>

extern "C" {

__device__ int counter = 40;

__global__ void saxpy(int n, float a, const float *x, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;

    if (i < n)
        y[i] += a * x[i];
}

__global__ void add(int *value, int amount)
{
    atomicAdd(value, amount);
}

__global__ void multiply(int *value, int factor)
{
    *value *= factor;
}

__global__ void count()
{
    counter++;
}

__global__ void wait_for_flag(volatile int *flag)
{
    while (!*flag)
        __nanosleep(1000);
}

__global__ void nap(unsigned long long duration_ns)
{
    unsigned long long start, now;

    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do {
        __nanosleep(1000);
        asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    } while (now - start < duration_ns);
}

__global__ void store(int *values, long long index)
{
    values[index + threadIdx.x] = 1;
}

__global__ void store_shared(int *result, int index)
{
    extern __shared__ int dynamic[];
    __shared__ volatile int fixed[4];

    fixed[index & 3] = 1;
    dynamic[index] = fixed[index & 3];
    __syncthreads();
    *result = dynamic[index];
}

__global__ void trap()
{
    __trap();
}

__global__ void check(int limit)
{
    assert(threadIdx.x < limit);
}

__device__ __noinline__ int descend(int depth)
{
    volatile int kept = depth;

    return depth == 0 ? 0 : descend(depth - 1) + kept;
}

__global__ void recurse(int *result, int depth)
{
    *result = descend(depth);
}

__global__ void greet()
{
    printf("%s %d of %03u: %.2f %llx %c%%\n", "thread", -(int)threadIdx.x, blockDim.x, 2.5f,
           1ull << 40, 'z');
}

__global__ void __launch_bounds__(64) narrow(char, double)
{
}
}
