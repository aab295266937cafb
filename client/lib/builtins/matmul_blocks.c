#include "client/lib/builtins/matmul_blocks.h"

#include "client/lib/builtins/convert.h"

enum {
    /* Layers of a 16-bit product give up the tensor cores, so c is cut down to this side first. */
    HALF_LAYERS_SIDE = 256
};

/* Of two cuts that save as much, the earlier is made. */
typedef enum Axis {
    AXIS_BATCH,
    AXIS_ROWS,
    AXIS_COLUMNS,
    AXIS_DEPTH,
    AXIS_COUNT,
} Axis;

typedef struct Shape {
    size_t along[AXIS_COUNT];
} Shape;

typedef struct Blocks {
    Cut *cut;
    Product whole;
    double alpha, beta;
    Shape counts;
    float *sums; /* for each lane, a block of c between two layers of a 16-bit product; or NULL */
    size_t sums_per_lane;
} Blocks;

/* ---- Choosing the blocks -------------------------------------------------------------------- */

static Shape shape_of(const Product *product)
{
    return (Shape){{product->c.batch, product->c.rows, product->c.columns, product->a.columns}};
}

static bool is_half(const Product *product)
{
    return gpuq_type_size(product->c.type) == 2;
}

/* Of a and b together, with each side rounded up to a multiple of `unit`. */
static size_t count_factors(const Product *whole, const Shape *block, size_t unit)
{
    size_t batch = block->along[AXIS_BATCH];
    size_t a_lines = (whole->a.batch > 1 ? batch : 1) * roundup(block->along[AXIS_ROWS], unit);
    size_t b_lines = (whole->b.batch > 1 ? batch : 1) * roundup(block->along[AXIS_COLUMNS], unit);

    return (a_lines + b_lines) * roundup(block->along[AXIS_DEPTH], unit);
}

static size_t count_outputs(const Shape *block)
{
    return block->along[AXIS_BATCH] * block->along[AXIS_ROWS] * block->along[AXIS_COLUMNS];
}

/* The most that a block takes of device or staging memory. c may be staged both in and out. */
static size_t block_bytes(const Product *whole, const Shape *block)
{
    size_t element_bytes = gpuq_type_size(whole->c.type), outputs = 2 * count_outputs(block);

    if (!is_half(whole))
        return (count_factors(whole, block, 1) + outputs) * element_bytes;
    /* Each array may have a second copy, with aligned lines or in f32. */
    return (count_factors(whole, block, LINE_ALIGNMENT) + outputs) *
           (element_bytes + sizeof(float));
}

static bool may_cut(const Product *whole, const Shape *block, Axis axis)
{
    bool is_small = block->along[AXIS_BATCH] * block->along[AXIS_ROWS] <= HALF_LAYERS_SIDE &&
                    block->along[AXIS_COLUMNS] <= HALF_LAYERS_SIDE;

    return block->along[axis] > 1 && (axis != AXIS_DEPTH || !is_half(whole) || is_small);
}

/* Halves the axis that leaves the fewest elements. That tends to cubes, which copy the least. */
static Shape halve(const Product *whole, const Shape *block)
{
    Shape best = *block;
    size_t fewest = SIZE_MAX;

    for (Axis axis = 0; axis < AXIS_COUNT; axis++) {
        Shape half = *block;
        half.along[axis] = divide_up(half.along[axis], 2);

        size_t count = count_factors(whole, &half, 1) + count_outputs(&half);
        if (may_cut(whole, block, axis) && count < fewest) {
            best = half;
            fewest = count;
        }
    }
    return best;
}

static Shape choose_block(const Product *whole, size_t most_bytes)
{
    Shape block = shape_of(whole);

    while (block_bytes(whole, &block) > most_bytes)
        block = halve(whole, &block);
    return block;
}

/* ---- A job for each ------------------------------------------------------------------------- */

static gpuq_array take_matrices(gpuq_array array, size_t index, size_t parts)
{
    return array.batch == 1 ? array : array_batch_part(array, index, parts);
}

/* `index` counts the blocks of c in row-major order. */
static Product take_block(const Blocks *blocks, size_t index)
{
    const size_t *counts = blocks->counts.along;
    size_t batches = counts[AXIS_BATCH], rows = counts[AXIS_ROWS], columns = counts[AXIS_COLUMNS];
    size_t batch = index / columns / rows, row = index / columns % rows, column = index % columns;
    Product block = {take_matrices(blocks->whole.a, batch, batches),
                     take_matrices(blocks->whole.b, batch, batches),
                     take_matrices(blocks->whole.c, batch, batches)};

    return (Product){array_rows_part(block.a, row, rows), array_rows_part(block.b, column, columns),
                     array_columns_part(array_rows_part(block.c, row, rows), column, columns)};
}

static gpuq_array widen(gpuq_job *job, const gpuq_array *half)
{
    gpuq_array wide = array_packed(half, plan_scratch(job, array_count(half) * sizeof(float)));

    wide.type = GPUQ_F32;
    convert_launch(job, &wide, half);
    return wide;
}

static void multiply(gpuq_job *job, const Product *bound, double alpha, double beta)
{
    gpuq_array b = gpuq_transposed(bound->b);

    gpuq_job_matmul(job, alpha, &bound->a, &b, beta, &bound->c);
}

/* The layers of a 16-bit product add to sums in f32, so that c is still rounded only once. The
 * factors of `layer` are bound. */
static void multiply_widened(const Blocks *blocks, gpuq_job *job, const Product *layer,
                             size_t index)
{
    const gpuq_array *c = &layer->c;
    bool is_first = index == 0, is_last = index + 1 == blocks->counts.along[AXIS_DEPTH];
    float *memory = blocks->sums + blocks->cut->lane * blocks->sums_per_lane;
    gpuq_array sums = gpuq_matrices(gpuq_in_host(memory), GPUQ_F32, c->batch, c->rows, c->columns);
    Product wide = {widen(job, &layer->a), widen(job, &layer->b),
                    plan_bind(job, &sums, is_first ? USE_WRITE : USE_UPDATE)};

    if (is_first && blocks->beta != 0) {
        gpuq_array before = cut_bind(blocks->cut, job, c, USE_READ);
        convert_launch(job, &wide.c, &before);
    }
    multiply(job, &wide, blocks->alpha, is_first ? blocks->beta : 1);
    if (is_last) {
        gpuq_array after = cut_bind(blocks->cut, job, c, USE_WRITE);
        convert_launch(job, &after, &wide.c);
    }
}

/* A block's layers follow one another in one lane, and each adds to what the last has left. */
static gpuq_status add_layer(const Blocks *blocks, Product block, size_t index)
{
    size_t layers = blocks->counts.along[AXIS_DEPTH];
    gpuq_array a = array_columns_part(block.a, index, layers);
    gpuq_array b = array_columns_part(block.b, index, layers);
    double beta = index == 0 ? blocks->beta : 1;
    gpuq_job *job = cut_add_job(blocks->cut);

    block.a = cut_bind(blocks->cut, job, &a, USE_READ);
    block.b = cut_bind(blocks->cut, job, &b, USE_READ);
    if (blocks->sums) {
        multiply_widened(blocks, job, &block, index);
    } else {
        block.c = cut_bind(blocks->cut, job, &block.c, beta == 0 ? USE_WRITE : USE_UPDATE);
        multiply(job, &block, blocks->alpha, beta);
    }
    return job_error(job);
}

void matmul_in_blocks(Cut *cut, Product whole, double alpha, double beta)
{
    if (alpha == 0)
        whole.a.columns = whole.b.columns = 0;

    Shape shape = shape_of(&whole), block = choose_block(&whole, cut->piece_bytes);
    Blocks blocks = {cut, whole, alpha, beta, .sums_per_lane = count_outputs(&block)};
    for (Axis axis = 0; axis < AXIS_COUNT; axis++)
        blocks.counts.along[axis] =
            shape.along[axis] ? divide_up(shape.along[axis], block.along[axis]) : 1;

    size_t layers = blocks.counts.along[AXIS_DEPTH];
    if (is_half(&whole) && layers > 1)
        blocks.sums =
            group_attach(cut->group, cut->lane_count * blocks.sums_per_lane * sizeof(float), NULL);

    gpuq_status status = group_note(cut->group, GPUQ_OK);
    for (size_t i = 0; i < count_outputs(&blocks.counts) && status == GPUQ_OK; i++) {
        for (size_t layer = 0; layer < layers && status == GPUQ_OK; layer++)
            status = group_note(cut->group, add_layer(&blocks, take_block(&blocks, i), layer));
        cut_next_lane(cut);
    }
}
