/* Multiplication of large f64, f16 and bf16 matrices on compute capability 9.0. The factors, and c
 * where it has a tensor map, are contiguous along one axis, in lines that start on 16 bytes. */
#include "kernels/matmul_ring_f64.cuh"
#include "kernels/matmul_ring_half.cuh"

#define MAP const __grid_constant__ CUtensorMap
#define KERNEL(name, F, ...)                                      \
    extern "C" __global__ void __launch_bounds__(F##_THREADS, 1)  \
        name(const __grid_constant__ RingArgs args, MAP a, MAP b) \
    {                                                             \
        multiply_tiles<SHAPE(F), __VA_ARGS__>(args, a, b);        \
    }
#define MAPPED_KERNEL(name, T)                                                  \
    extern "C" __global__ void __launch_bounds__(WGMMA_THREADS, 1)              \
        name(const __grid_constant__ RingArgs args, MAP a, MAP b, MAP c)        \
    {                                                                           \
        multiply_tiles<SHAPE(WGMMA), HalfCore<T, BoxWriter<T>>>(args, a, b, c); \
    }

KERNEL(ring_f64, RING, DoubleCore<SHAPE(RING), 32, 32, 2>)
KERNEL(wide_ring_f64, WIDE_RING, DoubleCore<SHAPE(WIDE_RING), 64, 32, 1>)
KERNEL(wgmma_f16, WGMMA, HalfCore<__half, RowWriter<__half>>)
KERNEL(wgmma_bf16, WGMMA, HalfCore<__nv_bfloat16, RowWriter<__nv_bfloat16>>)
MAPPED_KERNEL(mapped_wgmma_f16, __half)
MAPPED_KERNEL(mapped_wgmma_bf16, __nv_bfloat16)
