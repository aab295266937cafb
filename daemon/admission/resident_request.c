#include "daemon/admission/resident_request.h"

#include "daemon/admission/admit.h"
#include "daemon/admission/chunks.h"
#include "daemon/admission/names.h"
#include "daemon/admission/spares.h"
#include "daemon/base/error.h"

/* The GPU with the most room, among those that could ever hold it, and healthy if any is. */
static unsigned roomiest_gpu(const Client *client, uint64_t size_bytes)
{
    Admission *admission = client->admission;
    const Scheduler *scheduler = worker_pool_lock(admission->workers);
    int64_t best_score = INT64_MIN;
    unsigned best = 0;

    for (const Gpu *gpu = scheduler->gpus; gpu < scheduler->gpus + scheduler->gpu_count; gpu++) {
        const Ledger *ledger = &gpu->ledger;
        int64_t score = (int64_t)ledger_likely_room_bytes(ledger);

        if (gpu->sickness || (admission->draining_gpus & gpu_bit(gpu->index)))
            score = -1;
        if (ledger_capacity_bytes(ledger->total_bytes) < size_bytes)
            score = INT64_MIN + 1 + (int64_t)ledger->total_bytes;
        if (score > best_score && (client->gpus & gpu_bit(gpu->index))) {
            best_score = score;
            best = gpu->index;
        }
    }
    worker_pool_unlock(admission->workers);
    return best;
}

static bool choose_gpu(Request *request, uint64_t size_bytes, unsigned *gpu, bool *is_home,
                       GError **error)
{
    Client *client = request->client;
    const char *device = NULL;
    uint64_t beside = 0;

    if (!request_uint(request, "beside", &beside, error) ||
        !request_string(request, "device", &device, error))
        return false;
    if (beside && device)
        return fail(error, STATUS_INVALID, "\"beside\" and \"device\" cannot both be given");
    *is_home = device != NULL;
    if (device)
        return admission_find_device(client->admission, device, gpu, error);

    const HeldResident *other = beside ? resident_find(client, beside, error) : NULL;
    if (other) {
        *is_home = other->has_home;
        *gpu = other->has_home ? other->origin : other->gpu;
    } else {
        *gpu = roomiest_gpu(client, size_bytes);
    }
    return !beside || other;
}

typedef struct {
    Request *request;
    HeldResident *held;
    uint64_t handle;
} Creation;

static void on_cleared(Submission *submission)
{
    g_autofree Creation *creation = submission->data;
    Client *client = submission->client;
    HeldResident *held = creation->held;
    cJSON *reply = reply_new(submission->job.result.status, submission->job.result.message);

    if (submission->job.result.status == STATUS_OK) {
        json_add_uint(reply, "resident", creation->handle);
        json_add_uint(reply, "gpu", held->origin);
        if (held->note)
            cJSON_AddStringToObject(reply, "note", held->note);
        held->is_made = true;
        if (!held->name)
            chunk_open_to_others(client, submission->job.uses[0].resident);
    } else {
        g_hash_table_remove(client->residents, &creation->handle);
        names_forget(held);
    }
    resident_unref(held);
    submission_free(submission);
    request_reply(creation->request, reply);
}

void resident_touch(Client *client, uint64_t handle, bool clears, SubmissionDone done, void *data)
{
    const HeldResident *held = resident_find(client, handle, NULL);
    struct {
        Record head;
        RecordBuffer buffer;
    } record = {{.version = RECORD_VERSION,
                 .size_bytes = sizeof record,
                 .timeout_ms = RECORD_DEFAULT_TIMEOUT_MS,
                 .priority = INT32_MAX,
                 .device = (int32_t)held->origin,
                 .buffer_count = 1},
                {.kind = BUFFER_RESIDENT,
                 .access = clears ? ACCESS_REPLACE : ACCESS_READ,
                 .size_bytes = held->size_bytes,
                 .resident = handle}};
    Submission *submission = submission_submit(client, &record, sizeof record, done, data);

    if (submission && clears) {
        submission->job.spec.clears = true;
        submission->job.spec.device_bytes = chunk_unmade_bytes(submission->job.uses[0].resident);
    }
}

bool resident_create(Request *request, GError **error)
{
    Client *client = request->client;
    const char *name = NULL, *note = NULL;
    uint64_t size_bytes = 0;
    bool has_home = false;
    unsigned gpu = 0;

    if (!request_require(request, "size", error) ||
        !request_uint(request, "size", &size_bytes, error) || !names_read(request, &name, error) ||
        !request_string(request, "note", &note, error) ||
        !choose_gpu(request, size_bytes, &gpu, &has_home, error))
        return false;
    spares_make_room(client, gpu, size_bytes);

    HeldResident *held = name ? names_create(client, name, note, gpu, size_bytes, error)
                              : resident_new(client, gpu, size_bytes, false, error);
    if (!held)
        return false;
    held->has_home = has_home;

    Creation creation = {request, held, resident_handle_new(client, held)->id};
    resident_touch(client, creation.handle, true, on_cleared,
                   g_memdup2(&creation, sizeof creation));
    return true;
}

bool resident_request_recovery(Request *request, GError **error)
{
    uint64_t handle = 0;

    if (!request_require(request, "resident", error) ||
        !request_uint(request, "resident", &handle, error))
        return false;

    HeldResident *held = resident_find_made(request->client, handle, error);
    if (held)
        resident_recover(held, request);
    return held != NULL;
}
