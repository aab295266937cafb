/* A stream slot is a slab and a mark, and carries one batch at a time on one of as many streams.
 * The slots belong to the executor's thread. */
#pragma once

#include "daemon/executor/task.h"

/* FREE -> RUNNING -> DOWNLOADING -> FREE, where only a job with large outputs downloads. */
typedef enum {
    STREAM_SLOT_FREE,
    STREAM_SLOT_RUNNING,
    STREAM_SLOT_DOWNLOADING, /* its kernels have succeeded, and large outputs are on their way */
} StreamSlotState;

typedef struct {
    GList link;
    unsigned index;
    StreamSlotState state;
    CUevent event;
    SlabHeader *header;
    CUdeviceptr header_on_gpu;
    CUdeviceptr slab;
    /* The slab's pinned twin, for bytes that the GPU cannot move to or from the client itself. */
    char *host_slab;
    CUdeviceptr host_slab_on_gpu;
    const Mark *mark;
    CUdeviceptr mark_on_gpu, mark_state;
    uint64_t last_mark; /* that a kernel has been launched to raise */
    CUdeviceptr small_save_area_on_gpu;
    CUdeviceptr save_area_on_gpu; /* 0 until it is first needed */
    GPtrArray *graphs;

    /* The batch. */
    CUstream stream;
    GQueue tasks, reported;
    SlotMask after;          /* the batches that it waits for on the GPU, directly or not */
    const Task *last_writer; /* the last task that has marks of its own */
    uint32_t task_count, launch_count, copy_count;
    uint32_t slab_bytes, saved_bytes;
    int64_t estimate_ns, accounted_ns;
    bool has_claims, saves;
    bool overlapped;     /* another batch may have run at the same time */
    bool has_downloads;  /* by the copy engines, */
    bool downloads_late; /* which start only once the kernels are known to have succeeded */
    int64_t launched_ns, queried_ns;
    int64_t unblocked_ns; /* when a batch in `after` last ended */
} StreamSlot;

typedef struct {
    Context *context;
    Tracking *tracking;
    bool marks_are_shared; /* with the worker, unless the driver would not pin them */
    GraphCache *graph_cache;
    Order *order;
    Fences fences;
    GHashTable *attachments;

    unsigned count;
    StreamSlot all[STREAM_SLOT_COUNT];
    CUstream streams[STREAM_SLOT_COUNT];
    GQueue busy; /* in the order of their launches */
    /* For the slab kernels of the batch that is being launched, until they have been. */
    SlabArgument arguments[GRAPH_MAX_NODES];
    unsigned argument_count;
    void *host_memory;
    CUdeviceptr device_memory;
} StreamSlots;

static inline SlotMask slot_bit(const StreamSlot *slot)
{
    return (SlotMask)1 << slot->index;
}

static inline void task_set_progress(StreamSlots *slots, const Task *task, Progress progress)
{
    slot_set(&slots->tracking->slots[task->command->slot], task->command->serial, progress);
}

/* Its timeout counts from here. */
static inline void task_note_launch(StreamSlots *slots, const Task *task, int64_t now_ns)
{
    atomic_store_explicit(&slots->tracking->slots[task->command->slot].launched_ns, now_ns,
                          memory_order_relaxed);
}

/* Ends by running a known-good kernel. Failure kills the context; clear them either way. */
void stream_slots_init(StreamSlots *slots, Context *context, Tracking *tracking,
                       GHashTable *attachments);
void stream_slots_clear(StreamSlots *slots);

/* A stream that no busy slot is on. There is one while any slot is free. */
CUstream stream_slots_idle_stream(const StreamSlots *slots);
/* The argument of a slab kernel that is to deal with a range of the batch's descriptors. */
void stream_slot_argument(const StreamSlot *slot, uint32_t first, uint32_t count,
                          SlabArgument *argument);
