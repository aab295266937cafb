/* What all clients share on the way to the scheduler: the accounts, the modules, and the count of
 * jobs. Everything in this directory belongs to the loop thread, and none of it knows of sockets.
 */
#pragma once

#include "daemon/admission/space.h"
#include "daemon/base/timers.h"
#include "daemon/config/config.h"
#include "daemon/modules/cache.h"
#include "daemon/worker/worker_pool.h"

typedef struct Submission Submission;
struct Waiter;

/* What has been given to one GPU. */
typedef struct {
    Space space;
    int64_t unseen_bytes; /* see Ledger */
    GpuMask peers;        /* the device's, less those from which a move has failed */
    /* See load.h. The first two only grow, and may wrap. */
    uint64_t given_ns, ended_ns;
    int64_t expected_ns; /* from jobs in the backlog */
} GpuPlan;

typedef struct {
    const Config *config;
    const DeviceList *devices;
    const char *library; /* the driver */
    Offload *offload;
    Timers *timers;
    ModuleCache *modules;
    WorkerPool *workers;
    /* Told of each job that has ended, just before its owner is. */
    void (*observe)(const Submission *submission, void *data);
    void *data;

    Budget machine;
    GHashTable *accounts; /* by uid */
    uint64_t last_job_id;
    GQueue incoming;   /* submissions not yet given to the scheduler */
    size_t unfinished; /* submissions that have not ended */
    uint64_t ended[STATUS_COUNT];
    bool draining, paused, stopping;
    GpuMask draining_gpus, sick_gpus;
    GpuMask unusable_gpus; /* those of the sick that will never work */
    GpuMask short_gpus;    /* see Scheduler; until the next review */

    GpuPlan gpus[PROTOCOL_MAX_DEVICES];
    GHashTable *quotas;                          /* a Space for each Account */
    GQueue chunks, leaving;                      /* all, and those that are being evicted */
    struct Rescue *rescue;                       /* see rescue.h */
    uint64_t evictions, moved_bytes, peer_bytes; /* since the daemon started */

    /* See backlog.h. */
    size_t deferred;        /* the jobs in it that have not ended */
    GQueue backlogged;      /* clients with jobs outside the window */
    GQueue window, cleared; /* of Waiter */
    uint64_t reviews;
    void (*review)(void *admission);
    void (*forget)(struct Waiter *waiter); /* whose job has ended */
    Timer reviewing, watching;

    GQueue residents, scattered; /* all, and those that relocation_tend() looks after */
    Timer tending;
    uint64_t tended_evictions; /* as of its last tick */
    GHashTable *keepers;       /* by uid; see names.h */
} Admission;

/* The caller sets the members that point elsewhere. */
void admission_init(Admission *admission, const Config *config, const DeviceList *devices);
void admission_clear(Admission *admission);

static inline GpuMask admission_all_gpus(const Admission *admission)
{
    return ~(GpuMask)0 >> (PROTOCOL_MAX_DEVICES - admission->devices->count);
}

/* The settings have changed. */
void admission_reload(Admission *admission);

/* Takes from the scheduler what it knows of the GPUs' memory and health. */
void admission_read_gpus(Admission *admission);
/* What neither residents nor other programs had when the GPUs were last read. */
uint64_t admission_free_bytes(const Admission *admission, unsigned gpu);
/* The GPUs that are neither set aside nor draining. */
static inline GpuMask admission_open_gpus(const Admission *admission)
{
    return ~(admission->draining_gpus | admission->sick_gpus);
}

/* Has the backlog reviewed, once the caller has returned to the loop. */
void admission_review(Admission *admission);
/* The same, but only if anything waits. Call it when memory may have come free. */
static inline void admission_note_change(Admission *admission)
{
    if (admission->window.length > 0 || admission->leaving.length > 0)
        admission_review(admission);
}

/* Fails while the daemon is draining or stopping. */
bool admission_takes_jobs(const Admission *admission, GError **error);
/* For a new job that can run only on those. */
bool admission_gpus_take_jobs(const Admission *admission, GpuMask gpus, GError **error);
Account *admission_account(Admission *admission, uid_t uid);
Space *admission_quota(Admission *admission, const Account *account);
/* Sets `gpu` from a user's index or UUID. */
bool admission_find_device(const Admission *admission, const char *name, unsigned *gpu,
                           GError **error);
/* The same for a list of them, with commas. */
bool admission_find_devices(const Admission *admission, const char *names, GpuMask *gpus,
                            GError **error);
/* The GPU's UUID, or "" for the index -1. */
const char *admission_device_uuid(const Admission *admission, int gpu);
