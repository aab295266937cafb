#include "builtin.h"

#include <string.h>

#include "input.h"
#include "retry.h"
#include "signals.h"
#include "text.h"
#include "tuning.h"

enum {
    INTERRUPT_CHECK_MS = 50,
    MOST_REPORTED_JOBS = 32,
};

/* 0 if the library has no such type. */
static gpuq_type type_of(const NpyArray *npy)
{
    bool is_complex = npy->type->name[0] == 'c';

    return is_complex ? 0 : element_type_named(npy->type->name);
}

static gpuq_array row_major_array(const NpyArray *npy, const void *data)
{
    size_t batch = 1;

    for (unsigned i = 0; i + 2 < npy->rank; i++)
        batch *= npy->shape[i];
    return gpuq_matrices(gpuq_in_host(data), type_of(npy), batch,
                         npy->rank >= 2 ? npy->shape[npy->rank - 2] : 1,
                         npy->rank >= 1 ? npy->shape[npy->rank - 1] : 1);
}

/* Walks through `from`, whose first index is the fastest, carrying from each index to the next. */
static void reorder(const NpyArray *npy, const char *from, char *to, size_t size_bytes)
{
    size_t element_bytes = npy->type->size_bytes, stride = element_bytes, at = 0;
    size_t strides[NPY_MAX_RANK], index[NPY_MAX_RANK] = {0};

    for (unsigned i = npy->rank; i-- > 0; stride *= npy->shape[i])
        strides[i] = stride;
    for (const char *end = from + size_bytes; from < end; from += element_bytes) {
        memcpy(to + at, from, element_bytes);
        for (unsigned i = 0; i < npy->rank; i++) {
            at += strides[i];
            if (++index[i] < npy->shape[i])
                break;
            at -= index[i] * strides[i];
            index[i] = 0;
        }
    }
}

static bool load_reordered(Memory *memory, gpuq_client *client, const Input *input, GError **error)
{
    g_auto(Memory) original = {0};

    if (!memory_load_operand(&original, client, input, error) ||
        !memory_init(memory, client, input->size_bytes, error))
        return false;
    reorder(&input->array, original.data, memory->data, input->size_bytes);
    return true;
}

bool operand_read(Operand *operand, Command *command, const char *path, unsigned least_rank,
                  bool row_major, GError **error)
{
    g_autoptr(Input) input = input_open(path, error);
    const NpyArray *npy = &operand->npy;

    if (!input)
        return false;
    if (input->format == FORMAT_RAW)
        return fail_usage(error,
                          "%s: expected a .npy file, or a .npz or .safetensors archive, to give a "
                          "type and a shape",
                          path);
    operand->npy = input->array;
    if (!type_of(npy))
        return fail_usage(error, "%s: %s does not take %s", path, command->verb->name,
                          npy->type->name);
    if (npy->rank < least_rank)
        return fail_usage(error, "%s: expected %u or more dimensions, but it has %u", path,
                          least_rank, npy->rank);
    if (!command_connect(command, error))
        return false;

    bool reorders = npy->fortran_order && (row_major || npy->rank > 2);
    if (!(reorders ? load_reordered : memory_load_operand)(&operand->memory, command->client, input,
                                                           error))
        return false;
    operand->array = row_major_array(npy, operand->memory.data);
    if (npy->fortran_order && !reorders) {
        operand->array.row_stride = 1;
        operand->array.column_stride = operand->array.rows;
    }
    return true;
}

bool operand_prepare(Operand *operand, Command *command, const NpyArray *like, Output *output,
                     GError **error)
{
    size_t size_bytes;

    operand->npy = *like;
    operand->npy.swapped = operand->npy.fortran_order = false;
    if (!npy_data_size(&operand->npy, &size_bytes))
        return fail_usage(error, "the result would be larger than any memory");
    if (!memory_init(&operand->memory, command->client, size_bytes, error))
        return false;
    operand->array = row_major_array(&operand->npy, operand->memory.data);
    output_set(output, &operand->npy, operand->memory.data);
    return true;
}

void operand_clear(Operand *operand)
{
    memory_clear(&operand->memory);
}

gpuq_group *builtin_new(Command *command, const JobOptions *options)
{
    gpuq_group *group = gpuq_group_new(command->client);

    job_warn_of_placement(command, options);
    gpuq_group_pin(group, options->device);
    return group;
}

static bool attempt(gpuq_group *group, GError **error)
{
    bool cancelled = false;

    if (!check_status(gpuq_group_submit(group, NULL, NULL), error))
        return false;
    while (gpuq_group_wait(group, INTERRUPT_CHECK_MS) == GPUQ_PENDING) {
        if (signals_interrupted() && !cancelled) {
            gpuq_group_cancel(group);
            cancelled = true;
        }
    }
    if (gpuq_group_status(group) != GPUQ_BUSY)
        return true;
    g_set_error_literal(error, STATUS_ERROR, GPUQ_BUSY, gpuq_group_message(group));
    return false;
}

bool builtin_run(Command *command, gpuq_group *group, const JobOptions *options, GError **error)
{
    Retry retry = retry_start(command->queue_limit_ms);
    bool ended;

    signals_catch(true);
    do {
        for (size_t i = 0; i < gpuq_group_size(group); i++) {
            gpuq_job *job = gpuq_group_job(group, i);

            if (options->timeout_ms)
                gpuq_job_timeout(job, options->timeout_ms);
            gpuq_job_priority(job, options->priority);
            gpuq_job_queue_limit(job, retry_left_ms(&retry));
        }
        ended = attempt(group, error);
    } while (!ended && retry_if_busy(&retry, error));
    signals_catch(false);

    /* A group can fail through a job that the library refused, which has no result to report. */
    if (ended && !builtin_deciding_job(group)) {
        g_set_error_literal(error, STATUS_ERROR, gpuq_group_status(group),
                            gpuq_group_message(group));
        return false;
    }
    return ended;
}

const gpuq_job *builtin_deciding_job(const gpuq_group *group)
{
    for (size_t i = 0; i < gpuq_group_size(group); i++)
        if (gpuq_job_status(gpuq_group_job(group, i)) == gpuq_group_status(group))
            return gpuq_group_job(group, i);
    return NULL;
}

static void print_outcomes(Command *command, const gpuq_group *group)
{
    g_autoptr(cJSON) outcome = job_outcome(command, builtin_deciding_job(group));
    cJSON *parts = cJSON_AddArrayToObject(outcome, "parts");

    for (size_t i = 0; i < gpuq_group_size(group); i++)
        cJSON_AddItemToArray(parts, job_outcome(command, gpuq_group_job(group, i)));
    command_note_status(command, gpuq_group_status(group));
    print_json(outcome);
}

static void report_successes(Command *command, const gpuq_group *group)
{
    size_t count = gpuq_group_size(group);

    for (size_t i = 0; i < MIN(count, MOST_REPORTED_JOBS); i++)
        job_report(command, gpuq_group_job(group, i));
    if (count > MOST_REPORTED_JOBS)
        print_line(stderr, "ok: %zu jobs in all", count);
}

bool builtin_finish(Command *command, gpuq_group *group, const JobOptions *options,
                    Outputs *outputs, GError **error)
{
    if (!builtin_run(command, group, options, error))
        return false;

    bool succeeded = gpuq_group_status(group) == GPUQ_OK;
    if (succeeded && !outputs_write(outputs, error))
        return false;
    if (command->json)
        print_outcomes(command, group);
    else if (!succeeded)
        job_report(command, builtin_deciding_job(group));
    else
        report_successes(command, group);
    return true;
}
