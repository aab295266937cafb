/* A core that has idled for a millisecond can take longer to wake than a small job takes to run. So
 * a thread whose work has been coming after short pauses sleeps through the next one in brief naps,
 * which keep its core out of deep sleep. A Doze belongs to that thread. */
#pragma once

#include "protocol/spin.h"

#include <stdbool.h>

#define DOZE_NAP_NS (100 * NS_PER_US)
/* After a longer pause, a slow start is a small part of the whole. */
#define DOZE_LONGEST_PAUSE_NS (10 * NS_PER_MS)

typedef struct {
    int64_t worked_ns;
    int64_t pause_ns; /* the last that was too long to spin through, or 0 if too long for this */
} Doze;

static inline void doze_note_work(Doze *doze, int64_t now_ns)
{
    int64_t pause_ns = now_ns - doze->worked_ns;

    if (pause_ns > SPIN_NS)
        doze->pause_ns = pause_ns <= DOZE_LONGEST_PAUSE_NS ? pause_ns : 0;
    doze->worked_ns = now_ns;
}

/* Whether a sleep that begins now should last DOZE_NAP_NS at most. */
static inline bool doze_is_due(const Doze *doze, int64_t now_ns)
{
    return now_ns - doze->worked_ns < 2 * doze->pause_ns;
}
