/* The assets that an executor holds: giving it those that a job needs, and making it drop them. Any
 * thread calls it, with the scheduler's lock. */
#pragma once

#include "daemon/scheduler/state.h"

/* Whether the executor must be idle to be given what the job needs, or to release what it has been
 * keeping for too long. */
bool supply_needs_idle(const ExecutorState *executor, const Job *job, int64_t now_ns);
/* For the job that has just been added to its jobs in flight. */
void supply_job(ExecutorState *executor, const Job *job);
void supply_drop(ExecutorState *executor, uint64_t id);
/* For a job that has just come back from it. */
void supply_note_return(ExecutorState *executor, const Job *job);
/* Has the GPU's memory measured again, if that is due and would delay no job. */
void supply_survey_if_idle(Gpu *gpu, int64_t now_ns);
