/* What the daemon itself uses, and how it scales. */
#include "tests/bench/small.h"

#include <gpuq_tuning.h>
#include <sys/resource.h>

#define IDLE_SAMPLES 3
/* One client's thread cannot keep several GPUs busy with empty kernels. */
#define STREAM_CLIENTS 4
#define STREAM_JOBS 512

static double read_number(const char *path, const char *label)
{
    g_autofree char *text = NULL;
    const char *found = g_file_get_contents(path, &text, NULL, NULL) ? strstr(text, label) : NULL;

    return found ? g_ascii_strtod(found + strlen(label), NULL) : 0;
}

static double daemon_resident_kib(void)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", bench.daemon);

    return read_number(path, "VmRSS:");
}

static double thread_cpu_us(int pid, const char *thread)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/task/%s/schedstat", pid, thread);

    return read_number(path, "") / NS_PER_US;
}

static double process_cpu_us(int pid)
{
    struct timespec used;
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        return 0;
    return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

/* The daemon's and its executors'. */
static double service_cpu_us(void)
{
    double total_us = process_cpu_us(bench.daemon);
    const cJSON *executor;
    gpuq_client *client;

    require(gpuq_connect(NULL, &client));

    cJSON *status = daemon_status(client);
    cJSON_ArrayForEach(executor,
                       json_get(cJSON_GetArrayItem(json_get(status, "devices"), 0), "executors"))
        total_us += process_cpu_us((int)json_uint(executor, "pid", 0));
    cJSON_Delete(status);
    gpuq_close(client);
    return total_us;
}

static Figures after_idleness(void)
{
    double times_us[IDLE_SAMPLES];

    for (int i = 0; i < 16; i++)
        queued_run_one();
    for (int i = 0; i < IDLE_SAMPLES; i++) {
        g_usleep(bench.simulate ? 10000 : G_USEC_PER_SEC);

        int64_t start_ns = clock_now_ns();
        queued_run_one();
        times_us[i] = (double)(clock_now_ns() - start_ns) / NS_PER_US;
    }
    return (Figures){.value = percentile(times_us, IDLE_SAMPLES, 0.5)};
}

static Figures cpu_one_at_a_time(void)
{
    size_t count = 0;

    for (int i = 0; i < 16; i++)
        queued_run_one();

    double before_us = service_cpu_us();
    for (int64_t start_ns = clock_now_ns(); clock_now_ns() - start_ns < bench.trial_ns / 2; count++)
        queued_run_one();

    double cpu_us = service_cpu_us() - before_us;
    return (Figures){.value = cpu_us / (double)count,
                     .second = cpu_us * NS_PER_US * 2 / (double)bench.trial_ns};
}

void case_costs(void)
{
    report_row((Row){"small job after a second of idleness", "us",
                     trial_run(after_idleness, 1).value, .goal = NULL});

    Figures cpu = trial_run(cpu_one_at_a_time, 1);
    report_row((Row){"daemon and executor CPU, one at a time", "us/job", cpu.value, .goal = NULL});
    report_row((Row){"  cores kept busy meanwhile", "", cpu.second, .goal = "<=2.1"});

    double before_us = service_cpu_us(), jobs = trial_run(queued_pipelined, 1).second;
    report_row((Row){"  pipelined", "us/job", (service_cpu_us() - before_us) / jobs, .goal = NULL});

    g_usleep(100000);
    before_us = service_cpu_us();
    g_usleep(10000);

    double own_us = process_cpu_us(bench.daemon);
    g_usleep(bench.trial_ns / NS_PER_US);
    own_us = process_cpu_us(bench.daemon) - own_us;
    report_row((Row){"CPU while idle: the daemon", "ms/s", own_us * 1e6 / (double)bench.trial_ns,
                     .goal = NULL});
    report_row((Row){"  with its executors and their driver threads", "ms/s",
                     (service_cpu_us() - before_us) * 1e6 / (double)bench.trial_ns, .goal = NULL});
    report_row((Row){"the daemon's resident memory, idle", "MiB", daemon_resident_kib() / 1024,
                     .goal = "<=30"});
}

/* ---- Scale, on simulated GPUs --------------------------------------------------------------- */

static void submit_and_free(gpuq_job *job)
{
    require(gpuq_submit(job, NULL, NULL));
    gpuq_job_free(job);
}

/* Returns the time for each, up to the daemon's having queued the last. */
static double submit_small_jobs(gpuq_client *client, gpuq_module *module, float *data, size_t count)
{
    int64_t start_ns = clock_now_ns();

    for (size_t i = 0; i < count; i++) {
        gpuq_job *job = gpuq_job_new(client);
        gpuq_launch *launch = gpuq_job_launch(job, module, "saxpy0");

        gpuq_arg_i32(launch, 0, SMALL_FLOATS);
        gpuq_arg_f32(launch, 1, 2);
        gpuq_arg_buffer(launch, 2, gpuq_buffer_in(job, data, SMALL_FLOATS * sizeof *data), 0);
        gpuq_arg_buffer(launch, 3, gpuq_buffer_inout(job, data, data, SMALL_FLOATS * sizeof *data),
                        0);
        submit_and_free(job);
    }
    cJSON_Delete(daemon_status(client));
    return (double)(clock_now_ns() - start_ns) / NS_PER_US / (double)count;
}

static double median_submit_us(gpuq_client *client, gpuq_module *module, float *data)
{
    double times_us[9];

    for (size_t i = 0; i < G_N_ELEMENTS(times_us); i++)
        times_us[i] = submit_small_jobs(client, module, data, 200);
    return percentile(times_us, G_N_ELEMENTS(times_us), 0.5);
}

/* One timed job holds the GPU while the rest pile up behind it. */
static Figures deep_queue(void)
{
    size_t depth = bench.simulate ? 20000 : 1000000;
    gpuq_options *options = gpuq_options_new();
    gpuq_module *module;

    gpuq_options_max_in_flight(options, 2 * depth);

    gpuq_client *client = open_client(options, &module);
    float *data = gpuq_alloc(client, SMALL_FLOATS * sizeof *data);
    gpuq_job *nap = linger_job(client, module, 50 * NS_PER_S, 0, NULL);

    gpuq_job_bench(nap, 1);
    submit_and_free(nap);
    g_usleep(100000);

    double shallow_us = median_submit_us(client, module, data), before_kib = daemon_resident_kib();
    submit_small_jobs(client, module, data, depth);

    double bytes_each = (daemon_resident_kib() - before_kib) * 1024 / (double)depth;
    return (Figures){median_submit_us(client, module, data), shallow_us, bytes_each};
}

static void *abort_client(void *client)
{
    gpuq_abort(client);
    return NULL;
}

/* The longest that another client's small job takes on the second GPU meanwhile. */
static Figures abort_many(void)
{
    size_t depth = bench.simulate ? 5000 : 500000;
    gpuq_options *options = gpuq_options_new();
    gpuq_module *module, *own_module;
    double longest_ms = 0;

    gpuq_options_max_in_flight(options, 2 * depth);

    gpuq_client *client = open_client(options, &module), *other = open_client(NULL, &own_module);
    gpuq_job *own = linger_job(other, own_module, 0, 0, NULL);
    gpuq_job_pin(own, "1");
    require(gpuq_run(own));
    daemon_settle(other);
    for (size_t i = 0; i <= depth; i++) {
        gpuq_job *job = linger_job(client, module, 50 * NS_PER_S, 0, NULL);

        gpuq_job_pin(job, "0");
        gpuq_job_bench(job, i == 0);
        submit_and_free(job);
    }
    cJSON_Delete(daemon_status(client));

    GThread *thread = g_thread_new("abort", abort_client, client);
    for (uint64_t queued = depth; queued > 0;) {
        int64_t start_ns = clock_now_ns();

        require(gpuq_run(own));
        longest_ms = MAX(longest_ms, (double)(clock_now_ns() - start_ns) / NS_PER_MS);
        start_ns = clock_now_ns();

        cJSON *status = daemon_status(other);
        longest_ms = MAX(longest_ms, (double)(clock_now_ns() - start_ns) / NS_PER_MS);
        queued = json_uint(json_get(status, "jobs"), "queued", 0);
        cJSON_Delete(status);
    }
    g_thread_join(thread);
    return (Figures){.value = longest_ms};
}

static Figures many_connections(void)
{
    int count = bench.simulate ? 50 : 1000;
    g_autofree gpuq_client **clients = g_new(gpuq_client *, count);
    g_autofree uint32_t *answers = g_new0(uint32_t, count);
    g_autofree char *path = workloads_path();
    int64_t start_ns = clock_now_ns();
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (int i = 0; i < count; i++) {
        gpuq_module *module;

        require(gpuq_connect(NULL, &clients[i]));
        require(gpuq_module_open(clients[i], path, &module));
        submit_and_free(linger_job(clients[i], module, 0, i + 1, &answers[i]));
    }
    for (int i = 0; i < count; i++) {
        if (gpuq_flush(clients[i]) != GPUQ_OK || answers[i] != (uint32_t)i + 1)
            die("connection %d got no right answer", i);
    }
    return (Figures){.value = (double)(clock_now_ns() - start_ns) / NS_PER_MS};
}

static Figures sleeping_kernels(void)
{
    int count = bench.simulate ? 8 : 64;
    gpuq_module *module;
    gpuq_client *client = open_client(NULL, &module);
    int64_t start_ns = clock_now_ns();

    for (int i = 0; i < count; i++) {
        gpuq_job *job = gpuq_job_new(client);

        fill_gpu(linger_launch(job, module, 60 * NS_PER_MS, 0));
        submit_and_free(job);
    }
    require(gpuq_flush(client));

    double rate = count * (double)NS_PER_S / (double)(clock_now_ns() - start_ns);
    cJSON *status = daemon_status(client);
    if (json_uint(json_get(json_get(status, "jobs"), "ended"), "ok", 0) != (uint64_t)count + 2)
        die("not every sleeping kernel ended well");
    cJSON_Delete(status);
    return (Figures){.value = rate};
}

typedef struct {
    int64_t until_ns;
    uint64_t ended;
} Stream;

static void resubmit_until(gpuq_job *job, void *data)
{
    Stream *stream = data;

    if (gpuq_job_status(job) != GPUQ_OK)
        die("an empty kernel failed: %s", gpuq_job_message(job));
    stream->ended++;
    if (clock_now_ns() < stream->until_ns)
        require(gpuq_submit(job, resubmit_until, stream));
}

static Figures empty_kernels(void)
{
    gpuq_module *module;
    gpuq_client *client = open_client(NULL, &module);
    double rate = 0;

    /* The first round gives every GPU its executor. */
    for (int round = 0; round < 2; round++) {
        int64_t start_ns = trial_begin();
        Stream stream = {.until_ns = start_ns + bench.trial_ns};

        for (int i = 0; i < STREAM_JOBS; i++) {
            gpuq_job *job = linger_job(client, module, 0, 0, NULL);

            require(gpuq_submit(job, resubmit_until, &stream));
            gpuq_job_free(job);
        }
        require(gpuq_flush(client));
        rate = (double)stream.ended * NS_PER_S / (double)(clock_now_ns() - start_ns);
        daemon_settle(client);
    }
    return (Figures){.value = rate};
}

void case_gpus(void)
{
    daemon_stop();
    daemon_start("--simulate 1");

    double one = trial_run(empty_kernels, STREAM_CLIENTS).value;
    daemon_stop();
    daemon_start("--simulate 4");
    report_row((Row){"simulated: empty kernels on 4 GPUs", "jobs/s",
                     trial_run(empty_kernels, STREAM_CLIENTS).value, "1 GPU", one, ">=3"});
    daemon_stop();
}

void case_scale(void)
{
    daemon_stop();
    daemon_start("--simulate 1");

    Figures deep = trial_run(deep_queue, 1);
    report_row((Row){"simulated: submitting, 1,000,000 queued", "us/job", deep.value,
                     "1,000 queued", deep.second, NULL});
    report_row(
        (Row){"  the daemon's memory for each queued job", "bytes", deep.third, .goal = "<=1024"});
    daemon_stop();

    daemon_start("--simulate 2");
    report_row((Row){"simulated: longest wait while 500,000 abort", "ms",
                     trial_run(abort_many, 1).value, .goal = "<=10"});
    daemon_stop();

    daemon_start("--simulate 1");

    double one = trial_run(sleeping_kernels, 1).value;
    report_row((Row){"simulated: 1,000 connections, a job on each", "ms",
                     trial_run(many_connections, 1).value, .goal = NULL});
    daemon_stop();

    daemon_start("--simulate 8");
    report_row((Row){"simulated: sleeping kernels on 8 GPUs", "jobs/s",
                     trial_run(sleeping_kernels, 1).value, "1 GPU", one, ">=7.5"});
    daemon_stop();

    /* With no spinning, all of the loop thread's time is work, its wake-ups included. */
    daemon_start(bench.simulate ? "--simulate 1 --set daemon.spin=off"
                                : "--set daemon.devices=0 --set daemon.spin=off");

    g_autofree char *loop = g_strdup_printf("%d", bench.daemon);
    double before_us = thread_cpu_us(bench.daemon, loop),
           jobs = trial_run(queued_pipelined, 1).second;
    report_row((Row){"rate at which the loop thread would saturate", "jobs/s",
                     jobs * 1e6 / (thread_cpu_us(bench.daemon, loop) - before_us), .goal = NULL});
    daemon_stop();
}
