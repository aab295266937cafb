/* The programs in examples/, each of which also checks its own answer. */
#include "harness.h"

static void test_saxpy(void)
{
    g_autoptr(Run) result = run(0, "example_saxpy \"$EXAMPLES/saxpy.ptx\"");

    g_assert_cmpstr(result->out, ==, "y = 12 24 36 48\n");
    expect(1, "absent.ptx", "example_saxpy absent.ptx");
    expect(1, "saxpy", "example_saxpy \"$EXAMPLES/cg.ptx\"");
}

static void test_threads(void)
{
    g_autoptr(Run) result = run(0, "example_threads \"$EXAMPLES/saxpy.ptx\"");

    assert_contains(result->out, "1000 of 1000");
}

static void test_conjugate_gradient(void)
{
    g_autoptr(Run) result = run(0, "example_cg \"$EXAMPLES/cg.ptx\"");

    assert_contains(result->out, "576 unknowns");
    expect_ok("example_cg \"$EXAMPLES/cg.ptx\" 1"); /* exact after one iteration */
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scratch_test_add("/examples/saxpy", test_saxpy);
    scratch_test_add("/examples/threads", test_threads);
    scratch_test_add("/examples/conjugate-gradient", test_conjugate_gradient);
    return harness_run(NULL);
}
