/* Copies matrices of any layout one element at a time: between a 16-bit type and f32, or as
 * they are. */
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/matmul_args.h"

template <class To, class From> __device__ void convert(const RepackArgs &args)
{
    const int64_t count = args.batch * args.rows * args.columns;

    for (int64_t i = int64_t(blockIdx.x) * REPACK_THREADS + threadIdx.x; i < count;
         i += int64_t(gridDim.x) * REPACK_THREADS) {
        const int64_t line = i / args.columns, column = i % args.columns;
        const int64_t matrix = line / args.rows, row = line % args.rows;
        element<To>(args.to, matrix, row, column) =
            To(element<From>(args.from, matrix, row, column));
    }
}

#define KERNEL(name, To, From)                                                               \
    extern "C" __global__ void __launch_bounds__(REPACK_THREADS) name(const RepackArgs args) \
    {                                                                                        \
        convert<To, From>(args);                                                             \
    }

KERNEL(repack, uint16_t, uint16_t)
KERNEL(widen_f16, float, __half)
KERNEL(widen_bf16, float, __nv_bfloat16)
KERNEL(narrow_f16, __half, float)
KERNEL(narrow_bf16, __nv_bfloat16, float)
