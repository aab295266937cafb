#include "daemon/detached/feeder.h"

#include "daemon/admission/admit.h"
#include "daemon/admission/handles.h"
#include "daemon/admission/handover.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/detached/after.h"
#include "daemon/detached/ending.h"
#include "daemon/detached/outputs.h"
#include "protocol/shm.h"

#include <inttypes.h>
#include <unistd.h>

#define RUNS_PER_GPU 2
/* A crash counts against a job that has been running for this long, which spares short jobs a write
 * to the disk, and the blame for crashes that they merely happened to meet. */
#define COUNT_AFTER_MS 100
#define WATCH_MS 50
#define BUSY_PAUSE_MS 250
/* For a job that takes the daemon down before it can be noticed. */
#define MAX_LOADS 100

struct Feeder {
    GList link;
    DetachedTable *table;
    Client *client;
    int32_t device;
    GSequence *waiting; /* entries, in the order in which they are to run */
    GQueue runs;
    Run *loading; /* one at a time, so that they reach the queue in order */
    Timer pause;
};

/* One attempt at a job. It outlives its part in a job that is cancelled. */
struct Run {
    StoreTask task;
    GList link;
    Feeder *feeder;
    Entry *entry;  /* NULL once they have parted */
    StoredJob job; /* as it was before this attempt */
    Client *client;
    Asset *region;
    Record *record;
    uint32_t modules_loaded;
    uint64_t module_offset;
    Submission *submission;
    Timer watch;
    int device; /* once it is on record as running; until then -1 */
};

static void feeder_advance(Feeder *feeder);
static void feeder_add(Entry *entry);

static Client *internal_client_new(Admission *admission, uid_t uid, bool is_private)
{
    Client *client = g_new(Client, 1);

    client_init(client, admission, uid);
    client->is_internal = true;
    if (is_private)
        client_make_private(client);
    return client;
}

static void internal_client_free(Client *client)
{
    client_clear(client);
    g_free(client);
}

static void on_pause_over(void *feeder)
{
    feeder_advance(feeder);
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
    store_task_start(run->feeder->table, g_memdup2(&count, sizeof count), write_count, on_counted);
}

/* The GPU that it has been running on for at least that long, or -1. */
static int running_on(const Run *run, int64_t least_ms)
{
    WorkerPool *pool = run->feeder->table->admission->workers;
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
    int device = running_on(run, COUNT_AFTER_MS);

    if (device >= 0)
        count_attempt(run, device);
    else
        timer_set(run->feeder->table->admission->timers, &run->watch, WATCH_MS, watch, run);
}

const char *feeder_running_on(const Entry *entry)
{
    const Run *run = entry->run;

    return run && run->device >= 0 ? entry->table->admission->devices->devices[run->device].uuid
                                   : NULL;
}

/* ---- Runs ----------------------------------------------------------------------------------- */

static Entry *part_from_entry(Run *run)
{
    timer_cancel(&run->watch);
    if (run->entry)
        run->entry->run = NULL;
    return g_steal_pointer(&run->entry);
}

static void run_free(Run *run)
{
    Feeder *feeder = run->feeder;

    for (uint32_t i = 0; i < run->modules_loaded; i++)
        handles_release(run->client, record_modules(run->record)[i], NULL);
    if (run->region)
        handles_release(run->client, run->region->id, NULL);
    if (run->client != feeder->client)
        internal_client_free(run->client);
    if (feeder->loading == run)
        feeder->loading = NULL;
    g_queue_unlink(&feeder->runs, &run->link);
    feeder->table->runs--;
    g_clear_pointer(&run->job.after, g_array_unref);
    g_free(run->record);
    g_free(run);
    /* Not at once, since this may be inside feeder_advance(). */
    if (feeder->table->stopping)
        feeder_advance(feeder);
    else if (!feeder->pause.place)
        timer_set(feeder->table->admission->timers, &feeder->pause, 0, on_pause_over, feeder);
}

/* The attempt comes to nothing, through no fault of the job's, and is not held against it. */
static void run_give_up(Run *run, const GError *error)
{
    Feeder *feeder = run->feeder;
    Entry *entry = part_from_entry(run);

    if (entry && run->region)
        count_attempt(run, -1);
    if (entry && error && error->code != STATUS_BUSY) {
        entry_hold(entry, g_error_new_literal(GPUQD_ERROR, STATUS_INTERRUPTED, error->message));
    } else if (entry) {
        if (error)
            g_debug("job %" PRIu64 " waits: %s", entry->job.id, error->message);
        timer_set(feeder->table->admission->timers, &feeder->pause, BUSY_PAUSE_MS, on_pause_over,
                  feeder);
        feeder_add(entry);
    }
    run_free(run);
}

static void end_as_submission(Run *run, const Submission *submission)
{
    bool ok = submission->job.result.status == STATUS_OK;

    entry_end_as(part_from_entry(run), submission,
                 ok ? record_parts(run->record, true, run->region->fd)
                    : g_array_new(false, false, sizeof(Part)),
                 ok ? asset_ref(run->region) : NULL);
}

static char *describe_expiry(const StoredJob *job)
{
    return g_strdup_printf("the job did not start within its limit of %" PRId64 " ms in the queue",
                           job->queue_limit_ms);
}

static void on_submission_done(Submission *submission)
{
    Run *run = submission->data;
    Status status = submission->job.result.status;
    bool put_off =
        status == STATUS_BUSY || (status == STATUS_INTERRUPTED && run->feeder->table->stopping);

    /* The submission had only what was left of the limit. */
    if (status == STATUS_EXPIRED) {
        g_free(submission->job.result.message);
        submission->job.result.message = describe_expiry(&run->job);
    }
    /* It did start in time, though this run will not be counted. */
    if (run->entry && put_off && submission->job.result.sent_ns)
        run->entry->job.queue_limit_ms = run->job.queue_limit_ms = 0;
    if (run->entry && !put_off)
        end_as_submission(run, submission);
    submission_free(submission);
    run_give_up(run, NULL);
}

static int64_t queue_time_left_ms(const StoredJob *job)
{
    return job->submitted_ms + job->queue_limit_ms - wall_clock_ms();
}

/* One that has been running did start in time. */
static bool has_queue_limit(const StoredJob *job)
{
    return job->queue_limit_ms && job->runs == 0;
}

static void submit(Run *run)
{
    Record *record = run->record;
    Feeder *feeder = run->feeder;

    for (uint32_t i = 0; i < record->buffer_count; i++)
        record_buffers(record)[i].source.region = record_buffers(record)[i].destination.region =
            run->region->id;
    record->device = feeder->device;
    record->queue_limit_ms = has_queue_limit(&run->job) ? MAX(queue_time_left_ms(&run->job), 1) : 0;

    Submission *submission = submission_submit_as(run->client, run->job.id, record,
                                                  record->size_bytes, on_submission_done, run);
    if (!submission)
        return;
    run->submission = submission;
    submissions_flush(feeder->table->admission);
    timer_set(feeder->table->admission->timers, &run->watch, WATCH_MS, watch, run);
    feeder->loading = NULL;
    feeder_advance(feeder);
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

    if (error || !run->entry || run->feeder->table->stopping)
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

static void run_start(Feeder *feeder, Entry *entry)
{
    Admission *admission = feeder->table->admission;
    g_autoptr(GError) error = NULL;
    Run *run = g_new(Run, 1);

    *run =
        (Run){.feeder = feeder,
              .entry = entry,
              .job = entry->job,
              .client = entry->job.is_private ? internal_client_new(admission, entry->job.uid, true)
                                              : feeder->client,
              .device = -1};
    if (run->job.after)
        g_array_ref(run->job.after);
    list_append(&feeder->runs, &run->link, run);
    feeder->table->runs++;
    feeder->loading = entry->run = run;
    entry->state = ENTRY_LOADED;
    g_clear_pointer(&entry->place, g_sequence_remove);
    timer_cancel(&entry->timer);

    int fd = shm_create("gpuqd-detached-job", MAX(entry->job.memory_bytes, 1));
    uint64_t region = fd >= 0 ? region_add(run->client, fd, &error) : 0;
    if (fd < 0)
        fail_errno(&error, "cannot create memory for it");
    if (error) {
        run_give_up(run, error);
        return;
    }
    run->region = region_find(run->client, region, 0, 0, NULL);
    store_task_start(feeder->table, run, read_job, on_job_read);
}

/* ---- Feeders --------------------------------------------------------------------------------- */

/* Jobs of lower priority do not count, so that an urgent one gets into the queue ahead of them. */
static bool has_room(const Feeder *feeder, const Entry *entry)
{
    const Admission *admission = feeder->table->admission;
    uint64_t memory_bytes = entry->job.memory_bytes;
    unsigned rivals = 0;
    const Run *run;

    list_for_each(run, &feeder->runs) {
        rivals += run->job.priority >= entry->job.priority;
        memory_bytes += run->job.memory_bytes;
    }
    /* Half of the user's pinned memory is left for attached jobs. */
    return feeder->runs.length == 0 ||
           (rivals < RUNS_PER_GPU * (feeder->device < 0 ? admission->devices->count : 1) &&
            memory_bytes <= admission->config->quotas[RESOURCE_PINNED_BYTES] / 2);
}

static void feeder_free(Feeder *feeder)
{
    while (!g_sequence_is_empty(feeder->waiting)) {
        Entry *entry = g_sequence_get(g_sequence_get_begin_iter(feeder->waiting));

        g_clear_pointer(&entry->place, g_sequence_remove);
        timer_cancel(&entry->timer);
    }
    timer_cancel(&feeder->pause);
    internal_client_free(feeder->client);
    g_queue_unlink(&feeder->table->feeders, &feeder->link);
    g_sequence_free(feeder->waiting);
    g_free(feeder);
}

static void feeder_advance(Feeder *feeder)
{
    if (feeder->table->stopping || g_sequence_is_empty(feeder->waiting)) {
        if (feeder->runs.length == 0)
            feeder_free(feeder);
        return;
    }

    Entry *next = g_sequence_get(g_sequence_get_begin_iter(feeder->waiting));
    if (!feeder->loading && !feeder->pause.place && has_room(feeder, next))
        run_start(feeder, next);
}

static Feeder *feeder_for(DetachedTable *table, uid_t uid, int32_t device)
{
    Feeder *feeder;

    list_for_each(feeder, &table->feeders) {
        if (client_account(feeder->client)->uid == uid && feeder->device == device)
            return feeder;
    }
    feeder = g_new(Feeder, 1);
    *feeder = (Feeder){.table = table,
                       .client = internal_client_new(table->admission, uid, false),
                       .device = device,
                       .waiting = g_sequence_new(NULL)};
    list_append(&table->feeders, &feeder->link, feeder);
    return feeder;
}

static int compare_entries(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    const StoredJob *first = &((const Entry *)a)->job, *second = &((const Entry *)b)->job;

    if (first->priority != second->priority)
        return first->priority > second->priority ? -1 : 1;
    return (first->id > second->id) - (first->id < second->id);
}

static void on_queue_limit(void *data)
{
    Entry *entry = data;
    g_autofree char *message = describe_expiry(&entry->job);

    if (!entry->table->stopping)
        feeder_end(entry, STATUS_EXPIRED, message, NULL);
}

static bool can_run(const Admission *admission, const StoredJob *job, int32_t *device,
                    GError **error)
{
    unsigned gpu;

    if (job->after_is_lost)
        return fail(error, STATUS_INTERRUPTED,
                    "its list of the jobs that it runs after is damaged");
    if (job->simulated != (admission->config->simulate > 0))
        return fail(error, STATUS_INTERRUPTED, "it is for %s GPUs, and this daemon's are not",
                    job->simulated ? "simulated" : "real");
    if (admission->config->isolation == ISOLATION_THREAD && job->uid != geteuid())
        return fail(error, STATUS_INTERRUPTED,
                    "with --isolation thread, the daemon serves only its own user");
    if (job->device[0] && !admission_find_device(admission, job->device, &gpu, NULL))
        return fail(error, STATUS_INTERRUPTED, "it is pinned to %s, which this daemon lacks",
                    job->device);
    *device = job->device[0] ? (int32_t)gpu : -1;
    return true;
}

/* Otherwise it is ended, held or blocked. */
static bool is_free_to_run(Entry *entry)
{
    g_autoptr(GError) error = NULL;
    Entry *blocker;

    if (!after_find_blocker(entry, &blocker, &error)) {
        feeder_end(entry, error->code, error->message, NULL);
        return false;
    }
    if (!blocker) {
        entry->blocker = 0;
        return true;
    }
    after_block(entry, blocker);
    if (blocker->state == ENTRY_HELD) {
        timer_cancel(&entry->timer);
        fail(&error, STATUS_INTERRUPTED, "it runs after job %" PRIu64 ", which is held",
             blocker->job.id);
        entry_hold(entry, g_steal_pointer(&error));
    }
    return false;
}

static void try_again(Entry *entry)
{
    entry->table->held -= entry->state == ENTRY_HELD;
    g_clear_error(&entry->trouble);
    feeder_add(entry);
}

static void unblock(void *data)
{
    Entry *entry = data;

    if (entry->blocker && !entry->table->stopping)
        try_again(entry);
}

/* Oldest first, so that each finds those that it runs after already let go. */
void feeders_retry_held(DetachedTable *table)
{
    Entry *entry;

    list_for_each(entry, &table->open) {
        if (entry->state == ENTRY_HELD && !table->stopping)
            try_again(entry);
    }
}

static void feeder_add(Entry *entry)
{
    Admission *admission = entry->table->admission;
    const StoredJob *job = &entry->job;
    GError *why = NULL;
    int32_t device = -1;

    entry->state = ENTRY_WAITING;
    if (entry->table->stopping)
        return;
    if (!can_run(admission, job, &device, &why)) {
        entry_hold(entry, why);
        return;
    }
    if (job->runs >= admission->config->detached_runs || job->loads >= MAX_LOADS) {
        g_autofree char *message =
            job->loads >= MAX_LOADS
                ? g_strdup_printf("the daemon died %u times with this job in memory", job->loads)
                : g_strdup_printf("the daemon died during each of the job's %u runs "
                                  "(limits.detached_runs)",
                                  job->runs);

        g_message("job %" PRIu64 " of uid %u is given up: %s", job->id, job->uid, message);
        feeder_end(entry, STATUS_INTERRUPTED, message, NULL);
        return;
    }
    if (has_queue_limit(job))
        timer_set(admission->timers, &entry->timer, queue_time_left_ms(job), on_queue_limit, entry);
    if (!is_free_to_run(entry))
        return;

    Feeder *feeder = feeder_for(entry->table, job->uid, device);
    entry->place = g_sequence_insert_sorted(feeder->waiting, entry, compare_entries, NULL);
    /* Later, so that when the store is opened, all of its jobs have a chance to be first. */
    if (!feeder->pause.place)
        timer_set(admission->timers, &feeder->pause, 0, on_pause_over, feeder);
}

void feeder_adopt(DetachedTable *table, const StoredJob *job)
{
    Entry *entry = entry_new(table, job);

    if (job->ended_ms) {
        entry_retain(entry, 0);
    } else {
        list_append(&table->open, &entry->link, entry);
        table->unblock = unblock;
        after_keep(table, job->after);
        feeder_add(entry);
    }
}

void feeder_end(Entry *entry, Status status, const char *message, Request *request)
{
    Run *run = entry->run;

    g_clear_pointer(&entry->place, g_sequence_remove);
    if (run)
        part_from_entry(run);
    /* A submission is counted when it ends. */
    if (run && run->submission)
        submission_cancel(run->submission, status, message);
    else
        entry->table->admission->ended[status]++;
    entry_end(entry, status, message, request);
}

void feeders_stop(DetachedTable *table, bool running_too)
{
    Feeder *feeder;
    Run *run;

    list_for_each(feeder, &table->feeders) {
        list_for_each(run, &feeder->runs) {
            if (run->submission && (running_too || running_on(run, 0) < 0))
                submission_cancel(run->submission, STATUS_INTERRUPTED, "the daemon is stopping");
        }
        feeder_advance(feeder);
    }
}

void feeders_record_culprit(DetachedTable *table)
{
    Feeder *feeder;
    Run *run;

    list_for_each(feeder, &table->feeders) {
        list_for_each(run, &feeder->runs) {
            const Job *job = run->entry && run->submission ? &run->submission->job : NULL;

            if (job && job->state == JOB_ENDED &&
                (job->result.status == STATUS_FAULT || job->result.status == STATUS_TIMEOUT))
                end_as_submission(run, run->submission);
        }
    }
}
