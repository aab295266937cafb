/* Eigenvalues and eigenvectors of large symmetric matrices, in f64:
 *
 *   measure, load    scale the matrix into scratch memory;
 *   eigh_panel.cuh   starts to make it tridiagonal, with a launch for each Householder reflector;
 *   reduce_column    does the rest, once that fits in the cache;
 *   eigh_merge.cuh   solves the tridiagonal matrix by divide and conquer;
 *   form_grams, scale_panels
 *                    let matrix products apply the reflectors to its eigenvectors;
 *   order, store     sort the results into the caller's arrays. */
#include "kernels/eigh_merge.cuh"
#include "kernels/eigh_panel.cuh"

namespace
{

__device__ int exponent_of_matrix(const EighEdgeArgs &args)
{
    return exponent_of(__longlong_as_double(args.largest[blockIdx.z]));
}

/* In this and the next two, a block has one row. */
template <class T> __device__ void measure(const EighEdgeArgs &args)
{
    double largest = 0;
    unsigned not_finite = 0;
    for (int c = threadIdx.x; c < args.work.n; c += blockDim.x) {
        const double x = element<T>(args.arrays.a, blockIdx.z, blockIdx.x, c);
        if (!isfinite(x))
            not_finite++;
        else if (c <= blockIdx.x)
            largest = fmax(largest, fabs(x));
    }
    if (not_finite)
        atomicAdd(args.arrays.not_finite, not_finite);
    largest = warp_max(largest);
    if (threadIdx.x % 32 == 0)
        atomicMax(args.largest + blockIdx.z, __double_as_longlong(largest));
}

template <class T> __device__ void load(const EighEdgeArgs &args)
{
    const EighWork &work = args.work;
    const int r = blockIdx.x, exponent = exponent_of_matrix(args);
    for (int c = threadIdx.x; c < work.side; c += blockDim.x) {
        const double x =
            max(r, c) < work.n ? element<T>(args.arrays.a, blockIdx.z, max(r, c), min(r, c)) : 0;
        row_of(work, SQUARE_WORK, r)[c] = isfinite(x) ? scalbn(x, -exponent) : 0;
        row_of(work, SQUARE_REFLECTORS, r)[c] = 0;
    }
    if (threadIdx.x == 0) {
        vector_of(work, VECTOR_TAU)[r] = 0;
        vector_of<int>(work, VECTOR_STARTED)[r] = vector_of<int>(work, VECTOR_FINISHED)[r] = 0;
    }
}

/* The row after the last of the eigenvectors is that of the eigenvalues. */
template <class T> __device__ void store(const EighEdgeArgs &args)
{
    const EighWork &work = args.work;
    const int *source = vector_of<int>(work, VECTOR_SOURCE);
    for (int c = threadIdx.x; c < work.n; c += blockDim.x) {
        if (blockIdx.x == gridDim.x - 1)
            element<T>(args.arrays.values, blockIdx.z, 0, c) =
                T(scalbn(vector_of(work, VECTOR_DIAGONAL)[source[c]], exponent_of_matrix(args)));
        else
            element<T>(args.arrays.vectors, blockIdx.z, blockIdx.x, c) =
                T(row_of(work, SQUARE_BASIS + work.step % 2, blockIdx.x)[source[c]]);
    }
}

} // namespace

#define EDGE_KERNELS(name)                                         \
    extern "C" __global__ void name##_f32(const EighEdgeArgs args) \
    {                                                              \
        name<float>(args);                                         \
    }                                                              \
    extern "C" __global__ void name##_f64(const EighEdgeArgs args) \
    {                                                              \
        name<double>(args);                                        \
    }

EDGE_KERNELS(measure)
EDGE_KERNELS(load)
EDGE_KERNELS(store)

/* Launch j makes one pass over the rows below j. It applies reflector j - 1, whose product with the
 * matrix the launch before left, and forms the same product for reflector j. Every block works out
 * row j for itself as it goes, and only at the end learns how to scale it into a reflector. */
extern "C" __global__ void __launch_bounds__(EIGH_THREADS) reduce_column(const EighWork work)
{
    constexpr int ROWS = EIGH_BLOCK_ROWS;
    __shared__ double dot_total[1], totals[ROWS + 1], heads[ROWS + 1];
    const int n = work.n, j = work.step, top = j + 1 + blockIdx.x * ROWS;
    const double *pivot_row = row_of(work, SQUARE_WORK, j);
    /* The last reflector is always zero, and stands in for the one before `top`. */
    const int previous = j > work.top ? j - 1 : work.side - 1;
    const double *v = row_of(work, SQUARE_REFLECTORS, previous);
    const double *product = j > work.top ? vector_of(work, VECTOR_PRODUCT + previous % 2) : v;
    const double tau = vector_of(work, VECTOR_TAU)[previous];

    double dot[1] = {};
#pragma unroll 4
    for (int c = j + threadIdx.x; c < n; c += EIGH_THREADS)
        dot[0] = fma(product[c], v[c], dot[0]);
    block_sums(dot, dot_total);
    const double shift = tau * tau / 2 * dot_total[0];
    const auto w = [&](int i) { return fma(-shift, v[i], __dmul_rn(tau, product[i])); };
    const double v_j = v[j], w_j = w(j);
    const auto x = [&](int c) { return minus_rank_two(pivot_row[c], v_j, w_j, v[c], w(c)); };

    double *const rows = row_of(work, SQUARE_WORK, top);
    double vs[ROWS], ws[ROWS], sums[ROWS + 1] = {};
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        vs[i] = v[min(top + i, n - 1)];
        ws[i] = w(min(top + i, n - 1));
    }
    for (int c = j + 1 + threadIdx.x; c < n; c += EIGH_THREADS) {
        const double v_c = v[c], w_c = w(c), x_c = x(c), tail = c > j + 1 ? x_c : 0;
        double column[ROWS];
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            column[i] = top + i < n ? rows[i * work.side + c] : 0;
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            column[i] = minus_rank_two(column[i], vs[i], ws[i], v_c, w_c);
            sums[i] = fma(column[i], tail, sums[i]);
            if (top + i < n)
                rows[i * work.side + c] = column[i];
            if (c == j + 1)
                heads[i] = column[i];
        }
        sums[ROWS] = fma(tail, tail, sums[ROWS]);
        if (c == j + 1)
            heads[ROWS] = x_c;
    }
    block_sums(sums, totals);

    const int r = top + threadIdx.x;
    if (r == j + 1)
        vector_of(work, VECTOR_DIAGONAL)[j] = x(j);
    if (threadIdx.x >= ROWS || r >= n)
        return;
    const Reflector<double> reflector(heads[ROWS], totals[ROWS]);
    row_of(work, SQUARE_REFLECTORS, j)[r] = r == j + 1 ? 1 : x(r) * reflector.scale;
    vector_of(work, VECTOR_PRODUCT + j % 2)[r] =
        fma(totals[threadIdx.x], reflector.scale, heads[threadIdx.x]);
    if (r == j + 1) {
        vector_of(work, VECTOR_OFF_DIAGONAL)[j] = reflector.beta;
        vector_of(work, VECTOR_TAU)[j] = reflector.tau;
    }
}

/* Puts the upper triangle of each panel's V V' at the start of its rows in the basis that is not in
 * use. The reflectors of a matrix such as all ones are nearly parallel and have equal elements. One
 * running sum of those, as in a matrix product, loses enough to spoil the eigenvectors'
 * orthogonality, so each lane keeps its own. */
extern "C" __global__ void __launch_bounds__(EIGH_THREADS) form_grams(const EighWork work)
{
    constexpr int SIDE = EIGH_GRAM_SIDE, ACROSS = EIGH_PANEL / SIDE;
    const int top = blockIdx.y * EIGH_PANEL, warp = thread_index() / 32, lane = threadIdx.x % 32;
    const int row = warp / ACROSS * SIDE, column = warp % ACROSS * SIDE;
    const double *left = row_of(work, SQUARE_REFLECTORS, top + row);
    const double *right = row_of(work, SQUARE_REFLECTORS, top + column);
    double sums[SIDE * SIDE] = {};

    if (column < row)
        return;
#pragma unroll 2
    for (int c = top + lane; c < work.side; c += 32)
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; i++)
            sums[i] = fma(left[i / SIDE * work.side + c], right[i % SIDE * work.side + c], sums[i]);
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; i++) {
        const double sum = warp_sum(sums[i]);
        if (lane == i)
            row_of(work, SQUARE_BASIS + (work.step + 1) % 2,
                   top + row + i / SIDE)[column + i % SIDE] = sum;
    }
}

/* A panel of reflectors, the rows of V, multiplies out to I - V' T V, and the inverse of T is the
 * strict upper triangle of V V' with 1 / tau on its diagonal. This solves for T V, a column to a
 * thread. */
extern "C" __global__ void scale_panels(const EighWork work)
{
    __shared__ double solved[EIGH_PANEL][EIGH_NARROW_THREADS];
    const int top = blockIdx.y * EIGH_PANEL, c = thread_index();
    if (c < top)
        return;
    for (int i = EIGH_PANEL - 1; i >= 0; i--) {
        const double *gram = row_of(work, SQUARE_BASIS + (work.step + 1) % 2, top + i);
        double y = row_of(work, SQUARE_REFLECTORS, top + i)[c];
#pragma unroll 8
        for (int k = i + 1; k < EIGH_PANEL; k++)
            y = fma(-gram[k], solved[k][threadIdx.x], y);
        y *= vector_of(work, VECTOR_TAU)[top + i];
        row_of(work, SQUARE_WORK, top + i)[c] = solved[i][threadIdx.x] = y;
    }
}

extern "C" __global__ void order(const EighWork work)
{
    const int i = thread_index();
    if (i < work.n)
        vector_of<int>(work, VECTOR_SOURCE)[rank_of(vector_of(work, VECTOR_DIAGONAL), work.n, i)] =
            i;
}
