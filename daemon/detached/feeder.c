#include "daemon/detached/feeder.h"

#include "daemon/admission/handover.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/detached/after.h"
#include "daemon/detached/ending.h"
#include "daemon/detached/run.h"

#include <inttypes.h>
#include <unistd.h>

#define RUNS_PER_GPU 2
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

static void feeder_advance(Feeder *feeder);
static void feeder_add(Entry *entry);

static void on_pause_over(void *feeder)
{
    feeder_advance(feeder);
}

static void on_run_submitted(Run *run)
{
    run->feeder->loading = NULL;
    feeder_advance(run->feeder);
}

static void on_run_over(Run *run, Entry *put_off)
{
    Feeder *feeder = run->feeder;
    Timers *timers = feeder->table->admission->timers;

    if (feeder->loading == run)
        feeder->loading = NULL;
    g_queue_unlink(&feeder->runs, &run->link);
    if (put_off) {
        timer_set(timers, &feeder->pause, BUSY_PAUSE_MS, on_pause_over, feeder);
        feeder_add(put_off);
    }
    /* Not at once, since this may be inside feeder_advance(). */
    if (feeder->table->stopping)
        feeder_advance(feeder);
    else if (!feeder->pause.place)
        timer_set(timers, &feeder->pause, 0, on_pause_over, feeder);
}

static void start_run(Feeder *feeder, Entry *entry)
{
    static const RunCallbacks CALLBACKS = {on_run_submitted, on_run_over};
    Run *run = run_new(entry, feeder->client, feeder->device, &CALLBACKS, feeder);

    g_clear_pointer(&entry->place, g_sequence_remove);
    timer_cancel(&entry->timer);
    list_append(&feeder->runs, &run->link, run);
    feeder->loading = run;
    run_start(run);
}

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
    run_client_free(feeder->client);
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
        start_run(feeder, next);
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
                       .client = run_client_new(table->admission, uid),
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
    g_autofree char *message = stored_job_describe_expiry(&entry->job);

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
    if (stored_job_has_queue_limit(job))
        timer_set(admission->timers, &entry->timer, stored_job_queue_time_left_ms(job),
                  on_queue_limit, entry);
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
        run_part_from_entry(run);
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
            if (run->submission && (running_too || run_running_on(run, 0) < 0))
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
                run_end_as(run, run->submission);
        }
    }
}
