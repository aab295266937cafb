#include "module.h"

#include "input.h"
#include "patience.h"

ModuleFile *module_read(const char *path, GError **error)
{
    g_autoptr(ModuleFile) module = g_new0(ModuleFile, 1);

    module->path = g_strdup(path);
    module->image = read_file(path, error);
    return module->image ? g_steal_pointer(&module) : NULL;
}

void module_free(ModuleFile *module)
{
    g_clear_pointer(&module->handle, gpuq_module_free);
    g_clear_pointer(&module->image, g_bytes_unref);
    g_free(module->path);
    g_free(module);
}

static gpuq_status try_send(ModuleFile *module, gpuq_client *client)
{
    size_t size_bytes;
    const void *image = g_bytes_get_data(module->image, &size_bytes);

    return gpuq_module_load(client, image, size_bytes, &module->handle);
}

bool module_send(ModuleFile *module, Command *command, GError **error)
{
    Patience patience = patience_start(command->queue_limit_ms);

    while (!check_status(try_send(module, command->client), error))
        if (!patience_retry(&patience, error))
            return fail_within(error, "%s", module->path);
    return true;
}
