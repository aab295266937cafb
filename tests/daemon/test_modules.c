/* Modules in every format, their cache, and what is said of a module or launch that is wrong. */
#include "tests/support/fixture.h"

#include <elf.h>

#define PTX_HEAD ".version 7.0\n.target sm_75\n.address_size 64\n"

static gpuq_status load_text(const Peer *peer, const char *text, gpuq_module **module)
{
    return gpuq_module_load(peer->client, text, strlen(text), module);
}

static GString *kernels_text(void)
{
    return g_string_new(g_bytes_get_data(test_image("kernels.ptx"), NULL));
}

/* A module with one kernel, which stores `number`. */
static gpuq_module *numbered_module(const Peer *peer, unsigned number)
{
    g_autofree char *text = g_strdup_printf(PTX_HEAD ".visible .entry put(.param .u64 to) {\n"
                                                     ".reg .u64 a; ld.param.u64 a, [to];\n"
                                                     "st.u32 [a], %u; ret; }\n",
                                            number);
    gpuq_module *module;

    assert_ok(load_text(peer, text, &module));
    return module;
}

static void assert_module_stores(const Peer *peer, gpuq_module *module, unsigned number)
{
    g_autoptr(gpuq_job) job = gpuq_job_new(peer->client);
    uint32_t stored = 0;

    gpuq_arg_buffer(gpuq_job_launch(job, module, NULL), 0,
                    gpuq_buffer_out(job, &stored, sizeof stored), 0);
    assert_ok(gpuq_run(job));
    g_assert_cmpuint(stored, ==, number);
}

static void assert_carries_on(const Fixture *f)
{
    assert_saxpy_works(f->peer->client, f->peer->kernels, 100);
}

static void test_every_format_is_right(Fixture *f)
{
    static const char *const FORMATS[] = {"ptx", "fatbin", "cubin"};
    bool runs_cubin = on_real_gpu() && gpuq_device_sm(f->peer->client, 0) / 10 == 9;

    for (size_t i = 0; i < G_N_ELEMENTS(FORMATS) - !runs_cubin; i++) {
        g_autofree char *relative = g_strconcat("share/tests/kernels.", FORMATS[i], NULL);
        g_autofree char *path = build_path(relative);
        g_autoptr(gpuq_module) module = NULL;
        char *text;

        assert_ok(gpuq_module_open(f->peer->client, path, &module));
        assert_saxpy_works(f->peer->client, module, on_real_gpu() ? 1048576 : 40000);
        assert_ok(gpuq_module_inspect(module, &text));

        g_autoptr(cJSON) description = cJSON_Parse(text);
        g_assert_cmpstr(json_text_at(description, "format"), ==, FORMATS[i]);
        g_assert_cmpstr(json_text_at(description, "hash"), ==, gpuq_module_hash(module));
        assert_contains(text, "{\"name\":\"saxpy\",\"parameter_bytes\":[4,4,8,8]");
        gpuq_string_free(text);
    }
}

static void test_the_simulator_refuses_a_cubin_by_name(Fixture *f)
{
    g_autoptr(gpuq_module) module = module_from_image(f->peer->client, "kernels.cubin");
    char *text;

    assert_fails(gpuq_module_inspect(module, &text), GPUQ_COMPILE_ERROR, "cubin");
    assert_carries_on(f);
}

static void test_ptx_from_other_editors_runs(Fixture *f)
{
    static const struct {
        const char *start, *line_end;
        size_t trailing_nuls;
    } STYLES[] = {
        {"", "\r\n", 0}, {"\xef\xbb\xbf", "\n", 0}, {"\xef\xbb\xbf// caf\xc3\xa9\r\n", "\r\n", 1}};

    for (size_t i = 0; i < G_N_ELEMENTS(STYLES); i++) {
        g_autoptr(GString) text = kernels_text();
        g_autoptr(gpuq_module) module = NULL;

        g_string_replace(text, "\n", STYLES[i].line_end, 0);
        g_string_prepend(text, STYLES[i].start);
        assert_ok(gpuq_module_load(f->peer->client, text->str, text->len + STYLES[i].trailing_nuls,
                                   &module));
        assert_saxpy_works(f->peer->client, module, 100);
    }
}

static void test_one_image_is_cached_once(Fixture *f)
{
    g_autoptr(Peer) other = peer_new(f->daemon, NULL);
    g_autoptr(gpuq_module) first = numbered_module(f->peer, 71);
    g_autoptr(gpuq_module) again = numbered_module(other, 71);
    g_autoptr(gpuq_module) different = numbered_module(f->peer, 72);

    g_assert_cmpstr(gpuq_module_hash(first), ==, gpuq_module_hash(again));
    g_assert_cmpstr(gpuq_module_hash(first), !=, gpuq_module_hash(different));
    assert_module_stores(f->peer, first, 71);

    gint64 misses = daemon_count(f->daemon, "modules.misses");
    assert_module_stores(other, again, 71);
    g_assert_cmpint(daemon_count(f->daemon, "modules.misses"), ==, misses);
    assert_module_stores(f->peer, different, 72);
    g_assert_cmpint(daemon_count(f->daemon, "modules.misses"), ==, misses + 1);
}

static void test_an_evicted_module_comes_back(Fixture *f)
{
    g_autoptr(GPtrArray) modules = g_ptr_array_new_with_free_func((GDestroyNotify)gpuq_module_free);

    for (unsigned i = 0; i < 6; i++)
        g_ptr_array_add(modules, numbered_module(f->peer, i));
    for (unsigned i = 0; i < 2 * modules->len; i++)
        assert_module_stores(f->peer, modules->pdata[i % modules->len], i % modules->len);
    await_true(daemon_count(f->daemon, "modules.cached") <= 2);
    g_assert_cmpint(daemon_count(f->daemon, "modules.misses"), >, modules->len);
}

static void test_a_job_may_use_several_modules(Fixture *f)
{
    g_autoptr(gpuq_module) module = numbered_module(f->peer, 41);
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    uint32_t value = 0;
    gpuq_buffer *buffer = gpuq_buffer_out(job, &value, sizeof value);

    gpuq_arg_buffer(gpuq_job_launch(job, module, "put"), 0, buffer, 0);

    gpuq_launch *launch = gpuq_job_launch(job, f->peer->kernels, "increment");
    gpuq_arg_buffer(launch, 0, buffer, 0);
    gpuq_arg_u32(launch, 1, 1);
    assert_ok(gpuq_run(job));
    g_assert_cmpuint(value, ==, 42);
}

/* ---- Modules that are wrong ----------------------------------------------------------------- */

static void test_broken_ptx_returns_the_log(Fixture *f)
{
    g_autoptr(gpuq_module) module = NULL;
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    char *text;

    assert_ok(load_text(f->peer, PTX_HEAD ".visible .entry k() {\nfrobnicate.u32;\n}\n", &module));
    gpuq_job_launch(job, module, "k");
    for (int round = 0; round < 2; round++) {
        assert_fails(gpuq_run(job), GPUQ_COMPILE_ERROR, "compile");
        assert_contains(gpuq_job_log(job), "frobnicate");
        assert_contains(gpuq_job_log(job), "line 5");
    }
    assert_fails(gpuq_module_inspect(module, &text), GPUQ_COMPILE_ERROR, "frobnicate");
    assert_carries_on(f);
}

static void test_code_for_another_gpu_names_both(Fixture *f)
{
    GBytes *cubin = test_image("other_gpu.cubin");
    g_autofree char *advice =
        g_strdup_printf("compile it for sm_%u", gpuq_device_sm(f->peer->client, 0));
    gpuq_module *module;

    assert_fails(load_text(f->peer, ".version 8.0\n.target sm_500\n.entry k() { ret; }", &module),
                 GPUQ_COMPILE_ERROR, "this PTX is for sm_500");
    assert_contains(gpuq_last_error(), advice);
    g_assert_null(module);
    if (gpuq_device_sm(f->peer->client, 0) != 75) {
        assert_fails(gpuq_module_load(f->peer->client, g_bytes_get_data(cubin, NULL),
                                      g_bytes_get_size(cubin), &module),
                     GPUQ_COMPILE_ERROR, "this cubin is for sm_75");
        assert_contains(gpuq_last_error(), advice);
    }
    assert_carries_on(f);
}

static void test_a_truncated_image_is_refused(Fixture *f)
{
    static const char *const NAMES[] = {"kernels.cubin", "kernels.fatbin"};

    for (size_t i = 0; i < G_N_ELEMENTS(NAMES); i++) {
        GBytes *image = test_image(NAMES[i]);
        size_t whole = g_bytes_get_size(image);
        size_t cuts[] = {4, 10, sizeof(Elf64_Ehdr), whole / 2, whole - 100, whole - 1};
        gpuq_module *module;

        for (size_t j = 0; j < G_N_ELEMENTS(cuts); j++)
            assert_fails(
                gpuq_module_load(f->peer->client, g_bytes_get_data(image, NULL), cuts[j], &module),
                GPUQ_INVALID, "truncated");
    }
    assert_carries_on(f);
}

static void test_what_is_no_module_is_refused(Fixture *f)
{
    g_autofree char *missing = daemon_path(f->daemon, "missing.ptx");
    gpuq_module *module;

    assert_fails(load_text(f->peer, "", &module), GPUQ_INVALID, "empty");
    assert_fails(load_text(f->peer, "__global__ void k() {}", &module), GPUQ_INVALID,
                 "not a cubin, a fatbin or PTX");
    assert_fails(load_text(f->peer, "\xff\xfe.v", &module), GPUQ_INVALID, "UTF-16");
    assert_fails(load_text(f->peer, "\xb1\x43\x62\x46....", &module), GPUQ_INVALID, "wrapper");
    assert_fails(gpuq_module_open(f->peer->client, missing, &module), GPUQ_SYSTEM_ERROR,
                 "missing.ptx: No such file");
    assert_fails(gpuq_module_open(f->peer->client, f->daemon->directory, &module),
                 GPUQ_SYSTEM_ERROR, "Is a directory");
    assert_carries_on(f);
}

/* ---- Launches that are wrong ---------------------------------------------------------------- */

static void test_an_unknown_kernel_lists_the_real_ones(Fixture *f)
{
    g_autoptr(gpuq_job) misspelt = job_of_kernel(f->peer, "saxpi");
    g_autoptr(gpuq_job) unnamed = job_of_kernel(f->peer, NULL);

    assert_fails(gpuq_run(misspelt), GPUQ_INVALID, "there is no kernel \"saxpi\"");
    assert_contains(gpuq_job_message(misspelt), "add_bytes, ");
    assert_contains(gpuq_job_message(misspelt), "saxpy, ");
    assert_fails(gpuq_run(unnamed), GPUQ_INVALID, "the kernel must be named");
    assert_contains(gpuq_job_message(unnamed), "saxpy, ");
    assert_carries_on(f);
}

static void test_wrong_arguments_say_what_was_expected(Fixture *f)
{
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, f->peer->kernels, "increment");
    uint32_t value = 7;
    gpuq_buffer *buffer = gpuq_buffer_inout(job, &value, &value, sizeof value);

    gpuq_arg_u32(launch, 1, 1);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "argument 0 of step 0 is not set");
    gpuq_arg_u32(launch, 0, 1);
    assert_fails(gpuq_run(job), GPUQ_INVALID,
                 "argument 0 of increment (counting from 0) takes 8 bytes, but was given 4");
    gpuq_arg_buffer(launch, 0, buffer, 5);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "offset 5 of buffer 0, which has 4 bytes");
    gpuq_arg_buffer(launch, 0, buffer, 0);
    gpuq_arg_f64(launch, 1, 1);
    assert_fails(gpuq_run(job), GPUQ_INVALID, "takes 4 bytes, but was given 8");
    g_assert_cmpuint(value, ==, 7);

    gpuq_arg_u32(launch, 1, 1);
    assert_ok(gpuq_run(job));
    gpuq_arg_u32(launch, 2, 1);
    assert_fails(gpuq_run(job), GPUQ_INVALID,
                 "increment takes 2 arguments (of 8, 4 bytes), but was given 3");
    g_assert_cmpuint(value, ==, 8);

    g_autoptr(gpuq_job) too_few = job_of_kernel(f->peer, "nap");
    assert_fails(gpuq_run(too_few), GPUQ_INVALID, "takes 1 argument (of 8 bytes), but was given 0");
}

static void test_wrong_dimensions_name_the_limit(Fixture *f)
{
    static const struct {
        uint32_t grid[3], block[3];
        const char *message;
    } CASES[] = {
        {{1, 1, 1}, {1025, 1, 1}, "a block of 1025 threads is too large: nothing allows at most"},
        {{1, 1, 1}, {32, 32, 2}, "a block of 2048 threads is too large"},
        {{1, 1, 1}, {65536, 65536, 1}, "a block of 4294967296 threads is too large"},
        {{1, 1, 1}, {1, 1, 65}, "the block's z is 65, but this GPU allows at most 64"},
        {{1, 65536, 1}, {1, 1, 1}, "the grid's y is 65536, but this GPU allows at most 65535"},
        {{UINT32_MAX, 1, 1}, {1, 1, 1}, "the grid's x is 4294967295"},
        {{0, 1, 1}, {1, 1, 1}, "every dimension must be at least 1"},
        {{1, 1, 1}, {1, 0, 1}, "every dimension must be at least 1"},
    };
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, f->peer->kernels, "nothing");

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        gpuq_launch_grid(launch, CASES[i].grid[0], CASES[i].grid[1], CASES[i].grid[2]);
        gpuq_launch_block(launch, CASES[i].block[0], CASES[i].block[1], CASES[i].block[2]);
        assert_fails(gpuq_run(job), GPUQ_INVALID, CASES[i].message);
    }
    gpuq_launch_block(launch, 16, 16, 4);
    assert_ok(gpuq_run(job));
}

static void test_a_wrong_job_spares_its_batch(Fixture *f)
{
    uint32_t values[300] = {0};
    gpuq_job *jobs[G_N_ELEMENTS(values)];

    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        jobs[i] = gpuq_job_new(f->peer->client);

        gpuq_launch *launch = gpuq_job_launch(jobs[i], f->peer->kernels, "increment");
        gpuq_arg_buffer(launch, 0, gpuq_buffer_out(jobs[i], &values[i], sizeof *values), 0);
        gpuq_arg_u32(launch, 1, 1);
        gpuq_launch_block(launch, i % 7 == 6 ? 2000 : 1, 1, 1);
        submitted(jobs[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        assert_ends(jobs[i], i % 7 == 6 ? GPUQ_INVALID : GPUQ_OK, "");
        g_assert_cmpuint(values[i], ==, i % 7 != 6);
        gpuq_job_free(jobs[i]);
    }
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/modules/every-format-is-right", NULL, test_every_format_is_right);
    fixture_add("/modules/every-format-is-right-with-thread-isolation",
                DAEMON(.flags = "--isolation thread"), test_every_format_is_right);
    fixture_add("/modules/the-simulator-refuses-a-cubin-by-name", DAEMON(.simulator_only = true),
                test_the_simulator_refuses_a_cubin_by_name);
    fixture_add("/modules/ptx-with-crlf-or-a-bom-runs", NULL, test_ptx_from_other_editors_runs);
    fixture_add("/modules/one-image-is-cached-once", NULL, test_one_image_is_cached_once);
    fixture_add("/modules/an-evicted-one-comes-back",
                DAEMON(.gpus = 1, .flags = "--set limits.cached_modules=2", .simulator_only = true),
                test_an_evicted_module_comes_back);
    fixture_add("/modules/a-job-may-use-several", NULL, test_a_job_may_use_several_modules);
    fixture_add("/bad-input/broken-ptx-returns-the-log", NULL, test_broken_ptx_returns_the_log);
    fixture_add("/bad-input/code-for-another-gpu-names-both", NULL,
                test_code_for_another_gpu_names_both);
    fixture_add("/bad-input/a-truncated-image-is-refused", NULL, test_a_truncated_image_is_refused);
    fixture_add("/bad-input/what-is-no-module-is-refused", NULL, test_what_is_no_module_is_refused);
    fixture_add("/bad-input/an-unknown-kernel-lists-the-real-ones", NULL,
                test_an_unknown_kernel_lists_the_real_ones);
    fixture_add("/bad-input/wrong-arguments-say-what-was-expected", NULL,
                test_wrong_arguments_say_what_was_expected);
    fixture_add("/bad-input/wrong-dimensions-name-the-limit", NULL,
                test_wrong_dimensions_name_the_limit);
    fixture_add("/bad-input/a-wrong-job-spares-its-batch", NULL, test_a_wrong_job_spares_its_batch);
    return fixture_run();
}
