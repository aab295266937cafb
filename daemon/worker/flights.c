/* Sending a job to an executor, with whatever the executor lacks for it, and taking it back. */
#include "daemon/worker/internal.h"

/* What one executor keeps loaded. Past either limit, the half that was used least lately goes. */
#define SEAT_MAX_MODULES 256
#define SEAT_MAX_MODULE_BYTES ((uint64_t)256 << 20)

#define UNKNOWN_ESTIMATE_NS NS_PER_MS
#define LEAST_ESTIMATE_NS NS_PER_US
#define DMA_BYTES_PER_NS 50
/* About as many threads as a large GPU runs at once: fewer take no less time. */
#define WAVE_THREADS 262144.0
/* A window that has gone unused for this long starts again. */
#define WINDOW_MEMORY_NS (10 * NS_PER_MS)

typedef struct {
    uint64_t id;
    uint64_t module_bytes; /* 0 for anything else */
    uint64_t used_serial;
} Holding;

int64_t job_estimate_ns(const Job *job)
{
    const Program *program = job->program;
    double kernel_ns = 0;

    if (program && program->gpu_ns == 0)
        kernel_ns = UNKNOWN_ESTIMATE_NS;
    else if (program)
        kernel_ns = (double)program->gpu_ns * MAX(job->threads, WAVE_THREADS) /
                    MAX(program->threads, WAVE_THREADS);
    return (int64_t)CLAMP(kernel_ns * record_runs(job->record), LEAST_ESTIMATE_NS,
                          3600 * NS_PER_S) +
           (int64_t)(job->dma_bytes / DMA_BYTES_PER_NS);
}

/* An estimate rises at once and falls slowly, since one that is too low does the harm. */
void job_learn(const Job *job, int64_t gpu_ns)
{
    Program *program = job->program;

    if (!program || record_is_tuned(job->record))
        return;
    if (MAX(job->threads, WAVE_THREADS) == MAX(program->threads, WAVE_THREADS))
        gpu_ns = MAX(gpu_ns, program->gpu_ns - (program->gpu_ns - gpu_ns) / 4);
    *program = (Program){.proven = true, .gpu_ns = MAX(gpu_ns, 1), .threads = job->threads};
}

bool seat_needs_idle_for(const Seat *seat, const Job *job)
{
    if (job->alone || (job->program && !job->program->proven))
        return true;
    for (uint32_t i = 0; i < job->asset_count; i++) {
        const Asset *asset = job->assets[i];

        if (asset->kind != ASSET_REGION && !g_hash_table_contains(seat->assets, &asset->id))
            return true;
    }
    return false;
}

void seat_drop_asset(Seat *seat, uint64_t id)
{
    const Holding *holding = g_hash_table_lookup(seat->assets, &id);

    if (!holding || seat->state != SEAT_ACTIVE)
        return;
    seat->module_count -= holding->module_bytes > 0;
    seat->module_bytes -= holding->module_bytes;
    g_hash_table_remove(seat->assets, &id);
    seat_post(seat, (Letter){COMMAND_DETACH, .id = id});
}

static int compare_use(const void *a, const void *b)
{
    const Holding *first = a, *second = b;

    return (first->used_serial > second->used_serial) - (first->used_serial < second->used_serial);
}

/* The seat has nothing in flight, since a module is about to be loaded. */
static void evict_modules(Seat *seat)
{
    g_autoptr(GList) holdings = g_list_sort(g_hash_table_get_values(seat->assets), compare_use);

    for (const GList *link = holdings; link; link = link->next) {
        const Holding *holding = link->data;

        if (seat->module_count <= SEAT_MAX_MODULES / 2 &&
            seat->module_bytes <= SEAT_MAX_MODULE_BYTES / 2)
            break;
        if (holding->module_bytes > 0 && holding->used_serial < seat->serial)
            seat_drop_asset(seat, holding->id);
    }
}

static void supply(Seat *seat, const Job *job)
{
    unsigned gpu = seat->gpu->index;
    bool loading = false;

    for (uint32_t i = 0; i < job->asset_count; i++) {
        Asset *asset = job->assets[i];
        Holding *holding = g_hash_table_lookup(seat->assets, &asset->id);

        if (!holding) {
            holding = g_new0(Holding, 1);
            holding->id = asset->id;
            if (asset->kind == ASSET_MODULE) {
                holding->module_bytes = g_bytes_get_size(asset->images[gpu]);
                seat->module_count++;
                seat->module_bytes += holding->module_bytes;
                loading = true;
            }
            g_hash_table_insert(seat->assets, &holding->id, holding);
            asset->seen_by |= gpu_bit(gpu);
            seat_post(seat, (Letter){COMMAND_ATTACH, .asset = asset});
        }
        holding->used_serial = seat->serial;
    }
    if (loading &&
        (seat->module_count > SEAT_MAX_MODULES || seat->module_bytes > SEAT_MAX_MODULE_BYTES))
        evict_modules(seat);
}

void seat_send(Seat *seat, Job *job, int64_t now_ns)
{
    Gpu *gpu = seat->gpu;

    if (seat->flights.length == 0 && now_ns - seat->used_ns > WINDOW_MEMORY_NS)
        seat->window = FIRST_WINDOW;
    seat->exclusive = job->alone = seat_needs_idle_for(seat, job);
    seat->used_ns = now_ns;

    job->state = JOB_RUNNING;
    job->seat = seat;
    job->device = (int)gpu->index;
    job->serial = ++seat->serial;
    job->slot = seat->free_slots[seat->flights.length];
    job->estimate_ns = job_estimate_ns(job);
    job->seat_clock_ns = seat->clock_ns;
    job->sent_ns = now_ns;
    seat->by_slot[job->slot] = job;
    seat->unordered += !job->ordered;
    if (seat->flights.length > 0 && seat->unordered > 0)
        seat->company_serial = job->serial;
    list_append(&seat->flights, &job->link, job);

    seat->load_ns += job->estimate_ns;
    gpu->ledger.flight_bytes += job->device_bytes;
    job->tenant->account->device_bytes += job->device_bytes;
    queue_charge_estimate(&gpu->fleet->queue, job->tenant, job->record->priority, job->estimate_ns);

    tuning_note_flight(seat, job);
    supply(seat, job);
    seat_post(seat, (Letter){COMMAND_JOB, .job = job});
    gpu_check_by(gpu,
                 now_ns + MIN(STALL_NS, (int64_t)MIN(job->record->timeout_ms, 1000) * NS_PER_MS));
}

void seat_land(Seat *seat, Job *job, int64_t gpu_ns, int64_t now_ns)
{
    Account *account = job->tenant->account;

    if (2 * seat->flights.length > seat->window && seat->window < WIRE_SLOTS)
        seat->window++;
    g_queue_unlink(&seat->flights, &job->link);
    seat->free_slots[seat->flights.length] = job->slot;
    seat->by_slot[job->slot] = NULL;
    seat->unordered -= !job->ordered;
    seat->load_ns -= job->estimate_ns;
    seat->exclusive = false;
    seat->progress_clock_ns = seat->clock_ns;
    seat->used_ns = now_ns;
    job->seat = NULL;

    seat->gpu->ledger.flight_bytes -= job->device_bytes;
    account->device_bytes -= job->device_bytes;
    gpu_ns = MAX(gpu_ns, LEAST_ESTIMATE_NS) + (int64_t)(job->dma_bytes / DMA_BYTES_PER_NS);
    account->gpu_ns += gpu_ns;
    queue_settle(&seat->gpu->fleet->queue, job->tenant, job->record->priority, job->estimate_ns,
                 gpu_ns);
}

bool seat_chunk_made(Seat *seat, uint64_t id, int fd)
{
    Job *job = list_first(&seat->flights);
    Asset *chunk = job && job->clears ? job->uses[0].resident->chunk : NULL;

    if (!chunk || chunk->id != id || chunk->fd >= 0)
        return false;
    /* The memory that the job was allowed is now the chunk's, whatever becomes of the job. */
    chunk->fd = fd;
    seat->gpu->ledger.flight_bytes -= job->device_bytes;
    seat->gpu->ledger.resident_bytes += job->device_bytes;
    job->device_bytes = 0;
    return true;
}
