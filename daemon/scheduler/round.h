/* What one call of gpu_dispatch() knows as it goes through the queue. */
#pragma once

#include "daemon/scheduler/state.h"

typedef struct {
    Gpu *gpu;
    int64_t now_ns;
    /* What is in flight on the executors that are not stalled. */
    unsigned foreground, background_parts;
    int64_t load_ns;
    /* An earlier job waits for its domain's background, which later ones must not keep full. */
    const SchedEntity *background_reserved_for;
    bool has_long_job; /* some job has been out for STALL_NS */
    bool offered, full;
    bool reserved; /* by a timed job */
    /* If not 0, what an earlier job waits for, which later ones must not starve. */
    uint64_t reserved_bytes;
    /* Of the jobs that wait for memory: the last to be left in the queue, and to be taken out. */
    Job *skipped, *lined_up;
    unsigned skipped_moves; /* since a job was last taken */

    /* For the job just taken. With neither executor nor blocker, it has been given its result. */
    ExecutorState *executor;
    bool background;
    Job *blocker;
} Round;
