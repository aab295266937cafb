/* Eigenvalues and eigenvectors of small symmetric matrices: one warp takes one matrix through
 * Householder tridiagonalisation and implicit QL iteration, all in shared memory. */
#include "kernels/eigh_common.cuh"

namespace
{

/* The hardware's f32 estimate is biased enough for many rotations to stretch a vector. */
__device__ float inverse_root(float x)
{
    const float estimate = rsqrtf(x);
    return fma(0.5f * estimate, fma(-x * estimate, estimate, 1.0f), estimate);
}

__device__ double inverse_root(double x)
{
    return rsqrt(x);
}

template <class T> struct Solver {
    const EighWarpArgs &args;
    const int n, pitch, lane;
    T *const a; /* the matrix, then its reflectors in the upper triangle, then its eigenvectors */
    T *const d, *const e;
    T *const spare, *const other_spare;

    __device__ Solver(const EighWarpArgs &args_, T *memory)
        : args(args_), n(args.n), pitch(n | 1), lane(threadIdx.x), a(memory), d(a + n * pitch),
          e(d + n), spare(e + n), other_spare(spare + n)
    {
    }

    /* Returns the exponent that was scaled away. */
    __device__ int load()
    {
        T largest = 0;
        unsigned not_finite = 0;
        for (int c = lane; c < n; c += 32)
#pragma unroll 8
            for (int r = 0; r < n; r++) {
                const T x = element<T>(args.arrays.a, blockIdx.x, r, c);
                not_finite += !isfinite(x);
                if (c <= r) {
                    a[r * pitch + c] = isfinite(x) ? x : 0;
                    largest = fmax(largest, isfinite(x) ? fabs(x) : 0);
                }
            }
        if (not_finite)
            atomicAdd(args.arrays.not_finite, not_finite);

        const int exponent = exponent_of(warp_max(largest));
        const T half = scalbn(T(1), -exponent / 2), rest = scalbn(T(1), exponent / 2 - exponent);
        for (int c = lane; c < n; c += 32)
            for (int r = c; r < n; r++)
                a[c * pitch + r] = a[r * pitch + c] = a[r * pitch + c] * half * rest;
        __syncwarp();
        return exponent;
    }

    __device__ void tridiagonalise()
    {
        T *const taus = spare, *const w = other_spare;
        for (int j = 0; j < n - 1; j++) {
            T *const v = a + j * pitch;
            const int first = j + 1 + lane;
            T squares = 0;
            for (int c = first + 1; c < n; c += 32)
                squares = fma(v[c], v[c], squares);
            const Reflector<T> reflector(v[j + 1], warp_sum(squares));
            __syncwarp();
            for (int c = first; c < n; c += 32)
                v[c] = c == j + 1 ? 1 : v[c] * reflector.scale;
            if (lane == 0) {
                e[j] = reflector.beta;
                taus[j] = reflector.tau;
            }
            __syncwarp();

            T dot = 0;
            for (int r = first; r < n; r += 32) {
                T product = 0;
#pragma unroll 4
                for (int c = j + 1; c < n; c++)
                    product = fma(a[r * pitch + c], v[c], product);
                w[r] = reflector.tau * product;
                dot = fma(w[r], v[r], dot);
            }
            const T shift = reflector.tau / 2 * warp_sum(dot);
            for (int r = first; r < n; r += 32)
                w[r] = fma(-shift, v[r], w[r]);
            __syncwarp();
            for (int r = first; r < n; r += 32)
                update_row(a + r * pitch, v, w, r, j + 1);
            __syncwarp();
        }
        for (int r = lane; r < n; r += 32)
            d[r] = a[r * pitch + r];
        __syncwarp();
    }

    __device__ void update_row(T *__restrict__ row, const T *__restrict__ v,
                               const T *__restrict__ w, int r, int first) const
    {
        const T v_r = v[r], w_r = w[r];
#pragma unroll 4
        for (int c = first; c < n; c++)
            row[c] = minus_rank_two(row[c], v_r, w_r, v[c], w[c]);
    }

    /* Builds the product of the reflectors in place, growing from the last corner. */
    __device__ void multiply_reflectors()
    {
        const T *const taus = spare;
        for (int corner = n - 1; corner >= 0; corner--) {
            for (int c = corner + lane; c < n; c += 32)
                a[corner * pitch + c] = a[c * pitch + corner] = c == corner;
            __syncwarp();
            if (corner > 0)
                for (int c = corner + lane; c < n; c += 32)
                    reflect_column(a + c, a + (corner - 1) * pitch, taus[corner - 1], corner);
            __syncwarp();
        }
    }

    __device__ void reflect_column(T *__restrict__ column, const T *__restrict__ v, T tau,
                                   int first) const
    {
        T dot = 0;
#pragma unroll 4
        for (int r = first; r < n; r++)
            dot = fma(v[r], column[r * pitch], dot);
        dot *= -tau;
#pragma unroll 4
        for (int r = first; r < n; r++)
            column[r * pitch] = fma(dot, v[r], column[r * pitch]);
    }

    /* The end of the unreduced block that starts at `top`. */
    __device__ int block_end(int top) const
    {
        for (int base = top;; base += 32) {
            const int i = base + lane;
            const bool ends =
                i >= n - 1 ||
                fabs(e[i]) <= ROUNDOFF<T> / 2 * fmax(fabs(d[i]) + fabs(d[i + 1]), T(1));
            if (const unsigned lanes = __ballot_sync(WHOLE_WARP, ends))
                return base + __ffs(lanes) - 1;
        }
    }

    /* Chases Wilkinson's shift from the bottom of a block to its top, and notes the rotations. */
    __device__ void sweep(int top, int end, T *cosines, T *sines)
    {
        const T ratio = (d[top + 1] - d[top]) / (2 * e[top]);
        T below = d[end], next_d = d[end - 1], next_e = e[end - 1];
        T g = below - d[top] + e[top] / (ratio + copysign(sqrt(fma(ratio, ratio, T(1))), ratio));
        T c = 1, s = 1, p = 0;
        for (int i = end - 1; i >= top; i--) {
            const T here = next_d, f = s * next_e, b = c * next_e;
            if (i > top) {
                next_d = d[i - 1];
                next_e = e[i - 1];
            }
            const T squares = fma(g, g, f * f);
            const bool vanished = squares < NEGLIGIBLE_SQUARE<T>;
            const T inverse = inverse_root(vanished ? T(1) : squares);
            cosines[i] = c = vanished ? 1 : g * inverse;
            sines[i] = s = vanished ? 0 : f * inverse;
            e[i + 1] = vanished ? g : squares * inverse;
            const T shifted = below - p, r = fma(here - shifted, s, 2 * b * c);
            p = s * r;
            d[i + 1] = shifted + p;
            g = fma(c, r, -b);
            below = here;
        }
        d[top] = below - p;
        e[top] = g;
        e[end] = 0;
    }

    __device__ static void rotate_row(T *__restrict__ row, const T *__restrict__ cosines,
                                      const T *__restrict__ sines, int top, int end)
    {
        T carried = row[end];
#pragma unroll 4
        for (int i = end - 1; i >= top; i--) {
            const T x = row[i];
            row[i + 1] = fma(sines[i], x, cosines[i] * carried);
            carried = fma(-sines[i], carried, cosines[i] * x);
        }
        row[top] = carried;
    }

    __device__ bool iterate()
    {
        for (int top = 0, sweeps = 0; top < n - 1;) {
            const int end = block_end(top);
            if (end == top) {
                top++;
                continue;
            }
            if (sweeps++ == args.max_sweeps)
                return false;
            __syncwarp();
            if (lane == 0)
                sweep(top, end, spare, other_spare);
            __syncwarp();
            if (args.arrays.vectors.data)
                for (int r = lane; r < n; r += 32)
                    rotate_row(a + r * pitch, spare, other_spare, top, end);
        }
        __syncwarp();
        return true;
    }

    __device__ void store(int exponent) const
    {
        for (int c = lane; c < n; c += 32) {
            const int rank = rank_of(d, n, c);
            element<T>(args.arrays.values, blockIdx.x, 0, rank) = scalbn(d[c], exponent);
            if (args.arrays.vectors.data)
                for (int r = 0; r < n; r++)
                    element<T>(args.arrays.vectors, blockIdx.x, r, rank) = a[r * pitch + c];
        }
    }
};

template <class T> __device__ void solve(const EighWarpArgs &args)
{
    extern __shared__ uint4 dynamic_shared[];
    Solver<T> solver(args, reinterpret_cast<T *>(dynamic_shared));

    const int exponent = solver.load();
    solver.tridiagonalise();
    if (args.arrays.vectors.data)
        solver.multiply_reflectors();
    if (solver.iterate())
        solver.store(exponent);
    else if (threadIdx.x == 0)
        atomicAdd(args.not_converged, 1);
}

} // namespace

extern "C" __global__ void __launch_bounds__(32) solve_f32(const EighWarpArgs args)
{
    solve<float>(args);
}

extern "C" __global__ void __launch_bounds__(32) solve_f64(const EighWarpArgs args)
{
    solve<double>(args);
}
