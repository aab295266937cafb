#include "tests/bench/kernels/baselines.h"

#include <cstdio>
#include <cstdlib>
#include <cub/device/device_reduce.cuh>
#include <cublas_v2.h>
#include <cusolverDn.h>
#include <string>
#include <vector>

namespace
{

#define MUST(call) must(int(call), #call)

void must(int status, const char *call)
{
    if (status != 0) {
        fprintf(stderr, "%s failed with %d\n", call, status);
        exit(1);
    }
}

size_t bytes_of(const gpuq_array *x)
{
    return x->batch * x->rows * x->columns * gpuq_type_size(x->type);
}

cudaDataType cuda_type(gpuq_type type)
{
    return type == GPUQ_F32   ? CUDA_R_32F
           : type == GPUQ_F64 ? CUDA_R_64F
           : type == GPUQ_F16 ? CUDA_R_16F
                              : CUDA_R_16BF;
}

struct Memory {
    void *data;

    explicit Memory(size_t size_bytes)
    {
        MUST(cudaMalloc(&data, size_bytes + 1));
    }
    explicit Memory(const gpuq_array *x) : Memory(bytes_of(x))
    {
        load(x);
    }
    Memory(const Memory &) = delete;
    ~Memory()
    {
        cudaFree(data);
    }
    void load(const gpuq_array *x) const
    {
        MUST(cudaMemcpy(data, x->place.host, bytes_of(x), cudaMemcpyHostToDevice));
    }
    void fetch(const gpuq_array *x) const
    {
        MUST(cudaMemcpy(x->place.host, data, bytes_of(x), cudaMemcpyDeviceToHost));
    }
    template <class T> operator T *() const
    {
        return static_cast<T *>(data);
    }
};

template <class Call> double time_ms(int repeats, Call call)
{
    cudaEvent_t start, end;
    float elapsed_ms;

    MUST(cudaEventCreate(&start));
    MUST(cudaEventCreate(&end));
    MUST(cudaEventRecord(start));
    for (int i = 0; i < repeats; i++)
        call();
    MUST(cudaEventRecord(end));
    MUST(cudaEventSynchronize(end));
    MUST(cudaEventElapsedTime(&elapsed_ms, start, end));
    MUST(cudaEventDestroy(start));
    MUST(cudaEventDestroy(end));
    return elapsed_ms / repeats;
}

template <class Call> double warm_time_ms(int repeats, Call call)
{
    time_ms(1, call);
    return time_ms(repeats, call);
}

/* cuSOLVER overwrites its input, which is put back between calls and outside the timing. */
template <class Call>
double solver_time_ms(const Memory &a, const gpuq_array *x, int repeats, Call call)
{
    double total_ms = 0;

    for (int i = 0; i <= repeats; i++) {
        a.load(x);
        const double elapsed_ms = time_ms(1, call);
        total_ms += i > 0 ? elapsed_ms : 0;
    }
    return total_ms / repeats;
}

cublasHandle_t blas;
cusolverDnHandle_t solver;
constexpr auto VECTORS = CUSOLVER_EIG_MODE_VECTOR;
constexpr auto TRIANGLE = CUBLAS_FILL_MODE_UPPER; /* the lower one of a row-major matrix */

template <class T, class Size, class Solve>
double jacobi_ms(const gpuq_array *x, int repeats, Size size, Solve solve)
{
    const int n = x->rows, batch = x->batch;
    const Memory a(x), values(sizeof(T) * n * batch), info(sizeof(int) * batch);
    syevjInfo_t options;
    int count;

    MUST(cusolverDnCreateSyevjInfo(&options));
    MUST(size(solver, VECTORS, TRIANGLE, n, a, n, values, &count, options, batch));
    const Memory work(sizeof(T) * count);
    const double elapsed_ms = solver_time_ms(a, x, repeats, [&] {
        MUST(solve(solver, VECTORS, TRIANGLE, n, a, n, values, work, count, info, options, batch));
    });
    MUST(cusolverDnDestroySyevjInfo(options));
    return elapsed_ms;
}

/* `batch` is the last argument of the batched routines, and absent from the others. */
template <class Size, class Solve, class... Batch>
double direct_ms(const gpuq_array *x, const gpuq_array *result, int repeats, Size size, Solve solve,
                 Batch... batch)
{
    const int n = x->rows;
    const cudaDataType type = cuda_type(x->type);
    const Memory a(x), values(bytes_of(result)), info(sizeof(int) * x->batch);
    cusolverDnParams_t options;
    size_t device_bytes, host_bytes;

    MUST(cusolverDnCreateParams(&options));
    MUST(size(solver, options, VECTORS, TRIANGLE, n, type, a.data, n, type, values.data, type,
              &device_bytes, &host_bytes, batch...));
    const Memory work(device_bytes);
    std::vector<char> host_work(host_bytes);
    const double elapsed_ms = solver_time_ms(a, x, repeats, [&] {
        MUST(solve(solver, options, VECTORS, TRIANGLE, n, type, a.data, n, type, values.data, type,
                   work.data, device_bytes, host_work.data(), host_bytes, info, batch...));
    });
    values.fetch(result);
    MUST(cusolverDnDestroyParams(options));
    return elapsed_ms;
}

std::string uuid_of(const cudaDeviceProp &properties)
{
    std::string text = "GPU";

    for (int i = 0; i < 16; i++) {
        char digits[4];
        snprintf(digits, sizeof digits,
                 i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                 static_cast<unsigned char>(properties.uuid.bytes[i]));
        text += digits;
    }
    return text;
}

} // namespace

const char *baseline_open(const char *uuid)
{
    static cudaDeviceProp properties;
    int device = -1;

    do
        MUST(cudaGetDeviceProperties(&properties, ++device));
    while (uuid_of(properties) != uuid);
    MUST(cudaSetDevice(device));
    MUST(cublasCreate(&blas));
    MUST(cusolverDnCreate(&solver));
    return properties.name;
}

double baseline_sum(const gpuq_array *x, const gpuq_array *result, int repeats)
{
    const Memory values(x), sum(sizeof(float));
    const float *in = values;
    float *out = sum;
    const int count = x->columns;
    size_t work_bytes;

    MUST(cub::DeviceReduce::Sum(nullptr, work_bytes, in, out, count));
    const Memory work(work_bytes);
    const double elapsed_ms = warm_time_ms(
        repeats, [&] { MUST(cub::DeviceReduce::Sum(work.data, work_bytes, in, out, count)); });
    sum.fetch(result);
    return elapsed_ms;
}

double baseline_matmul(const gpuq_array *x, const gpuq_array *result, int repeats)
{
    const Memory a(x), b(x), c(bytes_of(x));
    const int n = x->rows;
    const cudaDataType type = cuda_type(x->type);
    const bool wide = x->type == GPUQ_F64;
    const double doubles[] = {0, 1};
    const float singles[] = {0, 1};
    const void *zero = wide ? static_cast<const void *>(&doubles[0]) : &singles[0];
    const void *one = wide ? static_cast<const void *>(&doubles[1]) : &singles[1];
    const cublasComputeType_t compute = wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;

    const double elapsed_ms = warm_time_ms(repeats, [&] {
        if (x->batch == 1)
            MUST(cublasGemmEx(blas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, one, b.data, type, n, a.data,
                              type, n, zero, c.data, type, n, compute, CUBLAS_GEMM_DEFAULT));
        else
            MUST(cublasGemmStridedBatchedEx(
                blas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, one, b.data, type, n, n * n, a.data, type,
                n, n * n, zero, c.data, type, n, n * n, x->batch, compute, CUBLAS_GEMM_DEFAULT));
    });
    c.fetch(result);
    return elapsed_ms;
}

double baseline_eigh(const gpuq_array *x, const gpuq_array *result, int repeats)
{
    if (x->batch == 1)
        return direct_ms(x, result, repeats, cusolverDnXsyevd_bufferSize, cusolverDnXsyevd);
    return std::min(direct_ms(x, result, repeats, cusolverDnXsyevBatched_bufferSize,
                              cusolverDnXsyevBatched, x->batch),
                    x->type == GPUQ_F32
                        ? jacobi_ms<float>(x, repeats, cusolverDnSsyevjBatched_bufferSize,
                                           cusolverDnSsyevjBatched)
                        : jacobi_ms<double>(x, repeats, cusolverDnDsyevjBatched_bufferSize,
                                            cusolverDnDsyevjBatched));
}
