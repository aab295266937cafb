/* Conjugate gradient with its vectors on the GPU: one job for each iteration, all pipelined, beside
 * the same launches made directly. Both must reach the answer that the CPU does. */
#include "tests/bench/bench.h"

#include <math.h>

#define VECTORS 5 /* x, r, p, q and the dot products */
#define RUNS 3

static const char *const KERNELS[] = {"cg_apply", "cg_advance", "cg_turn"};

static struct {
    int n, iterations;
    unsigned blocks;
    size_t size_bytes;
    double *start[VECTORS], *expected, *found;
} cg;

/* The matrix is tridiagonal, so the CPU solves it by elimination. */
static void solve_on_cpu(const double *b, double *x)
{
    g_autofree double *pivots = g_new(double, cg.n);

    for (int i = 0; i < cg.n; i++) {
        pivots[i] = 2.001 - (i ? 1 / pivots[i - 1] : 0);
        x[i] = b[i] + (i ? x[i - 1] / pivots[i - 1] : 0);
    }
    for (int i = cg.n; i-- > 0;)
        x[i] = (x[i] + (i + 1 < cg.n ? x[i + 1] : 0)) / pivots[i];
}

static void pose_problem(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);

    cg.n = bench.simulate ? 128 : 1 << 20;
    cg.iterations = bench.simulate ? 128 : 800;
    cg.blocks = (cg.n + 1023) / 1024;
    cg.size_bytes = MAX(cg.n, 2 * cg.iterations + 1) * sizeof(double);
    for (int v = 0; v < VECTORS; v++)
        cg.start[v] = g_malloc0(cg.size_bytes);
    for (int i = 0; i < cg.n; i++) {
        cg.start[1][i] = cg.start[2][i] = g_rand_double_range(random, -1, 1);
        cg.start[4][0] += cg.start[1][i] * cg.start[1][i];
    }
    cg.expected = g_malloc0(cg.size_bytes);
    cg.found = g_malloc0(cg.size_bytes);
    solve_on_cpu(cg.start[1], cg.expected);
}

static void check_solution(void)
{
    double error = 0, norm = 0;

    for (int i = 0; i < cg.n; i++) {
        error += (cg.found[i] - cg.expected[i]) * (cg.found[i] - cg.expected[i]);
        norm += cg.expected[i] * cg.expected[i];
    }
    if (!(sqrt(error / norm) < 1e-8))
        die("conjugate gradient is off the CPU's answer by %g", sqrt(error / norm));
}

static Figures direct_solver(void)
{
    CUmodule module = open_context();
    CUfunction functions[G_N_ELEMENTS(KERNELS)];
    CUdeviceptr v[VECTORS];
    double times_ms[RUNS];
    CUstream stream;

    pose_problem();
    CU(StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (size_t k = 0; k < G_N_ELEMENTS(KERNELS); k++)
        functions[k] = find_function(module, KERNELS[k]);
    for (int i = 0; i < VECTORS; i++)
        CU(MemAlloc(&v[i], cg.size_bytes));

    for (int run = 0; run < RUNS; run++) {
        for (int i = 0; i < VECTORS; i++)
            CU(MemcpyHtoDAsync(v[i], cg.start[i], cg.size_bytes, stream));
        CU(StreamSynchronize(stream));

        int64_t start_ns = clock_now_ns();
        for (int step = 0; step < cg.iterations; step++) {
            for (size_t k = 0; k < G_N_ELEMENTS(KERNELS); k++)
                CU(LaunchKernel(functions[k], cg.blocks, 1, 1, 256, 1, 1, 0, stream,
                                (void *[]){&cg.n, &step, &v[0], &v[1], &v[2], &v[3], &v[4]}, NULL));
        }
        CU(StreamSynchronize(stream));
        times_ms[run] = (double)(clock_now_ns() - start_ns) / NS_PER_MS;

        CU(MemcpyDtoHAsync(cg.found, v[0], cg.size_bytes, stream));
        CU(StreamSynchronize(stream));
        check_solution();
    }
    return (Figures){.value = percentile(times_ms, RUNS, 0.5)};
}

static void submit_iteration(gpuq_client *client, gpuq_module *module, gpuq_resident **vectors,
                             int step)
{
    gpuq_job *job = gpuq_job_new(client);
    gpuq_buffer *buffers[VECTORS];

    for (int i = 0; i < VECTORS; i++)
        buffers[i] = gpuq_buffer_resident(job, vectors[i], GPUQ_WRITE);
    for (size_t k = 0; k < G_N_ELEMENTS(KERNELS); k++) {
        gpuq_launch *launch = gpuq_job_launch(job, module, KERNELS[k]);

        gpuq_launch_grid(launch, cg.blocks, 1, 1);
        gpuq_launch_block(launch, 256, 1, 1);
        gpuq_arg_i32(launch, 0, cg.n);
        gpuq_arg_i32(launch, 1, step);
        for (int i = 0; i < VECTORS; i++)
            gpuq_arg_buffer(launch, 2 + i, buffers[i], 0);
    }
    require(gpuq_submit(job, NULL, NULL));
    gpuq_job_free(job);
}

static Figures queued_solver(void)
{
    gpuq_module *module;
    gpuq_client *client = open_client(NULL, &module);
    gpuq_resident *vectors[VECTORS];
    double times_ms[RUNS];

    pose_problem();
    for (int i = 0; i < VECTORS; i++)
        require(gpuq_resident_new_on(client, "0", cg.size_bytes, &vectors[i]));

    for (int run = 0; run < RUNS; run++) {
        for (int i = 0; i < VECTORS; i++)
            require(gpuq_resident_upload(vectors[i], 0, cg.start[i], cg.size_bytes));

        int64_t start_ns = clock_now_ns();
        for (int step = 0; step < cg.iterations; step++)
            submit_iteration(client, module, vectors, step);
        require(gpuq_flush(client));
        times_ms[run] = (double)(clock_now_ns() - start_ns) / NS_PER_MS;

        /* If any iteration had failed, x would be damaged and this would say so. */
        require(gpuq_resident_download(vectors[0], 0, cg.found, cg.size_bytes));
        check_solution();
    }
    return (Figures){.value = percentile(times_ms, RUNS, 0.5)};
}

void case_solver(void)
{
    double direct = baseline_run(direct_solver, 1).value;

    report_row((Row){"conjugate gradient, 2^20 rows, 800 steps", "ms",
                     trial_run(queued_solver, 1).value, "direct", direct, "<=1.2"});
}
