/* The entries of all stored jobs, from when the store is opened until their results are removed,
 * and the way to the store's thread. It belongs to the loop thread, as does the rest of this
 * directory:
 *
 *   submit.c    stores a job                  after.c     says whether it may run yet
 *   feeder.c    says when its turn is near    run.c       reads it back and submits it
 *   ending.c    stores its result             results.c   answers those who wait for it or fetch
 *   detached.c  opens and closes the store    requests.c  finds the job that a client names
 *   outputs.c   says what it gives to later jobs */
#pragma once

#include "daemon/admission/request.h"
#include "daemon/detached/store/store.h"

/* What a job is charged for its row, its indices and its entry. */
#define ENTRY_OVERHEAD_BYTES 1024

typedef struct DetachedTable DetachedTable;
typedef struct Feeder Feeder;
typedef struct Run Run;
typedef struct Ending Ending;

/*   WAITING <-> LOADED -> ENDING -> ENDED
 *
 * The first three can go to HELD. A job that is cancelled or expires goes to ENDING at once. */
typedef enum {
    ENTRY_WAITING, /* in a feeder or blocked, with its bytes on disk only */
    ENTRY_LOADED,  /* it has a run */
    ENTRY_HELD,    /* this daemon cannot run it, and leaves it for one that can */
    ENTRY_ENDING,  /* its result is not yet on the disk */
    ENTRY_ENDED,
} EntryState;

typedef struct {
    StoredJob job;
    DetachedTable *table;
    EntryState state;
    GList link; /* among the open, until it has ended */
    Charge charge;
    Timer timer;     /* for its queue limit, another try at storing its result, or its removal */
    GQueue waiters;  /* see results.c */
    GError *trouble; /* why it is held, or its result could not be stored */

    uint64_t blocker; /* the unfinished job that keeps it out of its feeder, or 0 */
    Timer unblocking; /* set when that has ended or is held */
    GArray *blocked;  /* the ids of jobs that have waited for it; or NULL */
    size_t needed_by; /* unfinished jobs that run after it, for which it is kept */

    GSequenceIter *place; /* in its feeder */
    Run *run;
    Ending *ending;
} Entry;

struct DetachedTable {
    Admission *admission;
    int64_t started_ns;
    Store *store;
    bool is_open;
    char *trouble; /* why it is not */
    Timer reopening;

    GHashTable *entries; /* by id */
    GHashTable *by_key;
    GQueue open; /* entries that have not ended, oldest first */
    size_t held, submitting;
    GQueue feeders, waiters;
    void (*unblock)(void *entry); /* the feeders' */
    size_t runs, store_tasks;
    bool stopping;
    bool closing; /* the daemon is past trying anything again */
};

static inline int64_t wall_clock_ms(void)
{
    return g_get_real_time() / 1000;
}

/* The start of any struct that goes to the store's thread and comes back. */
typedef struct StoreTask StoreTask;
struct StoreTask {
    DetachedTable *table;
    void (*work)(void *task, Store *store, GError **error);
    void (*done)(void *task, const GError *error); /* on the loop thread; it frees the task */
    GError *error;
};

void store_task_start(DetachedTable *table, void *task, void (*work)(void *, Store *, GError **),
                      void (*done)(void *, const GError *));

Entry *table_find(const DetachedTable *table, uint64_t id);
Entry *table_find_by_key(const DetachedTable *table, uid_t uid, const char *key);
/* Makes the entry for a job that is in the store. */
Entry *entry_new(DetachedTable *table, const StoredJob *job);
void entry_free(void *data);
/* Charges its owner for what is stored now, whatever the quota. */
void entry_charge(Entry *entry);
/* It has ended: has it removed when its result has been kept for long enough. */
void entry_retain(Entry *entry, int64_t least_ms);
/* Removes one that has ended, and then answers `request`, if any. */
void entry_remove(Entry *entry, Request *request);

/* The parts of a stored record, all in `fd`: its outputs, or else its modules and inputs. */
GArray *record_parts(const Record *record, bool outputs, int fd);
