#include "client/lib/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

CudaDriver cuda_driver;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for these two */
static bool is_loaded;
static CudaDevice *devices;
static atomic_bool
    any_has_named_mappings; /* so that most programs need not take the lock for each job */

gpuq_status cuda_check(CudaResult result, const char *what)
{
    const char *name = NULL;

    if (result == 0)
        return GPUQ_OK;
    cuda_driver.GetErrorName(result, &name);
    return error_set(GPUQ_SYSTEM_ERROR, "%s: %s (%d)", what, name ?: "CUDA error", result);
}

static gpuq_status load(void)
{
    static const struct {
        const char *symbol;
        void *slot;
    } functions[] = {
#define X(name, version, ...) {"cu" #name version, &cuda_driver.name},
        CUDA_FUNCTIONS(X)
#undef X
    };

    if (is_loaded)
        return GPUQ_OK;

    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(GPUQ_SYSTEM_ERROR, "CUDA memory needs the NVIDIA driver: %s", dlerror());
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *function = dlsym(library, functions[i].symbol);

        if (!function)
            return error_set(GPUQ_SYSTEM_ERROR, "the NVIDIA driver is too old to have %s",
                             functions[i].symbol);
        memcpy(functions[i].slot, &function, sizeof function);
    }

    gpuq_status status = cuda_check(cuda_driver.Init(0), "cannot start CUDA in this process");
    is_loaded = status == GPUQ_OK;
    return status;
}

static CudaResult read_uuid(int ordinal, char text[UUID_TEXT_BYTES])
{
    uint8_t bytes[16] = {0};
    int handle = 0;
    CudaResult result =
        cuda_driver.DeviceGet(&handle, ordinal) ?: cuda_driver.DeviceGetUuid(bytes, handle);

    device_format_uuid(bytes, text);
    return result;
}

static CudaResult open_device(CudaDevice *device)
{
    int handle = 0;
    CudaResult result = cuda_driver.DeviceGet(&handle, device->ordinal);

    result = result ?: read_uuid(device->ordinal, device->uuid);
    result = result ?: cuda_driver.DeviceTotalMem(&device->memory_bytes, handle);
    result = result ?: cuda_driver.DevicePrimaryCtxRetain(&device->context, handle);
    if (result != 0)
        return result;

    void *previous = cuda_enter(device);
    result = cuda_driver.StreamCreate(&device->input_stream, CUDA_STREAM_NON_BLOCKING);
    result = result ?: cuda_driver.StreamCreate(&device->output_stream, CUDA_STREAM_NON_BLOCKING);
    cuda_leave(previous);
    return result;
}

static gpuq_status find_device(int ordinal, const CudaDevice **result)
{
    for (*result = devices; *result; *result = (*result)->next) {
        if ((*result)->ordinal == ordinal)
            return GPUQ_OK;
    }

    CudaDevice *device = malloc(sizeof *device);
    if (!device)
        return error_no_memory();
    *device = (CudaDevice){.next = devices, .ordinal = ordinal};

    gpuq_status status = cuda_check(open_device(device), "cannot use the CUDA device");
    if (status == GPUQ_OK)
        *result = devices = device;
    else
        free(device);
    return status;
}

static gpuq_status find_uuid(const char *uuid, const CudaDevice **device)
{
    char found[UUID_TEXT_BYTES];
    int count = 0;

    cuda_driver.DeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        if (read_uuid(ordinal, found) == 0 && strcmp(found, uuid) == 0)
            return find_device(ordinal, device);
    }
    return error_set(GPUQ_INVALID,
                     "this process cannot see %s, where the resident is; the daemon may be "
                     "simulating it, or CUDA_VISIBLE_DEVICES may hide it",
                     uuid);
}

gpuq_status cuda_device(int ordinal, const CudaDevice **device)
{
    pthread_mutex_lock(&lock);

    gpuq_status status = load() ?: find_device(ordinal, device);
    pthread_mutex_unlock(&lock);
    return status;
}

gpuq_status cuda_device_with_uuid(const char *uuid, const CudaDevice **device)
{
    pthread_mutex_lock(&lock);

    gpuq_status status = load() ?: find_uuid(uuid, device);
    pthread_mutex_unlock(&lock);
    return status;
}

void cuda_device_note_named_mapping(const CudaDevice *device)
{
    pthread_mutex_lock(&lock);
    ((CudaDevice *)device)->has_named_mappings = true;
    any_has_named_mappings = true;
    pthread_mutex_unlock(&lock);
}

const CudaDevice *cuda_device_with_named_mappings(const char *uuid)
{
    if (!any_has_named_mappings)
        return NULL;
    pthread_mutex_lock(&lock);

    const CudaDevice *device = devices;
    while (device && !(device->has_named_mappings && strcmp(device->uuid, uuid) == 0))
        device = device->next;
    pthread_mutex_unlock(&lock);
    return device;
}

void *cuda_enter(const CudaDevice *device)
{
    void *previous = NULL;

    cuda_driver.CtxGetCurrent(&previous);
    cuda_driver.CtxSetCurrent(device->context);
    return previous;
}

void cuda_leave(void *previous_context)
{
    cuda_driver.CtxSetCurrent(previous_context);
}

gpuq_status cuda_finish(const CudaDevice *device)
{
    void *previous = cuda_enter(device);
    CudaResult result = cuda_driver.CtxSynchronize();

    cuda_leave(previous);
    return cuda_check(result, "this process's own CUDA work failed");
}

gpuq_status gpuq_cuda_stream(int ordinal, void **stream)
{
    const CudaDevice *device = NULL;

    if (!stream)
        return error_set(GPUQ_INVALID, "there is nowhere to return the stream");

    gpuq_status status = cuda_device(ordinal, &device);
    *stream = status == GPUQ_OK ? device->input_stream : NULL;
    return status;
}

const char *gpuq_cuda_uuid(int ordinal)
{
    const CudaDevice *device = NULL;

    return cuda_device(ordinal, &device) == GPUQ_OK ? device->uuid : NULL;
}

gpuq_status cuda_read(const CudaDevice *device, void *to, uint64_t from, size_t size_bytes)
{
    if (size_bytes == 0)
        return GPUQ_OK;

    void *previous = cuda_enter(device), *stream = device->input_stream;
    CudaResult result = cuda_driver.MemcpyDtoHAsync(to, from, size_bytes, stream)
                            ?: cuda_driver.StreamSynchronize(stream);
    cuda_leave(previous);
    return cuda_check(result, "cannot read CUDA memory");
}

gpuq_status gpuq_cuda_read(void *destination, int ordinal, const void *source, size_t size_bytes)
{
    const CudaDevice *device = NULL;

    return cuda_device(ordinal, &device)
               ?: cuda_read(device, destination, (uintptr_t)source, size_bytes);
}
