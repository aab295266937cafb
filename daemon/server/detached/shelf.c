/* The entries of all stored jobs, from when the store is opened until their results are removed. */
#include "daemon/server/detached/internal.h"

#include "daemon/error.h"
#include "daemon/list.h"

#include <inttypes.h>

#define REOPEN_MS 100
/* Beyond its grace period, a stopping daemon may take this long to let go of the store. */
#define HANDOVER_NS (5 * NS_PER_S)
#define STORE_AGAIN_MS 1000
#define REMOVE_AGAIN_MS 60000

/* ---- Chores --------------------------------------------------------------------------------- */

static void chore_work(void *data)
{
    Chore *chore = data;

    chore->work(chore, chore->shelf->store, &chore->error);
}

static void chore_done(void *data)
{
    Chore *chore = data;
    Shelf *shelf = chore->shelf;
    g_autoptr(GError) error = g_steal_pointer(&chore->error);

    shelf->chores--;
    chore->done(chore, error);
}

void chore_start(Shelf *shelf, void *chore, void (*work)(void *, Store *, GError **),
                 void (*done)(void *, const GError *))
{
    *(Chore *)chore = (Chore){shelf, work, done, NULL};
    shelf->chores++;
    store_run(shelf->store, chore_work, chore_done, chore);
}

static void answer(Request *request, const GError *error)
{
    if (request)
        request_reply(request,
                      error ? reply_new(error->code, error->message) : reply_new(STATUS_OK, NULL));
}

/* ---- Removing ------------------------------------------------------------------------------- */

typedef struct {
    Chore chore;
    Entry *entry;
    Request *request;
} Removal;

static void entry_free(void *data)
{
    Entry *entry = data;

    alarm_cancel(&entry->alarm);
    charge_refund(&entry->charge);
    g_ref_string_release(entry->job.kernel);
    g_clear_error(&entry->trouble);
    g_free(entry);
}

static void on_retention_over(void *entry)
{
    if (!((Entry *)entry)->shelf->stopping)
        entry_remove(entry, NULL);
}

static void retain(Entry *entry, int64_t least_ms)
{
    int64_t retention_ms = entry->shelf->server->config->retention_ns / NS_PER_MS;

    alarm_set(&entry->shelf->server->alarms, &entry->alarm,
              MAX(entry->job.ended_ms + retention_ms - wall_clock_ms(), least_ms),
              on_retention_over, entry);
}

static void remove_job(void *data, Store *store, GError **error)
{
    store_remove(store, ((Removal *)data)->entry->job.id, error);
}

static void on_removed(void *data, const GError *error)
{
    g_autofree Removal *removal = data;
    Entry *entry = removal->entry;

    if (error) {
        g_info("cannot remove job %" PRIu64 ": %s", entry->job.id, error->message);
        g_hash_table_insert(entry->shelf->entries, &entry->job.id, entry);
        retain(entry, REMOVE_AGAIN_MS);
    } else {
        entry_free(entry);
    }
    answer(removal->request, error);
}

void entry_remove(Entry *entry, Request *request)
{
    g_hash_table_steal(entry->shelf->entries, &entry->job.id);
    alarm_cancel(&entry->alarm);
    chore_start(entry->shelf,
                g_memdup2(&(Removal){.entry = entry, .request = request}, sizeof(Removal)),
                remove_job, on_removed);
}

/* ---- Ending --------------------------------------------------------------------------------- */

struct Ending {
    Chore chore;
    Entry *entry;
    StoredJob job; /* as it will be */
    char *result;
    GArray *parts;
    Asset *region;
    Request *request;
};

static void ending_free(Ending *ending)
{
    g_clear_pointer(&ending->region, asset_unref);
    g_array_unref(ending->parts);
    g_free(ending->result);
    g_free(ending);
}

static void charge(Entry *entry)
{
    charge_refund(&entry->charge);
    account_impose(server_account(entry->shelf->server, entry->job.uid), RESOURCE_STORED_BYTES,
                   entry->job.stored_bytes, &entry->charge);
}

static void write_ending(void *data, Store *store, GError **error)
{
    const Ending *ending = data;

    store_finish(store, &ending->job, ending->parts, error);
}

static void store_ending(Entry *entry);

static void store_again(void *data)
{
    Entry *entry = data;

    if (entry->shelf->server->phase < SERVER_CLOSING)
        store_ending(entry);
}

/* A result that the disk has no room for stays in memory, and is tried again. */
static void on_ending_stored(void *data, const GError *error)
{
    Ending *ending = data;
    Entry *entry = ending->entry;
    Shelf *shelf = entry->shelf;

    if (error) {
        if (!entry->trouble)
            g_warning("cannot store the result of job %" PRIu64 ": %s", entry->job.id,
                      error->message);
        g_clear_error(&entry->trouble);
        fail(&entry->trouble, error->code, "job %" PRIu64 "'s result is not stored yet: %s",
             entry->job.id, error->message);
        answer(g_steal_pointer(&ending->request), entry->trouble);
        if (error->code != STATUS_BUSY) {
            entry_hold(entry, g_steal_pointer(&entry->trouble));
            return;
        }
        alarm_set(&shelf->server->alarms, &entry->alarm, STORE_AGAIN_MS, store_again, entry);
    } else {
        entry->job = ending->job;
        entry->state = ENTRY_ENDED;
        g_queue_unlink(&shelf->open, &entry->link);
        g_clear_error(&entry->trouble);
        charge(entry);
        retain(entry, 0);
        answer(ending->request, NULL);
        g_clear_pointer(&entry->ending, ending_free);
    }
    entry_announce(entry);
}

static void store_ending(Entry *entry)
{
    entry->ending->job.ended_ms = wall_clock_ms();
    chore_start(entry->shelf, entry->ending, write_ending, on_ending_stored);
}

bool entry_may_end(const Entry *entry)
{
    return entry->state < ENTRY_ENDING || (entry->state == ENTRY_ENDING && entry->alarm.place);
}

/* Takes `result` and `outputs`. */
static Ending *ending_new(Entry *entry, cJSON *result, GArray *outputs)
{
    Ending *ending = g_new(Ending, 1);
    cJSON *list = cJSON_AddArrayToObject(result, "outputs");

    *ending = (Ending){.entry = entry, .job = entry->job, .parts = outputs};
    ending->job.stored_bytes = ENTRY_OVERHEAD_BYTES + entry->job.note_bytes;
    for (guint i = 0; i < outputs->len; i++) {
        const Part *part = &g_array_index(outputs, Part, i);
        cJSON *output = cJSON_CreateObject();

        json_add_uint(output, "buffer", part->number);
        json_add_uint(output, "size", part->size_bytes);
        cJSON_AddItemToArray(list, output);
        ending->job.stored_bytes += part->size_bytes;
    }
    ending->result = cJSON_PrintUnformatted(result);
    cJSON_Delete(result);

    Part part = {PART_RESULT, .size_bytes = strlen(ending->result), .memory = ending->result};
    g_array_append_val(outputs, part);
    ending->job.stored_bytes += part.size_bytes;
    return ending;
}

static void begin_ending(Entry *entry, Ending *ending)
{
    entry->shelf->held -= entry->state == ENTRY_HELD;
    entry->state = ENTRY_ENDING;
    alarm_cancel(&entry->alarm);
    g_clear_error(&entry->trouble);
    g_clear_pointer(&entry->ending, ending_free);
    entry->ending = ending;
    store_ending(entry);
}

/* Each of `warnings` ends in a line feed. */
static cJSON *result_new(Status status, const char *message, const char *log, const char *warnings,
                         const char *device, const uint64_t *stage_ns)
{
    g_auto(GStrv) lines = g_strsplit(warnings ?: "", "\n", -1);
    g_autofree char *short_message = g_strndup(message ?: "", RESULT_MAX_MESSAGE_BYTES);
    g_autofree char *short_log = g_strndup(log ?: "", RESULT_MAX_LOG_BYTES);
    cJSON *result = reply_new(status, short_message);

    cJSON_AddStringToObject(result, "log", short_log);
    cJSON_AddStringToObject(result, "device", device);

    cJSON *list = cJSON_AddArrayToObject(result, "warnings");
    for (char **line = lines; *line && **line; line++)
        cJSON_AddItemToArray(list, cJSON_CreateString(*line));

    cJSON *times = cJSON_AddArrayToObject(result, "stage_ns");
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        cJSON_AddItemToArray(times, cJSON_CreateNumber((double)stage_ns[stage]));
    return result;
}

static uint64_t age_ns(const Entry *entry)
{
    return MAX(wall_clock_ms() - entry->job.submitted_ms, 0) * (uint64_t)NS_PER_MS;
}

void entry_end(Entry *entry, Status status, const char *message, Request *request)
{
    const uint64_t stage_ns[STAGE_COUNT] = {[STAGE_QUEUE] = age_ns(entry)};
    Ending *ending = ending_new(entry, result_new(status, message, NULL, NULL, "", stage_ns),
                                g_array_new(false, false, sizeof(Part)));

    ending->request = request;
    lane_withdraw(entry, status, message);
    begin_ending(entry, ending);
}

void entry_end_as(Entry *entry, const Ticket *ticket, GArray *outputs, Asset *region)
{
    const DeviceList *devices = entry->shelf->server->devices;
    const Job *job = &ticket->job;
    uint64_t stage_ns[STAGE_COUNT], ticket_ns = 0;

    /* Its time in the store was time in the queue. */
    ticket_stages(ticket, stage_ns);
    for (int stage = 0; stage < STAGE_COUNT; stage++)
        ticket_ns += stage_ns[stage];
    stage_ns[STAGE_QUEUE] += MAX(age_ns(entry), ticket_ns) - ticket_ns;

    cJSON *result =
        result_new(job->status, job->message, job->log, job->warnings,
                   job->device >= 0 ? devices->devices[job->device].uuid : "", stage_ns);
    Ending *ending = ending_new(entry, result, outputs);
    ending->region = region;
    begin_ending(entry, ending);
}

/* ---- Adding --------------------------------------------------------------------------------- */

void entry_hold(Entry *entry, GError *why)
{
    g_prefix_error(&why, "job %" PRIu64 " is held in the store: ", entry->job.id);
    g_message("%s", why->message);
    g_clear_pointer(&entry->ending, ending_free);
    entry->state = ENTRY_HELD;
    entry->trouble = why;
    entry->shelf->held++;
    entry_announce(entry);
}

Entry *shelf_find(const Shelf *shelf, uint64_t id)
{
    return g_hash_table_lookup(shelf->entries, &id);
}

void shelf_add(Shelf *shelf, const StoredJob *job)
{
    Entry *entry = g_new(Entry, 1);

    *entry = (Entry){.job = *job, .shelf = shelf, .state = ENTRY_ENDED};
    g_ref_string_acquire(job->kernel);
    g_hash_table_insert(shelf->entries, &entry->job.id, entry);
    charge(entry);
    if (job->ended_ms) {
        retain(entry, 0);
    } else {
        list_append(&shelf->open, &entry->link, entry);
        lane_add(entry);
    }
}

/* ---- Opening -------------------------------------------------------------------------------- */

typedef struct {
    Chore chore;
    bool create;
    StoreOpening found;
    Request *request;
    RequestHandler handle;
} Opening;

static void open_store(void *data, Store *store, GError **error)
{
    Opening *opening = data;

    store_open(store, opening->create, &opening->found, error);
}

static void reopen(void *shelf);

static void adopt(Shelf *shelf, const StoreOpening *found, const GError *error)
{
    Server *server = shelf->server;
    g_autoptr(GArray) jobs = found->jobs;

    if (error && g_strcmp0(shelf->trouble, error->message) != 0)
        g_warning("detached jobs are unavailable: %s", error->message);
    g_free(shelf->trouble);
    shelf->trouble = error ? g_strdup(error->message) : NULL;
    shelf->is_open = found->is_open;
    server->last_job_id = MAX(server->last_job_id, found->last_id);
    for (guint i = 0; jobs && i < jobs->len; i++)
        shelf_add(shelf, &g_array_index(jobs, StoredJob, i));

    /* The other daemon may be this one's predecessor, on its way out. */
    if (found->is_taken && !shelf->stopping &&
        clock_now_ns() - server->started_ns - HANDOVER_NS < server->config->grace_ns)
        alarm_set(&shelf->server->alarms, &shelf->reopening, REOPEN_MS, reopen, shelf);
}

static void on_opened(void *data, const GError *error)
{
    g_autofree Opening *opening = data;
    g_autoptr(GError) refusal = NULL;

    adopt(opening->chore.shelf, &opening->found, error);
    if (opening->request && (error || !opening->handle(opening->request, &refusal)))
        answer(opening->request, error ?: refusal);
}

static void reopen(void *shelf)
{
    chore_start(shelf, g_new0(Opening, 1), open_store, on_opened);
}

bool shelf_open_for(Request *request, bool create, RequestHandler handle, GError **error)
{
    Shelf *shelf = request->connection->server->shelf;
    Opening opening = {.create = create, .request = request, .handle = handle};

    if (shelf->is_open)
        return handle(request, error);
    if (shelf->stopping)
        return fail(error, STATUS_BUSY, "the daemon is stopping");
    chore_start(shelf, g_memdup2(&opening, sizeof opening), open_store, on_opened);
    return true;
}

/* ---- Starting and ending -------------------------------------------------------------------- */

void detached_start(Server *server)
{
    Shelf *shelf = server->shelf = g_new(Shelf, 1);
    g_autoptr(GError) error = NULL;
    StoreOpening found = {0};

    *shelf =
        (Shelf){.server = server,
                .store = store_new(server->config->state_dir, server->errands),
                .entries = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, entry_free)};
    store_open(shelf->store, false, &found, &error);
    adopt(shelf, &found, error);
}

void detached_stop(Server *server, bool running_too)
{
    server->shelf->stopping = true;
    alarm_cancel(&server->shelf->reopening);
    lanes_stop(server->shelf, running_too);
}

void detached_collapse(Server *server)
{
    lanes_collapse(server->shelf);
    store_free(server->shelf->store);
}

size_t detached_unfinished(const Server *server)
{
    return server->shelf->open.length - server->shelf->held + server->shelf->submitting;
}

bool detached_is_quiet(const Server *server)
{
    return server->shelf->runs == 0 && server->shelf->chores == 0;
}

void detached_free(Server *server)
{
    Shelf *shelf = server->shelf;
    Entry *entry;

    g_assert(detached_is_quiet(server) && shelf->lanes.length == 0);
    list_for_each(entry, &shelf->open)
        g_clear_pointer(&entry->ending, ending_free);
    g_hash_table_unref(shelf->entries);
    store_free(shelf->store);
    g_free(shelf->trouble);
    g_clear_pointer(&server->shelf, g_free);
}
