#include "daemon/executor/guards.h"

#include "daemon/error.h"
#include "daemon/list.h"

/* Small enough to stay in the processor's cache. It is an odd multiple of GUARD_BYTES, so that
 * buffers whose sizes are powers of two do not get the same pattern. */
#define PERIOD_BYTES (31 * GUARD_BYTES)

static const char *pattern_at(size_t offset)
{
    static char pattern[PERIOD_BYTES + 4096];
    static gsize made;

    if (g_once_init_enter(&made)) {
        for (size_t i = 0; i < sizeof pattern; i++)
            pattern[i] = (char)guard_byte(i);
        g_once_init_leave(&made, 1);
    }
    return pattern + offset % PERIOD_BYTES;
}

void guards_paint(char *slab, size_t offset, size_t size_bytes)
{
    memcpy(slab + offset, pattern_at(offset), size_bytes);
}

static bool is_broken(const char *slab, size_t offset, size_t size_bytes)
{
    return memcmp(slab + offset, pattern_at(offset), size_bytes) != 0;
}

/* A resident's guards are painted when it is made and then only checked, so that a write that ran
 * into it from a neighbour is still found by its next user, even under another executor. */
static uint32_t add_guarded(Lane *lane, const Task *task, uint32_t index)
{
    const RecordBuffer *buffer = &record_buffers(task->record)[index];
    const Binding *binding = &task->bindings[index];
    bool resident = buffer->kind == BUFFER_RESIDENT;
    uint64_t offset =
        resident ? command_placements(task->command)[index].offset : binding->place.offset;
    uint32_t entry = resident ? 0 : lane->argument.guarded_count;

    while (entry < lane->argument.guarded_count &&
           lane->header->guarded[entry].address != binding->address)
        entry++;
    if (entry == lane->argument.guarded_count)
        lane->header->guarded[lane->argument.guarded_count++] =
            (Guarded){.address = binding->address,
                      .size_bytes = buffer->size_bytes,
                      .seed = (uint32_t)(offset + (resident ? buffer->resident << 12 : 0))};
    if (!resident || buffer->access == ACCESS_REPLACE)
        lane->header->guarded[entry].paint = 1;
    return entry;
}

void guards_set(Lane *lane, Task *task)
{
    if (task->slab_offset == GUARD_BYTES)
        guards_paint(lane->slab, 0, GUARD_BYTES);
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        uint64_t size_bytes = record_buffers(task->record)[i].size_bytes;
        Binding *binding = &task->bindings[i];

        if (binding->place.home == HOME_SLAB)
            guards_paint(lane->slab, task->slab_offset + binding->place.offset + size_bytes,
                         guard_after_bytes(size_bytes));
        else
            binding->guarded = add_guarded(lane, task, i);
    }
}

typedef enum {
    BREACH_NONE,
    BREACH_EARLIER,
    BREACH_BEFORE,
    BREACH_AFTER,
} Breach;

static Breach find_breach(const Lane *lane, const Task *task, uint32_t index)
{
    const Binding *binding = &task->bindings[index];
    uint64_t size_bytes = record_buffers(task->record)[index].size_bytes;

    if (binding->place.home != HOME_SLAB) {
        const Guarded *entry = &lane->header->guarded[binding->guarded];

        if (entry->broken_earlier)
            return BREACH_EARLIER;
        return entry->broken_after    ? BREACH_AFTER
               : entry->broken_before ? BREACH_BEFORE
                                      : BREACH_NONE;
    }

    size_t offset = task->slab_offset + binding->place.offset;
    if (is_broken(lane->slab, offset + size_bytes, guard_after_bytes(size_bytes)))
        return BREACH_AFTER;
    return offset == GUARD_BYTES && is_broken(lane->slab, 0, GUARD_BYTES) ? BREACH_BEFORE
                                                                          : BREACH_NONE;
}

/* One guard lies between two buffers of a slab. If only its far end was touched, the write was
 * meant for the start of the second. */
static void blame_nearer_buffer(const Lane *lane, const Task *task, uint32_t *index, Breach *breach)
{
    const Binding *binding = &task->bindings[*index];
    size_t end =
        task->slab_offset + binding->place.offset + record_buffers(task->record)[*index].size_bytes;

    if (*breach != BREACH_AFTER || binding->place.home != HOME_SLAB ||
        is_broken(lane->slab, end, GUARD_BYTES / 2))
        return;
    for (uint32_t next = *index + 1; next < task->record->buffer_count; next++) {
        if (task->bindings[next].place.home == HOME_SLAB) {
            *index = next;
            *breach = BREACH_BEFORE;
            return;
        }
    }
}

static void set_error(Task *task, uint32_t index, Breach breach)
{
    g_autofree char *buffer = task_describe_buffer(task, index);

    g_clear_error(&task->error);
    if (breach == BREACH_EARLIER)
        fail(&task->error, STATUS_INTERRUPTED,
             "the resident that is %s was damaged by an earlier kernel's stray write; upload all "
             "of it to mend it",
             buffer);
    else
        fail(&task->error, STATUS_FAULT, "the kernel wrote out of bounds, %s of %s",
             breach == BREACH_AFTER ? "past the end" : "before the start", buffer);
}

void guards_check(Lane *lane)
{
    bool overwritten = false;
    Task *task;

    list_for_each(task, &lane->tasks) {
        for (uint32_t i = 0; i < task->record->buffer_count; i++) {
            Breach breach = find_breach(lane, task, i);

            if (breach == BREACH_NONE)
                continue;
            blame_nearer_buffer(lane, task, &i, &breach);
            set_error(task, i, breach);
            if (breach != BREACH_EARLIER) {
                overwritten = true;
                break;
            }
        }
    }
    if (overwritten) {
        list_for_each(task, &lane->tasks)
            task->outcome = REPORT_GUARD;
    }
}
