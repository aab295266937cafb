#include "daemon/admission/resident_request.h"

#include "daemon/admission/admit.h"
#include "daemon/admission/moves.h"
#include "daemon/admission/names.h"
#include "daemon/admission/resident_handles.h"
#include "daemon/admission/uses.h"
#include "daemon/base/error.h"

/* The GPU with the most room, among those that could ever hold it, and healthy if any is. */
static unsigned roomiest_gpu(const Client *client, uint64_t size_bytes)
{
    Admission *admission = client->admission;
    int64_t best_score = INT64_MIN;
    unsigned best = 0;

    admission_read_gpus(admission);
    for (unsigned gpu = 0; gpu < admission->devices->count; gpu++) {
        uint64_t total_bytes = admission->devices->devices[gpu].memory_bytes;
        int64_t score = (int64_t)admission_free_bytes(admission, gpu);

        if (admission->draining_gpus & gpu_bit(gpu))
            score = -1;
        if (admission->sick_gpus & gpu_bit(gpu))
            score = -2;
        if (ledger_capacity_bytes(total_bytes) < size_bytes)
            score = INT64_MIN + 1 + (int64_t)total_bytes;
        if (admission->unusable_gpus & gpu_bit(gpu))
            score = INT64_MIN + 1;
        if (score > best_score && (client->gpus & gpu_bit(gpu))) {
            best_score = score;
            best = gpu;
        }
    }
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
        *gpu = other->has_home ? other->origin : resident_gpu(other);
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

/* The GPU had less room than was last measured. */
static bool spill_after_all(HeldResident *held, const Job *job)
{
    return job->result.status == STATUS_BUSY && job->spec.clears && held->jobs == 0 &&
           held->gpu == held->origin && !held->host && resident_start_spilled(held, NULL);
}

static void on_cleared(Submission *submission)
{
    g_autofree Creation *creation = submission->data;
    Client *client = submission->client;
    HeldResident *held = creation->held;
    const JobResult *result = &submission->job.result;
    bool is_made = result->status == STATUS_OK || spill_after_all(held, &submission->job);
    cJSON *reply =
        is_made ? reply_new(STATUS_OK, NULL) : reply_new(result->status, result->message);

    if (is_made) {
        json_add_uint(reply, "resident", creation->handle);
        json_add_uint(reply, "gpu", held->origin);
        if (held->name)
            json_add_uint(reply, "identity", resident_identity(held));
        if (held->note)
            cJSON_AddStringToObject(reply, "note", held->note);
        held->is_made = true;
    } else {
        g_hash_table_remove(client->residents, &creation->handle);
        names_forget(held);
    }
    resident_unref(held);
    submission_free(submission);
    request_reply(creation->request, reply);
}

void resident_touch(Client *client, uint64_t handle, bool is_new, SubmissionDone done, void *data)
{
    const HeldResident *held = resident_find(client, handle, NULL);
    /* One that starts spilled is zeros already, and comes to the GPU only if it is to be mapped. */
    bool clears = is_new && held->gpu != IN_HOST;
    Access access = clears || (is_new && !held->is_fixed) ? ACCESS_REPLACE : ACCESS_READ;
    ResidentRecord record = resident_record(handle, held->size_bytes, access, held->origin);
    Submission *submission = submission_submit(client, &record, sizeof record, done, data);

    if (submission && clears) {
        g_assert(!submission->is_deferred);
        submission->job.spec.clears = true;
        submission->job.spec.device_bytes = chunk_unmade_bytes(submission->job.uses[0].resident);
    }
}

bool resident_create(Request *request, GError **error)
{
    Client *client = request->client;
    const char *name = NULL, *note = NULL;
    uint64_t size_bytes = 0;
    bool has_home = false, is_draft = false;
    unsigned gpu = 0;

    if (!request_require(request, "size", error) ||
        !request_uint(request, "size", &size_bytes, error) || !names_read(request, &name, error) ||
        !request_string(request, "note", &note, error) ||
        !request_bool(request, "draft", &is_draft, error) ||
        !choose_gpu(request, size_bytes, &gpu, &has_home, error))
        return false;
    if (is_draft && !name)
        return fail(error, STATUS_INVALID, "a draft needs a name");
    if (client->admission->draining_gpus & gpu_bit(gpu))
        return fail(error, STATUS_BUSY, "GPU %u is draining, and takes no new residents", gpu);

    HeldResident *held = name ? names_create(client, name, note, is_draft, gpu, size_bytes, error)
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
    HeldResident *held = resident_of_request(request, error);

    if (held)
        resident_recover(held, request);
    return held != NULL;
}
