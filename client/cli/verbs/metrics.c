/* gpuq metrics: the daemon's totals, in Prometheus's text format. No label holds text that a client
 * chose. */
#include "client/cli/text.h"
#include "client/cli/verbs.h"

typedef struct {
    const char *name, *help;
    const char *key;
    double scale;
} Metric;

/* clang-format off */
static const Metric DAEMON_METRICS[] = {
    {"uptime_seconds", "Time since the daemon started.", "uptime_s", 1},
    {"draining", "1 while the daemon takes no new jobs.", "draining", 1},
    {"paused", "1 while the daemon starts no jobs.", "paused", 1},
    {"connections", "Clients that are connected.", "connections", 1},
    {"input_bytes_total", "Bytes copied to GPUs by jobs that ended ok.", "input_bytes", 1},
    {"output_bytes_total", "Bytes copied from GPUs by jobs that ended ok.", "output_bytes", 1},
    {0},
};
static const Metric MODULE_METRICS[] = {
    {"module_cache_modules", "Modules in the cache.", "cached", 1},
    {"module_cache_bytes", "Size of the modules in the cache.", "cached_bytes", 1},
    {"module_cache_hits_total", "Modules sent that the cache had.", "hits", 1},
    {"module_cache_misses_total", "Modules sent that the cache lacked.", "misses", 1},
    {0},
};
static const Metric GPU_METRICS[] = {
    {"gpu_healthy", "1 if the GPU takes jobs, 0 if it is set aside or full.", "healthy", 1},
    {"gpu_draining", "1 while the GPU is being drained.", "draining", 1},
    {"gpu_memory_bytes", "The GPU's memory.", "memory_bytes", 1},
    {"gpu_memory_used_bytes", "Memory in use, by any program.", "memory_used_bytes", 1},
    {"gpu_memory_others_bytes", "Memory in use by other programs.", "others_bytes", 1},
    {"gpu_utilization_ratio", "Recent share of time with any program's kernel.", "utilization_percent", 1e-2},
    {"gpu_resident_bytes", "Memory held for residents.", "resident_bytes", 1},
    {"gpu_jobs_running", "Jobs in flight on the GPU.", "running", 1},
    {"gpu_jobs_ended_total", "Jobs that ended on the GPU.", "jobs_ended", 1},
    {"gpu_busy_seconds_total", "Time in which the GPU had a job.", "busy_ms", 1e-3},
    {"gpu_executor_restarts_total", "Executors lost to faults, timeouts or crashes.", "restarts", 1},
    {0},
};
static const Metric USER_METRICS[] = {
    {"user_gpu_seconds_total", "GPU time, over all of the daemon's runs.", "gpu_ms", 1e-3},
    {"user_jobs_total", "Jobs that have run, over all of the daemon's runs.", "jobs", 1},
    {0},
};
/* clang-format on */

static void describe(const char *name, const char *type, const char *help)
{
    printf("# HELP gpuq_%s %s\n# TYPE gpuq_%s %s\n", name, help, name, type);
}

static void describe_metric(const Metric *metric)
{
    describe(metric->name, g_str_has_suffix(metric->name, "_total") ? "counter" : "gauge",
             metric->help);
}

static double value_of(const Metric *metric, const cJSON *object)
{
    return member_is_true(object, metric->key) ? 1
                                               : member_number(object, metric->key) * metric->scale;
}

/* The labels alternate with their values, and end with NULL. */
G_GNUC_NULL_TERMINATED static void print_sample(const char *name, double value, ...)
{
    const char *before = "{";
    va_list labels;

    printf("gpuq_%s", name);
    va_start(labels, value);
    for (const char *label; (label = va_arg(labels, const char *)); before = ",") {
        g_autofree char *text = text_escape_line(va_arg(labels, const char *));

        printf("%s%s=\"", before, label);
        for (const char *c = text; *c; c++)
            printf("%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
        putchar('"');
    }
    va_end(labels);
    printf("%s %.15g\n", *before == ',' ? "}" : "", value);
}

static void print_plain(const Metric *metrics, const cJSON *object)
{
    for (; metrics->name; metrics++) {
        describe_metric(metrics);
        print_sample(metrics->name, value_of(metrics, object), NULL);
    }
}

static void print_jobs(const cJSON *jobs)
{
    static const char *const STATES[] = {"compiling", "queued", "running"};
    const cJSON *count;

    describe("jobs", "gauge", "Jobs that have not ended, by state.");
    for (size_t i = 0; i < G_N_ELEMENTS(STATES); i++)
        print_sample("jobs", member_number(jobs, STATES[i]), "state", STATES[i], NULL);
    describe("jobs_ended_total", "counter", "Jobs that have ended, by status.");
    cJSON_ArrayForEach(count, member(jobs, "ended"))
        print_sample("jobs_ended_total", count->valuedouble, "status", count->string, NULL);
}

static void print_stage(const cJSON *stage, const cJSON *bounds_us)
{
    const cJSON *count, *bound = cJSON_GetArrayItem(bounds_us, 0);
    double total = 0;

    cJSON_ArrayForEach(count, member(stage, "counts")) {
        g_autofree char *limit = bound ? g_strdup_printf("%g", bound->valuedouble / 1e6) : NULL;

        total += count->valuedouble;
        print_sample("job_stage_seconds_bucket", total, "stage", stage->string, "le",
                     limit ?: "+Inf", NULL);
        bound = bound ? bound->next : NULL;
    }
    print_sample("job_stage_seconds_sum", member_number(stage, "sum_s"), "stage", stage->string,
                 NULL);
    print_sample("job_stage_seconds_count", total, "stage", stage->string, NULL);
}

static void print_gpus(const cJSON *devices)
{
    cJSON *device;

    cJSON_ArrayForEach(device, devices)
        cJSON_AddBoolToObject(device, "healthy", g_str_equal(member_text(device, "health"), "ok"));
    for (const Metric *metric = GPU_METRICS; metric->name; metric++) {
        describe_metric(metric);
        cJSON_ArrayForEach(device, devices) {
            g_autofree char *index = g_strdup_printf("%.0f", member_number(device, "index"));

            /* What was not measured is not 0. */
            if (!member(device, metric->key))
                continue;
            print_sample(metric->name, value_of(metric, device), "gpu", index, "uuid",
                         member_text(device, "uuid"), NULL);
        }
    }
}

static void print_confinement(const cJSON *confinement)
{
    const cJSON *layer;

    describe("confined", "gauge", "1 if that layer confines executors and compilers.");
    cJSON_ArrayForEach(layer, confinement)
        print_sample("confined", member_is_true(layer, "in_force"), "layer", layer->string, NULL);
}

static void print_users(const cJSON *users)
{
    const cJSON *user;

    for (const Metric *metric = USER_METRICS; metric->name; metric++) {
        describe_metric(metric);
        cJSON_ArrayForEach(user, users) {
            g_autofree char *uid = g_strdup_printf("%.0f", member_number(user, "uid"));

            print_sample(metric->name, value_of(metric, user), "uid", uid, NULL);
        }
    }
}

static bool run(Command *command, GError **error)
{
    const cJSON *stage;

    if (!command_parse(command, 0, 0, error))
        return false;

    g_autoptr(cJSON) report = command_ask(command, "{\"op\":\"metrics\"}", error);
    if (!report || command->json)
        return report != NULL;

    describe("info", "gauge", "The daemon's version and mode.");
    print_sample("info", 1, "version", member_text(report, "version"), "isolation",
                 member_text(report, "isolation"), "simulated",
                 member_is_true(report, "simulated") ? "true" : "false", NULL);
    print_plain(DAEMON_METRICS, report);
    print_confinement(member(report, "confinement"));
    print_jobs(member(report, "jobs"));
    describe("job_stage_seconds", "histogram", "Time that accepted jobs spent in each stage.");
    cJSON_ArrayForEach(stage, member(report, "stages"))
        print_stage(stage, member(report, "stage_bounds_us"));
    print_plain(MODULE_METRICS, member(report, "modules"));
    print_gpus(member(report, "devices"));
    print_users(member(report, "usage"));
    return true;
}

const Verb verb_metrics = {
    .name = "metrics",
    .summary = "Print the daemon's metrics for Prometheus",
    .usage = "[--json]",
    .never_starts_daemon = true,
    .run = run,
};
