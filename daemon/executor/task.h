/* A job inside an executor: its command, and everything that the command's ids and names mean. It
 * belongs to the executor's thread. */
#pragma once

#include "daemon/executor/attachments.h"
#include "daemon/executor/fence.h"
#include "daemon/executor/graph_cache.h"
#include "daemon/executor/order.h"
#include "daemon/ipc/layout.h"

#define NO_COPY UINT32_MAX

typedef struct {
    Place place;
    Attachment *source, *destination; /* regions, or NULL */
    Attachment *chunk;                /* a resident's, */
    CUdeviceptr chunk_address;        /* and where it lies in that */
    Fence *fence;                     /* NULL for a resident that an earlier buffer names too */
    CUdeviceptr address;              /* where the kernels find it */
    bool stays;                       /* at one address, from run to run */
    uint64_t slack_bytes;             /* the least that is watched on either side */
    CUdeviceptr view, viewed; /* on the simulator: what kernels are given for which address */
    uint32_t copy;            /* its descriptor in the batch, or NO_COPY */
    bool by_copy_engines;     /* and not by the slab's kernels */
    bool by_way_of_slab; /* its output lands in the pinned slab, for the processor to pass on */
} Binding;

typedef union {
    Kernel *kernel;
    CUdeviceptr symbol;
} Target;

typedef struct {
    size_t block_bytes; /* its own, with all that lies after it */
    GList link;
    JobCommand *command;
    Record *record; /* the task's own copy, whose arguments are patched in place */
    Binding *bindings;
    Target *targets; /* one for each step */
    Claims claims;
    GPtrArray *rollbacks; /* of GBytes, each a Rollback and its bytes; or NULL */
    LoadedModule **modules;
    struct {
        bool allocates;
        bool has_run;
    } leftovers;

    bool resolved;
    bool solo; /* it makes driver calls of its own, and so shares no batch */
    Layout layout;
    uint32_t slab_offset;
    uint32_t first_copy; /* of the descriptors that are closed with it */
    uint64_t ends_at;    /* the mark that shows that its kernels are done */
    CUdeviceptr pool_memory;

    bool over; /* nothing more will be written for it */
    int64_t gpu_ns;
    /* How it will be reported, if not as `ok`. */
    ReportKind outcome;
    bool found_stray; /* a resident's guards were broken before it began */
    GError *error;
    char *log;
} Task;

Task *task_new(const JobCommand *command, size_t size_bytes, Order *order);
void task_free(Task *task);

/* It writes a resident that is not saved, so the GPU must record when it begins and ends. */
static inline bool task_needs_own_marks(const Task *task)
{
    return task->claims.writes_resident && !(task->command->flags & JOB_SAVE);
}

/* Calls `visit` with the id of each attachment that the task needs, until one returns false. */
bool task_visit_attachments(const Task *task, bool (*visit)(uint64_t id, void *data), void *data);
/* Once those are open: finds its kernels, checks its launches and lays out its buffers. */
bool task_resolve(Task *task, Context *context, GHashTable *attachments, GError **error);
/* Once its buffers have addresses: puts its steps on the stream. On failure some may have run. */
bool task_enqueue(Task *task, Context *context, GraphCache *cache, CUstream stream, GError **error);
/* The same for one step. Patching a tensor map replaces its description, so that works once. */
bool task_enqueue_step(Task *task, uint32_t index, const RecordStep *step, Context *context,
                       GraphCache *cache, CUstream stream, GError **error);

/* As in "argument 3 of saxpy". */
char *task_describe_buffer(const Task *task, uint32_t index);
/* As in "12 bytes, from offset 4 to 19". */
char *task_describe_bytes(uint64_t count, int64_t first, int64_t last);
