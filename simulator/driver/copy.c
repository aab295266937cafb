/* Copies and fills. Pinned memory is read and written when the stream gets there. Pageable memory
 * is read at once, and a copy into it waits for the stream, as in the driver. */
#include "simulator/driver/faults.h"
#include "simulator/driver/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* One end of a copy: pageable memory if `bytes` is set, else an address in the device's space. */
typedef struct {
    uint64_t address;
    uint8_t *bytes;
} End;

typedef struct {
    Operation operation;
    int device;
    End to, from;
    uint64_t size;
    int fill; /* The byte to store, or -1 to copy. */
    uint8_t *staged;
} Copy;

/* A range may span mappings that touch, but not two host buffers. */
static bool is_accessible(uint64_t address, uint64_t size, bool for_writing)
{
    for (;;) {
        g_autoptr(Region) region = space_find(address);

        if (!region || !(for_writing ? region->writable : region->readable))
            return false;

        uint64_t available = region->base + region->size - address;

        if (size <= available || region->device < 0)
            return size <= available;
        address += available;
        size -= available;
    }
}

/* The bytes at an offset into one end. Shortens `size` to what lies there in one piece. */
static uint8_t *locate(End end, uint64_t offset, uint64_t *size, Region **region)
{
    if (end.bytes)
        return end.bytes + offset;
    if (!(*region = space_find(end.address + offset))) {
        fprintf(stderr, "simulated GPU: the memory at 0x%" PRIx64 " was freed before a copy ran\n",
                end.address + offset);
        return NULL;
    }
    offset += end.address - (*region)->base;
    *size = MIN(*size, (*region)->size - offset);
    return (*region)->bytes + offset;
}

static CUresult copy_run(Operation *operation, GString *output G_GNUC_UNUSED)
{
    const Copy *copy = (const Copy *)operation;

    faults_delay_copy(copy->device);
    for (uint64_t done = 0, size; done < copy->size; done += size) {
        g_autoptr(Region) to_region = NULL;
        g_autoptr(Region) from_region = NULL;

        size = copy->size - done;

        uint8_t *to = locate(copy->to, done, &size, &to_region);
        uint8_t *from = copy->fill < 0 ? locate(copy->from, done, &size, &from_region) : to;

        if (!to || !from)
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        if (from_region && from_region->is_remote && faults_garble_peer_copy(copy->device))
            memset(to, JUNK_BYTE, size);
        else if (copy->fill < 0)
            memmove(to, from, size);
        else
            memset(to, copy->fill, size);
    }
    return CUDA_SUCCESS;
}

static void copy_finish(Operation *operation)
{
    g_free(((Copy *)operation)->staged);
}

static CUresult submit(const char *name, Copy copy, CUstream handle)
{
    g_auto(Call) call = call_begin(name, NEEDS_CONTEXT);
    Stream *stream = stream_find(&call, handle);

    if (!stream || copy.size == 0)
        return call.error;
    if ((!copy.to.bytes && !is_accessible(copy.to.address, copy.size, true)) ||
        (copy.fill < 0 && !copy.from.bytes && !is_accessible(copy.from.address, copy.size, false)))
        return CUDA_ERROR_INVALID_VALUE;
    if (copy.from.bytes) {
        if (!(copy.staged = g_try_malloc(copy.size)))
            return CUDA_ERROR_OUT_OF_MEMORY;
        copy.from.bytes = memcpy(copy.staged, copy.from.bytes, copy.size);
    }
    copy.operation = (Operation){.run = copy_run, .finish = copy_finish};
    copy.device = call.context->device;
    stream_enqueue(stream, g_memdup2(&copy, sizeof copy));
    return copy.to.bytes ? stream_wait(stream) : CUDA_SUCCESS;
}

static End host_end(const void *pointer)
{
    g_autoptr(Region) region = space_find((uintptr_t)pointer);

    return region ? (End){.address = (uintptr_t)pointer} : (End){.bytes = (uint8_t *)pointer};
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                              CUstream hStream)
{
    Copy copy = {.to.address = dstDevice, .from = host_end(srcHost), .size = ByteCount, .fill = -1};

    return submit(__func__, copy, hStream);
}

CUresult cuMemcpyDtoHAsync_v2(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                              CUstream hStream)
{
    Copy copy = {.to = host_end(dstHost), .from.address = srcDevice, .size = ByteCount, .fill = -1};

    return submit(__func__, copy, hStream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                              CUstream hStream)
{
    Copy copy = {.to.address = dstDevice, .from.address = srcDevice, .size = ByteCount, .fill = -1};

    return submit(__func__, copy, hStream);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    return submit(__func__, (Copy){.to.address = dstDevice, .size = N, .fill = uc}, hStream);
}
