/* What the eigenvalue kernels share with their launch plan. */
#ifndef KERNELS_EIGH_ARGS_H
#define KERNELS_EIGH_ARGS_H

#include "kernels/view.h"

enum {
    EIGH_WARP_LIMIT = 64, /* the largest matrix that one warp solves in shared memory */
    EIGH_THREADS = 256,
    EIGH_NARROW_THREADS = 64, /* for kernels in which each thread runs a long loop */
    EIGH_BLOCK_ROWS = 8,      /* that one block updates while tridiagonalising */
    EIGH_PANEL = 64,          /* reflectors that are applied together, and the side of a tile */
    EIGH_GRAM_SIDE = 4,       /* of a warp's share of the products of a panel's reflectors */
    EIGH_STRIP = 32,          /* elements of a reflector that one block finishes */
};

/* The caller's arrays. `values` has one row in each matrix, and `vectors.data` may be NULL. */
typedef struct EighArrays {
    View a, values, vectors;
    unsigned long long *not_finite; /* counts such elements of a */
} EighArrays;

typedef struct EighWarpArgs {
    EighArrays arrays;
    unsigned long long *not_converged; /* counts such matrices */
    int32_t n, max_sweeps;
} EighWarpArgs;

#define EIGH_WARP_ELEMENTS(n) ((n) * ((n) | 1) + 4 * (n))

/* A large matrix is worked on in f64, in squares and vectors of scratch memory whose side is n
 * rounded up to whole panels. One matrix's squares lie together, and then its vectors. */
typedef enum EighSquare {
    SQUARE_WORK,       /* the matrix; then each merge's eigenvectors; then scaled reflectors */
    SQUARE_REFLECTORS, /* one in each row */
    SQUARE_BASIS,      /* two: the eigenvectors before and after a merge, in turn */
    SQUARE_COUNT = SQUARE_BASIS + 2,
} EighSquare;

/* Until the matrix is tridiagonal, the rows of the two bases hold a panel. V is there twice so that
 * V' W + W' V is one product. */
enum {
    PANEL_V = 0,
    PANEL_W = PANEL_V + EIGH_PANEL,
    PANEL_V_AGAIN = PANEL_W + EIGH_PANEL,
    PANEL_PARTIALS = PANEL_V_AGAIN + EIGH_PANEL,
};

typedef enum EighVector {
    VECTOR_DIAGONAL, /* and in the end the eigenvalues, in no order */
    VECTOR_OFF_DIAGONAL,
    VECTOR_TAU,
    VECTOR_PRODUCT,                   /* two: the matrix times a reflector, in turn */
    VECTOR_HEAD = VECTOR_PRODUCT + 2, /* of each column of a panel */
    VECTOR_TAIL,                      /* of its latest */
    VECTOR_DOTS,
    VECTOR_POLE,
    VECTOR_WEIGHT,
    VECTOR_SORTED_POLE,
    VECTOR_SORTED_WEIGHT,
    VECTOR_ORIGIN,
    VECTOR_OFFSET,
    VECTOR_COSINE,
    VECTOR_SINE,
    /* These hold integers. */
    VECTOR_STARTED,  /* blocks of each column's launch */
    VECTOR_FINISHED, /* strips of each column */
    VECTOR_SOURCE,
    VECTOR_SORTED_SOURCE,
    VECTOR_ROTATED, /* pairs */
    VECTOR_COUNTS,  /* pairs */
    VECTOR_COUNT,
} EighVector;

/* The grid's z is the matrix. */
typedef struct EighWork {
    double *memory;
    int32_t n, side;
    int32_t step; /* the column to reduce, or the level of merges */
    int32_t top;  /* the first column of the panel, or the first after all panels */
} EighWork;

/* The three kinds of block in the launch for a column of a panel. */
#define EIGH_STRIPS(work) (((work).side - (work).top) / EIGH_STRIP)
#define EIGH_DOTS(work) (1 + 2 * ((work).step - (work).top))
#define EIGH_TILES_ACROSS(work) (((work).side - (work).top) / EIGH_PANEL)
#define EIGH_TILES(work) (EIGH_TILES_ACROSS(work) * (EIGH_TILES_ACROSS(work) + 1) / 2)

#define EIGH_WORK_ELEMENTS(side) ((int64_t)(side) * ((int64_t)(side)*SQUARE_COUNT + VECTOR_COUNT))

typedef struct EighEdgeArgs {
    EighWork work;
    EighArrays arrays;
    unsigned long long *largest; /* the bits of each matrix's largest magnitude; starts as zeros */
} EighEdgeArgs;

/* How many neighbouring threads share one root of a merge at this level. */
#define EIGH_ROOT_LANES(level) ((level) < 4 ? 1 : (level) > 8 ? 32 : 1 << ((level)-3))

#endif
