/* What `gpuq bench` measures while another domain floods the queue, beside event timing in a
 * process that has the GPU to itself. */
#include "tests/bench/bench.h"

#include <math.h>
#include <stdatomic.h>

#define REPEATS 51
#define WARMUPS 10
#define THREADS 256
#define FLOOD_DEPTH 64
#define FLOOD_NS (200 * NS_PER_US)

typedef struct {
    const char *name, *kernel;
    uint32_t blocks;
    uint32_t amount; /* churn's rounds; add_to has a quad for each thread */
} Workload;

static const Workload WORKLOADS[] = {
    {"gpuq bench in a flood: arithmetic, short", "churn", 1056, 4000},
    {"  arithmetic, long", "churn", 1056, 64000},
    {"  memory, 2 x 256 MiB", "add_to", 65536, 65536 * THREADS},
};

static Workload workload;

static bool is_churn(void)
{
    return g_str_equal(workload.kernel, "churn");
}

static size_t buffer_bytes(void)
{
    return is_churn() ? (THREADS + 1) * sizeof(uint32_t) : (size_t)workload.amount * 16;
}

static int repeats(void)
{
    return bench.simulate ? 3 : REPEATS;
}

/* Runs are queued back to back, so that no launch is waited for between two events. */
static Figures time_directly(void)
{
    CUfunction kernel = find_function(open_context(), workload.kernel);
    CUevent starts[REPEATS], stops[REPEATS];
    double times_us[REPEATS];
    CUdeviceptr in, out;
    CUstream stream;
    uint32_t one = 1;
    void *churn[] = {&workload.amount, &out}, *add_to[] = {&workload.amount, &one, &in, &out};

    CU(MemAlloc(&in, buffer_bytes()));
    CU(MemAlloc(&out, buffer_bytes()));
    CU(StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CU(MemsetD8Async(in, 0, buffer_bytes(), stream));
    for (int i = 0; i < repeats(); i++) {
        CU(EventCreate(&starts[i], CU_EVENT_DEFAULT));
        CU(EventCreate(&stops[i], CU_EVENT_DEFAULT));
    }
    for (int i = -WARMUPS; i < repeats(); i++) {
        CU(EventRecord(starts[MAX(i, 0)], stream));
        CU(LaunchKernel(kernel, workload.blocks, 1, 1, THREADS, 1, 1, 0, stream,
                        is_churn() ? churn : add_to, NULL));
        CU(EventRecord(stops[MAX(i, 0)], stream));
    }
    CU(StreamSynchronize(stream));
    for (int i = 0; i < repeats(); i++) {
        float elapsed_ms;

        CU(EventElapsedTime(&elapsed_ms, starts[i], stops[i]));
        times_us[i] = 1000.0 * elapsed_ms;
    }
    return (Figures){.value = percentile(times_us, repeats(), 0.5)};
}

static atomic_uint flood_count;

static void flood_again(gpuq_job *job, void *unused G_GNUC_UNUSED)
{
    if (gpuq_job_status(job) != GPUQ_OK)
        return;
    flood_count++;
    gpuq_submit(job, flood_again, NULL);
}

static gpuq_client *start_flood(void)
{
    gpuq_options *options = gpuq_options_new();
    gpuq_module *module;

    gpuq_options_private(options, true);

    gpuq_client *client = open_client(options, &module);
    for (int i = 0; i < FLOOD_DEPTH; i++) {
        gpuq_job *job = linger_job(client, module, FLOOD_NS, 0, NULL);

        require(gpuq_submit(job, flood_again, NULL));
        gpuq_job_free(job);
    }
    gpuq_options_free(options);
    return client;
}

static void await_flood(void)
{
    int64_t deadline_ns = clock_now_ns() + 60 * NS_PER_S;

    for (unsigned before = flood_count; flood_count - before <= FLOOD_DEPTH; g_usleep(1000)) {
        if (clock_now_ns() > deadline_ns)
            die("the flood has stopped");
    }
}

static cJSON *run_gpuq_bench(void)
{
    g_autofree char *program = bench_path("bin/gpuq"), *module = workloads_path();
    g_autofree char *quoted_program = g_shell_quote(program), *quoted = g_shell_quote(module);
    g_autofree char *input =
        is_churn() ? g_strdup("") : g_strdup_printf("u32:1 scratch:%zu", buffer_bytes());
    g_autofree char *line = g_strdup_printf(
        "%s bench %s --json --kernel %s --grid %u --block %d --repeats %d u32:%u %s scratch:%zu",
        quoted_program, quoted, workload.kernel, workload.blocks, THREADS, repeats(),
        workload.amount, input, buffer_bytes());
    g_autofree char *output = NULL;
    int status = 0;

    if (!g_spawn_command_line_sync(line, &output, NULL, &status, NULL) || status != 0)
        die("gpuq bench failed: %s", output);

    cJSON *outcome = cJSON_Parse(output);
    if (cJSON_GetArraySize(json_get(outcome, "warnings")) > 0)
        die("gpuq bench did not have the GPU to itself: %s", output);
    return outcome;
}

static Figures time_in_flood(void)
{
    gpuq_client *flooder = start_flood();

    await_flood();
    cJSON *outcome = run_gpuq_bench();
    await_flood();
    gpuq_abort(flooder);
    return (Figures){.value = (double)json_uint(outcome, "median_ns", 0) / NS_PER_US};
}

void case_timing(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(WORKLOADS); i++) {
        workload = WORKLOADS[i];
        if (bench.simulate)
            workload = (Workload){workload.name, workload.kernel, 1, THREADS};

        double direct_us = trial_run(time_directly, 1).value;
        double queued_us = trial_run(time_in_flood, 1).value;
        report_row((Row){workload.name, "us", queued_us, "direct events", direct_us, NULL});
        report_row(
            (Row){"    difference", "%", 100 * fabs(queued_us / direct_us - 1), NULL, 0, "<=2"});
    }
}
