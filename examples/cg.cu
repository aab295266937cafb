/* One iteration of conjugate gradient is multiply, step and turn, in that order. The matrix is the
 * five-point Laplacian on a square grid. Each iteration has its own slots, zeroed beforehand, for
 * the two dot products: rr[0] is r.r before it, rr[1] after it, and *pq is p.Ap. */

/* Adds up `value` over the grid. Blocks are whole warps. */
__device__ static void accumulate(double *total, double value)
{
    for (int distance = 16; distance > 0; distance /= 2)
        value += __shfl_down_sync(0xffffffff, value, distance);
    if (threadIdx.x % 32 == 0)
        atomicAdd(total, value);
}

/* Iterations that were queued past an exact solution must change nothing. */
__device__ static double ratio(double above, double below)
{
    return below > 0 ? above / below : 0;
}

/* q = Ap */
extern "C" __global__ void multiply(int side, const double *p, double *q, double *pq)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int row = i / side, column = i % side;
    double product = 0;

    if (row < side) {
        q[i] = 4 * p[i] - (column > 0 ? p[i - 1] : 0) - (column < side - 1 ? p[i + 1] : 0) -
               (row > 0 ? p[i - side] : 0) - (row < side - 1 ? p[i + side] : 0);
        product = p[i] * q[i];
    }
    accumulate(pq, product);
}

/* Moves x along p, and updates the residual. */
extern "C" __global__ void step(int side, const double *p, const double *q, double *x, double *r,
                                const double *pq, double *rr)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    double alpha = ratio(rr[0], *pq), square = 0;

    if (i < side * side) {
        x[i] += alpha * p[i];
        r[i] -= alpha * q[i];
        square = r[i] * r[i];
    }
    accumulate(&rr[1], square);
}

/* Chooses the next direction. */
extern "C" __global__ void turn(int side, const double *r, double *p, const double *rr)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;

    if (i < side * side)
        p[i] = r[i] + ratio(rr[1], rr[0]) * p[i];
}
