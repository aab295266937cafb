/* gpuq wait */
#include "client/cli/note.h"
#include "client/cli/progress.h"
#include "client/cli/text.h"
#include "client/cli/verbs.h"

#include <inttypes.h>
#include <unistd.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(gpuq_result, gpuq_result_free)

static void report(Command *command, uint64_t id, const gpuq_result *result)
{
    JobEnd end = {.id = id,
                  .status = gpuq_result_status(result),
                  .message = gpuq_result_message(result),
                  .log = gpuq_result_log(result),
                  .device = gpuq_result_device(result),
                  .simulated = gpuq_result_is_simulated(result),
                  .result = result};

    for (gpuq_stage stage = 0; stage < G_N_ELEMENTS(end.time_ns); stage++)
        end.time_ns[stage] = gpuq_result_time_ns(result, stage);
    job_report_end(command, &end);
}

/* An admin can wait for anyone's job, but must not write where that user says. */
static bool deliver(Command *command, uint64_t id, const gpuq_result *result, bool forget,
                    GError **error)
{
    if (gpuq_result_status(result) != GPUQ_OK)
        return true;
    if (gpuq_result_uid(result) == geteuid())
        return note_write_files(result, command->client, forget, error);
    print_line(stderr, "gpuq: job %" PRIu64 " is another user's, so no files are written", id);
    return true;
}

static gpuq_status await_result(Command *command, uint64_t id, gpuq_result **result)
{
    g_auto(Progress) progress = progress_start();
    int64_t timeout_ms = isatty(STDERR_FILENO) ? 1000 : -1;
    gpuq_status status;

    while ((status = gpuq_detached_wait(command->client, id, timeout_ms, result)) == GPUQ_PENDING)
        progress_wait(&progress, "waiting for job %" PRIu64, id);
    return status;
}

static bool wait_for(Command *command, uint64_t id, bool forget, GError **error)
{
    g_autoptr(gpuq_result) result = NULL;

    if (!check_status(await_result(command, id, &result), error) ||
        !deliver(command, id, result, forget, error))
        return false;
    if (forget && !check_status(gpuq_detached_forget(command->client, id), error))
        return false;
    report(command, id, result);
    return true;
}

static bool run(Command *command, GError **error)
{
    bool forget = false;
    const Flag flags[] = {
        {"forget", 0, NULL, flag_switch, &forget, "then remove the job from the daemon's store"},
        {0},
    };

    command_add_flags(command, flags);
    if (!command_parse(command, 1, G_MAXUINT, error))
        return false;

    g_autofree uint64_t *ids = command_job_ids(command, error);
    if (!ids || !command_connect(command, error))
        return false;
    for (unsigned i = 0; i < command->operands->len; i++) {
        g_autoptr(GError) failure = NULL;

        if (!wait_for(command, ids[i], forget, &failure))
            command_report_on(command, ids[i], failure);
        fflush(stdout);
    }
    return true;
}

const Verb verb_wait = {
    .name = "wait",
    .summary = "Wait for submitted jobs, and write their outputs to files",
    .usage = "ID...",
    .details = "The files go where `gpuq submit` was told, from any directory and any number of\n"
               "times. Interrupting the wait leaves the job as it is.\n",
    .run = run,
};
