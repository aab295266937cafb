/* gpuq wait */
#include "client/cli/note.h"
#include "client/cli/progress.h"
#include "client/cli/text.h"
#include "client/cli/verbs.h"

#include <inttypes.h>
#include <unistd.h>

enum {
    PROGRESS_MS = 1000,
    RECONNECT_PAUSE_US = 200 * 1000,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(gpuq_result, gpuq_result_free)

static void report(Command *command, uint64_t id, const gpuq_result *result)
{
    JobEnd end = {.id = id,
                  .status = gpuq_result_status(result),
                  .message = gpuq_result_message(result),
                  .log = gpuq_result_log(result),
                  .device = gpuq_result_device(result),
                  .simulated = gpuq_result_is_simulated(result),
                  .result = result};

    for (gpuq_stage stage = 0; stage < G_N_ELEMENTS(end.time_ns); stage++)
        end.time_ns[stage] = gpuq_result_time_ns(result, stage);
    job_report_end(command, &end);
}

/* An admin can wait for anyone's job, but must not write where that user says. */
static bool deliver(Command *command, uint64_t id, const gpuq_result *result, bool forget,
                    GError **error)
{
    if (gpuq_result_status(result) != GPUQ_OK)
        return true;
    if (gpuq_result_uid(result) == geteuid())
        return note_write_files(result, command->client, forget, error);
    print_line(stderr, "gpuq: job %" PRIu64 " is another user's, so no files are written", id);
    return true;
}

typedef struct {
    bool forget, reconnect, has_reconnected;
    bool is_chain;          /* some job runs after another */
    int64_t until_ms;       /* on the monotonic clock; 0 is never */
    GHashTable *identities; /* by id, what "find" answered at first, or NULL */
} Waiting;

static int64_t now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

/* Negative if there is no limit. */
static int64_t left_ms(const Waiting *waiting)
{
    return waiting->until_ms ? MAX(waiting->until_ms - now_ms(), 0) : -1;
}

/* A daemon that is busy is waited for no longer than the jobs would be. */
static bool connect_in_time(Command *command, const Waiting *waiting, GError **error)
{
    command->queue_limit_ms = waiting->until_ms ? MAX(left_ms(waiting), 1) : 0;
    if (command_connect(command, error))
        return true;
    if (g_error_matches(*error, STATUS_ERROR, GPUQ_EXPIRED))
        (*error)->code = GPUQ_PENDING;
    return false;
}

static cJSON *identify(Command *command, uint64_t id, GError **error)
{
    g_autofree char *message = g_strdup_printf("{\"op\":\"find\",\"job\":%" PRIu64 "}", id);

    return command_request(command, message, error);
}

/* After a restart the daemon may have a new store, in which the id is another job's. */
static bool check_same_job(Command *command, uint64_t id, const Waiting *waiting, GError **error)
{
    if (!waiting->has_reconnected)
        return true;

    g_autoptr(cJSON) identity = identify(command, id, error);
    const cJSON *first = g_hash_table_lookup(waiting->identities, &id);
    if (identity && member_number(identity, "submitted_ms") != member_number(first, "submitted_ms"))
        g_set_error_literal(error, STATUS_ERROR, GPUQ_INVALID,
                            "the daemon has another store, in which that id is another job's");
    return !*error;
}

/* Keeps the old connection, and so its error, if no daemon comes in time. */
static bool connect_again(Command *command, Waiting *waiting)
{
    gpuq_client *lost = g_steal_pointer(&command->client);

    while (left_ms(waiting) != 0) {
        g_autoptr(GError) error = NULL;

        g_usleep(RECONNECT_PAUSE_US);
        if (connect_in_time(command, waiting, &error)) {
            gpuq_abort(lost);
            waiting->has_reconnected = true;
            return true;
        }
    }
    command->client = lost;
    return false;
}

static bool await_result(Command *command, uint64_t id, Waiting *waiting, gpuq_result **result,
                         GError **error)
{
    g_auto(Progress) progress = progress_start();

    for (;;) {
        int64_t timeout_ms = left_ms(waiting);

        if (isatty(STDERR_FILENO) && (timeout_ms < 0 || timeout_ms > PROGRESS_MS))
            timeout_ms = PROGRESS_MS;
        if (check_same_job(command, id, waiting, error) &&
            check_status(gpuq_detached_wait(command->client, id, timeout_ms, result), error))
            return true;

        bool goes_on = g_error_matches(*error, STATUS_ERROR, GPUQ_PENDING) && left_ms(waiting) != 0;
        if (g_error_matches(*error, STATUS_ERROR, GPUQ_DISCONNECTED) && waiting->reconnect)
            goes_on = connect_again(command, waiting);
        if (!goes_on)
            return false;
        g_clear_error(error);
        progress_wait(&progress, "waiting for job %" PRIu64, id);
    }
}

/* Returns the result once its files are written, or reports why not. Sets `is_stored` to false if
 * the daemon has no such job. */
static gpuq_result *collect(Command *command, uint64_t id, Waiting *waiting, bool *is_stored)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(gpuq_result) result = NULL;
    bool has_ended = await_result(command, id, waiting, &result, &failure);

    *is_stored = !g_error_matches(failure, STATUS_ERROR, GPUQ_INVALID) &&
                 !g_error_matches(failure, STATUS_ERROR, GPUQ_DENIED);
    if (has_ended && deliver(command, id, result, waiting->forget, &failure))
        return g_steal_pointer(&result);
    fail_within(&failure, "job %" PRIu64, id);
    command_report_on(command, id, failure);
    fflush(stdout);
    return NULL;
}

/* Reports a job that has been collected. Returns false if forgetting it failed. */
static bool conclude(Command *command, uint64_t id, const gpuq_result *result,
                     const Waiting *waiting)
{
    g_autoptr(GError) failure = NULL;

    if (!waiting->forget || (check_same_job(command, id, waiting, &failure) &&
                             check_status(gpuq_detached_forget(command->client, id), &failure)))
        report(command, id, result);
    else
        command_report_on(command, id, failure);
    fflush(stdout);
    return !failure;
}

static void wait_for_each(Command *command, const GArray *ids, Waiting *waiting)
{
    for (unsigned i = 0; i < ids->len; i++) {
        uint64_t id = g_array_index(ids, uint64_t, i);
        g_autoptr(gpuq_result) result = collect(command, id, waiting, &(bool){0});

        if (result)
            conclude(command, id, result, waiting);
    }
}

static void report_kept(Command *command, uint64_t id, uint64_t earlier)
{
    g_autoptr(GError) failure = g_error_new(
        STATUS_ERROR, GPUQ_BUSY, "job %" PRIu64 " is kept while job %" PRIu64 " is", id, earlier);

    command_report_on(command, id, failure);
}

/* No job can be forgotten before those that run after it have ended. And while one stays stored, so
 * do the later ones, or collecting it again would leave its files in place of theirs. */
static void wait_and_forget_chain(Command *command, const GArray *ids, Waiting *waiting)
{
    g_autofree gpuq_result **results = g_new(gpuq_result *, ids->len);
    g_autofree bool *is_stored = g_new(bool, ids->len);
    uint64_t kept = 0;

    for (unsigned i = 0; i < ids->len; i++)
        results[i] = collect(command, g_array_index(ids, uint64_t, i), waiting, &is_stored[i]);
    for (unsigned i = 0; i < ids->len; i++) {
        uint64_t id = g_array_index(ids, uint64_t, i);

        if (kept && results[i])
            report_kept(command, id, kept);
        else if (!kept && (results[i] ? !conclude(command, id, results[i], waiting) : is_stored[i]))
            kept = id;
        gpuq_result_free(results[i]);
    }
}

/* Fails, with that error, only if the daemon has gone. */
static bool pass_unless_lost(GError **failure, GError **error)
{
    if (!g_error_matches(*failure, STATUS_ERROR, GPUQ_DISCONNECTED))
        return true;
    g_propagate_error(error, g_steal_pointer(failure));
    return false;
}

static bool add_by_key(Command *command, const char *key, GArray *ids, GError **error)
{
    g_autoptr(GError) failure = NULL;
    uint64_t id;

    if (check_status(gpuq_detached_find(command->client, key, &id), &failure))
        g_array_append_val(ids, id);
    else if (pass_unless_lost(&failure, error))
        command_report(command, failure);
    return !*error;
}

/* What else is wrong with a job is reported in its turn. */
static bool look_up(Command *command, uint64_t id, Waiting *waiting, bool is_one_of_several,
                    GError **error)
{
    g_autoptr(GError) failure = NULL;

    if (waiting->reconnect)
        g_hash_table_insert(waiting->identities, g_memdup2(&id, sizeof id),
                            identify(command, id, &failure));
    if (!failure && is_one_of_several && !waiting->is_chain)
        waiting->is_chain = job_has_predecessors(command, id, &failure);
    return pass_unless_lost(&failure, error);
}

/* Adds to `ids` those of the keys. All that it learns is of one daemon. */
static bool look_up_all(Command *command, const GPtrArray *keys, GArray *ids, Waiting *waiting,
                        GError **error)
{
    waiting->is_chain = waiting->has_reconnected = false;
    for (unsigned i = 0; i < keys->len; i++) {
        if (!add_by_key(command, keys->pdata[i], ids, error))
            return false;
    }
    for (unsigned i = 0; i < ids->len; i++) {
        if (!look_up(command, g_array_index(ids, uint64_t, i), waiting, ids->len > 1, error))
            return false;
    }
    return true;
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

static bool run(Command *command, GError **error)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    Waiting waiting = {0};
    uint64_t timeout_ms = 0;
    const Flag flags[] = {
        {"key", 0, "KEY", flag_list, keys, "wait for the job that was submitted with this key"},
        {"timeout", 0, "TIME", flag_duration, &timeout_ms, "stop waiting after this long in all"},
        {"reconnect", 0, NULL, flag_switch, &waiting.reconnect, "go on if the daemon restarts"},
        {"forget", 0, NULL, flag_switch, &waiting.forget,
         "then remove the job from the daemon's store"},
        {0},
    };

    command_add_flags(command, flags);
    if (!command_parse(command, 0, G_MAXUINT, error))
        return false;
    if (command->operands->len + keys->len == 0)
        return fail_usage(error, "too few arguments\nUsage: gpuq wait %s", command->verb->usage);

    g_autofree uint64_t *given = command->operands->len ? command_job_ids(command, error) : NULL;
    waiting.until_ms = timeout_ms ? now_ms() + (int64_t)timeout_ms : 0;
    if (*error || !connect_in_time(command, &waiting, error))
        return false;

    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint64_t));
    g_array_append_vals(ids, given, command->operands->len);

    g_autoptr(GHashTable) identities =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, (GDestroyNotify)cJSON_Delete);
    waiting.identities = identities;
    while (!look_up_all(command, keys, ids, &waiting, error)) {
        if (!waiting.reconnect || !connect_again(command, &waiting))
            return false;
        g_clear_error(error);
        g_array_set_size(ids, command->operands->len);
    }

    /* A job's id is above those of the jobs that it runs after, whose files it may replace. */
    if (waiting.is_chain)
        g_array_sort(ids, compare_ids);
    if (waiting.is_chain && waiting.forget)
        wait_and_forget_chain(command, ids, &waiting);
    else
        wait_for_each(command, ids, &waiting);
    return true;
}

const Verb verb_wait = {
    .name = "wait",
    .summary = "Wait for submitted jobs, and write their outputs to files",
    .usage = "[ID]... [--key KEY]...",
    .details = "The files go where `gpuq submit` was told, from any directory and any number of\n"
               "times. Interrupting the wait, or its --timeout, leaves the job as it is.\n",
    .run = run,
};
