/* Watches the batches that are on the GPU, and reports their jobs as they end. */
#include "daemon/executor/executor_internal.h"

#include "protocol/spin.h"

#include <sys/stat.h>
#include <unistd.h>

/* Cached device memory is given back after this long without a job. */
#define TRIM_AFTER_NS NS_PER_S

/* Reports the tasks that are over. */
static void finish_tasks(Executor *executor, StreamSlot *slot, int64_t now_ns)
{
    bool had_company = slot->task_count > 1 || slot->overlapped;
    Task *task;

    while ((task = list_first(&slot->tasks)) && task->over) {
        if (task->command->flags & JOB_ALONE) {
            report_flush_printed(executor);
            if (context_is_dead(&executor->context))
                return;
        }
        if (task->pool_memory || task->layout.fenced)
            executor->trim_at_ns = now_ns + TRIM_AFTER_NS;
        report_task(
            executor, task,
            (Report){.value = task->outcome == REPORT_GUARD ? !had_company : task->found_stray,
                     .launched_ns = slot->launched_ns,
                     .finished_ns = now_ns,
                     .gpu_ns = task->gpu_ns});
        list_append(&slot->reported, &task->link, list_pop(&slot->tasks));
    }
    reports_publish(executor);
    if (slot->tasks.length == 0)
        batch_clear(&executor->slots, slot, now_ns);
}

static uint64_t printed_bytes(void)
{
    struct stat info;

    return fstat(STDOUT_FILENO, &info) == 0 ? info.st_size : 0;
}

/* Returns whether anything happened. */
static bool tend_instrument(Executor *executor, StreamSlot *slot, int64_t now_ns)
{
    InstrumentStep step = instrument_poll(executor->instrument, now_ns);
    size_t count;

    if (step == INSTRUMENT_SETTLED || step == INSTRUMENT_REHEARSED)
        report_flush_printed(executor);
    if (context_is_dead(&executor->context) || step == INSTRUMENT_WAITING)
        return false;
    if (step == INSTRUMENT_REHEARSED && ftruncate(STDOUT_FILENO, 0) < 0)
        g_debug("what a rehearsal printed stays in the log");
    if (step == INSTRUMENT_WORKED || step == INSTRUMENT_REHEARSED)
        return true;

    const uint64_t *samples_ns = instrument_samples_ns(executor->instrument, &count);
    if (count > 0)
        report_bytes(executor, REPORT_SAMPLES, samples_ns, count * sizeof *samples_ns);
    for (char *warning; (warning = instrument_take_warning(executor->instrument)); g_free(warning))
        report_bytes(executor, REPORT_WARNING, warning, strlen(warning) + 1);

    size_t profile_bytes;
    g_autofree Profile *profile = instrument_profile(executor->instrument, &profile_bytes);
    report_bytes(executor, REPORT_PROFILE, profile, profile_bytes);

    if (step == INSTRUMENT_SETTLED) {
        report_add(executor, REPORT_SETTLED,
                   &(Report){.value = printed_bytes(),
                             .gpu_ns = ((const Task *)list_first(&slot->tasks))->gpu_ns},
                   "", "");
        reports_publish(executor);
    } else {
        finish_tasks(executor, slot, now_ns);
        instrument_release(executor->instrument);
        executor->trim_at_ns = now_ns + TRIM_AFTER_NS;
    }
    return true;
}

bool finish_batches(Executor *executor, int64_t now_ns)
{
    bool any = false;
    StreamSlot *slot;

    list_for_each(slot, &executor->slots.busy) {
        StreamSlotState before = slot->state;

        if (slot_is_on_instrument(slot))
            return !context_is_dead(&executor->context) && tend_instrument(executor, slot, now_ns);
        /* Jobs are reported after those that they follow, since one's failure spoils the next. */
        if (slot->after != 0)
            continue;
        if (batch_poll(&executor->slots, slot, now_ns)) {
            finish_tasks(executor, slot, now_ns);
            any = true;
        }
        any |= slot->state != before;
    }
    return any;
}
