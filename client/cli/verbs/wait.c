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

typedef struct {
    bool forget, reconnect;
    bool is_last;     /* no other job is left to wait for */
    int64_t until_ms; /* on the monotonic clock; 0 is never */
    GHashTable *writers;
    GArray *kept; /* the ids that could not be forgotten yet, since other jobs run after them */
} Waiting;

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
static bool deliver(Command *command, uint64_t id, const gpuq_result *result,
                    const Waiting *waiting, GError **error)
{
    if (gpuq_result_status(result) != GPUQ_OK)
        return true;
    if (gpuq_result_uid(result) == geteuid())
        return note_write_files(id, result, command->client, waiting->writers, waiting->forget,
                                error);
    print_line(stderr, "gpuq: job %" PRIu64 " is another user's, so no files are written", id);
    return true;
}

static int64_t now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

/* Negative if there is no limit. */
static int64_t left_ms(const Waiting *waiting)
{
    return waiting->until_ms ? MAX(waiting->until_ms - now_ms(), 0) : -1;
}

/* Keeps the old connection, and so its error, if no daemon comes in time. */
static bool connect_again(Command *command, const Waiting *waiting)
{
    gpuq_client *lost = g_steal_pointer(&command->client);

    while (left_ms(waiting) != 0) {
        g_autoptr(GError) error = NULL;

        g_usleep(RECONNECT_PAUSE_US);
        if (command_connect(command, &error)) {
            gpuq_abort(lost);
            return true;
        }
    }
    command->client = lost;
    return false;
}

static gpuq_status await_result(Command *command, uint64_t id, const Waiting *waiting,
                                gpuq_result **result)
{
    g_auto(Progress) progress = progress_start();

    for (;;) {
        int64_t timeout_ms = left_ms(waiting);

        if (isatty(STDERR_FILENO) && (timeout_ms < 0 || timeout_ms > PROGRESS_MS))
            timeout_ms = PROGRESS_MS;

        gpuq_status status = gpuq_detached_wait(command->client, id, timeout_ms, result);
        bool goes_on = status == GPUQ_PENDING && left_ms(waiting) != 0;
        if (status == GPUQ_DISCONNECTED && waiting->reconnect)
            goes_on = connect_again(command, waiting);
        if (!goes_on)
            return status;
        progress_wait(&progress, "waiting for job %" PRIu64, id);
    }
}

/* The jobs that keep it may be among those still to be waited for. */
static bool forget_or_keep(Command *command, uint64_t id, const Waiting *waiting, GError **error)
{
    gpuq_status status = gpuq_detached_forget(command->client, id);

    if (status != GPUQ_BUSY || waiting->is_last)
        return check_status(status, error);
    g_array_append_val(waiting->kept, id);
    return true;
}

static void forget_kept(Command *command, const Waiting *waiting)
{
    for (unsigned i = 0; i < waiting->kept->len; i++) {
        g_autoptr(GError) failure = NULL;
        uint64_t id = g_array_index(waiting->kept, uint64_t, i);

        if (!check_status(gpuq_detached_forget(command->client, id), &failure))
            command_report_on(command, id, failure);
    }
}

static bool wait_for(Command *command, uint64_t id, const Waiting *waiting, GError **error)
{
    g_autoptr(gpuq_result) result = NULL;

    if (!check_status(await_result(command, id, waiting, &result), error) ||
        !deliver(command, id, result, waiting, error))
        return fail_within(error, "job %" PRIu64, id);
    if (waiting->forget && !forget_or_keep(command, id, waiting, error))
        return false;
    report(command, id, result);
    return true;
}

static void wait_and_report(Command *command, uint64_t id, const Waiting *waiting)
{
    g_autoptr(GError) failure = NULL;

    if (!wait_for(command, id, waiting, &failure))
        command_report_on(command, id, failure);
    fflush(stdout);
}

static void wait_by_key(Command *command, const char *key, const Waiting *waiting)
{
    g_autoptr(GError) failure = NULL;
    uint64_t id;

    if (check_status(gpuq_detached_find(command->client, key, &id), &failure))
        wait_and_report(command, id, waiting);
    else
        command_report(command, failure);
}

static bool run(Command *command, GError **error)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    g_autoptr(GHashTable) writers = note_writers_new();
    g_autoptr(GArray) kept = g_array_new(false, false, sizeof(uint64_t));
    Waiting waiting = {.writers = writers, .kept = kept};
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

    g_autofree uint64_t *ids = command->operands->len ? command_job_ids(command, error) : NULL;
    if (*error || !command_connect(command, error))
        return false;
    waiting.until_ms = timeout_ms ? now_ms() + (int64_t)timeout_ms : 0;
    for (unsigned i = 0; ids && i < command->operands->len; i++) {
        waiting.is_last = i + 1 == command->operands->len + keys->len;
        wait_and_report(command, ids[i], &waiting);
    }
    for (unsigned i = 0; i < keys->len; i++) {
        waiting.is_last = i + 1 == keys->len;
        wait_by_key(command, keys->pdata[i], &waiting);
    }
    forget_kept(command, &waiting);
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
