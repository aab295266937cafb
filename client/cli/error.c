#include "error.h"

#include <errno.h>

bool fail_usage(GError **error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(USAGE_ERROR, 0, format, arguments));
    va_end(arguments);
    return false;
}

bool fail_errno(GError **error, const char *action, const char *path)
{
    const char *reason = g_strerror(errno);

    return fail_usage(error, "cannot %s %s: %s", action, path, reason);
}

bool fail_within(GError **error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *context = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_prefix_error(error, "%s: ", context);
    return false;
}
