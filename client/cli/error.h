/* The two kinds of failure that gpuq reports, and the exit code of each. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum {
    EXIT_DONE = 0,
    EXIT_NOT_OK = 1,
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,
};

/* The command line is wrong, or a file cannot be read or written. */
#define USAGE_ERROR g_quark_from_static_string("gpuq-usage")
/* The library or the daemon said no. The code is a gpuq_status. */
#define STATUS_ERROR g_quark_from_static_string("gpuq-status")

/* These set `error` and return false. */
bool fail_usage(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* "cannot <action> <path>: <errno's text>" */
bool fail_errno(GError **error, const char *action, const char *path);
/* Puts "<context>: " before the message of an error that is already set. */
bool fail_within(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
