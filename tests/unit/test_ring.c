#include "protocol/ring.h"

#include <glib.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MESSAGES 30000
#define PATIENCE_MS 60000

typedef struct {
    RingShared shared;
    Ring producer, consumer;
    char *data;
    int producer_bell, consumer_bell;
    size_t largest_bytes;
} Pair;

static void pair_init(Pair *pair, size_t capacity)
{
    *pair = (Pair){.data = g_malloc0(capacity),
                   .producer_bell = eventfd(0, EFD_CLOEXEC),
                   .consumer_bell = eventfd(0, EFD_CLOEXEC),
                   .largest_bytes = capacity / 2 - RING_HEADER_BYTES};
    ring_init(&pair->producer, &pair->shared, pair->data, capacity);
    ring_init(&pair->consumer, &pair->shared, pair->data, capacity);
}

static void pair_clear(Pair *pair)
{
    close(pair->producer_bell);
    close(pair->consumer_bell);
    g_free(pair->data);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pair, pair_clear)

static void test_message_shows_once_published(void)
{
    g_auto(Pair) pair;
    RingMessage message;

    pair_init(&pair, 4096);
    memcpy(ring_reserve(&pair.producer, 7, 6), "hello", 6);
    g_assert_cmpint(ring_next(&pair.consumer, &message), ==, RING_EMPTY);
    g_assert_false(ring_publish(&pair.producer));
    g_assert_true(ring_is_readable(&pair.consumer));
    g_assert_cmpint(ring_next(&pair.consumer, &message), ==, RING_MESSAGE);
    g_assert_cmpuint(message.type, ==, 7);
    g_assert_cmpmem(message.data, message.size_bytes, "hello", 6);
    g_assert_cmpint(ring_next(&pair.consumer, &message), ==, RING_EMPTY);
}

static void test_only_sleepers_are_woken(void)
{
    g_auto(Pair) pair;
    RingMessage message;

    pair_init(&pair, 4096);
    g_assert_true(ring_await_message(&pair.consumer));
    for (int i = 0; i < 4096 / RING_ALIGN; i++) {
        g_assert_nonnull(ring_reserve(&pair.producer, 1, 1));
        g_assert_cmpint(ring_publish(&pair.producer), ==, i == 0);
    }
    g_assert_false(ring_await_message(&pair.consumer));

    g_assert_cmpint(ring_next(&pair.consumer, &message), ==, RING_MESSAGE);
    g_assert_null(ring_reserve(&pair.producer, 1, 1));
    ring_await_room(&pair.producer);
    g_assert_true(ring_release(&pair.consumer));
    g_assert_false(ring_release(&pair.consumer));
    g_assert_nonnull(ring_reserve(&pair.producer, 1, 1));
}

static void pass_one(Pair *pair, size_t size_bytes)
{
    RingMessage message;
    void *room = ring_reserve(&pair->producer, 1, size_bytes);

    g_assert_nonnull(room);
    ring_publish(&pair->producer);
    g_assert_cmpint(ring_next(&pair->consumer, &message), ==, RING_MESSAGE);
    g_assert_true(message.data == room && message.size_bytes == size_bytes);
    ring_release(&pair->consumer);
}

static void test_largest_message_fits_from_any_place(void)
{
    for (size_t place = 0; place < 256 << 10; place += 61 * RING_ALIGN) {
        g_auto(Pair) pair;

        pair_init(&pair, 256 << 10);
        pass_one(&pair, place / 2);
        pass_one(&pair, place / 2);
        pass_one(&pair, pair.largest_bytes);
    }
}

static void test_quiet_ring_keeps_to_its_start(void)
{
    g_auto(Pair) pair;

    pair_init(&pair, 1 << 20);
    for (int i = 0; i < 20000; i++) {
        pass_one(&pair, 300);
        g_assert_cmpuint(pair.producer.position % (1 << 20), <, 128 << 10);
    }
}

static void test_false_positions_are_not_believed(void)
{
    static const uint64_t HEADS[] = {1, RING_ALIGN - 1, 4096 + RING_ALIGN, UINT64_MAX};
    RingMessage message;

    for (size_t i = 0; i < G_N_ELEMENTS(HEADS); i++) {
        g_auto(Pair) pair;

        pair_init(&pair, 4096);
        while (ring_reserve(&pair.producer, 1, 1))
            continue;
        pair.shared.head = HEADS[i];
        g_assert_cmpint(ring_next(&pair.consumer, &message), ==, RING_CORRUPT);
        pair.shared.tail = 4096 + RING_ALIGN;
        g_assert_null(ring_reserve(&pair.producer, 1, 1));
    }
}

static size_t size_of(const Pair *pair, uint32_t number)
{
    uint32_t mixed = number * 2654435761u >> 8;

    return mixed % (number % 256 ? 200 : pair->largest_bytes + 1);
}

/* A lost wake-up ends here. */
static void sleep_on(int bell)
{
    g_assert_cmpint(poll(&(struct pollfd){bell, POLLIN, 0}, 1, PATIENCE_MS), ==, 1);
    eventfd_read(bell, &(eventfd_t){0});
}

static void *produce(void *data)
{
    Pair *pair = data;

    for (uint32_t number = 1; number <= MESSAGES; number++) {
        size_t size_bytes = size_of(pair, number);
        void *room = ring_reserve(&pair->producer, number, size_bytes);

        while (!room) {
            ring_await_room(&pair->producer);
            room = ring_reserve(&pair->producer, number, size_bytes);
            if (!room)
                sleep_on(pair->producer_bell);
        }
        memset(room, (int)number, size_bytes);
        if (ring_publish(&pair->producer))
            eventfd_write(pair->consumer_bell, 1);
    }
    return NULL;
}

static void test_two_threads(gconstpointer capacity)
{
    g_auto(Pair) pair;
    RingMessage message;
    pthread_t thread;

    pair_init(&pair, GPOINTER_TO_SIZE(capacity));
    g_assert_cmpint(pthread_create(&thread, NULL, produce, &pair), ==, 0);
    for (uint32_t number = 1; number <= MESSAGES;) {
        RingRead read = ring_next(&pair.consumer, &message);

        g_assert_cmpint(read, !=, RING_CORRUPT);
        if (read == RING_MESSAGE) {
            g_assert_cmpuint(message.type, ==, number);
            g_assert_cmpuint(message.size_bytes, ==, size_of(&pair, number));
            for (uint32_t i = 0; i < message.size_bytes; i++)
                g_assert_true(((const uint8_t *)message.data)[i] == (uint8_t)number);
            number++;
        }
        if ((read == RING_EMPTY || number % 5 == 0) && ring_release(&pair.consumer))
            eventfd_write(pair.producer_bell, 1);
        if (read == RING_EMPTY && ring_await_message(&pair.consumer))
            sleep_on(pair.consumer_bell);
    }
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ring/publish", test_message_shows_once_published);
    g_test_add_func("/ring/sleepers", test_only_sleepers_are_woken);
    g_test_add_func("/ring/largest", test_largest_message_fits_from_any_place);
    g_test_add_func("/ring/compact", test_quiet_ring_keeps_to_its_start);
    g_test_add_func("/ring/false-positions", test_false_positions_are_not_believed);
    g_test_add_data_func("/ring/threads/small", GSIZE_TO_POINTER(1024), test_two_threads);
    g_test_add_data_func("/ring/threads/large", GSIZE_TO_POINTER(256 << 10), test_two_threads);
    return g_test_run();
}
