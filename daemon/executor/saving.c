#include "daemon/executor/saving.h"

static SaveTable *table_of(const StreamSlots *slots, const StreamSlot *slot)
{
    return &slots->tracking->save_tables[slot->index];
}

static bool needs_saving(const SaveTable *table, const RecordBuffer *buffer)
{
    if (buffer->kind != BUFFER_RESIDENT || buffer->access == ACCESS_READ)
        return false;
    for (uint32_t i = 0; i < table->count; i++) {
        if (table->saves[i].resident == buffer->resident)
            return false;
    }
    return true;
}

bool saving_has_room(const StreamSlots *slots, const StreamSlot *slot, const Task *task)
{
    const SaveTable *table = table_of(slots, slot);
    uint64_t size_bytes = slot->saved_bytes;
    uint32_t count = table->count;

    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];

        if (needs_saving(table, buffer)) {
            size_bytes += round_up(buffer->size_bytes, 16);
            count++;
        }
    }
    return size_bytes <= SAVE_AREA_BYTES && count <= SAVE_MAX_COUNT;
}

/* Finds the next bytes of the batch's save areas. Returns false if they cannot be pinned. */
static bool find_room(StreamSlots *slots, StreamSlot *slot, uint64_t size_bytes, char **host,
                      CUdeviceptr *on_gpu)
{
    bool is_small = slot->saved_bytes + size_bytes <= SMALL_SAVE_AREA_BYTES;
    char *area = is_small ? slots->tracking->small_save_areas[slot->index]
                          : slots->tracking->save_areas[slot->index];

    if (!is_small && !slot->save_area_on_gpu)
        slot->save_area_on_gpu = mapping_pin(slots->context, area, SAVE_AREA_BYTES);

    CUdeviceptr area_on_gpu = is_small ? slot->small_save_area_on_gpu : slot->save_area_on_gpu;
    *host = area + slot->saved_bytes;
    *on_gpu = area_on_gpu + slot->saved_bytes;
    slot->saved_bytes += round_up(size_bytes, 16);
    return area_on_gpu != 0;
}

void saving_add(StreamSlots *slots, StreamSlot *slot, const Task *task)
{
    SaveTable *table = table_of(slots, slot);

    if (!slot->saves)
        slots->tracking->marks[slot->index].saves_are_spoiled = 0;
    slot->saves = true;
    for (uint32_t i = 0; slots->marks_are_shared && i < task->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];
        CUdeviceptr on_gpu;
        char *host;

        if (!needs_saving(table, buffer) ||
            !find_room(slots, slot, buffer->size_bytes, &host, &on_gpu))
            continue;

        CUdeviceptr spoiled = slot->mark_on_gpu + offsetof(Mark, saves_are_spoiled);
        slot->header->saves[table->count] =
            (SaveCopy){.source = task->bindings[i].chunk_address,
                       .destination = on_gpu,
                       .size_bytes = buffer->size_bytes,
                       .spoiled = buffer->access == ACCESS_REPLACE ? 0 : spoiled,
                       .seed = RESIDENT_GUARD_SEED(buffer->resident)};
        table->saves[table->count].resident = buffer->resident;
        table->saves[table->count++].offset = host - (char *)slots->tracking;
    }
}

void saving_launch(StreamSlots *slots, StreamSlot *slot)
{
    static const uint32_t SIZE = sizeof(CUdeviceptr);
    uint32_t count = table_of(slots, slot)->count;
    uint64_t largest_bytes = 1;

    for (uint32_t i = 0; i < count; i++)
        largest_bytes = MAX(largest_bytes, slot->header->saves[i].size_bytes);
    if (count > 0)
        graph_cache_add(
            slots->graph_cache,
            &(KernelLaunch){.function = slots->context->slab_save,
                            .grid = {count, (largest_bytes - 1) / SLAB_PIECE_BYTES + 1, 1},
                            .block = {SLAB_THREADS, 1, 1},
                            .argument_count = 1,
                            .argument_sizes = &SIZE,
                            .arguments = (char *)&slot->header_on_gpu});
}

static void roll_back(Context *context, StreamSlot *slot, const Task *task,
                      const Rollback *rollback)
{
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];
        const Binding *binding = &task->bindings[i];

        if (buffer->kind != BUFFER_RESIDENT || buffer->resident != rollback->resident)
            continue;
        /* What is undone may have been a write out of bounds. */
        slot->header->copies[binding->copy].flags |= COPY_PAINT;
        if (buffer->size_bytes > 0)
            context_require(context,
                            cu.MemcpyHtoDAsync(binding->chunk_address, rollback + 1,
                                               buffer->size_bytes, slot->stream),
                            "cuMemcpyHtoDAsync");
        return;
    }
}

void saving_roll_back(StreamSlots *slots, StreamSlot *slot, const Task *task)
{
    for (guint i = 0; task->rollbacks && i < task->rollbacks->len; i++)
        roll_back(slots->context, slot, task, g_bytes_get_data(task->rollbacks->pdata[i], NULL));
}
