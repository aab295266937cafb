/* Initialisation, and what the devices say about themselves. */
#include "simulator/driver/call.h"
#include "simulator/driver/faults.h"
#include "simulator/driver/image.h"
#include "simulator/driver/ledger.h"
#include "simulator/machine/dump.h"

#include <stdio.h>
#include <string.h>

#define UUID_FORMAT "GPU-51a0%04x-0000-4000-8000-000000000000"

static uint64_t capacities[MAX_DEVICES];
static int device_count;
static int visible[MAX_DEVICES];
static int visible_count;

/* clang-format off */
#define ATTRIBUTE(name, value) [CU_DEVICE_ATTRIBUTE_##name] = (value)
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    ATTRIBUTE(MULTIPROCESSOR_COUNT, MULTIPROCESSORS),
    ATTRIBUTE(WARP_SIZE, WARP_SIZE),
    ATTRIBUTE(CLOCK_RATE, CLOCK_KHZ),
    ATTRIBUTE(MEMORY_CLOCK_RATE, CLOCK_KHZ),
    ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH, 64),
    ATTRIBUTE(L2_CACHE_SIZE, 1 << 20),
    ATTRIBUTE(MAX_THREADS_PER_BLOCK, MAX_BLOCK_THREADS),
    ATTRIBUTE(MAX_BLOCK_DIM_X, MAX_BLOCK_THREADS),
    ATTRIBUTE(MAX_BLOCK_DIM_Y, MAX_BLOCK_THREADS),
    ATTRIBUTE(MAX_BLOCK_DIM_Z, MAX_BLOCK_DEPTH),
    ATTRIBUTE(MAX_GRID_DIM_X, INT32_MAX),
    ATTRIBUTE(MAX_GRID_DIM_Y, MAX_GRID_HEIGHT),
    ATTRIBUTE(MAX_GRID_DIM_Z, MAX_GRID_HEIGHT),
    ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, THREADS_PER_MULTIPROCESSOR),
    ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR, BLOCKS_PER_MULTIPROCESSOR),
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, 65536),
    ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536),
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, MAX_STATIC_SHARED_BYTES),
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MAX_SHARED_BYTES),
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, SHARED_BYTES_PER_MULTIPROCESSOR),
    ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK, SHARED_BASE),
    ATTRIBUTE(TOTAL_CONSTANT_MEMORY, MAX_CONSTANT_BYTES),
    ATTRIBUTE(MAX_PITCH, INT32_MAX),
    ATTRIBUTE(ASYNC_ENGINE_COUNT, 2),
    ATTRIBUTE(CONCURRENT_KERNELS, true),
    ATTRIBUTE(UNIFIED_ADDRESSING, true),
    ATTRIBUTE(CAN_MAP_HOST_MEMORY, true),
    ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, true),
    ATTRIBUTE(HOST_REGISTER_SUPPORTED, true),
    ATTRIBUTE(READ_ONLY_HOST_REGISTER_SUPPORTED, true),
    ATTRIBUTE(COOPERATIVE_LAUNCH, true),
    ATTRIBUTE(CLUSTER_LAUNCH, true),
    ATTRIBUTE(TENSOR_MAP_ACCESS_SUPPORTED, true),
    ATTRIBUTE(MEMORY_POOLS_SUPPORTED, true),
    ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, true),
    ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, true),
};
/* clang-format on */

bool devices_read(void)
{
    const char *text = g_getenv("GPUQ_SIM_DEVICES");
    g_auto(GStrv) sizes = g_strsplit(text ? text : "", ",", -1);

    device_count = 0;
    for (char **size = sizes; *size; size++) {
        if (device_count == MAX_DEVICES ||
            !g_ascii_string_to_unsigned(*size, 10, 1, UINT64_C(1) << 44,
                                        &capacities[device_count++], NULL)) {
            fprintf(stderr, "simulated GPU: GPUQ_SIM_DEVICES must list up to %d sizes in bytes\n",
                    MAX_DEVICES);
            return false;
        }
    }
    return true;
}

unsigned device_architecture(int device)
{
    g_auto(GStrv) sms = g_strsplit(g_getenv("GPUQ_SIM_ARCHITECTURES") ?: "", ",", -1);
    uint64_t sm = SIM_ARCHITECTURE;

    if (device < (int)g_strv_length(sms))
        g_ascii_string_to_unsigned(sms[device], 10, 10, SIM_ARCHITECTURE, &sm, NULL);
    return sm;
}

int device_attribute(CUdevice_attribute attribute)
{
    g_auto(GStrv) changes = g_strsplit(g_getenv("GPUQ_SIM_ATTRIBUTES") ?: "", ",", -1);
    g_autofree char *prefix = g_strdup_printf("%d=", attribute);

    for (char **change = changes; *change; change++) {
        if (g_str_has_prefix(*change, prefix))
            return (int)g_ascii_strtoll(*change + strlen(prefix), NULL, 10);
    }
    return attributes[attribute];
}

int device_named(const char *name)
{
    int64_t found = -1;

    if (g_ascii_string_to_signed(name, 10, 0, MAX_DEVICES, &found, NULL))
        return found < device_count ? found : -1;
    for (int device = 0; device < device_count && g_str_has_prefix(name, "GPU-"); device++) {
        g_autofree char *uuid = g_strdup_printf(UUID_FORMAT, device);

        if (g_ascii_strncasecmp(uuid, name, strlen(name)) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = device;
    }
    return found;
}

/* The list ends at the first name that is not a device's. */
static CUresult select_visible(void)
{
    const char *text = g_getenv("CUDA_VISIBLE_DEVICES");
    g_auto(GStrv) names = g_strsplit(text ? text : "", ",", -1);
    uint64_t taken = 0;

    for (; !text && visible_count < device_count; visible_count++)
        visible[visible_count] = visible_count;
    for (char **name = names; *name; name++) {
        int device = device_named(g_strstrip(*name));

        if (device < 0)
            break;
        if (taken >> device & 1)
            return CUDA_ERROR_INVALID_DEVICE;
        taken |= UINT64_C(1) << device;
        visible[visible_count++] = device;
    }
    return visible_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuInit(unsigned Flags)
{
    static CUresult outcome = CUDA_ERROR_NOT_INITIALIZED;
    g_auto(Call) call = call_begin(__func__, NEEDS_NOTHING);

    if (call.error)
        return call.error;
    if (Flags != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (outcome == CUDA_ERROR_NOT_INITIALIZED)
        dump_start();
    if (outcome == CUDA_ERROR_NOT_INITIALIZED)
        outcome = !devices_read() || !faults_load() ? CUDA_ERROR_INVALID_VALUE
                  : !ledger_open()                  ? CUDA_ERROR_OPERATING_SYSTEM
                                                    : select_visible();
    if (outcome == CUDA_SUCCESS)
        call_set_initialized();
    return outcome;
}

int device_index(CUdevice ordinal)
{
    return ordinal >= 0 && ordinal < visible_count ? visible[ordinal] : -1;
}

int device_at(const CUmemLocation *location)
{
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? device_index(location->id) : -1;
}

uint64_t device_capacity(int device)
{
    return capacities[device];
}

static CUresult check_query(const char *name, CUdevice ordinal, const void *answer)
{
    g_auto(Call) call = call_begin(name, NEEDS_INIT);

    if (call.error)
        return call.error;
    if (!answer)
        return CUDA_ERROR_INVALID_VALUE;
    return device_index(ordinal) < 0 ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    g_auto(Call) call = call_begin(__func__, NEEDS_NOTHING);

    if (!call.error)
        *driverVersion = (int)image_driver_version();
    return call.error;
}

CUresult cuDeviceGetCount(int *count)
{
    CUresult error = check_query(__func__, 0, count);

    if (!error)
        *count = visible_count;
    return error;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    CUresult error = check_query(__func__, ordinal, device);

    if (!error)
        *device = ordinal;
    return error;
}

bool devices_are_peers(void)
{
    return g_strcmp0(g_getenv("GPUQ_SIM_PEERS"), "1") == 0;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    CUresult error = check_query(__func__, dev, canAccessPeer);

    if (!error && device_index(peerDev) < 0)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!error)
        *canAccessPeer = dev != peerDev && devices_are_peers();
    return error;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    CUresult error = check_query(__func__, dev, len > 0 ? name : NULL);

    if (!error)
        g_strlcpy(name, "Simulated GPU", len);
    return error;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    CUresult error = check_query(__func__, dev, uuid);

    if (!error)
        *uuid = (CUuuid){{0x51, (char)0xa0, 0, device_index(dev), 0, 0, 0x40, 0, (char)0x80}};
    return error;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    bool known = attrib > 0 && attrib < CU_DEVICE_ATTRIBUTE_MAX;
    CUresult error = check_query(__func__, dev, known ? pi : NULL);

    if (error)
        return error;
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        *pi = device_index(dev);
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *pi = (int)device_architecture(device_index(dev)) / 10;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *pi = (int)device_architecture(device_index(dev)) % 10;
        break;
    default:
        *pi = device_attribute(attrib);
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice dev)
{
    CUresult error = check_query(__func__, dev, bytes);

    if (!error)
        *bytes = capacities[device_index(dev)];
    return error;
}
