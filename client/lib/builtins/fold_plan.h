/* The launch plan for kernels built on fold.cuh. The thread that builds the job calls it. */
#pragma once

#include "client/lib/builtins/cut.h"
#include "kernels/fold.h"

/* A kernel, without its type, and the shape that it was compiled for. */
typedef struct FoldKernel {
    const Image *image;
    const char *name;
    uint32_t threads, max_blocks, state_bytes;
} FoldKernel;

#define FOLD_KERNEL(image, name, F) \
    ((FoldKernel){image, name, F##_THREADS, F##_MAX_BLOCKS, F##_STATE_BYTES})

/* Checks that `x`, and `y` unless it is NULL, are contiguous and alike. */
gpuq_status fold_check(const gpuq_array *x, const char *x_name, const gpuq_array *y,
                       const char *y_name);
/* Launches the kernel for x's type. `fold` is the first member of its arguments, which take
 * `args_bytes` in all, and is filled in here. */
gpuq_launch *fold_launch(gpuq_job *job, FoldKernel family, const gpuq_array *x, const gpuq_array *y,
                         Fold *fold, size_t args_bytes);

/* The arrays of a fold, and into how many pieces their columns are cut. */
typedef struct FoldPieces {
    gpuq_array x, y; /* `y` is `x` if there is no other */
    size_t count;
} FoldPieces;

FoldPieces fold_cut(const Cut *cut, const gpuq_array *x, const gpuq_array *y);
/* The index in the whole array of a piece's first element. */
size_t fold_piece_start(const FoldPieces *pieces, size_t index);
