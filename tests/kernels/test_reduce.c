/* Reductions and comparisons, against long double and exact integer arithmetic. */
#include <float.h>
#include <math.h>

#include "tests/kernels/harness.h"

static const gpuq_type TYPES[] = {GPUQ_F32, GPUQ_F64, GPUQ_I32, GPUQ_I64};

static double reduce_real(gpuq_reduction reduction, const gpuq_array *x, const gpuq_array *y)
{
    double value = -12345;
    gpuq_array result = gpuq_vector(gpuq_in_host(&value), GPUQ_F64, 1);

    assert_ok(gpuq_reduce(client, reduction, x, y, &result));
    return value;
}

static int64_t reduce_integer(gpuq_reduction reduction, const gpuq_array *x, const gpuq_array *y)
{
    int64_t value = -12345;
    gpuq_array result = gpuq_vector(gpuq_in_host(&value), GPUQ_I64, 1);

    assert_ok(gpuq_reduce(client, reduction, x, y, &result));
    return value;
}

static void check_sums(const gpuq_array *x, const gpuq_array *y)
{
    long double sum = 0, dot = 0, squares = 0;
    uint64_t exact_sum = 0, exact_dot = 0;

    for (size_t i = 0; i < x->columns; i++) {
        long double a = host_get(x, 0, 0, i), b = host_get(y, 0, 0, i);
        sum += a;
        dot += a * b;
        squares += a * a;
        exact_sum += (int64_t)a;
        exact_dot += (uint64_t)(int64_t)a * (int64_t)b;
    }
    g_assert_cmpfloat(fabsl(reduce_real(GPUQ_NORM, x, NULL) - sqrtl(squares)), <=,
                      1e-14 * sqrtl(squares));
    if (epsilon_of(x->type) > 0) {
        g_assert_cmpfloat(fabsl(reduce_real(GPUQ_SUM, x, NULL) - sum), <=,
                          1e-14 * sqrt(x->columns));
        g_assert_cmpfloat(fabsl(reduce_real(GPUQ_DOT, x, y) - dot), <=, 1e-14 * sqrt(x->columns));
    } else {
        g_assert_cmpuint(reduce_integer(GPUQ_SUM, x, NULL), ==, exact_sum);
        g_assert_cmpuint(reduce_integer(GPUQ_DOT, x, y), ==, exact_dot);
    }
}

static void check_extremes(const gpuq_array *x)
{
    g_auto(gpuq_array) result = host_new(x->type, 1, 1, 1, ROW_MAJOR);
    size_t least = 0, greatest = 0;

    for (size_t i = 0; i < x->columns; i++) {
        least = host_get(x, 0, 0, i) < host_get(x, 0, 0, least) ? i : least;
        greatest = host_get(x, 0, 0, i) > host_get(x, 0, 0, greatest) ? i : greatest;
    }
    g_assert_cmpint(reduce_integer(GPUQ_ARGMIN, x, NULL), ==, least);
    g_assert_cmpint(reduce_integer(GPUQ_ARGMAX, x, NULL), ==, greatest);
    assert_ok(gpuq_reduce(client, GPUQ_MIN, x, NULL, &result));
    g_assert_cmpfloat(host_get(&result, 0, 0, 0), ==, host_get(x, 0, 0, least));
    assert_ok(gpuq_reduce(client, GPUQ_MAX, x, NULL, &result));
    g_assert_cmpfloat(host_get(&result, 0, 0, 0), ==, host_get(x, 0, 0, greatest));
}

static void test_matches_the_reference(void)
{
    const size_t counts[] = {0, 1, 3, 257, 4096, harness_is_fast() ? 1000003 : 12301};

    for (size_t t = 0; t < G_N_ELEMENTS(TYPES); t++)
        for (size_t c = 0; c < G_N_ELEMENTS(counts); c++) {
            g_auto(gpuq_array) x = host_new(TYPES[t], 1, 1, counts[c], ROW_MAJOR);
            g_auto(gpuq_array) y = host_new(TYPES[t], 1, 1, counts[c], ROW_MAJOR);
            host_randomise(&x);
            host_randomise(&y);
            check_sums(&x, &y);
            if (counts[c] > 0)
                check_extremes(&x);
        }
}

static void test_ties_go_to_the_first(void)
{
    const long double ends[][2] = {{-INFINITY, INFINITY},
                                   {-INFINITY, INFINITY},
                                   {INT32_MIN, INT32_MAX},
                                   {INT64_MIN, INT64_MAX}};

    for (size_t t = 0; t < G_N_ELEMENTS(TYPES); t++)
        for (int end = 0; end < 2; end++) {
            g_auto(gpuq_array) x = host_new(TYPES[t], 1, 1, 9001, ROW_MAJOR);
            for (size_t i = 0; i < x.columns; i++)
                host_set(&x, 0, 0, i, ends[t][end != (i > 1000 && i % 997 == 0)]);
            check_extremes(&x);
        }
}

static void test_nan_propagates(void)
{
    const gpuq_reduction reductions[] = {GPUQ_SUM, GPUQ_MIN, GPUQ_MAX, GPUQ_NORM};

    for (gpuq_type type = GPUQ_F32; type <= GPUQ_F64; type++) {
        g_auto(gpuq_array) x = host_new(type, 1, 1, 9001, ROW_MAJOR);
        host_randomise(&x);
        host_set(&x, 0, 0, 7, INFINITY);
        host_set(&x, 0, 0, 5000, NAN);
        host_set(&x, 0, 0, 5001, NAN);
        host_set(&x, 0, 0, 9000, NAN);
        for (size_t i = 0; i < G_N_ELEMENTS(reductions); i++)
            g_assert_true(isnan(reduce_real(reductions[i], &x, NULL)));
        g_assert_true(isnan(reduce_real(GPUQ_DOT, &x, &x)));
        g_assert_cmpint(reduce_integer(GPUQ_ARGMIN, &x, NULL), ==, 5000);
        g_assert_cmpint(reduce_integer(GPUQ_ARGMAX, &x, NULL), ==, 5000);
    }
}

static void test_norm_does_not_overflow_or_underflow(void)
{
    /* The middle two put 3 and 4 on either side of where the kernel changes scale. */
    const double scales[] = {0x1p-1070, 0x1p-700, 0x1p-482, 0x1.2p478, 0x1p700, 0x1p1021};
    const float singles[] = {0x3p120F, 0x4p120F};
    gpuq_array x = gpuq_vector(gpuq_in_host(singles), GPUQ_F32, 2);

    g_assert_cmpfloat(reduce_real(GPUQ_NORM, &x, NULL), ==, 0x5p120);
    for (size_t i = 0; i < G_N_ELEMENTS(scales); i++) {
        const double values[] = {3 * scales[i], 0, -4 * scales[i]};
        x = gpuq_vector(gpuq_in_host(values), GPUQ_F64, 3);
        g_assert_cmpfloat(reduce_real(GPUQ_NORM, &x, NULL), ==, 5 * scales[i]);
    }
}

static void test_bits_do_not_depend_on_the_run_or_alignment(void)
{
    g_auto(gpuq_array) x =
        host_new(GPUQ_F64, 1, 1, harness_is_fast() ? 20000003 : 10007, ROW_MAJOR);

    host_randomise(&x);
    g_auto(gpuq_array) shifted = resident_new(&x, sizeof(double));
    double first = reduce_real(GPUQ_SUM, &x, NULL);
    for (int run = 0; run < 3; run++) {
        g_assert_cmpfloat(reduce_real(GPUQ_SUM, &x, NULL), ==, first);
        g_assert_cmpfloat(reduce_real(GPUQ_SUM, &shifted, NULL), ==, first);
    }
}

/* There are whole tiles and a ragged one. On a real GPU each block has several. */
static void test_sum_takes_every_element_once(void)
{
    size_t count = harness_is_fast() ? 80000003 : 40003;
    g_autofree int32_t *values = g_new(int32_t, count);
    gpuq_array x = gpuq_vector(gpuq_in_host(values), GPUQ_I32, count);

    for (size_t i = 0; i < count; i++)
        values[i] = i + 1;
    g_assert_cmpint(reduce_integer(GPUQ_SUM, &x, NULL), ==, count * (count + 1) / 2);
}

static void test_counts_past_32_bits(void)
{
    const size_t count = ((size_t)1 << 32) + 70001, high = count - 50000;
    const int32_t marks[] = {5, 7, -2};
    const size_t indices[] = {3, high, count - 1};
    gpuq_resident *resident;

    if (!harness_is_fast() || gpuq_resident_new(client, 4 * count, &resident) != GPUQ_OK) {
        g_test_skip("needs a real GPU with 17 GiB free");
        return;
    }
    g_auto(gpuq_array) x = gpuq_vector(gpuq_in_resident(resident, 0), GPUQ_I32, count);
    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++)
        assert_ok(gpuq_resident_upload(resident, 4 * indices[i], &marks[i], 4));
    g_assert_cmpint(reduce_integer(GPUQ_SUM, &x, NULL), ==, 10);
    g_assert_cmpint(reduce_integer(GPUQ_DOT, &x, &x), ==, 78);
    g_assert_cmpint(reduce_integer(GPUQ_ARGMAX, &x, NULL), ==, high);
    g_assert_cmpint(reduce_integer(GPUQ_ARGMIN, &x, NULL), ==, count - 1);
}

static void test_bad_requests_are_refused(void)
{
    g_auto(gpuq_array) x = host_new(GPUQ_F32, 1, 1, 8, ROW_MAJOR);
    g_auto(gpuq_array) shorter = host_new(GPUQ_F32, 1, 1, 7, ROW_MAJOR);
    g_auto(gpuq_array) halves = host_new(GPUQ_F16, 1, 1, 8, ROW_MAJOR);
    g_auto(gpuq_array) strided = host_new(GPUQ_F32, 1, 1, 8, SCATTERED);
    g_auto(gpuq_array) result = host_new(GPUQ_F32, 1, 1, 1, ROW_MAJOR);
    gpuq_array empty = gpuq_vector(gpuq_in_host(NULL), GPUQ_F32, 0);
    gpuq_array fp8 = gpuq_vector(halves.place, GPUQ_F8E5M2, 8);

    assert_ends(gpuq_reduce(client, GPUQ_DOT, &x, &shorter, &result), GPUQ_INVALID,
                "shapes differ");
    assert_ends(gpuq_reduce(client, GPUQ_DOT, &x, &halves, &result), GPUQ_INVALID, "y is f16");
    assert_ends(gpuq_reduce(client, GPUQ_DOT, &x, NULL, &result), GPUQ_INVALID, "two arrays");
    assert_ends(gpuq_reduce(client, GPUQ_SUM, &fp8, NULL, &result), GPUQ_INVALID, "x is f8e5m2");
    assert_ends(gpuq_reduce(client, GPUQ_SUM, &strided, NULL, &result), GPUQ_INVALID, "contiguous");
    assert_ends(gpuq_reduce(client, GPUQ_SUM, &x, NULL, &shorter), GPUQ_INVALID, "one element");
    assert_ends(gpuq_reduce(client, GPUQ_ARGMIN, &x, NULL, &result), GPUQ_INVALID, "is i64");
    assert_ends(gpuq_reduce(client, GPUQ_MAX, &empty, NULL, &result), GPUQ_INVALID, "has no max");
    assert_ends(gpuq_reduce(client, 99, &x, NULL, &result), GPUQ_INVALID, "not a reduction");
    assert_ends(gpuq_compare(client, &x, &shorter, 0, 0, NULL), GPUQ_INVALID, "shapes differ");
    assert_ends(gpuq_compare(client, &x, NULL, 0, 0, NULL), GPUQ_INVALID, "expected is NULL");
    assert_ends(gpuq_compare(client, &x, &x, NAN, 0, NULL), GPUQ_INVALID, "tolerances");
    assert_ends(gpuq_compare(client, &x, &x, 0, -1, NULL), GPUQ_INVALID, "tolerances");
}

static void test_compare_reports_the_count_and_the_worst(void)
{
    for (gpuq_type type = GPUQ_F32; type <= GPUQ_I64; type++) {
        g_auto(gpuq_array) actual = host_new(type, 1, 1, 9001, ROW_MAJOR);
        g_auto(gpuq_array) expected = host_new(type, 1, 1, 9001, ROW_MAJOR);
        gpuq_comparison report;
        for (size_t i = 0; i < actual.columns; i++) {
            host_set(&actual, 0, 0, i, i % 100);
            host_set(&expected, 0, 0, i, i % 100);
        }
        assert_ok(gpuq_compare(client, &actual, &expected, 0, 0, NULL));

        host_set(&actual, 0, 0, 80, 91);   /* just within 1 + 80 / 8 */
        host_set(&actual, 0, 0, 4280, 95); /* furthest off, but only 4 past */
        host_set(&actual, 0, 0, 8808, -2); /* 8 past */
        host_set(&actual, 0, 0, 9000, 2);
        assert_ends(gpuq_compare(client, &actual, &expected, 0.125, 1, &report), GPUQ_CHECK_FAILED,
                    "3 of 9001 elements differ; the worst, at 8808, is -2 where 8 was expected");
        g_assert_cmpuint(report.mismatches, ==, 3);
        g_assert_cmpuint(report.worst_index, ==, 8808);

        assert_ok(gpuq_compare(client, &actual, &expected, 0, 15, &report));
        g_assert_cmpuint(report.mismatches, ==, 0);
        g_assert_cmpfloat(report.worst_actual, ==, 95);
        g_assert_cmpfloat(report.worst_expected, ==, 80);
    }
}

static void test_compare_special_values(void)
{
    const double actual[] = {INFINITY, -0.0, 1, NAN, NAN, 1, INFINITY, -INFINITY};
    const double expected[] = {INFINITY, 0, NAN, 1, NAN, INFINITY, 1, INFINITY};
    const int64_t large[] = {INT64_MAX, INT64_MAX - 1};
    gpuq_array a = gpuq_vector(gpuq_in_host(actual), GPUQ_F64, 8);
    gpuq_array e = gpuq_vector(gpuq_in_host(expected), GPUQ_F64, 8);

    assert_ends(gpuq_compare(client, &a, &e, 0, 0, NULL), GPUQ_CHECK_FAILED, "6 of 8");
    assert_ends(gpuq_compare(client, &a, &e, 1e300, 1e300, NULL), GPUQ_CHECK_FAILED, "6 of 8");
    a = gpuq_vector(gpuq_in_host(&large[0]), GPUQ_I64, 1);
    e = gpuq_vector(gpuq_in_host(&large[1]), GPUQ_I64, 1);
    assert_ends(gpuq_compare(client, &a, &e, 0, 0, NULL), GPUQ_CHECK_FAILED, "1 of 1");
    a.columns = e.columns = 0;
    assert_ok(gpuq_compare(client, &a, &e, 0, 0, NULL));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/reduce/matches-the-reference", test_matches_the_reference);
    g_test_add_func("/reduce/ties-go-to-the-first", test_ties_go_to_the_first);
    g_test_add_func("/reduce/nan-propagates", test_nan_propagates);
    g_test_add_func("/reduce/norm-keeps-its-range", test_norm_does_not_overflow_or_underflow);
    g_test_add_func("/reduce/same-bits", test_bits_do_not_depend_on_the_run_or_alignment);
    g_test_add_func("/reduce/sum-takes-every-element-once", test_sum_takes_every_element_once);
    g_test_add_func("/reduce/counts-past-32-bits", test_counts_past_32_bits);
    g_test_add_func("/reduce/bad-requests-are-refused", test_bad_requests_are_refused);
    g_test_add_func("/compare/count-and-worst", test_compare_reports_the_count_and_the_worst);
    g_test_add_func("/compare/special-values", test_compare_special_values);
    return harness_run();
}
