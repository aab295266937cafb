/* A CUDA context, what is known of its GPU, and whether it still works. It and everything in it
 * belong to the one thread that steps its executor. */
#pragma once

#include "daemon/executor/pool.h"
#include "daemon/ipc/wire.h"

/* The daemon's kernels that only some jobs need. */
typedef enum {
    OWN_VARIABLES_RESTORE,
    OWN_HEAP_MEASURE,
    OWN_LOCATE_HOLD,
    OWN_KERNEL_COUNT,
} OwnKernel;

typedef struct {
    ExecutorKind kind;
    bool simulated;
    CUdevice device;
    CUcontext handle;
    Pool pool;
    CUmodule slab_module;
    CUfunction slab_open, slab_close, slab_mark, slab_save, slab_slack;
    struct {
        CUmodule module;
        CUfunction function;
    } own[OWN_KERNEL_COUNT];

    uint32_t stack_bytes;      /* for each thread */
    uint64_t heap_bytes;       /* as a job asked for it; 0 until one has allocated */
    uint64_t whole_heap_bytes; /* the largest block of the heap when it was new */

    int max_block[3], max_grid[3];
    int max_shared_bytes; /* for one block, after opting in */

    /* Set by the first failure that the executor cannot go on from. */
    GError *death_message;
    Death death;
} Context;

/* Failure shows in `death_message`; clear the context either way. */
void context_init(Context *context, ExecutorKind kind, const char *uuid, bool simulated);
/* Everything else that was made in the context must have been released, unless it is dead. */
void context_clear(Context *context);

/* Which form of one of the daemon's own modules to load. */
const char *context_own_image(const Context *context, const char *fatbin, const char *ptx);
/* Loads the kernel if this is its first use, which waits for all that is running. */
CUresult context_own_kernel(Context *context, OwnKernel kernel, CUfunction *function);

/* Makes it the calling thread's current context. */
void context_enter(Context *context);

static inline bool context_is_dead(const Context *context)
{
    return context->death_message != NULL;
}

/* Takes `error`. Only the first death is kept. */
void context_die(Context *context, Death death, GError *error);
/* For a call that must succeed: any failure kills the context. */
bool context_require(Context *context, CUresult result, const char *what);
/* For a call that may fail: only an error that poisons the process kills the context. Sets `error`
 * on every failure, with the status `busy` for want of memory and `status` otherwise. */
bool context_attempt(Context *context, CUresult result, Status status, const char *what,
                     GError **error);
