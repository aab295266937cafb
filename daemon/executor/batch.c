#include "daemon/executor/batch.h"

#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/executor/fencing.h"
#include "daemon/executor/guards.h"
#include "daemon/executor/leftovers.h"
#include "daemon/executor/saving.h"
#include "daemon/executor/transfers.h"
#include "protocol/spin.h"

#include <inttypes.h>

/* A batch's jobs run one after another, so a batch is kept short. */
#define BATCH_MAX_NS (128 * NS_PER_US)
#define BATCH_MAX_LAUNCHES (GRAPH_MAX_NODES - 2)
/* A mark that is this late may never come, and only the driver can say why. */
#define QUERY_INTERVAL_NS NS_PER_MS

static Task *last_task(const StreamSlot *slot)
{
    return slot->tasks.tail ? slot->tasks.tail->data : NULL;
}

static void record_event(Context *context, StreamSlot *slot)
{
    if (!context_is_dead(context))
        context_require(context, cu.EventRecord(slot->event, slot->stream), "cuEventRecord");
}

/* ---- Gathering ------------------------------------------------------------------------------ */

static bool needs_mark_before(const StreamSlot *slot, const Task *task)
{
    const Task *last = last_task(slot);

    return last && (task_needs_own_marks(task) || task_needs_own_marks(last));
}

/* A rollback undoes the whole batch, so none of its jobs may end before the others. */
static bool agrees_on_saving(const StreamSlots *slots, const StreamSlot *slot, const Task *task)
{
    if (task->command->flags & JOB_SAVE)
        return !slot->last_writer && saving_has_room(slots, slot, task);
    return !(slot->saves && task_needs_own_marks(task));
}

bool batch_has_room(const StreamSlots *slots, const StreamSlot *slot, const Task *task)
{
    const Task *first = list_first(&slot->tasks);
    uint32_t launches = task->record->step_count + needs_mark_before(slot, task) + slot->saves;

    return !first->solo && !task->solo && slot->launch_count + launches <= BATCH_MAX_LAUNCHES &&
           slot->estimate_ns + task->command->estimate_ns <= BATCH_MAX_NS &&
           slot->slab_bytes + task->layout.slab_bytes <= SLAB_BYTES &&
           slot->copy_count + task->record->buffer_count <= SLAB_MAX_COPIES &&
           agrees_on_saving(slots, slot, task);
}

static bool is_last_on_its_stream(const StreamSlot *slot)
{
    for (const GList *link = slot->link.next; link; link = link->next) {
        if (((const StreamSlot *)link->data)->stream == slot->stream)
            return false;
    }
    return true;
}

/* Following a batch on its own stream costs less than waiting for its event. */
static void choose_stream(StreamSlots *slots, StreamSlot *slot, SlotMask conflicts)
{
    const StreamSlot *earlier;

    slot->stream = NULL;
    slot->after = 0;
    list_for_each(earlier, &slots->busy) {
        if (!(conflicts & slot_bit(earlier)))
            continue;
        slot->after |= slot_bit(earlier) | earlier->after;
        if (is_last_on_its_stream(earlier))
            slot->stream = earlier->stream;
    }
    if (!slot->stream)
        slot->stream = stream_slots_idle_stream(slots);
}

static void begin(StreamSlots *slots, StreamSlot *slot, const Task *first)
{
    choose_stream(slots, slot, claims_conflicting_slots(&first->claims));
    slot->last_writer = NULL;
    slot->task_count = slot->launch_count = slot->copy_count = 0;
    slot->slab_bytes = slot->saved_bytes = 0;
    slot->estimate_ns = slot->accounted_ns = 0;
    slot->has_claims = slot->overlapped = false;
    slot->has_downloads = slot->downloads_late = false;
    if (slot->saves)
        slots->tracking->save_tables[slot->index].count = 0;
    slot->saves = false;
}

static bool allocate(StreamSlots *slots, StreamSlot *slot, Task *task, GError **error)
{
    Context *context = slots->context;
    CUdeviceptr memory = 0;

    if (task->layout.pool_bytes == 0 && !task->layout.fenced)
        return true;
    task_set_progress(slots, task, PROGRESS_PREPARING);

    bool allocated = !task->layout.fenced || fencing_prepare(slots, task, error);
    if (allocated && task->layout.pool_bytes > 0)
        allocated = context_attempt(
            context, pool_allocate(&context->pool, task->layout.pool_bytes, slot->stream, &memory),
            STATUS_INTERRUPTED, "cannot allocate the job's buffers", error);
    if (allocated)
        task->pool_memory = memory;
    else
        fencing_release(slots, task);
    return allocated;
}

bool batch_add(StreamSlots *slots, StreamSlot *slot, Task *task, GError **error)
{
    const Task *last = last_task(slot);
    bool marked = needs_mark_before(slot, task);

    if (!last)
        begin(slots, slot, task);
    if (!allocate(slots, slot, task, error))
        return false;

    /* The batch's first mark is that of slab_open(). */
    task->ends_at = last ? last->ends_at + marked : slot->last_mark + 2;
    task->first_copy = last && !marked ? last->first_copy : slot->copy_count;
    task->slab_offset = slot->slab_bytes;
    slot->slab_bytes += task->layout.slab_bytes;
    slot->task_count++;
    slot->launch_count += task->record->step_count + marked;
    slot->estimate_ns += task->command->estimate_ns;
    slot->has_claims |= task->claims.count > 0;
    if (task_needs_own_marks(task))
        slot->last_writer = task;
    list_append(&slot->tasks, &task->link, task);
    claims_hold(&task->claims, slot_bit(slot));
    transfers_route(slots, slot, task);
    if (task->command->flags & JOB_SAVE)
        saving_add(slots, slot, task);
    return true;
}

/* ---- Launching ------------------------------------------------------------------------------ */

/* Only the buffers that it moves need more than one block. */
static uint32_t count_pieces(const StreamSlot *slot, uint32_t first, uint32_t end, bool opening)
{
    uint64_t largest_bytes = 1;

    for (uint32_t i = first; i < end; i++) {
        const CopyDescriptor *copy = &slot->header->copies[i];

        if (opening ? copy->flags & COPY_FILL : copy->destination)
            largest_bytes = MAX(largest_bytes, copy->size_bytes);
    }
    return (largest_bytes - 1) / SLAB_PIECE_BYTES + 1;
}

static bool suits_slab_mark(const StreamSlot *slot, uint32_t first, uint32_t end)
{
    if (end - first > SLAB_INLINE_COPIES)
        return false;
    for (uint32_t i = first; i < end; i++) {
        if (slot->header->copies[i].destination)
            return false;
    }
    return true;
}

typedef enum {
    MARK_OPENING,
    MARK_BETWEEN_JOBS,
    MARK_CLOSING,
} MarkKind;

static void add_slab_kernel(StreamSlots *slots, StreamSlot *slot, MarkKind kind, uint32_t first,
                            uint32_t end)
{
    static const uint32_t SIZE = sizeof(SlabArgument);
    const Context *context = slots->context;
    SlabArgument *argument = &slots->arguments[slots->argument_count++];
    KernelLaunch launch = {.grid = {1, 1, 1},
                           .block = {SLAB_THREADS, 1, 1},
                           .argument_count = 1,
                           .argument_sizes = &SIZE,
                           .arguments = (char *)argument};

    stream_slot_argument(slot, first, end - first, argument);
    argument->batch_goes_on = kind != MARK_CLOSING;
    if (kind != MARK_OPENING && suits_slab_mark(slot, first, end)) {
        launch.function = context->slab_mark;
        launch.block[0] = 32;
        launch.block[1] = MAX(end - first, 1);
    } else {
        launch.function = kind == MARK_OPENING ? context->slab_open : context->slab_close;
        launch.grid[0] = MAX(end - first, 1);
        launch.grid[1] = count_pieces(slot, first, end, kind == MARK_OPENING);
    }
    slot->last_mark++;
    graph_cache_add(slots->graph_cache, &launch);
}

static void wait_for_earlier_batches(StreamSlots *slots, StreamSlot *slot)
{
    SlotMask awaited = 0;

    for (const GList *link = slots->busy.tail; link; link = link->prev) {
        StreamSlot *earlier = link->data;

        if (!(slot->after & slot_bit(earlier))) {
            slot->overlapped = earlier->overlapped = true;
            continue;
        }
        if (earlier->stream != slot->stream && !(awaited & slot_bit(earlier)))
            context_require(slots->context, cu.StreamWaitEvent(slot->stream, earlier->event, 0),
                            "cuStreamWaitEvent");
        awaited |= earlier->after;
    }
}

/* If the worker cannot see the marks, it is told that each job is running from now on. */
static void announce(StreamSlots *slots, const StreamSlot *slot, const Task *task)
{
    ProgressSlot *progress = &slots->tracking->slots[task->command->slot];
    bool shared = slots->marks_are_shared;

    task_note_launch(slots, task, slot->launched_ns);
    atomic_store_explicit(&progress->stream_slot, shared ? slot->index : 0, memory_order_relaxed);
    atomic_store_explicit(&progress->begins_at, shared ? task->ends_at - 1 : 0,
                          memory_order_relaxed);
    atomic_store_explicit(&progress->ends_at, shared ? task->ends_at : UINT64_MAX,
                          memory_order_relaxed);
    task_set_progress(slots, task, PROGRESS_LAUNCHED);
}

static void open_fences(StreamSlots *slots, StreamSlot *slot, const Task *task)
{
    fencing_hide_others(slots, slot, task);
    fencing_paint(slots, slot, task);
    /* Its copies went by way of pageable memory, which is not held against its timeout. */
    task_note_launch(slots, task, clock_now_ns());
}

void batch_open(StreamSlots *slots, StreamSlot *slot, int64_t now_ns)
{
    Context *context = slots->context;
    const Task *first = list_first(&slot->tasks), *task;

    slot->state = STREAM_SLOT_RUNNING;
    slot->launched_ns = slot->queried_ns = now_ns;
    wait_for_earlier_batches(slots, slot);
    list_append(&slots->busy, &slot->link, slot);
    list_for_each(task, &slot->tasks)
        announce(slots, slot, task);

    saving_roll_back(slots, slot, first);
    if (first->layout.fenced)
        fencing_copy_in(slots, slot, first);
    if (first->solo)
        transfers_upload(context, slot, first, false);

    slots->argument_count = 0;
    graph_cache_begin(slots->graph_cache, slot->stream, slot->graphs);
    if (slot->saves)
        saving_launch(slots, slot);
    add_slab_kernel(slots, slot, MARK_OPENING, 0, slot->copy_count);

    /* No resident changes before the mark that says that the batch has begun. */
    if (first->solo && (first->layout.fenced || transfers_upload_in_place(first))) {
        graph_cache_flush(slots->graph_cache);
        transfers_upload(context, slot, first, true);
    }
    if (first->layout.fenced)
        open_fences(slots, slot, first);
}

void batch_close(StreamSlots *slots, StreamSlot *slot)
{
    const Task *last = last_task(slot);

    /* Only a task that is solo can set a variable, and so it is the last. */
    leftovers_finish(last, slots->context, slots->graph_cache, slot->stream);
    if (last->layout.fenced) {
        graph_cache_flush(slots->graph_cache);
        fencing_scan(slots, slot, last);
    }
    add_slab_kernel(slots, slot, MARK_CLOSING, last->first_copy, slot->copy_count);
    graph_cache_flush(slots->graph_cache);
    g_assert(slot->last_mark == last->ends_at);

    bool downloads_now = slot->has_downloads && !slot->downloads_late && !last->error;
    if (downloads_now)
        transfers_download(slots->context, slot, last);
    slot->downloads_late = slot->has_downloads && !downloads_now;
    if (downloads_now || slot->has_claims)
        record_event(slots->context, slot);
}

void batch_launch(StreamSlots *slots, StreamSlot *slot, int64_t now_ns)
{
    const Task *previous = NULL;
    Task *task;

    batch_open(slots, slot, now_ns);
    list_for_each(task, &slot->tasks) {
        if (previous && previous->ends_at != task->ends_at)
            add_slab_kernel(slots, slot, MARK_BETWEEN_JOBS, previous->first_copy, task->first_copy);
        if (leftovers_restore(task, slots->context, slots->graph_cache, slot->stream, &task->error))
            task_enqueue(task, slots->context, slots->graph_cache, slot->stream, &task->error);
        if (task->error && task->error->code == STATUS_BUSY)
            task->outcome = REPORT_NO_MEMORY;
        previous = task;
    }
    batch_close(slots, slot);
}

/* ---- Ending --------------------------------------------------------------------------------- */

static void read_verdicts(const StreamSlot *slot, Task *task)
{
    for (uint32_t i = 0; i < task->record->buffer_count && !task->error; i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];
        uint64_t value;

        if (buffer->kind != BUFFER_VERDICT)
            continue;
        memcpy(&value, slot->host_slab + task->slab_offset + task->bindings[i].place.offset,
               sizeof value);
        if (value != 0)
            fail(&task->error, buffer->status, "%s: %" PRIu64, record_label(task->record, buffer),
                 value);
    }
}

/* Returns whether it has started any copy. */
static bool deliver(StreamSlots *slots, StreamSlot *slot, const Task *task)
{
    task_set_progress(slots, task, PROGRESS_WRITING);
    /* That must be in memory before any output is, whenever this process is killed. */
    atomic_signal_fence(memory_order_seq_cst);
    transfers_pass_on(slot, task);
    if (slot->downloads_late)
        transfers_download(slots->context, slot, task);
    return (task->layout.fenced && fencing_copy_out(slots, slot, task)) || slot->downloads_late;
}

/* For a task whose kernels are done, and whose guards have been checked. */
static void conclude(StreamSlots *slots, StreamSlot *slot, Task *task)
{
    bool copying = slot->has_downloads && !slot->downloads_late;

    if (task->layout.fenced)
        fencing_judge(slot, task);
    if (task->outcome == REPORT_ENDED)
        read_verdicts(slot, task);
    if (task->outcome == REPORT_ENDED && !task->error && !(task->command->flags & JOB_LOCATE) &&
        deliver(slots, slot, task)) {
        record_event(slots->context, slot);
        copying = true;
    }
    if (copying)
        slot->state = STREAM_SLOT_DOWNLOADING;
    task->over = !copying;
}

/* The tasks that are found done together share the time since the last were, by their estimates. */
static void share_time(StreamSlot *slot, uint64_t mark, int64_t elapsed_ns)
{
    int64_t span_ns = MAX(elapsed_ns - slot->accounted_ns, 0), estimate_ns = 0;
    Task *task;

    list_for_each(task, &slot->tasks)
        estimate_ns += task->ends_at <= mark ? task->command->estimate_ns : 0;
    list_for_each(task, &slot->tasks) {
        /* Transfers are counted by their size. */
        if (task->ends_at <= mark && task->record->step_count > 0)
            task->gpu_ns = (int64_t)((double)span_ns * (double)task->command->estimate_ns /
                                     (double)MAX(estimate_ns, 1));
    }
    slot->accounted_ns += span_ns;
}

static void ask_driver(Context *context, StreamSlot *slot, int64_t now_ns)
{
    if (now_ns - slot->queried_ns < QUERY_INTERVAL_NS || context_is_dead(context))
        return;
    slot->queried_ns = now_ns;

    CUresult result = cu.StreamQuery(slot->stream);
    if (result != CUDA_ERROR_NOT_READY && context_require(context, result, "cuStreamQuery") &&
        mark_count(slot->mark) != slot->last_mark)
        context_die(context, DEATH_STRAY,
                    g_error_new(GPUQD_ERROR, STATUS_BUSY, "a batch ended without its mark"));
}

static bool poll_downloads(Context *context, StreamSlot *slot)
{
    CUresult result = context_is_dead(context) ? CUDA_ERROR_NOT_READY : cu.EventQuery(slot->event);
    Task *task = list_first(&slot->tasks);

    task->over = result != CUDA_ERROR_NOT_READY && context_require(context, result, "cuEventQuery");
    return task->over;
}

bool batch_poll(StreamSlots *slots, StreamSlot *slot, int64_t now_ns)
{
    const Task *first = list_first(&slot->tasks);
    uint64_t mark = mark_count(slot->mark), checked = 0;
    Task *task;

    if (slot->state == STREAM_SLOT_DOWNLOADING)
        return poll_downloads(slots->context, slot);
    if (mark < first->ends_at || mark > slot->last_mark) {
        ask_driver(slots->context, slot, now_ns);
        return false;
    }
    if (context_is_dead(slots->context) && (slot->has_downloads || first->layout.fenced))
        return false;

    share_time(slot, mark, (int64_t)slot->mark->elapsed_ns);
    list_for_each(task, &slot->tasks) {
        if (task->ends_at > mark)
            break;
        /* Dying has its residents rolled back, and its jobs repeated on trial. */
        if (task->ends_at != checked && guards_check(slot, task->ends_at) && slot->saves) {
            context_die(slots->context, DEATH_STRAY,
                        g_error_new(GPUQD_ERROR, STATUS_BUSY, "a kernel wrote out of bounds"));
            return false;
        }
        checked = task->ends_at;
        conclude(slots, slot, task);
    }
    return first->over;
}

void batch_clear(StreamSlots *slots, StreamSlot *slot, int64_t now_ns)
{
    StreamSlot *later;
    Task *task;

    g_queue_unlink(&slots->busy, &slot->link);
    list_for_each(later, &slots->busy) {
        if (later->after & slot_bit(slot))
            later->unblocked_ns = now_ns;
        later->after &= ~slot_bit(slot);
    }
    while ((task = list_pop(&slot->reported))) {
        /* Memory that is freed on a busy stream would make its next user wait for that stream. */
        if (task->pool_memory)
            context_require(slots->context,
                            pool_free(&slots->context->pool, task->pool_memory,
                                      task->layout.pool_bytes, stream_slots_idle_stream(slots)),
                            "cannot free a job's buffers");
        if (task->layout.fenced)
            fencing_release(slots, task);
        claims_release(&task->claims, slot_bit(slot));
        leftovers_release(task, slots->context, slots->graph_cache);
        task_free(task);
    }
    guards_reset(slot);
    graph_cache_release(slots->graph_cache, slot->graphs);
    slot->state = STREAM_SLOT_FREE;
}
