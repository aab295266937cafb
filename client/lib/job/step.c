#include "client/lib/job/step.h"

#include <stdlib.h>
#include <string.h>

static void argument_clear(Argument *argument)
{
    if (argument->size_bytes > ARGUMENT_INLINE_BYTES)
        free(argument->heap);
    argument->size_bytes = 0;
}

void step_clear(gpuq_launch *step)
{
    while (step->arguments.count > 0)
        argument_clear(&step->arguments.items[--step->arguments.count]);
    step->patches.count = 0;
}

void step_free(gpuq_launch *step)
{
    if (!step)
        return;
    free(step->name.items);
    free(step->arguments.items);
    free(step->patches.items);
    free(step);
}

gpuq_status job_add_module(gpuq_job *job, gpuq_module *module, uint32_t *index)
{
    if (!module || module->client != job->client)
        return job_refuse(job, GPUQ_INVALID, "the module is %s",
                          module ? "another connection's" : "NULL");
    for (*index = 0; *index < job->modules.count; ++*index) {
        if (job->modules.items[*index] == module)
            return GPUQ_OK;
    }
    if (*index == RECORD_MAX_MODULES)
        return job_refuse(job, GPUQ_TOO_LARGE, "a job may use at most %d modules",
                          RECORD_MAX_MODULES);
    if (!array_reserve(&job->modules, *index + 1))
        return job_remember(job, error_no_memory());
    atomic_fetch_add(&module->refs, 1);
    job->modules.items[job->modules.count++] = module;
    return GPUQ_OK;
}

static gpuq_status add_step(gpuq_job *job, StepKind kind, gpuq_module *module, const char *name,
                            gpuq_launch **result)
{
    size_t name_bytes = strnlen(name, RECORD_MAX_NAME_BYTES + 1);
    uint32_t module_index = 0;
    gpuq_status status = job_check_idle(job)
                             ?: kind == STEP_COPY ? GPUQ_OK
                                                  : job_add_module(job, module, &module_index);

    if (status != GPUQ_OK)
        return status;
    if (job->steps.count == RECORD_MAX_STEPS)
        return job_refuse(job, GPUQ_TOO_LARGE, "a job may have at most %d steps", RECORD_MAX_STEPS);
    if (!array_reserve(&job->steps, job->steps.count + 1))
        return job_remember(job, error_no_memory());

    gpuq_launch **step = &job->steps.items[job->steps.count];
    if (!(*step = *step ?: calloc(1, sizeof **step)) ||
        !array_reserve(&(*step)->name, name_bytes + 1))
        return job_remember(job, error_no_memory());
    memcpy((*step)->name.items, name, name_bytes);
    (*step)->job = job;
    (*step)->head = (RecordStep){.kind = kind,
                                 .module = module_index,
                                 .name_bytes = name_bytes,
                                 .grid = {1, 1, 1},
                                 .block = {1, 1, 1}};
    job->steps.count++;
    *result = *step;
    return GPUQ_OK;
}

static gpuq_status add_patch(gpuq_launch *step, unsigned argument, size_t at, RelocationKind kind,
                             const gpuq_buffer *buffer, size_t offset)
{
    if (job_check_buffer(step->job, buffer))
        return GPUQ_INVALID;
    if (!array_reserve(&step->patches, step->patches.count + 1))
        return job_remember(step->job, error_no_memory());
    step->patches.items[step->patches.count++] =
        (Patch){argument, {at, kind, buffer->index, offset}};
    return GPUQ_OK;
}

gpuq_launch *gpuq_job_launch(gpuq_job *job, gpuq_module *module, const char *kernel)
{
    gpuq_launch *launch = NULL;

    add_step(job, STEP_LAUNCH, module, kernel ?: "", &launch);
    return launch;
}

gpuq_status gpuq_job_copy(gpuq_job *job, gpuq_buffer *to, size_t to_offset, gpuq_buffer *from,
                          size_t from_offset, size_t size_bytes)
{
    gpuq_launch *step = NULL;
    gpuq_status status = add_step(job, STEP_COPY, NULL, "", &step);

    if (!step)
        return status;
    if (job_check_buffer(job, to) || job_check_buffer(job, from))
        return GPUQ_INVALID;
    /* The daemon sees an overlap only through one handle. */
    if (to->resident != from->resident &&
        resident_ranges_overlap(to->resident, to_offset, from->resident, from_offset, size_bytes))
        return job_refuse(job, GPUQ_INVALID, "the two ranges of the resident overlap");
    step->head.copy_bytes = size_bytes;
    return add_patch(step, 0, 0, RELOCATE_ADDRESS, to, to_offset)
               ?: add_patch(step, 0, 0, RELOCATE_ADDRESS, from, from_offset);
}

gpuq_status gpuq_job_symbol(gpuq_job *job, gpuq_module *module, const char *name,
                            gpuq_buffer *value)
{
    gpuq_launch *step = NULL;
    gpuq_status status = add_step(job, STEP_SYMBOL, module, name ?: "", &step);

    return step ? add_patch(step, 0, 0, RELOCATE_ADDRESS, value, 0) : status;
}

gpuq_status gpuq_job_read_symbol(gpuq_job *job, gpuq_module *module, const char *name,
                                 gpuq_buffer *to)
{
    gpuq_launch *step = NULL;
    gpuq_status status = add_step(job, STEP_SYMBOL, module, name ?: "", &step);

    if (!step)
        return status;
    step->head.flags |= STEP_READ_BACK;
    return add_patch(step, 0, 0, RELOCATE_ADDRESS, to, 0);
}

/* ---- Dimensions ----------------------------------------------------------------------------- */

static gpuq_status check_launch(const gpuq_launch *launch)
{
    return launch ? job_check_idle(launch->job) : error_set(GPUQ_INVALID, "the launch is NULL");
}

static gpuq_status set_dimensions(uint32_t *dimensions, uint32_t x, uint32_t y, uint32_t z)
{
    dimensions[0] = x;
    dimensions[1] = y;
    dimensions[2] = z;
    return GPUQ_OK;
}

gpuq_status gpuq_launch_grid(gpuq_launch *launch, uint32_t x, uint32_t y, uint32_t z)
{
    return check_launch(launch) ?: set_dimensions(launch->head.grid, x, y, z);
}

gpuq_status gpuq_launch_block(gpuq_launch *launch, uint32_t x, uint32_t y, uint32_t z)
{
    return check_launch(launch) ?: set_dimensions(launch->head.block, x, y, z);
}

gpuq_status gpuq_launch_cluster(gpuq_launch *launch, uint32_t x, uint32_t y, uint32_t z)
{
    return check_launch(launch) ?: set_dimensions(launch->head.cluster, x, y, z);
}

gpuq_status gpuq_launch_shared(gpuq_launch *launch, uint32_t size_bytes)
{
    if (check_launch(launch))
        return GPUQ_INVALID;
    launch->head.shared_bytes = size_bytes;
    return GPUQ_OK;
}

gpuq_status gpuq_launch_cooperative(gpuq_launch *launch, bool enabled)
{
    if (check_launch(launch))
        return GPUQ_INVALID;
    launch->head.flags = enabled ? STEP_COOPERATIVE : 0;
    return GPUQ_OK;
}

/* ---- Arguments ------------------------------------------------------------------------------ */

/* Drops the patches that begin in this part of an argument. */
static void drop_patches(gpuq_launch *launch, unsigned index, size_t start, size_t end)
{
    uint32_t kept = 0;

    for (uint32_t i = 0; i < launch->patches.count; i++) {
        const Patch *patch = &launch->patches.items[i];

        if (patch->argument != index || patch->relocation.at < start || patch->relocation.at >= end)
            launch->patches.items[kept++] = *patch;
    }
    launch->patches.count = kept;
}

gpuq_status gpuq_arg_bytes(gpuq_launch *launch, unsigned index, const void *bytes,
                           size_t size_bytes)
{
    if (check_launch(launch))
        return GPUQ_INVALID;
    if (index >= RECORD_MAX_ARGUMENTS || size_bytes > RECORD_MAX_ARGUMENT_BYTES)
        return job_refuse(
            launch->job, GPUQ_TOO_LARGE,
            "argument %u has %zu bytes; a launch may have %d arguments of %d bytes in all", index,
            size_bytes, RECORD_MAX_ARGUMENTS, RECORD_MAX_ARGUMENT_BYTES);
    if (!bytes || size_bytes == 0)
        return job_refuse(launch->job, GPUQ_INVALID, "argument %u has no bytes", index);

    char *heap = NULL;
    if (!array_reserve(&launch->arguments, index + 1) ||
        (size_bytes > ARGUMENT_INLINE_BYTES && !(heap = malloc(size_bytes))))
        return job_remember(launch->job, error_no_memory());

    Argument *argument = &launch->arguments.items[index];
    if (argument->size_bytes > 0)
        drop_patches(launch, index, 0, SIZE_MAX);
    argument_clear(argument);
    argument->size_bytes = size_bytes;
    argument->type = argument->pointee = 0;
    argument->heap = heap;
    memcpy(heap ?: argument->bytes, bytes, size_bytes);
    if (index >= launch->arguments.count)
        launch->arguments.count = index + 1;
    return GPUQ_OK;
}

gpuq_status gpuq_arg_scalar(gpuq_launch *launch, unsigned index, gpuq_type type, const void *value)
{
    if (launch && !gpuq_type_size(type))
        return job_refuse(launch->job, GPUQ_INVALID, "%d is not a type", (int)type);

    gpuq_status status = gpuq_arg_bytes(launch, index, value, gpuq_type_size(type));
    if (launch && status == GPUQ_OK)
        launch->arguments.items[index].type = type;
    return status;
}

gpuq_status gpuq_arg_i32(gpuq_launch *launch, unsigned index, int32_t value)
{
    return gpuq_arg_scalar(launch, index, GPUQ_I32, &value);
}

gpuq_status gpuq_arg_u32(gpuq_launch *launch, unsigned index, uint32_t value)
{
    return gpuq_arg_scalar(launch, index, GPUQ_U32, &value);
}

gpuq_status gpuq_arg_i64(gpuq_launch *launch, unsigned index, int64_t value)
{
    return gpuq_arg_scalar(launch, index, GPUQ_I64, &value);
}

gpuq_status gpuq_arg_u64(gpuq_launch *launch, unsigned index, uint64_t value)
{
    return gpuq_arg_scalar(launch, index, GPUQ_U64, &value);
}

gpuq_status gpuq_arg_f32(gpuq_launch *launch, unsigned index, float value)
{
    return gpuq_arg_scalar(launch, index, GPUQ_F32, &value);
}

gpuq_status gpuq_arg_f64(gpuq_launch *launch, unsigned index, double value)
{
    return gpuq_arg_scalar(launch, index, GPUQ_F64, &value);
}

gpuq_status gpuq_arg_null(gpuq_launch *launch, unsigned index)
{
    return gpuq_arg_u64(launch, index, 0);
}

gpuq_status gpuq_arg_buffer(gpuq_launch *launch, unsigned index, gpuq_buffer *buffer, size_t offset)
{
    return gpuq_arg_null(launch, index)
               ?: add_patch(launch, index, 0, RELOCATE_ADDRESS, buffer, offset);
}

gpuq_status gpuq_arg_patch(gpuq_launch *launch, unsigned index, size_t at, gpuq_buffer *buffer,
                           size_t offset)
{
    if (check_launch(launch))
        return GPUQ_INVALID;

    uint32_t size_bytes =
        index < launch->arguments.count ? launch->arguments.items[index].size_bytes : 0;
    if (!range_fits(at, sizeof(uint64_t), size_bytes))
        return job_refuse(launch->job, GPUQ_INVALID,
                          "an address at byte %zu does not fit in argument %u, which has %u bytes",
                          at, index, size_bytes);
    drop_patches(launch, index, at, at + 1);
    return add_patch(launch, index, at, RELOCATE_ADDRESS, buffer, offset);
}

gpuq_status gpuq_arg_tensor_map(gpuq_launch *launch, unsigned index, gpuq_buffer *buffer,
                                size_t offset, unsigned data_type, unsigned rank,
                                const uint64_t *dims, const uint64_t *strides_bytes,
                                const uint32_t *box, const uint32_t *element_strides,
                                unsigned interleave, unsigned swizzle, unsigned l2_promotion,
                                unsigned oob_fill)
{
    TensorMapSpec spec = {.data_type = data_type,
                          .rank = rank,
                          .interleave = interleave,
                          .swizzle = swizzle,
                          .l2_promotion = l2_promotion,
                          .oob_fill = oob_fill};

    if (check_launch(launch))
        return GPUQ_INVALID;
    if (rank < 1 || rank > TENSOR_MAP_MAX_RANK || !dims || !box || (rank > 1 && !strides_bytes) ||
        (data_type | interleave | swizzle | l2_promotion | oob_fill) > UINT16_MAX)
        return job_refuse(launch->job, GPUQ_INVALID,
                          "a tensor map takes a rank from 1 to %d, its dims, strides and box, and "
                          "values of the driver's enums",
                          TENSOR_MAP_MAX_RANK);
    for (unsigned i = 0; i < rank; i++) {
        spec.dims[i] = dims[i];
        spec.box[i] = box[i];
        spec.element_strides[i] = element_strides ? element_strides[i] : 1;
        if (i > 0)
            spec.strides_bytes[i - 1] = strides_bytes[i - 1];
    }
    return gpuq_arg_bytes(launch, index, &spec, sizeof spec)
               ?: add_patch(launch, index, 0, RELOCATE_TENSOR_MAP, buffer, offset);
}
