#include "daemon/admission/admit.h"

#include "daemon/admission/backlog.h"
#include "daemon/admission/handles.h"
#include "daemon/admission/handover.h"
#include "daemon/admission/resident_handles.h"
#include "daemon/admission/turns.h"
#include "daemon/admission/uses.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/base/recycler.h"
#include "daemon/ipc/layout.h"
#include "daemon/scheduler/hazards.h"

#include <inttypes.h>

/* Past this many pairs, outputs are taken to overlap inputs without looking. */
#define MAX_OVERLAP_CHECKS 4096
/* Such a record shares a block with its submission. A larger one gets memory only once charged. */
#define SMALL_RECORD_BYTES 1280

static bool add_transfer(Submission *submission, const Transfer *transfer, GError **error)
{
    Job *job = &submission->job;

    if (transfer->size_bytes == 0)
        return true;

    Asset *region = region_find(submission->client, transfer->region, transfer->region_offset,
                                transfer->size_bytes, error);
    if (region &&
        (job->spec.asset_count == 0 || job->spec.assets[job->spec.asset_count - 1] != region))
        job->spec.assets[job->spec.asset_count++] = asset_ref(region);
    return region != NULL;
}

static void add_use(Job *job, HeldResident *held, Access access)
{
    for_each_use(use, job) {
        if (copy_of(use)->held == held) {
            /* Named twice, it may be read under one name before it is replaced under the other. */
            use->access = use->access == access ? access : ACCESS_WRITE;
            return;
        }
    }
    job->uses[job->use_count++] = use_new(&held->unbound, access);
}

static bool add_resident(Submission *submission, const RecordBuffer *buffer, GError **error)
{
    HeldResident *held = resident_find(submission->client, buffer->resident, error);
    Job *job = &submission->job;

    if (!held)
        return false;
    if (buffer->size_bytes != held->size_bytes)
        return fail(error, STATUS_INVALID,
                    "resident %" PRIu64 " has %" PRIu64 " bytes, not %" PRIu64, buffer->resident,
                    held->size_bytes, buffer->size_bytes);
    if (held->is_fixed && !(job->gpus & gpu_bit(held->origin)))
        return fail(error, STATUS_INVALID,
                    "the job names a resident that is mapped, and so stays on GPU %u, but must run "
                    "on GPU %d",
                    held->origin, __builtin_ctzll(job->gpus));
    if (held->is_fixed)
        job->gpus = gpu_bit(held->origin);
    add_use(job, held, buffer->access);
    return true;
}

static bool overlap(const Transfer *a, const Transfer *b)
{
    return a->size_bytes && b->size_bytes && a->region == b->region &&
           a->region_offset < b->region_offset + b->size_bytes &&
           b->region_offset < a->region_offset + a->size_bytes;
}

static bool is_in_place(const Record *record)
{
    const RecordBuffer *buffers = record_buffers(record);
    size_t checks = 0;

    for (uint32_t i = 0; i < record->buffer_count; i++) {
        for (uint32_t j = 0; buffers[i].destination.size_bytes && j < record->buffer_count; j++) {
            if (++checks > MAX_OVERLAP_CHECKS ||
                overlap(&buffers[i].destination, &buffers[j].source))
                return true;
        }
    }
    return false;
}

/* What the job asks for beyond the stack and the heap that every context has. */
static uint64_t stack_and_heap_bytes(const Submission *submission)
{
    const DeviceList *devices = submission->client->admission->devices;
    const Record *record = submission->job.spec.record;
    uint64_t heap_bytes = record->heap_units ? layout_heap_bytes(record_heap_bytes(record)) : 0;
    uint64_t threads = 0;

    if (record_stack_bytes(record) <= RECORD_DEFAULT_STACK_BYTES)
        return heap_bytes;
    for (unsigned i = 0; i < devices->count; i++) {
        if (submission->job.gpus & gpu_bit(i))
            threads = MAX(threads, devices->devices[i].threads);
    }
    return heap_bytes + threads * (record_stack_bytes(record) - RECORD_DEFAULT_STACK_BYTES);
}

static bool add_buffers(Submission *submission, GError **error)
{
    Job *job = &submission->job;
    Layout layout;

    /* Any job may be fenced once. That takes little more, which counts as the executor's own. */
    layout_begin(&layout, job->spec.record, record_is_tuned(job->spec.record));
    for (uint32_t i = 0; i < job->spec.record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(job->spec.record)[i];

        layout_add(&layout, buffer);
        if (!add_transfer(submission, &buffer->source, error) ||
            !add_transfer(submission, &buffer->destination, error) ||
            (buffer->kind == BUFFER_RESIDENT && !add_resident(submission, buffer, error)))
            return false;
    }
    job->spec.device_bytes =
        round_up(layout.pool_bytes + layout.fenced_bytes + layout_copies_bytes(job->spec.record) +
                     stack_and_heap_bytes(submission),
                 LEDGER_GRAIN_BYTES);
    job->spec.dma_bytes = layout.dma_bytes;
    job->spec.in_place = submission->client->has_aliases || is_in_place(job->spec.record);
    return true;
}

static GpuMask gpus_that_could_hold(const DeviceList *devices, uint64_t size_bytes)
{
    GpuMask gpus = 0;

    for (unsigned i = 0; i < devices->count; i++) {
        if (size_bytes <= ledger_capacity_bytes(devices->devices[i].memory_bytes))
            gpus |= gpu_bit(i);
    }
    return gpus;
}

static uint64_t largest_capacity_bytes(const DeviceList *devices, GpuMask gpus)
{
    uint64_t most_bytes = 0;

    for (unsigned i = 0; i < devices->count; i++) {
        if (gpus & gpu_bit(i))
            most_bytes = MAX(most_bytes, ledger_capacity_bytes(devices->devices[i].memory_bytes));
    }
    return most_bytes;
}

static bool is_unpinned_transfer(const Job *job)
{
    const Record *record = job->spec.record;

    return record->step_count == 0 && record->device < 0 && job->use_count == 1 &&
           job->spec.device_bytes == 0;
}

/* Leaves the job only the GPUs that are large enough. */
static bool check_memory(Submission *submission, GError **error)
{
    const DeviceList *devices = submission->client->admission->devices;
    Job *job = &submission->job;
    uint64_t needed_bytes = job->spec.device_bytes;

    for (uint32_t i = 0; i < job->use_count; i++)
        needed_bytes += job->uses[i].resident->size_bytes;
    /* A spilled resident is read and written in host memory, by way of any GPU's executor. */
    if (needed_bytes == 0 ||
        (is_unpinned_transfer(job) && copy_of(job->uses)->held->gpu == IN_HOST))
        return true;

    GpuMask large_enough = gpus_that_could_hold(devices, needed_bytes);
    /* A client that is limited to smaller GPUs can still reach a named resident where it is. */
    if (!(job->gpus & large_enough) && is_unpinned_transfer(job))
        job->gpus = large_enough ?: job->gpus;
    if (!(job->gpus & large_enough))
        return fail(
            error, STATUS_TOO_LARGE,
            "the job needs %" PRIu64
            " bytes of device memory, and no GPU that it may use can give more than %" PRIu64,
            needed_bytes, largest_capacity_bytes(devices, job->gpus));
    job->gpus &= large_enough;
    return job->spec.device_bytes == 0 ||
           account_could_grant(job->spec.entity->account, RESOURCE_RESIDENT_BYTES,
                               job->spec.device_bytes, error);
}

static bool add_modules(Submission *submission, GError **error)
{
    Job *job = &submission->job;

    for (uint32_t i = 0; i < job->spec.record->module_count; i++) {
        const ModuleSource *source =
            module_find(submission->client, record_modules(job->spec.record)[i], error);

        if (!source)
            return false;
        /* Before its residents are placed. With no GPU left, the module will say why. */
        job->gpus = job->gpus & source->gpus ?: job->gpus;
        job->spec.assets[job->spec.asset_count++] =
            &module_cache_use(submission->client->admission->modules, source)->asset;
    }
    return true;
}

static bool choose_gpus(Submission *submission, GError **error)
{
    unsigned count = submission->client->admission->devices->count;
    int32_t device = submission->job.spec.record->device;

    if (device < -1 || device >= (int32_t)count)
        return fail(error, STATUS_INVALID, "there is no GPU %d; the daemon has %u", device, count);

    GpuMask gpus = submission->client->gpus & (device >= 0 ? gpu_bit(device) : ~(GpuMask)0);
    submission->job.gpus = gpus & ~submission->client->admission->unusable_gpus ?: gpus;
    return submission->job.gpus ||
           fail(error, STATUS_INVALID, "GPU %d is not among those that this client is limited to",
                device);
}

static bool check_draining(const Submission *submission, GError **error)
{
    const Client *client = submission->client;

    return client->is_internal || record_only_downloads(submission->job.spec.record) ||
           admission_gpus_take_jobs(client->admission, submission->job.gpus, error);
}

/* A job that left its timeout to the default is not refused for it; see shorten_timeout(). */
static bool check_timeout(const Submission *submission, GError **error)
{
    uint64_t most_ms = client_account(submission->client)->max_timeout_ms;
    Record *record = submission->job.spec.record;
    bool is_default =
        record->timeout_ms == RECORD_DEFAULT_TIMEOUT_MS && !(record->flags & RECORD_OWN_TIMEOUT);

    record->flags &= ~RECORD_OWN_TIMEOUT;
    if (most_ms == 0 || record->timeout_ms <= most_ms || is_default)
        return true;
    return fail(error, STATUS_TOO_LARGE,
                "a timeout of %" PRIu64 " ms is past the limit of %" PRIu64
                " ms (quotas.max_timeout)",
                record->timeout_ms, most_ms);
}

static void shorten_timeout(const Client *client, Record *record)
{
    uint64_t most_ms = client_account(client)->max_timeout_ms;

    if (most_ms > 0 && record->timeout_ms == RECORD_DEFAULT_TIMEOUT_MS)
        record->timeout_ms = MIN(record->timeout_ms, most_ms);
}

static bool check_limits(Submission *submission, GError **error)
{
    return check_timeout(submission, error) &&
           (check_memory(submission, error) || submission_explain_size(submission, error));
}

/* Gives the submission a private copy of a record, if that is sound. */
static bool take_record(Submission *submission, const void *record, size_t size_bytes,
                        GError **error)
{
    Record *copy = submission->block_bytes ? (Record *)(submission + 1) : g_malloc(size_bytes);
    Refusal refusal;

    if (record_validate(memcpy(copy, record, size_bytes), size_bytes, &refusal)) {
        submission->job.spec.record = copy;
        return true;
    }
    if (!submission->block_bytes)
        g_free(copy);
    return fail_refusal(error, &refusal);
}

static bool resolve(Submission *submission, GError **error)
{
    Job *job = &submission->job;
    const Record *record = job->spec.record;
    size_t residents = 0;

    if (record->flags & RECORD_HALF_WRITTEN)
        return fail(error, STATUS_INTERRUPTED, "its transfer stopped part of the way through");
    if (record->flags & RECORD_WITHDRAWN)
        return fail(error, STATUS_INTERRUPTED, "it ended while it waited for other jobs");
    for (uint32_t i = 0; i < record->buffer_count; i++)
        residents += record_buffers(record)[i].kind == BUFFER_RESIDENT;

    size_t most_assets = record->module_count + 2 * record->buffer_count + residents;
    job->spec.assets = most_assets <= G_N_ELEMENTS(submission->few_assets)
                           ? submission->few_assets
                           : g_new(Asset *, most_assets);
    job->uses = g_new(Use, residents);
    return choose_gpus(submission, error) && add_modules(submission, error) &&
           add_buffers(submission, error);
}

static bool admit(Submission *submission, size_t size_bytes, GError **error)
{
    const Client *client = submission->client;
    Account *account = client_account(client);

    return account_charge(account, RESOURCE_JOBS, 1, &submission->count, error) &&
           account_charge(account, RESOURCE_QUEUED_BYTES, sizeof *submission + size_bytes,
                          &submission->bytes, error);
}

/* Data can be saved from a daemon that is draining. */
static bool check_open(const Submission *submission, GError **error)
{
    const Client *client = submission->client;
    const Admission *admission = client->admission;
    bool saves_data = admission->draining && !admission->stopping &&
                      record_only_downloads(submission->job.spec.record);

    return client->is_internal || saves_data || admission_takes_jobs(admission, error);
}

/* Later jobs were written on the assumption that this one would run. */
static void damage_residents(Submission *submission, const Record *record, size_t size_bytes)
{
    const JobResult *result = &submission->job.result;
    g_autoptr(GRefString) damage = NULL;

    for (uint32_t i = 0; record_has_buffer_table(record, size_bytes) && i < record->buffer_count;
         i++) {
        const RecordBuffer *buffer = &record_buffers(record)[i];
        bool writes = buffer->kind == BUFFER_RESIDENT &&
                      (buffer->access != ACCESS_READ || buffer->source.size_bytes);
        HeldResident *held =
            writes ? resident_find(submission->client, buffer->resident, NULL) : NULL;

        if (!held)
            continue;
        if (record->flags & RECORD_HALF_WRITTEN)
            resident_copy(held, held->good)->torn_by = submission->job.spec.id;
        damage = damage ?: hazards_describe("a refused job", result);
        turns_spoil(held, damage);
    }
}

static void refuse_submission(Submission *submission, const void *record, size_t size_bytes,
                              const GError *error)
{
    /* Only the tables are wanted of a record that was not kept. */
    size_t table_bytes =
        MIN(size_bytes, record_tables_bytes(RECORD_MAX_MODULES, RECORD_MAX_BUFFERS));
    g_autofree Record *tables = submission->job.spec.record ? NULL : g_memdup2(record, table_bytes);

    submission->job.result.status = error->code;
    submission->job.result.message = g_strdup(error->message);
    damage_residents(submission, submission->job.spec.record ?: tables, table_bytes);
    submission_finish(submission, clock_now_ns());
}

Submission *submission_submit(Client *client, const void *record, size_t size_bytes,
                              SubmissionDone done, void *data)
{
    return submission_submit_as(client, ++client->admission->last_job_id, record, size_bytes, done,
                                data);
}

Submission *submission_submit_as(Client *client, uint64_t id, const void *record, size_t size_bytes,
                                 SubmissionDone done, void *data)
{
    Admission *admission = client->admission;
    uint32_t block_bytes = size_bytes <= SMALL_RECORD_BYTES ? sizeof(Submission) + size_bytes : 0;
    Submission *submission = block_bytes ? recycler_take(block_bytes) : g_new(Submission, 1);
    g_autoptr(GError) error = NULL;

    *submission =
        (Submission){.job = {.spec.id = id, .spec.entity = &client->entity, .result.device = -1},
                     .client = client,
                     .done = done,
                     .data = data,
                     .block_bytes = block_bytes};
    memcpy(&submission->tag, record, sizeof submission->tag);
    if (!admit(submission, size_bytes, &error) ||
        !take_record(submission, record, size_bytes, &error) || !check_open(submission, &error) ||
        !resolve(submission, &error) || !check_limits(submission, &error) ||
        !check_draining(submission, &error)) {
        refuse_submission(submission, record, size_bytes, error);
        return NULL;
    }

    shorten_timeout(client, submission->job.spec.record);
    admission->unfinished++;
    list_append(&client->submissions, &submission->link, submission);
    if (submission->job.use_count > 0 || submission->job.spec.device_bytes > 0)
        backlog_admit(submission);
    list_append(&admission->incoming, &submission->wait_link, submission);
    if (!data && client->by_tag)
        g_hash_table_replace(client->by_tag, &submission->tag, submission);
    return submission;
}

bool submission_check(Client *client, Record *record, char **kernel, GpuMask *gpus, GError **excess,
                      GError **error)
{
    Submission *submission = g_new(Submission, 1);

    *submission = (Submission){.job = {.spec.record = record, .spec.entity = &client->entity},
                               .client = client};

    bool ok = resolve(submission, error);
    if (ok)
        check_limits(submission, excess);
    *kernel = g_strdup(submission_kernel(submission));
    *gpus = submission->job.gpus;
    submission->job.spec.record = NULL;
    submission_free(submission);
    return ok;
}
