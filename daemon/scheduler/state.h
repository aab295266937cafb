/* The scheduler's state: the queue, the GPUs, and what is known of each executor. All of it belongs
 * to whoever holds the scheduler's lock. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/device/devices.h"
#include "daemon/ipc/wire.h"
#include "daemon/scheduler/ledger.h"
#include "daemon/scheduler/queue.h"
#include "protocol/spin.h"

/* A job that has been out for this long is no longer waited for by those that could go elsewhere.
 */
#define STALL_NS (50 * NS_PER_MS)
/* A measurement of a GPU's memory is good for this long. */
#define SURVEY_INTERVAL_NS (500 * NS_PER_MS)
/* An executor's window starts small and grows while jobs come back on time, since an estimate is
 * only as good as the last job's likeness to the next. */
#define FIRST_WINDOW 4

/* The counts are of each kind of executor. */
typedef struct {
    uint64_t spares;         /* for each GPU */
    uint64_t executors;      /* with a domain, on one GPU */
    uint64_t user_executors; /* the same, for one user */
    uint64_t user_device_bytes;
    int64_t executor_idle_ns;
    int64_t load_ns; /* for an executor to start, or to get a job ready */
    bool can_kill;   /* an executor can be ended without ending the daemon */
} Policy;

/* STARTING -> SPARE     it has run a known-good kernel
 * SPARE    -> ACTIVE    a job needed it, whose domain it serves from then on
 * any      -> STOPPING  it was retired or killed, or said that it is dying
 * STOPPING -> freed     its process is gone */
typedef enum {
    EXECUTOR_STARTING,
    EXECUTOR_SPARE,
    EXECUTOR_ACTIVE,
    EXECUTOR_STOPPING,
} ExecutorPhase;

/* A command that is yet to be sent. The pointers stay valid while the executor lives, since the
 * job that needs them is in flight. */
typedef struct {
    uint32_t type;
    union {
        Job *job;
        Asset *asset;
        const Resident *resident;
        uint64_t id;
    };
} Command;

typedef struct Scheduler Scheduler;
typedef struct Gpu Gpu;

typedef struct ExecutorState {
    GList link;
    Gpu *gpu;
    ExecutorKind kind;
    ExecutorPhase state;
    uint64_t domain;
    const Account *account;
    int64_t since_ns; /* in this state */
    int64_t used_ns;  /* when a job last came or went */

    /* What is asked of the worker. An executor with no `proxy` is to be started. */
    GArray *pending;
    bool kill_wanted;
    bool dump_wanted; /* its job has overrun again, and the driver should say where it is */
    /* What the worker says. */
    void *proxy;
    const Tracking *tracking;
    pid_t pid;
    bool clogged; /* earlier commands have not all gone */

    GQueue inflight; /* oldest first */
    Job *by_slot[WIRE_SLOTS];
    uint16_t free_slots[WIRE_SLOTS];
    uint64_t serial;
    /* Of the jobs in flight that are not in the background: how many there are and may be, and
     * their estimates, summed. */
    unsigned foreground, window;
    int64_t load_ns;
    unsigned background_parts; /* see job_parts() */
    bool exclusive;            /* its one job is alone */
    bool held;                 /* for this round of dispatch, it is being left to empty */
    bool draining;             /* a job must be stopped, once that costs no other job */
    bool surveying;

    /* Whether connections share it, in which case small residents are saved. */
    const SchedEntity *last_entity;
    uint64_t other_entity_serial; /* of the latest job that was not that connection's */
    int64_t shared_until_ns;
    unsigned unsaved_writers; /* in flight, all of them that connection's */

    /* GPU time. Contexts take turns, so it runs slower while other executors have jobs in flight
     * too. */
    int64_t clock_ns;
    int64_t progress_clock_ns; /* when a job in flight was last seen running, or ended */
    int64_t charged_clock_ns;  /* up to where it has been counted against its jobs' owner */

    GHashTable *assets; /* id -> HeldAsset */
    uint64_t module_count, module_bytes;
    int64_t garbage_since_ns; /* if not 0, it has assets to release, for which it must be idle */

    Death death;
    char *death_message;
    bool met_watchdog;    /* its fault is that a display's watchdog stopped a kernel */
    uint64_t dying_bytes; /* of a job that has ended, but whose memory goes only with the process */
} ExecutorState;

struct Gpu {
    Scheduler *scheduler;
    unsigned index;
    Device device;
    GQueue executors;
    int64_t clocks_ns;   /* when the executors' clocks were last advanced */
    int64_t check_at_ns; /* when gpu_tick() has something to do */

    Ledger ledger;
    int64_t survey_at_ns; /* when the ledger's measurement becomes too old to refuse a job by */

    unsigned kinds_wanted;          /* a bit for each kind of executor that a job is waiting for */
    ExecutorKind first_kind_wanted; /* of those, by the job that is first in the queue */
    bool one_context;               /* its compute mode makes executors take turns */
    int64_t start_at_ns, spares_at_ns;
    unsigned start_failures;
    char *sanitizer_failure; /* why such an executor did not start, until a job has been told */
    char *sickness;          /* why it is set aside, or NULL */
    const char *remedy;      /* for that */
    int64_t sick_since_ns;

    uint64_t jobs_ended, restarts;
    int64_t busy_ns;
};

struct Scheduler {
    Policy policy;
    Queue queue;
    size_t blocked_count;
    Gpu *gpus;
    unsigned gpu_count;
    GQueue ended; /* jobs, for the loop thread to take */
    /* Until the loop has heard: a GPU was set aside or works again, or is among those on which a
     * job has lacked memory that the ledger does not count. */
    bool gpus_changed;
    GpuMask short_gpus;
    bool hurrying, stopping;
    bool paused; /* no job starts */
    GpuMask
        draining; /* these take only jobs that can run nowhere else, and keep no executor idle */

    GpuMask pokes;  /* whose workers have something new to look at */
    GpuMask awake;  /* whose workers will notice that without being woken */
    GpuMask hungry; /* idle, and offered nothing */
    GpuMask picky;  /* with nothing about to end, and offered only jobs that they cannot take yet */
    GpuMask full;   /* will take nothing more until a job in flight ends */
    GpuMask lost;   /* set aside for so long that no job should wait for them */
};

static inline bool gpu_is_draining(const Gpu *gpu)
{
    return gpu->scheduler->draining & gpu_bit(gpu->index);
}

static inline uint64_t account_device_quota(const Scheduler *scheduler, const Account *account)
{
    return account->most_device_bytes ?: scheduler->policy.user_device_bytes;
}

static inline void gpu_note_shortage(const Gpu *gpu)
{
    gpu->scheduler->short_gpus |= gpu_bit(gpu->index);
    gpu->scheduler->gpus_changed = true;
}

static inline void gpu_check_by(Gpu *gpu, int64_t at_ns)
{
    gpu->check_at_ns = MIN(gpu->check_at_ns, at_ns);
}

/* Returns whether `at_ns` has come, and otherwise arranges to look again then. */
static inline bool gpu_is_due(Gpu *gpu, int64_t at_ns, int64_t now_ns)
{
    if (now_ns < at_ns)
        gpu_check_by(gpu, at_ns);
    return now_ns >= at_ns;
}

/* A job has left the queue or ended, so the next may be one that suits a picky GPU. */
static inline void gpu_tell_picky(Gpu *gpu)
{
    Scheduler *scheduler = gpu->scheduler;

    scheduler->pokes |= scheduler->picky & scheduler->queue.wanted & ~gpu_bit(gpu->index);
}

static inline void executor_post(ExecutorState *executor, Command command)
{
    g_array_append_val(executor->pending, command);
}

/* How long its oldest job has been out, or 0. */
static inline int64_t executor_age_ns(const ExecutorState *executor, int64_t now_ns)
{
    const Job *oldest = list_first(&executor->inflight);

    return oldest ? now_ns - oldest->result.sent_ns : 0;
}
