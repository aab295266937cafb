/* gpuq resume */
#include "client/cli/verbs.h"

static bool run(Command *command, GError **error)
{
    if (!command_parse(command, 0, 0, error))
        return false;

    g_autoptr(cJSON) reply = command_ask(command, "{\"op\":\"resume\"}", error);
    return reply != NULL;
}

const Verb verb_resume = {
    .name = "resume",
    .summary = "Accept jobs again after a drain",
    .usage = "[--json]",
    .never_starts_daemon = true,
    .run = run,
};
