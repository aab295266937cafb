/* gpuq drain */
#include "client/cli/text.h"
#include "client/cli/verbs.h"

/* Begins to drain, and says so if the wait may never end. */
static bool begin_waiting(Command *command, const char *device, GError **error)
{
    g_autoptr(cJSON) message = command_message_new("drain", device);
    g_autofree char *text = cJSON_PrintUnformatted(message);
    g_autoptr(cJSON) reply = command_request(command, text, error);

    if (cJSON_IsTrue(member(reply, "paused")))
        print_line(stderr,
                   "gpuq: the daemon is paused, so no job starts and no resident moves; if this "
                   "waits, run `gpuq resume` and drain again");
    return reply != NULL;
}

static bool run(Command *command, GError **error)
{
    const char *device = NULL;
    bool wait = false;
    const Flag flags[] = {
        {"wait", 0, NULL, flag_switch, &wait, "return only when no job is left"},
        {"device", 0, "N|UUID", flag_text, &device, "drain this GPU only"},
        {0},
    };

    command_add_flags(command, flags);
    if (!command_parse(command, 0, 0, error) || (wait && !begin_waiting(command, device, error)))
        return false;

    cJSON *message = command_message_new("drain", device);
    cJSON_AddBoolToObject(message, "wait", wait);

    g_autoptr(cJSON) reply = command_ask_message(command, message, error);
    if (reply && !command->json && member_number(reply, "residents") > 0)
        print_line(stdout, "residents still held: %.0f (%s); stopping the daemon loses them",
                   member_number(reply, "residents"),
                   format_size(member_number(reply, "resident_bytes")).text);
    return reply != NULL;
}

const Verb verb_drain = {
    .name = "drain",
    .summary = "Finish the accepted jobs, and accept no more",
    .usage = "[--wait] [--device N]",
    .details = "Until `gpuq resume`, new jobs but downloads are answered `busy`. With --device,\n"
               "only those that can run nowhere else are, residents move to other GPUs, and the\n"
               "daemon lets go of that one. Only an admin may drain.\n",
    .never_starts_daemon = true,
    .run = run,
};
