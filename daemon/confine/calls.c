#include "daemon/confine/calls.h"

#include "daemon/base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* By name, so that one which this architecture or libseccomp lacks is simply left out. */
static const char ALLOWED[] =
    /* Memory. */
    "brk get_mempolicy madvise mbind membarrier memfd_create mincore mlock mlock2 mmap mprotect "
    "mremap msync munlock munmap set_mempolicy "
    /* Descriptors that it has. */
    "close close_range dup dup2 dup3 fadvise64 fallocate fcntl fdatasync flock fstat fstatfs fsync "
    "ftruncate getdents getdents64 ioctl lseek pread64 preadv pwrite64 pwritev read readv "
    "write writev "
    /* Sockets that it has. */
    "getpeername getsockname getsockopt recvfrom recvmsg setsockopt shutdown "
    /* Paths, as far as Landlock allows. None of these changes a file's name, owner or mode. */
    "access faccessat faccessat2 getcwd lstat mknodat newfstatat open openat readlink readlinkat "
    "stat statfs statx "
    /* Waiting. */
    "clock_nanosleep epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 futex nanosleep pause "
    "pipe pipe2 poll ppoll pselect6 restart_syscall sched_yield select timerfd_create "
    "timerfd_settime "
    /* Its own threads and signals. */
    "exit exit_group rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend "
    "rt_sigtimedwait set_robust_list setrlimit sigaltstack "
    /* Questions. */
    "clock_getres clock_gettime getcpu getegid geteuid getgid getpid getppid getpriority getrandom "
    "getrlimit getrusage gettid gettimeofday getuid sched_get_priority_max sched_get_priority_min "
    "sched_getaffinity sched_getparam sched_getscheduler sysinfo time times uname";

/* The kernel reads these arguments as 32 bits, whatever the rest of the register holds. */
#define INT_IS(index, value) SCMP_CMP64((index), SCMP_CMP_MASKED_EQ, UINT32_MAX, (value))

typedef struct {
    int call;
    struct scmp_arg_cmp condition;
} Rule;

static int add_rules(scmp_filter_ctx filter, uint32_t action, const Rule *rules, size_t count)
{
    int result = 0;

    for (size_t i = 0; i < count && result == 0; i++)
        result = seccomp_rule_add(filter, action, rules[i].call, 1, rules[i].condition);
    return result;
}

static int add_names(scmp_filter_ctx filter, uint32_t action, const char *text)
{
    g_auto(GStrv) names = g_strsplit(text, " ", -1);
    int result = 0;

    for (char **name = names; *name && result == 0; name++) {
        int call = seccomp_syscall_resolve_name(*name);

        if (call >= 0)
            result = seccomp_rule_add(filter, action, call, 0);
    }
    return result;
}

static int add_common(scmp_filter_ctx filter)
{
    const Rule rules[] = {
        {SCMP_SYS(clone), SCMP_A0_64(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD)},
        {SCMP_SYS(kill), INT_IS(0, getpid())},
        {SCMP_SYS(tgkill), INT_IS(0, getpid())},
        {SCMP_SYS(prlimit64), INT_IS(0, 0)},
        {SCMP_SYS(sched_setaffinity), INT_IS(0, 0)},
        {SCMP_SYS(prctl), INT_IS(0, PR_GET_NAME)},
        {SCMP_SYS(prctl), INT_IS(0, PR_SET_NAME)},
        {SCMP_SYS(prctl), INT_IS(0, PR_SET_TIMERSLACK)},
#ifdef __SANITIZE_ADDRESS__
        /* LeakSanitizer traces the process from a child. Landlock keeps it from any other. */
        {SCMP_SYS(clone), SCMP_A0_64(SCMP_CMP_MASKED_EQ, CLONE_UNTRACED, CLONE_UNTRACED)},
        {SCMP_SYS(ptrace), SCMP_A1_64(SCMP_CMP_NE, 0)},
        {SCMP_SYS(wait4), SCMP_A0_64(SCMP_CMP_NE, 0)},
        {SCMP_SYS(prctl), INT_IS(0, PR_GET_DUMPABLE)},
        {SCMP_SYS(prctl), INT_IS(0, PR_SET_PTRACER)},
#endif
    };
    /* A filter cannot read clone3's flags. On this answer, the C library falls back on clone. */
    int result = add_names(filter, SCMP_ACT_ERRNO(ENOSYS), "clone3");

    result = result ?: add_names(filter, SCMP_ACT_ALLOW, ALLOWED);
    return result ?: add_rules(filter, SCMP_ACT_ALLOW, rules, G_N_ELEMENTS(rules));
}

/* Every socket that it can send on is connected. The driver listens on one, and would spin if it
 * could not accept. */
static int add_usual(scmp_filter_ctx filter)
{
    return add_common(filter) ?: add_names(filter, SCMP_ACT_ALLOW, "accept accept4 sendmsg sendto");
}

/* The library that writes the driver's core dumps first listens for a debugger, on a TCP port of
 * every interface and on a Unix socket, and writes nothing if it cannot. So it is given sockets
 * that can never have an address or a peer, and is told that they listen. */
static int add_for_dumps(scmp_filter_ctx filter)
{
    const Rule allowed[] = {
        {SCMP_SYS(socket), INT_IS(0, AF_UNIX)},
        {SCMP_SYS(sendto), SCMP_A4_64(SCMP_CMP_EQ, 0)},
    };
    const Rule feigned[] = {{SCMP_SYS(prctl), INT_IS(0, PR_SET_PDEATHSIG)}};
    int result = add_common(filter);

    result = result ?: add_rules(filter, SCMP_ACT_ALLOW, allowed, G_N_ELEMENTS(allowed));
    result =
        result
            ?: seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3, INT_IS(0, AF_INET),
                                INT_IS(1, SOCK_STREAM), INT_IS(2, IPPROTO_TCP));
    result = result ?: add_rules(filter, SCMP_ACT_ERRNO(0), feigned, G_N_ELEMENTS(feigned));
    result = result ?: add_names(filter, SCMP_ACT_ERRNO(0), "bind listen");
    return result ?: add_names(filter, SCMP_ACT_ERRNO(EAGAIN), "accept accept4");
}

/* A descriptor's owner is sent signals, and a terminal can be made to type. */
static int add_exceptions(scmp_filter_ctx filter)
{
    const Rule rules[] = {
        {SCMP_SYS(fcntl), INT_IS(1, F_SETOWN)},  {SCMP_SYS(fcntl), INT_IS(1, F_SETOWN_EX)},
        {SCMP_SYS(ioctl), INT_IS(1, FIOSETOWN)}, {SCMP_SYS(ioctl), INT_IS(1, SIOCSPGRP)},
        {SCMP_SYS(ioctl), INT_IS(1, TIOCSTI)},
    };

    return add_rules(filter, SCMP_ACT_ERRNO(EPERM), rules, G_N_ELEMENTS(rules));
}

/* Returns 0, or minus an errno value. */
static int load(uint32_t otherwise, int (*add)(scmp_filter_ctx filter))
{
    scmp_filter_ctx filter = seccomp_init(otherwise);

    if (!filter)
        return -ENOMEM;
    seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
    /* Before Linux 5.16, a filter would otherwise slow the process's every store. */
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);

    int result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    result = result ?: add(filter);
    result = result ?: seccomp_load(filter);
    seccomp_release(filter);
    return result;
}

bool calls_restrict(bool dumps_core, GError **error)
{
    /* One filter cannot allow a call for all but several values of an argument. */
    int result = load(SCMP_ACT_ALLOW, add_exceptions);

    errno = -(result ?: load(SCMP_ACT_ERRNO(EPERM), dumps_core ? add_for_dumps : add_usual));
    return errno == 0 || fail_errno(error, "the kernel refuses a seccomp filter");
}
