/* The files that a confined process may open. They are what the driver needs, and include nothing
 * of the daemon's or of any user's. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    const char *driver; /* its library, or NULL */
    bool uses_gpu;
    bool dumps_core;
    const char *dump_directory; /* where the driver makes the pipe for that, or NULL */
} Needs;

/* Loads the driver, without initialising it, while the process still has all its rights. */
void files_preload(const Needs *needs);
bool files_restrict(const Needs *needs, GError **error);
