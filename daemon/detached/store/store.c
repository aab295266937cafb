/* The store's thread, and its table of jobs. */
#include "daemon/detached/store/store.h"

#include "daemon/base/error.h"
#include "daemon/detached/store/database.h"
#include "daemon/detached/store/reserve.h"
#include "protocol/text.h"

#include <inttypes.h>

#define SPARE_PAGES 1024
/* Of a row of `jobs` that has not ended: what it is charged for, less what has been written. */
#define OUTPUT_BYTES \
    "max(stored_bytes - (SELECT total(length(data)) FROM chunks WHERE job = jobs.id), 0)"
#define RESULT_PREFIX "{\"status\":\""

typedef struct {
    OffloadFunc work, done;
    void *data;
} Work;

Store *store_new(const char *directory, Offload *offload)
{
    Store *store = g_new(Store, 1);

    *store = (Store){.offload = offload,
                     .directory = g_strdup(directory),
                     .path = g_build_filename(directory, "jobs.db", NULL),
                     .lock_fd = -1};
    return store;
}

void store_free(Store *store)
{
    if (store->thread)
        g_thread_pool_free(store->thread, false, true);
    database_close(store);
    g_free(store->directory);
    g_free(store->path);
    g_free(store);
}

static void run_one(void *item, void *store)
{
    g_autofree Work *work = item;

    work->work(work->data);
    offload_post(((Store *)store)->offload, work->done, work->data);
}

void store_run(Store *store, OffloadFunc work, OffloadFunc done, void *data)
{
    store->thread = store->thread ?: g_thread_pool_new(run_one, store, 1, true, NULL);
    g_thread_pool_push(store->thread, g_memdup2(&(Work){work, done, data}, sizeof(Work)), NULL);
}

/* ---- Opening -------------------------------------------------------------------------------- */

static const char *plain_text(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);

    return text && text_is_plain(text, strlen(text)) ? text : "?";
}

/* From the first bytes of a result. */
static Status status_in(const char *text)
{
    Status status = STATUS_INTERRUPTED;

    if (text && g_str_has_prefix(text, RESULT_PREFIX)) {
        const char *start = text + strlen(RESULT_PREFIX);
        g_autofree char *name = g_strndup(start, strcspn(start, "\""));

        status_from_name(name, &status);
    }
    return status;
}

static StoredJob read_job(sqlite3_stmt *row)
{
    StoredJob job = {.id = sqlite3_column_int64(row, 0),
                     .uid = sqlite3_column_int64(row, 1),
                     .priority = sqlite3_column_int(row, 2),
                     .is_private = sqlite3_column_int(row, 3),
                     .simulated = sqlite3_column_int(row, 4),
                     .kernel = g_ref_string_new_intern(plain_text(row, 6)),
                     .submitted_ms = sqlite3_column_int64(row, 7),
                     .queue_limit_ms = sqlite3_column_int64(row, 8),
                     .stored_bytes = sqlite3_column_int64(row, 9),
                     .memory_bytes = sqlite3_column_int64(row, 10),
                     .loads = sqlite3_column_int(row, 11),
                     .runs = sqlite3_column_int(row, 12),
                     .ended_ms = sqlite3_column_int64(row, 13),
                     .note_bytes = sqlite3_column_int64(row, 14)};

    g_strlcpy(job.device, plain_text(row, 5), sizeof job.device);
    if (sqlite3_column_type(row, 15) != SQLITE_NULL)
        job.key = g_ref_string_new(plain_text(row, 15));
    job.status = status_in((const char *)sqlite3_column_text(row, 16));
    return job;
}

static void clear_job(void *job)
{
    g_ref_string_release(((StoredJob *)job)->kernel);
    g_clear_pointer(&((StoredJob *)job)->key, g_ref_string_release);
    g_clear_pointer(&((StoredJob *)job)->after, g_array_unref);
}

static void read_dependencies(Store *store, StoredJob *job)
{
    g_autoptr(GError) error = NULL;
    size_t size_bytes = 0;
    g_autofree void *after = store_read_whole(store, job->id, PART_AFTER, &size_bytes, &error);

    job->after_is_lost = error != NULL;
    if (after && size_bytes > 0)
        job->after = g_array_append_vals(g_array_new(false, false, sizeof(Dependency)), after,
                                         size_bytes / sizeof(Dependency));
}

static bool read_jobs(Store *store, StoreOpening *opening, GError **error)
{
    g_autoptr(GArray) jobs = g_array_new(false, false, sizeof(StoredJob));
    g_autoptr(sqlite3_stmt) select = database_prepare(
        store, error,
        "SELECT id, uid, priority, private, simulated, device, kernel, submitted_ms,"
        " queue_limit_ms, stored_bytes, memory_bytes, loads, runs, ended_ms, note_bytes, key,"
        " (SELECT substr(data, 1, 26) FROM chunks WHERE job = jobs.id AND kind = ? AND position = "
        "0),"
        " CASE ended_ms WHEN 0 THEN " OUTPUT_BYTES " END FROM jobs ORDER BY id",
        "i", (int64_t)PART_RESULT);
    uint64_t previous_id = 0, needed_bytes = 0;

    g_array_set_clear_func(jobs, clear_job);
    while (database_step(store, select, error)) {
        StoredJob job = read_job(select);

        if (!job.ended_ms)
            read_dependencies(store, &job);
        g_array_append_val(jobs, job);
        if (job.id <= previous_id || job.id > opening->last_id)
            return fail(error, STATUS_INTERRUPTED,
                        "the store %s is damaged (its ids are out of order), and has been left as "
                        "it is",
                        store->path);
        previous_id = job.id;
        if (!job.ended_ms)
            needed_bytes += reserve_for(sqlite3_column_int64(select, 17));
    }
    if (!*error)
        reserve_retake(store, needed_bytes);
    opening->jobs = *error ? NULL : g_steal_pointer(&jobs);
    return !*error;
}

bool store_open(Store *store, bool create, StoreOpening *opening, GError **error)
{
    bool ok = store->db || (database_open(store, create, opening, error) &&
                            (!store->db || read_jobs(store, opening, error)));

    if (!ok)
        database_close(store);
    opening->is_open = store->db != NULL;
    return ok;
}

/* ---- Changes -------------------------------------------------------------------------------- */

/* Begins with what sets a job apart but is in none of its parts. */
static GChecksum *digest_new(const StoredJob *job)
{
    GChecksum *digest = g_checksum_new(G_CHECKSUM_SHA256);

    g_checksum_update(digest, (const guchar *)(job->is_private ? "private " : "shared "), -1);
    g_checksum_update(digest, (const guchar *)(job->is_device_chosen ? "" : job->device), -1);
    return digest;
}

bool store_find(Store *store, const StoredJob *job, const char *key, const GArray *parts,
                uint64_t *id, GError **error)
{
    g_autoptr(GChecksum) digest = digest_new(job);
    g_autoptr(sqlite3_stmt) select =
        database_prepare(store, error, "SELECT id, digest FROM jobs WHERE uid = ? AND key = ?",
                         "it", (int64_t)job->uid, key);

    *id = 0;
    if (!database_step(store, select, error))
        return !*error;
    *id = sqlite3_column_int64(select, 0);
    return parts_write(store, 0, parts, digest, error) &&
           (g_str_equal(g_checksum_get_string(digest), plain_text(select, 1)) ||
            fail(error, STATUS_INVALID, "the key \"%s\" belongs to job %" PRIu64 ", which differs",
                 key, *id));
}

static bool insert_job(Store *store, const StoredJob *job, const char *key, const char *digest,
                       GError **error)
{
    sqlite3_stmt *insert = database_prepare(
        store, error,
        "INSERT INTO jobs (id, uid, key, digest, priority, private, simulated, device, kernel,"
        " submitted_ms, queue_limit_ms, stored_bytes, memory_bytes, note_bytes)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        "iittiiittiiiii", job->id, (int64_t)job->uid, key, digest, (int64_t)job->priority,
        (int64_t)job->is_private, (int64_t)job->simulated, job->device, job->kernel,
        job->submitted_ms, job->queue_limit_ms, job->stored_bytes, job->memory_bytes,
        job->note_bytes);

    return database_run(store, insert, error);
}

bool store_add(Store *store, const StoredJob *job, const char *key, const GArray *parts,
               GError **error)
{
    g_autoptr(GChecksum) digest = digest_new(job);
    uint64_t output_bytes = job->stored_bytes;

    for (guint i = 0; i < parts->len; i++)
        output_bytes -= g_array_index(parts, Part, i).size_bytes;
    if (!reserve_take(store, reserve_for(output_bytes), error))
        return false;

    bool ok = database_begin(store, error) && (!job->after || database_migrate(store, error)) &&
              parts_write(store, job->id, parts, digest, error) &&
              insert_job(store, job, key, g_checksum_get_string(digest), error);
    if (database_end(store, ok, error))
        return true;
    reserve_release(store, reserve_for(output_bytes));
    reserve_retake(store, 0);
    return false;
}

/* Runs a statement about the job whose id is ?1, with up to two more numbers. */
static bool change(Store *store, const char *sql, uint64_t id, int64_t second, int64_t third,
                   GError **error)
{
    return database_run(store, database_prepare(store, error, sql, "iii", id, second, third),
                        error);
}

static bool update_counts(Store *store, const StoredJob *job, GError **error)
{
    sqlite3_stmt *update = database_prepare(
        store, error, "UPDATE jobs SET loads = ?, runs = ?, queue_limit_ms = ? WHERE id = ?",
        "iiii", (int64_t)job->loads, (int64_t)job->runs, job->queue_limit_ms, job->id);

    return database_run(store, update, error);
}

bool store_count(Store *store, const StoredJob *job, GError **error)
{
    bool ok = database_begin(store, error) && update_counts(store, job, error);

    return database_end(store, ok, error);
}

static bool find_reserved(Store *store, uint64_t id, uint64_t *size_bytes, GError **error)
{
    g_autoptr(sqlite3_stmt) select =
        database_prepare(store, error, "SELECT " OUTPUT_BYTES " FROM jobs WHERE id = ?", "i", id);

    if (database_step(store, select, error))
        *size_bytes = reserve_for(sqlite3_column_int64(select, 0));
    return !*error;
}

bool store_finish(Store *store, const StoredJob *job, const GArray *parts, GError **error)
{
    uint64_t reserved_bytes = 0;

    if (!find_reserved(store, job->id, &reserved_bytes, error))
        return false;
    reserve_release(store, reserved_bytes);

    bool ok = database_begin(store, error) &&
              change(store, "DELETE FROM chunks WHERE job = ?1 AND kind != ?2", job->id, PART_NOTE,
                     0, error) &&
              parts_write(store, job->id, parts, NULL, error) &&
              change(store, "UPDATE jobs SET ended_ms = ?2, stored_bytes = ?3 WHERE id = ?1",
                     job->id, job->ended_ms, (int64_t)job->stored_bytes, error);
    ok = database_end(store, ok, error);
    reserve_retake(store, ok ? 0 : reserved_bytes);
    return ok;
}

bool store_remove(Store *store, uint64_t id, GError **error)
{
    bool ok = database_begin(store, error) &&
              change(store, "DELETE FROM chunks WHERE job = ?1", id, 0, 0, error) &&
              change(store, "DELETE FROM jobs WHERE id = ?1", id, 0, 0, error);

    if (!database_end(store, ok, error))
        return false;
    database_shrink(store, SPARE_PAGES);
    return true;
}
