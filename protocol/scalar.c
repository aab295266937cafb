#include "protocol/scalar.h"

#include <ctype.h>
#include <errno.h>
#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As on every CUDA host. So a narrow value is at the start of the uint64_t that holds it. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the host is little-endian");

static const ScalarType TYPES[] = {
    {"i8", 'i', 1, 0},   {"i16", 'i', 2, 0},  {"i32", 'i', 4, 0},  {"i64", 'i', 8, 0},
    {"u8", 'u', 1, 0},   {"u16", 'u', 2, 0},  {"u32", 'u', 4, 0},  {"u64", 'u', 8, 0},
    {"f16", 'f', 2, 10}, {"bf16", 'f', 2, 7}, {"f32", 'f', 4, 23}, {"f64", 'f', 8, 52},
};

const ScalarType *scalar_type_named(const char *name)
{
    for (size_t i = 0; i < sizeof TYPES / sizeof *TYPES; i++) {
        if (strcmp(TYPES[i].name, name) == 0)
            return &TYPES[i];
    }
    return NULL;
}

static int exponent_bits(const ScalarType *type)
{
    return 8 * (int)type->size_bytes - 1 - type->fraction_bits;
}

/* ---- Parsing -------------------------------------------------------------------------------- */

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
static bool narrow(double value, const ScalarType *type, uint64_t *bits)
{
    uint64_t infinity = ((1ULL << exponent_bits(type)) - 1) << type->fraction_bits;
    int min_exponent = 2 - (1 << (exponent_bits(type) - 1));

    if (isnan(value)) {
        *bits = infinity | 1ULL << (type->fraction_bits - 1);
    } else if (isinf(value)) {
        *bits = infinity;
    } else {
        int exponent = value == 0 || ilogb(value) < min_exponent ? min_exponent : ilogb(value);
        double significand = nearbyint(ldexp(fabs(value), type->fraction_bits - exponent));

        /* Adding lets the leading bit, and any carry from rounding, flow into the exponent. */
        *bits =
            ((uint64_t)(exponent - min_exponent) << type->fraction_bits) + (uint64_t)significand;
        if (*bits >= infinity)
            return false;
    }
    if (signbit(value))
        *bits |= 1ULL << (8 * type->size_bytes - 1);
    return true;
}

static bool parse_float(const ScalarType *type, const char *text, uint64_t *bits,
                        NumberError *error)
{
    char *end;

    errno = 0;
    double value = type->size_bytes == 4 ? strtof(text, &end) : strtod(text, &end);
    bool fits = !(errno == ERANGE && isinf(value));
    /* strtod() also takes leading blanks, and nan(...), whose meaning is each libc's own. */
    if (end == text || *end || isspace((unsigned char)text[0]) || end[-1] == ')')
        return number_refuse(error, text, "a number, such as 2.5, 1e-3, inf or nan");

    if (type->size_bytes == 8)
        memcpy(bits, &value, sizeof value);
    else if (fits)
        fits = narrow(type->size_bytes == 4 ? value : read_rounded_to_odd(text), type, bits);
    return fits || number_refuse(error, text, "a number in the range of %s", type->name);
}

bool scalar_parse(const ScalarType *type, const char *text, uint8_t *bytes, NumberError *error)
{
    uint64_t bits = 0, max = UINT64_MAX >> (64 - 8 * type->size_bytes);
    int64_t integer = 0;
    bool ok;

    if (type->kind == 'u') {
        ok = number_parse_unsigned(text, 0, max, &bits, error);
    } else if (type->kind == 'i') {
        ok =
            number_parse_signed(text, -(int64_t)(max / 2) - 1, (int64_t)(max / 2), &integer, error);
        bits = integer;
    } else {
        ok = parse_float(type, text, &bits, error);
    }
    memcpy(bytes, &bits, type->size_bytes);
    return ok;
}

/* ---- Printing ------------------------------------------------------------------------------- */

static double widen(const ScalarType *type, uint64_t bits)
{
    int all_ones = (1 << exponent_bits(type)) - 1, bias = all_ones / 2;
    int exponent = (int)(bits >> type->fraction_bits) & all_ones;
    uint64_t one = 1ULL << type->fraction_bits, fraction = bits & (one - 1);
    double magnitude = fraction ? NAN : INFINITY;

    if (exponent < all_ones)
        magnitude = ldexp((double)(fraction + (exponent ? one : 0)),
                          (exponent ?: 1) - bias - type->fraction_bits);
    return copysign(magnitude, bits >> (8 * type->size_bytes - 1) ? -1 : 1);
}

void scalar_print(const ScalarType *type, const uint8_t *bytes, char text[SCALAR_MAX_TEXT_BYTES])
{
    int unused_bits = 64 - 8 * (int)type->size_bytes;
    uint64_t bits = 0;

    memcpy(&bits, bytes, type->size_bytes);
    if (type->kind == 'u')
        snprintf(text, SCALAR_MAX_TEXT_BYTES, "%" PRIu64, bits);
    else if (type->kind == 'i')
        snprintf(text, SCALAR_MAX_TEXT_BYTES, "%" PRId64,
                 (int64_t)(bits << unused_bits) >> unused_bits);
    else
        snprintf(text, SCALAR_MAX_TEXT_BYTES, "%.*g",
                 type->size_bytes == 8   ? 17
                 : type->size_bytes == 4 ? 9
                                         : 5,
                 widen(type, bits));
}
