/* Matrix multiplication for any GPU, the simulated one included, and for small matrices. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/matmul_tile.cuh"

TILE_KERNEL(small_f32, float, SMALL, FmaCore<float, SHAPE(SMALL), 4, 4>)
TILE_KERNEL(small_f64, double, SMALL, FmaCore<double, SHAPE(SMALL), 4, 4>)
TILE_KERNEL(small_f16, __half, SMALL, FmaCore<float, SHAPE(SMALL), 4, 4>)
TILE_KERNEL(small_bf16, __nv_bfloat16, SMALL, FmaCore<float, SHAPE(SMALL), 4, 4>)
TILE_KERNEL(medium_f32, float, MEDIUM, FmaCore<float, SHAPE(MEDIUM), 8, 4>)

/* Row i of a holds the k partial sums of element i of c. */
template <class T> __device__ void add_layers(const MatmulArgs &args)
{
    const int i = blockIdx.x * ADD_LAYERS_THREADS + threadIdx.x;
    T sum = 0;

    if (i >= args.m * args.n)
        return;
#pragma unroll 8
    for (int layer = 0; layer < args.k; layer++)
        sum += element<T>(args.a, 0, i, layer);
    store_run<T, 1>(args, 0, i / args.n, i % args.n, &sum);
}

extern "C" __global__ void add_layers_f32(const MatmulArgs args)
{
    add_layers<float>(args);
}

extern "C" __global__ void add_layers_f64(const MatmulArgs args)
{
    add_layers<double>(args);
}
