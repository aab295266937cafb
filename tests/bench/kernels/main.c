/* Times the built-in kernels beside cuBLAS, cuSOLVER and CUB, on the first GPU of a running daemon.
 *
 *   bench-kernels [WORD]     only the rows whose names contain WORD
 *
 * A built-in is repeated as steps of one job on residents, and charged that job's whole time on the
 * GPU. It and its baseline take turns on the same random data, and their answers must agree. */
#include <glib.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/kernels/baselines.h"

enum {
    TURNS = 3
};

typedef enum Operation {
    SUM,
    COMPARE,
    MATMUL,
    EIGH,
} Operation;

typedef struct Row {
    const char *name;
    Operation operation;
    gpuq_type type;
    size_t batch, n;
    int repeats;
    double tolerance; /* of the answers */
} Row;

static const Row ROWS[] = {
    {"sum of 1 GiB", SUM, GPUQ_F32, 1, 1 << 28, 100, 0.1},
    {"compare 2 x 512 MiB", COMPARE, GPUQ_F32, 1, 1 << 28, 100, 0},
    {"matmul 4096", MATMUL, GPUQ_F32, 1, 4096, 10, 1e-3},
    {"matmul 4096", MATMUL, GPUQ_F64, 1, 4096, 10, 1e-11},
    {"matmul 4096", MATMUL, GPUQ_BF16, 1, 4096, 50, 1},
    {"matmul 1024", MATMUL, GPUQ_F32, 1, 1024, 100, 1e-3},
    {"matmul 1024", MATMUL, GPUQ_F64, 1, 1024, 100, 1e-11},
    {"matmul 1024", MATMUL, GPUQ_BF16, 1, 1024, 100, 1},
    {"matmul 10,000 of 32", MATMUL, GPUQ_F32, 10000, 32, 100, 1e-5},
    {"eigh 10,000 of 32", EIGH, GPUQ_F32, 10000, 32, 3, 1e-4},
    {"eigh 10,000 of 32", EIGH, GPUQ_F64, 10000, 32, 3, 1e-12},
    {"eigh 1,000 of 64", EIGH, GPUQ_F32, 1000, 64, 3, 2e-4},
    {"eigh 1,000 of 64", EIGH, GPUQ_F64, 1000, 64, 3, 1e-12},
    {"eigh 1024", EIGH, GPUQ_F32, 1, 1024, 2, 5e-3},
    {"eigh 1024", EIGH, GPUQ_F64, 1, 1024, 2, 1e-11},
    {"eigh 4096", EIGH, GPUQ_F64, 1, 4096, 1, 1e-10},
};

static gpuq_client *client;

static void must(gpuq_status status)
{
    if (status != GPUQ_OK) {
        fprintf(stderr, "%s: %s\n", gpuq_status_name(status), gpuq_last_error());
        exit(1);
    }
}

static size_t count_of(const gpuq_array *x)
{
    return x->batch * x->rows * x->columns;
}

static gpuq_array host_new(gpuq_type type, size_t batch, size_t rows, size_t columns)
{
    return gpuq_matrices(gpuq_in_host(g_malloc0_n(batch * rows * columns, gpuq_type_size(type))),
                         type, batch, rows, columns);
}

static void randomise(const gpuq_array *x)
{
    unsigned short state[3] = {1, 2, 3};

    for (size_t i = 0; i < count_of(x); i++) {
        double value = 2 * erand48(state) - 1;
        union {
            float value;
            uint32_t bits;
        } single = {value};
        if (x->type == GPUQ_F64)
            ((double *)x->place.host)[i] = value;
        else if (x->type == GPUQ_F32)
            ((float *)x->place.host)[i] = single.value;
        else
            ((uint16_t *)x->place.host)[i] = single.bits >> 16;
    }
}

static gpuq_array resident_copy(const gpuq_array *host)
{
    size_t size_bytes = count_of(host) * gpuq_type_size(host->type);
    gpuq_array array = *host;
    gpuq_resident *resident;

    must(gpuq_resident_new_on(client, "0", size_bytes, &resident));
    must(gpuq_resident_upload(resident, 0, host->place.host, size_bytes));
    array.place = gpuq_in_resident(resident, 0);
    return array;
}

/* `other` starts as a second copy of `x`. */
static gpuq_status add_step(gpuq_job *job, Operation operation, gpuq_array x, gpuq_array other,
                            gpuq_array result)
{
    switch (operation) {
    case SUM:
        return gpuq_job_reduce(job, GPUQ_SUM, &x, NULL, &result);
    case COMPARE:
        x.columns = other.columns = x.columns / 2;
        return gpuq_job_compare(job, &x, &other, 1e-6, 0, NULL);
    case MATMUL:
        return gpuq_job_matmul(job, 1, &x, &other, 0, &result);
    default:
        return gpuq_job_eigh(job, &x, &result, &other);
    }
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double times[TURNS])
{
    qsort(times, TURNS, sizeof *times, ascending);
    return times[TURNS / 2];
}

static void measure(const Row *row)
{
    static double (*const BASELINES[])(const gpuq_array *, const gpuq_array *,
                                       int) = {[SUM] = baseline_sum,
                                               [COMPARE] = baseline_sum,
                                               [MATMUL] = baseline_matmul,
                                               [EIGH] = baseline_eigh};
    bool is_fold = row->operation == SUM || row->operation == COMPARE;
    gpuq_array input = host_new(row->type, row->batch, is_fold ? 1 : row->n, row->n);
    gpuq_array answer = host_new(row->type, row->batch, row->operation == MATMUL ? row->n : 1,
                                 is_fold ? 1 : row->n);

    randomise(&input);
    gpuq_array x = resident_copy(&input), other = resident_copy(&input),
               result = resident_copy(&answer);
    gpuq_job *job = gpuq_job_new(client);
    for (int i = 0; i < row->repeats; i++)
        must(add_step(job, row->operation, x, other, result));

    double ours_ms[TURNS], theirs_ms[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        theirs_ms[turn] = BASELINES[row->operation](&input, &answer, row->repeats);
        must(gpuq_run(job)); /* to warm up */
        must(gpuq_run(job));
        ours_ms[turn] = gpuq_job_time_ns(job, GPUQ_STAGE_RUN) / 1e6 / row->repeats;
    }
    if (row->operation != COMPARE)
        must(gpuq_compare(client, &result, &answer, 0, row->tolerance, NULL));
    printf("| %-20s | %-4s | %9.4f | %9.4f | %5.2f |\n", row->name, gpuq_type_name(row->type),
           median(ours_ms), median(theirs_ms), median(theirs_ms) / median(ours_ms));
    fflush(stdout);

    gpuq_job_free(job);
    gpuq_resident_free(x.place.resident);
    gpuq_resident_free(other.place.resident);
    gpuq_resident_free(result.place.resident);
    g_free(input.place.host);
    g_free(answer.place.host);
}

int main(int argc, char **argv)
{
    must(gpuq_connect(NULL, &client));
    if (gpuq_is_simulated(client)) {
        fprintf(stderr, "this benchmark needs a daemon with a real GPU\n");
        return 1;
    }
    printf("%s\n", baseline_open(gpuq_device_uuid(client, 0)));
    printf("| %-20s | Type | gpuq (ms) | Base (ms) | Speed |\n", "Work");
    for (size_t i = 0; i < G_N_ELEMENTS(ROWS); i++)
        if (argc < 2 || strstr(ROWS[i].name, argv[1]))
            measure(&ROWS[i]);
    must(gpuq_close(client));
    return 0;
}
