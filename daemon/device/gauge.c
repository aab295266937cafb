#include "daemon/device/gauge.h"

#include "daemon/base/child.h"
#include "protocol/nvml.h"
#include "protocol/shm.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#define FUNCTIONS(X)                 \
    X(nvmlInit_v2)                   \
    X(nvmlErrorString)               \
    X(nvmlDeviceGetHandleByUUID)     \
    X(nvmlDeviceGetMemoryInfo)       \
    X(nvmlDeviceGetUtilizationRates) \
    X(nvmlDeviceGetComputeRunningProcesses_v3)

static struct {
#define X(name) typeof(name) *(name);
    FUNCTIONS(X)
#undef X
} nvml;

/* Returns why it cannot be used, or NULL. */
static char *open_nvml(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);

#define X(name) &&(*(void **)&nvml.name = dlsym(library, #name))
    if (!(library FUNCTIONS(X)))
        return g_strdup_printf("cannot load NVML: %s", dlerror());
#undef X

    int result = nvml.nvmlInit_v2();
    return result ? g_strdup_printf("nvmlInit: %s", nvml.nvmlErrorString(result)) : NULL;
}

/* CUDA gives a MIG instance's UUID as it does a GPU's, and NVML knows it by another prefix. */
static int find_device(const char *uuid, NvmlDevice *device)
{
    g_autofree char *instance = g_strconcat("MIG-", uuid + strlen("GPU-"), NULL);
    int result = nvml.nvmlDeviceGetHandleByUUID(uuid, device);

    return result && nvml.nvmlDeviceGetHandleByUUID(instance, device) ? result : NVML_OK;
}

static void read_processes(NvmlDevice device, GaugeReading *reading)
{
    NvmlProcess processes[GAUGE_MAX_PROCESSES];
    unsigned count = G_N_ELEMENTS(processes);

    if (nvml.nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes) != NVML_OK)
        count = 0;
    reading->process_count = 0;
    for (unsigned i = 0; i < count; i++) {
        if (processes[i].used_bytes == NVML_UNKNOWN_BYTES)
            continue;
        reading->processes[reading->process_count].pid = processes[i].pid;
        reading->processes[reading->process_count++].used_bytes = processes[i].used_bytes;
    }
}

static int read_gpu(GaugeReading *reading)
{
    NvmlUtilization rates;
    NvmlMemory memory;
    NvmlDevice device;
    int result = find_device(reading->uuid, &device);

    result = result ?: nvml.nvmlDeviceGetMemoryInfo(device, &memory);
    if (result != NVML_OK)
        return result;
    reading->is_known = true;
    reading->free_bytes = memory.free_bytes;
    reading->busy_percent = -1;
    if (nvml.nvmlDeviceGetUtilizationRates(device, &rates) == NVML_OK)
        reading->busy_percent = (int)rates.gpu_percent;
    read_processes(device, reading);
    return NVML_OK;
}

static void fill_in(GaugeSheet *sheet, const char *failure)
{
    g_strlcpy(sheet->failure, failure ?: "", sizeof sheet->failure);
    for (unsigned i = 0; i < PROTOCOL_MAX_DEVICES && !failure; i++) {
        int result = sheet->gpus[i].uuid[0] ? read_gpu(&sheet->gpus[i]) : NVML_OK;

        if (result != NVML_OK)
            g_snprintf(sheet->failure, sizeof sheet->failure, "NVML cannot read GPU %u: %s", i,
                       nvml.nvmlErrorString(result));
    }
}

int gauge_child_main(char **arguments)
{
    GaugeSheet *sheet = shm_map(CHILD_FIRST_FD + 1, sizeof *sheet);
    g_autofree char *failure = open_nvml(arguments[0]);
    char byte;

    while (sheet && recv(CHILD_FIRST_FD, &byte, 1, 0) == 1) {
        fill_in(sheet, failure);
        send(CHILD_FIRST_FD, &byte, 1, MSG_NOSIGNAL);
    }
    return 0;
}
