/* Making and releasing the lanes. */
#include "daemon/executor/batch.h"

#include "daemon/error.h"

#define HEADER_BYTES round_up(sizeof(SlabHeader), 4096)
#define HOST_BYTES (HEADER_BYTES + SLAB_BYTES)
#define PROBE_BYTES 4096

static CUresult lane_init(Lanes *lanes, int index, CUdeviceptr mapped)
{
    Lane *lane = &lanes->lanes[index];
    char *host = (char *)lanes->host_memory + index * HOST_BYTES;

    lane->header = (SlabHeader *)host;
    lane->argument.header = mapped + index * HOST_BYTES;
    lane->host_slab = host + HEADER_BYTES;
    lane->host_slab_on_gpu = lane->argument.header + HEADER_BYTES;
    lane->slab = lanes->device_memory + (size_t)index * SLAB_BYTES;
    memset(lane->header, 0, sizeof *lane->header);
    lane->graphs = g_ptr_array_new();
    return cu.StreamCreate(&lane->own_stream, CU_STREAM_NON_BLOCKING)
               ?: cu.EventCreate(&lane->event, CU_EVENT_DISABLE_TIMING);
}

/* Has the GPU carry a pattern in, and out again to another place. */
static void probe(Lanes *lanes)
{
    Lane *lane = lanes->lanes;
    SlabArgument argument = lane->argument;
    CUstream stream = lane->own_stream;
    Context *context = lanes->context;

    argument.parcel_count = 1;
    argument.parcels[0] = (Parcel){.address = lane->slab + GUARD_BYTES,
                                   .size_bytes = PROBE_BYTES,
                                   .source = lane->host_slab_on_gpu,
                                   .destination = lane->host_slab_on_gpu + PROBE_BYTES,
                                   .flags = PARCEL_PAINT | PARCEL_FILL};
    for (int i = 0; i < 2 * PROBE_BYTES; i++)
        lane->host_slab[i] = (char)(i % 251);

    CUresult result = cu.LaunchKernel(context->slab_open, 1, 1, 1, SLAB_THREADS, 1, 1, 0, stream,
                                      (void *[]){&argument}, NULL);
    result = result
                 ?: cu.LaunchKernel(context->slab_close, 1, 1, 1, SLAB_THREADS, 1, 1, 0, stream,
                                    (void *[]){&argument}, NULL);
    result = result ?: cu.StreamSynchronize(stream);
    if (context_require(context, result, "a known-good kernel failed") &&
        (lane->header->any_breach ||
         memcmp(lane->host_slab, lane->host_slab + PROBE_BYTES, PROBE_BYTES) != 0))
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
