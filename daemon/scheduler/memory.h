/* Whether a GPU has the memory for a job, and making room if it has not. For a GPU's worker, with
 * the scheduler's lock. */
#pragma once

#include "daemon/scheduler/round.h"

/* With OFFER_TAKE, the round has the job's executor or its blocker, or the job has its result. */
OfferAnswer memory_weigh(Round *round, ExecutorState *executor, Job *job);
