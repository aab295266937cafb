/* Making and releasing the lanes. */
#include "daemon/executor/batch.h"

#include "daemon/error.h"
#include "daemon/executor/guards.h"

#define HEADER_BYTES round_up(sizeof(SlabHeader), 4096)
#define HOST_BYTES (HEADER_BYTES + SLAB_BYTES)
#define PROBE_BYTES 4096

static CUresult lane_init(Lanes *lanes, int index, CUdeviceptr mapped)
{
    Lane *lane = &lanes->lanes[index];
    char *host = (char *)lanes->host_memory + index * HOST_BYTES;

    lane->header = (SlabHeader *)host;
    lane->slab = host + HEADER_BYTES;
    lane->argument.header = mapped + index * HOST_BYTES;
    lane->argument.host = lane->argument.header + HEADER_BYTES;
    lane->argument.device = lanes->device_memory + (size_t)index * SLAB_BYTES;
    lane->graphs = g_ptr_array_new();
    return cu.StreamCreate(&lane->own_stream, CU_STREAM_NON_BLOCKING)
               ?: cu.EventCreate(&lane->event, CU_EVENT_DISABLE_TIMING);
}

/* Has the GPU carry a pattern in from one slab and out to another. */
static void probe(Lanes *lanes)
{
    Lane *from = &lanes->lanes[0], *to = &lanes->lanes[1];
    SlabArgument in = from->argument, out = to->argument;
    CUstream stream = from->own_stream;
    Context *context = lanes->context;

    in.size_bytes = out.size_bytes = PROBE_BYTES;
    out.device = in.device;
    guards_paint(from->slab, 0, PROBE_BYTES);
    memset(to->slab, 0, PROBE_BYTES);

    CUresult result = cu.LaunchKernel(context->slab_open, 1, 1, 1, SLAB_THREADS, 1, 1, 0, stream,
                                      (void *[]){&in}, NULL);
    result = result
                 ?: cu.LaunchKernel(context->slab_close, 1, 1, 1, SLAB_THREADS, 1, 1, 0, stream,
                                    (void *[]){&out}, NULL);
    result = result ?: cu.StreamSynchronize(stream);
    if (context_require(context, result, "a known-good kernel failed") &&
        memcmp(from->slab, to->slab, PROBE_BYTES) != 0)
        context_die(
            context, DEATH_HARDWARE,
            g_error_new(GPUQD_ERROR, STATUS_BUSY, "a known-good kernel gave a wrong answer"));
}

void lanes_init(Lanes *lanes, Context *context, Slot *slots)
{
    CUdeviceptr mapped = 0;

    *lanes = (Lanes){.context = context, .slots = slots, .chains = chains_new(context)};
    if (context_is_dead(context))
        return;

    CUresult result = cu.MemAlloc(&lanes->device_memory, (size_t)LANE_COUNT * SLAB_BYTES);
    result = result
                 ?: cu.MemHostAlloc(&lanes->host_memory, LANE_COUNT * HOST_BYTES,
                                    CU_MEMHOSTALLOC_DEVICEMAP);
    result = result ?: cu.MemHostGetDevicePointer(&mapped, lanes->host_memory, 0);
    for (int i = 0; i < LANE_COUNT; i++)
        result = result ?: lane_init(lanes, i, mapped);
    result = result ?: cu.StreamCreate(&lanes->ordered_stream, CU_STREAM_NON_BLOCKING);
    if (context_require(context, result, "cannot create streams and slabs"))
        probe(lanes);
}

void lanes_clear(Lanes *lanes)
{
    chains_free(lanes->chains);
    if (lanes->ordered_stream)
        cu.StreamDestroy(lanes->ordered_stream);
    for (int i = LANE_COUNT; i-- > 0;) {
        Lane *lane = &lanes->lanes[i];

        if (lane->event)
            cu.EventDestroy(lane->event);
        if (lane->own_stream)
            cu.StreamDestroy(lane->own_stream);
        g_clear_pointer(&lane->graphs, g_ptr_array_unref);
    }
    if (lanes->host_memory)
        cu.MemFreeHost(lanes->host_memory);
    if (lanes->device_memory)
        cu.MemFree(lanes->device_memory);
}
