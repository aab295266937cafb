/* gpuq eigh */
#include "client/cli/builtin.h"
#include "client/cli/verbs.h"

static bool run(Command *command, GError **error)
{
    const char *values_path = NULL, *vectors_path = NULL;
    const Flag flags[] = {
        {"output", 'o', "W.npy", flag_text, &values_path, "where the eigenvalues go, ascending"},
        {"vectors", 0, "V.npy", flag_text, &vectors_path, "where the eigenvectors go, as columns"},
        {0},
    };
    JobOptions options = {0};
    g_autoptr(Outputs) outputs = outputs_new();
    Output *values_output, *vectors_output = NULL;
    g_auto(Operand) a = {0};
    g_auto(Operand) values = {0};
    g_auto(Operand) vectors = {0};

    command_add_flags(command, flags);
    job_add_flags(command, &options);
    if (!command_parse(command, 1, 1, error))
        return false;
    if (!values_path)
        return fail_usage(error, "-o is needed, to name the file for the eigenvalues");
    if (!(values_output = outputs_add(outputs, values_path, error)) ||
        (vectors_path && !(vectors_output = outputs_add(outputs, vectors_path, error))) ||
        !operand_read(&a, command, command->operands->pdata[0], 2, false, error))
        return false;

    NpyArray shape = a.npy;
    shape.rank--;
    if (!operand_prepare(&values, command, &shape, values_output, error) ||
        (vectors_path && !operand_prepare(&vectors, command, &a.npy, vectors_output, error)))
        return false;

    gpuq_array rows = gpuq_matrix(values.array.place, a.array.type, a.array.batch, a.array.rows);
    g_autoptr(gpuq_group) group = builtin_new(command, &options);
    gpuq_group_eigh(group, &a.array, &rows, vectors_path ? &vectors.array : NULL);
    return builtin_finish(command, group, &options, outputs, error);
}

const Verb verb_eigh = {
    .name = "eigh",
    .summary = "Find the eigenvalues and eigenvectors of symmetric matrices",
    .usage = "A.npy -o W.npy [--vectors V.npy]",
    .details = "A is f32 or f64, and its lower triangle gives the matrix. Dimensions before the\n"
               "last two are a batch.\n",
    .run = run,
};
