#include "client/lib/transport/dial.h"

#include "client/lib/transport/call.h"
#include "client/lib/transport/options.h"
#include "client/lib/transport/send.h"
#include "protocol/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A daemon listens before it has found its GPUs, which on a large machine takes a while. */
#define HELLO_LIMIT_MS 60000
#define MOST_IDLE_BYTES ((size_t)1 << 30)
/* When several clients start a daemon at once, the losers may be done before the winner listens. */
#define RETRIES_AFTER_START 20
#define RETRY_MS 10

static gpuq_status await_line(gpuq_client *client, const char *path, const char **line,
                              size_t *size_bytes)
{
    while (!frame_next(&client->frames, line, size_bytes)) {
        if (poll(&(struct pollfd){.fd = client->socket, .events = POLLIN}, 1, HELLO_LIMIT_MS) == 0)
            return error_set(GPUQ_DISCONNECTED, "the daemon at %s does not answer", path);

        FrameRead read = frame_read(&client->frames, client->socket);
        if (read == FRAME_TOO_MANY_FDS)
            return error_set(GPUQ_SYSTEM_ERROR, "this process is out of descriptors");
        if (read != FRAME_DATA && read != FRAME_AGAIN)
            return error_set(GPUQ_DISCONNECTED, "the daemon at %s hung up", path);
    }
    return GPUQ_OK;
}

static void read_devices(gpuq_client *client, const cJSON *reply)
{
    const cJSON *device;

    client->simulated = cJSON_IsTrue(json_get(reply, "simulated"));
    client->has_doorbell = cJSON_IsTrue(json_get(reply, "doorbell"));
    client->limits_timeouts = json_get(reply, "max_timeout_ms") != NULL;
    client->driver_version = json_uint(reply, "driver_version", 0);
    client->max_pinned_bytes = json_uint(reply, "max_pinned_bytes", SIZE_MAX);
    /* The user's other connections cannot take back what this one keeps. */
    client->memory.most_idle_bytes = MIN(MOST_IDLE_BYTES, client->max_pinned_bytes / 2);
    cJSON_ArrayForEach(device, json_get(reply, "devices")) {
        if (client->device_count == PROTOCOL_MAX_DEVICES)
            break;

        ClientDevice *known = &client->devices[client->device_count++];
        snprintf(known->uuid, sizeof known->uuid, "%s", json_string(device, "uuid") ?: "");
        known->sm = json_uint(device, "sm", 0);
        known->is_allowed = !cJSON_IsFalse(json_get(device, "allowed"));
        known->max_job_bytes = json_uint(device, "max_job_bytes", SIZE_MAX);
    }
}

static gpuq_status open_channel(gpuq_client *client, const char *path)
{
    int fd = frame_take_fd(&client->frames);
    uint64_t size_bytes = 0;
    Refusal refusal;

    client->lifeline = frame_take_fd(&client->frames);
    if (client->lifeline >= 0 && shm_check(fd, &size_bytes, &refusal) &&
        size_bytes >= sizeof(Channel))
        client->channel = shm_map(fd, sizeof(Channel));
    if (fd >= 0)
        close(fd);

    Channel *channel = client->channel;
    if (!channel)
        return error_set(GPUQ_SYSTEM_ERROR, "cannot map the rings of the daemon at %s", path);
    ring_init(&client->jobs, &channel->jobs, channel->job_data, sizeof channel->job_data);
    ring_init(&client->results, &channel->results, channel->result_data,
              sizeof channel->result_data);
    return GPUQ_OK;
}

/* NULL if the client is not limited. */
static const char *chosen_devices(const gpuq_options *options)
{
    const char *devices = options->devices ?: getenv("GPUQ_DEVICES");

    return devices && *devices ? devices : NULL;
}

static bool visible_devices_are_fewer(size_t device_count)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    size_t count = 1;

    /* To hide every GPU is how a program keeps its own CUDA off them, and leaves them to us. */
    if (!visible || !*visible || *visible == '-')
        return false;
    for (const char *c = visible; *c; c++)
        count += *c == ',';
    return count < device_count;
}

static gpuq_status send_hello(gpuq_client *client, const gpuq_options *options)
{
    const char *devices = chosen_devices(options);
    cJSON *hello = message_new("hello");
    char *line = NULL;

    json_add_uint(hello, "protocol", PROTOCOL_VERSION);
    cJSON_AddStringToObject(hello, "client", "libgpuq " GPUQ_VERSION);
    cJSON_AddTrueToObject(hello, "channel");

    bool whole = cJSON_AddBoolToObject(hello, "private", options->is_private) &&
                 (!devices || cJSON_AddStringToObject(hello, "devices", devices));
    char *text = whole ? cJSON_PrintUnformatted(hello) : NULL;
    bool printed = text && asprintf(&line, "%s\n", text) >= 0;
    cJSON_free(text);
    cJSON_Delete(hello);
    if (!printed)
        return error_no_memory();
    client_send(client, line, -1);
    free(line);
    return GPUQ_OK;
}

static gpuq_status greet(gpuq_client *client, const char *path, const gpuq_options *options)
{
    const char *line = NULL;
    size_t size_bytes = 0;
    Refusal refusal;
    gpuq_status status =
        send_hello(client, options) ?: await_line(client, path, &line, &size_bytes);

    if (status != GPUQ_OK)
        return status;

    cJSON *reply = json_parse(line, size_bytes, &refusal);
    if (!reply)
        return error_set(GPUQ_DISCONNECTED, "whatever listens at %s is not gpuqd", path);
    status = reply_status(reply) ?: open_channel(client, path);
    if (status == GPUQ_OK)
        read_devices(client, reply);
    client->ignores_visible_devices =
        !chosen_devices(options) && visible_devices_are_fewer(client->device_count);
    cJSON_Delete(reply);
    return status;
}

static gpuq_status connect_socket(gpuq_client *client, const char *path, bool must_be_own)
{
    struct sockaddr_un address;
    struct ucred peer = {.uid = (uid_t)-1};
    Refusal refusal;

    if (!socket_address(path, &address, &refusal))
        return error_set(GPUQ_INVALID, "%s", refusal.message);
    client->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (client->socket < 0)
        return error_from_errno("cannot create a socket");
    while (connect(client->socket, (struct sockaddr *)&address, sizeof address) < 0) {
        bool denied = errno == EACCES || errno == EPERM;

        if (errno == EINTR)
            continue;
        gpuq_status status = denied ? GPUQ_DENIED : GPUQ_DISCONNECTED;
        error_note(status, true,
                   denied ? "this user may not connect to %s" : "no daemon answers at %s", path);
        return status;
    }
    /* The user's own socket can be in /tmp, where anybody could be listening. */
    getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    if (must_be_own && peer.uid != geteuid())
        return error_set(GPUQ_DENIED, "the socket %s is served by uid %u, not by this user", path,
                         peer.uid);
    return GPUQ_OK;
}

static gpuq_status try_socket(gpuq_client *client, const gpuq_options *options, const char *path,
                              bool must_be_own)
{
    gpuq_status status = connect_socket(client, path, must_be_own) ?: greet(client, path, options);

    if (status != GPUQ_OK && client->socket >= 0) {
        close(client->socket);
        client->socket = -1;
        frame_reader_clear(&client->frames);
    }
    return status;
}

/* Returns 0 or an errno value. The daemon gets nothing of this process's but its environment. */
static int spawn_daemon(pid_t *pid, const char *program, const char *socket_path, int errors_fd)
{
    char *argv[] = {(char *)program, "--background", "--socket", (char *)socket_path, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, errors_fd, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    int result = posix_spawnp(pid, program, &actions, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return result;
}

/* Returns once the daemon is ready or has given up, with what it said in `said`. */
static gpuq_status start_daemon(const char *program, const char *socket_path, char *said,
                                size_t room_bytes)
{
    size_t length = 0;
    int ends[2];
    pid_t pid = 0;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno("cannot create a pipe");

    int failure = spawn_daemon(&pid, program, socket_path, ends[1]);
    close(ends[1]);
    for (ssize_t got; (got = read(ends[0], said + length, room_bytes - 1 - length)) > 0 ||
                      (got < 0 && errno == EINTR);)
        length += got > 0 ? got : 0;
    close(ends[0]);
    said[length - (length > 0 && said[length - 1] == '\n')] = '\0';

    if (failure) {
        errno = failure;
        error_note(GPUQ_DISCONNECTED, true, "no daemon answers at %s, and %s cannot be started",
                   socket_path, program);
        return GPUQ_DISCONNECTED;
    }
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    return GPUQ_OK;
}

static gpuq_status start_and_connect(gpuq_client *client, const gpuq_options *options,
                                     const char *path)
{
    char said[2048];
    gpuq_status status = start_daemon(options->gpuqd_path, path, said, sizeof said);

    if (status != GPUQ_OK)
        return status;
    for (int i = 0; (status = try_socket(client, options, path, true)) == GPUQ_DISCONNECTED &&
                    i < RETRIES_AFTER_START;
         i++)
        poll(NULL, 0, RETRY_MS);
    if (status == GPUQ_DISCONNECTED && said[0])
        return error_set(status, "no daemon answers at %s, and none could be started: %s", path,
                         said);
    return status;
}

gpuq_status client_dial(gpuq_client *client, const gpuq_options *options)
{
    const char *configured = options->socket_path ?: socket_from_environment();
    char own[PATH_MAX];

    if (configured)
        return try_socket(client, options, configured, false);

    socket_user_path(own, sizeof own);
    gpuq_status status = try_socket(client, options, own, true);
    if (status == GPUQ_DISCONNECTED)
        status = try_socket(client, options, SYSTEM_SOCKET_PATH, false);
    if (status != GPUQ_DISCONNECTED)
        return status;
    if (options->gpuqd_path)
        return start_and_connect(client, options, own);
    return error_set(status, "no daemon answers at %s or %s; start gpuqd, or set %s", own,
                     SYSTEM_SOCKET_PATH, SOCKET_ENVIRONMENT);
}
