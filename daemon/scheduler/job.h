/* A job as the queue and the workers see it, and the things that it refers to.
 *
 * The loop thread makes a job and frees it. From job_accept() until it is taken from the
 * scheduler's list of ended jobs, its state belongs to whoever holds the scheduler's lock. */
#pragma once

#include "daemon/modules/asset.h"
#include "daemon/modules/profile.h"
#include "daemon/scheduler/account.h"
#include "protocol/channel.h"
#include "protocol/location.h"

/* One connection's standing in the queue. */
typedef struct {
    Account *account;
    uint64_t domain;          /* connections share an executor only if this is equal */
    uint64_t cancelled_up_to; /* its jobs up to this id are about to be cancelled */
    Asset *doorbell;          /* its user's, if it rings that */
    /* The loop thread reads the above for each job, while the workers change the rest. */
    char apart[CACHE_APART_BYTES];
    int64_t share_ns;
    int64_t estimated_ns; /* the part of that which is for jobs in flight */
    struct PriorityQueue
        *usual_priority_queue;         /* kept, so that one job at a time allocates nothing */
    GHashTable *other_priority_queues; /* by priority */
} SchedEntity;

typedef struct Job Job;
typedef struct Use Use;

/* One copy of a resident. To the scheduler, the copies have nothing to do with each other. */
typedef struct {
    uint64_t id;
    uint64_t size_bytes;
    bool is_in_host; /* and so has no chunk */
    Asset *chunk;
    uint64_t offset;

    /* Under the scheduler's lock; see hazards.h. */
    GQueue uses;
    Use *last_writer;
    GRefString *damage; /* what the next job to be submitted will find */
    bool is_lost;       /* its memory could not be made, so nothing mends it */
    GBytes *rollback;   /* its true bytes, if an executor died while they were being changed */
} Resident;

struct Use {
    GList link;
    Job *job;
    Resident *resident;
    Access access;
    Use *writer;        /* the nearest earlier one that writes */
    GRefString *damage; /* why what it finds is spoiled */
};

/* COMPILING -> QUEUED    its modules are ready
 * QUEUED    -> BLOCKED   it was offered to a GPU, but must wait for an earlier job on a resident,
 *                        or for one that needs no more memory and has not got it
 * BLOCKED   -> QUEUED    that job was sent, or ended
 * QUEUED    -> RUNNING   it was sent to an executor
 * RUNNING   -> QUEUED    it is to be repeated
 * any       -> ENDED     once, and from RUNNING only when its executor can no longer act on it */
typedef enum {
    JOB_COMPILING,
    JOB_QUEUED,
    JOB_BLOCKED,
    JOB_RUNNING,
    JOB_ENDED,
} JobState;

/* What was asked. The loop thread fills it in, and it is fixed once the job is accepted. */
typedef struct {
    uint64_t id; /* rises with each job submitted */
    Record *record;
    SchedEntity *entity;
    Asset **assets; /* its modules, in the record's order, and then the rest */
    uint32_t asset_count;
    uint64_t device_bytes; /* what it allocates */
    uint64_t dma_bytes;
    bool in_place; /* an output overwrites one of its inputs */
    bool clears;   /* it makes a resident, and is the first job to use it */
    bool moves;    /* it is the daemon's own, and part of copying a resident to another GPU */
} JobSpec;

/* One sending of a job to an executor. */
typedef struct {
    struct ExecutorState *executor;
    uint32_t slot;
    uint64_t serial;
    int64_t estimate_ns;
    /* On its executor's clock: when it was sent, when it was first seen running, and since when
     * nothing else can have held it up. */
    int64_t sent_clock_ns, begun_clock_ns, clear_clock_ns;
    /* If not 0, it has succeeded, and only a check's second run is left. */
    int64_t probe_until_ns;

    bool alone;      /* it has the executor to itself */
    bool fenced;     /* see JOB_FENCED */
    bool background; /* it runs beside the window, in a part of the GPU that was free */
    bool saved;      /* see JOB_SAVE */
    bool unsaved;    /* it could have been, but no other connection was on the executor */

    bool seen_running, was_crowded;
    bool condemned;   /* it is past its limit, and its result says so */
    bool repeatable;  /* as found when its executor had died */
    bool had_company; /* it is timed, and did not have the GPU to itself */
} JobAttempt;

/* The answer. It is the scheduler's until the job has ended, and then belongs to whoever waits. */
typedef struct {
    Status status;
    int16_t device;
    bool found_stray; /* an earlier kernel had overwritten the guards of one of its residents */
    char *message, *log;
    char *warnings; /* each ends in a line feed */
    GBytes *samples_ns, *profile;
    Location *location;
    int64_t accepted_ns, queued_ns, sent_ns, launched_ns, finished_ns; /* 0 if never reached */
} JobResult;

/* Where the scheduler has a job. Who waits for it is the business of admission's Submission. */
struct Job {
    GList link; /* in the queue, behind its blocker, in flight on an executor, or among the ended */
    JobSpec spec;

    JobState state;
    GpuMask gpus;
    Use *uses; /* one for each different resident */
    uint32_t use_count;
    /* Known once its modules are ready. */
    bool stateful;          /* see JOB_STATEFUL */
    bool reads_constants;   /* see JOB_READS_CONSTANTS */
    KernelProfile *profile; /* NULL if it launches nothing */
    double threads;         /* of all its launches */
    double multiprocessors; /* the most that any of them may fill */
    bool cooperative;       /* a launch needs all its blocks on the GPU at once */

    bool passes;   /* it was last sent ahead of a job that waited for memory */
    bool alone;    /* it must have an executor to itself */
    bool on_trial; /* and that must be a trial executor, however well its kernels are known */
    /* If not 0, it has failed, with the result below, and has until then to find out where. */
    int64_t locate_until_ns;
    Job *blocker;
    GQueue blocked; /* the jobs whose blocker it is */
    uint8_t attempts, shortages, load_deaths;
    struct AffinityQueue *affinity_queue;
    GSequenceIter *late_place;
    int64_t not_before_ns;
    int64_t stop_at_ns; /* if not 0, it has been cancelled, with the result below */

    JobAttempt attempt;
    JobResult result;
};
