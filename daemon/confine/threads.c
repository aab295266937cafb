#include "daemon/confine/threads.h"

#include "daemon/base/error.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#define SIGNAL SIGRTMAX
#define ANSWER_LIMIT_S 10

static struct {
    int (*act)(int argument);
    int argument, result;
    sem_t done;
} order;

static void obey(int number G_GNUC_UNUSED)
{
    int saved = errno;

    order.result = order.act(order.argument);
    sem_post(&order.done);
    errno = saved;
}

static int tell(pid_t thread)
{
    struct timespec until;

    if (tgkill(getpid(), thread, SIGNAL) < 0)
        return errno == ESRCH ? 0 : errno;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += ANSWER_LIMIT_S;
    while (sem_clockwait(&order.done, CLOCK_MONOTONIC, &until) < 0) {
        /* It may have ended meanwhile. */
        if (errno != EINTR)
            return tgkill(getpid(), thread, 0) < 0 ? 0 : ETIMEDOUT;
    }
    return order.result;
}

/* One that has not been told yet may start another, so the list is read until it has no news. */
static int tell_others(GDir *threads)
{
    g_autoptr(GHashTable) told = g_hash_table_new(NULL, NULL);
    const char *name;
    int result = 0;

    g_hash_table_add(told, GINT_TO_POINTER(gettid()));
    while (result == 0 && (name = g_dir_read_name(threads))) {
        pid_t thread = (pid_t)g_ascii_strtoll(name, NULL, 10);

        if (g_hash_table_add(told, GINT_TO_POINTER(thread))) {
            result = tell(thread);
            g_dir_rewind(threads);
        }
    }
    return result;
}

bool threads_each(int (*act)(int argument), int argument, const char *what, GError **error)
{
    g_autoptr(GDir) threads = g_dir_open("/proc/self/task", 0, NULL);

    if (!threads)
        return fail_errno(error, "cannot list the threads");
    order.act = act;
    order.argument = argument;
    sem_init(&order.done, 0, 0);
    sigaction(SIGNAL, &(struct sigaction){.sa_handler = obey, .sa_flags = SA_RESTART}, NULL);

    int result = tell_others(threads) ?: act(argument);
    /* This also discards a signal that was never taken. */
    signal(SIGNAL, SIG_IGN);
    errno = result;
    return result == 0 || fail_errno(error, "%s", what);
}
