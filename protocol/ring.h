/* A ring of variable-sized messages in shared memory, with one producer and one consumer. Neither
 * end trusts what the other has written, and each wakes the other only if that one asked. How it
 * wakes it is the caller's business. One thread at a time plays each end.
 *
 * The shared words are sequentially consistent, and order two things:
 *
 *   Bytes    ring_publish() stores `head` after the messages are written, and ring_next() loads it
 *            before they are read. ring_release() stores `tail` after they are read, and
 *            ring_reserve() loads it before they are overwritten.
 *   Sleep    An end that would sleep sets its flag and then loads the other's position. The other
 *            stores its position and then loads the flag. At least one sees what the other stored,
 *            so no wake-up is lost. Release and acquire would not do, since they let a load pass an
 *            earlier store. */
#pragma once

#include "protocol/spin.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RING_ALIGN 64
#define RING_HEADER_BYTES 8
#define RING_PREFETCH_BYTES 2048

/* Positions count bytes from the ring's creation and never wrap. Each word has two cache lines to
 * itself, since processors fetch lines in pairs. */
typedef struct {
    _Alignas(128) _Atomic uint64_t head;
    _Alignas(128) _Atomic uint64_t tail;
    _Alignas(128) _Atomic uint32_t consumer_asleep;
    _Alignas(128) _Atomic uint32_t producer_asleep;
} RingShared;

/* One end's private view, owned by whichever thread plays that end. */
typedef struct {
    RingShared *shared;
    char *data;
    uint64_t capacity; /* a power of two, and at least twice the largest message */
    uint64_t position; /* this end's; a multiple of RING_ALIGN, whatever the peer does */
    uint64_t peer;     /* the other end's, as last seen; it may be any number */
    /* The producer returns to the start as soon as that is free, so that a large ring keeps few
     * pages in use; the price is that it can be full while holding less than its capacity. */
    bool compact;
} Ring;

typedef struct {
    uint32_t type;
    uint32_t size_bytes;
    const void *data; /* 8-byte aligned, and in memory that the producer could still change */
} RingMessage;

typedef enum {
    RING_EMPTY,
    RING_MESSAGE,
    RING_CORRUPT,
} RingRead;

void ring_init(Ring *ring, RingShared *shared, void *data, size_t capacity);

/* Returns room for a message, or NULL if the ring is full. `type` is not 0. */
void *ring_reserve(Ring *ring, uint32_t type, size_t size_bytes);
/* Makes every reserved message visible. True if the consumer must be woken. */
bool ring_publish(Ring *ring);
/* Asks to be woken when there is room. Try ring_reserve() once more afterwards. */
void ring_await_room(Ring *ring);

/* A message stays valid until ring_release(). */
RingRead ring_next(Ring *ring, RingMessage *message);
/* Gives back the room of every message read. True if the producer must be woken. */
bool ring_release(Ring *ring);
/* Asks to be woken by the next message. False if one is already there. */
bool ring_await_message(Ring *ring);
void ring_stay_awake(Ring *ring);

/* A hint for a thread that spins. It is relaxed because ring_next() loads `head` again. */
static inline bool ring_has_news(const RingShared *shared, uint64_t position)
{
    return atomic_load_explicit(&shared->head, memory_order_relaxed) != position;
}

/* For the consumer: starts to fetch what it knows to be published, up to about `size_bytes`. */
static inline void ring_prefetch(const Ring *ring, size_t size_bytes)
{
    for (size_t at = 0;
         at < ring->peer - ring->position && at <= size_bytes && at < RING_PREFETCH_BYTES;
         at += RING_ALIGN)
        __builtin_prefetch(ring->data + ((ring->position + at) & (ring->capacity - 1)));
}

/* For the producer: starts to take the room for a message back from the consumer's cache. */
static inline void ring_prefetch_room(const Ring *ring, size_t size_bytes)
{
    for (size_t at = 0; at < size_bytes + RING_HEADER_BYTES && at < RING_PREFETCH_BYTES;
         at += RING_ALIGN)
        prefetch(ring->data + ((ring->position + at) & (ring->capacity - 1)), 1);
}

static inline bool ring_is_readable(const Ring *ring)
{
    return ring_has_news(ring->shared, ring->position);
}
