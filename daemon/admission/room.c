#include "daemon/admission/room.h"

#include "daemon/admission/eviction.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/scheduler/hazards.h"
#include "daemon/scheduler/supply.h"

#include <inttypes.h>

/* How many sizes of job, for which no room can be made, a review looks past. */
#define MAX_HOPELESS_DEMANDS 4

static Space *gpu_space(const Unbound *job, unsigned gpu)
{
    return &job->submission->client->admission->gpus[gpu].space;
}

static int64_t buffer_bytes(const Unbound *job)
{
    return (int64_t)job->submission->job.spec.device_bytes;
}

/* The room that there will be once the evictions under way have ended. */
static int64_t coming_bytes(const Space *space)
{
    return space_room_bytes(space) + (int64_t)space->leaving_bytes;
}

/* With no resident in the way, waiting is the scheduler's business. */
static bool holds(const Space *space, int64_t size_bytes)
{
    return size_bytes <= space_room_bytes(space) || space->chunk_bytes + space->reserved_bytes == 0;
}

bool room_is_there(const Unbound *job, unsigned gpu)
{
    return buffer_bytes(job) == 0 || (holds(job->submission->client->quota, buffer_bytes(job)) &&
                                      holds(gpu_space(job, gpu), buffer_bytes(job)));
}

/* ---- For the scheduler's jobs --------------------------------------------------------------- */

/* Returns whether it has any demand. */
static bool make_headroom(Admission *admission, Space *space, unsigned gpu)
{
    uint64_t largest_bytes = space_demand_below(space, UINT64_MAX), size_bytes = largest_bytes;

    space->reserved_bytes = 0;
    space->is_awaited = false;
    for (int i = 0; size_bytes > 0 && (int64_t)size_bytes > coming_bytes(space); i++) {
        Shortfall shortfall = {
            .space = space, .size_bytes = (int64_t)size_bytes - coming_bytes(space), .gpu = gpu};

        if (i == MAX_HOPELESS_DEMANDS) {
            size_bytes = space_demand_below(space, MAX(coming_bytes(space), 0) + 1);
            break;
        }
        if (eviction_make_room(admission, &shortfall) != VICTIMS_NONE)
            break;
        size_bytes = space_demand_below(space, size_bytes);
    }
    space->headroom_bytes = size_bytes;
    return largest_bytes > 0;
}

/* The margin has proved too small, or has been taken. */
static void relieve(Admission *admission, unsigned gpu)
{
    Space *space = &admission->gpus[gpu].space;
    int64_t margin_bytes =
        (int64_t)ledger_context_bytes(admission->devices->devices[gpu].memory_bytes);
    Shortfall shortfall = {
        .space = space, .size_bytes = MAX(-coming_bytes(space), margin_bytes), .gpu = gpu};

    if (space->leaving_bytes == 0)
        eviction_make_room(admission, &shortfall);
}

bool room_begin_review(Admission *admission)
{
    bool has_demands = false;
    GHashTableIter iter;
    void *quota;

    admission->reviews++;
    for (unsigned i = 0; i < admission->devices->count; i++) {
        has_demands |= make_headroom(admission, &admission->gpus[i].space, i);
        if (admission->short_gpus & gpu_bit(i))
            relieve(admission, i);
    }
    admission->short_gpus = 0;
    g_hash_table_iter_init(&iter, admission->quotas);
    while (g_hash_table_iter_next(&iter, NULL, &quota))
        make_headroom(admission, quota, IN_HOST);
    return has_demands;
}

/* ---- For the window's ----------------------------------------------------------------------- */

static Chunk *chunk_on(const Use *use, unsigned gpu)
{
    const ResidentCopy *copy = copy_of(use)->held->copies[gpu];

    return copy ? chunk_of(&copy->resident) : NULL;
}

static Shortfall shortfall_of(const Unbound *job, unsigned gpu, const Space *space,
                              int64_t needed_bytes)
{
    Shortfall shortfall = {.space = space,
                           .size_bytes = needed_bytes - coming_bytes(space),
                           .gpu = gpu,
                           .job = job->submission->job.spec.id,
                           .account = client_account(job->submission->client)};

    for_each_use(use, job)
        shortfall.returning_bytes += copy_of(use)->held->spilled.amount;
    return shortfall;
}

/* The job's new residents must also leave room for the buffers of the jobs ahead of it. */
static int64_t needed_bytes(const Unbound *job, unsigned gpu, const Space *space)
{
    int64_t missing_bytes = (int64_t)placement_missing_bytes(job, gpu);

    if (missing_bytes == 0)
        return buffer_bytes(job);
    return missing_bytes + MAX(buffer_bytes(job), (int64_t)space->headroom_bytes);
}

static RoomAnswer weigh(const Unbound *job, unsigned gpu, const Space *space)
{
    int64_t own_bytes = (int64_t)placement_missing_bytes(job, gpu) + buffer_bytes(job);
    Shortfall shortfall = shortfall_of(job, gpu, space, own_bytes);

    if (own_bytes == 0 || needed_bytes(job, gpu, space) <= space_room_bytes(space))
        return ROOM_THERE;
    if (shortfall.size_bytes <= 0 ||
        victims_choose(job->submission->client->admission, &shortfall, NULL) != VICTIMS_NONE)
        return ROOM_COMING;
    return space->is_awaited ? ROOM_BEHIND_OTHERS : ROOM_NONE;
}

/* If that is not possible, it will be when the jobs that need the headroom have ended. */
static void evict_for(const Unbound *job, unsigned gpu, const Space *space)
{
    Admission *admission = job->submission->client->admission;
    int64_t size_bytes = needed_bytes(job, gpu, space);
    Shortfall shortfall = shortfall_of(job, gpu, space, size_bytes);

    if (size_bytes == 0 || shortfall.size_bytes <= 0)
        return;
    eviction_make_room(admission, &shortfall);
    if (space->account)
        return;
    /* What filled the GPU may have gone since it was measured. */
    supply_survey_if_idle(&worker_pool_lock(admission->workers)->gpus[gpu], clock_now_ns());
    worker_pool_unlock(admission->workers);
}

static RoomAnswer make(const Unbound *job, unsigned gpu)
{
    const Space *quota = job->submission->client->quota;
    RoomAnswer in_quota = weigh(job, gpu, quota), on_gpu = weigh(job, gpu, gpu_space(job, gpu));
    RoomAnswer answer = MAX(in_quota, on_gpu);

    /* The GPU can be tried all the same, but only once the quota has room. */
    if (on_gpu == ROOM_NONE && in_quota != ROOM_THERE)
        answer = in_quota;
    if (answer == ROOM_COMING) {
        evict_for(job, gpu, gpu_space(job, gpu));
        evict_for(job, gpu, quota);
    }
    return answer;
}

static void mark_needed(const Unbound *job, unsigned gpu, bool is_needed)
{
    for_each_use(use, job) {
        if (chunk_on(use, gpu))
            chunk_on(use, gpu)->is_needed = is_needed;
    }
}

RoomAnswer room_make(const Unbound *job, unsigned gpu)
{
    mark_needed(job, gpu, true);

    RoomAnswer answer = make(job, gpu);
    mark_needed(job, gpu, false);
    return answer;
}

static void reserve(Space *space, uint64_t missing_bytes, uint64_t buffer_bytes)
{
    space->reserved_bytes += missing_bytes;
    space->headroom_bytes = MAX(space->headroom_bytes, buffer_bytes);
    space->is_awaited = true;
}

void room_reserve(const Unbound *job, unsigned gpu)
{
    uint64_t missing_bytes = placement_missing_bytes(job, gpu);

    for_each_use(use, job) {
        if (chunk_on(use, gpu))
            chunk_on(use, gpu)->kept_in_review = job->submission->client->admission->reviews;
    }
    reserve(gpu_space(job, gpu), missing_bytes, buffer_bytes(job));
    reserve(job->submission->client->quota, missing_bytes, buffer_bytes(job));
}

/* ---- When there is none --------------------------------------------------------------------- */

static bool can_be_repacked(Chunk *chunk, unsigned gpu)
{
    return chunk && chunk->shared && chunk->gpu == gpu &&
           chunk->kept_in_review != chunk->admission->reviews && eviction_can_take(chunk);
}

static bool could_give(const Unbound *job, unsigned gpu, const Space *space, int64_t size_bytes)
{
    Shortfall shortfall = shortfall_of(job, gpu, space, size_bytes);

    return shortfall.size_bytes <= 0 ||
           victims_choose(job->submission->client->admission, &shortfall, NULL) != VICTIMS_NONE;
}

static bool would_fit_packed(const Unbound *job, unsigned gpu)
{
    int64_t size_bytes = (int64_t)placement_packed_bytes(job) + buffer_bytes(job);

    for_each_use(use, job) {
        Chunk *chunk = chunk_on(use, gpu);

        if (chunk && !chunk->shared && !chunk->is_leaving) {
            chunk->is_needed = true;
            size_bytes -= (int64_t)chunk->asset.size_bytes;
        }
    }

    bool fits = could_give(job, gpu, job->submission->client->quota, size_bytes) &&
                could_give(job, gpu, gpu_space(job, gpu), size_bytes);
    mark_needed(job, gpu, false);
    return fits;
}

bool room_repack(const Unbound *job, unsigned gpu, bool *is_slow)
{
    bool shares = false;
    const ResidentCopy *copy;
    Chunk *chunk;

    for_each_use(use, job)
        shares = shares || can_be_repacked(chunk_on(use, gpu), gpu);
    if (!shares || !would_fit_packed(job, gpu))
        return false;

    /* Any that stayed might have gaps, over which the job's residents would be strewn again. */
    list_for_each(chunk, &job->submission->client->chunks) {
        if (!can_be_repacked(chunk, gpu))
            continue;
        list_for_each(copy, &chunk->copies)
            *is_slow |= copy->jobs > 0;
        eviction_take(chunk);
    }
    return true;
}

bool room_is_out_of_reach(const Unbound *job, unsigned gpu)
{
    const Space *space = gpu_space(job, gpu);

    return buffer_bytes(job) > 0 &&
           buffer_bytes(job) > space_room_bytes(space) + (int64_t)space->slack_bytes;
}

bool room_check_size(const Unbound *job, unsigned gpu, GError **error)
{
    const Client *client = job->submission->client;
    uint64_t capacity_bytes =
        ledger_capacity_bytes(client->admission->devices->devices[gpu].memory_bytes);
    uint64_t size_bytes = placement_packed_bytes(job) + buffer_bytes(job);

    if (size_bytes > capacity_bytes)
        return fail(error, STATUS_TOO_LARGE,
                    "the job and its residents need %" PRIu64
                    " bytes of device memory at once, and GPU %u can give at most %" PRIu64,
                    size_bytes, gpu, capacity_bytes);
    return account_could_grant(client_account(client), RESOURCE_RESIDENT_BYTES, size_bytes, error);
}

bool room_check_quota(const Unbound *job, GError **error)
{
    return account_has_room(client_account(job->submission->client), RESOURCE_RESIDENT_BYTES,
                            buffer_bytes(job), error);
}
