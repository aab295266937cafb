/* From a record to a job: every id is looked up among the connection's own, every range is checked
 * against what it names, and the job is charged for before anything is allocated for it. */
#include "daemon/server/ticket.h"

#include "daemon/error.h"
#include "daemon/executor/layout.h"
#include "daemon/list.h"
#include "daemon/queue/order.h"
#include "daemon/server/holdings.h"

#include <inttypes.h>

/* Past this many pairs, outputs are taken to overlap inputs without looking. */
#define MAX_OVERLAP_CHECKS 4096

static bool add_transfer(Ticket *ticket, const Transfer *transfer, GError **error)
{
    Job *job = &ticket->job;

    if (transfer->size_bytes == 0)
        return true;

    Asset *region = region_find(ticket->connection, transfer->region, transfer->region_offset,
                                transfer->size_bytes, error);
    if (region && (job->asset_count == 0 || job->assets[job->asset_count - 1] != region))
        job->assets[job->asset_count++] = asset_ref(region);
    return region != NULL;
}

static void add_use(Job *job, HeldResident *held, Access access)
{
    for (Use *use = job->uses; use < job->uses + job->use_count; use++) {
        if (use->resident == &held->resident) {
            /* Named twice, it may be read under one name before it is replaced under the other. */
            use->access = use->access == access ? access : ACCESS_WRITE;
            return;
        }
    }
    job->uses[job->use_count++] = (Use){.resident = &held->resident, .access = access};
    job->assets[job->asset_count++] = asset_ref(held->resident.chunk);
    resident_ref(held);
}

static bool add_resident(Ticket *ticket, const RecordBuffer *buffer, GError **error)
{
    HeldResident *held = resident_find(ticket->connection, buffer->resident, error);
    Job *job = &ticket->job;

    if (!held)
        return false;
    if (buffer->size_bytes != held->resident.size_bytes)
        return fail(error, STATUS_INVALID,
                    "resident %" PRIu64 " has %" PRIu64 " bytes, not %" PRIu64, buffer->resident,
                    held->resident.size_bytes, buffer->size_bytes);
    if (!(job->gpus & gpu_bit(held->gpu)))
        return fail(error, STATUS_INVALID, "the job names a resident on GPU %u, but %s GPU %d",
                    held->gpu, job->use_count ? "also one on" : "is pinned to",
                    __builtin_ctzll(job->gpus));
    job->gpus = gpu_bit(held->gpu);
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

static bool add_buffers(Ticket *ticket, GError **error)
{
    Job *job = &ticket->job;
    Layout layout;

    layout_begin(&layout, job->record);
    for (uint32_t i = 0; i < job->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(job->record)[i];

        layout_add(&layout, buffer);
        if (!add_transfer(ticket, &buffer->source, error) ||
            !add_transfer(ticket, &buffer->destination, error) ||
            (buffer->kind == BUFFER_RESIDENT && !add_resident(ticket, buffer, error)))
            return false;
    }
    job->device_bytes =
        round_up(layout.pool_bytes + layout_copies_bytes(job->record), LEDGER_GRAIN_BYTES);
    job->dma_bytes = layout.dma_bytes;
    job->in_place = ticket->connection->has_aliases || is_in_place(job->record);
    return true;
}

static bool check_memory(Ticket *ticket, GError **error)
{
    const DeviceList *devices = ticket->connection->server->devices;
    Job *job = &ticket->job;
    uint64_t needed_bytes = job->device_bytes, most_bytes = 0;
    Charge trial;

    if (job->device_bytes == 0)
        return true;
    for (uint32_t i = 0; i < job->use_count; i++)
        needed_bytes += job->uses[i].resident->size_bytes;
    for (unsigned i = 0; i < devices->count; i++) {
        uint64_t capacity_bytes =
            job->gpus & gpu_bit(i) ? ledger_capacity_bytes(devices->devices[i].memory_bytes) : 0;

        most_bytes = MAX(most_bytes, capacity_bytes);
        if (needed_bytes > capacity_bytes)
            job->gpus &= ~gpu_bit(i);
    }
    if (!job->gpus)
        return fail(
            error, STATUS_TOO_LARGE,
            "the job needs %" PRIu64
            " bytes of device memory, and no GPU that it may use can give more than %" PRIu64,
            needed_bytes, most_bytes);
    /* Beside its user's residents. Beside that user's other jobs, it just waits. */
    if (!account_charge(job->tenant->account, RESOURCE_RESIDENT_BYTES, job->device_bytes, &trial,
                        error))
        return false;
    charge_refund(&trial);
    return true;
}

static bool add_modules(Ticket *ticket, GError **error)
{
    Job *job = &ticket->job;

    for (uint32_t i = 0; i < job->record->module_count; i++) {
        const ModuleSource *source =
            module_find(ticket->connection, record_modules(job->record)[i], error);

        if (!source)
            return false;
        job->assets[job->asset_count++] =
            &module_cache_use(ticket->connection->server->modules, source)->asset;
    }
    return true;
}

static bool choose_gpus(Ticket *ticket, GError **error)
{
    unsigned count = ticket->connection->server->devices->count;
    int32_t device = ticket->job.record->device;

    if (device < -1 || device >= (int32_t)count)
        return fail(error, STATUS_INVALID, "there is no GPU %d; the daemon has %u", device, count);
    ticket->job.gpus =
        device >= 0 ? gpu_bit(device) : ~(GpuMask)0 >> (PROTOCOL_MAX_DEVICES - count);
    return true;
}

/* Gives the ticket a private copy of a record, if that is sound. */
static bool take_record(Ticket *ticket, const void *record, size_t size_bytes, GError **error)
{
    g_autofree Record *copy = g_memdup2(record, size_bytes);
    Refusal refusal;

    if (!record_validate(copy, size_bytes, &refusal))
        return fail_refusal(error, &refusal);
    ticket->job.record = g_steal_pointer(&copy);
    return true;
}

static bool resolve(Ticket *ticket, GError **error)
{
    Job *job = &ticket->job;
    const Record *record = job->record;
    size_t residents = 0;

    for (uint32_t i = 0; i < record->buffer_count; i++)
        residents += record_buffers(record)[i].kind == BUFFER_RESIDENT;
    job->assets = g_new(Asset *, record->module_count + 2 * record->buffer_count + residents);
    job->uses = g_new(Use, residents);
    return choose_gpus(ticket, error) && add_modules(ticket, error) && add_buffers(ticket, error) &&
           check_memory(ticket, error);
}

static bool admit(Ticket *ticket, size_t size_bytes, GError **error)
{
    const Connection *connection = ticket->connection;
    Account *account = connection_account(connection);

    return (connection->fd < 0 || server_takes_jobs(connection->server, error)) &&
           account_charge(account, RESOURCE_JOBS, 1, &ticket->count, error) &&
           account_charge(account, RESOURCE_QUEUED_BYTES, sizeof *ticket + size_bytes,
                          &ticket->bytes, error);
}

/* Later jobs were written on the assumption that this one would run. */
static void damage_residents(Ticket *ticket, const Record *record, size_t size_bytes)
{
    Server *server = ticket->connection->server;

    for (uint32_t i = 0; record_has_buffer_table(record, size_bytes) && i < record->buffer_count;
         i++) {
        const RecordBuffer *buffer = &record_buffers(record)[i];
        bool writes = buffer->kind == BUFFER_RESIDENT &&
                      (buffer->access != ACCESS_READ || buffer->source.size_bytes);
        HeldResident *held =
            writes ? resident_find(ticket->connection, buffer->resident, NULL) : NULL;

        if (!held)
            continue;
        tickets_flush(server);
        crew_lock(server->crew);
        order_refuse(&held->resident, ticket->job.status, ticket->job.message);
        crew_unlock(server->crew);
    }
}

static void refuse_ticket(Ticket *ticket, const void *record, size_t size_bytes,
                          const GError *error)
{
    /* Only the tables are wanted of a record that was not kept. */
    size_t table_bytes =
        MIN(size_bytes, record_tables_bytes(RECORD_MAX_MODULES, RECORD_MAX_BUFFERS));
    g_autofree Record *tables = ticket->job.record ? NULL : g_memdup2(record, table_bytes);

    ticket->job.status = error->code;
    ticket->job.message = g_strdup(error->message);
    damage_residents(ticket, ticket->job.record ?: tables, table_bytes);
    ticket_finish(ticket, clock_now_ns());
}

Ticket *ticket_submit(Connection *connection, const void *record, size_t size_bytes,
                      TicketDone done, void *data)
{
    return ticket_submit_as(connection, ++connection->server->last_job_id, record, size_bytes, done,
                            data);
}

Ticket *ticket_submit_as(Connection *connection, uint64_t id, const void *record, size_t size_bytes,
                         TicketDone done, void *data)
{
    Server *server = connection->server;
    Ticket *ticket = g_new(Ticket, 1);
    g_autoptr(GError) error = NULL;

    *ticket = (Ticket){.job = {.id = id, .tenant = &connection->tenant, .device = -1},
                       .connection = connection,
                       .done = done,
                       .data = data};
    memcpy(&ticket->tag, record, sizeof ticket->tag);
    if (!admit(ticket, size_bytes, &error) || !take_record(ticket, record, size_bytes, &error) ||
        !resolve(ticket, &error)) {
        refuse_ticket(ticket, record, size_bytes, error);
        return NULL;
    }

    server->unfinished++;
    list_append(&connection->tickets, &ticket->link, ticket);
    list_append(&server->incoming, &ticket->wait_link, ticket);
    if (!data)
        g_hash_table_replace(connection->by_tag, &ticket->tag, ticket);
    return ticket;
}

bool ticket_check(Connection *connection, Record *record, char **kernel, GError **error)
{
    Ticket *ticket = g_new(Ticket, 1);

    *ticket = (Ticket){.job = {.record = record, .tenant = &connection->tenant},
                       .connection = connection};

    bool ok = resolve(ticket, error);
    *kernel = g_strdup(ticket_kernel(ticket));
    ticket->job.record = NULL;
    ticket_free(ticket);
    return ok;
}

void ticket_free(Ticket *ticket)
{
    Job *job = &ticket->job;

    for (uint32_t i = 0; i < job->use_count; i++)
        resident_unref((HeldResident *)job->uses[i].resident);
    for (uint32_t i = 0; i < job->asset_count; i++) {
        if (job->assets[i]->kind == ASSET_MODULE)
            module_release((Module *)job->assets[i]);
        else
            asset_unref(job->assets[i]);
    }
    charge_refund(&ticket->count);
    charge_refund(&ticket->bytes);
    g_free(job->uses);
    g_free(job->assets);
    g_free(job->record);
    g_free(job->message);
    g_free(job->log);
    g_free(job->warnings);
    g_bytes_unref(job->samples_ns);
    g_free(ticket);
}

/* A job that was refused early has no modules. */
static const char *launched_kernel(const Job *job, const RecordStep *launch)
{
    if (launch->name_bytes)
        return step_name(launch);

    const Module *module =
        launch->module < job->asset_count ? (const Module *)job->assets[launch->module] : NULL;
    return module && module->image.traits.only_kernel[0] ? module->image.traits.only_kernel
                                                         : "(unnamed)";
}

const char *ticket_kernel(const Ticket *ticket)
{
    const Record *record = ticket->job.record;
    const RecordStep *step = record ? record_first_step(record) : NULL;

    for (uint32_t i = 0; record && i < record->step_count; i++, step = step_next(step)) {
        if (step->kind == STEP_LAUNCH)
            return launched_kernel(&ticket->job, step);
    }
    return "(no kernel)";
}

void ticket_stages(const Ticket *ticket, uint64_t *stage_ns)
{
    const Job *job = &ticket->job;
    int64_t starts[STAGE_COUNT] = {job->accepted_ns, job->queued_ns, job->sent_ns, job->launched_ns,
                                   job->finished_ns};
    int64_t end_ns = ticket->ended_ns;

    /* The last stage that it reached ran until it ended. A repeat leaves later stamps stale. */
    for (int stage = STAGE_COUNT; stage-- > 0;) {
        bool reached =
            starts[stage] != 0 && (stage <= STAGE_PREPARE || starts[stage] >= job->sent_ns);

        stage_ns[stage] = reached ? MAX(end_ns - starts[stage], 0) : 0;
        end_ns = reached ? starts[stage] : end_ns;
    }
}
