#include "client/lib/job/buffer.h"

#include <stdlib.h>
#include <string.h>

void buffer_clear(gpuq_buffer *buffer)
{
    gpuq_resident_free(buffer->resident);
    gpuq_resident_free(buffer->source_mirror);
    gpuq_resident_free(buffer->expected_mirror);
    free(buffer->label);
}

static gpuq_buffer *add_buffer(gpuq_job *job, BufferKind kind, size_t size_bytes)
{
    if (job_check_idle(job))
        return NULL;

    uint32_t index = job->buffers.count;
    if (index == RECORD_MAX_BUFFERS) {
        job_refuse(job, GPUQ_TOO_LARGE, "a job may have at most %d buffers", RECORD_MAX_BUFFERS);
        return NULL;
    }
    if (!array_reserve(&job->buffers, index + 1) ||
        !(job->buffers.items[index] = job->buffers.items[index] ?: malloc(sizeof(gpuq_buffer)))) {
        job_remember(job, error_no_memory());
        return NULL;
    }

    gpuq_buffer *buffer = job->buffers.items[job->buffers.count++];
    *buffer = (gpuq_buffer){.job = job, .index = index, .kind = kind, .size_bytes = size_bytes};
    return buffer;
}

static gpuq_status check_buffer(const gpuq_buffer *buffer, BufferKind kind, const char *function)
{
    if (!buffer)
        return error_set(GPUQ_INVALID, "the buffer is NULL");
    if (job_check_idle(buffer->job))
        return GPUQ_INVALID;
    if (buffer->kind != kind)
        return job_refuse(buffer->job, GPUQ_INVALID,
                          "%s does not apply to buffer %u, which is of another kind", function,
                          buffer->index);
    return GPUQ_OK;
}

static gpuq_status set_range(gpuq_buffer *buffer, HostRange *range, const void *host, size_t offset,
                             size_t size_bytes)
{
    if (!host && size_bytes > 0)
        return job_refuse(buffer->job, GPUQ_INVALID,
                          "buffer %u has %zu bytes to copy, but its %s is NULL", buffer->index,
                          size_bytes, range == &buffer->source ? "source" : "destination");
    *range = (HostRange){.host = (char *)host, .buffer_offset = offset, .size_bytes = size_bytes};
    return GPUQ_OK;
}

gpuq_status gpuq_buffer_rebind(gpuq_buffer *buffer, const void *source, void *destination,
                               size_t size_bytes)
{
    if (check_buffer(buffer, BUFFER_TEMPORARY, __func__))
        return GPUQ_INVALID;
    if ((source && !buffer->has_source) || (destination && !buffer->has_destination))
        return job_refuse(buffer->job, GPUQ_INVALID, "buffer %u was made without a %s",
                          buffer->index, source && !buffer->has_source ? "source" : "destination");
    if (size_bytes > RECORD_MAX_BUFFER_BYTES)
        return job_refuse(buffer->job, GPUQ_TOO_LARGE, "buffer %u has %zu bytes, more than any GPU",
                          buffer->index, size_bytes);
    buffer->size_bytes = size_bytes;
    buffer->cuda = (CudaEnds){0};
    return set_range(buffer, &buffer->source, source, 0, buffer->has_source ? size_bytes : 0)
               ?: set_range(buffer, &buffer->destination, destination, 0,
                            buffer->has_destination ? size_bytes : 0);
}

static gpuq_buffer *add_temporary(gpuq_job *job, bool has_source, const void *source,
                                  bool has_destination, void *destination, size_t size_bytes)
{
    gpuq_buffer *buffer = add_buffer(job, BUFFER_TEMPORARY, 0);

    if (!buffer)
        return NULL;
    buffer->has_source = has_source;
    buffer->has_destination = has_destination;
    return gpuq_buffer_rebind(buffer, source, destination, size_bytes) == GPUQ_OK ? buffer : NULL;
}

gpuq_buffer *gpuq_buffer_in(gpuq_job *job, const void *source, size_t size_bytes)
{
    return add_temporary(job, true, source, false, NULL, size_bytes);
}

gpuq_buffer *gpuq_buffer_out(gpuq_job *job, void *destination, size_t size_bytes)
{
    return add_temporary(job, false, NULL, true, destination, size_bytes);
}

gpuq_buffer *gpuq_buffer_inout(gpuq_job *job, const void *source, void *destination,
                               size_t size_bytes)
{
    return add_temporary(job, true, source, true, destination, size_bytes);
}

gpuq_buffer *gpuq_buffer_scratch(gpuq_job *job, size_t size_bytes)
{
    return add_temporary(job, false, NULL, false, NULL, size_bytes);
}

gpuq_status gpuq_buffer_cuda(gpuq_buffer *buffer, int source_device, int destination_device)
{
    if (check_buffer(buffer, BUFFER_TEMPORARY, __func__))
        return GPUQ_INVALID;

    gpuq_job *job = buffer->job;
    CudaEnds *ends = &buffer->cuda;
    bool has_source = source_device >= 0, has_destination = destination_device >= 0;
    if ((has_source && !buffer->has_source) || (has_destination && !buffer->has_destination))
        return job_refuse(job, GPUQ_INVALID, "buffer %u was made without that end", buffer->index);
    if (has_source && has_destination && source_device != destination_device)
        return job_refuse(job, GPUQ_INVALID, "buffer %u comes from CUDA device %d but goes to %d",
                          buffer->index, source_device, destination_device);
    if (ends->device)
        return job_refuse(job, GPUQ_INVALID, "buffer %u is in CUDA memory already", buffer->index);
    if (buffer->size_bytes == 0 || (!has_source && !has_destination))
        return GPUQ_OK;

    gpuq_status status =
        cuda_device(has_source ? source_device : destination_device, &ends->device);
    if (status != GPUQ_OK)
        return job_remember(job, status);
    ends->source = has_source ? (uintptr_t)buffer->source.host : 0;
    ends->destination = has_destination ? (uintptr_t)buffer->destination.host : 0;
    job->uses_cuda = true;
    return GPUQ_OK;
}

gpuq_buffer *gpuq_buffer_resident(gpuq_job *job, gpuq_resident *resident, gpuq_access access)
{
    if (job_check_idle(job))
        return NULL;
    if (resident && resident->client != job->client && !gpuq_is_connected(resident->client)) {
        job_refuse(job, GPUQ_INVALID, "the resident's connection has ended; make or open it again");
        return NULL;
    }
    if (!resident || resident->client != job->client) {
        job_refuse(job, GPUQ_INVALID, "the resident is %s",
                   resident ? "another connection's" : "NULL");
        return NULL;
    }
    /* Those who take the two for flags are right too. */
    if (access < GPUQ_READ || access > (GPUQ_READ | GPUQ_WRITE)) {
        job_refuse(job, GPUQ_INVALID, "access to a resident is GPUQ_READ or GPUQ_WRITE, not %d",
                   (int)access);
        return NULL;
    }

    gpuq_buffer *buffer = add_buffer(job, BUFFER_RESIDENT, resident->size_bytes);
    if (!buffer)
        return NULL;
    atomic_fetch_add(&resident->refs, 1);
    job->uses_cuda = true;
    buffer->resident = resident;
    buffer->access = access == GPUQ_READ ? ACCESS_READ : ACCESS_WRITE;
    return buffer;
}

/* The daemon checks the range, since a writer that it refuses must damage the resident. */
gpuq_status gpuq_buffer_upload(gpuq_buffer *resident, size_t offset, const void *source,
                               size_t size_bytes)
{
    return check_buffer(resident, BUFFER_RESIDENT, __func__)
               ?: set_range(resident, &resident->source, source, offset, size_bytes);
}

gpuq_status gpuq_buffer_download(gpuq_buffer *resident, size_t offset, void *destination,
                                 size_t size_bytes)
{
    return check_buffer(resident, BUFFER_RESIDENT, __func__)
               ?: set_range(resident, &resident->destination, destination, offset, size_bytes);
}

gpuq_buffer *gpuq_buffer_verdict(gpuq_job *job, gpuq_status status, const char *label)
{
    gpuq_buffer *buffer = add_buffer(job, BUFFER_VERDICT, sizeof(uint64_t));

    if (!buffer)
        return NULL;
    buffer->verdict = status;
    buffer->label = strndup(label ?: "verdict", RECORD_MAX_LABEL_BYTES + 1);
    return buffer->label || !job_remember(job, error_no_memory()) ? buffer : NULL;
}

size_t gpuq_buffer_size(const gpuq_buffer *buffer)
{
    return buffer ? buffer->size_bytes : 0;
}
