/* Opening and closing the store of detached jobs. The store has their bytes; the loop thread keeps
 * a small entry for each, and plays the client for the few that are next to run. For the loop
 * thread. */
#pragma once

#include "daemon/admission/request.h"

typedef struct DetachedTable DetachedTable;

/* Opens the store if there is one, which blocks, and so is done before clients are served. A store
 * that cannot be used costs only detached jobs. */
DetachedTable *detached_new(Admission *admission);
/* Call it when the settings have been reloaded. */
void detached_reload(DetachedTable *table);
/* Jobs that have not started stay in the store; with `running_too`, so do the rest. */
void detached_stop(DetachedTable *table, bool running_too);
/* A result that the disk has refused is not tried again from here on. */
void detached_close(DetachedTable *table);
/* With the scheduler's lock, just before the process ends: records the job that is to blame. */
void detached_record_culprit(DetachedTable *table);
void detached_free(DetachedTable *table);

/* Jobs that this daemon has yet to run, or to store the result of. */
size_t detached_unfinished(const DetachedTable *table);
/* No job is in memory, and the store has nothing to do. */
bool detached_is_quiet(const DetachedTable *table);

/* One that returns true has answered the request, or will. */
typedef bool (*DetachedHandler)(DetachedTable *table, Request *request, GError **error);

/* Calls `handle` once the store is open, or is known not to exist; or fails the request. */
bool detached_open_for(DetachedTable *table, Request *request, bool create, DetachedHandler handle,
                       GError **error);
