/* Numbers as they are typed, and text as it is printed. */
#include "client/cli/number.h"
#include "client/cli/table.h"
#include "client/cli/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool scalar_bits(const char *type, const char *text, uint64_t *bits)
{
    uint8_t bytes[8] = {0};
    bool ok = parse_scalar(npy_type_named(type), text, bytes, NULL);

    memcpy(bits, bytes, sizeof bytes);
    return ok;
}

static void assert_scalar(const char *type, const char *text, uint64_t expected)
{
    uint64_t bits;

    if (!scalar_bits(type, text, &bits) || bits != expected)
        g_error("%s:%s gave %#" PRIx64 ", not %#" PRIx64, type, text, bits, expected);
}

static void test_scalars_reach_their_limits(void)
{
    assert_scalar("i8", "-128", 0x80);
    assert_scalar("i8", "+127", 0x7f);
    assert_scalar("u16", "0XfFfF", 0xffff);
    assert_scalar("i32", "010", 10);
    assert_scalar("i32", "-0x10", 0xfffffff0);
    assert_scalar("i64", "-9223372036854775808", 1ULL << 63);
    assert_scalar("u64", "18446744073709551615", UINT64_MAX);
    assert_scalar("f16", "65519.99", 0x7bff);
    assert_scalar("f16", "-0", 0x8000);
    assert_scalar("f16", "-inf", 0xfc00);
    assert_scalar("bf16", "nan", 0x7fc0);
    assert_scalar("f32", "3.4028235e38", 0x7f7fffff);
    assert_scalar("f32", "1e-45", 1);
    assert_scalar("f32", "1e-999", 0);
    assert_scalar("f32", "0x1.8p1", 0x40400000);
    assert_scalar("f64", "0.1", 0x3fb999999999999a);
}

static void test_scalars_past_their_limits_are_refused(void)
{
    static const char *const CASES[][2] = {
        {"i8", "128"},
        {"i8", "-129"},
        {"u8", "256"},
        {"u32", "-1"},
        {"i32", "1.5"},
        {"i32", "1e3"},
        {"i32", ""},
        {"i32", "0x"},
        {"i32", " 1"},
        {"i32", "--1"},
        {"u8", "0x0x1"},
        {"i32", "0xffffffff"},
        {"f16", "65520"},
        {"bf16", "4e38"},
        {"f32", "1e39"},
        {"f64", "1e309"},
        {"f32", "2,5"},
        {"f32", ""},
        {"f16", "1e999"},
        {"u64", "18446744073709551616"},
        {"i64", "9223372036854775808"},
    };
    uint64_t bits;

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++)
        if (scalar_bits(CASES[i][0], CASES[i][1], &bits))
            g_error("%s:%s was accepted", CASES[i][0], CASES[i][1]);
}

static double decode(unsigned bits, int fraction_bits, int bias)
{
    int exponent = (int)(bits >> fraction_bits);
    unsigned fraction = bits & ((1U << fraction_bits) - 1);

    return ldexp(fraction + (exponent ? 1U << fraction_bits : 0),
                 MAX(exponent, 1) - bias - fraction_bits);
}

/* The digits that break a tie lie far beyond a double's precision, so rounding twice would fail. */
static void check_ties(const char *type, unsigned largest, int fraction_bits, int bias)
{
    for (unsigned below = 0; below < largest; below += 7) {
        double tie =
            (decode(below, fraction_bits, bias) + decode(below + 1, fraction_bits, bias)) / 2;
        g_autofree char *text = g_strdup_printf("%.150f", tie);
        char *digit = text + strlen(text) - 1;

        assert_scalar(type, text, below + below % 2);
        *digit = '1';
        assert_scalar(type, text, below + 1);
        for (*digit = '0'; *digit == '0' || *digit == '.'; digit--)
            *digit = *digit == '0' ? '9' : '.';
        --*digit;
        assert_scalar(type, text, below);
    }
}

static void test_half_types_are_rounded_once(void)
{
    check_ties("f16", 0x7bff, 10, 15);
    check_ties("bf16", 0x7f7f, 7, 127);
}

static void test_floats_agree_with_strtof(void)
{
    for (int i = 0; i < 10000; i++) {
        g_autofree char *text = g_strdup_printf("%.12fe%d", g_test_rand_double_range(-3, 3),
                                                g_test_rand_int_range(-47, 39));
        float value = strtof(text, NULL);
        uint32_t bits;

        memcpy(&bits, &value, sizeof bits);
        assert_scalar("f32", text, bits);
    }
}

static void test_quantities_take_units(void)
{
    uint64_t value;

    g_assert_true(parse_size("48K", UINT32_MAX, &value, NULL) && value == 49152);
    g_assert_true(parse_size("1.5GiB", UINT32_MAX, &value, NULL) && value == 3U << 29);
    g_assert_true(parse_size("0x100", UINT32_MAX, &value, NULL) && value == 256);
    g_assert_false(parse_size("4G", UINT32_MAX, &value, NULL));
    g_assert_false(parse_size("1.5", UINT32_MAX, &value, NULL));
    g_assert_false(parse_size("K", UINT32_MAX, &value, NULL));
    g_assert_false(parse_size("99999999999T", UINT64_MAX, &value, NULL));

    g_assert_true(parse_duration("0.1s", &value, NULL) && value == 100);
    g_assert_true(parse_duration("0.2ms", &value, NULL) && value == 1);
    g_assert_true(parse_duration("2", &value, NULL) && value == 2000);
    g_assert_true(parse_duration("1.5m", &value, NULL) && value == 90000);
    g_assert_false(parse_duration("0", &value, NULL));
    g_assert_false(parse_duration("-1s", &value, NULL));
    g_assert_false(parse_duration("2 weeks", &value, NULL));
}

static void test_dimensions_and_shapes(void)
{
    static const char *const BAD[] = {"", "0", "1,", "1,2,3,4", "4294967296", "2x2", "-1"};
    uint32_t dims[3];
    NpyArray array;

    g_assert_true(parse_dimensions("4,2", dims, NULL));
    g_assert_true(dims[0] == 4 && dims[1] == 2 && dims[2] == 1);
    for (size_t i = 0; i < G_N_ELEMENTS(BAD); i++)
        g_assert_false(parse_dimensions(BAD[i], dims, NULL));

    g_assert_true(parse_shape("0x32", &array, NULL));
    g_assert_true(array.rank == 2 && array.shape[0] == 0 && array.shape[1] == 32);
    g_assert_true(parse_shape("()", &array, NULL) && array.rank == 0);
    g_assert_false(parse_shape("32x", &array, NULL));
    g_assert_false(parse_shape("", &array, NULL));
}

static void test_text_cannot_command_a_terminal(void)
{
    const char *text = "a\033[2J\r\n\tb\xff\xc2\x9b\xe2\x80\xae\xc3\xa9";
    g_autofree char *line = text_escape_line(text), *block = text_escape_block(text);
    g_autofree char *json = text_escape_json("{\"a\":\n\"\x7f\xc2\x9b\xff\xf3\xa0\x80\x81\"}");

    g_assert_cmpstr(line, ==, "a\\x1b[2J\\x0d\\x0a\\x09b\\xff\\u009b\\u202eé");
    g_assert_cmpstr(block, ==, "a\\x1b[2J\n\tb\\xff\\u009b\\u202eé");
    g_assert_cmpstr(json, ==, "{\"a\":\"\\u007f\\u009b\xef\xbf\xbd\\udb40\\udc01\"}");
}

static void test_tables_align_by_display_width(void)
{
    g_autoptr(Table) table = table_new((const char *[]){"NAME", ">N", "NOTE", NULL});
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    table_cell(table, "行列積");
    table_cell(table, "%d", 100);
    table_cell(table, "a\nb");
    table_print(table, stream);
    fclose(stream);
    g_assert_cmpstr(text, ==, "NAME      N  NOTE\n行列積  100  a\\x0ab\n");
    free(text);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/notation/scalars-reach-their-limits", test_scalars_reach_their_limits);
    g_test_add_func("/notation/scalars-past-their-limits-are-refused",
                    test_scalars_past_their_limits_are_refused);
    g_test_add_func("/notation/half-types-are-rounded-once", test_half_types_are_rounded_once);
    g_test_add_func("/notation/floats-agree-with-strtof", test_floats_agree_with_strtof);
    g_test_add_func("/notation/quantities-take-units", test_quantities_take_units);
    g_test_add_func("/notation/dimensions-and-shapes", test_dimensions_and_shapes);
    g_test_add_func("/notation/text-cannot-command-a-terminal",
                    test_text_cannot_command_a_terminal);
    g_test_add_func("/notation/tables-align-by-display-width", test_tables_align_by_display_width);
    return g_test_run();
}
