/* What the GPUs really hold, other programs included. They are measured only for a request that
 * wants to know, so an idle daemon does nothing, and the process that measures ends soon after. */
#pragma once

#include "daemon/admission/request.h"
#include "daemon/device/gauge.h"

#include <uv.h>

typedef struct RealUse RealUse;

typedef struct {
    uint64_t used_bytes;
    uint64_t others_bytes; /* the part of that which is not the daemon's */
    int busy_percent;      /* -1 if the GPU does not say */
    bool is_full;          /* mostly by others, and with no room for a context */
} GpuUse;

/* `library` is NVML's. */
RealUse *real_use_new(Admission *admission, uv_loop_t *loop, const char *library);
/* No request is waiting. The loop must turn once more. */
void real_use_free(RealUse *use);

/* Gives the request to `handler` once the figures are fresh, or cannot be had in time. Returns as a
 * handler does. */
bool real_use_refresh(RealUse *use, Request *request, RequestHandler handler, GError **error);

/* NULL if the GPU was not measured. */
const GpuUse *real_use_of(const RealUse *use, unsigned gpu);
/* Why some were not, or "". */
const char *real_use_failure(const RealUse *use);
