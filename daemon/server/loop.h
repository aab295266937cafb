/* The event loop: it moves jobs in and results out, and starts and stops everything else. The
 * thread that calls it becomes the loop thread. */
#pragma once

#include "daemon/server/spec.h"

/* Serves until told to stop. */
bool server_run(const ServerSpec *spec, GError **error);
