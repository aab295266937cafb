/* NVML: what all the processes that share GPUQ_SIM_STATE hold of each GPU. As on a real machine, it
 * needs no context and ignores CUDA_VISIBLE_DEVICES. A handle is a device's index plus one. */
#include "protocol/nvml.h"
#include "simulator/driver/call.h"
#include "simulator/driver/faults.h"
#include "simulator/driver/ledger.h"

static bool initialized;

static int index_of(NvmlDevice device)
{
    return GPOINTER_TO_INT(device) - 1;
}

static int begin(const char *name, NvmlDevice device)
{
    return initialized ? (int)faults_at_call(name, index_of(device), NULL) : NVML_UNINITIALIZED;
}

int nvmlInit_v2(void)
{
    int result = (int)faults_at_call(__func__, -1, NULL);

    initialized = result == NVML_OK && devices_read() && ledger_open();
    return result ?: initialized ? NVML_OK : NVML_UNKNOWN;
}

const char *nvmlErrorString(int result)
{
    switch (result) {
    case NVML_NOT_SUPPORTED:
        return "Not Supported";
    case NVML_NOT_FOUND:
        return "Not Found";
    case NVML_GPU_IS_LOST:
        return "GPU is lost";
    default:
        return "Unknown Error";
    }
}

int nvmlDeviceGetHandleByUUID(const char *uuid, NvmlDevice *device)
{
    int index = device_named(uuid);

    *device = GINT_TO_POINTER(index + 1);
    return begin(__func__, *device) ?: index < 0 ? NVML_NOT_FOUND : NVML_OK;
}

int nvmlDeviceGetMemoryInfo(NvmlDevice device, NvmlMemory *memory)
{
    int result = begin(__func__, device);

    if (result != NVML_OK)
        return result;
    memory->total_bytes = device_capacity(index_of(device));
    memory->used_bytes = ledger_used(index_of(device));
    memory->free_bytes = memory->total_bytes - memory->used_bytes;
    return NVML_OK;
}

int nvmlDeviceGetUtilizationRates(NvmlDevice device, NvmlUtilization *rates)
{
    g_auto(GStrv) claims = g_strsplit(g_getenv("GPUQ_SIM_UTILIZATION") ?: "", ",", -1);
    int result = begin(__func__, device);
    uint64_t percent;

    if (result != NVML_OK)
        return result;
    if (index_of(device) >= (int)g_strv_length(claims) ||
        !g_ascii_string_to_unsigned(claims[index_of(device)], 10, 0, 100, &percent, NULL))
        return NVML_NOT_SUPPORTED;
    *rates = (NvmlUtilization){.gpu_percent = percent};
    return NVML_OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(NvmlDevice device, unsigned *count,
                                            NvmlProcess *processes)
{
    int result = begin(__func__, device);
    unsigned room = *count;

    if (result != NVML_OK)
        return result;
    *count = ledger_list_processes(index_of(device), processes, room);
    return *count > room ? NVML_TOO_SMALL : NVML_OK;
}
