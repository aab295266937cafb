/* What clients ask about stored jobs. Another user's job is answered like one that does not exist.
 */
#include "daemon/server/detached/internal.h"

#include "daemon/error.h"
#include "daemon/list.h"
#include "daemon/server/holdings.h"

#include <inttypes.h>

static bool may_see(const Connection *asker, const Entry *entry)
{
    return asker->is_admin || entry->job.uid == connection_account(asker)->uid;
}

static Entry *find_entry(const Request *request, GError **error)
{
    const Connection *asker = request->connection;
    uint64_t id = 0;

    if (!request_require(request, "job", error) || !request_uint(request, "job", &id, error))
        return NULL;

    Entry *entry = shelf_find(asker->server->shelf, id);
    if (entry && may_see(asker, entry))
        return entry;
    fail(error, asker->is_admin ? STATUS_INVALID : STATUS_DENIED,
         "there is no detached job %" PRIu64 "%s; results are kept for %" PRId64
         " s (daemon.retention)",
         id, asker->is_admin ? "" : " of this user's",
         (int64_t)(asker->server->config->retention_ns / NS_PER_S));
    return NULL;
}

static Entry *find_ended(const Request *request, GError **error)
{
    Entry *entry = find_entry(request, error);

    if (!entry || entry->state == ENTRY_ENDED)
        return entry;
    fail(error, STATUS_INVALID, "job %" PRIu64 " has not ended", entry->job.id);
    return NULL;
}

/* ---- Results and outputs -------------------------------------------------------------------- */

typedef struct {
    Chore chore;
    Request *request;
    StoredJob job;
    cJSON *reply;
    Part output; /* to be fetched, if there is a region */
    Asset *region;
} Reading;

static cJSON *read_result(Store *store, uint64_t id, GError **error)
{
    size_t size_bytes;
    g_autofree char *text = store_read_whole(store, id, PART_RESULT, &size_bytes, error);
    cJSON *result = text ? cJSON_Parse(text) : NULL;

    if (text && !result)
        fail(error, STATUS_INTERRUPTED, "the store is damaged: job %" PRIu64 " has no result", id);
    return result;
}

static void read_reply(void *data, Store *store, GError **error)
{
    Reading *reading = data;
    const StoredJob *job = &reading->job;
    cJSON *result = read_result(store, job->id, error);
    size_t size_bytes;
    g_autofree char *note =
        result ? store_read_whole(store, job->id, PART_NOTE, &size_bytes, error) : NULL;

    cJSON_AddItemToObject(reading->reply, "result", result);
    cJSON_AddStringToObject(reading->reply, "note", note ?: "");
    json_add_uint(reading->reply, "uid", job->uid);
    cJSON_AddBoolToObject(reading->reply, "simulated", job->simulated);
}

static void read_output(void *data, Store *store, GError **error)
{
    const Reading *reading = data;
    const Part *wanted = &reading->output;
    cJSON *result = read_result(store, reading->job.id, error);
    uint64_t size_bytes = 0;
    const cJSON *output;

    cJSON_ArrayForEach(output, json_get(result, "outputs")) {
        if (json_uint(output, "buffer", UINT64_MAX) == wanted->number)
            size_bytes = json_uint(output, "size", 0);
    }
    if (result && size_bytes != wanted->size_bytes)
        fail(error, STATUS_INVALID,
             "job %" PRIu64 " has %" PRIu64 " bytes of output in buffer %u, not %" PRIu64,
             reading->job.id, size_bytes, wanted->number, wanted->size_bytes);
    else if (result)
        store_read(store, reading->job.id, wanted, error);
    cJSON_Delete(result);
}

static void on_read(void *data, const GError *error)
{
    g_autofree Reading *reading = data;

    g_clear_pointer(&reading->region, asset_unref);
    if (error)
        cJSON_Delete(reading->reply);
    request_reply(reading->request,
                  error ? reply_new(error->code, error->message) : reading->reply);
}

static Reading *reading_new(Request *request, const Entry *entry)
{
    Reading reading = {.request = request, .job = entry->job, .reply = reply_new(STATUS_OK, NULL)};

    return g_memdup2(&reading, sizeof reading);
}

static bool fetch(Request *request, GError **error)
{
    uint64_t buffer = 0, id = 0, offset = 0, size_bytes = 0;
    const Entry *entry = find_ended(request, error);
    Asset *region;

    if (!entry || !request_require(request, "buffer", error) ||
        !request_require(request, "region", error) || !request_require(request, "size", error) ||
        !request_uint(request, "buffer", &buffer, error) ||
        !request_uint(request, "region", &id, error) ||
        !request_uint(request, "offset", &offset, error) ||
        !request_uint(request, "size", &size_bytes, error) ||
        !(region = region_find(request->connection, id, offset, size_bytes, error)))
        return false;

    Reading *reading = reading_new(request, entry);
    reading->output =
        (Part){PART_OUTPUT, MIN(buffer, UINT32_MAX), size_bytes, NULL, region->fd, offset};
    reading->region = asset_ref(region);
    chore_start(entry->shelf, reading, read_output, on_read);
    return true;
}

bool detached_fetch(Request *request, GError **error)
{
    return shelf_open_for(request, false, fetch, error);
}

/* ---- Waiting -------------------------------------------------------------------------------- */

typedef struct {
    GList link, shelf_link;
    Request *request;
    Entry *entry;
    Alarm timeout;
} Waiter;

static Request *waiter_free(Waiter *waiter)
{
    Request *request = waiter->request;

    g_queue_unlink(&waiter->entry->waiters, &waiter->link);
    g_queue_unlink(&waiter->entry->shelf->waiters, &waiter->shelf_link);
    alarm_cancel(&waiter->timeout);
    g_free(waiter);
    return request;
}

void entry_announce(Entry *entry)
{
    while (entry->waiters.length > 0) {
        Request *request = waiter_free(list_first(&entry->waiters));

        if (entry->state == ENTRY_ENDED)
            chore_start(entry->shelf, reading_new(request, entry), read_reply, on_read);
        else
            request_reply(request, reply_new(entry->trouble->code, entry->trouble->message));
    }
}

static void on_timeout(void *waiter)
{
    request_reply(waiter_free(waiter), reply_new(STATUS_OK, NULL));
}

static bool await_end(Request *request, GError **error)
{
    Entry *entry = find_entry(request, error);
    uint64_t timeout_ms = UINT64_MAX;

    if (!entry || !request_uint(request, "timeout_ms", &timeout_ms, error))
        return false;
    if (request->connection->closing)
        return fail(error, STATUS_CANCELLED, "the connection is closing");

    Waiter *waiter = g_new(Waiter, 1);
    *waiter = (Waiter){.request = request, .entry = entry};
    list_append(&entry->waiters, &waiter->link, waiter);
    list_append(&entry->shelf->waiters, &waiter->shelf_link, waiter);
    if (entry->state == ENTRY_ENDED || entry->trouble)
        entry_announce(entry);
    else if (timeout_ms != UINT64_MAX)
        alarm_set(&entry->shelf->server->alarms, &waiter->timeout, (int64_t)timeout_ms, on_timeout,
                  waiter);
    return true;
}

bool detached_wait(Request *request, GError **error)
{
    return shelf_open_for(request, false, await_end, error);
}

void detached_abandon(Connection *connection)
{
    Waiter *waiter;

    list_for_each(waiter, &connection->server->shelf->waiters) {
        if (waiter->request->connection == connection)
            request_reply(waiter_free(waiter),
                          reply_new(STATUS_DISCONNECTED,
                                    "the daemon is stopping; the job stays in its store"));
    }
}

/* ---- Cancelling and forgetting -------------------------------------------------------------- */

bool detached_cancel(Request *request, uint64_t id)
{
    const Connection *asker = request->connection;
    Entry *entry = shelf_find(asker->server->shelf, id);

    if (!entry || !may_see(asker, entry) || !entry_may_end(entry))
        return false;

    g_autofree char *message =
        g_strdup_printf("the job was cancelled by uid %u", connection_account(asker)->uid);
    entry_end(entry, STATUS_CANCELLED, message, request);
    return true;
}

static bool forget(Request *request, GError **error)
{
    Entry *entry = find_ended(request, error);

    if (entry)
        entry_remove(entry, request);
    return entry != NULL;
}

bool detached_forget(Request *request, GError **error)
{
    return shelf_open_for(request, false, forget, error);
}

/* ---- Reports -------------------------------------------------------------------------------- */

static cJSON *describe(const Entry *entry)
{
    const char *device = lane_running_on(entry);
    cJSON *object = cJSON_CreateObject();

    json_add_uint(object, "job", entry->job.id);
    json_add_uint(object, "uid", entry->job.uid);
    cJSON_AddStringToObject(object, "state",
                            entry->state == ENTRY_HELD     ? "held"
                            : entry->state == ENTRY_ENDING ? "storing"
                            : device                       ? "running"
                                                           : "queued");
    cJSON_AddStringToObject(object, "kernel", entry->job.kernel);
    cJSON_AddNumberToObject(object, "priority", entry->job.priority);
    json_add_uint(object, "age_ms", MAX(wall_clock_ms() - entry->job.submitted_ms, 0));
    cJSON_AddStringToObject(object, "device", device ?: "");
    cJSON_AddBoolToObject(object, "detached", true);
    return object;
}

size_t detached_list(const Connection *asker, size_t most_jobs, cJSON *jobs)
{
    const Entry *entry;
    size_t count = 0;

    list_for_each(entry, &asker->server->shelf->open) {
        if (may_see(asker, entry) && count++ < most_jobs)
            cJSON_AddItemToArray(jobs, describe(entry));
    }
    return count - MIN(count, most_jobs);
}

void detached_report(const Server *server, cJSON *reply)
{
    const Shelf *shelf = server->shelf;
    cJSON *store = cJSON_AddObjectToObject(reply, "store");

    json_add_uint(store, "unfinished", shelf->open.length);
    json_add_uint(store, "held", shelf->held);
    json_add_uint(store, "results", g_hash_table_size(shelf->entries) - shelf->open.length);
    json_add_uint(store, "stored_bytes", server->machine.used[RESOURCE_STORED_BYTES]);
    cJSON_AddStringToObject(store, "error", shelf->trouble ?: "");
}
