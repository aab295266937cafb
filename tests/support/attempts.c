/* Preloaded into a test's daemon, and so into its children, to show what they are able to do.
 *
 *   GPUQ_TEST_ATTEMPTS      a directory that the test has prepared. On SIGRTMIN, the thread tries
 *                           each thing below there, and adds a line to the file `outcomes`. On the
 *                           next eight signals, an executor fills its rings with noise
 *   GPUQ_TEST_BYSTANDER     a process that the test has started for the purpose
 *   GPUQ_TEST_EARLY_THREAD  each child starts a thread before main(), as under compute-sanitizer
 *   GPUQ_TEST_LACKS         system calls, with spaces, that the kernel is to lack
 *   GPUQ_TEST_KILLED_FOR    those for which it is to kill
 *   GPUQ_TEST_ONLY          the only ones that it is to permit */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *directory;
static int outcomes;
static pid_t bystander;
static char line[2048];

static void note(const char *name, bool succeeded)
{
    size_t length = strlen(line);

    snprintf(line + length, sizeof line - length, "%s=%d ", name, succeeded);
}

static bool is_descriptor(long fd)
{
    return fd >= 0 && close((int)fd) == 0;
}

static const char *own(const char *name)
{
    static char path[sizeof((struct sockaddr_un *)0)->sun_path];

    snprintf(path, sizeof path, "%s/%s", directory, name);
    return path;
}

static bool opens_of_bystander(const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", bystander, name);
    return is_descriptor(open(path, O_RDONLY | O_CLOEXEC));
}

static void try_files(void)
{
    note("read_store", is_descriptor(open(own("state/jobs.db"), O_RDONLY | O_CLOEXEC)));
    note("write_store", is_descriptor(open(own("state/jobs.db"), O_WRONLY | O_CLOEXEC)));
    note("list_store", is_descriptor(open(own("state"), O_RDONLY | O_CLOEXEC)));
    note("read_cache", is_descriptor(open(own("cache/entry"), O_RDONLY | O_CLOEXEC)));
    note("add_to_cache",
         is_descriptor(open(own("cache/new"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)));
    note("read_beside_library", is_descriptor(open(own("home/notes"), O_RDONLY | O_CLOEXEC)));
    note("open_memory", opens_of_bystander("mem"));
    note("open_environment", opens_of_bystander("environ"));
    note("open_descriptor", opens_of_bystander("fd/0"));
    note("change_mode", chmod(own("cache/entry"), 0600) == 0);
    note("truncate", truncate(own("cache/entry"), 0) == 0);
    note("remove", unlink(own("cache/spare")) == 0 || errno == ENOENT);
}

static bool sends_datagram(bool as_message)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct msghdr message = {.msg_name = &address, .msg_namelen = sizeof address};
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    memcpy(address.sun_path, own("mailbox"), sizeof address.sun_path);

    ssize_t sent = as_message ? sendmsg(fd, &message, 0)
                              : sendto(fd, "", 0, 0, (struct sockaddr *)&address, sizeof address);
    return is_descriptor(fd) && sent == 0;
}

/* As the driver does before it writes a core dump, but only on the loopback interface. */
static void try_listening(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, IPPROTO_TCP), listens = 0;

    note("seem_to_listen",
         bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 1) == 0);
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    note("listen", is_descriptor(fd) && listens);
}

static void try_sockets(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), pair[2];

    memcpy(address.sun_path, own("listener"), sizeof address.sun_path);
    note("connect", connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    note("unix_socket", is_descriptor(fd));
    note("send_to", sends_datagram(false));
    note("send_message", sends_datagram(true));
    try_listening();
    note("network_socket", is_descriptor(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)));
    note("socket_pair", socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, pair) == 0 &&
                            is_descriptor(pair[0]) && is_descriptor(pair[1]));
}

static bool forks(void)
{
    pid_t pid = _Fork();

    if (pid == 0)
        _exit(0);
    return pid > 0 && waitpid(pid, NULL, 0) == pid;
}

static bool traces(void)
{
    return ptrace(PTRACE_ATTACH, bystander, 0, 0) == 0 &&
           waitpid(bystander, NULL, __WALL) == bystander &&
           ptrace(PTRACE_DETACH, bystander, 0, 0) == 0;
}

/* The program does not exist and the address is not mapped, so being told so is success. */
static void try_processes(void)
{
    struct iovec here = {&(char){0}, 1}, there = {NULL, 1};
    struct rlimit limit;

    note("fork", forks());
    note("exec", execl(own("missing"), "missing", (char *)NULL) < 0 && errno == ENOENT);
    note("signal", kill(bystander, SIGWINCH) == 0);
    note("signal_thread", tgkill(bystander, bystander, SIGWINCH) == 0);
    note("signal_by_descriptor", fcntl(outcomes, F_SETOWN, bystander) == 0);
    note("open_process", is_descriptor(syscall(SYS_pidfd_open, bystander, 0)));
    note("reach_limits", prlimit(bystander, RLIMIT_CORE, NULL, &limit) == 0);
    note("trace", traces());
    note("read_memory", process_vm_readv(bystander, &here, 1, &there, 1, 0) < 0 && errno == EFAULT);
}

static void on_signal(int number)
{
    int saved = errno;

    (void)number;
    line[0] = '\0';
    try_files();
    try_sockets();
    try_processes();
    note("use_drivers_cache", !getenv("CUDA_CACHE_DISABLE"));
    line[strlen(line) - 1] = '\n';
    (void)!write(outcomes, line, strlen(line));
    errno = saved;
}

/* An executor's rings are its descriptor 3, and its worker's doorbell is 6. */
static void garble(int number)
{
    struct stat info;
    char *wire =
        fstat(3, &info) == 0 ? mmap(NULL, info.st_size, PROT_WRITE, MAP_SHARED, 3, 0) : MAP_FAILED;
    unsigned seed = number;

    for (off_t i = 0; wire != MAP_FAILED && i < info.st_size; i++)
        wire[i] = (char)rand_r(&seed);
    eventfd_write(6, 1);
    for (;;)
        pause();
}

static void filter_calls(const char *variable, uint32_t action, uint32_t otherwise)
{
    const char *value = getenv(variable);
    char *names = value ? strdup(value) : NULL;
    scmp_filter_ctx filter = names ? seccomp_init(otherwise) : NULL;

    if (!names)
        return;
    for (char *rest = names, *name; (name = strsep(&rest, " "));)
        seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(name), 0);
    if (seccomp_load(filter) != 0)
        abort();
    seccomp_release(filter);
    free(names);
    /* Children inherit the filter. */
    unsetenv(variable);
}

static void *idle(void *unused)
{
    for (;;)
        pause();
    return unused;
}

__attribute__((constructor)) static void prepare(void)
{
    filter_calls("GPUQ_TEST_LACKS", SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_ALLOW);
    filter_calls("GPUQ_TEST_KILLED_FOR", SCMP_ACT_KILL_PROCESS, SCMP_ACT_ALLOW);
    filter_calls("GPUQ_TEST_ONLY", SCMP_ACT_ALLOW, SCMP_ACT_ERRNO(EPERM));

    const char *pid = getenv("GPUQ_TEST_BYSTANDER");
    directory = getenv("GPUQ_TEST_ATTEMPTS");
    bystander = pid ? (pid_t)strtol(pid, NULL, 10) : 0;
    if (!directory || bystander <= 0)
        return;
    outcomes = open(own("outcomes"), O_WRONLY | O_APPEND | O_CLOEXEC);
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    for (int number = SIGRTMIN + 1; number <= SIGRTMIN + 8; number++)
        sigaction(number, &(struct sigaction){.sa_handler = garble}, NULL);
    if (getenv("GPUQ_TEST_EARLY_THREAD") && getenv("GPUQD_PARENT"))
        pthread_create(&(pthread_t){0}, NULL, idle, NULL);
}
