#include "client/lib/builtins/matmul.h"

#include <limits.h>

#include "client/lib/builtins/convert.h"
#include "client/lib/builtins/plan.h"
#include "kernels/matmul_args.h"

PLAN_IMAGE(matmul);
PLAN_IMAGE(matmul_sm80);
PLAN_IMAGE(matmul_sm90);

enum {
    MAX_DIMENSION = INT32_MAX - 1023, /* so that whole tiles still fit in an int */
    FULL_GRID = 96,                   /* about the fewest blocks that keep a large GPU busy */
    LAYERED_GRID = 1024,
    LEAST_LAYER_DEPTH = 1024,
};

/* From CUtensorMapDataType and its neighbours. */
enum {
    MAP_UINT16 = 1,
    MAP_FLOAT64 = 8,
    MAP_SWIZZLE_128 = 3,
    MAP_PROMOTE_128 = 2
};

typedef struct Family {
    const Image *image;
    const char *name;
    uint32_t m, n, threads, shared_bytes;
} Family;

#define FAMILY(image, name, F, shared_bytes)                  \
    {                                                         \
        &image, name, F##_M, F##_N, F##_THREADS, shared_bytes \
    }

static const Family SMALL = FAMILY(matmul, "small", SMALL, SLICES_BYTES(SMALL, 4));
static const Family SMALL_F64 = FAMILY(matmul, "small", SMALL, SLICES_BYTES(SMALL, 8));
static const Family MEDIUM = FAMILY(matmul, "medium", MEDIUM, SLICES_BYTES(MEDIUM, 4));
static const Family LARGE = FAMILY(matmul_sm80, "large", LARGE, SLICES_BYTES(LARGE, 4));
static const Family DMMA = FAMILY(matmul_sm80, "dmma", DMMA, SLICES_BYTES(DMMA, 8));
static const Family WIDE = FAMILY(matmul_sm80, "wide_dmma", WIDE, SLICES_BYTES(WIDE, 8));
static const Family HMMA = FAMILY(matmul_sm80, "hmma", HMMA, HMMA_BYTES);
static const Family WGMMA = FAMILY(matmul_sm90, "wgmma", WGMMA, WGMMA_BYTES);
static const Family MAPPED_WGMMA = FAMILY(matmul_sm90, "mapped_wgmma", WGMMA, WGMMA_BYTES);
static const Family RING = FAMILY(matmul_sm90, "ring", RING, RING_BYTES(RING));
static const Family WIDE_RING = FAMILY(matmul_sm90, "wide_ring", WIDE_RING, RING_BYTES(WIDE_RING));

Product product_of(const gpuq_array *a, const gpuq_array *b, const gpuq_array *c)
{
    if (array_is_column_major(c))
        return (Product){gpuq_transposed(*b), *a, gpuq_transposed(*c)};
    return (Product){*a, gpuq_transposed(*b), *c};
}

static gpuq_status check_shapes(const gpuq_array *a, const gpuq_array *b, const gpuq_array *c)
{
    if (a->columns != b->rows)
        return error_set(
            GPUQ_INVALID,
            "the shapes do not match: a is %zux%zu, so b needs %zu rows, but is %zux%zu", a->rows,
            a->columns, a->columns, b->rows, b->columns);
    if (c->rows != a->rows || c->columns != b->columns)
        return error_set(GPUQ_INVALID,
                         "the shapes do not match: the product is %zux%zu, but c is %zux%zu",
                         a->rows, b->columns, c->rows, c->columns);
    if ((a->batch != 1 && a->batch != c->batch) || (b->batch != 1 && b->batch != c->batch))
        return error_set(GPUQ_INVALID,
                         "the batches do not match: a has %zu matrices, b %zu and c %zu", a->batch,
                         b->batch, c->batch);
    if (MAX(MAX(c->rows, c->columns), a->columns) > MAX_DIMENSION)
        return error_set(GPUQ_TOO_LARGE, "%zux%zu times %zux%zu is past the limit of %d on a side",
                         a->rows, a->columns, b->rows, b->columns, MAX_DIMENSION);
    return GPUQ_OK;
}

gpuq_status matmul_check(const gpuq_array *a, const gpuq_array *b, const gpuq_array *c)
{
    gpuq_status status;

    if ((status = array_check(a, "a")) || (status = array_check(b, "b")) ||
        (status = array_check_output(c, "c")) || (status = array_check_same_type(a, "a", b, "b")) ||
        (status = array_check_same_type(a, "a", c, "c")) || (status = check_shapes(a, b, c)))
        return status;
    if (a->type != GPUQ_F32 && a->type != GPUQ_F64 && a->type != GPUQ_F16 && a->type != GPUQ_BF16)
        return error_set(GPUQ_INVALID, "matmul takes f32, f64, f16 or bf16, but a is %s",
                         gpuq_type_name(a->type));
    if ((status = array_check_apart(c, "c", a, "a")))
        return status;
    return array_check_apart(c, "c", b, "b");
}

static size_t count_tiles(const Family *family, const gpuq_array *c)
{
    return c->batch * divide_up(c->rows, family->m) * divide_up(c->columns, family->n);
}

/* Whether there are enough tiles, and they are not mostly padding. */
static bool fills(const Family *family, const gpuq_array *c)
{
    size_t tiles = count_tiles(family, c);

    return tiles >= FULL_GRID && array_count(c) / tiles > family->m * family->n / 2;
}

/* Whether it is contiguous along one axis, in lines that start on 16 bytes. */
static bool has_aligned_lines(const gpuq_array *array)
{
    gpuq_array lines = array_is_column_major(array) ? gpuq_transposed(*array) : *array;
    size_t batch_stride = plan_view(&lines).batch_stride;
    size_t strides_bytes = (lines.row_stride | batch_stride) * gpuq_type_size(lines.type);

    return lines.rows > 1 && lines.column_stride == 1 && lines.row_stride >= lines.columns &&
           (batch_stride == 0 || batch_stride >= lines.rows * lines.row_stride) &&
           (lines.place.offset_bytes | strides_bytes) % 16 == 0;
}

static const Family *choose_f64_family(const Product *product, bool is_hopper)
{
    bool is_wide = fills(&WIDE, &product->c);

    if (is_hopper && has_aligned_lines(&product->a) && has_aligned_lines(&product->b))
        return is_wide ? &WIDE_RING : &RING;
    return is_wide ? &WIDE : &DMMA;
}

static const Family *choose_family(const gpuq_job *job, const Product *product, double beta)
{
    const gpuq_array *c = &product->c;
    bool modern = product->a.columns > 0 && plan_runs_on(job, 80, UINT_MAX);
    bool is_hopper = plan_runs_on(job, 90, 90) && count_tiles(&RING, c) <= INT32_MAX;

    if (c->type == GPUQ_F64)
        return modern && fills(&DMMA, c) ? choose_f64_family(product, is_hopper) : &SMALL_F64;
    if (c->type == GPUQ_F32)
        return modern && fills(&LARGE, c) ? &LARGE : fills(&MEDIUM, c) ? &MEDIUM : &SMALL;
    if (!modern || MAX(c->rows, c->columns) <= SMALL_M)
        return &SMALL;
    if (!is_hopper || c->columns <= HMMA_N)
        return &HMMA;
    /* The tensor copy engine would write all of a row's last 16 bytes, even past its end. */
    bool has_whole_lines = has_aligned_lines(c) && c->columns % LINE_ALIGNMENT == 0;
    return beta == 0 && has_whole_lines ? &MAPPED_WGMMA : &WGMMA;
}

/* Tensor cores read 16-bit factors in aligned lines. One that is not laid out so is copied. */
static gpuq_array align_lines(gpuq_job *job, const gpuq_array *factor)
{
    if (has_aligned_lines(factor))
        return *factor;

    bool flip = array_is_column_major(factor);
    gpuq_array from = flip ? gpuq_transposed(*factor) : *factor;
    size_t batch_stride = plan_view(&from).batch_stride;
    gpuq_array to = gpuq_matrices((gpuq_place){0}, from.type, batch_stride ? from.batch : 1,
                                  from.rows, roundup(from.columns, LINE_ALIGNMENT));
    to.place = plan_scratch(job, array_bytes(&to));
    to.columns = from.columns;

    convert_launch(job, &to, &from);
    return flip ? gpuq_transposed(to) : to;
}

/* A box has `box_rows` rows if its lines are rows, and is otherwise square. */
static void set_tensor_map(gpuq_launch *launch, unsigned index, const gpuq_array *array,
                           uint32_t box_rows)
{
    bool by_rows = array->column_stride == 1;
    gpuq_array lines = by_rows ? *array : gpuq_transposed(*array);
    size_t batch_stride = plan_view(&lines).batch_stride, size_bytes = gpuq_type_size(lines.type);
    const uint64_t dims[] = {lines.columns, lines.rows, batch_stride ? lines.batch : 1};
    const uint64_t strides_bytes[] = {size_bytes * lines.row_stride,
                                      size_bytes *
                                          MAX(batch_stride, lines.rows * lines.row_stride)};
    const uint32_t length = LINE_BYTES / size_bytes,
                   box[] = {length, by_rows ? box_rows : length, 1};

    gpuq_arg_tensor_map(launch, index, lines.place.buffer, lines.place.offset_bytes,
                        lines.type == GPUQ_F64 ? MAP_FLOAT64 : MAP_UINT16, 3, dims, strides_bytes,
                        box, NULL, 0, MAP_SWIZZLE_128, MAP_PROMOTE_128, 0);
}

/* From here on, the arrays are bound. */
static MatmulArgs args_of(const Product *product, double alpha, double beta)
{
    const gpuq_array *a = &product->a, *b = &product->b, *c = &product->c;

    return (MatmulArgs){plan_view(a), plan_view(b), plan_view(c), a->columns > 0 ? alpha : 0,
                        beta,         c->rows,      c->columns,   a->columns};
}

/* The launch's first argument starts with a MatmulArgs. */
static void point_product(gpuq_launch *launch, const Product *product)
{
    plan_point(launch, offsetof(MatmulArgs, a), product->a.place);
    plan_point(launch, offsetof(MatmulArgs, b), product->b.place);
    plan_point(launch, offsetof(MatmulArgs, c), product->c.place);
}

static void launch_with(gpuq_job *job, const Kernel *kernel, size_t blocks, const Product *product,
                        double alpha, double beta)
{
    MatmulArgs args = args_of(product, alpha, beta);

    point_product(plan_launch(job, kernel, blocks, 1, 1, &args, sizeof args), product);
}

static void multiply(gpuq_job *job, Product product, double alpha, double beta)
{
    const Family *family = choose_family(job, &product, beta);
    Kernel kernel = {family->image, family->name, product.c.type, family->threads,
                     family->shared_bytes};
    size_t tiles = count_tiles(family, &product.c);

    if (family == &HMMA || family == &WGMMA || family == &MAPPED_WGMMA) {
        product.a = align_lines(job, &product.a);
        product.b = align_lines(job, &product.b);
    }
    if (family->image != &matmul_sm90) {
        launch_with(job, &kernel, tiles, &product, alpha, beta);
        return;
    }

    RingArgs args = {args_of(&product, alpha, beta), tiles};
    gpuq_launch *launch =
        plan_launch(job, &kernel, MIN(tiles, RING_MAX_BLOCKS), 1, 1, &args, sizeof args);
    if (!launch)
        return;
    point_product(launch, &product);
    set_tensor_map(launch, 1, &product.a, BOX_ROWS);
    set_tensor_map(launch, 2, &product.b, BOX_ROWS);
    if (family == &MAPPED_WGMMA)
        set_tensor_map(launch, 3, &product.c, C_BOX_ROWS);
}

/* Into how many layers to cut k, so that a small c still has work for a whole GPU. */
static size_t count_layers(const Product *product)
{
    size_t tiles = count_tiles(&SMALL, &product->c);

    if (product->c.batch > 1 || gpuq_type_size(product->c.type) == 2 || tiles >= FULL_GRID)
        return 1;
    return MIN(product->a.columns / LEAST_LAYER_DEPTH, LAYERED_GRID / tiles);
}

/* Makes `factor` a batch of equal layers, and returns the columns that are left over. */
static gpuq_array cut_layers(gpuq_array *factor, size_t layers)
{
    gpuq_array rest = *factor;

    factor->batch = layers;
    factor->columns /= layers;
    factor->batch_stride = factor->columns * factor->column_stride;
    rest.columns %= layers;
    rest.place.offset_bytes += layers * factor->batch_stride * gpuq_type_size(rest.type);
    return rest;
}

static void multiply_in_layers(gpuq_job *job, const Product *whole, size_t layers, double alpha,
                               double beta)
{
    const gpuq_array *c = &whole->c;
    Product layered = {whole->a, whole->b,
                       gpuq_matrices(plan_scratch(job, layers * array_bytes(c)), c->type, layers,
                                     c->rows, c->columns)};
    Product rest = {cut_layers(&layered.a, layers), cut_layers(&layered.b, layers), *c};
    Kernel add = {&matmul, "add_layers", c->type, ADD_LAYERS_THREADS, 0};
    Product sum = {
        .a = gpuq_transposed(gpuq_matrix(layered.c.place, c->type, layers, array_count(c))),
        .c = *c};

    multiply(job, layered, 1, 0);
    launch_with(job, &add, divide_up(array_count(c), add.threads), &sum, alpha, beta);
    if (rest.a.columns > 0)
        multiply(job, rest, alpha, 1);
}

gpuq_status gpuq_job_matmul(gpuq_job *job, double alpha, const gpuq_array *a, const gpuq_array *b,
                            double beta, const gpuq_array *c)
{
    gpuq_status status = matmul_check(a, b, c);
    if (status != GPUQ_OK)
        return plan_refuse(job, status);
    if (job_error(job) != GPUQ_OK || array_count(c) == 0)
        return job_error(job);

    Product product = product_of(a, b, c);
    if (alpha == 0)
        product.a.columns = product.b.columns = 0;
    product.a = plan_bind(job, &product.a, USE_READ);
    product.b = plan_bind(job, &product.b, USE_READ);
    product.c = plan_bind(job, &product.c, beta == 0 ? USE_WRITE : USE_UPDATE);

    size_t layers = count_layers(&product);
    if (layers > 1)
        multiply_in_layers(job, &product, layers, alpha, beta);
    else
        multiply(job, product, alpha, beta);
    return job_error(job);
}
