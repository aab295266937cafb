/* How the kernels for large matrices find their scratch memory, and sum across a block. */
#pragma once

#include "kernels/eigh_common.cuh"

__device__ inline double *row_of(const EighWork &work, int square, int row)
{
    return work.memory + blockIdx.z * EIGH_WORK_ELEMENTS(work.side) +
           (int64_t(square) * work.side + row) * work.side;
}

template <class T = double> __device__ T *vector_of(const EighWork &work, int vector)
{
    return reinterpret_cast<T *>(row_of(work, SQUARE_COUNT, vector));
}

__device__ inline int thread_index()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

/* Gives every thread the block's totals, in `totals`. */
template <int COUNT>
__device__ void block_sums(const double (&values)[COUNT], double (&totals)[COUNT])
{
    __shared__ double partial[COUNT][EIGH_THREADS / 32];
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const double sum = warp_sum(values[i]);
        if (threadIdx.x % 32 == 0)
            partial[i][threadIdx.x / 32] = sum;
    }
    __syncthreads();
    if (threadIdx.x < COUNT) {
        double total = 0;
        for (const double sum : partial[threadIdx.x])
            total += sum;
        totals[threadIdx.x] = total;
    }
    __syncthreads();
}
