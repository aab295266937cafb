/* c = a b for row-major n x n matrices, where n is a multiple of every tile. A block computes a
 * BM x BN tile of c, BK columns of a at a time, and each of its threads TM x TN elements. */
constexpr int COLUMNS = BN / TN, ROWS = BM / TM, THREADS = COLUMNS * ROWS;

__device__ __forceinline__ void multiply(int n, const float *a, const float *b, float *c)
{
    __shared__ float left[BK][BM + 1], right[BK][BN];
    const int x = threadIdx.x % COLUMNS, y = threadIdx.x / COLUMNS;
    float sums[TM][TN] = {};

    a += blockIdx.y * BM * n;
    b += blockIdx.x * BN;
    c += blockIdx.y * BM * n + blockIdx.x * BN;
    for (int start = 0; start < n; start += BK) {
        for (int i = threadIdx.x; i < BM * BK; i += THREADS)
            left[i % BK][i / BK] = a[i / BK * n + start + i % BK];
        for (int i = threadIdx.x; i < BK * BN; i += THREADS)
            right[i / BN][i % BN] = b[(start + i / BN) * n + i % BN];
        __syncthreads();
#pragma unroll 4
        for (int k = 0; k < BK; k++)
            for (int i = 0; i < TM; i++)
                for (int j = 0; j < TN; j++)
                    sums[i][j] += left[k][y + i * ROWS] * right[k][x + j * COLUMNS];
        __syncthreads();
    }
    for (int i = 0; i < TM; i++)
        for (int j = 0; j < TN; j++)
            c[(y + i * ROWS) * n + x + j * COLUMNS] = sums[i][j];
}

extern "C" __global__ void matmul(int n, const float *a, const float *b, float *c)
{
    multiply(n, a, b, c);
}
