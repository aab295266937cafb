/* Device memory as admission plans it: a GPU's, or a user's quota of it. The scheduler's ledger has
 * what is allocated now; a space has what has been promised. For the loop thread. */
#pragma once

#include "daemon/scheduler/account.h"

typedef struct {
    const Account *account; /* whose quota it is; NULL for a GPU */
    /* Of a GPU: all but what contexts and other programs had when it was measured, and a margin for
     * new contexts, modules and fences. */
    uint64_t usable_bytes;
    uint64_t slack_bytes; /* that margin, and what ending idle executors might give */
    uint64_t chunk_bytes, leaving_bytes; /* all its chunks, and those that are being evicted */
    /* The sizes of the jobs that the scheduler has, each with a count. Jobs can take turns, so
     * residents need only leave room for the largest. */
    GTree *demands;

    /* What the last review of the backlog kept for the jobs that wait. */
    uint64_t reserved_bytes; /* for their residents */
    uint64_t headroom_bytes; /* for buffers */
    bool is_awaited;
} Space;

void space_init(Space *space, const Account *account);
void space_clear(Space *space);

/* What no chunk has and none is promised. It is negative if more is promised than there is. */
int64_t space_room_bytes(const Space *space);
/* The same, less what jobs' buffers need: what may be taken with no harm to anyone. */
int64_t space_spare_bytes(const Space *space);

/* The largest demand that is below `bound_bytes`, or 0. */
uint64_t space_demand_below(const Space *space, uint64_t bound_bytes);

/* `change` is 1 as a job is given to the scheduler, and -1 when it has ended. */
void space_count_demand(Space *space, uint64_t size_bytes, int change);
