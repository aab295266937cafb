#include "daemon/server/values.h"

#include "daemon/error.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

static const ValueType TYPES[] = {
    {"i8", 'i', 1},  {"i16", 'i', 2}, {"i32", 'i', 4},   {"i64", 'i', 8},
    {"u8", 'u', 1},  {"u16", 'u', 2}, {"u32", 'u', 4},   {"u64", 'u', 8},
    {"f32", 'f', 4}, {"f64", 'f', 8}, {"bytes", 'x', 1},
};

typedef union {
    uint64_t bits; /* little-endian, so a narrower value is at its start */
    float f32;
    double f64;
} Value;

const ValueType *values_type(const char **text, GError **error)
{
    for (const ValueType *type = TYPES; type < TYPES + G_N_ELEMENTS(TYPES); type++) {
        size_t length = strlen(type->name);

        if (strncmp(*text, type->name, length) == 0 && (*text)[length] == ':') {
            *text += length + 1;
            return type;
        }
    }
    fail(error, STATUS_INVALID,
         "\"%.32s\" does not begin with a type (i8 to u64, f32, f64 or bytes) and a colon", *text);
    return NULL;
}

/* Returns the end of the value, or NULL. */
static const char *parse_one(const ValueType *type, const char *text, Value *value)
{
    int unused_bits = 64 - 8 * (int)type->size_bytes;
    int base = strncmp(text + (*text == '-'), "0x", 2) == 0 ? 16 : 10;
    char *end = (char *)text;
    bool fits;

    errno = 0;
    if (type->kind == 'x') {
        fits = g_ascii_isxdigit(text[0]) && g_ascii_isxdigit(text[1]);
        value->bits = fits ? 16 * g_ascii_xdigit_value(text[0]) + g_ascii_xdigit_value(text[1]) : 0;
        return fits ? text + 2 : NULL;
    }
    if (type->kind == 'f' && type->size_bytes == 4) {
        value->f32 = strtof(text, &end);
        fits = errno == 0 || !isinf(value->f32);
    } else if (type->kind == 'f') {
        value->f64 = strtod(text, &end);
        fits = errno == 0 || !isinf(value->f64);
    } else if (type->kind == 'i') {
        int64_t number = strtoll(text, &end, base);

        value->bits = number;
        fits =
            errno == 0 && number >= INT64_MIN >> unused_bits && number <= INT64_MAX >> unused_bits;
    } else {
        value->bits = strtoull(text, &end, base);
        fits = errno == 0 && !memchr(text, '-', end - text) &&
               value->bits <= UINT64_MAX >> unused_bits;
    }
    return fits && end > text && (!*end || (*end == ',' && end[1])) ? end + (*end == ',') : NULL;
}

bool values_parse(const ValueType *type, const char *text, GByteArray *bytes, GError **error)
{
    while (*text) {
        Value value = {0};
        const char *next = parse_one(type, text, &value);

        if (!next)
            return fail(error, STATUS_INVALID, "\"%.32s\" is not a value of type %s", text,
                        type->name);
        g_byte_array_append(bytes, (const guint8 *)&value, type->size_bytes);
        text = next;
    }
    return true;
}

char *values_print(const ValueType *type, const guint8 *bytes, size_t size_bytes)
{
    int unused_bits = 64 - 8 * (int)type->size_bytes;
    GString *text = g_string_new(type->name);

    g_string_append_c(text, ':');
    for (size_t offset = 0; offset < size_bytes; offset += type->size_bytes) {
        Value value = {0};

        memcpy(&value, bytes + offset, type->size_bytes);
        if (offset > 0 && type->kind != 'x')
            g_string_append_c(text, ',');
        if (type->kind == 'x')
            g_string_append_printf(text, "%02" PRIx64, value.bits);
        else if (type->kind == 'u')
            g_string_append_printf(text, "%" PRIu64, value.bits);
        else if (type->kind == 'i')
            g_string_append_printf(text, "%" PRId64,
                                   (int64_t)(value.bits << unused_bits) >> unused_bits);
        else
            g_string_append_printf(text, "%.*g", type->size_bytes == 4 ? 9 : 17,
                                   type->size_bytes == 4 ? value.f32 : value.f64);
    }
    return g_string_free(text, false);
}
