/* The verbs that show what the daemon is doing, and what gpuq draws on a terminal. */
#include "harness.h"

#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define KERNELS "gpuq run \"$DATA/kernels.ptx\" --grid 1 --block 1 "
#define SPIN KERNELS "--kernel spin "
#define CRASH KERNELS "--kernel shape null"
#define RED "\033[31m"

/* A shell command on a terminal of its own. */
typedef struct {
    pid_t pid;
    int fd;
    GString *shown;
} Terminal;

static Terminal terminal_start(const char *line)
{
    g_autofree char *command = g_strconcat("exec env TERM=xterm NO_COLOR= ", line, NULL);
    Terminal terminal = {.shown = g_string_new("")};

    terminal.pid = forkpty(&terminal.fd, NULL, NULL, &(struct winsize){.ws_row = 24, .ws_col = 80});
    g_assert_no_errno(terminal.pid);
    if (terminal.pid == 0) {
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(127);
    }
    return terminal;
}

static bool terminal_read(Terminal *terminal)
{
    char text[4096];

    g_assert_cmpint(poll(&(struct pollfd){.fd = terminal->fd, .events = POLLIN}, 1, 60000), ==, 1);

    ssize_t size = read(terminal->fd, text, sizeof text);
    g_string_append_len(terminal->shown, text, MAX(size, 0));
    return size > 0;
}

static void terminal_await(Terminal *terminal, const char *part)
{
    while (!strstr(terminal->shown->str, part) && terminal_read(terminal))
        continue;
    assert_contains(terminal->shown->str, part);
}

/* Types a key that ends the command, and returns all that it showed. */
static char *terminal_finish(Terminal *terminal, char key, int exit_code)
{
    int status;

    g_assert_cmpint(write(terminal->fd, &key, 1), ==, 1);
    while (terminal_read(terminal))
        continue;
    g_assert_cmpint(waitpid(terminal->pid, &status, 0), ==, terminal->pid);
    g_assert_true(WIFEXITED(status));
    g_assert_cmpint(WEXITSTATUS(status), ==, exit_code);
    close(terminal->fd);
    return g_string_free(terminal->shown, false);
}

static void test_top_follows_the_terminal(void)
{
    expect(1, "fault", CRASH);

    Terminal terminal = terminal_start("gpuq top");
    terminal_await(&terminal, "FAILURE");
    g_assert_null(strstr(terminal.shown->str, "CUDA_ERROR_ILLEGAL_ADDRESS"));
    g_assert_no_errno(
        ioctl(terminal.fd, TIOCSWINSZ, &(struct winsize){.ws_row = 30, .ws_col = 220}));
    terminal_await(&terminal, "CUDA_ERROR_ILLEGAL_ADDRESS");

    g_autofree char *coloured = terminal_finish(&terminal, 'q', 0);
    assert_contains(coloured, RED);
    assert_contains(coloured, "\033[?1049l"); /* the screen is given back */

    terminal = terminal_start("NO_COLOR=1 gpuq top");
    terminal_await(&terminal, "fault");
    g_autofree char *plain = terminal_finish(&terminal, '\003', 0);
    g_assert_null(strstr(plain, RED));
}

static void test_top_in_a_pipe_is_one_plain_view(void)
{
    g_autoptr(Run) job = run_start(SPIN "--device 0 u32:8000");

    await_job("running");
    g_autoptr(Run) top = run(0, "gpuq top");
    assert_contains(top->out, "Jobs: 1 running, 0 queued");
    assert_contains(top->out, "################");
    g_assert_null(strchr(top->out, '\033'));
    g_assert_no_errno(kill(job->pid, SIGINT));
    run_finish(job, 1);
}

static void assert_last_failure(const char *line, const char *status, const char *kernel)
{
    int64_t start_us = g_get_monotonic_time();

    expect(1, status, line);

    g_autoptr(cJSON) report = run_json(0, "ok", "gpuq status");
    const cJSON *failure = cJSON_GetArrayItem(member(report, "failures"), 0);
    g_assert_cmpstr(member_text(failure, "status"), ==, status);
    g_assert_cmpstr(member_text(failure, "kernel"), ==, kernel);
    /* It cannot have failed before it was sent. */
    g_assert_cmpfloat(member_number(failure, "age_ms") * 1000, <=,
                      g_get_monotonic_time() - start_us);
}

static void test_a_modules_only_kernel_is_named(void)
{
    assert_last_failure("gpuq run \"$DATA/saxpy.ptx\" --grid 1 --block 1", "invalid", "saxpy");
    assert_last_failure("gpuq run \"$DATA/saxpy.fatbin\" --grid 1 --block 1", "invalid", "saxpy");
    assert_last_failure(KERNELS, "invalid", "(unnamed)");
    /* The simulator passes for the sm_90 of this cubin, as long as the job does not get to run. */
    if (!on_real_gpu())
        assert_last_failure("gpuq run \"$DATA/saxpy.cubin\" --grid 1 --block 1 scratch:1T",
                            "too_large", "saxpy");
}

static void test_people_see_plain_names_and_scripts_symbols(void)
{
    g_autoptr(Run) tracer = run_start("gpuq trace --duration 1m -o trace.json");

    put_sleeper("nap.ptx", "_ZN4slow3napEi(.param .u32 unused)");
    g_assert_true(run_await(tracer, "recording"));

    g_autoptr(Run) job = run_start("gpuq run nap.ptx --grid 1 --block 1 i32:0");
    await_job("running");

    g_autoptr(Run) list = run(0, "gpuq list");
    assert_contains(list->out, " slow::nap\n");
    g_assert_no_errno(kill(job->pid, SIGINT));
    run_finish(job, 1);
    assert_last_failure("gpuq run nap.ptx --grid 1 --block 1", "invalid", "_ZN4slow3napEi");

    g_autoptr(Run) top = run(0, "gpuq top");
    assert_contains(top->out, " slow::nap ");
    g_assert_no_errno(kill(tracer->pid, SIGINT));
    run_finish(tracer, 0);
    expect_ok("grep -q '\"name\":\"slow::nap\".*\"kernel\":\"_ZN4slow3napEi\"' trace.json");
}

static void test_a_refused_job_has_its_name_and_time(void)
{
    assert_last_failure(SPIN "scratch:1T", "too_large", "spin");
}

static void test_a_long_wait_shows_only_on_a_terminal(void)
{
    g_autoptr(Run) piped = run_start(SPIN "--device 0 u32:1300");
    Terminal terminal = terminal_start(SPIN "u32:8000");

    terminal_await(&terminal, "waiting for the job, ");
    g_autofree char *shown = terminal_finish(&terminal, '\003', 1);
    assert_contains(shown, "\r\033[Kgpuq: cancelled: ");
    run_finish(piped, 0);
    g_assert_null(strstr(piped->err, "waiting"));
}

static double metric(const char *name)
{
    g_autoptr(Run) metrics = run(0, "gpuq metrics");
    g_autofree char *start = g_strdup_printf("\n%s ", name);

    assert_contains(metrics->out, start);
    return g_ascii_strtod(strstr(metrics->out, start) + strlen(start), NULL);
}

static void test_metrics_count_a_job(void)
{
    static const struct {
        const char *name;
        double rise;
    } EXPECTED[] = {
        {"gpuq_jobs_ended_total{status=\"ok\"}", 1},
        {"gpuq_job_stage_seconds_bucket{stage=\"run\",le=\"100\"}", 1},
        {"gpuq_job_stage_seconds_bucket{stage=\"run\",le=\"+Inf\"}", 1},
        {"gpuq_job_stage_seconds_count{stage=\"queue\"}", 1},
        {"gpuq_input_bytes_total", 0},
        {"gpuq_output_bytes_total", 28},
    };
    double before[G_N_ELEMENTS(EXPECTED)];

    for (size_t i = 0; i < G_N_ELEMENTS(EXPECTED); i++)
        before[i] = metric(EXPECTED[i].name);
    expect_ok(KERNELS "--kernel shape out:shape.bin:28");
    for (size_t i = 0; i < G_N_ELEMENTS(EXPECTED); i++)
        g_assert_cmpfloat(metric(EXPECTED[i].name), ==, before[i] + EXPECTED[i].rise);
}

static void test_promtool_accepts_the_metrics(void)
{
    g_autofree char *promtool = g_find_program_in_path("promtool");

    if (promtool)
        expect_ok("gpuq metrics >metrics.txt && promtool check metrics <metrics.txt");
    else
        g_test_skip("promtool is not installed");
}

static const cJSON *find_event(const cJSON *trace, const char *name)
{
    const cJSON *event;

    cJSON_ArrayForEach(event, member(trace, "traceEvents"))
        if (g_str_equal(member_text(event, "name"), name))
            return event;
    g_error("the trace has no event named %s", name);
}

/* As Perfetto reads a time: the microseconds are multiplied as a double, and cut. */
static int64_t imported_ns(const cJSON *event, const char *key)
{
    return (int64_t)(member_number(event, key) * 1000);
}

/* In the file, a job is followed by its stages. */
static void test_stages_fill_their_job_exactly(void)
{
    g_autoptr(Run) tracer = run_start("gpuq trace --duration 1m -o trace.json");
    g_autofree char *text = NULL;

    g_assert_true(run_await(tracer, "recording"));
    expect_ok("example_threads \"$EXAMPLES/saxpy.ptx\"");
    g_assert_no_errno(kill(tracer->pid, SIGINT));
    run_finish(tracer, 0);
    g_assert_true(g_file_get_contents("trace.json", &text, NULL, NULL));

    g_autoptr(cJSON) trace = cJSON_Parse(text);
    int64_t reached_ns = 0, end_ns = 0;
    unsigned jobs = 0;
    const cJSON *event;

    cJSON_ArrayForEach(event, member(trace, "traceEvents")) {
        if (!g_str_equal(member_text(event, "ph"), "X"))
            continue;
        if (member(event, "args")) {
            g_assert_cmpint(reached_ns, ==, end_ns);
            reached_ns = imported_ns(event, "ts");
            end_ns = reached_ns + imported_ns(event, "dur");
            jobs++;
        } else {
            g_assert_cmpint(imported_ns(event, "ts"), ==, reached_ns);
            reached_ns += imported_ns(event, "dur");
        }
    }
    g_assert_cmpint(reached_ns, ==, end_ns);
    g_assert_cmpuint(jobs, ==, 1000);
}

static void test_a_trace_shows_each_stage(void)
{
    g_autoptr(Run) tracer = run_start("gpuq trace --duration 1m -o trace.json");
    g_autofree char *text = NULL;

    g_assert_true(run_await(tracer, "recording"));
    expect_ok(SPIN "--device 0 u32:30");
    expect(1, "invalid", KERNELS "--kernel 'a\"b\\c'");
    g_assert_no_errno(kill(tracer->pid, SIGINT));
    run_finish(tracer, 0);
    assert_contains(tracer->err, "wrote 2 jobs");
    g_assert_true(g_file_get_contents("trace.json", &text, NULL, NULL));

    g_autoptr(cJSON) trace = cJSON_ParseWithOpts(text, NULL, true);
    const cJSON *job = find_event(trace, "spin"), *stage = find_event(trace, "run");
    assert_contains(text, "\"GPU 0 (");
    assert_contains(text, "\"kernel\":\"a\\\"b\\\\c\",\"status\":\"invalid\"");
    g_assert_cmpstr(member_text(find_event(trace, "queue"), "ph"), ==, "b");
    g_assert_cmpfloat(member_number(stage, "dur"), >=, 25000);
    g_assert_cmpfloat(member_number(stage, "ts"), >=, member_number(job, "ts"));
    g_assert_cmpfloat(member_number(stage, "dur"), <=, member_number(job, "dur"));
    expect(2, "absent", "gpuq trace -o absent/trace.json");
}

static void test_doctor_tries_each_gpu(void)
{
    g_autoptr(Run) well = run(0, "gpuq doctor");
    g_autoptr(cJSON) json = run_json(0, "ok", "gpuq doctor");

    assert_contains(well->out, "ok       GPU 0 ");
    assert_contains(well->out, "gave the right answer");
    g_assert_cmpint(cJSON_GetArraySize(member(json, "checks")), >=, 4);

    expect_ok("gpuq drain");
    g_autoptr(Run) draining = run(1, "gpuq doctor");
    expect_ok("gpuq resume");
    assert_contains(draining->out, "Fix: if it is draining, `gpuq resume`");

    g_autoptr(Run) absent = run(3, "gpuq doctor --socket absent.sock");
    assert_contains(absent->out, "failed   socket   no daemon answers at absent.sock");
    assert_contains(absent->out, "Fix: start gpuqd on that socket");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scratch_test_add("/top/follows-the-terminal", test_top_follows_the_terminal);
    scratch_test_add("/top/in-a-pipe-is-one-plain-view", test_top_in_a_pipe_is_one_plain_view);
    scratch_test_add("/failures/a-modules-only-kernel-is-named",
                     test_a_modules_only_kernel_is_named);
    scratch_test_add("/failures/people-see-plain-names-and-scripts-symbols",
                     test_people_see_plain_names_and_scripts_symbols);
    scratch_test_add("/failures/a-refused-job-has-its-name-and-time",
                     test_a_refused_job_has_its_name_and_time);
    scratch_test_add("/progress/shows-only-on-a-terminal",
                     test_a_long_wait_shows_only_on_a_terminal);
    scratch_test_add("/metrics/count-a-job", test_metrics_count_a_job);
    scratch_test_add("/metrics/promtool-accepts-them", test_promtool_accepts_the_metrics);
    scratch_test_add("/trace/shows-each-stage", test_a_trace_shows_each_stage);
    scratch_test_add("/trace/stages-fill-their-job-exactly", test_stages_fill_their_job_exactly);
    scratch_test_add("/doctor/tries-each-gpu", test_doctor_tries_each_gpu);
    return harness_run(NULL);
}
