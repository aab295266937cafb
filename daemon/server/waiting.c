#include "daemon/server/waiting.h"

#include <inttypes.h>

static const char *reason_of_gpus(const Scheduler *scheduler, GpuMask gpus)
{
    if (scheduler->paused)
        return "the daemon is paused";
    for (unsigned i = 0; i < scheduler->gpu_count; i++) {
        if ((gpus & gpu_bit(i)) && !scheduler->gpus[i].sickness)
            return NULL;
    }
    return "every GPU that it may use is set aside";
}

static bool fits_anywhere(const Scheduler *scheduler, const Job *job)
{
    for (unsigned i = 0; i < scheduler->gpu_count; i++) {
        const Gpu *gpu = &scheduler->gpus[i];

        if ((job->gpus & gpu_bit(i)) && !gpu->sickness &&
            job->spec.device_bytes <= ledger_room_bytes(&gpu->ledger))
            return true;
    }
    return false;
}

static bool any_gpu_is_working(const Scheduler *scheduler, const Job *job)
{
    const ExecutorState *executor;

    for (unsigned i = 0; i < scheduler->gpu_count; i++) {
        list_for_each(executor, &scheduler->gpus[i].executors) {
            if ((job->gpus & gpu_bit(i)) && executor->inflight.length > 0)
                return true;
        }
    }
    return false;
}

static const char *reason_in_queue(const Scheduler *scheduler, const Job *job)
{
    const Account *account = job->spec.entity->account;
    const char *held = reason_of_gpus(scheduler, job->gpus);

    if (held)
        return held;
    if (job->spec.device_bytes > 0 &&
        account->device_bytes + job->spec.device_bytes > account_device_quota(scheduler, account))
        return "its user's other jobs fill quotas.device_memory";
    if (!fits_anywhere(scheduler, job))
        return "no GPU has the memory free";
    return any_gpu_is_working(scheduler, job) ? "other jobs are ahead of it"
                                              : "an executor is starting";
}

char *waiting_reason(const Scheduler *scheduler, const Submission *submission)
{
    const Job *job = &submission->job;

    if (submission->is_deferred)
        return g_strdup("device memory is being found for it, or for a job that it must follow");
    if (job->state == JOB_COMPILING)
        return g_strdup("its module is being compiled");
    if (job->state == JOB_BLOCKED)
        return g_strdup_printf("it must follow job %" PRIu64, job->blocker->spec.id);
    return g_strdup(job->state == JOB_QUEUED ? reason_in_queue(scheduler, job) : "");
}
