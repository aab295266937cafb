#include "daemon/server/connection.h"

#include "daemon/error.h"
#include "daemon/list.h"
#include "daemon/server/holdings.h"
#include "daemon/server/request.h"
#include "daemon/server/telemetry.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* A client with more than this unread, or unanswered, is not listened to until it has caught up. */
#define MAX_OUTPUT_BYTES (256 << 10)
#define MAX_REQUESTS 256
/* Lines that one client may have handled before the others get a turn. */
#define LINES_PER_TURN 64

static void on_events(uv_poll_t *poll, int status, int events);

static bool is_backed_up(const Connection *connection)
{
    return connection->output->len > MAX_OUTPUT_BYTES || connection->requests >= MAX_REQUESTS;
}

static void update_events(Connection *connection)
{
    const FrameReader *reader = &connection->reader;
    bool listening = !connection->finishing && !is_backed_up(connection);
    /* A socket is nearly always writable, so that is how lines already read get their turn. */
    bool has_lines = listening && reader->scanned < reader->end;
    int events =
        (listening ? UV_READABLE : 0) | (connection->output->len || has_lines ? UV_WRITABLE : 0);

    /* With nothing to read or write, it is still told of a peer that is gone, as an error. */
    events = connection->closing ? 0 : events | UV_PRIORITIZED;
    if (events != connection->events)
        uv_poll_start(&connection->poll, events, on_events);
    connection->events = events;
}

static void write_output(Connection *connection, const int *fds, size_t fd_count)
{
    GByteArray *output = connection->output;
    ssize_t sent =
        output->len ? frame_send(connection->fd, output->data, output->len, fds, fd_count) : 0;

    if (sent > 0)
        g_byte_array_remove_range(output, 0, sent);
    if (sent < 0 && (errno != EAGAIN || fd_count > 0)) {
        g_byte_array_set_size(output, 0);
        connection_close(connection);
    }
    if (output->len == 0 && sent > 4096) {
        g_byte_array_unref(output);
        connection->output = g_byte_array_new();
    }
    update_events(connection);
}

static char *print_line(cJSON *message)
{
    g_autofree char *text = cJSON_PrintUnformatted(message);
    /* A message that quotes a client may have been cut inside a character. */
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    cJSON_Delete(message);
    return g_strconcat(valid, "\n", NULL);
}

void connection_send(Connection *connection, cJSON *message, const int *fds, size_t fd_count)
{
    g_autofree char *line = message ? print_line(message) : g_strdup("");

    g_byte_array_append(connection->output, (const guint8 *)line, strlen(line));
    write_output(connection, fds, fd_count);
    if (connection->finishing || connection->closing)
        connection_touch(connection);
}

void connection_ring(Connection *connection)
{
    /* If anything is waiting to be written, the client has plenty to wake it already. */
    if (connection->output->len == 0)
        frame_send(connection->fd, "\n", 1, NULL, 0);
}

static void hang_up(Connection *connection, Status status, const char *message)
{
    connection_send(connection, reply_new(status, message), NULL, 0);
    connection_close(connection);
}

static void drop_fds(Connection *connection)
{
    while (connection->reader.fd_count > 0)
        errands_close(connection->server->errands, frame_take_fd(&connection->reader));
}

/* Returns whether every complete line has been handled. */
static bool handle_lines(Connection *connection)
{
    const char *line;
    size_t size_bytes;

    for (int i = 0; i < LINES_PER_TURN && !connection->closing && !is_backed_up(connection); i++) {
        if (!frame_next(&connection->reader, &line, &size_bytes)) {
            if (!frame_is_partial(&connection->reader))
                drop_fds(connection);
            return true;
        }
        /* A message takes effect after the jobs that were submitted before it. */
        channel_catch_up(connection);
        request_handle(connection, line, size_bytes);
    }
    return false;
}

static bool peer_is_gone(const Connection *connection)
{
    struct pollfd watch = {.fd = connection->fd};

    return poll(&watch, 1, 0) > 0;
}

/* A script that has closed only its writing side still gets its answers. */
static void on_end(Connection *connection)
{
    const FrameReader *reader = &connection->reader;

    if (connection->channel || peer_is_gone(connection)) {
        connection_close(connection);
        return;
    }
    if (frame_is_partial(reader))
        request_handle(connection, reader->data + reader->start, reader->end - reader->start);
    connection->finishing = true;
    connection_touch(connection);
}

/* Only a memfd is kept until its message has come. A socket could be the client's own, and holding
 * that would keep the connection open after the client had died. */
static void screen_fds(Connection *connection)
{
    FrameReader *reader = &connection->reader;

    for (size_t i = 0; i < reader->fd_count; i++) {
        if (reader->fds[i] >= 0 && fcntl(reader->fds[i], F_GET_SEALS) < 0) {
            errands_close(connection->server->errands, reader->fds[i]);
            reader->fds[i] = FD_REFUSED;
        }
    }
}

static void read_input(Connection *connection)
{
    if (!handle_lines(connection))
        return;

    FrameRead read = frame_read(&connection->reader, connection->fd);
    screen_fds(connection);
    if (read == FRAME_DATA) {
        channel_wake(connection);
        handle_lines(connection);
    } else if (read == FRAME_END) {
        on_end(connection);
    } else if (read == FRAME_TOO_LONG) {
        hang_up(connection, STATUS_TOO_LARGE, "a message is past the limit of 1048576 bytes");
    } else if (read == FRAME_TOO_MANY_FDS) {
        hang_up(
            connection, STATUS_TOO_LARGE,
            "more descriptors came than the messages had use for, or than the daemon has room for");
    }
}

static void on_events(uv_poll_t *poll, int status, int events)
{
    Connection *connection = poll->data;

    if (status < 0 || ((events & UV_PRIORITIZED) && peer_is_gone(connection))) {
        connection_close(connection);
        return;
    }
    if (events & UV_PRIORITIZED) {
        hang_up(connection, STATUS_INVALID, "out-of-band data is not part of the protocol");
        return;
    }
    if (events & UV_WRITABLE)
        write_output(connection, NULL, 0);
    if (connection->finishing)
        connection_touch(connection);
    else
        read_input(connection);
    update_events(connection);
}

static bool admit(Connection *connection, const struct ucred *peer, GError **error)
{
    Server *server = connection->server;
    Account *account = server_account(server, peer->uid);

    if (server->config->isolation == ISOLATION_THREAD && peer->uid != geteuid())
        return fail(error, STATUS_DENIED,
                    "with --isolation thread, the daemon serves only its own user, uid %u",
                    geteuid());
    if (!account_charge(account, RESOURCE_CONNECTIONS, 1, &connection->charges[0], error) ||
        !account_charge(account, RESOURCE_DESCRIPTORS, 1, &connection->charges[1], error))
        return false;
    tenant_init(&connection->tenant, account, peer->uid);
    connection->is_admin = peer->uid == 0 || peer->uid == geteuid();
    return true;
}

static void equip(Connection *connection)
{
    frame_reader_init(&connection->reader, FRAME_MAX_REQUEST_BYTES);
    connection->output = g_byte_array_new();
    connection->by_tag = g_hash_table_new(g_int64_hash, g_int64_equal);
    holdings_init(connection);
}

void connection_refuse(int fd, Status status, const char *message)
{
    g_autofree char *line = print_line(reply_new(status, message));

    frame_send(fd, line, strlen(line), NULL, 0);
}

void connection_accept(Server *server, int fd)
{
    Connection *connection = g_new0(Connection, 1);
    g_autoptr(GError) error = NULL;
    struct ucred peer;

    connection->server = server;
    connection->fd = fd;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0)
        fail_errno(&error, "cannot tell who is connecting");
    if (error || !admit(connection, &peer, &error)) {
        connection_refuse(fd, error->code, error->message);
        errands_close(server->errands, fd);
        charge_refund(&connection->charges[0]);
        g_free(connection);
        return;
    }

    equip(connection);
    list_append(&server->connections, &connection->link, connection);
    uv_poll_init(&server->loop, &connection->poll, fd);
    connection->poll.data = connection;
    update_events(connection);
}

Connection *connection_new_internal(Server *server, uid_t uid, bool is_private)
{
    Connection *connection = g_new0(Connection, 1);

    connection->server = server;
    connection->fd = -1;
    tenant_init(&connection->tenant, server_account(server, uid), uid);
    equip(connection);
    if (is_private)
        connection_make_private(connection);
    return connection;
}

void connection_make_private(Connection *connection)
{
    connection->is_private = true;
    /* Numbered above every uid. */
    connection->tenant.domain = UINT32_MAX + asset_next_id();
}

void connection_close(Connection *connection)
{
    if (connection->closing)
        return;
    connection->closing = true;
    update_events(connection);
    connection_touch(connection);
}

void connection_touch(Connection *connection)
{
    if (!connection->touched)
        list_append(&connection->server->touched, &connection->touched_link, connection);
    connection->touched = true;
}

static void on_closed(uv_handle_t *handle)
{
    Connection *connection = handle->data;

    /* Descriptors that the client sent and nobody read are closed along with the socket. */
    shutdown(connection->fd, SHUT_RDWR);
    errands_close(connection->server->errands, connection->fd);
    g_free(connection);
}

static void connection_free(Connection *connection)
{
    Server *server = connection->server;

    channel_close(connection);
    holdings_clear(connection);
    trace_abandon(connection);
    if (connection->is_private) {
        fleet_close_domain(crew_lock(server->crew), connection->tenant.domain, clock_now_ns());
        crew_unlock(server->crew);
    }
    drop_fds(connection);
    frame_reader_clear(&connection->reader);
    g_byte_array_unref(connection->output);
    g_hash_table_unref(connection->by_tag);
    tenant_clear(&connection->tenant);
    charge_refund(&connection->charges[0]);
    charge_refund(&connection->charges[1]);
    if (connection->fd < 0) {
        g_free(connection);
        return;
    }
    g_queue_unlink(&server->connections, &connection->link);
    uv_close((uv_handle_t *)&connection->poll, on_closed);
}

void connections_settle(Server *server)
{
    Connection *connection;

    while ((connection = list_pop(&server->touched))) {
        channel_publish(connection);
        if (connection->finishing && connection->requests == 0 && connection->output->len == 0)
            connection_close(connection);
        if (connection->closing && !connection->called_off) {
            connection->called_off = true;
            requests_abandon(connection);
            tickets_call_off(connection, STATUS_CANCELLED, "its connection closed");
        }
        connection->touched = false;
        if (connection->closing && connection->tickets.length == 0 && connection->requests == 0)
            connection_free(connection);
    }
}
