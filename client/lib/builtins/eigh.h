/* The launch plan for eigh.cu and eigh_large.cu. The thread that builds the job calls it. */
#pragma once

#include "client/lib/gpuq.h"

/* Limits that only extreme or large inputs reach, and that tests lower. */
typedef struct EighLimits {
    unsigned sweeps_per_value; /* of QL iteration, before a small matrix is given up */
    size_t work_bytes;         /* a batch of large matrices that needs more is solved in rounds */
    size_t cached_side; /* columns are reduced in panels until no more than this are left; 64 or
                           more */
} EighLimits;

/* gpuq_job_eigh(), with those limits. */
gpuq_status eigh_plan(gpuq_job *job, const gpuq_array *a, const gpuq_array *values,
                      const gpuq_array *vectors, EighLimits limits);
