/* gpuq drain */
#include "client/cli/verbs.h"

static bool run(Command *command, GError **error)
{
    bool wait = false;
    const Flag flags[] = {
        {"wait", 0, NULL, flag_switch, &wait, "return only when no job is left"},
        {0},
    };

    command_add_flags(command, flags);
    if (!command_parse(command, 0, 0, error))
        return false;

    g_autofree char *request =
        g_strdup_printf("{\"op\":\"drain\",\"wait\":%s}", wait ? "true" : "false");
    g_autoptr(cJSON) reply = command_ask(command, request, error);
    return reply != NULL;
}

const Verb verb_drain = {
    .name = "drain",
    .summary = "Finish the accepted jobs, and accept no more",
    .usage = "[--wait]",
    .details = "Until `gpuq resume`, new jobs are answered `busy`. Only an admin may drain.\n",
    .never_starts_daemon = true,
    .run = run,
};
