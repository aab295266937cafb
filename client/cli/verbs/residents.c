/* gpuq residents */
#include "client/cli/number.h"
#include "client/cli/table.h"
#include "client/cli/text.h"
#include "client/cli/verbs.h"

#include <pwd.h>

static void print_residents(const cJSON *residents)
{
    g_autoptr(Table) table =
        table_new((const char *[]){"NAME", "USER", ">SIZE", ">GPU", ">JOBS", NULL});
    const cJSON *resident;

    cJSON_ArrayForEach(resident, residents) {
        table_cell(table, "%s", cJSON_GetStringValue(member(resident, "name")) ?: "");
        table_cell(table, "%s", format_user(member_number(resident, "uid")).text);
        table_cell(table, "%s", format_size(member_number(resident, "size")).text);
        if (cJSON_IsTrue(member(resident, "spilled")))
            table_cell(table, "spilled");
        else
            table_cell(table, "%.0f", member_number(resident, "gpu"));
        table_cell(table, "%.0f", member_number(resident, "jobs"));
    }
    table_print(table, stdout);
}

static bool remove_named(Command *command, const char *name, const char *user, GError **error)
{
    const struct passwd *entry = user ? getpwnam(user) : NULL;
    uint64_t uid = entry ? entry->pw_uid : 0;

    if (user && !entry && !parse_unsigned(user, 0, UINT32_MAX - 1, &uid, NULL))
        return fail_usage(error, "--user: there is no user '%s'", user);

    cJSON *message = command_message_new("remove", NULL);
    cJSON_AddStringToObject(message, "name", name);
    if (user)
        member_add_integer(message, "uid", uid);

    g_autoptr(cJSON) reply = command_ask_message(command, message, error);
    return reply != NULL;
}

static bool run(Command *command, GError **error)
{
    const char *name = NULL, *user = NULL;
    const Flag flags[] = {
        {"remove", 0, "NAME", flag_text, &name, "remove the resident with this name"},
        {"user", 0, "USER", flag_text, &user, "whose resident to remove, by name or uid"},
        {0},
    };

    command_add_flags(command, flags);
    if (!command_parse(command, 0, 0, error))
        return false;
    if (name)
        return remove_named(command, name, user, error);
    if (user)
        return fail_usage(error, "--user goes with --remove");

    g_autoptr(cJSON) reply = command_ask(command, "{\"op\":\"residents\"}", error);
    if (reply && !command->json)
        print_residents(member(reply, "residents"));
    return reply != NULL;
}

const Verb verb_residents = {
    .name = "residents",
    .summary = "List named residents, or remove one",
    .usage = "[--remove NAME [--user USER]] [--json]",
    .details = "An admin sees, and may remove, everyone's; others only their own. The memory of\n"
               "one that is removed goes when the programs that have it open have freed it.\n",
    .run = run,
};
