#include "daemon/executor/transfers.h"

#include "daemon/executor/guards.h"

/* Up to this, the slab's kernels move a buffer sooner than the copy engines start and hand over. */
#define KERNEL_COPY_MAX_BYTES (2 << 20)

static void pin(StreamSlots *slots, const Task *task, Attachment *region)
{
    task_set_progress(slots, task, PROGRESS_PREPARING);
    attachment_pin(region, slots->context);
}

static CUdeviceptr reach(StreamSlots *slots, const Task *task, Attachment *region,
                         const Transfer *transfer)
{
    if (attachment_earns_pin(region, transfer))
        pin(slots, task, region);
    return attachment_reach(region, transfer);
}

/* Says where the slab's kernels are to find a small buffer's bytes, and where to leave them. */
static void route_small(StreamSlots *slots, StreamSlot *slot, Task *task, uint32_t index)
{
    const RecordBuffer *buffer = &record_buffers(task->record)[index];
    Binding *binding = &task->bindings[index];
    size_t offset = task->slab_offset + binding->place.offset;
    CUdeviceptr source = 0, destination = 0;

    binding->address = slot->slab + offset;
    if (binding->source)
        source = reach(slots, task, binding->source, &buffer->source);
    if (binding->source && !source) {
        memcpy(slot->host_slab + offset, binding->source->host + buffer->source.region_offset,
               buffer->size_bytes);
        source = slot->host_slab_on_gpu + offset;
    }
    if (binding->destination && !(task->command->flags & JOB_IN_PLACE))
        destination = reach(slots, task, binding->destination, &buffer->destination);
    binding->by_way_of_slab =
        !destination && (binding->destination || buffer->kind == BUFFER_VERDICT);

    CopyDescriptor *copy = guards_add(slot, task, index);
    copy->flags |= COPY_FILL;
    copy->source = source;
    copy->destination = binding->by_way_of_slab ? slot->host_slab_on_gpu + offset : destination;
}

/* The GPU has no part in it: transfers_pass_on() moves the bytes. */
static void route_on_host(StreamSlot *slot, Task *task, uint32_t index)
{
    Binding *binding = &task->bindings[index];

    binding->address = slot->slab + task->slab_offset + binding->place.offset;
    guards_add(slot, task, index);
}

/* For a buffer in the job's own allocation. Returns false if the copy engines must move it. */
static bool route_by_kernels(StreamSlot *slot, Task *task, uint32_t index, bool must_succeed_first)
{
    const RecordBuffer *buffer = &record_buffers(task->record)[index];
    Binding *binding = &task->bindings[index];
    CUdeviceptr source = 0, destination = 0;

    if (binding->source)
        source = attachment_reach(binding->source, &buffer->source);
    if (binding->destination && !must_succeed_first)
        destination = attachment_reach(binding->destination, &buffer->destination);
    if (buffer->size_bytes > KERNEL_COPY_MAX_BYTES || (binding->source && !source) ||
        (binding->destination && !destination))
        return false;

    CopyDescriptor *copy = guards_add(slot, task, index);
    copy->flags |= COPY_FILL;
    copy->source = source;
    copy->destination = destination;
    return true;
}

static void route_large(StreamSlots *slots, StreamSlot *slot, Task *task, uint32_t index,
                        bool must_succeed_first)
{
    Binding *binding = &task->bindings[index];

    if (binding->source)
        pin(slots, task, binding->source);
    if (binding->destination)
        pin(slots, task, binding->destination);
    if (binding->place.home == HOME_POOL) {
        binding->address = task->pool_memory + binding->place.offset;
        if (route_by_kernels(slot, task, index, must_succeed_first))
            return;
    }

    binding->by_copy_engines = true;
    if (binding->destination) {
        slot->has_downloads = true;
        /* A copy to pageable memory would keep this thread until the kernels were done. */
        slot->downloads_late |= must_succeed_first || !binding->destination->pinned;
    }
    binding->copy = NO_COPY;
    if (binding->place.home != HOME_FENCE)
        guards_add(slot, task, index);
    else if (binding->chunk)
        guards_add(slot, task, index)->flags |= COPY_HIDDEN;
}

void transfers_route(StreamSlots *slots, StreamSlot *slot, Task *task)
{
    bool must_succeed_first = task->command->flags & (JOB_IN_PLACE | JOB_FENCED);

    for (uint32_t i = 0; i < task->record->buffer_count; i++)
        must_succeed_first |= record_buffers(task->record)[i].kind == BUFFER_VERDICT;
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        if (layout_is_host_copy(&record_buffers(task->record)[i]))
            route_on_host(slot, task, i);
        else if (task->bindings[i].place.home == HOME_SLAB)
            route_small(slots, slot, task, i);
        else
            route_large(slots, slot, task, i, must_succeed_first);
    }
}

/* Zeros would count as values that the kernel had been given. */
static bool starts_as_zeros(const Task *task, uint32_t index)
{
    if (record_sanitizer(task->record) == SANITIZER_INITCHECK)
        return false;
    return !task->bindings[index].chunk || (task->command->flags & JOB_CLEAR);
}

bool transfers_upload_in_place(const Task *task)
{
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        const Binding *binding = &task->bindings[i];

        if (binding->place.home == HOME_RESIDENT && (binding->source || starts_as_zeros(task, i)))
            return true;
    }
    return false;
}

void transfers_upload(Context *context, const StreamSlot *slot, const Task *task, bool in_place)
{
    for (uint32_t i = 0; i < task->record->buffer_count && !context_is_dead(context); i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];
        const Binding *binding = &task->bindings[i];
        const Transfer *source = &buffer->source;

        if (!binding->by_copy_engines || buffer->size_bytes == 0 ||
            (binding->place.home == HOME_RESIDENT) != in_place)
            continue;
        if (binding->source)
            context_require(context,
                            cu.MemcpyHtoDAsync(binding->address + source->buffer_offset,
                                               binding->source->host + source->region_offset,
                                               source->size_bytes, slot->stream),
                            "cuMemcpyHtoDAsync");
        else if (starts_as_zeros(task, i))
            context_require(context,
                            cu.MemsetD8Async(binding->address, 0, buffer->size_bytes, slot->stream),
                            "cuMemsetD8Async");
    }
}

void transfers_download(Context *context, const StreamSlot *slot, const Task *task)
{
    for (uint32_t i = 0; i < task->record->buffer_count && !context_is_dead(context); i++) {
        const Transfer *destination = &record_buffers(task->record)[i].destination;
        const Binding *binding = &task->bindings[i];

        if (binding->destination && binding->by_copy_engines)
            context_require(
                context,
                cu.MemcpyDtoHAsync(binding->destination->host + destination->region_offset,
                                   binding->address + destination->buffer_offset,
                                   destination->size_bytes, slot->stream),
                "cuMemcpyDtoHAsync");
    }
}

void transfers_pass_on(const StreamSlot *slot, const Task *task)
{
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];
        const Transfer *destination = &buffer->destination;
        const Binding *binding = &task->bindings[i];

        if (layout_is_host_copy(buffer))
            memcpy(binding->destination->host + destination->region_offset,
                   binding->source->host + buffer->source.region_offset, destination->size_bytes);
        else if (binding->destination && binding->by_way_of_slab)
            memcpy(binding->destination->host + destination->region_offset,
                   slot->host_slab + task->slab_offset + binding->place.offset,
                   destination->size_bytes);
    }
}
