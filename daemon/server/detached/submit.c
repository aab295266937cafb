/* Taking a job in: it is checked as an attached one would be, and its record is made to refer to
 * one block of memory of its own, in place of the client's modules and regions. */
#include "daemon/server/detached/internal.h"

#include "daemon/error.h"
#include "daemon/server/holdings.h"
#include "protocol/shm.h"
#include "protocol/text.h"

#include <inttypes.h>

#define MAX_KEY_BYTES 256
#define MAX_NOTE_BYTES (512 << 10)
#define MAX_KERNEL_BYTES 256
#define TRANSFER_ALIGN 256

typedef struct {
    Chore chore;
    Request *request;
    StoredJob job;
    const char *key, *note; /* the request's */
    Record *record;
    char *kernel;
    GArray *parts;      /* in the client's memory */
    GPtrArray *regions; /* that they are in */
    Charge charge;
    GError *refusal; /* why it may not be stored, if it turns out to be new */
    uint64_t known_id;
} Submission;

static void submission_free(Submission *submission)
{
    g_clear_pointer(&submission->job.kernel, g_ref_string_release);
    g_array_unref(submission->parts);
    g_ptr_array_unref(submission->regions);
    charge_refund(&submission->charge);
    g_clear_error(&submission->refusal);
    g_free(submission->kernel);
    g_free(submission->record);
    g_free(submission);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Submission, submission_free)

GArray *record_parts(const Record *record, bool outputs, int fd)
{
    GArray *parts = g_array_new(false, false, sizeof(Part));
    uint64_t offset = 0;

    for (uint32_t i = 0; !outputs && i < record->module_count; i++) {
        Part part = {PART_MODULE, i, record_modules(record)[i], NULL, fd, offset};

        g_array_append_val(parts, part);
        offset += part.size_bytes;
    }
    for (uint32_t i = 0; i < record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(record)[i];
        const Transfer *transfer = outputs ? &buffer->destination : &buffer->source;
        PartKind kind = outputs ? PART_OUTPUT : PART_INPUT;
        Part part = {kind, i, transfer->size_bytes, NULL, fd, transfer->region_offset};

        if (part.size_bytes)
            g_array_append_val(parts, part);
    }
    return parts;
}

static bool read_labels(Submission *submission, GError **error)
{
    const char *key = NULL, *note = "";

    if (!request_string(submission->request, "key", &key, error) ||
        !request_string(submission->request, "note", &note, error))
        return false;
    if (key && (!*key || strlen(key) > MAX_KEY_BYTES || !text_is_plain(key, strlen(key))))
        return fail(error, STATUS_INVALID, "a key must be 1 to %d bytes of plain text",
                    MAX_KEY_BYTES);
    if (strlen(note) > MAX_NOTE_BYTES)
        return fail(error, STATUS_TOO_LARGE, "a note of %zu bytes is past the limit of %d",
                    strlen(note), MAX_NOTE_BYTES);
    submission->key = key;
    submission->note = note;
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
        !(region = region_find(request->connection, id, offset, *size_bytes, error)))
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

static bool check_record(Submission *submission, size_t size_bytes, GError **error)
{
    Record *record = submission->record;
    Refusal refusal;

    if (!record_validate(record, size_bytes, &refusal))
        return fail_refusal(error, &refusal);
    if (record->repeats > 0)
        return fail(error, STATUS_INVALID, "a detached job cannot be timed");
    for (uint32_t i = 0; i < record->buffer_count; i++) {
        if (record_buffers(record)[i].kind == BUFFER_RESIDENT)
            return fail(error, STATUS_INVALID,
                        "buffer %u is a resident, which ends with its connection, so a detached "
                        "job cannot use it",
                        i);
    }
    return ticket_check(submission->request->connection, record, &submission->kernel, error);
}

static void add_part(Submission *submission, Part part, Asset *region)
{
    if (region) {
        part.fd = region->fd;
        g_ptr_array_add(submission->regions, asset_ref(region));
    }
    g_array_append_val(submission->parts, part);
    submission->job.stored_bytes += part.size_bytes;
}

/* No two share a place, so that running the job never spoils its inputs. */
static void place(Transfer *transfer, uint64_t *memory_bytes)
{
    uint64_t offset = round_up(*memory_bytes, TRANSFER_ALIGN), size_bytes = transfer->size_bytes;

    *transfer = (Transfer){.region_offset = size_bytes ? offset : 0, .size_bytes = size_bytes};
    *memory_bytes = size_bytes ? offset + size_bytes : *memory_bytes;
}

/* Lists what is to be stored, and rewrites the record. All that it names is known to exist. */
static void gather(Submission *submission)
{
    Connection *connection = submission->request->connection;
    Record *record = submission->record;
    StoredJob *job = &submission->job;

    add_part(submission, (Part){PART_RECORD, .size_bytes = record->size_bytes, .memory = record},
             NULL);
    add_part(submission,
             (Part){PART_NOTE, .size_bytes = job->note_bytes, .memory = (char *)submission->note},
             NULL);
    for (uint32_t i = 0; i < record->module_count; i++) {
        const ModuleSource *source = module_find(connection, record_modules(record)[i], NULL);

        add_part(submission, (Part){PART_MODULE, i, source->size_bytes, .offset = source->offset},
                 source->region);
        record_modules(record)[i] = source->size_bytes;
        job->memory_bytes += source->size_bytes;
    }
    for (uint32_t i = 0; i < record->buffer_count; i++) {
        RecordBuffer *buffer = &record_buffers(record)[i];
        const Transfer *source = &buffer->source;

        if (source->size_bytes)
            add_part(submission,
                     (Part){PART_INPUT, i, source->size_bytes, .offset = source->region_offset},
                     region_find(connection, source->region, 0, 0, NULL));
        job->stored_bytes += buffer->destination.size_bytes;
        place(&buffer->source, &job->memory_bytes);
        place(&buffer->destination, &job->memory_bytes);
    }
    record->tag = 0;
    record->device = -1;
}

static void describe(Submission *submission)
{
    const Connection *connection = submission->request->connection;
    const Server *server = connection->server;
    const Record *record = submission->record;
    g_autofree char *cut = g_strndup(submission->kernel, MAX_KERNEL_BYTES);
    g_autofree char *kernel = g_utf8_make_valid(cut, -1);

    submission->job = (StoredJob){.uid = connection_account(connection)->uid,
                                  .priority = record->priority,
                                  .is_private = connection->is_private,
                                  .simulated = server->config->simulate > 0,
                                  .kernel = g_ref_string_new_intern(kernel),
                                  .submitted_ms = wall_clock_ms(),
                                  .queue_limit_ms = (int64_t)record->queue_limit_ms,
                                  .stored_bytes = ENTRY_OVERHEAD_BYTES,
                                  .note_bytes = strlen(submission->note)};
    if (record->device >= 0)
        g_strlcpy(submission->job.device, server->devices->devices[record->device].uuid,
                  sizeof submission->job.device);
}

static bool admit(Submission *submission, GError **error)
{
    const Connection *connection = submission->request->connection;
    Account *account = connection_account(connection);
    Charge trial = {0};

    /* Memory that is only in use for now is waited for when the job's turn comes. */
    account_charge(account, RESOURCE_PINNED_BYTES, submission->job.memory_bytes, &trial, error);
    charge_refund(&trial);
    if (*error && (*error)->code != STATUS_BUSY)
        return false;
    g_clear_error(error);
    return server_takes_jobs(connection->server, error) &&
           account_charge(account, RESOURCE_STORED_BYTES, submission->job.stored_bytes,
                          &submission->charge, error);
}

/* A repeated submit is answered with its job even when a new job would be refused. */
static void write_job(void *data, Store *store, GError **error)
{
    Submission *submission = data;

    if (!store_find(store, &submission->job, submission->key, submission->parts,
                    &submission->known_id, error) ||
        submission->known_id)
        return;
    if (submission->refusal)
        *error = g_steal_pointer(&submission->refusal);
    else
        store_add(store, &submission->job, submission->key, submission->parts, error);
}

static void on_written(void *data, const GError *error)
{
    Submission *submission = data;
    Shelf *shelf = submission->chore.shelf;
    Request *request = submission->request;
    cJSON *reply = error ? reply_new(error->code, error->message) : reply_new(STATUS_OK, NULL);

    shelf->submitting--;
    if (!error) {
        json_add_uint(reply, "job", submission->known_id ?: submission->job.id);
        cJSON_AddBoolToObject(reply, "repeated", submission->known_id != 0);
    }
    if (!error && !submission->known_id)
        shelf_add(shelf, &submission->job);
    submission_free(submission);
    request_reply(request, reply);
}

static Submission *submission_new(Request *request, GError **error)
{
    g_autoptr(Submission) submission = g_new(Submission, 1);
    uint64_t size_bytes = 0;

    *submission =
        (Submission){.request = request,
                     .note = "",
                     .parts = g_array_new(false, false, sizeof(Part)),
                     .regions = g_ptr_array_new_with_free_func((GDestroyNotify)asset_unref)};
    if (!read_labels(submission, error) ||
        !(submission->record = copy_record(request, &size_bytes, error)) ||
        !check_record(submission, size_bytes, error))
        return NULL;
    describe(submission);
    gather(submission);
    return g_steal_pointer(&submission);
}

static bool submit(Request *request, GError **error)
{
    Server *server = request->connection->server;
    Submission *submission = submission_new(request, error);

    if (!submission)
        return false;
    if (admit(submission, &submission->refusal))
        submission->job.id = ++server->last_job_id;
    server->shelf->submitting++;
    chore_start(server->shelf, submission, write_job, on_written);
    return true;
}

bool detached_submit(Request *request, GError **error)
{
    /* A job that is wrong is no reason to make a store. */
    if (!request->connection->server->shelf->is_open) {
        g_autoptr(Submission) trial = submission_new(request, error);

        if (!trial)
            return false;
    }
    return shelf_open_for(request, true, submit, error);
}
