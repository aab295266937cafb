#include "daemon/detached/detached.h"

#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/detached/ending.h"
#include "daemon/detached/feeder.h"

#define REOPEN_MS 100
/* Beyond its grace period, a stopping daemon may take this long to let go of the store. */
#define HANDOVER_NS (5 * NS_PER_S)
/* ---- Opening -------------------------------------------------------------------------------- */

typedef struct {
    StoreTask task;
    bool create;
    StoreOpening found;
    Request *request;
    DetachedHandler handle;
} Opening;

static void open_store(void *data, Store *store, GError **error)
{
    Opening *opening = data;

    store_open(store, opening->create, &opening->found, error);
}

static void reopen(void *table);

static void adopt(DetachedTable *table, const StoreOpening *found, const GError *error)
{
    Admission *admission = table->admission;
    g_autoptr(GArray) jobs = found->jobs;

    if (error && g_strcmp0(table->trouble, error->message) != 0)
        g_warning("detached jobs are unavailable: %s", error->message);
    g_free(table->trouble);
    table->trouble = error ? g_strdup(error->message) : NULL;
    table->is_open = found->is_open;
    admission->last_job_id = MAX(admission->last_job_id, found->last_id);
    for (guint i = 0; jobs && i < jobs->len; i++)
        feeder_adopt(table, &g_array_index(jobs, StoredJob, i));

    /* The other daemon may be this one's predecessor, on its way out. */
    if (found->is_taken && !table->stopping &&
        clock_now_ns() - table->started_ns - HANDOVER_NS < admission->config->grace_ns)
        timer_set(table->admission->timers, &table->reopening, REOPEN_MS, reopen, table);
}

static void on_opened(void *data, const GError *error)
{
    g_autofree Opening *opening = data;
    g_autoptr(GError) refusal = NULL;

    adopt(opening->task.table, &opening->found, error);
    if (opening->request &&
        (error || !opening->handle(opening->task.table, opening->request, &refusal)))
        request_finish(opening->request, error ?: refusal);
}

static void reopen(void *table)
{
    store_task_start(table, g_new0(Opening, 1), open_store, on_opened);
}

bool detached_open_for(DetachedTable *table, Request *request, bool create, DetachedHandler handle,
                       GError **error)
{
    Opening opening = {.create = create, .request = request, .handle = handle};

    if (table->is_open)
        return handle(table, request, error);
    if (table->stopping)
        return fail(error, STATUS_BUSY, "the daemon is stopping");
    store_task_start(table, g_memdup2(&opening, sizeof opening), open_store, on_opened);
    return true;
}

/* ---- Starting and ending -------------------------------------------------------------------- */

DetachedTable *detached_new(Admission *admission)
{
    DetachedTable *table = g_new(DetachedTable, 1);
    g_autoptr(GError) error = NULL;
    StoreOpening found = {0};

    *table = (DetachedTable){
        .admission = admission,
        .started_ns = clock_now_ns(),
        .store = store_new(admission->config->state_dir, admission->offload),
        .by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .entries = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, entry_free)};
    store_open(table->store, false, &found, &error);
    adopt(table, &found, error);
    return table;
}

void detached_reload(DetachedTable *table)
{
    feeders_retry_held(table);
}

void detached_stop(DetachedTable *table, bool running_too)
{
    table->stopping = true;
    timer_cancel(&table->reopening);
    feeders_stop(table, running_too);
}

void detached_close(DetachedTable *table)
{
    table->closing = true;
}

void detached_record_culprit(DetachedTable *table)
{
    feeders_record_culprit(table);
    store_free(table->store);
}

size_t detached_unfinished(const DetachedTable *table)
{
    return table->open.length - table->held + table->submitting;
}

bool detached_is_quiet(const DetachedTable *table)
{
    return table->runs == 0 && table->store_tasks == 0;
}

void detached_free(DetachedTable *table)
{
    Entry *entry;

    g_assert(detached_is_quiet(table) && table->feeders.length == 0);
    list_for_each(entry, &table->open)
        entry_drop_ending(entry);
    g_hash_table_unref(table->entries);
    g_hash_table_unref(table->by_key);
    store_free(table->store);
    g_free(table->trouble);
    g_free(table);
}
