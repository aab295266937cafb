/* Keeps a job in this process until the jobs that it runs after have ended, since only then may its
 * inputs be read. The submitting thread begins a hold, and the library's thread ends it. */
#pragma once

#include "client/lib/job/event.h"

/* Without the lock. Whether one of its residents is named by a job that is held. */
bool job_follows_held(const gpuq_job *job);

static inline bool job_must_be_held(const gpuq_job *job)
{
    return job->after.count > 0 ||
           (atomic_load_explicit(&job->client->holds, memory_order_relaxed) > 0 &&
            job_follows_held(job));
}

/* Without the lock. Makes the job that tells the daemon of a writer which it will never see, and so
 * damages that one's residents. Leaves `*withdrawal` NULL if it writes none. Free it either way. */
gpuq_status job_make_withdrawal(const gpuq_job *job, gpuq_job **withdrawal);

/* Without the lock. Gives an idle job its `hold`; frees one that was never started. */
gpuq_status hold_prepare(gpuq_job *job);
void hold_discard(Hold *hold);
/* With the lock, for an outstanding job whose memory is pinned. Accepts it. */
void hold_start(gpuq_job *job, size_t staged_bytes);
