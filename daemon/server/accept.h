/* Taking connections from the listening socket. For the loop thread. */
#pragma once

#include "protocol/status.h"

typedef struct Server Server;

void accept_start(Server *server);
void accept_stop(Server *server);
/* Refuses those who are waiting at the socket. It needs no server. */
void accept_turn_away(int listening_fd, Status status, const char *reason);
