#include "daemon/executor/layout.h"

/* Past this, two more driver calls cost less than passing the bytes through the processor. */
#define SLAB_MAX_BUFFER_BYTES (128 << 10)
#define VERDICT_BYTES (2 * GUARD_BYTES)

_Static_assert(GUARD_BYTES + RECORD_MAX_BUFFERS * VERDICT_BYTES <= SLAB_BYTES &&
                   RECORD_MAX_BUFFERS <= SLAB_MAX_GUARDED,
               "any one job fits a slab");

void layout_begin(Layout *layout, const Record *record)
{
    *layout = (Layout){0};
    for (uint32_t i = 0; i < record->buffer_count; i++)
        layout->verdicts_to_go += record_buffers(record)[i].kind == BUFFER_VERDICT;
}

Place layout_add(Layout *layout, const RecordBuffer *buffer)
{
    /* In the slab, the guard after one buffer is the guard before the next. */
    uint64_t slab_bytes = buffer->size_bytes + guard_after_bytes(buffer->size_bytes);
    Place place = {HOME_RESIDENT, 0};

    layout->verdicts_to_go -= buffer->kind == BUFFER_VERDICT;
    if (buffer->kind != BUFFER_RESIDENT && buffer->size_bytes <= SLAB_MAX_BUFFER_BYTES &&
        GUARD_BYTES + layout->slab_bytes + slab_bytes + layout->verdicts_to_go * VERDICT_BYTES <=
            SLAB_BYTES) {
        place = (Place){HOME_SLAB, layout->slab_bytes};
        layout->slab_bytes += slab_bytes;
        return place;
    }
    if (buffer->kind != BUFFER_RESIDENT) {
        place = (Place){HOME_POOL, layout->pool_bytes + GUARD_BYTES};
        layout->pool_bytes += layout_guarded_bytes(buffer->size_bytes);
    }
    layout->guarded_count++;
    layout->dma_bytes += buffer->source.size_bytes + buffer->destination.size_bytes;
    return place;
}
