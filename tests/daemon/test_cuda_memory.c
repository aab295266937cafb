/* Buffers in the client's own CUDA memory, and mapped residents. The memory of a mapped resident
 * serves as the client's own, so these tests make no CUDA call themselves. */
#include "tests/support/fixture.h"

#include <dlfcn.h>

#define COUNT 64
#define BYTES (COUNT * sizeof(uint32_t))
/* More than the daemon saves of a resident, so that it cannot repeat a writer. */
#define UNSAVED_BYTES (2 * MIB)
#define FAILING_ONCE \
    DAEMON(.gpus = 1, .faults = "sick,kernel=increment_then,nth=1,while=$DIR/armed")

G_DEFINE_AUTOPTR_CLEANUP_FUNC(gpuq_mapping, gpuq_mapping_free)

/* Zeros, on CUDA device 0. */
static gpuq_mapping *device_memory(const Peer *peer, size_t size_bytes)
{
    g_autoptr(gpuq_resident) resident = NULL;
    gpuq_mapping *mapping = NULL;

    assert_ok(gpuq_resident_new_on(peer->client, gpuq_cuda_uuid(0), size_bytes, &resident));
    assert_ok(gpuq_resident_map(resident, &mapping));
    g_assert_cmpint(gpuq_mapping_device(mapping), ==, 0);
    return mapping;
}

static void assert_holds(const gpuq_mapping *memory, uint32_t value)
{
    uint32_t values[COUNT];

    assert_ok(gpuq_cuda_read(values, 0, gpuq_mapping_address(memory), BYTES));
    for (int i = 0; i < COUNT; i++)
        g_assert_cmpuint(values[i], ==, value);
}

static gpuq_job *increment(const Peer *peer, const gpuq_mapping *memory, size_t size_bytes,
                           Conduct conduct)
{
    void *address = gpuq_mapping_address(memory);
    gpuq_job *job = gpuq_job_new(peer->client);
    gpuq_buffer *buffer = gpuq_buffer_inout(job, address, address, size_bytes);
    gpuq_launch *launch = launch_over(job, peer->kernels, "increment_then", COUNT);

    assert_ok(gpuq_buffer_cuda(buffer, 0, 0));
    gpuq_arg_buffer(launch, 0, buffer, 0);
    gpuq_arg_u32(launch, 1, COUNT);
    gpuq_arg_u32(launch, 2, conduct);
    return job;
}

static void test_a_job_can_change_its_route(Fixture *f)
{
    g_autoptr(gpuq_mapping) memory = device_memory(f->peer, BYTES);
    g_autoptr(gpuq_job) job = increment(f->peer, memory, BYTES, CONDUCT_GOOD);

    for (uint32_t run = 1; run <= 4; run++) {
        gpuq_job_check(job, run % 2 == 0);
        assert_ok(gpuq_run(job));
        assert_holds(memory, run);
    }
    gpuq_cuda_trim(f->peer->client);
    g_assert_cmpuint(daemon_count(f->daemon, "devices.0.resident_bytes"), ==, 2 * MIB);
}

static void test_a_mapped_resident_comes_back_and_stays(Fixture *f)
{
    for (int named = 0; named < 2; named++) {
        g_autoptr(gpuq_resident) resident = NULL;
        g_autoptr(gpuq_mapping) mapping = NULL;
        g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
        gpuq_launch *launch = launch_over(job, f->peer->kernels, "increment_then", COUNT);

        if (named) {
            assert_ok(gpuq_resident_new_named(f->peer->client, "x", "note", "0", BYTES, &resident));
            gpuq_resident_free(resident);
            assert_ok(gpuq_resident_open(f->peer->client, "x", &resident));
            g_assert_cmpstr(gpuq_resident_note(resident), ==, "note");
            assert_ok(gpuq_resident_remove(f->peer->client, "x"));
        } else {
            assert_ok(gpuq_resident_new_on(f->peer->client, "0", BYTES, &resident));
        }
        gpuq_arg_buffer(launch, 0, gpuq_buffer_resident(job, resident, GPUQ_WRITE), 0);
        gpuq_arg_u32(launch, 1, COUNT);
        gpuq_arg_u32(launch, 2, CONDUCT_GOOD);
        gpuq_job_pin(job, "1");
        assert_ok(gpuq_run(job));
        assert_ok(gpuq_resident_map(resident, &mapping));
        assert_holds(mapping, 1);

        assert_fails(gpuq_run(job), GPUQ_INVALID, "stays on GPU 0");
        assert_ok(gpuq_resident_recover(resident));
        gpuq_job_pin(job, NULL);
        assert_ok(gpuq_run(job));
        assert_holds(mapping, 2);
    }
}

static void test_only_ok_writes(Fixture *f)
{
    g_autoptr(gpuq_mapping) memory = device_memory(f->peer, BYTES);
    g_autoptr(gpuq_job) crash = increment(f->peer, memory, BYTES, CONDUCT_CRASH);
    g_autoptr(gpuq_job) hang = increment(f->peer, memory, BYTES, CONDUCT_HANG);

    assert_fails(gpuq_run(crash), GPUQ_FAULT, "");
    assert_ok(gpuq_cancel(submitted(hang)));
    assert_ends(hang, GPUQ_CANCELLED, "");
    assert_holds(memory, 0);
}

/* The daemon gives the job up, so the library sends it again. */
static void test_a_lost_executor_is_survived(Fixture *f)
{
    g_autoptr(gpuq_options) options = gpuq_options_new();

    gpuq_options_own_loop(options, g_strcmp0(f->data, "own loop") == 0);

    g_autoptr(Peer) peer = peer_new(f->daemon, options);
    g_autoptr(gpuq_mapping) memory = device_memory(peer, UNSAVED_BYTES);
    g_autoptr(gpuq_job) job = increment(peer, memory, UNSAVED_BYTES, CONDUCT_GOOD);
    g_autofree char *armed = daemon_path(f->daemon, "armed");

    for (int i = 0; i < 3; i++)
        assert_ok(gpuq_run(job));
    g_assert_true(g_file_set_contents(armed, "", 0, NULL));
    assert_ok(f->data ? gpuq_wait(submitted(job), -1) : gpuq_run(job));
    g_assert_cmpint(daemon_count(f->daemon, "jobs.ended.interrupted"), ==, 1);
    assert_holds(memory, 4);
}

static void test_a_full_quota_means_the_host(Fixture *f)
{
    g_autoptr(gpuq_mapping) memory = device_memory(f->peer, BYTES);
    g_autoptr(gpuq_resident) filler = NULL;
    g_autoptr(gpuq_job) job = increment(f->peer, memory, BYTES, CONDUCT_GOOD);
    gpuq_mapping *refused = NULL;

    assert_ok(gpuq_resident_new(f->peer->client, BYTES, &filler));
    assert_fails(gpuq_resident_map(filler, &refused), GPUQ_BUSY, "quotas.device_memory");
    assert_ok(gpuq_run(job));
    assert_holds(memory, 1);
}

static void test_mistakes_are_refused(Fixture *f)
{
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    uint32_t value = 0;

    assert_fails(gpuq_buffer_cuda(NULL, 0, 0), GPUQ_INVALID, "NULL");
    assert_fails(gpuq_buffer_cuda(gpuq_buffer_in(job, &value, 4), 0, 0), GPUQ_INVALID, "without");
    assert_fails(gpuq_buffer_cuda(gpuq_buffer_inout(job, &value, &value, 4), 0, 1), GPUQ_INVALID,
                 "goes to 1");
    assert_fails(gpuq_buffer_cuda(gpuq_buffer_out(job, &value, 4), GPUQ_ON_HOST, 99),
                 GPUQ_SYSTEM_ERROR, "CUDA_ERROR_INVALID_DEVICE");
    assert_fails(gpuq_resident_map(NULL, NULL), GPUQ_INVALID, "NULL");
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    if (!on_real_gpu()) {
        g_autofree char *driver = build_path("share/tests/driver/libcuda.so.1");

        g_setenv("GPUQ_SIM_DEVICES", "1073741824", true);
        g_assert_nonnull(dlopen(driver, RTLD_NOW));
    }
    /* The driver opens its descriptors before any test counts them. */
    g_assert_nonnull(gpuq_cuda_uuid(0));

    fixture_add("/cuda/a-job-can-change-its-route", DAEMON(.gpus = 1),
                test_a_job_can_change_its_route);
    fixture_add("/cuda/only-ok-writes", NULL, test_only_ok_writes);
    fixture_add("/cuda/a-mapped-resident-comes-back-and-stays", SIMULATED(.gpus = 2),
                test_a_mapped_resident_comes_back_and_stays);
    fixture_add("/cuda/a-lost-executor-is-survived/run", FAILING_ONCE,
                test_a_lost_executor_is_survived);
    fixture_add_data("/cuda/a-lost-executor-is-survived/submit", FAILING_ONCE,
                     test_a_lost_executor_is_survived, "submit");
    fixture_add_data("/cuda/a-lost-executor-is-survived/own-loop", FAILING_ONCE,
                     test_a_lost_executor_is_survived, "own loop");
    fixture_add(
        "/cuda/a-full-quota-means-the-host",
        DAEMON(.gpus = 1, .flags = "--set quotas.device_memory=4M --set quotas.spilled_memory=0"),
        test_a_full_quota_means_the_host);
    fixture_add("/cuda/mistakes-are-refused", NULL, test_mistakes_are_refused);
    return fixture_run();
}
