#include "protocol/ring.h"

/* A message never wraps: this type says that the next one is at the start of the ring. */
#define TYPE_SKIP 0
#define COMPACT_BYTES (64 << 10)

static uint64_t footprint(uint64_t size_bytes)
{
    return (RING_HEADER_BYTES + size_bytes + RING_ALIGN - 1) & -(uint64_t)RING_ALIGN;
}

/* The type and size are one word, so that the consumer reads them exactly once. */
static _Atomic uint64_t *header_at(const Ring *ring, uint64_t position)
{
    return (_Atomic uint64_t *)(ring->data + (position & (ring->capacity - 1)));
}

static bool take_flag(_Atomic uint32_t *flag)
{
    return atomic_load(flag) && atomic_exchange(flag, 0);
}

void ring_init(Ring *ring, RingShared *shared, void *data, size_t capacity)
{
    *ring = (Ring){.shared = shared, .data = data, .capacity = capacity, .compact = true};
}

static bool has_room(Ring *ring, uint64_t size_bytes)
{
    if (ring->position + size_bytes - ring->peer > ring->capacity)
        ring->peer = atomic_load(&ring->shared->tail);
    return ring->peer <= ring->position &&
           ring->position + size_bytes - ring->peer <= ring->capacity;
}

static bool should_restart(Ring *ring, uint64_t offset, uint64_t needed)
{
    if (offset + needed > ring->capacity)
        return true;
    if (!ring->compact || offset < COMPACT_BYTES)
        return false;
    ring->peer = atomic_load(&ring->shared->tail);
    return ring->peer <= ring->position && ring->position - ring->peer + needed <= offset / 4;
}

void *ring_reserve(Ring *ring, uint32_t type, size_t size_bytes)
{
    uint64_t needed = footprint(size_bytes);
    uint64_t offset = ring->position & (ring->capacity - 1);
    uint64_t skipped = should_restart(ring, offset, needed) ? ring->capacity - offset : 0;

    if (!has_room(ring, skipped + needed))
        return NULL;
    if (skipped > 0) {
        atomic_store_explicit(header_at(ring, ring->position), TYPE_SKIP, memory_order_relaxed);
        ring->position += skipped;
    }

    _Atomic uint64_t *header = header_at(ring, ring->position);
    atomic_store_explicit(header, (uint64_t)size_bytes << 32 | type, memory_order_relaxed);
    ring->position += needed;
    return (char *)header + RING_HEADER_BYTES;
}

bool ring_publish(Ring *ring)
{
    atomic_store(&ring->shared->head, ring->position);
    return take_flag(&ring->shared->consumer_asleep);
}

void ring_await_room(Ring *ring)
{
    atomic_store(&ring->shared->producer_asleep, 1);
}

RingRead ring_next(Ring *ring, RingMessage *message)
{
    for (;;) {
        if (ring->position == ring->peer)
            ring->peer = atomic_load(&ring->shared->head);
        if (ring->position == ring->peer)
            return RING_EMPTY;

        uint64_t available = ring->peer - ring->position;
        uint64_t to_end = ring->capacity - (ring->position & (ring->capacity - 1));
        _Atomic uint64_t *header = header_at(ring, ring->position);
        uint64_t word = atomic_load_explicit(header, memory_order_relaxed);
        *message = (RingMessage){(uint32_t)word, word >> 32, (char *)header + RING_HEADER_BYTES};

        bool skip = message->type == TYPE_SKIP;
        uint64_t taken = skip ? to_end : footprint(message->size_bytes);
        if (available > ring->capacity || taken > available || taken > to_end ||
            (skip && taken == ring->capacity))
            return RING_CORRUPT;
        ring->position += taken;
        if (!skip)
            return RING_MESSAGE;
    }
}

bool ring_release(Ring *ring)
{
    atomic_store(&ring->shared->tail, ring->position);
    return take_flag(&ring->shared->producer_asleep);
}

bool ring_await_message(Ring *ring)
{
    atomic_store(&ring->shared->consumer_asleep, 1);
    return atomic_load(&ring->shared->head) == ring->position;
}

void ring_stay_awake(Ring *ring)
{
    take_flag(&ring->shared->consumer_asleep);
}
