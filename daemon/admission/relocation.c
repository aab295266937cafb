#include "daemon/admission/relocation.h"

#include "daemon/admission/eviction.h"
#include "daemon/admission/moves.h"
#include "daemon/base/list.h"

#define TICK_MS 100
/* A spare copy is kept, and a resident left away from home, until it has gone unused this long. */
#define IDLE_TICKS 10
/* After this many in a row, a resident moves only when a job needs it to. */
#define MAX_FAILED_MOVES 3

static bool is_draining(const ResidentCopy *copy)
{
    return copy->gpu != IN_HOST &&
           (copy->held->client->admission->draining_gpus & gpu_bit(copy->gpu));
}

static bool fits(const HeldResident *held, unsigned gpu)
{
    if (held->copies[gpu])
        return !copy_is_leaving(held->copies[gpu]);
    return residents_have_room(held->client, gpu, held->size_bytes, resident_is_alone(held));
}

static bool is_damaged_at_rest(const HeldResident *held)
{
    const ResidentCopy *copy = resident_latest(held);

    return copy_is_at_rest(copy) && (copy->resident.damage || held->good != held->gpu);
}

static bool is_better_refuge(const HeldResident *held, unsigned gpu, unsigned than)
{
    const GpuPlan *plans = held->client->admission->gpus;

    if (than == held->gpu || (held->copies[gpu] && !held->copies[than]))
        return true;
    if (held->copies[than])
        return resident_is_on(held, gpu) && !resident_is_on(held, than);
    return space_spare_bytes(&plans[gpu].space) > space_spare_bytes(&plans[than].space);
}

/* Where it should be, which is where it is if it cannot be moved. */
static unsigned rightful_gpu(const HeldResident *held)
{
    const Admission *admission = held->client->admission;
    GpuMask open = admission_open_gpus(admission) & held->client->gpus;
    bool is_spilled = held->gpu == IN_HOST && !held->is_displaced;
    unsigned best = held->gpu;

    if (!held->is_made || held->is_fixed || held->failed_moves >= MAX_FAILED_MOVES || is_spilled ||
        is_damaged_at_rest(held))
        return held->gpu;
    if (held->has_home && (open & gpu_bit(held->origin)) && fits(held, held->origin))
        return held->origin;
    if (!held->is_displaced && !is_draining(resident_latest(held)))
        return held->gpu;
    for (unsigned i = 0; i < admission->devices->count; i++) {
        if ((open & gpu_bit(i)) && fits(held, i) && is_better_refuge(held, i, best))
            best = i;
    }
    return best;
}

/* Its GPU is draining, and no other can take it as it is. */
static bool should_spill(const HeldResident *held)
{
    const ResidentCopy *copy = resident_latest(held);

    return is_draining(copy) && held->is_made && rightful_gpu(held) == held->gpu &&
           eviction_can_take(chunk_of(&copy->resident));
}

static bool is_due(const ResidentCopy *copy)
{
    bool is_urgent =
        is_draining(copy) || copy->failure || (copy->gpu == IN_HOST && copy->held->is_displaced);

    return copy_is_at_rest(copy) && (is_urgent || copy->idle_ticks >= IDLE_TICKS);
}

/* Each tick takes it one step: making the memory, filling it, and finding that done. */
static void step_towards(HeldResident *held, unsigned gpu)
{
    ResidentCopy *copy = held->copies[gpu];

    if (!copy) {
        held->failed_moves += !move_make_copy(held, gpu, 0, NULL);
        copy = held->copies[gpu];
    }
    if (copy && copy->failure) {
        held->failed_moves++;
        resident_drop_copy(held, gpu);
    } else if (copy && !copy->is_unmade && !copy->is_current) {
        held->failed_moves += !move_to(held, gpu, NULL);
    } else if (copy && copy->is_current && !copy->filled_by) {
        held->gpu = held->good = gpu;
        held->is_displaced = false;
    }
}

static void relocate(HeldResident *held)
{
    const Admission *admission = held->client->admission;
    const ResidentCopy *copy = resident_latest(held);

    if (held->turns.length > 0 || copy_is_leaving(copy) || !is_due(copy) || held->client->closing ||
        admission->stopping || admission->draining)
        return;

    unsigned gpu = rightful_gpu(held);
    if (gpu != held->gpu)
        step_towards(held, gpu);
    else if (should_spill(held))
        eviction_take(chunk_of(&copy->resident));
    else
        held->is_displaced = false;
}

/* Returns whether it is kept. */
static bool age(HeldResident *held, unsigned gpu)
{
    ResidentCopy *copy = resident_copy(held, gpu);

    if (!copy)
        return false;
    copy->idle_ticks += copy_is_at_rest(copy);
    if (!copy_is_spare(held, gpu) || !is_due(copy))
        return true;
    resident_drop_copy(held, gpu);
    return false;
}

static void tend(HeldResident *held)
{
    Admission *admission = held->client->admission;
    unsigned count = 0;

    relocate(held);
    for (unsigned i = 0; i < admission->devices->count; i++)
        count += age(held, i);
    /* While residents are taking turns, host memory that is pinned already will be needed again. */
    if (held->host && admission->evictions != admission->tended_evictions)
        held->host->idle_ticks = 0;
    count += age(held, IN_HOST);

    bool is_away =
        held->gpu == IN_HOST ? held->is_displaced : held->has_home && held->gpu != held->origin;
    if (held->scattered_link.data && count == 1 && !is_away) {
        g_queue_unlink(&admission->scattered, &held->scattered_link);
        held->scattered_link.data = NULL;
    }
}

static void on_tick(void *data)
{
    Admission *admission = data;
    HeldResident *held;

    admission_read_gpus(admission);
    list_for_each(held, admission->draining_gpus ? &admission->residents : &admission->scattered)
        tend(held);
    admission->tended_evictions = admission->evictions;
    relocation_tend(admission);
}

void relocation_tend(Admission *admission)
{
    bool has_work = admission->scattered.length > 0 ||
                    (admission->draining_gpus && admission->residents.length > 0);

    if (has_work && !admission->tending.place)
        timer_set(admission->timers, &admission->tending, TICK_MS, on_tick, admission);
}

bool relocation_is_emptying(Admission *admission, unsigned gpu)
{
    const HeldResident *held;

    admission_read_gpus(admission);
    list_for_each(held, &admission->residents) {
        if (!held->copies[gpu])
            continue;

        bool can_leave = held->gpu == gpu && !admission->draining &&
                         (rightful_gpu(held) != gpu || should_spill(held));
        if (can_leave || copy_is_spare(held, gpu) || copy_is_leaving(held->copies[gpu]))
            return true;
    }
    return false;
}
