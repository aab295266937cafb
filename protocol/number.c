#include "protocol/number.h"

#include "protocol/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define QUOTED_BYTES 48

typedef unsigned __int128 Wide;

bool number_refuse(NumberError *error, const char *text, const char *expected_format, ...)
{
    size_t quoted_bytes = strnlen(text, QUOTED_BYTES);
    char expected[128];
    va_list arguments;

    va_start(arguments, expected_format);
    vsnprintf(expected, sizeof expected, expected_format, arguments);
    va_end(arguments);
    /* The message may go into JSON, so it must not end inside a character. */
    while (!text_is_utf8(text, quoted_bytes))
        quoted_bytes--;
    snprintf(error->message, sizeof error->message, "expected %s, got '%.*s%s'", expected,
             (int)quoted_bytes, text, text[quoted_bytes] ? "..." : "");
    return false;
}

/* ---- Integers ------------------------------------------------------------------------------- */

/* 16 if it is not a digit. */
static unsigned digit_value(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : 16;
}

static bool scan_integer(const char *text, __int128 *value)
{
    bool negative = text[0] == '-';
    const char *digits = text + (negative || text[0] == '+');
    unsigned base = strncasecmp(digits, "0x", 2) == 0 ? 16 : 10;
    const char *first = digits + (base == 16 ? 2 : 0), *end = first;
    __int128 magnitude = 0;

    for (; digit_value(*end) < base && magnitude <= UINT64_MAX; end++)
        magnitude = magnitude * base + digit_value(*end);
    *value = negative ? -magnitude : magnitude;
    return end > first && !*end;
}

bool number_parse_unsigned(const char *text, uint64_t min, uint64_t max, uint64_t *value,
                           NumberError *error)
{
    __int128 number;

    if (!scan_integer(text, &number) || number < min || number > max)
        return number_refuse(error, text, "an integer from %" PRIu64 " to %" PRIu64, min, max);
    *value = (uint64_t)number;
    return true;
}

bool number_parse_signed(const char *text, int64_t min, int64_t max, int64_t *value,
                         NumberError *error)
{
    __int128 number;

    if (!scan_integer(text, &number) || number < min || number > max)
        return number_refuse(error, text, "an integer from %" PRId64 " to %" PRId64, min, max);
    *value = (int64_t)number;
    return true;
}

bool number_parse_bytes(const char *text, uint8_t *bytes, NumberError *error)
{
    for (const char *pair = text; *pair; pair += 2) {
        if (digit_value(pair[0]) > 15 || digit_value(pair[1]) > 15)
            return number_refuse(error, text, "pairs of hexadecimal digits, such as 0a0b");
        *bytes++ = digit_value(pair[0]) * 16 + digit_value(pair[1]);
    }
    return true;
}

/* ---- Sizes and durations -------------------------------------------------------------------- */

/* A table of them ascends, ends with {0}, and has the usual name of each scale first. */
typedef struct {
    const char *name;
    uint64_t scale;
} Unit;

static const Unit SIZE_UNITS[] = {
    {" bytes", 1},    {"B", 1},          {"K", 1 << 10},     {"KB", 1 << 10},     {"KiB", 1 << 10},
    {"M", 1 << 20},   {"MB", 1 << 20},   {"MiB", 1 << 20},   {"G", 1 << 30},      {"GB", 1 << 30},
    {"GiB", 1 << 30}, {"T", 1ULL << 40}, {"TB", 1ULL << 40}, {"TiB", 1ULL << 40}, {0},
};
static const Unit DURATION_UNITS[] = {
    {"ms", 1}, {"s", 1000}, {"m", 60000}, {"min", 60000}, {"h", 3600000}, {"d", 86400000}, {0},
};

/* The number is digits / divisor, so that the arithmetic is exact. */
typedef struct {
    Wide digits, divisor;
    const char *unit;
} Quantity;

static bool scan_quantity(const char *text, Quantity *quantity)
{
    const Wide most = (Wide)1 << 80; /* times any scale, it still fits */
    bool any = false, fraction = false;

    *quantity = (Quantity){.divisor = 1};
    for (; digit_value(*text) < 10 || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = true;
            continue;
        }
        any = true;
        quantity->digits = quantity->digits * 10 + digit_value(*text);
        quantity->divisor *= fraction ? 10 : 1;
        if (quantity->digits > most || quantity->divisor > most)
            return false;
    }

    const char *after_blanks = text + strspn(text, " \t");
    quantity->unit = *after_blanks ? after_blanks : text;
    return any;
}

/* 0 if there is no such unit. */
static uint64_t find_scale(const Unit *units, const char *name,
                           int (*compare)(const char *, const char *))
{
    while (units->name && compare(name, units->name) != 0)
        units++;
    return units->scale;
}

static Wide round_up_scaled(const Quantity *quantity, uint64_t scale)
{
    return (quantity->digits * scale + quantity->divisor - 1) / quantity->divisor;
}

static bool check_range(const char *text, const Unit *units, Wide number, uint64_t min,
                        uint64_t max, uint64_t *value, NumberError *error)
{
    if (number >= min && number <= max) {
        *value = (uint64_t)number;
        return true;
    }

    uint64_t bound = number < min ? min : max;
    const Unit *best = units;
    for (const Unit *unit = units; unit->name; unit++) {
        if (unit->scale > best->scale && bound >= unit->scale && bound % unit->scale == 0)
            best = unit;
    }
    return number_refuse(error, text, "at %s %" PRIu64 "%s", number < min ? "least" : "most",
                         bound / best->scale, best->name);
}

bool number_parse_size(const char *text, uint64_t min_bytes, uint64_t max_bytes,
                       uint64_t *size_bytes, NumberError *error)
{
    __int128 integer;
    Quantity quantity;
    uint64_t scale = 0;

    if (digit_value(text[0]) < 10 && scan_integer(text, &integer))
        return check_range(text, SIZE_UNITS, integer, min_bytes, max_bytes, size_bytes, error);
    if (scan_quantity(text, &quantity))
        scale = quantity.unit[0] ? find_scale(SIZE_UNITS, quantity.unit, strcasecmp) : 1;
    if (scale == 0 || (scale == 1 && quantity.divisor > 1))
        return number_refuse(error, text, "a size in bytes, such as 4096, 48K or 1.5G");
    return check_range(text, SIZE_UNITS, round_up_scaled(&quantity, scale), min_bytes, max_bytes,
                       size_bytes, error);
}

bool number_parse_duration(const char *text, uint64_t min_ms, uint64_t max_ms,
                           uint64_t *duration_ms, NumberError *error)
{
    Quantity quantity;
    uint64_t scale = 0;

    /* Case matters, as M could be taken for months. */
    if (scan_quantity(text, &quantity))
        scale = quantity.digits == 0 && !quantity.unit[0]
                    ? 1
                    : find_scale(DURATION_UNITS, quantity.unit, strcmp);
    if (scale == 0)
        return number_refuse(error, text,
                             "a time with one unit, such as 500ms, 30s, 10m, 2h or 7d");
    return check_range(text, DURATION_UNITS, round_up_scaled(&quantity, scale), min_ms, max_ms,
                       duration_ms, error);
}
