/* Sums, dot products, norms and extremes. Reals accumulate in f64; integers in 64 bits, which wrap
 * around. */
#pragma once

#include <cuda/std/type_traits>

#include "kernels/fold.cuh"

namespace
{

template <class T> constexpr bool IS_REAL = !cuda::std::is_integral<T>::value;
/* What an element is read as: itself, or f32 for a 16-bit real. */
template <class T> using Number = cuda::std::conditional_t<IS_REAL<T> && sizeof(T) == 2, float, T>;
template <class T> using Wide = cuda::std::conditional_t<IS_REAL<T>, double, uint64_t>;

__device__ void store(const ReduceArgs &args, double value)
{
    if (args.result_bytes == sizeof(float))
        *static_cast<float *>(args.result) = float(value);
    else
        *static_cast<double *>(args.result) = value;
}

__device__ void store(const ReduceArgs &args, uint64_t value)
{
    *static_cast<uint64_t *>(args.result) = value;
}

template <class T> struct Sum {
    using Element = T;
    using State = Wide<T>;
    static constexpr int INPUTS = 1;
    const ReduceArgs &args;

    __device__ State identity() const
    {
        return 0;
    }
    __device__ void add(State &sum, T x, T, uint64_t) const
    {
        sum += State(Number<T>(x));
    }
    __device__ State merge(State a, State b) const
    {
        return a + b;
    }
    __device__ void finish(State sum) const
    {
        store(args, sum);
    }
};

template <class T> struct Dot : Sum<T> {
    static constexpr int INPUTS = 2;

    __device__ void add(Wide<T> &sum, T x, T y, uint64_t) const
    {
        if constexpr (IS_REAL<T>)
            sum = fma(double(Number<T>(x)), double(Number<T>(y)), sum);
        else
            sum += uint64_t(x) * uint64_t(y);
    }
};

/* The square of anything but an f64 is well inside f64's range. */
template <class T> struct Norm : Sum<double> {
    using Element = T;

    __device__ void add(double &sum, T x, T, uint64_t) const
    {
        sum = fma(double(Number<T>(x)), double(Number<T>(x)), sum);
    }
    __device__ void finish(double sum) const
    {
        store(args, sqrt(sum));
    }
};

/* Blue's method: elements whose squares would overflow or underflow are summed apart, scaled. */
template <> struct Norm<double> {
    using Element = double;
    struct State {
        double small, medium, large;
    };
    static constexpr int INPUTS = 1;
    static constexpr double SMALL = 0x1p-480, LARGE = 0x1p480, UP = 0x1p600, DOWN = 0x1p-600;
    const ReduceArgs &args;

    __device__ State identity() const
    {
        return {0, 0, 0};
    }
    __device__ void add(State &sums, double x, double, uint64_t) const
    {
        if (fabs(x) > LARGE)
            sums.large = fma(x * DOWN, x * DOWN, sums.large);
        else if (fabs(x) < SMALL)
            sums.small = fma(x * UP, x * UP, sums.small);
        else
            sums.medium = fma(x, x, sums.medium);
    }
    __device__ State merge(const State &a, const State &b) const
    {
        return {a.small + b.small, a.medium + b.medium, a.large + b.large};
    }
    __device__ void finish(const State &sums) const
    {
        if (sums.large != 0)
            store(args, sqrt(sums.large + sums.medium * DOWN * DOWN) * UP);
        else if (sums.medium != 0)
            store(args, sqrt(sums.medium + sums.small * DOWN * DOWN));
        else
            store(args, sqrt(sums.small) * DOWN);
    }
};

/* Finds the first NaN or, failing that, the first least element. The greatest is the least after
 * a map that reverses the order. */
template <class T> struct Extreme {
    using Element = T;
    using Key = Number<T>;
    struct State {
        Key key;
        uint64_t index;
    };
    static constexpr int INPUTS = 1;
    static constexpr uint64_t NONE = UINT64_MAX;
    const ReduceArgs &args;

    __device__ Key key_of(Key x) const
    {
        if constexpr (IS_REAL<T>)
            return args.greatest ? -x : x;
        else
            return args.greatest ? Key(~x) : x;
    }
    __device__ static bool precedes(Key a, Key b)
    {
        return !(a >= b) && b == b;
    }
    __device__ State identity() const
    {
        return {0, NONE};
    }
    __device__ void add(State &best, T x, T, uint64_t index) const
    {
        if (best.index == NONE || precedes(key_of(Key(x)), best.key))
            best = {key_of(Key(x)), index};
    }
    __device__ State merge(const State &a, const State &b) const
    {
        const State first = a.index < b.index ? a : b, second = a.index < b.index ? b : a;
        return second.index != NONE && precedes(second.key, first.key) ? second : first;
    }
    __device__ void finish(const State &best) const
    {
        if (args.wants_index)
            store(args, best.index);
        else if (args.result_bytes == sizeof(T))
            *static_cast<T *>(args.result) = static_cast<const T *>(args.fold.x)[best.index];
        else
            store(args, Wide<T>(key_of(best.key)));
    }
};

} // namespace

#define KERNEL(name, F, Op)                                                               \
    extern "C" __global__ void __launch_bounds__(F##_THREADS) name(const ReduceArgs args) \
    {                                                                                     \
        fold_all<F##_THREADS, F##_STATE_BYTES>(args.fold, Op{args});                      \
    }
#define KERNELS(type, T)               \
    KERNEL(sum_##type, SUM, Sum<T>)    \
    KERNEL(dot_##type, FOLD, Dot<T>)   \
    KERNEL(norm_##type, FOLD, Norm<T>) \
    KERNEL(extreme_##type, FOLD, Extreme<T>)
