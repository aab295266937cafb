/* gpuq cancel */
#include "client/cli/verbs.h"

#include <inttypes.h>

static void cancel(Command *command, uint64_t id)
{
    g_autofree char *request = g_strdup_printf("{\"op\":\"cancel\",\"job\":%" PRIu64 "}", id);
    g_autoptr(GError) error = NULL;
    g_autoptr(cJSON) reply = command_request(command, request, &error);
    gpuq_status status = reply ? GPUQ_OK : (gpuq_status)error->code;

    if (command->json) {
        g_autoptr(cJSON) outcome = outcome_new(status, reply ? "" : error->message, "");

        member_add_integer(outcome, "job", id);
        print_json(outcome);
        command_note_status(command, status);
    } else if (!reply) {
        command_report(command, error);
    }
}

static bool run(Command *command, GError **error)
{
    if (!command_parse(command, 1, G_MAXUINT, error))
        return false;

    g_autofree uint64_t *ids = command_job_ids(command, error);
    if (!ids || !command_connect(command, error))
        return false;
    for (unsigned i = 0; i < command->operands->len; i++)
        cancel(command, ids[i]);
    return true;
}

const Verb verb_cancel = {
    .name = "cancel",
    .summary = "Cancel jobs, whether queued or running",
    .usage = "ID...",
    .details = "`gpuq list` shows the ids. One that cannot be cancelled does not stop the rest.\n",
    .run = run,
};
