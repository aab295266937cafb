#include "daemon/detached/submit.h"

#include "daemon/admission/admit.h"
#include "daemon/admission/handles.h"
#include "daemon/base/error.h"
#include "daemon/detached/after.h"
#include "daemon/detached/feeder.h"
#include "daemon/detached/outputs.h"
#include "protocol/shm.h"
#include "protocol/text.h"

#include <inttypes.h>

#define MAX_KEY_BYTES 256
#define MAX_NOTE_BYTES (512 << 10)
#define MAX_KERNEL_BYTES 256
#define TRANSFER_ALIGN 256

typedef struct {
    StoreTask task;
    Request *request;
    StoredJob job;
    const char *key, *note; /* the request's */
    Record *record;
    char *kernel;
    GpuMask gpus;       /* that could run it */
    GArray *parts;      /* in the client's memory */
    GPtrArray *regions; /* that they are in */
    Charge charge;
    GError *refusal; /* why it may not be stored, if it turns out to be new */
    uint64_t known_id;
    bool keeps_earlier_jobs;
} NewJob;

static void new_job_free(NewJob *new_job)
{
    g_clear_pointer(&new_job->job.kernel, g_ref_string_release);
    g_clear_pointer(&new_job->job.key, g_ref_string_release);
    g_clear_pointer(&new_job->job.after, g_array_unref);
    g_array_unref(new_job->parts);
    g_ptr_array_unref(new_job->regions);
    charge_refund(&new_job->charge);
    g_clear_error(&new_job->refusal);
    g_free(new_job->kernel);
    g_free(new_job->record);
    g_free(new_job);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(NewJob, new_job_free)

static bool read_labels(NewJob *new_job, GError **error)
{
    const char *key = NULL, *note = "";

    if (!request_string(new_job->request, "key", &key, error) ||
        !request_string(new_job->request, "note", &note, error))
        return false;
    if (key && (!*key || strlen(key) > MAX_KEY_BYTES || !text_is_plain(key, strlen(key))))
        return fail(error, STATUS_INVALID, "a key must be 1 to %d bytes of plain text",
                    MAX_KEY_BYTES);
    if (strlen(note) > MAX_NOTE_BYTES)
        return fail(error, STATUS_TOO_LARGE, "a note of %zu bytes is past the limit of %d",
                    strlen(note), MAX_NOTE_BYTES);
    new_job->key = key;
    new_job->note = note;
    return true;
}

static Record *copy_record(const Request *request, uint64_t *size_bytes, GError **error)
{
    uint64_t id = 0, offset = 0;
    const Asset *region;

    if (!request_require(request, "region", error) || !request_require(request, "size", error) ||
        !request_uint(request, "region", &id, error) ||
        !request_uint(request, "offset", &offset, error) ||
        !request_uint(request, "size", size_bytes, error) ||
        !(region = region_find(request->client, id, offset, *size_bytes, error)))
        return NULL;
    if (*size_bytes > RECORD_MAX_BYTES) {
        fail(error, STATUS_TOO_LARGE, "a record of %" PRIu64 " bytes is past the limit of %zu",
             *size_bytes, RECORD_MAX_BYTES);
        return NULL;
    }

    g_autofree Record *record = g_malloc0(MAX(*size_bytes, sizeof *record));
    if (shm_read(region->fd, record, *size_bytes, offset))
        return g_steal_pointer(&record);
    fail_errno(error, "cannot read the record");
    return NULL;
}

static bool check_record(NewJob *new_job, size_t size_bytes, GError **error)
{
    Record *record = new_job->record;
    Refusal refusal;

    if (!record_validate(record, size_bytes, &refusal))
        return fail_refusal(error, &refusal);
    if (record->repeats > 0)
        return fail(error, STATUS_INVALID, "a detached job cannot be timed");
    for (uint32_t i = 0; i < record->buffer_count; i++) {
        if (record_buffers(record)[i].kind == BUFFER_RESIDENT)
            return fail(error, STATUS_INVALID,
                        "buffer %u is a resident, which would not outlast the daemon, so a "
                        "detached job cannot use it",
                        i);
    }
    return submission_check(new_job->request->client, record, &new_job->kernel, &new_job->gpus,
                            &new_job->refusal, error);
}

static void add_part(NewJob *new_job, Part part, Asset *region)
{
    if (region) {
        part.fd = region->fd;
        g_ptr_array_add(new_job->regions, asset_ref(region));
    }
    g_array_append_val(new_job->parts, part);
    new_job->job.stored_bytes += part.size_bytes;
}

/* No two share a place, so that running the job never spoils its inputs. */
static void place(Transfer *transfer, uint64_t *memory_bytes)
{
    uint64_t offset = round_up(*memory_bytes, TRANSFER_ALIGN), size_bytes = transfer->size_bytes;

    *transfer = (Transfer){.region_offset = size_bytes ? offset : 0, .size_bytes = size_bytes};
    *memory_bytes = size_bytes ? offset + size_bytes : *memory_bytes;
}

/* Such a buffer gets a source that is in no region, and so is given a place but is not stored. */
static bool add_dependencies(NewJob *new_job, GError **error)
{
    if (!after_parse(new_job->request, &new_job->job.after, error))
        return false;

    const GArray *after = new_job->job.after;
    for (guint i = 0; after && i < after->len; i++) {
        uint32_t index = g_array_index(after, Dependency, i).buffer;

        if (index == NO_BUFFER)
            continue;

        RecordBuffer *buffer =
            index < new_job->record->buffer_count ? &record_buffers(new_job->record)[index] : NULL;
        if (!buffer || buffer->kind != BUFFER_TEMPORARY || buffer->source.size_bytes)
            return fail(error, STATUS_INVALID,
                        "buffer %u cannot start as another job's output; that takes an out or a "
                        "scratch buffer, once",
                        index);
        buffer->source = (Transfer){.size_bytes = buffer->size_bytes};
    }
    if (after)
        add_part(new_job,
                 (Part){PART_AFTER, .size_bytes = after->len * sizeof(Dependency),
                        .memory = after->data},
                 NULL);
    return true;
}

/* Lists what is to be stored, and rewrites the record. All that it names is known to exist. */
static void gather(NewJob *new_job)
{
    Client *client = new_job->request->client;
    Record *record = new_job->record;
    StoredJob *job = &new_job->job;

    add_part(new_job, (Part){PART_RECORD, .size_bytes = record->size_bytes, .memory = record},
             NULL);
    add_part(new_job,
             (Part){PART_NOTE, .size_bytes = job->note_bytes, .memory = (char *)new_job->note},
             NULL);
    for (uint32_t i = 0; i < record->module_count; i++) {
        const ModuleSource *source = module_find(client, record_modules(record)[i], NULL);

        add_part(new_job, (Part){PART_MODULE, i, source->size_bytes, .offset = source->offset},
                 source->region);
        record_modules(record)[i] = source->size_bytes;
        job->memory_bytes += source->size_bytes;
    }
    for (uint32_t i = 0; i < record->buffer_count; i++) {
        RecordBuffer *buffer = &record_buffers(record)[i];
        const Transfer *source = &buffer->source;

        if (source->size_bytes && source->region)
            add_part(new_job,
                     (Part){PART_INPUT, i, source->size_bytes, .offset = source->region_offset},
                     region_find(client, source->region, 0, 0, NULL));
        job->stored_bytes += buffer->destination.size_bytes;
        place(&buffer->source, &job->memory_bytes);
        place(&buffer->destination, &job->memory_bytes);
    }
    record->tag = 0;
    record->device = -1;
}

/* Those with room for its buffers and for an executor, as they were last seen. */
static GpuMask gpus_with_room(Admission *admission, const Record *record)
{
    uint64_t needed_bytes = 0;
    GpuMask gpus = 0;

    for (uint32_t i = 0; i < record->buffer_count; i++)
        needed_bytes += record_buffers(record)[i].size_bytes;
    admission_read_gpus(admission);
    for (unsigned gpu = 0; gpu < admission->devices->count; gpu++) {
        uint64_t context_bytes =
            ledger_context_bytes(admission->devices->devices[gpu].memory_bytes);

        if (admission_free_bytes(admission, gpu) >= needed_bytes + context_bytes)
            gpus |= gpu_bit(gpu);
    }
    return gpus;
}

/* A stored job can name one GPU or none, so that of a client which is limited to some is pinned to
 * one of them. Returns -1 if the client is not limited. */
static int choose_among_clients_gpus(const NewJob *new_job)
{
    const Client *client = new_job->request->client;
    Admission *admission = client->admission;
    GpuMask undrained = new_job->gpus & ~admission->draining_gpus ?: new_job->gpus;
    GpuMask gpus = undrained & admission_open_gpus(admission) ?: undrained;

    if (client->gpus == admission_all_gpus(admission))
        return -1;
    gpus = gpus & gpus_with_room(admission, new_job->record) ?: gpus;
    for (uint64_t turn = admission->last_job_id % __builtin_popcountll(gpus); turn > 0; turn--)
        gpus &= gpus - 1;
    return __builtin_ctzll(gpus);
}

static void describe(NewJob *new_job)
{
    const Client *client = new_job->request->client;
    const Admission *admission = client->admission;
    const Record *record = new_job->record;
    g_autofree char *cut = g_strndup(new_job->kernel, MAX_KERNEL_BYTES);
    g_autofree char *kernel = g_utf8_make_valid(cut, -1);

    new_job->job = (StoredJob){.uid = client_account(client)->uid,
                               .priority = record->priority,
                               .is_private = client->is_private,
                               .simulated = admission->config->simulate > 0,
                               .is_device_chosen = record->device < 0,
                               .gpus = new_job->gpus,
                               .kernel = g_ref_string_new_intern(kernel),
                               .key = new_job->key ? g_ref_string_new(new_job->key) : NULL,
                               .submitted_ms = wall_clock_ms(),
                               .queue_limit_ms = (int64_t)record->queue_limit_ms,
                               .stored_bytes = ENTRY_OVERHEAD_BYTES,
                               .note_bytes = strlen(new_job->note)};

    int gpu = record->device >= 0 ? record->device : choose_among_clients_gpus(new_job);
    if (gpu >= 0)
        g_strlcpy(new_job->job.device, admission->devices->devices[gpu].uuid,
                  sizeof new_job->job.device);
}

static bool admit(NewJob *new_job, GError **error)
{
    const Client *client = new_job->request->client;
    Account *account = client_account(client);
    Charge trial = {0};

    /* Memory that is only in use for now is waited for when the job's turn comes. */
    account_charge(account, RESOURCE_PINNED_BYTES, new_job->job.memory_bytes, &trial, error);
    charge_refund(&trial);
    if (*error && (*error)->code != STATUS_BUSY)
        return false;
    g_clear_error(error);
    return admission_takes_jobs(client->admission, error) &&
           admission_gpus_take_jobs(client->admission, new_job->gpus, error) &&
           account_charge(account, RESOURCE_STORED_BYTES, new_job->job.stored_bytes,
                          &new_job->charge, error);
}

/* A repeated submit is answered with its job even when a new job would be refused. */
static void write_job(void *data, Store *store, GError **error)
{
    NewJob *new_job = data;

    if (!store_find(store, &new_job->job, new_job->key, new_job->parts, &new_job->known_id,
                    error) ||
        new_job->known_id)
        return;
    if (new_job->refusal)
        *error = g_steal_pointer(&new_job->refusal);
    else if (outputs_check(store, new_job->job.after, new_job->record, error))
        store_add(store, &new_job->job, new_job->key, new_job->parts, error);
}

static void on_written(void *data, const GError *error)
{
    NewJob *new_job = data;
    DetachedTable *table = new_job->task.table;
    Request *request = new_job->request;
    cJSON *reply = error ? reply_new(error->code, error->message) : reply_new(STATUS_OK, NULL);

    table->submitting--;
    if (!error) {
        json_add_uint(reply, "job", new_job->known_id ?: new_job->job.id);
        cJSON_AddBoolToObject(reply, "repeated", new_job->known_id != 0);
    }
    if (!error && !new_job->known_id)
        feeder_adopt(table, &new_job->job);
    if (new_job->keeps_earlier_jobs)
        after_release(table, new_job->job.after);
    new_job_free(new_job);
    request_reply(request, reply);
}

static NewJob *new_job_new(Request *request, GError **error)
{
    g_autoptr(NewJob) new_job = g_new(NewJob, 1);
    uint64_t size_bytes = 0;

    *new_job = (NewJob){.request = request,
                        .note = "",
                        .parts = g_array_new(false, false, sizeof(Part)),
                        .regions = g_ptr_array_new_with_free_func((GDestroyNotify)asset_unref)};
    if (!read_labels(new_job, error) ||
        !(new_job->record = copy_record(request, &size_bytes, error)) ||
        !check_record(new_job, size_bytes, error))
        return NULL;
    /* With a key, it may have been stored when the limits were higher. */
    if (new_job->refusal && !new_job->key) {
        g_propagate_error(error, g_steal_pointer(&new_job->refusal));
        return NULL;
    }
    describe(new_job);
    if (!add_dependencies(new_job, error))
        return NULL;
    gather(new_job);
    return g_steal_pointer(&new_job);
}

static bool submit(DetachedTable *table, Request *request, GError **error)
{
    Admission *admission = request->client->admission;
    NewJob *new_job = new_job_new(request, error);

    if (!new_job)
        return false;
    new_job->keeps_earlier_jobs =
        !new_job->refusal && after_check(table, &new_job->job, &new_job->refusal);
    if (new_job->keeps_earlier_jobs)
        after_keep(table, new_job->job.after);
    if (!new_job->refusal && admit(new_job, &new_job->refusal))
        new_job->job.id = ++admission->last_job_id;
    table->submitting++;
    store_task_start(table, new_job, write_job, on_written);
    return true;
}

bool detached_submit(DetachedTable *table, Request *request, GError **error)
{
    /* A job that is wrong is no reason to make a store. */
    if (!table->is_open) {
        g_autoptr(NewJob) trial = new_job_new(request, error);

        if (!trial)
            return false;
    }
    return detached_open_for(table, request, true, submit, error);
}
