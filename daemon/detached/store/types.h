/* What goes into the store and comes out of it. Each value belongs to the loop thread, except while
 * the store's thread runs the work that it was given to. */
#pragma once

#include "daemon/device/devices.h"
#include "protocol/paths.h"
#include "protocol/status.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A store begins in the first, and moves to the second with its first job that runs after another.
 */
#define STORE_FIRST_FORMAT 1
#define STORE_FORMAT 2

typedef struct Store Store;

#define NO_BUFFER UINT32_MAX

/* A job that another runs after. The layout is part of the format. */
typedef struct {
    uint64_t job;
    uint32_t output, buffer; /* that job's buffer, which fills this one's; or both NO_BUFFER */
} Dependency;

/* What is needed to list, schedule and charge for a job. Times are since the epoch. */
typedef struct {
    uint64_t id;
    uid_t uid;
    int32_t priority;
    bool is_private, simulated;
    char device[UUID_TEXT_BYTES]; /* the GPU that it is pinned to, or empty */
    bool is_device_chosen;        /* by the daemon, so a repeat may have another; not stored */
    GpuMask gpus; /* that could run it; not stored, so 0 if another daemon took it in */
    GRefString *kernel;
    GRefString *key;    /* or NULL */
    GArray *after;      /* of Dependency, until it has ended; or NULL */
    bool after_is_lost; /* to damage */
    Status status;      /* once it has ended */
    int64_t submitted_ms, queue_limit_ms;
    int64_t ended_ms;      /* 0 until it has a result */
    uint64_t stored_bytes; /* with room for its outputs */
    uint64_t note_bytes;
    uint64_t memory_bytes; /* of its modules, inputs and outputs, while it runs */
    /* How often a daemon has read it in, and seen it running, and then died. */
    unsigned loads, runs;
} StoredJob;

/* The numbers are part of the format. */
typedef enum {
    PART_RECORD,
    PART_NOTE,
    PART_MODULE,
    PART_INPUT,
    PART_OUTPUT,
    PART_RESULT,
    PART_AFTER,
} PartKind;

/* One part of a job, and where its bytes are outside the store. Empty parts are not stored. */
typedef struct {
    PartKind kind;
    uint32_t number; /* of the module or the buffer */
    uint64_t size_bytes;
    void *memory; /* or else, if this is NULL, in a memfd: */
    int fd;
    uint64_t offset;
} Part;

typedef struct {
    bool is_open;
    bool is_taken;    /* by another daemon */
    uint64_t last_id; /* the highest ever stored, which may be known even if it is not open */
    GArray *jobs;     /* of StoredJob, by id, from the one call that opens it; the caller's */
} StoreOpening;
