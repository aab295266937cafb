/* One GPU's memory. What the daemon allocates for jobs and residents is counted; the rest, which is
 * contexts, modules and other programs, is measured now and then. It belongs to whoever holds the
 * scheduler's lock. */
#pragma once

#include "daemon/device/devices.h"

#include <glib.h>
#include <stdint.h>

#define LEDGER_GRAIN_BYTES DEVICE_GRAIN_BYTES

typedef struct {
    uint64_t total_bytes;
    uint64_t other_bytes;
    uint64_t resident_bytes;
    uint64_t flight_bytes;
    uint64_t passing_bytes; /* the part of that for jobs that passed one waiting for memory */
    /* How much more than all this NVML last showed in use, if that is since the last measuring.
     * It may include what executors have cached, so it is for preferring a GPU, and not for
     * refusing a job. */
    int64_t unseen_bytes;
} Ledger;

/* What is allowed for one executor's context. */
static inline uint64_t ledger_context_bytes(uint64_t total_bytes)
{
    return CLAMP(total_bytes / 16, UINT64_C(32) << 20, UINT64_C(1) << 30);
}

/* The most that a job could ever be given. */
static inline uint64_t ledger_capacity_bytes(uint64_t total_bytes)
{
    return total_bytes - MIN(total_bytes, ledger_context_bytes(total_bytes));
}

static inline uint64_t ledger_used_bytes(const Ledger *ledger)
{
    return MIN(ledger->other_bytes + ledger->resident_bytes + ledger->flight_bytes,
               ledger->total_bytes);
}

static inline uint64_t ledger_room_bytes(const Ledger *ledger)
{
    return ledger->total_bytes - ledger_used_bytes(ledger);
}

/* The room there would be if every job in flight had ended. */
static inline uint64_t ledger_idle_room_bytes(const Ledger *ledger)
{
    return ledger->total_bytes -
           MIN(ledger->other_bytes + ledger->resident_bytes, ledger->total_bytes);
}

/* `free_bytes` was read at any time. A difference that a context could explain is ignored. */
static inline void ledger_glimpse(Ledger *ledger, uint64_t free_bytes)
{
    int64_t unseen_bytes = (int64_t)ledger_room_bytes(ledger) - (int64_t)free_bytes;
    bool is_slight = ABS(unseen_bytes) <= 2 * (int64_t)ledger_context_bytes(ledger->total_bytes);

    ledger->unseen_bytes = is_slight ? 0 : unseen_bytes;
}

/* An allocation failed, so what was last measured is wrong. */
static inline void ledger_note_shortage(Ledger *ledger)
{
    ledger->other_bytes = ledger->total_bytes;
    ledger->unseen_bytes = 0;
}

/* `free_bytes` was read while no job's memory was allocated or cached. */
static inline void ledger_measure(Ledger *ledger, uint64_t free_bytes)
{
    ledger->other_bytes =
        ledger->total_bytes - MIN(free_bytes + ledger->resident_bytes, ledger->total_bytes);
    ledger->unseen_bytes = 0;
}
