/* gpuq reduce, matmul and eigh: shapes, orders and byte orders of files, and bad input. */
#include <math.h>

#include "harness.h"

#define SAMPLE(name) " \"$DATA/npy/" name ".npy\" "

static const float COUNTING[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

static void put_fortran(const char *path, const NpyArray *shape, const float *values)
{
    NpyArray array = *shape;
    size_t size_bytes;

    array.type = npy_type_named("f32");
    array.fortran_order = true;
    g_assert_true(npy_data_size(&array, &size_bytes));

    g_autoptr(GByteArray) file = g_bytes_unref_to_array(npy_header_format(&array));
    g_byte_array_append(file, (const guint8 *)values, size_bytes);
    put_file(path, file->data, file->len);
}

static void expect_output(const char *line, const char *text)
{
    g_autoptr(Run) done = run(0, line);

    g_assert_cmpstr(done->out, ==, text);
}

static void test_reduce_prints_the_result(void)
{
    put_floats("x.npy", "2x2", (float[]){3, -4, 12, 0});
    expect_output("gpuq reduce sum x.npy", "11\n");
    expect_output("gpuq reduce min x.npy --device 0 --priority 3 --timeout 50s", "-4\n");
    expect_output("gpuq reduce max x.npy", "12\n");
    expect_output("gpuq reduce argmax x.npy", "2\n");
    expect_output("gpuq reduce norm x.npy", "13\n");
    expect_output("gpuq reduce dot x.npy x.npy", "169\n");
    expect_output("gpuq reduce sum" SAMPLE("big_f8"), "15\n");

    g_autoptr(cJSON) finite = run_json(0, "ok", "gpuq reduce sum x.npy");
    g_assert_cmpfloat(member_number(finite, "value"), ==, 11);
    put_floats("x.npy", "2", (float[]){1, -NAN});
    g_autoptr(cJSON) not_finite = run_json(0, "ok", "gpuq reduce max x.npy");
    g_assert_cmpstr(member_text(not_finite, "value"), ==, "nan");
}

static void test_matmul_shapes(void)
{
    put_floats("batch.npy", "2x1x2x3", COUNTING);
    put_floats("b.npy", "3x2", COUNTING);
    put_floats("v.npy", "3", COUNTING);
    expect_ok("gpuq matmul batch.npy b.npy -o c.npy");
    assert_floats("c.npy", "2x1x2x2", (float[]){10, 13, 28, 40, 46, 67, 64, 94});
    expect_ok("gpuq matmul batch.npy v.npy -o c.npy");
    assert_floats("c.npy", "2x1x2", (float[]){5, 14, 23, 32});
    expect_ok("gpuq matmul v.npy b.npy -o c.npy");
    assert_floats("c.npy", "2", (float[]){10, 13});
    expect_ok("gpuq matmul v.npy v.npy -o c.npy");
    assert_floats("c.npy", "()", (float[]){5});

    put_floats("empty.npy", "0x3", COUNTING);
    expect_ok("gpuq matmul empty.npy b.npy -o c.npy");
    assert_floats("c.npy", "0x2", COUNTING);
}

static void test_fortran_order(void)
{
    put_fortran("matrix.npy", &(NpyArray){.rank = 2, .shape = {2, 3}}, (float[]){0, 9, 1, 4, 2, 5});
    put_fortran("batch.npy", &(NpyArray){.rank = 3, .shape = {2, 2, 3}}, COUNTING);
    put_floats("v.npy", "3", (float[]){1, 10, 100});

    expect_output("gpuq reduce argmax matrix.npy", "3\n");
    expect_ok("gpuq matmul matrix.npy v.npy -o c.npy");
    assert_floats("c.npy", "2", (float[]){210, 549});
    expect_ok("gpuq matmul batch.npy v.npy -o c.npy");
    assert_floats("c.npy", "2x2", (float[]){840, 1062, 951, 1173});
}

static void test_eigh_writes_values_and_vectors(void)
{
    put_floats("a.npy", "1x3x3", (float[]){3, 0, 0, 0, 1, 0, 0, 0, 2});
    g_autoptr(cJSON) outcome = run_json(0, "ok", "gpuq eigh a.npy -o w.npy --vectors v.npy");
    g_assert_cmpint(cJSON_GetArraySize(member(outcome, "parts")), ==, 1);
    assert_floats("w.npy", "1x3", (float[]){1, 2, 3});
    assert_floats("v.npy", "1x3x3", (float[]){0, 0, 1, 1, 0, 0, 0, 1, 0});

    /* The 7 is above the diagonal only if the order is heeded. */
    put_fortran("a.npy", &(NpyArray){.rank = 2, .shape = {2, 2}}, (float[]){2, 0, 7, 1});
    expect_ok("gpuq eigh a.npy -o w.npy");
    assert_floats("w.npy", "2", (float[]){1, 2});
}

static void test_bad_input_writes_nothing(void)
{
    put_floats("oblong.npy", "2x3", COUNTING);
    put_floats("two.npy", "2x2x2", COUNTING);
    put_floats("three.npy", "3x2x2", COUNTING);
    put_floats("nan.npy", "1x1", (float[]){NAN});
    put_text("raw.bin", "1234");

    expect(1, "b needs 3 rows, but is 2x3", "gpuq matmul oblong.npy oblong.npy -o out.npy");
    expect(1, "a is f32, but b is f64", "gpuq matmul oblong.npy" SAMPLE("big_f8") "-o out.npy");
    expect(2, "batches do not match", "gpuq matmul two.npy three.npy -o out.npy");
    expect(2, "-o is needed", "gpuq matmul two.npy two.npy");
    expect(1, "must be square, but is 2x3", "gpuq eigh oblong.npy -o out.npy");
    expect(1, "NaN or infinite: 1", "gpuq eigh nan.npy -o out.npy");
    expect(2, "2 or more dimensions", "gpuq eigh" SAMPLE("scalar") "-o out.npy");
    expect(2, "unknown reduction 'mean'", "gpuq reduce mean two.npy");
    expect(2, "dot takes two files", "gpuq reduce dot two.npy");
    expect(2, "does not take c64", "gpuq reduce sum" SAMPLE("big_c8"));
    expect(2, "expected a .npy file", "gpuq reduce sum raw.bin");
    g_assert_false(exists("out.npy"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scratch_test_add("/builtins/reduce-prints-the-result", test_reduce_prints_the_result);
    scratch_test_add("/builtins/matmul-shapes", test_matmul_shapes);
    scratch_test_add("/builtins/fortran-order", test_fortran_order);
    scratch_test_add("/builtins/eigh-writes-values-and-vectors",
                     test_eigh_writes_values_and_vectors);
    scratch_test_add("/builtins/bad-input-writes-nothing", test_bad_input_writes_nothing);
    return harness_run(NULL);
}
