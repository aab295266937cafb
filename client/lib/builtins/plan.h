/* What a built-in uses to turn arrays and shapes into a job's buffers and launches. The thread that
 * builds the job calls it.
 *
 * Like the public calls that build a job, these remember their first error in the job and carry on
 * harmlessly, so a plan ends with `return job_error(job)` and checks nothing before. */
#pragma once

#include <sys/param.h>

#include "client/lib/builtins/array.h"
#include "client/lib/error.h"
#include "client/lib/job/group.h"
#include "client/lib/job/job.h"
#include "kernels/view.h"

typedef struct Image {
    const char *bytes;
    const size_t *size_bytes;
} Image;

/* Defines NAME, the Image that the build made of NAME.cu. */
#define PLAN_IMAGE(name)                       \
    extern const char kernels_##name[];        \
    extern const size_t kernels_##name##_size; \
    static const Image name = {kernels_##name, &kernels_##name##_size}

typedef struct Kernel {
    const Image *image;
    const char *name;
    gpuq_type type; /* if not 0, "_f32" or the like completes the name */
    uint32_t threads, shared_bytes;
} Kernel;

typedef enum Use {
    USE_READ,
    USE_WRITE, /* every element */
    USE_UPDATE,
} Use;

static inline size_t divide_up(size_t count, size_t unit)
{
    return (count + unit - 1) / unit;
}

/* Remembers the error that a check has just set. */
gpuq_status plan_refuse(gpuq_job *job, gpuq_status status);
/* Whether every GPU that the job could land on is a real one in this range of capabilities. */
bool plan_runs_on(const gpuq_job *job, unsigned least_sm, unsigned greatest_sm);

/* The array as it lies in one of the job's buffers, which is added if need be. An empty array is
 * in no place at all. */
gpuq_array plan_bind(gpuq_job *job, const gpuq_array *array, Use use);
/* Zeros. */
gpuq_place plan_scratch(gpuq_job *job, size_t size_bytes);

/* Launches a kernel whose first parameter is the struct `args`. */
gpuq_launch *plan_launch(gpuq_job *job, const Kernel *kernel, size_t grid_x, size_t grid_y,
                         size_t grid_z, const void *args, size_t args_bytes);
/* Makes the pointer, or View, `at` bytes into that struct point to a bound place, if it is one. */
void plan_point(gpuq_launch *launch, size_t at, gpuq_place place);
/* The strides, for plan_point() to complete. */
View plan_view(const gpuq_array *array);

/* Into how many jobs to cut work on host arrays, if it has `units` that cannot be cut and moves
 * `size_bytes`, and a job is not worth making for less than `least_bytes`. */
size_t plan_parts(const gpuq_group *group, size_t units, size_t size_bytes, size_t least_bytes);
/* As plan_bind(), for a job of the group and a host array, of which only the elements travel. */
gpuq_array plan_bind_packed(gpuq_group *group, gpuq_job *job, const gpuq_array *array, Use use);
/* That, if `array` is host memory with gaps that should not travel; or else `array` as it is. */
gpuq_array plan_stage(gpuq_group *group, gpuq_job *job, const gpuq_array *array, Use use);

enum {
    PLAN_LEAST_BATCH_BYTES = 16 << 10
};
