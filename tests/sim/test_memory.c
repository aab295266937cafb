/* Devices, their finite memory, and how processes share it. */
#include "tests/sim/fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define FREE_AT_START (56 * MIB) /* 64 MiB, less a context. */

static const CUmemAllocationProp exportable = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
};

static int channel[2];

static void test_visible_devices_are_filtered_and_renumbered(void)
{
    CUuuid uuid;
    size_t bytes;
    int count;

    g_setenv("GPUQ_SIM_DEVICES", "100,200,300,400", true);
    g_setenv("CUDA_VISIBLE_DEVICES", "GPU-51a00003,1,9,0", true);
    assert_cu(sim.cu.DeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
    assert_ok(sim.cu.Init(0));
    assert_ok(sim.cu.DeviceGetCount(&count));
    g_assert_cmpint(count, ==, 2);
    assert_ok(sim.cu.DeviceTotalMem(&bytes, 0));
    g_assert_cmpuint(bytes, ==, 400);
    assert_ok(sim.cu.DeviceGetUuid(&uuid, 1));
    g_assert_cmpmem(uuid.bytes, 16, "\x51\xa0\0\1\0\0\x40\0\x80\0\0\0\0\0\0\0", 16);
    assert_cu(sim.cu.CtxCreate(&sim.context, 0, 0), CUDA_ERROR_OUT_OF_MEMORY);
}

static void test_no_visible_device_fails_initialisation(void)
{
    g_setenv("CUDA_VISIBLE_DEVICES", "", true);
    assert_cu(sim.cu.Init(0), CUDA_ERROR_NO_DEVICE);
}

static void test_a_foreign_state_file_is_left_alone(void)
{
    char text[16] = "";

    share_state();

    int fd = open(g_getenv("GPUQ_SIM_STATE"), O_RDWR);

    g_assert_cmpint(write(fd, "somebody's data", 15), ==, 15);
    assert_cu(sim.cu.Init(0), CUDA_ERROR_OPERATING_SYSTEM);
    g_assert_cmpint(pread(fd, text, sizeof text, 0), ==, 15);
    g_assert_cmpstr(text, ==, "somebody's data");
}

static void test_capacity_is_finite(void)
{
    CUdeviceptr first, second;

    gpu_start(&sim);
    g_assert_cmpuint(gpu_free_bytes(&sim), ==, FREE_AT_START);
    assert_ok(sim.cu.MemAlloc(&first, FREE_AT_START));
    assert_cu(sim.cu.MemAlloc(&second, 1), CUDA_ERROR_OUT_OF_MEMORY);
    assert_ok(sim.cu.MemFree(first));

    CUmodule module = gpu_load_file(&sim, "basic.ptx");

    g_assert_cmpuint(gpu_free_bytes(&sim), <, FREE_AT_START);
    assert_ok(sim.cu.ModuleUnload(module));
    g_assert_cmpuint(gpu_free_bytes(&sim), ==, FREE_AT_START);
}

static void test_new_memory_is_dirty_even_when_huge(void)
{
    static const size_t sizes[] = {4, 3 * MIB + 4, 60000 * MIB};

    g_setenv("GPUQ_SIM_DEVICES", "85899345920", true);
    gpu_start(&sim);
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        CUdeviceptr address;
        int first, last;

        assert_ok(sim.cu.MemAlloc(&address, sizes[i]));
        gpu_download(&sim, &first, address, sizeof first);
        gpu_download(&sim, &last, address + sizes[i] - sizeof last, sizeof last);
        g_assert_cmpint(first, ==, -1);
        g_assert_cmpint(last, ==, -1);
    }
}

static void test_pools_keep_memory_up_to_their_threshold(void)
{
    CUmemPoolProps properties = {.allocType = exportable.type, .location = exportable.location};
    CUmemoryPool pool;
    CUdeviceptr address;
    cuuint64_t threshold = 10 * MIB, reserved;

    gpu_start(&sim);
    assert_ok(sim.cu.MemPoolCreate(&pool, &properties));
    assert_ok(sim.cu.MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
    for (int i = 0; i < 2; i++) {
        assert_ok(sim.cu.MemAllocFromPoolAsync(&address, 40 * MIB, pool, NULL));
        assert_ok(sim.cu.MemsetD8Async(address, 0, MIB, NULL));
        assert_cu(sim.cu.MemAllocFromPoolAsync(&(CUdeviceptr){0}, 40 * MIB, pool, NULL),
                  CUDA_ERROR_OUT_OF_MEMORY);
        assert_ok(sim.cu.MemFreeAsync(address, NULL));
    }
    g_assert_cmpuint(gpu_free_bytes(&sim), ==, FREE_AT_START - 40 * MIB);
    assert_ok(sim.cu.CtxSynchronize());
    assert_ok(sim.cu.MemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
    g_assert_cmpuint(reserved, ==, threshold);
    assert_ok(sim.cu.MemPoolTrimTo(pool, 0));
    g_assert_cmpuint(gpu_free_bytes(&sim), ==, FREE_AT_START);

    assert_ok(launch(basic("store"), 1, 1, NULL, (void *[]){&address, &(int64_t){0}}));
    assert_cu(sim.cu.CtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void test_read_only_registrations_refuse_stores(void)
{
    static int host[4] = {7};
    int *pointer = host, copy;

    gpu_start(&sim);
    assert_ok(sim.cu.MemHostRegister(host, sizeof host, CU_MEMHOSTREGISTER_READ_ONLY));
    gpu_download(&sim, &copy, gpu_upload(&sim, host, sizeof host), sizeof copy);
    g_assert_cmpint(copy, ==, 7);
    assert_ok(launch(basic("store"), 1, 1, NULL, (void *[]){&pointer, &(int64_t){0}}));
    assert_cu(sim.cu.CtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    g_assert_cmpint(host[0], ==, 7);
}

static void test_a_killed_process_gives_its_memory_back(void)
{
    CUdeviceptr address;
    char byte;

    share_state();
    g_assert_no_errno(pipe(channel));

    pid_t holder = fork();

    if (holder == 0) {
        gpu_start(&sim);
        assert_ok(sim.cu.MemAlloc(&address, 40 * MIB));
        g_assert_cmpint(write(channel[1], "", 1), ==, 1);
        pause();
    }
    g_assert_cmpint(read(channel[0], &byte, 1), ==, 1);
    gpu_start(&sim);

    CUresult while_held = sim.cu.MemAlloc(&address, 40 * MIB);

    kill(holder, SIGKILL);
    waitpid(holder, NULL, 0);
    assert_cu(while_held, CUDA_ERROR_OUT_OF_MEMORY);
    assert_ok(sim.cu.MemAlloc(&address, 40 * MIB));
}

static CUdeviceptr map(CUmemGenericAllocationHandle memory, size_t size)
{
    CUmemAccessDesc access = {exportable.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address;

    assert_ok(sim.cu.MemAddressReserve(&address, size, 0, 0, 0));
    assert_ok(sim.cu.MemMap(address, size, 0, memory, 0));
    assert_ok(sim.cu.MemSetAccess(address, size, &access, 1));
    assert_ok(sim.cu.MemRelease(memory));
    return address;
}

/* Sends `fd` if it is not negative, and otherwise receives one. */
static int pass_descriptor(int fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(char[]){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = (struct cmsghdr *)control;

    *header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    g_assert_cmpint(fd >= 0 ? sendmsg(channel[1], &message, 0) : recvmsg(channel[0], &message, 0),
                    ==, 1);
    memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return fd;
}

static void export_and_die(void)
{
    CUmemGenericAllocationHandle memory;
    int fd;

    gpu_start(&sim);
    assert_ok(sim.cu.MemCreate(&memory, 4 * MIB, &exportable, 0));
    assert_ok(sim.cu.MemExportToShareableHandle(&fd, memory, exportable.requestedHandleTypes, 0));
    assert_ok(sim.cu.MemsetD8Async(map(memory, 4 * MIB), 42, 4 * MIB, NULL));
    assert_ok(sim.cu.CtxSynchronize());
    pass_descriptor(fd);
    raise(SIGKILL);
}

static void test_exported_memory_lives_as_long_as_its_descriptor(void)
{
    CUmemGenericAllocationHandle memory;
    char byte;

    share_state();
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
    g_assert_cmpint(WTERMSIG(run_forked(export_and_die)), ==, SIGKILL);

    intptr_t fd = pass_descriptor(-1);

    gpu_start(&sim);
    g_assert_cmpuint(gpu_free_bytes(&sim), ==, FREE_AT_START - 4 * MIB);
    assert_ok(
        sim.cu.MemImportFromShareableHandle(&memory, (void *)fd, exportable.requestedHandleTypes));

    CUdeviceptr address = map(memory, 4 * MIB);

    close(fd);
    g_assert_cmpuint(gpu_free_bytes(&sim), ==, FREE_AT_START - 4 * MIB);
    gpu_download(&sim, &byte, address + 4 * MIB - 1, 1);
    g_assert_cmpint(byte, ==, 42);
    assert_ok(sim.cu.MemUnmap(address, 4 * MIB));
    g_assert_cmpuint(gpu_free_bytes(&sim), ==, FREE_AT_START);

    assert_ok(sim.cu.MemCreate(&memory, 4 * MIB, &exportable, 0));
    gpu_download(&sim, &byte, map(memory, 4 * MIB) + 4 * MIB - 1, 1);
    g_assert_cmpint(byte, !=, 42);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/memory/visible-devices", test_visible_devices_are_filtered_and_renumbered);
    add_test("/memory/no-device", test_no_visible_device_fails_initialisation);
    add_test_printing("/memory/foreign-state", test_a_foreign_state_file_is_left_alone, NULL,
                      "*the file holds something else*");
    add_test("/memory/capacity", test_capacity_is_finite);
    add_test("/memory/dirty", test_new_memory_is_dirty_even_when_huge);
    add_test_printing("/memory/pools", test_pools_keep_memory_up_to_their_threshold, NULL,
                      "*illegal write*");
    add_test_printing("/memory/read-only", test_read_only_registrations_refuse_stores, NULL,
                      "*0 bytes into a registered host buffer of 16 bytes*");
    add_test("/memory/killed-process", test_a_killed_process_gives_its_memory_back);
    add_test("/memory/exported", test_exported_memory_lives_as_long_as_its_descriptor);
    return g_test_run();
}
