#include "daemon/scheduler/recovery.h"

#include "daemon/scheduler/exclusive.h"
#include "daemon/scheduler/executor_pool.h"
#include "daemon/scheduler/hazards.h"
#include "daemon/scheduler/inflight.h"
#include "daemon/scheduler/jobs.h"
#include "daemon/scheduler/profiles.h"
#include "daemon/scheduler/stages.h"
#include "daemon/scheduler/supply.h"

/* How often a job is sent, in all, to executors that die without its being to blame. */
#define MAX_ATTEMPTS 4
#define MAX_SHORTAGES 10
#define SHORTAGE_RETRY_NS (5 * NS_PER_MS)
/* How long a failed job waits for an executor on which to find the place. */
#define LOCATE_WAIT_NS (10 * NS_PER_S)

/* ---- The fates of a job that is out of flight ----------------------------------------------- */

static void end(Gpu *gpu, Job *job)
{
    gpu->jobs_ended += !job->spec.moves;
    job_end(gpu->scheduler, job);
}

static bool wants_place(const Gpu *gpu, const Job *job)
{
    bool has_place = job->result.status == STATUS_FAULT || job->result.status == STATUS_TIMEOUT;
    bool is_asked = (job->spec.record->flags & (RECORD_CHECK | RECORD_NO_LOCATION)) == RECORD_CHECK;

    return has_place && is_asked && !job->stop_at_ns && gpu->scheduler->policy.can_kill;
}

/* Its result says what it did. */
static void blame(Gpu *gpu, Job *job, int64_t now_ns)
{
    profile_note_harm(job, now_ns);
    if (!wants_place(gpu, job)) {
        end(gpu, job);
        return;
    }
    job->attempt.condemned = false;
    job->locate_until_ns = now_ns + LOCATE_WAIT_NS;
    job->gpus = gpu_bit(gpu->index);
    job_requeue(gpu->scheduler, job);
}

/* Unless it has been cancelled in the meantime. */
static void repeat(Gpu *gpu, Job *job)
{
    if (job->stop_at_ns)
        end(gpu, job);
    else
        job_requeue(gpu->scheduler, job);
}

static const char *why_unrepeatable(const Job *job)
{
    if (hazards_writes(job))
        return "a job that writes to a resident cannot be repeated";
    if (job->use_count > 0)
        return "a later job may already have changed its resident";
    return "the job may have begun to overwrite its own input";
}

static void interrupt(Gpu *gpu, Job *job, const char *cause)
{
    if (!job->stop_at_ns)
        job_set_result(job, STATUS_INTERRUPTED, "%s, and %s", cause, why_unrepeatable(job));
    end(gpu, job);
}

/* ---- Reports -------------------------------------------------------------------------------- */

static void on_ended(Gpu *gpu, Job *job, const Report *report, const char *message, int64_t now_ns)
{
    job->result.status = report->status;
    job->result.found_stray = report->status == STATUS_INTERRUPTED && report->value == 1;
    g_free(job->result.message);
    job->result.message = *message ? g_strdup(message) : NULL;
    if (report->status == STATUS_OK && report->launched_ns)
        profile_note_success(job, report->gpu_ns, now_ns);
    end(gpu, job);
}

static void on_guard(Gpu *gpu, Job *job, const Report *report, const char *message, int64_t now_ns)
{
    bool repeatable = job_can_run_again(job);
    /* A resident's broken guard is still there afterwards, so repeating would tell nothing new. */
    bool was_only_suspect = report->value == 1 && (!repeatable || job->use_count > 0);

    if (job->attempt.alone || was_only_suspect) {
        job_set_result(job, STATUS_FAULT, "%s", message);
        blame(gpu, job, now_ns);
    } else if (repeatable) {
        job->on_trial = true;
        repeat(gpu, job);
    } else {
        interrupt(gpu, job, "a kernel that ran with it wrote out of bounds");
    }
}

static void on_no_memory(ExecutorState *executor, Job *job, const Report *report,
                         const char *message, int64_t now_ns)
{
    Gpu *gpu = executor->gpu;

    ledger_note_shortage(&gpu->ledger);
    gpu->survey_at_ns = 0;
    /* The first try may only have met a stale measurement. After that it needs more than is
     * counted, and the residents that could make way may all have jobs that wait for this one. */
    if (job->shortages > 0 && !job->spec.clears)
        gpu_note_shortage(gpu);
    if (job->shortages > 1)
        executor_pool_shed(gpu, executor, 1, now_ns);
    if (report->launched_ns && !job_can_run_again(job)) {
        interrupt(gpu, job, message);
    } else if (++job->shortages > MAX_SHORTAGES) {
        job_set_result(job, STATUS_TOO_LARGE, "%s, on each of %d tries", message, job->shortages);
        end(gpu, job);
    } else {
        job->alone = true;
        job->not_before_ns = now_ns + (SHORTAGE_RETRY_NS << (job->shortages - 1));
        repeat(gpu, job);
    }
}

/* Nothing that a later run says or prints changes the result of the first. */
static bool has_result(const Job *job)
{
    return job->attempt.probe_until_ns || job->locate_until_ns;
}

static void set_log(Job *job, char *log)
{
    if (has_result(job)) {
        g_free(log);
        return;
    }
    g_free(job->result.log);
    job->result.log = log;
}

static void on_job(ExecutorState *executor, ReportKind kind, const Report *report,
                   const char *message, char *log, int64_t now_ns)
{
    Job *job = report->slot < WIRE_SLOTS ? executor->by_slot[report->slot] : NULL;
    Gpu *gpu = executor->gpu;

    g_assert(job);
    set_log(job, log);
    inflight_remove(executor, job, report->gpu_ns, now_ns);
    supply_note_return(executor, job);
    if (job->locate_until_ns) {
        end(gpu, job);
        return;
    }
    job->result.launched_ns = report->launched_ns;
    job->result.finished_ns = report->finished_ns;
    if (report->launched_ns)
        hazards_note_rollback(job);

    if (job->attempt.condemned) {
        blame(gpu, job, now_ns);
    } else if (kind == REPORT_ENDED) {
        on_ended(gpu, job, report, message, now_ns);
    } else if (kind == REPORT_GUARD) {
        on_guard(gpu, job, report, message, now_ns);
    } else if (kind == REPORT_NO_MEMORY) {
        on_no_memory(executor, job, report, message, now_ns);
    } else {
        job->alone = true;
        repeat(gpu, job);
    }
}

static void on_memory(ExecutorState *executor, ReportKind kind, uint64_t free_bytes, int64_t now_ns)
{
    Gpu *gpu = executor->gpu;
    bool trimmed = gpu->ledger.flight_bytes == 0;
    const ExecutorState *other;

    /* A new executor knows nothing of what the others have cached. */
    list_for_each(other, &gpu->executors)
        trimmed &= kind == REPORT_MEMORY || other->state != EXECUTOR_ACTIVE;
    if (trimmed)
        ledger_measure(&gpu->ledger, free_bytes);
    executor->surveying = false;
    if (executor->state == EXECUTOR_STARTING)
        executor_pool_note_ready(executor, now_ns);
}

/* ---- Deaths --------------------------------------------------------------------------------- */

void recovery_kill(ExecutorState *executor, Death death, const char *message, int64_t now_ns)
{
    if (executor->state == EXECUTOR_STOPPING)
        return;
    executor->death = death;
    executor->death_message = g_strdup(message);
    executor_pool_note_death(executor, now_ns);
    executor_pool_kill(executor, now_ns);
}

/* How the jobs of an executor that has died stood. */
typedef struct {
    ExecutorState *executor;
    const char *output;
    unsigned jobs, running;
    int64_t now_ns;
} Wreck;

static bool is_suspect(const Wreck *wreck, JobStage stage)
{
    if (wreck->executor->death == DEATH_WORN)
        return false;
    /* The guards are checked last, so a stray write is found when its job is done. */
    if (wreck->executor->death == DEATH_STRAY)
        return stage >= STAGE_RUNNING;
    return stage == STAGE_RUNNING || wreck->running == 0;
}

static void settle_bystander(const Wreck *wreck, Job *job, JobStage stage)
{
    const ExecutorState *executor = wreck->executor;
    Gpu *gpu = executor->gpu;
    GpuMask other_gpus = job->gpus & ~gpu_bit(gpu->index);
    bool suspect = is_suspect(wreck, stage);
    bool died_in_loader = stage == STAGE_LOADING && executor->death != DEATH_HARDWARE;

    job->on_trial |= suspect;
    job->attempts += suspect;
    job->load_deaths += died_in_loader;
    if (executor->death == DEATH_HARDWARE && other_gpus)
        job->gpus = other_gpus;

    if (!job->attempt.repeatable && executor->death == DEATH_FAULT) {
        interrupt(gpu, job, "a kernel crashed while several jobs were in flight");
    } else if (!job->attempt.repeatable) {
        interrupt(gpu, job, executor->death_message);
    } else if (job->load_deaths > 1 && !job->stop_at_ns) {
        job_set_result(job, STATUS_COMPILE_ERROR, "the module crashed the driver's loader: %s",
                       executor->death_message);
        end(gpu, job);
    } else if (job->attempts >= MAX_ATTEMPTS && !job->stop_at_ns) {
        job_set_result(job, STATUS_INTERRUPTED, "it was displaced %d times, most lately because %s",
                       job->attempts, executor->death_message);
        end(gpu, job);
    } else {
        repeat(gpu, job);
    }
}

static void settle(const Wreck *wreck, Job *job)
{
    ExecutorState *executor = wreck->executor;
    JobStage stage = job_stage(job);
    bool crashed = executor->death == DEATH_FAULT && wreck->running == 1 && stage == STAGE_RUNNING;

    if (stage >= STAGE_ENQUEUED && !job->locate_until_ns) {
        job->result.launched_ns = job_launched_ns(job);
        job->result.finished_ns = executor->since_ns;
    }
    if (wreck->output && (crashed || wreck->jobs == 1))
        set_log(job, g_strdup(wreck->output));
    inflight_remove(executor, job, (executor->clock_ns - job->attempt.sent_clock_ns) / wreck->jobs,
                    wreck->now_ns);

    if (job->locate_until_ns) {
        end(executor->gpu, job);
    } else if (job->attempt.probe_until_ns) {
        exclusive_abandon_probe(executor, job);
        end(executor->gpu, job);
    } else if (crashed) {
        job_set_result(job, executor->met_watchdog ? STATUS_TIMEOUT : STATUS_FAULT, "%s",
                       executor->death_message);
        blame(executor->gpu, job, wreck->now_ns);
    } else if (job->attempt.condemned) {
        blame(executor->gpu, job, wreck->now_ns);
    } else {
        settle_bystander(wreck, job, stage);
    }
}

/* Where executors share a process, one's fault is reported to them all. */
static bool others_are_running(const ExecutorState *executor)
{
    const Scheduler *scheduler = executor->gpu->scheduler;

    for (unsigned i = 0; !scheduler->policy.can_kill && i < scheduler->gpu_count; i++) {
        const ExecutorState *other;

        list_for_each(other, &scheduler->gpus[i].executors) {
            if (other != executor && other->inflight.length > 0)
                return true;
        }
    }
    return false;
}

static void settle_all(ExecutorState *executor, const char *output, int64_t now_ns)
{
    Wreck wreck = {executor, output, executor->inflight.length, others_are_running(executor),
                   now_ns};
    Job *job;

    /* What can be repeated depends on the others in flight, so it is found before any leaves. */
    list_for_each(job, &executor->inflight) {
        wreck.running += job_stage(job) == STAGE_RUNNING;
        job->attempt.repeatable = job_survives_death(job);
    }
    stages_take_rollbacks(executor);
    while ((job = list_first(&executor->inflight)))
        settle(&wreck, job);
}

/* A trial executor's GPU never reaches a client's memory, and after a fault runs nothing more. So
 * its job need not wait for the process to end, which takes longer than all the rest. */
static void on_dying(ExecutorState *executor, const Report *report, const char *message,
                     const char *output, int64_t now_ns)
{
    const Job *job = list_first(&executor->inflight);
    Death death = report->value;

    executor->met_watchdog = report->status == STATUS_TIMEOUT;
    recovery_kill(executor, death, message, now_ns);
    if (job && executor->kind == EXECUTOR_TRIAL && death == DEATH_FAULT) {
        executor->dying_bytes = job->spec.device_bytes;
        executor->gpu->ledger.flight_bytes += executor->dying_bytes;
        settle_all(executor, output, now_ns);
    }
}

void recovery_on_gone(ExecutorState *executor, const char *ending, const char *output,
                      int64_t now_ns)
{
    g_autofree char *message = g_strdup_printf("an executor %s", ending ? ending : "exited");

    recovery_kill(executor, DEATH_UNEXPLAINED, message, now_ns);
    settle_all(executor, output, now_ns);
    executor->gpu->survey_at_ns = 0;
    executor_pool_free(executor);
}

void recovery_on_report(ExecutorState *executor, ReportKind kind, const Report *report,
                        const char *message, char *log, int64_t now_ns)
{
    if (kind == REPORT_READY || kind == REPORT_MEMORY)
        on_memory(executor, kind, report->value, now_ns);
    else if (kind == REPORT_DYING)
        on_dying(executor, report, message, log, now_ns);
    else if (kind == REPORT_SETTLED)
        exclusive_settle(executor, report, g_steal_pointer(&log), now_ns);
    else
        on_job(executor, kind, report, message, g_steal_pointer(&log), now_ns);
    g_free(log);
}
