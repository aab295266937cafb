/* What a gpuq_group holds, for the two files that build it and run it. */
#pragma once

#include "client/lib/job/event.h"
#include "client/lib/job/group.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

typedef struct Attachment {
    struct Attachment *next;
    gpuq_status (*after)(void *data);
    max_align_t data[];
} Attachment;

typedef struct Outcome {
    gpuq_status status;
    char message[1024];
} Outcome;

struct gpuq_group {
    atomic_size_t references; /* the handle's, and one for each call or run that is under way */

    /* These belong to the thread that builds the group, and do not change while it runs. */
    gpuq_job **jobs; /* the first exists from the start, and keeps the client alive */
    size_t job_count, job_capacity;
    Attachment *attachments;
    char *device;
    const char *too_large_reason;
    Outcome build_error;
    gpuq_group_callback callback;
    void *user_data;
    Events after;

    pthread_mutex_t lock; /* guards the rest */
    bool outstanding;
    bool is_stopping; /* it has failed or been cancelled, so no successor may start */
    size_t unfinished;
    Outcome outcome;
    uint64_t failed_job_id;
    gpuq_event *event; /* the end of this run, if that has been asked for */
};

static inline void outcome_set(Outcome *outcome, gpuq_status status, const char *message)
{
    outcome->status = status;
    snprintf(outcome->message, sizeof outcome->message, "%s", message);
}

static inline gpuq_status outcome_report(const Outcome *outcome)
{
    return outcome->status == GPUQ_OK ? GPUQ_OK
                                      : error_set(outcome->status, "%s", outcome->message);
}

/* A group that was given no job runs its first, empty. */
static inline size_t group_jobs_to_run(const gpuq_group *group)
{
    return group->job_count > 0 ? group->job_count : 1;
}

static inline gpuq_status group_check_idle(gpuq_group *group)
{
    if (!group)
        return error_set(GPUQ_INVALID, "the group is NULL");

    pthread_mutex_lock(&group->lock);
    bool outstanding = group->outstanding;
    pthread_mutex_unlock(&group->lock);
    return outstanding ? error_set(GPUQ_INVALID, "the group is outstanding") : GPUQ_OK;
}
