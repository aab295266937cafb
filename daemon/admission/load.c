#include "daemon/admission/load.h"

#include "daemon/admission/residents.h"
#include "daemon/scheduler/hazards.h"
#include "daemon/scheduler/profiles.h"

void load_add(Submission *submission)
{
    Admission *admission = submission->client->admission;
    const Job *job = &submission->job;

    if (admission->devices->count == 1 || job->spec.moves || (job->gpus & (job->gpus - 1)))
        return;

    unsigned gpu = __builtin_ctzll(job->gpus);
    GpuPlan *plan = &admission->gpus[gpu];
    /* Jobs that fill a part of the GPU run side by side. */
    submission->load_ns =
        job_estimate_ns(job) * job_parts(job, &admission->devices->devices[gpu]) / GPU_PARTS;
    submission->load_gpu = gpu;
    submission->client->last_load_ns = submission->load_ns;
    plan->given_ns += submission->load_ns;
    for_each_use(use, job) {
        copy_of(use)->used_until_ns = plan->given_ns;
        if (use_writes(use))
            copy_of(use)->written_until_ns = plan->given_ns;
    }
}

void load_remove(Submission *submission)
{
    submission->client->admission->gpus[submission->load_gpu].ended_ns += submission->load_ns;
}

int64_t load_queue_ns(const Admission *admission, unsigned gpu)
{
    const GpuPlan *plan = &admission->gpus[gpu];

    return (int64_t)(plan->given_ns - plan->ended_ns) + plan->expected_ns;
}

int64_t load_hazards_ns(const Admission *admission, const Use *uses, uint32_t count)
{
    int64_t wait_ns = 0;

    for (const Use *use = uses; use && use < uses + count; use++) {
        const ResidentCopy *copy = resident_latest(copy_of(use)->held);
        uint64_t until_ns = use_writes(use) ? copy->used_until_ns : copy->written_until_ns;

        if (copy->jobs > 0 && copy->gpu != IN_HOST)
            wait_ns = MAX(wait_ns, (int64_t)(until_ns - admission->gpus[copy->gpu].ended_ns));
    }
    return wait_ns;
}
