/* A module file named by the user, from reading it to the daemon knowing it. */
#pragma once

#include "command.h"

typedef struct {
    char *path;
    GBytes *image;
    gpuq_module *handle; /* after module_send() */
} ModuleFile;

/* Needs no daemon. */
ModuleFile *module_read(const char *path, GError **error);
void module_free(ModuleFile *module);
/* The command is connected. */
bool module_send(ModuleFile *module, Command *command, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ModuleFile, module_free)
