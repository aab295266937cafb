/* The part of NVML's binary interface that the daemon calls and the simulator provides. It is
 * declared here so that building needs no header of NVML's. */
#pragma once

#include <stdint.h>

enum {
    NVML_OK = 0,
    NVML_UNINITIALIZED = 1,
    NVML_NOT_SUPPORTED = 3,
    NVML_NOT_FOUND = 6,
    NVML_TOO_SMALL = 7,
    NVML_GPU_IS_LOST = 15,
    NVML_UNKNOWN = 999,
};

#define NVML_UNKNOWN_BYTES UINT64_MAX

typedef void *NvmlDevice;

typedef struct {
    uint64_t total_bytes, free_bytes, used_bytes;
} NvmlMemory;

typedef struct {
    unsigned gpu_percent, memory_percent;
} NvmlUtilization;

typedef struct {
    unsigned pid;
    uint64_t used_bytes;
    unsigned gpu_instance, compute_instance;
} NvmlProcess;

int nvmlInit_v2(void);
const char *nvmlErrorString(int result);
int nvmlDeviceGetHandleByUUID(const char *uuid, NvmlDevice *device);
int nvmlDeviceGetMemoryInfo(NvmlDevice device, NvmlMemory *memory);
int nvmlDeviceGetUtilizationRates(NvmlDevice device, NvmlUtilization *rates);
/* `count` is the room there is, and becomes the number of processes. */
int nvmlDeviceGetComputeRunningProcesses_v3(NvmlDevice device, unsigned *count,
                                            NvmlProcess *processes);
