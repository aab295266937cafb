/* Statuses, and each thread's last error. */
#include "client/lib/internal.h"

#include "protocol/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)GPUQ_DISCONNECTED == (int)STATUS_DISCONNECTED &&
                   (int)GPUQ_PENDING == (int)STATUS_COUNT,
               "a job's status is the protocol's");

static _Thread_local char last_error[8192];

const char *gpuq_status_name(gpuq_status status)
{
    if (status == GPUQ_PENDING)
        return "pending";
    if (status == GPUQ_WOULD_BLOCK)
        return "would_block";
    return status == GPUQ_SYSTEM_ERROR ? "system_error" : status_name((Status)status);
}

const char *gpuq_last_error(void)
{
    return last_error;
}

const char *gpuq_version(void)
{
    return GPUQ_VERSION;
}

void gpuq_string_free(char *string)
{
    free(string);
}

/* The arguments may quote the error that is being replaced. */
__attribute__((format(printf, 1, 0))) static void set_text(const char *format, va_list args)
{
    char text[sizeof last_error];

    vsnprintf(text, sizeof text, format, args);
    memcpy(last_error, text, strlen(text) + 1);
}

gpuq_status error_set(gpuq_status status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    set_text(format, args);
    va_end(args);
    return status;
}

gpuq_status error_from_errno(const char *format, ...)
{
    char buffer[128];
    const char *reason = strerror_r(errno, buffer, sizeof buffer);
    va_list args;

    va_start(args, format);
    set_text(format, args);
    va_end(args);
    return error_set(GPUQ_SYSTEM_ERROR, "%s: %s", last_error, reason);
}

gpuq_status error_no_memory(void)
{
    return error_set(GPUQ_SYSTEM_ERROR, "this process is out of memory");
}
