#include "tests/sim/gpu.h"

#include <dlfcn.h>

char *build_path(const char *relative)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *directory = g_path_get_dirname(program);

    return g_build_filename(directory, "..", relative, NULL);
}

char *read_module(const char *name)
{
    g_autofree char *directory = build_path("share/sim");
    g_autofree char *path = g_build_filename(directory, name, NULL);
    g_autoptr(GError) error = NULL;
    char *contents;

    g_file_get_contents(path, &contents, NULL, &error);
    g_assert_no_error(error);
    return contents;
}

static void *find_symbol(void *library, const char *name)
{
    void *symbol = dlsym(library, name);

    if (!symbol)
        g_error("the library lacks %s", name);
    return symbol;
}

bool gpu_load(Gpu *gpu, const char *library)
{
    g_autofree char *simulator = build_path("lib/gpuq/libgpuq-sim.so");

    gpu->library = dlopen(library ? library : simulator, RTLD_NOW | RTLD_LOCAL);
    if (!gpu->library && !library)
        g_error("%s", dlerror());
    if (!gpu->library)
        return false;
#define X(member, symbol, type) gpu->cu.member = (type)find_symbol(gpu->library, #symbol);
    DRIVER_FUNCTIONS(X)
#undef X
    return true;
}

bool gpu_find_real(Gpu *gpu)
{
    int major = 0;

    if (gpu_load(gpu, REAL_DRIVER) && gpu->cu.Init(0) == CUDA_SUCCESS)
        gpu->cu.DeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
    return major == 9;
}

void gpu_start(Gpu *gpu)
{
    assert_ok(gpu->cu.Init(0));
    assert_ok(gpu->cu.CtxCreate(&gpu->context, 0, 0));
}

CUmodule gpu_load_text(const Gpu *gpu, const char *image)
{
    char log[1024] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)sizeof log};
    CUmodule module;
    CUresult result = gpu->cu.ModuleLoadDataEx(&module, image, 2, options, values);

    if (result != CUDA_SUCCESS)
        g_error("loading a module gave error %d: %s", result, log);
    return module;
}

CUmodule gpu_load_file(const Gpu *gpu, const char *name)
{
    g_autofree char *image = read_module(name);

    return gpu_load_text(gpu, image);
}

CUfunction gpu_function(const Gpu *gpu, CUmodule module, const char *name)
{
    CUfunction function;

    if (gpu->cu.ModuleGetFunction(&function, module, name) != CUDA_SUCCESS)
        g_error("there is no kernel %s", name);
    return function;
}

CUstream gpu_stream(const Gpu *gpu)
{
    CUstream stream;

    assert_ok(gpu->cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUdeviceptr gpu_upload(const Gpu *gpu, const void *bytes, size_t size)
{
    CUdeviceptr address;

    assert_ok(gpu->cu.MemAlloc(&address, size));
    assert_ok(gpu->cu.MemcpyHtoDAsync(address, bytes, size, NULL));
    assert_ok(gpu->cu.StreamSynchronize(NULL));
    return address;
}

void gpu_download(const Gpu *gpu, void *bytes, CUdeviceptr address, size_t size)
{
    assert_ok(gpu->cu.MemcpyDtoHAsync(bytes, address, size, NULL));
    assert_ok(gpu->cu.StreamSynchronize(NULL));
}

size_t gpu_free_bytes(const Gpu *gpu)
{
    size_t free_bytes, total_bytes;

    assert_ok(gpu->cu.MemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}
