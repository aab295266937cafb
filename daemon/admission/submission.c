#include "daemon/admission/submission.h"

#include "daemon/admission/uses.h"
#include "daemon/base/recycler.h"

void submission_free(Submission *submission)
{
    Job *job = &submission->job;

    for (uint32_t i = 0; i < job->use_count; i++)
        use_clear(&job->uses[i]);
    for (uint32_t i = 0; i < job->spec.asset_count; i++) {
        if (job->spec.assets[i]->kind == ASSET_MODULE)
            module_release((Module *)job->spec.assets[i]);
        else
            asset_unref(job->spec.assets[i]);
    }
    charge_refund(&submission->count);
    charge_refund(&submission->bytes);
    g_free(job->uses);
    if (job->spec.assets != submission->few_assets)
        g_free(job->spec.assets);
    if (!submission->block_bytes)
        g_free(job->spec.record);
    g_free(job->result.message);
    g_free(job->result.log);
    g_free(job->result.warnings);
    g_free(job->result.location);
    g_bytes_unref(job->result.samples_ns);
    g_bytes_unref(job->result.profile);
    if (submission->block_bytes)
        recycler_give(submission, submission->block_bytes);
    else
        g_free(submission);
}

void submission_set_demand(Submission *submission, bool has_demand)
{
    const Client *client = submission->client;
    uint64_t size_bytes = submission->job.spec.device_bytes;
    int change = has_demand ? 1 : -1;

    submission->has_demand = has_demand;
    space_count_demand(&client->admission->gpus[submission->demand_gpu].space, size_bytes, change);
    space_count_demand(client->quota, size_bytes, change);
}

/* A job that was refused early has no modules. */
static const char *launched_kernel(const Job *job, const RecordStep *launch)
{
    if (launch->name_bytes)
        return step_name(launch);

    const Module *module = launch->module < job->spec.asset_count
                               ? (const Module *)job->spec.assets[launch->module]
                               : NULL;
    return module && module->image.traits.only_kernel[0] ? module->image.traits.only_kernel
                                                         : "(unnamed)";
}

const char *submission_kernel(const Submission *submission)
{
    const Record *record = submission->job.spec.record;
    const RecordStep *step = record ? record_first_step(record) : NULL;

    for (uint32_t i = 0; record && i < record->step_count; i++, step = step_next(step)) {
        if (step->kind == STEP_LAUNCH)
            return launched_kernel(&submission->job, step);
    }
    return submission->job.spec.moves ? "(move)" : "(no kernel)";
}

bool submission_explain_size(const Submission *submission, GError **error)
{
    if (record_is_tuned(submission->job.spec.record))
        g_prefix_error(error, "with the copies of its buffers that checking or timing it takes, ");
    return false;
}

void submission_stages(const Submission *submission, uint64_t *stage_ns)
{
    const Job *job = &submission->job;
    int64_t starts[STAGE_COUNT] = {job->result.accepted_ns, job->result.queued_ns,
                                   job->result.sent_ns, job->result.launched_ns,
                                   job->result.finished_ns};
    int64_t end_ns = submission->ended_ns;

    /* The last stage that it reached ran until it ended. A repeat leaves later stamps stale. */
    for (int stage = STAGE_COUNT; stage-- > 0;) {
        bool reached =
            starts[stage] != 0 && (stage <= STAGE_PREPARE || starts[stage] >= job->result.sent_ns);

        stage_ns[stage] = reached ? MAX(end_ns - starts[stage], 0) : 0;
        end_ns = reached ? starts[stage] : end_ns;
    }
}
