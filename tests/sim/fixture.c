#include "tests/sim/fixture.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TIMEOUT_S = 60,
};

typedef struct {
    void (*body)(void);
    const char *out, *err;
} Test;

Gpu sim;

static void run_test(const void *data)
{
    const Test *test = data;

    if (g_test_subprocess()) {
        g_setenv("GPUQ_SIM_DEVICES", "67108864,33554432", true);
        g_unsetenv("GPUQ_SIM_STATE");
        g_unsetenv("GPUQ_SIM_FAULTS");
        g_unsetenv("CUDA_VISIBLE_DEVICES");
        gpu_load(&sim, NULL);
        test->body();
        return;
    }
    g_test_trap_subprocess(NULL, TIMEOUT_S * G_USEC_PER_SEC,
                           test->err ? 0 : G_TEST_SUBPROCESS_INHERIT_STDERR);
    g_test_trap_assert_passed();
    if (test->out)
        g_test_trap_assert_stdout(test->out);
    if (test->err)
        g_test_trap_assert_stderr(test->err);
}

void add_test_printing(const char *path, void (*body)(void), const char *out, const char *err)
{
    /* A subprocess runs one test, and GLib frees only that one's data, so none is allocated. */
    static Test tests[256];
    static size_t count;

    g_assert_cmpuint(count, <, G_N_ELEMENTS(tests));
    tests[count] = (Test){body, out, err};
    g_test_add_data_func(path, &tests[count++], run_test);
}

void add_test(const char *path, void (*body)(void))
{
    add_test_printing(path, body, NULL, NULL);
}

int run_forked(void (*body)(void))
{
    pid_t child = fork();
    int status;

    g_assert_cmpint(child, >=, 0);
    if (child == 0) {
        body();
        _exit(0);
    }
    g_assert_cmpint(waitpid(child, &status, 0), ==, child);
    return status;
}

void share_state(void)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%d", getpid(), memfd_create("state", 0));

    g_setenv("GPUQ_SIM_STATE", path, true);
}

CUfunction basic(const char *name)
{
    static CUmodule module;

    if (!module)
        module = gpu_load_file(&sim, "basic.ptx");
    return gpu_function(&sim, module, name);
}

CUresult launch(CUfunction function, unsigned blocks, unsigned threads, CUstream stream,
                void **arguments)
{
    return sim.cu.LaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, NULL);
}

_Atomic int *hold_stream(CUstream stream)
{
    _Atomic int *flag;

    assert_ok(sim.cu.MemHostAlloc((void **)&flag, sizeof *flag, CU_MEMHOSTALLOC_DEVICEMAP));
    *flag = 0;
    assert_ok(launch(basic("wait_for_flag"), 1, 1, stream, (void *[]){&flag}));
    return flag;
}
