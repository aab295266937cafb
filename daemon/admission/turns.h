/* The order of the jobs in the backlog. Each resident lists their turns at it, oldest first. A turn
 * is clear once no earlier one conflicts with it, and a job may leave the backlog only when all of
 * its turns are. So the scheduler meets conflicting jobs in submission order. For the loop thread.
 */
#pragma once

#include "daemon/admission/placement.h"

typedef struct Waiter Waiter;

typedef struct {
    GList link;
    HeldResident *held;
    /* NULL for a writer that has ended. When that turn is clear, it leaves its damage and goes. */
    Waiter *waiter;
    GRefString *damage;
    int32_t priority;
    bool writes, is_clear;
} Turn;

/* A job in the backlog. */
struct Waiter {
    Unbound job;
    Turn *turns;        /* one for each use */
    uint32_t blockers;  /* those that are not clear */
    int32_t priority;   /* the job's, or the lowest of the jobs that it comes after */
    GList cleared_link; /* among those that are worth another try, if its `data` is set */

    /* The backlog's. */
    GSequenceIter *place; /* outside the window */
    GList window_link;
    bool has_gpu;
    unsigned gpu;
    GpuMask hopeless; /* those that have no room for it, and can make none */
    unsigned failures;
    bool is_packed;    /* its small residents get no more memory than they need */
    unsigned packings; /* how often that has been begun with no job in the way */
    int64_t expected_ns;
};

/* Whether a new job must follow one that is in the backlog. */
bool turns_conflict(const Unbound *job);
void turns_join(Waiter *waiter);
/* `damage` is NULL if the job has been bound, and is among the incoming. */
void turns_leave(Waiter *waiter, GRefString *damage);
/* A writer was refused. The jobs that come after it find the damage, and those before it do not. */
void turns_spoil(HeldResident *held, GRefString *damage);

/* The job whose turn is before this one, or NULL. */
const Waiter *turn_predecessor(const Turn *turn);
/* The id of the next job in the backlog to use the resident, or UINT64_MAX. */
uint64_t turns_next_job(const HeldResident *held);
/* Gives another try to the jobs that have only been waiting for a copy of it to leave. */
void turns_retry(const HeldResident *held);
