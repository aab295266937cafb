/* What the library's files share. Nothing here is exported. */
#pragma once

#include "gpuq.h"

/* Sets gpuq_last_error(), and returns `status`. */
gpuq_status error_set(gpuq_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* The same as GPUQ_SYSTEM_ERROR, with errno's text added. */
gpuq_status error_from_errno(const char *format, ...) __attribute__((format(printf, 1, 2)));
gpuq_status error_no_memory(void);

/* Like error_set(), and the job remembers its first such error until it is reset. */
gpuq_status job_refuse(gpuq_job *job, gpuq_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* That error, or the reason that the job cannot be changed now; also in gpuq_last_error(). */
gpuq_status job_error(const gpuq_job *job);
gpuq_client *job_client(const gpuq_job *job);
/* A module whose image is part of the library: loaded once for each client, and borrowed. */
gpuq_module *job_embedded_module(gpuq_job *job, const void *image, size_t size_bytes);
