#include "tests/support/daemon.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Its socket, doorbell, output and pidfd. */
#define DESCRIPTORS_PER_EXECUTOR 4
/* Its socket, file and pidfd. It lingers for a while after its last module. */
#define DESCRIPTORS_PER_COMPILER 3
/* Likewise, for the process that reads NVML. */
#define DESCRIPTORS_PER_GAUGE 3
#define SHOWN_LOG_BYTES 8192

static char latest_log[PATH_MAX];

bool on_real_gpu(void)
{
    return g_strcmp0(g_getenv("GPUQ_TEST_GPU"), "1") == 0;
}

static void show_log(int signal_number)
{
    static char text[SHOWN_LOG_BYTES];
    int fd = open(latest_log, O_RDONLY | O_CLOEXEC);

    lseek(fd, -SHOWN_LOG_BYTES, SEEK_END);

    ssize_t size_bytes = read(fd, text, sizeof text);
    if (size_bytes > 0)
        (void)!write(STDERR_FILENO, text, size_bytes);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

Daemon *daemon_new(void)
{
    Daemon *daemon = g_new0(Daemon, 1);

    daemon->directory = g_dir_make_tmp("gpuq-test-XXXXXX", NULL);
    g_assert_nonnull(daemon->directory);
    /* What keeps other users out is then the socket's own mode. */
    g_assert_no_errno(chmod(daemon->directory, 0711));
    daemon->socket = daemon_path(daemon, "gpuqd.sock");
    return daemon;
}

char *daemon_path(const Daemon *daemon, const char *name)
{
    return g_build_filename(daemon->directory, name, NULL);
}

static char **split_words(const Daemon *daemon, const char *text)
{
    g_autofree char *quoted = g_shell_quote(daemon->directory);
    g_autoptr(GString) expanded = g_string_new(text);
    g_autoptr(GError) error = NULL;
    char **words;

    g_string_replace(expanded, "$DIR", quoted, 0);
    g_shell_parse_argv(expanded->str, NULL, &words, &error);
    g_assert_no_error(error);
    return words;
}

static bool is_simulated(const DaemonSpec *spec)
{
    return !spec->gpu_only && (!on_real_gpu() || spec->simulator_only || spec->faults);
}

static char **make_command(const Daemon *daemon, const DaemonSpec *spec)
{
    g_autofree char *beside = build_path("bin/gpuqd");
    g_autofree char *program = g_shell_quote(g_getenv("GPUQ_TEST_DAEMON") ?: beside);
    g_autoptr(GString) command = g_string_new(g_getenv("GPUQ_TEST_WRAPPER"));

    g_string_append_printf(command, " %s --socket $DIR/gpuqd.sock --state-dir $DIR/state", program);
    if (is_simulated(spec))
        g_string_append_printf(command, " --simulate %u", spec->gpus ?: 4);
    if (g_getenv("GPUQ_TEST_SPIN"))
        g_string_append_printf(command, " --set daemon.spin=%s", g_getenv("GPUQ_TEST_SPIN"));
    if (spec->other_users)
        g_string_append_printf(command, " --set daemon.socket_group=%d", TEST_GID);
    g_string_append_printf(command, " %s", spec->flags ?: "");
    return split_words(daemon, command->str);
}

static char **make_environment(const Daemon *daemon, const DaemonSpec *spec)
{
    g_autofree char *text = g_strdup_printf(
        "XDG_CONFIG_HOME=$DIR/config XDG_RUNTIME_DIR=$DIR GPUQ_SIM_FAULTS=strict\\;%s %s",
        spec->faults ?: "", spec->environment ?: "");
    g_auto(GStrv) settings = split_words(daemon, text);
    char **environment = g_environ_unsetenv(g_get_environ(), "GPUQ_SOCKET");

    if (is_simulated(spec))
        environment = g_environ_unsetenv(environment, "CUDA_VISIBLE_DEVICES");
    for (char **setting = settings; *setting; setting++) {
        g_auto(GStrv) parts = g_strsplit(*setting, "=", 2);

        environment = g_environ_setenv(environment, parts[0], parts[1], true);
    }
    return environment;
}

static void die_with_parent(void *unused G_GNUC_UNUSED)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void daemon_spawn(Daemon *daemon, const DaemonSpec *spec)
{
    g_auto(GStrv) command = make_command(daemon, spec);
    g_auto(GStrv) environment = make_environment(daemon, spec);
    g_autofree char *log_path = daemon_path(daemon, "log");
    g_autoptr(GError) error = NULL;
    int log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);

    g_assert_no_errno(log);
    g_assert_cmpint(daemon->launcher, ==, 0);
    g_strlcpy(latest_log, log_path, sizeof latest_log);
    signal(SIGABRT, show_log);
    signal(SIGTRAP, show_log);
    g_spawn_async_with_fds(NULL, command, environment,
                           G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_SEARCH_PATH, die_with_parent, NULL,
                           &daemon->launcher, -1, log, log, &error);
    g_assert_no_error(error);
    daemon->pid = daemon->launcher;
    close(log);
}

/* Those that are not an executor's, a compiler's or a gauge's, or -1 while they are changing. */
static int count_own_descriptors(const Daemon *daemon)
{
    g_autofree char *list = process_descriptors(daemon->pid);
    g_autofree char *again = process_descriptors(daemon->pid);

    if (!g_str_equal(list, again) || strstr(list, "gpuqd-wire"))
        return -1;
    return (int)(count_occurrences(list, "\n") -
                 DESCRIPTORS_PER_EXECUTOR * count_occurrences(list, "gpuqd-output") -
                 DESCRIPTORS_PER_GAUGE * count_occurrences(list, "gpuqd-gauge") -
                 DESCRIPTORS_PER_COMPILER * count_occurrences(list, "gpuqd-compiler"));
}

void daemon_start(Daemon *daemon, const DaemonSpec *spec)
{
    daemon_spawn(daemon, spec);
    await_true(daemon_has_logged(daemon, "listening on") || !process_is_running(daemon->launcher));
    if (!process_is_running(daemon->launcher))
        g_error("the daemon did not start");
    daemon->monitor = conversation_new(daemon->socket);
    daemon->first_status = daemon_status(daemon);
    daemon->pid = (pid_t)json_number_at(daemon->first_status, "pid");
    await_true((daemon->own_descriptors = count_own_descriptors(daemon)) >= 0);
}

int daemon_wait(Daemon *daemon)
{
    int code = process_wait(daemon->launcher);

    daemon->launcher = 0;
    g_clear_pointer(&daemon->monitor, conversation_free);
    g_clear_pointer(&daemon->first_status, cJSON_Delete);
    return code;
}

int daemon_signal(Daemon *daemon, int signal_number)
{
    g_autoptr(GArray) children = process_children(daemon->pid);

    g_assert_cmpint(daemon->launcher, >, 0);
    g_assert_no_errno(kill(daemon->pid, signal_number));

    int code = daemon_wait(daemon);
    for (guint i = 0; i < children->len; i++) {
        pid_t child = g_array_index(children, pid_t, i);

        if (code == 0)
            g_assert_false(process_is_running(child));
        await_true(!process_is_running(child));
    }
    return code;
}

/* With --isolation thread the driver has descriptors in the daemon, and keeps them. */
static bool descriptors_are_back(const Daemon *daemon)
{
    g_autofree char *list = process_descriptors(daemon->pid);
    int count = count_own_descriptors(daemon);

    if (g_str_equal(json_text_at(daemon->first_status, "isolation"), "thread"))
        return !strstr(list, "gpuq-memory") && !strstr(list, "gpuqd-json-job");
    return count >= 0 && count <= daemon->own_descriptors;
}

void daemon_assert_idle(Daemon *daemon)
{
    static const char *const HELD[] = {
        "connections",          "jobs.compiling",           "jobs.queued",
        "jobs.running",         "devices.*.resident_bytes", "users.*.connections",
        "users.*.descriptors",  "users.*.handles",          "users.*.jobs",
        "users.*.device_bytes", "users.*.pinned_bytes",     "users.*.queued_bytes"};

    for (size_t i = 0; i < G_N_ELEMENTS(HELD); i++)
        daemon_await(daemon, HELD[i], json_number_at(daemon->first_status, HELD[i]));
    await_true(descriptors_are_back(daemon));
}

void daemon_stop(Daemon *daemon)
{
    g_assert_cmpint(daemon_signal(daemon, SIGTERM), ==, 0);
    g_assert_false(g_file_test(daemon->socket, G_FILE_TEST_EXISTS));
    g_assert_false(daemon_has_logged(daemon, "gpuqd: error:"));
    g_assert_false(daemon_has_logged(daemon, "Sanitizer:"));
    g_assert_false(daemon_has_logged(daemon, "Sanitizer has encountered"));
    g_assert_false(daemon_has_logged(daemon, "leaked at cuCtxDestroy"));
}

static int remove_entry(const char *path, const struct stat *info G_GNUC_UNUSED,
                        int type G_GNUC_UNUSED, struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

void daemon_free(Daemon *daemon)
{
    if (daemon->launcher)
        daemon_stop(daemon);
    g_assert_no_errno(nftw(daemon->directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
    g_free(daemon->directory);
    g_free(daemon->socket);
    g_free(daemon);
}

char *daemon_log(const Daemon *daemon)
{
    g_autofree char *path = daemon_path(daemon, "log");
    char *text = NULL;

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    return text;
}

bool daemon_has_logged(const Daemon *daemon, const char *text)
{
    g_autofree char *log = daemon_log(daemon);

    return strstr(log, text) != NULL;
}

cJSON *daemon_status(Daemon *daemon)
{
    return conversation_ask(daemon->monitor, "{\"op\":\"status\"}");
}

gint64 daemon_count(Daemon *daemon, const char *path)
{
    g_autoptr(cJSON) status = daemon_status(daemon);

    return json_number_at(status, path);
}

void daemon_await(Daemon *daemon, const char *path, gint64 value)
{
    for (gint64 since_us = g_get_monotonic_time();;) {
        g_autoptr(cJSON) status = daemon_status(daemon);

        if (json_number_at(status, path) == value)
            return;

        char *text = cJSON_PrintUnformatted(status);
        g_autofree char *complaint =
            g_strdup_printf("%s did not become %" G_GINT64_FORMAT ": %s", path, value, text);
        cJSON_free(text);
        await_again(since_us, complaint);
    }
}
