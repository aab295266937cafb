#include "daemon/scheduler/executor_pool.h"

#include "daemon/scheduler/exclusive.h"

/* An executor keeps its domain for this long however many are waiting, since a new one costs more.
 */
#define TENURE_NS (500 * NS_PER_MS)
#define STOP_LIMIT_NS (10 * NS_PER_S)
#define SPARES_PAUSE_NS (2 * NS_PER_S)
#define FIRST_RETRY_NS (50 * NS_PER_MS)
#define LAST_RETRY_NS (10 * NS_PER_S)
#define FAILURES_TO_SET_ASIDE 3
#define LOST_AFTER_NS (30 * NS_PER_S)
/* All but a domain's first shared executor are needed only now and then. */
#define EXTRA_IDLE_NS (30 * NS_PER_S)
#define DRAINING_IDLE_NS (200 * NS_PER_MS)
/* The spares of one kind take at most this part of a GPU's memory, unless there is just one. */
#define SPARES_MEMORY_DIVISOR 16
#define ANY_KIND EXECUTOR_KIND_COUNT

static void set_state(ExecutorState *executor, ExecutorPhase state, int64_t now_ns)
{
    executor->state = state;
    executor->since_ns = executor->used_ns = now_ns;
}

static void add_executor(Gpu *gpu, ExecutorKind kind, int64_t now_ns)
{
    ExecutorState *executor = g_new0(ExecutorState, 1);

    executor->gpu = gpu;
    executor->kind = kind;
    executor->pending = g_array_new(false, false, sizeof(Command));
    executor->assets = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    executor->window = FIRST_WINDOW;
    for (unsigned i = 0; i < WIRE_SLOTS; i++)
        executor->free_slots[i] = i;
    set_state(executor, EXECUTOR_STARTING, now_ns);
    list_append(&gpu->executors, &executor->link, executor);
    gpu_check_by(gpu, now_ns + NS_PER_S);
}

void executor_pool_free(ExecutorState *executor)
{
    g_assert(executor->inflight.length == 0);
    executor->gpu->ledger.flight_bytes -= executor->dying_bytes;
    g_queue_unlink(&executor->gpu->executors, &executor->link);
    g_array_unref(executor->pending);
    g_hash_table_unref(executor->assets);
    g_free(executor->death_message);
    g_free(executor);
}

void executor_pool_retire(ExecutorState *executor, int64_t now_ns)
{
    g_assert(executor->inflight.length == 0);
    executor_post(executor, (Command){.type = COMMAND_STOP});
    executor->death = DEATH_ORDERED;
    set_state(executor, EXECUTOR_STOPPING, now_ns);
    gpu_check_by(executor->gpu, now_ns + STOP_LIMIT_NS);
}

void executor_pool_kill(ExecutorState *executor, int64_t now_ns)
{
    executor->kill_wanted = true;
    set_state(executor, EXECUTOR_STOPPING, now_ns);
}

static bool is_unused(const ExecutorState *executor)
{
    return executor->state != EXECUTOR_STOPPING && executor->inflight.length == 0;
}

/* Idle before busy, then the one that was used least lately. */
static bool is_better_victim(const ExecutorState *executor, const ExecutorState *than)
{
    if (!than)
        return true;
    if (is_unused(executor) != is_unused(than))
        return is_unused(executor);
    return executor->used_ns < than->used_ns;
}

/* Among one user's executors or anybody's, of one kind or any. Returns whether one has made way. */
static bool evict(Gpu *gpu, const Account *account, ExecutorKind kind, int64_t now_ns)
{
    ExecutorState *executor, *victim = NULL;

    list_for_each(executor, &gpu->executors) {
        bool eligible = executor->state == EXECUTOR_ACTIVE &&
                        (!account || executor->account == account) &&
                        (kind == ANY_KIND || executor->kind == kind);

        if (eligible && gpu_is_due(gpu, executor->since_ns + TENURE_NS, now_ns) &&
            is_better_victim(executor, victim))
            victim = executor;
    }
    if (victim && is_unused(victim))
        executor_pool_retire(victim, now_ns);
    else if (victim)
        victim->held = true;
    return victim && victim->state == EXECUTOR_STOPPING;
}

/* Returns whether the limits allow one more of that kind, once any that was evicted has gone. */
static bool make_way(Gpu *gpu, const Account *account, ExecutorKind kind, int64_t now_ns)
{
    const Policy *policy = &gpu->scheduler->policy;
    unsigned active = 0, own = 0;
    const ExecutorState *executor;

    list_for_each(executor, &gpu->executors) {
        if (executor->state == EXECUTOR_ACTIVE && executor->kind == kind) {
            active++;
            own += executor->account == account;
        }
    }
    if (own >= (account->most_executors ?: policy->user_executors))
        return evict(gpu, account, kind, now_ns);
    return active < policy->executors || evict(gpu, NULL, kind, now_ns);
}

static ExecutorState *find_spare(const Gpu *gpu, ExecutorKind kind)
{
    ExecutorState *executor;

    list_for_each(executor, &gpu->executors) {
        if (executor->state == EXECUTOR_SPARE && (kind == ANY_KIND || executor->kind == kind))
            return executor;
    }
    return NULL;
}

ExecutorState *executor_pool_take_spare(Gpu *gpu, const SchedEntity *entity, ExecutorKind kind,
                                        int64_t now_ns)
{
    ExecutorState *spare = find_spare(gpu, kind);

    if (!spare) {
        if (!gpu->kinds_wanted)
            gpu->first_kind_wanted = kind;
        gpu->kinds_wanted |= 1u << kind;
        if (gpu->one_context)
            evict(gpu, NULL, ANY_KIND, now_ns);
        return NULL;
    }
    if (!make_way(gpu, entity->account, kind, now_ns))
        return NULL;
    spare->domain = entity->domain;
    spare->account = entity->account;
    set_state(spare, EXECUTOR_ACTIVE, now_ns);
    return spare;
}

/* A spare goes before an executor that has a domain. */
static bool is_better_to_shed(const ExecutorState *executor, const ExecutorState *than)
{
    if (!than)
        return true;
    return than->state == EXECUTOR_ACTIVE &&
           (executor->state != EXECUTOR_ACTIVE || is_better_victim(executor, than));
}

bool executor_pool_shed(Gpu *gpu, const ExecutorState *keep, uint64_t short_bytes, int64_t now_ns)
{
    ExecutorState *executor, *victim = NULL;
    uint64_t freeable_bytes = 0;

    list_for_each(executor, &gpu->executors) {
        if (executor == keep || !is_unused(executor))
            continue;
        freeable_bytes += ledger_context_bytes(gpu->ledger.total_bytes);
        if (is_better_to_shed(executor, victim))
            victim = executor;
    }
    if (!victim || freeable_bytes < short_bytes)
        return false;
    executor_pool_retire(victim, now_ns);
    gpu->spares_at_ns = now_ns + SPARES_PAUSE_NS;
    return true;
}

void executor_pool_note_ready(ExecutorState *executor, int64_t now_ns)
{
    Gpu *gpu = executor->gpu;

    set_state(executor, EXECUTOR_SPARE, now_ns);
    gpu->start_failures = 0;
    gpu->scheduler->gpus_changed |= gpu->sickness != NULL;
    g_clear_pointer(&gpu->sickness, g_free);
    gpu->scheduler->lost &= ~gpu_bit(gpu->index);
}

static const char *remedy_for(Death death)
{
    switch (death) {
    case DEATH_NO_MEMORY:
        return "end the programs that fill it, which `nvidia-smi` lists";
    case DEATH_BARRED:
        return "end any program that holds it, or let programs share it: nvidia-smi -c DEFAULT";
    default:
        return "look for Xid errors in `dmesg`, and at `nvidia-smi -q`";
    }
}

static void set_aside(Gpu *gpu, Death death, const char *reason, int64_t now_ns)
{
    ExecutorState *executor;

    if (!gpu->sickness)
        gpu->sick_since_ns = now_ns;
    gpu->scheduler->gpus_changed = true;
    /* They may have been leaving their jobs to this one. */
    gpu->scheduler->pokes |= gpu->scheduler->draining;
    g_free(gpu->sickness);
    gpu->sickness = g_strdup(reason);
    gpu->remedy = remedy_for(death);
    /* Only an executor that starts from now on can show that the GPU works. */
    list_for_each(executor, &gpu->executors) {
        if (is_unused(executor) && !executor->death_message)
            executor_pool_retire(executor, now_ns);
    }
}

/* Whether the daemon holds nothing there that it could give up, or wait for. */
static bool holds_nothing(const Gpu *gpu)
{
    const ExecutorState *executor;

    list_for_each(executor, &gpu->executors) {
        if (executor->death != DEATH_NO_MEMORY)
            return false;
    }
    return gpu->ledger.resident_bytes == 0;
}

/* There was no room for a new executor. If a job needs one, another must go. */
static void note_no_room(Gpu *gpu, int64_t now_ns)
{
    ExecutorState *spare = find_spare(gpu, ANY_KIND);

    gpu->spares_at_ns = now_ns + LAST_RETRY_NS;
    gpu->start_at_ns = now_ns + 10 * FIRST_RETRY_NS;
    if (holds_nothing(gpu))
        set_aside(gpu, DEATH_NO_MEMORY, "other programs have left no room on it for a context",
                  now_ns);
    if (!gpu->kinds_wanted)
        return;
    gpu_note_shortage(gpu);
    if (spare && !(gpu->kinds_wanted & 1u << spare->kind))
        executor_pool_retire(spare, now_ns);
    else
        evict(gpu, NULL, ANY_KIND, now_ns);
}

void executor_pool_note_death(ExecutorState *executor, int64_t now_ns)
{
    Gpu *gpu = executor->gpu;
    bool starting = executor->state == EXECUTOR_STARTING;

    gpu->restarts +=
        executor->state == EXECUTOR_ACTIVE && !executor_kind_serves_once(executor->kind);
    if (starting && executor->death == DEATH_NO_MEMORY) {
        note_no_room(gpu, now_ns);
        return;
    }
    /* The context that was in its way may well be another executor's. */
    if (starting && executor->death == DEATH_BARRED && !gpu->one_context) {
        gpu->one_context = true;
        return;
    }
    if (starting && executor_kind_sanitizer(executor->kind)) {
        g_free(gpu->sanitizer_failure);
        gpu->sanitizer_failure = g_strdup(executor->death_message);
        return;
    }
    /* That kind asks more of the driver, so its failing says nothing of the GPU. */
    if (starting && executor->kind == EXECUTOR_LOCATE) {
        gpu->start_at_ns = now_ns + 10 * FIRST_RETRY_NS;
        return;
    }
    if (starting) {
        gpu->start_at_ns =
            now_ns + MIN(FIRST_RETRY_NS << MIN(gpu->start_failures, 16), LAST_RETRY_NS);
        gpu->start_failures++;
    }

    bool failed_its_probe = starting && executor->death == DEATH_FAULT;
    bool keeps_failing = starting && gpu->start_failures >= FAILURES_TO_SET_ASIDE;
    if (executor->death == DEATH_HARDWARE || failed_its_probe || keeps_failing)
        set_aside(gpu, executor->death, executor->death_message, now_ns);
}

static bool is_first_shared(const ExecutorState *executor)
{
    for (const GList *link = executor->link.prev; link; link = link->prev) {
        const ExecutorState *older = link->data;

        if (older->state == EXECUTOR_ACTIVE && older->kind == EXECUTOR_SHARED &&
            older->domain == executor->domain)
            return false;
    }
    return executor->kind == EXECUTOR_SHARED;
}

static int64_t idle_limit_ns(const ExecutorState *executor)
{
    int64_t limit_ns = executor->gpu->scheduler->policy.executor_idle_ns;

    if (executor_kind_serves_once(executor->kind))
        return executor->serial > 0 ? 0 : NS_PER_S;
    if (gpu_is_draining(executor->gpu))
        return MIN(limit_ns, DRAINING_IDLE_NS);
    return is_first_shared(executor) ? limit_ns : MIN(limit_ns, EXTRA_IDLE_NS);
}

static void check_executor(ExecutorState *executor, int64_t now_ns)
{
    Gpu *gpu = executor->gpu;
    int64_t start_limit_ns = MAX(gpu->scheduler->policy.load_ns, 6 * STOP_LIMIT_NS);
    bool may_idle = executor->state == EXECUTOR_ACTIVE ||
                    executor_kind_serves_once(executor->kind) || gpu_is_draining(gpu);

    if (executor->state == EXECUTOR_STOPPING) {
        executor->kill_wanted |= gpu_is_due(gpu, executor->since_ns + STOP_LIMIT_NS, now_ns);
    } else if (executor->state == EXECUTOR_STARTING && !gpu->scheduler->stopping) {
        /* Meanwhile its worker looks now and then at whether it has been stopped. */
        gpu_check_by(gpu, now_ns + NS_PER_S);
        if (now_ns < executor->since_ns + start_limit_ns)
            return;
        executor->death_message = g_strdup("an executor did not start in time");
        executor_pool_note_death(executor, now_ns);
        executor_pool_kill(executor, now_ns);
    } else if (gpu->scheduler->stopping ||
               (may_idle && is_unused(executor) &&
                gpu_is_due(gpu, executor->used_ns + idle_limit_ns(executor), now_ns))) {
        executor_pool_retire(executor, now_ns);
    }
}

static uint64_t spares_wanted(Gpu *gpu, ExecutorKind kind, int64_t now_ns)
{
    const Ledger *ledger = &gpu->ledger;
    uint64_t context_bytes = ledger_context_bytes(ledger->total_bytes);
    uint64_t affordable = MAX(ledger->total_bytes / SPARES_MEMORY_DIVISOR / context_bytes, 1);
    uint64_t needed = gpu->kinds_wanted >> kind & 1;
    bool short_of_memory = ledger->flight_bytes + ledger->resident_bytes > 0 &&
                           ledger_room_bytes(ledger) < context_bytes;

    if (gpu->device.obstacle)
        return 0;
    if (gpu_is_draining(gpu))
        return needed;
    /* One executor at a time probes a GPU that is set aside. */
    if (gpu->sickness)
        return kind == EXECUTOR_SHARED;
    if (executor_kind_serves_once(kind) || !gpu_is_due(gpu, gpu->spares_at_ns, now_ns) ||
        short_of_memory)
        return needed;
    return MAX(needed, MIN(gpu->scheduler->policy.spares, affordable));
}

/* Where executors take turns, the next is of the kind that the first job in the queue needs. */
static bool is_its_turn(const Gpu *gpu, ExecutorKind kind)
{
    return !gpu->one_context ||
           (gpu->executors.length == 0 && (!gpu->kinds_wanted || kind == gpu->first_kind_wanted));
}

static bool is_in_the_way(const ExecutorState *executor)
{
    const Gpu *gpu = executor->gpu;

    return gpu->one_context && executor->state == EXECUTOR_SPARE && gpu->kinds_wanted &&
           !(gpu->kinds_wanted & 1u << executor->kind);
}

void executor_pool_tick(Gpu *gpu, int64_t now_ns)
{
    Scheduler *scheduler = gpu->scheduler;
    uint64_t spares[EXECUTOR_KIND_COUNT] = {0}, starting[EXECUTOR_KIND_COUNT] = {0};
    ExecutorState *executor;

    list_for_each(executor, &gpu->executors) {
        if (is_in_the_way(executor))
            executor_pool_retire(executor, now_ns);
        check_executor(executor, now_ns);
        spares[executor->kind] += executor->state == EXECUTOR_SPARE;
        starting[executor->kind] += executor->state == EXECUTOR_STARTING;
    }
    if (gpu->sickness && !(scheduler->lost & gpu_bit(gpu->index)) &&
        gpu_is_due(gpu, gpu->sick_since_ns + LOST_AFTER_NS, now_ns)) {
        scheduler->lost |= gpu_bit(gpu->index);
        scheduler->pokes |= scheduler->lost;
    }
    /* Contexts that start together are all ready late, so those of a kind start in turn. */
    for (ExecutorKind kind = 0; kind < EXECUTOR_KIND_COUNT && !scheduler->stopping; kind++) {
        if (starting[kind] == 0 && spares[kind] < spares_wanted(gpu, kind, now_ns) &&
            is_its_turn(gpu, kind) && gpu_is_due(gpu, gpu->start_at_ns, now_ns) &&
            !gpu_is_reserved(gpu, now_ns))
            add_executor(gpu, kind, now_ns);
    }
}
