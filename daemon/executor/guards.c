#include "daemon/executor/guards.h"

#include "daemon/base/error.h"
#include "daemon/base/list.h"

/* A resident's guards are painted when it is made and then only checked, so that a write that ran
 * into it from a neighbour is still found by its next user, even under another executor. */
CopyDescriptor *guards_add(StreamSlot *slot, Task *task, uint32_t index)
{
    const RecordBuffer *buffer = &record_buffers(task->record)[index];
    Binding *binding = &task->bindings[index];
    bool resident = buffer->kind == BUFFER_RESIDENT;
    CopyDescriptor *copies = slot->header->copies;
    CUdeviceptr address = resident ? binding->chunk_address : binding->address;
    uint32_t count = slot->copy_count;

    /* Jobs that close together share a resident's descriptor. */
    binding->copy = resident ? task->first_copy : count;
    while (binding->copy < count && copies[binding->copy].address != address)
        binding->copy++;

    CopyDescriptor *copy = &copies[binding->copy];
    if (binding->copy == count) {
        *copy = (CopyDescriptor){.address = address,
                                 .size_bytes = buffer->size_bytes,
                                 .seed = resident ? RESIDENT_GUARD_SEED(buffer->resident)
                                                  : count * GUARD_BYTES};
        slot->copy_count++;
    }
    if (!resident || buffer->access == ACCESS_REPLACE)
        copy->flags |= COPY_PAINT;
    return copy;
}

static void set_error(Task *task, uint32_t index, const GuardResult *guards)
{
    g_autofree char *buffer = task_describe_buffer(task, index);

    g_clear_error(&task->error);
    task->found_stray |= guards->earlier;
    if (guards->earlier)
        fail(&task->error, STATUS_INTERRUPTED,
             "the resident that is %s was damaged by an earlier kernel's stray write; upload all "
             "of it to mend it",
             buffer);
    else
        fail(&task->error, STATUS_FAULT, "the kernel wrote out of bounds, %s of %s",
             guards->after ? "past the end" : "before the start", buffer);
}

/* Returns whether any guard of the task's was overwritten during the batch. */
static bool check_task(const StreamSlot *slot, Task *task)
{
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        if (task->bindings[i].copy == NO_COPY)
            continue;

        const GuardResult *guards = &slot->header->guards[task->bindings[i].copy];
        if (guards->earlier || guards->before || guards->after)
            set_error(task, i, guards);
        if (!guards->earlier && (guards->before || guards->after))
            return true;
    }
    return false;
}

bool guards_check(const StreamSlot *slot, uint64_t ends_at)
{
    bool overwritten = false;
    Task *task;

    if (!slot->header->any_guard_broken)
        return false;
    list_for_each(task, &slot->tasks) {
        if (task->ends_at == ends_at)
            overwritten |= check_task(slot, task);
    }
    list_for_each(task, &slot->tasks) {
        if (task->ends_at == ends_at && overwritten)
            task->outcome = REPORT_GUARD;
    }
    return overwritten;
}

void guards_reset(StreamSlot *slot)
{
    if (!slot->header->any_guard_broken)
        return;
    slot->header->any_guard_broken = 0;
    memset(slot->header->guards, 0, sizeof slot->header->guards);
}
