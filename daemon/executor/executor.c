#include "daemon/executor/executor_internal.h"

#include "daemon/base/error.h"
#include "daemon/executor/locate/locate.h"
#include "daemon/executor/polling.h"
#include "protocol/frame.h"
#include "protocol/spin.h"

#include <poll.h>
#include <sys/eventfd.h>

/* ---- Commands ------------------------------------------------------------------------------- */

static void attach(Executor *executor, const Attach *spec)
{
    int fds[FRAME_MAX_FDS] = {-1};
    size_t count = 0;
    GError *error = NULL;

    if (spec->kind != ATTACH_NEW_CHUNK &&
        (frame_receive(executor->end.socket, &(char){0}, 1, fds, &count) != 1 || count != 1)) {
        fail_errno(&error, "a descriptor did not reach the executor");
        context_die(&executor->context, DEATH_UNEXPLAINED, error);
        return;
    }

    if (spec->kind == ATTACH_DOORBELL) {
        listening_start(&executor->listening, spec->id, fds[0]);
        return;
    }

    Attachment *attachment = attachment_new(spec, fds[0], &executor->zones);
    g_hash_table_insert(executor->attachments, &attachment->spec.id, attachment);
}

static void detach(Executor *executor, uint64_t id)
{
    Attachment *attachment = g_hash_table_lookup(executor->attachments, &id);

    if (id == executor->listening.id)
        listening_stop(&executor->listening);
    /* A doorbell is no attachment. */
    if (!attachment)
        return;
    g_hash_table_steal(executor->attachments, &id);
    if (attachment_waits_for_kernels(attachment))
        g_ptr_array_add(executor->garbage, attachment);
    else
        attachment_free(attachment);
}

static void add_rollback(Executor *executor, const RingMessage *message)
{
    if (!executor->rollbacks)
        executor->rollbacks = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_ptr_array_add(executor->rollbacks, g_bytes_new(message->data, message->size_bytes));
}

static void add_task(Executor *executor, const RingMessage *message)
{
    Task *task = task_new(message->data, message->size_bytes, executor->slots.order);

    executor->listening.rang_in_vain = false;
    task->rollbacks = g_steal_pointer(&executor->rollbacks);
    list_append(&executor->waiting, &task->link, task);
}

static bool read_commands(Executor *executor)
{
    RingMessage message;
    bool any = false;

    while (!context_is_dead(&executor->context) &&
           ring_next(&executor->commands, &message) == RING_MESSAGE) {
        any = true;
        ring_prefetch(&executor->commands, message.size_bytes);
        if (message.type == COMMAND_JOB)
            add_task(executor, &message);
        else if (message.type == COMMAND_ROLLBACK)
            add_rollback(executor, &message);
        else if (message.type == COMMAND_ATTACH)
            attach(executor, message.data);
        else if (message.type == COMMAND_DETACH)
            detach(executor, *(const uint64_t *)message.data);
        executor->survey_wanted |= message.type == COMMAND_SURVEY;
        executor->stop_wanted |= message.type == COMMAND_STOP;
    }
    if (any && ring_release(&executor->commands))
        eventfd_write(executor->end.worker_doorbell, 1);
    return any;
}

/* ---- What needs an idle context ------------------------------------------------------------- */

static void collect_garbage(Executor *executor)
{
    for (guint i = 0; i < executor->garbage->len; i++) {
        if (((Attachment *)executor->garbage->pdata[i])->module)
            graph_cache_forget(executor->slots.graph_cache);
    }
    g_ptr_array_set_size(executor->garbage, 0);
}

static void trim(Executor *executor)
{
    context_require(&executor->context, pool_trim(&executor->context.pool),
                    "cannot give back memory");
    fences_trim(&executor->slots.fences);
    executor->trim_at_ns = NEVER_NS;
}

static void tidy(Executor *executor, int64_t now_ns)
{
    if (executor->garbage->len > 0)
        collect_garbage(executor);
    if (executor->survey_wanted ||
        (now_ns >= executor->trim_at_ns && executor->waiting.length == 0))
        trim(executor);
    if (executor->survey_wanted)
        report_memory(executor, REPORT_MEMORY);
    executor->survey_wanted = false;
    executor->ended = executor->stop_wanted;
}

/* ---- The executor --------------------------------------------------------------------------- */

Executor *executor_new(const WireEnd *end, ExecutorKind kind, const char *uuid, bool simulated)
{
    Executor *executor = g_new0(Executor, 1);
    Wire *wire = end->wire;

    executor->end = *end;
    ring_init(&executor->commands, &wire->commands, wire->command_data, sizeof wire->command_data);
    ring_init(&executor->reports, &wire->reports, wire->report_data, sizeof wire->report_data);
    executor->reports.compact = false;
    executor->attachments =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)attachment_free);
    executor->garbage = g_ptr_array_new_with_free_func((GDestroyNotify)attachment_free);
    executor->trim_at_ns = NEVER_NS;

    context_init(&executor->context, kind, uuid, simulated);
    locate_on_context(&executor->context);
    stream_slots_init(&executor->slots, &executor->context, &wire->tracking, executor->attachments);
    executor->instrument = instrument_new(&executor->slots, executor->attachments);
    if (!context_is_dead(&executor->context))
        report_memory(executor, REPORT_READY);
    if (context_is_dead(&executor->context))
        report_death(executor);
    return executor;
}

bool executor_can_be_freed(const Executor *executor)
{
    const Context *context = &executor->context;

    return executor->slots.busy.length == 0 && executor->waiting.length == 0 &&
           !(context_is_dead(context) &&
             (context->death == DEATH_FAULT || context->death == DEATH_HARDWARE));
}

void executor_free(Executor *executor)
{
    if (executor->context.handle) {
        context_enter(&executor->context);
        cu.CtxSynchronize();
    }
    graph_cache_forget(executor->slots.graph_cache);
    instrument_free(executor->instrument);
    listening_stop(&executor->listening);
    g_clear_pointer(&executor->rollbacks, g_ptr_array_unref);
    g_ptr_array_unref(executor->garbage);
    g_hash_table_unref(executor->attachments);
    stream_slots_clear(&executor->slots);
    context_clear(&executor->context);
    g_free(executor);
}

static bool has_work(const Executor *executor, int64_t now_ns)
{
    return ring_is_readable(&executor->commands) || executor->slots.busy.length > 0 ||
           executor->waiting.length > 0 || executor->garbage->len > 0 ||
           now_ns >= executor->trim_at_ns;
}

ExecutorStep executor_step(Executor *executor, int64_t now_ns)
{
    Context *context = &executor->context;

    if (executor->ended)
        return EXECUTOR_ENDED;
    if (!has_work(executor, now_ns))
        return EXECUTOR_WAITING;
    context_enter(context);

    bool worked = finish_batches(executor, now_ns);
    worked |= read_commands(executor);
    if (executor->slots.busy.length == 0 && !context_is_dead(context))
        tidy(executor, now_ns);
    if (!executor->survey_wanted)
        worked |= start_batch(executor, now_ns);

    if (context_is_dead(context)) {
        /* Jobs that were done before a kernel crashed are none the worse for it. */
        if (context->death == DEATH_FAULT)
            finish_batches(executor, now_ns);
        report_death(executor);
    }
    return executor->ended ? EXECUTOR_ENDED : worked ? EXECUTOR_WORKED : EXECUTOR_WAITING;
}

int64_t executor_deadline_ns(const Executor *executor, int64_t now_ns)
{
    int64_t deadline_ns = executor->slots.busy.length > 0 ? NEVER_NS : executor->trim_at_ns;
    const StreamSlot *slot;

    /* A batch is not looked at until those that it follows have ended. The oldest follows none. */
    list_for_each(slot, &executor->slots.busy) {
        int64_t elapsed_ns = now_ns - MAX(slot->launched_ns, slot->unblocked_ns);

        if (slot->after == 0)
            deadline_ns =
                MIN(deadline_ns, now_ns + poll_interval_ns(elapsed_ns, slot->estimate_ns));
    }
    return deadline_ns;
}

bool executor_expects_an_end(const Executor *executor, int64_t now_ns)
{
    const StreamSlot *slot;

    list_for_each(slot, &executor->slots.busy) {
        if (now_ns < spin_until_ns(slot->launched_ns, slot->estimate_ns))
            return true;
    }
    return false;
}

bool executor_sleep(Executor *executor, int64_t until_ns, int64_t now_ns)
{
    struct timespec timeout = clock_timespec(until_ns - now_ns);
    bool is_idle = executor->slots.busy.length == 0;
    struct pollfd watches[] = {
        {.fd = executor->end.own_doorbell, .events = POLLIN},
        {.fd = is_idle ? listening_arm(&executor->listening) : -1, .events = POLLIN}};

    if (ring_await_message(&executor->commands))
        ppoll(watches, G_N_ELEMENTS(watches), until_ns == NEVER_NS ? NULL : &timeout, NULL);
    ring_stay_awake(&executor->commands);
    if (watches[0].revents)
        eventfd_read(executor->end.own_doorbell, &(eventfd_t){0});
    executor->listening.rang_in_vain |= watches[1].revents != 0;
    return watches[1].revents != 0;
}
