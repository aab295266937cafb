#include "daemon/confine/landlock.h"

#include "daemon/base/error.h"
#include "daemon/confine/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FILE_RIGHTS (RIGHT_WRITE | RIGHT_READ | RIGHT_TRUNCATE | RIGHT_IOCTL | RIGHT_CONNECT)

enum {
    ASK_VERSION = 1,
    RULE_BENEATH = 1,
    TCP_BIND = 1,
    TCP_CONNECT = 2,
    SCOPE_ABSTRACT_SOCKETS = 1,
    SCOPE_SIGNALS = 2,
};

enum {
    VERSION_WITH_TCP = 4,
    VERSION_WITH_SCOPES = 6,
};

static uint64_t rights_of(int version)
{
    static const unsigned COUNTS[] = {0, 13, 14, 15, 15, 16, 16, 16, 16, 17};

    return (UINT64_C(1) << COUNTS[MIN((size_t)version, G_N_ELEMENTS(COUNTS) - 1)]) - 1;
}

bool ruleset_init(Ruleset *ruleset, bool has_peers, GError **error)
{
    int version = (int)syscall(SYS_landlock_create_ruleset, NULL, 0, ASK_VERSION);

    *ruleset = (Ruleset){.fd = -1};
    if (version < 0 && (errno == ENOSYS || errno == EOPNOTSUPP))
        return fail(error, STATUS_BUSY, "the kernel %s",
                    errno == ENOSYS ? "has no Landlock" : "was started without Landlock");
    if (version < 0)
        return fail_errno(error, "the kernel refuses Landlock");

    /* An older kernel takes the members that it does not know, if they are zero. */
    struct {
        uint64_t files, network, scopes;
    } denied = {.files = rights_of(version)};
    if (version >= VERSION_WITH_TCP)
        denied.network = has_peers ? TCP_CONNECT : TCP_CONNECT | TCP_BIND;
    if (version >= VERSION_WITH_SCOPES)
        denied.scopes = has_peers ? SCOPE_SIGNALS : SCOPE_SIGNALS | SCOPE_ABSTRACT_SOCKETS;
    ruleset->rights = denied.files;
    ruleset->fd = (int)syscall(SYS_landlock_create_ruleset, &denied, sizeof denied, 0);
    return ruleset->fd >= 0 || fail_errno(error, "cannot create a Landlock ruleset");
}

void ruleset_clear(Ruleset *ruleset)
{
    if (ruleset->fd >= 0)
        close(ruleset->fd);
}

void ruleset_allow_fd(const Ruleset *ruleset, int fd, uint64_t rights)
{
    struct __attribute__((packed)) {
        uint64_t rights;
        int32_t fd;
    } rule = {rights & ruleset->rights, fd};
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return;
    if (!S_ISDIR(info.st_mode))
        rule.rights &= FILE_RIGHTS;
    syscall(SYS_landlock_add_rule, ruleset->fd, RULE_BENEATH, &rule, 0);
}

void ruleset_allow(const Ruleset *ruleset, const char *path, uint64_t rights)
{
    int fd = open(path, O_PATH | O_CLOEXEC);

    ruleset_allow_fd(ruleset, fd, rights);
    if (fd >= 0)
        close(fd);
}

static int restrict_thread(int fd)
{
    return syscall(SYS_landlock_restrict_self, fd, 0) < 0 ? errno : 0;
}

bool ruleset_enforce(const Ruleset *ruleset, GError **error)
{
    return threads_each(restrict_thread, ruleset->fd, "cannot enforce a Landlock ruleset", error);
}
