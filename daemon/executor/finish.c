/* Watches the batches that are on the GPU, and reports their jobs as they end. */
#include "daemon/executor/executor_internal.h"

#include "protocol/spin.h"

#include <sys/stat.h>
#include <unistd.h>

/* Cached device memory is given back after this long without a job. */
#define TRIM_AFTER_NS NS_PER_S

static void finish_batch(Executor *executor, Lane *lane, int64_t now_ns)
{
    Task *task;

    list_for_each(task, &lane->tasks) {
        if (task->command->flags & JOB_ALONE)
            report_flush_printed(executor);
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
    reports_publish(executor);
    g_queue_unlink(&executor->busy, &lane->link);
    batch_clear(&executor->lanes, lane);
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
        report_flush_printed(executor);
    if (step == RIG_WAITING || step == RIG_WORKED || context_is_dead(&executor->context))
        return step == RIG_WORKED;

    const uint64_t *samples_ns = rig_samples_ns(executor->rig, &count);
    if (count > 0)
        report_bytes(executor, REPORT_SAMPLES, samples_ns, count * sizeof *samples_ns);
    for (char *warning; (warning = rig_take_warning(executor->rig)); g_free(warning))
        report_bytes(executor, REPORT_WARNING, warning, strlen(warning) + 1);

    if (step == RIG_SETTLED) {
        report_add(executor, REPORT_SETTLED,
                   &(Report){.value = printed_bytes(),
                             .gpu_ns = batch_gpu_ns(lane, list_first(&lane->tasks))},
                   "", "");
        reports_publish(executor);
    } else {
        finish_batch(executor, lane, now_ns);
        rig_release(executor->rig);
        executor->trim_at_ns = now_ns + TRIM_AFTER_NS;
    }
    return true;
}

bool finish_batches(Executor *executor, int64_t now_ns)
{
    bool any = false, ordered_is_waiting = false;
    Lane *lane;

    list_for_each(lane, &executor->busy) {
        LaneState before = lane->state;

        if (context_is_dead(&executor->context))
            break;
        if (lane_is_on_rig(lane))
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
