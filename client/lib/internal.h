/* What the library's files share. Nothing here is exported. */
#pragma once

#include "gpuq.h"

/* `with_errno` adds errno's text. */
void error_note(gpuq_status status, bool with_errno, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline gpuq_status error_pass(gpuq_status status)
{
    return status;
}

/* These set gpuq_last_error(), and give the status in a way that a static analyser can follow. */
#define error_set(status, ...) (error_note(status, false, __VA_ARGS__), error_pass(status))
#define error_from_errno(...) \
    (error_note(GPUQ_SYSTEM_ERROR, true, __VA_ARGS__), error_pass(GPUQ_SYSTEM_ERROR))
#define error_no_memory() error_set(GPUQ_SYSTEM_ERROR, "this process is out of memory")

/* Like error_set(), and the job remembers its first such error until it is reset. */
gpuq_status job_refuse(gpuq_job *job, gpuq_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* That error, or the reason that the job cannot be changed now; also in gpuq_last_error(). */
gpuq_status job_error(const gpuq_job *job);
gpuq_client *job_client(const gpuq_job *job);
/* A module whose image is part of the library: loaded once for each client, and borrowed. */
gpuq_module *job_embedded_module(gpuq_job *job, const void *image, size_t size_bytes);
