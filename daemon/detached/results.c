#include "daemon/detached/results.h"

#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/detached/outputs.h"

#include <inttypes.h>

/* ---- Results and outputs -------------------------------------------------------------------- */

typedef struct {
    StoreTask task;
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
    uint64_t size_bytes = outputs_size(json_get(result, "outputs"), wanted->number);

    if (result && size_bytes != wanted->size_bytes)
        fail(error, STATUS_INVALID,
             "job %" PRIu64 " has %" PRIu64 " bytes of output in buffer %u, not %" PRIu64,
             reading->job.id, size_bytes, wanted->number, wanted->size_bytes);
    else if (result)
        store_read(store, reading->job.id, wanted, error);
    cJSON_Delete(result);
}

static void read_description(void *data, Store *store, GError **error)
{
    Reading *reading = data;
    cJSON *outputs = outputs_describe(store, reading->job.id, error);
    size_t size_bytes;
    g_autofree char *note =
        *error ? NULL : store_read_whole(store, reading->job.id, PART_NOTE, &size_bytes, error);

    cJSON_AddItemToObject(reading->reply, "outputs", outputs ?: cJSON_CreateArray());
    cJSON_AddStringToObject(reading->reply, "note", note ?: "");
    json_add_uint(reading->reply, "uid", reading->job.uid);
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

void entry_describe(const Entry *entry, Request *request)
{
    store_task_start(entry->table, reading_new(request, entry), read_description, on_read);
}

void entry_fetch(const Entry *entry, Request *request, uint64_t buffer, Asset *region,
                 uint64_t offset, uint64_t size_bytes)
{
    Reading *reading = reading_new(request, entry);
    reading->output =
        (Part){PART_OUTPUT, MIN(buffer, UINT32_MAX), size_bytes, NULL, region->fd, offset};
    reading->region = asset_ref(region);
    store_task_start(entry->table, reading, read_output, on_read);
}

/* ---- Waiting -------------------------------------------------------------------------------- */

typedef struct {
    GList link, table_link;
    Request *request;
    Entry *entry;
    Timer timeout;
} Waiter;

static Request *waiter_free(Waiter *waiter)
{
    Request *request = waiter->request;

    g_queue_unlink(&waiter->entry->waiters, &waiter->link);
    g_queue_unlink(&waiter->entry->table->waiters, &waiter->table_link);
    timer_cancel(&waiter->timeout);
    g_free(waiter);
    return request;
}

void entry_announce(Entry *entry)
{
    while (entry->waiters.length > 0) {
        Request *request = waiter_free(list_first(&entry->waiters));

        if (entry->state == ENTRY_ENDED)
            store_task_start(entry->table, reading_new(request, entry), read_reply, on_read);
        else
            request_reply(request, reply_new(entry->trouble->code, entry->trouble->message));
    }
}

static void on_timeout(void *waiter)
{
    request_reply(waiter_free(waiter), reply_new(STATUS_OK, NULL));
}

void entry_await(Entry *entry, Request *request, uint64_t timeout_ms)
{
    Waiter *waiter = g_new(Waiter, 1);
    *waiter = (Waiter){.request = request, .entry = entry};
    list_append(&entry->waiters, &waiter->link, waiter);
    list_append(&entry->table->waiters, &waiter->table_link, waiter);
    if (entry->state == ENTRY_ENDED || entry->trouble)
        entry_announce(entry);
    else if (timeout_ms != UINT64_MAX)
        timer_set(entry->table->admission->timers, &waiter->timeout, (int64_t)timeout_ms,
                  on_timeout, waiter);
}

void waiters_abandon(DetachedTable *table, const Client *client)
{
    Waiter *waiter;

    list_for_each(waiter, &table->waiters) {
        if (waiter->request->client == client)
            request_reply(waiter_free(waiter),
                          reply_new(STATUS_DISCONNECTED,
                                    "the daemon is stopping; the job stays in its store"));
    }
}
