/* Job files, and failed jobs saved as them. */
#include "harness.h"

#include <sys/stat.h>

/* Single quotes stand for double ones. */
static void put_job(const char *path, const char *text)
{
    g_autofree char *json = g_strdelimit(g_strdup(text), "'", '"');

    put_text(path, json);
}

static void test_steps_run_in_order(void)
{
    g_assert_no_errno(mkdir("job", 0700));
    expect_ok("cp \"$DATA/kernels.ptx\" \"$EXAMPLES/saxpy.ptx\" job");
    put_floats("job/x.npy", "2", (const float[]){1, 2});
    put_job("job/job.json",
            "\xef\xbb\xbf{'version': 1, 'comment': 'a \\\\u0000', 'module': 'kernels.ptx',\r\n"
            " 'buffers': {'x': 'in:x.npy', 't': 'scratch:f32:2', 'y': 'out:y.npy:f32:3'},\r\n"
            " 'steps': [\r\n"
            "  {'kernel': 'add', 'grid': [1], 'block': '2,1', 'args': ['i32:2', '@x', '@t']},\r\n"
            "  {'module': 'saxpy.ptx', 'grid': 1, 'block': 2,\r\n"
            "   'args': ['i32:2', 'f32:10', '@x', '@t']},\r\n"
            "  {'copy': '@t', 'to': '@y+4'},\r\n"
            "  {'symbol': 'weights', 'value': '@t'},\r\n"
            "  {'symbol': 'offset', 'value': 'i32:1000'},\r\n"
            "  {'kernel': 'symbols', 'grid': 1, 'block': 1, 'args': ['@y']}]}\r\n");
    expect_ok("gpuq run job/job.json");
    assert_floats("job/y.npy", "3", (const float[]){1143, 12, 23});
}

static void test_flags_override_the_file(void)
{
    expect_ok("cp \"$DATA/kernels.ptx\" .");
    put_job("job.json", "{'version': 1, 'timeout': '20ms', 'device': 99, 'steps': [{'module': "
                        "'kernels.ptx', 'kernel': 'spin', 'grid': 1, 'block': 1, 'args': "
                        "['u32:400']}]}");
    expect(1, "99", "gpuq run job.json");
    expect(1, "gpuq: timeout", "gpuq run job.json --device 0");
    expect_ok("gpuq run job.json --device 0 --timeout 1m");
    expect(2, "describes its own launches", "gpuq run job.json --grid 2");
}

static void test_mistakes_are_placed(void)
{
#define STEP(members) "{'version': 1, 'module': 'job.json', 'steps': [{" members "}]}"
    static const char *const CASES[][2] = {
        {"", "it is empty"},
        {"{'version': 1,\n 'steps': [}", "line 2, column 12"},
        {"{'version': 1} and more", "line 1, column 16"},
        {"{'version': 1, 'module': 'a\\u0000b'}", "\\u0000"},
        {"\xff\xfe{", "UTF-8"},
        {"[]", "\"version\": 1"},
        {"{'version': 2, 'novelty': 1}", "version 2 of the format"},
        {"{'version': 1, 'Steps': []}", "unknown member \"Steps\""},
        {"{'version': 1, 'timeout': '1s', 'timeout': '2s'}", "\"timeout\" appears twice"},
        {"{'version': 1, 'private': 'yes'}", "true or false"},
        {"{'version': 1, 'steps': []}", "at least one step"},
        {"{'version': 1, 'steps': [1]}", "step 0: expected an object"},
        {"{'version': 1, 'buffers': {'x': 4}}", "buffer x: expected a string"},
        {"{'version': 1, 'buffers': {'x': 'i32:4'}}", "expected a buffer"},
        {"{'version': 1, 'buffers': {'../x': 'scratch:4'}}", "letters, digits"},
        {"{'version': 1, 'steps': [{'grid': 1, 'block': 1}]}", "\"module\" is required"},
        {STEP("'block': 1"), "step 0: \"grid\" is required"},
        {STEP("'grid': 1.5, 'block': 1"), "\"grid\": expected X"},
        {STEP("'grid': 1, 'block': 1, 'args': 'null'"), "expected a list"},
        {STEP("'grid': 1, 'block': 1, 'args': [7]"), "argument 0 (7)"},
        {STEP("'grid': 1, 'block': 1, 'args': ['@y']"), "no buffer is named 'y'"},
        {STEP("'symbol': 's'"), "\"value\" is required"},
        {STEP("'copy': 'scratch:4', 'to': 'scratch:8', 'size': 8"), "at most 4 bytes"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        put_job("job.json", CASES[i][0]);
        expect(2, CASES[i][1], "gpuq run job.json --socket absent.sock");
    }
}

static void test_a_failed_job_replays_elsewhere(void)
{
#define VIEW                                                                                 \
    "gpuq run \"$DATA/kernels.ptx\" --kernel view --grid 1 --block 1 --symbol offset=i32:1 " \
    "--buffer unused=scratch:1K --save-failed saved/ --buffer y=inout:y.npy:y.npy "          \
    "struct:i8:1,in:x.npy,i16:1,f32:3,u8:0 "
    put_floats("x.npy", "2", (const float[]){1, 2});
    put_floats("y.npy", "1", (const float[]){0});
    expect_ok(VIEW "@y");
    g_assert_false(exists("saved"));

    expect(1, "gpuq run 'saved/job.json'", VIEW "null");
    expect(2, "not an empty folder", VIEW "null");
    g_assert_cmpuint(count_files("."), ==, 3);
    expect_ok("rm x.npy y.npy");
    expect_ok("mv saved moved");
    expect_ok("grep -q CUDA_ERROR_ILLEGAL_ADDRESS moved/result.json");
    expect(1, "gpuq: fault", "gpuq run moved/job.json");

    expect_ok("sed -i 's/\"null\"/\"out:mended.npy:f32:1\"/' moved/job.json");
    expect_ok("gpuq run moved/job.json");
    assert_floats("moved/mended.npy", "1", (const float[]){6});
    assert_floats("moved/y.out.npy", "1", (const float[]){6});
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scratch_test_add("/job_file/steps-run-in-order", test_steps_run_in_order);
    scratch_test_add("/job_file/flags-override-the-file", test_flags_override_the_file);
    scratch_test_add("/job_file/mistakes-are-placed", test_mistakes_are_placed);
    scratch_test_add("/job_file/a-failed-job-replays-elsewhere",
                     test_a_failed_job_replays_elsewhere);
    return harness_run(NULL);
}
