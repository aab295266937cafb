#include "daemon/scheduler/memory.h"

#include "daemon/scheduler/executor_pool.h"
#include "daemon/scheduler/jobs.h"

#include <inttypes.h>

#define QUOTA_RETRY_NS (10 * NS_PER_MS)

static bool is_surveying(const Gpu *gpu)
{
    const ExecutorState *executor;

    list_for_each(executor, &gpu->executors) {
        if (executor->surveying || executor->state == EXECUTOR_STOPPING)
            return true;
    }
    return false;
}

/* Every executor gives back what it has cached, and says how much is free then. */
static void survey(Gpu *gpu, int64_t now_ns)
{
    ExecutorState *executor;

    list_for_each(executor, &gpu->executors) {
        if (executor->state == EXECUTOR_ACTIVE && executor_age_ns(executor, now_ns) < STALL_NS) {
            executor->surveying = true;
            executor_post(executor, (Command){.type = COMMAND_SURVEY});
        }
    }
    gpu->survey_at_ns = now_ns + SURVEY_INTERVAL_NS;
}

static bool is_hopeless(const Ledger *ledger, uint64_t needed_bytes)
{
    return needed_bytes + ledger->resident_bytes > ledger->total_bytes;
}

/* The job does not fit now. Returns whether room is being made for it. */
static bool make_room(Round *round, const ExecutorState *executor, uint64_t needed_bytes)
{
    Gpu *gpu = round->gpu;
    uint64_t room_bytes = ledger_idle_room_bytes(&gpu->ledger);

    if (is_hopeless(&gpu->ledger, needed_bytes))
        return false;
    if (needed_bytes <= room_bytes || is_surveying(gpu))
        return true;
    if (round->now_ns >= gpu->survey_at_ns) {
        if (gpu->ledger.flight_bytes == 0)
            survey(gpu, round->now_ns);
        /* The mere hope of room is not worth keeping others waiting for a long kernel. */
        return gpu->ledger.flight_bytes == 0 || !round->has_long_job;
    }
    return executor_pool_shed(gpu, executor, needed_bytes - room_bytes, round->now_ns);
}

/* Whether the job for which memory is reserved would still fit once those before it have ended. */
static bool may_pass(const Round *round, uint64_t needed_bytes)
{
    const Ledger *ledger = &round->gpu->ledger;

    return needed_bytes <= ledger_room_bytes(ledger) &&
           round->reserved_bytes + ledger->passing_bytes + needed_bytes <=
               ledger_idle_room_bytes(ledger);
}

static bool cannot_start_before(const Job *job, const Job *waiter)
{
    return waiter && (waiter->state == JOB_QUEUED || waiter->state == JOB_BLOCKED) &&
           waiter->spec.entity == job->spec.entity && waiter->gpus == job->gpus &&
           waiter->spec.id < job->spec.id && waiter->spec.device_bytes <= job->spec.device_bytes &&
           waiter->spec.record->priority == job->spec.record->priority;
}

/* The connection's later jobs are offered all the same, since one of them may make room. So that a
 * round need not look at them all, each lines up behind an earlier one that needs no more. */
static OfferAnswer wait_for_memory(Round *round, Job *job)
{
    if (job->spec.clears)
        return OFFER_SKIP;
    if (cannot_start_before(job, round->lined_up)) {
        round->blocker = round->lined_up;
    } else if (cannot_start_before(job, round->skipped)) {
        round->blocker = round->skipped;
    } else {
        round->skipped = job;
        return OFFER_SKIP;
    }
    round->lined_up = job;
    return OFFER_TAKE;
}

OfferAnswer memory_weigh(Round *round, ExecutorState *executor, Job *job)
{
    Gpu *gpu = round->gpu;
    /* After a shortage, even a job with no buffers of its own waits for a fresh measurement. */
    uint64_t needed_bytes = MAX(job->spec.device_bytes, job->shortages ? LEDGER_GRAIN_BYTES : 0);
    uint64_t quota_bytes = account_device_quota(gpu->scheduler, job->spec.entity->account);

    if (job->spec.device_bytes > quota_bytes) {
        job_set_result(job, STATUS_TOO_LARGE,
                       "the job needs %" PRIu64
                       " bytes, and quotas.device_memory has been lowered to %" PRIu64,
                       job->spec.device_bytes, quota_bytes);
        return OFFER_TAKE;
    }
    if (needed_bytes > 0 && round->reserved_bytes > 0 && !may_pass(round, needed_bytes))
        return wait_for_memory(round, job);
    if (job->spec.device_bytes > 0 &&
        job->spec.entity->account->device_bytes + job->spec.device_bytes > quota_bytes) {
        gpu_check_by(gpu, round->now_ns + QUOTA_RETRY_NS);
        return wait_for_memory(round, job);
    }
    if (needed_bytes <= ledger_room_bytes(&gpu->ledger)) {
        round->executor = executor;
        job->passes = round->reserved_bytes > 0;
        return OFFER_TAKE;
    }
    if (make_room(round, executor, needed_bytes)) {
        round->reserved_bytes = needed_bytes;
        return wait_for_memory(round, job);
    }

    bool measured = round->now_ns < gpu->survey_at_ns;
    if (job->spec.clears && (measured || is_hopeless(&gpu->ledger, needed_bytes))) {
        /* Its client is waiting, and may be the only one who can free anything. */
        job_set_result(job, STATUS_BUSY,
                       "GPU %u has %" PRIu64 " bytes free, and the resident needs %" PRIu64,
                       gpu->index, ledger_idle_room_bytes(&gpu->ledger), needed_bytes);
        return OFFER_TAKE;
    }
    gpu_check_by(gpu, measured ? gpu->survey_at_ns : round->now_ns + SURVEY_INTERVAL_NS);
    return wait_for_memory(round, job);
}
