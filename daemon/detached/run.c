#include "daemon/detached/run.h"

#include "daemon/admission/admit.h"
#include "daemon/admission/handles.h"
#include "daemon/admission/handover.h"
#include "daemon/base/error.h"
#include "daemon/detached/ending.h"
#include "daemon/detached/outputs.h"
#include "protocol/shm.h"

#include <inttypes.h>

/* A crash counts against a job that has been running for this long, which spares short jobs a write
 * to the disk, and the blame for crashes that they merely happened to meet. */
#define COUNT_AFTER_MS 100
#define WATCH_MS 50

Client *run_client_new(Admission *admission, uid_t uid)
{
    Client *client = g_new(Client, 1);

    client_init(client, admission, uid);
    client->is_internal = true;
    return client;
}

void run_client_free(Client *client)
{
    client_clear(client);
    g_free(client);
}

/* ---- Counting attempts ---------------------------------------------------------------------- */

typedef struct {
    StoreTask task;
    StoredJob job;
    int device;
} Count;

static void write_count(void *data, Store *store, GError **error)
{
    store_count(store, &((Count *)data)->job, error);
}

static void on_counted(void *data, const GError *error)
{
    g_autofree Count *count = data;
    const Entry *entry = table_find(count->task.table, count->job.id);

    if (error)
        g_info("cannot count a run of job %" PRIu64 ": %s", count->job.id, error->message);
    if (entry && entry->run && entry->run->submission)
        entry->run->device = count->device;
}

/* Puts the attempt on record as running on `device`; with -1, takes it off the record. */
static void count_attempt(const Run *run, int device)
{
    Count count = {.job = run->job, .device = device};

    count.job.loads += device >= 0;
    count.job.runs += device >= 0;
    store_task_start(run->table, g_memdup2(&count, sizeof count), write_count, on_counted);
}

int run_running_on(const Run *run, int64_t least_ms)
{
    WorkerPool *pool = run->table->admission->workers;
    const Job *job = &run->submission->job;

    worker_pool_lock(pool);

    bool running =
        job->state == JOB_RUNNING && clock_now_ns() - job->result.sent_ns >= least_ms * NS_PER_MS;
    int device = running ? job->result.device : -1;
    worker_pool_unlock(pool);
    return device;
}

static void watch(void *data)
{
    Run *run = data;
    int device = run_running_on(run, COUNT_AFTER_MS);

    if (device >= 0)
        count_attempt(run, device);
    else
        timer_set(run->table->admission->timers, &run->watch, WATCH_MS, watch, run);
}

const char *entry_running_on(const Entry *entry)
{
    const Run *run = entry->run;

    return run && run->device >= 0 ? entry->table->admission->devices->devices[run->device].uuid
                                   : NULL;
}

/* ---- Runs ----------------------------------------------------------------------------------- */

Entry *run_part_from_entry(Run *run)
{
    timer_cancel(&run->watch);
    if (run->entry)
        run->entry->run = NULL;
    return g_steal_pointer(&run->entry);
}

static void run_free(Run *run, Entry *put_off)
{
    for (uint32_t i = 0; i < run->modules_loaded; i++)
        handles_release(run->client, record_modules(run->record)[i], NULL);
    if (run->region)
        handles_release(run->client, run->region->id, NULL);
    if (run->job.is_private)
        run_client_free(run->client);
    run->table->runs--;
    run->callbacks->on_over(run, put_off);
    g_clear_pointer(&run->job.after, g_array_unref);
    g_free(run->record);
    g_free(run);
}

/* The attempt comes to nothing, through no fault of the job's, and is not held against it. */
static void run_give_up(Run *run, const GError *error)
{
    Entry *entry = run_part_from_entry(run);

    if (entry && run->region)
        count_attempt(run, -1);
    if (entry && error && error->code != STATUS_BUSY)
        entry_hold(g_steal_pointer(&entry),
                   g_error_new_literal(GPUQD_ERROR, STATUS_INTERRUPTED, error->message));
    else if (entry && error)
        g_debug("job %" PRIu64 " waits: %s", entry->job.id, error->message);
    run_free(run, entry);
}

void run_end_as(Run *run, const Submission *submission)
{
    bool ok = submission->job.result.status == STATUS_OK;

    entry_end_as(run_part_from_entry(run), submission,
                 ok ? record_parts(run->record, true, run->region->fd)
                    : g_array_new(false, false, sizeof(Part)),
                 ok ? asset_ref(run->region) : NULL);
}

char *stored_job_describe_expiry(const StoredJob *job)
{
    return g_strdup_printf("the job did not start within its limit of %" PRId64 " ms in the queue",
                           job->queue_limit_ms);
}

/* It was within the limits when it was stored, so they have been lowered since, and may be raised.
 */
static bool is_past_a_limit(const Run *run, const Submission *submission)
{
    g_autofree char *kernel = NULL;
    g_autoptr(GError) excess = NULL;
    GpuMask gpus;

    if (submission->job.result.status != STATUS_TOO_LARGE)
        return false;
    return !run->submission ||
           !submission_check(run->client, run->record, &kernel, &gpus, &excess, NULL) || excess;
}

static void on_submission_done(Submission *submission)
{
    Run *run = submission->data;
    g_autoptr(GError) hold = NULL;
    Status status = submission->job.result.status;
    bool put_off = status == STATUS_BUSY || (status == STATUS_INTERRUPTED && run->table->stopping);

    /* The submission had only what was left of the limit. */
    if (status == STATUS_EXPIRED) {
        g_free(submission->job.result.message);
        submission->job.result.message = stored_job_describe_expiry(&run->job);
    }
    /* It did start in time, though this run will not be counted. */
    if (run->entry && put_off && submission->job.result.sent_ns)
        run->entry->job.queue_limit_ms = run->job.queue_limit_ms = 0;
    if (is_past_a_limit(run, submission))
        hold = g_error_new_literal(GPUQD_ERROR, status, submission->job.result.message);
    else if (run->entry && !put_off)
        run_end_as(run, submission);
    submission_free(submission);
    run_give_up(run, hold);
}

int64_t stored_job_queue_time_left_ms(const StoredJob *job)
{
    return job->submitted_ms + job->queue_limit_ms - wall_clock_ms();
}

static void submit(Run *run)
{
    Record *record = run->record;

    for (uint32_t i = 0; i < record->buffer_count; i++)
        record_buffers(record)[i].source.region = record_buffers(record)[i].destination.region =
            run->region->id;
    record->device = run->pin;
    record->queue_limit_ms = stored_job_has_queue_limit(&run->job)
                                 ? MAX(stored_job_queue_time_left_ms(&run->job), 1)
                                 : 0;

    Submission *submission = submission_submit_as(run->client, run->job.id, record,
                                                  record->size_bytes, on_submission_done, run);
    if (!submission)
        return;
    run->submission = submission;
    submissions_flush(run->table->admission);
    timer_set(run->table->admission->timers, &run->watch, WATCH_MS, watch, run);
    run->callbacks->on_submitted(run);
}

static void proceed(Run *run, const GError *error);

static void on_module_loaded(uint64_t id, const ModuleSource *source G_GNUC_UNUSED,
                             const GError *error, void *data)
{
    Run *run = data;
    uint64_t *module = &record_modules(run->record)[run->modules_loaded];

    if (!error) {
        run->module_offset += *module;
        run->modules_loaded++;
        *module = id;
    }
    proceed(run, error);
}

/* Loads the next module, or else submits the job. */
static void proceed(Run *run, const GError *error)
{
    g_autoptr(GError) refusal = NULL;

    if (error || !run->entry || run->table->stopping)
        run_give_up(run, error);
    else if (run->modules_loaded == run->record->module_count)
        submit(run);
    else if (!module_add(run->client, run->region->id, run->module_offset,
                         record_modules(run->record)[run->modules_loaded], on_module_loaded, run,
                         &refusal))
        run_give_up(run, refusal);
}

static void read_job(void *data, Store *store, GError **error)
{
    Run *run = data;
    StoredJob counted = run->job;
    size_t size_bytes;
    Refusal refusal;

    counted.loads++;
    /* If the disk is full, that is told to those who wait, when the result meets it too. */
    store_count(store, &counted, NULL);
    if (!(run->record = store_read_whole(store, counted.id, PART_RECORD, &size_bytes, error)))
        return;
    if (!record_validate(run->record, size_bytes, &refusal)) {
        fail(error, STATUS_INTERRUPTED, "its stored record is damaged: %s", refusal.message);
        return;
    }
    outputs_read_inputs(store, &run->job, run->record, run->region->fd, error);
}

static void on_job_read(void *run, const GError *error)
{
    proceed(run, error);
}

Run *run_new(Entry *entry, Client *client, int32_t pin, const RunCallbacks *callbacks,
             Feeder *feeder)
{
    Run *run = g_new(Run, 1);

    *run = (Run){.feeder = feeder,
                 .callbacks = callbacks,
                 .table = entry->table,
                 .entry = entry,
                 .job = entry->job,
                 .pin = pin,
                 .client = client,
                 .device = -1};
    if (run->job.is_private) {
        run->client = run_client_new(client->admission, run->job.uid);
        client_make_private(run->client);
    }
    if (run->job.after)
        g_array_ref(run->job.after);
    run->table->runs++;
    entry->run = run;
    entry->state = ENTRY_LOADED;
    return run;
}

void run_start(Run *run)
{
    g_autoptr(GError) error = NULL;
    int fd = shm_create("gpuqd-detached-job", MAX(run->job.memory_bytes, 1));
    uint64_t region = fd >= 0 ? region_add(run->client, fd, &error) : 0;
    if (fd < 0)
        fail_errno(&error, "cannot create memory for it");
    if (error) {
        run_give_up(run, error);
        return;
    }
    run->region = region_find(run->client, region, 0, 0, NULL);
    store_task_start(run->table, run, read_job, on_job_read);
}
