/* A job on the loop thread's side: from a record that a client sent to the result that it is given.
 */
#pragma once

#include "daemon/server/connection.h"

typedef struct Ticket Ticket;

/* Is given the ticket once it has ended, perhaps at once, and frees it in the end. */
typedef void (*TicketDone)(Ticket *ticket);

struct Ticket {
    Job job;
    GList link;      /* in its connection's tickets, and after it has ended its owner's to use */
    GList wait_link; /* among the server's incoming, or a module's waiters */
    Module *awaited;
    Connection *connection;
    uint64_t tag;
    Charge count, bytes;
    GSequenceIter *expiry;
    int64_t ended_ns;
    TicketDone done;
    void *data;
};

/* ---- intake.c ------------------------------------------------------------------------------- */

/* Checks a private copy of a record, and either refuses the job or adds it to the incoming. Returns
 * the ticket if it was accepted; it is the fleet's after tickets_flush(). */
Ticket *ticket_submit(Connection *connection, const void *record, size_t size_bytes,
                      TicketDone done, void *data);
/* The same for a job that has its id already. */
Ticket *ticket_submit_as(Connection *connection, uint64_t id, const void *record, size_t size_bytes,
                         TicketDone done, void *data);
/* Whether a record that is private and sound would be accepted, quotas on queued jobs aside. Either
 * way, `kernel` receives a copy of what ticket_kernel() would say. */
bool ticket_check(Connection *connection, Record *record, char **kernel, GError **error);
void ticket_free(Ticket *ticket);
/* The first kernel that it launches, for people to know it by. */
const char *ticket_kernel(const Ticket *ticket);
void ticket_stages(const Ticket *ticket, uint64_t *stage_ns);

/* ---- tickets.c ------------------------------------------------------------------------------ */

void tickets_flush(Server *server);
void tickets_on_module(Module *module, void *data);
/* Hands out the tickets that have ended. Returns why the process must end, or NULL. */
const char *tickets_collect(Server *server);
/* Counts a ticket that has its result, and gives it to its owner. */
void ticket_finish(Ticket *ticket, int64_t now_ns);

void ticket_call_off(Ticket *ticket, Status status, const char *message);
void tickets_call_off(Connection *connection, Status status, const char *message);
