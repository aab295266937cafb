#include "daemon/device/devices.h"

#include "daemon/base/child.h"
#include "daemon/base/error.h"
#include "daemon/device/driver.h"
#include "protocol/shm.h"
#include "protocol/versions.h"

#include <poll.h>
#include <unistd.h>

#define VISIBLE_ENVIRONMENT "CUDA_VISIBLE_DEVICES"
#define PROBE_LIMIT_MS 120000

/* What the child leaves in shared memory. */
typedef struct {
    DeviceList list;
    char failure[512];
} Findings;

static bool read_uuid(CUdevice handle, char *text, GError **error)
{
    CUuuid uuid;

    if (!driver_check(cu.DeviceGetUuid(&uuid, handle), "cuDeviceGetUuid", error))
        return false;
    device_format_uuid(uuid.bytes, text);
    return true;
}

/* Zero if the driver does not say. */
static size_t read_granularity(int ordinal)
{
    CUmemAllocationProp memory = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}};
    size_t size_bytes = 0;

    cu.MemGetAllocationGranularity(&size_bytes, &memory, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return size_bytes;
}

static Obstacle find_obstacle(const Device *device, bool can_map)
{
    if (device->sm < OLDEST_SM)
        return OBSTACLE_TOO_OLD;
    if (!can_map)
        return OBSTACLE_NO_MAPPING;

    size_t grain_bytes = read_granularity(device->ordinal);
    return grain_bytes && DEVICE_GRAIN_BYTES % grain_bytes ? OBSTACLE_COARSE_MAPPING
                                                           : OBSTACLE_NONE;
}

static bool describe(int ordinal, Device *device, GError **error)
{
    int major = 0, minor = 0, multiprocessors = 0, threads = 0, can_map = 0;
    int domain = 0, bus = 0, slot = 0;
    const struct {
        CUdevice_attribute name;
        int *value;
    } attributes[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, &threads},
        {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &can_map},
        {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, &domain},
        {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, &bus},
        {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, &slot},
    };
    CUdevice handle = 0;
    size_t memory_bytes = 0;
    CUresult result = cu.DeviceGet(&handle, ordinal);

    result = result ?: cu.DeviceGetName(device->name, sizeof device->name, handle);
    result = result ?: cu.DeviceTotalMem(&memory_bytes, handle);
    for (size_t i = 0; i < G_N_ELEMENTS(attributes) && result == CUDA_SUCCESS; i++)
        result = cu.DeviceGetAttribute(attributes[i].value, attributes[i].name, handle);
    if (!driver_check(result, "cannot query a GPU", error))
        return false;
    g_snprintf(device->pci_address, sizeof device->pci_address, "%04x:%02x:%02x.0", domain, bus,
               slot);
    device->multiprocessors = multiprocessors;
    device->ordinal = ordinal;
    device->threads = multiprocessors * threads;
    device->sm = 10 * major + minor;
    device->memory_bytes = memory_bytes;
    device->obstacle = find_obstacle(device, can_map);
    return read_uuid(handle, device->uuid, error);
}

static GpuMask find_reachable(int ordinal, int count)
{
    GpuMask ordinals = 0;
    CUdevice own, other;

    for (int i = 0; i < count; i++) {
        int can_access = 0;

        if (i != ordinal && !cu.DeviceGet(&own, ordinal) && !cu.DeviceGet(&other, i) &&
            !cu.DeviceCanAccessPeer(&can_access, own, other) && can_access)
            ordinals |= gpu_bit(i);
    }
    return ordinals;
}

bool devices_find_here(const char *library, DeviceList *list, GError **error)
{
    int count = 0, version = 0;

    if (!driver_open(library, error) ||
        !driver_check(cu.DriverGetVersion(&version), "cuDriverGetVersion", error) ||
        !driver_check(cu.DeviceGetCount(&count), "cuDeviceGetCount", error))
        return false;
    list->driver_version = version;
    list->count = MIN(count, PROTOCOL_MAX_DEVICES);
    for (unsigned i = 0; i < list->count; i++) {
        if (!describe((int)i, &list->devices[i], error))
            return false;
        list->devices[i].reachable_ordinals = find_reachable((int)i, (int)list->count);
    }
    return count > 0 || fail(error, STATUS_BUSY, "the CUDA driver reports no GPU");
}

int devices_child_main(char **arguments)
{
    g_autoptr(GError) error = NULL;
    Findings findings = {0};

    if (!devices_find_here(arguments[0], &findings.list, &error))
        g_strlcpy(findings.failure, error->message, sizeof findings.failure);
    return shm_write(CHILD_FIRST_FD, &findings, sizeof findings, 0) ? 0 : 1;
}

static bool run_child(const char *library, int fd, GError **error)
{
    const char *arguments[] = {"probe", library, NULL};
    ChildSpec spec = {.arguments = arguments, .fds = &fd, .fd_count = 1, .output_fd = -1};
    Child child;

    if (!child_start(&child, &spec, error))
        return false;
    if (poll(&(struct pollfd){.fd = child.pidfd, .events = POLLIN}, 1, PROBE_LIMIT_MS) == 0)
        child_kill(&child);

    g_autofree char *ending = child_reap(&child);
    return !ending || fail(error, STATUS_BUSY, "the process that looks for GPUs %s", ending);
}

bool devices_find(const char *library, DeviceList *list, GError **error)
{
    Findings findings = {.failure = "the list of GPUs cannot be read"};
    int fd = shm_create("gpuqd-devices", sizeof findings);

    if (fd < 0)
        return fail_errno(error, "cannot create shared memory");

    bool ran = run_child(library, fd, error);
    shm_read(fd, &findings, sizeof findings, 0);
    close(fd);
    *list = findings.list;
    return ran && (!findings.failure[0] || fail(error, STATUS_BUSY, "%s", findings.failure));
}

bool devices_locate(const char *uuid, int *ordinal, GError **error)
{
    int count = 0;

    if (!driver_check(cu.DeviceGetCount(&count), "cuDeviceGetCount", error))
        return false;
    for (*ordinal = 0; *ordinal < count; ++*ordinal) {
        char found[UUID_TEXT_BYTES];
        CUdevice handle;

        if (!driver_check(cu.DeviceGet(&handle, *ordinal), "cuDeviceGet", error) ||
            !read_uuid(handle, found, error))
            return false;
        if (g_str_equal(found, uuid))
            return true;
    }
    return fail(error, STATUS_BUSY, "the driver no longer shows %s", uuid);
}

char **devices_environment(const Device *device)
{
    const char *visible = g_getenv(VISIBLE_ENVIRONMENT);
    g_auto(GStrv) entries = g_strsplit(visible ? visible : "", ",", -1);
    g_autofree char *ordinal = g_strdup_printf("%d", device->ordinal);
    /* The user's own entry is kept, since a MIG instance is known to the driver by no other name.
     */
    const char *entry =
        device->ordinal < (int)g_strv_length(entries) ? entries[device->ordinal] : ordinal;

    return g_environ_setenv(g_get_environ(), VISIBLE_ENVIRONMENT, entry, true);
}
