#include "daemon/base/child.h"

#include "daemon/base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PARENT_ENVIRONMENT "GPUQD_PARENT"
#define LIFELINE_ENVIRONMENT "GPUQD_LIFELINE"
#define WRAPPED_EXIT_MS 5000
#define MAX_FDS 8

/* Each descriptor is first copied above the range being filled, so that none is overwritten before
 * its turn. */
static bool arrange_fds(posix_spawn_file_actions_t *actions, const ChildSpec *spec, int *copies)
{
    posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (spec->output_fd >= 0)
        posix_spawn_file_actions_adddup2(actions, spec->output_fd, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(actions, STDERR_FILENO, STDOUT_FILENO);
    for (size_t i = 0; i < spec->fd_count; i++) {
        copies[i] = fcntl(spec->fds[i], F_DUPFD_CLOEXEC, CHILD_FIRST_FD + MAX_FDS);
        if (copies[i] < 0)
            return false;
        posix_spawn_file_actions_adddup2(actions, copies[i], CHILD_FIRST_FD + (int)i);
    }
    /* The daemon may have inherited others from whoever started it. */
    posix_spawn_file_actions_addclosefrom_np(actions, CHILD_FIRST_FD + (int)spec->fd_count);
    return true;
}

/* Returns 0 or an errno value. */
static int spawn(pid_t *pid, const ChildSpec *spec, char **argv, char **environment)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int copies[MAX_FDS] = {0};
    int result;

    g_assert(spec->fd_count <= MAX_FDS);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    /* In a session of its own, a child does not get the Ctrl-C that is meant for the daemon. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    if (arrange_fds(&actions, spec, copies))
        result = posix_spawn(pid, spec->wrapper ? argv[0] : "/proc/self/exe", &actions, &attributes,
                             argv, environment);
    else
        result = errno;
    for (size_t i = 0; i < MAX_FDS && copies[i] > 0; i++)
        close(copies[i]);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return result;
}

static bool start(Child *child, const ChildSpec *spec, GError **error)
{
    g_autofree char *parent = g_strdup_printf("%d", getpid());
    g_autofree char *self = g_strdup_printf("/proc/%s/exe", parent);
    g_auto(GStrv) environment = spec->environment ? g_strdupv(spec->environment) : g_get_environ();
    g_autoptr(GPtrArray) argv = g_ptr_array_new();
    pid_t pid = 0;

    environment = g_environ_setenv(environment, PARENT_ENVIRONMENT, parent, true);
    for (char **word = spec->wrapper; word && *word; word++)
        g_ptr_array_add(argv, *word);
    g_ptr_array_add(argv, spec->wrapper ? self : "gpuqd");
    g_ptr_array_add(argv, CHILD_FLAG);
    for (const char *const *argument = spec->arguments; *argument; argument++)
        g_ptr_array_add(argv, (char *)*argument);
    g_ptr_array_add(argv, NULL);

    errno = spawn(&pid, spec, (char **)argv->pdata, environment);
    if (errno != 0)
        return fail_errno(error, "cannot start the %s process", spec->arguments[0]);
    *child = (Child){.pid = pid, .pidfd = (int)syscall(SYS_pidfd_open, pid, 0)};
    if (child->pidfd < 0) {
        fail_errno(error, "cannot watch the %s process", spec->arguments[0]);
        child_kill(child);
        g_free(child_reap(child));
        return false;
    }
    return true;
}

/* The wrapper's child is not ours, so no signal or wait is sure to reach it. It has a lifeline. */
static bool start_wrapped(Child *child, const ChildSpec *spec, GError **error)
{
    g_autofree char *number = g_strdup_printf("%zu", CHILD_FIRST_FD + spec->fd_count);
    g_auto(GStrv) environment = spec->environment ? g_strdupv(spec->environment) : g_get_environ();
    int ends[2], fds[MAX_FDS];
    ChildSpec own = *spec;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot create its lifeline");
    g_assert(spec->fd_count < MAX_FDS);
    memcpy(fds, spec->fds, spec->fd_count * sizeof *fds);
    fds[own.fd_count++] = ends[1];
    own.fds = fds;
    environment = g_environ_setenv(environment, LIFELINE_ENVIRONMENT, number, true);
    own.environment = environment;

    bool started = start(child, &own, error);
    close(ends[1]);
    if (started)
        child->lifeline = ends[0];
    else
        close(ends[0]);
    return started;
}

bool child_start(Child *child, const ChildSpec *spec, GError **error)
{
    return spec->wrapper ? start_wrapped(child, spec, error) : start(child, spec, error);
}

bool child_is_gone(const Child *child)
{
    return child->pid && poll(&(struct pollfd){.fd = child->pidfd, .events = POLLIN}, 1, 0) > 0;
}

void child_kill(const Child *child)
{
    if (child->pid > 0)
        kill(child->lifeline ? -child->pid : child->pid, SIGKILL);
}

bool child_is_stopped(const Child *child)
{
    siginfo_t info = {0};

    return child->pid && waitid(P_PID, child->pid, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid == child->pid;
}

char *child_reap(Child *child)
{
    int status = 0;

    while (waitpid(child->pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (child->lifeline) {
        shutdown(child->lifeline, SHUT_WR);
        poll(&(struct pollfd){.fd = child->lifeline, .events = POLLIN}, 1, WRAPPED_EXIT_MS);
        close(child->lifeline);
    }
    if (child->pidfd >= 0)
        close(child->pidfd);
    *child = (Child){.pidfd = -1};

    if (WIFSIGNALED(status))
        return g_strdup_printf("was killed by signal %d (%s)", WTERMSIG(status),
                               g_strsignal(WTERMSIG(status)));
    return status ? g_strdup_printf("exited with status %d", WEXITSTATUS(status)) : NULL;
}

static void *end_with_lifeline(void *lifeline)
{
    while (read(GPOINTER_TO_INT(lifeline), &(char){0}, 1) < 0 && errno == EINTR)
        continue;
    _exit(1);
}

void child_enter(const char *role, bool outlives_daemon)
{
    const char *parent = g_getenv(PARENT_ENVIRONMENT);
    const char *lifeline = g_getenv(LIFELINE_ENVIRONMENT);
    g_autofree char *name = g_strconcat("gpuqd-", role, NULL);

    prctl(PR_SET_NAME, name);
    /* A service manager signals the whole group; the daemon ends its children when it is ready. */
    signal(SIGTERM, SIG_IGN);
    if (outlives_daemon || lifeline)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!parent || getppid() != g_ascii_strtoll(parent, NULL, 10))
        _exit(1);
}

void child_watch_lifeline(void)
{
    const char *lifeline = g_getenv(LIFELINE_ENVIRONMENT);

    if (lifeline)
        g_thread_unref(g_thread_new("lifeline", end_with_lifeline,
                                    GINT_TO_POINTER(g_ascii_strtoll(lifeline, NULL, 10))));
}
