/* What the matrix multiplication kernels share with their launch plan. */
#ifndef KERNELS_MATMUL_ARGS_H
#define KERNELS_MATMUL_ARGS_H

#include "kernels/view.h"

/* c (m x n) = alpha a b' + beta c. Both factors have k columns, so one loader serves either. The
 * grid is one-dimensional, and unless said otherwise has a block for each tile of each matrix. */
typedef struct MatmulArgs {
    View a, b, c;
    double alpha, beta;
    int32_t m, n, k;
} MatmulArgs;

/* For the kernels in matmul_sm90.cu, whose blocks each make several tiles. */
typedef struct RingArgs {
    MatmulArgs product;
    uint32_t tiles;
} RingArgs;

/* Copies matrices from any layout to any other. */
typedef struct RepackArgs {
    View from, to;
    int64_t batch, rows, columns;
} RepackArgs;

/* The shape of each family of kernels: a block of THREADS makes M x N elements of c, with STAGES
 * slices of the factors, each K deep, in shared memory. */
/* clang-format off */
enum { SMALL_M = 32, SMALL_N = 32, SMALL_K = 16, SMALL_STAGES = 3, SMALL_THREADS = 64 };
enum { MEDIUM_M = 64, MEDIUM_N = 64, MEDIUM_K = 8, MEDIUM_STAGES = 4, MEDIUM_THREADS = 128 };
enum { LARGE_M = 128, LARGE_N = 256, LARGE_K = 8, LARGE_STAGES = 4, LARGE_THREADS = 256 };
enum { DMMA_M = 128, DMMA_N = 64, DMMA_K = 16, DMMA_STAGES = 3, DMMA_THREADS = 128 };
enum { WIDE_M = 128, WIDE_N = 128, WIDE_K = 16, WIDE_STAGES = 3, WIDE_THREADS = 256 };
enum { HMMA_M = 128, HMMA_N = 128, HMMA_K = 32, HMMA_STAGES = 4, HMMA_THREADS = 128 };
enum { WGMMA_M = 128, WGMMA_N = 256, WGMMA_K = 64, WGMMA_STAGES = 4, WGMMA_THREADS = 384 };
enum { RING_M = 128, RING_N = 64, RING_K = 16, RING_STAGES = 4, RING_THREADS = 384 };
enum { WIDE_RING_M = 128, WIDE_RING_N = 128, WIDE_RING_K = 16, WIDE_RING_STAGES = 6,
       WIDE_RING_THREADS = 384 };
/* clang-format on */

enum {
    SLICE_PADDING = 4, /* elements after each row of a slice, against bank conflicts */
    HMMA_PADDING = 8,
    LINE_BYTES = 128, /* a tensor map copies boxes of such lines */
    BOX_ROWS = 64,    /* of a factor whose lines run along k */
    C_BOX_ROWS = 16,
    RING_ALIGNMENT = 1024, /* of swizzled shared memory */
    RING_MAX_BLOCKS = 144, /* the most multiprocessors that such a GPU has */
    WGMMA_STAGING_BYTES = 2 * C_BOX_ROWS * LINE_BYTES, /* for each multiplying warp */
    REPACK_THREADS = 256,
    ADD_LAYERS_THREADS = 64,
};

#define SLICES_BYTES(F, element_bytes) \
    (F##_STAGES * F##_K * (F##_M + F##_N + 2 * SLICE_PADDING) * (element_bytes))
#define HMMA_BYTES (HMMA_STAGES * (HMMA_M + HMMA_N) * (HMMA_K + HMMA_PADDING) * 2)
#define RING_BYTES(F) (F##_STAGES * (F##_M + F##_N) * LINE_BYTES + RING_ALIGNMENT)
#define WGMMA_BYTES (RING_BYTES(WGMMA) + WGMMA_M / C_BOX_ROWS * WGMMA_STAGING_BYTES)

#endif
