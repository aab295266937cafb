#include "daemon/admission/moves.h"

#include "daemon/admission/submission.h"
#include "daemon/base/list.h"

ResidentRecord resident_record(uint64_t id, uint64_t size_bytes, Access access, unsigned gpu)
{
    return (ResidentRecord){
        {.version = RECORD_VERSION,
         .size_bytes = sizeof(ResidentRecord),
         .timeout_ms = RECORD_DEFAULT_TIMEOUT_MS,
         .priority = INT32_MAX,
         .device = (int32_t)gpu,
         .buffer_count = 1},
        {.kind = BUFFER_RESIDENT, .access = access, .size_bytes = size_bytes, .resident = id}};
}

static void on_ended(Submission *submission)
{
    Client *client = submission->client;

    submission_free(submission);
    admission_note_change(client->admission);
    if (client->on_move_ended)
        client->on_move_ended(client);
}

static void add_use(Job *job, ResidentCopy *copy, Access access)
{
    job->uses[job->use_count++] = use_new(copy, access);
    job->spec.assets[job->spec.asset_count++] = asset_ref(copy->region ?: copy->resident.chunk);
    copy->held->jobs++;
}

/* A job on a GPU's copy. It cannot be refused. */
static Job *submit(ResidentCopy *copy, Access access)
{
    Client *client = copy->held->client;
    Admission *admission = client->admission;
    Submission *submission = g_new(Submission, 1);
    ResidentRecord record =
        resident_record(copy->resident.id, copy->resident.size_bytes, access, copy->gpu);

    *submission = (Submission){.job = {.spec = {.id = ++admission->last_job_id,
                                                .record = g_memdup2(&record, sizeof record),
                                                .entity = &client->entity,
                                                .assets = g_new(Asset *, 2),
                                                .moves = true},
                                       .gpus = gpu_bit(copy->gpu),
                                       .uses = g_new(Use, 2),
                                       .result.device = -1},
                               .client = client,
                               .done = on_ended};
    account_impose(client_account(client), RESOURCE_QUEUED_BYTES,
                   sizeof *submission + sizeof record, &submission->bytes);
    add_use(&submission->job, copy, access);
    admission->unfinished++;
    list_append(&client->submissions, &submission->link, submission);
    list_append(&admission->incoming, &submission->wait_link, submission);
    return &submission->job;
}

/* One of the two is the copy in host memory. */
static void submit_copy(ResidentCopy *to, ResidentCopy *from)
{
    bool uploads = from->region != NULL;
    ResidentCopy *host = uploads ? from : to;
    Job *job = uploads ? submit(to, ACCESS_REPLACE) : submit(from, ACCESS_READ);
    RecordBuffer *buffer = record_buffers(job->spec.record);

    add_use(job, host, uploads ? ACCESS_READ : ACCESS_REPLACE);
    if (buffer->size_bytes > 0)
        *(uploads ? &buffer->source : &buffer->destination) =
            (Transfer){.region = host->region->id, .size_bytes = buffer->size_bytes};
    job->spec.dma_bytes = buffer->size_bytes;
    to->is_current = true;
    to->filled_by = job->spec.id;
    to->held->client->admission->moved_bytes += buffer->size_bytes;
}

void move_note_scattered(HeldResident *held)
{
    Admission *admission = held->client->admission;

    if (held->scattered_link.data)
        return;
    list_append(&admission->scattered, &held->scattered_link, held);
    admission_review(admission);
}

bool move_make_copy(HeldResident *held, unsigned gpu, GError **error)
{
    ResidentCopy *copy = resident_add_copy(held, gpu, error);

    if (!copy)
        return false;
    move_note_scattered(held);
    copy->is_unmade = chunk_unmade_bytes(&copy->resident) > 0;
    if (!copy->is_unmade)
        return true;

    Job *job = submit(copy, ACCESS_REPLACE);
    job->spec.clears = true;
    job->spec.device_bytes = chunk_unmade_bytes(&copy->resident);
    return true;
}

bool move_make_host_copy(HeldResident *held, GError **error)
{
    if (held->host)
        return true;
    if (!resident_add_host_copy(held, -1, NULL)) {
        residents_drop_host_copies(held->client->admission, client_account(held->client));
        if (!resident_add_host_copy(held, -1, error))
            return false;
    }
    move_note_scattered(held);
    return true;
}

bool move_to(HeldResident *held, unsigned gpu, GError **error)
{
    if (gpu != IN_HOST && resident_is_on(held, gpu))
        return true;
    if (!move_make_host_copy(held, error))
        return false;
    if (!held->host->is_current)
        submit_copy(held->host, resident_latest(held));
    if (gpu != IN_HOST)
        submit_copy(held->copies[gpu], held->host);
    move_note_scattered(held);
    resident_settle_charge(held);
    return true;
}
