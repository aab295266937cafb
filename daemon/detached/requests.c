#include "daemon/detached/requests.h"

#include "daemon/admission/handles.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/detached/ending.h"
#include "daemon/detached/feeder.h"
#include "daemon/detached/results.h"
#include "daemon/detached/run.h"

#include <inttypes.h>

static Entry *find_entry(DetachedTable *table, const Request *request, GError **error)
{
    const Client *asker = request->client;
    uint64_t id = 0;

    if (!request_require(request, "job", error) || !request_uint(request, "job", &id, error))
        return NULL;

    Entry *entry = table_find(table, id);
    if (entry && client_may_see(asker, entry->job.uid))
        return entry;
    fail(error, asker->is_admin ? STATUS_INVALID : STATUS_DENIED,
         "there is no detached job %" PRIu64 "%s; results are kept for %" PRId64
         " s (daemon.retention)",
         id, asker->is_admin ? "" : " of this user's",
         (int64_t)(asker->admission->config->retention_ns / NS_PER_S));
    return NULL;
}

static Entry *find_ended(DetachedTable *table, const Request *request, GError **error)
{
    Entry *entry = find_entry(table, request, error);

    if (!entry || entry->state == ENTRY_ENDED)
        return entry;
    fail(error, STATUS_INVALID, "job %" PRIu64 " has not ended", entry->job.id);
    return NULL;
}

static bool fetch(DetachedTable *table, Request *request, GError **error)
{
    uint64_t buffer = 0, id = 0, offset = 0, size_bytes = 0;
    const Entry *entry = find_ended(table, request, error);
    Asset *region;

    if (!entry || !request_require(request, "buffer", error) ||
        !request_require(request, "region", error) || !request_require(request, "size", error) ||
        !request_uint(request, "buffer", &buffer, error) ||
        !request_uint(request, "region", &id, error) ||
        !request_uint(request, "offset", &offset, error) ||
        !request_uint(request, "size", &size_bytes, error) ||
        !(region = region_find(request->client, id, offset, size_bytes, error)))
        return false;

    entry_fetch(entry, request, buffer, region, offset, size_bytes);
    return true;
}

bool detached_fetch(DetachedTable *table, Request *request, GError **error)
{
    return detached_open_for(table, request, false, fetch, error);
}

static bool describe_outputs(DetachedTable *table, Request *request, GError **error)
{
    const Entry *entry = find_entry(table, request, error);

    if (entry)
        entry_describe(entry, request);
    return entry != NULL;
}

bool detached_outputs(DetachedTable *table, Request *request, GError **error)
{
    return detached_open_for(table, request, false, describe_outputs, error);
}

static bool await_end(DetachedTable *table, Request *request, GError **error)
{
    Entry *entry = find_entry(table, request, error);
    uint64_t timeout_ms = UINT64_MAX;

    if (!entry || !request_uint(request, "timeout_ms", &timeout_ms, error))
        return false;
    if (request->client->closing)
        return fail(error, STATUS_CANCELLED, "the connection is closing");

    entry_await(entry, request, timeout_ms);
    return true;
}

bool detached_wait(DetachedTable *table, Request *request, GError **error)
{
    return detached_open_for(table, request, false, await_end, error);
}

static Entry *find_by_key(DetachedTable *table, const Request *request, GError **error)
{
    const char *key = "";

    if (!request_require(request, "key", error) || !request_string(request, "key", &key, error))
        return NULL;

    Entry *entry = table_find_by_key(table, client_account(request->client)->uid, key);
    if (!entry)
        fail(error, STATUS_INVALID, "this user has no detached job with the key \"%.256s\"", key);
    return entry;
}

static bool identify(DetachedTable *table, Request *request, GError **error)
{
    bool has_id = json_get(request->message, "job") != NULL;

    if (has_id && json_get(request->message, "key"))
        return fail(error, STATUS_INVALID, "give \"job\" or \"key\", not both");

    const Entry *entry =
        has_id ? find_entry(table, request, error) : find_by_key(table, request, error);
    if (!entry)
        return false;

    cJSON *reply = reply_new(STATUS_OK, NULL);
    json_add_uint(reply, "job", entry->job.id);
    json_add_uint(reply, "submitted_ms", entry->job.submitted_ms);
    request_reply(request, reply);
    return true;
}

bool detached_find(DetachedTable *table, Request *request, GError **error)
{
    return detached_open_for(table, request, false, identify, error);
}

void detached_abandon(DetachedTable *table, const Client *client)
{
    waiters_abandon(table, client);
}

/* ---- Cancelling and forgetting -------------------------------------------------------------- */

bool detached_cancel(DetachedTable *table, Request *request, uint64_t id)
{
    const Client *asker = request->client;
    Entry *entry = table_find(table, id);

    if (!entry || !client_may_see(asker, entry->job.uid) || !entry_may_end(entry))
        return false;

    g_autofree char *message =
        g_strdup_printf("the job was cancelled by uid %u", client_account(asker)->uid);
    request_log_job_action(request, "cancelling", id, entry->job.uid);
    feeder_end(entry, STATUS_CANCELLED, message, request);
    return true;
}

size_t detached_cancel_user(DetachedTable *table, uid_t uid, const char *message)
{
    size_t count = 0;
    Entry *entry;

    list_for_each(entry, &table->open) {
        if (entry->job.uid != uid || entry->state >= ENTRY_ENDING)
            continue;
        feeder_end(entry, STATUS_CANCELLED, message, NULL);
        count++;
    }
    return count;
}

static bool forget(DetachedTable *table, Request *request, GError **error)
{
    Entry *entry = find_ended(table, request, error);

    if (!entry)
        return false;
    if (entry->needed_by > 0)
        return fail(error, STATUS_BUSY,
                    "job %" PRIu64 " is kept until the jobs that run after it have ended",
                    entry->job.id);
    request_log_job_action(request, "forgetting", entry->job.id, entry->job.uid);
    entry_remove(entry, request);
    return true;
}

bool detached_forget(DetachedTable *table, Request *request, GError **error)
{
    return detached_open_for(table, request, false, forget, error);
}

/* ---- Reports -------------------------------------------------------------------------------- */

/* Those that can run whatever this one can. */
static GpuMask gpus_like(const DeviceList *list, unsigned gpu)
{
    GpuMask gpus = 0;

    for (unsigned i = 0; i < list->count; i++) {
        if (list->devices[i].sm == list->devices[gpu].sm &&
            list->devices[i].memory_bytes >= list->devices[gpu].memory_bytes)
            gpus |= gpu_bit(i);
    }
    return gpus;
}

bool detached_has_jobs_for(const DetachedTable *table, unsigned gpu)
{
    const Admission *admission = table->admission;
    const char *uuid = admission_device_uuid(admission, (int)gpu);
    GpuMask open = admission_open_gpus(admission), alike = gpus_like(admission->devices, gpu);
    const Entry *entry;

    list_for_each(entry, &table->open) {
        const char *pin = entry->job.device;
        GpuMask healthy = (entry->job.gpus ?: alike) & ~admission->sick_gpus;
        bool has_no_other = (healthy & gpu_bit(gpu)) && !(healthy & open);

        if (entry->state < ENTRY_HELD && (*pin ? g_str_equal(pin, uuid) : has_no_other))
            return true;
    }
    return false;
}

static bool has_healthy_gpu(const Entry *entry)
{
    const Admission *admission = entry->table->admission;
    const char *pin = entry->job.device;

    for (unsigned gpu = 0; gpu < admission->devices->count; gpu++) {
        bool may_use = !*pin || g_str_equal(pin, admission_device_uuid(admission, (int)gpu));

        if (may_use && !(admission->sick_gpus & gpu_bit(gpu)))
            return true;
    }
    return false;
}

static char *reason_of(const Entry *entry)
{
    if (entry->trouble)
        return g_strdup(entry->trouble->message);
    if (entry->state >= ENTRY_ENDING || entry_running_on(entry))
        return g_strdup("");
    if (entry->blocker)
        return g_strdup_printf("it runs after job %" PRIu64, entry->blocker);
    if (entry->table->admission->paused)
        return g_strdup("the daemon is paused");
    if (!has_healthy_gpu(entry))
        return g_strdup("every GPU that it may use is set aside");

    unsigned gpu;
    if (*entry->job.device &&
        admission_find_device(entry->table->admission, entry->job.device, &gpu, NULL))
        return g_strdup_printf("it waits for its turn, or for memory, on GPU %u", gpu);
    return g_strdup("it waits for its turn");
}

static const char *state_name(const Entry *entry)
{
    if (entry->state == ENTRY_ENDED)
        return "ended";
    if (entry->state == ENTRY_HELD)
        return "held";
    if (entry->state == ENTRY_ENDING)
        return "storing";
    return entry_running_on(entry) ? "running" : "queued";
}

static cJSON *describe(const Entry *entry)
{
    const char *device = entry_running_on(entry);
    g_autofree char *reason = reason_of(entry);
    cJSON *object = cJSON_CreateObject();

    json_add_uint(object, "job", entry->job.id);
    json_add_uint(object, "uid", entry->job.uid);
    cJSON_AddStringToObject(object, "state", state_name(entry));
    cJSON_AddStringToObject(object, "kernel", entry->job.kernel);
    cJSON_AddNumberToObject(object, "priority", entry->job.priority);
    json_add_uint(object, "age_ms", MAX(wall_clock_ms() - entry->job.submitted_ms, 0));
    cJSON_AddStringToObject(object, "device", device ?: "");
    cJSON_AddBoolToObject(object, "detached", true);
    cJSON_AddStringToObject(object, "reason", reason);
    if (entry->job.key)
        cJSON_AddStringToObject(object, "key", entry->job.key);
    if (entry->state == ENTRY_ENDED)
        cJSON_AddStringToObject(object, "status", status_name(entry->job.status));
    return object;
}

size_t detached_list(const DetachedTable *table, const Client *asker, size_t most_jobs, cJSON *jobs)
{
    const Entry *entry;
    size_t count = 0;

    list_for_each(entry, &table->open) {
        if (client_may_see(asker, entry->job.uid) && count++ < most_jobs)
            cJSON_AddItemToArray(jobs, describe(entry));
    }
    return count - MIN(count, most_jobs);
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = (*(Entry *const *)a)->job.id, second = (*(Entry *const *)b)->job.id;

    return (first > second) - (first < second);
}

size_t detached_list_ended(const DetachedTable *table, const Client *asker, size_t most_jobs,
                           cJSON *jobs)
{
    g_autoptr(GPtrArray) ended = g_ptr_array_new();
    GHashTableIter iter;
    void *value;

    g_hash_table_iter_init(&iter, table->entries);
    while (g_hash_table_iter_next(&iter, NULL, &value)) {
        const Entry *entry = value;

        if (entry->state == ENTRY_ENDED && client_may_see(asker, entry->job.uid))
            g_ptr_array_add(ended, value);
    }
    g_ptr_array_sort(ended, compare_ids);

    size_t omitted = ended->len - MIN(ended->len, most_jobs);
    for (size_t i = omitted; i < ended->len; i++)
        cJSON_AddItemToArray(jobs, describe(ended->pdata[i]));
    return omitted;
}

void detached_report(const DetachedTable *table, cJSON *reply)
{
    cJSON *store = cJSON_AddObjectToObject(reply, "store");

    json_add_uint(store, "unfinished", table->open.length);
    json_add_uint(store, "held", table->held);
    json_add_uint(store, "results", g_hash_table_size(table->entries) - table->open.length);
    json_add_uint(store, "stored_bytes", table->admission->machine.used[RESOURCE_STORED_BYTES]);
    cJSON_AddStringToObject(store, "error", table->trouble ?: "");
}
