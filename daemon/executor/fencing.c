#include "daemon/executor/fencing.h"

#include "daemon/base/error.h"

#include <inttypes.h>

#define MAX_SLACK_BLOCKS 128

/* A fenced buffer's two sides are slacks 2 * index and 2 * index + 1. */
enum {
    SIDE_BEFORE,
    SIDE_AFTER,
    SIDE_COUNT
};

static const RecordBuffer *buffer_at(const Task *task, uint32_t index)
{
    return &record_buffers(task->record)[index];
}

static uint32_t watched_count(const Task *task)
{
    return MIN(task->record->buffer_count, FENCE_MAX_BUFFERS);
}

/* The first buffer that names the same memory. */
static uint32_t first_name(const Task *task, uint32_t index)
{
    for (uint32_t i = 0; task->bindings[index].chunk && i < index; i++) {
        if (task->bindings[i].chunk_address == task->bindings[index].chunk_address)
            return i;
    }
    return index;
}

bool fencing_prepare(StreamSlots *slots, Task *task, GError **error)
{
    CUresult result = CUDA_SUCCESS;

    for (uint32_t i = 0; i < task->record->buffer_count && result == CUDA_SUCCESS; i++) {
        const RecordBuffer *buffer = buffer_at(task, i);
        Binding *binding = &task->bindings[i];

        if (binding->place.home == HOME_FENCE && first_name(task, i) == i)
            result = fence_new(&slots->fences,
                               buffer->size_bytes + 2 * layout_slack_bytes(task->record, buffer),
                               &binding->fence);
    }
    if (result == CUDA_SUCCESS)
        fencing_place(task, FENCE_MIDDLE);
    return context_attempt(slots->context, result, STATUS_INTERRUPTED,
                           "cannot allocate the job's buffers", error);
}

void fencing_release(StreamSlots *slots, Task *task)
{
    for (uint32_t i = 0; i < watched_count(task); i++) {
        if (task->bindings[i].fence)
            fence_free(&slots->fences, g_steal_pointer(&task->bindings[i].fence));
    }
}

void fencing_place(Task *task, FencePosition position)
{
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        Binding *binding = &task->bindings[i];

        if (binding->place.home != HOME_FENCE || binding->stays)
            continue;
        binding->address = fence_position(task->bindings[first_name(task, i)].fence,
                                          buffer_at(task, i)->size_bytes, position);
        binding->slack_bytes = position == FENCE_MIDDLE ? GUARD_BYTES : 0;
    }
}

void fencing_move(StreamSlots *slots, Task *task)
{
    for (uint32_t i = 0; i < watched_count(task) && !context_is_dead(slots->context); i++) {
        if (task->bindings[i].fence && !task->bindings[i].stays)
            context_require(slots->context, fence_move(task->bindings[i].fence, slots->context),
                            "cannot move a buffer");
    }
}

/* ---- Residents ------------------------------------------------------------------------------ */

static void copy(Context *context, CUstream stream, CUdeviceptr to, CUdeviceptr from,
                 size_t size_bytes)
{
    if (size_bytes > 0 && !context_is_dead(context))
        context_require(context, cu.MemcpyDtoDAsync(to, from, size_bytes, stream),
                        "cuMemcpyDtoDAsync");
}

void fencing_copy_in(StreamSlots *slots, const StreamSlot *slot, const Task *task)
{
    for (uint32_t i = 0; i < watched_count(task); i++) {
        const Binding *binding = &task->bindings[i];

        if (binding->fence && binding->chunk)
            copy(slots->context, slot->stream, binding->address, binding->chunk_address,
                 buffer_at(task, i)->size_bytes);
    }
}

bool fencing_copy_out(StreamSlots *slots, const StreamSlot *slot, const Task *task)
{
    bool any = false;

    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        const Binding *binding = &task->bindings[i];

        if (binding->place.home != HOME_FENCE || buffer_at(task, i)->access < ACCESS_WRITE)
            continue;
        context_require(slots->context, attachment_show(binding->chunk, slots->context),
                        "cannot map resident memory");
        copy(slots->context, slot->stream, binding->chunk_address, binding->address,
             buffer_at(task, i)->size_bytes);
        any = true;
    }
    return any;
}

static bool is_used_in_place(const Task *task, const Attachment *chunk)
{
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        if (task->bindings[i].chunk == chunk && task->bindings[i].place.home == HOME_RESIDENT)
            return true;
    }
    return false;
}

void fencing_hide_others(StreamSlots *slots, const StreamSlot *slot, const Task *task)
{
    Context *context = slots->context;
    GHashTableIter iter;
    Attachment *chunk;

    if (context->kind == EXECUTOR_SHARED)
        return;
    g_hash_table_iter_init(&iter, slots->attachments);
    while (g_hash_table_iter_next(&iter, NULL, (void **)&chunk) && !context_is_dead(context)) {
        if (chunk->mapped && !is_used_in_place(task, chunk))
            context_require(context, cu.StreamSynchronize(slot->stream) ?: attachment_hide(chunk),
                            "cannot unmap resident memory");
    }
}

/* ---- Slack ---------------------------------------------------------------------------------- */

/* The simulator may stop every access that strays further than a guard's width by itself. */
static bool driver_checks_bounds(void)
{
    const SimViewSpec spec = {.address = MAPPING_PAGE_BYTES, .name = ""};
    uint64_t view = cu.SimViewCreate ? cu.SimViewCreate(&spec) : spec.address;

    if (cu.SimViewCreate)
        cu.SimViewDestroy(view);
    return view != spec.address;
}

static void find_slack(const Task *task, uint32_t index, uint64_t most_bytes, Slack *sides)
{
    const Binding *binding = &task->bindings[index];
    uint64_t size_bytes = buffer_at(task, index)->size_bytes;
    CUdeviceptr end = binding->address + size_bytes;

    sides[SIDE_BEFORE] = sides[SIDE_AFTER] = (Slack){0};
    if (binding->fence) {
        uint64_t before_bytes = MIN(binding->address - binding->fence->start, most_bytes);
        CUdeviceptr limit =
            MIN(binding->fence->start + binding->fence->size_bytes, round_up(end + most_bytes, 4));

        sides[SIDE_BEFORE] =
            (Slack){.address = binding->address - before_bytes, .size_bytes = before_bytes};
        sides[SIDE_AFTER] = (Slack){.address = end, .size_bytes = limit - end};
    } else if (binding->place.home == HOME_RESIDENT && first_name(task, index) == index) {
        /* It is too large to share its chunk, the rest of which lies beyond its guard. */
        CUdeviceptr start = end + GUARD_AFTER_BYTES(size_bytes);
        CUdeviceptr limit = binding->chunk->address + binding->chunk->spec.size_bytes;
        /* Readers on other executors paint it too, and have it at other addresses. */
        uint64_t bias = 4 * (uint64_t)RESIDENT_GUARD_SEED(buffer_at(task, index)->resident) -
                        binding->chunk->address;

        sides[SIDE_AFTER] =
            (Slack){.address = start, .size_bytes = MIN(limit - start, most_bytes), .bias = bias};
    }
}

static void tend(StreamSlots *slots, const StreamSlot *slot, const Task *task, uint32_t paint)
{
    uint32_t count = SIDE_COUNT * watched_count(task);
    uint64_t largest_bytes = 0;

    for (uint32_t i = 0; i < count; i++)
        largest_bytes = MAX(largest_bytes, slot->header->slacks[i].size_bytes);
    if (largest_bytes == 0 || context_is_dead(slots->context))
        return;

    unsigned blocks = MIN(largest_bytes / SLAB_PIECE_BYTES + 1, MAX_SLACK_BLOCKS);
    context_require(slots->context,
                    cu.LaunchKernel(slots->context->slab_slack, count, blocks, 1, SLAB_THREADS, 1,
                                    1, 0, slot->stream,
                                    (void *[]){(void *)&slot->header_on_gpu, &paint}, NULL),
                    "cuLaunchKernel");
}

void fencing_paint(StreamSlots *slots, StreamSlot *slot, const Task *task)
{
    uint64_t most_bytes = driver_checks_bounds() ? GUARD_BYTES : UINT32_MAX + UINT64_C(1);

    for (uint32_t i = 0; i < watched_count(task); i++)
        find_slack(task, i, most_bytes, &slot->header->slacks[(size_t)SIDE_COUNT * i]);
    tend(slots, slot, task, true);
}

void fencing_scan(StreamSlots *slots, const StreamSlot *slot, const Task *task)
{
    tend(slots, slot, task, false);
}

static void describe_strays(const Task *task, uint32_t index, const Slack *slack, GString *list)
{
    g_autofree char *buffer = task_describe_buffer(task, index);
    int64_t offset = (int64_t)(slack->address - task->bindings[index].address);
    g_autofree char *bytes = task_describe_bytes(
        slack->count, offset + (int64_t)~slack->first_inverted, offset + (int64_t)slack->last);

    g_string_append_printf(list, "%sthe kernel wrote out of bounds, %s of %s: %s",
                           list->len ? "; " : "", offset < 0 ? "before the start" : "past the end",
                           buffer, bytes);
}

bool fencing_judge(const StreamSlot *slot, Task *task)
{
    g_autoptr(GString) list = g_string_new(NULL);

    for (uint32_t i = 0; i < SIDE_COUNT * watched_count(task); i++) {
        if (slot->header->slacks[i].count > 0)
            describe_strays(task, i / SIDE_COUNT, &slot->header->slacks[i], list);
    }
    if (list->len == 0)
        return false;
    if (task->error && task->error->code == STATUS_CHECK_FAILED)
        g_string_append_printf(list, "; %s", task->error->message);
    g_clear_error(&task->error);
    task->outcome = REPORT_GUARD;
    return !fail(&task->error, STATUS_FAULT, "%s", list->str);
}
