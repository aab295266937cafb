/* Being run as a service: notices, reloading, waiting for the driver, the log, and what is kept of
 * jobs that have ended. */
#include "tests/daemon/mischief.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static void put_file(const Daemon *daemon, const char *name, const char *text)
{
    g_autofree char *path = daemon_path(daemon, name);

    g_assert_true(g_file_set_contents(path, text, -1, NULL));
}

static void reload(Daemon *daemon, const char *settings, const char *logged)
{
    put_file(daemon, "conf", settings);
    g_assert_no_errno(kill(daemon->pid, SIGHUP));
    await_true(daemon_has_logged(daemon, logged));
}

static void test_reload_changes_limits_and_nothing_else(void)
{
    g_autoptr(Daemon) daemon = daemon_new();

    put_file(daemon, "conf", "");
    daemon_start(daemon, SIMULATED(.gpus = 1, .flags = "--config $DIR/conf"));

    g_autoptr(Peer) peer = peer_new(daemon, NULL);
    g_autoptr(gpuq_job) job = job_nap(peer, 0);
    gpuq_job *nap = occupy_gpu(daemon, peer, "0");

    reload(daemon, "[daemon]\nspares = 7\n[quotas]\njobs = 1\n", "changed: quotas.jobs\n");
    g_assert_true(daemon_has_logged(daemon, "only on a restart: daemon.spares\n"));
    assert_fails(gpuq_run(job), GPUQ_BUSY, "quotas.jobs");

    reload(daemon, "[quotas]\njobs = 5\nhandles = many\n", "not reloaded");
    g_assert_true(daemon_has_logged(daemon, "conf:3: quotas.handles"));
    assert_fails(gpuq_run(job), GPUQ_BUSY, "quotas.jobs");

    g_autofree char *path = daemon_path(daemon, "conf");
    g_assert_no_errno(unlink(path));
    g_assert_no_errno(mkfifo(path, 0600));
    g_assert_no_errno(kill(daemon->pid, SIGHUP));
    await_true(daemon_has_logged(daemon, "conf is not a regular file"));

    reload(daemon, "[quotas]\nexecutors = 2\n", "changed: quotas.executors, quotas.jobs\n");
    submitted(job);
    release_gpu(nap);
    assert_ends(job, GPUQ_OK, "");
}

static void test_a_file_out_of_reach_lifts_no_limit(void)
{
    g_autoptr(Daemon) daemon = daemon_new();
    g_autofree char *directory = daemon_path(daemon, "config/gpuq");
    g_autofree char *path = daemon_path(daemon, "config/gpuq/gpuqd.conf");

    g_assert_no_errno(g_mkdir_with_parents(directory, 0700));
    put_file(daemon, "config/gpuq/gpuqd.conf", "[quotas]\njobs = 1\n");
    daemon_start(daemon, SIMULATED(.gpus = 1));

    g_assert_no_errno(unlink(path));
    g_assert_no_errno(mkfifo(path, 0600));
    g_assert_no_errno(kill(daemon->pid, SIGHUP));
    await_true(daemon_has_logged(daemon, "gpuqd.conf is not a regular file"));

    g_assert_no_errno(unlink(path));
    g_assert_no_errno(symlink("nowhere", path));
    g_assert_no_errno(kill(daemon->pid, SIGHUP));
    await_true(daemon_has_logged(daemon, "No such file"));
    g_assert_false(daemon_has_logged(daemon, "quotas.jobs"));

    g_assert_no_errno(unlink(path));
    g_assert_no_errno(kill(daemon->pid, SIGHUP));
    await_true(daemon_has_logged(daemon, "changed: quotas.jobs\n"));
    daemon_stop(daemon);

    g_assert_no_errno(rmdir(directory));
    g_assert_no_errno(symlink("nowhere", directory));
    daemon_spawn(daemon, SIMULATED(.gpus = 1));
    g_assert_cmpint(daemon_wait(daemon), ==, 2);
    g_assert_true(daemon_has_logged(daemon, "gpuqd.conf"));
}

static bool heard(int fd, GString *notices, const char *part)
{
    char text[512];

    for (ssize_t size; (size = recv(fd, text, sizeof text, MSG_DONTWAIT)) > 0;)
        g_string_append_c(g_string_append_len(notices, text, size), '\n');
    return strstr(notices->str, part);
}

static int listen_for_notices(const Daemon *daemon)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    g_snprintf(address.sun_path, sizeof address.sun_path, "%s/notify", daemon->directory);
    g_assert_no_errno(bind(fd, (struct sockaddr *)&address, sizeof address));
    return fd;
}

static void test_manager_hears_each_state(void)
{
    g_autoptr(Daemon) daemon = daemon_new();
    g_autoptr(GString) notices = g_string_new("");
    int fd = listen_for_notices(daemon);

    put_file(daemon, "no-driver", "");
    daemon_spawn(daemon, DAEMON(.gpus = 2, .flags = "--set daemon.driver_wait=1m",
                                .faults = "fail,call=cuInit,error=100,while=$DIR/no-driver",
                                .environment = "NOTIFY_SOCKET=$DIR/notify WATCHDOG_USEC=600000"));
    await_true(heard(fd, notices, "STATUS=Waiting for the driver"));
    g_assert_false(heard(fd, notices, "READY=1"));

    g_autofree char *obstacle = daemon_path(daemon, "no-driver");
    g_assert_no_errno(unlink(obstacle));
    await_true(heard(fd, notices, "READY=1\nSTATUS=Serving: 2 of 2 simulated GPUs working"));
    await_true(heard(fd, notices, "WATCHDOG=1"));

    g_string_truncate(notices, 0);
    g_assert_no_errno(kill(daemon->pid, SIGHUP));
    await_true(heard(fd, notices, "READY=1"));
    assert_contains(notices->str, "RELOADING=1\nMONOTONIC_USEC=");

    g_assert_no_errno(kill(daemon->pid, SIGTERM));
    await_true(heard(fd, notices, "STOPPING=1"));
    close(fd);
    g_assert_cmpint(daemon_wait(daemon), ==, 0);
}

static void test_one_started_on_demand_sends_no_notices(void)
{
    g_autoptr(Daemon) daemon = daemon_new();
    g_autoptr(GString) notices = g_string_new("");
    int fd = listen_for_notices(daemon);

    daemon_spawn(daemon, SIMULATED(.gpus = 1, .flags = "--background --set daemon.idle_exit=1ms",
                                   .environment = "NOTIFY_SOCKET=$DIR/notify"));
    g_assert_cmpint(daemon_wait(daemon), ==, 0);
    await_true(!g_file_test(daemon->socket, G_FILE_TEST_EXISTS));
    g_assert_false(heard(fd, notices, "="));
    close(fd);
}

static void test_text_cannot_forge_a_line(void)
{
    g_autoptr(Daemon) daemon = daemon_new();

    put_file(daemon, "conf", "");
    daemon_start(daemon, SIMULATED(.gpus = 1, .flags = "--config $DIR/conf"));
    reload(daemon, "a\rgpuqd: error: \033[2J\n", "a\\x0dgpuqd: error: \\x1b[2J");
    g_assert_cmpint(daemon_signal(daemon, SIGTERM), ==, 0);

    daemon_spawn(daemon, SIMULATED(.gpus = 1, .flags = "--config $DIR/conf"));
    g_assert_cmpint(daemon_wait(daemon), ==, 2);
    g_assert_true(daemon_has_logged(daemon, "a\\x0dgpuqd: error: \\x1b[2J"));
}

static void test_a_socket_put_in_its_place_is_kept(void)
{
    g_autoptr(Daemon) daemon = daemon_new();
    g_autofree char *other = daemon_path(daemon, "other");

    daemon_start(daemon, SIMULATED(.gpus = 1));
    g_assert_no_errno(mknod(other, S_IFSOCK | 0600, 0));
    g_assert_no_errno(rename(other, daemon->socket));
    g_assert_cmpint(daemon_signal(daemon, SIGTERM), ==, 0);
    g_assert_true(g_file_test(daemon->socket, G_FILE_TEST_EXISTS));
}

static void test_waiting_for_the_driver_ends(void)
{
    g_autoptr(Daemon) daemon = daemon_new();

    daemon_spawn(daemon, DAEMON(.flags = "--isolation thread --set daemon.driver_wait=200ms",
                                .faults = "fail,call=cuInit,error=100"));
    g_assert_cmpint(daemon_wait(daemon), ==, 1);
    g_assert_true(daemon_has_logged(daemon, "CUDA_ERROR_NO_DEVICE"));
}

static void test_log_is_rationed(Fixture *f)
{
    /* Two messages have gone on the GPU and the socket. */
    for (int i = 0; i < 5; i++)
        trial_run(f->peer, MISCHIEF_OVERRUN);
    g_clear_pointer(&f->peer, peer_free);
    daemon_stop(f->daemon);

    g_autofree char *log = daemon_log(f->daemon);
    g_assert_cmpuint(count_occurrences(log, "ended as fault in kernel write_byte on GPU 0"), ==, 2);
    assert_contains(log, "warning: 4 messages were dropped");
}

static void test_metrics_count_stages_and_bytes(Fixture *f)
{
    for (int i = 0; i < 3; i++)
        trial_run(f->peer, MISCHIEF_NONE);
    trial_run(f->peer, MISCHIEF_HANG);

    g_autoptr(cJSON) metrics = peer_ask(f->peer, "{\"op\":\"metrics\"}");
    const cJSON *count;
    int total = 0;

    cJSON_ArrayForEach(count, json_at(metrics, "stages.run.counts"))
        total += count->valueint;
    g_assert_cmpint(total, ==, 4);
    g_assert_cmpfloat(json_at(metrics, "stages.run.sum_s")->valuedouble, >=, 0.1);
    g_assert_cmpint(json_number_at(metrics, "input_bytes"), ==, 3 * 4 * MISCHIEF_VALUES);
    g_assert_cmpint(json_number_at(metrics, "output_bytes"), ==, 3 * 4 * MISCHIEF_VALUES);
    g_assert_cmpint(cJSON_GetArraySize(json_at(metrics, "failures")), ==, 1);
    g_assert_cmpstr(json_text_at(metrics, "failures.0.status"), ==, "timeout");
    g_assert_cmpstr(json_text_at(metrics, "failures.0.kernel"), ==, "increment_then");
}

static void test_trace_has_each_job_once_and_counts_the_rest(Fixture *f)
{
    enum {
        KEPT = 4096,
        EXTRA = 10
    };
    g_autoptr(gpuq_job) job = job_nap(f->peer, 0);
    g_autoptr(Peer) tracer = peer_new(f->daemon, NULL);

    assert_ok(gpuq_run(job));
    cJSON_Delete(peer_ask(tracer, "{\"op\":\"trace\"}"));
    assert_ok(gpuq_run(job));

    g_autoptr(cJSON) one = peer_ask(tracer, "{\"op\":\"trace\"}");
    g_assert_cmpint(cJSON_GetArraySize(json_at(one, "jobs")), ==, 1);
    g_assert_cmpint(json_number_at(one, "jobs.0.job"), ==, gpuq_job_id(job));
    g_assert_cmpint(json_number_at(one, "jobs.0.stage_ns.3"), ==,
                    gpuq_job_time_ns(job, GPUQ_STAGE_RUN));

    for (int i = 0; i < KEPT + EXTRA; i++)
        gpuq_job_free(submitted(job_nap(f->peer, 0)));
    assert_ok(gpuq_flush(f->peer->client));

    g_autoptr(cJSON) many = peer_ask(tracer, "{\"op\":\"trace\"}");
    g_assert_cmpint(cJSON_GetArraySize(json_at(many, "jobs")), ==, KEPT);
    g_assert_cmpint(json_number_at(many, "dropped"), ==, EXTRA);
}

static void fault_as_other(void *daemon)
{
    g_autoptr(Peer) peer = peer_new(daemon, NULL);

    trial_run(peer, MISCHIEF_OVERRUN);
}

static void watch_own_jobs(void *data)
{
    Daemon *daemon = data;
    g_autoptr(Peer) peer = peer_new(daemon, NULL);

    cJSON_Delete(peer_ask(peer, "{\"op\":\"trace\"}"));
    trial_run(peer, MISCHIEF_NONE);
    /* Until the other user's job has ended too. */
    for (gint64 faults = 0; faults == 0; g_usleep(5000)) {
        g_autoptr(cJSON) status = peer_ask(peer, "{\"op\":\"status\"}");

        faults = json_number_at(status, "jobs.ended.fault");
        g_assert_cmpint(cJSON_GetArraySize(json_at(status, "failures")), ==, 0);
    }

    g_autoptr(cJSON) trace = peer_ask(peer, "{\"op\":\"trace\"}");
    g_assert_cmpint(cJSON_GetArraySize(json_at(trace, "jobs")), ==, 1);
    g_assert_cmpint(json_number_at(trace, "jobs.0.uid"), ==, UID_A);
}

static void test_users_see_only_their_own(Fixture *f)
{
    pid_t watcher = child_start(UID_A, watch_own_jobs, f->daemon);

    daemon_await(f->daemon, "jobs.ended.ok", 1);
    child_run(UID_B, fault_as_other, f->daemon);
    child_join(watcher);
    g_assert_cmpint(daemon_count(f->daemon, "failures.0.uid"), ==, UID_B);
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    g_test_add_func("/service/a-reload-changes-limits",
                    test_reload_changes_limits_and_nothing_else);
    g_test_add_func("/service/a-file-out-of-reach-lifts-no-limit",
                    test_a_file_out_of_reach_lifts_no_limit);
    g_test_add_func("/service/the-manager-hears-each-state", test_manager_hears_each_state);
    g_test_add_func("/service/on-demand-sends-no-notices",
                    test_one_started_on_demand_sends_no_notices);
    g_test_add_func("/service/text-cannot-forge-a-line", test_text_cannot_forge_a_line);
    g_test_add_func("/service/a-socket-put-in-its-place-is-kept",
                    test_a_socket_put_in_its_place_is_kept);
    g_test_add_func("/service/waiting-for-the-driver-ends", test_waiting_for_the_driver_ends);
    fixture_add("/service/the-log-is-rationed",
                SIMULATED(.gpus = 1, .flags = "--set daemon.log_rate=4"), test_log_is_rationed);
    fixture_add("/telemetry/stages-and-bytes", DAEMON(.gpus = 1),
                test_metrics_count_stages_and_bytes);
    fixture_add("/telemetry/a-trace-has-each-job-once", DAEMON(.gpus = 1),
                test_trace_has_each_job_once_and_counts_the_rest);
    fixture_add("/telemetry/users-see-only-their-own", DAEMON(.gpus = 1, .other_users = true),
                test_users_see_only_their_own);
    return fixture_run();
}
