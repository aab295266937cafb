#include "client/lib/builtins/reduce_pieces.h"

#include "client/lib/builtins/fold_plan.h"
#include "client/lib/builtins/reduce.h"
#include "kernels/element.h"

typedef union Value {
    double real;
    int64_t integer;
    uint64_t bits;
} Value;

typedef struct Partials {
    gpuq_reduction reduction;
    FoldPieces pieces;
    gpuq_array result;
    Value values[]; /* of each piece; for an extreme, its index within the piece */
} Partials;

static bool is_real(gpuq_type type)
{
    return element_is_real((ElementType)type);
}

static bool wants_greatest(gpuq_reduction reduction)
{
    return reduction == GPUQ_MAX || reduction == GPUQ_ARGMAX;
}

static bool is_extreme(gpuq_reduction reduction)
{
    return wants_greatest(reduction) || reduction == GPUQ_MIN || reduction == GPUQ_ARGMIN;
}

static Value add_up(const Partials *partials)
{
    Value sum = {.bits = 0};

    for (size_t i = 0; i < partials->pieces.count; i++) {
        if (is_real(partials->pieces.x.type))
            sum.real += partials->values[i].real;
        else
            sum.bits += partials->values[i].bits;
    }
    return sum;
}

static Value join_norms(const Partials *partials)
{
    Value norm = {.real = 0};

    for (size_t i = 0; i < partials->pieces.count; i++) {
        /* hypot() would let an infinity hide it. */
        if (isnan(partials->values[i].real))
            return partials->values[i];
        norm.real = hypot(norm.real, partials->values[i].real);
    }
    return norm;
}

static uint64_t bits_at(const gpuq_array *x, size_t index)
{
    size_t size_bytes = gpuq_type_size(x->type);
    uint64_t bits = 0;

    memcpy(&bits, (char *)x->place.host + x->place.offset_bytes + index * size_bytes, size_bytes);
    return bits;
}

static Value element_at(const gpuq_array *x, size_t index)
{
    Value value = {.bits = bits_at(x, index)};

    if (is_real(x->type))
        return (Value){.real = element_value((ElementType)x->type, value.bits)};
    if (gpuq_type_size(x->type) < sizeof value)
        return (Value){.integer = (int64_t)element_value((ElementType)x->type, value.bits)};
    return value;
}

static bool is_less(gpuq_type type, Value a, Value b)
{
    if (is_real(type))
        return a.real < b.real;
    return type == GPUQ_U64 ? a.bits < b.bits : a.integer < b.integer;
}

/* The index of the first NaN or, failing that, of the first extreme element. */
static size_t find_extreme(const Partials *partials)
{
    const gpuq_array *x = &partials->pieces.x;
    bool greatest = wants_greatest(partials->reduction);
    size_t best_index = partials->values[0].bits;

    for (size_t i = 0; i < partials->pieces.count; i++) {
        size_t index = fold_piece_start(&partials->pieces, i) + partials->values[i].bits;
        Value value = element_at(x, index), best = element_at(x, best_index);

        if (is_real(x->type) && isnan(value.real))
            return index;
        if (greatest ? is_less(x->type, best, value) : is_less(x->type, value, best))
            best_index = index;
    }
    return best_index;
}

static Value combine(const Partials *partials)
{
    switch (partials->reduction) {
    case GPUQ_NORM:
        return join_norms(partials);
    case GPUQ_ARGMIN:
    case GPUQ_ARGMAX:
        return (Value){.bits = find_extreme(partials)};
    case GPUQ_MIN:
    case GPUQ_MAX:
        return element_at(&partials->pieces.x, find_extreme(partials));
    default:
        return add_up(partials);
    }
}

/* The result's one element, in the low bytes. */
static uint64_t result_bits(const Partials *partials)
{
    const gpuq_array *x = &partials->pieces.x;
    gpuq_type type = partials->result.type;
    bool is_element = partials->reduction == GPUQ_MIN || partials->reduction == GPUQ_MAX;

    if (is_element && type == x->type)
        return bits_at(x, find_extreme(partials));

    Value value = combine(partials);
    return type == GPUQ_F32 ? f32_bits((float)value.real) : value.bits;
}

static gpuq_status deliver(void *data)
{
    const Partials *partials = data;
    const gpuq_array *result = &partials->result;
    uint64_t bits = result_bits(partials);

    memcpy((char *)result->place.host + result->place.offset_bytes, &bits,
           gpuq_type_size(result->type));
    return GPUQ_OK;
}

static gpuq_reduction partial_reduction(gpuq_reduction reduction)
{
    if (!is_extreme(reduction))
        return reduction;
    return wants_greatest(reduction) ? GPUQ_ARGMAX : GPUQ_ARGMIN;
}

void reduce_in_pieces(Cut *cut, gpuq_reduction reduction, const gpuq_array *x, const gpuq_array *y,
                      const gpuq_array *result)
{
    FoldPieces pieces = fold_cut(cut, x, y);
    Partials *partials =
        group_attach(cut->group, sizeof *partials + pieces.count * sizeof(Value), deliver);
    gpuq_reduction per_piece = partial_reduction(reduction);
    gpuq_type partial_type = reduce_widest_result(per_piece, x->type);
    gpuq_status status = GPUQ_OK;

    if (!partials)
        return;
    *partials = (Partials){reduction, pieces, *result};
    for (size_t i = 0; i < pieces.count && status == GPUQ_OK; i++) {
        gpuq_array x_piece = array_columns_part(pieces.x, i, pieces.count);
        gpuq_array y_piece = array_columns_part(pieces.y, i, pieces.count);
        gpuq_array partial = gpuq_vector(gpuq_in_host(&partials->values[i]), partial_type, 1);

        status = group_note(cut->group, gpuq_job_reduce(cut_add_job(cut), per_piece, &x_piece,
                                                        y ? &y_piece : NULL, &partial));
        cut_next_lane(cut);
    }
}
