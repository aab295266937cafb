/* GPUQ_SIM_FAULTS. */
#include "tests/sim/fixture.h"

#include <glib/gstdio.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define MARKED ".version 8.0\n.target sm_90\n.address_size 64\n// POISON\n"

static char path[] = "/tmp/gpuq-sim-XXXXXX";

/* The rule ends with a setting that takes `path`, which does not exist yet. */
static void inject_with_path(const char *rule)
{
    close(g_mkstemp(path));
    g_unlink(path);

    g_autofree char *rules = g_strconcat(rule, path, NULL);

    g_setenv("GPUQ_SIM_FAULTS", rules, true);
}

static void test_the_nth_named_call_fails_once(void)
{
    CUdeviceptr address;

    inject_with_path("fail,call=cuMemAlloc,nth=2,error=2,fired=");
    gpu_start(&sim);
    assert_ok(sim.cu.MemAlloc(&address, 1));
    g_assert_false(g_file_test(path, G_FILE_TEST_EXISTS));
    assert_cu(sim.cu.MemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
    g_assert_no_errno(g_unlink(path));
    assert_ok(sim.cu.MemAlloc(&address, 1));
}

static void test_a_sticky_error_poisons_and_idle_polls_do_not_count(void)
{
    g_setenv("GPUQ_SIM_FAULTS", "fail,call=cuStreamQuery,nth=1", true);
    gpu_start(&sim);

    _Atomic int *flag = hold_stream(NULL);

    assert_cu(sim.cu.StreamQuery(NULL), CUDA_ERROR_NOT_READY);
    *flag = 1;
    assert_ok(sim.cu.CtxSynchronize());
    assert_cu(sim.cu.StreamQuery(NULL), CUDA_ERROR_UNKNOWN);
    assert_cu(sim.cu.CtxSynchronize(), CUDA_ERROR_UNKNOWN);
}

static void make_two_calls(void)
{
    gpu_start(&sim);
}

static void test_calls_are_counted_across_processes(void)
{
    share_state();
    g_setenv("GPUQ_SIM_FAULTS", "die,nth=4", true);
    g_assert_cmpint(run_forked(make_two_calls), ==, 0);
    g_assert_cmpint(WTERMSIG(run_forked(make_two_calls)), ==, SIGKILL);
    g_assert_cmpint(run_forked(make_two_calls), ==, 0);
}

static void load_plain(void)
{
    gpu_start(&sim);
    basic("count");
}

static void load_marked(void)
{
    gpu_start(&sim);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 500 * 1000}, NULL);
    gpu_load_text(&sim, MARKED);
}

static void test_a_marker_crashes_or_hangs_the_loader(void)
{
    g_setenv("GPUQ_SIM_FAULTS", "crash,call=cuModuleLoadDataEx,marker=POISON", true);
    g_assert_cmpint(run_forked(load_plain), ==, 0);
    g_assert_cmpint(WTERMSIG(run_forked(load_marked)), ==, SIGSEGV);
    g_setenv("GPUQ_SIM_FAULTS", "hang,marker=POISON", true);
    g_assert_cmpint(WTERMSIG(run_forked(load_marked)), ==, SIGALRM);
}

static CUresult run_a_kernel(CUdevice device)
{
    assert_ok(sim.cu.CtxCreate(&sim.context, 0, device));
    assert_ok(
        launch(gpu_function(&sim, gpu_load_file(&sim, "basic.ptx"), "count"), 1, 1, NULL, NULL));
    return sim.cu.CtxSynchronize();
}

static void test_one_gpu_is_sick_while_a_file_exists(void)
{
    inject_with_path("sick,device=1,while=");
    assert_ok(sim.cu.Init(0));
    assert_ok(run_a_kernel(1));
    g_assert_true(g_file_set_contents(path, "", 0, NULL));
    assert_ok(run_a_kernel(0));
    assert_cu(run_a_kernel(1), CUDA_ERROR_ECC_UNCORRECTABLE);
    g_unlink(path);
}

static void test_copies_and_errors_can_be_late(void)
{
    g_setenv("GPUQ_SIM_FAULTS", "late-copy,ms=40; late-error,ms=60", true);
    gpu_start(&sim);

    int64_t start_us = g_get_monotonic_time();

    gpu_upload(&sim, "", 1);
    g_assert_cmpint(g_get_monotonic_time() - start_us, >=, 40 * 1000);
    start_us = g_get_monotonic_time();
    assert_ok(launch(basic("trap"), 1, 1, NULL, NULL));
    assert_cu(sim.cu.CtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
    g_assert_cmpint(g_get_monotonic_time() - start_us, >=, 60 * 1000);
}

static void tidy_up(void)
{
    gpu_start(&sim);
    assert_ok(sim.cu.StreamDestroy(gpu_stream(&sim)));
    assert_ok(sim.cu.MemFree(gpu_upload(&sim, "", 1)));
    assert_ok(sim.cu.CtxDestroy(sim.context));
}

static void leak(void)
{
    gpu_start(&sim);
    gpu_stream(&sim);
    gpu_stream(&sim);
    basic("count");
    sim.cu.CtxDestroy(sim.context);
}

static void test_strict_mode_aborts_on_leaks(void)
{
    g_setenv("GPUQ_SIM_FAULTS", "strict", true);
    g_assert_cmpint(run_forked(tidy_up), ==, 0);
    g_assert_cmpint(WTERMSIG(run_forked(leak)), ==, SIGABRT);
}

static void test_a_bad_rule_fails_initialisation(void)
{
    g_setenv("GPUQ_SIM_FAULTS", "strict;die,nht=3", true);
    assert_cu(sim.cu.Init(0), CUDA_ERROR_INVALID_VALUE);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/injection/nth", test_the_nth_named_call_fails_once);
    add_test("/injection/sticky", test_a_sticky_error_poisons_and_idle_polls_do_not_count);
    add_test("/injection/across-processes", test_calls_are_counted_across_processes);
    add_test("/injection/marker", test_a_marker_crashes_or_hangs_the_loader);
    add_test("/injection/sick", test_one_gpu_is_sick_while_a_file_exists);
    add_test_printing("/injection/late", test_copies_and_errors_can_be_late, NULL, "*trap*");
    add_test_printing("/injection/strict", test_strict_mode_aborts_on_leaks, NULL,
                      "*leaked at cuCtxDestroy: streams: 2, modules: 1\n*");
    add_test_printing("/injection/bad-rule", test_a_bad_rule_fails_initialisation, NULL,
                      "*bad rule in GPUQ_SIM_FAULTS: die,nht=3\n*");
    return g_test_run();
}
