#include "client/lib/job/resident.h"

#include "client/lib/cuda/mapping.h"
#include "client/lib/transport/call.h"
#include "client/lib/transport/lock.h"
#include "client/lib/transport/registry.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_lines(const void *a, const void *b)
{
    return strcmp(((const ResidentLine *)a)->name, ((const ResidentLine *)b)->name);
}

/* `name` may be NULL. Returns NULL for want of memory. */
static ResidentLine *join_line(gpuq_client *client, const char *name)
{
    ResidentLine *made = calloc(1, sizeof *made + (name ? strlen(name) + 1 : 0)), *line = made;

    if (!made)
        return NULL;
    client_lock(client);
    if (name) {
        made->name = memcpy(made + 1, name, strlen(name) + 1);

        ResidentLine **node = tsearch(made, &client->named_lines, compare_lines);
        line = node ? *node : NULL;
    }
    if (line)
        line->handles++;
    client_unlock(client);
    if (line != made)
        free(made);
    return line;
}

static void leave_line(gpuq_client *client, ResidentLine *line)
{
    client_lock(client);
    if (--line->handles == 0) {
        if (line->name)
            tdelete(line, &client->named_lines, compare_lines);
        free(line);
    }
    client_unlock(client);
}

/* Takes `message`, whose answer describes a resident. */
static gpuq_status obtain(gpuq_client *client, cJSON *message, const char *name, size_t size_bytes,
                          gpuq_resident **result)
{
    gpuq_resident *resident = malloc(sizeof *resident);
    ResidentLine *line = resident ? join_line(client, name) : NULL;
    cJSON *reply = NULL;

    if (!line) {
        free(resident);
        cJSON_Delete(message);
        return error_no_memory();
    }

    gpuq_status status = client_call(client, message, -1, &reply);
    if (status != GPUQ_OK) {
        leave_line(client, line);
        free(resident);
        return status;
    }
    *resident =
        (gpuq_resident){.refs = 1,
                        .client = client_ref(client),
                        .id = json_uint(reply, "resident", 0),
                        .identity = json_uint(reply, "identity", json_uint(reply, "resident", 0)),
                        .size_bytes = json_uint(reply, "size", size_bytes),
                        .device = json_uint(reply, "gpu", 0),
                        .line = line,
                        .is_shared = name != NULL,
                        .note = cJSON_DetachItemFromObject(reply, "note")};
    cJSON_Delete(reply);
    *result = resident;
    return GPUQ_OK;
}

/* Any of the pointers may be NULL. */
typedef struct {
    const gpuq_resident *beside;
    const char *device, *name, *note;
    bool is_draft;
} Wishes;

static gpuq_status create(gpuq_client *client, Wishes wishes, size_t size_bytes,
                          gpuq_resident **result)
{
    if (!result)
        return error_set(GPUQ_INVALID, "there is nowhere to return the resident");
    *result = NULL;
    if (client_check(client) ||
        (wishes.device && client_find_device(client, wishes.device, &(int32_t){0})))
        return GPUQ_INVALID;
    if (size_bytes > RECORD_MAX_BUFFER_BYTES)
        return error_set(GPUQ_TOO_LARGE, "a resident of %zu bytes is larger than any GPU",
                         size_bytes);

    cJSON *message = message_new("resident");
    json_add_uint(message, "size", size_bytes);
    if (wishes.beside)
        json_add_uint(message, "beside", wishes.beside->id);
    if (wishes.device)
        cJSON_AddStringToObject(message, "device", wishes.device);
    if (wishes.name)
        cJSON_AddStringToObject(message, "name", wishes.name);
    if (wishes.note)
        cJSON_AddStringToObject(message, "note", wishes.note);
    if (wishes.is_draft)
        cJSON_AddTrueToObject(message, "draft");

    gpuq_status status = obtain(client, message, wishes.name, size_bytes, result);
    if (status == GPUQ_OK && wishes.is_draft)
        (*result)->is_shared = false;
    return status;
}

gpuq_status gpuq_resident_new(gpuq_client *client, size_t size_bytes, gpuq_resident **resident)
{
    return create(client, (Wishes){0}, size_bytes, resident);
}

gpuq_status gpuq_resident_new_beside(gpuq_resident *other, size_t size_bytes,
                                     gpuq_resident **resident)
{
    gpuq_status status =
        create(other ? other->client : NULL, (Wishes){.beside = other}, size_bytes, resident);

    return other ? status : error_set(GPUQ_INVALID, "the resident to be beside is NULL");
}

gpuq_status gpuq_resident_new_on(gpuq_client *client, const char *device, size_t size_bytes,
                                 gpuq_resident **resident)
{
    return create(client, (Wishes){.device = device}, size_bytes, resident);
}

static gpuq_status check_name(const char *name)
{
    return name ? GPUQ_OK : error_set(GPUQ_INVALID, "the resident's name is NULL");
}

static cJSON *message_about(const char *op, const char *name)
{
    cJSON *message = message_new(op);

    cJSON_AddStringToObject(message, "name", name);
    return message;
}

static gpuq_status create_named(gpuq_client *client, Wishes wishes, size_t size_bytes,
                                gpuq_resident **resident)
{
    if (resident)
        *resident = NULL;
    return check_name(wishes.name) ?: create(client, wishes, size_bytes, resident);
}

gpuq_status gpuq_resident_new_named(gpuq_client *client, const char *name, const char *note,
                                    const char *device, size_t size_bytes, gpuq_resident **resident)
{
    Wishes wishes = {.device = device, .name = name, .note = note};

    return create_named(client, wishes, size_bytes, resident);
}

gpuq_status gpuq_resident_new_draft(gpuq_client *client, const char *name, const char *note,
                                    const char *device, size_t size_bytes, gpuq_resident **resident)
{
    Wishes wishes = {.device = device, .name = name, .note = note, .is_draft = true};

    return create_named(client, wishes, size_bytes, resident);
}

gpuq_status gpuq_resident_open(gpuq_client *client, const char *name, gpuq_resident **resident)
{
    if (!resident)
        return error_set(GPUQ_INVALID, "there is nowhere to return the resident");
    *resident = NULL;
    if (client_check(client) || check_name(name))
        return GPUQ_INVALID;
    return obtain(client, message_about("open", name), name, 0, resident);
}

gpuq_status gpuq_resident_remove(gpuq_client *client, const char *name)
{
    if (client_check(client) || check_name(name))
        return GPUQ_INVALID;
    return client_call(client, message_about("remove", name), -1, NULL);
}

const char *gpuq_resident_note(const gpuq_resident *resident)
{
    return resident ? cJSON_GetStringValue(resident->note) ?: "" : "";
}

void gpuq_resident_free(gpuq_resident *resident)
{
    if (!resident || resident->client->forked || atomic_fetch_sub(&resident->refs, 1) > 1)
        return;

    gpuq_mapping_free(resident->mapping);

    /* The answer is awaited, or a later job could reach the daemon first and find no room. */
    cJSON *message = message_new("release");
    json_add_uint(message, "handle", resident->id);
    client_call(resident->client, message, -1, NULL);
    leave_line(resident->client, resident->line);
    client_unref(resident->client);
    cJSON_Delete(resident->note);
    free(resident);
}

gpuq_status gpuq_resident_map(gpuq_resident *resident, gpuq_mapping **result)
{
    if (!resident || !result)
        return error_set(GPUQ_INVALID, "the resident, or the place for its mapping, is NULL");
    *result = NULL;
    if (client_check(resident->client))
        return GPUQ_INVALID;
    if (!resident->mapping) {
        gpuq_mapping *made = NULL, *none = NULL;
        gpuq_status status =
            mapping_new(resident->client, resident->id, gpuq_resident_device(resident), &made);

        if (status != GPUQ_OK)
            return status;
        if (resident->line->name)
            cuda_device_note_named_mapping(made->device);
        if (!atomic_compare_exchange_strong(&resident->mapping, &none, made))
            gpuq_mapping_free(made);
    }
    *result = mapping_ref(resident->mapping);
    return GPUQ_OK;
}

size_t gpuq_resident_size(const gpuq_resident *resident)
{
    return resident ? resident->size_bytes : 0;
}

const char *gpuq_resident_device(const gpuq_resident *resident)
{
    return resident ? gpuq_device_uuid(resident->client, resident->device) ?: "" : "";
}
