#include "number.h"

#include "error.h"

#include <errno.h>
#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN); /* as every CUDA host is */

/* ---- Integers ------------------------------------------------------------------------------- */

static bool scan_integer(const char *text, bool *negative, uint64_t *magnitude)
{
    *negative = text[0] == '-';
    text += text[0] == '-' || text[0] == '+';

    bool hex = g_ascii_strncasecmp(text, "0x", 2) == 0;
    guint64 value = 0;
    bool ok = g_ascii_string_to_unsigned(text + (hex ? 2 : 0), hex ? 16 : 10, 0, UINT64_MAX, &value,
                                         NULL);
    *magnitude = value;
    return ok;
}

bool parse_unsigned(const char *text, uint64_t min, uint64_t max, uint64_t *value, GError **error)
{
    bool negative;

    if (scan_integer(text, &negative, value) && (!negative || *value == 0) && *value >= min &&
        *value <= max)
        return true;
    return fail_usage(error, "expected an integer from %" PRIu64 " to %" PRIu64 ", got '%s'", min,
                      max, text);
}

bool parse_signed(const char *text, int64_t min, int64_t max, int64_t *value, GError **error)
{
    bool negative;
    uint64_t magnitude;

    if (scan_integer(text, &negative, &magnitude) &&
        !__builtin_mul_overflow(magnitude, negative ? -1 : 1, value) && *value >= min &&
        *value <= max)
        return true;
    return fail_usage(error, "expected an integer from %" PRId64 " to %" PRId64 ", got '%s'", min,
                      max, text);
}

/* ---- Quantities ----------------------------------------------------------------------------- */

typedef struct {
    const char *suffix;
    uint64_t scale;
} Unit;

/* Digits, with or without a fraction, then one of `units`. The arithmetic is exact; `whole` says
 * whether `value` needed no rounding up. */
static bool scan_quantity(const char *text, const Unit *units, uint64_t *value, bool *whole)
{
    uint64_t digits = 0, divisor = 1;
    bool any = false, fraction = false;

    for (; g_ascii_isdigit(*text) || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = true;
            continue;
        }
        any = true;
        if (__builtin_mul_overflow(digits, 10, &digits) ||
            __builtin_add_overflow(digits, *text - '0', &digits) ||
            __builtin_mul_overflow(divisor, fraction ? 10 : 1, &divisor))
            return false;
    }
    text += *text == ' ';
    while (units->suffix && g_ascii_strcasecmp(text, units->suffix) != 0)
        units++;
    if (!any || !units->suffix || __builtin_mul_overflow(digits, units->scale, &digits))
        return false;
    *whole = digits % divisor == 0;
    *value = digits / divisor + !*whole;
    return true;
}

bool parse_size(const char *text, uint64_t max_bytes, uint64_t *size_bytes, GError **error)
{
    static const Unit UNITS[] = {
        {"", 1},
        {"B", 1},
        {"K", 1 << 10},
        {"KB", 1 << 10},
        {"KiB", 1 << 10},
        {"M", 1 << 20},
        {"MB", 1 << 20},
        {"MiB", 1 << 20},
        {"G", 1 << 30},
        {"GB", 1 << 30},
        {"GiB", 1 << 30},
        {"T", 1ULL << 40},
        {"TB", 1ULL << 40},
        {"TiB", 1ULL << 40},
        {NULL, 0},
    };
    bool whole = true;

    if (g_ascii_strncasecmp(text, "0x", 2) == 0)
        return parse_unsigned(text, 0, max_bytes, size_bytes, error);
    if (!scan_quantity(text, UNITS, size_bytes, &whole) || !whole)
        return fail_usage(error, "expected a size in bytes, such as 4096, 48K or 1G, got '%s'",
                          text);
    if (*size_bytes > max_bytes)
        return fail_usage(error, "expected at most %" PRIu64 " bytes, got '%s'", max_bytes, text);
    return true;
}

bool parse_duration(const char *text, uint64_t *duration_ms, GError **error)
{
    static const Unit UNITS[] = {
        {"ms", 1},      {"", 1000},     {"s", 1000},     {"m", 60000},
        {"min", 60000}, {"h", 3600000}, {"d", 86400000}, {NULL, 0},
    };
    const uint64_t year_ms = 365 * 86400000ULL;
    bool whole;

    if (scan_quantity(text, UNITS, duration_ms, &whole) && *duration_ms > 0 &&
        *duration_ms <= year_ms)
        return true;
    return fail_usage(error, "expected a time from 1ms to 365d, such as 500ms, 2s or 5m, got '%s'",
                      text);
}

bool parse_dimensions(const char *text, uint32_t dimensions[3], GError **error)
{
    g_auto(GStrv) parts = g_strsplit(text, ",", 0);
    unsigned count = g_strv_length(parts);
    bool ok = count >= 1 && count <= 3;

    for (unsigned i = 0; ok && i < 3; i++) {
        uint64_t length = 1;

        ok = i >= count || parse_unsigned(g_strstrip(parts[i]), 1, UINT32_MAX, &length, NULL);
        dimensions[i] = length;
    }
    return ok || fail_usage(error, "expected X[,Y[,Z]], each from 1 to %" PRIu32 ", got '%s'",
                            UINT32_MAX, text);
}

bool parse_shape(const char *text, NpyArray *array, GError **error)
{
    array->rank = 0;
    if (g_str_equal(text, "()"))
        return true;

    g_auto(GStrv) parts = g_strsplit(text, "x", 0);
    bool ok = parts[0] && g_strv_length(parts) <= NPY_MAX_RANK;
    for (char **part = parts; ok && *part; part++)
        ok = parse_unsigned(*part, 0, INT64_MAX, &array->shape[array->rank++], NULL);
    return ok || fail_usage(error, "expected a shape, such as 1024, 32x32 or (), got '%s'", text);
}

/* ---- Scalars -------------------------------------------------------------------------------- */

typedef struct {
    int fraction_bits, exponent_bits;
} FloatFormat;

/* Through volatile, as the compiler does not know that strtod() heeds the rounding mode. */
static double read_rounding(const char *text, int mode)
{
    fesetround(mode);
    volatile double value = strtod(text, NULL);
    fesetround(FE_TONEAREST);
    return value;
}

/* Of the two doubles around an inexact value, the odd one. It is never a tie in a narrower format,
 * so rounding it again gives what rounding the text directly would. */
static double read_rounded_to_odd(const char *text)
{
    double below = read_rounding(text, FE_DOWNWARD);
    uint64_t bits;

    memcpy(&bits, &below, sizeof bits);
    return bits & 1 ? below : read_rounding(text, FE_UPWARD);
}

/* False if a finite value overflows. */
static bool narrow(double value, FloatFormat format, uint64_t *bits)
{
    uint64_t infinity = ((1ULL << format.exponent_bits) - 1) << format.fraction_bits;
    int min_exponent = 2 - (1 << (format.exponent_bits - 1));

    if (isnan(value)) {
        *bits = infinity | 1ULL << (format.fraction_bits - 1);
    } else if (isinf(value)) {
        *bits = infinity;
    } else {
        int exponent = value == 0 ? min_exponent : MAX(ilogb(value), min_exponent);
        double significand = nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));

        /* Adding lets the leading bit, and any carry from rounding, flow into the exponent. */
        *bits =
            ((uint64_t)(exponent - min_exponent) << format.fraction_bits) + (uint64_t)significand;
        if (*bits >= infinity)
            return false;
    }
    if (signbit(value))
        *bits |= 1ULL << (format.exponent_bits + format.fraction_bits);
    return true;
}

static bool parse_float(const NpyType *type, const char *text, uint64_t *bits, GError **error)
{
    char *end;

    errno = 0;
    double value = strtod(text, &end);
    bool fits = !(errno == ERANGE && isinf(value));
    if (end == text || *end || g_ascii_isspace(text[0]))
        return fail_usage(error, "expected a number, such as 2.5, 1e-3, inf or nan, got '%s'",
                          text);

    if (type->size_bytes == 8)
        memcpy(bits, &value, sizeof value);
    else if (fits)
        fits = narrow(read_rounded_to_odd(text),
                      type->size_bytes == 4 ? (FloatFormat){23, 8}
                      : type->kind == 'f'   ? (FloatFormat){10, 5}
                                            : (FloatFormat){7, 8},
                      bits);
    return fits || fail_usage(error, "%s is out of range for %s", text, type->name);
}

bool type_is_scalar(const NpyType *type)
{
    return type && strchr("iufV", type->kind) && type->size_bytes <= 8;
}

bool parse_scalar(const NpyType *type, const char *text, uint8_t bytes[8], GError **error)
{
    uint64_t bits = 0, max = UINT64_MAX >> (64 - 8 * type->size_bytes);
    int64_t integer = 0;
    bool ok;

    if (type->kind == 'u') {
        ok = parse_unsigned(text, 0, max, &bits, error);
    } else if (type->kind == 'i') {
        ok = parse_signed(text, -(int64_t)(max / 2) - 1, (int64_t)(max / 2), &integer, error);
        bits = integer;
    } else {
        ok = parse_float(type, text, &bits, error);
    }
    memcpy(bytes, &bits, type->size_bytes);
    return ok;
}
