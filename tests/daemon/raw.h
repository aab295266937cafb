/* A client that speaks the protocol by hand, and so can do what the library never would. */
#pragma once

#include "protocol/channel.h"
#include "protocol/frame.h"
#include "protocol/shm.h"
#include "tests/daemon/mischief.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#define RAW_REGION_BYTES MIB
/* The module's text lies in the region's second half. */
#define RAW_MODULE_OFFSET (RAW_REGION_BYTES / 2)

typedef struct {
    Conversation *talk;
    Channel *channel;
    Ring jobs, results;
    int region_fd;
    uint32_t *memory;
    uint64_t region, module;
} Raw;

/* One launch of increment_then(), in place. */
typedef struct {
    Record head;
    uint64_t module;
    RecordBuffer buffer;
    RecordStep step;
    Relocation relocation;
    uint32_t argument_sizes[3];
    char name[sizeof "increment_then"];
    char arguments[16];
} RawJob;

static inline void assert_reply(cJSON *taken, const char *status, const char *part)
{
    g_autoptr(cJSON) reply = taken;
    const char *message = cJSON_GetStringValue(json_at(reply, "message")) ?: "";

    g_assert_nonnull(reply);
    if (!g_str_equal(json_text_at(reply, "status"), status) || !strstr(message, part))
        g_error("expected %s \"%s\", got %s", status, part, cJSON_PrintUnformatted(reply));
}

static inline uint64_t take_number(cJSON *taken, const char *path)
{
    g_autoptr(cJSON) reply = taken;

    return json_number_at(reply, path);
}

static inline cJSON *offer_region(Conversation *talk, int fd)
{
    static const char LINE[] = "{\"op\":\"region\"}\n";

    g_assert_cmpint(frame_send(talk->fd, LINE, strlen(LINE), &fd, 1), ==, strlen(LINE));
    return conversation_hear(talk);
}

static inline cJSON *offer_new_region(Conversation *talk, size_t size_bytes)
{
    int fd = shm_create("raw", size_bytes);
    cJSON *reply = offer_region(talk, fd);

    close(fd);
    return reply;
}

static inline cJSON *ask_for_module(Conversation *talk, uint64_t region, uint64_t offset,
                                    uint64_t size_bytes)
{
    return conversation_ask(talk,
                            "{\"op\":\"module\",\"region\":%" PRIu64 ",\"offset\":%" PRIu64
                            ",\"size\":%" PRIu64 "}",
                            region, offset, size_bytes);
}

static inline cJSON *ask_to_release(Conversation *talk, uint64_t handle)
{
    return conversation_ask(talk, "{\"op\":\"release\",\"handle\":%" PRIu64 "}", handle);
}

static inline void raw_open_channel(Raw *raw)
{
    int fds[FRAME_MAX_FDS];
    size_t count;
    char first;

    conversation_say(raw->talk, "{\"op\":\"hello\",\"protocol\":1,\"channel\":true}");
    g_assert_cmpint(poll(&(struct pollfd){raw->talk->fd, POLLIN, 0}, 1, PATIENCE_MS), ==, 1);
    g_assert_cmpint(frame_receive(raw->talk->fd, &first, 1, fds, &count), ==, 1);
    g_string_append_c(raw->talk->unread, first);
    assert_reply(conversation_hear(raw->talk), "ok", "");
    g_assert_cmpuint(count, ==, 2);

    /* The daemon maps it too, and would die of touching a part that was cut off. */
    g_assert_cmpint(ftruncate(fds[0], 0), <, 0);
    Channel *channel = raw->channel = shm_map(fds[0], sizeof(Channel));
    ring_init(&raw->jobs, &channel->jobs, channel->job_data, sizeof channel->job_data);
    ring_init(&raw->results, &channel->results, channel->result_data, sizeof channel->result_data);
    close(fds[0]);
    close(fds[1]);
}

/* With a channel, a region of zeros, and kernels.ptx. */
static inline Raw *raw_new(const Daemon *daemon)
{
    Raw *raw = g_new0(Raw, 1);
    size_t ptx_bytes;
    const void *ptx = g_bytes_get_data(test_image("kernels.ptx"), &ptx_bytes);

    raw->talk = conversation_new(daemon->socket);
    raw_open_channel(raw);
    raw->region_fd = shm_create("raw", RAW_REGION_BYTES);
    raw->memory = shm_map(raw->region_fd, RAW_REGION_BYTES);
    g_assert_true(shm_write(raw->region_fd, ptx, ptx_bytes, RAW_MODULE_OFFSET));
    raw->region = take_number(offer_region(raw->talk, raw->region_fd), "region");
    raw->module =
        take_number(ask_for_module(raw->talk, raw->region, RAW_MODULE_OFFSET, ptx_bytes), "module");
    return raw;
}

static inline void raw_free(Raw *raw)
{
    conversation_free(raw->talk);
    munmap(raw->channel, sizeof(Channel));
    munmap(raw->memory, RAW_REGION_BYTES);
    close(raw->region_fd);
    g_free(raw);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Raw, raw_free)

/* Over the region's first `count` values. */
static inline RawJob raw_job(const Raw *raw, uint32_t count)
{
    Transfer transfer = {.region = raw->region, .size_bytes = count * sizeof(uint32_t)};
    RawJob job = {
        .head = {.version = RECORD_VERSION,
                 .size_bytes = sizeof job,
                 .timeout_ms = RECORD_DEFAULT_TIMEOUT_MS,
                 .device = -1,
                 .module_count = 1,
                 .buffer_count = 1,
                 .step_count = 1},
        .module = raw->module,
        .buffer = {.size_bytes = transfer.size_bytes, .source = transfer, .destination = transfer},
        .step = {.size_bytes = sizeof job - offsetof(RawJob, step),
                 .name_bytes = sizeof job.name - 1,
                 .grid = {(count + 127) / 128, 1, 1},
                 .block = {128, 1, 1},
                 .relocation_count = 1,
                 .argument_count = 3},
        .argument_sizes = {8, 4, 4},
        .name = "increment_then"};

    memcpy(job.arguments + 8, &count, sizeof count);
    return job;
}

static inline void raw_ring_bell(const Raw *raw)
{
    frame_send(raw->talk->fd, "\n", 1, NULL, 0);
}

/* Returns the record's place in the ring, or NULL if that is full. */
static inline void *raw_submit(Raw *raw, const void *record, size_t size_bytes)
{
    void *room = ring_reserve(&raw->jobs, CHANNEL_JOB, size_bytes);

    if (room)
        memcpy(room, record, size_bytes);
    if (ring_publish(&raw->jobs))
        raw_ring_bell(raw);
    return room;
}

/* Waits for the next result. `message` may be NULL. */
static inline Status raw_await(Raw *raw, char **message)
{
    RingMessage next;

    await_true(ring_next(&raw->results, &next) == RING_MESSAGE);

    const Result *result = next.data;
    Status status = result->status;
    if (message)
        *message = g_strndup((const char *)result + result->header_bytes, result->message_bytes);
    if (ring_release(&raw->results))
        raw_ring_bell(raw);
    return status;
}

#define assert_raw_ends(raw, status, part)                            \
    do {                                                              \
        g_autofree char *message_ = NULL;                             \
        gpuq_status status_ = (gpuq_status)raw_await(raw, &message_); \
        check_status(G_STRLOC, status_, status, message_, part);      \
    } while (0)

#define assert_raw_job_ends(raw, job, status, part)             \
    do {                                                        \
        g_assert_nonnull(raw_submit(raw, &(job), sizeof(job))); \
        assert_raw_ends(raw, status, part);                     \
    } while (0)

/* Once this returns, the daemon has read every job that was submitted. */
static inline void raw_sync(Raw *raw)
{
    assert_reply(conversation_ask(raw->talk, "{\"op\":\"list\"}"), "ok", "");
}
