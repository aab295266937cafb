#include "harness.h"

#include "client/cli/number.h"
#include "client/cli/output.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    EXIT_SKIPPED = 77,
    PATIENCE_S = 60,
    POLL_US = 10000
};

bool on_real_gpu(void)
{
    return g_strcmp0(g_getenv("GPUQ_TEST_GPU"), "1") == 0;
}

/* ---- Commands ------------------------------------------------------------------------------- */

static void die_with_parent(void *unused G_GNUC_UNUSED)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static char *read_back(int fd)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    char *text = NULL;

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    return text;
}

Run *run_start(const char *line)
{
    g_autofree char *script = g_strconcat("exec ", line, NULL);
    const char *argv[] = {"/bin/sh", "-c", script, NULL};
    g_autoptr(GError) error = NULL;
    Run *run = g_new0(Run, 1);

    run->line = g_strdup(line);
    run->out_fd = memfd_create("out", MFD_CLOEXEC);
    run->err_fd = memfd_create("err", MFD_CLOEXEC);
    g_spawn_async_with_fds(NULL, (char **)argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD, die_with_parent,
                           NULL, &run->pid, -1, run->out_fd, run->err_fd, &error);
    g_assert_no_error(error);
    return run;
}

static void run_collect(Run *run, int wait_status)
{
    run->exit_code =
        WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
    run->out = read_back(run->out_fd);
    run->err = read_back(run->err_fd);
}

void run_finish(Run *run, int exit_code)
{
    int status;

    alarm(PATIENCE_S);
    g_assert_cmpint(waitpid(run->pid, &status, 0), ==, run->pid);
    alarm(0);
    run_collect(run, status);
    if (run->exit_code != exit_code)
        g_error("`%s` exited with %d, not %d:\n%s%s", run->line, run->exit_code, exit_code,
                run->out, run->err);
}

bool run_await(Run *run, const char *part)
{
    for (int polls = 0; polls < PATIENCE_S * (G_USEC_PER_SEC / POLL_US); polls++) {
        g_autofree char *err = read_back(run->err_fd);
        int status;

        if (strstr(err, part))
            return true;
        if (waitpid(run->pid, &status, WNOHANG) == run->pid) {
            run_collect(run, status);
            return false;
        }
        g_usleep(POLL_US);
    }
    g_error("`%s` never printed '%s'", run->line, part);
}

void run_free(Run *run)
{
    close(run->out_fd);
    close(run->err_fd);
    g_free(run->line);
    g_free(run->out);
    g_free(run->err);
    g_free(run);
}

Run *run(int exit_code, const char *line)
{
    Run *started = run_start(line);

    run_finish(started, exit_code);
    return started;
}

void expect(int exit_code, const char *part, const char *line)
{
    g_autoptr(Run) result = run(exit_code, line);

    if (!strstr(result->err, part))
        g_error("`%s` did not say '%s', but:\n%s", line, part, result->err);
}

void expect_ok(const char *line)
{
    run_free(run(0, line));
}

cJSON *run_json(int exit_code, const char *status, const char *line)
{
    g_autofree char *with_flag = g_strconcat(line, " --json", NULL);
    g_autoptr(Run) result = run(exit_code, with_flag);
    cJSON *object = cJSON_ParseWithOpts(result->out, NULL, true);

    if (!g_str_equal(member_text(object, "status"), status))
        g_error("`%s` did not print one object of status %s, but:\n%s", line, status, result->out);
    return object;
}

uint64_t await_job(const char *state)
{
    int64_t deadline_us = g_get_monotonic_time() + (int64_t)PATIENCE_S * G_USEC_PER_SEC;

    while (g_get_monotonic_time() < deadline_us) {
        g_autoptr(cJSON) list = run_json(0, "ok", "gpuq list");
        const cJSON *job;

        cJSON_ArrayForEach(job, member(list, "jobs"))
            if (g_str_equal(member_text(job, "state"), state))
                return member_number(job, "job");
        g_usleep(POLL_US);
    }
    g_error("no job came to be %s", state);
}

/* ---- Daemons -------------------------------------------------------------------------------- */

Daemon *daemon_start(const char *isolation)
{
    Daemon *daemon = g_new0(Daemon, 1);

    daemon->directory = g_dir_make_tmp("gpuq-cli-XXXXXX", NULL);
    daemon->socket_path = g_build_filename(daemon->directory, "socket", NULL);

    g_autofree char *directory = g_shell_quote(daemon->directory);
    g_autofree char *line = g_strdup_printf(
        "\"${GPUQ_TEST_DAEMON:-gpuqd}\" --socket %s/socket --state-dir %s/state --isolation %s %s",
        directory, directory, isolation, on_real_gpu() ? "" : "--simulate 2");
    daemon->process = run_start(line);
    if (run_await(daemon->process, "listening on"))
        return daemon;

    remove_tree(daemon->directory);
    if (!on_real_gpu() || !strstr(daemon->process->err, "--simulate"))
        g_error("gpuqd did not start:\n%s", daemon->process->err);
    printf("1..0 # SKIP no GPU: %s", daemon->process->err);
    exit(EXIT_SKIPPED);
}

void daemon_stop(Daemon *daemon, int signal)
{
    g_assert_no_errno(kill(daemon->process->pid, signal));
    run_finish(daemon->process, signal == SIGKILL ? 128 + SIGKILL : 0);
    remove_tree(daemon->directory);
    run_free(daemon->process);
    g_free(daemon->directory);
    g_free(daemon->socket_path);
    g_free(daemon);
}

static void export_build_path(const char *name, const char *relative)
{
    g_autofree char *path = build_path(relative);

    g_setenv(name, path, true);
}

int harness_run(const char *(*why_skip)(void))
{
    g_autofree char *bin = build_path("bin");
    g_autofree char *path = g_strconcat(bin, ":", g_getenv("PATH"), NULL);

    g_setenv("PATH", path, true);
    g_setenv("XDG_CONFIG_HOME", "/nonexistent", true);
    export_build_path("DATA", "share/cli");
    export_build_path("EXAMPLES", "share/examples");

    Daemon *daemon = daemon_start("process");
    g_setenv("GPUQ_SOCKET", daemon->socket_path, true);
    g_setenv("XDG_CACHE_HOME", daemon->directory, true);

    const char *reason = why_skip ? why_skip() : NULL;
    if (reason)
        printf("1..0 # SKIP %s\n", reason);

    int result = reason ? EXIT_SKIPPED : g_test_run();
    daemon_stop(daemon, SIGTERM);
    return result;
}

/* ---- Arrays --------------------------------------------------------------------------------- */

void put_sleeper(const char *path, const char *declaration)
{
    g_autofree char *text =
        g_strconcat(".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry ", declaration,
                    " {\n.reg .u64 now, end; .reg .pred more;\n"
                    "mov.u64 now, %globaltimer; add.u64 end, now, 8000000000;\n"
                    "again: nanosleep.u32 1000000; mov.u64 now, %globaltimer;\n"
                    "setp.lt.u64 more, now, end; @more bra again; ret; }\n",
                    NULL);

    put_text(path, text);
}

void put_floats(const char *path, const char *shape, const float *values)
{
    g_autoptr(Outputs) outputs = outputs_new();
    NpyArray array = {.type = npy_type_named("f32")};

    g_assert_true(parse_shape(shape, &array, NULL));
    output_set(outputs_add(outputs, path, NULL), &array, values);
    g_assert_true(outputs_write(outputs, NULL));
}

void assert_floats(const char *path, const char *shape, const float *values)
{
    put_floats("expected.npy", shape, values);
    assert_same_files(path, "expected.npy");
    g_assert_no_errno(unlink("expected.npy"));
}
