/* Nothing wakes a sleeping executor when the GPU is done, so it looks at intervals. */
#pragma once

#include "protocol/spin.h"

#include <glib.h>

#define POLL_LEAST_NS (10 * NS_PER_US)
#define POLL_MOST_NS (2 * NS_PER_MS)

/* An end is seen within 1/32 of the time that the batch has had on the GPU, and within 1/256 if it
 * comes when it was expected. */
static inline int64_t poll_interval_ns(int64_t elapsed_ns, int64_t estimate_ns)
{
    int64_t off_ns = ABS(estimate_ns - elapsed_ns);
    int64_t interval_ns = CLAMP(off_ns / 8, elapsed_ns / 256, elapsed_ns / 32);

    return CLAMP(interval_ns, POLL_LEAST_NS, POLL_MOST_NS);
}
