/* gpuq status */
#include "client/cli/table.h"
#include "client/cli/text.h"
#include "client/cli/verbs.h"

static void print_daemon(const cJSON *status)
{
    print_line(stdout, "gpuqd %s, pid %.0f, up %s, %s isolation%s%s%s",
               member_text(status, "version"), member_number(status, "pid"),
               format_duration(member_number(status, "uptime_s") * 1000).text,
               member_text(status, "isolation"),
               member_is_true(status, "simulated") ? ", simulated GPUs" : "",
               member_is_true(status, "draining") ? ", draining" : "",
               member_is_true(status, "paused") ? ", paused" : "");
}

/* An older daemon has no such member, and confines nothing. */
static void print_confinement(const cJSON *confinement)
{
    g_autoptr(GString) layers = g_string_new(NULL);
    const cJSON *layer;

    cJSON_ArrayForEach(layer, confinement)
        g_string_append_printf(layers, "%s%s %s", layers->len ? ", " : "", layer->string,
                               member_is_true(layer, "in_force") ? "on" : "off");
    print_line(stdout, "Confined: %s", layers->len ? layers->str : "no");
}

static void print_totals(const cJSON *status)
{
    const cJSON *jobs = member(status, "jobs"), *modules = member(status, "modules"), *count;
    g_autoptr(GString) ended = g_string_new(NULL);

    cJSON_ArrayForEach(count, member(jobs, "ended"))
        if (count->valuedouble > 0)
            g_string_append_printf(ended, "%s%.0f %s", ended->len ? ", " : "", count->valuedouble,
                                   count->string);
    print_line(stdout, "Jobs:     %.0f running, %.0f queued, %.0f compiling",
               member_number(jobs, "running"), member_number(jobs, "queued"),
               member_number(jobs, "compiling"));
    print_line(stdout, "Ended:    %s", ended->len ? ended->str : "none");
    print_line(stdout, "Modules:  %.0f cached (%s), %.0f hits, %.0f misses",
               member_number(modules, "cached"),
               format_size(member_number(modules, "cached_bytes")).text,
               member_number(modules, "hits"), member_number(modules, "misses"));
}

static void print_devices(const cJSON *devices)
{
    g_autoptr(Table) table = table_new((const char *[]){">GPU", "NAME", ">SM", "HEALTH", ">USED",
                                                        ">OTHERS", ">MEMORY", ">RUNNING", ">ENDED",
                                                        ">BUSY", ">RESTARTS", "UUID", "PCI", NULL});
    const cJSON *device;

    cJSON_ArrayForEach(device, devices) {
        table_cell(table, "%.0f", member_number(device, "index"));
        table_cell(table, "%s", member_text(device, "name"));
        table_cell(table, "%.0f", member_number(device, "sm"));
        table_cell(table, "%s%s", member_text(device, "health"),
                   member_is_true(device, "draining") ? ", draining" : "");
        table_cell(table, "%s", format_size(member_number(device, "memory_used_bytes")).text);
        table_cell(table, "%s",
                   member(device, "others_bytes")
                       ? format_size(member_number(device, "others_bytes")).text
                       : "-");
        table_cell(table, "%s", format_size(member_number(device, "memory_bytes")).text);
        table_cell(table, "%.0f", member_number(device, "running"));
        table_cell(table, "%.0f", member_number(device, "jobs_ended"));
        table_cell(table, "%s", format_duration(member_number(device, "busy_ms")).text);
        table_cell(table, "%.0f", member_number(device, "restarts"));
        table_cell(table, "%s", member_text(device, "uuid"));
        table_cell(table, "%s", member_text(device, "pci_address"));
    }
    putchar('\n');
    table_print(table, stdout);
    cJSON_ArrayForEach(device, devices)
        if (member_text(device, "reason")[0])
            print_line(stdout, "GPU %.0f: %s", member_number(device, "index"),
                       member_text(device, "reason"));
}

static void print_store(const cJSON *store)
{
    if (member_text(store, "error")[0])
        print_line(stdout, "Detached: unavailable: %s", member_text(store, "error"));
    else if (member_number(store, "stored_bytes") > 0)
        print_line(stdout, "Detached: %.0f unfinished (%.0f held), %.0f ended, %s stored",
                   member_number(store, "unfinished"), member_number(store, "held"),
                   member_number(store, "results"),
                   format_size(member_number(store, "stored_bytes")).text);
}

static void print_users(const cJSON *users)
{
    g_autoptr(Table) table =
        table_new((const char *[]){"USER", ">CONNECTIONS", ">JOBS", ">GPU TIME", ">DEVICE",
                                   ">PINNED", ">QUEUED", ">STORED", NULL});
    const cJSON *user;

    cJSON_ArrayForEach(user, users) {
        table_cell(table, "%s", format_user(member_number(user, "uid")).text);
        table_cell(table, "%.0f", member_number(user, "connections"));
        table_cell(table, "%.0f", member_number(user, "jobs"));
        table_cell(table, "%s", format_duration(member_number(user, "gpu_ms")).text);
        table_cell(table, "%s", format_size(member_number(user, "device_bytes")).text);
        table_cell(table, "%s", format_size(member_number(user, "pinned_bytes")).text);
        table_cell(table, "%s", format_size(member_number(user, "queued_bytes")).text);
        table_cell(table, "%s", format_size(member_number(user, "stored_bytes")).text);
    }
    putchar('\n');
    table_print(table, stdout);
}

static bool run(Command *command, GError **error)
{
    if (!command_parse(command, 0, 0, error))
        return false;

    g_autoptr(cJSON) status = command_ask(command, "{\"op\":\"status\"}", error);
    if (status && !command->json) {
        print_daemon(status);
        print_confinement(member(status, "confinement"));
        print_totals(status);
        print_store(member(status, "store"));
        print_devices(member(status, "devices"));
        print_users(member(status, "users"));
    }
    return status != NULL;
}

const Verb verb_status = {
    .name = "status",
    .summary = "Show the daemon, its GPUs and its users",
    .usage = "[--json]",
    .run = run,
};
