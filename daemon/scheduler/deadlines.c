#include "daemon/scheduler/deadlines.h"

#include "daemon/scheduler/hazards.h"
#include "daemon/scheduler/inflight.h"
#include "daemon/scheduler/jobs.h"
#include "daemon/scheduler/profiles.h"
#include "daemon/scheduler/recovery.h"
#include "daemon/scheduler/stages.h"

#include <inttypes.h>

/* For the scans, copies and watches around each run of a job that is checked or timed. */
#define INSTRUMENT_ALLOWANCE_NS (100 * NS_PER_MS)
/* A job that is crowded and cannot be repeated is allowed the others' time too, up to this. */
#define COMPANY_ALLOWANCE_NS (10 * NS_PER_S)
/* Jobs that are held up by one that is this far past its estimate are moved to other executors. */
#define RESCUE_NS (250 * NS_PER_MS)
/* Until no job has come or gone for this long, a writer may be just about to begin. */
#define QUIET_NS (5 * NS_PER_MS)
/* For the driver to say where a kernel is, before its executor is killed. */
#define DUMP_NS (12 * NS_PER_S)
#define LEAST_WAIT_NS (100 * NS_PER_US)

/* One look at an executor's jobs. */
typedef struct {
    ExecutorState *executor;
    int64_t now_ns;
    JobStage stages[WIRE_SLOTS]; /* by slot */
    unsigned running_parts;
    int64_t running_timeouts_ns, running_estimates_ns; /* summed */
    int64_t wait_ns;                                   /* until the next look */
} Look;

static JobStage stage_of(const Look *look, const Job *job)
{
    return look->stages[job->attempt.slot];
}

static int64_t timeout_ns(const Job *job)
{
    int64_t limit_ns = (int64_t)job->spec.record->timeout_ms * NS_PER_MS;

    return record_is_tuned(job->spec.record) ? limit_ns + INSTRUMENT_ALLOWANCE_NS : limit_ns;
}

/* Returns whether `elapsed_ns` has reached the limit, and otherwise looks again by then. */
static bool has_reached(Look *look, int64_t elapsed_ns, int64_t limit_ns)
{
    if (elapsed_ns < limit_ns)
        look->wait_ns = MIN(look->wait_ns, limit_ns - elapsed_ns);
    return elapsed_ns >= limit_ns;
}

/* ---- Whose time is it? ---------------------------------------------------------------------- */

static bool shares_marks(const Look *look, const Job *job)
{
    const Job *other;

    list_for_each(other, &look->executor->inflight) {
        if (other != job && stage_of(look, other) == STAGE_RUNNING && jobs_share_marks(job, other))
            return true;
    }
    return false;
}

/* Whether the time of a job that is running may really be another's: one before it in its batch,
 * or one that fills the GPU. */
static bool is_crowded(const Look *look, const Job *job)
{
    unsigned others_parts = look->running_parts - job_parts(job, &look->executor->gpu->device);

    if (others_parts == 0)
        return false;
    return job->cooperative || 2 * others_parts >= GPU_PARTS || shares_marks(look, job);
}

/* Times count from when a change is seen, which is never before it happened. */
static void observe(Look *look)
{
    ExecutorState *executor = look->executor;
    Job *job;

    list_for_each(job, &executor->inflight) {
        look->stages[job->attempt.slot] = job_stage(job);
        look->wait_ns = MIN(look->wait_ns, inflight_watch_interval_ns(job));
        if (stage_of(look, job) != STAGE_RUNNING)
            continue;
        executor->progress_clock_ns = executor->clock_ns;
        look->running_parts += job_parts(job, &executor->gpu->device);
        look->running_estimates_ns += job->attempt.estimate_ns;
        look->running_timeouts_ns += MIN(timeout_ns(job), COMPANY_ALLOWANCE_NS);
    }
    list_for_each(job, &executor->inflight) {
        JobAttempt *attempt = &job->attempt;

        if (stage_of(look, job) != STAGE_RUNNING)
            continue;

        bool crowded = is_crowded(look, job);
        if (!attempt->seen_running)
            attempt->begun_clock_ns = executor->clock_ns;
        if (!attempt->seen_running || attempt->was_crowded || crowded)
            attempt->clear_clock_ns = executor->clock_ns;
        attempt->seen_running = true;
        attempt->was_crowded = crowded;
    }
}

/* For a job that is running: the time since it began, whoever's that was. */
static int64_t running_ns(const Job *job)
{
    return job->attempt.executor->clock_ns - job->attempt.begun_clock_ns;
}

/* For a job that is running: the time that is certainly its own. One that is alone may have several
 * runs, each of which has the whole timeout. */
static int64_t own_time_ns(const Look *look, const Job *job)
{
    int64_t clock_ns = look->executor->clock_ns;

    if (job->attempt.alone)
        return MIN(clock_ns - job->attempt.sent_clock_ns, look->now_ns - job_launched_ns(job));
    return clock_ns - job->attempt.clear_clock_ns;
}

/* ---- Reasons to end the executor ------------------------------------------------------------ */

/* Where that would end the daemon, a job that has been cancelled is left to finish. */
static bool is_past_its_grace(Look *look, const Job *job)
{
    const Scheduler *scheduler = look->executor->gpu->scheduler;

    return job->stop_at_ns && (scheduler->policy.can_kill || scheduler->hurrying) &&
           has_reached(look, look->now_ns, job->stop_at_ns);
}

/* No job has been on the GPU for a long time, so the executor is stuck in a call. */
static bool is_stuck(Look *look)
{
    const ExecutorState *executor = look->executor;

    return has_reached(look, executor->clock_ns - executor->progress_clock_ns,
                       executor->gpu->scheduler->policy.load_ns);
}

/* Each run of a timed job has the whole timeout, but its user's limit is for all of them. */
static bool has_run_too_often(Look *look, const Job *job)
{
    int64_t most_ns = (int64_t)job->spec.entity->account->max_timeout_ms * NS_PER_MS;

    return job->spec.record->repeats > 0 && most_ns > 0 &&
           has_reached(look, running_ns(job), most_ns + INSTRUMENT_ALLOWANCE_NS);
}

static void condemn_if_late(Look *look, Job *job)
{
    JobStage stage = stage_of(look, job);

    if (job->attempt.condemned || job->attempt.probe_until_ns)
        return;
    if (stage == STAGE_RUNNING && has_reached(look, own_time_ns(look, job), timeout_ns(job))) {
        job_set_result(job, STATUS_TIMEOUT,
                       "the job was stopped at its limit of %" PRIu64 " ms on the GPU",
                       job->spec.record->timeout_ms);
        job->attempt.condemned = true;
    } else if (stage == STAGE_RUNNING && has_run_too_often(look, job)) {
        job_set_result(job, STATUS_TIMEOUT,
                       "the job's runs together reached the limit of %" PRIu64
                       " ms (quotas.max_timeout); ask for fewer repeats",
                       job->spec.entity->account->max_timeout_ms);
        job->attempt.condemned = true;
    } else if (stage == STAGE_LOADING && is_stuck(look)) {
        job_set_result(job, STATUS_COMPILE_ERROR, "the module did not load within %" PRId64 " ms",
                       look->executor->gpu->scheduler->policy.load_ns / NS_PER_MS);
        job->attempt.condemned = true;
    }
}

/* It, or a job that it cannot be told from, is past its limit. On trial it will show which. */
static bool may_be_late(Look *look, const Job *job)
{
    return stage_of(look, job) == STAGE_RUNNING && job->attempt.was_crowded &&
           has_reached(look, running_ns(job), timeout_ns(job));
}

static bool must_be_stopped(Look *look, const Job *job)
{
    if (job->attempt.condemned || is_past_its_grace(look, job))
        return true;
    if (job->attempt.probe_until_ns)
        return has_reached(look, look->now_ns, job->attempt.probe_until_ns);
    return may_be_late(look, job);
}

/* It waits for no job on its residents, and yet may not be getting anywhere. */
static bool is_held_up(const Look *look, const Job *job)
{
    JobStage stage = stage_of(look, job);
    bool waiting = stage < STAGE_RUNNING || (stage == STAGE_RUNNING && job->attempt.was_crowded);

    if (!waiting || look->now_ns - job->result.sent_ns < RESCUE_NS)
        return false;

    Hazard hazard = hazards_find(job);
    return !hazard.blocker && !hazard.leader;
}

static bool needs_rescue(Look *look)
{
    int64_t limit_ns = RESCUE_NS + 2 * look->running_estimates_ns;
    bool overdue = false, held_up = false;
    const Job *job;

    if (!look->executor->gpu->scheduler->policy.can_kill)
        return false;
    list_for_each(job, &look->executor->inflight)
        overdue |= stage_of(look, job) == STAGE_RUNNING && running_ns(job) >= limit_ns;
    list_for_each(job, &look->executor->inflight)
        held_up = held_up || (overdue && is_held_up(look, job));
    return held_up;
}

/* ---- Reasons to wait ------------------------------------------------------------------------ */

static bool is_given_up(Look *look, const Job *job)
{
    int64_t allowance_ns = MIN(look->running_timeouts_ns, COMPANY_ALLOWANCE_NS);

    if (job->attempt.condemned || job->stop_at_ns || hazards_damage(job))
        return true;
    if (stage_of(look, job) != STAGE_RUNNING)
        return false;
    /* One that is no longer crowded will be condemned in time, or end. */
    return job->attempt.was_crowded &&
           has_reached(look, running_ns(job), timeout_ns(job) + allowance_ns);
}

static bool would_be_lost(Look *look, const Job *job)
{
    if (job->attempt.probe_until_ns || is_given_up(look, job))
        return false;
    if (stage_of(look, job) >= STAGE_RUNNING)
        return !job_survives_death(job);
    return hazards_writes(job) && !job->attempt.saved &&
           !has_reached(look, look->now_ns - look->executor->used_ns, QUIET_NS);
}

static bool killing_would_cost_a_job(Look *look)
{
    const Job *job;

    list_for_each(job, &look->executor->inflight) {
        if (would_be_lost(look, job))
            return true;
    }
    return false;
}

/* ---- Acting --------------------------------------------------------------------------------- */

static void stop(const Look *look)
{
    const char *message = "its executor was ended to stop a job that was late or cancelled";
    const Job *oldest = list_first(&look->executor->inflight);

    if (oldest->attempt.condemned && !look->executor->gpu->scheduler->policy.can_kill)
        message = oldest->result.message;
    recovery_kill(look->executor, DEATH_ORDERED, message, look->now_ns);
}

/* The job has its result already. If it overruns again, that is the place. */
static void watch_locating(Look *look, const Job *job)
{
    bool running = stage_of(look, job) == STAGE_RUNNING;
    int64_t own_ns = running ? own_time_ns(look, job) : 0;

    look->executor->dump_wanted |= has_reached(look, own_ns, timeout_ns(job));
    if (has_reached(look, own_ns, timeout_ns(job) + DUMP_NS) || is_past_its_grace(look, job) ||
        is_stuck(look) || (running && has_run_too_often(look, job)))
        stop(look);
}

static void watch_jobs(Look *look)
{
    ExecutorState *executor = look->executor;
    Job *job;

    executor->draining = false;
    list_for_each(job, &executor->inflight) {
        if (!is_past_its_grace(look, job))
            condemn_if_late(look, job);
        executor->draining |= must_be_stopped(look, job);
    }
    if (is_stuck(look))
        recovery_kill(executor, DEATH_ORDERED, "its executor made no progress", look->now_ns);
    else if ((executor->draining || needs_rescue(look)) && !killing_would_cost_a_job(look))
        stop(look);
}

void deadlines_tick(ExecutorState *executor, int64_t now_ns)
{
    if (executor->state != EXECUTOR_ACTIVE || executor->inflight.length == 0)
        return;

    Look look = {.executor = executor, .now_ns = now_ns, .wait_ns = STALL_NS};
    observe(&look);
    if (executor->kind == EXECUTOR_LOCATE)
        watch_locating(&look, list_first(&executor->inflight));
    else
        watch_jobs(&look);
    gpu_check_by(executor->gpu, now_ns + MAX(look.wait_ns, LEAST_WAIT_NS));
}
