/* The module of which the benchmark makes hundreds, by replacing the constant in its PTX. */
extern "C" __global__ void stamp(int n, int *out)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;

    if (i < n)
        out[i] = i + 1234567;
}
