/* Symmetric eigenproblems: residuals, orthogonality, and values against Jacobi's method in long
 * double. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/builtins/eigh.h"
#include "tests/kernels/harness.h"

/* Errors may be this many times (n + 2) epsilon, relative to the largest eigenvalue. */
#define MULTIPLE 4
/* Past this size the products are checked on random vectors, and Jacobi's method is too slow. */
#define THOROUGH_LIMIT 130

typedef enum Kind {
    RANDOM,
    ZERO,
    DIAGONAL,
    RANK_ONE,
    REPEATED,
    CLUSTERED,
    GEOMETRIC,
    GRADED_DOWN,
    GRADED_UP,
    LAPLACIAN,
    WILKINSON,
    GLUED_WILKINSON,
    HUGE_SCALE,
    TINY_SCALE,
    KIND_COUNT,
} Kind;

static const char *const KIND_NAMES[] = {"random",    "zero",      "diagonal",  "rank-one",
                                         "repeated",  "clustered", "geometric", "graded-down",
                                         "graded-up", "laplacian", "wilkinson", "glued-wilkinson",
                                         "huge",      "tiny"};

/* An element on or below the diagonal. */
static double entry(Kind kind, gpuq_type type, int n, int r, int c)
{
    double noise = g_test_rand_double_range(-1, 1), epsilon = epsilon_of(type);
    double range = type == GPUQ_F32 ? 1e33 : 1e300;

    switch (kind) {
    case ZERO:
        return 0;
    case DIAGONAL:
        return r == c ? noise : 0;
    case RANK_ONE:
        return 1;
    case REPEATED:
        return r == c ? r % 3 - 1 : 0;
    case CLUSTERED:
        return r == c ? r % 2 + 1 + 8 * r * epsilon : 0;
    case GEOMETRIC:
        return r == c ? pow(epsilon, (double)r / n) : 0;
    case GRADED_DOWN:
        return noise * pow(range, -(r + c) / (2.0 * n));
    case GRADED_UP:
        return noise * pow(range, (r + c) / (2.0 * n) - 1);
    case LAPLACIAN:
        return r == c ? 2 : -(r == c + 1);
    case WILKINSON:
        return r == c ? fabs(r - (n - 1) / 2.0) : r == c + 1;
    case GLUED_WILKINSON:
        return r == c ? abs(r % 21 - 10) : (r == c + 1) * (r % 21 ? 1 : sqrt(epsilon));
    case HUGE_SCALE:
        return noise * range;
    case TINY_SCALE:
        return noise / range;
    default:
        return noise;
    }
}

/* Hides a diagonal matrix's eigenvalues behind a random reflection. */
static void reflect(double *a, size_t n)
{
    g_autofree double *v = g_new(double, n);
    g_autofree double *w = g_new0(double, n);
    double squares = 0, dot = 0;

    for (size_t i = 0; i < n; i++) {
        v[i] = g_test_rand_double_range(-1, 1);
        squares += v[i] * v[i];
    }
    for (size_t i = 0; i < n * n; i++)
        w[i / n] += 2 * a[i] * v[i % n] / squares;
    for (size_t i = 0; i < n; i++)
        dot += w[i] * v[i] / squares;
    for (size_t i = 0; i < n; i++)
        w[i] -= dot * v[i];
    for (size_t i = 0; i < n * n; i++)
        a[i] -= v[i / n] * w[i % n] + w[i / n] * v[i % n];
}

/* The upper triangle gets numbers that must be ignored. */
static void fill(const gpuq_array *a, size_t matrix, Kind kind)
{
    size_t n = a->rows;
    g_autofree double *full = g_new(double, n *n);

    for (size_t r = 0; r < n; r++)
        for (size_t c = 0; c <= r; c++)
            full[r * n + c] = full[c * n + r] = entry(kind, a->type, n, r, c);
    for (int i = 0; i < 3 && kind >= REPEATED && kind <= GEOMETRIC; i++)
        reflect(full, n);
    for (size_t r = 0; r < n; r++)
        for (size_t c = 0; c < n; c++)
            host_set(a, matrix, r, c, c <= r ? full[r * n + c] : 77);
}

static void rotate(long double *x, long double *y, size_t n, size_t stride, long double tangent)
{
    long double cosine = 1 / sqrtl(1 + tangent * tangent), sine = tangent * cosine;

    for (size_t i = 0; i < n * stride; i += stride) {
        long double first = x[i];
        x[i] = cosine * first - sine * y[i];
        y[i] = sine * first + cosine * y[i];
    }
}

static int ascending(const void *a, const void *b)
{
    long double x = *(const long double *)a, y = *(const long double *)b;

    return (x > y) - (x < y);
}

/* Leaves the eigenvalues, in order, at the start of `a`. */
static void jacobi(long double *a, size_t n, long double negligible)
{
    for (bool again = true; again;) {
        again = false;
        for (size_t p = 0; p < n; p++)
            for (size_t q = p + 1; q < n; q++) {
                if (fabsl(a[p * n + q]) <= negligible)
                    continue;
                long double ratio = (a[q * n + q] - a[p * n + p]) / (2 * a[p * n + q]);
                long double tangent = 1 / (ratio + copysignl(hypotl(ratio, 1), ratio));
                rotate(a + p * n, a + q * n, n, 1, tangent);
                rotate(a + p, a + q, n, n, tangent);
                a[p * n + q] = a[q * n + p] = 0;
                again = true;
            }
    }
    for (size_t i = 0; i < n; i++)
        a[i] = a[i * n + i];
    qsort(a, n, sizeof *a, ascending);
}

static void apply(const long double *matrix, size_t n, bool transposed, const long double *x,
                  long double *y)
{
    memset(y, 0, n * sizeof *y);
    for (size_t r = 0; r < n; r++)
        for (size_t c = 0; c < n; c++)
            y[transposed ? c : r] += matrix[r * n + c] * x[transposed ? r : c];
}

static long double distance(const long double *x, const long double *y, size_t n)
{
    long double squares = 0;

    for (size_t i = 0; i < n; i++)
        squares += (x[i] - y[i]) * (x[i] - y[i]);
    return sqrtl(squares);
}

/* A V = V W and V' V = I, applied to each unit vector or to a few of random signs. */
static void check_vectors(const long double *a, const long double *w, const long double *v,
                          size_t n, long double norm, double tolerance)
{
    g_autofree long double *x = g_new(long double, 4 * n);
    long double *vx = x + n, *left = x + 2 * n, *right = x + 3 * n;

    for (size_t probe = 0; probe < (n <= THOROUGH_LIMIT ? n : 2); probe++) {
        for (size_t i = 0; i < n; i++)
            x[i] = n <= THOROUGH_LIMIT ? i == probe : g_test_rand_bit() ? 1 : -1;
        apply(v, n, false, x, vx);
        apply(v, n, true, vx, left);
        g_assert_cmpfloat(distance(left, x, n), <=, tolerance);

        for (size_t i = 0; i < n; i++)
            x[i] *= w[i];
        apply(a, n, false, vx, left);
        apply(v, n, false, x, right);
        g_assert_cmpfloat(distance(left, right, n), <=, tolerance * norm);
    }
}

static void check_solution(const gpuq_array *a, const gpuq_array *values, const gpuq_array *vectors,
                           size_t matrix)
{
    size_t n = a->rows;
    g_autofree long double *full = g_new(long double, 2 * n * n + n);
    long double *v = full + n * n, *w = v + n * n;

    for (size_t r = 0; r < n; r++) {
        w[r] = host_get(values, 0, matrix, r);
        g_assert_true(isfinite(w[r]) && (r == 0 || w[r - 1] <= w[r]));
        for (size_t c = 0; c < n; c++) {
            full[r * n + c] = host_get(a, matrix, MAX(r, c), MIN(r, c));
            v[r * n + c] = host_get(vectors, matrix, r, c);
        }
    }

    long double norm = fmaxl(-w[0], w[n - 1]);
    double tolerance = MULTIPLE * (n + 2) * epsilon_of(a->type);
    check_vectors(full, w, v, n, norm, tolerance);
    if (n > THOROUGH_LIMIT)
        return;
    jacobi(full, n, norm * LDBL_EPSILON);
    for (size_t i = 0; i < n; i++)
        g_assert_cmpfloat(fabsl(w[i] - full[i]), <=, tolerance * norm);
}

static void run_case(gpuq_type type, Kind kind, size_t batch, size_t n, Layout layout)
{
    g_auto(gpuq_array) a = host_new(type, batch, n, n, layout);
    g_auto(gpuq_array) values = host_new(type, 1, batch, n, layout);
    g_auto(gpuq_array) vectors = host_new(type, batch, n, n, layout);

    g_test_message("%s, %zu of %zux%zu", gpuq_type_name(type), batch, n, n);
    for (size_t i = 0; i < batch; i++)
        fill(&a, i, kind);
    assert_ok(gpuq_eigh(client, &a, &values, &vectors));
    for (size_t i = 0; i < batch && n > 0; i += 1 + batch / 16)
        check_solution(&a, &values, &vectors, batch - 1 - i);
}

static void test_kind(gconstpointer data)
{
    Kind kind = GPOINTER_TO_INT(data);

    for (gpuq_type type = GPUQ_F32; type <= GPUQ_F64; type++) {
        run_case(type, kind, 2, 5, ROW_MAJOR);
        run_case(type, kind, 1, 42, ROW_MAJOR);
    }
    run_case(GPUQ_F64, kind, 1, 67, ROW_MAJOR);
    if (harness_is_fast()) {
        run_case(GPUQ_F32, kind, 1, 257, ROW_MAJOR);
        run_case(GPUQ_F64, kind, 1, 1031, ROW_MAJOR);
    }
}

static void test_awkward_sizes(void)
{
    const size_t sizes[] = {0, 1, 2, 3, 31, 32, 33, 64, 65};

    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        for (gpuq_type type = GPUQ_F32; type <= GPUQ_F64; type++)
            run_case(type, RANDOM, sizes[i] < 64 ? 3 : 1, sizes[i], (i + type) % LAYOUT_COUNT);
    run_case(GPUQ_F64, RANDOM, 0, 4, ROW_MAJOR);
    run_case(GPUQ_F64, RANDOM, 1, 130, COLUMN_MAJOR);
}

static void test_large(void)
{
    if (!harness_is_fast()) {
        g_test_skip("needs a real GPU");
        return;
    }
    run_case(GPUQ_F32, RANDOM, 70001, 3, ROW_MAJOR);
    run_case(GPUQ_F32, RANDOM, 2000, 32, ROW_MAJOR);
    run_case(GPUQ_F64, RANDOM, 150, 200, ROW_MAJOR);
    run_case(GPUQ_F64, RANK_ONE, 1, 1500, ROW_MAJOR);
    run_case(GPUQ_F64, RANDOM, 1, 4099, ROW_MAJOR);
}

static void test_values_alone_and_in_place(void)
{
    for (size_t n = 9; n < 70; n += 57) {
        g_auto(gpuq_array) a = host_new(GPUQ_F32, 1, n, n, ROW_MAJOR_ODD);
        g_auto(gpuq_array) vectors = host_new(GPUQ_F32, 1, n, n, ROW_MAJOR_ODD);
        g_auto(gpuq_array) values = host_new(GPUQ_F32, 1, 1, n, ROW_MAJOR);
        g_auto(gpuq_array) alone = host_new(GPUQ_F32, 1, 1, n, ROW_MAJOR);
        fill(&a, 0, RANDOM);
        g_auto(gpuq_array) resident = resident_new(&a, 4);

        assert_ok(gpuq_eigh(client, &resident, &alone, NULL));
        assert_ok(gpuq_eigh(client, &resident, &values, &resident));
        resident_fetch(&resident, &vectors);
        check_solution(&a, &values, &vectors, 0);
        g_assert_cmpmem(alone.place.host, 4 * n, values.place.host, 4 * n);

        assert_ok(gpuq_eigh(client, &a, &values, &a));
        g_assert_cmpmem(a.place.host, host_size_bytes(&a), vectors.place.host, host_size_bytes(&a));
    }
}

static gpuq_status run_with_limits(const gpuq_array *a, const gpuq_array *values,
                                   const gpuq_array *vectors, EighLimits limits)
{
    gpuq_job *job = gpuq_job_new(client);

    eigh_plan(job, a, values, vectors, limits);
    gpuq_status status = gpuq_run(job);
    gpuq_job_free(job);
    return status;
}

static void test_rounds_reuse_their_memory(void)
{
    const Kind kinds[] = {HUGE_SCALE, RANDOM, TINY_SCALE};
    g_auto(gpuq_array) a = host_new(GPUQ_F64, 3, 66, 66, ROW_MAJOR);
    g_auto(gpuq_array) values = host_new(GPUQ_F64, 1, 3, 66, ROW_MAJOR);
    g_auto(gpuq_array) vectors = host_new(GPUQ_F64, 3, 66, 66, ROW_MAJOR);

    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        fill(&a, i, kinds[i]);
    /* Room for two of the three. */
    assert_ok(run_with_limits(&a, &values, &vectors, (EighLimits){30, 1200000, 64}));
    for (size_t i = 0; i < a.batch; i++)
        check_solution(&a, &values, &vectors, i);
}

/* Every column but the last 64 or fewer is reduced in a panel. */
static void run_in_panels(Kind kind, size_t batch, size_t n)
{
    g_auto(gpuq_array) a = host_new(GPUQ_F64, batch, n, n, ROW_MAJOR);
    g_auto(gpuq_array) values = host_new(GPUQ_F64, 1, batch, n, ROW_MAJOR);
    g_auto(gpuq_array) vectors = host_new(GPUQ_F64, batch, n, n, ROW_MAJOR);

    g_test_message("%s, %zu of %zux%zu", KIND_NAMES[kind], batch, n, n);
    for (size_t i = 0; i < batch; i++)
        fill(&a, i, kind);
    assert_ok(run_with_limits(&a, &values, &vectors, (EighLimits){30, SIZE_MAX, 64}));
    for (size_t i = 0; i < batch; i++)
        check_solution(&a, &values, &vectors, i);
}

static void test_panels_of_every_kind(void)
{
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        run_in_panels(kind, 1, harness_is_fast() ? 523 : 69);
}

static void test_panels_of_awkward_sizes(void)
{
    run_in_panels(RANDOM, 2, 65);
    run_in_panels(RANDOM, 1, 128);
    run_in_panels(RANDOM, 1, 131);
    /* Far more blocks than a GPU holds at once. */
    if (harness_is_fast())
        run_in_panels(RANDOM, 40, 321);
}

/* Which block of a panel does what depends on timing, which must not show in the result. */
static void test_bits_do_not_depend_on_the_run(void)
{
    size_t n = harness_is_fast() ? 2500 : 70;
    g_auto(gpuq_array) a = host_new(GPUQ_F64, 1, n, n, ROW_MAJOR);
    g_auto(gpuq_array) first = host_new(GPUQ_F64, 1, 1, n, ROW_MAJOR);
    g_auto(gpuq_array) second = host_new(GPUQ_F64, 1, 1, n, ROW_MAJOR);

    fill(&a, 0, RANDOM);
    assert_ok(run_with_limits(&a, &first, NULL, (EighLimits){30, SIZE_MAX, 64}));
    assert_ok(run_with_limits(&a, &second, NULL, (EighLimits){30, SIZE_MAX, 64}));
    g_assert_cmpmem(first.place.host, 8 * n, second.place.host, 8 * n);
}

static void test_non_convergence_is_reported(void)
{
    g_auto(gpuq_array) a = host_new(GPUQ_F64, 3, 12, 12, ROW_MAJOR);
    g_auto(gpuq_array) values = host_new(GPUQ_F64, 1, 3, 12, ROW_MAJOR);

    for (size_t i = 0; i < a.batch; i++)
        fill(&a, i, i == 1 ? DIAGONAL : RANDOM);
    assert_ends(run_with_limits(&a, &values, NULL, (EighLimits){1, 0, 64}), GPUQ_CHECK_FAILED,
                "did not converge: 2");
}

static void test_nan_and_infinity_are_refused(void)
{
    for (size_t n = 9; n < 70; n += 57) {
        g_auto(gpuq_array) a = host_new(GPUQ_F32, 1, n, n, ROW_MAJOR);
        g_auto(gpuq_array) values = host_new(GPUQ_F32, 1, 1, n, ROW_MAJOR);
        fill(&a, 0, DIAGONAL);
        host_set(&a, 0, 2, n - 1, NAN);
        host_set(&a, 0, 5, 1, NAN);
        host_set(&a, 0, 3, 3, -INFINITY);
        assert_ends(gpuq_eigh(client, &a, &values, NULL), GPUQ_INVALID, "NaN or infinite: 3");
    }
}

static void test_bad_requests_are_refused(void)
{
    g_auto(gpuq_array) a = host_new(GPUQ_F32, 2, 4, 4, ROW_MAJOR);
    g_auto(gpuq_array) oblong = host_new(GPUQ_F32, 2, 4, 3, ROW_MAJOR);
    g_auto(gpuq_array) halves = host_new(GPUQ_F16, 2, 4, 4, ROW_MAJOR);
    g_auto(gpuq_array) values = host_new(GPUQ_F32, 1, 2, 4, ROW_MAJOR);
    gpuq_array flipped = gpuq_transposed(a), columns = gpuq_transposed(values);
    gpuq_array vast = gpuq_matrix(a.place, GPUQ_F32, 20000, 20000);

    assert_ends(gpuq_eigh(client, &oblong, &values, NULL), GPUQ_INVALID, "square, but is 4x3");
    assert_ends(gpuq_eigh(client, &halves, &values, NULL), GPUQ_INVALID, "takes f32 or f64");
    assert_ends(gpuq_eigh(client, &a, &columns, NULL), GPUQ_INVALID, "values must be 2x4");
    assert_ends(gpuq_eigh(client, &a, &values, &oblong), GPUQ_INVALID, "vectors is 2 of 4x3");
    assert_ends(gpuq_eigh(client, &a, &values, &halves), GPUQ_INVALID, "vectors is f16");
    assert_ends(gpuq_eigh(client, &a, &values, &flipped), GPUQ_INVALID, "vectors overlaps a");
    assert_ends(gpuq_eigh(client, &vast, &values, NULL), GPUQ_TOO_LARGE, "limit of 16384");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (Kind kind = 0; kind < KIND_COUNT; kind++) {
        g_autofree char *path = g_strdup_printf("/eigh/matrices/%s", KIND_NAMES[kind]);
        g_test_add_data_func(path, GINT_TO_POINTER(kind), test_kind);
    }
    g_test_add_func("/eigh/awkward-sizes", test_awkward_sizes);
    g_test_add_func("/eigh/large", test_large);
    g_test_add_func("/eigh/values-alone-and-in-place", test_values_alone_and_in_place);
    g_test_add_func("/eigh/rounds-reuse-their-memory", test_rounds_reuse_their_memory);
    g_test_add_func("/eigh/panels/every-kind", test_panels_of_every_kind);
    g_test_add_func("/eigh/panels/awkward-sizes", test_panels_of_awkward_sizes);
    g_test_add_func("/eigh/panels/bits-do-not-depend-on-the-run",
                    test_bits_do_not_depend_on_the_run);
    g_test_add_func("/eigh/non-convergence-is-reported", test_non_convergence_is_reported);
    g_test_add_func("/eigh/nan-and-infinity-are-refused", test_nan_and_infinity_are_refused);
    g_test_add_func("/eigh/bad-requests-are-refused", test_bad_requests_are_refused);
    return harness_run();
}
