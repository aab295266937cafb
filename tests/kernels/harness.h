/* What the tests of the built-in kernels share: a daemon, and arrays of any type and layout. */
#ifndef TESTS_KERNELS_HARNESS_H
#define TESTS_KERNELS_HARNESS_H

#include <glib.h>

#include "client/lib/gpuq.h"

/* Connected while harness_run() runs, to a daemon with two simulated GPUs or the real ones. */
extern gpuq_client *client;

/* g_test_run(), with that daemon, which gets the flags in $GPUQ_TEST_FLAGS. */
int harness_run(void);
/* Whether the GPU is real, and fast enough for large sizes. */
bool harness_is_fast(void);

#define assert_ok(call) assert_ends(call, GPUQ_OK, "")
/* `text` is part of the error. */
#define assert_ends(call, status, text) harness_assert_ends(call, status, text, G_STRLOC)
void harness_assert_ends(gpuq_status found, gpuq_status wanted, const char *text,
                         const char *where);

typedef enum Layout {
    ROW_MAJOR,
    COLUMN_MAJOR,
    ROW_MAJOR_ALIGNED,    /* with lines padded to a multiple of 8 elements */
    COLUMN_MAJOR_ALIGNED, /* likewise */
    ROW_MAJOR_ODD,        /* with an odd leading dimension */
    SCATTERED,            /* contiguous along no axis */
    LAYOUT_COUNT,
} Layout;

/* In host memory, for host_free(). Every byte is 0xff, which is NaN in each real type. */
gpuq_array host_new(gpuq_type type, size_t batch, size_t rows, size_t columns, Layout layout);
void host_free(gpuq_array *array);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(gpuq_array, host_free)

size_t host_size_bytes(const gpuq_array *array);
long double host_get(const gpuq_array *array, size_t matrix, size_t row, size_t column);
/* f16 and bf16 are cut short, not rounded. */
void host_set(const gpuq_array *array, size_t matrix, size_t row, size_t column, long double value);
/* Reals between -1 and 1; integers over their whole range. */
void host_randomise(const gpuq_array *array);
/* The distance from 1 to the next number. */
double epsilon_of(gpuq_type type);

/* A copy of a host array's memory, gaps and all, `offset_bytes` into a new resident on GPU 0. */
gpuq_array resident_new(const gpuq_array *host, size_t offset_bytes);
void resident_fetch(const gpuq_array *resident, const gpuq_array *host);

#endif
