/* How much a GPU may have in flight. That is kept short, so that the queue decides the order and
 * not the driver. For a GPU's worker, with the scheduler's lock. */
#pragma once

#include "daemon/scheduler/round.h"

#define WINDOW_NS (2 * NS_PER_MS)

/* A stalled executor gets no more jobs, and no longer keeps other executors off its GPU. One whose
 * oldest job is in the background, and about as long as expected, is not stalled. */
bool executor_is_stalled(const ExecutorState *executor, int64_t now_ns);
/* Whether it leaves half of the GPU, and the bus, to others. */
bool job_is_light(const Gpu *gpu, const Job *job);

bool window_has_room(const Round *round, const Job *job, int64_t estimate_ns);
bool window_suits_background(const Round *round, const Job *job, ExecutorKind kind,
                             int64_t estimate_ns);
bool window_background_has_room(const Round *round, const Job *job, int64_t estimate_ns);
bool window_bus_has_room(const Round *round, const Job *move);
