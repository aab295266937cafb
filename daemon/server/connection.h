/* One client: its socket, its rings, and all that it holds. */
#pragma once

#include "daemon/server/server.h"
#include "protocol/frame.h"
#include "protocol/json.h"

/* Stands among the descriptors received for one that was not a memfd, and has been closed. */
#define FD_REFUSED (-2)

typedef struct {
    GList link, hot_link, touched_link;
    Server *server;
    Tenant tenant;
    Charge charges[2];
    bool is_admin, is_private;
    bool has_spoken; /* it is too late for a hello */

    int fd; /* -1 in one of the daemon's own */
    uv_poll_t poll;
    int events; /* those being polled for */
    FrameReader reader;
    GByteArray *output;
    unsigned requests; /* not yet answered */
    bool finishing;    /* it has sent all that it will, and is waiting for its answers */
    bool closing;      /* it goes once its jobs have ended */
    bool called_off;   /* and they have been told to */
    bool touched;

    Channel *channel; /* NULL unless its hello asked for one */
    Ring jobs, results;
    bool hot;
    int64_t active_ns;
    GQueue undelivered; /* tickets for whose results the ring has no room */

    GQueue tickets;                            /* those that have not ended */
    GHashTable *by_tag;                        /* of them, those that came through the ring */
    GHashTable *regions, *modules, *residents; /* by id */
    GQueue chunks;
    bool has_aliases; /* two of its regions are the same memory */
} Connection;

static inline Account *connection_account(const Connection *connection)
{
    return connection->tenant.account;
}

/* ---- connection.c --------------------------------------------------------------------------- */

/* Takes `fd`. A client that cannot be served is told why. */
void connection_accept(Server *server, int fd);
/* Tells a client that has just connected why it will not be served. The caller closes `fd`. */
void connection_refuse(int fd, Status status, const char *message);
/* One with no socket, on which the daemon runs a user's detached jobs. It is charged nothing, is
 * not among the server's connections, and is served while the daemon drains. */
Connection *connection_new_internal(Server *server, uid_t uid, bool is_private);
/* Gives it a domain of its own. It has had no job. */
void connection_make_private(Connection *connection);
/* Calls off its jobs, and frees it later, when they have ended. */
void connection_close(Connection *connection);
/* Takes `message`, which may be NULL. The descriptors stay the caller's. */
void connection_send(Connection *connection, cJSON *message, const int *fds, size_t fd_count);
/* Wakes a client that sleeps on its socket. */
void connection_ring(Connection *connection);
/* Has connections_settle() look at it. */
void connection_touch(Connection *connection);
/* Publishes results, and frees the connections that are done. */
void connections_settle(Server *server);

/* ---- channel.c ------------------------------------------------------------------------------ */

/* Returns the descriptor to pass to the client, or -1. */
int channel_open(Connection *connection, GError **error);
void channel_close(Connection *connection);
/* With the fleet's lock, in a process that is about to die: says so, and frees no waiting result.
 */
void channel_abandon(Connection *connection);
/* The client has rung: watches its ring for a while. */
void channel_wake(Connection *connection);
/* Takes all the jobs that are in the ring now. */
void channel_catch_up(Connection *connection);
void channel_publish(Connection *connection);
/* Takes some jobs from each watched ring. Returns whether there were any. */
bool channels_poll(Server *server, int64_t now_ns);
/* Stops watching the rings that have been quiet since `since_ns`. */
void channels_cool(Server *server, int64_t since_ns);
