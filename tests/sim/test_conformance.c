/* What the driver answers to calls that are wrong or unusual. Every test runs on the simulator,
 * and again on a real GPU if there is one, which keeps the expectations honest. */
#include "tests/sim/gpu.h"

#include <sys/mman.h>

#define HEADER ".version 8.0\n.target sm_90\n.address_size 64\n"

typedef struct {
    void (*body)(const Driver *driver);
    bool on_real_gpu;
} Test;

static Gpu gpu;

static CUfunction basic(const char *name)
{
    return gpu_function(&gpu, gpu_load_file(&gpu, "basic.ptx"), name);
}

static CUresult launch(CUfunction function, unsigned threads, unsigned shared_bytes,
                       void **arguments)
{
    return gpu.cu.LaunchKernel(function, 1, 1, 1, threads, 1, 1, shared_bytes, NULL, arguments,
                               NULL);
}

static CUdeviceptr new_buffer(void)
{
    return gpu_upload(&gpu, (char[4096]){0}, 4096);
}

static void test_calls_need_a_context(const Driver *driver)
{
    CUdeviceptr address;
    CUdevice device;
    CUstream stream;

    assert_cu(driver->DeviceGet(&device, 99), CUDA_ERROR_INVALID_DEVICE);
    assert_ok(driver->CtxSetCurrent(NULL));
    assert_cu(driver->MemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
    assert_cu(driver->StreamCreate(&stream, 0), CUDA_ERROR_INVALID_CONTEXT);
    assert_cu(driver->CtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
    assert_ok(driver->CtxSetCurrent(gpu.context));
    assert_ok(driver->MemAlloc(&address, 1));
}

static void test_memory_ranges(const Driver *driver)
{
    CUdeviceptr buffer = new_buffer(), address;
    char *pages = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    assert_cu(driver->MemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
    assert_cu(driver->MemAlloc(&address, (size_t)1 << 42), CUDA_ERROR_OUT_OF_MEMORY);
    assert_cu(driver->MemFree(buffer + 256), CUDA_ERROR_INVALID_VALUE);
    assert_cu(driver->MemcpyHtoDAsync(buffer + 1, pages, 4096, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_cu(driver->MemsetD8Async(buffer, 0, 4097, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->MemcpyHtoDAsync(0, NULL, 0, NULL));
    assert_cu(driver->MemHostGetDevicePointer(&address, pages, 0), CUDA_ERROR_INVALID_VALUE);
    assert_cu(driver->MemHostUnregister(pages), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    assert_ok(driver->MemHostRegister(pages, 8192, 0));
    assert_cu(driver->MemHostRegister(pages + 4096, 8192, 0),
              CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    assert_cu(driver->MemcpyHtoDAsync(buffer, pages + 6000, 4096, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->MemHostRegister(pages + 8192, 8192, 0));
    assert_cu(driver->MemcpyHtoDAsync(buffer, pages + 6000, 4096, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->MemHostUnregister(pages));
}

static void test_virtual_memory(const Driver *driver)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle memory;
    CUdeviceptr address;
    int fd;

    assert_cu(driver->MemCreate(&memory, MIB, &properties, 0), CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->MemCreate(&memory, 4 * MIB, &properties, 0));
    assert_cu(driver->MemExportToShareableHandle(&fd, memory,
                                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
              CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->MemAddressReserve(&address, 8 * MIB, 0, 0, 0));
    assert_cu(driver->MemMap(address, 2 * MIB, 2 * MIB, memory, 0), CUDA_ERROR_NOT_SUPPORTED);
    assert_cu(driver->MemMap(address, 2 * MIB, 0, memory, 0), CUDA_ERROR_NOT_SUPPORTED);
    assert_ok(driver->MemMap(address, 4 * MIB, 0, memory, 0));
    assert_cu(driver->MemMap(address, 4 * MIB, 0, memory, 0), CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->MemMap(address + 4 * MIB, 4 * MIB, 0, memory, 0));
    assert_cu(driver->MemsetD8Async(address, 0, 1, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->MemSetAccess(address, 8 * MIB, &access, 1));
    assert_ok(driver->MemsetD8Async(address + 3 * MIB, 7, 2 * MIB, NULL));
    assert_ok(driver->CtxSynchronize());
    assert_cu(driver->MemAddressFree(address, 8 * MIB), CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->MemUnmap(address, 8 * MIB));
    assert_ok(driver->MemAddressFree(address, 8 * MIB));
    assert_ok(driver->MemRelease(memory));
}

static void test_events(const Driver *driver)
{
    CUevent timed, untimed;
    float elapsed_ms = -1;

    assert_ok(driver->EventCreate(&timed, 0));
    assert_ok(driver->EventCreate(&untimed, CU_EVENT_DISABLE_TIMING));
    assert_ok(driver->EventQuery(timed));
    assert_cu(driver->EventElapsedTime(&elapsed_ms, timed, timed), CUDA_ERROR_INVALID_HANDLE);
    assert_ok(driver->EventRecord(timed, NULL));
    assert_ok(driver->EventRecord(untimed, NULL));
    assert_ok(driver->CtxSynchronize());
    assert_cu(driver->EventElapsedTime(&elapsed_ms, timed, untimed), CUDA_ERROR_INVALID_HANDLE);
    assert_ok(driver->EventElapsedTime(&elapsed_ms, timed, timed));
    g_assert_cmpfloat(elapsed_ms, ==, 0);
}

static void test_modules(const Driver *driver)
{
    static const struct {
        const char *ptx;
        CUresult result;
    } images[] = {
        {HEADER ".entry k() { frobnicate; }", CUDA_ERROR_INVALID_PTX},
        {".version 99.0\n.target sm_90\n.address_size 64\n", CUDA_ERROR_UNSUPPORTED_PTX_VERSION},
        {".version 8.7\n.target sm_120\n.address_size 64\n.entry k() {}", CUDA_ERROR_INVALID_PTX},
        {HEADER ".extern .func f(); .entry k() { call f; }", CUDA_ERROR_INVALID_PTX},
        {HEADER ".entry k() {}", CUDA_SUCCESS},
    };
    CUmodule module;
    CUfunction function;
    size_t offset, size;

    for (size_t i = 0; i < G_N_ELEMENTS(images); i++)
        assert_cu(driver->ModuleLoadDataEx(&module, images[i].ptx, 0, NULL, NULL),
                  images[i].result);
    assert_cu(driver->ModuleGetFunction(&function, module, "other"), CUDA_ERROR_NOT_FOUND);
    assert_cu(driver->ModuleGetGlobal(NULL, &size, module, "other"), CUDA_ERROR_NOT_FOUND);
    function = basic("narrow");
    assert_ok(driver->FuncGetParamInfo(function, 1, &offset, &size));
    g_assert_cmpuint(offset, ==, 8);
    g_assert_cmpuint(size, ==, 8);
    assert_cu(driver->FuncGetParamInfo(function, 2, &offset, &size), CUDA_ERROR_INVALID_VALUE);
}

static void test_launch_limits(const Driver *driver)
{
    const CUfunction_attribute dynamic = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUfunction count = basic("count"), narrow = basic("narrow"), shared = basic("store_shared");
    CUfunction exact =
        gpu_function(&gpu, gpu_load_text(&gpu, HEADER ".entry k() .reqntid 64 {}"), "k");
    CUdeviceptr buffer = new_buffer();
    void *arguments[] = {&buffer, &(int64_t){0}};

    assert_cu(launch(count, 0, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_cu(launch(count, 1025, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_cu(driver->LaunchKernel(count, 1, 65536, 1, 1, 1, 1, 0, NULL, NULL, NULL),
              CUDA_ERROR_INVALID_VALUE);
    assert_cu(driver->LaunchKernel(count, 1, 1, 1, 1, 1, 65, 0, NULL, NULL, NULL),
              CUDA_ERROR_INVALID_VALUE);
    assert_ok(launch(narrow, 64, 0, arguments));
    assert_cu(launch(narrow, 65, 0, arguments), CUDA_ERROR_INVALID_VALUE);
    assert_cu(launch(narrow, 64, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_ok(launch(exact, 64, 0, NULL));
    assert_cu(launch(exact, 32, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_ok(launch(shared, 1, 49152 - 16, arguments));
    assert_cu(launch(shared, 1, 49152 - 15, arguments), CUDA_ERROR_INVALID_VALUE);
    assert_cu(driver->FuncSetAttribute(shared, dynamic, 232448 - 15), CUDA_ERROR_INVALID_VALUE);
    assert_ok(driver->FuncSetAttribute(shared, dynamic, 232448 - 16));
    assert_ok(launch(shared, 1, 232448 - 16, arguments));
    assert_ok(driver->CtxSynchronize());
}

static CUresult launch_packed(CUfunction function, void *parameters, size_t size)
{
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, parameters, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};

    return gpu.cu.LaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra);
}

static void test_packed_parameters(const Driver *driver G_GNUC_UNUSED)
{
    CUfunction add = basic("add");
    uint64_t parameters[4] = {new_buffer(), 21};
    int sum;

    assert_ok(launch_packed(add, parameters, 12));
    gpu_download(&gpu, &sum, parameters[0], sizeof sum);
    g_assert_cmpint(sum, ==, 21);
    assert_cu(launch_packed(add, parameters, 16), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    assert_ok(launch_packed(basic("narrow"), parameters, 8));
}

static CUresult launch_with(CUfunction function, unsigned blocks, CUlaunchAttribute attribute)
{
    CUlaunchConfig config = {blocks, 1, 1, 32, 1, 1, 0, NULL, &attribute, 1};

    return gpu.cu.LaunchKernelEx(&config, function, NULL, NULL);
}

static CUlaunchAttribute cluster_of(unsigned blocks)
{
    return (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                               .value.clusterDim = {blocks, 1, 1}};
}

static void test_clusters_and_cooperation(const Driver *driver)
{
    CUlaunchAttribute cooperative = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUfunction count = basic("count");
    CUmodule module = gpu_load_text(&gpu, HEADER ".entry pair() .reqnctapercluster 2 {}\n"
                                                 ".entry any() .explicitcluster {}");

    assert_cu(launch_with(count, 1 << 20, cooperative), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    assert_ok(launch_with(count, 16, cluster_of(8)));
    assert_cu(launch_with(count, 9, cluster_of(2)), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    assert_cu(launch_with(count, 16, cluster_of(16)), CUDA_ERROR_INVALID_CLUSTER_SIZE);
    assert_ok(
        driver->FuncSetAttribute(count, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    assert_ok(launch_with(count, 16, cluster_of(16)));
    assert_cu(launch_with(gpu_function(&gpu, module, "pair"), 4, cluster_of(4)),
              CUDA_ERROR_INVALID_CLUSTER_SIZE);
    assert_cu(launch(gpu_function(&gpu, module, "any"), 32, 0, NULL),
              CUDA_ERROR_INVALID_CLUSTER_SIZE);
    assert_ok(driver->CtxSynchronize());
}

static CUresult encode_map(CUdeviceptr address, uint64_t stride, uint32_t box_width)
{
    CUtensorMap map;

    return gpu.cu.TensorMapEncodeTiled(
        &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, (void *)address, (cuuint64_t[]){64, 8},
        (cuuint64_t[]){stride}, (cuuint32_t[]){box_width, 8}, (cuuint32_t[]){1, 1},
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static void test_tensor_maps(const Driver *driver G_GNUC_UNUSED)
{
    CUdeviceptr buffer = new_buffer();

    assert_ok(encode_map(buffer, 256, 32));
    assert_cu(encode_map(buffer + 4, 256, 32), CUDA_ERROR_INVALID_VALUE);
    assert_cu(encode_map(buffer, 260, 32), CUDA_ERROR_INVALID_VALUE);
    assert_cu(encode_map(buffer, 256, 3), CUDA_ERROR_INVALID_VALUE);
    assert_cu(encode_map(buffer, 256, 64), CUDA_ERROR_INVALID_VALUE);
}

static void expect_fault(const char *kernel, unsigned shared_bytes, void **arguments,
                         CUresult error)
{
    CUevent event;

    assert_ok(gpu.cu.EventCreate(&event, 0));
    assert_ok(gpu.cu.EventRecord(event, NULL));
    assert_ok(launch(basic(kernel), 1, shared_bytes, arguments));
    assert_cu(gpu.cu.CtxSynchronize(), error);
    assert_cu(gpu.cu.EventQuery(event), error);
    assert_cu(gpu.cu.EventDestroy(event), error);
    assert_ok(gpu.cu.CtxDestroy(gpu.context));
}

static void test_illegal_address(const Driver *driver G_GNUC_UNUSED)
{
    expect_fault("store", 0, (void *[]){&(int64_t){0}, &(int64_t){0}}, CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void test_misaligned_address(const Driver *driver G_GNUC_UNUSED)
{
    expect_fault("store", 0, (void *[]){&(CUdeviceptr){new_buffer() + 1}, &(int64_t){0}},
                 CUDA_ERROR_MISALIGNED_ADDRESS);
}

static void test_shared_overrun(const Driver *driver G_GNUC_UNUSED)
{
    expect_fault("store_shared", 64, (void *[]){&(CUdeviceptr){new_buffer()}, &(int){100000}},
                 CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void test_stack_overflow(const Driver *driver G_GNUC_UNUSED)
{
    expect_fault("recurse", 0, (void *[]){&(CUdeviceptr){new_buffer()}, &(int){100000}},
                 CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void test_trap(const Driver *driver G_GNUC_UNUSED)
{
    expect_fault("trap", 0, NULL, CUDA_ERROR_LAUNCH_FAILED);
}

static void test_assert(const Driver *driver G_GNUC_UNUSED)
{
    expect_fault("check", 0, (void *[]){&(int){0}}, CUDA_ERROR_ASSERT);
}

static void test_local_atomic(const Driver *driver)
{
    CUmodule module = gpu_load_text(
        &gpu, HEADER ".entry k(.param .u64 zero) { .reg .b64 a, z; .reg .b32 r; .local .b32 l[8];"
                     "ld.param.u64 z, [zero]; cvta.local.u64 a, l; xor.b64 a, a, z;"
                     "atom.add.u32 r, [a], 1; }");

    assert_ok(launch(gpu_function(&gpu, module, "k"), 1, 0, (void *[]){&(uint64_t){0}}));
    assert_ok(driver->CtxSynchronize());
}

static void run_test(const void *data)
{
    const Test *test = data;

    if (g_test_subprocess()) {
        g_test_set_nonfatal_assertions();
        g_setenv("GPUQ_SIM_DEVICES", "268435456", true);
        if (!test->on_real_gpu)
            g_unsetenv("CUDA_VISIBLE_DEVICES");
        gpu_load(&gpu, test->on_real_gpu ? REAL_DRIVER : NULL);
        gpu_start(&gpu);
        test->body(&gpu.cu);
    } else if (test->on_real_gpu && !gpu_find_real(&gpu)) {
        g_test_skip("there is no GPU of compute capability 9.0");
    } else {
        g_test_trap_subprocess(NULL, 0,
                               G_TEST_SUBPROCESS_INHERIT_STDOUT | G_TEST_SUBPROCESS_INHERIT_STDERR);
        if (!g_test_trap_has_passed())
            g_test_fail();
    }
}

static void add(const char *name, void (*body)(const Driver *driver))
{
    /* Not allocated, since a subprocess would free only its own test's. */
    static Test tests[128];
    static size_t count;

    for (int real = 0; real <= 1; real++) {
        g_autofree char *path = g_strdup_printf("/%s/%s", real ? "real" : "simulated", name);

        g_assert_cmpuint(count, <, G_N_ELEMENTS(tests));
        tests[count] = (Test){body, real};
        g_test_add_data_func(path, &tests[count++], run_test);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_set_nonfatal_assertions();
    add("context", test_calls_need_a_context);
    add("memory-ranges", test_memory_ranges);
    add("virtual-memory", test_virtual_memory);
    add("events", test_events);
    add("modules", test_modules);
    add("launch-limits", test_launch_limits);
    add("packed-parameters", test_packed_parameters);
    add("clusters", test_clusters_and_cooperation);
    add("tensor-maps", test_tensor_maps);
    add("illegal-address", test_illegal_address);
    add("misaligned-address", test_misaligned_address);
    add("shared-overrun", test_shared_overrun);
    add("stack-overflow", test_stack_overflow);
    add("local-atomic", test_local_atomic);
    add("trap", test_trap);
    add("assert", test_assert);
    return g_test_run();
}
