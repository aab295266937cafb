/* Landlock's three system calls, for whichever version of it the kernel has. The C library has no
 * wrappers, and the kernel's headers may be older than the kernel. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Each of a directory's rights holds for all that is beneath it. */
enum {
    RIGHT_WRITE = 1 << 1,
    RIGHT_READ = 1 << 2,
    RIGHT_LIST = 1 << 3,
    RIGHT_REMOVE_DIRECTORY = 1 << 4,
    RIGHT_REMOVE_FILE = 1 << 5,
    RIGHT_MAKE_FILE = 1 << 8,
    RIGHT_MAKE_FIFO = 1 << 10,
    RIGHT_TRUNCATE = 1 << 14,
    RIGHT_IOCTL = 1 << 15,
    RIGHT_CONNECT = 1 << 16,
};

typedef struct {
    int fd;
    uint64_t rights; /* those that this kernel can deny */
} Ruleset;

/* It denies all that the kernel can: files, TCP, and signals to and tracing of other processes.
 * With `has_peers`, it leaves listening and abstract sockets to the seccomp filter. */
bool ruleset_init(Ruleset *ruleset, bool has_peers, GError **error);
void ruleset_clear(Ruleset *ruleset);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Ruleset, ruleset_clear)

/* `fd` may be -1, for a path that is not there. A rule that cannot be added allows nothing. */
void ruleset_allow_fd(const Ruleset *ruleset, int fd, uint64_t rights);
void ruleset_allow(const Ruleset *ruleset, const char *path, uint64_t rights);
/* Binds every thread, and those that they start. */
bool ruleset_enforce(const Ruleset *ruleset, GError **error);
