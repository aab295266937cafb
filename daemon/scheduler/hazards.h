/* The order of the jobs that touch a resident, and the damage that a failed writer leaves. Any
 * thread calls it, with the scheduler's lock.
 *
 * Each resident lists its unfinished uses in submission order. Two uses conflict unless both only
 * read. A job waits for the earlier jobs that it conflicts with: on the GPU, if they are all in
 * flight on the executor that it goes to, and otherwise here, until they have ended. So a job can
 * learn only as it ends that its input was spoiled. */
#pragma once

#include "daemon/scheduler/job.h"

#define for_each_use(use, job) \
    for (Use *use = (job)->uses; use && use < (job)->uses + (job)->use_count; use++)

static inline bool use_writes(const Use *use)
{
    return use->access != ACCESS_READ;
}

typedef struct {
    Job *
        blocker; /* if not NULL, nothing can be decided until this one has been sent or has ended */
    Job *leader; /* or else, if not NULL, the job may follow this one on its executor */
} Hazard;

void hazards_join(Job *job);
Hazard hazards_find(const Job *job);
/* Why the job's input is spoiled, as far as is known yet, or NULL. */
const char *hazards_damage(const Job *job);
bool hazards_writes(const Job *job);
/* Whether one of its residents must be put back as it was saved, before the job runs. */
bool hazards_needs_rollback(const Job *job);
/* The job was launched, and so has done that. */
void hazards_note_rollback(const Job *job);
/* The job has its status. */
void hazards_leave(Job *job);

/* For a writer that failed before it could join: its damage, and leaving that for the next jobs. */
GRefString *hazards_describe(const char *writer, const JobResult *result);
void hazards_spoil(Resident *resident, GRefString *damage);
/* No job uses it, and its bytes are known to be good. */
void hazards_mend(Resident *resident);
void hazards_clear(Resident *resident);
