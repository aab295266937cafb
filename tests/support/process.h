/* Waiting, child processes, and what /proc says about them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* Only a test that is failing waits this long. */
#define PATIENCE_MS 60000

/* Other users, who need no accounts. They are members of TEST_GID. */
#define UID_A 61001
#define UID_B 61002
#define TEST_GID 61000

/* For what has no event to wait on. Fails the test, naming the condition, if it never holds. */
#define await_true(condition)                                           \
    for (gint64 await_since_us = g_get_monotonic_time(); !(condition);) \
    await_again(await_since_us, G_STRLOC ": gave up waiting for " #condition)

void await_again(gint64 since_us, const char *complaint);

typedef void (*ChildFunction)(void *data);

/* Forks and calls `function` as `uid`; any uid but the caller's own takes root. The child may
 * assert, must make its own connections, and dies with the test. */
pid_t child_start(uid_t uid, ChildFunction function, void *data);
/* Fails the test unless the function returned. */
void child_join(pid_t pid);
void child_run(uid_t uid, ChildFunction function, void *data);
/* Zeroed memory that children share with the test, for munmap(). */
void *shared_memory_new(size_t size_bytes);

/* Reaps a child of the test's. Returns its exit code, or 128 plus the signal that ended it. */
int process_wait(pid_t pid);
/* A zombie is not running. */
bool process_is_running(pid_t pid);
/* Of pid_t. */
GArray *process_children(pid_t pid);
/* One line, "NUMBER TARGET", for each open descriptor. */
char *process_descriptors(pid_t pid);

unsigned count_occurrences(const char *text, const char *part);
/* A path in the build tree, such as "bin/gpuqd". */
char *build_path(const char *relative);
