/* How a daemon starts, finds its GPUs, and stops. */
#include "tests/support/fixture.h"

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIMULATED_UUID(index) "GPU-51a0000" #index "-0000-4000-8000-000000000000"

static void assert_refuses(const DaemonSpec *spec, int code, const char *part)
{
    g_autoptr(Daemon) daemon = daemon_new();

    daemon_spawn(daemon, spec);
    g_assert_cmpint(daemon_wait(daemon), ==, code);

    g_autofree char *log = daemon_log(daemon);
    assert_contains(log, part);
    g_assert_false(g_file_test(daemon->socket, G_FILE_TEST_EXISTS));
}

/* Where there is a driver, it is shown no GPU. */
static void test_without_a_gpu_it_names_the_simulator(void)
{
    assert_refuses(DAEMON(.gpu_only = true, .environment = "CUDA_VISIBLE_DEVICES="), 1,
                   "use --simulate");
    assert_refuses(DAEMON(.gpu_only = true,
                          .environment = "CUDA_VISIBLE_DEVICES=", .flags = "--isolation thread"),
                   1, "use --simulate");
}

static void test_wrong_flags_are_refused(void)
{
    assert_refuses(SIMULATED(.flags = "--frobnicate"), 2, "unknown option --frobnicate");
    assert_refuses(SIMULATED(.flags = "--isolation"), 2, "--isolation needs a value");
    assert_refuses(SIMULATED(.flags = "--isolation none"), 2, "one of process, thread");
    assert_refuses(SIMULATED(.flags = "--simulate 0"), 2, "an integer from 1 to 64");
    assert_refuses(SIMULATED(.flags = "--simulate-memory 1G,2G"), 2, "2 memory sizes");
    assert_refuses(SIMULATED(.flags = "--set daemon.devices=7"), 1, "names \"7\"");
    assert_refuses(SIMULATED(.flags = "stray"), 2, "unexpected argument stray");
    assert_refuses(DAEMON(.gpu_only = true, .flags = "--simulate-memory 1G"), 2,
                   "needs --simulate");

    g_autofree char *name = g_strnfill(120, 'x');
    g_autofree char *flags = g_strconcat("--socket $DIR/", name, NULL);
    assert_refuses(SIMULATED(.flags = flags), 1, "1 to 107 bytes");
}

static void test_only_the_chosen_gpus_are_used(Fixture *f)
{
    static const char *const UUIDS[] = {SIMULATED_UUID(3), SIMULATED_UUID(1)};

    g_assert_cmpuint(gpuq_device_count(f->peer->client), ==, 2);
    g_assert_null(gpuq_device_uuid(f->peer->client, 2));
    for (size_t i = 0; i < G_N_ELEMENTS(UUIDS); i++) {
        g_autoptr(gpuq_job) job = job_of_kernel(f->peer, "nothing");

        g_assert_cmpstr(gpuq_device_uuid(f->peer->client, i), ==, UUIDS[i]);
        gpuq_job_pin(job, i ? "1" : "0");
        assert_ok(gpuq_run(job));
        g_assert_cmpstr(gpuq_job_device(job), ==, UUIDS[i]);
    }
}

static void test_a_second_daemon_is_refused(Fixture *f)
{
    g_autofree char *flags = g_strconcat("--socket ", f->daemon->socket, NULL);

    assert_refuses(SIMULATED(.flags = flags), 1, "another daemon is already listening");

    g_autoptr(Peer) later = peer_new(f->daemon, NULL);
    assert_saxpy_works(later->client, later->kernels, 10);
}

static void test_a_stale_socket_is_replaced(Fixture *f)
{
    gpuq_client *client;

    assert_saxpy_works(f->peer->client, f->peer->kernels, 10);
    g_assert_cmpint(daemon_signal(f->daemon, SIGKILL), ==, 128 + SIGKILL);
    g_assert_true(g_file_test(f->daemon->socket, G_FILE_TEST_EXISTS));
    assert_fails(gpuq_connect(f->daemon->socket, &client), GPUQ_DISCONNECTED, "no daemon answers");

    daemon_start(f->daemon, f->spec);
    g_autoptr(Peer) later = peer_new(f->daemon, NULL);
    assert_saxpy_works(later->client, later->kernels, 10);
}

static void test_a_file_in_the_way_is_kept(void)
{
    g_autoptr(Daemon) daemon = daemon_new();
    g_autofree char *text = NULL;

    g_assert_true(g_file_set_contents(daemon->socket, "precious", -1, NULL));
    daemon_spawn(daemon, SIMULATED());
    g_assert_cmpint(daemon_wait(daemon), ==, 1);
    g_assert_true(daemon_has_logged(daemon, "exists and is not a socket"));
    g_assert_true(g_file_get_contents(daemon->socket, &text, NULL, NULL));
    g_assert_cmpstr(text, ==, "precious");
}

static void test_the_socket_is_private(Fixture *f)
{
    struct stat info;

    g_assert_no_errno(stat(f->daemon->socket, &info));
    g_assert_cmpuint(info.st_mode & 0777, ==, 0600);
}

static void test_sigterm_finishes_accepted_work(Fixture *f)
{
    g_autoptr(gpuq_job) nap = submitted(job_nap(f->peer, 200));
    g_autoptr(gpuq_job) late = job_of_kernel(f->peer, "nothing");
    uint32_t values[200] = {0};
    gpuq_job *jobs[G_N_ELEMENTS(values)];

    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++)
        jobs[i] = submitted(job_increment(f->peer, &values[i], 1));
    daemon_stop(f->daemon);

    assert_ends(nap, GPUQ_OK, "");
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        assert_ends(jobs[i], GPUQ_OK, "");
        g_assert_cmpuint(values[i], ==, 1);
        gpuq_job_free(jobs[i]);
    }
    assert_fails(gpuq_run(late), GPUQ_DISCONNECTED, "");
}

static void test_work_past_the_grace_period_is_interrupted(Fixture *f)
{
    g_autoptr(gpuq_job) running = occupy_gpu(f->daemon, f->peer, "0");
    g_autoptr(gpuq_job) queued = submitted(job_nap(f->peer, LONG_NAP_MS));

    daemon_stop(f->daemon);
    g_assert_true(daemon_has_logged(f->daemon, "the grace period is over, with 2 jobs"));
    assert_ends(running, GPUQ_INTERRUPTED, "the daemon stopped");
    assert_ends(queued, GPUQ_INTERRUPTED, "the daemon stopped");
}

static void test_a_second_signal_ends_the_grace_period(Fixture *f)
{
    g_autoptr(gpuq_job) running = occupy_gpu(f->daemon, f->peer, "0");
    g_autoptr(gpuq_job) late = job_of_kernel(f->peer, "nothing");

    g_assert_no_errno(kill(f->daemon->pid, SIGINT));
    daemon_await(f->daemon, "draining", true);
    assert_fails(gpuq_run(late), GPUQ_BUSY, "the daemon is stopping");
    g_assert_cmpint(gpuq_job_status(running), ==, GPUQ_PENDING);

    daemon_stop(f->daemon);
    assert_ends(running, GPUQ_INTERRUPTED, "the daemon stopped");
}

static void test_it_exits_when_idle_and_not_before(Fixture *f)
{
    g_autoptr(gpuq_job) job = job_nap(f->peer, 1200);

    g_clear_pointer(&f->daemon->monitor, conversation_free);
    assert_ok(gpuq_run(job));
    g_assert_false(daemon_has_logged(f->daemon, "stopping"));

    assert_ok(gpuq_close(g_steal_pointer(&f->peer->client)));
    g_assert_cmpint(daemon_wait(f->daemon), ==, 0);
    g_assert_true(daemon_has_logged(f->daemon, "daemon.idle_exit"));
    g_assert_false(g_file_test(f->daemon->socket, G_FILE_TEST_EXISTS));
}

static bool has_mapped(pid_t pid, const char *library)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", pid);
    g_autofree char *maps = NULL;

    g_assert_true(g_file_get_contents(path, &maps, NULL, NULL));
    return strstr(maps, library) != NULL;
}

static void test_only_executors_load_the_driver(Fixture *f)
{
    const char *driver = on_real_gpu() ? "libcuda.so" : "libgpuq-sim.so";
    g_autoptr(gpuq_job) job = job_of_kernel(f->peer, "nothing");

    gpuq_job_pin(job, "0");
    assert_ok(gpuq_run(job));
    g_assert_true(has_mapped(daemon_count(f->daemon, "devices.0.executors.0.pid"), driver));
    g_assert_false(has_mapped(f->daemon->pid, driver) && !g_getenv("GPUQ_TEST_WRAPPER"));
    g_assert_false(has_mapped(getpid(), driver));
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    g_test_add_func("/start/without-a-gpu-it-names-the-simulator",
                    test_without_a_gpu_it_names_the_simulator);
    g_test_add_func("/start/wrong-flags-are-refused", test_wrong_flags_are_refused);
    g_test_add_func("/start/a-file-in-the-way-is-kept", test_a_file_in_the_way_is_kept);
    fixture_add("/start/respects-cuda-visible-devices",
                SIMULATED(.environment = "CUDA_VISIBLE_DEVICES=3," SIMULATED_UUID(1)),
                test_only_the_chosen_gpus_are_used);
    fixture_add("/start/respects-cuda-visible-devices-with-thread-isolation",
                SIMULATED(.environment = "CUDA_VISIBLE_DEVICES=3,1", .flags = "--isolation thread"),
                test_only_the_chosen_gpus_are_used);
    fixture_add("/start/uses-the-configured-devices",
                SIMULATED(.flags = "--set daemon.devices=" SIMULATED_UUID(3) ",1"),
                test_only_the_chosen_gpus_are_used);
    fixture_add("/start/a-second-daemon-is-refused", NULL, test_a_second_daemon_is_refused);
    fixture_add("/start/a-stale-socket-is-replaced", SIMULATED(.gpus = 1),
                test_a_stale_socket_is_replaced);
    fixture_add("/start/the-socket-is-private", NULL, test_the_socket_is_private);
    fixture_add("/start/only-executors-load-the-driver", NULL, test_only_executors_load_the_driver);
    fixture_add("/stop/sigterm-finishes-accepted-work", DAEMON(.gpus = 2),
                test_sigterm_finishes_accepted_work);
    fixture_add("/stop/sigterm-finishes-accepted-work-with-thread-isolation",
                SIMULATED(.flags = "--isolation thread"), test_sigterm_finishes_accepted_work);
    fixture_add("/stop/work-past-the-grace-period-is-interrupted",
                DAEMON(.gpus = 1, .flags = "--set daemon.grace=100ms"),
                test_work_past_the_grace_period_is_interrupted);
    fixture_add("/stop/a-second-signal-ends-the-grace-period", SIMULATED(.gpus = 1),
                test_a_second_signal_ends_the_grace_period);
    fixture_add("/stop/when-idle-and-not-before",
                SIMULATED(.gpus = 1, .flags = "--set daemon.idle_exit=1s"),
                test_it_exits_when_idle_and_not_before);
    return fixture_run();
}
