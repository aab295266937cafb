/* Where a job's buffers go. The queue needs the totals, and the executor the places. It has no
 * state, and any thread calls it. */
#pragma once

#include "daemon/ipc/slab.h"
#include "protocol/record.h"

/* A resident of up to this size, with its guards, may share its chunk with others. */
#define SHARED_RESIDENT_MAX_BYTES (UINT64_C(4) << 20)

typedef enum {
    HOME_SLAB, /* small: gathered with its batch */
    HOME_POOL, /* large: in the job's one allocation, and copied by DMA */
    HOME_RESIDENT,
    HOME_FENCE, /* in a mapping of its own; a resident is copied there and back */
} Home;

typedef struct {
    Home home;
    uint64_t offset; /* of the first byte, in the job's part of the slab or in its allocation */
} Place;

typedef struct {
    const Record *record;
    bool fenced;
    uint32_t count; /* of the buffers that have been added */
    uint64_t slab_bytes;
    uint64_t pool_bytes;
    uint64_t fenced_bytes; /* without the slack around them */
    uint64_t dma_bytes;
    uint32_t verdicts_to_go; /* these must be in the slab, so room is kept for them */
} Layout;

void layout_begin(Layout *layout, const Record *record, bool fenced);
/* Call it for each of the record's buffers, in order. */
Place layout_add(Layout *layout, const RecordBuffer *buffer);

/* What the buffers of an ordinary job with a few of them may add up to, in that much memory. */
uint64_t layout_room_bytes(uint64_t device_bytes);

/* Whether the job, if it is fenced, works on a copy of the resident. */
bool layout_fences_resident(const Record *record, uint64_t resident);
/* The least that a fenced buffer has on each side of it, when it is in the middle of its fence. */
uint64_t layout_slack_bytes(const Record *record, const RecordBuffer *buffer);

/* Which of a job's steps name a buffer, or the same resident. */
enum {
    ROLE_RUN = 1 << 0,      /* its own */
    ROLE_PREPARED = 1 << 1, /* the referee's, before those */
    ROLE_JUDGED = 1 << 2,   /* the referee's, after them */
};
typedef uint8_t Role;

/* Fills in one for each buffer. */
void layout_roles(const Record *record, Role *roles);

static inline bool role_is_referees(Role role)
{
    return role != 0 && !(role & ROLE_RUN);
}

/* It starts empty, and someone looks at what the job leaves in it. */
bool layout_is_output(const RecordBuffer *buffer, Role role);
/* The room for a copy of the buffer, if checking or timing the job needs one; and for all such. */
uint64_t layout_copy_bytes(const Record *record, const RecordBuffer *buffer, Role role);
uint64_t layout_copies_bytes(const Record *record);

/* A transfer to or from a spilled resident is an empty buffer whose source goes straight to its
 * destination. No client's record can have one. */
static inline bool layout_is_host_copy(const RecordBuffer *buffer)
{
    return buffer->source.size_bytes > buffer->size_bytes;
}

/* What a buffer takes up, with a guard on each side. */
static inline uint64_t layout_guarded_bytes(uint64_t size_bytes)
{
    return GUARD_BYTES + size_bytes + GUARD_AFTER_BYTES(size_bytes);
}

/* The device memory behind a heap that has room for a block of `size_bytes`. The driver keeps part
 * of a heap for small blocks and for its own accounts. It also gives a large block only in whole
 * units, of 1.22 MiB times the greatest power of 24 that the heap has room for: so a heap of 55 MiB
 * has no block above 29.3 MiB. */
static inline uint64_t layout_heap_bytes(uint64_t size_bytes)
{
    uint64_t roomy_bytes = size_bytes + size_bytes / 2, unit_bytes = 1279000;

    while (24 * unit_bytes <= roomy_bytes)
        unit_bytes *= 24;

    uint64_t whole_bytes = (size_bytes + unit_bytes - 1) / unit_bytes * unit_bytes;
    whole_bytes += whole_bytes / 16;
    return (roomy_bytes > whole_bytes ? roomy_bytes : whole_bytes) + RECORD_HEAP_UNIT_BYTES;
}
