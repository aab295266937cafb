/* A batch is followed from its launch to its end, with made-up time. */
#include "daemon/executor/polling.h"

#define LONGEST_NS (10 * NS_PER_S)

typedef struct {
    int64_t late_ns; /* from the end to the look that finds it */
    unsigned looks;
} Watch;

static Watch watch(int64_t length_ns, int64_t estimate_ns)
{
    Watch watch = {.late_ns = -length_ns};

    for (; watch.late_ns < 0; watch.looks++)
        watch.late_ns += poll_interval_ns(length_ns + watch.late_ns, estimate_ns);
    return watch;
}

static void test_an_expected_end_is_seen_soon(void)
{
    for (int64_t ns = NS_PER_US; ns < LONGEST_NS; ns += ns / 7) {
        for (int percent = 98; percent <= 102; percent++)
            g_assert_cmpint(watch(ns, ns * percent / 100).late_ns, <=,
                            CLAMP(ns / 256, POLL_LEAST_NS, POLL_MOST_NS));
    }
}

static void test_a_wrong_estimate_does_little_harm(void)
{
    for (int64_t ns = NS_PER_US; ns < LONGEST_NS; ns += ns / 7) {
        for (int64_t estimate_ns = NS_PER_US; estimate_ns < LONGEST_NS;
             estimate_ns += estimate_ns / 7)
            g_assert_cmpint(watch(ns, estimate_ns).late_ns, <=,
                            CLAMP(ns / 32, POLL_LEAST_NS, POLL_MOST_NS));
    }
}

static void test_an_estimate_costs_few_looks(void)
{
    for (int64_t ns = NS_PER_US; ns < LONGEST_NS; ns += ns / 7)
        g_assert_cmpuint(watch(ns, ns).looks, <=, watch(ns, 0).looks + 24);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/polling/an-expected-end-is-seen-soon", test_an_expected_end_is_seen_soon);
    g_test_add_func("/polling/a-wrong-estimate-does-little-harm",
                    test_a_wrong_estimate_does_little_harm);
    g_test_add_func("/polling/an-estimate-costs-few-looks", test_an_estimate_costs_few_looks);
    return g_test_run();
}
