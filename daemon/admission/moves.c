#include "daemon/admission/moves.h"

#include "daemon/admission/submission.h"
#include "daemon/admission/uses.h"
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

CopyRecord copy_record(uint64_t to, uint64_t from, uint64_t size_bytes, unsigned gpu)
{
    ResidentRecord written = resident_record(to, size_bytes, ACCESS_REPLACE, gpu);
    CopyRecord record = {
        .head = written.head,
        .buffers = {written.buffer, resident_record(from, size_bytes, ACCESS_READ, gpu).buffer},
        .copy = {.size_bytes = step_bytes(2, 0, 0, 0),
                 .kind = STEP_COPY,
                 .relocation_count = 2,
                 .copy_bytes = size_bytes},
        .ends = {{.buffer = 0}, {.buffer = 1}}};

    record.head.size_bytes = sizeof record;
    record.head.buffer_count = 2;
    record.head.step_count = 1;
    return record;
}

/* A peer's memory can be mapped only up to a limit, which the test at start-up does not reach. */
static void note_peer_failure(Admission *admission, const Job *job)
{
    unsigned to = copy_of(&job->uses[0])->gpu, from = copy_of(&job->uses[1])->gpu;
    bool was_refused = job->result.sent_ns && !job->result.launched_ns && !job->stop_at_ns;

    if (!was_refused || !(admission->gpus[to].peers & gpu_bit(from)))
        return;
    admission->gpus[to].peers &= ~gpu_bit(from);
    g_warning("residents will now move from GPU %u to GPU %u through host memory: %s", from, to,
              job->result.message);
}

static void on_ended(Submission *submission)
{
    Client *client = submission->client;
    const Job *job = &submission->job;

    if (job->spec.record->step_count > 0 && job->result.status != STATUS_OK)
        note_peer_failure(client->admission, job);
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

/* The record's first buffer is that copy, on whose GPU it runs. It cannot be refused. */
static Job *submit_record(ResidentCopy *copy, const Record *record)
{
    Client *client = copy->held->client;
    Admission *admission = client->admission;
    Submission *submission = g_new(Submission, 1);

    *submission = (Submission){.job = {.spec = {.id = ++admission->last_job_id,
                                                .record = g_memdup2(record, record->size_bytes),
                                                .entity = &client->entity,
                                                .assets = g_new(Asset *, 2),
                                                .moves = true},
                                       .gpus = gpu_bit(copy->gpu),
                                       .uses = g_new(Use, 2),
                                       .result.device = -1},
                               .client = client,
                               .done = on_ended};
    account_impose(client_account(client), RESOURCE_QUEUED_BYTES,
                   sizeof *submission + record->size_bytes, &submission->bytes);
    add_use(&submission->job, copy, record_buffers(record)->access);
    admission->unfinished++;
    list_append(&client->submissions, &submission->link, submission);
    list_append(&admission->incoming, &submission->wait_link, submission);
    return &submission->job;
}

static Job *submit(ResidentCopy *copy, Access access)
{
    ResidentRecord record =
        resident_record(copy->resident.id, copy->resident.size_bytes, access, copy->gpu);

    return submit_record(copy, &record.head);
}

static void note_filling(ResidentCopy *copy, Job *job)
{
    job->spec.dma_bytes = copy->resident.size_bytes;
    copy->is_current = true;
    copy->filled_by = job->spec.id;
    copy->held->client->admission->moved_bytes += copy->resident.size_bytes;
}

static void submit_peer_copy(ResidentCopy *to, ResidentCopy *from)
{
    CopyRecord record =
        copy_record(to->resident.id, from->resident.id, to->resident.size_bytes, to->gpu);
    Job *job = submit_record(to, &record.head);

    add_use(job, from, ACCESS_READ);
    note_filling(to, job);
    to->held->client->admission->peer_bytes += to->resident.size_bytes;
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
    note_filling(to, job);
}

void move_note_scattered(HeldResident *held)
{
    Admission *admission = held->client->admission;

    if (held->scattered_link.data)
        return;
    list_append(&admission->scattered, &held->scattered_link, held);
    admission_review(admission);
}

bool move_make_copy(HeldResident *held, unsigned gpu, uint64_t shared_bytes, GError **error)
{
    ResidentCopy *copy = resident_add_copy(held, gpu, shared_bytes, error);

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

bool move_is_direct(const HeldResident *held, unsigned gpu)
{
    const Admission *admission = held->client->admission;

    return gpu != IN_HOST && held->gpu != IN_HOST && !copy_is_leaving(resident_latest(held)) &&
           (admission->gpus[gpu].peers & ~admission->sick_gpus & gpu_bit(held->gpu));
}

static bool move_through_host(HeldResident *held, unsigned gpu, GError **error)
{
    if (!move_make_host_copy(held, error))
        return false;
    if (!held->host->is_current)
        submit_copy(held->host, resident_latest(held));
    if (gpu != IN_HOST)
        submit_copy(held->copies[gpu], held->host);
    return true;
}

bool move_to(HeldResident *held, unsigned gpu, GError **error)
{
    if (gpu != IN_HOST && resident_is_on(held, gpu))
        return true;
    if (move_is_direct(held, gpu))
        submit_peer_copy(held->copies[gpu], resident_latest(held));
    else if (!move_through_host(held, gpu, error))
        return false;
    move_note_scattered(held);
    resident_settle_charge(held);
    return true;
}
