/* One client and all that it holds: a connection, or the daemon itself as it runs a user's detached
 * jobs. handles.h makes and clears it. It belongs to the loop thread. */
#pragma once

#include "daemon/admission/admission.h"

typedef struct Client {
    Admission *admission;
    SchedEntity entity;
    GpuMask gpus; /* those that it has limited itself to */
    pid_t pid;    /* of the process that connected, or 0 */
    bool is_admin, is_private;
    bool is_internal; /* it runs detached jobs, and so is served while the daemon drains */
    bool closing;     /* it goes once its jobs have ended */

    GQueue submissions;                        /* those that have not ended */
    GHashTable *by_tag;                        /* of them; NULL until one is looked for */
    GHashTable *regions, *modules, *residents; /* by id */
    Space *quota;
    GQueue chunks;           /* those that its residents share */
    uint64_t first_chunk_id; /* which stands for the client as the owner of them all */
    int64_t last_load_ns;    /* of its latest job; see load.h */
    /* See backlog.h. */
    GSequence *backlog; /* its jobs outside the window, or NULL if there are none */
    GList backlog_link;
    unsigned in_window;
    uint64_t packing_in_review; /* the last in which one of those was being packed */
    /* Many jobs are cancelled in turns, so that other clients are served in between. */
    struct {
        Timer timer;
        uint64_t last_id;
        Status status;
        char message[96];
    } cancelling;
    bool has_aliases;                             /* two of its regions are the same memory */
    void (*on_move_ended)(struct Client *client); /* which may have been its last job; or NULL */
} Client;

static inline Account *client_account(const Client *client)
{
    return client->entity.account;
}

/* Totals are anybody's to see; who is behind them, only that user's and the admins'. */
static inline bool client_may_see(const Client *client, uid_t uid)
{
    return client->is_admin || client_account(client)->uid == uid;
}
