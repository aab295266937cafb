/* Memory that is created apart from its addresses, and can pass between processes. */
#include "simulator/driver/ledger.h"
#include "simulator/driver/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    Object object;
    Holding holding;
    bool exportable;
} PhysicalMemory;

typedef struct {
    Object object;
    uint64_t size;
} Reservation;

static bool is_whole_pages(uint64_t size)
{
    return size > 0 && size % PAGE_BYTES == 0;
}

static bool is_valid(const CUmemAllocationProp *properties)
{
    return properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           device_at(&properties->location) >= 0 &&
           !(properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option G_GNUC_UNUSED)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_INIT);

    if (call.error)
        return call.error;
    if (!granularity || !is_valid(prop))
        return CUDA_ERROR_INVALID_VALUE;

    const char *claimed = g_getenv("GPUQ_SIM_GRANULARITY");
    *granularity = claimed ? g_ascii_strtoull(claimed, NULL, 10) : PAGE_BYTES;
    return CUDA_SUCCESS;
}

static void physical_clear(void *object)
{
    close(((PhysicalMemory *)object)->holding.fd);
    ledger_sweep();
}

static CUmemGenericAllocationHandle physical_new(const Call *call, Holding holding, bool exportable)
{
    PhysicalMemory *memory =
        object_new(call, KIND_PHYSICAL_MEMORY, NULL, sizeof *memory, physical_clear);

    memory->holding = holding;
    memory->exportable = exportable;
    return (uintptr_t)memory->object.handle;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);
    Holding holding;

    if (call.error)
        return call.error;
    if (!handle || !is_whole_pages(size) || !is_valid(prop) || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;

    int device = device_at(&prop->location);

    if (!ledger_create_holding(&holding, device, size, device_capacity(device)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = physical_new(&call, holding, prop->requestedHandleTypes != 0);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);

    if (call.error)
        return call.error;
    return object_destroy(KIND_PHYSICAL_MEMORY, (void *)handle, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);
    const PhysicalMemory *memory = object_find(KIND_PHYSICAL_MEMORY, (void *)handle);

    if (call.error)
        return call.error;
    if (!shareableHandle || !memory || !memory->exportable || flags != 0 ||
        handleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_INVALID_VALUE;

    int fd = fcntl(memory->holding.fd, F_DUPFD_CLOEXEC, 0);

    *(int *)shareableHandle = fd;
    return fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);
    Holding holding;

    if (call.error)
        return call.error;
    if (!handle || shHandleType != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        !ledger_read_holding(&holding, (intptr_t)osHandle))
        return CUDA_ERROR_INVALID_VALUE;
    holding.fd = fcntl(holding.fd, F_DUPFD_CLOEXEC, 0);
    if (holding.fd < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *handle = physical_new(&call, holding, true);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment,
                             CUdeviceptr addr G_GNUC_UNUSED, unsigned long long flags)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);

    if (call.error)
        return call.error;
    if (!ptr || !is_whole_pages(size) || alignment & (alignment - 1) || flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (MAX(size, alignment) > UINT64_C(1) << 47)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!(*ptr = space_reserve(size, alignment)))
        return CUDA_ERROR_OUT_OF_MEMORY;

    Reservation *made = object_new(&call, KIND_RESERVATION, (void *)*ptr, sizeof *made, NULL);

    made->size = size;
    return CUDA_SUCCESS;
}

static bool has_mapping(uint64_t start, uint64_t size)
{
    g_autoptr(GList) mappings = object_list(KIND_MAPPING);

    for (const GList *link = mappings; link; link = link->next)
        if (((const Allocation *)link->data)->region->base - start < size)
            return true;
    return false;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);
    Reservation *reservation = object_find(KIND_RESERVATION, (void *)ptr);

    if (call.error)
        return call.error;
    if (!reservation || reservation->size != size || has_mapping(ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    object_free(reservation);
    return CUDA_SUCCESS;
}

static bool is_reserved(uint64_t start, uint64_t size)
{
    g_autoptr(GList) reservations = object_list(KIND_RESERVATION);

    for (const GList *link = reservations; link; link = link->next) {
        const Reservation *reservation = link->data;
        uint64_t offset = start - (uintptr_t)reservation->object.handle;

        if (offset < reservation->size && size <= reservation->size - offset)
            return true;
    }
    return false;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);
    const PhysicalMemory *memory = object_find(KIND_PHYSICAL_MEMORY, (void *)handle);

    if (call.error)
        return call.error;
    if (!memory || flags != 0 || !is_whole_pages(ptr) || !is_reserved(ptr, size))
        return CUDA_ERROR_INVALID_VALUE;
    if (offset != 0 || size != memory->holding.size)
        return CUDA_ERROR_NOT_SUPPORTED;

    Region fields = {
        .base = ptr,
        .size = size,
        .bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory->holding.fd,
                      memory->holding.offset),
        .device = memory->holding.device,
        .release = region_unmap,
    };

    if (fields.bytes == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    fields.name = g_strdup("a mapped device buffer");

    Region *region = space_insert(&fields);

    if (!region) {
        region_unmap(&fields);
        g_free(fields.name);
        return CUDA_ERROR_INVALID_VALUE;
    }
    allocation_new(&call, KIND_MAPPING, region, allocation_remove);
    return CUDA_SUCCESS;
}

/* The mappings that cover the range exactly, or NULL. */
static GList *mappings_in(uint64_t start, uint64_t size)
{
    g_autoptr(GList) mappings = NULL;

    while (size > 0) {
        Allocation *mapping = object_find(KIND_MAPPING, (void *)start);

        if (!mapping || mapping->region->size > size)
            return NULL;
        mappings = g_list_prepend(mappings, mapping);
        start += mapping->region->size;
        size -= mapping->region->size;
    }
    return g_steal_pointer(&mappings);
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);

    if (call.error)
        return call.error;

    GList *mappings = mappings_in(ptr, size);

    if (!mappings)
        return CUDA_ERROR_INVALID_VALUE;
    g_list_free_full(mappings, object_free);
    ledger_sweep();
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_HEALTH);
    g_autoptr(GList) mappings = mappings_in(ptr, size);

    if (call.error)
        return call.error;
    if (!mappings || !desc || count == 0)
        return CUDA_ERROR_INVALID_VALUE;
    for (const GList *link = mappings; link; link = link->next) {
        Region *region = ((const Allocation *)link->data)->region;

        for (size_t i = 0; i < count; i++) {
            int device = device_at(&desc[i].location);

            if (device != region->device && (device < 0 || !devices_are_peers()))
                return CUDA_ERROR_INVALID_DEVICE;
            /* A mapping serves one GPU: the last to be given access. */
            region->is_remote |= device != region->device;
            region->device = device;
            region->readable = desc[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
            region->writable = desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        }
    }
    return CUDA_SUCCESS;
}
