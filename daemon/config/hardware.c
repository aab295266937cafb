#include "daemon/config/hardware.h"

#include "daemon/base/error.h"
#include "daemon/base/service.h"
#include "daemon/config/peers.h"
#include "daemon/device/driver.h"
#include "daemon/device/environment.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIMULATOR_FILE "libgpuq-sim.so"
#define SPLIT_ENVIRONMENT "GPUQ_TEST_SPLIT"
#define FIRST_RETRY_NS (100 * NS_PER_MS)
#define LONGEST_RETRY_NS (2 * NS_PER_S)
/* What a service manager is asked to allow for the next look, and the start that may follow. */
#define PROBE_ALLOWANCE_US (180 * G_USEC_PER_SEC)

static char *find_simulator(GError **error)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", error);

    if (!program)
        return NULL;

    g_autofree char *directory = g_path_get_dirname(program);
    g_autofree char *path =
        g_build_filename(directory, GPUQ_SIMULATOR_DIRECTORY, SIMULATOR_FILE, NULL);
    return g_canonicalize_filename(path, NULL);
}

static bool set_simulated_devices(const Config *config, GError **error)
{
    g_auto(GStrv) sizes = g_strsplit(config->simulate_memory ?: "1G", ",", -1);
    g_autoptr(GString) devices = g_string_new("");
    guint count = g_strv_length(sizes);

    for (uint64_t i = 0; i < config->simulate; i++) {
        uint64_t size_bytes;
        NumberError reason;

        if (!number_parse_size(g_strstrip(sizes[i % count]), 0, UINT64_MAX, &size_bytes, &reason))
            return fail_number(error, &reason);
        g_string_append_printf(devices, "%s%" PRIu64, i ? "," : "", size_bytes);
    }
    return g_setenv("GPUQ_SIM_DEVICES", devices->str, true);
}

/* Every process that loads the simulator shares the GPUs' memory through one file. */
static bool prepare_simulator(Hardware *hardware, const Config *config, GError **error)
{
    hardware->simulator_state = memfd_create("gpuqd-simulator", MFD_CLOEXEC);
    if (hardware->simulator_state < 0)
        return fail_errno(error, "cannot create the simulator's state");

    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", getpid(), hardware->simulator_state);
    g_setenv("GPUQ_SIM_STATE", path, false);
    hardware->library = find_simulator(error);
    return hardware->library && set_simulated_devices(config, error);
}

static bool select_devices(DeviceList *list, const char *names, GError **error)
{
    g_auto(GStrv) wanted = g_strsplit(names, ",", -1);
    DeviceList all = *list;
    GpuMask taken = 0;

    list->count = 0;
    for (char **name = wanted; *name; name++) {
        unsigned i = 0;

        while (i < all.count && !device_is_named(g_strstrip(*name), i, all.devices[i].uuid))
            i++;
        if (i == all.count)
            return fail(error, STATUS_INVALID,
                        "daemon.devices names \"%s\", which is none of the %u GPUs here", *name,
                        all.count);
        if (taken & gpu_bit(i))
            return fail(error, STATUS_INVALID, "daemon.devices names GPU %u twice", i);
        taken |= gpu_bit(i);
        list->devices[list->count++] = all.devices[i];
    }
    return true;
}

/* For tests of what takes several GPUs, on a machine with one. They keep its UUID. */
static bool split_first_device(DeviceList *list, GError **error)
{
    const char *text = g_getenv(SPLIT_ENVIRONMENT);
    uint64_t count = 0;
    NumberError reason;

    if (!text)
        return true;
    if (!number_parse_unsigned(text, 1, PROTOCOL_MAX_DEVICES, &count, &reason)) {
        fail_number(error, &reason);
        g_prefix_error(error, SPLIT_ENVIRONMENT ": ");
        return false;
    }
    g_message("presenting %s as %" PRIu64 " GPUs (" SPLIT_ENVIRONMENT ")", list->devices[0].uuid,
              count);
    for (list->count = 1; list->count < count; list->count++)
        list->devices[list->count] = list->devices[0];
    return true;
}

/* The cores that this process may run on, and that its container lets it keep busy. */
static unsigned usable_cores(void)
{
    g_autofree char *limit = NULL;
    unsigned cores = g_get_num_processors();
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        cores = CPU_COUNT(&allowed);
    if (g_file_get_contents("/sys/fs/cgroup/cpu.max", &limit, NULL, NULL)) {
        char *end;
        guint64 quota = g_ascii_strtoull(limit, &end, 10), period = g_ascii_strtoull(end, NULL, 10);

        if (quota > 0 && period > 0)
            cores = MIN(cores, quota / period);
    }
    return cores;
}

/* Spinning pays only if every thread that spins has a core: the loop, an executor for each GPU, and
 * at least a client's two. The workers come last, since the loop can stand in for them. */
static void plan_spinning(Hardware *hardware, const Config *config)
{
    ExecutorOptions *options = &hardware->executors;
    int gpus = (int)hardware->devices.count, spare = (int)usable_cores() - 1 - gpus;

    options->spin = config->spin == SPIN_ON || (config->spin == SPIN_AUTO && spare >= 2);
    /* A simulated GPU's own work takes about two cores. */
    spare -= options->simulated ? 2 * gpus : 0;
    options->workers_spin =
        options->spin && (config->spin == SPIN_ON || options->in_thread || spare - gpus >= 2);
    spare -= options->workers_spin ? gpus : 0;
    hardware->spare_cores = options->spin ? MAX(spare, 2) : 0;
}

/* A process whose cuInit has failed cannot try again, so each look is a child's. */
static bool await_devices(Hardware *hardware, int64_t limit_ns, GError **error)
{
    int64_t until_ns = clock_now_ns() + limit_ns;

    for (int64_t pause_ns = FIRST_RETRY_NS;; pause_ns = MIN(2 * pause_ns, LONGEST_RETRY_NS)) {
        if (devices_find(hardware->library, &hardware->devices, error))
            return true;
        if (clock_now_ns() >= until_ns)
            return false;
        if (pause_ns == FIRST_RETRY_NS)
            g_message("waiting for the driver (daemon.driver_wait): %s", (*error)->message);
        service_notify("STATUS=Waiting for the driver\nEXTEND_TIMEOUT_USEC=%d", PROBE_ALLOWANCE_US);
        g_clear_error(error);
        g_usleep(CLAMP(until_ns - clock_now_ns(), 0, pause_ns) / NS_PER_US);
    }
}

static bool find_devices(Hardware *hardware, const Config *config, GError **error)
{
    if (config->isolation == ISOLATION_PROCESS)
        return await_devices(hardware, config->driver_wait_ns, error);
    if ((config->driver_wait_ns && !await_devices(hardware, config->driver_wait_ns, error)) ||
        !devices_find_here(hardware->library, &hardware->devices, error))
        return false;
    /* No job is fenced then, so only residents need to be mapped. */
    for (unsigned i = 0; i < hardware->devices.count; i++) {
        if (hardware->devices.devices[i].obstacle == OBSTACLE_NO_MAPPING)
            hardware->devices.devices[i].obstacle = OBSTACLE_NONE;
    }
    return true;
}

bool hardware_find(Hardware *hardware, const Config *config, GError **error)
{
    bool in_thread = config->isolation == ISOLATION_THREAD;
    g_autoptr(GError) failure = NULL;
    g_autofree char *dropped = environment_drop_driver_variables();

    if (*dropped)
        g_message("these variables are kept from the driver: %s", dropped);
    *hardware = (Hardware){.simulator_state = -1};
    if (!config->simulate)
        hardware->library = g_strdup(DRIVER_LIBRARY);
    else if (!prepare_simulator(hardware, config, error))
        return false;
    /* A hardware queue for each stream, so that one job does not wait behind another's kernel. */
    g_setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", false);

    if (!find_devices(hardware, config, &failure))
        return fail(error, failure->code,
                    config->simulate
                        ? "the simulator did not start: %s"
                        : "no GPU can be used: %s. To run without one, use --simulate N.",
                    failure->message);
    if (config->devices && !select_devices(&hardware->devices, config->devices, error))
        return false;
    if (!split_first_device(&hardware->devices, error))
        return false;
    if (config->peer_copies == PEER_COPIES_AUTO && !in_thread)
        peers_find(&hardware->devices, hardware->library);
    hardware->executors = (ExecutorOptions){
        .library = hardware->library, .simulated = config->simulate > 0, .in_thread = in_thread};
    plan_spinning(hardware, config);
    return true;
}

void hardware_clear(Hardware *hardware)
{
    if (hardware->simulator_state >= 0)
        close(hardware->simulator_state);
    g_free(hardware->library);
}
