/* gpuq run: arguments, files, and every kind of bad input. */
#include "harness.h"

#include <signal.h>

#define SAXPY "gpuq run \"$EXAMPLES/saxpy.ptx\" --grid 1 --block 32 "
#define KERNEL "gpuq run \"$DATA/kernels.ptx\" --grid 1 --block 1 --kernel "
#define SMALL_ARGS " i32:6 f32:2 \"in:$DATA/npy/little_f4.npy\" out:y.npy:f32:6"

static const float DOUBLED[] = {0, 2, 4, 6, 8, 10};

static bool runs_cubins_for(int sm)
{
    g_autoptr(cJSON) status = run_json(0, "ok", "gpuq status");
    const cJSON *device;

    cJSON_ArrayForEach(device, member(status, "devices"))
        if (on_real_gpu() && member_number(device, "sm") == sm)
            return true;
    return false;
}

static void check_large_saxpy(const char *isolation)
{
    enum {
        COUNT = 1 << 20
    };
    g_autofree float *x = g_new(float, COUNT), *y = g_new(float, COUNT);
    const char *const formats[] = {"ptx", "fatbin", runs_cubins_for(90) ? "cubin" : NULL, NULL};
    Daemon *daemon = daemon_start(isolation);

    for (int i = 0; i < COUNT; i++) {
        x[i] = g_test_rand_double_range(-1, 1);
        y[i] = g_test_rand_double_range(-1, 1);
    }
    put_floats("x.npy", "1048576", x);
    put_floats("y.npy", "1048576", y);
    for (int i = 0; i < COUNT; i++)
        y[i] += 2 * x[i]; /* doubling is exact, so fusing changes nothing */

    for (const char *const *format = formats; *format; format++) {
        g_autofree char *line =
            g_strdup_printf("gpuq run \"$DATA/saxpy.%s\" --grid 4096 --block 256 i32:1048576 f32:2 "
                            "in:x.npy inout:y.npy:r.npy --socket '%s'",
                            *format, daemon->socket_path);

        expect_ok(line);
        assert_floats("r.npy", "1048576", y);
        g_assert_no_errno(remove("r.npy"));
    }
    daemon_stop(daemon, SIGTERM);
}

static void test_a_million_floats_with_process_isolation(void)
{
    check_large_saxpy("process");
}

static void test_a_million_floats_with_thread_isolation(void)
{
    check_large_saxpy("thread");
}

static void test_scalars_arrive_exactly(void)
{
    const uint64_t expected[] = {0xfe, 0x3e00, 0x0b0a, 0x40200000, UINT64_MAX, 0xbfe0ULL << 48, 0};

    expect_ok(KERNEL "scalars out:y.bin:56 i8:-2 f16:1.5 bytes:0a0B f32:2.5 u64:0xffffffffffffffff "
                     "f64:-0.5 null");
    assert_file("y.bin", expected, sizeof expected);
}

static void test_launch_shape_arrives(void)
{
    const uint32_t expected[] = {2, 3, 1, 4, 1, 2, 2048};

    expect_ok("gpuq run --grid=2,3 \"$DATA/kernels.ptx\" out:y.bin:u32:7 --block 4,1,2 "
              "--shared 2K --kernel shape --priority -3 --private");
    assert_file("y.bin", expected, sizeof expected);
}

static void test_inout_keeps_type_and_shape(void)
{
    expect_ok(SAXPY
              "i32:6 f32:1 \"in:$DATA/npy/version3.npy\" \"inout:$DATA/npy/big_f4.npy:r.npy\"");
    assert_floats("r.npy", "2x3", DOUBLED);
    expect_ok(SAXPY "i32:1 f32:2 \"in:$DATA/npy/scalar.npy\" 'out:r.npy:f32:()'");
    assert_floats("r.npy", "()", (const float[]){5});
    expect_ok(SAXPY "i32:0 f32:2 scratch:0 \"inout:$DATA/npy/empty.npy:r.npy\"");
    assert_floats("r.npy", "0x3", NULL);
}

static void test_a_file_is_updated_in_place(void)
{
    put_floats("a:b.npy", "2", (const float[]){1, 2});
    expect_ok(KERNEL "add i32:2 scratch:8 'inout:a\\:b.npy:a\\:b.npy'");
    assert_floats("a:b.npy", "2", (const float[]){2, 3});
    g_assert_cmpuint(count_files("."), ==, 1);
}

static void test_structs_hold_addresses(void)
{
    expect_ok(KERNEL "view --buffer \"x=in:$DATA/npy/little_f4.npy\" "
                     "struct:i8:-1,@x+8,i16:3,f32:0.5,u8:100 out:y.npy:f32:1");
    assert_floats("y.npy", "1", (const float[]){97.5F});
}

static void test_symbols_are_set(void)
{
    put_floats("w.npy", "2", (const float[]){1, 2});
    expect_ok(KERNEL "symbols --symbol weights=in:w.npy --symbol offset=i32:300 out:y.npy:f32:1");
    assert_floats("y.npy", "1", (const float[]){312});
    expect(1, "absent", KERNEL "symbols --symbol absent=i32:1 scratch:4");
}

static void test_ptx_from_windows_runs(void)
{
    expect_ok("sed '1s/^/\\xef\\xbb\\xbf/; s/$/\\r/' \"$EXAMPLES/saxpy.ptx\" >windows.ptx");
    expect_ok("gpuq run windows.ptx --grid 1 --block 32" SMALL_ARGS);
    assert_floats("y.npy", "6", DOUBLED);
}

static void test_json_names_the_device(void)
{
    g_autoptr(cJSON) status = run_json(0, "ok", "gpuq status");
    const cJSON *device;

    cJSON_ArrayForEach(device, member(status, "devices")) {
        g_autofree char *line =
            g_strdup_printf(SAXPY SMALL_ARGS " --device %.0f", member_number(device, "index"));
        g_autoptr(cJSON) result = run_json(0, "ok", line);

        g_assert_cmpstr(member_text(result, "device"), ==, member_text(device, "uuid"));
        g_assert_true(cJSON_IsString(member(result, "message")));
        g_assert_cmpfloat(member_number(member(result, "time_ns"), "run"), >, 0);
    }
    expect(1, "99", SAXPY SMALL_ARGS " --device 99");
}

static void test_a_kernels_text_is_harmless(void)
{
    g_autoptr(Run) result = run(0, KERNEL "greet i32:7");
    g_autoptr(Run) refused = run(1, KERNEL "\"$(printf 'a\\033[2Jb')\"");

    g_assert_cmpstr(result->out, ==, "hello 7 \\x1b[2J\n");
    g_assert_null(strchr(refused->err, '\033'));
}

static void test_a_failed_job_writes_nothing(void)
{
    put_text("y.bin", "old");

    g_autoptr(cJSON) result = run_json(1, "fault", SAXPY "i32:1 f32:2 null out:y.bin:4");
    assert_contains(member_text(result, "message"), "CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_file("y.bin", "old", 3);
    g_assert_cmpuint(count_files("."), ==, 1);
}

/* The job must fail with this status and say both things, and the daemon must carry on. */
static void assert_refused(const char *status, const char *first, const char *second,
                           const char *line)
{
    g_autoptr(Run) result = run(1, line);

    assert_contains(result->err, first);
    assert_contains(result->err, second);
    cJSON_Delete(run_json(1, status, line));
    g_assert_false(exists("y.npy"));
    expect_ok(SAXPY "i32:0 f32:0 null null");
}

static void test_launches_that_do_not_fit_the_kernel(void)
{
    assert_refused("invalid", "4", "3", SAXPY "i32:1 f32:2 out:y.npy:f32:1");
    assert_refused("invalid", "4", "8", SAXPY "i64:1 f32:2 scratch:4 out:y.npy:f32:1");
    assert_refused("invalid", "saxyp", "saxpy", SAXPY "--kernel saxyp" SMALL_ARGS);
    assert_refused("invalid", "scalars", "greet",
                   "gpuq run \"$DATA/kernels.ptx\" --grid 1 --block 1");
    assert_refused("invalid", "2048", "1024", SAXPY "--block 2048" SMALL_ARGS);
    assert_refused("too_large", "too_large", "bytes",
                   SAXPY "i32:1 f32:2 scratch:4T out:y.npy:f32:1");
}

static void test_modules_that_cannot_run(void)
{
#define MODULE(path) "gpuq run " path " --grid 1 --block 32" SMALL_ARGS
    expect_ok("sed 's/fma.rn.f32/frobnicate.f32/' \"$EXAMPLES/saxpy.ptx\" >broken.ptx");
    assert_refused("compile_error", "compile_error", "frobnicate", MODULE("broken.ptx"));
    expect_ok("sed 's/^.target.*/.target sm_999/' \"$EXAMPLES/saxpy.ptx\" >future.ptx");
    assert_refused("compile_error", "compile_error", "sm_999", MODULE("future.ptx"));
    if (!runs_cubins_for(75))
        assert_refused("compile_error", "compile_error", "sm_75",
                       MODULE("\"$DATA/other_gpu.cubin\""));
    expect_ok("head -c 1000 \"$DATA/saxpy.cubin\" >cut.cubin");
    assert_refused("invalid", "cut.cubin", "truncated", MODULE("cut.cubin"));
    put_text("empty.ptx", "");
    assert_refused("invalid", "empty.ptx", "empty", MODULE("empty.ptx"));
}

/* With no daemon there, exit code 2 shows that each is found before one is needed. */
static void test_mistakes_are_found_before_connecting(void)
{
    static const char *const CASES[][2] = {
        {"gpuq run absent.ptx --grid 1 --block 1", "cannot read absent.ptx: No such file"},
        {"gpuq run", "Usage: gpuq run MODULE"},
        {"gpuq run k.ptx --block 1", "--grid"},
        {SAXPY "--gird 1", "unknown flag --gird"},
        {SAXPY "--grid 0", "--grid: expected X[,Y[,Z]]"},
        {SAXPY "--timeout 30", "--timeout: expected a time with one unit"},
        {SAXPY "--timeout 0", "--timeout: expected at least 1ms"},
        {SAXPY "--timeout soon", "--timeout: expected a time"},
        {SAXPY "--private=yes", "takes no value"},
        {SAXPY "i32:1 1024", "argument 1 (1024): expected a form"},
        {SAXPY "i32:2147483648", "from -2147483648 to 2147483647"},
        {SAXPY "f16:1e5", "in the range of f16"},
        {SAXPY "bytes:abc", "pairs of hexadecimal digits"},
        {SAXPY "in:absent.npy", "cannot read absent.npy"},
        {SAXPY "in:a:b.npy", "as \\:"},
        {SAXPY "\"in:$DATA/npy/fortran.npy\"", "Fortran order"},
        {SAXPY "\"in:$DATA/npy/object.npy\"", "object array"},
        {SAXPY "\"in:$DATA/npy/structured.npy\"", "structured array"},
        {SAXPY "out:y.npy:4096", "needs a type and a shape"},
        {SAXPY "out:y.npy:float:4", "expected a type"},
        {SAXPY "out:y.npy:f32:4294967296x4294967296", "too large"},
        {SAXPY "out:absent/y.bin:4", "cannot write absent/y.bin"},
        {SAXPY "out:y.bin:4 out:./y.bin:4", "two outputs"},
        {SAXPY "inout:y.npy", "inout:SOURCE:DESTINATION"},
        {SAXPY "scratch:4 @buffer0", "no buffer is named"},
        {SAXPY "--buffer x=scratch:4 @x+5", "at most 4 bytes"},
        {SAXPY "--buffer x=scratch:4 --buffer x=scratch:4", "two buffers"},
        {SAXPY "--symbol s=struct:scratch:4", "without addresses"},
        {SAXPY "struct:i32:1,", "field 1"},
        {SAXPY "--buffer x=scratch:4 tensormap:@x:f32:8x8:8", "the box: expected 2 numbers"},
        {SAXPY "--buffer x=scratch:4 tensormap:@x:f32:8:8:swizzle=7", "none, 32, 64, 128"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *line = g_strconcat(CASES[i][0], " --socket absent.sock", NULL);
        g_autoptr(cJSON) result = run_json(2, "invalid", line);

        assert_contains(member_text(result, "message"), CASES[i][1]);
        g_assert_true(cJSON_IsString(member(result, "device")));
        expect(2, CASES[i][1], line);
    }
    g_assert_cmpuint(count_files("."), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scratch_test_add("/run/a-million-floats-with-process-isolation",
                     test_a_million_floats_with_process_isolation);
    scratch_test_add("/run/a-million-floats-with-thread-isolation",
                     test_a_million_floats_with_thread_isolation);
    scratch_test_add("/run/scalars-arrive-exactly", test_scalars_arrive_exactly);
    scratch_test_add("/run/launch-shape-arrives", test_launch_shape_arrives);
    scratch_test_add("/run/inout-keeps-type-and-shape", test_inout_keeps_type_and_shape);
    scratch_test_add("/run/a-file-is-updated-in-place", test_a_file_is_updated_in_place);
    scratch_test_add("/run/structs-hold-addresses", test_structs_hold_addresses);
    scratch_test_add("/run/symbols-are-set", test_symbols_are_set);
    scratch_test_add("/run/ptx-from-windows-runs", test_ptx_from_windows_runs);
    scratch_test_add("/run/json-names-the-device", test_json_names_the_device);
    scratch_test_add("/run/a-kernels-text-is-harmless", test_a_kernels_text_is_harmless);
    scratch_test_add("/run/a-failed-job-writes-nothing", test_a_failed_job_writes_nothing);
    scratch_test_add("/run/launches-that-do-not-fit-the-kernel",
                     test_launches_that_do_not_fit_the_kernel);
    scratch_test_add("/run/modules-that-cannot-run", test_modules_that_cannot_run);
    scratch_test_add("/run/mistakes-are-found-before-connecting",
                     test_mistakes_are_found_before_connecting);
    return harness_run(NULL);
}
