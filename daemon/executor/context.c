#include "daemon/executor/context.h"

#include "daemon/base/error.h"
#include "daemon/device/devices.h"
#include "protocol/versions.h"

/* Two of the driver's slots, each of which holds one call of printf(). */
#define PRINT_BYTES_PER_THREAD 512

extern const char slab_fatbin[], slab_ptx[];
extern const char variables_fatbin[], variables_ptx[];
extern const char heap_fatbin[], heap_ptx[];
extern const char hold_fatbin[], hold_ptx[];

static const struct {
    const char *name, *fatbin, *ptx;
} OWN_KERNELS[] = {
    [OWN_VARIABLES_RESTORE] = {"variables_restore", variables_fatbin, variables_ptx},
    [OWN_HEAP_MEASURE] = {"heap_measure", heap_fatbin, heap_ptx},
    [OWN_LOCATE_HOLD] = {"locate_hold", hold_fatbin, hold_ptx},
};

/* What this thread last made current, or NULL if that is not known. */
static _Thread_local const Context *current;

void context_enter(Context *context)
{
    if (current != context)
        context_require(context, cu.CtxSetCurrent(context->handle), "cuCtxSetCurrent");
    current = context;
}

void context_die(Context *context, Death death, GError *error)
{
    if (context_is_dead(context)) {
        g_error_free(error);
        return;
    }
    context->death = death;
    context->death_message = error;
}

bool context_require(Context *context, CUresult result, const char *what)
{
    GError *error = NULL;
    Harm harm = driver_harm(result);
    Death death = result == CUDA_ERROR_OUT_OF_MEMORY ? DEATH_NO_MEMORY : DEATH_UNEXPLAINED;

    if (harm != HARM_NONE) {
        death = harm == HARM_FAULT ? DEATH_FAULT : DEATH_HARDWARE;
        what = harm == HARM_FAULT ? "the kernel crashed" : "the GPU failed";
    }
    if (result == CUDA_ERROR_LAUNCH_TIMEOUT) {
        fail(&error, STATUS_TIMEOUT,
             "the kernel ran too long for a GPU that drives a display, whose watchdog stopped it "
             "(CUDA_ERROR_LAUNCH_TIMEOUT); split it, or pin it to another GPU");
    } else {
        driver_check(result, what, &error);
    }
    if (error)
        context_die(context, death, error);
    return !context_is_dead(context);
}

bool context_attempt(Context *context, CUresult result, Status status, const char *what,
                     GError **error)
{
    if (driver_check(result, what, error))
        return true;
    if (driver_harm(result) != HARM_NONE)
        context_require(context, result, what);
    if (error && result != CUDA_ERROR_OUT_OF_MEMORY)
        (*error)->code = status;
    return false;
}

/* The mode is read only now, since it can be changed at any time, and MPS gets round it. */
static bool create(Context *context)
{
    CUresult result = cu.CtxCreate(&context->handle, 0, context->device);
    int mode = CU_COMPUTEMODE_DEFAULT;
    GError *error = NULL;

    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY && !driver_harm(result))
        cu.DeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, context->device);
    if (mode == CU_COMPUTEMODE_DEFAULT)
        return context_require(context, result, "cuCtxCreate");
    driver_check(result,
                 mode == CU_COMPUTEMODE_PROHIBITED
                     ? "its compute mode allows no program"
                     : "its compute mode allows one program, and another has it",
                 &error);
    context_die(context, DEATH_BARRED, error);
    return false;
}

static bool read_limits(Context *context)
{
    CUdevice device = context->device;
    CUresult result = cu.DeviceGetAttribute(
        &context->max_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);

    for (int axis = 0; axis < 3; axis++) {
        result = result
                     ?: cu.DeviceGetAttribute(&context->max_block[axis],
                                              CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis, device);
        result = result
                     ?: cu.DeviceGetAttribute(&context->max_grid[axis],
                                              CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis, device);
    }
    return context_require(context, result, "cuDeviceGetAttribute");
}

/* A kernel stalls if more of its threads are printing at once than the driver's buffer has room
 * for. By default that is 256 for each multiprocessor. The memory is taken only if a kernel prints.
 */
static bool size_print_buffer(Context *context)
{
    int multiprocessors = 0, threads = 0;
    CUresult result = cu.DeviceGetAttribute(
        &multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, context->device);

    result =
        result
            ?: cu.DeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                                     context->device);
    result = result
                 ?: cu.CtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE,
                                   (size_t)multiprocessors * threads * PRINT_BYTES_PER_THREAD);
    return context_require(context, result, "cannot size the buffer for printf");
}

/* A kernel that was left to load at its first launch would wait for all that are running. */
static CUresult load_slab_kernel(const Context *context, CUfunction *kernel, const char *name)
{
    return cu.ModuleGetFunction(kernel, context->slab_module, name) ?: cu.FuncLoad(*kernel);
}

static bool load_slab_kernels(Context *context, const char *image)
{
    CUresult result = cu.ModuleLoadDataEx(&context->slab_module, image, 0, NULL, NULL);

    result = result ?: load_slab_kernel(context, &context->slab_open, "slab_open");
    result = result ?: load_slab_kernel(context, &context->slab_close, "slab_close");
    result = result ?: load_slab_kernel(context, &context->slab_mark, "slab_mark");
    result = result ?: load_slab_kernel(context, &context->slab_save, "slab_save");
    result = result ?: load_slab_kernel(context, &context->slab_slack, "slab_slack");
    return context_require(context, result, "cannot load the daemon's own kernels");
}

const char *context_own_image(const Context *context, const char *fatbin, const char *ptx)
{
    int version = 0;

    cu.DriverGetVersion(&version);

    bool loads_fatbin = !context->simulated && driver_major(version) >= driver_major(CUDA_VERSION);
    return loads_fatbin ? fatbin : ptx;
}

CUresult context_own_kernel(Context *context, OwnKernel kernel, CUfunction *function)
{
    const char *image =
        context_own_image(context, OWN_KERNELS[kernel].fatbin, OWN_KERNELS[kernel].ptx);
    CUmodule *module = &context->own[kernel].module;
    CUresult result = CUDA_SUCCESS;

    *function = context->own[kernel].function;
    if (*function)
        return CUDA_SUCCESS;
    if (!*module)
        result = cu.ModuleLoadDataEx(module, image, 0, NULL, NULL);
    result = result ?: cu.ModuleGetFunction(function, *module, OWN_KERNELS[kernel].name);
    result = result ?: cu.FuncLoad(*function);
    if (result == CUDA_SUCCESS)
        context->own[kernel].function = *function;
    return result;
}

void context_init(Context *context, ExecutorKind kind, const char *uuid, bool simulated)
{
    GError *error = NULL;
    int ordinal;

    *context =
        (Context){.kind = kind, .simulated = simulated, .stack_bytes = RECORD_DEFAULT_STACK_BYTES};
    current = NULL;
    if (!devices_locate(uuid, &ordinal, &error))
        context_die(context, DEATH_UNEXPLAINED, error);
    else if (context_require(context, cu.DeviceGet(&context->device, ordinal), "cuDeviceGet") &&
             create(context) && read_limits(context) && size_print_buffer(context) &&
             context_require(context, pool_init(&context->pool, ordinal),
                             "cannot create a memory pool"))
        load_slab_kernels(context, context_own_image(context, slab_fatbin, slab_ptx));
}

void context_clear(Context *context)
{
    for (OwnKernel kernel = 0; kernel < OWN_KERNEL_COUNT; kernel++) {
        if (context->own[kernel].module)
            cu.ModuleUnload(context->own[kernel].module);
    }
    if (context->slab_module)
        cu.ModuleUnload(context->slab_module);
    pool_clear(&context->pool);
    if (context->handle)
        cu.CtxDestroy(context->handle);
    current = NULL;
    g_clear_error(&context->death_message);
}
