/* The CUDA driver in the client's process, which is loaded when it is first needed, and the devices
 * that the library has used. Both last as long as the process. Any thread calls it.
 *
 * The few types that it needs are declared here, so that the library builds without a toolkit. */
#pragma once

#include "client/lib/error.h"
#include "protocol/paths.h"

typedef int CudaResult;
typedef struct {
    int type, id;
} CudaLocation;
typedef struct {
    CudaLocation location;
    int flags;
} CudaAccess;

enum {
    CUDA_STREAM_NON_BLOCKING = 1,
    CUDA_HANDLE_IS_DESCRIPTOR = 1,
    CUDA_LOCATION_DEVICE = 1,
    CUDA_ACCESS_READ_WRITE = 3,
};

/* X(name without "cu", version suffix, parameters) */
/* clang-format off */
#define CUDA_FUNCTIONS(X) \
    X(Init, "", unsigned) \
    X(GetErrorName, "", CudaResult, const char **) \
    X(DeviceGetCount, "", int *) \
    X(DeviceGet, "", int *, int) \
    X(DeviceGetUuid, "_v2", uint8_t *, int) \
    X(DeviceTotalMem, "_v2", size_t *, int) \
    X(DevicePrimaryCtxRetain, "", void **, int) \
    X(CtxGetCurrent, "", void **) \
    X(CtxSetCurrent, "", void *) \
    X(CtxSynchronize, "", void) \
    X(StreamCreate, "", void **, unsigned) \
    X(StreamSynchronize, "", void *) \
    X(MemcpyDtoDAsync, "_v2", uint64_t, uint64_t, size_t, void *) \
    X(MemcpyDtoHAsync, "_v2", void *, uint64_t, size_t, void *) \
    X(MemcpyHtoDAsync, "_v2", uint64_t, const void *, size_t, void *) \
    X(MemsetD8Async, "", uint64_t, unsigned char, size_t, void *) \
    X(MemImportFromShareableHandle, "", uint64_t *, intptr_t, int) \
    X(MemRelease, "", uint64_t) \
    X(MemAddressReserve, "", uint64_t *, size_t, size_t, uint64_t, uint64_t) \
    X(MemAddressFree, "", uint64_t, size_t) \
    X(MemMap, "", uint64_t, size_t, size_t, uint64_t, uint64_t) \
    X(MemUnmap, "", uint64_t, size_t) \
    X(MemSetAccess, "", uint64_t, size_t, const CudaAccess *, size_t)
/* clang-format on */

typedef struct {
#define X(name, version, ...) CudaResult (*name)(__VA_ARGS__);
    CUDA_FUNCTIONS(X)
#undef X
} CudaDriver;

/* Filled by the time that a device has been found. */
extern CudaDriver cuda_driver;

typedef struct CudaDevice CudaDevice;
struct CudaDevice {
    CudaDevice *next;
    int ordinal;
    char uuid[UUID_TEXT_BYTES];
    size_t memory_bytes;
    void *context;
    /* Apart, so that a job's outputs never wait for the work that makes a later job's inputs. */
    void *input_stream, *output_stream;
    bool has_named_mappings; /* the process has mapped a named resident there */
};

gpuq_status cuda_device(int ordinal, const CudaDevice **device);
gpuq_status cuda_device_with_uuid(const char *uuid, const CudaDevice **device);
void cuda_device_note_named_mapping(const CudaDevice *device);
/* NULL unless a named resident has been mapped on it. It does not load the driver. */
const CudaDevice *cuda_device_with_named_mappings(const char *uuid);

/* Makes the device's context current, and returns the one to give to cuda_leave(). */
void *cuda_enter(const CudaDevice *device);
void cuda_leave(void *previous_context);
/* GPUQ_SYSTEM_ERROR, with "<what>: CUDA_ERROR_...", unless `result` is success. */
gpuq_status cuda_check(CudaResult result, const char *what);
/* Copies to the host on the input stream, and waits for that. */
gpuq_status cuda_read(const CudaDevice *device, void *to, uint64_t from, size_t size_bytes);
/* Waits for all the work in the device's context. */
gpuq_status cuda_finish(const CudaDevice *device);
