#include "daemon/executor/executor.h"

#include "daemon/error.h"
#include "daemon/executor/rig.h"
#include "daemon/list.h"
#include "protocol/frame.h"
#include "protocol/spin.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* Releases that need an idle context wait this long for one, and then hold new launches back. */
#define GARBAGE_PATIENCE_NS (100 * NS_PER_MS)
/* Cached device memory is given back after this long without a job. */
#define TRIM_AFTER_NS NS_PER_S
/* A job at least this long gets a lane to itself while there are enough to go round. */
#define OWN_LANE_NS (16 * NS_PER_US)
/* Shorter ones cost more to launch than to run. With only this many lanes for them, those that come
 * while the lanes are busy share the next launch. */
#define BRIEF_LANES 3

struct Executor {
    WireEnd end;
    Ring commands, reports;
    Context context;
    Lanes lanes;
    Rig *rig;
    GHashTable *attachments; /* by id */

    GQueue waiting; /* tasks */
    GQueue busy;    /* lanes, in the order of their launches */
    GPtrArray *garbage;
    int64_t garbage_since_ns;
    int64_t trim_at_ns;

    /* An ordered job was handed back, so those sent behind it must be too. The next job that is
     * alone shows that the worker has seen them all. */
    bool returning;
    bool survey_wanted, stop_wanted, ended;
};

/* ---- Reports -------------------------------------------------------------------------------- */

static void report(Executor *executor, ReportKind kind, const Report *head, const char *message,
                   const char *log)
{
    size_t message_bytes = strnlen(message, REPORT_MAX_MESSAGE_BYTES);
    size_t log_bytes = strnlen(log, RESULT_MAX_LOG_BYTES);
    char *out =
        ring_reserve(&executor->reports, kind, sizeof *head + message_bytes + log_bytes + 2);

    g_assert(out);
    out = mempcpy(out, head, sizeof *head);
    out = mempcpy(out, message, message_bytes);
    *out++ = '\0';
    out = mempcpy(out, log, log_bytes);
    *out = '\0';
}

static void publish(Executor *executor)
{
    if (ring_publish(&executor->reports))
        eventfd_write(executor->end.worker_doorbell, 1);
}

static void report_memory(Executor *executor, ReportKind kind)
{
    size_t free_bytes, total_bytes;

    if (context_require(&executor->context, cu.MemGetInfo(&free_bytes, &total_bytes),
                        "cuMemGetInfo"))
        report(executor, kind, &(Report){.value = free_bytes}, "", "");
    publish(executor);
}

static void report_task(Executor *executor, const Task *task, Report head)
{
    head.slot = task->command->slot;
    head.status = task->error ? task->error->code : STATUS_OK;
    report(executor, task->outcome, &head, task->error ? task->error->message : "",
           task->log ? task->log : "");
}

/* The driver prints what kernels have printed only in a synchronising call. */
static void flush_device_output(Executor *executor)
{
    context_require(&executor->context, cu.CtxSynchronize(), "cuCtxSynchronize");
    fflush(NULL);
}

static void report_death(Executor *executor)
{
    Context *context = &executor->context;

    if (context->death == DEATH_FAULT)
        flush_device_output(executor);
    report(executor, REPORT_DYING, &(Report){.value = context->death},
           context->death_message->message, "");
    publish(executor);
    executor->ended = true;
}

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

    Attachment *attachment = attachment_new(spec, fds[0]);
    g_hash_table_insert(executor->attachments, &attachment->spec.id, attachment);
}

static void detach(Executor *executor, uint64_t id, int64_t now_ns)
{
    Attachment *attachment = g_hash_table_lookup(executor->attachments, &id);

    g_hash_table_steal(executor->attachments, &id);
    if (!attachment_waits_for_kernels(attachment)) {
        attachment_free(attachment);
        return;
    }
    if (executor->garbage->len == 0)
        executor->garbage_since_ns = now_ns;
    g_ptr_array_add(executor->garbage, attachment);
}

static bool read_commands(Executor *executor, int64_t now_ns)
{
    RingMessage message;
    bool any = false;

    while (!context_is_dead(&executor->context) &&
           ring_next(&executor->commands, &message) == RING_MESSAGE) {
        any = true;
        if (message.type == COMMAND_JOB) {
            Task *task = task_new(message.data, message.size_bytes);
            list_append(&executor->waiting, &task->link, task);
        } else if (message.type == COMMAND_ATTACH) {
            attach(executor, message.data);
        } else if (message.type == COMMAND_DETACH) {
            detach(executor, *(const uint64_t *)message.data, now_ns);
        }
        executor->survey_wanted |= message.type == COMMAND_SURVEY;
        executor->stop_wanted |= message.type == COMMAND_STOP;
    }
    if (any && ring_release(&executor->commands))
        eventfd_write(executor->end.worker_doorbell, 1);
    return any;
}

/* ---- Starting jobs -------------------------------------------------------------------------- */

typedef struct {
    Executor *executor;
    Task *task;
    bool must_wait;
} Opening;

static bool hand_over_chunk(Executor *executor, Attachment *chunk, GError **error)
{
    if (frame_send(executor->end.socket, "", 1, &chunk->fd, 1) != 1) {
        fail_errno(error, "cannot pass resident memory to the daemon");
        context_die(&executor->context, DEATH_UNEXPLAINED, g_error_copy(*error));
        return false;
    }
    close(chunk->fd);
    chunk->fd = -1;
    report(executor, REPORT_CHUNK, &(Report){.value = chunk->spec.id}, "", "");
    return true;
}

static bool open_attachment(uint64_t id, void *data)
{
    Opening *opening = data;
    Executor *executor = opening->executor;
    Task *task = opening->task;
    Attachment *attachment = g_hash_table_lookup(executor->attachments, &id);
    Slot *slot = &executor->end.wire->slots[task->command->slot];

    if (attachment->open)
        return true;
    opening->must_wait = attachment_waits_for_kernels(attachment) && executor->busy.length > 0;
    if (opening->must_wait)
        return false;

    if (attachment->spec.kind == ATTACH_MODULE)
        slot_set(slot, task->command->serial, PROGRESS_LOADING);
    if (!attachment_open(attachment, &executor->context, &task->log, &task->error))
        return false;
    slot_set(slot, task->command->serial, PROGRESS_NONE);
    return attachment->spec.kind != ATTACH_NEW_CHUNK ||
           hand_over_chunk(executor, attachment, &task->error);
}

typedef enum {
    TASK_READY,
    TASK_NEEDS_IDLE,
    TASK_OVER, /* without a launch */
} Readiness;

static Readiness prepare(Executor *executor, Task *task)
{
    Opening opening = {executor, task, false};

    if (task->command->flags & JOB_ALONE)
        executor->returning = false;
    if (executor->returning && (task->command->flags & JOB_ORDERED)) {
        task->outcome = REPORT_RETURNED;
        return TASK_OVER;
    }
    if (task->resolved)
        return TASK_READY;
    if (!task_visit_attachments(task, open_attachment, &opening))
        return opening.must_wait ? TASK_NEEDS_IDLE : TASK_OVER;
    if (task->record->flags & RECORD_INSPECT) {
        const Attachment *module =
            g_hash_table_lookup(executor->attachments, command_modules(task->command));

        task->log = loaded_module_describe(module->module);
        return TASK_OVER;
    }
    return task_resolve(task, &executor->context, executor->attachments, &task->error) ? TASK_READY
                                                                                       : TASK_OVER;
}

static void note_shortage(Executor *executor, Task *task)
{
    if (task->error && task->error->code == STATUS_BUSY) {
        task->outcome = REPORT_NO_MEMORY;
        executor->returning |= !!(task->command->flags & JOB_ORDERED);
    }
}

static void end_unlaunched(Executor *executor, Task *task)
{
    note_shortage(executor, task);
    /* Its failure may be another job's fault arriving, which the worker has to sort out. */
    if (!context_is_dead(&executor->context)) {
        report_task(executor, task, (Report){0});
        publish(executor);
    }
    task_free(task);
}

/* A later ordered job could change a resident before an earlier one's download had read it. */
static bool download_is_due(const Executor *executor)
{
    const Lane *lane;

    list_for_each(lane, &executor->busy) {
        if (lane->ordered && lane->has_downloads && lane->state == LANE_RUNNING)
            return true;
    }
    return false;
}

static bool is_brief(const Lane *lane)
{
    return lane->estimate_ns < OWN_LANE_NS * lane->tasks.length;
}

static unsigned brief_lanes(const Executor *executor)
{
    unsigned count = 0;
    const Lane *lane;

    list_for_each(lane, &executor->busy)
        count += !lane->ordered && is_brief(lane);
    return count;
}

static bool may_join(const Executor *executor, const Lane *lane, const Task *task)
{
    if (lane->tasks.length == 0 && (task->command->flags & JOB_ORDERED))
        return !download_is_due(executor);
    if (lane->tasks.length == 0)
        return task->solo || task->command->estimate_ns >= OWN_LANE_NS ||
               brief_lanes(executor) < BRIEF_LANES;
    if (!lane->ordered && !is_brief(lane) &&
        executor->waiting.length < LANE_COUNT - executor->busy.length)
        return false;
    return batch_has_room(lane, task);
}

static bool join(Executor *executor, Lane *lane, Task *task)
{
    if (!record_is_tuned(task->record))
        return batch_add(&executor->lanes, lane, task, &task->error);
    if (rig_prepare(executor->rig, task, &task->error) &&
        batch_add(&executor->lanes, lane, task, &task->error))
        return true;
    rig_release(executor->rig);
    return false;
}

static bool is_on_rig(const Lane *lane)
{
    return record_is_tuned(((const Task *)list_first(&lane->tasks))->record);
}

/* Launches one batch of the jobs that are waiting now; it never waits for more. */
static bool start_batch(Executor *executor)
{
    Lane *lane = executor->lanes.lanes;
    guint waiting = executor->waiting.length;
    Task *task;

    if (waiting == 0 || executor->busy.length == LANE_COUNT)
        return false;
    while (lane->state != LANE_FREE)
        lane++;

    while ((task = list_first(&executor->waiting)) && !context_is_dead(&executor->context)) {
        Readiness readiness = prepare(executor, task);

        if (readiness == TASK_NEEDS_IDLE ||
            (readiness == TASK_READY && !may_join(executor, lane, task)))
            break;
        list_pop(&executor->waiting);
        if (readiness == TASK_OVER || !join(executor, lane, task))
            end_unlaunched(executor, task);
    }
    if (lane->tasks.length > 0) {
        list_append(&executor->busy, &lane->link, lane);
        if (is_on_rig(lane))
            rig_launch(executor->rig, lane, clock_now_ns());
        else
            batch_launch(&executor->lanes, lane, clock_now_ns());
        note_shortage(executor, list_first(&lane->tasks));
    }
    return executor->waiting.length < waiting;
}

/* ---- Finishing jobs ------------------------------------------------------------------------- */

static void finish_batch(Executor *executor, Lane *lane, int64_t now_ns)
{
    Task *task;

    list_for_each(task, &lane->tasks) {
        if (task->command->flags & JOB_ALONE)
            flush_device_output(executor);
        if (context_is_dead(&executor->context))
            return;
        if (task->pool_memory)
            executor->trim_at_ns = now_ns + TRIM_AFTER_NS;
        report_task(executor, task,
                    (Report){.value = lane->tasks.length,
                             .launched_ns = lane->launched_ns,
                             .finished_ns = now_ns,
                             .gpu_ns = batch_gpu_ns(lane, task)});
    }
    publish(executor);
    g_queue_unlink(&executor->busy, &lane->link);
    batch_clear(&executor->lanes, lane);
}

static void report_bytes(Executor *executor, ReportKind kind, const void *data, size_t size_bytes)
{
    void *out = ring_reserve(&executor->reports, kind, size_bytes);

    g_assert(out);
    memcpy(out, data, size_bytes);
}

static uint64_t printed_bytes(void)
{
    struct stat info;

    return fstat(STDOUT_FILENO, &info) == 0 ? info.st_size : 0;
}

/* Returns whether anything happened. */
static bool tend_rig(Executor *executor, Lane *lane, int64_t now_ns)
{
    RigStep step = rig_poll(executor->rig, now_ns);
    size_t count;

    if (step == RIG_SETTLED)
        flush_device_output(executor);
    if (step == RIG_WAITING || step == RIG_WORKED || context_is_dead(&executor->context))
        return step == RIG_WORKED;

    const uint64_t *samples_ns = rig_samples_ns(executor->rig, &count);
    if (count > 0)
        report_bytes(executor, REPORT_SAMPLES, samples_ns, count * sizeof *samples_ns);
    for (char *warning; (warning = rig_take_warning(executor->rig)); g_free(warning))
        report_bytes(executor, REPORT_WARNING, warning, strlen(warning) + 1);

    if (step == RIG_SETTLED) {
        report(executor, REPORT_SETTLED,
               &(Report){.value = printed_bytes(),
                         .gpu_ns = batch_gpu_ns(lane, list_first(&lane->tasks))},
               "", "");
        publish(executor);
    } else {
        finish_batch(executor, lane, now_ns);
        rig_release(executor->rig);
        executor->trim_at_ns = now_ns + TRIM_AFTER_NS;
    }
    return true;
}

static bool finish_batches(Executor *executor, int64_t now_ns)
{
    bool any = false, ordered_is_waiting = false;
    Lane *lane;

    list_for_each(lane, &executor->busy) {
        LaneState before = lane->state;

        if (context_is_dead(&executor->context))
            break;
        if (is_on_rig(lane))
            return tend_rig(executor, lane, now_ns);
        /* Ordered jobs are reported in order too, since one's failure spoils the next. */
        if (lane->ordered && ordered_is_waiting)
            continue;
        if (batch_poll(&executor->lanes, lane, now_ns))
            finish_batch(executor, lane, now_ns);
        else
            ordered_is_waiting |= lane->ordered;
        any |= lane->state != before;
    }
    return any;
}

/* ---- What needs an idle context ------------------------------------------------------------- */

static void collect_garbage(Executor *executor)
{
    for (guint i = 0; i < executor->garbage->len; i++) {
        if (((Attachment *)executor->garbage->pdata[i])->module)
            chains_forget(executor->lanes.chains);
    }
    g_ptr_array_set_size(executor->garbage, 0);
}

static void trim(Executor *executor)
{
    /* The pool gives back only what it has seen freed through a synchronising call. */
    CUresult result = cu.CtxSynchronize();

    context_require(&executor->context, result ?: cu.MemPoolTrimTo(executor->context.pool, 0),
                    "cuMemPoolTrimTo");
    executor->trim_at_ns = NEVER_NS;
}

static bool needs_idle(const Executor *executor, int64_t now_ns)
{
    return executor->survey_wanted || (executor->garbage->len > 0 &&
                                       now_ns - executor->garbage_since_ns > GARBAGE_PATIENCE_NS);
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

Executor *executor_new(const WireEnd *end, const char *uuid, bool simulated)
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

    context_init(&executor->context, uuid, simulated);
    lanes_init(&executor->lanes, &executor->context, wire->slots);
    executor->rig = rig_new(&executor->lanes, executor->attachments);
    if (!context_is_dead(&executor->context))
        report_memory(executor, REPORT_READY);
    if (context_is_dead(&executor->context))
        report_death(executor);
    return executor;
}

bool executor_can_be_freed(const Executor *executor)
{
    const Context *context = &executor->context;

    return executor->busy.length == 0 && executor->waiting.length == 0 &&
           !(context_is_dead(context) &&
             (context->death == DEATH_FAULT || context->death == DEATH_HARDWARE));
}

void executor_free(Executor *executor)
{
    if (executor->context.handle) {
        context_enter(&executor->context);
        cu.CtxSynchronize();
    }
    chains_forget(executor->lanes.chains);
    rig_free(executor->rig);
    g_ptr_array_unref(executor->garbage);
    g_hash_table_unref(executor->attachments);
    lanes_clear(&executor->lanes);
    context_clear(&executor->context);
    g_free(executor);
}

static bool has_work(const Executor *executor, int64_t now_ns)
{
    return ring_is_readable(&executor->commands) || executor->busy.length > 0 ||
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
    worked |= read_commands(executor, now_ns);
    if (executor->busy.length == 0 && !context_is_dead(context))
        tidy(executor, now_ns);
    if (!needs_idle(executor, now_ns))
        worked |= start_batch(executor);

    if (context_is_dead(context))
        report_death(executor);
    return executor->ended ? EXECUTOR_ENDED : worked ? EXECUTOR_WORKED : EXECUTOR_WAITING;
}

int64_t executor_deadline_ns(const Executor *executor, int64_t now_ns)
{
    const Lane *newest = executor->busy.tail ? executor->busy.tail->data : NULL;

    if (!newest)
        return executor->trim_at_ns;
    /* Nothing wakes us when the GPU is done, so it is asked at intervals that are a small part of
     * the time that it has taken so far. */
    return now_ns + CLAMP((now_ns - newest->launched_ns) / 32, 10 * NS_PER_US, 2 * NS_PER_MS);
}

bool executor_await_command(Executor *executor)
{
    return ring_await_message(&executor->commands);
}

void executor_stay_awake(Executor *executor)
{
    ring_stay_awake(&executor->commands);
}
