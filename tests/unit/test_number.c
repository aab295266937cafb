/* The grammar of numbers that the CLI, the configuration and JSON jobs share. */
#include "protocol/scalar.h"

#include <glib.h>
#include <inttypes.h>
#include <math.h>

static bool scalar_bits(const char *type, const char *text, uint64_t *bits)
{
    uint8_t bytes[8] = {0};
    NumberError error;
    bool ok = scalar_parse(scalar_type_named(type), text, bytes, &error);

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
        {"f32", " 1"},
        {"f64", "nan(1)"},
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

static void assert_survives_printing(const char *type, uint64_t bits)
{
    char text[SCALAR_MAX_TEXT_BYTES];

    scalar_print(scalar_type_named(type), (const uint8_t *)&bits, text);
    if (!strstr(text, "nan"))
        assert_scalar(type, text, bits);
}

static void test_printed_scalars_read_back(void)
{
    for (unsigned bits = 0; bits <= UINT16_MAX; bits++) {
        uint32_t low = g_test_rand_int(), high = g_test_rand_int();

        assert_survives_printing("f16", bits);
        assert_survives_printing("bf16", bits);
        assert_survives_printing("i16", bits);
        assert_survives_printing("f32", low);
        assert_survives_printing("f64", (uint64_t)high << 32 | low);
    }
}

typedef bool Parser(const char *text, uint64_t min, uint64_t max, uint64_t *value,
                    NumberError *error);

static uint64_t parsed(Parser *parse, const char *text)
{
    NumberError error;
    uint64_t value;

    if (!parse(text, 0, UINT64_MAX, &value, &error))
        g_error("%s", error.message);
    return value;
}

static void assert_all_refused(Parser *parse, const char *const *texts)
{
    NumberError error;
    uint64_t value;

    for (; *texts; texts++)
        if (parse(*texts, 0, UINT64_MAX, &value, &error))
            g_error("'%s' was accepted", *texts);
}

static void test_sizes(void)
{
    g_assert_cmpuint(parsed(number_parse_size, "0"), ==, 0);
    g_assert_cmpuint(parsed(number_parse_size, "17B"), ==, 17);
    g_assert_cmpuint(parsed(number_parse_size, "0x1B"), ==, 27);
    g_assert_cmpuint(parsed(number_parse_size, "48k"), ==, 49152);
    g_assert_cmpuint(parsed(number_parse_size, "2 MB"), ==, 2 << 20);
    g_assert_cmpuint(parsed(number_parse_size, "1.5GiB"), ==, 3U << 29);
    g_assert_cmpuint(parsed(number_parse_size, "1.1K"), ==, 1127);
    g_assert_cmpuint(parsed(number_parse_size, "1.0000000000T"), ==, 1ULL << 40);
    g_assert_cmpuint(parsed(number_parse_size, "9007199254740993B"), ==, (1ULL << 53) + 1);
    assert_all_refused(number_parse_size,
                       (const char *[]){"", "K", ".K", "1.5", "1.000", "1.5B", "1,5K", "1.2.3K",
                                        "-1", "1e3", "0x10K", "1X", " 1", "1 ", "1K ", "16777216T",
                                        "340282366920938463463374607431768211457", NULL});
}

static void test_durations(void)
{
    g_assert_cmpuint(parsed(number_parse_duration, "0"), ==, 0);
    g_assert_cmpuint(parsed(number_parse_duration, "0.2ms"), ==, 1);
    g_assert_cmpuint(parsed(number_parse_duration, "0.1s"), ==, 100);
    g_assert_cmpuint(parsed(number_parse_duration, "1.5m"), ==, 90000);
    g_assert_cmpuint(parsed(number_parse_duration, "2 min"), ==, 120000);
    g_assert_cmpuint(parsed(number_parse_duration, ".5h"), ==, 1800000);
    g_assert_cmpuint(parsed(number_parse_duration, "7d"), ==, 604800000);
    assert_all_refused(number_parse_duration,
                       (const char *[]){"", "s", "30", "0.5", "1M", "1h30m", "-1s", "0x10s",
                                        "2 weeks", "999999999999999d", NULL});
}

static void test_bytes_come_in_pairs(void)
{
    NumberError error;
    uint8_t bytes[2];

    g_assert_true(number_parse_bytes("0aFf", bytes, &error));
    g_assert_cmpmem(bytes, 2, "\x0a\xff", 2);
    g_assert_false(number_parse_bytes("0a0", bytes, &error));
    g_assert_false(number_parse_bytes("0x0a", bytes, &error));
}

static void test_a_refusal_names_the_bound_as_one_would_type_it(void)
{
    NumberError error;
    uint64_t value;

    g_assert_false(number_parse_size("1", 64 << 20, 1 << 30, &value, &error));
    g_assert_cmpstr(error.message, ==, "expected at least 64M, got '1'");
    g_assert_false(number_parse_size("1K", 0, 1000, &value, &error));
    g_assert_cmpstr(error.message, ==, "expected at most 1000 bytes, got '1K'");
    g_assert_false(number_parse_duration("1h", 1, 120000, &value, &error));
    g_assert_cmpstr(error.message, ==, "expected at most 2m, got '1h'");
}

static void test_a_long_text_is_cut_between_characters(void)
{
    NumberError error;
    uint64_t value;

    g_assert_false(
        number_parse_unsigned("1行列行列行列行列行列行列行列行列行列", 0, 9, &value, &error));
    g_assert_true(g_utf8_validate(error.message, -1, NULL));
    g_assert_true(g_str_has_suffix(error.message, "行...'"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/number/scalars-reach-their-limits", test_scalars_reach_their_limits);
    g_test_add_func("/number/scalars-past-their-limits-are-refused",
                    test_scalars_past_their_limits_are_refused);
    g_test_add_func("/number/half-types-are-rounded-once", test_half_types_are_rounded_once);
    g_test_add_func("/number/floats-agree-with-strtof", test_floats_agree_with_strtof);
    g_test_add_func("/number/printed-scalars-read-back", test_printed_scalars_read_back);
    g_test_add_func("/number/sizes", test_sizes);
    g_test_add_func("/number/durations", test_durations);
    g_test_add_func("/number/bytes-come-in-pairs", test_bytes_come_in_pairs);
    g_test_add_func("/number/a-refusal-names-the-bound-as-one-would-type-it",
                    test_a_refusal_names_the_bound_as_one_would_type_it);
    g_test_add_func("/number/a-long-text-is-cut-between-characters",
                    test_a_long_text_is_cut_between_characters);
    return g_test_run();
}
