/* Waiting: for a daemon that is busy, and for the user to change their mind. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* While signals are caught, the first SIGINT or SIGTERM is only noted, so that the job can be
 * cancelled and its end reported. A second one ends the program. */
void interrupt_catch(bool enabled);
bool interrupt_seen(void);

typedef struct {
    int64_t start_us, pause_us;
    uint64_t limit_ms;
    bool announced;
} Patience;

/* A limit of 0 is none. */
Patience patience_start(uint64_t limit_ms);
/* What is left of the limit: at least 1, unless there is none. */
uint64_t patience_left_ms(const Patience *patience);
/* If `*error` is `busy`, pauses, clears it and returns true. Past the limit, or once interrupted,
 * it becomes `expired` or `cancelled` instead. */
bool patience_retry(Patience *patience, GError **error);
