/* What gpuq.h promises about handles, errors and memory. */
#include "tests/support/fixture.h"

#include <signal.h>
#include <unistd.h>

static void count_call(gpuq_job *job G_GNUC_UNUSED, void *calls)
{
    g_atomic_int_inc((int *)calls);
}

static void test_statuses_keep_their_numbers_and_names(void)
{
    static const char *const NAMES[] = {"ok",           "invalid", "compile_error", "too_large",
                                        "busy",         "denied",  "fault",         "check_failed",
                                        "timeout",      "expired", "cancelled",     "interrupted",
                                        "disconnected", "pending", "would_block",   "system_error"};

    for (size_t i = 0; i < G_N_ELEMENTS(NAMES); i++)
        g_assert_cmpstr(gpuq_status_name(i), ==, NAMES[i]);
    g_assert_nonnull(gpuq_status_name(1000));
    g_assert_cmpstr(gpuq_version(), ==, GPUQ_VERSION);
}

static void test_null_handles_are_errors(void)
{
    gpuq_resident *resident;
    gpuq_module *module;

    g_assert_null(gpuq_job_new(NULL));
    g_assert_null(gpuq_alloc(NULL, 1));
    g_assert_null(gpuq_job_launch(NULL, NULL, "k"));
    g_assert_null(gpuq_buffer_scratch(NULL, 1));
    assert_fails(gpuq_run(NULL), GPUQ_INVALID, "the job is NULL");
    assert_fails(gpuq_submit(NULL, NULL, NULL), GPUQ_INVALID, "the job is NULL");
    assert_fails(gpuq_wait(NULL, 0), GPUQ_INVALID, "the job is NULL");
    assert_fails(gpuq_cancel(NULL), GPUQ_INVALID, "the job is NULL");
    assert_fails(gpuq_flush(NULL), GPUQ_INVALID, "the client is NULL");
    assert_fails(gpuq_arg_buffer(NULL, 0, NULL, 0), GPUQ_INVALID, "the launch is NULL");
    assert_fails(gpuq_module_load(NULL, "", 0, &module), GPUQ_INVALID, "the client is NULL");
    assert_fails(gpuq_resident_new(NULL, 1, &resident), GPUQ_INVALID, "the client is NULL");
    assert_fails(gpuq_resident_upload(NULL, 0, "", 1), GPUQ_INVALID, "the resident is NULL");
    g_assert_cmpstr(gpuq_job_message(NULL), ==, "");
    gpuq_job_free(NULL);
    gpuq_module_free(NULL);
    gpuq_resident_free(NULL);
    gpuq_free(NULL);
    assert_ok(gpuq_close(NULL));
}

static void connect_through_environment(void *socket_path)
{
    g_autoptr(gpuq_client) client = NULL;

    g_setenv("GPUQ_SOCKET", socket_path, true);
    assert_ok(gpuq_connect(NULL, &client));
    g_assert_cmpuint(gpuq_device_count(client), >, 0);
}

static void test_the_environment_names_the_socket(Fixture *f)
{
    g_autofree char *missing = daemon_path(f->daemon, "missing.sock");
    gpuq_client *client;

    child_run(geteuid(), connect_through_environment, f->daemon->socket);
    assert_fails(gpuq_connect(missing, &client), GPUQ_DISCONNECTED, missing);
    g_assert_null(client);
}

static void test_a_job_remembers_its_first_error(Fixture *f)
{
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = gpuq_job_launch(job, f->peer->kernels, "increment");
    int calls = 0;

    gpuq_arg_buffer(launch, 0, gpuq_buffer_in(job, NULL, 4), 0);
    gpuq_job_pin(job, "no such GPU");
    assert_fails(gpuq_submit(job, count_call, &calls), GPUQ_INVALID, "its source is NULL");
    assert_ends(job, GPUQ_INVALID, "its source is NULL");
    assert_ok(gpuq_flush(f->peer->client));
    g_assert_cmpint(calls, ==, 0);

    assert_ok(gpuq_job_reset(job));
    gpuq_job_launch(job, f->peer->kernels, "nothing");
    assert_ok(gpuq_run(job));
}

static void test_handles_of_others_are_refused(Fixture *f)
{
    g_autoptr(Peer) other = peer_new(f->daemon, NULL);
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    g_autoptr(gpuq_job) sibling = gpuq_job_new(f->peer->client);

    g_assert_null(gpuq_job_launch(job, other->kernels, "nothing"));
    assert_fails(gpuq_run(job), GPUQ_INVALID, "the module is another connection's");
    gpuq_arg_buffer(gpuq_job_launch(sibling, f->peer->kernels, "misaligned"), 0,
                    gpuq_buffer_scratch(job, 8), 0);
    assert_fails(gpuq_run(sibling), GPUQ_INVALID, "the buffer is another job's");
}

static void test_a_finished_job_can_change_and_run_again(Fixture *f)
{
    uint32_t small[2] = {1, 2};
    g_autofree uint32_t *large = g_new0(uint32_t, 50000);
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = launch_over(job, f->peer->kernels, "triple_and_add", 50000);
    gpuq_buffer *buffer = gpuq_buffer_inout(job, small, small, sizeof small);

    gpuq_arg_buffer(launch, 0, buffer, 0);
    gpuq_arg_u32(launch, 1, 2);
    gpuq_arg_u32(launch, 2, 0);
    assert_ok(gpuq_run(job));

    uint64_t first_id = gpuq_job_id(job);
    assert_ends(submitted(job), GPUQ_OK, "");
    g_assert_cmpuint(gpuq_job_id(job), >, first_id);

    assert_ok(gpuq_buffer_rebind(buffer, large, large, 50000 * sizeof *large));
    gpuq_arg_u32(launch, 1, 50000);
    gpuq_arg_u32(launch, 2, 7);
    assert_ok(gpuq_run(job));
    for (size_t i = 0; i < 50000; i++)
        g_assert_cmpuint(large[i], ==, 7);
    g_assert_cmpuint(small[0], ==, 9);
    g_assert_cmpuint(small[1], ==, 18);
}

static void test_an_outstanding_job_cannot_change(Fixture *f)
{
    gpuq_job *job = occupy_gpu(f->daemon, f->peer, "0");

    assert_fails(gpuq_job_priority(job, 1), GPUQ_INVALID, "outstanding");
    assert_fails(gpuq_job_reset(job), GPUQ_INVALID, "outstanding");
    assert_fails(gpuq_submit(job, NULL, NULL), GPUQ_INVALID, "outstanding");
    g_assert_null(gpuq_buffer_scratch(job, 1));
    g_assert_cmpint(gpuq_wait(job, 0), ==, GPUQ_PENDING);
    g_assert_cmpint(gpuq_wait(job, 10), ==, GPUQ_PENDING);
    release_gpu(job);
}

static void expect_ok(gpuq_job *job, void *calls)
{
    g_assert_cmpint(gpuq_job_status(job), ==, GPUQ_OK);
    g_assert_true(g_str_has_prefix(gpuq_job_device(job), "GPU-"));
    count_call(job, calls);
}

static void test_a_job_keeps_what_it_needs_alive(Fixture *f)
{
    gpuq_module *module = module_from_image(f->peer->client, "kernels.fatbin");
    uint32_t *input = gpuq_alloc(f->peer->client, sizeof *input), output = 0;
    gpuq_job *job = gpuq_job_new(f->peer->client);
    gpuq_resident *resident;
    int calls = 0;

    *input = 41;
    assert_ok(gpuq_resident_new(f->peer->client, sizeof *input, &resident));
    gpuq_arg_u64(gpuq_job_launch(job, module, "nap"), 0, 50000000);

    gpuq_buffer *buffer = gpuq_buffer_resident(job, resident, GPUQ_WRITE);
    gpuq_launch *launch = gpuq_job_launch(job, module, "increment");
    gpuq_module_free(module);
    gpuq_resident_free(resident);
    gpuq_buffer_upload(buffer, 0, input, sizeof *input);
    gpuq_buffer_download(buffer, 0, &output, sizeof output);
    gpuq_arg_buffer(launch, 0, buffer, 0);
    gpuq_arg_u32(launch, 1, 1);
    assert_ok(gpuq_submit(job, expect_ok, &calls));
    gpuq_job_free(job);
    gpuq_free(input);

    uint32_t *next = gpuq_alloc(f->peer->client, sizeof *next);
    *next = 0;
    assert_ok(gpuq_flush(f->peer->client));
    g_assert_cmpint(calls, ==, 1);
    g_assert_cmpuint(output, ==, 42);
    gpuq_free(next);
}

static void test_handles_outlive_their_client(Fixture *f)
{
    uint32_t *value = gpuq_alloc(f->peer->client, sizeof *value);
    g_autoptr(gpuq_job) job = job_increment(f->peer, value, 1);
    g_autoptr(gpuq_resident) resident = NULL;

    *value = 1;
    assert_ok(gpuq_resident_new(f->peer->client, 4, &resident));
    submitted(job);
    assert_ok(gpuq_close(g_steal_pointer(&f->peer->client)));
    g_assert_cmpint(gpuq_job_status(job), ==, GPUQ_OK);
    g_assert_cmpuint(*value, ==, 2);

    daemon_assert_idle(f->daemon);
    assert_fails(gpuq_run(job), GPUQ_DISCONNECTED, "");
    assert_fails(gpuq_resident_download(resident, 0, value, 4), GPUQ_DISCONNECTED, "");
    gpuq_free(value);
}

static void test_freed_or_short_memory_is_refused(Fixture *f)
{
    uint32_t *values = gpuq_alloc(f->peer->client, 10 * sizeof *values);
    g_autoptr(gpuq_job) past_the_end = job_increment(f->peer, values + 1, 10);
    g_autoptr(gpuq_job) freed = job_increment(f->peer, values, 10);

    assert_fails(gpuq_run(past_the_end), GPUQ_INVALID, "at offset 4 of an allocation of 40");
    gpuq_free(values);
    assert_fails(gpuq_run(freed), GPUQ_INVALID, "gpuq_free()");
    g_assert_null(gpuq_alloc(f->peer->client, SIZE_MAX));
}

static void test_only_ordinary_memory_is_staged(Fixture *f)
{
    const size_t size_bytes = 8 * MIB;
    void *shared = gpuq_alloc(f->peer->client, size_bytes);
    g_autofree void *ordinary = g_malloc0(size_bytes);
    g_autoptr(gpuq_job) job = job_of_kernel(f->peer, "nothing");
    gpuq_buffer *buffer = gpuq_buffer_inout(job, shared, shared, size_bytes);
    gint64 pinned_bytes = daemon_count(f->daemon, "users.*.pinned_bytes");

    assert_ok(gpuq_run(job));
    g_assert_cmpint(daemon_count(f->daemon, "users.*.pinned_bytes"), ==, pinned_bytes);
    gpuq_buffer_rebind(buffer, ordinary, ordinary, size_bytes);
    assert_ok(gpuq_run(job));
    g_assert_cmpint(daemon_count(f->daemon, "users.*.pinned_bytes"), >, pinned_bytes);
    gpuq_free(shared);
}

static void test_any_pointer_works(Fixture *f)
{
    static const uint32_t READ_ONLY[] = {10, 20, 30};
    g_autoptr(Peer) other = peer_new(f->daemon, NULL);
    uint32_t *others = gpuq_alloc(other->client, sizeof READ_ONLY);
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    gpuq_launch *launch = launch_over(job, f->peer->kernels, "increment", 3);

    gpuq_arg_buffer(launch, 0, gpuq_buffer_inout(job, READ_ONLY, others, sizeof READ_ONLY), 0);
    gpuq_arg_u32(launch, 1, 3);
    assert_ok(gpuq_run(job));
    g_assert_cmpmem(others, sizeof READ_ONLY, ((uint32_t[]){11, 21, 31}), sizeof READ_ONLY);
    gpuq_free(others);
}

static void use_inherited_handles(void *data)
{
    const Fixture *f = data;
    gpuq_module *module;

    g_assert_null(gpuq_job_new(f->peer->client));
    assert_contains(gpuq_last_error(), "fork()");
    assert_fails(gpuq_module_load(f->peer->client, "", 0, &module), GPUQ_INVALID, "fork()");
    assert_fails(gpuq_flush(f->peer->client), GPUQ_INVALID, "fork()");
    peer_free(f->peer);

    g_autoptr(Peer) own = peer_new(f->daemon, NULL);
    assert_saxpy_works(own->client, own->kernels, 10);
}

static void test_handles_do_not_survive_fork(Fixture *f)
{
    assert_saxpy_works(f->peer->client, f->peer->kernels, 10);
    child_run(geteuid(), use_inherited_handles, f);
    assert_saxpy_works(f->peer->client, f->peer->kernels, 10);
}

static guint count_threads(void)
{
    g_autoptr(GDir) tasks = g_dir_open("/proc/self/task", 0, NULL);
    guint count = 0;

    while (g_dir_read_name(tasks))
        count++;
    return count;
}

static void test_a_blocking_run_starts_no_thread(Fixture *f)
{
    guint before = count_threads();

    for (int i = 0; i < 10; i++)
        assert_saxpy_works(f->peer->client, f->peer->kernels, 10);
    g_assert_cmpuint(count_threads(), <=, before);
}

static void test_jobs_end_once_when_the_daemon_dies(Fixture *f)
{
    g_autoptr(gpuq_job) running = occupy_gpu(f->daemon, f->peer, "0");
    uint32_t values[20] = {0};
    int calls[G_N_ELEMENTS(values)] = {0};
    gpuq_job *jobs[G_N_ELEMENTS(values)];

    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        jobs[i] = job_increment(f->peer, &values[i], 1);
        assert_ok(gpuq_submit(jobs[i], count_call, &calls[i]));
    }
    daemon_signal(f->daemon, SIGKILL);
    assert_ends(running, GPUQ_DISCONNECTED, "the daemon went away");
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        assert_ends(jobs[i], GPUQ_DISCONNECTED, "the daemon went away");
        assert_fails(gpuq_submit(jobs[i], count_call, &calls[i]), GPUQ_DISCONNECTED, "gone");
        g_assert_cmpint(calls[i], ==, 1);
        g_assert_cmpuint(values[i], ==, 0);
        gpuq_job_free(jobs[i]);
    }
    /* This writes to a socket that nobody reads, which must not raise SIGPIPE. */
    signal(SIGPIPE, SIG_DFL);
    assert_fails(gpuq_request(f->peer->client, "{\"op\":\"status\"}", NULL), GPUQ_DISCONNECTED, "");
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    g_test_add_func("/library/statuses-keep-their-numbers-and-names",
                    test_statuses_keep_their_numbers_and_names);
    g_test_add_func("/library/null-handles-are-errors", test_null_handles_are_errors);
    fixture_add("/library/the-environment-names-the-socket", NULL,
                test_the_environment_names_the_socket);
    fixture_add("/library/a-job-remembers-its-first-error", NULL,
                test_a_job_remembers_its_first_error);
    fixture_add("/library/handles-of-others-are-refused", NULL, test_handles_of_others_are_refused);
    fixture_add("/library/a-finished-job-can-change-and-run-again", NULL,
                test_a_finished_job_can_change_and_run_again);
    fixture_add("/library/an-outstanding-job-cannot-change", NULL,
                test_an_outstanding_job_cannot_change);
    fixture_add("/library/a-job-keeps-what-it-needs-alive", NULL,
                test_a_job_keeps_what_it_needs_alive);
    fixture_add("/library/handles-outlive-their-client", NULL, test_handles_outlive_their_client);
    fixture_add("/library/freed-or-short-memory-is-refused", NULL,
                test_freed_or_short_memory_is_refused);
    fixture_add("/library/only-ordinary-memory-is-staged", NULL,
                test_only_ordinary_memory_is_staged);
    fixture_add("/library/any-pointer-works", NULL, test_any_pointer_works);
    fixture_add("/library/handles-do-not-survive-fork", NULL, test_handles_do_not_survive_fork);
    fixture_add("/library/a-blocking-run-starts-no-thread", NULL,
                test_a_blocking_run_starts_no_thread);
    fixture_add("/library/jobs-end-once-when-the-daemon-dies",
                DAEMON(.gpus = 1, .simulator_only = true), test_jobs_end_once_when_the_daemon_dies);
    return fixture_run();
}
