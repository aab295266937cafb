/* Reduces a panel of columns of a matrix that is too large for the cache, without writing to it.
 *
 * The matrix stands for A - V' W - W' V, where A is as it was before the panel, and V and W gain a
 * row with each reflector. A column reads only half of A. After the panel, one product updates it.
 *
 * A column takes one launch. Its first blocks finish the reflector before, and form the column.
 * The others wait for those, and then multiply A, V and W by the column's tail, which is what lies
 * below its head on the subdiagonal. The next launch adds up their results in a fixed order. */
#pragma once

#include "kernels/eigh_work.cuh"

namespace
{

constexpr int WARPS = EIGH_THREADS / 32, WARP_ROWS = EIGH_PANEL / WARPS;
static_assert(EIGH_PANEL == 64 && WARP_ROWS == 8 && EIGH_STRIP == 32, "the lanes assume these");

struct Panel {
    const EighWork &work;
    const int first_tile = work.top / EIGH_PANEL, end_tile = work.side / EIGH_PANEL;
    const int strips = EIGH_STRIPS(work), dots = EIGH_DOTS(work), tiles = EIGH_TILES(work);

    __device__ double *row(int index) const
    {
        return row_of(work, SQUARE_BASIS, index);
    }
    /* What one column of tiles adds to A times the tail. */
    __device__ double *partial_product(int tile) const
    {
        return row(PANEL_PARTIALS + tile);
    }
    /* What each tile adds to tail' A tail. */
    __device__ double *partial_forms() const
    {
        return partial_product(end_tile);
    }
    /* Element c of the column that is being reduced. The tail has zeros in place of the rest. */
    __device__ void put_column(int c, double x) const
    {
        if (c == work.step)
            vector_of(work, VECTOR_DIAGONAL)[c] = x;
        if (c == work.step + 1)
            vector_of(work, VECTOR_HEAD)[c] = x;
        vector_of(work, VECTOR_TAIL)[c] = c > work.step + 1 ? x : 0;
    }
    __device__ unsigned *finished_strips() const
    {
        return vector_of<unsigned>(work, VECTOR_FINISHED) + work.step;
    }
    /* For the first warp. A barrier passes on what it has seen to the others. */
    __device__ void wait_for_column() const
    {
        for (unsigned finished = 0; finished < strips;) {
            asm volatile("ld.acquire.gpu.u32 %0, [%1];"
                         : "=r"(finished)
                         : "l"(finished_strips())
                         : "memory");
        }
    }
};

/* Adds values[i * stride] for i from `first`, by `step`, with several loads in flight. */
__device__ double strided_sum(const double *values, int first, int end, int step, int stride)
{
    constexpr int LOADS = 8;
    double sum = 0;

#pragma unroll 1
    for (; first < end; first += LOADS * step) {
        double terms[LOADS];
#pragma unroll
        for (int k = 0, i = first; k < LOADS; k++, i += step)
            terms[k] = i < end ? values[i * stride] : 0;
#pragma unroll
        for (const double term : terms)
            sum += term;
    }
    return sum;
}

/* Makes element c of reflector j - 1, of its row of W, and of column j. The reflector is 1 at j
 * and a multiple of the last tail after, so its product with the matrix is row j plus that multiple
 * of the tail's product. The warps share the terms, and the first has the result. */
__device__ void finish_strip(const Panel &panel, int c)
{
    __shared__ double v_at_j[EIGH_PANEL], w_at_j[EIGH_PANEL], v_dot[EIGH_PANEL], w_dot[EIGH_PANEL];
    __shared__ double2 shares[WARPS][EIGH_STRIP];
    __shared__ double totals[3];
    const EighWork &work = panel.work;
    const int j = work.step, earlier = j - 1 - work.top, warp = threadIdx.x / 32;
    const double *dots = vector_of(work, VECTOR_DOTS), *pivot_row = row_of(work, SQUARE_WORK, j);

    /* Element j of the row and of the tail's product, and the tail's quadratic form. */
    double row_j = threadIdx.x == 0 ? pivot_row[j] : 0, product_j = 0, form = 0;
    double row_c = warp == 0 ? pivot_row[c] : 0, product_c = 0;
    const double head = vector_of(work, VECTOR_HEAD)[j], squares = dots[0];
    const double tail = vector_of(work, VECTOR_TAIL)[c];

    if (const int i = threadIdx.x; i < earlier) {
        const double v = panel.row(PANEL_V + i)[j], w = panel.row(PANEL_W + i)[j];
        const double v_tail = dots[1 + 2 * i], w_tail = dots[2 + 2 * i];
        v_at_j[i] = v;
        w_at_j[i] = w;
        v_dot[i] = v_tail;
        w_dot[i] = w_tail;
        row_j -= 2 * v * w;
        product_j -= v * w_tail + w * v_tail;
        form -= 2 * v_tail * w_tail;
    }
    for (int tile = panel.end_tile - EIGH_THREADS + threadIdx.x; tile >= panel.first_tile;
         tile -= EIGH_THREADS)
        product_j += panel.partial_product(tile)[j];
    form += strided_sum(panel.partial_forms(), threadIdx.x, panel.tiles, EIGH_THREADS, 1);
    product_c += strided_sum(panel.partial_product(0) + c, panel.first_tile + warp, panel.end_tile,
                             WARPS, work.side);

    double vs[WARP_ROWS], ws[WARP_ROWS];
#pragma unroll
    for (int k = 0, i = warp; k < WARP_ROWS; k++, i += WARPS) {
        vs[k] = i < earlier ? panel.row(PANEL_V + i)[c] : 0;
        ws[k] = i < earlier ? panel.row(PANEL_W + i)[c] : 0;
    }
    block_sums({row_j, product_j, form}, totals);
#pragma unroll
    for (int k = 0, i = warp; k < WARP_ROWS; k++, i += WARPS) {
        if (i < earlier) {
            row_c -= vs[k] * w_at_j[i] + ws[k] * v_at_j[i];
            product_c -= vs[k] * w_dot[i] + ws[k] * v_dot[i];
        }
    }
    shares[warp][threadIdx.x % 32] = {row_c, product_c};
    __syncthreads();
    if (warp > 0)
        return;
    for (int other = 1; other < WARPS; other++) {
        row_c += shares[other][threadIdx.x].x;
        product_c += shares[other][threadIdx.x].y;
    }

    const Reflector<double> reflector(head, squares);
    const double tau = reflector.tau, scale = reflector.scale;
    const double shift = tau * tau / 2 * (totals[0] + scale * (2 * totals[1] + scale * totals[2]));
    const double w_j = tau * (totals[0] + scale * totals[1]) - shift;
    const double v = c == j ? 1 : scale * tail;
    const double w = c > j ? tau * (row_c + scale * product_c) - shift * v : c == j ? w_j : 0;

    panel.put_column(c, row_c - (v * w_j + w));
    if (c == j) {
        vector_of(work, VECTOR_OFF_DIAGONAL)[j - 1] = reflector.beta;
        vector_of(work, VECTOR_TAU)[j - 1] = tau;
    }
    row_of(work, SQUARE_REFLECTORS, j - 1)[c] = v;
    panel.row(PANEL_V + earlier)[c] = panel.row(PANEL_V_AGAIN + earlier)[c] = v;
    panel.row(PANEL_W + earlier)[c] = w;
}

/* Dot 0 is the tail's with itself. Its dots with the rows of V and W follow, in pairs. */
__device__ void multiply_row(const Panel &panel, int dot)
{
    __shared__ double total[1];
    const EighWork &work = panel.work;
    const double *tail = vector_of(work, VECTOR_TAIL);
    const double *row = dot == 0 ? tail : panel.row((dot % 2 ? PANEL_V : PANEL_W) + (dot - 1) / 2);
    double sum = 0;

    if (threadIdx.x < 32)
        panel.wait_for_column();
    __syncthreads();
#pragma unroll 8
    for (int c = work.step + 2 + threadIdx.x; c < work.n; c += EIGH_THREADS)
        sum = fma(row[c], tail[c], sum);
    block_sums({sum}, total);
    if (threadIdx.x == 0)
        vector_of(work, VECTOR_DOTS)[dot] = total[0];
}

/* Gives lanes 4 i to 4 i + 3 the warp's sum of values[i]. */
__device__ double warp_sums(double (&values)[WARP_ROWS])
{
#pragma unroll
    for (int half = WARP_ROWS / 2; half > 0; half /= 2) {
        const bool keeps_upper = threadIdx.x & 4 * half;
#pragma unroll
        for (int i = 0; i < half; i++) {
            const double lower = values[i], upper = values[half + i];
            values[i] = (keeps_upper ? upper : lower) +
                        __shfl_xor_sync(WHOLE_WARP, keeps_upper ? lower : upper, 4 * half);
        }
    }
    return warp_sum(values[0], 4);
}

__device__ double dot_pairs(double2 a, double2 b)
{
    return fma(a.x, b.x, a.y * b.y);
}

/* Multiplies a tile on or above the diagonal, and its mirror image, by the tail. Tiles are numbered
 * row by row from the last. The tile is read while the column is still being formed. */
__device__ void multiply_tile_twice(const Panel &panel, int number)
{
    __shared__ double2 row_tail[32], column_tail[32], row_sums[32], column_sums[WARPS][32];
    const EighWork &work = panel.work;
    const int rows_below = (int(sqrtf(8 * number + 1)) - 1) / 2;
    const int down = panel.end_tile - 1 - rows_below;
    const int across = panel.end_tile - 1 - (number - rows_below * (rows_below + 1) / 2);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const auto pair_of = [lane](double *vector, int tile) {
        return reinterpret_cast<double2 *>(vector + tile * EIGH_PANEL) + lane;
    };
    double *const rows = row_of(work, SQUARE_WORK, down * EIGH_PANEL + warp * WARP_ROWS);
    double2 pairs[WARP_ROWS], sums = {};
    double products[WARP_ROWS];

#pragma unroll
    for (int i = 0; i < WARP_ROWS; i++)
        pairs[i] = __ldcg(pair_of(rows + i * work.side, across));
    if (warp == 0) {
        panel.wait_for_column();
        row_tail[lane] = *pair_of(vector_of(work, VECTOR_TAIL), down);
        column_tail[lane] = *pair_of(vector_of(work, VECTOR_TAIL), across);
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < WARP_ROWS; i++) {
        const double x = reinterpret_cast<double *>(row_tail)[warp * WARP_ROWS + i];
        products[i] = dot_pairs(pairs[i], column_tail[lane]);
        sums = {fma(pairs[i].x, x, sums.x), fma(pairs[i].y, x, sums.y)};
    }
    const double row_sum = warp_sums(products);
    if (lane % 4 == 0)
        reinterpret_cast<double *>(row_sums)[warp * WARP_ROWS + lane / 4] = row_sum;
    column_sums[warp][lane] = sums;
    __syncthreads();
    if (warp > 0)
        return;

    const double form = warp_sum(dot_pairs(row_sums[lane], row_tail[lane]));
    if (lane == 0)
        panel.partial_forms()[number] = down == across ? form : 2 * form;
    *pair_of(panel.partial_product(across), down) = row_sums[lane];
    if (down == across)
        return;
    for (int other = 1; other < WARPS; other++)
        sums = {sums.x + column_sums[other][lane].x, sums.y + column_sums[other][lane].y};
    *pair_of(panel.partial_product(down), across) = sums;
}

} // namespace

/* Blocks get their tasks in the order in which they start. One therefore waits only for blocks
 * that are already running and that never wait, however few the GPU has room for. */
extern "C" __global__ void __launch_bounds__(EIGH_THREADS, 3) reduce_in_panel(const EighWork work)
{
    __shared__ int task;
    const Panel panel = {work};

    if (threadIdx.x == 0)
        task = atomicAdd(vector_of<int>(work, VECTOR_STARTED) + work.step, 1);
    __syncthreads();

    const int dot = task - panel.strips, tile = dot - panel.dots;
    if (tile >= 0) {
        /* Going back and forth starts each pass with the tiles that are still in the cache. */
        multiply_tile_twice(panel, work.step % 2 ? tile : panel.tiles - 1 - tile);
    } else if (dot >= 0) {
        multiply_row(panel, dot);
    } else {
        const int c = work.top + task * EIGH_STRIP + threadIdx.x % EIGH_STRIP;
        if (work.step > work.top)
            finish_strip(panel, c);
        else if (threadIdx.x < EIGH_STRIP)
            panel.put_column(c, row_of(work, SQUARE_WORK, work.step)[c]);
        __syncwarp();
        if (threadIdx.x == 0) {
            __threadfence(); /* pairs with the acquiring load in wait_for_column() */
            atomicAdd(panel.finished_strips(), 1);
        }
    }
}

/* Finishes the panel's last reflector. `step` is the column after the panel. */
extern "C" __global__ void __launch_bounds__(EIGH_THREADS) close_panel(const EighWork work)
{
    finish_strip({work}, work.top + blockIdx.x * EIGH_STRIP + threadIdx.x % EIGH_STRIP);
}

/* The updates round the two triangles differently, and reduce_column() reads both. A block has one
 * row, from `top` on. */
extern "C" __global__ void mirror(const EighWork work)
{
    const int r = work.top + blockIdx.x;
    for (int c = work.top + threadIdx.x; c < r; c += blockDim.x)
        row_of(work, SQUARE_WORK, r)[c] = row_of(work, SQUARE_WORK, c)[r];
}
