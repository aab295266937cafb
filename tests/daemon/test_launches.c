/* What a launch can ask for: shared memory, structs, symbols, printing, clusters and more. */
#include "tests/support/fixture.h"

static void test_dynamic_shared_memory_up_to_the_limit(Fixture *f)
{
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "features.ptx");
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, module, "use_shared");
    uint32_t value = 0, expected = 0;

    gpuq_job_pin(job, "0");
    gpuq_arg_buffer(launch, 0, gpuq_buffer_inout(job, &value, &value, sizeof value), 0);
    gpuq_arg_u32(launch, 1, 4);
    gpuq_launch_shared(launch, UINT32_MAX);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "use_shared has 16 static, which leaves ");

    uint32_t most_bytes = g_ascii_strtoull(strrchr(gpuq_job_message(job), ' '), NULL, 10);
    const uint32_t sizes[] = {4, 49152 - 16, 49152, 49152, most_bytes, 4, most_bytes};
    g_assert_cmpuint(most_bytes, >, 49152);
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        gpuq_launch_shared(launch, sizes[i]);
        gpuq_arg_u32(launch, 1, sizes[i]);
        assert_ok(gpuq_run(job));
        g_assert_cmpuint(value, ==, expected += 2);
    }

    g_autofree char *limit = g_strdup_printf("this GPU's limit is %u", most_bytes + 16);
    gpuq_launch_shared(launch, most_bytes + 1);
    assert_fails(gpuq_run(job), GPUQ_INVALID, limit);
}

static void test_a_struct_has_addresses_patched_in(Fixture *f)
{
    typedef struct {
        uint8_t scale;
        const uint32_t *from;
        uint32_t count;
        uint32_t *to;
    } Span;
    const uint32_t from[] = {1, 2, 3, 4};
    uint32_t to[5];
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "features.ptx");
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = launch_over(job, module, "scale_span", 32);
    gpuq_buffer *in = gpuq_buffer_in(job, from, sizeof from);

    gpuq_arg_bytes(launch, 0, &(Span){.scale = 10, .count = 3}, sizeof(Span));
    gpuq_arg_patch(launch, 0, offsetof(Span, from), in, 0);
    gpuq_arg_patch(launch, 0, offsetof(Span, to), gpuq_buffer_out(job, to, sizeof to), 4);
    assert_ok(gpuq_run(job));
    g_assert_cmpmem(to, sizeof to, ((uint32_t[]){0, 10, 20, 30, 0}), sizeof to);

    gpuq_arg_patch(launch, 0, offsetof(Span, from), in, 4);
    assert_ok(gpuq_run(job));
    g_assert_cmpmem(to, sizeof to, ((uint32_t[]){0, 20, 30, 40, 0}), sizeof to);
    assert_fails(gpuq_arg_patch(launch, 0, sizeof(Span) - 7, in, 0), GPUQ_INVALID, "does not fit");
}

static void test_arguments_of_every_width_line_up(Fixture *f)
{
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "features.ptx");
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, module, "mix_scalars");
    uint32_t wide[1000] = {[999] = 50};
    double sums[2];

    gpuq_job_pin(job, "0");
    gpuq_arg_buffer(launch, 0, gpuq_buffer_out(job, sums, sizeof sums), 0);
    gpuq_arg_bytes(launch, 1, &(int8_t){-3}, 1);
    gpuq_arg_f64(launch, 2, 0.5);
    gpuq_arg_bytes(launch, 3, &(uint16_t){60000}, 2);
    gpuq_arg_i64(launch, 4, -(INT64_C(1) << 40));
    gpuq_arg_f32(launch, 5, 0.25f);
    for (wide[0] = 0; wide[0] < 3; wide[0]++) {
        gpuq_arg_bytes(launch, 6, wide, sizeof wide);
        assert_ok(gpuq_run(job));
        g_assert_cmpfloat(sums[0], ==, 59997.75 - 0x1p40);
        g_assert_cmpfloat(sums[1], ==, 50 + wide[0]);
    }
}

/* One kernel in changing shapes, with several launches of each in flight together. */
static void test_grids_and_blocks_have_three_dimensions(Fixture *f)
{
    enum {
        JOBS = 120,
        MOST_THREADS = 4 * 3 * 2 * 5 * 2 * 3
    };
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "features.ptx");
    g_autofree uint32_t *numbers = g_new(uint32_t, JOBS * MOST_THREADS);
    uint32_t threads[JOBS];

    for (size_t i = 0; i < JOBS; i++) {
        g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
        gpuq_launch *launch = gpuq_job_launch(job, module, "number_threads");
        uint32_t x = 1 + i % 4, y = 1 + i % 3, z = 1 + i / 7 % 2, width = 1 + i % 5;

        threads[i] = x * y * z * width * 2 * 3;
        gpuq_launch_grid(launch, x, y, z);
        gpuq_launch_block(launch, width, 2, 3);
        gpuq_arg_buffer(
            launch, 0,
            gpuq_buffer_out(job, numbers + i * MOST_THREADS, MOST_THREADS * sizeof *numbers), 0);
        submitted(job);
    }
    assert_ok(gpuq_flush(f->peer->client));
    for (size_t i = 0; i < JOBS; i++) {
        for (size_t j = 0; j < MOST_THREADS; j++)
            g_assert_cmpuint(numbers[i * MOST_THREADS + j], ==, j < threads[i] ? j + 1 : 0);
    }
}

static void test_a_cxx_kernel_is_found_by_its_plain_name(Fixture *f)
{
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "features.ptx");
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    int32_t value = 5;
    gpuq_buffer *buffer = gpuq_buffer_inout(job, &value, &value, sizeof value);

    gpuq_arg_buffer(gpuq_job_launch(job, module, "negate"), 0, buffer, 0);
    gpuq_arg_buffer(gpuq_job_launch(job, module, "_Z12add_constantILi2EEvPj"), 0, buffer, 0);
    assert_ok(gpuq_run(job));
    g_assert_cmpint(value, ==, -3);

    gpuq_arg_buffer(gpuq_job_launch(job, module, "add_constant"), 0, buffer, 0);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "could mean 2 of the module's kernels");
}

typedef struct {
    uint32_t total, weights[4], result;
} Weighing;

static void add_weighing(gpuq_job *job, gpuq_module *module, Weighing *weighing)
{
    gpuq_job_symbol(job, module, "weights",
                    gpuq_buffer_in(job, weighing->weights, sizeof weighing->weights));
    gpuq_job_symbol(job, module, "total",
                    gpuq_buffer_in(job, &weighing->total, sizeof weighing->total));

    gpuq_launch *launch = gpuq_job_launch(job, module, "weigh_total");
    gpuq_arg_buffer(launch, 0, gpuq_buffer_out(job, &weighing->result, sizeof weighing->result), 0);
    gpuq_arg_u32(launch, 1, 3);
}

static void test_symbols_hold_for_the_launches_after_them(Fixture *f)
{
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "features.fatbin");
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    Weighing first = {2, {0, 0, 0, 10}, 0}, second = {3, {0, 0, 0, 100}, 0};

    add_weighing(job, module, &first);
    add_weighing(job, module, &second);
    assert_ok(gpuq_run(job));
    g_assert_cmpuint(first.result, ==, 20);
    g_assert_cmpuint(second.result, ==, 300);

    gpuq_job_symbol(job, module, "total", gpuq_buffer_scratch(job, 5));
    assert_fails(gpuq_run(job), GPUQ_INVALID, "the variable total has 4 bytes, but was given 5");
    gpuq_job_reset(job);
    gpuq_job_symbol(job, module, "totl", gpuq_buffer_scratch(job, 4));
    assert_fails(gpuq_run(job), GPUQ_INVALID, "\"totl\"");
}

/* Two connections have one module between them, and set its variable by symbol and by kernel. */
static void test_concurrent_jobs_do_not_share_variables(Fixture *f)
{
    g_autoptr(Peer) other = peer_new(f->daemon, NULL);
    g_autoptr(gpuq_module) own = module_from_image(f->peer->client, f->data);
    g_autoptr(gpuq_module) others = module_from_image(other->client, f->data);
    Weighing weighings[400];

    for (uint32_t i = 0; i < G_N_ELEMENTS(weighings); i++) {
        g_autoptr(gpuq_job) job = gpuq_job_new(i % 2 ? other->client : f->peer->client);
        gpuq_module *module = i % 2 ? others : own;
        bool by_symbol = g_test_rand_int_range(0, 3) == 0;

        weighings[i] = (Weighing){i + 1, {[3] = by_symbol ? i : 1}, 0};
        if (by_symbol) {
            add_weighing(job, module, &weighings[i]);
        } else {
            gpuq_launch *launch = gpuq_job_launch(job, module, "set_total");

            gpuq_arg_u32(launch, 0, weighings[i].total);
            gpuq_arg_u64(launch, 1, 20000);
            gpuq_arg_buffer(gpuq_job_launch(job, module, "read_total"), 0,
                            gpuq_buffer_out(job, &weighings[i].result, sizeof(uint32_t)), 0);
        }
        gpuq_job_pin(job, "0");
        submitted(job);
    }
    assert_ok(gpuq_flush(f->peer->client));
    assert_ok(gpuq_flush(other->client));
    for (size_t i = 0; i < G_N_ELEMENTS(weighings); i++)
        g_assert_cmpuint(weighings[i].result, ==, weighings[i].total * weighings[i].weights[3]);
}

/* ---- Printing ------------------------------------------------------------------------------- */

static gpuq_job *job_printing(const Peer *peer, gpuq_module *module, uint32_t tag, uint32_t lines)
{
    gpuq_job *job = gpuq_job_new(peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, module, "print");

    gpuq_arg_u32(launch, 0, tag);
    gpuq_arg_u32(launch, 1, lines);
    gpuq_job_pin(job, "0");
    return job;
}

static void test_printing_reaches_the_right_job(Fixture *f)
{
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "printing.ptx");
    gpuq_job *jobs[90];

    for (uint32_t i = 0; i < G_N_ELEMENTS(jobs); i++)
        jobs[i] = submitted(i % 3 ? job_printing(f->peer, module, i, 2)
                                  : job_of_kernel(f->peer, "nothing"));
    for (uint32_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        g_autofree char *printed = g_strdup_printf("tag %u line 0\ntag %u line 1\n", i, i);

        assert_ends(jobs[i], GPUQ_OK, "");
        g_assert_cmpstr(gpuq_job_log(jobs[i]), ==, i % 3 ? printed : "");
        gpuq_job_free(jobs[i]);
    }
    g_assert_false(daemon_has_logged(f->daemon, "tag 1 line"));
}

static void test_a_long_log_is_capped(Fixture *f)
{
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "printing.ptx");
    g_autoptr(gpuq_job) verbose = job_printing(f->peer, module, 1000000000, 3500);
    g_autoptr(gpuq_job) next = job_printing(f->peer, module, 2, 1);

    assert_ok(gpuq_run(verbose));
    g_assert_true(g_str_has_prefix(gpuq_job_log(verbose), "tag 1000000000 line 0\n"));
    g_assert_true(g_str_has_suffix(gpuq_job_log(verbose), " more bytes were dropped]\n"));
    g_assert_cmpuint(strlen(gpuq_job_log(verbose)), <, 65 * KIB);
    assert_ok(gpuq_run(next));
    g_assert_cmpstr(gpuq_job_log(next), ==, "tag 2 line 0\n");
}

static void test_an_assertion_reaches_its_job(Fixture *f)
{
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);

    gpuq_arg_u32(gpuq_job_launch(job, f->peer->kernels, "assert_zero"), 0, 1);
    assert_fails(gpuq_run(job), GPUQ_FAULT, "CUDA_ERROR_ASSERT");
    assert_contains(gpuq_job_log(job), "value == 0");
}

/* ---- What takes a real GPU ------------------------------------------------------------------ */

static gpuq_module *hopper_module(const Peer *peer)
{
    if (skip_unless_possible(DAEMON(.gpu_only = true)))
        return NULL;
    if (gpuq_device_sm(peer->client, 0) / 10 == 9)
        return module_from_image(peer->client, "hopper.cubin");
    g_test_skip("it needs a GPU of compute capability 9");
    return NULL;
}

static void test_blocks_form_clusters(Fixture *f)
{
    g_autoptr(gpuq_module) module = hopper_module(f->peer);
    uint32_t numbers[32];

    if (!module)
        return;

    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, module, "read_neighbour");
    gpuq_arg_buffer(launch, 0, gpuq_buffer_out(job, numbers, sizeof numbers), 0);
    gpuq_launch_grid(launch, G_N_ELEMENTS(numbers), 1, 1);
    /* Sixteen is past the portable size. */
    for (uint32_t size = 2; size <= 16; size *= 2) {
        gpuq_launch_cluster(launch, size, 1, 1);
        assert_ok(gpuq_run(job));
        for (uint32_t i = 0; i < G_N_ELEMENTS(numbers); i++)
            g_assert_cmpuint(numbers[i], ==, i - i % size + (i + 1) % size);
    }
    gpuq_launch_cluster(launch, 32, 1, 1);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "the driver refused the launch");
    gpuq_launch_cluster(launch, 3, 1, 1);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "not a multiple of the cluster 3,1,1");
}

static void test_a_missing_cluster_costs_only_its_job(Fixture *f)
{
    static const char PTX[] = ".version 7.8\n.target sm_90\n.address_size 64\n"
                              ".visible .entry clustered() .explicitcluster { ret; }\n";
    g_autoptr(gpuq_module) module = NULL;

    assert_ok(gpuq_module_load(f->peer->client, PTX, strlen(PTX), &module));
    for (int i = 0; i < 2; i++) {
        g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
        gpuq_launch *launch = gpuq_job_launch(job, module, NULL);

        gpuq_launch_grid(launch, 2, 1, 1);
        if (i == 0)
            gpuq_launch_cluster(launch, 2, 1, 1);
        assert_ends(submitted(job), i == 0 ? GPUQ_OK : GPUQ_INVALID, "");
    }
    g_assert_cmpint(daemon_count(f->daemon, "devices.*.restarts"), ==, 0);
}

static void test_a_cooperative_launch_syncs_its_grid(Fixture *f)
{
    g_autoptr(gpuq_module) module = hopper_module(f->peer);
    uint32_t counts[64];

    if (!module)
        return;

    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, module, "count_arrivals");
    gpuq_arg_buffer(launch, 0, gpuq_buffer_out(job, counts, sizeof counts), 0);
    gpuq_arg_buffer(launch, 1, gpuq_buffer_scratch(job, sizeof(uint32_t)), 0);
    gpuq_launch_block(launch, 64, 1, 1);
    gpuq_launch_cooperative(launch, true);
    gpuq_job_timeout(job, 3000);

    gpuq_launch_grid(launch, 1000000, 1, 1);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "COOPERATIVE_LAUNCH_TOO_LARGE");
    gpuq_launch_grid(launch, G_N_ELEMENTS(counts), 1, 1);
    for (int round = 0; round < 3; round++) {
        assert_ok(gpuq_run(job));
        for (size_t i = 0; i < G_N_ELEMENTS(counts); i++)
            g_assert_cmpuint(counts[i], ==, G_N_ELEMENTS(counts));
    }
}

static void test_a_tensor_map_describes_a_buffer(Fixture *f)
{
    enum {
        WIDTH = 32,
        HEIGHT = 20,
        TYPE_UINT32 = 2
    };
    g_autoptr(gpuq_module) module = hopper_module(f->peer);
    const uint64_t strides_bytes[] = {WIDTH * sizeof(uint32_t)};
    uint32_t matrix[HEIGHT][WIDTH], tile[8][8];

    if (!module)
        return;

    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, module, "load_tile");
    gpuq_buffer *in = gpuq_buffer_in(job, matrix, sizeof matrix);
    gpuq_arg_buffer(launch, 0, gpuq_buffer_out(job, tile, sizeof tile), 0);
    gpuq_arg_tensor_map(launch, 1, in, 0, TYPE_UINT32, 2, (uint64_t[]){WIDTH, HEIGHT},
                        strides_bytes, (uint32_t[]){8, 8}, NULL, 0, 0, 0, 0);
    gpuq_arg_i32(launch, 2, 12);
    /* The last tile hangs over the edge, where it reads zeros. */
    for (int top = 0; top < HEIGHT; top += 8) {
        fill_randomly(matrix, sizeof matrix);
        gpuq_arg_i32(launch, 3, top);
        assert_ok(gpuq_run(job));
        for (int i = 0; i < 64; i++)
            g_assert_cmpuint(tile[i / 8][i % 8], ==,
                             top + i / 8 < HEIGHT ? matrix[top + i / 8][12 + i % 8] : 0);
    }

    gpuq_arg_tensor_map(launch, 1, in, 0, TYPE_UINT32, 2, (uint64_t[]){WIDTH, HEIGHT + 1},
                        strides_bytes, (uint32_t[]){8, 8}, NULL, 0, 0, 0, 0);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "spans 2688 bytes, but its buffer has 2560");
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/launch/dynamic-shared-memory-up-to-the-limit", NULL,
                test_dynamic_shared_memory_up_to_the_limit);
    fixture_add("/launch/a-struct-has-addresses-patched-in", NULL,
                test_a_struct_has_addresses_patched_in);
    fixture_add("/launch/arguments-of-every-width-line-up", NULL,
                test_arguments_of_every_width_line_up);
    fixture_add("/launch/grids-and-blocks-have-three-dimensions", NULL,
                test_grids_and_blocks_have_three_dimensions);
    fixture_add("/launch/a-cxx-kernel-is-found-by-its-plain-name", NULL,
                test_a_cxx_kernel_is_found_by_its_plain_name);
    fixture_add("/symbols/hold-for-the-launches-after-them", NULL,
                test_symbols_hold_for_the_launches_after_them);
    fixture_add_data("/symbols/concurrent-jobs-do-not-share-variables-in-ptx", NULL,
                     test_concurrent_jobs_do_not_share_variables, "features.ptx");
    fixture_add_data("/symbols/concurrent-jobs-do-not-share-variables-in-a-fatbin", NULL,
                     test_concurrent_jobs_do_not_share_variables, "features.fatbin");
    fixture_add("/printing/reaches-the-right-job", NULL, test_printing_reaches_the_right_job);
    fixture_add("/printing/a-long-log-is-capped", NULL, test_a_long_log_is_capped);
    fixture_add("/printing/an-assertion-reaches-its-job", NULL, test_an_assertion_reaches_its_job);
    fixture_add("/hopper/blocks-form-clusters", NULL, test_blocks_form_clusters);
    fixture_add("/hopper/a-missing-cluster-costs-only-its-job", SIMULATED(.gpus = 1),
                test_a_missing_cluster_costs_only_its_job);
    fixture_add("/hopper/a-cooperative-launch-syncs-its-grid", NULL,
                test_a_cooperative_launch_syncs_its_grid);
    fixture_add("/hopper/a-tensor-map-describes-a-buffer", NULL,
                test_a_tensor_map_describes_a_buffer);
    return fixture_run();
}
