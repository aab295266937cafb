/* Detached jobs, and the results fetched for them. They are control messages, with their bytes in
 * this client's regions. Any thread calls it. */
#include "client/lib/job/callbacks.h"
#include "client/lib/job/encode.h"
#include "client/lib/job/location.h"
#include "client/lib/job/staging.h"
#include "client/lib/transport/call.h"
#include "client/lib/transport/copy.h"
#include "client/lib/transport/lock.h"
#include "client/lib/transport/memory.h"
#include "client/lib/transport/registry.h"
#include "protocol/text.h"

#include <stdlib.h>
#include <string.h>

struct gpuq_result {
    gpuq_client *client;
    uint64_t id;
    cJSON *reply;
    gpuq_location *location;
};

static void add_range(cJSON *message, const Block *block, size_t offset, size_t size_bytes)
{
    json_add_uint(message, "region", block->region->id);
    json_add_uint(message, "offset", block_offset(block) + offset);
    json_add_uint(message, "size", size_bytes);
}

/* ---- Submitting ----------------------------------------------------------------------------- */

static gpuq_status add_dependency(gpuq_job *job, StoredDependency dependency)
{
    if (job_check_idle(job))
        return GPUQ_INVALID;
    if (!array_reserve(&job->after_stored, job->after_stored.count + 1))
        return job_remember(job, error_no_memory());
    job->after_stored.items[job->after_stored.count++] = dependency;
    return GPUQ_OK;
}

gpuq_status gpuq_job_after_detached(gpuq_job *job, uint64_t id)
{
    return add_dependency(job, (StoredDependency){.id = id});
}

gpuq_status gpuq_buffer_from_detached(gpuq_buffer *buffer, uint64_t id, unsigned buffer_index)
{
    if (!buffer)
        return error_set(GPUQ_INVALID, "the buffer is NULL");
    return add_dependency(buffer->job, (StoredDependency){id, buffer, buffer_index});
}

/* False for want of memory, since a job must never be stored without one of them. */
static bool add_dependencies(cJSON *message, const gpuq_job *job)
{
    cJSON *list = job->after_stored.count ? cJSON_AddArrayToObject(message, "after") : NULL;

    for (uint32_t i = 0; i < job->after_stored.count; i++) {
        const StoredDependency *each = &job->after_stored.items[i];
        cJSON *item = each->buffer ? cJSON_CreateObject() : cJSON_CreateNumber((double)each->id);

        if (!cJSON_AddItemToArray(list, item)) {
            cJSON_Delete(item);
            return false;
        }
        if (!each->buffer)
            continue;
        json_add_uint(item, "job", each->id);
        json_add_uint(item, "output", each->output);
        json_add_uint(item, "buffer", each->buffer->index);
    }
    return true;
}

static gpuq_status send_record(gpuq_job *job, const Block *record, const char *key,
                               const char *note, uint64_t *id)
{
    cJSON *message = message_new("submit"), *reply = NULL;

    if ((key && !cJSON_AddStringToObject(message, "key", key)) ||
        (note && !cJSON_AddStringToObject(message, "note", note)) ||
        !add_dependencies(message, job)) {
        cJSON_Delete(message);
        return error_no_memory();
    }
    job_stage_inputs(job);
    job_encode(job, (Record *)block_data(record));
    add_range(message, record, 0, job->head.size_bytes);

    gpuq_status status = client_call(job->client, message, -1, &reply);
    *id = json_uint(reply, "job", 0);
    cJSON_Delete(reply);
    return status;
}

static bool is_text(const char *text)
{
    return !text || text_is_utf8(text, strlen(text));
}

static bool has_cuda_ends(const gpuq_job *job)
{
    for (uint32_t i = 0; i < job->buffers.count; i++) {
        if (job->buffers.items[i]->cuda.device)
            return true;
    }
    return false;
}

gpuq_status gpuq_detach(gpuq_job *job, const char *key, const char *note, uint64_t *id)
{
    if (job_check_idle(job))
        return GPUQ_INVALID;
    if (!id)
        return error_set(GPUQ_INVALID, "there is nowhere to return the job's id");
    *id = 0;
    if (!is_text(key) || !is_text(note))
        return error_set(GPUQ_INVALID, "the %s is not UTF-8", is_text(key) ? "note" : "key");

    if (job->after.count > 0)
        return error_set(GPUQ_INVALID, "a detached job can run only after other detached jobs");
    if (has_cuda_ends(job))
        return error_set(GPUQ_INVALID, "a detached job cannot use this process's CUDA memory");
    if (job->expects || job->judged || job->head.repeats > 0)
        return error_set(
            GPUQ_INVALID,
            "a detached job cannot be timed, or compared with expected values, or judged");

    gpuq_client *client = job->client;
    gpuq_status status = job_measure(job);
    Block *record = NULL;
    if (status != GPUQ_OK)
        return status;

    client_lock(client);
    status = job_pin_memory(job) ?: memory_alloc(client, job->head.size_bytes, &record);
    if (status == GPUQ_OK && job->staged_bytes)
        status = memory_alloc(client, job->staged_bytes, &job->staging);
    client_unlock(client);

    if (status == GPUQ_OK && record)
        status = send_record(job, record, key, note, id);

    client_lock(client);
    job_unpin_memory(job);
    if (record)
        memory_unref(&client->memory, record);
    client_unlock(client);
    return status;
}

gpuq_buffer *gpuq_job_find_output(const gpuq_job *job, const void *destination)
{
    for (uint32_t i = 0; job && i < job->buffers.count; i++) {
        const HostRange *range = &job->buffers.items[i]->destination;

        if (range->size_bytes > 0 && range->host == destination)
            return job->buffers.items[i];
    }
    error_set(GPUQ_INVALID, "none of the job's buffers goes to that memory");
    return NULL;
}

unsigned gpuq_buffer_index(const gpuq_buffer *buffer)
{
    return buffer ? buffer->index : 0;
}

/* ---- Asking about one ----------------------------------------------------------------------- */

static cJSON *message_about(const char *op, uint64_t id)
{
    cJSON *message = message_new(op);

    json_add_uint(message, "job", id);
    return message;
}

static gpuq_location *location_in(const cJSON *reply)
{
    Location location;

    if (!location_from_json(&location, json_get(json_get(reply, "result"), "location")))
        return NULL;
    return location_new(&location);
}

gpuq_status gpuq_detached_wait(gpuq_client *client, uint64_t id, int64_t timeout_ms,
                               gpuq_result **result)
{
    cJSON *reply = NULL;

    if (!result)
        return error_set(GPUQ_INVALID, "there is nowhere to return the result");
    *result = NULL;
    if (client_check(client) || (timeout_ms && client_check_may_wait(client, "gpuq_detached_wait")))
        return GPUQ_INVALID;

    cJSON *message = message_about("wait", id);
    if (timeout_ms >= 0 && (uint64_t)timeout_ms <= JSON_MAX_INTEGER)
        json_add_uint(message, "timeout_ms", timeout_ms);

    gpuq_status status = client_call(client, message, -1, &reply);
    if (status == GPUQ_OK && !json_get(reply, "result"))
        status = error_set(GPUQ_PENDING, "the job has not ended");
    else if (status == GPUQ_OK && !(*result = malloc(sizeof **result)))
        status = error_no_memory();

    if (*result)
        **result = (gpuq_result){client_ref(client), id, reply, location_in(reply)};
    else
        cJSON_Delete(reply);
    return status;
}

gpuq_status gpuq_detached_find(gpuq_client *client, const char *key, uint64_t *id)
{
    cJSON *reply = NULL;

    if (client_check(client))
        return GPUQ_INVALID;
    if (!key || !id || !is_text(key))
        return error_set(GPUQ_INVALID, "a key in UTF-8 is needed, and somewhere to return the id");

    cJSON *message = message_new("find");
    cJSON_AddStringToObject(message, "key", key);

    gpuq_status status = client_call(client, message, -1, &reply);
    *id = json_uint(reply, "job", 0);
    cJSON_Delete(reply);
    return status;
}

gpuq_status gpuq_detached_cancel(gpuq_client *client, uint64_t id)
{
    return client_check(client) ?: client_call(client, message_about("cancel", id), -1, NULL);
}

gpuq_status gpuq_detached_forget(gpuq_client *client, uint64_t id)
{
    return client_check(client) ?: client_call(client, message_about("forget", id), -1, NULL);
}

/* ---- Results -------------------------------------------------------------------------------- */

void gpuq_result_free(gpuq_result *result)
{
    if (!result || result->client->forked)
        return;
    client_unref(result->client);
    cJSON_Delete(result->reply);
    free(result->location);
    free(result);
}

static const cJSON *reply_of(const gpuq_result *result)
{
    return result ? result->reply : NULL;
}

static const cJSON *ending_of(const gpuq_result *result)
{
    return json_get(reply_of(result), "result");
}

gpuq_status gpuq_result_status(const gpuq_result *result)
{
    Status status = result ? STATUS_INTERRUPTED : STATUS_INVALID;

    status_from_name(json_string(ending_of(result), "status") ?: "", &status);
    return (gpuq_status)status;
}

const char *gpuq_result_message(const gpuq_result *result)
{
    return json_string(ending_of(result), "message") ?: "";
}

const char *gpuq_result_log(const gpuq_result *result)
{
    return json_string(ending_of(result), "log") ?: "";
}

const char *gpuq_result_device(const gpuq_result *result)
{
    return json_string(ending_of(result), "device") ?: "";
}

const char *gpuq_result_note(const gpuq_result *result)
{
    return json_string(reply_of(result), "note") ?: "";
}

const gpuq_location *gpuq_result_location(const gpuq_result *result)
{
    return result ? result->location : NULL;
}

size_t gpuq_result_warning_count(const gpuq_result *result)
{
    return cJSON_GetArraySize(json_get(ending_of(result), "warnings"));
}

const char *gpuq_result_warning(const gpuq_result *result, size_t index)
{
    if (index >= gpuq_result_warning_count(result))
        return NULL;
    return cJSON_GetStringValue(
        cJSON_GetArrayItem(json_get(ending_of(result), "warnings"), (int)index));
}

uint64_t gpuq_result_time_ns(const gpuq_result *result, gpuq_stage stage)
{
    const cJSON *time = cJSON_GetArrayItem(json_get(ending_of(result), "stage_ns"), (int)stage);

    return time && cJSON_IsNumber(time) ? (uint64_t)time->valuedouble : 0;
}

bool gpuq_result_is_simulated(const gpuq_result *result)
{
    return cJSON_IsTrue(json_get(reply_of(result), "simulated"));
}

uint32_t gpuq_result_uid(const gpuq_result *result)
{
    return json_uint(reply_of(result), "uid", UINT32_MAX);
}

size_t gpuq_result_output_size(const gpuq_result *result, unsigned buffer_index)
{
    const cJSON *output;

    cJSON_ArrayForEach(output, json_get(ending_of(result), "outputs")) {
        if (json_uint(output, "buffer", UINT64_MAX) == buffer_index)
            return json_uint(output, "size", 0);
    }
    return 0;
}

/* With the lock. The gpuq_alloc() memory that the range is in, or else a block to stand in. */
static gpuq_status hold_block(gpuq_client *client, char *start, size_t size_bytes, Block **block,
                              bool *is_staged)
{
    Block *found = memory_find(&client->memory, start);

    *is_staged = !found;
    if (!found)
        return memory_alloc(client, size_bytes, block);
    if (!found->held || !range_fits(start - block_data(found), size_bytes, found->size_bytes))
        return error_set(GPUQ_INVALID, "the destination has been freed, or is too small");
    found->refs++;
    *block = found;
    return GPUQ_OK;
}

gpuq_status gpuq_result_read(const gpuq_result *result, unsigned buffer_index, void *destination,
                             size_t size_bytes)
{
    size_t output_bytes = gpuq_result_output_size(result, buffer_index);
    Block *block = NULL;
    bool is_staged;

    if (!result || (!destination && size_bytes))
        return error_set(GPUQ_INVALID, "the result or the destination is NULL");
    if (client_check(result->client))
        return GPUQ_INVALID;
    if (size_bytes != output_bytes)
        return error_set(GPUQ_INVALID, "the result has %zu bytes of output in buffer %u, not %zu",
                         output_bytes, buffer_index, size_bytes);
    if (size_bytes == 0)
        return GPUQ_OK;

    gpuq_client *client = result->client;
    client_lock(client);

    gpuq_status status = hold_block(client, destination, size_bytes, &block, &is_staged);
    client_unlock(client);
    if (!block)
        return status;

    cJSON *message = message_about("fetch", result->id);
    json_add_uint(message, "buffer", buffer_index);
    add_range(message, block, is_staged ? 0 : (char *)destination - block_data(block), size_bytes);
    status = client_call(client, message, -1, NULL);
    if (status == GPUQ_OK && is_staged)
        memory_copy(destination, block_data(block), size_bytes);

    client_lock(client);
    memory_unref(&client->memory, block);
    client_unlock(client);
    return status;
}
