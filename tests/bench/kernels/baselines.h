/* NVIDIA's libraries, timed with events on copies of host data. Each exits on any error. */
#ifndef TESTS_BENCH_KERNELS_BASELINES_H
#define TESTS_BENCH_KERNELS_BASELINES_H

#include "client/lib/gpuq.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Chooses the GPU with this UUID, and returns its name. */
const char *baseline_open(const char *uuid);

/* Each returns the milliseconds for one of `repeats` calls in a row, after a call to warm up. The
 * arrays are contiguous, square where they are matrices, and `result` gets the library's answer. */
double baseline_sum(const gpuq_array *x, const gpuq_array *result, int repeats);
double baseline_matmul(const gpuq_array *x, const gpuq_array *result, int repeats);
/* With eigenvectors. For a batch, the faster of syevjBatched and XsyevBatched. */
double baseline_eigh(const gpuq_array *x, const gpuq_array *result, int repeats);

#ifdef __cplusplus
}
#endif

#endif
