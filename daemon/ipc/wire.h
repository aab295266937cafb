/* What a worker and one of its executors share: a ring of commands, a ring of reports, and the
 * tracking of tracking.h. Descriptors travel on a socket, just ahead of the message that they
 * belong to. */
#pragma once

#include "daemon/ipc/tracking.h"
#include "protocol/channel.h"
#include "protocol/location.h"

#include <signal.h>

typedef enum {
    EXECUTOR_SHARED, /* many jobs at a time, of kernels that have run cleanly */
    EXECUTOR_TRIAL,  /* one job at a time, with nothing else mapped */
    EXECUTOR_LOCATE, /* a trial executor that runs one failed job again, to find where it fails */
    /* Trial executors under compute-sanitizer, for one job each; in the order of Sanitizer. */
    EXECUTOR_MEMCHECK,
    EXECUTOR_RACECHECK,
    EXECUTOR_INITCHECK,
    EXECUTOR_SYNCCHECK,
    EXECUTOR_KIND_COUNT,
} ExecutorKind;

static inline Sanitizer executor_kind_sanitizer(ExecutorKind kind)
{
    return kind < EXECUTOR_MEMCHECK ? SANITIZER_NONE
                                    : kind - EXECUTOR_MEMCHECK + SANITIZER_MEMCHECK;
}

/* Such an executor is started only when a job waits for it. */
static inline bool executor_kind_serves_once(ExecutorKind kind)
{
    return kind == EXECUTOR_LOCATE || executor_kind_sanitizer(kind);
}

static inline const char *executor_kind_name(ExecutorKind kind)
{
    static const char *const NAMES[EXECUTOR_KIND_COUNT] = {"shared", "trial", "locate"};

    return kind < EXECUTOR_MEMCHECK ? NAMES[kind] : sanitizer_name(executor_kind_sanitizer(kind));
}

enum {
    COMMAND_ATTACH = 1, /* Attach */
    COMMAND_DETACH,     /* the id, which no job in flight uses */
    COMMAND_JOB,        /* JobCommand */
    COMMAND_ROLLBACK,   /* Rollback */
    COMMAND_SURVEY,     /* give back cached memory, and answer with REPORT_MEMORY */
    COMMAND_STOP,       /* release everything and end; nothing is in flight */
};

typedef enum {
    ATTACH_REGION,    /* a client's shared memory */
    ATTACH_MODULE,    /* an image for this GPU */
    ATTACH_CHUNK,     /* device memory that holds residents */
    ATTACH_NEW_CHUNK, /* the same with no descriptor: make it, and answer with REPORT_CHUNK */
    ATTACH_DOORBELL,  /* an eventfd that the clients ring ahead of a job */
} AttachKind;

typedef struct {
    uint64_t id;
    uint64_t size_bytes;
    uint32_t kind;
    uint64_t owner; /* of a chunk. Those of different owners are mapped far apart. */
} Attach;

/* Followed by all of a resident's bytes, which are to be put back before the next job runs. */
typedef struct {
    uint64_t resident;
} Rollback;

enum {
    /* Nothing else is in flight, so whatever the process prints is this job's. */
    JOB_ALONE = 1 << 0,
    /* It uses its modules' variables, and so must not run beside another job that does. */
    JOB_STATEFUL = 1 << 1,
    /* Its residents are zeroed first. */
    JOB_CLEAR = 1 << 2,
    /* An output overwrites an input, and so must wait until the job is known to have succeeded. */
    JOB_IN_PLACE = 1 << 3,
    /* The daemon would outlive the executor. */
    JOB_MAY_CRASH = 1 << 4,
    /* It is alone, and is to be kept from all memory but its own buffers. */
    JOB_FENCED = 1 << 5,
    /* It is run again only to find where it fails, and so must deliver and change nothing. */
    JOB_LOCATE = 1 << 6,
    /* The residents that it writes are saved first. Together they fit in one save area. */
    JOB_SAVE = 1 << 7,
    /* Its modules have variables that a stateful job may set, so it must not run beside one. */
    JOB_READS_CONSTANTS = 1 << 8,
    /* With JOB_LOCATE: it timed out, and did not crash. */
    JOB_HUNG = 1 << 9,
};

/* Where a resident buffer's bytes are. */
typedef struct {
    uint64_t chunk;
    uint64_t offset;
} Placement;

/* Followed by the record, an attachment's id for each of its modules, and a Placement for each of
 * its buffers. */
typedef struct {
    uint64_t serial; /* never 0, and never used twice on one executor */
    uint32_t slot;
    uint32_t flags;
    int64_t estimate_ns;
} JobCommand;

static inline Record *command_record(const JobCommand *command)
{
    return (Record *)(command + 1);
}

static inline uint64_t *command_modules(const JobCommand *command)
{
    const Record *record = command_record(command);

    return (uint64_t *)((char *)record + round_up(record->size_bytes, 8));
}

static inline Placement *command_placements(const JobCommand *command)
{
    return (Placement *)(command_modules(command) + command_record(command)->module_count);
}

static inline size_t command_job_bytes(const Record *record)
{
    return sizeof(JobCommand) + round_up(record->size_bytes, 8) +
           record->module_count * sizeof(uint64_t) + record->buffer_count * sizeof(Placement);
}

typedef enum {
    REPORT_READY = 1, /* `value` is the GPU's free bytes; a known-good kernel has just run */
    REPORT_MEMORY,    /* `value` is the GPU's free bytes */
    REPORT_CHUNK,     /* `value` is the id of a new chunk, whose descriptor is on the socket */
    REPORT_ENDED,     /* `slot` has ended with `status`; `value` is 1 if it met broken guards */
    REPORT_GUARD,     /* guard bytes were overwritten; `value` is 1 if no other job was there */
    REPORT_NO_MEMORY, /* it has not run, or not all of it, for want of memory */
    REPORT_RETURNED,  /* it has not run, since it may depend on one that had no memory */
    REPORT_DYING,     /* the executor can do no more; `value` is a Death */
    /* These concern a job that is checked or timed, and so the only one in flight. */
    /* It has succeeded, whatever becomes of the executor from here on. `value` is how many bytes
     * the process had printed by then. */
    REPORT_SETTLED,
    REPORT_WARNING, /* just the text, and a NUL */
    REPORT_SAMPLES, /* just a uint64_t for each repeat */
    REPORT_PROFILE, /* just a Profile */
} ReportKind;

#define UNTOLD_WARNING "cannot tell whether the zeros in the outputs were written: "

typedef enum {
    DEATH_UNEXPLAINED, /* a call failed that should not have, or the process vanished */
    DEATH_FAULT,
    DEATH_HARDWARE,
    DEATH_NO_MEMORY, /* there was no room to start */
    DEATH_BARRED,    /* the GPU's compute mode allowed it no context */
    DEATH_WORN,      /* its device heap will not do for another job; nobody is to blame */
    DEATH_STRAY,     /* guard bytes were overwritten in a batch whose residents were saved */
    DEATH_ORDERED,   /* never reported: the worker asked for it */
} Death;

/* Followed by a message and a log, each ending in a NUL. */
typedef struct {
    uint32_t slot;
    uint32_t status;
    uint64_t value;
    int64_t launched_ns, finished_ns; /* 0 if it was never launched */
    int64_t gpu_ns;                   /* the job's share of its batch's kernel time */
} Report;

#define REPORT_MAX_MESSAGE_BYTES 1536

/* Asks an executor that locates to say where its kernel is now. */
#define LOCATE_SIGNAL SIGUSR1

typedef enum {
    LOCATED_NOTHING,
    LOCATED_CRASH,
    LOCATED_RUNNING, /* where the kernel was when the worker asked */
} Located;

typedef struct {
    RingShared commands, reports;
    Tracking tracking;
    /* The last act of an executor that locates is to write these, `located` second. */
    Location location;
    _Atomic uint32_t located;
    _Alignas(4096) char command_data[16 << 20];
    /* Never full: it holds a report with the longest message for every slot, and a log comes only
     * from a job that is alone. */
    char report_data[2 << 20];
} Wire;

/* The executor's end. Each doorbell is an eventfd. */
typedef struct {
    Wire *wire;
    int socket;
    int own_doorbell, worker_doorbell;
} WireEnd;
