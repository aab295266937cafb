/* Which executors a GPU has: one for each domain with work, within a cap, and warm spares. Every
 * executor starts by running a known-good kernel, so starting one is also how a GPU is probed. */
#include "daemon/worker/internal.h"

/* An executor keeps its domain for this long however many are waiting, since a new one costs more.
 */
#define TENURE_NS (500 * NS_PER_MS)
#define STOP_LIMIT_NS (10 * NS_PER_S)
#define SPARES_PAUSE_NS (2 * NS_PER_S)
#define FIRST_RETRY_NS (50 * NS_PER_MS)
#define LAST_RETRY_NS (10 * NS_PER_S)
#define FAILURES_TO_SET_ASIDE 3
#define LOST_AFTER_NS (30 * NS_PER_S)

static void set_state(Seat *seat, SeatState state, int64_t now_ns)
{
    seat->state = state;
    seat->since_ns = seat->used_ns = now_ns;
}

static void add_seat(Gpu *gpu, int64_t now_ns)
{
    Seat *seat = g_new0(Seat, 1);

    seat->gpu = gpu;
    seat->mail = g_array_new(false, false, sizeof(Letter));
    seat->assets = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    seat->window = FIRST_WINDOW;
    for (unsigned i = 0; i < WIRE_SLOTS; i++)
        seat->free_slots[i] = i;
    set_state(seat, SEAT_STARTING, now_ns);
    list_append(&gpu->seats, &seat->link, seat);
    gpu_check_by(gpu, now_ns + gpu->fleet->policy.load_ns);
}

void seat_free(Seat *seat)
{
    g_queue_unlink(&seat->gpu->seats, &seat->link);
    g_array_unref(seat->mail);
    g_hash_table_unref(seat->assets);
    g_free(seat->death_message);
    g_free(seat);
}

void seat_retire(Seat *seat, int64_t now_ns)
{
    g_assert(seat->flights.length == 0);
    seat_post(seat, (Letter){.command = COMMAND_STOP});
    seat->death = DEATH_ORDERED;
    set_state(seat, SEAT_STOPPING, now_ns);
    gpu_check_by(seat->gpu, now_ns + STOP_LIMIT_NS);
}

void seat_kill(Seat *seat, int64_t now_ns)
{
    Job *job;

    list_for_each(job, &seat->flights)
        order_displace(job);
    seat->kill_wanted = true;
    set_state(seat, SEAT_STOPPING, now_ns);
}

static bool is_unused(const Seat *seat)
{
    return seat->state != SEAT_STOPPING && seat->flights.length == 0;
}

/* Idle before busy, then the one that was used least lately. */
static bool is_better_victim(const Seat *seat, const Seat *than)
{
    if (!than || is_unused(seat) != is_unused(than))
        return !than || is_unused(seat);
    return seat->used_ns < than->used_ns;
}

/* Among one user's executors, or anybody's. Returns whether one has made way. */
static bool evict(Gpu *gpu, const Account *account, int64_t now_ns)
{
    Seat *seat, *victim = NULL;

    list_for_each(seat, &gpu->seats) {
        if (seat->state != SEAT_ACTIVE || (account && seat->account != account))
            continue;
        if (now_ns < seat->since_ns + TENURE_NS)
            gpu_check_by(gpu, seat->since_ns + TENURE_NS);
        else if (is_better_victim(seat, victim))
            victim = seat;
    }
    if (victim && is_unused(victim))
        seat_retire(victim, now_ns);
    else if (victim)
        victim->held = true;
    return victim && victim->state == SEAT_STOPPING;
}

Seat *roster_seat_for(Gpu *gpu, const Job *job, int64_t now_ns)
{
    const Policy *policy = &gpu->fleet->policy;
    const Tenant *tenant = job->tenant;
    unsigned active = 0, own = 0;
    Seat *seat, *spare = NULL;

    list_for_each(seat, &gpu->seats) {
        if (seat->state == SEAT_ACTIVE && seat->domain == tenant->domain)
            return seat;
        if (seat->state == SEAT_SPARE && !spare)
            spare = seat;
        active += seat->state == SEAT_ACTIVE;
        own += seat->state == SEAT_ACTIVE && seat->account == tenant->account;
    }
    if (!spare) {
        gpu->executor_wanted = true;
        return NULL;
    }
    if (own >= policy->user_executors ? !evict(gpu, tenant->account, now_ns)
                                      : active >= policy->executors && !evict(gpu, NULL, now_ns))
        return NULL;
    spare->domain = tenant->domain;
    spare->account = tenant->account;
    set_state(spare, SEAT_ACTIVE, now_ns);
    return spare;
}

bool roster_shed(Gpu *gpu, const Seat *keep, uint64_t short_bytes, int64_t now_ns)
{
    Seat *seat, *victim = NULL;
    uint64_t freeable_bytes = 0;

    list_for_each(seat, &gpu->seats) {
        if (seat == keep || !is_unused(seat))
            continue;
        freeable_bytes += ledger_context_bytes(gpu->ledger.total_bytes);
        if (!victim || (victim->state == SEAT_ACTIVE &&
                        (seat->state != SEAT_ACTIVE || is_better_victim(seat, victim))))
            victim = seat;
    }
    if (!victim || freeable_bytes < short_bytes)
        return false;
    seat_retire(victim, now_ns);
    gpu->spares_at_ns = now_ns + SPARES_PAUSE_NS;
    return true;
}

void roster_note_ready(Seat *seat, int64_t now_ns)
{
    Gpu *gpu = seat->gpu;

    set_state(seat, SEAT_SPARE, now_ns);
    gpu->start_failures = 0;
    if (gpu->sickness)
        g_message("GPU %u (%s) works again", gpu->index, gpu->device.uuid);
    g_clear_pointer(&gpu->sickness, g_free);
    gpu->fleet->lost &= ~gpu_bit(gpu->index);
}

static void set_aside(Gpu *gpu, const char *reason, int64_t now_ns)
{
    Seat *seat;

    if (!gpu->sickness) {
        g_warning("GPU %u (%s) is set aside: %s", gpu->index, gpu->device.uuid, reason);
        gpu->sick_since_ns = now_ns;
    }
    g_free(gpu->sickness);
    gpu->sickness = g_strdup(reason);
    /* Only an executor that starts from now on can show that the GPU works. */
    list_for_each(seat, &gpu->seats) {
        if (is_unused(seat) && !seat->death_message)
            seat_retire(seat, now_ns);
    }
}

void roster_note_death(Seat *seat, int64_t now_ns)
{
    Gpu *gpu = seat->gpu;
    bool starting = seat->state == SEAT_STARTING;

    gpu->restarts += seat->state == SEAT_ACTIVE;
    if (starting && seat->death == DEATH_NO_MEMORY) {
        gpu->spares_at_ns = now_ns + LAST_RETRY_NS;
        gpu->start_at_ns = now_ns + 10 * FIRST_RETRY_NS;
        if (gpu->executor_wanted)
            evict(gpu, NULL, now_ns);
        return;
    }
    if (starting) {
        gpu->start_at_ns =
            now_ns + MIN(FIRST_RETRY_NS << MIN(gpu->start_failures, 16), LAST_RETRY_NS);
        gpu->start_failures++;
    }
    if (seat->death == DEATH_HARDWARE ||
        (starting && (seat->death == DEATH_FAULT || gpu->start_failures >= FAILURES_TO_SET_ASIDE)))
        set_aside(gpu, seat->death_message, now_ns);
}

/* Returns whether `at_ns` has come, and otherwise arranges to look again then. */
static bool is_due(Gpu *gpu, int64_t at_ns, int64_t now_ns)
{
    if (now_ns < at_ns)
        gpu_check_by(gpu, at_ns);
    return now_ns >= at_ns;
}

static void check_seat(Seat *seat, int64_t now_ns)
{
    Gpu *gpu = seat->gpu;
    const Policy *policy = &gpu->fleet->policy;

    if (seat->state == SEAT_STOPPING) {
        seat->kill_wanted |= is_due(gpu, seat->since_ns + STOP_LIMIT_NS, now_ns);
    } else if (gpu->fleet->stopping) {
        seat_retire(seat, now_ns);
    } else if (seat->state == SEAT_STARTING &&
               is_due(gpu, seat->since_ns + MAX(policy->load_ns, 6 * STOP_LIMIT_NS), now_ns)) {
        seat->death_message = g_strdup("an executor did not start in time");
        roster_note_death(seat, now_ns);
        seat_kill(seat, now_ns);
    } else if (seat->state == SEAT_ACTIVE && is_unused(seat)) {
        if (is_due(gpu, seat->used_ns + policy->executor_idle_ns, now_ns))
            seat_retire(seat, now_ns);
    }
}

static uint64_t spares_wanted(Gpu *gpu, int64_t now_ns)
{
    const Ledger *ledger = &gpu->ledger;
    uint64_t needed = gpu->executor_wanted || gpu->sickness;

    if (gpu->sickness || !is_due(gpu, gpu->spares_at_ns, now_ns) ||
        (ledger->flight_bytes + ledger->resident_bytes > 0 &&
         ledger_room_bytes(ledger) < ledger_context_bytes(ledger->total_bytes)))
        return needed;
    return MAX(needed, gpu->fleet->policy.spares);
}

void roster_tick(Gpu *gpu, int64_t now_ns)
{
    Fleet *fleet = gpu->fleet;
    uint64_t spares = 0;
    Seat *seat;

    list_for_each(seat, &gpu->seats) {
        check_seat(seat, now_ns);
        spares += seat->state == SEAT_STARTING || seat->state == SEAT_SPARE;
    }
    if (gpu->sickness && !(fleet->lost & gpu_bit(gpu->index)) &&
        is_due(gpu, gpu->sick_since_ns + LOST_AFTER_NS, now_ns)) {
        fleet->lost |= gpu_bit(gpu->index);
        fleet->pokes |= fleet->lost;
    }
    while (!fleet->stopping && spares++ < spares_wanted(gpu, now_ns) &&
           is_due(gpu, gpu->start_at_ns, now_ns) && !gpu_is_reserved(gpu, now_ns))
        add_seat(gpu, now_ns);
}
