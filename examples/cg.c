/* Solves Poisson's equation on a square grid by conjugate gradient.
 *
 * The vectors and the dot products stay on the GPU, in residents. An iteration is one job, and jobs
 * that write the same resident run in order, so several are queued at once and the GPU never waits
 * for this process. Only the residual's norm comes back, to say when to stop.
 *
 * Usage: example_cg [cg.ptx [SIDE]] */
#include <gpuq.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BLOCK = 256,
    IN_FLIGHT = 8,
    MAX_SIDE = 8192,
    MAX_ITERATIONS = 100000
};
static const double TOLERANCE = 1e-11;

/* Four vectors, and two dot products for each iteration. */
enum {
    X,
    R,
    P,
    Q,
    RR,
    PQ,
    RESIDENTS
};

typedef struct {
    gpuq_client *client;
    gpuq_module *module;
    gpuq_resident *residents[RESIDENTS];
    int side;
    size_t length;
} Solver;

static void require(gpuq_status status)
{
    if (status != GPUQ_OK) {
        fprintf(stderr, "%s: %s\n", gpuq_status_name(status), gpuq_last_error());
        exit(1);
    }
}

static void solver_init(Solver *solver, const char *module_path, int side)
{
    gpuq_resident **residents = solver->residents;

    solver->side = side;
    solver->length = (size_t)side * side;
    require(gpuq_connect(NULL, &solver->client));
    require(gpuq_module_open(solver->client, module_path, &solver->module));
    require(gpuq_resident_new(solver->client, solver->length * sizeof(double), &residents[X]));
    for (int i = R; i < RESIDENTS; i++) {
        size_t count = i < RR ? solver->length : MAX_ITERATIONS + 1;

        require(gpuq_resident_new_beside(residents[X], count * sizeof(double), &residents[i]));
    }
}

static void solver_clear(Solver *solver)
{
    for (int i = 0; i < RESIDENTS; i++)
        gpuq_resident_free(solver->residents[i]);
    gpuq_module_free(solver->module);
    gpuq_close(solver->client);
}

/* Queues iteration `k`, which leaves its r.r in `*rr`. */
static void submit_iteration(const Solver *solver, gpuq_job *job, int k, double *rr)
{
    static const struct {
        const char *name;
        unsigned count;
        int residents[6];
    } KERNELS[] = {
        {"multiply", 3, {P, Q, PQ}},
        {"step", 6, {P, Q, X, R, PQ, RR}},
        {"turn", 3, {R, P, RR}},
    };
    gpuq_buffer *buffers[RESIDENTS];

    gpuq_job_reset(job);
    for (int i = 0; i < RESIDENTS; i++)
        buffers[i] = gpuq_buffer_resident(job, solver->residents[i], GPUQ_WRITE);
    for (size_t i = 0; i < sizeof KERNELS / sizeof *KERNELS; i++) {
        gpuq_launch *launch = gpuq_job_launch(job, solver->module, KERNELS[i].name);

        gpuq_launch_grid(launch, (solver->length + BLOCK - 1) / BLOCK, 1, 1);
        gpuq_launch_block(launch, BLOCK, 1, 1);
        gpuq_arg_i32(launch, 0, solver->side);
        for (unsigned j = 0; j < KERNELS[i].count; j++) {
            int which = KERNELS[i].residents[j];

            gpuq_arg_buffer(launch, 1 + j, buffers[which], which < RR ? 0 : k * sizeof(double));
        }
    }
    gpuq_buffer_download(buffers[RR], (k + 1) * sizeof(double), rr, sizeof *rr);
    require(gpuq_submit(job, NULL, NULL));
}

/* Solves Ax = b, starting from zero, and returns the number of iterations. */
static int solve(const Solver *solver, const double *b, double *x)
{
    size_t size_bytes = solver->length * sizeof(double);
    gpuq_job *jobs[IN_FLIGHT];
    double bb = 0, rr[IN_FLIGHT];
    int k = 0;

    for (size_t i = 0; i < solver->length; i++)
        bb += b[i] * b[i];
    require(gpuq_resident_upload(solver->residents[R], 0, b, size_bytes));
    require(gpuq_resident_upload(solver->residents[RR], 0, &bb, sizeof bb));
    require(gpuq_resident_copy(solver->residents[P], 0, solver->residents[R], 0, size_bytes));

    for (int i = 0; i < IN_FLIGHT; i++)
        jobs[i] = gpuq_job_new(solver->client);
    for (; k < MAX_ITERATIONS; k++) {
        int slot = k % IN_FLIGHT;

        if (k >= IN_FLIGHT) {
            require(gpuq_wait(jobs[slot], -1));
            if (rr[slot] <= TOLERANCE * TOLERANCE * bb)
                break;
        }
        submit_iteration(solver, jobs[slot], k, &rr[slot]);
    }
    for (int i = 0; i < IN_FLIGHT; i++) {
        require(gpuq_wait(jobs[i], -1));
        gpuq_job_free(jobs[i]);
    }
    require(gpuq_resident_download(solver->residents[X], 0, x, size_bytes));
    return k;
}

/* The solution that the right-hand side is made from; zero outside the grid. */
static double known(int side, int row, int column)
{
    bool inside = row >= 0 && row < side && column >= 0 && column < side;

    return inside ? sin(0.7 * row + 0.01 * column * column) : 0;
}

int main(int argc, char **argv)
{
    long side = argc > 2 ? strtol(argv[2], NULL, 10) : 24;
    double worst = 0;
    Solver solver;

    if (side < 1 || side > MAX_SIDE) {
        fprintf(stderr, "SIDE is from 1 to %d\n", MAX_SIDE);
        return 2;
    }

    double *b = calloc(2 * side * side, sizeof(double));
    if (!b) {
        perror("calloc");
        return 1;
    }
    for (int i = 0; i < side; i++)
        for (int j = 0; j < side; j++)
            b[i * side + j] = 4 * known(side, i, j) - known(side, i - 1, j) -
                              known(side, i + 1, j) - known(side, i, j - 1) - known(side, i, j + 1);

    double *x = b + side * side;
    solver_init(&solver, argc > 1 ? argv[1] : "cg.ptx", side);
    int iterations = solve(&solver, b, x);
    solver_clear(&solver);

    for (int i = 0; i < side * side; i++) {
        double error = fabs(x[i] - known(side, i / side, i % side));

        if (error > worst || isnan(error))
            worst = error;
    }
    free(b);
    printf("%ld unknowns in %d iterations; largest error %.1e\n", side * side, iterations, worst);
    return worst < 1e-6 ? 0 : 1;
}
