#include "client/lib/job/cuda_transfer.h"

#include "client/lib/job/relay.h"

#include <stdlib.h>
#include <string.h>

#define for_each_buffer(buffer, job)                                                        \
    for (gpuq_buffer **each_ = (job)->buffers.items, *buffer;                               \
         each_ && each_ < (job)->buffers.items + (job)->buffers.count && (buffer = *each_); \
         each_++)

/* The daemon's index for the GPU, or -1 if it does not serve it. */
static int gpu_of(const gpuq_client *client, const CudaDevice *device)
{
    for (size_t i = 0; i < client->device_count; i++) {
        if (strcmp(client->devices[i].uuid, device->uuid) == 0)
            return (int)i;
    }
    return -1;
}

static bool is_all_cuda(const gpuq_buffer *buffer)
{
    return buffer->cuda.device && buffer->has_source == (buffer->cuda.source != 0) &&
           buffer->has_destination == (buffer->cuda.destination != 0);
}

/* Where the job must run, or else where the largest buffer that could have a relay is; or -1. */
static int choose_gpu(const gpuq_job *job)
{
    size_t largest_bytes = 0;
    int best = -1;

    if (job->head.device >= 0)
        return job->head.device;
    /* A resident that is mapped cannot come to the others. */
    for_each_buffer(buffer, job) {
        if (buffer->resident && buffer->resident->mapping)
            return (int)buffer->resident->device;
    }
    for_each_buffer(buffer, job) {
        if (buffer->resident)
            return (int)buffer->resident->device;

        int gpu = is_all_cuda(buffer) ? gpu_of(job->client, buffer->cuda.device) : -1;
        if (gpu >= 0 && buffer->size_bytes > largest_bytes) {
            largest_bytes = buffer->size_bytes;
            best = gpu;
        }
    }
    return best;
}

/* ---- Sending -------------------------------------------------------------------------------- */

static gpuq_status take_relay(gpuq_buffer *buffer)
{
    CudaEnds *ends = &buffer->cuda;
    gpuq_status status =
        relay_take(buffer->job->client, ends->device, buffer->size_bytes, &ends->relay);

    if (ends->relay)
        buffer->source = buffer->destination = (HostRange){0};
    return status;
}

/* The source and the destination lie apart, so that the daemon may repeat the job. */
static gpuq_status take_host_memory(gpuq_buffer *buffer)
{
    CudaEnds *ends = &buffer->cuda;
    size_t size_bytes = buffer->size_bytes;
    size_t source_bytes = ends->source ? round_up(size_bytes, 256) : 0;

    ends->host =
        gpuq_alloc(buffer->job->client, source_bytes + (ends->destination ? size_bytes : 0));
    if (!ends->host)
        return gpuq_last_status();
    if (ends->source)
        buffer->source = (HostRange){.host = ends->host, .size_bytes = size_bytes};
    if (ends->destination)
        buffer->destination =
            (HostRange){.host = ends->host + source_bytes, .size_bytes = size_bytes};
    return GPUQ_OK;
}

static CudaResult enqueue_source(const gpuq_buffer *buffer, void *stream)
{
    const CudaEnds *ends = &buffer->cuda;
    size_t size_bytes = buffer->size_bytes;

    if (ends->relay && ends->source)
        return cuda_driver.MemcpyDtoDAsync(ends->relay->address, ends->source, size_bytes, stream);
    if (ends->relay)
        return cuda_driver.MemsetD8Async(ends->relay->address, 0, size_bytes, stream);
    if (ends->source)
        return cuda_driver.MemcpyDtoHAsync(buffer->source.host, ends->source, size_bytes, stream);
    return 0;
}

static CudaResult enqueue_destination(const gpuq_buffer *buffer, void *stream)
{
    const CudaEnds *ends = &buffer->cuda;
    size_t size_bytes = buffer->size_bytes;

    if (!ends->destination)
        return 0;
    if (ends->relay)
        return cuda_driver.MemcpyDtoDAsync(ends->destination, ends->relay->address, size_bytes,
                                           stream);
    return cuda_driver.MemcpyHtoDAsync(ends->destination, buffer->destination.host, size_bytes,
                                       stream);
}

static CudaResult await_stream(const gpuq_buffer *buffer, void *stream)
{
    (void)buffer;
    return cuda_driver.StreamSynchronize(stream);
}

/* Goes on after a failure, so that no copy is left running. Returns the first. */
static CudaResult on_streams(const gpuq_job *job, bool inputs,
                             CudaResult (*act)(const gpuq_buffer *buffer, void *stream))
{
    CudaResult first = 0;

    for_each_buffer(buffer, job) {
        const CudaDevice *device = buffer->cuda.device;

        if (!device)
            continue;

        void *previous = cuda_enter(device);
        CudaResult result = act(buffer, inputs ? device->input_stream : device->output_stream);
        cuda_leave(previous);
        first = first ?: result;
    }
    return first;
}

static gpuq_status finish_with_mappings(const gpuq_job *job)
{
    for_each_buffer(buffer, job) {
        const gpuq_mapping *mapping = buffer->resident ? buffer->resident->mapping : NULL;

        /* A job's mapped residents are all on one GPU. */
        if (mapping)
            return cuda_finish(mapping->device);

        /* It may have been mapped through another handle, which may be gone. */
        const CudaDevice *device =
            buffer->resident && buffer->resident->line->name
                ? cuda_device_with_named_mappings(gpuq_resident_device(buffer->resident))
                : NULL;
        if (device && cuda_finish(device) != GPUQ_OK)
            return gpuq_last_status();
    }
    return GPUQ_OK;
}

gpuq_status job_send_cuda(gpuq_job *job)
{
    if (!job->uses_cuda || job->error != GPUQ_OK)
        return GPUQ_OK;

    /* Checks tell inputs from outputs, and comparisons are made on the host. */
    bool is_plain = !record_is_tuned(&job->head) && !job->expects;
    int gpu = is_plain ? choose_gpu(job) : -1;
    for_each_buffer(buffer, job) {
        if (!buffer->cuda.device)
            continue;

        bool is_local =
            gpu >= 0 && is_all_cuda(buffer) && gpu_of(job->client, buffer->cuda.device) == gpu;
        gpuq_status status = is_local ? take_relay(buffer) : GPUQ_OK;
        if (status == GPUQ_OK && !buffer->cuda.relay)
            status = take_host_memory(buffer);
        if (status != GPUQ_OK)
            return status;
    }

    CudaResult enqueued = on_streams(job, true, enqueue_source);
    CudaResult awaited = on_streams(job, true, await_stream);
    return cuda_check(enqueued ?: awaited, "cannot read the job's CUDA memory")
               ?: finish_with_mappings(job);
}

/* ---- Sending again -------------------------------------------------------------------------- */

/* The application may have changed the source since it was submitted, and the first run the relay.
 * If the two agree, neither has. */
static gpuq_status check_unchanged(const gpuq_buffer *buffer)
{
    char *relayed = malloc(buffer->size_bytes);
    gpuq_status status = relayed ? cuda_read(buffer->cuda.device, relayed,
                                             buffer->cuda.relay->address, buffer->size_bytes)
                                 : error_no_memory();

    if (status == GPUQ_OK && memcmp(relayed, buffer->source.host, buffer->size_bytes) != 0)
        status = error_set(GPUQ_INTERRUPTED,
                           "its executor was lost, and the job cannot be run again, since the "
                           "source of buffer %u or its copy has changed",
                           buffer->index);
    free(relayed);
    return status;
}

static gpuq_status reroute(gpuq_buffer *buffer)
{
    const CudaEnds *ends = &buffer->cuda;
    gpuq_status status = take_host_memory(buffer);

    if (status != GPUQ_OK || !ends->source || buffer->size_bytes == 0)
        return status;
    status = cuda_read(ends->device, buffer->source.host, ends->source, buffer->size_bytes);
    /* A destination is the job's alone until it ends. */
    return status != GPUQ_OK || ends->source == ends->destination ? status
                                                                  : check_unchanged(buffer);
}

gpuq_status job_reroute_cuda(gpuq_job *job)
{
    gpuq_status status = GPUQ_OK;
    Relay *damaged = NULL;

    for_each_buffer(buffer, job) {
        Relay *relay = buffer->cuda.relay;

        if (!relay)
            continue;
        status = status ?: reroute(buffer);
        relay->next = damaged;
        damaged = relay;
        buffer->cuda.relay = NULL;
    }
    relays_free(damaged);
    return status;
}

/* ---- Ending --------------------------------------------------------------------------------- */

void job_deliver_cuda(gpuq_job *job)
{
    if (job->result.status != GPUQ_OK)
        return;

    CudaResult enqueued = on_streams(job, false, enqueue_destination);
    CudaResult awaited = on_streams(job, false, await_stream);
    if (cuda_check(enqueued ?: awaited, "cannot write the job's CUDA memory") == GPUQ_OK)
        return;
    job->result.status = GPUQ_INTERRUPTED;
    free(job->message);
    job->message = strdup(gpuq_last_error());
}

void job_release_cuda(gpuq_job *job)
{
    Relay *sound = NULL, *damaged = NULL;

    for_each_buffer(buffer, job) {
        CudaEnds *ends = &buffer->cuda;
        Relay **list = job->result.status == GPUQ_OK ? &sound : &damaged;

        if (ends->relay) {
            ends->relay->next = *list;
            *list = ends->relay;
        }
        gpuq_free(ends->host);
        ends->relay = NULL;
        ends->host = NULL;
    }
    relays_free(damaged);
    relays_keep(job->client, sound);
}

bool job_lost_its_relays(const gpuq_job *job)
{
    bool has_relays = false;

    if (!job->uses_cuda || job->result.status != GPUQ_INTERRUPTED)
        return false;
    for_each_buffer(buffer, job) {
        bool writes_in_place = buffer->destination.block && !buffer->cuda.destination;

        if (buffer->resident || writes_in_place)
            return false;
        has_relays |= buffer->cuda.relay != NULL;
    }
    return has_relays;
}
