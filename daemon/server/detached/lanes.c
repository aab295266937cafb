/* From the store to the queue. A lane is one user's jobs for one choice of GPU. It reads in only
 * enough of them to keep those GPUs busy, and submits them as a client would, on a connection with
 * no socket. */
#include "daemon/server/detached/internal.h"

#include "daemon/error.h"
#include "daemon/list.h"
#include "daemon/server/holdings.h"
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

struct Lane {
    GList link;
    Shelf *shelf;
    Connection *connection;
    int32_t device;
    GSequence *waiting; /* entries, in the order in which they are to run */
    GQueue runs;
    Run *loading; /* one at a time, so that they reach the queue in order */
    Alarm pause;
};

/* One attempt at a job. It outlives its part in a job that is cancelled. */
struct Run {
    Chore chore;
    GList link;
    Lane *lane;
    Entry *entry;  /* NULL once they have parted */
    StoredJob job; /* as it was before this attempt */
    Connection *connection;
    Asset *region;
    Record *record;
    uint32_t modules_loaded;
    uint64_t module_offset;
    Ticket *ticket;
    Alarm watch;
    int device; /* once it is on record as running; until then -1 */
};

static void lane_advance(Lane *lane);

static void on_pause_over(void *lane)
{
    lane_advance(lane);
}

/* ---- Counting attempts ---------------------------------------------------------------------- */

typedef struct {
    Chore chore;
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
    const Entry *entry = shelf_find(count->chore.shelf, count->job.id);

    if (error)
        g_info("cannot count a run of job %" PRIu64 ": %s", count->job.id, error->message);
    if (entry && entry->run && entry->run->ticket)
        entry->run->device = count->device;
}

/* Puts the attempt on record as running on `device`; with -1, takes it off the record. */
static void count_attempt(const Run *run, int device)
{
    Count count = {.job = run->job, .device = device};

    count.job.loads += device >= 0;
    count.job.runs += device >= 0;
    chore_start(run->lane->shelf, g_memdup2(&count, sizeof count), write_count, on_counted);
}

/* The GPU that it has been running on for at least that long, or -1. */
static int running_on(const Run *run, int64_t least_ms)
{
    Crew *crew = run->lane->shelf->server->crew;
    const Job *job = &run->ticket->job;

    crew_lock(crew);

    bool running =
        job->state == JOB_RUNNING && clock_now_ns() - job->sent_ns >= least_ms * NS_PER_MS;
    int device = running ? job->device : -1;
    crew_unlock(crew);
    return device;
}

static void watch(void *data)
{
    Run *run = data;
    int device = running_on(run, COUNT_AFTER_MS);

    if (device >= 0)
        count_attempt(run, device);
    else
        alarm_set(&run->lane->shelf->server->alarms, &run->watch, WATCH_MS, watch, run);
}

const char *lane_running_on(const Entry *entry)
{
    const Run *run = entry->run;

    return run && run->device >= 0 ? entry->shelf->server->devices->devices[run->device].uuid
                                   : NULL;
}

/* ---- Runs ----------------------------------------------------------------------------------- */

static Entry *part_from_entry(Run *run)
{
    alarm_cancel(&run->watch);
    if (run->entry)
        run->entry->run = NULL;
    return g_steal_pointer(&run->entry);
}

static void run_free(Run *run)
{
    Lane *lane = run->lane;

    for (uint32_t i = 0; i < run->modules_loaded; i++)
        holdings_release(run->connection, record_modules(run->record)[i], NULL);
    if (run->region)
        holdings_release(run->connection, run->region->id, NULL);
    if (run->connection != lane->connection)
        connection_close(run->connection);
    if (lane->loading == run)
        lane->loading = NULL;
    g_queue_unlink(&lane->runs, &run->link);
    lane->shelf->runs--;
    g_free(run->record);
    g_free(run);
    /* Not at once, since this may be inside lane_advance(). */
    if (lane->shelf->stopping)
        lane_advance(lane);
    else if (!lane->pause.place)
        alarm_set(&lane->shelf->server->alarms, &lane->pause, 0, on_pause_over, lane);
}

/* The attempt comes to nothing, through no fault of the job's, and is not held against it. */
static void run_give_up(Run *run, const GError *error)
{
    Lane *lane = run->lane;
    Entry *entry = part_from_entry(run);

    if (entry && run->region)
        count_attempt(run, -1);
    if (entry && error && error->code != STATUS_BUSY) {
        entry_hold(entry, g_error_copy(error));
    } else if (entry) {
        if (error)
            g_debug("job %" PRIu64 " waits: %s", entry->job.id, error->message);
        alarm_set(&lane->shelf->server->alarms, &lane->pause, BUSY_PAUSE_MS, on_pause_over, lane);
        lane_add(entry);
    }
    run_free(run);
}

static void end_as_ticket(Run *run, const Ticket *ticket)
{
    bool ok = ticket->job.status == STATUS_OK;

    entry_end_as(part_from_entry(run), ticket,
                 ok ? record_parts(run->record, true, run->region->fd)
                    : g_array_new(false, false, sizeof(Part)),
                 ok ? asset_ref(run->region) : NULL);
}

static void on_ticket_done(Ticket *ticket)
{
    Run *run = ticket->data;
    Status status = ticket->job.status;
    bool put_off =
        status == STATUS_BUSY || (status == STATUS_INTERRUPTED && run->lane->shelf->stopping);

    if (run->entry && !put_off)
        end_as_ticket(run, ticket);
    ticket_free(ticket);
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
    Lane *lane = run->lane;

    for (uint32_t i = 0; i < record->buffer_count; i++)
        record_buffers(record)[i].source.region = record_buffers(record)[i].destination.region =
            run->region->id;
    record->device = lane->device;
    record->queue_limit_ms = has_queue_limit(&run->job) ? MAX(queue_time_left_ms(&run->job), 1) : 0;

    Ticket *ticket = ticket_submit_as(run->connection, run->job.id, record, record->size_bytes,
                                      on_ticket_done, run);
    if (!ticket)
        return;
    run->ticket = ticket;
    tickets_flush(lane->shelf->server);
    alarm_set(&lane->shelf->server->alarms, &run->watch, WATCH_MS, watch, run);
    lane->loading = NULL;
    lane_advance(lane);
}

static void proceed(Run *run, const GError *error);

static void on_module_loaded(uint64_t id, const char *hash G_GNUC_UNUSED, const GError *error,
                             void *data)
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

    if (error || !run->entry || run->lane->shelf->stopping)
        run_give_up(run, error);
    else if (run->modules_loaded == run->record->module_count)
        submit(run);
    else if (!module_add(run->connection, run->region->id, run->module_offset,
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

    g_autoptr(GArray) parts = record_parts(run->record, false, run->region->fd);
    for (guint i = 0; i < parts->len && !*error; i++)
        store_read(store, counted.id, &g_array_index(parts, Part, i), error);
}

static void on_job_read(void *run, const GError *error)
{
    proceed(run, error);
}

static void run_start(Lane *lane, Entry *entry)
{
    Server *server = lane->shelf->server;
    g_autoptr(GError) error = NULL;
    Run *run = g_new(Run, 1);

    *run = (Run){.lane = lane,
                 .entry = entry,
                 .job = entry->job,
                 .connection = entry->job.is_private
                                   ? connection_new_internal(server, entry->job.uid, true)
                                   : lane->connection,
                 .device = -1};
    list_append(&lane->runs, &run->link, run);
    lane->shelf->runs++;
    lane->loading = entry->run = run;
    entry->state = ENTRY_LOADED;
    g_clear_pointer(&entry->place, g_sequence_remove);
    alarm_cancel(&entry->alarm);

    int fd = shm_create("gpuqd-detached-job", MAX(entry->job.memory_bytes, 1));
    uint64_t region = fd >= 0 ? region_add(run->connection, fd, &error) : 0;
    if (fd < 0)
        fail_errno(&error, "cannot create memory for it");
    if (error) {
        run_give_up(run, error);
        return;
    }
    run->region = region_find(run->connection, region, 0, 0, NULL);
    chore_start(lane->shelf, run, read_job, on_job_read);
}

/* ---- Lanes ---------------------------------------------------------------------------------- */

/* Jobs of lower priority do not count, so that an urgent one gets into the queue ahead of them. */
static bool has_room(const Lane *lane, const Entry *entry)
{
    const Server *server = lane->shelf->server;
    uint64_t memory_bytes = entry->job.memory_bytes;
    unsigned rivals = 0;
    const Run *run;

    list_for_each(run, &lane->runs) {
        rivals += run->job.priority >= entry->job.priority;
        memory_bytes += run->job.memory_bytes;
    }
    /* Half of the user's pinned memory is left for attached jobs. */
    return lane->runs.length == 0 ||
           (rivals < RUNS_PER_GPU * (lane->device < 0 ? server->devices->count : 1) &&
            memory_bytes <= server->config->quotas[RESOURCE_PINNED_BYTES] / 2);
}

static void lane_free(Lane *lane)
{
    while (!g_sequence_is_empty(lane->waiting)) {
        Entry *entry = g_sequence_get(g_sequence_get_begin_iter(lane->waiting));

        g_clear_pointer(&entry->place, g_sequence_remove);
        alarm_cancel(&entry->alarm);
    }
    alarm_cancel(&lane->pause);
    connection_close(lane->connection);
    g_queue_unlink(&lane->shelf->lanes, &lane->link);
    g_sequence_free(lane->waiting);
    g_free(lane);
}

static void lane_advance(Lane *lane)
{
    if (lane->shelf->stopping || g_sequence_is_empty(lane->waiting)) {
        if (lane->runs.length == 0)
            lane_free(lane);
        return;
    }

    Entry *next = g_sequence_get(g_sequence_get_begin_iter(lane->waiting));
    if (!lane->loading && !lane->pause.place && has_room(lane, next))
        run_start(lane, next);
}

static Lane *lane_for(Shelf *shelf, uid_t uid, int32_t device)
{
    Lane *lane;

    list_for_each(lane, &shelf->lanes) {
        if (connection_account(lane->connection)->uid == uid && lane->device == device)
            return lane;
    }
    lane = g_new(Lane, 1);
    *lane = (Lane){.shelf = shelf,
                   .connection = connection_new_internal(shelf->server, uid, false),
                   .device = device,
                   .waiting = g_sequence_new(NULL)};
    list_append(&shelf->lanes, &lane->link, lane);
    return lane;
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
    g_autofree char *message =
        g_strdup_printf("the job did not start within its limit of %" PRId64 " ms in the queue",
                        entry->job.queue_limit_ms);

    entry_end(entry, STATUS_EXPIRED, message, NULL);
}

static bool can_run(const Server *server, const StoredJob *job, int32_t *device, GError **error)
{
    unsigned gpu;

    if (job->simulated != (server->config->simulate > 0))
        return fail(error, STATUS_INTERRUPTED, "it is for %s GPUs, and this daemon's are not",
                    job->simulated ? "simulated" : "real");
    if (server->config->isolation == ISOLATION_THREAD && job->uid != geteuid())
        return fail(error, STATUS_INTERRUPTED,
                    "with --isolation thread, the daemon serves only its own user");
    if (job->device[0] && !server_find_device(server, job->device, &gpu, NULL))
        return fail(error, STATUS_INTERRUPTED, "it is pinned to %s, which this daemon lacks",
                    job->device);
    *device = job->device[0] ? (int32_t)gpu : -1;
    return true;
}

void lane_add(Entry *entry)
{
    Server *server = entry->shelf->server;
    const StoredJob *job = &entry->job;
    GError *why = NULL;
    int32_t device = -1;

    entry->state = ENTRY_WAITING;
    if (entry->shelf->stopping)
        return;
    if (!can_run(server, job, &device, &why)) {
        entry_hold(entry, why);
        return;
    }
    if (job->runs >= server->config->detached_runs || job->loads >= MAX_LOADS) {
        g_autofree char *message =
            job->loads >= MAX_LOADS
                ? g_strdup_printf("the daemon died %u times with this job in memory", job->loads)
                : g_strdup_printf("the daemon died during each of the job's %u runs "
                                  "(limits.detached_runs)",
                                  job->runs);

        g_message("job %" PRIu64 " of uid %u is given up: %s", job->id, job->uid, message);
        entry_end(entry, STATUS_INTERRUPTED, message, NULL);
        return;
    }

    Lane *lane = lane_for(entry->shelf, job->uid, device);
    entry->place = g_sequence_insert_sorted(lane->waiting, entry, compare_entries, NULL);
    if (has_queue_limit(job))
        alarm_set(&server->alarms, &entry->alarm, queue_time_left_ms(job), on_queue_limit, entry);
    /* Later, so that when the store is opened, all of its jobs have a chance to be first. */
    if (!lane->pause.place)
        alarm_set(&server->alarms, &lane->pause, 0, on_pause_over, lane);
}

void lane_withdraw(Entry *entry, Status status, const char *message)
{
    Run *run = entry->run;

    g_clear_pointer(&entry->place, g_sequence_remove);
    if (run)
        part_from_entry(run);
    /* A ticket is counted when it ends. */
    if (run && run->ticket)
        ticket_call_off(run->ticket, status, message);
    else
        entry->shelf->server->ended[status]++;
}

void lanes_stop(Shelf *shelf, bool running_too)
{
    Lane *lane;
    Run *run;

    list_for_each(lane, &shelf->lanes) {
        list_for_each(run, &lane->runs) {
            if (run->ticket && (running_too || running_on(run, 0) < 0))
                ticket_call_off(run->ticket, STATUS_INTERRUPTED, "the daemon is stopping");
        }
        lane_advance(lane);
    }
}

void lanes_collapse(Shelf *shelf)
{
    Lane *lane;
    Run *run;

    list_for_each(lane, &shelf->lanes) {
        list_for_each(run, &lane->runs) {
            const Job *job = run->entry && run->ticket ? &run->ticket->job : NULL;

            if (job && job->state == JOB_ENDED &&
                (job->status == STATUS_FAULT || job->status == STATUS_TIMEOUT))
                end_as_ticket(run, run->ticket);
        }
    }
}
