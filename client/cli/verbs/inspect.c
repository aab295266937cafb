/* gpuq inspect */
#include "client/cli/module.h"
#include "client/cli/patience.h"
#include "client/cli/table.h"
#include "client/cli/text.h"
#include "client/cli/verbs.h"

static void add_parameters(Table *table, const cJSON *sizes)
{
    g_autoptr(GString) text = g_string_new(NULL);
    const cJSON *size;

    cJSON_ArrayForEach(size, sizes)
        g_string_append_printf(text, "%s%.0f", text->len ? " " : "", size->valuedouble);
    table_cell(table, "%s", text->len ? text->str : "none");
}

static void print_module(const ModuleFile *module, const cJSON *description)
{
    g_autoptr(Table) table = table_new((const char *[]){"KERNEL", ">REGISTERS", ">SHARED", ">LOCAL",
                                                        ">MAX THREADS", "PARAMETER BYTES", NULL});
    const char *target = member_text(description, "target");
    const cJSON *kernel;

    cJSON_ArrayForEach(kernel, member(description, "kernels")) {
        table_cell(table, "%s", member_text(kernel, "name"));
        table_cell(table, "%.0f", member_number(kernel, "registers"));
        table_cell(table, "%.0f", member_number(kernel, "shared_bytes"));
        table_cell(table, "%.0f", member_number(kernel, "local_bytes"));
        table_cell(table, "%.0f", member_number(kernel, "max_threads"));
        add_parameters(table, member(kernel, "parameter_bytes"));
    }
    print_line(stdout, "%s: %s%s%s, hash %s", module->path, member_text(description, "format"),
               target[0] ? " for " : "", target, member_text(description, "hash"));
    putchar('\n');
    table_print(table, stdout);
}

static cJSON *describe(const ModuleFile *module, GError **error)
{
    Patience patience = patience_start(0);
    char *text = NULL;

    while (!check_status(gpuq_module_inspect(module->handle, &text), error)) {
        if (!patience_retry(&patience, error)) {
            fail_within(error, "%s", module->path);
            return NULL;
        }
    }
    return command_take_answer(text, error);
}

static bool run(Command *command, GError **error)
{
    if (!command_parse(command, 1, 1, error))
        return false;

    g_autoptr(ModuleFile) module = module_read(command->operands->pdata[0], error);
    if (!module || !command_connect(command, error) || !module_send(module, command, error))
        return false;

    g_autoptr(cJSON) description = describe(module, error);
    if (description && command->json)
        print_json(description);
    else if (description)
        print_module(module, description);
    return description != NULL;
}

const Verb verb_inspect = {
    .name = "inspect",
    .summary = "List a module's kernels, their parameters and what they use",
    .usage = "MODULE [--json]",
    .details = "Shared and local memory are static sizes, in bytes.\n",
    .run = run,
};
