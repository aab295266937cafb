#include "daemon/admission/eviction.h"

#include "daemon/admission/handover.h"
#include "daemon/admission/moves.h"
#include "daemon/admission/rescue.h"
#include "daemon/admission/turns.h"
#include "daemon/base/list.h"
#include "daemon/scheduler/hazards.h"

#define MAX_DOWNLOADS 3
/* A chunk that could not be emptied is left alone for this long. */
#define FAILURE_PAUSE_NS (10 * NS_PER_S)
/* If jobs keep a chunk for this long, another may be quicker, and the jobs that were held back from
 * this one may be what would free it. The wait doubles each time, so that it does leave in the end.
 */
#define FIRST_PATIENCE_NS (250 * NS_PER_MS)
/* A GPU that is set aside often works again as soon as a new executor has started. */
#define RESCUE_AFTER_NS NS_PER_S

/* ---- Beginning and calling off -------------------------------------------------------------- */

static void set_leaving(Chunk *chunk, bool is_leaving)
{
    ResidentCopy *copy;

    chunk_set_leaving(chunk, is_leaving);
    chunk->leaving_since_ns = clock_now_ns();
    chunk->is_stranded = false;
    list_for_each(copy, &chunk->copies) {
        copy->downloads = 0;
        copy->is_being_rescued = false;
        resident_settle_charge(copy->held);
        if (!is_leaving)
            turns_retry(copy->held);
    }
    admission_review(chunk->admission);
}

/* The host memory that was counted on is taken at once. If that fails, so does the download. */
static void begin(Chunk *chunk, uint64_t job)
{
    const ResidentCopy *copy;

    set_leaving(chunk, true);
    chunk->leaves_for = job;
    chunk->admission->evictions++;
    list_for_each(copy, &chunk->copies) {
        if (copy->held->spilled.account && !resident_is_abandoned(copy->held))
            move_make_host_copy(copy->held, NULL);
    }
}

VictimsAnswer eviction_make_room(Admission *admission, const Shortfall *shortfall)
{
    g_autoptr(GPtrArray) victims = g_ptr_array_new();
    VictimsAnswer answer = victims_choose(admission, shortfall, victims);

    for (guint i = 0; i < victims->len; i++)
        begin(victims->pdata[i], shortfall->job);
    return answer;
}

bool eviction_can_take(Chunk *chunk)
{
    return !chunk->is_leaving && victim_is_possible(chunk);
}

void eviction_take(Chunk *chunk)
{
    begin(chunk, 0);
}

static bool is_stranded(const Chunk *chunk)
{
    const Admission *admission = chunk->admission;

    return (admission->sick_gpus & gpu_bit(chunk->gpu)) &&
           (admission_all_gpus(admission) & admission_open_gpus(admission));
}

void eviction_leave_sick_gpus(Admission *admission)
{
    Chunk *chunk;

    if (!admission->sick_gpus || admission->stopping)
        return;
    list_for_each(chunk, &admission->chunks) {
        if (chunk->is_stranded || !is_stranded(chunk) || !chunk->is_made ||
            !victim_is_free_to_go(chunk))
            continue;
        set_leaving(chunk, true);
        chunk->is_stranded = true;
        chunk->leaves_for = 0;
    }
}

/* ---- One copy ------------------------------------------------------------------------------- */

static void spoil(ResidentCopy *copy, GRefString *damage)
{
    WorkerPool *workers = copy->held->client->admission->workers;

    if (!damage)
        return;
    worker_pool_lock(workers);
    hazards_spoil(&copy->resident, damage);
    worker_pool_unlock(workers);
}

/* After a writer has failed elsewhere, only the copy that could be recovered is worth keeping. It
 * takes over the damage. Both are at rest. */
static void fall_back_on_good(HeldResident *held)
{
    GRefString *damage = resident_latest(held)->resident.damage;

    if (!damage)
        held->good = held->gpu;
    if (held->good == held->gpu)
        return;
    spoil(resident_copy(held, held->good), damage);
    resident_note_write(held, held->good);
}

/* Damage would stop the download, but bytes that can be recovered must survive. So it is lifted for
 * that one job, and both copies have it for the next. The copy is at rest. */
static bool download_despite_damage(ResidentCopy *copy)
{
    HeldResident *held = copy->held;
    Admission *admission = held->client->admission;

    if (!move_make_host_copy(held, NULL))
        return false;

    g_autoptr(GRefString) damage = g_steal_pointer(&copy->resident.damage);
    move_to(held, IN_HOST, NULL);
    submissions_flush(admission);
    spoil(copy, damage);
    spoil(held->host, damage);
    return true;
}

/* Nothing can read those bytes before all of them have been replaced. */
static bool is_beyond_recovery(const ResidentCopy *copy)
{
    return copy->resident.damage && copy->torn_by;
}

/* Sees to it that the copy in host memory becomes current. Returns false if it cannot. */
static bool send_to_host(ResidentCopy *copy, bool is_at_rest)
{
    HeldResident *held = copy->held;
    const Chunk *chunk = chunk_of(&copy->resident);

    /* Its guards would stop every download, and do not go with it. */
    if (is_at_rest && copy->has_stray_write) {
        g_autoptr(GRefString) damage = g_ref_string_new(STRAY_WRITE_DAMAGE);

        spoil(copy, damage);
        copy->torn_by = chunk->admission->last_job_id;
    }
    if (is_at_rest && is_beyond_recovery(copy)) {
        if (!move_make_host_copy(held, NULL))
            return false;
        submissions_flush(chunk->admission);
        spoil(held->host, copy->resident.damage);
        held->host->is_current = true;
        return true;
    }
    if (chunk->is_stranded) {
        bool is_due = is_at_rest && clock_now_ns() - chunk->leaving_since_ns >= RESCUE_AFTER_NS;

        if (is_due && !copy->is_being_rescued && copy->downloads > 0)
            return false;
        if (is_due && !copy->is_being_rescued)
            copy->downloads += rescue_add(copy);
        return true;
    }
    /* The first try follows the copy's jobs, and so fails if one of them does. */
    if (!is_at_rest && copy->downloads > 0)
        return true;
    if (copy->downloads++ == MAX_DOWNLOADS)
        return false;
    return is_at_rest ? download_despite_damage(copy) : move_to(held, IN_HOST, NULL);
}

static ResidentCopy *find_heir(const ResidentCopy *copy)
{
    ResidentCopy *host = copy->held->host;

    return copy_twin(copy) ?: host && host->is_current ? host : NULL;
}

static void hand_down(ResidentCopy *copy, ResidentCopy *heir)
{
    HeldResident *held = copy->held;
    const Chunk *chunk = chunk_of(&copy->resident);
    bool is_open = admission_open_gpus(chunk->admission) & gpu_bit(chunk->gpu);

    spoil(heir, copy->resident.damage);
    heir->torn_by = copy->torn_by;
    held->gpu = held->good = heir->gpu;
    held->is_displaced = heir->gpu == IN_HOST && !is_open;
    move_note_scattered(held);
    resident_drop_copy(held, copy->gpu);
}

/* Returns false if the copy cannot go. It may be freed. */
static bool vacate(ResidentCopy *copy)
{
    HeldResident *held = copy->held;

    if (held->copies[copy->gpu] != copy || resident_is_abandoned(held))
        return true;

    bool is_at_rest =
        copy_is_at_rest(resident_latest(held)) && copy_is_at_rest(resident_copy(held, held->good));
    if (is_at_rest)
        fall_back_on_good(held);
    if (copy->gpu != held->gpu) {
        if (copy->gpu != held->good && copy_is_at_rest(copy))
            resident_drop_copy(held, copy->gpu);
        return true;
    }
    if (!find_heir(copy) && !send_to_host(copy, is_at_rest))
        return false;

    ResidentCopy *heir = find_heir(copy);
    if (heir && !heir->filled_by && is_at_rest && copy_is_at_rest(copy))
        hand_down(copy, heir);
    return true;
}

/* ---- The chunk ------------------------------------------------------------------------------ */

static bool is_overdue(const Chunk *chunk)
{
    const ResidentCopy *copy;
    unsigned jobs = 0;

    list_for_each(copy, &chunk->copies)
        jobs += copy->jobs;
    return jobs > 0 && !chunk->is_stranded &&
           clock_now_ns() - chunk->leaving_since_ns > FIRST_PATIENCE_NS
                                                          << MIN(chunk->reprieves, 20);
}

void eviction_advance(Chunk *chunk)
{
    const Admission *admission = chunk->admission;
    bool has_healed = chunk->is_stranded && !is_stranded(chunk);
    bool is_needless = admission->stopping && admission->unfinished == 0;
    ResidentCopy *copy;

    if (chunk->copies.length == 0)
        return;
    if (has_healed || is_needless || !victim_is_free_to_go(chunk)) {
        set_leaving(chunk, false);
        return;
    }
    if (is_overdue(chunk)) {
        chunk->reprieves++;
        set_leaving(chunk, false);
        return;
    }
    list_for_each(copy, &chunk->copies) {
        if (!vacate(copy)) {
            chunk->stays_until_ns = clock_now_ns() + FAILURE_PAUSE_NS;
            set_leaving(chunk, false);
            return;
        }
    }
}
