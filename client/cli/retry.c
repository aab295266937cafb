#include "retry.h"

#include "error.h"
#include "signals.h"
#include "text.h"

#include <gpuq.h>
#include <unistd.h>

enum {
    FIRST_PAUSE_US = 2000,
    LONGEST_PAUSE_US = 200000,
    ANNOUNCE_AFTER_US = 500000,
};

Retry retry_start(uint64_t limit_ms)
{
    return (Retry){
        .start_us = g_get_monotonic_time(),
        .pause_us = FIRST_PAUSE_US,
        .limit_ms = limit_ms,
    };
}

static int64_t waited_us(const Retry *retry)
{
    return g_get_monotonic_time() - retry->start_us;
}

uint64_t retry_left_ms(const Retry *retry)
{
    int64_t left_ms = (int64_t)retry->limit_ms - waited_us(retry) / 1000;

    return retry->limit_ms ? MAX(left_ms, 1) : 0;
}

static bool give_up(GError **error, gpuq_status status, const char *why)
{
    (*error)->code = (int)status;
    return fail_within(error, "%s while the daemon was busy", why);
}

bool retry_if_busy(Retry *retry, GError **error)
{
    if (!g_error_matches(*error, STATUS_ERROR, GPUQ_BUSY))
        return false;
    if (!retry->announced && waited_us(retry) >= ANNOUNCE_AFTER_US) {
        print_line(stderr, "gpuq: waiting, as the daemon is busy: %s", (*error)->message);
        retry->announced = true;
    }

    /* Random, so that many waiting commands do not come back together. */
    int64_t pause_us = g_random_int_range(retry->pause_us / 2, retry->pause_us);
    if (retry->limit_ms)
        pause_us = MIN(pause_us, (int64_t)retry_left_ms(retry) * 1000);
    if (!signals_interrupted())
        usleep(pause_us);
    retry->pause_us = MIN(retry->pause_us * 2, LONGEST_PAUSE_US);

    if (signals_interrupted())
        return give_up(error, GPUQ_CANCELLED, "interrupted");
    if (retry->limit_ms && waited_us(retry) >= (int64_t)retry->limit_ms * 1000)
        return give_up(error, GPUQ_EXPIRED, "its time limit passed");
    g_clear_error(error);
    return true;
}
