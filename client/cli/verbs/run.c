/* gpuq run */
#include "client/cli/arg.h"
#include "client/cli/describe.h"
#include "client/cli/verbs.h"

static bool run(Command *command, GError **error)
{
    g_autoptr(JobSpec) spec = spec_new();

    if (!describe_job(command, spec, error))
        return false;

    g_autoptr(gpuq_job) job = spec_build(spec, command, error);
    if (!job || !job_run(command, job, error))
        return false;
    if (gpuq_job_status(job) == GPUQ_OK && !outputs_write(spec->outputs, error))
        return false;
    job_report(command, job);
    return true;
}

const Verb verb_run = {
    .name = "run",
    .summary = "Run a kernel, and write its outputs to files",
    .usage = DESCRIBE_USAGE,
    .details = ARG_HELP,
    .run = run,
};
