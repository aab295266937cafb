/* If the daemon is killed, its clients see their sockets close a moment before its executors are
 * gone, and a copy into their memory may still be running. So each client is given the read end of
 * a pipe, the lifeline, whose write end is held by one small process, the warden. That process
 * watches the daemon and every executor, and exits when the last of them has. */
#pragma once

#include "daemon/child.h"

typedef struct {
    Child child;
    int socket;
    int lifeline;
} Warden;

bool warden_start(Warden *warden, GError **error);
/* From any thread. */
void warden_watch(const Warden *warden, int pidfd);
/* For an orderly exit, once every executor is gone. */
void warden_stop(Warden *warden);

int warden_child_main(char **arguments);
