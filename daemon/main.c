/* gpuqd's command line, and the roles that its child processes play. */
#include "daemon/base/error.h"
#include "daemon/base/log.h"
#include "daemon/base/service.h"
#include "daemon/config/hardware.h"
#include "daemon/confine/confine.h"
#include "daemon/device/gauge.h"
#include "daemon/executor/copier.h"
#include "daemon/executor/executor.h"
#include "daemon/modules/compilers.h"
#include "daemon/server/accept.h"
#include "daemon/server/exit_monitor.h"
#include "daemon/server/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_USAGE 2

static const char USAGE[] =
    "Usage: gpuqd [OPTION]...\n"
    "Share this machine's GPUs among programs, one kernel request at a time.\n"
    "\n"
    "  --socket PATH            listen here (default: $GPUQ_SOCKET, or your own)\n"
    "  --state-dir DIR          for detached jobs (default: ~/.local/state/gpuq)\n"
    "  --config FILE            settings (default: ~/.config/gpuq/gpuqd.conf, if any)\n"
    "  --isolation MODE         process (default): a bad kernel costs one job\n"
    "                           thread: one process, which a bad kernel ends\n"
    "  --simulate N             use N simulated GPUs, and no real one\n"
    "  --simulate-memory SIZE   one for all, or one each with commas (default: 1G)\n"
    "  --set SECTION.KEY=VALUE  any setting of the file, as in --set daemon.spares=1\n"
    "  --background             return once it is ready, logging to SOCKET.log\n"
    "  --version                print the version\n"
    "  --help                   print this help\n";

static const struct {
    const char *name;
    int (*main)(char **arguments);
    int argument_count;
} ROLES[] = {
    {"probe", devices_child_main, 1},     {"confine", confine_child_main, 1},
    {"gauge", gauge_child_main, 1},       {"executor", executor_child_main, 5},
    {"compiler", compiler_child_main, 1}, {"monitor", exit_monitor_child_main, 0},
    {"copier", copier_child_main, 2},
};

typedef struct {
    const char *config_path;
    GPtrArray *settings; /* "section.key=value" */
    bool background, answered;
    int passed_fd; /* a service manager's listening socket, or -1 */
    char *passed_path;
    char *directory; /* in which the daemon was started */
} Flags;

typedef struct {
    Config *config;
    const Flags *flags;
    const Hardware *hardware;
    int ready_fd; /* to the process that is waiting to return, or -1 */
} Startup;

static int play_role(int argc, char **argv)
{
    for (size_t i = 0; i < G_N_ELEMENTS(ROLES); i++) {
        if (argc == 3 + ROLES[i].argument_count && g_str_equal(argv[2], ROLES[i].name)) {
            child_enter(ROLES[i].name, ROLES[i].main == exit_monitor_child_main);
            return ROLES[i].main(argv + 3);
        }
    }
    return EXIT_USAGE;
}

static bool read_flags(Flags *flags, int argc, char **argv, GError **error)
{
    static const struct option OPTIONS[] = {
        {"socket", required_argument, NULL, 'd'},
        {"state-dir", required_argument, NULL, 'd'},
        {"isolation", required_argument, NULL, 'd'},
        {"simulate", required_argument, NULL, 'd'},
        {"simulate-memory", required_argument, NULL, 'd'},
        {"config", required_argument, NULL, 'c'},
        {"set", required_argument, NULL, 's'},
        {"background", no_argument, NULL, 'b'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {NULL, 0, NULL, 0},
    };
    int option, index = 0;

    opterr = 0;
    while (!flags->answered && (option = getopt_long(argc, argv, ":h", OPTIONS, &index)) != -1) {
        if (option == ':' || option == '?')
            return fail(error, STATUS_INVALID,
                        option == ':' ? "%s needs a value" : "unknown option %s; see gpuqd --help",
                        argv[optind - 1]);
        if (option == 'd') {
            g_autofree char *key = g_strdelimit(g_strdup(OPTIONS[index].name), "-", '_');
            g_ptr_array_add(flags->settings, g_strdup_printf("daemon.%s=%s", key, optarg));
        } else if (option == 's') {
            g_ptr_array_add(flags->settings, g_strdup(optarg));
        } else if (option == 'c') {
            flags->config_path = optarg;
        } else if (option == 'b') {
            flags->background = true;
        } else {
            fputs(option == 'h' ? USAGE : "gpuqd " GPUQ_VERSION "\n", stdout);
            flags->answered = true;
        }
    }
    return flags->answered || optind == argc ||
           fail(error, STATUS_INVALID, "unexpected argument %s; see gpuqd --help", argv[optind]);
}

static void make_absolute(char **path, const char *fallback, const char *directory)
{
    g_autofree char *given = *path;

    *path = g_canonicalize_filename(given ?: fallback, directory);
}

/* Returns the file to read, or NULL. A broken link or a closed directory may stand for limits, so
 * neither passes for there being no file. */
static char *find_settings(const Flags *flags)
{
    g_autofree char *directory = g_build_filename(g_get_user_config_dir(), "gpuq", NULL);
    g_autofree char *usual = g_build_filename(directory, "gpuqd.conf", NULL);
    struct stat info;

    if (flags->config_path)
        return g_strdup(flags->config_path);

    bool is_absent =
        lstat(usual, &info) < 0 && (lstat(directory, &info) < 0 || access(directory, X_OK) == 0);
    return is_absent ? NULL : g_steal_pointer(&usual);
}

static bool configure(Config *config, const Flags *flags, GError **error)
{
    g_autofree char *path = find_settings(flags);
    g_autofree char *state_dir = g_build_filename(g_get_user_state_dir(), "gpuq", NULL);
    char user_socket[PATH_MAX];

    /* One that was started on demand goes away again, unless the file says otherwise. */
    config->idle_exit_ns = flags->background ? 600 * NS_PER_S : 0;
    if (path) {
        /* A reload may come after the daemon has left its directory. */
        g_autofree char *here = g_get_current_dir();
        g_autofree char *absolute = g_canonicalize_filename(path, flags->directory);

        if (!config_read(config, g_str_equal(here, flags->directory) ? path : absolute, error))
            return false;
    }
    for (guint i = 0; i < flags->settings->len; i++) {
        g_auto(GStrv) parts = g_strsplit(flags->settings->pdata[i], "=", 2);

        if (g_strv_length(parts) != 2)
            return fail(error, STATUS_INVALID, "--set takes SECTION.KEY=VALUE");
        if (!config_set(config, parts[0], parts[1], error))
            return false;
    }
    if (!config_check(config, error))
        return false;

    if (flags->passed_path && !config_set(config, "daemon.socket", flags->passed_path, error))
        return false;
    socket_user_path(user_socket, sizeof user_socket);
    config->socket = config->socket ?: g_strdup(socket_from_environment() ?: user_socket);
    make_absolute(&config->state_dir, state_dir, flags->directory);
    config->policy.user_device_bytes = config->quotas[RESOURCE_RESIDENT_BYTES];
    config->policy.can_kill = config->isolation == ISOLATION_PROCESS;
    /* No context of a process outlives a fault, so there a spare is of no use. */
    config->policy.spares = config->policy.can_kill ? config->policy.spares : 0;
    return true;
}

/* Returns in the child, with the descriptor on which to say that it is ready. The parent exits
 * then, or as the child does. */
static int go_to_background(void)
{
    int ends[2], status = 0;
    pid_t pid = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;

    if (pid < 0)
        g_error("cannot fork: %s", g_strerror(errno));
    if (pid == 0) {
        close(ends[0]);
        setsid();
        /* Any manager is that of the program that started the daemon. */
        g_unsetenv("NOTIFY_SOCKET");
        return ends[1];
    }
    close(ends[1]);
    if (read(ends[0], &(char){0}, 1) == 1)
        _exit(0);
    waitpid(pid, &status, 0);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

static void leave_terminal(const Startup *startup)
{
    g_autofree char *path = g_strconcat(startup->config->socket, ".log", NULL);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    int log = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);

    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    dup2(log >= 0 ? log : null, STDERR_FILENO);
    close(log);
    close(null);
    if ((g_path_is_absolute(path) && chdir("/") < 0) || write(startup->ready_fd, "", 1) < 0)
        g_warning("cannot leave the terminal: %s", g_strerror(errno));
    close(startup->ready_fd);
}

static void on_ready(void *data)
{
    const Startup *startup = data;
    const DeviceList *list = &startup->hardware->devices;

    if (startup->ready_fd >= 0)
        leave_terminal(startup);
    for (unsigned i = 0; i < list->count; i++)
        g_message("GPU %u: %s, sm_%u, %u MiB, %s, at %s", i, list->devices[i].name,
                  list->devices[i].sm, (unsigned)(list->devices[i].memory_bytes >> 20),
                  list->devices[i].uuid, list->devices[i].pci_address);
    g_message("listening on %s", startup->config->socket);
}

/* A pipe would block the loop, or read as empty and so lift every limit. */
static bool can_read_again(const Flags *flags, GError **error)
{
    g_autofree char *found = find_settings(flags);
    g_autofree char *path = found ? g_canonicalize_filename(found, flags->directory) : NULL;
    struct stat info;

    /* Reading will say what is wrong with one that cannot be seen. */
    return !path || stat(path, &info) < 0 || S_ISREG(info.st_mode) ||
           fail(error, STATUS_INVALID, "%s is not a regular file", path);
}

static bool on_reload(void *data)
{
    const Startup *startup = data;
    g_autoptr(GString) changed = g_string_new("");
    g_autoptr(GString) kept = g_string_new("");
    g_autoptr(GError) error = NULL;
    Config fresh;

    config_init(&fresh);
    if (can_read_again(startup->flags, &error) && configure(&fresh, startup->flags, &error)) {
        config_update(startup->config, &fresh, changed, kept);
        log_configure(startup->config->log_level, startup->config->log_rate);
        if (kept->len > 0)
            g_warning("these settings change only on a restart: %s", kept->str);
        g_message("reloaded; changed: %s", changed->len > 0 ? changed->str : "nothing");
    } else {
        g_warning("not reloaded, and nothing has changed: %s", error->message);
    }
    config_clear(&fresh);
    return changed->len > 0;
}

/* A service manager would start the daemon again for as long as a client waits at its socket. */
static void turn_clients_away(const Flags *flags, const GError *error)
{
    g_autofree char *reason = g_strconcat("the daemon could not start: ", error->message, NULL);

    if (flags->passed_fd >= 0)
        accept_turn_away(flags->passed_fd, STATUS_INTERRUPTED, reason);
}

static bool run(Config *config, const Flags *flags, GError **error)
{
    Hardware hardware;
    Startup startup = {config, flags, &hardware, flags->background ? go_to_background() : -1};
    Listener listener = {.fd = flags->passed_fd, .lock_fd = -1};
    Confinement confinement;
    struct rlimit files;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGHUP, SIG_IGN); /* until the loop can reload */
    /* An ignored SIGCHLD is inherited, and would have children reaped behind the daemon's back. */
    signal(SIGCHLD, SIG_DFL);
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    if (listener.fd < 0 && !listener_open(&listener, config->socket, config->socket_group, error))
        return false;

    bool served =
        hardware_find(&hardware, config, error) &&
        confine_plan(&confinement, config->confinement, !hardware.executors.in_thread, error) &&
        server_run(&(ServerSpec){config, &hardware.devices, &confinement, hardware.executors,
                                 hardware.spare_cores, &listener, on_ready, on_reload, &startup},
                   error);
    hardware_clear(&hardware);
    if (!served)
        turn_clients_away(flags, *error);
    listener_close(&listener);
    log_flush();
    return served;
}

int main(int argc, char **argv)
{
    if (argc > 1 && g_str_equal(argv[1], CHILD_FLAG))
        return play_role(argc, argv);

    g_autoptr(GPtrArray) settings = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;
    g_autofree char *directory = g_get_current_dir();
    Flags flags = {.settings = settings, .passed_fd = -1, .directory = directory};
    int status = 0;
    Config config;

    config_init(&config);
    if (!service_take_socket(&flags.passed_fd, &flags.passed_path, &error) ||
        !read_flags(&flags, argc, argv, &error) ||
        (!flags.answered && !configure(&config, &flags, &error))) {
        status = EXIT_USAGE;
        turn_clients_away(&flags, error);
    } else if (!flags.answered) {
        log_configure(config.log_level, config.log_rate);
        status = run(&config, &flags, &error) ? 0 : 1;
    }
    if (error)
        log_last_words(error->message);
    config_clear(&config);
    g_free(flags.passed_path);
    return status;
}
