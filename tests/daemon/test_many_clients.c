/* Eight processes of four threads each, with every output checked and every callback counted.
 * GPUQ_TEST_JOBS sets the number of jobs. */
#include "tests/support/fixture.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PROCESSES = 8,
    THREADS = 4,
    DEPTH = 16,
    MOST_VALUES = 256,
    LARGE_VALUES = 33000
};

typedef struct {
    Daemon *daemon;
    size_t jobs;
    atomic_size_t next_job;
    atomic_uint callbacks[]; /* for each job */
} Shared;

/* One of a thread's jobs in flight. */
typedef struct {
    Shared *shared;
    gpuq_job *job;
    size_t number, count;
    uint32_t *in, *out;
} Slot;

typedef struct {
    Shared *shared;
    Peer *peer;
    bool zero_copy;
} Caller;

static void on_done(gpuq_job *job, void *data)
{
    const Slot *slot = data;

    check_status(G_STRLOC, gpuq_job_status(job), GPUQ_OK, gpuq_job_message(job), "");
    for (size_t i = 0; i < slot->count; i++)
        g_assert_cmpuint(slot->out[i], ==, (uint32_t)(3 * slot->in[i] + slot->number));
    slot->shared->callbacks[slot->number]++;
}

static void submit_numbered(Slot *slot, const Peer *peer, size_t number)
{
    gpuq_job *job = slot->job;

    slot->number = number;
    slot->count = number % 499 == 0 ? LARGE_VALUES : 1 + number * 37 % MOST_VALUES;
    for (size_t i = 0; i < slot->count; i++)
        slot->in[i] = (number << 16) + i;

    gpuq_job_reset(job);
    gpuq_launch *launch = launch_over(job, peer->kernels, "triple_and_add", slot->count);
    gpuq_arg_buffer(launch, 0,
                    gpuq_buffer_inout(job, slot->in, slot->out, slot->count * sizeof *slot->in), 0);
    gpuq_arg_u32(launch, 1, slot->count);
    gpuq_arg_u32(launch, 2, number);
    assert_ok(gpuq_submit(job, on_done, slot));
}

static void *call(void *data)
{
    const Caller *caller = data;
    const size_t size_bytes = sizeof(uint32_t) * DEPTH * 2 * LARGE_VALUES;
    uint32_t *memory =
        caller->zero_copy ? gpuq_alloc(caller->peer->client, size_bytes) : g_malloc(size_bytes);
    Slot slots[DEPTH];

    g_assert_nonnull(memory);
    for (size_t i = 0; i < DEPTH; i++)
        slots[i] =
            (Slot){caller->shared, gpuq_job_new(caller->peer->client),
                   .in = memory + 2 * i * LARGE_VALUES, .out = memory + (2 * i + 1) * LARGE_VALUES};
    for (size_t turn = 0, number; (number = caller->shared->next_job++) < caller->shared->jobs;
         turn++) {
        if (turn >= DEPTH)
            assert_ends(slots[turn % DEPTH].job, GPUQ_OK, "");
        submit_numbered(&slots[turn % DEPTH], caller->peer, number);
    }
    for (size_t i = 0; i < DEPTH; i++) {
        if (slots[i].count > 0)
            assert_ends(slots[i].job, GPUQ_OK, "");
        gpuq_job_free(slots[i].job);
    }
    (caller->zero_copy ? gpuq_free : g_free)(memory);
    return NULL;
}

static void be_client(void *data)
{
    Shared *shared = data;
    g_autoptr(Peer) peer = peer_new(shared->daemon, NULL);
    pthread_t threads[THREADS];
    Caller callers[THREADS];

    for (int i = 0; i < THREADS; i++) {
        callers[i] = (Caller){shared, peer, i % 2};
        g_assert_cmpint(pthread_create(&threads[i], NULL, call, &callers[i]), ==, 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void test_every_job_is_right_and_called_back_once(Fixture *f)
{
    const char *wanted = g_getenv("GPUQ_TEST_JOBS") ?: on_real_gpu() ? "100000" : "4000";
    size_t jobs = g_ascii_strtoull(wanted, NULL, 10);
    size_t size_bytes = sizeof(Shared) + jobs * sizeof(atomic_uint);
    Shared *shared = shared_memory_new(size_bytes);
    gint64 ended = daemon_count(f->daemon, "jobs.ended.ok");
    pid_t clients[PROCESSES];

    g_assert_cmpuint(jobs, >, 0);
    shared->daemon = f->daemon;
    shared->jobs = jobs;
    for (int i = 0; i < PROCESSES; i++)
        clients[i] = child_start(geteuid(), be_client, shared);
    for (int i = 0; i < PROCESSES; i++)
        child_join(clients[i]);

    for (size_t i = 0; i < jobs; i++)
        g_assert_cmpuint(shared->callbacks[i], ==, 1);
    g_assert_cmpint(daemon_count(f->daemon, "jobs.ended.ok") - ended, ==, jobs);
    g_assert_cmpint(daemon_count(f->daemon, "devices.*.restarts"), ==, 0);
    g_test_message("%zu jobs were checked", jobs);
    munmap(shared, size_bytes);
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/many-clients/process-isolation", NULL,
                test_every_job_is_right_and_called_back_once);
    fixture_add("/many-clients/thread-isolation", DAEMON(.flags = "--isolation thread"),
                test_every_job_is_right_and_called_back_once);
    return fixture_run();
}
