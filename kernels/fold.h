/* What the kernels that fold whole arrays into one result share with their launch plans. */
#ifndef KERNELS_FOLD_H
#define KERNELS_FOLD_H

#include <stdint.h>

enum {
    FOLD_LOADS = 4, /* of 16 bytes, in flight in each thread */
};

/* The shape of each family of folds. A sum needs few registers and a small state, so it can have
 * larger blocks and more of them, which read memory more nearly in order. */
/* clang-format off */
enum { FOLD_THREADS = 512, FOLD_MAX_BLOCKS = 1024, FOLD_STATE_BYTES = 24 };
enum { SUM_THREADS = 1024, SUM_MAX_BLOCKS = 4096, SUM_STATE_BYTES = 8 };
/* clang-format on */

#define FOLD_TILE_BYTES(threads) ((threads)*FOLD_LOADS * 16)

typedef struct Fold {
    const void *x, *y;
    uint64_t count;
    uint32_t *arrivals; /* zero at the launch */
    void *states;       /* one for each block */
} Fold;

typedef struct ReduceArgs {
    Fold fold;
    void *result;
    uint32_t result_bytes;
    uint16_t greatest;    /* rather than least */
    uint16_t wants_index; /* rather than the element */
} ReduceArgs;

typedef struct CompareArgs {
    Fold fold;
    double rtol, atol;
    uint64_t *mismatches;
    struct CompareWorst {
        uint64_t index;
        double actual, expected;
    } * worst; /* or NULL */
} CompareArgs;

#endif
