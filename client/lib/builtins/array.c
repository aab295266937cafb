#include "client/lib/builtins/array.h"

#include <string.h>

#include "client/lib/error.h"
#include "client/lib/job/job.h"

/* Far more than any memory, and small enough that sums of spans cannot overflow. */
#define MAX_ELEMENTS ((size_t)1 << 56)

typedef struct Axis {
    size_t extent, stride;
} Axis;

enum {
    AXES = 3
};

gpuq_place gpuq_in_host(const void *memory)
{
    return (gpuq_place){.host = (void *)memory};
}

gpuq_place gpuq_in_resident(gpuq_resident *resident, size_t offset_bytes)
{
    return (gpuq_place){.resident = resident, .offset_bytes = offset_bytes};
}

gpuq_place gpuq_in_buffer(gpuq_buffer *buffer, size_t offset_bytes)
{
    return (gpuq_place){.buffer = buffer, .offset_bytes = offset_bytes};
}

gpuq_array gpuq_vector(gpuq_place place, gpuq_type type, size_t count)
{
    return gpuq_matrices(place, type, 1, 1, count);
}

gpuq_array gpuq_matrix(gpuq_place place, gpuq_type type, size_t rows, size_t columns)
{
    return gpuq_matrices(place, type, 1, rows, columns);
}

gpuq_array gpuq_matrices(gpuq_place place, gpuq_type type, size_t batch, size_t rows,
                         size_t columns)
{
    return (gpuq_array){place, type, batch, rows, columns, rows * columns, columns, 1};
}

gpuq_array gpuq_transposed(gpuq_array array)
{
    return (gpuq_array){array.place, array.type,         array.batch,         array.columns,
                        array.rows,  array.batch_stride, array.column_stride, array.row_stride};
}

/* Fastest first, in a row-major array. */
static void axes_of(const gpuq_array *array, Axis axes[AXES])
{
    axes[0] = (Axis){array->columns, array->column_stride};
    axes[1] = (Axis){array->rows, array->row_stride};
    axes[2] = (Axis){array->batch, array->batch_stride};
}

static bool is_within_limits(const gpuq_array *array)
{
    Axis axes[AXES];
    size_t count = 1, reach;

    axes_of(array, axes);
    for (int i = 0; i < AXES; i++)
        if (__builtin_mul_overflow(count, axes[i].extent, &count) || count > MAX_ELEMENTS ||
            __builtin_mul_overflow(axes[i].extent, axes[i].stride, &reach) || reach > MAX_ELEMENTS)
            return false;
    return true;
}

gpuq_status array_check(const gpuq_array *array, const char *name)
{
    if (!array)
        return error_set(GPUQ_INVALID, "%s is NULL", name);
    if (!gpuq_type_name(array->type))
        return error_set(GPUQ_INVALID, "%s has the unknown type %d", name, (int)array->type);
    if (!is_within_limits(array))
        return error_set(
            GPUQ_INVALID,
            "%s, %zu of %zux%zu with strides %zu, %zu and %zu, is larger than any memory", name,
            array->batch, array->rows, array->columns, array->batch_stride, array->row_stride,
            array->column_stride);

    const gpuq_place *place = &array->place;
    int places = !!place->host + !!place->resident + !!place->buffer;
    if (places > 1 || (places == 0 && array_count(array) > 0))
        return error_set(GPUQ_INVALID,
                         "%s must be in one of host memory, a resident and a buffer, but is in %d",
                         name, places);
    if (!array_is_on_device(array))
        return GPUQ_OK;

    size_t size_bytes =
        place->resident ? gpuq_resident_size(place->resident) : gpuq_buffer_size(place->buffer);
    if (place->offset_bytes & (gpuq_type_size(array->type) - 1))
        return error_set(GPUQ_INVALID, "%s starts at byte %zu, which is not aligned for %s", name,
                         place->offset_bytes, gpuq_type_name(array->type));
    if (place->offset_bytes > size_bytes ||
        array_span_bytes(array) > size_bytes - place->offset_bytes)
        return error_set(GPUQ_INVALID, "%s needs %zu bytes from byte %zu, but its %s has %zu", name,
                         array_span_bytes(array), place->offset_bytes,
                         place->resident ? "resident" : "buffer", size_bytes);
    return GPUQ_OK;
}

gpuq_status array_check_output(const gpuq_array *array, const char *name)
{
    gpuq_status status = array_check(array, name);
    if (status != GPUQ_OK || array_count(array) == 0)
        return status;

    /* Each axis must step past all that the faster ones cover. */
    Axis axes[AXES];
    axes_of(array, axes);
    for (int i = 0; i < AXES; i++) {
        size_t covered = 1;
        for (int j = 0; j < AXES; j++)
            if (j != i && axes[j].stride <= axes[i].stride)
                covered += (axes[j].extent - 1) * axes[j].stride;
        if (axes[i].extent > 1 && axes[i].stride < covered)
            return error_set(GPUQ_INVALID,
                             "%s, %zu of %zux%zu with strides %zu, %zu and %zu, overlaps itself",
                             name, array->batch, array->rows, array->columns, array->batch_stride,
                             array->row_stride, array->column_stride);
    }
    return GPUQ_OK;
}

gpuq_status array_check_contiguous(const gpuq_array *array, const char *name)
{
    gpuq_status status = array_check(array, name);
    if (status != GPUQ_OK || array_count(array) == 0)
        return status;

    Axis axes[AXES];
    size_t expected = 1;
    axes_of(array, axes);
    for (int i = 0; i < AXES; i++) {
        if (axes[i].extent > 1 && axes[i].stride != expected)
            return error_set(
                GPUQ_INVALID,
                "%s must be contiguous and row-major, but has a stride of %zu, not %zu", name,
                axes[i].stride, expected);
        expected *= axes[i].extent;
    }
    return GPUQ_OK;
}

gpuq_status array_check_same_type(const gpuq_array *a, const char *a_name, const gpuq_array *b,
                                  const char *b_name)
{
    if (a->type == b->type)
        return GPUQ_OK;
    return error_set(GPUQ_INVALID, "the types differ: %s is %s, but %s is %s", a_name,
                     gpuq_type_name(a->type), b_name, gpuq_type_name(b->type));
}

static const gpuq_resident *resident_under(const gpuq_array *array)
{
    return array->place.buffer ? array->place.buffer->resident : array->place.resident;
}

static bool share_a_place(const gpuq_array *a, const gpuq_array *b)
{
    if (resident_under(a) || resident_under(b))
        return resident_is_same(resident_under(a), resident_under(b));
    return a->place.buffer == b->place.buffer;
}

static uintptr_t start_of(const gpuq_array *array)
{
    return (uintptr_t)array->place.host + array->place.offset_bytes;
}

/* If memory is folded into lines of `pitch_bytes`, how wide a band of them the array covers. */
static size_t band_bytes(const gpuq_array *array, size_t pitch_bytes)
{
    size_t size_bytes = gpuq_type_size(array->type), band = size_bytes;
    Axis axes[AXES];

    axes_of(array, axes);
    for (int i = 0; i < AXES; i++)
        band += (axes[i].extent - 1) * (axes[i].stride * size_bytes % pitch_bytes);
    return band;
}

static bool are_apart(const gpuq_array *first, const gpuq_array *second)
{
    size_t distance = start_of(second) - start_of(first);
    Axis axes[AXES];

    if (distance >= array_span_bytes(first) || array_count(second) == 0)
        return true;
    axes_of(first, axes);
    for (int i = 0; i < 2 * AXES; i++) {
        if (i == AXES)
            axes_of(second, axes);
        size_t pitch = axes[i % AXES].stride * gpuq_type_size(first->type);
        if (pitch > 0 && band_bytes(first, pitch) <= distance % pitch &&
            distance % pitch + band_bytes(second, pitch) <= pitch)
            return true;
    }
    return false;
}

gpuq_status array_check_apart(const gpuq_array *a, const char *a_name, const gpuq_array *b,
                              const char *b_name)
{
    if (!share_a_place(a, b) || (start_of(a) <= start_of(b) ? are_apart(a, b) : are_apart(b, a)))
        return GPUQ_OK;
    return error_set(GPUQ_INVALID, "%s overlaps %s", a_name, b_name);
}

size_t array_count(const gpuq_array *array)
{
    return array->batch * array->rows * array->columns;
}

size_t array_bytes(const gpuq_array *array)
{
    return array_count(array) * gpuq_type_size(array->type);
}

size_t array_span_bytes(const gpuq_array *array)
{
    if (array_count(array) == 0)
        return 0;
    return ((array->batch - 1) * array->batch_stride + (array->rows - 1) * array->row_stride +
            (array->columns - 1) * array->column_stride + 1) *
           gpuq_type_size(array->type);
}

bool array_is_same(const gpuq_array *a, const gpuq_array *b)
{
    Axis a_axes[AXES], b_axes[AXES];

    axes_of(a, a_axes);
    axes_of(b, b_axes);
    return share_a_place(a, b) && start_of(a) == start_of(b) && a->type == b->type &&
           memcmp(a_axes, b_axes, sizeof a_axes) == 0;
}

bool array_is_on_device(const gpuq_array *array)
{
    return array->place.resident || array->place.buffer;
}

bool array_is_column_major(const gpuq_array *array)
{
    return array->row_stride < array->column_stride;
}

static void take_part(gpuq_array *array, size_t *extent, size_t stride, size_t index, size_t parts)
{
    size_t each = *extent / parts, longer = *extent % parts;

    array->place.offset_bytes +=
        (index * each + (index < longer ? index : longer)) * stride * gpuq_type_size(array->type);
    *extent = each + (index < longer);
}

gpuq_array array_batch_part(gpuq_array array, size_t index, size_t parts)
{
    take_part(&array, &array.batch, array.batch_stride, index, parts);
    return array;
}

gpuq_array array_rows_part(gpuq_array array, size_t index, size_t parts)
{
    take_part(&array, &array.rows, array.row_stride, index, parts);
    return array;
}

gpuq_array array_columns_part(gpuq_array array, size_t index, size_t parts)
{
    take_part(&array, &array.columns, array.column_stride, index, parts);
    return array;
}

gpuq_array array_packed(const gpuq_array *array, gpuq_place place)
{
    if (array_is_column_major(array))
        return gpuq_transposed(
            gpuq_matrices(place, array->type, array->batch, array->columns, array->rows));
    return gpuq_matrices(place, array->type, array->batch, array->rows, array->columns);
}

static char *address_of(const gpuq_array *array, size_t matrix, size_t row, size_t column)
{
    return (char *)array->place.host + array->place.offset_bytes +
           (matrix * array->batch_stride + row * array->row_stride +
            column * array->column_stride) *
               gpuq_type_size(array->type);
}

void array_copy(const gpuq_array *to, const gpuq_array *from)
{
    bool flip = array_is_column_major(to);
    gpuq_array target = flip ? gpuq_transposed(*to) : *to;
    gpuq_array source = flip ? gpuq_transposed(*from) : *from;
    size_t run = target.column_stride == 1 && source.column_stride == 1 ? target.columns : 1;

    for (size_t matrix = 0; matrix < target.batch; matrix++)
        for (size_t row = 0; row < target.rows; row++)
            for (size_t column = 0; column < target.columns; column += run)
                memcpy(address_of(&target, matrix, row, column),
                       address_of(&source, matrix, row, column), run * gpuq_type_size(to->type));
}
