/* Jobs whose time goes in moving data. */
#include "tests/bench/bench.h"

#define DEPTH 4
#define MALLOC_SAMPLES 9

static size_t stream_bytes(void)
{
    return bench.simulate ? 1 << 20 : 256 << 20;
}

static uint32_t *fill(uint32_t *words, size_t size_bytes)
{
    if (!words)
        die("%s", gpuq_last_error());
    for (size_t i = 0; i < size_bytes / 4; i++)
        words[i] = (uint32_t)i * 2654435761u;
    return words;
}

static void check_added(const uint32_t *in, const uint32_t *out, uint32_t value, size_t stride)
{
    for (size_t i = 0; i < stream_bytes() / 4; i += stride) {
        if (out[i] != in[i] + value)
            die("a large job's answer is wrong at word %zu", i);
    }
}

/* Only the copies, both ways at once: the most that the bus can do. */
double copy_both_ways(const void *in, void *out, size_t size_bytes, int copies_to_a_wait)
{
    CUdeviceptr up, down;
    CUstream upward, downward;
    int64_t spent_ns;
    size_t count = 0;

    CU(MemAlloc(&up, size_bytes));
    CU(MemAlloc(&down, size_bytes));
    CU(StreamCreate(&upward, CU_STREAM_NON_BLOCKING));
    CU(StreamCreate(&downward, CU_STREAM_NON_BLOCKING));
    CU(MemcpyHtoDAsync(down, in, size_bytes, downward));
    CU(CtxSynchronize());
    for (int64_t start_ns = trial_begin(); (spent_ns = clock_now_ns() - start_ns) < bench.trial_ns;
         count += copies_to_a_wait) {
        for (int i = 0; i < copies_to_a_wait; i++) {
            CU(MemcpyHtoDAsync(up, in, size_bytes, upward));
            CU(MemcpyDtoHAsync(out, down, size_bytes, downward));
        }
        CU(CtxSynchronize());
    }
    return 2.0 * (double)size_bytes * (double)count / (double)spent_ns;
}

static Figures direct_copies(void)
{
    size_t size_bytes = stream_bytes();
    uint32_t *in = fill(aligned_alloc(4096, size_bytes), size_bytes),
             *out = fill(aligned_alloc(4096, size_bytes), size_bytes);

    open_context();
    memset(out, 0, size_bytes);
    CU(MemHostRegister(in, size_bytes, 0));
    CU(MemHostRegister(out, size_bytes, 0));

    double rate = copy_both_ways(in, out, size_bytes, 16);
    check_added(in, out, 0, 1);
    return (Figures){.value = rate};
}

typedef struct {
    gpuq_job *job;
    gpuq_launch *launch;
    uint32_t *out;
    uint32_t value;
} Large;

static void submit_large(Large *large)
{
    gpuq_arg_u32(large->launch, 1, ++large->value);
    require(gpuq_submit(large->job, NULL, NULL));
}

static Figures queued_copies(void)
{
    gpuq_module *module;
    gpuq_client *client = open_client(NULL, &module);
    size_t size_bytes = stream_bytes(), count = 0;
    uint32_t *in = fill(gpuq_alloc(client, size_bytes), size_bytes);
    Large jobs[DEPTH];

    for (Large *large = jobs; large < jobs + DEPTH; large++) {
        *large = (Large){.job = gpuq_job_new(client), .out = gpuq_alloc(client, size_bytes)};
        large->launch = gpuq_job_launch(large->job, module, "add_to");
        gpuq_launch_grid(large->launch, size_bytes / 16 / 256, 1, 1);
        gpuq_launch_block(large->launch, 256, 1, 1);
        gpuq_arg_u32(large->launch, 0, size_bytes / 16);
        gpuq_arg_buffer(large->launch, 2, gpuq_buffer_in(large->job, in, size_bytes), 0);
        gpuq_arg_buffer(large->launch, 3, gpuq_buffer_out(large->job, large->out, size_bytes), 0);
        submit_large(large);
    }
    require(gpuq_flush(client));
    /* Some were on trial, where no memory is pinned. */
    for (Large *large = jobs; large < jobs + DEPTH; large++)
        submit_large(large);
    require(gpuq_flush(client));

    int64_t start_ns = trial_begin();
    for (; clock_now_ns() - start_ns < bench.trial_ns; count++) {
        Large *large = &jobs[count % DEPTH];

        require(gpuq_wait(large->job, -1));
        check_added(in, large->out, large->value, 1 << 18);
        submit_large(large);
    }
    require(gpuq_flush(client));

    int64_t spent_ns = clock_now_ns() - start_ns;
    for (Large *large = jobs; large < jobs + DEPTH; large++)
        check_added(in, large->out, large->value, 1);
    return (Figures){.value = 2.0 * (double)size_bytes * (double)count / (double)spent_ns};
}

void case_bandwidth(void)
{
    double direct = baseline_run(direct_copies, 1).value;

    report_row((Row){"256 MiB in and out, pipelined, zero-copy", "GB/s",
                     trial_run(queued_copies, 1).value, "registered copies", direct, ">=0.9"});
}

/* ---- One saxpy, in place, on memory from malloc() ------------------------------------------- */

static struct {
    int n;
    size_t size_bytes;
    float *x, *y;
    CUfunction function;
    CUdeviceptr device_x, device_y;
    gpuq_job *job;
} saxpy;

static void make_vectors(void)
{
    saxpy.size_bytes = stream_bytes() / 4;
    saxpy.n = (int)(saxpy.size_bytes / sizeof(float));
    saxpy.x = g_new(float, saxpy.n);
    saxpy.y = g_new(float, saxpy.n);
    for (int i = 0; i < saxpy.n; i++) {
        saxpy.x[i] = (float)(i % 1009);
        saxpy.y[i] = (float)(i % 13);
    }
}

/* The median, and the first run, which has everything to set up. */
static Figures time_saxpy(void (*run)(void))
{
    double times_ms[MALLOC_SAMPLES + 1];

    for (int i = 0; i <= MALLOC_SAMPLES; i++) {
        int64_t start_ns = clock_now_ns();

        run();
        times_ms[i] = (double)(clock_now_ns() - start_ns) / NS_PER_MS;
    }
    for (int i = 0; i < saxpy.n; i++) {
        if (saxpy.y[i] != (float)(i % 13 + 2 * (MALLOC_SAMPLES + 1) * (i % 1009)))
            die("the large saxpy's answer is wrong at element %d", i);
    }
    return (Figures){.value = percentile(times_ms + 1, MALLOC_SAMPLES, 0.5), .second = times_ms[0]};
}

static void run_direct(void)
{
    CU(MemcpyHtoDAsync(saxpy.device_x, saxpy.x, saxpy.size_bytes, NULL));
    CU(MemcpyHtoDAsync(saxpy.device_y, saxpy.y, saxpy.size_bytes, NULL));
    CU(LaunchKernel(saxpy.function, saxpy.n / 256, 1, 1, 256, 1, 1, 0, NULL,
                    (void *[]){&saxpy.n, &(float){2}, &saxpy.device_x, &saxpy.device_y}, NULL));
    CU(MemcpyDtoHAsync(saxpy.y, saxpy.device_y, saxpy.size_bytes, NULL));
    CU(CtxSynchronize());
}

static Figures direct_saxpy(void)
{
    make_vectors();
    saxpy.function = find_function(open_context(), "saxpy0");
    CU(MemAlloc(&saxpy.device_x, saxpy.size_bytes));
    CU(MemAlloc(&saxpy.device_y, saxpy.size_bytes));
    return time_saxpy(run_direct);
}

static void run_queued(void)
{
    require(gpuq_run(saxpy.job));
}

static Figures queued_saxpy(void)
{
    gpuq_module *module;

    make_vectors();
    saxpy.job = gpuq_job_new(open_client(NULL, &module));

    gpuq_launch *launch = gpuq_job_launch(saxpy.job, module, "saxpy0");
    gpuq_launch_grid(launch, saxpy.n / 256, 1, 1);
    gpuq_launch_block(launch, 256, 1, 1);
    gpuq_arg_i32(launch, 0, saxpy.n);
    gpuq_arg_f32(launch, 1, 2);
    gpuq_arg_buffer(launch, 2, gpuq_buffer_in(saxpy.job, saxpy.x, saxpy.size_bytes), 0);
    gpuq_arg_buffer(launch, 3, gpuq_buffer_inout(saxpy.job, saxpy.y, saxpy.y, saxpy.size_bytes), 0);
    return time_saxpy(run_queued);
}

void case_malloc(void)
{
    Figures direct = baseline_run(direct_saxpy, 1);
    Figures queued = trial_run(queued_saxpy, 1);

    report_row((Row){"64 MiB saxpy from malloc memory: median", "ms", queued.value, "direct",
                     direct.value, "<=1"});
    report_row((Row){"  a connection's first", "ms", queued.second, "direct", direct.second, NULL});
}
