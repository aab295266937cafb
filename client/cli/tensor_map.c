#include "tensor_map.h"

#include "number.h"

#include <string.h>

/* In the order of CUtensorMapDataType. */
static const struct {
    const char *name;
    unsigned size_bytes;
} TYPES[] = {
    {"u8", 1},  {"u16", 2}, {"u32", 4},  {"i32", 4},     {"u64", 8},  {"i64", 8},      {"f16", 2},
    {"f32", 4}, {"f64", 8}, {"bf16", 2}, {"f32_ftz", 4}, {"tf32", 4}, {"tf32_ftz", 4},
};

static bool parse_type(TensorMap *map, const char *name, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);

    for (map->data_type = 0; map->data_type < G_N_ELEMENTS(TYPES); map->data_type++) {
        if (g_str_equal(TYPES[map->data_type].name, name))
            return true;
        g_string_append_printf(names, " %s", TYPES[map->data_type].name);
    }
    return fail_usage(error, "a tensor map's type is one of%s; got '%s'", names->str, name);
}

/* Exactly `count` numbers, which are stored innermost first. */
static bool parse_reversed(const char *what, const char *text, unsigned count, uint64_t max,
                           uint64_t *values, GError **error)
{
    NpyArray list;

    if (!parse_shape(text, &list, error))
        return fail_within(error, "%s", what);
    if (list.rank != count)
        return fail_usage(error, "%s: expected %u numbers, got %u", what, count, list.rank);
    for (unsigned i = 0; i < count; i++)
        if ((values[i] = list.shape[count - 1 - i]) > max)
            return fail_usage(error, "%s: a number in '%s' is too large", what, text);
    return true;
}

static bool parse_reversed_u32(const char *what, const char *text, unsigned count, uint32_t *values,
                               GError **error)
{
    uint64_t wide[TENSOR_MAX_RANK] = {0};

    if (!parse_reversed(what, text, count, UINT32_MAX, wide, error))
        return false;
    for (unsigned i = 0; i < count; i++)
        values[i] = wide[i];
    return true;
}

/* The dimensions, with the strides of a dense array. */
static bool parse_dims(TensorMap *map, const char *text, GError **error)
{
    uint64_t stride_bytes = TYPES[map->data_type].size_bytes;
    NpyArray shape;

    if (!parse_shape(text, &shape, error))
        return false;
    if (shape.rank < 1 || shape.rank > TENSOR_MAX_RANK)
        return fail_usage(error, "a tensor map has 1 to %d dimensions, not %u", TENSOR_MAX_RANK,
                          shape.rank);
    map->rank = shape.rank;
    for (unsigned i = 0; i < map->rank; i++) {
        if (i > 0)
            map->strides_bytes[i - 1] = stride_bytes;
        map->dims[i] = shape.shape[map->rank - 1 - i];
        map->element_strides[i] = 1;
        if (__builtin_mul_overflow(stride_bytes, map->dims[i], &stride_bytes))
            return fail_usage(error, "its shape is too large for any machine");
    }
    return true;
}

static bool parse_option(TensorMap *map, const char *text, GError **error)
{
    /* Each value's place in its list is the driver's number for it. */
    const struct {
        const char *prefix, *values;
        unsigned *target;
    } choices[] = {
        {"swizzle=", "none, 32, 64, 128", &map->swizzle},
        {"interleave=", "none, 16, 32", &map->interleave},
        {"l2=", "none, 64, 128, 256", &map->l2_promotion},
        {"fill=", "zero, nan", &map->oob_fill},
    };
    const char *value = strchrnul(text, '=');

    value += *value == '=';
    if (g_str_has_prefix(text, "strides="))
        return parse_reversed("strides", value, map->rank - 1, UINT64_MAX, map->strides_bytes,
                              error);
    if (g_str_has_prefix(text, "steps="))
        return parse_reversed_u32("steps", value, map->rank, map->element_strides, error);
    for (size_t i = 0; i < G_N_ELEMENTS(choices); i++) {
        if (!g_str_has_prefix(text, choices[i].prefix))
            continue;

        g_auto(GStrv) values = g_strsplit(choices[i].values, ", ", 0);
        for (*choices[i].target = 0; values[*choices[i].target]; ++*choices[i].target)
            if (g_str_equal(values[*choices[i].target], value))
                return true;
        return fail_usage(error, "%s: expected one of %s", text, choices[i].values);
    }
    return fail_usage(
        error, "expected strides=, steps=, swizzle=, interleave=, l2= or fill=, got '%s'", text);
}

bool tensor_map_parse(TensorMap *map, char **fields, GError **error)
{
    if (!parse_type(map, fields[0], error) || !parse_dims(map, fields[1], error) ||
        !parse_reversed_u32("the box", fields[2], map->rank, map->box, error))
        return false;
    for (char **option = fields + 3; *option; option++)
        if (!parse_option(map, *option, error))
            return false;
    return true;
}
