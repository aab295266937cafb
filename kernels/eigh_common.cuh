/* Arithmetic that the eigenvalue kernels share.
 *
 * Every matrix is first scaled by a power of two, so that its largest element is between 1 and 2.
 * After that nothing overflows, and whatever is far below the rounding error of 1 may be dropped.
 */
#pragma once

#include <cfloat>

#include "kernels/eigh_args.h"

constexpr unsigned WHOLE_WARP = 0xffffffff;

template <class T> constexpr T ROUNDOFF = (sizeof(T) == 4 ? FLT_EPSILON : DBL_EPSILON) / 2;
/* A sum of squares below this is negligible, and one above it lost nothing to underflow. */
template <class T> constexpr T NEGLIGIBLE_SQUARE = sizeof(T) == 4 ? 1e-28 : 1e-200;

/* Gives each of `lanes` neighbours the same bits. */
template <class T> __device__ T warp_sum(T value, int lanes = 32)
{
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(WHOLE_WARP, value, distance);
    return value;
}

template <class T> __device__ T warp_max(T value)
{
    for (int distance = 16; distance > 0; distance /= 2)
        value = fmax(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    return value;
}

template <class T> __device__ int exponent_of(T largest)
{
    return largest > 0 ? ilogb(largest) : 0;
}

/* I - tau v v', with v = (1, scale * tail), takes (head, tail) to (beta, 0). */
template <class T> struct Reflector {
    T beta, tau, scale;

    __device__ Reflector(T head, T tail_squares) : beta(head), tau(0), scale(0)
    {
        if (tail_squares > NEGLIGIBLE_SQUARE<T>) {
            beta = -copysign(sqrt(fma(head, head, tail_squares)), head);
            tau = (beta - head) / beta;
            scale = 1 / (head - beta);
        }
    }
};

/* x - (v_r w_c + w_r v_c), rounded so that a symmetric matrix stays exactly so. */
__device__ inline double minus_rank_two(double x, double v_r, double w_r, double v_c, double w_c)
{
    return x - (__dmul_rn(v_r, w_c) + __dmul_rn(w_r, v_c));
}

__device__ inline float minus_rank_two(float x, float v_r, float w_r, float v_c, float w_c)
{
    return x - (__fmul_rn(v_r, w_c) + __fmul_rn(w_r, v_c));
}

/* Where values[index] comes in a stable ascending order. */
template <class T> __device__ int rank_of(const T *values, int count, int index)
{
    const T value = values[index];
    int rank = 0;
    for (int i = 0; i < count; i++)
        rank += values[i] < value || (values[i] == value && i < index);
    return rank;
}
