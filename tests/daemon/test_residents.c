/* Memory that stays on a GPU between jobs: transfers, order, damage, and what it survives. */
#include "tests/support/fixture.h"

static gpuq_resident *resident_on(const Peer *peer, const char *device, size_t size_bytes)
{
    gpuq_resident *resident;

    assert_ok(gpuq_resident_new_on(peer->client, device, size_bytes, &resident));
    return resident;
}

/* Returns the bytes with which it was filled. */
static uint8_t *fill(gpuq_resident *resident)
{
    uint8_t *bytes = g_malloc(gpuq_resident_size(resident));

    fill_randomly(bytes, gpuq_resident_size(resident));
    assert_ok(gpuq_resident_upload(resident, 0, bytes, gpuq_resident_size(resident)));
    return bytes;
}

static void assert_holds(gpuq_resident *resident, const void *expected)
{
    size_t size_bytes = gpuq_resident_size(resident);
    g_autofree uint8_t *bytes = g_malloc(size_bytes);

    memset(bytes, 0xee, size_bytes);
    assert_ok(gpuq_resident_download(resident, 0, bytes, size_bytes));
    g_assert_cmpmem(bytes, size_bytes, expected, size_bytes);
}

static void assert_damaged(gpuq_resident *resident, const char *cause)
{
    assert_fails(gpuq_resident_download(resident, 0, &(char){0}, 1), GPUQ_INTERRUPTED, cause);
}

/* Applies a kernel whose parameters are (values, count, number) to the whole resident. */
static gpuq_job *job_on(const Peer *peer, gpuq_resident *resident, const char *kernel,
                        uint32_t number)
{
    size_t count = gpuq_resident_size(resident) / sizeof(uint32_t);
    gpuq_job *job = gpuq_job_new(peer->client);
    gpuq_launch *launch = launch_over(job, peer->kernels, kernel, count);

    gpuq_arg_buffer(launch, 0, gpuq_buffer_resident(job, resident, GPUQ_WRITE), 0);
    gpuq_arg_u32(launch, 1, count);
    gpuq_arg_u32(launch, 2, number);
    return job;
}

/* Reads the first word with a kernel. */
static gpuq_job *job_reading(const Peer *peer, gpuq_resident *resident, uint32_t *word)
{
    gpuq_job *job = gpuq_job_new(peer->client);
    gpuq_launch *launch = launch_over(job, peer->kernels, "add_bytes", sizeof *word);

    gpuq_arg_buffer(launch, 0, gpuq_buffer_out(job, word, sizeof *word), 0);
    gpuq_arg_buffer(launch, 1, gpuq_buffer_resident(job, resident, GPUQ_READ), 0);
    gpuq_arg_u32(launch, 2, sizeof *word);
    return job;
}

static void test_a_new_one_is_zeros(Fixture *f)
{
    g_autoptr(gpuq_resident) keeps_the_chunk = resident_on(f->peer, "0", 1);
    g_autofree uint8_t *zeros = g_malloc0(8 * MIB);

    for (size_t size_bytes = 7; size_bytes < 8 * MIB; size_bytes *= 100) {
        for (int round = 0; round < 2; round++) {
            g_autoptr(gpuq_resident) resident = resident_on(f->peer, "0", size_bytes);

            g_assert_cmpuint(gpuq_resident_size(resident), ==, size_bytes);
            assert_holds(resident, zeros);
            g_free(fill(resident));
        }
    }
}

static void test_parts_are_uploaded_downloaded_and_copied(Fixture *f)
{
    g_autoptr(gpuq_resident) first = resident_on(f->peer, "0", 1000);
    g_autoptr(gpuq_resident) second = NULL;
    char part[4] = "";

    assert_ok(gpuq_resident_new_beside(first, 500, &second));
    g_autofree uint8_t *one = fill(first), *two = fill(second);

    assert_ok(gpuq_resident_upload(first, 997, "abc", 3));
    assert_ok(gpuq_resident_download(first, 998, part, 2));
    g_assert_cmpstr(part, ==, "bc");
    assert_ok(gpuq_resident_copy(second, 1, first, 900, 100));
    assert_ok(gpuq_resident_copy(first, 0, first, 500, 500));
    memcpy(one + 997, (uint8_t[]){'a', 'b', 'c'}, 3);
    memcpy(two + 1, one + 900, 100);
    memcpy(one, one + 500, 500);

    assert_fails(gpuq_resident_upload(first, 998, "abc", 3), GPUQ_INVALID, "do not fit");
    assert_fails(gpuq_resident_download(first, SIZE_MAX, part, 2), GPUQ_INVALID, "do not fit");
    assert_fails(gpuq_resident_copy(first, 0, first, 99, 100), GPUQ_INVALID, "overlap");
    assert_holds(first, one);
    assert_holds(second, two);
}

static void test_a_copy_crosses_gpus(Fixture *f)
{
    const size_t size_bytes = 64 * MIB + 4097;
    g_autoptr(gpuq_resident) from = resident_on(f->peer, "1", size_bytes);
    g_autoptr(gpuq_resident) to = resident_on(f->peer, "2", size_bytes);
    g_autofree uint8_t *bytes = fill(from);

    assert_ok(gpuq_resident_copy(to, 0, from, 0, size_bytes));
    assert_ok(gpuq_resident_copy(to, 5, from, 1000, 10));
    memcpy(bytes + 5, bytes + 1000, 10);
    assert_holds(to, bytes);
}

/* Returns whether that brought them to one GPU, as one job would. */
static bool copy_between_named_ones(Fixture *f, size_t size_bytes)
{
    g_autoptr(gpuq_resident) from = NULL, to = NULL;
    gint64 moved_bytes = daemon_count(f->daemon, "moved_bytes");

    assert_ok(gpuq_resident_new_named(f->peer->client, "from", NULL, "0", size_bytes, &from));
    assert_ok(gpuq_resident_new_named(f->peer->client, "to", NULL, "1", size_bytes, &to));

    g_autofree uint8_t *bytes = fill(from);
    assert_ok(gpuq_resident_copy(to, 0, from, 0, size_bytes));
    assert_holds(to, bytes);
    assert_ok(gpuq_resident_remove(f->peer->client, "from"));
    assert_ok(gpuq_resident_remove(f->peer->client, "to"));
    return daemon_count(f->daemon, "moved_bytes") > moved_bytes;
}

/* No other connection's job can then come between reading the one and writing the other. */
static void test_named_ones_are_copied_in_one_job_if_they_fit(Fixture *f)
{
    g_assert_false(copy_between_named_ones(f, 20 * MIB));
    g_assert_true(copy_between_named_ones(f, 1000));
}

static void test_publishing_waits_for_a_draft_to_be_whole(Fixture *f)
{
    g_autoptr(gpuq_resident) draft = NULL, opened = NULL;

    assert_ok(gpuq_resident_new_draft(f->peer->client, "x", NULL, NULL, 4, &draft));

    g_autoptr(gpuq_job) failing = submitted(job_on(f->peer, draft, "no_such_kernel", 1));
    assert_fails(gpuq_resident_publish(draft), GPUQ_INTERRUPTED, "damaged");
    assert_fails(gpuq_resident_open(f->peer->client, "x", &opened), GPUQ_INVALID, "no resident");

    g_autofree uint8_t *bytes = fill(draft);
    assert_ok(gpuq_resident_publish(draft));
    assert_ok(gpuq_resident_open(f->peer->client, "x", &opened));
    assert_holds(opened, bytes);
    assert_ok(gpuq_resident_remove(f->peer->client, "x"));
}

static void test_jobs_follow_their_residents(Fixture *f)
{
    g_autoptr(gpuq_resident) here = resident_on(f->peer, "2", 64 * MIB);
    g_autoptr(gpuq_resident) beside = NULL, roomiest = NULL;

    assert_ok(gpuq_resident_new_beside(here, 4, &beside));
    assert_ok(gpuq_resident_new(f->peer->client, 4, &roomiest));
    g_assert_cmpstr(gpuq_resident_device(beside), ==, gpuq_device_uuid(f->peer->client, 2));
    g_assert_cmpstr(gpuq_resident_device(roomiest), !=, gpuq_resident_device(here));

    g_autoptr(gpuq_job) job = job_reading(f->peer, beside, &(uint32_t){0});
    assert_ok(gpuq_run(job));
    g_assert_cmpstr(gpuq_job_device(job), ==, gpuq_resident_device(here));

    gpuq_job_pin(job, "3");
    assert_ok(gpuq_run(job));
    g_assert_cmpstr(gpuq_job_device(job), ==, gpuq_device_uuid(f->peer->client, 3));
    gpuq_job_pin(job, NULL);
    gpuq_buffer_resident(job, roomiest, GPUQ_READ);
    assert_ok(gpuq_run(job));
    g_assert_cmpstr(gpuq_job_device(job), ==, gpuq_resident_device(here));
}

/* Priorities are random, and must not reorder them. */
static void test_order_holds_under_deep_pipelining(Fixture *f)
{
    enum {
        JOBS = 3000,
        RESIDENTS = 3
    };
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func((GDestroyNotify)gpuq_job_free);
    g_autofree uint32_t *seen = g_new0(uint32_t, JOBS), *expected = g_new0(uint32_t, JOBS);
    gpuq_resident *residents[RESIDENTS];
    uint32_t values[RESIDENTS] = {0};

    for (int i = 0; i < RESIDENTS; i++)
        residents[i] = resident_on(f->peer, "0", sizeof *values);
    for (int i = 0; i < JOBS; i++) {
        int which = g_test_rand_int_range(0, RESIDENTS), other = (which + 1) % RESIDENTS;
        int kind = g_test_rand_int_range(0, 20);
        gpuq_job *job = kind < 10   ? job_on(f->peer, residents[which], "triple_and_add", i)
                        : kind < 17 ? job_reading(f->peer, residents[which], &seen[i])
                                    : gpuq_job_new(f->peer->client);

        if (kind < 10) {
            values[which] = 3 * values[which] + i;
        } else if (kind < 17) {
            expected[i] = values[which];
        } else if (kind == 17) {
            gpuq_buffer_download(gpuq_buffer_resident(job, residents[which], GPUQ_READ), 0,
                                 &seen[i], sizeof *seen);
            expected[i] = values[which];
        } else if (kind == 18) {
            values[which] = seen[i] = expected[i] = g_test_rand_int();
            gpuq_buffer_upload(gpuq_buffer_resident(job, residents[which], GPUQ_WRITE), 0, &seen[i],
                               sizeof *seen);
        } else {
            gpuq_buffer *from = gpuq_buffer_resident(job, residents[other], GPUQ_READ);

            gpuq_job_copy(job, gpuq_buffer_resident(job, residents[which], GPUQ_WRITE), 0, from, 0,
                          sizeof *values);
            values[which] = values[other];
        }
        gpuq_job_priority(job, i < JOBS / 2 ? 0 : g_test_rand_int_range(-2, 3));
        g_ptr_array_add(jobs, submitted(job));
    }
    for (int i = 0; i < RESIDENTS; i++) {
        assert_holds(residents[i], &values[i]);
        gpuq_resident_free(residents[i]);
    }
    for (int i = 0; i < JOBS; i++) {
        assert_ends(jobs->pdata[i], GPUQ_OK, "");
        g_assert_cmpuint(seen[i], ==, expected[i]);
    }
}

static void test_a_reader_waits_for_a_writer_that_is_compiling(Fixture *f)
{
    static const char PTX[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                              ".visible .entry put(.param .u64 to) {\n.reg .u64 a;\n"
                              "ld.param.u64 a, [to]; st.u32 [a], 1234; ret; }\n";
    g_autoptr(gpuq_resident) resident = resident_on(f->peer, "0", 4);
    g_autoptr(gpuq_job) writer = gpuq_job_new(f->peer->client);
    g_autoptr(gpuq_module) module = NULL;

    assert_ok(gpuq_module_load(f->peer->client, PTX, strlen(PTX), &module));
    gpuq_arg_buffer(gpuq_job_launch(writer, module, NULL), 0,
                    gpuq_buffer_resident(writer, resident, GPUQ_WRITE), 0);
    submitted(writer);
    assert_holds(resident, &(uint32_t){1234});
}

static void test_a_fault_damages_it_until_a_whole_upload(Fixture *f)
{
    uint32_t word = 99;
    g_autoptr(gpuq_resident) resident = resident_on(f->peer, "0", 8);
    g_autoptr(gpuq_job) crash = job_on(f->peer, resident, "increment_then", CONDUCT_CRASH);
    g_autoptr(gpuq_job) writer = job_on(f->peer, resident, "increment_then", CONDUCT_GOOD);
    g_autoptr(gpuq_job) reader = job_reading(f->peer, resident, &word);

    assert_fails(gpuq_run(crash), GPUQ_FAULT, "CUDA_ERROR_ILLEGAL_ADDRESS");
    g_autofree char *cause = g_strdup_printf(
        "job %" G_GUINT64_FORMAT ", which wrote to it and ended as fault", gpuq_job_id(crash));
    assert_fails(gpuq_run(writer), GPUQ_INTERRUPTED, cause);
    assert_fails(gpuq_run(reader), GPUQ_INTERRUPTED, cause);
    assert_fails(gpuq_resident_upload(resident, 0, &word, 4), GPUQ_INTERRUPTED, cause);
    assert_damaged(resident, cause);
    g_assert_cmpuint(word, ==, 99);

    assert_ok(gpuq_resident_upload(resident, 0, (uint32_t[]){5, 6}, 8));
    assert_ok(gpuq_run(writer));
    assert_holds(resident, (uint32_t[]){6, 7});
}

static void test_a_refused_writer_damages_it_for_those_behind(Fixture *f)
{
    /* The first is refused by the executor, the second as soon as it reaches the daemon. */
    static const char *const KERNELS[] = {"no_such_kernel", "not\nplain"};

    for (size_t i = 0; i < G_N_ELEMENTS(KERNELS); i++) {
        g_autoptr(gpuq_resident) resident = resident_on(f->peer, "0", 4);
        g_autoptr(gpuq_resident) copy = resident_on(f->peer, "0", 4);
        gpuq_job *jobs[41];

        for (size_t j = 0; j < G_N_ELEMENTS(jobs); j++)
            jobs[j] =
                submitted(job_on(f->peer, resident, j == 20 ? KERNELS[i] : "triple_and_add", 1));
        for (size_t j = 0; j < G_N_ELEMENTS(jobs); j++) {
            assert_ends(jobs[j],
                        j < 20    ? GPUQ_OK
                        : j == 20 ? GPUQ_INVALID
                                  : GPUQ_INTERRUPTED,
                        j > 20 ? "ended as invalid" : "");
            gpuq_job_free(jobs[j]);
        }
        /* Damage spreads through a job that would have written another. */
        assert_fails(gpuq_resident_copy(copy, 0, resident, 0, 4), GPUQ_INTERRUPTED, "as invalid");
        assert_damaged(copy, "ended as interrupted");

        g_autofree uint8_t *bytes = fill(copy);
        assert_ok(gpuq_resident_copy(resident, 0, copy, 0, 4));
        assert_holds(resident, bytes);
    }
}

/* Later jobs are already in flight, or in the same batch, when the verdict is read. */
static void test_a_failed_check_damages_it_for_those_behind(Fixture *f)
{
    g_autoptr(gpuq_resident) resident = resident_on(f->peer, "0", 4);
    gpuq_job *jobs[200];
    uint32_t words[G_N_ELEMENTS(jobs)];

    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        jobs[i] = i % 2 ? job_reading(f->peer, resident, &words[i])
                        : job_on(f->peer, resident, "triple_and_add", 1);
        if (i % 2)
            continue;

        gpuq_launch *launch = gpuq_job_launch(jobs[i], f->peer->kernels, "increment");
        gpuq_arg_buffer(launch, 0, gpuq_buffer_verdict(jobs[i], GPUQ_CHECK_FAILED, "diverged"), 0);
        gpuq_arg_u32(launch, 1, i == 100);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++)
        submitted(jobs[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        assert_ends(jobs[i],
                    i < 100    ? GPUQ_OK
                    : i == 100 ? GPUQ_CHECK_FAILED
                               : GPUQ_INTERRUPTED,
                    i >= 100 ? "diverged" : "");
        gpuq_job_free(jobs[i]);
    }
}

static void test_only_a_writer_that_is_called_off_damages_it(Fixture *f)
{
    g_autoptr(gpuq_resident) read = resident_on(f->peer, "0", 4);
    g_autoptr(gpuq_resident) cancelled = resident_on(f->peer, "0", 4);
    g_autoptr(gpuq_resident) expired = resident_on(f->peer, "0", 4);
    g_autofree uint8_t *bytes = fill(read);
    g_autoptr(gpuq_job) reader = job_reading(f->peer, read, &(uint32_t){0});
    g_autoptr(gpuq_job) writer = job_on(f->peer, cancelled, "triple_and_add", 1);
    g_autoptr(gpuq_job) impatient = job_on(f->peer, expired, "triple_and_add", 1);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");

    gpuq_cancel(submitted(reader));
    gpuq_cancel(submitted(writer));
    gpuq_job_queue_limit(impatient, 1);
    assert_fails(gpuq_run(impatient), GPUQ_EXPIRED, "");
    assert_ends(reader, GPUQ_CANCELLED, "");
    assert_ends(writer, GPUQ_CANCELLED, "");
    release_gpu(nap);

    assert_holds(read, bytes);
    assert_damaged(cancelled, "ended as cancelled");
    assert_damaged(expired, "ended as expired");
}

static void test_it_survives_another_jobs_fault(Fixture *f)
{
    g_autoptr(gpuq_resident) small = resident_on(f->peer, "0", 1000);
    g_autoptr(gpuq_resident) large = resident_on(f->peer, "0", 9 * MIB);
    g_autofree uint8_t *small_bytes = fill(small), *large_bytes = fill(large);
    g_autoptr(gpuq_job) crash = job_of_kernel(f->peer, "illegal_address");
    gint64 restarts = daemon_count(f->daemon, "devices.0.restarts");

    gpuq_buffer_resident(crash, small, GPUQ_READ);
    assert_fails(gpuq_run(crash), GPUQ_FAULT, "CUDA_ERROR_ILLEGAL_ADDRESS");
    g_assert_cmpint(daemon_count(f->daemon, "devices.0.restarts"), ==, restarts + 1);
    assert_holds(small, small_bytes);
    assert_holds(large, large_bytes);
}

static bool has_executor(Daemon *daemon)
{
    g_autoptr(cJSON) status = daemon_status(daemon);

    return json_at(status, "devices.0.executors.0") != NULL;
}

static void test_it_outlives_an_idle_executor(Fixture *f)
{
    g_autoptr(gpuq_resident) resident = resident_on(f->peer, "0", 1000);
    g_autofree uint8_t *bytes = fill(resident);

    await_true(!has_executor(f->daemon));
    assert_holds(resident, bytes);
}

static void test_thousands_of_small_ones_are_cheap(Fixture *f)
{
    enum {
        COUNT = 2000
    };
    uint32_t words[COUNT] = {0};
    g_autoptr(GPtrArray) residents =
        g_ptr_array_new_with_free_func((GDestroyNotify)gpuq_resident_free);

    for (uint32_t i = 0; i < COUNT; i++)
        g_ptr_array_add(residents, resident_on(f->peer, "0", sizeof i));
    g_assert_cmpint(daemon_count(f->daemon, "devices.*.resident_bytes"), <=, 8 * MIB);
    g_assert_cmpint(daemon_count(f->daemon, "users.*.descriptors"), <, 16);

    for (uint32_t i = 0; i < COUNT; i++)
        gpuq_job_free(submitted(job_on(f->peer, residents->pdata[i], "triple_and_add", i)));
    for (uint32_t i = 0; i < COUNT; i++)
        gpuq_job_free(submitted(job_reading(f->peer, residents->pdata[i], &words[i])));
    assert_ok(gpuq_flush(f->peer->client));
    for (uint32_t i = 0; i < COUNT; i++)
        g_assert_cmpuint(words[i], ==, i);
    g_ptr_array_set_size(residents, 0);
    daemon_await(f->daemon, "devices.*.resident_bytes", 0);
}

static void test_one_that_does_not_fit_is_refused(Fixture *f)
{
    gpuq_resident *first = resident_on(f->peer, "0", 150 * MIB), *second;

    assert_fails(gpuq_resident_new(f->peer->client, 256 * MIB, &second), GPUQ_TOO_LARGE,
                 "can give at most");
    assert_fails(gpuq_resident_new(f->peer->client, 150 * MIB, &second), GPUQ_BUSY, "bytes free");
    gpuq_resident_free(first);
    gpuq_resident_free(resident_on(f->peer, "0", 150 * MIB));
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/residents/a-new-one-is-zeros", NULL, test_a_new_one_is_zeros);
    fixture_add("/residents/parts-are-uploaded-downloaded-and-copied", NULL,
                test_parts_are_uploaded_downloaded_and_copied);
    fixture_add("/residents/a-copy-crosses-gpus", SIMULATED(), test_a_copy_crosses_gpus);
    fixture_add("/residents/named-ones-are-copied-in-one-job-if-they-fit",
                SIMULATED(.gpus = 2, .flags = "--simulate-memory 64M"),
                test_named_ones_are_copied_in_one_job_if_they_fit);
    fixture_add("/residents/publishing-waits-for-a-draft-to-be-whole", NULL,
                test_publishing_waits_for_a_draft_to_be_whole);
    fixture_add("/residents/jobs-follow-them", SIMULATED(), test_jobs_follow_their_residents);
    fixture_add("/residents/order-holds-under-deep-pipelining", NULL,
                test_order_holds_under_deep_pipelining);
    fixture_add("/residents/order-holds-with-thread-isolation",
                SIMULATED(.flags = "--isolation thread"), test_order_holds_under_deep_pipelining);
    fixture_add("/residents/a-reader-waits-for-a-writer-that-is-compiling", NULL,
                test_a_reader_waits_for_a_writer_that_is_compiling);
    fixture_add("/residents/a-fault-damages-one-until-a-whole-upload", NULL,
                test_a_fault_damages_it_until_a_whole_upload);
    fixture_add("/residents/a-refused-writer-damages-one-for-those-behind", NULL,
                test_a_refused_writer_damages_it_for_those_behind);
    fixture_add("/residents/a-failed-check-damages-one-for-those-behind", NULL,
                test_a_failed_check_damages_it_for_those_behind);
    fixture_add("/residents/only-a-writer-that-is-called-off-damages-one", NULL,
                test_only_a_writer_that_is_called_off_damages_it);
    fixture_add("/residents/survive-another-jobs-fault", NULL, test_it_survives_another_jobs_fault);
    fixture_add("/residents/outlive-an-idle-executor",
                SIMULATED(.flags = "--set limits.executor_idle=50ms --set daemon.spares=0"),
                test_it_outlives_an_idle_executor);
    fixture_add("/residents/thousands-of-small-ones-are-cheap", NULL,
                test_thousands_of_small_ones_are_cheap);
    fixture_add(
        "/residents/one-that-does-not-fit-is-refused",
        SIMULATED(.gpus = 1, .flags = "--simulate-memory 256M --set quotas.spilled_memory=0"),
        test_one_that_does_not_fit_is_refused);
    return fixture_run();
}
