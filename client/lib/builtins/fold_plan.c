#include "client/lib/builtins/fold_plan.h"

gpuq_status fold_check(const gpuq_array *x, const char *x_name, const gpuq_array *y,
                       const char *y_name)
{
    gpuq_status status = array_check_contiguous(x, x_name);

    if (status != GPUQ_OK || !y)
        return status;
    if ((status = array_check_contiguous(y, y_name)) ||
        (status = array_check_same_type(x, x_name, y, y_name)))
        return status;
    if (x->batch != y->batch || x->rows != y->rows || x->columns != y->columns)
        return error_set(
            GPUQ_INVALID, "the shapes differ: %s is %zu of %zux%zu, but %s is %zu of %zux%zu",
            x_name, x->batch, x->rows, x->columns, y_name, y->batch, y->rows, y->columns);
    return GPUQ_OK;
}

gpuq_launch *fold_launch(gpuq_job *job, FoldKernel family, const gpuq_array *x, const gpuq_array *y,
                         Fold *fold, size_t args_bytes)
{
    /* Every block gets the same number of tiles, give or take one. */
    size_t tiles = MAX(1, divide_up(array_bytes(x), FOLD_TILE_BYTES(family.threads)));
    size_t blocks = divide_up(tiles, divide_up(tiles, family.max_blocks));
    gpuq_place states = plan_scratch(job, blocks * family.state_bytes + sizeof *fold->arrivals);
    gpuq_place x_place = plan_bind(job, x, USE_READ).place;
    gpuq_place y_place = !y || array_is_same(x, y) ? x_place : plan_bind(job, y, USE_READ).place;
    Kernel kernel = {family.image, family.name, x->type, family.threads, 0};

    fold->count = array_count(x);
    gpuq_launch *launch = plan_launch(job, &kernel, blocks, 1, 1, fold, args_bytes);
    plan_point(launch, offsetof(Fold, x), x_place);
    plan_point(launch, offsetof(Fold, y), y_place);
    plan_point(launch, offsetof(Fold, states), states);
    plan_point(launch, offsetof(Fold, arrivals),
               gpuq_in_buffer(states.buffer, blocks * family.state_bytes));
    return launch;
}

FoldPieces fold_cut(const Cut *cut, const gpuq_array *x, const gpuq_array *y)
{
    size_t inputs = y && !array_is_same(x, y) ? 2 : 1, count = array_count(x);

    return (FoldPieces){gpuq_vector(x->place, x->type, count),
                        gpuq_vector(y ? y->place : x->place, x->type, count),
                        MAX(1, divide_up(inputs * array_bytes(x), cut->piece_bytes))};
}

size_t fold_piece_start(const FoldPieces *pieces, size_t index)
{
    gpuq_array piece = array_columns_part(pieces->x, index, pieces->count);

    return (piece.place.offset_bytes - pieces->x.place.offset_bytes) / gpuq_type_size(piece.type);
}
