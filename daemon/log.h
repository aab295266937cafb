/* The daemon's log: GLib's calls, written to stderr one line each. */
#pragma once

#include <glib.h>

void log_init(GLogLevelFlags least_severe);
