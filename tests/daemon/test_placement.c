/* Which GPU a job gets, and when, as memory allows. */
#include "tests/support/fixture.h"

#include <stdatomic.h>

static gpuq_job *needing(gpuq_job *job, size_t size_bytes)
{
    gpuq_buffer_scratch(job, size_bytes);
    return job;
}

static void assert_ran_on(const Peer *peer, gpuq_job *job, size_t index)
{
    assert_ends(job, GPUQ_OK, "");
    g_assert_cmpstr(gpuq_job_device(job), ==, gpuq_device_uuid(peer->client, index));
}

static void test_a_job_goes_where_it_fits(Fixture *f)
{
    gpuq_job *jobs[4];

    g_assert_cmpint(daemon_count(f->daemon, "devices.1.memory_bytes"), ==, 256 * MIB);
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++)
        jobs[i] = submitted(needing(job_of_kernel(f->peer, "nothing"), 100 * MIB));
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        assert_ran_on(f->peer, jobs[i], 1);
        gpuq_job_free(jobs[i]);
    }
}

static void test_what_could_never_fit_is_refused_at_once(Fixture *f)
{
    g_autoptr(gpuq_job) anywhere = needing(job_of_kernel(f->peer, "nothing"), 256 * MIB);
    g_autoptr(gpuq_job) pinned = needing(job_of_kernel(f->peer, "nothing"), 100 * MIB);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "1");

    assert_fails(gpuq_run(anywhere), GPUQ_TOO_LARGE, "no GPU that it may use can give more than");
    gpuq_job_pin(pinned, "2");
    assert_fails(gpuq_run(pinned), GPUQ_TOO_LARGE, "no GPU that it may use can give more than");
    release_gpu(nap);
}

static void test_two_jobs_of_60_percent_both_finish(Fixture *f)
{
    size_t size_bytes = daemon_count(f->daemon, "devices.0.memory_bytes") / 10 * 6;
    g_autoptr(gpuq_options) options = gpuq_options_new();

    /* From one executor, and then from two, of which the first has the memory in its pool. */
    for (int is_private = 0; is_private < 2; is_private++) {
        gpuq_options_private(options, is_private);

        uint64_t first_ns[2], second_ns[2];
        g_autoptr(Peer) other = peer_new(f->daemon, options);
        g_autoptr(gpuq_job) first = needing(job_stamp(f->peer, first_ns, 20), size_bytes);
        g_autoptr(gpuq_job) second = needing(job_stamp(other, second_ns, 20), size_bytes);

        gpuq_job_pin(first, "0");
        gpuq_job_pin(second, "0");
        submitted(first);
        submitted(second);
        assert_ends(first, GPUQ_OK, "");
        assert_ends(second, GPUQ_OK, "");
        g_assert_true(first_ns[1] <= second_ns[0] || second_ns[1] <= first_ns[0]);
    }
}

static void test_a_job_waits_for_a_resident_to_go(Fixture *f)
{
    g_autoptr(gpuq_job) large = needing(job_of_kernel(f->peer, "nothing"), 150 * MIB);
    g_autoptr(Peer) other = peer_new(f->daemon, NULL);
    gpuq_resident *resident;

    assert_ok(gpuq_resident_new(other->client, 150 * MIB, &resident));
    submitted(large);
    daemon_await(f->daemon, "jobs.queued", 1);
    /* It holds up nobody else meanwhile. */
    assert_saxpy_works(other->client, other->kernels, 100000);
    g_assert_cmpint(gpuq_job_status(large), ==, GPUQ_PENDING);

    gpuq_resident_free(resident);
    assert_ends(large, GPUQ_OK, "");
}

/* The other program is a second daemon on the same simulated GPUs. */
static void test_memory_that_another_program_holds_counts(void)
{
    if (skip_unless_possible(SIMULATED()))
        return;

    g_autoptr(Daemon) daemon = daemon_new(), rival = daemon_new();
    g_autofree char *state = daemon_path(daemon, "gpus");
    g_autofree char *environment = g_strconcat("GPUQ_SIM_STATE=", state, NULL);
    const DaemonSpec spec = {2, "--simulate-memory 256M", environment, .simulator_only = true};
    gpuq_resident *held;

    g_assert_true(g_file_set_contents(state, "", 0, NULL));
    daemon_start(daemon, &spec);
    daemon_start(rival, &spec);

    g_autoptr(Peer) peer = peer_new(daemon, NULL), holder = peer_new(rival, NULL);
    g_autoptr(gpuq_job) job = needing(job_of_kernel(peer, "nothing"), 120 * MIB);
    assert_ok(gpuq_resident_new_on(holder->client, "0", 150 * MIB, &held));
    for (int round = 0; round < 3; round++)
        assert_ran_on(peer, submitted(job), 1);

    gpuq_job_pin(job, "0");
    submitted(job);
    await_true(daemon_count(daemon, "devices.0.memory_used_bytes") >= (gint64)(150 * MIB));
    g_assert_cmpint(gpuq_wait(job, 100), ==, GPUQ_PENDING);
    gpuq_resident_free(held);
    assert_ran_on(peer, job, 0);
}

static void test_an_unexpected_shortage_requeues_the_job(Fixture *f)
{
    g_autofree char *armed = daemon_path(f->daemon, "armed");
    g_autofree char *fired = daemon_path(f->daemon, "fired");

    assert_saxpy_works(f->peer->client, f->peer->kernels, 10);
    g_assert_true(g_file_set_contents(armed, "", 0, NULL));
    assert_saxpy_works(f->peer->client, f->peer->kernels, 100000);
    g_assert_true(g_file_test(fired, G_FILE_TEST_EXISTS));
    g_assert_cmpint(daemon_count(f->daemon, "devices.*.restarts"), ==, 0);
}

typedef struct {
    atomic_bool over;
    atomic_uint ended;
} Flood;

static void run_again(gpuq_job *job, void *data)
{
    Flood *flood = data;

    g_assert_cmpint(gpuq_job_status(job), ==, GPUQ_OK);
    flood->ended++;
    if (!flood->over)
        assert_ok(gpuq_submit(job, run_again, flood));
}

/* The small jobs overlap, and stop only once the large one has ended. */
static void test_small_jobs_do_not_starve_a_large_one(Fixture *f)
{
    g_autoptr(Peer) flooder = peer_new(f->daemon, NULL);
    g_autoptr(gpuq_job) large = needing(job_of_kernel(f->peer, "nothing"), 90 * MIB);
    Flood flood = {0};

    for (int i = 0; i < 8; i++) {
        g_autoptr(gpuq_job) small = needing(job_nap(flooder, 2), 16 * MIB);

        assert_ok(gpuq_submit(small, run_again, &flood));
    }
    await_true(flood.ended >= 8);
    assert_ends(submitted(large), GPUQ_OK, "");
    flood.over = true;
    assert_ok(gpuq_flush(flooder->client));
}

static void test_a_new_module_prefers_an_idle_gpu(Fixture *f)
{
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "printing.ptx");
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_job *nap = job_nap(f->peer, LONG_NAP_MS);

    gpuq_job_pin(nap, "0");
    submitted(nap);
    daemon_await(f->daemon, "devices.0.running", 1);
    gpuq_arg_u64(gpuq_job_launch(job, module, "nap_alone"), 0, 0);
    assert_ran_on(f->peer, submitted(job), 1);
    release_gpu(nap);
}

static void test_a_pinned_job_waits_for_its_gpu(Fixture *f)
{
    g_autoptr(gpuq_job) pinned = job_of_kernel(f->peer, "nothing");
    g_autoptr(gpuq_job) other = job_of_kernel(f->peer, "nothing");
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "2");

    gpuq_job_pin(pinned, gpuq_device_uuid(f->peer->client, 2));
    submitted(pinned);
    gpuq_job_pin(other, "3");
    assert_ran_on(f->peer, submitted(other), 3);
    g_assert_cmpint(gpuq_job_status(pinned), ==, GPUQ_PENDING);
    release_gpu(nap);
    assert_ran_on(f->peer, pinned, 2);

    gpuq_job_pin(other, "4");
    assert_fails(gpuq_run(other), GPUQ_INVALID, "there is no GPU");
}

int main(int argc, char **argv)
{
    const DaemonSpec *unequal = SIMULATED(.gpus = 3, .flags = "--simulate-memory 64M,256M,96M");
    const DaemonSpec *small = SIMULATED(.gpus = 1, .flags = "--simulate-memory 256M");

    fixture_init(&argc, &argv);
    fixture_add("/placement/a-job-goes-where-it-fits", unequal, test_a_job_goes_where_it_fits);
    fixture_add("/placement/what-could-never-fit-is-refused-at-once", unequal,
                test_what_could_never_fit_is_refused_at_once);
    fixture_add("/placement/two-jobs-of-60-percent-both-finish", on_real_gpu() ? NULL : small,
                test_two_jobs_of_60_percent_both_finish);
    fixture_add("/placement/a-job-waits-for-a-resident-to-go", small,
                test_a_job_waits_for_a_resident_to_go);
    g_test_add_func("/placement/memory-that-another-program-holds-counts",
                    test_memory_that_another_program_holds_counts);
    fixture_add("/placement/an-unexpected-shortage-requeues-the-job",
                DAEMON(.gpus = 1, .faults = "fail,call=cuMemAllocFromPoolAsync,nth=1,error=2,"
                                            "while=$DIR/armed,fired=$DIR/fired"),
                test_an_unexpected_shortage_requeues_the_job);
    fixture_add("/placement/small-jobs-do-not-starve-a-large-one",
                SIMULATED(.gpus = 1, .flags = "--simulate-memory 128M"),
                test_small_jobs_do_not_starve_a_large_one);
    fixture_add("/placement/a-new-module-prefers-an-idle-gpu", SIMULATED(.gpus = 2),
                test_a_new_module_prefers_an_idle_gpu);
    fixture_add("/placement/a-pinned-job-waits-for-its-gpu", SIMULATED(),
                test_a_pinned_job_waits_for_its_gpu);
    return fixture_run();
}
