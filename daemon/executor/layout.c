#include "daemon/executor/layout.h"

/* Past this, the copy engines are worth their driver calls. */
#define SLAB_MAX_BUFFER_BYTES (128 << 10)
#define VERDICT_BYTES (3 * GUARD_BYTES)

_Static_assert(RECORD_MAX_BUFFERS *VERDICT_BYTES <= SLAB_BYTES &&
                   RECORD_MAX_BUFFERS <= SLAB_MAX_PARCELS,
               "any one job fits a slab");

void layout_begin(Layout *layout, const Record *record)
{
    *layout = (Layout){0};
    for (uint32_t i = 0; i < record->buffer_count; i++)
        layout->verdicts_to_go += record_buffers(record)[i].kind == BUFFER_VERDICT;
}

Place layout_add(Layout *layout, const RecordBuffer *buffer)
{
    uint64_t guarded_bytes = layout_guarded_bytes(buffer->size_bytes);

    layout->verdicts_to_go -= buffer->kind == BUFFER_VERDICT;
    if (buffer->kind != BUFFER_RESIDENT && buffer->size_bytes <= SLAB_MAX_BUFFER_BYTES &&
        layout->slab_bytes + guarded_bytes + layout->verdicts_to_go * VERDICT_BYTES <= SLAB_BYTES) {
        layout->slab_bytes += guarded_bytes;
        return (Place){HOME_SLAB, layout->slab_bytes - guarded_bytes + GUARD_BYTES};
    }
    layout->dma_bytes += buffer->source.size_bytes + buffer->destination.size_bytes;
    if (buffer->kind == BUFFER_RESIDENT)
        return (Place){HOME_RESIDENT, 0};
    layout->pool_bytes += guarded_bytes;
    return (Place){HOME_POOL, layout->pool_bytes - guarded_bytes + GUARD_BYTES};
}
