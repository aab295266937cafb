#include "tests/sim/cases.h"

#include <stdlib.h>
#include <string.h>

#define OPERAND_LETTERS "abcedq"

enum {
    MAX_EDGES = 60,
};

typedef struct {
    const char *name;
    int bits;
    int fraction_bits; /* Zero for an integer. */
    int parts;
} ValueType;

static const ValueType special_types[] = {
    {"pred", 1, 0, 1},    {"count", 32, 0, 1}, {"angle", 32, 23, 1}, {"f16", 16, 10, 1},
    {"bf16", 16, 7, 1},   {"f32", 32, 23, 1},  {"f64", 64, 52, 1},   {"f16x2", 16, 10, 2},
    {"bf16x2", 16, 7, 2}, {"u16x2", 16, 0, 2}, {"s16x2", 16, 0, 2},
};

static ValueType value_type(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(special_types); i++)
        if (strcmp(name, special_types[i].name) == 0)
            return special_types[i];
    return (ValueType){name, strtol(name + 1, NULL, 10), 0, 1};
}

uint64_t random_next(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;

    uint64_t mixed = (*state ^ *state >> 32) * UINT64_C(0x9e3779b97f4a7c15);

    return mixed ^ mixed >> 29;
}

static void case_free(void *data)
{
    Case *self = data;

    g_free(self->label);
    g_free(self->text);
    for (size_t i = 0; i < G_N_ELEMENTS(self->types); i++)
        g_free(self->types[i]);
    g_free(self);
}

/* Moves the types from the text into the case. */
static void add_case(GPtrArray *cases, const char *line)
{
    Case *self = g_new0(Case, 1);
    GString *text = g_string_new(NULL);
    char *next = (char *)line;

    if (*next == '~') {
        self->tolerance.relative = g_ascii_strtod(next + 1, &next);
        self->tolerance.absolute = g_ascii_strtod(next, &next);
        next++;
    }
    self->label = g_strdup(next);
    while (*next) {
        const char *letter = strchr(OPERAND_LETTERS, *next);

        g_string_append_c(text, *next++);
        if (letter && *next == ':') {
            size_t length = strspn(++next, "abcdefghijklmnopqrstuvwxyz0123456789");
            char **type = &self->types[letter - OPERAND_LETTERS];

            if (!*type)
                *type = g_strndup(next, length);
            next += length;
        }
    }
    self->text = g_string_free(text, false);
    g_ptr_array_add(cases, self);
}

static void expand(GPtrArray *cases, const char *line)
{
    const char *open = strchr(line, '<');

    if (!open) {
        add_case(cases, line);
        return;
    }

    const char *close = strchr(open, '>'), *first = open[2] == '=' ? open + 3 : open + 1;
    g_autofree char *list = g_strndup(first, close - first);
    g_auto(GStrv) choices = g_strsplit(list, ",", -1);

    for (char **choice = choices; *choice; choice++) {
        g_autoptr(GString) chosen = g_string_new_len(line, open - line);

        g_string_append_printf(chosen, "%s%s", *choice, close + 1);
        if (open[2] == '=')
            g_string_replace(chosen, (char[]){'<', open[1], '>', '\0'}, *choice, 0);
        expand(cases, chosen->str);
    }
}

GPtrArray *cases_parse(const char *source)
{
    GPtrArray *cases = g_ptr_array_new_with_free_func(case_free);
    g_auto(GStrv) lines = g_strsplit(source, "\n", -1);

    for (char **line = lines; *line; line++)
        if (**line && **line != '#')
            expand(cases, *line);
    return cases;
}

static void append_operand(GString *before, GString *after, int index, const char *type_name)
{
    ValueType type = value_type(type_name);
    int bits = MAX(type.bits * type.parts, 16);
    char letter = OPERAND_LETTERS[index];

    if (type.bits == 1)
        g_string_append_printf(before, ".reg .pred %c;\n", letter);
    else
        g_string_append_printf(before, ".reg .b%d %c;\n", bits, letter);
    if (index < CASE_INPUTS && type.bits == 1)
        g_string_append_printf(before, "ld.global.b16 t16, [in+%d]; setp.ne.b16 %c, t16, 0;\n",
                               8 * index, letter);
    else if (index < CASE_INPUTS)
        g_string_append_printf(before, "ld.global.b%d %c, [in+%d];\n", bits, letter, 8 * index);
    else if (type.bits == 1)
        g_string_append_printf(after, "@%c st.global.b8 [out+%d], 1;\n", letter,
                               8 * (index - CASE_INPUTS));
    else
        g_string_append_printf(after, "st.global.b%d [out+%d], %c;\n", bits,
                               8 * (index - CASE_INPUTS), letter);
}

char *cases_to_ptx(const GPtrArray *cases)
{
    GString *ptx = g_string_new(".version 8.4\n.target sm_90\n.address_size 64\n");

    g_string_append_printf(ptx, ".shared .b64 cells[%d];\n", CASE_BLOCK_THREADS);
    for (unsigned i = 0; i < cases->len; i++) {
        const Case *self = cases->pdata[i];
        g_autoptr(GString) stores = g_string_new(NULL);

        g_string_append_printf(
            ptx,
            ".entry case_%u(.param .u64 inputs, .param .u64 results) {\n"
            ".reg .b64 in, out, cell, t64; .reg .b32 id, shared, t32; .reg .b16 t16;\n"
            ".reg .pred tp;\n"
            "mov.u32 id, %%tid.x; mov.u32 shared, cells; mad.lo.u32 shared, id, 8, shared;\n"
            "mov.u32 t32, %%ctaid.x; mad.lo.u32 id, t32, %d, id;\n"
            "ld.param.u64 in, [inputs]; mad.wide.u32 in, id, %d, in;\n"
            "ld.param.u64 out, [results]; mad.wide.u32 out, id, %d, out; add.u64 cell, out, 16;\n",
            i, CASE_BLOCK_THREADS, 8 * CASE_INPUTS, 8 * CASE_RESULTS);
        for (int k = 0; k < (int)G_N_ELEMENTS(self->types); k++)
            if (self->types[k])
                append_operand(ptx, stores, k, self->types[k]);
        g_string_append_printf(ptx, "%s\n%s}\n", self->text, stores->str);
    }
    return g_string_free(ptx, false);
}

typedef struct {
    uint64_t values[MAX_EDGES];
    int count;
} Edges;

static void add_edge(Edges *edges, uint64_t value)
{
    g_assert(edges->count < MAX_EDGES);
    edges->values[edges->count++] = value;
}

static uint64_t low_ones(int count)
{
    return UINT64_MAX >> (64 - count);
}

/* The bits of 2^exponent. */
static uint64_t power(ValueType type, int exponent)
{
    return (low_ones(type.bits - type.fraction_bits - 2) + exponent) << type.fraction_bits;
}

static void add_float_edges(Edges *edges, ValueType type)
{
    uint64_t least_normal = UINT64_C(1) << type.fraction_bits, half = least_normal / 2;
    uint64_t sign = UINT64_C(1) << (type.bits - 1), infinity = sign - least_normal;
    uint64_t one = power(type, 0);
    const uint64_t magnitudes[] = {
        0,
        1,
        half,
        least_normal - 1,
        least_normal,
        least_normal + 1,
        power(type, -type.fraction_bits - 1),
        power(type, -1),
        one - 1,
        one,
        one + 1,
        one + half,
        power(type, 1) + half / 2,
        power(type, 7),
        power(type, 8) - 1,
        power(type, 15),
        infinity - least_normal,
        infinity - 1,
        infinity,
        infinity + 5,
        infinity + half + 2,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(magnitudes); i++) {
        add_edge(edges, magnitudes[i]);
        add_edge(edges, magnitudes[i] | sign);
    }
    /* The ends of the integers' ranges, and of the narrower formats'. */
    for (int exponent = 31; exponent < 64 && type.bits > 16; exponent += 32) {
        add_edge(edges, power(type, exponent) - 1);
        add_edge(edges, power(type, exponent));
        add_edge(edges, power(type, exponent) | sign);
        add_edge(edges, power(type, exponent + 1));
    }
    if (type.bits > 16) {
        add_edge(edges, power(type, 16) - (least_normal >> 11));
        add_edge(edges, power(type, -25));
        add_edge(edges, power(type, -126) - 1);
        add_edge(edges, one + (least_normal >> 11));
    }
}

static Edges edges_of(ValueType type)
{
    static const uint32_t counts[] = {0,  1,  2,  7,  8,  15,  16,  17,  24,        31,
                                      32, 33, 63, 64, 65, 255, 256, 260, INT32_MAX, UINT32_MAX};
    Edges edges = {0};

    if (strcmp(type.name, "count") == 0) {
        for (size_t i = 0; i < G_N_ELEMENTS(counts); i++)
            add_edge(&edges, counts[i]);
    } else if (type.fraction_bits > 0 && strcmp(type.name, "angle") != 0) {
        add_float_edges(&edges, type);
    } else {
        for (int value = -3; value <= 3; value++)
            add_edge(&edges, type.fraction_bits ? 0 : value & low_ones(type.bits));
        for (int bit = 7; bit < type.bits && !type.fraction_bits; bit += bit < 31 ? 8 : 32) {
            add_edge(&edges, low_ones(bit));
            add_edge(&edges, UINT64_C(1) << bit);
            add_edge(&edges, (UINT64_C(1) << bit) + 1);
            add_edge(&edges, low_ones(bit + 1));
            add_edge(&edges, ~low_ones(bit) & low_ones(type.bits));
        }
    }
    return edges;
}

/* Floats are often near one, so that sums cancel and round; integers are often short. */
static uint64_t random_value(ValueType type, const Edges *edges, uint64_t *state)
{
    uint64_t choice = random_next(state), bits = random_next(state) & low_ones(type.bits);
    uint64_t keep = (UINT64_C(1) << (type.bits - 1)) | low_ones(MAX(type.fraction_bits, 1));

    if (strcmp(type.name, "angle") == 0)
        return (bits & keep) | power(type, 1 - (int)(choice % 8));
    if (choice % 4 == 0)
        return edges->values[choice / 4 % edges->count];
    if (strcmp(type.name, "count") == 0)
        return bits % 70;
    if (choice % 4 == 1)
        return bits;
    if (type.fraction_bits)
        return (bits & keep) | power(type, (int)(choice / 4 % 24) - 10);
    return choice % 4 == 2 ? bits : bits >> choice / 4 % type.bits;
}

void case_fill_inputs(const Case *self, uint64_t inputs[CASE_THREADS][CASE_INPUTS])
{
    int period = 1; /* How often this input moves to its next edge value. */
    Edges edges[CASE_INPUTS];
    ValueType types[CASE_INPUTS];

    for (int k = 0; k < CASE_INPUTS; k++) {
        types[k] = value_type(self->types[k] ? self->types[k] : "pred");
        edges[k] = edges_of(types[k]);
    }

    int pairs = edges[0].count * (self->types[1] ? edges[1].count : 1);

    memset(inputs, 0, CASE_THREADS * sizeof *inputs);
    for (int k = 0; k < CASE_INPUTS; period *= edges[k++].count) {
        uint64_t state = k + 1;

        for (int i = 0; i < CASE_THREADS && self->types[k]; i++) {
            inputs[i][k] = k < 2 && i < pairs ? edges[k].values[i / period % edges[k].count]
                                              : random_value(types[k], &edges[k], &state);
            if (types[k].parts == 2)
                inputs[i][k] |= random_value(types[k], &edges[k], &state) << 16;
        }
    }
}
