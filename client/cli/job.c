#include "job.h"

#include "location.h"
#include "progress.h"
#include "retry.h"
#include "signals.h"
#include "text.h"

/* How long a signal may go unnoticed. The job's end is noticed at once. */
enum {
    INTERRUPT_CHECK_MS = 50
};

static bool flag_priority(const char *text, void *target, GError **error)
{
    JobOptions *options = target;

    options->has_priority = true;
    return flag_i32(text, &options->priority, error);
}

void job_add_flags(Command *command, JobOptions *options)
{
    const Flag flags[] = {
        {"timeout", 0, "TIME", flag_duration, &options->timeout_ms,
         "limit its time on the GPU (default: 60s)"},
        {"queue-limit", 0, "TIME", flag_duration, &command->queue_limit_ms,
         "limit its wait for a GPU (default: none)"},
        {"priority", 0, "N", flag_priority, options, "higher goes first among your jobs"},
        {"device", 0, "N|UUID", flag_text, &options->device, "run on this GPU only"},
        {"private", 0, NULL, flag_switch, &command->private_domain,
         "share no GPU address space with other jobs"},
        {0},
    };

    command_add_flags(command, flags);
}

void job_warn_of_placement(Command *command, const JobOptions *options)
{
    if (!options->device && gpuq_client_warning(command->client) && !command->warnings)
        command_warn(command, "%s", gpuq_client_warning(command->client));
}

gpuq_job *job_new(Command *command, const JobOptions *options)
{
    gpuq_job *job = gpuq_job_new(command->client);

    job_warn_of_placement(command, options);
    if (options->timeout_ms)
        gpuq_job_timeout(job, options->timeout_ms);
    gpuq_job_priority(job, options->priority);
    gpuq_job_pin(job, options->device);
    gpuq_job_stack(job, options->stack_bytes);
    gpuq_job_heap(job, options->heap_bytes);
    return job;
}

static bool attempt(gpuq_job *job, GError **error)
{
    g_auto(Progress) progress = progress_start();
    bool cancelled = false;

    if (!check_status(gpuq_submit(job, NULL, NULL), error))
        return false;
    while (gpuq_wait(job, INTERRUPT_CHECK_MS) == GPUQ_PENDING) {
        if (signals_interrupted() && !cancelled)
            gpuq_cancel(job);
        cancelled = cancelled || signals_interrupted();
        progress_wait(&progress, cancelled ? "cancelling the job" : "waiting for the job");
    }
    if (gpuq_job_status(job) != GPUQ_BUSY)
        return true;
    g_set_error_literal(error, STATUS_ERROR, GPUQ_BUSY, gpuq_job_message(job));
    return false;
}

bool job_run(Command *command, gpuq_job *job, GError **error)
{
    Retry retry = retry_start(command->queue_limit_ms);
    bool ended;

    signals_catch(true);
    do {
        gpuq_job_queue_limit(job, retry_left_ms(&retry));
        ended = attempt(job, error);
    } while (!ended && retry_if_busy(&retry, error));
    signals_catch(false);
    return ended;
}

static const char *const STAGE_NAMES[] = {
    [GPUQ_STAGE_COMPILE] = "compile", [GPUQ_STAGE_QUEUE] = "queue",
    [GPUQ_STAGE_PREPARE] = "prepare", [GPUQ_STAGE_RUN] = "run",
    [GPUQ_STAGE_FINISH] = "finish",
};

static void add_samples(cJSON *outcome, const gpuq_job *job)
{
    static const char *const NAMES[] = {
        [GPUQ_BENCH_MEDIAN] = "median_ns", [GPUQ_BENCH_SPREAD] = "spread_ns",
        [GPUQ_BENCH_MIN] = "min_ns",       [GPUQ_BENCH_MAX] = "max_ns",
        [GPUQ_BENCH_MEAN] = "mean_ns",
    };

    for (gpuq_statistic statistic = 0; statistic < G_N_ELEMENTS(NAMES); statistic++)
        member_add_integer(outcome, NAMES[statistic], gpuq_job_statistic_ns(job, statistic));

    cJSON *samples = cJSON_AddArrayToObject(outcome, "samples_ns");
    for (size_t i = 0; i < gpuq_job_sample_count(job); i++)
        cJSON_AddItemToArray(samples, cJSON_CreateNumber((double)gpuq_job_sample_ns(job, i)));
}

static void print_samples(const gpuq_job *job)
{
    double median_ns = (double)gpuq_job_statistic_ns(job, GPUQ_BENCH_MEDIAN);
    double spread_ns = (double)gpuq_job_statistic_ns(job, GPUQ_BENCH_SPREAD);
    double unit_ns = median_ns < 1e7 ? 1e3 : 1e6;
    const char *unit = median_ns < 1e7 ? "us" : "ms";
    size_t count = gpuq_job_sample_count(job);

    print_line(stdout, "median %.2f %s, spread %.2f %s (%.1f%%), from %.2f to %.2f %s in %zu run%s",
               median_ns / unit_ns, unit, spread_ns / unit_ns, unit,
               100 * spread_ns / MAX(median_ns, 1),
               (double)gpuq_job_statistic_ns(job, GPUQ_BENCH_MIN) / unit_ns,
               (double)gpuq_job_statistic_ns(job, GPUQ_BENCH_MAX) / unit_ns, unit, count,
               count == 1 ? "" : "s");
}

/* NULL past the last. */
static const char *warning_at(const JobEnd *end, size_t index)
{
    return end->job ? gpuq_job_warning(end->job, index) : gpuq_result_warning(end->result, index);
}

static void print_warnings(const JobEnd *end)
{
    for (size_t i = 0; warning_at(end, i); i++)
        print_line(stderr, "gpuq: warning: %s", warning_at(end, i));
}

static const gpuq_location *location_of(const JobEnd *end)
{
    return end->job ? gpuq_job_location(end->job) : gpuq_result_location(end->result);
}

static cJSON *end_outcome(const Command *command, const JobEnd *end)
{
    cJSON *outcome = outcome_new(end->status, end->message, end->device);

    member_add_integer(outcome, "job", end->id);
    cJSON_AddBoolToObject(outcome, "simulated", end->simulated);
    cJSON_AddStringToObject(outcome, "log", end->log);
    cJSON_AddItemToObject(outcome, "location", location_describe(location_of(end)));

    cJSON *times = cJSON_AddObjectToObject(outcome, "time_ns");
    for (gpuq_stage stage = 0; stage < G_N_ELEMENTS(STAGE_NAMES); stage++)
        member_add_integer(times, STAGE_NAMES[stage], end->time_ns[stage]);

    cJSON *warnings = cJSON_AddArrayToObject(outcome, "warnings");
    for (unsigned i = 0; command->warnings && i < command->warnings->len; i++)
        cJSON_AddItemToArray(warnings, cJSON_CreateString(command->warnings->pdata[i]));
    for (size_t i = 0; warning_at(end, i); i++)
        cJSON_AddItemToArray(warnings, cJSON_CreateString(warning_at(end, i)));
    /* A detached job is compared with nothing, but is reported with the same keys. */
    if (end->result)
        cJSON_AddArrayToObject(outcome, "errors");
    if (gpuq_job_sample_count(end->job) > 0)
        add_samples(outcome, end->job);
    return outcome;
}

/* One `gpuq wait` may report on several jobs. */
static Label job_label(const JobEnd *end)
{
    Label label = {""};

    if (end->result)
        g_snprintf(label.text, sizeof label.text, "job %" G_GUINT64_FORMAT ": ", end->id);
    return label;
}

static void print_success(const JobEnd *end)
{
    print_block(stdout, end->log);
    if (gpuq_job_sample_count(end->job) > 0)
        print_samples(end->job);
    fflush(stdout);
    print_warnings(end);
    print_block(stderr, end->message);
    print_line(stderr, "ok: %s%s on %s%s", job_label(end).text,
               format_duration(end->time_ns[GPUQ_STAGE_RUN] / 1e6).text, end->device,
               end->simulated ? " (simulated)" : "");
}

void job_report_end(Command *command, const JobEnd *end)
{
    gpuq_status status = end->status;

    command_note_status(command, status);
    if (command->json) {
        g_autoptr(cJSON) outcome = end_outcome(command, end);

        print_json(outcome);
    } else if (status == GPUQ_OK) {
        print_success(end);
    } else {
        print_line(stderr, "gpuq: %s: %s%s", gpuq_status_name(status), job_label(end).text,
                   end->message);
        location_print_source(location_of(end));
        print_block(stderr, end->log);
        print_warnings(end);
    }
}

static JobEnd end_of(const Command *command, const gpuq_job *job)
{
    JobEnd end = {.id = gpuq_job_id(job),
                  .status = gpuq_job_status(job),
                  .message = gpuq_job_message(job),
                  .log = gpuq_job_log(job),
                  .device = gpuq_job_device(job),
                  .simulated = gpuq_is_simulated(command->client),
                  .job = job};

    for (gpuq_stage stage = 0; stage < G_N_ELEMENTS(end.time_ns); stage++)
        end.time_ns[stage] = gpuq_job_time_ns(job, stage);
    return end;
}

cJSON *job_outcome(const Command *command, const gpuq_job *job)
{
    JobEnd end = end_of(command, job);

    return end_outcome(command, &end);
}

void job_report(Command *command, const gpuq_job *job)
{
    JobEnd end = end_of(command, job);

    job_report_end(command, &end);
}
