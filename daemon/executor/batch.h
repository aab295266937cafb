/* A lane carries one batch at a time: jobs that share one slab, one graph launch and one event. */
#pragma once

#include "daemon/executor/task.h"

typedef enum {
    LANE_FREE,
    LANE_RUNNING,
    LANE_DOWNLOADING, /* its kernels have succeeded, and large outputs are on their way */
} LaneState;

typedef struct {
    GList link;
    LaneState state;
    CUstream own_stream, stream;
    CUevent event;
    SlabHeader *header;
    CUdeviceptr slab;
    /* A pinned twin of the slab, for bytes that the GPU cannot move to or from the client itself.
     */
    char *host_slab;
    CUdeviceptr host_slab_on_gpu;
    SlabArgument argument;
    GPtrArray *graphs;

    GQueue tasks;
    uint32_t launch_count;
    uint32_t slab_bytes, largest_bytes;
    int64_t estimate_ns;
    bool ordered;
    bool has_downloads;
    int64_t launched_ns, queried_ns;
} Lane;

#define LANE_COUNT 16

typedef struct {
    Context *context;
    Slot *slots;
    Chains *chains;
    Lane lanes[LANE_COUNT];
    CUstream ordered_stream;
    void *host_memory;
    CUdeviceptr device_memory;
} Lanes;

/* Ends by running a known-good kernel. Failure kills the context; clear them either way. */
void lanes_init(Lanes *lanes, Context *context, Slot *slots);
void lanes_clear(Lanes *lanes);

/* Whether a resolved task can join those on a free lane, which has at least one. */
bool batch_has_room(const Lane *lane, const Task *task);
/* Fails only for the first task of a batch, if there is no memory for it. */
bool batch_add(Lanes *lanes, Lane *lane, Task *task, GError **error);
void batch_launch(Lanes *lanes, Lane *lane, int64_t now_ns);
/* What that does before the tasks' steps and after them, for those who launch these themselves. */
void batch_open(Lanes *lanes, Lane *lane, int64_t now_ns);
void batch_close(Lanes *lanes, Lane *lane);
/* True once the batch is over: each task's outcome is set, and nothing more will be written. */
bool batch_poll(Lanes *lanes, Lane *lane, int64_t now_ns);
/* A finished task's share of the time between the batch's first kernel and its last. */
int64_t batch_gpu_ns(const Lane *lane, const Task *task);
/* Frees the tasks, and so the lane. */
void batch_clear(Lanes *lanes, Lane *lane);
