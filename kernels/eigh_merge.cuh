/* Cuppen's divide and conquer for a symmetric tridiagonal matrix, with Gu and Eisenstat's weights.
 *
 * The matrix is torn into 1 x 1 blocks, and each level merges neighbouring pairs. In the basis of
 * its halves' eigenvectors a merged block is diag(poles) + rho weights weights'. The kernels below
 * run in order at each level, for all its merges at once. None has a loop that can fail to end. */
#pragma once

#include "kernels/eigh_work.cuh"
#include "kernels/matmul_tile.cuh"

/* The merge that an index of the matrix belongs to. Its arrays are indexed from its own start. The
 * last of a level may have a short second half, or none. */
struct Merge {
    const EighWork &work;
    int start, half, size;

    __device__ Merge(const EighWork &work_, int index) : work(work_)
    {
        start = index >> (work.step + 1) << (work.step + 1);
        size = min(2 << work.step, work.n - start);
        half = min(1 << work.step, size);
    }
    template <class T = double> __device__ T *vector(int which) const
    {
        return vector_of<T>(work, which) + start;
    }
    __device__ double *row(int square, int index) const
    {
        return row_of(work, square, start + index) + start;
    }
    __device__ double coupling() const
    {
        return half < size ? vector(VECTOR_OFF_DIAGONAL)[half - 1] : 0;
    }
    /* The weights are two unit vectors end to end, so their squares sum to 2. */
    __device__ double rho() const
    {
        return fabs(coupling());
    }
    __device__ int &kept() const
    {
        return vector<int2>(VECTOR_COUNTS)->x;
    }
    __device__ int &rotations() const
    {
        return vector<int2>(VECTOR_COUNTS)->y;
    }
};

extern "C" __global__ void tear(const EighWork work)
{
    const int i = thread_index();
    if (i >= work.n)
        return;
    const double *e = vector_of(work, VECTOR_OFF_DIAGONAL);
    vector_of(work, VECTOR_DIAGONAL)[i] -=
        (i > 0 ? fabs(e[i - 1]) : 0) + (i < work.n - 1 ? fabs(e[i]) : 0);
    row_of(work, SQUARE_BASIS, i)[i] = 1;
}

extern "C" __global__ void sort_poles(const EighWork work)
{
    if (thread_index() >= work.n)
        return;
    const Merge merge(work, thread_index());
    const int i = thread_index() - merge.start, basis = SQUARE_BASIS + work.step % 2;
    const int rank = rank_of(merge.vector(VECTOR_DIAGONAL), merge.size, i);
    merge.vector(VECTOR_SORTED_POLE)[rank] = merge.vector(VECTOR_DIAGONAL)[i];
    merge.vector(VECTOR_SORTED_WEIGHT)[rank] =
        i < merge.half ? merge.row(basis, merge.half - 1)[i]
                       : merge.row(basis, merge.half)[i] * copysign(1.0, merge.coupling());
    merge.vector<int>(VECTOR_SORTED_SOURCE)[rank] = i;
}

/* Sets aside each pole that is already an eigenvalue: one with next to no weight, or so near its
 * neighbour that a rotation can hand its weight over. Those go to the back of the merge's arrays,
 * and the rest, which are now distinct, to the front in ascending order. A thread has one merge. */
extern "C" __global__ void deflate(const EighWork work)
{
    struct Pole {
        double value, weight;
        int source;
    };
    const int start = thread_index() << (work.step + 1);
    if (start >= work.n)
        return;
    const Merge merge(work, start);
    const double *values = merge.vector(VECTOR_SORTED_POLE);
    const auto sorted = [&](int i) {
        return Pole{values[i], merge.vector(VECTOR_SORTED_WEIGHT)[i],
                    merge.vector<int>(VECTOR_SORTED_SOURCE)[i]};
    };
    const auto put = [&](int slot, const Pole &pole) {
        merge.vector(VECTOR_POLE)[slot] = pole.value;
        merge.vector(VECTOR_WEIGHT)[slot] = pole.weight;
        merge.vector<int>(VECTOR_SOURCE)[slot] = pole.source;
    };
    const double rho = merge.rho();
    const double tolerance =
        4 * ROUNDOFF<double> * fmax(fmax(-values[0], values[merge.size - 1]), fmax(rho, 1.0));
    int front = 0, back = merge.size, rotations = 0;
    Pole held = {0, 0, -1}, next = sorted(0);

    for (int i = 0; i < merge.size; i++) {
        Pole pole = next;
        next = sorted(min(i + 1, merge.size - 1));
        if (rho * fabs(pole.weight) <= tolerance) {
            put(--back, pole);
            continue;
        }
        if (held.source >= 0) {
            const double gap = pole.value - held.value;
            const double squares = fma(pole.weight, pole.weight, held.weight * held.weight);
            if (fabs(gap * pole.weight * held.weight) <= tolerance * squares) {
                const double length = sqrt(squares), sine = -held.weight / length;
                merge.vector(VECTOR_COSINE)[rotations] = pole.weight / length;
                merge.vector(VECTOR_SINE)[rotations] = sine;
                merge.vector<int2>(VECTOR_ROTATED)[rotations++] = {held.source, pole.source};
                pole = {fmax(pole.value - gap * sine * sine, held.value), length, pole.source};
                held.value += gap * sine * sine;
                put(--back, held);
            } else {
                put(front++, held);
            }
        }
        held = pole;
    }
    if (held.source >= 0)
        put(front++, held);
    merge.kept() = front;
    merge.rotations() = rotations;
}

/* Root j of 1 + rho sum(weight^2 / (pole - x)) lies between poles j and j + 1, and is kept as an
 * offset from the nearer, so that its distance from every pole is accurate. Bisecting the bits of
 * the offset, rather than its value, finds the last of them in a fixed number of steps. */
extern "C" __global__ void find_roots(const EighWork work)
{
    constexpr double LEAST_OFFSET = 0x1p-230; /* 2^60 numbers lie between this and 2^26 */
    constexpr int BISECTIONS = 60;
    const int lanes = EIGH_ROOT_LANES(work.step), lane = thread_index() % lanes;
    const int index = thread_index() / lanes;
    const Merge merge(work, min(index, work.n - 1));
    const int j = index - merge.start, terms = j < merge.kept() ? merge.kept() : 0;
    const double *poles = merge.vector(VECTOR_POLE), *weights = merge.vector(VECTOR_WEIGHT);
    const double rho = merge.rho();
    const auto secular = [&](double origin, double offset) {
        double sum = 0;
#pragma unroll 2
        for (int i = lane; i < terms; i += lanes)
            sum = fma(weights[i] * weights[i], __drcp_rn(poles[i] - origin - offset), sum);
        return fma(rho, warp_sum(sum, lanes), 1.0);
    };

    const bool has_upper = j + 1 < terms;
    double origin = j < merge.size ? poles[j] : 0, direction = 1;
    const double reach = has_upper ? (poles[j + 1] - origin) / 2 : 4 * rho;
    if (secular(origin, reach) < 0 && has_upper) {
        origin = poles[j + 1];
        direction = -1;
    }
    long long low = __double_as_longlong(LEAST_OFFSET), high = __double_as_longlong(reach);
    for (int i = 0; i < BISECTIONS; i++) {
        const long long middle = low + (high - low + 1) / 2;
        if (direction * secular(origin, direction * __longlong_as_double(middle)) >= 0)
            high = middle;
        else
            low = middle;
    }
    if (lane == 0 && j < merge.size) {
        const double offset = terms > 0 ? direction * __longlong_as_double(high) : 0;
        merge.vector(VECTOR_ORIGIN)[j] = origin;
        merge.vector(VECTOR_OFFSET)[j] = offset;
        merge.vector(VECTOR_DIAGONAL)[j] = origin + offset;
    }
}

/* Replaces the weights, up to a common factor, by those for which the computed roots are exact.
 * Eigenvectors made from these are orthogonal however close the roots are. */
extern "C" __global__ void refit_weights(const EighWork work)
{
    const int lanes = EIGH_ROOT_LANES(work.step), lane = thread_index() % lanes;
    const int index = thread_index() / lanes;
    const Merge merge(work, min(index, work.n - 1));
    const int i = index - merge.start, terms = i < merge.kept() ? merge.kept() : 0;
    const double *poles = merge.vector(VECTOR_POLE);

    double product = 1;
    for (int j = lane; j < terms; j += lanes)
        product *= (merge.vector(VECTOR_ORIGIN)[j] - poles[i] + merge.vector(VECTOR_OFFSET)[j]) /
                   (j == i ? 1 : poles[j] - poles[i]);
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        product *= __shfl_xor_sync(WHOLE_WARP, product, distance);
    if (lane == 0 && terms > 0)
        merge.vector(VECTOR_WEIGHT)[i] = copysign(sqrt(product), merge.vector(VECTOR_WEIGHT)[i]);
}

/* Writes each eigenvector of a merge as a column of the work square, with the sorting and the
 * rotations undone. */
extern "C" __global__ void form_vectors(const EighWork work)
{
    const int lanes = EIGH_ROOT_LANES(work.step), lane = thread_index() % lanes;
    const int index = thread_index() / lanes;
    const Merge merge(work, min(index, work.n - 1));
    const int j = index - merge.start, terms = j < merge.kept() ? merge.kept() : 0;
    const auto component = [&](int i) {
        return merge.vector(VECTOR_WEIGHT)[i] /
               (merge.vector(VECTOR_POLE)[i] - merge.vector(VECTOR_ORIGIN)[j] -
                merge.vector(VECTOR_OFFSET)[j]);
    };

    double squares = 0;
    for (int i = lane; i < terms; i += lanes)
        squares = fma(component(i), component(i), squares);
    const double scale = rsqrt(warp_sum(squares, lanes));
    for (int i = lane; i < merge.size && j < merge.size; i += lanes)
        merge.row(SQUARE_WORK, merge.vector<int>(VECTOR_SOURCE)[i])[j] =
            i < terms ? component(i) * scale : i == j;
    __syncwarp();
    if (lane > 0 || j >= merge.size)
        return;
    for (int i = merge.rotations() - 1; i >= 0; i--) {
        const int2 pair = merge.vector<int2>(VECTOR_ROTATED)[i];
        const double c = merge.vector(VECTOR_COSINE)[i], s = merge.vector(VECTOR_SINE)[i];
        double &first = merge.row(SQUARE_WORK, pair.x)[j];
        double &second = merge.row(SQUARE_WORK, pair.y)[j];
        const double x = first, y = second;
        first = c * x - s * y;
        second = s * x + c * y;
    }
}

/* Multiplies each half's basis by its rows of those eigenvectors. The grid's y is the half. */
extern "C" __global__ void __launch_bounds__(SMALL_THREADS) change_basis(const EighWork work)
{
    const Merge merge(work, blockIdx.y << work.step);
    const int top = blockIdx.y % 2 ? merge.half : 0;
    const int rows = blockIdx.y % 2 ? merge.size - merge.half : merge.half;
    const MatmulArgs args = {{merge.row(SQUARE_BASIS + work.step % 2, top) + top, 0, work.side, 1},
                             {merge.row(SQUARE_WORK, top), 0, 1, work.side},
                             {merge.row(SQUARE_BASIS + (work.step + 1) % 2, top), 0, work.side, 1},
                             1,
                             0,
                             rows,
                             merge.size,
                             rows};
    const Tile tile = tile_at(args, blockIdx.x, SMALL_M, SMALL_N);
    if (tile.matrix == 0)
        multiply_tile<double, SHAPE(SMALL), FmaCore<double, SHAPE(SMALL), 4, 4>>(args, tile);
}
