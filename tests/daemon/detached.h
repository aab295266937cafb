/* What the tests of detached jobs share. */
#pragma once

#include "tests/support/fixture.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(gpuq_result, gpuq_result_free)

/* Takes the job. */
static inline uint64_t detach(gpuq_job *job)
{
    uint64_t id;

    assert_ok(gpuq_detach(job, NULL, NULL, &id));
    gpuq_job_free(job);
    return id;
}

/* A job that turns first, first + 1, ... into the numbers after them. */
static inline gpuq_status try_counting(const Peer *peer, uint32_t first, size_t count,
                                       const char *key, uint64_t *id)
{
    g_autofree uint32_t *values = g_new(uint32_t, count);
    g_autoptr(gpuq_job) job = job_increment(peer, values, count);

    for (size_t i = 0; i < count; i++)
        values[i] = first + i;
    return gpuq_detach(job, key, NULL, id);
}

static inline uint64_t detach_counting(const Peer *peer, uint32_t first, size_t count)
{
    uint64_t id;

    assert_ok(try_counting(peer, first, count, NULL, &id));
    return id;
}

static inline gpuq_result *await_result(const Peer *peer, uint64_t id, gpuq_status status,
                                        const char *part)
{
    gpuq_result *result = NULL;

    assert_ok(gpuq_detached_wait(peer->client, id, PATIENCE_MS, &result));
    check_status(G_STRLOC, gpuq_result_status(result), status, gpuq_result_message(result), part);
    return result;
}

static inline void assert_result(const Peer *peer, uint64_t id, gpuq_status status,
                                 const char *part)
{
    gpuq_result_free(await_result(peer, id, status, part));
}

static inline void assert_counted(const Peer *peer, uint64_t id, uint32_t first, size_t count)
{
    g_autoptr(gpuq_result) result = await_result(peer, id, GPUQ_OK, "");
    g_autofree uint32_t *values = g_new(uint32_t, count);

    assert_ok(gpuq_result_read(result, 0, values, count * sizeof *values));
    for (size_t i = 0; i < count; i++)
        g_assert_cmpuint(values[i], ==, first + i + 1);
}

static inline gpuq_status try_waiting(const Peer *peer, uint64_t id, int64_t timeout_ms)
{
    g_autoptr(gpuq_result) result = NULL;

    return gpuq_detached_wait(peer->client, id, timeout_ms, &result);
}

static inline bool is_listed_as(const Peer *peer, uint64_t id, const char *state)
{
    g_autoptr(cJSON) list = peer_ask(peer, "{\"op\":\"list\"}");
    const cJSON *job;

    cJSON_ArrayForEach(job, json_at(list, "jobs")) {
        if (json_number_at(job, "job") == (gint64)id)
            return g_str_equal(json_text_at(job, "state"), state);
    }
    return false;
}

static inline void stop_daemon(Fixture *f, int signal_number)
{
    g_clear_pointer(&f->peer, peer_free);
    g_assert_cmpint(daemon_signal(f->daemon, signal_number), ==,
                    signal_number == SIGKILL ? 128 + SIGKILL : 0);
}

static inline void start_daemon(Fixture *f, const DaemonSpec *spec)
{
    daemon_start(f->daemon, spec);
    f->peer = peer_new(f->daemon, NULL);
}

static inline void restart_daemon(Fixture *f, int signal_number)
{
    stop_daemon(f, signal_number);
    start_daemon(f, f->spec);
}

/* The fixture counts the store's descriptors as leaks unless they were open from the start. */
static inline void run_and_stop(Fixture *f)
{
    ((FixtureTest)f->data)(f);
    if (!f->daemon->launcher)
        return;
    g_clear_pointer(&f->peer, peer_free);
    daemon_await(f->daemon, "users.*.pinned_bytes", 0);
    daemon_await(f->daemon, "users.*.handles", 0);
    daemon_stop(f->daemon);
}

/* On one simulated GPU, unless the flags say otherwise. */
#define detached_test_add(path, test, ...)                                                       \
    fixture_add_data(path, DAEMON(.gpus = 1, .simulator_only = true, __VA_ARGS__), run_and_stop, \
                     (const void *)(test))
