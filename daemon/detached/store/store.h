/* Detached jobs on disk, in one SQLite database; docs/store.md gives the format. Each call that
 * changes it is one transaction, which is on the disk when the call returns.
 *
 * Those calls block, so they are made from work given to store_run(), which has one thread. */
#pragma once

#include "daemon/base/offload.h"
#include "daemon/detached/store/parts.h"
#include "protocol/status.h"

/* ---- For the loop thread -------------------------------------------------------------------- */

/* Touches no file. */
Store *store_new(const char *directory, Offload *offload);
/* Waits for all the work that it was given. */
void store_free(Store *store);
/* Calls `work` on the store's thread, in order, and then `done` from offload_finish(). */
void store_run(Store *store, OffloadFunc work, OffloadFunc done, void *data);

/* ---- For the store's thread ----------------------------------------------------------------- */

/* If there is no store, and not `create`, this succeeds and leaves it closed. */
bool store_open(Store *store, bool create, StoreOpening *opening, GError **error);

/* If the user has a job with this key, which may be NULL, sets `id` to it, and fails unless it is
 * the same job. Otherwise sets `id` to 0. `parts` is an array of Part. */
bool store_find(Store *store, const StoredJob *job, const char *key, const GArray *parts,
                uint64_t *id, GError **error);
bool store_add(Store *store, const StoredJob *job, const char *key, const GArray *parts,
               GError **error);
/* Writes the job's `loads`, `runs` and `queue_limit_ms`. */
bool store_count(Store *store, const StoredJob *job, GError **error);
/* Replaces the job's record, modules and inputs with `parts`, and writes its `ended_ms` and
 * `stored_bytes`. */
bool store_finish(Store *store, const StoredJob *job, const GArray *parts, GError **error);
bool store_remove(Store *store, uint64_t id, GError **error);
