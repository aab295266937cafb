/* How run_tap reports a program that skips. The program is this one, with some of its samples. */
#include <glib.h>
#include <sys/wait.h>

static void sample_passes(void)
{
    g_assert_true(g_test_initialized());
}

static void sample_skips(void)
{
    g_test_skip("it is a sample");
}

static const char *self;

static int exit_code_with(const char *first, const char *second)
{
    const char *arguments[] = {"env", "SAMPLES=1", RUN_TAP, self, "-p", first, "-p", second, NULL};
    g_autofree char *output = NULL;
    int status;

    g_assert_true(g_spawn_sync(NULL, (char **)arguments, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL,
                               &output, NULL, &status, NULL));
    g_assert_nonnull(strstr(output, first));
    return WEXITSTATUS(status);
}

static void test_only_skips_are_a_skip(void)
{
    g_assert_cmpint(exit_code_with("/skips", "/skips"), ==, 77);
    g_assert_cmpint(exit_code_with("/skips", "/passes"), ==, 0);
}

static void test_a_failure_is_never_hidden(void)
{
    g_assert_cmpint(exit_code_with("/skips", "/fails"), ==, 1);
    g_assert_cmpint(exit_code_with("/passes", "/fails"), ==, 1);
}

int main(int argc, char **argv)
{
    self = argv[0];
    g_test_init(&argc, &argv, NULL);
    if (g_getenv("SAMPLES")) {
        g_test_set_nonfatal_assertions();
        g_test_add_func("/passes", sample_passes);
        g_test_add_func("/skips", sample_skips);
        g_test_add_func("/fails", g_test_fail);
    } else {
        g_test_add_func("/skipping/only-skips-are-a-skip", test_only_skips_are_a_skip);
        g_test_add_func("/skipping/a-failure-is-never-hidden", test_a_failure_is_never_hidden);
    }
    return g_test_run();
}
