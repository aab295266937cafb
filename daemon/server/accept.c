#include "daemon/server/accept.h"

#include "daemon/server/connections.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define ACCEPTS_PER_TURN 64
#define ACCEPT_RETRY_MS 100

void accept_turn_away(int listening_fd, Status status, const char *reason)
{
    for (int i = 0; i < SOMAXCONN; i++) {
        int fd = accept4(listening_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (fd < 0)
            return;
        connection_refuse(fd, status, reason);
        close(fd);
    }
}

static void keep_spare(Server *server)
{
    if (server->spare_fd < 0)
        server->spare_fd = eventfd(0, EFD_CLOEXEC);
}

static void close_spare(Server *server)
{
    if (server->spare_fd >= 0)
        close(server->spare_fd);
    server->spare_fd = -1;
}

static void on_listening(uv_poll_t *poll, int status, int events);

static void listen_again(uv_timer_t *timer)
{
    Server *server = timer->loop->data;

    keep_spare(server);
    uv_poll_start(&server->listening, UV_READABLE, on_listening);
}

/* The socket stays readable, so it is left alone for a while. */
static void back_off(Server *server, int error)
{
    if (error == EMFILE || error == ENFILE) {
        close_spare(server);
        accept_turn_away(server->listener->fd, STATUS_BUSY, "the daemon is out of descriptors");
        keep_spare(server);
    }
    uv_poll_stop(&server->listening);
    uv_timer_start(&server->accept_timer, listen_again, ACCEPT_RETRY_MS, 0);
}

static void on_listening(uv_poll_t *poll, int status G_GNUC_UNUSED, int events G_GNUC_UNUSED)
{
    Server *server = poll->loop->data;

    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(server->listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
            back_off(server, errno);
        if (fd < 0)
            return;
        connection_accept(server, fd);
    }
}

void accept_start(Server *server)
{
    server->spare_fd = -1;
    listen_again(&server->accept_timer);
}

void accept_stop(Server *server)
{
    uv_timer_stop(&server->accept_timer);
    uv_poll_stop(&server->listening);
    close_spare(server);
}
