#include "daemon/admission/placement.h"

#include "daemon/admission/load.h"
#include "daemon/admission/moves.h"
#include "daemon/admission/resident_handles.h"
#include "daemon/admission/uses.h"
#include "daemon/ipc/layout.h"
#include "daemon/scheduler/hazards.h"

/* What one crossing of the bus is taken to cost, on a machine with PCIe 4. */
#define MOVE_BYTES_PER_NS 25
#define MOVE_OVERHEAD_NS (100 * NS_PER_US)
/* Making memory waits for the executor to be idle. */
#define NEW_COPY_NS NS_PER_MS

static HeldResident *held_of(const Use *use)
{
    return copy_of(use)->held;
}

/* Until the job is bound, a buffer names its resident by the index of the use. */
Unbound placement_begin(Submission *submission)
{
    Job *job = &submission->job;
    Unbound unbound = {submission, job->uses, job->use_count};

    for (uint32_t i = 0; job->use_count > 0 && i < job->spec.record->buffer_count; i++) {
        RecordBuffer *buffer = &record_buffers(job->spec.record)[i];

        if (buffer->kind != BUFFER_RESIDENT)
            continue;

        const HeldResident *held = resident_find(submission->client, buffer->resident, NULL);
        for (buffer->resident = 0; held_of(&job->uses[buffer->resident]) != held;)
            buffer->resident++;
    }
    job->use_count = 0;
    return unbound;
}

/* ---- Choosing ------------------------------------------------------------------------------- */

bool placement_is_transfer(const Unbound *job)
{
    const Record *record = job->submission->job.spec.record;
    const RecordBuffer *buffer = record_buffers(record);

    if (record->step_count > 0 || record->buffer_count != 1 || job->use_count != 1 ||
        record->flags || record_is_tuned(record) || job->submission->job.spec.device_bytes > 0)
        return false;
    /* One that reads and has no destination is there to bring the resident to a GPU. */
    if (buffer->access == ACCESS_READ)
        return buffer->destination.size_bytes > 0;
    return buffer->destination.size_bytes == 0;
}

static bool can_use_host_copy(const Unbound *job)
{
    const HeldResident *held = held_of(job->uses);

    if (held->is_fixed)
        return false;
    return held->gpu == IN_HOST ||
           (!use_writes(job->uses) && copy_is_leaving(resident_latest(held)) && held->host &&
            held->host->is_current);
}

static bool has_usable_copy(const HeldResident *held, unsigned gpu)
{
    return held->copies[gpu] && !copy_is_leaving(held->copies[gpu]);
}

/* What it adds to a sum that is then rounded up to whole chunks. */
static uint64_t footprint_bytes(const HeldResident *held)
{
    uint64_t size_bytes = layout_guarded_bytes(held->size_bytes);

    return resident_would_share(held) ? size_bytes : round_up(size_bytes, LEDGER_GRAIN_BYTES);
}

static bool needs_new_chunk(const HeldResident *held, unsigned gpu)
{
    return !has_usable_copy(held, gpu) && !resident_has_gap(held, gpu);
}

uint64_t placement_missing_bytes(const Unbound *job, unsigned gpu)
{
    uint64_t size_bytes = 0;

    for_each_use(use, job) {
        if (needs_new_chunk(held_of(use), gpu))
            size_bytes += footprint_bytes(held_of(use));
    }
    return round_up(size_bytes, LEDGER_GRAIN_BYTES);
}

uint64_t placement_packed_bytes(const Unbound *job)
{
    uint64_t size_bytes = 0;

    for_each_use(use, job)
        size_bytes += footprint_bytes(held_of(use));
    return round_up(size_bytes, LEDGER_GRAIN_BYTES);
}

uint64_t placement_shared_bytes(const Unbound *job, unsigned gpu)
{
    uint64_t size_bytes = 0;

    for_each_use(use, job) {
        if (resident_would_share(held_of(use)) && needs_new_chunk(held_of(use), gpu))
            size_bytes += footprint_bytes(held_of(use));
    }
    return round_up(size_bytes, LEDGER_GRAIN_BYTES);
}

static int64_t move_ns(const HeldResident *held, unsigned gpu)
{
    int64_t crossing_ns = MOVE_OVERHEAD_NS + (int64_t)(held->size_bytes / MOVE_BYTES_PER_NS);
    int crossings = move_is_direct(held, gpu) || (held->host && held->host->is_current) ? 1 : 2;

    if (has_usable_copy(held, gpu) && resident_is_on(held, gpu))
        return 0;
    return (has_usable_copy(held, gpu) ? 0 : NEW_COPY_NS) + crossings * crossing_ns;
}

/* Compared member by member; less is better. */
typedef struct {
    int64_t is_sick, is_draining, must_evict, away_bytes, start_ns, written_elsewhere, used_bytes;
} Cost;

static bool is_cheaper(const Cost *a, const Cost *b)
{
    const int64_t pairs[][2] = {
        {a->is_sick, b->is_sick},       {a->is_draining, b->is_draining},
        {a->must_evict, b->must_evict}, {a->away_bytes, b->away_bytes},
        {a->start_ns, b->start_ns},     {a->written_elsewhere, b->written_elsewhere},
        {a->used_bytes, b->used_bytes}};

    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        if (pairs[i][0] != pairs[i][1])
            return pairs[i][0] < pairs[i][1];
    }
    return false;
}

/* A job that must follow others gains nothing from a queue that is shorter than its wait for them.
 */
static Cost cost_on(const Unbound *job, unsigned gpu, int64_t hazards_ns)
{
    const Client *client = job->submission->client;
    const Admission *admission = client->admission;
    int64_t room_bytes = space_room_bytes(&admission->gpus[gpu].space);
    int64_t missing_bytes = (int64_t)placement_missing_bytes(job, gpu);
    Cost cost = {.is_sick = !!(admission->sick_gpus & gpu_bit(gpu)),
                 .is_draining = !!(admission->draining_gpus & gpu_bit(gpu)),
                 .start_ns = MAX(load_queue_ns(admission, gpu), hazards_ns),
                 .used_bytes = -room_bytes};

    for_each_use(use, job) {
        const HeldResident *held = held_of(use);

        /* One that is written away from home has to come back too. */
        if (held->has_home && held->origin != gpu)
            cost.away_bytes += (1 + use_writes(use)) * (int64_t)(held->size_bytes + (1 << 20));
        cost.start_ns += move_ns(held, gpu);
        cost.written_elsewhere += use_writes(use) && held->gpu != gpu;
    }
    if (missing_bytes > 0 || job->use_count == 0)
        cost.must_evict = missing_bytes + (int64_t)job->submission->job.spec.device_bytes >
                          MIN(room_bytes, space_room_bytes(client->quota));
    return cost;
}

/* The usual case, in which no other GPU could be cheaper: all is where it belongs, in one place,
 * and the job would wait there for little but what it must follow. */
static bool can_stay(const Unbound *job, GpuMask gpus, int64_t hazards_ns)
{
    const Admission *admission = job->submission->client->admission;
    unsigned gpu = job->use_count > 0 ? held_of(job->uses)->gpu : IN_HOST;

    if (gpu == IN_HOST || !(gpus & gpu_bit(gpu) & ~admission->sick_gpus))
        return false;
    for_each_use(use, job) {
        if (held_of(use)->gpu != gpu)
            return false;
    }
    /* It must not depend on room anywhere else. */
    if (record_only_downloads(job->submission->job.spec.record))
        return true;
    for_each_use(use, job) {
        if (held_of(use)->has_home && held_of(use)->origin != gpu)
            return false;
    }
    return !(admission->draining_gpus & gpu_bit(gpu)) &&
           load_queue_ns(admission, gpu) - hazards_ns <= MOVE_OVERHEAD_NS;
}

unsigned placement_choose(const Unbound *job, GpuMask gpus)
{
    unsigned best = __builtin_ctzll(gpus);

    if (placement_is_transfer(job) && can_use_host_copy(job))
        return IN_HOST;
    if (gpus == gpu_bit(best))
        return best;

    int64_t hazards_ns =
        load_hazards_ns(job->submission->client->admission, job->uses, job->use_count);
    if (can_stay(job, gpus, hazards_ns))
        return held_of(job->uses)->gpu;

    Cost least = cost_on(job, best, hazards_ns);
    for (GpuMask rest = gpus & ~gpu_bit(best); rest; rest &= rest - 1) {
        Cost cost = cost_on(job, __builtin_ctzll(rest), hazards_ns);

        if (is_cheaper(&cost, &least)) {
            least = cost;
            best = __builtin_ctzll(rest);
        }
    }
    return best;
}

/* ---- Binding -------------------------------------------------------------------------------- */

/* A copy that is leaving gets no more jobs, or it might never be free of them. */
static bool can_be_brought(const HeldResident *held, unsigned gpu)
{
    if (!has_usable_copy(held, gpu) || held->copies[gpu]->is_unmade)
        return false;
    return resident_is_on(held, gpu) || (held->host && held->host->is_current) ||
           !copy_is_leaving(resident_latest(held));
}

bool placement_is_ready(const Unbound *job, unsigned gpu)
{
    if (gpu == IN_HOST)
        return true;
    /* Downloads come here only until the eviction's own has been submitted. */
    if (placement_is_transfer(job) && !use_writes(job->uses) && held_of(job->uses)->gpu == gpu &&
        !chunk_of(&held_of(job->uses)->copies[gpu]->resident)->is_stranded)
        return true;
    for_each_use(use, job) {
        if (!can_be_brought(held_of(use), gpu))
            return false;
    }
    return true;
}

/* See layout_is_host_copy(). */
static void transfer_on_host(Job *job)
{
    RecordBuffer *buffer = record_buffers(job->spec.record);
    bool uploads = use_writes(job->uses);
    const Transfer *given = uploads ? &buffer->source : &buffer->destination;
    RecordBuffer copy = {.kind = BUFFER_TEMPORARY};

    if (given->size_bytes > 0) {
        Transfer own = {.region = copy_of(job->uses)->region->id,
                        .region_offset = given->buffer_offset,
                        .size_bytes = given->size_bytes};

        copy.source = uploads ? *given : own;
        copy.destination = uploads ? own : *given;
    }
    *buffer = copy;
}

static void give_copy(Job *job, Use *use, unsigned gpu)
{
    HeldResident *held = held_of(use);
    ResidentCopy *copy = resident_copy(held, gpu);
    Use there = use_new(copy, use->access);

    use_clear(use);
    *use = there;
    if (use_writes(use))
        resident_note_write(held, gpu);
    held->jobs++;
    copy->jobs++;
    copy->used_by = job->spec.id;
    job->spec.assets[job->spec.asset_count++] = asset_ref(copy->region ?: copy->resident.chunk);
}

bool placement_bind(const Unbound *unbound, unsigned gpu, GError **error)
{
    Job *job = &unbound->submission->job;
    Record *record = job->spec.record;

    if (unbound->use_count == 0)
        return true;
    for_each_use(use, unbound) {
        if (gpu != IN_HOST && !move_to(held_of(use), gpu, error)) {
            g_prefix_error(error, "a resident cannot be moved to GPU %u: ", gpu);
            return false;
        }
    }
    job->use_count = unbound->use_count;
    for_each_use(use, job)
        give_copy(job, use, gpu);
    if (gpu == IN_HOST) {
        transfer_on_host(job);
        return true;
    }
    job->gpus = gpu_bit(gpu);
    for (uint32_t i = 0; i < record->buffer_count; i++) {
        RecordBuffer *buffer = &record_buffers(record)[i];

        if (buffer->kind == BUFFER_RESIDENT)
            buffer->resident = job->uses[buffer->resident].resident->id;
    }
    return true;
}
