/* gpuq submit and gpuq wait. */
#include "harness.h"

#define SAXPY "\"$EXAMPLES/saxpy.ptx\" --grid 1 --block 32 i32:6 f32:2 in:x.npy "
#define KERNEL "gpuq submit \"$DATA/kernels.ptx\" --grid 1 --block 1 --kernel "

static const float VALUES[] = {0, 1, 2, 3, 4, 5}, DOUBLED[] = {0, 2, 4, 6, 8, 10};

/* For a line of several commands. */
static void script(int exit_code, const char *part, const char *line)
{
    g_autofree char *quoted = g_shell_quote(line), *command = g_strconcat("sh -c ", quoted, NULL);

    expect(exit_code, part, command);
}

static void test_wait_writes_the_files_from_anywhere(void)
{
    put_floats("x.npy", "6", VALUES);
    script(0, "", "gpuq submit " SAXPY "'out:y 100%.npy:f32:2x3' >id && rm x.npy && mkdir other");
    for (int i = 0; i < 2; i++) {
        g_assert_false(g_file_test("y 100%.npy", G_FILE_TEST_EXISTS));
        script(0, "ok: ", "cd other && gpuq wait $(cat ../id) && test -z \"$(ls -A)\"");
        assert_floats("y 100%.npy", "2x3", DOUBLED);
        g_assert_no_errno(remove("y 100%.npy"));
    }
    expect_ok("gpuq wait --forget $(cat id)");
    assert_floats("y 100%.npy", "2x3", DOUBLED);
    expect(1, "no detached job", "gpuq wait $(cat id)");
}

static void test_wait_reports_as_run_does(void)
{
    put_floats("x.npy", "6", VALUES);
    expect_ok("gpuq submit " SAXPY "out:later.bin:24 >id");

    g_autoptr(cJSON) ran = run_json(0, "ok", "gpuq run " SAXPY "out:now.bin:24");
    g_autoptr(cJSON) waited = run_json(0, "ok", "gpuq wait $(cat id)");
    const cJSON *item;

    cJSON_ArrayForEach(item, ran)
        g_assert_nonnull(member(waited, item->string));
    g_assert_true(g_str_has_prefix(member_text(waited, "device"), "GPU-"));
    expect_ok("cmp now.bin later.bin");
}

static void test_a_failure_writes_nothing_and_stops_no_other(void)
{
    put_floats("x.npy", "6", VALUES);
    script(0, "", "mkdir gone && gpuq submit " SAXPY "out:gone/y.bin:24 >homeless && rmdir gone");
    expect_ok(KERNEL "absent out:never.bin:4 >bad");
    expect_ok("gpuq submit " SAXPY "out:y.npy:f32:6 >good");
    expect(1, "absent", "gpuq wait $(cat bad good)");
    g_assert_false(g_file_test("never.bin", G_FILE_TEST_EXISTS));
    assert_floats("y.npy", "6", DOUBLED);

    expect(2, "gone/y.bin", "gpuq wait --forget $(cat homeless)");
    script(0, "", "mkdir gone && gpuq wait $(cat homeless) && test -s gone/y.bin");
    expect(2, "job id", "gpuq wait x");
    expect(3, "", "gpuq wait 1 --socket nowhere");
}

static void test_a_key_gives_the_same_id(void)
{
    put_floats("x.npy", "6", VALUES);
    expect_ok("gpuq submit --key k " SAXPY "out:y.bin:24 >a");
    script(0, "", "gpuq submit --key k " SAXPY "out:y.bin:24 >b && cmp a b");
    expect(1, "differs", "gpuq submit --key k " SAXPY "out:z.bin:24");
    expect_ok("gpuq wait --forget $(cat a)");
}

static void test_list_and_cancel_cover_them(void)
{
    g_autoptr(cJSON) stored = run_json(0, "ok", KERNEL "spin u32:20000");
    uint64_t id = await_job("running");
    g_autofree char *line = g_strdup_printf("gpuq cancel %d && gpuq wait %d", (int)id, (int)id);

    g_assert_cmpuint(id, ==, member_number(stored, "job"));
    script(0, "", "gpuq status | grep 'Detached: 1 unfinished'");
    script(1, "cancelled", line);
}

static void test_list_names_a_modules_only_kernel(void)
{
    put_sleeper("idle.ptx", "idle()");
    expect_ok("gpuq submit idle.ptx --grid 1 --block 1 >id");

    g_autoptr(cJSON) list = run_json(0, "ok", "gpuq list");
    g_assert_cmpstr(member_text(cJSON_GetArrayItem(member(list, "jobs"), 0), "kernel"), ==, "idle");
    expect_ok("gpuq cancel $(cat id)");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scratch_test_add("/detached/wait-writes-the-files-from-anywhere",
                     test_wait_writes_the_files_from_anywhere);
    scratch_test_add("/detached/wait-reports-as-run-does", test_wait_reports_as_run_does);
    scratch_test_add("/detached/a-failure-writes-nothing-and-stops-no-other",
                     test_a_failure_writes_nothing_and_stops_no_other);
    scratch_test_add("/detached/a-key-gives-the-same-id", test_a_key_gives_the_same_id);
    scratch_test_add("/detached/list-and-cancel-cover-them", test_list_and_cancel_cover_them);
    scratch_test_add("/detached/list-names-a-modules-only-kernel",
                     test_list_names_a_modules_only_kernel);
    return harness_run(NULL);
}
