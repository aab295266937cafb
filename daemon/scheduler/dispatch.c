#include "daemon/scheduler/dispatch.h"

#include "daemon/scheduler/exclusive.h"
#include "daemon/scheduler/executor_pool.h"
#include "daemon/scheduler/hazards.h"
#include "daemon/scheduler/inflight.h"
#include "daemon/scheduler/jobs.h"
#include "daemon/scheduler/memory.h"
#include "daemon/scheduler/profiles.h"
#include "daemon/scheduler/window.h"

#include <assert.h>

/* With this much in flight, a GPU leaves jobs to an idle one. */
#define SHARE_NS (100 * NS_PER_US)
/* A timed job waits for every executor that is starting, so spares are replaced only once no such
 * job has come for this long. */
#define TIMING_LULL_NS (200 * NS_PER_MS)
/* How far past moves that wait for one direction of the bus those for the other are looked for. */
#define MOST_SKIPPED_MOVES 16
#define USUAL_RECORD_BYTES 448

/* ---- Executors ------------------------------------------------------------------------------ */

static ExecutorKind kind_for(const Gpu *gpu, const Job *job)
{
    const Record *record = job->spec.record;

    if (!gpu->scheduler->policy.can_kill)
        return EXECUTOR_SHARED;
    if (job->locate_until_ns)
        return EXECUTOR_LOCATE;
    if (record_sanitizer(record))
        return EXECUTOR_MEMCHECK + record_sanitizer(record) - SANITIZER_MEMCHECK;
    if (job_is_untried(job) || record_is_tuned(record) || (record->flags & RECORD_INSPECT))
        return EXECUTOR_TRIAL;
    return EXECUTOR_SHARED;
}

/* Whether the job has waited long enough for this executor, and should have another. A job that
 * fills the GPU would gain little beside one as long as itself, and so waits longer. */
static bool should_pass(const Round *round, const ExecutorState *executor, const Job *job)
{
    const Job *oldest = list_first(&executor->inflight);

    if (!oldest || !round->gpu->scheduler->policy.can_kill)
        return false;
    if (executor->draining)
        return true;
    if (round->gpu->one_context)
        return false;
    if (!executor_is_stalled(executor, round->now_ns) &&
        !inflight_must_empty_for(executor, job, round->now_ns))
        return false;

    int64_t patience_ns = job_is_light(round->gpu, job) ? 0 : 2 * job_estimate_ns(job);
    return gpu_is_due(round->gpu, oldest->result.sent_ns + STALL_NS + patience_ns, round->now_ns);
}

static bool serves(const ExecutorState *executor, const Job *job, ExecutorKind kind)
{
    bool used_up = executor_kind_serves_once(kind) && executor->serial > 0;

    return executor->state == EXECUTOR_ACTIVE && executor->kind == kind &&
           executor->domain == job->spec.entity->domain && !used_up;
}

/* The executor that the job is to go to, now or soon, or NULL while one is being found. */
static ExecutorState *find_executor(const Round *round, const Job *job, ExecutorKind kind)
{
    ExecutorState *executor, *busy = NULL;

    list_for_each(executor, &round->gpu->executors) {
        if (!serves(executor, job, kind) || should_pass(round, executor, job))
            continue;
        if (kind == EXECUTOR_SHARED || executor->inflight.length == 0)
            return executor;
        busy = executor;
    }
    return busy ?: executor_pool_take_spare(round->gpu, job->spec.entity, kind, round->now_ns);
}

static OfferAnswer weigh_executor(Round *round, ExecutorState *executor, Job *job,
                                  ExecutorKind kind)
{
    /* The wait for a shared executor is short, and much the same for all of a domain's jobs. */
    OfferAnswer wait = kind == EXECUTOR_SHARED ? OFFER_PASS_DOMAIN : OFFER_PASS;

    if (!executor || executor->held || executor->clogged || executor->surveying)
        return wait;
    if (executor_is_stalled(executor, round->now_ns))
        return OFFER_PASS;
    if ((!round->background && executor->foreground >= executor->window) ||
        inflight_must_empty_for(executor, job, round->now_ns)) {
        /* Later jobs must not keep it from ever emptying. */
        executor->held = true;
        return wait;
    }
    return memory_weigh(round, executor, job);
}

/* ---- Hazards -------------------------------------------------------------------------------- */

static bool can_follow(const Round *round, const Job *job, const Job *leader, ExecutorKind kind)
{
    const ExecutorState *executor = leader->attempt.executor;

    return kind == EXECUTOR_SHARED && serves(executor, job, kind) &&
           !executor_is_stalled(executor, round->now_ns) &&
           !inflight_must_empty_for(executor, job, round->now_ns);
}

/* The job that this one must be blocked on, if any. */
static Job *find_blocker(const Round *round, const Job *job, Hazard hazard, ExecutorKind kind)
{
    if (hazard.blocker || !hazard.leader)
        return hazard.blocker;
    if (!can_follow(round, job, hazard.leader, kind))
        return hazard.leader;
    /* One job behind a long one keeps the GPU from waiting. More would only take others' places. */
    if (hazard.leader->attempt.background && hazard.leader->attempt.estimate_ns > WINDOW_NS / 2)
        return hazards_find(hazard.leader).leader;
    return NULL;
}

/* ---- Weighing an offer ---------------------------------------------------------------------- */

/* Those that are neither draining nor set aside. */
static GpuMask open_gpus(const Scheduler *scheduler)
{
    GpuMask gpus = 0;

    for (unsigned i = 0; i < scheduler->gpu_count; i++)
        gpus |= scheduler->gpus[i].sickness ? 0 : gpu_bit(i);
    return gpus & ~scheduler->draining;
}

static OfferAnswer weigh_on_sick_gpu(const Gpu *gpu, Job *job)
{
    if (!(gpu->scheduler->lost & gpu_bit(gpu->index)))
        return OFFER_STOP;
    if (job->gpus & ~gpu->scheduler->lost)
        return OFFER_PASS;
    job_set_result(job, STATUS_INTERRUPTED, "every GPU that could run it is set aside; GPU %u: %s",
                   gpu->index, gpu->sickness);
    return OFFER_TAKE;
}

/* If so, the job has been given its result. */
static bool lacks_its_sanitizer(Gpu *gpu, Job *job)
{
    if (!record_sanitizer(job->spec.record))
        return false;

    g_autofree char *failure = g_steal_pointer(&gpu->sanitizer_failure);
    if (!gpu->scheduler->policy.can_kill)
        job_set_result(job, STATUS_INVALID,
                       "compute-sanitizer needs a daemon with --isolation process");
    else if (failure)
        job_set_result(job, STATUS_INVALID, "the job cannot be sanitized: %s", failure);
    return failure || !gpu->scheduler->policy.can_kill;
}

static bool is_better_left_to_another(const Round *round, const Job *job)
{
    bool busy = round->load_ns >= SHARE_NS || round->background_parts > 0;

    return busy && (job->gpus & round->gpu->scheduler->hungry);
}

static OfferAnswer weigh_ready_job(Round *round, Job *job, const Job *leader, ExecutorKind kind)
{
    int64_t estimate_ns = job_estimate_ns(job);

    if (!gpu_is_due(round->gpu, job->not_before_ns, round->now_ns) ||
        is_better_left_to_another(round, job))
        return OFFER_PASS;

    if (job->spec.moves && !window_bus_has_room(round, job))
        return ++round->skipped_moves <= MOST_SKIPPED_MOVES ? OFFER_SKIP : OFFER_PASS;

    /* A move needs only the bus, and so overlaps with kernels however long they are. */
    bool suits = job->spec.moves || (round->load_ns <= WINDOW_NS &&
                                     window_suits_background(round, job, kind, estimate_ns));
    round->background = suits && window_background_has_room(round, job, estimate_ns);
    if (suits && !round->background && estimate_ns > WINDOW_NS) {
        round->background_reserved_for = round->background_reserved_for ?: job->spec.entity;
        return OFFER_PASS;
    }
    if (!round->background && !window_has_room(round, job, estimate_ns)) {
        round->full = true;
        return OFFER_STOP;
    }

    ExecutorState *executor = leader ? leader->attempt.executor : find_executor(round, job, kind);
    OfferAnswer answer = weigh_executor(round, executor, job, kind);
    if (job_is_timed(job))
        round->gpu->spares_at_ns = MAX(round->gpu->spares_at_ns, round->now_ns + TIMING_LULL_NS);
    if (round->executor && job_is_timed(job) && gpu_is_falling_quiet(round->gpu, round->now_ns))
        return job->gpus & round->gpu->scheduler->hungry ? OFFER_PASS : OFFER_STOP;
    return answer;
}

/* The loop thread has just written the jobs in the queue. Each is fetched two offers ahead, and its
 * record one ahead. */
static void prefetch_followers(const Job *job)
{
    const Job *next = (const Job *)job->link.next;

    static_assert(offsetof(Job, link) == 0, "a job is found without reading its link");
    prefetch(job, sizeof *job);
    if (!next)
        return;
    prefetch(next, sizeof *next);
    prefetch_to_read(next->spec.record, USUAL_RECORD_BYTES);
    prefetch_to_read(next->spec.assets, 1);
    if (next->link.next)
        prefetch(next->link.next, sizeof *next);
}

static OfferAnswer weigh(Job *job, void *data)
{
    Round *round = data;
    Gpu *gpu = round->gpu;

    prefetch_followers(job);
    round->offered = true;
    round->executor = NULL;
    round->blocker = NULL;
    if (job->spec.id <= job->spec.entity->cancelled_up_to)
        return OFFER_PASS;
    if (job->locate_until_ns &&
        (gpu->sickness || gpu_is_due(gpu, job->locate_until_ns, round->now_ns)))
        return OFFER_TAKE;
    if (gpu->sickness)
        return weigh_on_sick_gpu(gpu, job);
    if (gpu->scheduler->paused && !job->locate_until_ns)
        return OFFER_STOP;
    if (gpu_is_draining(gpu) && (job->gpus & open_gpus(gpu->scheduler)))
        return OFFER_PASS;
    if (round->reserved) {
        round->full = true;
        return OFFER_STOP;
    }
    if (hazards_damage(job)) {
        job->result.status = STATUS_INTERRUPTED;
        return OFFER_TAKE;
    }

    if (lacks_its_sanitizer(gpu, job))
        return OFFER_TAKE;

    ExecutorKind kind = kind_for(gpu, job);
    Hazard hazard = hazards_find(job);
    round->blocker = find_blocker(round, job, hazard, kind);
    return round->blocker ? OFFER_TAKE : weigh_ready_job(round, job, hazard.leader, kind);
}

/* `sign` is 1 to add what the executor has in flight to the round's sums, and -1 to take it out. */
static void count_executor(Round *round, const ExecutorState *executor, int sign)
{
    round->foreground += sign * executor->foreground;
    round->background_parts += sign * executor->background_parts;
    round->load_ns += sign * executor->load_ns;
}

static void send(Round *round, Job *job)
{
    Scheduler *scheduler = round->gpu->scheduler;

    count_executor(round, round->executor, -1);
    inflight_add(round->executor, job, round->background, round->now_ns);
    count_executor(round, round->executor, 1);
    round->reserved = job_is_timed(job);
    /* Other GPUs may have been falling quiet for it. */
    if (round->reserved)
        scheduler->pokes |= job->gpus & ~gpu_bit(round->gpu->index) & scheduler->queue.wanted;
}

void gpu_dispatch(Gpu *gpu, int64_t now_ns)
{
    Scheduler *scheduler = gpu->scheduler;
    GpuMask self = gpu_bit(gpu->index);
    Round round = {.gpu = gpu, .now_ns = now_ns, .reserved = gpu_is_reserved(gpu, now_ns)};
    bool idle = true;
    ExecutorState *executor;
    Job *job;

    scheduler->hungry &= ~self;
    scheduler->picky &= ~self;
    scheduler->full &= ~self;
    gpu->kinds_wanted = 0;
    list_for_each(executor, &gpu->executors) {
        executor->held = false;
        if (executor->state != EXECUTOR_ACTIVE)
            continue;
        idle &= executor->inflight.length == 0;
        round.has_long_job |= executor_age_ns(executor, now_ns) >= STALL_NS;
        if (!executor_is_stalled(executor, now_ns))
            count_executor(&round, executor, 1);
    }

    while ((job = queue_offer(&scheduler->queue, gpu->index, weigh, &round))) {
        round.offered = false;
        round.skipped_moves = 0;
        idle &= !round.executor;
        if (round.executor)
            send(&round, job);
        else if (round.blocker)
            job_block(scheduler, job, round.blocker);
        else
            job_end(scheduler, job);
        gpu_tell_picky(gpu);
    }

    scheduler->pokes |= scheduler->hungry & scheduler->queue.wanted;
    if (round.full)
        scheduler->full |= self;
    if (idle && !round.offered && !gpu->sickness && !gpu_is_draining(gpu))
        scheduler->hungry |= self;
    if ((idle || round.has_long_job) && round.offered)
        scheduler->picky |= self;
}
