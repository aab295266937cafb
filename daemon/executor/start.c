/* Which waiting jobs go into the next batch, and what must be opened for them first. */
#include "daemon/executor/executor_internal.h"

#include "daemon/base/error.h"
#include "daemon/executor/leftovers.h"
#include "protocol/frame.h"
#include "protocol/spin.h"

#include <unistd.h>

/* A job at least this long gets a stream slot to itself while there are enough to go round. */
#define OWN_SLOT_NS (16 * NS_PER_US)
/* Shorter ones cost more to launch than to run. With only this many stream slots for them, those
 * that come while the stream slots are busy share the next launch. */
#define BRIEF_SLOTS 3
/* A batch that has been out for this long was not brief after all. */
#define BRIEF_AGE_NS NS_PER_MS
/* Batches that only wait for others are kept few, so that they leave stream slots for the rest. */
#define CHAIN_SLOTS 3
#define SLOTS_KEPT_FREE 4
/* How far past a job that cannot join a batch others are looked for. */
#define MAX_SKIPPED 32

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
    report_add(executor, REPORT_CHUNK, &(Report){.value = chunk->spec.id}, "", "");
    return true;
}

static bool open_attachment(uint64_t id, void *data)
{
    Opening *opening = data;
    Executor *executor = opening->executor;
    Task *task = opening->task;
    Attachment *attachment = g_hash_table_lookup(executor->attachments, &id);

    if (attachment->open && attachment->chunk)
        return context_attempt(&executor->context, attachment_show(attachment, &executor->context),
                               STATUS_INTERRUPTED, "cannot map resident memory", &task->error);
    if (attachment->open)
        return true;
    opening->must_wait =
        attachment_waits_for_kernels(attachment) && executor->slots.busy.length > 0;
    if (opening->must_wait)
        return false;

    if (attachment->spec.kind == ATTACH_MODULE)
        task_set_progress(&executor->slots, task, PROGRESS_LOADING);
    if (!attachment_open(attachment, &executor->context, &task->log, &task->error))
        return false;
    task_set_progress(&executor->slots, task, PROGRESS_NONE);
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
    if (executor->returning && task->claims.count > 0) {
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
    if (!task_resolve(task, &executor->context, executor->attachments, &task->error) ||
        !leftovers_prepare(task, &executor->context, executor->attachments, &task->error))
        return TASK_OVER;
    return TASK_READY;
}

static void note_shortage(Executor *executor, Task *task)
{
    if (task->error && task->error->code == STATUS_BUSY) {
        task->outcome = REPORT_NO_MEMORY;
        executor->returning |= task->claims.count > 0;
    }
}

static void end_unlaunched(Executor *executor, Task *task)
{
    note_shortage(executor, task);
    /* Its failure may be another job's fault arriving, which the worker has to sort out. */
    if (!context_is_dead(&executor->context)) {
        report_task(executor, task, (Report){0});
        reports_publish(executor);
    }
    task_free(task);
}

static bool is_brief(const StreamSlot *slot)
{
    return slot->estimate_ns < OWN_SLOT_NS * slot->task_count;
}

static bool brief_slots_are_busy(const StreamSlots *slots, int64_t now_ns)
{
    unsigned brief_slots = 0;
    const StreamSlot *slot;

    list_for_each(slot, &slots->busy)
        brief_slots +=
            is_brief(slot) && !slot->last_writer && now_ns - slot->launched_ns < BRIEF_AGE_NS;
    return brief_slots >= BRIEF_SLOTS;
}

/* Jobs with marks of their own share a batch only with those that depend on them, so waiting for
 * company would gain them little. */
static bool gains_from_company(const Task *task)
{
    return !task->solo && task->command->estimate_ns < OWN_SLOT_NS && !task_needs_own_marks(task);
}

static bool may_follow(const StreamSlots *slots, SlotMask conflicts)
{
    const StreamSlot *slot;

    list_for_each(slot, &slots->busy) {
        /* Its download is not on its stream yet, and the job could change the resident first. */
        bool download_is_due = slot->downloads_late && slot->state == STREAM_SLOT_RUNNING;
        bool ends_long_chain = __builtin_popcount(slot->after) + 1 >= CHAIN_SLOTS;

        if ((conflicts & slot_bit(slot)) && (download_is_due || ends_long_chain))
            return false;
    }
    return slots->busy.length + SLOTS_KEPT_FREE < slots->count;
}

static bool may_begin(const StreamSlots *slots, const Task *task, bool is_crowded)
{
    SlotMask conflicts = claims_conflicting_slots(&task->claims);

    return conflicts ? may_follow(slots, conflicts) : !(is_crowded && gains_from_company(task));
}

static bool may_join(const Executor *executor, const StreamSlot *slot, const Task *task)
{
    const StreamSlots *slots = &executor->slots;
    SlotMask conflicts = claims_conflicting_slots(&task->claims);
    bool has_slots_for_all = executor->waiting.length < slots->count - slots->busy.length;

    /* The whole batch would have to wait for what only this job needs. */
    if (conflicts & ~(slot->after | slot_bit(slot)))
        return false;
    /* If that job hung, this one could not be taken from behind it. */
    if (slot->last_writer && !claims_conflict(&task->claims, &slot->last_writer->claims))
        return false;
    if (!(conflicts & slot_bit(slot)) && !is_brief(slot) && has_slots_for_all)
        return false;
    return batch_has_room(slots, slot, task);
}

static bool join(Executor *executor, StreamSlot *slot, Task *task)
{
    if (!record_is_tuned(task->record))
        return batch_add(&executor->slots, slot, task, &task->error);
    if (instrument_prepare(executor->instrument, task, &task->error) &&
        batch_add(&executor->slots, slot, task, &task->error))
        return true;
    instrument_release(executor->instrument);
    return false;
}

/* Returns whether the task has left the queue, or else has been skipped. */
static bool offer(Executor *executor, StreamSlot *slot, Task *task, bool is_crowded)
{
    Readiness readiness = prepare(executor, task);
    bool is_first = slot->tasks.length == 0;

    if (readiness == TASK_NEEDS_IDLE)
        return false;
    if (readiness == TASK_READY && !(is_first ? may_begin(&executor->slots, task, is_crowded)
                                              : may_join(executor, slot, task)))
        return false;
    g_queue_unlink(&executor->waiting, &task->link);
    if (readiness == TASK_OVER || !join(executor, slot, task))
        end_unlaunched(executor, task);
    return true;
}

bool start_batch(Executor *executor, int64_t now_ns)
{
    StreamSlots *slots = &executor->slots;
    StreamSlot *slot = slots->all;
    guint waiting = executor->waiting.length, skipped = 0;
    Task *task;

    if (waiting == 0 || slots->busy.length == slots->count)
        return false;
    while (slot->state != STREAM_SLOT_FREE)
        slot++;

    bool is_crowded = brief_slots_are_busy(slots, now_ns);
    order_begin_pass(slots->order);
    list_for_each(task, &executor->waiting) {
        if (skipped == MAX_SKIPPED || context_is_dead(&executor->context))
            break;
        if (claims_follow_skipped(&task->claims) || !offer(executor, slot, task, is_crowded)) {
            claims_skip(&task->claims);
            skipped++;
        }
    }
    if (slot->tasks.length > 0) {
        if (slot_is_on_instrument(slot))
            instrument_launch(executor->instrument, slot, clock_now_ns());
        else
            batch_launch(slots, slot, clock_now_ns());
        note_shortage(executor, list_first(&slot->tasks));
    }
    return executor->waiting.length < waiting;
}
