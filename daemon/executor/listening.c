#include "daemon/executor/listening.h"

#include <sys/epoll.h>
#include <unistd.h>

/* All of a user's executors share the eventfd, so none reads it: each write is an edge for each. */
void listening_start(Listening *listening, uint64_t id, int fd)
{
    listening_stop(listening);
    *listening = (Listening){.id = id, .fd = fd, .epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
    if (epoll_ctl(listening->epoll_fd, EPOLL_CTL_ADD, fd,
                  &(struct epoll_event){.events = EPOLLIN | EPOLLET}) < 0)
        listening_stop(listening);
}

void listening_stop(Listening *listening)
{
    if (listening->id == 0)
        return;
    if (listening->epoll_fd >= 0)
        close(listening->epoll_fd);
    close(listening->fd);
    listening->id = 0;
}

int listening_arm(Listening *listening)
{
    if (listening->id == 0 || listening->rang_in_vain)
        return -1;
    /* Rings that came while it was awake are stale. */
    epoll_wait(listening->epoll_fd, &(struct epoll_event){0}, 1, 0);
    return listening->epoll_fd;
}
