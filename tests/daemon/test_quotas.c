/* Each quota refuses with its own name, holds for one user only, and is refunded. */
#include "tests/daemon/mischief.h"

#define QUOTA(setting) SIMULATED(.gpus = 1, .flags = "--set quotas." setting)

static void test_jobs(Fixture *f)
{
    g_autoptr(Peer) other = peer_new(f->daemon, NULL);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");
    g_autoptr(gpuq_job) second = submitted(job_of_kernel(f->peer, "nothing"));
    g_autoptr(gpuq_job) third = job_of_kernel(other, "nothing");

    daemon_await(f->daemon, "users.0.jobs", 2);
    assert_fails(gpuq_run(third), GPUQ_BUSY, "2 of 2 jobs are in use (quotas.jobs)");
    release_gpu(nap);
    assert_ok(gpuq_run(third));
    assert_ends(second, GPUQ_OK, "");
}

static gpuq_job *job_of_many_steps(const Peer *peer, unsigned steps)
{
    gpuq_job *job = gpuq_job_new(peer->client);

    while (steps-- > 0)
        gpuq_job_launch(job, peer->kernels, "nothing");
    return job;
}

static void test_queued_bytes(Fixture *f)
{
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func((GDestroyNotify)gpuq_job_free);
    g_autoptr(gpuq_job) huge = job_of_many_steps(f->peer, 2000);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");

    assert_fails(gpuq_run(huge), GPUQ_TOO_LARGE, "past the limit of 65536 (quotas.queued_bytes)");
    for (int i = 0; i < 20; i++)
        g_ptr_array_add(jobs, submitted(job_of_many_steps(f->peer, 100)));
    assert_ends(jobs->pdata[19], GPUQ_BUSY, "quotas.queued_bytes");
    g_assert_cmpint(daemon_count(f->daemon, "users.0.queued_bytes"), <=, 65536);

    release_gpu(nap);
    assert_ok(gpuq_flush(f->peer->client));
    assert_ends(jobs->pdata[0], GPUQ_OK, "");
    assert_ok(gpuq_run(jobs->pdata[19]));
}

static void test_pinned_memory(Fixture *f)
{
    g_autofree void *ordinary = g_malloc0(40 * MIB);
    g_autoptr(gpuq_job) job = job_of_kernel(f->peer, "nothing");
    void *held = gpuq_alloc(f->peer->client, 36 * MIB);

    g_assert_nonnull(held);
    g_assert_null(gpuq_alloc(f->peer->client, 100 * MIB));
    assert_contains(gpuq_last_error(), "past the limit of 67108864 (quotas.pinned_memory)");
    gpuq_buffer_in(job, ordinary, 40 * MIB);
    assert_fails(gpuq_run(job), GPUQ_BUSY, "quotas.pinned_memory");

    /* The library gives up what it has cached before it takes no for an answer. */
    gpuq_free(held);
    assert_ok(gpuq_run(job));
}

/* The staging memory of a connection's own earlier jobs is about to be free again. */
static void test_pipelining_stays_within_pinned_memory(Fixture *f)
{
    g_autofree void *ordinary = g_malloc0(20 * MIB);
    gpuq_job *jobs[8];

    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        jobs[i] = job_nap(f->peer, 20);
        gpuq_buffer_in(jobs[i], ordinary, 20 * MIB);
        submitted(jobs[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        assert_ends(jobs[i], GPUQ_OK, "");
        gpuq_job_free(jobs[i]);
    }
}

static void test_device_memory(Fixture *f)
{
    uint64_t first_ns[2], second_ns[2];
    g_autoptr(gpuq_job) first = job_stamp(f->peer, first_ns, 30);
    g_autoptr(gpuq_job) second = job_stamp(f->peer, second_ns, 30);
    gpuq_buffer *scratch = gpuq_buffer_scratch(first, 65 * MIB);
    gpuq_resident *held, *more;

    assert_fails(gpuq_run(first), GPUQ_TOO_LARGE, "quotas.device_memory");
    assert_fails(gpuq_resident_new(f->peer->client, 65 * MIB, &more), GPUQ_TOO_LARGE,
                 "quotas.device_memory");

    gpuq_buffer_rebind(scratch, NULL, NULL, 40 * MIB);
    gpuq_buffer_scratch(second, 40 * MIB);
    assert_ok(gpuq_resident_new(f->peer->client, 40 * MIB, &held));
    assert_fails(gpuq_resident_new(f->peer->client, 40 * MIB, &more), GPUQ_BUSY,
                 "quotas.device_memory");
    assert_fails(gpuq_run(first), GPUQ_BUSY, "quotas.device_memory");
    gpuq_resident_free(held);

    /* Jobs that do not fit in the quota together take turns, although there is a GPU for each. */
    gpuq_job_pin(first, "0");
    gpuq_job_pin(second, "1");
    submitted(first);
    assert_ok(gpuq_run(second));
    assert_ends(first, GPUQ_OK, "");
    g_assert_true(first_ns[1] <= second_ns[0] || second_ns[1] <= first_ns[0]);
}

static void test_handles(Fixture *f)
{
    gpuq_resident *resident, *more;
    gpuq_module *module;

    assert_ok(gpuq_resident_new(f->peer->client, 1, &resident));
    assert_fails(gpuq_resident_new(f->peer->client, 1, &more), GPUQ_BUSY, "quotas.handles");
    assert_fails(gpuq_module_load(f->peer->client, ".version 7.0", 12, &module), GPUQ_BUSY,
                 "quotas.handles");
    gpuq_resident_free(resident);
    gpuq_module_free(module_from_image(f->peer->client, "printing.ptx"));
}

static void test_descriptors(Fixture *f)
{
    g_autoptr(GPtrArray) held = g_ptr_array_new_with_free_func(gpuq_free);

    /* Each of these is large enough to be a memfd of its own. */
    for (void *memory; held->len < 20 && (memory = gpuq_alloc(f->peer->client, 5 * MIB));)
        g_ptr_array_add(held, memory);
    assert_contains(gpuq_last_error(), "8 of 8 descriptors are in use (quotas.descriptors)");
    g_ptr_array_set_size(held, 0);
    assert_saxpy_works(f->peer->client, f->peer->kernels, 10);
}

/* The fixture has two already. */
static void test_connections(Fixture *f)
{
    gpuq_client *third, *fourth;

    assert_ok(gpuq_connect(f->daemon->socket, &third));
    assert_fails(gpuq_connect(f->daemon->socket, &fourth), GPUQ_BUSY, "quotas.connections");
    gpuq_close(third);
    daemon_await(f->daemon, "users.0.connections", 2);
    assert_ok(gpuq_connect(f->daemon->socket, &fourth));
    gpuq_close(fourth);
}

static void test_executors(Fixture *f)
{
    g_autoptr(GPtrArray) peers = g_ptr_array_new_with_free_func((GDestroyNotify)peer_free);
    g_autoptr(gpuq_options) options = gpuq_options_new();

    gpuq_options_private(options, true);
    for (unsigned i = 0; i < 3; i++)
        g_ptr_array_add(peers, peer_new(f->daemon, options));
    for (unsigned turn = 0; turn < 4; turn++) {
        const Peer *peer = peers->pdata[turn % peers->len];

        assert_saxpy_works(peer->client, peer->kernels, 10);
        assert_saxpy_works(peer->client, peer->kernels, 10);
        g_assert_cmpuint(count_active(f->daemon, "shared"), ==, MIN(turn + 1, 2));
    }
}

static void hold_40_mib(void *daemon)
{
    g_autoptr(Peer) peer = peer_new(daemon, NULL);
    g_autoptr(gpuq_resident) resident = NULL;

    assert_ok(gpuq_resident_new(peer->client, 40 * MIB, &resident));
}

static void test_each_user_has_a_quota_of_their_own(Fixture *f)
{
    g_autoptr(gpuq_resident) resident = NULL;

    assert_ok(gpuq_resident_new(f->peer->client, 40 * MIB, &resident));
    child_run(UID_A, hold_40_mib, f->daemon);
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/quotas/jobs", QUOTA("jobs=2"), test_jobs);
    fixture_add("/quotas/queued-bytes", QUOTA("queued_bytes=64K"), test_queued_bytes);
    fixture_add("/quotas/pinned-memory", QUOTA("pinned_memory=64M"), test_pinned_memory);
    fixture_add("/quotas/pipelining-stays-within-pinned-memory", QUOTA("pinned_memory=64M"),
                test_pipelining_stays_within_pinned_memory);
    fixture_add("/quotas/device-memory",
                SIMULATED(.gpus = 2,
                          .flags = "--set quotas.device_memory=64M --set quotas.spilled_memory=0"),
                test_device_memory);
    fixture_add("/quotas/handles", QUOTA("handles=2"), test_handles);
    fixture_add("/quotas/descriptors", QUOTA("descriptors=8"), test_descriptors);
    fixture_add("/quotas/connections", QUOTA("connections=3"), test_connections);
    fixture_add("/quotas/executors", QUOTA("executors=2"), test_executors);
    fixture_add(
        "/quotas/each-user-has-their-own",
        SIMULATED(.gpus = 1, .flags = "--set quotas.device_memory=64M", .other_users = true),
        test_each_user_has_a_quota_of_their_own);
    return fixture_run();
}
