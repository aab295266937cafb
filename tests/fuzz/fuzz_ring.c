/* The input is a peer's writes to a ring, twelve bytes each: a place, then a value. Whatever they
 * are, neither of our ends leaves the ring's memory or goes round for ever. */
#include "protocol/ring.h"

#include <glib.h>

#define CAPACITY 1024
#define WORDS (CAPACITY / sizeof(uint64_t))

typedef struct __attribute__((packed)) {
    uint32_t place; /* a word of the data, the head, or the tail */
    uint64_t value;
} Write;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void assert_inside(const uint64_t *words, const void *start, size_t size_bytes)
{
    uintptr_t offset = (uintptr_t)start - (uintptr_t)words;

    g_assert_true(offset % 8 == 0 && offset <= CAPACITY && size_bytes <= CAPACITY - offset);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree uint64_t *words = g_malloc0(CAPACITY);
    RingShared shared = {0};
    Ring producer, consumer;
    RingMessage message;

    ring_init(&producer, &shared, words, CAPACITY);
    ring_init(&consumer, &shared, words, CAPACITY);
    for (const Write *write = (const Write *)data; size >= sizeof *write;
         write++, size -= sizeof *write) {
        size_t place = write->place % (2 * WORDS), size_bytes = write->value % (CAPACITY / 2);
        void *room = NULL;

        if (place < WORDS)
            words[place] = write->value;
        else if (place % 4 == 0)
            shared.head = write->value;
        else if (place % 4 == 1)
            shared.tail = write->value;
        else if ((room = ring_reserve(&producer, 1, size_bytes)))
            assert_inside(words, room, size_bytes);
        if (room && place % 4 == 2)
            ring_publish(&producer);

        for (int count = 1; ring_next(&consumer, &message) == RING_MESSAGE; count++) {
            assert_inside(words, message.data, message.size_bytes);
            g_assert_cmpint(count, <=, 2 * CAPACITY / RING_ALIGN);
        }
        if (room)
            ring_release(&consumer);
    }
    return 0;
}
