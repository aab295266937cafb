/* gpuq matmul */
#include "client/cli/builtin.h"
#include "client/cli/verbs.h"

static unsigned batch_rank(const Operand *operand)
{
    return MAX(operand->npy.rank, 2) - 2;
}

/* NumPy's shape for the product, where the batches are alike or one is a single matrix. */
static bool shape_product(const Operand *a, const Operand *b, NpyArray *shape, GError **error)
{
    unsigned rank = MAX(batch_rank(a), batch_rank(b));

    *shape = (NpyArray){.type = a->npy.type, .rank = rank};
    for (unsigned back = 1; back <= rank; back++) {
        uint64_t in_a = back <= batch_rank(a) ? a->npy.shape[batch_rank(a) - back] : 1;
        uint64_t in_b = back <= batch_rank(b) ? b->npy.shape[batch_rank(b) - back] : 1;

        if (in_a != in_b && a->array.batch != 1 && b->array.batch != 1)
            return fail_usage(error,
                              "the batches do not match: a dimension is %" G_GUINT64_FORMAT
                              " in A, but %" G_GUINT64_FORMAT " in B",
                              in_a, in_b);
        shape->shape[rank - back] = in_a == 1 ? in_b : in_a;
    }
    if (a->npy.rank > 1)
        shape->shape[shape->rank++] = a->array.rows;
    if (b->npy.rank > 1)
        shape->shape[shape->rank++] = b->array.columns;
    return true;
}

static bool run(Command *command, GError **error)
{
    const char *path = NULL;
    const Flag flags[] = {{"output", 'o', "C.npy", flag_text, &path, "where the product goes"},
                          {0}};
    JobOptions options = {0};
    g_autoptr(Outputs) outputs = outputs_new();
    g_auto(Operand) a = {0};
    g_auto(Operand) b = {0};
    g_auto(Operand) c = {0};
    NpyArray shape;

    command_add_flags(command, flags);
    job_add_flags(command, &options);
    if (!command_parse(command, 2, 2, error))
        return false;
    if (!path)
        return fail_usage(error, "-o is needed, to name the file for the product");

    Output *output = outputs_add(outputs, path, error);
    if (!output || !operand_read(&a, command, command->operands->pdata[0], 1, false, error) ||
        !operand_read(&b, command, command->operands->pdata[1], 1, false, error))
        return false;
    if (b.npy.rank == 1)
        b.array = gpuq_transposed(b.array);
    if (!shape_product(&a, &b, &shape, error) ||
        !operand_prepare(&c, command, &shape, output, error))
        return false;

    gpuq_array product = gpuq_matrices(c.array.place, c.array.type,
                                       a.array.batch == 1 ? b.array.batch : a.array.batch,
                                       a.array.rows, b.array.columns);
    g_autoptr(gpuq_group) group = builtin_new(command, &options);
    gpuq_group_matmul(group, 1, &a.array, &b.array, 0, &product);
    return builtin_finish(command, group, &options, outputs, error);
}

const Verb verb_matmul = {
    .name = "matmul",
    .summary = "Multiply matrices",
    .usage = "A.npy B.npy -o C.npy",
    .details = "Both are f32, f64, f16 or bf16. Dimensions before the last two are a batch, and\n"
               "a single matrix serves a whole batch. A vector is a row in A, and a column in B.\n",
    .run = run,
};
