#include "tests/support/process.h"

#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void await_again(gint64 since_us, const char *complaint)
{
    gint64 waited_us = g_get_monotonic_time() - since_us;

    if (waited_us > PATIENCE_MS * G_TIME_SPAN_MILLISECOND)
        g_error("%s", complaint);
    g_usleep(CLAMP(waited_us / 8, 200, 20000));
}

pid_t child_start(uid_t uid, ChildFunction function, void *data)
{
    fflush(NULL);

    pid_t pid = fork();
    g_assert_no_errno(pid);
    if (pid > 0)
        return pid;

    signal(SIGABRT, SIG_DFL);
    signal(SIGTRAP, SIG_DFL);
    if (uid != geteuid()) {
        g_assert_no_errno(setgroups(0, NULL));
        g_assert_no_errno(setgid(TEST_GID));
        g_assert_no_errno(setuid(uid));
        /* Or the child could not read its own /proc/self/fd. */
        prctl(PR_SET_DUMPABLE, 1);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    function(data);
    _exit(0);
}

void child_join(pid_t pid)
{
    g_assert_cmpint(process_wait(pid), ==, 0);
}

void child_run(uid_t uid, ChildFunction function, void *data)
{
    child_join(child_start(uid, function, data));
}

void *shared_memory_new(size_t size_bytes)
{
    void *memory =
        mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    g_assert_true(memory != MAP_FAILED);
    return memory;
}

int process_wait(pid_t pid)
{
    int status = 0;
    pid_t reaped;

    await_true((reaped = waitpid(pid, &status, WNOHANG)) != 0);
    g_assert_cmpint(reaped, ==, pid);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static bool read_stat(pid_t pid, char *state, pid_t *parent)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid);
    g_autofree char *text = NULL;

    if (!g_file_get_contents(path, &text, NULL, NULL) || !strrchr(text, ')'))
        return false;

    const char *fields = strrchr(text, ')') + 2;
    *state = fields[0];
    *parent = (pid_t)g_ascii_strtoll(fields + 2, NULL, 10);
    return true;
}

bool process_is_running(pid_t pid)
{
    pid_t parent;
    char state;

    return read_stat(pid, &state, &parent) && state != 'Z';
}

GArray *process_children(pid_t pid)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    GArray *children = g_array_new(false, false, sizeof(pid_t));

    for (const char *name; (name = g_dir_read_name(processes));) {
        pid_t candidate = (pid_t)g_ascii_strtoll(name, NULL, 10), parent;
        char state;

        if (candidate > 0 && read_stat(candidate, &state, &parent) && parent == pid)
            g_array_append_val(children, candidate);
    }
    return children;
}

char *process_descriptors(pid_t pid)
{
    g_autofree char *directory = g_strdup_printf("/proc/%d/fd", pid);
    g_autoptr(GDir) entries = g_dir_open(directory, 0, NULL);
    GString *list = g_string_new("");

    g_assert_nonnull(entries);
    for (const char *name; (name = g_dir_read_name(entries));) {
        g_autofree char *path = g_build_filename(directory, name, NULL);
        g_autofree char *target = g_file_read_link(path, NULL);

        if (target)
            g_string_append_printf(list, "%s %s\n", name, target);
    }
    return g_string_free(list, false);
}

unsigned count_occurrences(const char *text, const char *part)
{
    unsigned count = 0;

    for (; (text = strstr(text, part)); text += strlen(part))
        count++;
    return count;
}

char *build_path(const char *relative)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *path = g_build_filename(program, "..", "..", relative, NULL);

    return g_canonicalize_filename(path, NULL);
}
