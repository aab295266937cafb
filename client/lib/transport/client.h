/* What a connection holds, and the queries on its fixed part, which any thread calls. The fields
 * say which lock guards them. */
#pragma once

#include "client/lib/error.h"
#include "client/lib/transport/regions.h"
#include "protocol/channel.h"
#include "protocol/frame.h"
#include "protocol/json.h"
#include "protocol/paths.h"
#include "protocol/spin.h"

typedef struct {
    char uuid[UUID_TEXT_BYTES];
    unsigned sm;
    bool is_allowed;
    size_t max_job_bytes; /* 0 if this client may not use it; SIZE_MAX if the daemon does not say */
} ClientDevice;

typedef struct Waiter Waiter;
typedef struct Call Call;
typedef struct Embedded Embedded;
typedef struct Relay Relay;
typedef struct Helper Helper;
typedef struct Hold Hold;

typedef struct {
    Hold *first, *last;
} HoldQueue;

typedef struct {
    gpuq_job *job;
    uint32_t next_free; /* one more than its index, or 0 */
} JobSlot;

struct gpuq_client {
    atomic_uint refs; /* each submission changes it, while other threads read what follows */
    char apart[CACHE_APART_BYTES];
    bool forked; /* this is a copy, in a child process */
    gpuq_client *next_in_process;

    /* Fixed once it is connected. */
    int socket, lifeline;
    int wake_fd; /* for the waiter that sleeps on the socket */
    int poll_fd;
    int doorbell; /* wakes this user's executors, if the daemon `has_doorbell`; or -1 */
    bool has_doorbell;
    Channel *channel;
    ClientDevice devices[PROTOCOL_MAX_DEVICES];
    bool limits_timeouts; /* its daemon knows RECORD_OWN_TIMEOUT */
    bool ignores_visible_devices;
    size_t device_count, max_in_flight;
    size_t max_pinned_bytes; /* SIZE_MAX if the daemon does not say */
    unsigned driver_version; /* as 12040 for CUDA 12.4; 0 if the daemon does not say */
    bool simulated, own_loop;
    /* How the layer above hears of a job's result, and of the connection's end. With `lock`.
     * The first is only a hint, so that the memory of many jobs can be fetched at once. */
    void (*foresee_result)(gpuq_client *client, const Result *result, size_t size_bytes);
    void (*on_result)(gpuq_client *client, const Result *result, size_t size_bytes);
    void (*on_loss)(gpuq_client *client);

    pthread_mutex_t send_lock; /* held for a whole message, and never with `lock` */
    pthread_mutex_t embedded_lock;
    Embedded *embedded;

    pthread_mutex_t lock; /* for all the rest */
    Ring jobs, results;
    bool bell_due; /* client_unlock() must wake the daemon */
    Waiter *waiters, *reader;
    FrameReader frames; /* the reader's */
    unsigned spinning;
    int64_t last_job_ns; /* how long it took, and so how long the next is worth watching for */
    Call *calls;
    uint64_t last_call;
    bool lost, refusing;
    Memory memory;
    Relay *idle_relays; /* the one that was used last comes first */

    JobSlot *slots; /* the jobs that the daemon has, by tag */
    uint32_t slot_count, first_free_slot;
    uint64_t submissions;
    size_t in_flight, staged_bytes; /* what the bound applies to */
    size_t unfinished;              /* up to the return of their callbacks */
    size_t awaited;                 /* submitted with no thread waiting, and not yet arrived */
    gpuq_job *arrived, **arrived_end;

    atomic_size_t holds; /* changed under the lock; read without it, to pass them by */
    HoldQueue woken_holds, stalled_holds; /* to be looked at; waiting for staging memory */
    void (*advance_hold)(gpuq_client *client);
    void *named_lines; /* a tsearch() tree of ResidentLine */

    Helper *idle_helpers; /* processes that compile sources */
    void (*free_helpers)(Helper *first);

    pthread_t thread;
    bool has_thread, thread_must_stop;
};

gpuq_client *client_ref(gpuq_client *client);
/* Refuses NULL, and a handle that has come through fork(). */
gpuq_status client_check(const gpuq_client *client);
gpuq_status client_find_device(const gpuq_client *client, const char *name, int32_t *index);
