#include "client/lib/builtins/plan.h"

#include "client/lib/job/embedded.h"
#include "protocol/versions.h"

#include <stdio.h>
#include <stdlib.h>

/* Smaller jobs fit any GPU, and let one's copies overlap another's kernels. */
#define MAX_PART_BYTES ((size_t)512 << 20)

typedef struct ArrayPacker {
    Packer packer;
    gpuq_array array;
} ArrayPacker;

gpuq_status plan_refuse(gpuq_job *job, gpuq_status status)
{
    return job_refuse(job, status, "%s", gpuq_last_error());
}

bool plan_runs_on(const gpuq_job *job, unsigned least_sm, unsigned greatest_sm)
{
    const gpuq_client *client = job_client(job);

    for (size_t i = 0; i < gpuq_device_count(client); i++) {
        unsigned sm = gpuq_device_sm(client, i);

        /* The daemon runs nothing on an older card. */
        if (sm >= OLDEST_SM && (sm < least_sm || sm > greatest_sm))
            return false;
    }
    return !gpuq_is_simulated(client);
}

static gpuq_buffer *bind_host(gpuq_job *job, const gpuq_array *array, Use use)
{
    char *start = (char *)array->place.host + array->place.offset_bytes;
    size_t span_bytes = array_span_bytes(array);

    if (use == USE_READ)
        return gpuq_buffer_in(job, start, span_bytes);
    /* A buffer is written back whole, which would undo others' writes to the gaps. */
    if (span_bytes != array_bytes(array)) {
        job_refuse(
            job, GPUQ_INVALID,
            "a step cannot write a host array with gaps; use a group, or gpuq_buffer_inout()");
        return NULL;
    }
    return use == USE_WRITE ? gpuq_buffer_out(job, start, span_bytes)
                            : gpuq_buffer_inout(job, start, start, span_bytes);
}

gpuq_array plan_bind(gpuq_job *job, const gpuq_array *array, Use use)
{
    gpuq_array bound = *array;

    if (array_count(array) == 0)
        bound.place = (gpuq_place){0};
    else if (array->place.host)
        bound.place = gpuq_in_buffer(bind_host(job, array, use), 0);
    else if (array->place.resident)
        bound.place = gpuq_in_buffer(gpuq_buffer_resident(job, array->place.resident,
                                                          use == USE_READ ? GPUQ_READ : GPUQ_WRITE),
                                     array->place.offset_bytes);
    /* The daemon orders jobs, and keeps copies on other GPUs, by what is declared. */
    else if (use != USE_READ && array->place.buffer && array->place.buffer->resident)
        array->place.buffer->access = ACCESS_WRITE;
    return bound;
}

gpuq_place plan_scratch(gpuq_job *job, size_t size_bytes)
{
    return gpuq_in_buffer(gpuq_buffer_scratch(job, size_bytes), 0);
}

gpuq_launch *plan_launch(gpuq_job *job, const Kernel *kernel, size_t grid_x, size_t grid_y,
                         size_t grid_z, const void *args, size_t args_bytes)
{
    char name[64];

    snprintf(name, sizeof name, "%s%s%s", kernel->name, kernel->type ? "_" : "",
             kernel->type ? gpuq_type_name(kernel->type) : "");
    if (grid_x > INT32_MAX || grid_y > UINT16_MAX || grid_z > UINT16_MAX)
        job_refuse(job, GPUQ_TOO_LARGE, "%s would need a grid of %zu x %zu x %zu blocks", name,
                   grid_x, grid_y, grid_z);
    if (job_error(job) != GPUQ_OK)
        return NULL;

    gpuq_module *module =
        job_embedded_module(job, kernel->image->bytes, *kernel->image->size_bytes);
    gpuq_launch *launch = module ? gpuq_job_launch(job, module, name) : NULL;
    if (launch) {
        gpuq_launch_grid(launch, grid_x, grid_y, grid_z);
        gpuq_launch_block(launch, kernel->threads, 1, 1);
        gpuq_launch_shared(launch, kernel->shared_bytes);
        gpuq_arg_bytes(launch, 0, args, args_bytes);
    }
    return launch;
}

void plan_point(gpuq_launch *launch, size_t at, gpuq_place place)
{
    if (launch && place.buffer)
        gpuq_arg_patch(launch, 0, at, place.buffer, place.offset_bytes);
}

View plan_view(const gpuq_array *array)
{
    return (View){NULL, array->batch > 1 ? array->batch_stride : 0, array->row_stride,
                  array->column_stride};
}

size_t plan_parts(const gpuq_group *group, size_t units, size_t size_bytes, size_t least_bytes)
{
    size_t worthwhile = MIN(group_device_count(group), size_bytes / least_bytes);
    size_t wanted = MAX(worthwhile, divide_up(size_bytes, MAX_PART_BYTES));

    return MAX(1, MIN(units, wanted));
}

static void pack(const Packer *packer, void *staged)
{
    const gpuq_array *array = &((const ArrayPacker *)packer)->array;
    gpuq_array packed = array_packed(array, gpuq_in_host(staged));

    array_copy(&packed, array);
}

static void unpack(const Packer *packer, const void *staged)
{
    const gpuq_array *array = &((const ArrayPacker *)packer)->array;
    gpuq_array packed = array_packed(array, gpuq_in_host(staged));

    array_copy(array, &packed);
}

gpuq_array plan_bind_packed(gpuq_group *group, gpuq_job *job, const gpuq_array *array, Use use)
{
    /* The buffer has the packed size, and the packer alone touches the host's memory. */
    gpuq_array packed = array_packed(array, array->place);
    gpuq_array bound = plan_bind(job, &packed, use);
    ArrayPacker *packer = group_attach(group, sizeof *packer, NULL);
    gpuq_buffer *buffer = bound.place.buffer;

    if (packer && buffer) {
        *packer = (ArrayPacker){{pack, unpack}, *array};
        buffer->source.packer = buffer->destination.packer = &packer->packer;
    }
    return bound;
}

gpuq_array plan_stage(gpuq_group *group, gpuq_job *job, const gpuq_array *array, Use use)
{
    size_t most_span_bytes = (use == USE_READ ? 2 : 1) * array_bytes(array);

    if (!array->place.host || array_span_bytes(array) <= most_span_bytes)
        return *array;
    return plan_bind_packed(group, job, array, use);
}
