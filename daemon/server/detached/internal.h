/* A detached job's life:
 *
 *   submit.c  stores it           lanes.c     reads it back when its turn is near, and runs it
 *   shelf.c   keeps its entry, stores its result, and removes it in the end
 *   asks.c    answers those who wait for it, fetch from it, list it or cancel it */
#pragma once

#include "daemon/server/detached/detached.h"
#include "daemon/server/ticket.h"
#include "daemon/store/store.h"

/* What a job is charged for its row, its indices and its entry. */
#define ENTRY_OVERHEAD_BYTES 1024

typedef struct Lane Lane;
typedef struct Run Run;
typedef struct Ending Ending;

typedef enum {
    ENTRY_WAITING, /* in a lane, with its bytes on disk only */
    ENTRY_LOADED,  /* it has a run */
    ENTRY_HELD,    /* this daemon cannot run it, and leaves it for one that can */
    ENTRY_ENDING,  /* its result is not yet on the disk */
    ENTRY_ENDED,
} EntryState;

typedef struct {
    StoredJob job;
    Shelf *shelf;
    EntryState state;
    GList link; /* among the open, until it has ended */
    Charge charge;
    Alarm alarm;     /* for its queue limit, another try at storing its result, or its removal */
    GQueue waiters;  /* see asks.c */
    GError *trouble; /* why it is held, or its result could not be stored */

    GSequenceIter *place; /* in its lane */
    Run *run;
    Ending *ending;
} Entry;

struct Shelf {
    Server *server;
    Store *store;
    bool is_open;
    char *trouble; /* why it is not */
    Alarm reopening;

    GHashTable *entries; /* by id */
    GQueue open;         /* entries that have not ended, oldest first */
    size_t held, submitting;
    GQueue lanes, waiters;
    size_t runs, chores;
    bool stopping;
};

static inline int64_t wall_clock_ms(void)
{
    return g_get_real_time() / 1000;
}

/* ---- shelf.c -------------------------------------------------------------------------------- */

/* The start of any struct that goes to the store's thread and comes back. */
typedef struct Chore Chore;
struct Chore {
    Shelf *shelf;
    void (*work)(void *chore, Store *store, GError **error);
    void (*done)(void *chore, const GError *error); /* on the loop thread; it frees the chore */
    GError *error;
};

void chore_start(Shelf *shelf, void *chore, void (*work)(void *, Store *, GError **),
                 void (*done)(void *, const GError *));

/* Calls `handle` once the store is open, or is known not to exist; or fails the request. */
bool shelf_open_for(Request *request, bool create, RequestHandler handle, GError **error);
Entry *shelf_find(const Shelf *shelf, uint64_t id);
/* Makes the entry for a job that is in the store, and charges its owner whatever the quota. */
void shelf_add(Shelf *shelf, const StoredJob *job);

/* Takes `why`. */
void entry_hold(Entry *entry, GError *why);
/* Ends a job that is not loaded or no longer, and answers `request`, if any, once that is stored.
 */
void entry_end(Entry *entry, Status status, const char *message, Request *request);
/* Ends it as its ticket did. The outputs, of Part, are in `region`. Takes both. */
void entry_end_as(Entry *entry, const Ticket *ticket, GArray *outputs, Asset *region);
/* It has no result on its way to the disk. */
bool entry_may_end(const Entry *entry);
/* Removes one that has ended, and then answers `request`, if any. */
void entry_remove(Entry *entry, Request *request);

/* ---- lanes.c -------------------------------------------------------------------------------- */

void lane_add(Entry *entry);
/* Takes it out of its lane, or parts it from its run, which is called off. */
void lane_withdraw(Entry *entry, Status status, const char *message);
/* The GPU's UUID if the job is known to be running, or else NULL. */
const char *lane_running_on(const Entry *entry);
void lanes_stop(Shelf *shelf, bool running_too);
void lanes_collapse(Shelf *shelf);

/* ---- submit.c ------------------------------------------------------------------------------- */

/* The parts of a stored record, all in `fd`: its outputs, or else its modules and inputs. */
GArray *record_parts(const Record *record, bool outputs, int fd);

/* ---- asks.c --------------------------------------------------------------------------------- */

/* Answers its waiters, with its result or with its trouble. */
void entry_announce(Entry *entry);
