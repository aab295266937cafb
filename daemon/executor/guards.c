#include "daemon/executor/guards.h"

#include "daemon/error.h"
#include "daemon/list.h"

static Parcel *parcel_at(Lane *lane, uint32_t index)
{
    return index < SLAB_INLINE_PARCELS ? &lane->argument.parcels[index]
                                       : &lane->header->parcels[index];
}

/* A resident's guards are painted when it is made and then only checked, so that a write that ran
 * into it from a neighbour is still found by its next user, even under another executor. */
Parcel *guards_add(Lane *lane, Task *task, uint32_t index)
{
    const RecordBuffer *buffer = &record_buffers(task->record)[index];
    Binding *binding = &task->bindings[index];
    bool resident = buffer->kind == BUFFER_RESIDENT;
    uint32_t count = lane->argument.parcel_count;

    binding->parcel = resident ? 0 : count;
    while (binding->parcel < count && parcel_at(lane, binding->parcel)->address != binding->address)
        binding->parcel++;

    Parcel *parcel = parcel_at(lane, binding->parcel);
    if (binding->parcel == count) {
        *parcel = (Parcel){.address = binding->address,
                           .size_bytes = buffer->size_bytes,
                           .seed = (uint32_t)(resident ? ~buffer->resident : count) * GUARD_BYTES};
        lane->argument.parcel_count++;
    }
    if (!resident || buffer->access == ACCESS_REPLACE)
        parcel->flags |= PARCEL_PAINT;
    return parcel;
}

static void set_error(Task *task, uint32_t index, const Breaches *breaches)
{
    g_autofree char *buffer = task_describe_buffer(task, index);

    g_clear_error(&task->error);
    if (breaches->earlier)
        fail(&task->error, STATUS_INTERRUPTED,
             "the resident that is %s was damaged by an earlier kernel's stray write; upload all "
             "of it to mend it",
             buffer);
    else
        fail(&task->error, STATUS_FAULT, "the kernel wrote out of bounds, %s of %s",
             breaches->after ? "past the end" : "before the start", buffer);
}

/* Returns whether any guard of the task's was overwritten during the batch. */
static bool check_task(const Lane *lane, Task *task)
{
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        const Breaches *breaches = &lane->header->breaches[task->bindings[i].parcel];

        if (breaches->earlier || breaches->before || breaches->after)
            set_error(task, i, breaches);
        if (!breaches->earlier && (breaches->before || breaches->after))
            return true;
    }
    return false;
}

void guards_check(Lane *lane)
{
    bool overwritten = false;
    Task *task;

    if (!lane->header->any_breach)
        return;
    list_for_each(task, &lane->tasks)
        overwritten |= check_task(lane, task);
    list_for_each(task, &lane->tasks)
        task->outcome = overwritten ? REPORT_GUARD : task->outcome;
    lane->header->any_breach = 0;
    memset(lane->header->breaches, 0, sizeof lane->header->breaches);
}
