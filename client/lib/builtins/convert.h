/* The launch plan for convert.cu. The thread that builds the job calls it. */
#pragma once

#include "client/lib/gpuq.h"

/* Copies between bound arrays of one shape. One has 16-bit reals, and the other has the same type
 * or f32. */
void convert_launch(gpuq_job *job, const gpuq_array *to, const gpuq_array *from);
