/* The process that compiles PTX. The driver's compiler is a library of its own, which needs no GPU
 * and no context; where that cannot be had, the driver's linker does the same with a context. */
#include "daemon/modules/compilers.h"

#include "daemon/base/child.h"
#include "daemon/confine/confine.h"
#include "daemon/device/driver.h"
#include "protocol/shm.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKET_FD CHILD_FIRST_FD
#define FILE_FD (CHILD_FIRST_FD + 1)
#define COMPILER_LIBRARY "libnvidia-ptxjitcompiler.so.1"
#define LINKER_LOG_BYTES 65536

/* The nvPTXCompiler API. Each returns 0 on success. */
static struct {
    int (*Create)(void **handle, size_t size_bytes, const char *ptx);
    int (*Compile)(void *handle, int count, const char *const *options);
    int (*GetCompiledProgramSize)(void *handle, size_t *size_bytes);
    int (*GetCompiledProgram)(void *handle, void *image);
    int (*GetErrorLogSize)(void *handle, size_t *size_bytes);
    int (*GetErrorLog)(void *handle, char *log);
    int (*Destroy)(void **handle);
} ptxc;

static bool open_compiler(const char *driver)
{
    void *library =
        dlopen(g_str_equal(driver, DRIVER_LIBRARY) ? COMPILER_LIBRARY : driver, RTLD_NOW);

#define FIND(name) (*(void **)&ptxc.name = dlsym(library, "nvPTXCompiler" #name))
    return library && FIND(Create) && FIND(Compile) && FIND(GetCompiledProgramSize) &&
           FIND(GetCompiledProgram) && FIND(GetErrorLogSize) && FIND(GetErrorLog) && FIND(Destroy);
#undef FIND
}

static CompileReply answer(const void *cubin, size_t cubin_bytes, const char *log)
{
    CompileReply reply;

    memset(&reply, 0, sizeof reply);
    reply.cubin_bytes = cubin_bytes;
    reply.log_bytes = strlen(log);
    if (!shm_write(FILE_FD, cubin, cubin_bytes, 0) ||
        !shm_write(FILE_FD, log, reply.log_bytes, cubin_bytes))
        _exit(1);
    return reply;
}

/* For a failure that is not the text's. */
static CompileReply excuse(const char *reason)
{
    CompileReply reply = answer(NULL, 0, reason);

    reply.unavailable = true;
    return reply;
}

static CompileReply compile_alone(const CompileRequest *request, const char *ptx)
{
    g_autofree char *target =
        g_strdup_printf("--gpu-name=sm_%u%.1s", request->arch.sm, &request->arch.suffix);
    g_autofree char *output = NULL;
    size_t size_bytes = 0;
    void *handle = NULL;

    if (ptxc.Create(&handle, request->ptx_bytes, ptx) != 0)
        return excuse("the compiler would not start");

    bool compiled = ptxc.Compile(handle, 1, (const char *[]){target}) == 0;
    (compiled ? ptxc.GetCompiledProgramSize : ptxc.GetErrorLogSize)(handle, &size_bytes);
    output = g_malloc0(size_bytes + 1);
    if (compiled)
        compiled = ptxc.GetCompiledProgram(handle, output) == 0;
    else
        ptxc.GetErrorLog(handle, output);
    ptxc.Destroy(&handle);
    if (compiled)
        return size_bytes ? answer(output, size_bytes, "") : excuse("the compiler made nothing");
    return output[0] ? answer(NULL, 0, output) : excuse("the compiler failed without a word");
}

static bool enter_context(const char *driver, const char *uuid, GError **error)
{
    static char entered[UUID_TEXT_BYTES];
    static CUcontext context;
    CUdevice device;
    int ordinal;

    if (g_str_equal(entered, uuid))
        return true;
    if (context)
        cu.CtxDestroy(g_steal_pointer(&context));
    entered[0] = '\0';
    if (!driver_open(driver, error) || !devices_locate(uuid, &ordinal, error) ||
        !driver_check(cu.DeviceGet(&device, ordinal) ?: cu.CtxCreate(&context, 0, device),
                      "cuCtxCreate", error))
        return false;
    g_strlcpy(entered, uuid, sizeof entered);
    return true;
}

static CompileReply compile_in_context(const CompileRequest *request, char *ptx)
{
    static char log[LINKER_LOG_BYTES];
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, GSIZE_TO_POINTER(sizeof log - 1)};
    g_autoptr(GError) error = NULL;
    CUlinkState link = NULL;
    size_t size_bytes = 0;
    void *cubin = NULL;
    CompileReply reply;

    log[0] = '\0';
    if (!driver_check(cu.LinkCreate(2, options, values, &link), "cuLinkCreate", &error))
        return excuse(error->message);

    CUresult result = cu.LinkAddData(link, CU_JIT_INPUT_PTX, ptx, request->ptx_bytes + 1,
                                     "module.ptx", 0, NULL, NULL);
    result = result ?: cu.LinkComplete(link, &cubin, &size_bytes);
    if (result == CUDA_SUCCESS)
        reply = answer(cubin, size_bytes, "");
    else
        reply = log[0] ? answer(NULL, 0, log) : excuse(driver_error_name(result));
    cu.LinkDestroy(link);
    return reply;
}

/* What a compiler prints can quote a client, and if memory runs out it should be the first to go.
 */
static void step_back(void)
{
    int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    dup2(null, STDOUT_FILENO);
    dup2(null, STDERR_FILENO);
    shm_write(score, "1000", 4, 0);
    close(score);
    close(null);
}

int compiler_child_main(char **arguments)
{
    const char *driver = arguments[0];
    bool alone = open_compiler(driver), is_confined = false;
    bool needs_driver = !alone || !g_str_equal(driver, DRIVER_LIBRARY);
    Needs needs = {.driver = needs_driver ? driver : NULL, .uses_gpu = !alone};
    g_autoptr(GError) refusal = NULL;
    CompileRequest request;

    step_back();
    confine_begin(&needs, &refusal);
    while (recv(SOCKET_FD, &request, sizeof request, 0) == sizeof request) {
        g_autofree char *ptx = g_malloc0(request.ptx_bytes + 1);
        g_autoptr(GError) error = NULL;
        CompileReply reply;

        if (!shm_read(FILE_FD, ptx, request.ptx_bytes, 0))
            return 1;
        if (!refusal && (alone || enter_context(driver, request.uuid, &error)) && !is_confined)
            is_confined = confine_finish(&needs, &refusal);
        if (refusal || error)
            reply = excuse((refusal ?: error)->message);
        else
            reply = alone ? compile_alone(&request, ptx) : compile_in_context(&request, ptx);
        send(SOCKET_FD, &reply, sizeof reply, MSG_NOSIGNAL);
    }
    return 0;
}
