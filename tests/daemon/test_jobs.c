/* Jobs that end well: buffers of every kind and size, steps, batches and results. */
#include "tests/support/fixture.h"

/* The largest buffer that travels in a slab. */
#define SLAB_LIMIT_BYTES (128 * KIB)
#define MARGIN_BYTES 64
#define MARGIN_VALUE 0xa5

static const size_t SIZES[] = {
    1, 3, 255, 256, 257, 4096, SLAB_LIMIT_BYTES - 1, SLAB_LIMIT_BYTES, SLAB_LIMIT_BYTES + 1};

static void add_bytes(gpuq_job *job, const Peer *peer, gpuq_buffer *to, gpuq_buffer *from)
{
    gpuq_launch *launch = launch_over(job, peer->kernels, "add_bytes", gpuq_buffer_size(to));

    gpuq_arg_buffer(launch, 0, to, 0);
    gpuq_arg_buffer(launch, 1, from, 0);
    gpuq_arg_u32(launch, 2, gpuq_buffer_size(to));
}

static void triple_and_add(gpuq_job *job, const Peer *peer, gpuq_buffer *values, uint32_t addend)
{
    size_t count = gpuq_buffer_size(values) / sizeof(uint32_t);
    gpuq_launch *launch = launch_over(job, peer->kernels, "triple_and_add", count);

    gpuq_arg_buffer(launch, 0, values, 0);
    gpuq_arg_u32(launch, 1, count);
    gpuq_arg_u32(launch, 2, addend);
}

/* One job with every kind of buffer. They are cut from `memory` at odd addresses, with margins
 * between, and afterwards every byte of it is as it should be. */
static void run_every_kind(const Peer *peer, uint8_t *memory, size_t size_bytes)
{
    size_t stride = size_bytes + MARGIN_BYTES + 1, total_bytes = 5 * stride;
    uint8_t *in = memory + 1, *out = in + stride, *in_place = out + stride;
    uint8_t *source = in_place + stride, *destination = source + stride;
    g_autoptr(gpuq_job) job = gpuq_job_new(peer->client);

    fill_randomly(memory, total_bytes);
    g_autofree uint8_t *expected = g_memdup2(memory, total_bytes);
    for (size_t i = 0; i < size_bytes; i++) {
        expected[out - memory + i] = in[i];
        expected[in_place - memory + i] = in_place[i] + in[i];
        expected[destination - memory + i] = source[i] + in_place[i] + in[i];
    }

    gpuq_buffer *input = gpuq_buffer_in(job, in, size_bytes);
    gpuq_buffer *scratch = gpuq_buffer_scratch(job, size_bytes);
    gpuq_buffer *both = gpuq_buffer_inout(job, in_place, in_place, size_bytes);
    add_bytes(job, peer, scratch, input);
    add_bytes(job, peer, gpuq_buffer_out(job, out, size_bytes), scratch);
    add_bytes(job, peer, both, input);
    add_bytes(job, peer, gpuq_buffer_inout(job, source, destination, size_bytes), both);
    /* What a kernel writes to an input stays on the GPU. */
    add_bytes(job, peer, input, scratch);
    assert_ok(gpuq_run(job));
    g_assert_cmpmem(memory, total_bytes, expected, total_bytes);
}

static void test_every_kind_in_ordinary_memory(Fixture *f)
{
    g_autofree uint8_t *memory = g_malloc(MIB);

    for (size_t i = 0; i < G_N_ELEMENTS(SIZES); i++)
        run_every_kind(f->peer, memory, SIZES[i]);
}

static void test_every_kind_in_zero_copy_memory(Fixture *f)
{
    uint8_t *memory = gpuq_alloc(f->peer->client, MIB);

    g_assert_nonnull(memory);
    g_assert_cmpuint((uintptr_t)memory % 256, ==, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(SIZES); i++)
        run_every_kind(f->peer, memory, SIZES[i]);
    gpuq_free(memory);
}

static void test_large_buffers_arrive_whole(Fixture *f)
{
    const size_t size_bytes = 24 * MIB + 5;
    g_autofree uint8_t *ordinary = g_malloc(size_bytes), *back = g_malloc0(size_bytes);
    uint8_t *shared = gpuq_alloc(f->peer->client, size_bytes);
    const uint8_t *sources[] = {ordinary, shared};
    uint8_t *destinations[] = {shared, back};

    fill_randomly(ordinary, size_bytes);
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
        gpuq_buffer *in = gpuq_buffer_in(job, sources[i], size_bytes);

        gpuq_job_copy(job, gpuq_buffer_out(job, destinations[i], size_bytes), 0, in, 0, size_bytes);
        assert_ok(gpuq_run(job));
        g_assert_cmpmem(destinations[i], size_bytes, ordinary, size_bytes);
    }
    gpuq_free(shared);
}

static void test_outputs_never_show_an_earlier_job(Fixture *f)
{
    g_autofree uint8_t *memory = g_malloc(MIB), *zeros = g_malloc0(MIB);

    for (size_t size_bytes = KIB; size_bytes <= MIB; size_bytes *= 32) {
        for (int round = 0; round < 6; round++) {
            g_autoptr(gpuq_job) dirty = job_of_kernel(f->peer, "nothing");
            g_autoptr(gpuq_job) clean = job_of_kernel(f->peer, "nothing");
            gpuq_buffer *out = gpuq_buffer_out(clean, memory, size_bytes);

            memset(memory, MARGIN_VALUE, size_bytes);
            gpuq_buffer_in(dirty, memory, size_bytes);
            gpuq_buffer_in(dirty, memory, size_bytes);
            gpuq_job_copy(clean, out, 0, gpuq_buffer_scratch(clean, size_bytes), 0, size_bytes / 2);
            gpuq_job_pin(dirty, "0");
            gpuq_job_pin(clean, "0");
            assert_ok(gpuq_run(dirty));
            assert_ok(gpuq_run(clean));
            g_assert_cmpmem(memory, size_bytes, zeros, size_bytes);
        }
    }
}

static void test_buffers_overflow_the_slab_into_the_pool(Fixture *f)
{
    enum {
        BUFFERS = 1024,
        SIZE_BYTES = 1500
    };
    g_autofree uint8_t *from = g_malloc(BUFFERS * SIZE_BYTES),
                       *to = g_malloc0(BUFFERS * SIZE_BYTES);
    g_autoptr(gpuq_job) job = job_of_kernel(f->peer, "nothing");

    fill_randomly(from, BUFFERS * SIZE_BYTES);
    for (size_t i = 0; i < BUFFERS; i++)
        gpuq_buffer_inout(job, from + i * SIZE_BYTES, to + i * SIZE_BYTES, SIZE_BYTES);
    assert_ok(gpuq_run(job));
    g_assert_cmpmem(to, BUFFERS * SIZE_BYTES, from, BUFFERS * SIZE_BYTES);

    gpuq_buffer_scratch(job, 1);
    assert_fails(gpuq_run(job), GPUQ_TOO_LARGE, "at most 1024 buffers");
}

static void store_address(gpuq_job *job, const Peer *peer, gpuq_buffer *results, size_t index,
                          gpuq_buffer *buffer, size_t offset)
{
    gpuq_launch *launch = gpuq_job_launch(job, peer->kernels, "store_address");

    gpuq_arg_buffer(launch, 0, results, index * sizeof(uint64_t));
    if (buffer)
        gpuq_arg_buffer(launch, 1, buffer, offset);
    else
        gpuq_arg_null(launch, 1);
}

static void test_addresses_are_aligned_offset_or_null(Fixture *f)
{
    uint64_t addresses[G_N_ELEMENTS(SIZES) + 2] = {0};
    const size_t count = G_N_ELEMENTS(SIZES);
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_buffer *results = gpuq_buffer_out(job, addresses, sizeof addresses), *last = NULL;

    addresses[count + 1] = 1;
    for (size_t i = 0; i < count; i++)
        store_address(job, f->peer, results, i, last = gpuq_buffer_scratch(job, SIZES[i]), 0);
    store_address(job, f->peer, results, count, last, 77);
    store_address(job, f->peer, results, count + 1, NULL, 0);
    assert_ok(gpuq_run(job));

    for (size_t i = 0; i < count; i++) {
        g_assert_cmphex(addresses[i], !=, 0);
        g_assert_cmphex(addresses[i] % 256, ==, 0);
    }
    g_assert_cmphex(addresses[count], ==, addresses[count - 1] + 77);
    g_assert_cmphex(addresses[count + 1], ==, 0);
}

static void test_empty_buffers_and_empty_jobs_run(Fixture *f)
{
    g_autoptr(gpuq_job) nothing_at_all = gpuq_job_new(f->peer->client);
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);

    add_bytes(job, f->peer, gpuq_buffer_out(job, NULL, 0), gpuq_buffer_in(job, NULL, 0));
    assert_ok(gpuq_run(job));
    assert_ok(gpuq_run(nothing_at_all));
}

static void test_steps_run_in_order(Fixture *f)
{
    uint32_t value = 1, expected = 1, halfway = 0, expected_halfway = 0;
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_buffer *buffer = gpuq_buffer_inout(job, &value, &value, sizeof value);

    for (uint32_t i = 0; i < 300; i++) {
        triple_and_add(job, f->peer, buffer, i);
        expected = 3 * expected + i;
        if (i != 150)
            continue;
        gpuq_job_copy(job, gpuq_buffer_out(job, &halfway, sizeof halfway), 0, buffer, 0,
                      sizeof halfway);
        expected_halfway = expected;
    }
    /* Launches that have been seen before take another path. */
    for (int round = 0; round < 3; round++) {
        value = 1;
        gpuq_job_pin(job, "0");
        assert_ok(gpuq_run(job));
        g_assert_cmpuint(value, ==, expected);
        g_assert_cmpuint(halfway, ==, expected_halfway);
    }
}

enum {
    BATCHED_JOBS = 1500,
    MOST_VALUES = 200
};

/* Adds the steps of one of four kinds of job, and does the same to `expected`. */
static void build_mixed(gpuq_job *job, const Peer *peer, uint32_t *values, uint32_t *expected,
                        size_t count)
{
    gpuq_buffer *buffer = gpuq_buffer_inout(job, values, values, count * sizeof *values);
    uint32_t addend = g_test_rand_int();
    int kind = g_test_rand_int_range(0, 4);

    if (kind & 1) {
        gpuq_launch *launch = launch_over(job, peer->kernels, "increment", count);

        gpuq_arg_buffer(launch, 0, buffer, 0);
        gpuq_arg_u32(launch, 1, count);
    }
    if (kind & 2)
        triple_and_add(job, peer, buffer, addend);
    if (kind == 0)
        gpuq_job_launch(job, peer->kernels, "nothing");
    for (size_t i = 0; i < count; i++) {
        expected[i] += kind & 1;
        expected[i] = kind & 2 ? 3 * expected[i] + addend : expected[i];
    }
}

/* Some of the jobs' destinations touch, and some have a gap between that is nobody's. */
static void run_mixed_batch(const Peer *peer, uint32_t *values)
{
    const size_t total_bytes = sizeof *values * BATCHED_JOBS * MOST_VALUES;
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func((GDestroyNotify)gpuq_job_free);
    size_t used = 0;

    fill_randomly(values, total_bytes);
    g_autofree uint32_t *expected = g_memdup2(values, total_bytes);
    for (int i = 0; i < BATCHED_JOBS; i++) {
        size_t count = g_test_rand_bit() ? 64 : g_test_rand_int_range(1, MOST_VALUES - 1);
        gpuq_job *job = gpuq_job_new(peer->client);

        build_mixed(job, peer, values + used, expected + used, count);
        used += count + (g_test_rand_int_range(0, 4) == 0);
        g_ptr_array_add(jobs, job);
    }
    for (guint i = 0; i < jobs->len; i++)
        submitted(jobs->pdata[i]);
    for (guint i = 0; i < jobs->len; i++)
        assert_ends(jobs->pdata[i], GPUQ_OK, "");
    g_assert_cmpmem(values, total_bytes, expected, total_bytes);
}

static void test_mixed_batches_are_right(Fixture *f)
{
    g_autofree uint32_t *ordinary = g_new(uint32_t, BATCHED_JOBS * MOST_VALUES);
    uint32_t *shared = gpuq_alloc(f->peer->client, sizeof *shared * BATCHED_JOBS * MOST_VALUES);

    run_mixed_batch(f->peer, ordinary);
    run_mixed_batch(f->peer, shared);
    gpuq_free(shared);
}

static void test_a_verdict_fails_its_own_job(Fixture *f)
{
    uint32_t output = 5;
    g_autoptr(gpuq_job) job = job_increment(f->peer, &output, 1);
    gpuq_buffer *first = gpuq_buffer_verdict(job, GPUQ_INVALID, "bad rows");
    gpuq_buffer *second = gpuq_buffer_verdict(job, GPUQ_CHECK_FAILED, "residual");

    assert_ok(gpuq_run(job));
    g_assert_cmpuint(output, ==, 6);

    triple_and_add(job, f->peer, second, 1);
    assert_fails(gpuq_run(job), GPUQ_CHECK_FAILED, "residual: 4294967297");
    triple_and_add(job, f->peer, first, 2);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "bad rows: 8589934594");
    g_assert_cmpuint(output, ==, 6);
}

static void test_a_result_says_where_and_how_long(Fixture *f)
{
    g_autoptr(gpuq_job) job = job_nap(f->peer, 20);
    gint64 before_us = g_get_monotonic_time();
    uint64_t total_ns = 0;

    g_assert_cmpint(gpuq_job_status(job), ==, GPUQ_PENDING);
    gpuq_job_pin(job, "0");
    assert_ok(gpuq_run(job));
    g_assert_cmpstr(gpuq_job_device(job), ==, gpuq_device_uuid(f->peer->client, 0));
    g_assert_cmpstr(gpuq_job_message(job), ==, "");
    g_assert_cmpstr(gpuq_job_log(job), ==, "");
    g_assert_cmpuint(gpuq_job_id(job), >, 0);

    for (gpuq_stage stage = GPUQ_STAGE_COMPILE; stage <= GPUQ_STAGE_FINISH; stage++)
        total_ns += gpuq_job_time_ns(job, stage);
    g_assert_cmpuint(gpuq_job_time_ns(job, GPUQ_STAGE_RUN), >, 0);
    g_assert_cmpuint(total_ns, >=, 20000000);
    g_assert_cmpuint(total_ns / 1000, <=, g_get_monotonic_time() - before_us);
}

static void test_all_four_gpus_take_work(Fixture *f)
{
    g_autoptr(GHashTable) devices = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    g_assert_cmpuint(gpuq_device_count(f->peer->client), ==, 4);
    g_assert_true(gpuq_is_simulated(f->peer->client));
    /* A GPU whose first executor is still starting may miss a round. */
    for (int round = 0; round < 20 && g_hash_table_size(devices) < 4; round++) {
        gpuq_job *jobs[16];

        for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++)
            jobs[i] = submitted(job_nap(f->peer, 20));
        for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
            assert_ends(jobs[i], GPUQ_OK, "");
            g_hash_table_add(devices, g_strdup(gpuq_job_device(jobs[i])));
            gpuq_job_free(jobs[i]);
        }
    }
    g_assert_cmpuint(g_hash_table_size(devices), ==, 4);
}

static void test_all_of_it(Fixture *f)
{
    test_every_kind_in_ordinary_memory(f);
    test_every_kind_in_zero_copy_memory(f);
    test_steps_run_in_order(f);
    test_mixed_batches_are_right(f);
}

static void test_in_thread(Fixture *f)
{
    g_autoptr(cJSON) status = daemon_status(f->daemon);

    g_assert_cmpstr(json_text_at(status, "isolation"), ==, "thread");
    test_all_of_it(f);
}

/* With every copy late, an answer that is sent before its last copy shows as wrong bytes. */
static void test_ok_waits_for_the_last_copy(Fixture *f)
{
    uint8_t *memory = gpuq_alloc(f->peer->client, MIB);

    run_every_kind(f->peer, memory, 100);
    run_every_kind(f->peer, memory, 100);
    run_every_kind(f->peer, memory, SLAB_LIMIT_BYTES + 1);
    gpuq_free(memory);
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/buffers/every-kind-in-ordinary-memory", NULL, test_every_kind_in_ordinary_memory);
    fixture_add("/buffers/every-kind-in-zero-copy-memory", NULL,
                test_every_kind_in_zero_copy_memory);
    fixture_add("/buffers/large-ones-arrive-whole", NULL, test_large_buffers_arrive_whole);
    fixture_add("/buffers/outputs-never-show-an-earlier-job", NULL,
                test_outputs_never_show_an_earlier_job);
    fixture_add("/buffers/overflow-the-slab-into-the-pool", NULL,
                test_buffers_overflow_the_slab_into_the_pool);
    fixture_add("/buffers/addresses-are-aligned-offset-or-null", NULL,
                test_addresses_are_aligned_offset_or_null);
    fixture_add("/buffers/empty-ones-run", NULL, test_empty_buffers_and_empty_jobs_run);
    fixture_add("/jobs/steps-run-in-order", NULL, test_steps_run_in_order);
    fixture_add("/jobs/mixed-batches-are-right", NULL, test_mixed_batches_are_right);
    fixture_add("/jobs/a-verdict-fails-its-own-job", NULL, test_a_verdict_fails_its_own_job);
    fixture_add("/jobs/a-result-says-where-and-how-long", NULL,
                test_a_result_says_where_and_how_long);
    fixture_add("/jobs/all-four-gpus-take-work", DAEMON(.simulator_only = true),
                test_all_four_gpus_take_work);
    fixture_add("/jobs/ok-waits-for-the-last-copy", DAEMON(.gpus = 1, .faults = "late-copy,ms=10"),
                test_ok_waits_for_the_last_copy);
    fixture_add("/jobs/are-right-with-thread-isolation", DAEMON(.flags = "--isolation thread"),
                test_in_thread);
    fixture_add("/jobs/are-right-while-spinning",
                DAEMON(.gpus = 1, .flags = "--set daemon.spin=on", .simulator_only = true),
                test_mixed_batches_are_right);
    return fixture_run();
}
