#include <float.h>
#include <math.h>
#include <string.h>

#include "tests/kernels/harness.h"

void harness_assert_ends(gpuq_status found, gpuq_status wanted, const char *text, const char *where)
{
    if (found != wanted || !strstr(gpuq_last_error(), text))
        g_error("%s: expected %s \"%s\", but got %s \"%s\"", where, gpuq_status_name(wanted), text,
                gpuq_status_name(found), gpuq_last_error());
}

gpuq_array host_new(gpuq_type type, size_t batch, size_t rows, size_t columns, Layout layout)
{
    bool flip = layout == COLUMN_MAJOR || layout == COLUMN_MAJOR_ALIGNED;
    gpuq_array array = gpuq_matrices(gpuq_in_host(NULL), type, batch, flip ? columns : rows,
                                     flip ? rows : columns);

    if (layout == ROW_MAJOR_ALIGNED || layout == COLUMN_MAJOR_ALIGNED)
        array.row_stride = array.columns / 8 * 8 + 8;
    if (layout == ROW_MAJOR_ODD)
        array.row_stride = (array.columns + 1) | 1;
    if (layout == SCATTERED) {
        array.column_stride = 3;
        array.row_stride = 3 * array.columns + 1;
    }
    array.batch_stride = array.rows * array.row_stride + (layout == SCATTERED ? 5 : 0);
    array.place.host = memset(g_malloc(host_size_bytes(&array) + 1), 0xff, host_size_bytes(&array));
    return flip ? gpuq_transposed(array) : array;
}

/* Also frees what resident_new() made. */
void host_free(gpuq_array *array)
{
    g_free(array->place.host);
    gpuq_resident_free(array->place.resident);
}

size_t host_size_bytes(const gpuq_array *array)
{
    return array->batch * array->batch_stride * gpuq_type_size(array->type);
}

static size_t index_of(const gpuq_array *array, size_t matrix, size_t row, size_t column)
{
    return matrix * array->batch_stride + row * array->row_stride + column * array->column_stride;
}

typedef union Single {
    float value;
    uint32_t bits;
} Single;

/* Shifting an f16's bits into an f32 gives its value times 2^-112, subnormal or not. */
static float from_f16(uint32_t bits)
{
    float magnitude = (Single){.bits = (bits & 0x7fff) << 13}.value * 0x1p112F;

    if (magnitude >= 65536)
        magnitude = magnitude == 65536 ? INFINITY : NAN;
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t to_f16(float value)
{
    uint32_t sign = signbit(value) ? 0x8000 : 0;

    if (!isfinite(value))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    return sign | (Single){.value = fabsf(value) * 0x1p-112F}.bits >> 13;
}

long double host_get(const gpuq_array *array, size_t matrix, size_t row, size_t column)
{
    const void *data = array->place.host;
    size_t i = index_of(array, matrix, row, column);

    switch (array->type) {
    case GPUQ_F32:
        return ((const float *)data)[i];
    case GPUQ_F64:
        return ((const double *)data)[i];
    case GPUQ_F16:
        return from_f16(((const uint16_t *)data)[i]);
    case GPUQ_BF16:
        return (Single){.bits = (uint32_t)((const uint16_t *)data)[i] << 16}.value;
    case GPUQ_I32:
        return ((const int32_t *)data)[i];
    default:
        return ((const int64_t *)data)[i];
    }
}

void host_set(const gpuq_array *array, size_t matrix, size_t row, size_t column, long double value)
{
    void *data = array->place.host;
    size_t i = index_of(array, matrix, row, column);

    switch (array->type) {
    case GPUQ_F32:
        ((float *)data)[i] = value;
        break;
    case GPUQ_F64:
        ((double *)data)[i] = value;
        break;
    case GPUQ_F16:
        ((uint16_t *)data)[i] = to_f16(value);
        break;
    case GPUQ_BF16:
        ((uint16_t *)data)[i] = (Single){.value = value}.bits >> 16;
        break;
    case GPUQ_I32:
        ((int32_t *)data)[i] = value;
        break;
    default:
        ((int64_t *)data)[i] = value;
    }
}

void host_randomise(const gpuq_array *array)
{
    double range = array->type == GPUQ_I64 ? 0x1p63 : array->type == GPUQ_I32 ? 0x1p31 : 1;

    for (size_t matrix = 0; matrix < array->batch; matrix++)
        for (size_t row = 0; row < array->rows; row++)
            for (size_t column = 0; column < array->columns; column++)
                host_set(array, matrix, row, column, g_test_rand_double_range(-range, range));
}

double epsilon_of(gpuq_type type)
{
    static const double EPSILONS[] = {[GPUQ_F32] = FLT_EPSILON,
                                      [GPUQ_F64] = DBL_EPSILON,
                                      [GPUQ_F16] = 0x1p-10,
                                      [GPUQ_BF16] = 0x1p-7,
                                      [GPUQ_I64] = 0};

    return EPSILONS[type];
}

gpuq_array resident_new(const gpuq_array *host, size_t offset_bytes)
{
    gpuq_array array = *host;
    gpuq_resident *resident;

    assert_ok(
        gpuq_resident_new_on(client, "0", MAX(1, offset_bytes + host_size_bytes(host)), &resident));
    if (host_size_bytes(host) > 0)
        assert_ok(
            gpuq_resident_upload(resident, offset_bytes, host->place.host, host_size_bytes(host)));
    array.place = gpuq_in_resident(resident, offset_bytes);
    return array;
}

void resident_fetch(const gpuq_array *resident, const gpuq_array *host)
{
    if (host_size_bytes(host) > 0)
        assert_ok(gpuq_resident_download(resident->place.resident, resident->place.offset_bytes,
                                         host->place.host, host_size_bytes(host)));
}
