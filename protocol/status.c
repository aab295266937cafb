#include "protocol/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const NAMES[STATUS_COUNT] = {
    [STATUS_OK] = "ok",
    [STATUS_INVALID] = "invalid",
    [STATUS_COMPILE_ERROR] = "compile_error",
    [STATUS_TOO_LARGE] = "too_large",
    [STATUS_BUSY] = "busy",
    [STATUS_DENIED] = "denied",
    [STATUS_FAULT] = "fault",
    [STATUS_CHECK_FAILED] = "check_failed",
    [STATUS_TIMEOUT] = "timeout",
    [STATUS_EXPIRED] = "expired",
    [STATUS_CANCELLED] = "cancelled",
    [STATUS_INTERRUPTED] = "interrupted",
    [STATUS_DISCONNECTED] = "disconnected",
};

const char *status_name(Status status)
{
    return (unsigned)status < STATUS_COUNT ? NAMES[status] : "unknown";
}

bool status_from_name(const char *name, Status *status)
{
    for (int i = 0; i < STATUS_COUNT; i++) {
        if (strcmp(name, NAMES[i]) == 0) {
            *status = i;
            return true;
        }
    }
    return false;
}

bool refuse(Refusal *refusal, Status status, const char *format, ...)
{
    va_list args;

    refusal->status = status;
    va_start(args, format);
    vsnprintf(refusal->message, sizeof refusal->message, format, args);
    va_end(args);
    return false;
}
