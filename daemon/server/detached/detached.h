/* Detached jobs, as the rest of the server sees them. The store has their bytes; the loop keeps a
 * small entry for each, and plays the client for the few that are next to run. */
#pragma once

#include "daemon/server/request.h"

/* Opens the store if there is one, which blocks, and so is done before clients are served. A store
 * that cannot be used costs only detached jobs. */
void detached_start(Server *server);
/* Jobs that have not started stay in the store; with `running_too`, so do the rest. */
void detached_stop(Server *server, bool running_too);
/* With the fleet's lock, just before the process ends: records the job that is to blame. */
void detached_collapse(Server *server);
void detached_free(Server *server);

/* Jobs that this daemon has yet to run, or to store the result of. */
size_t detached_unfinished(const Server *server);
/* No job is in memory, and the store has nothing to do. */
bool detached_is_quiet(const Server *server);

/* ---- Control messages ----------------------------------------------------------------------- */

bool detached_submit(Request *request, GError **error);
bool detached_wait(Request *request, GError **error);
bool detached_fetch(Request *request, GError **error);
bool detached_forget(Request *request, GError **error);
/* Returns false, and leaves the request alone, unless the asker has such an unfinished job. */
bool detached_cancel(Request *request, uint64_t id);
/* Answers the waits of a connection that is closing. */
void detached_abandon(Connection *connection);

/* Appends the unfinished jobs that the asker may see, and returns how many it left out. */
size_t detached_list(const Connection *asker, size_t most_jobs, cJSON *jobs);
/* Adds a "store" object to an answer. */
void detached_report(const Server *server, cJSON *reply);
