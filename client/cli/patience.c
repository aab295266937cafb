#include "patience.h"

#include "error.h"
#include "text.h"

#include <gpuq.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    FIRST_PAUSE_US = 2000,
    LONGEST_PAUSE_US = 200000,
    ANNOUNCE_AFTER_US = 500000,
};

static atomic_bool interrupted;

static void note_interrupt(int signal G_GNUC_UNUSED)
{
    interrupted = true;
}

void interrupt_catch(bool enabled)
{
    static const int SIGNALS[] = {SIGINT, SIGTERM};
    static struct sigaction previous[G_N_ELEMENTS(SIGNALS)];
    const struct sigaction noting = {.sa_handler = note_interrupt,
                                     .sa_flags = SA_RESETHAND | SA_RESTART};

    for (size_t i = 0; i < G_N_ELEMENTS(SIGNALS); i++)
        sigaction(SIGNALS[i], enabled ? &noting : &previous[i], enabled ? &previous[i] : NULL);
}

bool interrupt_seen(void)
{
    return interrupted;
}

Patience patience_start(uint64_t limit_ms)
{
    return (Patience){
        .start_us = g_get_monotonic_time(),
        .pause_us = FIRST_PAUSE_US,
        .limit_ms = limit_ms,
    };
}

static int64_t waited_us(const Patience *patience)
{
    return g_get_monotonic_time() - patience->start_us;
}

uint64_t patience_left_ms(const Patience *patience)
{
    int64_t left_ms = (int64_t)patience->limit_ms - waited_us(patience) / 1000;

    return patience->limit_ms ? MAX(left_ms, 1) : 0;
}

static bool give_up(GError **error, gpuq_status status, const char *why)
{
    (*error)->code = (int)status;
    return fail_within(error, "%s while the daemon was busy", why);
}

bool patience_retry(Patience *patience, GError **error)
{
    if (!g_error_matches(*error, STATUS_ERROR, GPUQ_BUSY))
        return false;
    if (!patience->announced && waited_us(patience) >= ANNOUNCE_AFTER_US) {
        print_line(stderr, "gpuq: waiting, as the daemon is busy: %s", (*error)->message);
        patience->announced = true;
    }

    /* Random, so that many waiting commands do not come back together. */
    int64_t pause_us = g_random_int_range(patience->pause_us / 2, patience->pause_us);
    if (patience->limit_ms)
        pause_us = MIN(pause_us, (int64_t)patience_left_ms(patience) * 1000);
    if (!interrupt_seen())
        usleep(pause_us);
    patience->pause_us = MIN(patience->pause_us * 2, LONGEST_PAUSE_US);

    if (interrupt_seen())
        return give_up(error, GPUQ_CANCELLED, "interrupted");
    if (patience->limit_ms && waited_us(patience) >= (int64_t)patience->limit_ms * 1000)
        return give_up(error, GPUQ_EXPIRED, "the queue limit passed");
    g_clear_error(error);
    return true;
}
