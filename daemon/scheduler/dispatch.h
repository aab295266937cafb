/* Which of the jobs that the queue offers a GPU takes, and on which executor. For a GPU's worker,
 * with the scheduler's lock. */
#pragma once

#include "daemon/scheduler/state.h"

void gpu_dispatch(Gpu *gpu, int64_t now_ns);
