/* The compiler, the loader or a whole GPU fails, through no kernel's fault. */
#include "tests/daemon/mischief.h"

#include <unistd.h>

typedef struct {
    const char *name, *rule, *message;
} Breakage;

static const Breakage BREAKAGES[] = {
    {"compiler-crashes", "crash,call=nvPTXCompilerCompile", "the compiler crashed"},
    {"compiler-is-killed", "die,call=nvPTXCompilerCompile", "the compiler crashed"},
    {"compiler-hangs", "hang,call=nvPTXCompilerCompile", "limits.compile_time"},
    {"loader-crashes", "crash,call=cuModuleLoadDataEx", "loader"},
    {"loader-hangs", "hang,call=cuModuleLoadDataEx", "did not load within"},
    {"loader-refuses", "fail,error=200,call=cuModuleLoadDataEx", "CUDA_ERROR_INVALID_IMAGE"},
};

static void set_file(const Daemon *daemon, const char *name, bool exists)
{
    g_autofree char *path = daemon_path(daemon, name);

    g_assert_true(exists ? g_file_set_contents(path, "", 0, NULL) : unlink(path) == 0);
}

static void test_poisoned_module_costs_its_job(Fixture *f)
{
    const Breakage *breakage = f->data;
    g_autofree char *ptx =
        g_strconcat(g_bytes_get_data(test_image("kernels.ptx"), NULL), "// POISON\n", NULL);
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    g_autoptr(gpuq_module) module = NULL;
    Trial trials[16];

    set_file(f->daemon, "broken", true);
    assert_ok(gpuq_module_load(f->peer->client, ptx, strlen(ptx), &module));
    gpuq_job_launch(job, module, "nothing");
    for (size_t i = 0; i < G_N_ELEMENTS(trials); i++) {
        if (i == G_N_ELEMENTS(trials) / 2)
            submitted(job);
        trial_submit(&trials[i], f->peer, MISCHIEF_NONE);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(trials); i++)
        trial_finish(&trials[i]);
    assert_ends(job, GPUQ_COMPILE_ERROR, breakage->message);
    assert_never_set_aside(f->daemon);

    /* The cause may have been the machine's, so the module is not condemned for good. */
    set_file(f->daemon, "broken", false);
    assert_ok(gpuq_run(job));
}

static void test_compilers_own_failure_is_not_remembered(Fixture *f)
{
    g_autoptr(gpuq_job) job = job_of_kernel(f->peer, "nothing");

    assert_ends(submitted(job), GPUQ_INTERRUPTED, "");
    assert_ok(gpuq_run(job));
}

static void test_cancel_does_not_wait_for_a_hang(Fixture *f)
{
    g_autofree char *hung = daemon_path(f->daemon, "hung");
    g_autoptr(gpuq_job) job = submitted(job_of_kernel(f->peer, "nothing"));

    await_true(g_file_test(hung, G_FILE_TEST_EXISTS));
    assert_ok(gpuq_cancel(job));
    assert_ends(job, GPUQ_CANCELLED, "");
    g_clear_pointer(&job, gpuq_job_free);
    g_clear_pointer(&f->peer, peer_free);
    daemon_stop(f->daemon);
}

static bool health_is(Daemon *daemon, const char *health)
{
    g_autoptr(cJSON) status = daemon_status(daemon);

    return g_str_equal(json_text_at(status, "devices.1.health"), health);
}

static void test_sick_gpu_is_set_aside_and_comes_back(Fixture *f)
{
    uint32_t value = 0;
    g_autoptr(gpuq_job) pinned = job_increment(f->peer, &value, 1);
    const char *sick_uuid = gpuq_device_uuid(f->peer->client, 1);
    Trial trials[200];

    gpuq_job_pin(pinned, "1");
    assert_ok(gpuq_run(pinned));
    set_file(f->daemon, "sick", true);
    for (size_t i = 0; i < G_N_ELEMENTS(trials); i++) {
        if (i == G_N_ELEMENTS(trials) / 4)
            submitted(pinned);
        trial_submit(&trials[i], f->peer, MISCHIEF_NONE);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(trials); i++) {
        assert_ends(trials[i].job, GPUQ_OK, "");
        g_assert_cmpstr(gpuq_job_device(trials[i].job), !=, sick_uuid);
        trial_finish(&trials[i]);
    }
    await_true(health_is(f->daemon, "set_aside"));

    g_autoptr(cJSON) status = daemon_status(f->daemon);
    assert_contains(json_text_at(status, "devices.1.reason"), "CUDA_ERROR_ECC_UNCORRECTABLE");
    g_assert_cmpstr(json_text_at(status, "devices.0.health"), ==, "ok");
    g_assert_cmpstr(json_text_at(status, "devices.2.health"), ==, "ok");
    g_assert_cmpint(gpuq_job_status(pinned), ==, GPUQ_PENDING);

    set_file(f->daemon, "sick", false);
    assert_ends(pinned, GPUQ_OK, "");
    g_assert_cmpuint(value, ==, 2);
    g_assert_true(health_is(f->daemon, "ok"));
    g_assert_cmpint(daemon_count(f->daemon, "jobs.ended.fault"), ==, 0);
}

/* The error is one that a bad kernel could cause. */
static void test_gpu_on_which_every_kernel_crashes(Fixture *f)
{
    g_autoptr(gpuq_job) job = job_of_kernel(f->peer, "nothing");

    await_true(count_executors(f->daemon, "spare") == 4);
    gpuq_job_pin(job, "1");
    assert_ok(gpuq_run(job));
    set_file(f->daemon, "sick", true);
    submitted(job);
    await_true(health_is(f->daemon, "set_aside") || gpuq_job_status(job) != GPUQ_PENDING);
    for (int i = 0; i < 20; i++)
        trial_run(f->peer, MISCHIEF_NONE);

    set_file(f->daemon, "sick", false);
    assert_ends(job, GPUQ_OK, "");
    g_assert_cmpint(daemon_count(f->daemon, "jobs.ended.fault"), ==, 0);
}

int main(int argc, char **argv)
{
    g_autoptr(GStringChunk) rules = g_string_chunk_new(256);

    fixture_init(&argc, &argv);
    for (const Breakage *b = BREAKAGES; b < BREAKAGES + G_N_ELEMENTS(BREAKAGES); b++) {
        g_autofree char *path = g_strconcat("/broken-driver/", b->name, NULL);
        g_autofree char *rule = g_strconcat(b->rule, ",marker=POISON,while=$DIR/broken", NULL);

        fixture_add_data(path,
                         DAEMON(.gpus = 1, .flags = "--set limits.compile_time=1500ms",
                                .faults = g_string_chunk_insert(rules, rule)),
                         test_poisoned_module_costs_its_job, b);
    }
    fixture_add(
        "/broken-driver/cancel-compiling",
        DAEMON(.gpus = 1, .faults = "hang,call=nvPTXCompilerCompile,marker=saxpy,fired=$DIR/hung"),
        test_cancel_does_not_wait_for_a_hang);
    fixture_add(
        "/broken-driver/cancel-loading",
        DAEMON(.gpus = 1, .faults = "hang,call=cuModuleLoadDataEx,marker=saxpy,fired=$DIR/hung"),
        test_cancel_does_not_wait_for_a_hang);
    fixture_add("/broken-driver/sick-gpu",
                DAEMON(.gpus = 3, .faults = "sick,device=1,while=$DIR/sick"),
                test_sick_gpu_is_set_aside_and_comes_back);
    fixture_add("/broken-driver/crashing-gpu",
                DAEMON(.gpus = 2, .flags = "--set daemon.spares=2",
                       .faults = "sick,device=1,error=719,while=$DIR/sick"),
                test_gpu_on_which_every_kernel_crashes);
    fixture_add("/broken-driver/compiler-fails-once",
                DAEMON(.gpus = 1, .faults = "fail,call=nvPTXCompilerCompile,nth=1"),
                test_compilers_own_failure_is_not_remembered);
    return fixture_run();
}
