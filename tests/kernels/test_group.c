/* Groups of jobs, and the forms of a built-in that use them: spread, asynchronous, or as steps. */
#include <math.h>
#include <string.h>

#include "tests/kernels/harness.h"

typedef struct Ending {
    gint calls;
    gpuq_status status;
    size_t jobs;
    GThread *thread;
} Ending;

/* a b = c, where b doubles. */
typedef struct Doubling {
    gpuq_array a, b, c;
} Doubling;

static void note_ending(gpuq_group *group, void *user_data)
{
    Ending *ending = user_data;

    ending->status = gpuq_group_status(group);
    ending->jobs = gpuq_group_size(group);
    ending->thread = g_thread_self();
    g_atomic_int_inc(&ending->calls);
}

static void assert_ended(const Ending *ending, int calls, gpuq_status status)
{
    assert_ok(gpuq_flush(client));
    g_assert_cmpint(g_atomic_int_get(&ending->calls), ==, calls);
    g_assert_cmpint(ending->status, ==, status);
    g_assert_true(ending->thread != g_thread_self());
}

static Doubling doubling_new(size_t batch, size_t rows, size_t columns, Layout layout)
{
    Doubling doubling = {host_new(GPUQ_F32, batch, rows, columns, layout),
                         host_new(GPUQ_F32, 1, columns, columns, ROW_MAJOR),
                         host_new(GPUQ_F32, batch, rows, columns, layout)};

    host_randomise(&doubling.a);
    for (size_t i = 0; i < columns * columns; i++)
        host_set(&doubling.b, 0, i / columns, i % columns, 2 * (i / columns == i % columns));
    return doubling;
}

static void doubling_check(const Doubling *doubling)
{
    const gpuq_array *a = &doubling->a;

    for (size_t matrix = 0; matrix < a->batch; matrix++)
        for (size_t i = 0; i < a->rows * a->columns; i++)
            g_assert_cmpfloat(host_get(&doubling->c, matrix, i / a->columns, i % a->columns), ==,
                              2 * host_get(a, matrix, i / a->columns, i % a->columns));
}

static void doubling_clear(Doubling *doubling)
{
    host_free(&doubling->a);
    host_free(&doubling->b);
    host_free(&doubling->c);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Doubling, doubling_clear)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(gpuq_group, gpuq_group_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(gpuq_event, gpuq_event_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(gpuq_job, gpuq_job_free)

static void test_large_work_is_spread_with_one_callback(void)
{
    const size_t shapes[][3] = {{101, 9, 16}, {1, 9001, 32}};

    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
        g_auto(Doubling) work =
            doubling_new(shapes[i][0], shapes[i][1], shapes[i][2], ROW_MAJOR_ODD);
        Ending ending = {0};

        assert_ok(gpuq_matmul_async(client, 1, &work.a, &work.b, 0, &work.c, note_ending, &ending));
        assert_ended(&ending, 1, GPUQ_OK);
        g_assert_cmpuint(MIN(ending.jobs, 2), ==, MIN(gpuq_device_count(client), 2));
        doubling_check(&work);
    }
}

static void test_small_or_pinned_work_is_one_job(void)
{
    g_auto(Doubling) small = doubling_new(2, 3, 3, ROW_MAJOR);
    g_auto(Doubling) large = doubling_new(101, 9, 16, ROW_MAJOR);
    g_autoptr(gpuq_group) group = gpuq_group_new(client);
    const char *last = gpuq_device_uuid(client, gpuq_device_count(client) - 1);

    gpuq_group_matmul(group, 1, &small.a, &small.b, 0, &small.c);
    gpuq_group_pin(group, last);
    gpuq_group_matmul(group, 1, &large.a, &large.b, 0, &large.c);
    assert_ok(gpuq_group_run(group));
    g_assert_cmpuint(gpuq_group_size(group), ==, 2);
    g_assert_cmpstr(gpuq_job_device(gpuq_group_job(group, 1)), ==, last);
    doubling_check(&small);
    doubling_check(&large);
}

static void test_a_group_runs_again_on_new_data(void)
{
    g_auto(Doubling) work = doubling_new(101, 9, 16, SCATTERED);
    g_autoptr(gpuq_group) group = gpuq_group_new(client);
    Ending ending = {0};

    gpuq_group_matmul(group, 1, &work.a, &work.b, 0, &work.c);
    g_assert_cmpint(gpuq_group_status(group), ==, GPUQ_PENDING);
    for (int run = 1; run <= 3; run++) {
        host_randomise(&work.a);
        assert_ok(gpuq_group_submit(group, note_ending, &ending));
        assert_ok(gpuq_group_wait(group, -1));
        g_assert_cmpint(g_atomic_int_get(&ending.calls), ==, run);
        doubling_check(&work);
    }
}

/* Each half is the other's gaps, so a job that wrote its gaps back would undo the other's work. */
static void test_outputs_may_interleave(void)
{
    g_auto(Doubling) work = doubling_new(1, 8, 8, ROW_MAJOR);
    g_autoptr(gpuq_group) group = gpuq_group_new(client);
    g_autoptr(gpuq_job) job = gpuq_job_new(client);
    gpuq_array b = work.b, c = work.c;

    b.columns = c.columns = 4;
    gpuq_group_matmul(group, 1, &work.a, &b, 0, &c);
    b.place.offset_bytes = c.place.offset_bytes = 4 * sizeof(float);
    gpuq_group_matmul(group, 1, &work.a, &b, 0, &c);
    assert_ok(gpuq_group_run(group));
    doubling_check(&work);

    gpuq_job_matmul(job, 1, &work.a, &b, 0, &c);
    assert_ends(gpuq_run(job), GPUQ_INVALID, "host array with gaps");
}

static void test_one_failed_part_fails_the_group(void)
{
    g_auto(gpuq_array) a = host_new(GPUQ_F64, 64, 8, 8, ROW_MAJOR);
    g_auto(gpuq_array) values = host_new(GPUQ_F64, 1, 64, 8, ROW_MAJOR);
    Ending ending = {0};

    host_randomise(&a);
    host_set(&a, 63, 1, 0, NAN);
    assert_ok(gpuq_eigh_async(client, &a, &values, NULL, note_ending, &ending));
    assert_ended(&ending, 1, GPUQ_INVALID);
    g_assert_cmpuint(MIN(ending.jobs, 2), ==, MIN(gpuq_device_count(client), 2));
    assert_ends(gpuq_eigh(client, &a, &values, NULL), GPUQ_INVALID, "NaN or infinite: 1");
}

static void test_a_wrongly_built_group_runs_nothing(void)
{
    g_auto(Doubling) work = doubling_new(1, 3, 4, ROW_MAJOR);
    g_autoptr(gpuq_group) group = gpuq_group_new(client);
    Ending ending = {0};

    gpuq_group_matmul(group, 1, &work.a, &work.b, 0, &work.c);
    gpuq_job_matmul(gpuq_group_add(group), 1, &work.a, &work.a, 0, &work.c);
    assert_ends(gpuq_group_submit(group, note_ending, &ending), GPUQ_INVALID, "do not match");
    assert_ends(gpuq_eigh_async(client, &work.a, &work.c, NULL, note_ending, &ending), GPUQ_INVALID,
                "square");
    assert_ended(&ending, 0, GPUQ_OK);
    g_assert_true(isnan(host_get(&work.c, 0, 0, 0)));

    g_assert_cmpint(gpuq_matmul(NULL, 1, &work.a, &work.b, 0, &work.c), ==, GPUQ_INVALID);
    g_assert_cmpint(gpuq_job_matmul(NULL, 1, &work.a, &work.b, 0, &work.c), ==, GPUQ_INVALID);
}

/* A job that follows a detached one is refused only when it is submitted. */
static void test_jobs_after_a_refused_one_are_cancelled(void)
{
    g_auto(Doubling) work = doubling_new(1, 3, 4, ROW_MAJOR);

    for (size_t refused = 0; refused < 3; refused++) {
        g_autoptr(gpuq_group) group = gpuq_group_new(client);

        for (int i = 0; i < 4; i++)
            gpuq_job_matmul(gpuq_group_add(group), 1, &work.a, &work.b, 0, &work.c);
        assert_ok(gpuq_group_run(group));
        assert_ok(gpuq_job_after_detached(gpuq_group_job(group, refused), 1));
        assert_ends(gpuq_group_run(group), GPUQ_INVALID, "must be detached too");
        g_assert_cmpint(gpuq_job_status(gpuq_group_job(group, refused)), ==, GPUQ_INVALID);
        for (size_t i = refused + 1; i < 4; i++)
            g_assert_cmpint(gpuq_job_status(gpuq_group_job(group, i)), ==, GPUQ_CANCELLED);
    }
}

static void test_a_refused_run_leaves_nothing_of_the_last(void)
{
    g_auto(Doubling) work = doubling_new(1, 3, 4, ROW_MAJOR);

    for (int is_job_wrong = 0; is_job_wrong < 2; is_job_wrong++) {
        g_autoptr(gpuq_group) group = gpuq_group_new(client);
        g_autoptr(gpuq_job) later = gpuq_job_new(client);

        for (int i = 0; i < 2; i++)
            gpuq_group_matmul(group, 1, &work.a, &work.b, 0, &work.c);
        assert_ok(gpuq_group_run(group));
        if (is_job_wrong)
            gpuq_job_pin(gpuq_group_job(group, 1), "no such GPU");
        else
            gpuq_group_matmul(group, 1, &work.a, &work.a, 0, &work.c);
        g_assert_cmpint(gpuq_group_submit(group, NULL, NULL), ==, GPUQ_INVALID);
        g_assert_cmpint(gpuq_group_wait(group, -1), ==, GPUQ_INVALID);
        g_assert_cmpint(gpuq_job_status(gpuq_group_job(group, 0)), ==, GPUQ_CANCELLED);
        g_assert_cmpint(gpuq_job_status(gpuq_group_job(group, 1)), ==,
                        is_job_wrong ? GPUQ_INVALID : GPUQ_CANCELLED);

        g_autoptr(gpuq_event) event = gpuq_group_event(group);
        assert_ok(gpuq_job_after(later, event));
        assert_ends(gpuq_run(later), GPUQ_INTERRUPTED, "which ended invalid");
    }
}

/* The second job is refused as it is submitted, and is itself the writer or comes before it. */
static void test_a_writer_that_is_never_sent_damages_its_resident(void)
{
    g_auto(Doubling) work = doubling_new(1, 3, 4, ROW_MAJOR);

    for (int writer = 1; writer < 3; writer++) {
        g_auto(gpuq_array) kept = resident_new(&work.a, 0);
        g_autoptr(gpuq_group) group = gpuq_group_new(client);
        float first;

        for (int i = 0; i < 3; i++)
            gpuq_job_matmul(gpuq_group_add(group), 1, &work.a, &work.b, 0,
                            i == writer ? &kept : &work.c);
        assert_ok(gpuq_job_after_detached(gpuq_group_job(group, 1), 1));
        assert_ends(gpuq_group_run(group), GPUQ_INVALID, "must be detached too");
        assert_ends(gpuq_resident_download(kept.place.resident, 0, &first, sizeof first),
                    GPUQ_INTERRUPTED, "was to write it");
        assert_ok(gpuq_resident_recover(kept.place.resident));
    }
}

/* The second group's job waits for one job of the first, and not for all of it. */
static void test_arrays_with_gaps_travel_with_their_own_job(void)
{
    g_auto(Doubling) work = doubling_new(1, 3, 4, SCATTERED);
    g_auto(gpuq_array) again = host_new(GPUQ_F32, 1, 3, 4, SCATTERED);
    g_autoptr(gpuq_group) first = gpuq_group_new(client);
    g_autoptr(gpuq_group) second = gpuq_group_new(client);

    gpuq_group_matmul(first, 1, &work.a, &work.b, 0, &work.c);
    gpuq_group_add(first);
    gpuq_group_matmul(second, 1, &work.c, &work.b, 0, &again);
    assert_ok(gpuq_request(client, "{\"op\":\"pause\"}", NULL));
    assert_ok(gpuq_group_submit(first, NULL, NULL));

    g_autoptr(gpuq_event) event = gpuq_job_event(gpuq_group_job(first, 0));
    assert_ok(gpuq_job_after(gpuq_group_job(second, 0), event));
    assert_ok(gpuq_group_submit(second, NULL, NULL));
    assert_ok(gpuq_request(client, "{\"op\":\"resume\"}", NULL));
    assert_ok(gpuq_group_wait(second, -1));
    assert_ok(gpuq_group_wait(first, -1));
    doubling_check(&(Doubling){work.c, work.b, again});
}

static void test_an_empty_group_calls_back(void)
{
    g_autoptr(gpuq_group) group = gpuq_group_new(client);
    Ending ending = {0};

    assert_ok(gpuq_group_submit(group, note_ending, &ending));
    assert_ended(&ending, 1, GPUQ_OK);
}

static void test_cancel_ends_every_job(void)
{
    size_t n = harness_is_fast() ? 2000 : 200;
    g_auto(gpuq_array) a = host_new(GPUQ_F32, 8, n, n, ROW_MAJOR);
    g_auto(gpuq_array) values = host_new(GPUQ_F32, 1, 8, n, ROW_MAJOR);
    g_autoptr(gpuq_group) group = gpuq_group_new(client);
    Ending ending = {0};

    memset(a.place.host, 0x3c, host_size_bytes(&a));
    gpuq_group_eigh(group, &a, &values, NULL);
    assert_ok(gpuq_group_submit(group, note_ending, &ending));
    assert_ok(gpuq_group_cancel(group));

    /* Cancelling races with finishing, but the group and its jobs must agree. */
    gpuq_status status = gpuq_group_wait(group, -1), worst = GPUQ_OK;
    for (size_t i = 0; i < gpuq_group_size(group); i++)
        worst = MAX(worst, gpuq_job_status(gpuq_group_job(group, i)));
    g_assert_true(status == worst && (status == GPUQ_CANCELLED || status == GPUQ_OK));
    assert_ended(&ending, 1, status);
}

static void block_in_callback(gpuq_group *group, void *user_data)
{
    Doubling *work = user_data;

    g_assert_cmpint(gpuq_group_status(group), ==, GPUQ_OK);
    g_assert_cmpint(gpuq_matmul(client, 3, &work->a, &work->b, 0, &work->c), ==, GPUQ_INVALID);
}

static void test_blocking_in_a_callback_submits_nothing(void)
{
    g_auto(Doubling) work = doubling_new(101, 9, 16, ROW_MAJOR);

    assert_ok(gpuq_matmul_async(client, 1, &work.a, &work.b, 0, &work.c, block_in_callback, &work));
    assert_ok(gpuq_flush(client));
    doubling_check(&work);
}

static void run_in_callback(gpuq_job *job G_GNUC_UNUSED, void *group)
{
    g_assert_cmpint(gpuq_group_run(group), ==, GPUQ_INVALID);
}

static void test_a_run_that_a_callback_may_not_wait_for_is_not_ok(void)
{
    g_auto(Doubling) work = doubling_new(1, 3, 4, ROW_MAJOR);
    g_autoptr(gpuq_group) group = gpuq_group_new(client);
    g_autoptr(gpuq_job) job = gpuq_job_new(client);

    for (int size = 1; size <= 2; size++) {
        gpuq_group_matmul(group, 1, &work.a, &work.b, 0, &work.c);
        assert_ok(gpuq_group_run(group));
        assert_ok(gpuq_submit(job, run_in_callback, group));
        assert_ok(gpuq_flush(client));
        g_assert_cmpint(gpuq_group_status(group), ==, GPUQ_INVALID);
    }
}

static void test_asynchronous_reduce_and_compare(void)
{
    const int32_t numbers[] = {3, 4, 5, 3, 4, 6};
    int64_t sum = 0;
    gpuq_array x = gpuq_vector(gpuq_in_host(numbers), GPUQ_I32, 3);
    gpuq_array y = gpuq_vector(gpuq_in_host(numbers + 3), GPUQ_I32, 3);
    gpuq_array result = gpuq_vector(gpuq_in_host(&sum), GPUQ_I64, 1);
    gpuq_comparison report;
    Ending summed = {0}, compared = {0};

    assert_ok(gpuq_reduce_async(client, GPUQ_SUM, &x, NULL, &result, note_ending, &summed));
    assert_ok(gpuq_compare_async(client, &x, &y, 0, 0, &report, note_ending, &compared));
    assert_ended(&summed, 1, GPUQ_OK);
    assert_ended(&compared, 1, GPUQ_CHECK_FAILED);
    g_assert_cmpint(sum, ==, 12);
    g_assert_cmpuint(report.worst_index, ==, 2);
}

/* The eigenvalues of x' x sum to the square of x's norm. */
static void test_steps_pass_data_within_a_job(void)
{
    g_auto(gpuq_array) host = host_new(GPUQ_F64, 1, 20, 7, ROW_MAJOR);
    g_autoptr(gpuq_job) job = gpuq_job_new(client);
    gpuq_buffer *input = gpuq_buffer_in(job, host.place.host, host_size_bytes(&host));
    gpuq_buffer *scratch = gpuq_buffer_scratch(job, 1024);
    gpuq_array x = gpuq_matrix(gpuq_in_buffer(input, 0), GPUQ_F64, 20, 7);
    gpuq_array transposed = gpuq_transposed(x);
    gpuq_array gram = gpuq_matrix(gpuq_in_buffer(scratch, 0), GPUQ_F64, 7, 7);
    gpuq_array values = gpuq_vector(gpuq_in_buffer(scratch, 512), GPUQ_F64, 7);
    gpuq_array trace = gpuq_vector(gpuq_in_buffer(scratch, 768), GPUQ_F64, 1);
    gpuq_array squares = gpuq_vector(gpuq_in_buffer(scratch, 776), GPUQ_F64, 1);

    gpuq_job_matmul(job, 1, &transposed, &x, 0, &gram);
    gpuq_job_eigh(job, &gram, &values, NULL);
    gpuq_job_reduce(job, GPUQ_SUM, &values, NULL, &trace);
    gpuq_job_reduce(job, GPUQ_DOT, &x, &x, &squares);
    gpuq_job_compare(job, &trace, &squares, 1e-13, 0, NULL);
    for (int run = 0; run < 2; run++) {
        host_randomise(&host);
        assert_ok(gpuq_run(job));
    }
    gpuq_job_compare(job, &trace, &squares, 0, 0, &gram.place);
    assert_ok(gpuq_run(job));

    values.columns = 1;
    gpuq_job_compare(job, &trace, &values, 1e-13, 0, NULL);
    assert_ends(gpuq_run(job), GPUQ_CHECK_FAILED, "elements that differ: 1");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/group/large-work-is-spread", test_large_work_is_spread_with_one_callback);
    g_test_add_func("/group/small-or-pinned-work-is-one-job", test_small_or_pinned_work_is_one_job);
    g_test_add_func("/group/runs-again-on-new-data", test_a_group_runs_again_on_new_data);
    g_test_add_func("/group/outputs-may-interleave", test_outputs_may_interleave);
    g_test_add_func("/group/one-failed-part-fails-it", test_one_failed_part_fails_the_group);
    g_test_add_func("/group/wrongly-built-runs-nothing", test_a_wrongly_built_group_runs_nothing);
    g_test_add_func("/group/after-a-refusal", test_jobs_after_a_refused_one_are_cancelled);
    g_test_add_func("/group/a-refused-run", test_a_refused_run_leaves_nothing_of_the_last);
    g_test_add_func("/group/an-unsent-writer",
                    test_a_writer_that_is_never_sent_damages_its_resident);
    g_test_add_func("/group/gaps-travel-with-their-job",
                    test_arrays_with_gaps_travel_with_their_own_job);
    g_test_add_func("/group/empty-calls-back", test_an_empty_group_calls_back);
    g_test_add_func("/group/cancel-ends-every-job", test_cancel_ends_every_job);
    g_test_add_func("/group/blocking-in-a-callback", test_blocking_in_a_callback_submits_nothing);
    g_test_add_func("/group/run-in-a-callback",
                    test_a_run_that_a_callback_may_not_wait_for_is_not_ok);
    g_test_add_func("/group/asynchronous-reduce-and-compare", test_asynchronous_reduce_and_compare);
    g_test_add_func("/group/steps-pass-data-within-a-job", test_steps_pass_data_within_a_job);
    return harness_run();
}
