/* A job as the queue and the workers see it, and the things that it refers to.
 *
 * The loop thread makes a job and frees it. From job_accept() until it is taken from the fleet's
 * list of ended jobs, its state belongs to whoever holds the fleet's lock. */
#pragma once

#include "daemon/queue/account.h"
#include "protocol/channel.h"

typedef uint64_t GpuMask;

static inline GpuMask gpu_bit(unsigned index)
{
    return (GpuMask)1 << index;
}

/* One connection's standing in the queue. */
typedef struct {
    Account *account;
    uint64_t domain; /* connections share an executor only if this is equal */
    int64_t share_ns;
    int64_t estimated_ns;    /* the part of that which is for jobs in flight */
    struct Band *usual_band; /* kept, so that one job at a time allocates nothing */
    GHashTable *other_bands; /* by priority */
} Tenant;

typedef enum {
    ASSET_REGION,
    ASSET_MODULE,
    ASSET_CHUNK,
} AssetKind;

/* Something that an executor must be given before a job can use it. Only the loop thread counts
 * references, and a job holds one until it is freed. */
typedef struct Asset Asset;
struct Asset {
    uint64_t id; /* never used twice */
    AssetKind kind;
    uint64_t size_bytes;
    int fd;          /* a region's, and a chunk's once an executor has made it; otherwise -1 */
    GBytes **images; /* a module's, one for each GPU that can run it */
    GpuMask seen_by; /* under the fleet's lock */
    unsigned refs;
    void (*unused)(Asset *asset);
};

/* Also numbers the handles that clients hold. For the loop thread only. */
uint64_t asset_next_id(void);

static inline Asset *asset_ref(Asset *asset)
{
    asset->refs++;
    return asset;
}

static inline void asset_unref(Asset *asset)
{
    if (--asset->refs == 0)
        asset->unused(asset);
}

/* What has been learnt about jobs that launch a certain sequence of kernels. */
typedef struct {
    bool proven;    /* the latest such job to end on a GPU did no harm */
    int64_t gpu_ns; /* how long they take */
    double threads; /* at this size */
} Program;

typedef struct {
    uint64_t id;
    uint64_t size_bytes;
    Asset *chunk;
    uint64_t offset;

    /* Under the fleet's lock; see order.h. */
    GQueue uses;
    GRefString *damage; /* what the next job to be submitted will find */
    unsigned displaced; /* uses whose jobs were sent to an executor in vain */
} Resident;

typedef struct Job Job;

typedef struct {
    GList link;
    Job *job;
    Resident *resident;
    Access access;
    GRefString *damage; /* done by jobs between the previous use and this one */
} Use;

typedef enum {
    JOB_COMPILING,
    JOB_QUEUED,
    JOB_RUNNING, /* in flight on an executor, or on one that is not yet gone */
    JOB_ENDED,
} JobState;

struct Job {
    GList link; /* in the queue, in an executor's flights, or among the ended */

    /* Fixed when it is accepted. */
    uint64_t id; /* rises with each job submitted */
    Record *record;
    Tenant *tenant;
    Asset **assets; /* its modules, in the record's order, and then the rest */
    Use *uses;      /* one for each different resident */
    uint32_t asset_count, use_count;
    uint64_t device_bytes; /* what it allocates */
    uint64_t dma_bytes;
    double threads;
    bool in_place; /* an output overwrites one of its inputs */
    bool clears;   /* it makes a resident, which nobody else knows of yet */
    /* Fixed when its modules are ready. */
    bool ordered;
    Program *program; /* NULL if it launches nothing */

    JobState state;
    GpuMask gpus;
    bool alone; /* it must have an executor to itself */
    bool displaced;
    uint8_t attempts, shortages, load_deaths;
    struct Flow *flow;
    GSequenceIter *late_place;
    int64_t not_before_ns;

    /* While it is in flight. */
    struct Seat *seat;
    uint32_t slot;
    uint64_t serial;
    int64_t estimate_ns, seat_clock_ns;
    int64_t stop_at_ns; /* if not 0, it has been called off, with the result below */
    /* If not 0, it has succeeded, and only a check's second run is left. */
    int64_t probe_until_ns;
    bool had_company; /* it is timed, and did not have the GPU to itself */

    /* The result. */
    Status status;
    int device;
    char *message, *log;
    char *warnings; /* each ends in a line feed */
    GBytes *samples_ns;
    int64_t accepted_ns, queued_ns, sent_ns, launched_ns, finished_ns; /* 0 if never reached */
};
