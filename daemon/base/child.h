/* The daemon's helper processes, each of which is this same program in another role. A child
 * belongs to the thread that started it. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* The argument that selects a role. It is not part of the command line that users see. */
#define CHILD_FLAG "--child"
/* A child finds the descriptors that it was given here, in order. */
#define CHILD_FIRST_FD 3

typedef struct {
    pid_t pid; /* 0 when there is no process */
    int pidfd; /* readable once the process is gone */
    /* If it is wrapped: a socket, with which it ends and which it holds open until then; else 0. */
    int lifeline;
} Child;

typedef struct {
    const char *const *arguments; /* the role first; ends with NULL */
    const int *fds;
    size_t fd_count;
    int output_fd;      /* its stdout and stderr, or -1 to share the daemon's stderr */
    char **environment; /* NULL: the daemon's */
    char **wrapper;     /* a program, and its arguments, that is to start the child; or NULL */
} ChildSpec;

bool child_start(Child *child, const ChildSpec *spec, GError **error);
/* Whether it has ended, and is yet to be reaped. */
bool child_is_gone(const Child *child);
void child_kill(const Child *child);
/* By a signal such as SIGSTOP. */
bool child_is_stopped(const Child *child);
/* Waits for the process to end, and says how it did, as in "was killed by signal 9 (Killed)".
 * Returns NULL if it exited with status 0. */
char *child_reap(Child *child);

/* The child's first act. It dies with the thread that started it, unless it is to outlive it. */
void child_enter(const char *role, bool outlives_daemon);
/* A wrapped child ends with the daemon only from here on. This starts a thread, and so comes after
 * confining. */
void child_watch_lifeline(void);
