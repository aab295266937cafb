/* Matrix products, against long double. On a real GPU the sizes reach every family of kernels. */
#include <math.h>
#include <string.h>

#include "tests/kernels/harness.h"

typedef struct Case {
    gpuq_type type;
    size_t batch, m, n, k;
    Layout a, b, c;
    double alpha, beta;
    bool shared_b;
    bool resident;
} Case;

static void check_element(const Case *test, const gpuq_array *a, const gpuq_array *b,
                          const gpuq_array *before, const gpuq_array *c, size_t index)
{
    size_t column = index % test->n, row = index / test->n % test->m,
           matrix = index / test->n / test->m;
    long double sum = 0, magnitude = 0;

    for (size_t i = 0; i < test->k; i++) {
        long double term = test->alpha * host_get(a, matrix, row, i) *
                           host_get(b, test->shared_b ? 0 : matrix, i, column);
        sum += term;
        magnitude += fabsl(term);
    }
    if (test->beta != 0) {
        sum += test->beta * host_get(before, matrix, row, column);
        magnitude += fabs(test->beta);
    }

    /* Tight enough for f32 that TF32 would fail. Tensor cores cut their sums short. */
    double epsilon = epsilon_of(test->type);
    long double tolerance = gpuq_type_size(test->type) == 2
                                ? epsilon * fabsl(sum) + 0x1p-19 * magnitude + 0x1p-24
                                : 4 * epsilon * magnitude;
    long double found = host_get(c, matrix, row, column);
    if (!(fabsl(found - sum) <= tolerance))
        g_error("%s, %zu of %zux%zux%zu, layouts %d %d %d: c[%zu][%zu][%zu] is %Lg, not %Lg",
                gpuq_type_name(test->type), test->batch, test->m, test->n, test->k, test->a,
                test->b, test->c, matrix, row, column, found, sum);
}

/* Every element must have been written, and nothing between them. */
static void check_footprint(const gpuq_array *c)
{
    size_t size_bytes = gpuq_type_size(c->type), written = 0;

    for (size_t at = 0; at < host_size_bytes(c); at += size_bytes)
        written += memcmp((char *)c->place.host + at, &(int64_t){-1}, size_bytes) != 0;
    g_assert_cmpuint(written, ==, c->batch * c->rows * c->columns);
}

static void multiply_residents(const Case *test, const gpuq_array *a, const gpuq_array *b,
                               const gpuq_array *c)
{
    size_t shift = gpuq_type_size(test->type);
    g_auto(gpuq_array) left = resident_new(a, test->a == ROW_MAJOR ? shift : 0);
    g_auto(gpuq_array) right = resident_new(b, 16);
    g_auto(gpuq_array) out = resident_new(c, test->c == ROW_MAJOR ? shift : 0);

    assert_ok(gpuq_matmul(client, test->alpha, &left, &right, test->beta, &out));
    resident_fetch(&out, c);
}

static void run_case(Case test)
{
    g_auto(gpuq_array) a = host_new(test.type, test.batch, test.m, test.k, test.a);
    g_auto(gpuq_array) b =
        host_new(test.type, test.shared_b ? 1 : test.batch, test.k, test.n, test.b);
    g_auto(gpuq_array) c = host_new(test.type, test.batch, test.m, test.n, test.c);
    g_auto(gpuq_array) before = host_new(test.type, test.batch, test.m, test.n, test.c);

    host_randomise(&a);
    host_randomise(&b);
    if (test.beta != 0) {
        host_randomise(&before);
        memcpy(c.place.host, before.place.host, host_size_bytes(&c));
    }
    if (test.resident)
        multiply_residents(&test, &a, &b, &c);
    else
        assert_ok(gpuq_matmul(client, test.alpha, &a, &b, test.beta, &c));
    check_footprint(&c);

    /* A large product is sampled, from its last element back. */
    size_t count = test.batch * test.m * test.n, step = count * test.k / 2000000 | 1;
    for (size_t i = 0; i < count; i += step)
        check_element(&test, &a, &b, &before, &c, count - 1 - i);
}

static void test_awkward_shapes(gconstpointer type)
{
    const size_t shapes[][4] = {{1, 0, 5, 3},    {1, 5, 0, 3},    {1, 5, 3, 0},    {0, 2, 2, 2},
                                {1, 1, 1, 1},    {1, 1, 1, 997},  {1, 331, 1, 7},  {1, 1, 331, 7},
                                {1, 67, 131, 1}, {5, 32, 32, 32}, {3, 37, 41, 53}, {1, 307, 35, 17},
                                {1, 3, 5, 2048}, {1, 5, 3, 3089}};

    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++)
        for (int update = 0; update < 2; update++)
            run_case((Case){GPOINTER_TO_INT(type), shapes[i][0], shapes[i][1], shapes[i][2],
                            shapes[i][3], .a = update, .c = update, .alpha = update ? -0.75 : 1,
                            .beta = update * 0.5});
}

static void test_every_layout(gconstpointer type)
{
    size_t n = harness_is_fast() ? 267 : 33, m = harness_is_fast() ? 139 : 19;

    for (Layout a = 0; a < LAYOUT_COUNT; a++)
        for (Layout b = 0; b < LAYOUT_COUNT; b++)
            run_case((Case){GPOINTER_TO_INT(type), 2, m, n, m / 2, a, b, (a + 2 * b) % LAYOUT_COUNT,
                            1.5, a % 2 ? 0 : -1, .shared_b = (a + b) % 3 == 0,
                            .resident = (a + b / 2) % 2});
}

static void test_large(gconstpointer data)
{
    gpuq_type type = GPOINTER_TO_INT(data);

    if (type == GPUQ_F32 || harness_is_fast())
        run_case(
            (Case){type, 48, 61, 123, 11, ROW_MAJOR, ROW_MAJOR, ROW_MAJOR_ODD, 1, 1, true, true});
    if (!harness_is_fast()) {
        run_case((Case){type, 1, 97, 67, 101, .alpha = 1});
        return;
    }
    for (int layout = 0; layout < 4; layout++)
        run_case((Case){type, 1, 1789, 1931, 331, ROW_MAJOR_ALIGNED + layout % 2,
                        ROW_MAJOR_ALIGNED + layout / 2, layout, 0.5, layout % 2, .resident = true});
    run_case((Case){type, 50, 251, 241, 9, SCATTERED, ROW_MAJOR_ODD, SCATTERED, 1, 2, false, true});
    run_case((Case){type, 1, 2048, 2048, 1024, .alpha = 1});
    run_case((Case){type, 1, 1021, 1019, 257, .b = COLUMN_MAJOR, .alpha = 1});
    run_case((Case){type, 1, 1000, 120, 1000, COLUMN_MAJOR, .alpha = 1});
    run_case((Case){type, 1, 3, 2, 100003, .alpha = 1});
    run_case((Case){type, 70001, 3, 3, 3, .alpha = 1});
}

/* The least work that takes each kernel of a real GPU round its ring of slices, for sanitizers. */
static void test_each_kernel(void)
{
    const struct {
        gpuq_type type;
        size_t batch, m, n, k;
    } cases[] = {
        {GPUQ_F32, 96, 47, 53, 41},    {GPUQ_F32, 96, 127, 139, 41}, {GPUQ_F64, 96, 89, 59, 53},
        {GPUQ_F64, 96, 97, 101, 53},   {GPUQ_F64, 96, 90, 60, 150},  {GPUQ_F64, 96, 98, 102, 150},
        {GPUQ_BF16, 1, 131, 136, 331}, {GPUQ_F16, 1, 131, 101, 167}, {GPUQ_BF16, 1, 131, 139, 331}};

    if (!harness_is_fast()) {
        g_test_skip("needs a real GPU");
        return;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        for (int layout = 0; layout < (cases[i].batch == 1 ? 4 : 1); layout++)
            run_case((Case){cases[i].type, cases[i].batch, cases[i].m, cases[i].n, cases[i].k,
                            .a = layout % 2, .b = layout / 2, .alpha = 1, .beta = layout % 2});
}

/* With more tiles than a GPU has multiprocessors, a block of Hopper's kernels makes several. The
 * depths are less than a slice, and less and more than a tile takes to be written out. Rows of c
 * that end on 16 bytes are written by another route. */
static void test_blocks_make_several_tiles(gconstpointer data)
{
    const size_t shapes[][4] = {{1, 2311, 2216, 3},
                                {1, 2311, 2216, 1100},
                                {70, 251, 184, 270},
                                {150, 121, 59, 70},
                                {1, 2203, 2311, 270}};
    gpuq_type type = GPOINTER_TO_INT(data);

    if (!harness_is_fast()) {
        g_test_skip("needs a real GPU");
        return;
    }
    for (size_t i = 0; i < 4 * G_N_ELEMENTS(shapes); i++) {
        const size_t *shape = shapes[i / 4];

        run_case((Case){type, shape[0], shape[1], shape[2], shape[3], ROW_MAJOR_ALIGNED + i % 2,
                        ROW_MAJOR_ALIGNED + i / 2 % 2,
                        i % 5 == 4 ? ROW_MAJOR_ODD : ROW_MAJOR_ALIGNED, -1.5, i % 5 == 3 ? 0.5 : 0,
                        .shared_b = i % 3 == 2, .resident = true});
    }
}

static void test_factors_are_not_read_if_alpha_is_zero(void)
{
    g_auto(gpuq_array) not_numbers = host_new(GPUQ_F32, 1, 1, 1, ROW_MAJOR);
    float value = 3;
    gpuq_array c = gpuq_matrix(gpuq_in_host(&value), GPUQ_F32, 1, 1);

    assert_ok(gpuq_matmul(client, 0, &not_numbers, &not_numbers, 2, &c));
    g_assert_cmpfloat(value, ==, 6);
    assert_ok(gpuq_matmul(client, 1, &not_numbers, &not_numbers, 2, &c));
    g_assert_true(isnan(value));
}

static gpuq_array corner_of(gpuq_array whole, size_t row, size_t column)
{
    whole.place.offset_bytes += (row * whole.row_stride + column) * gpuq_type_size(whole.type);
    whole.rows = whole.columns = 2;
    return whole;
}

/* The trailing update of a blocked factorisation, whose operands interleave in memory. */
static void test_blocks_of_one_matrix(void)
{
    double values[] = {9, 9, 1, 2, 9, 9, 3, 4, 1, 0, 10, 20, 1, 1, 30, 40};
    const double expected[] = {9, 9, 1, 2, 9, 9, 3, 4, 1, 0, 9, 18, 1, 1, 26, 34};
    gpuq_array host = gpuq_matrix(gpuq_in_host(values), GPUQ_F64, 4, 4);
    g_auto(gpuq_array) resident = resident_new(&host, 0);

    for (int on_device = 0; on_device < 2; on_device++) {
        gpuq_array whole = on_device ? resident : host;
        gpuq_array a = corner_of(whole, 2, 0), b = corner_of(whole, 0, 2);
        gpuq_array c = corner_of(whole, 2, 2), straddling = corner_of(whole, 2, 1);
        assert_ends(gpuq_matmul(client, -1, &a, &b, 1, &straddling), GPUQ_INVALID, "c overlaps a");
        assert_ends(gpuq_matmul(client, -1, &a, &b, 1, &b), GPUQ_INVALID, "c overlaps b");
        assert_ok(gpuq_matmul(client, -1, &a, &b, 1, &c));
        if (on_device)
            resident_fetch(&resident, &host);
        g_assert_cmpmem(values, sizeof values, expected, sizeof expected);
    }
}

static void test_bad_requests_are_refused(void)
{
    g_auto(gpuq_array) a = host_new(GPUQ_F32, 2, 3, 4, ROW_MAJOR);
    g_auto(gpuq_array) b = host_new(GPUQ_F32, 2, 4, 5, ROW_MAJOR);
    g_auto(gpuq_array) c = host_new(GPUQ_F32, 2, 3, 5, ROW_MAJOR);
    g_auto(gpuq_array) resident = resident_new(&c, 0);
    gpuq_array wrong = gpuq_transposed(c);

    assert_ends(gpuq_matmul(client, 1, &a, &a, 0, &c), GPUQ_INVALID, "b needs 4 rows, but is 3x4");
    assert_ends(gpuq_matmul(client, 1, &a, &b, 0, &wrong), GPUQ_INVALID, "is 3x5, but c is 5x3");
    assert_ends(gpuq_matmul(client, 1, &a, NULL, 0, &c), GPUQ_INVALID, "b is NULL");

#define ASSERT_REFUSED(base, change, text) \
    wrong = base;                          \
    wrong.change;                          \
    assert_ends(gpuq_matmul(client, 1, &a, &b, 0, &wrong), GPUQ_INVALID, text)
    ASSERT_REFUSED(c, batch = 1, "batches do not match");
    ASSERT_REFUSED(c, type = GPUQ_F16, "a is f32, but c is f16");
    ASSERT_REFUSED(c, type = 0, "unknown type");
    ASSERT_REFUSED(c, row_stride = 4, "overlaps itself");
    ASSERT_REFUSED(c, batch_stride = 0, "overlaps itself");
    ASSERT_REFUSED(c, row_stride = SIZE_MAX / 2, "larger than any memory");
    ASSERT_REFUSED(c, place.host = NULL, "but is in 0");
    ASSERT_REFUSED(resident, place.offset_bytes = 2, "not aligned");
    ASSERT_REFUSED(resident, place.offset_bytes = 4, "needs 120 bytes from byte 4");
    a.type = b.type = GPUQ_I32;
    ASSERT_REFUSED(c, type = GPUQ_I32, "takes f32, f64, f16 or bf16");
}

static void add_for_each_type(const char *name, GTestDataFunc test)
{
    for (gpuq_type type = GPUQ_F32; type <= GPUQ_BF16; type++) {
        g_autofree char *path = g_strdup_printf("/matmul/%s/%s", name, gpuq_type_name(type));
        g_test_add_data_func(path, GINT_TO_POINTER(type), test);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_for_each_type("awkward-shapes", test_awkward_shapes);
    add_for_each_type("every-layout", test_every_layout);
    add_for_each_type("large", test_large);
    add_for_each_type("several-tiles", test_blocks_make_several_tiles);
    g_test_add_func("/matmul/each-kernel", test_each_kernel);
    g_test_add_func("/matmul/zero-alpha", test_factors_are_not_read_if_alpha_is_zero);
    g_test_add_func("/matmul/blocks-of-one-matrix", test_blocks_of_one_matrix);
    g_test_add_func("/matmul/bad-requests-are-refused", test_bad_requests_are_refused);
    return harness_run();
}
