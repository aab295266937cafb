/* One attempt at a stored job: reading it in, loading its modules, and submitting it as a client
 * would. It outlives its part in a job that is cancelled. For the loop thread. */
#pragma once

#include "daemon/admission/submission.h"
#include "daemon/detached/table.h"

typedef struct {
    void (*on_submitted)(Run *run);
    /* The run is freed when this returns. `put_off` is its job, if that is to be tried again. */
    void (*on_over)(Run *run, Entry *put_off);
} RunCallbacks;

struct Run {
    StoreTask task;
    GList link; /* for its feeder */
    Feeder *feeder;
    const RunCallbacks *callbacks;
    DetachedTable *table;
    Entry *entry;  /* NULL once they have parted */
    StoredJob job; /* as it was before this attempt */
    int32_t pin;   /* the GPU that it must run on, or -1 */
    Client *client;
    Asset *region;
    Record *record;
    uint32_t modules_loaded;
    uint64_t module_offset;
    Submission *submission;
    Timer watch;
    int device; /* once it is on record as running; until then -1 */
};

/* A client in whose name runs are submitted. */
Client *run_client_new(Admission *admission, uid_t uid);
void run_client_free(Client *client);

/* A private job gets a client of its own in place of `client`. */
Run *run_new(Entry *entry, Client *client, int32_t pin, const RunCallbacks *callbacks,
             Feeder *feeder);
/* The run may be over before this returns. */
void run_start(Run *run);
/* Lets the run go on without its job. Returns the job's entry, unless they had already parted. */
Entry *run_part_from_entry(Run *run);
/* The GPU that it has been running on for at least that long, or -1. It has been submitted. */
int run_running_on(const Run *run, int64_t least_ms);
/* Ends its job with the submission's result. */
void run_end_as(Run *run, const Submission *submission);

/* The GPU's UUID if the job is known to be running, or else NULL. */
const char *entry_running_on(const Entry *entry);

/* One that has been running did start in time. */
static inline bool stored_job_has_queue_limit(const StoredJob *job)
{
    return job->queue_limit_ms && job->runs == 0;
}

int64_t stored_job_queue_time_left_ms(const StoredJob *job);
char *stored_job_describe_expiry(const StoredJob *job);
