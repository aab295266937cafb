#include "client/lib/builtins/eigh.h"

#include "client/lib/builtins/cut.h"
#include "kernels/eigh_args.h"
#include "kernels/matmul_args.h"

PLAN_IMAGE(eigh);
PLAN_IMAGE(eigh_large);

enum {
    MAX_SIDE = 16384
}; /* each column takes one of a job's steps */

static const EighLimits DEFAULT_LIMITS = {
    .sweeps_per_value = 30, .work_bytes = (size_t)1 << 30, .cached_side = 1024};

/* `values` is a batch of single rows, and `vectors` is empty if they are not wanted. */
typedef struct Problem {
    gpuq_array a, values, vectors;
} Problem;

/* Large matrices that are solved together. */
typedef struct Round {
    gpuq_job *job;
    Problem problem;
    gpuq_place memory, largest, not_finite;
    EighWork work;
} Round;

/* Eigenvalues may be given as the rows of one matrix, or as a batch of single rows. */
static gpuq_array as_batch_of_rows(gpuq_array values)
{
    if (values.batch == 1) {
        values.batch = values.rows;
        values.batch_stride = values.row_stride;
        values.rows = 1;
    }
    return values;
}

static Problem problem_of(const gpuq_array *a, const gpuq_array *values, const gpuq_array *vectors)
{
    return (Problem){*a, as_batch_of_rows(*values),
                     vectors ? *vectors : gpuq_matrices((gpuq_place){0}, a->type, a->batch, 0, 0)};
}

static Problem take_part(const Problem *whole, size_t index, size_t parts)
{
    return (Problem){array_batch_part(whole->a, index, parts),
                     array_batch_part(whole->values, index, parts),
                     array_batch_part(whole->vectors, index, parts)};
}

static gpuq_status check_vectors(const gpuq_array *a, const gpuq_array *values,
                                 const gpuq_array *vectors)
{
    gpuq_status status;

    if ((status = array_check_output(vectors, "vectors")) ||
        (status = array_check_same_type(a, "a", vectors, "vectors")))
        return status;
    if (vectors->batch != a->batch || vectors->rows != a->rows || vectors->columns != a->rows)
        return error_set(
            GPUQ_INVALID, "the shapes differ: a is %zu of %zux%zu, but vectors is %zu of %zux%zu",
            a->batch, a->rows, a->rows, vectors->batch, vectors->rows, vectors->columns);
    if (!array_is_same(a, vectors) && (status = array_check_apart(vectors, "vectors", a, "a")))
        return status;
    return array_check_apart(vectors, "vectors", values, "values");
}

static gpuq_status check(const gpuq_array *a, const gpuq_array *values, const gpuq_array *vectors)
{
    gpuq_status status = array_check(a, "a");

    if (status != GPUQ_OK)
        return status;
    if (a->type != GPUQ_F32 && a->type != GPUQ_F64)
        return error_set(GPUQ_INVALID, "eigh takes f32 or f64, but a is %s",
                         gpuq_type_name(a->type));
    if (a->rows != a->columns)
        return error_set(GPUQ_INVALID, "a must be square, but is %zux%zu", a->rows, a->columns);
    if (a->rows > MAX_SIDE)
        return error_set(GPUQ_TOO_LARGE, "a is %zux%zu, past the limit of %d on a side", a->rows,
                         a->rows, MAX_SIDE);
    if ((status = array_check_output(values, "values")) ||
        (status = array_check_same_type(a, "a", values, "values")))
        return status;

    gpuq_array rows = as_batch_of_rows(*values);
    if (rows.batch != a->batch || rows.rows != 1 || rows.columns != a->rows)
        return error_set(GPUQ_INVALID,
                         "the shapes do not match: values must be %zux%zu, but is %zu of %zux%zu",
                         a->batch, a->rows, values->batch, values->rows, values->columns);
    if ((status = array_check_apart(values, "values", a, "a")) || !vectors)
        return status;
    return check_vectors(a, values, vectors);
}

static EighArrays views_of(const Problem *problem)
{
    return (EighArrays){.a = plan_view(&problem->a),
                        .values = plan_view(&problem->values),
                        .vectors = plan_view(&problem->vectors)};
}

static void point_arrays(gpuq_launch *launch, size_t at, const Problem *problem,
                         gpuq_place not_finite)
{
    plan_point(launch, at + offsetof(EighArrays, a), problem->a.place);
    plan_point(launch, at + offsetof(EighArrays, values), problem->values.place);
    plan_point(launch, at + offsetof(EighArrays, vectors), problem->vectors.place);
    plan_point(launch, at + offsetof(EighArrays, not_finite), not_finite);
}

static void plan_small(gpuq_job *job, const Problem *problem, gpuq_place not_finite,
                       unsigned sweeps_per_value)
{
    const gpuq_array *a = &problem->a;
    gpuq_buffer *not_converged =
        gpuq_buffer_verdict(job, GPUQ_CHECK_FAILED, "matrices whose eigenvalues did not converge");
    Kernel kernel = {&eigh, "solve", a->type, 32,
                     EIGH_WARP_ELEMENTS(a->rows) * gpuq_type_size(a->type)};
    EighWarpArgs args = {views_of(problem), NULL, a->rows, sweeps_per_value * a->rows};
    gpuq_launch *launch = plan_launch(job, &kernel, a->batch, 1, 1, &args, sizeof args);

    point_arrays(launch, offsetof(EighWarpArgs, arrays), problem, not_finite);
    plan_point(launch, offsetof(EighWarpArgs, not_converged), gpuq_in_buffer(not_converged, 0));
}

/* Launches a kernel that touches the caller's arrays, with a block for each of `rows`. */
static void launch_edge(const Round *round, const char *name, size_t rows)
{
    const gpuq_array *a = &round->problem.a;
    Kernel kernel = {&eigh_large, name, a->type, EIGH_NARROW_THREADS, 0};
    EighEdgeArgs args = {round->work, views_of(&round->problem), NULL};
    gpuq_launch *launch = plan_launch(round->job, &kernel, rows, 1, a->batch, &args, sizeof args);

    plan_point(launch, offsetof(EighEdgeArgs, work.memory), round->memory);
    plan_point(launch, offsetof(EighEdgeArgs, largest), round->largest);
    point_arrays(launch, offsetof(EighEdgeArgs, arrays), &round->problem, round->not_finite);
}

static void launch_grid(const Round *round, const Kernel *kernel, size_t grid_x, size_t grid_y)
{
    gpuq_launch *launch = plan_launch(round->job, kernel, grid_x, grid_y, round->problem.a.batch,
                                      &round->work, sizeof round->work);

    plan_point(launch, offsetof(EighWork, memory), round->memory);
}

static void launch_threads(const Round *round, const char *name, size_t threads)
{
    Kernel kernel = {&eigh_large, name, 0, EIGH_NARROW_THREADS, 0};

    launch_grid(round, &kernel, divide_up(threads, kernel.threads), 1);
}

static gpuq_array block_of(const Round *round, int square, size_t top, size_t left, size_t rows,
                           size_t columns)
{
    size_t side = round->work.side;
    gpuq_place place = gpuq_in_buffer(round->memory.buffer,
                                      ((square * side + top) * side + left) * sizeof(double));

    return (gpuq_array){
        place, GPUQ_F64, round->problem.a.batch, rows, columns, EIGH_WORK_ELEMENTS(side), side, 1};
}

static void reduce_panel(Round *round)
{
    const Kernel reduce = {&eigh_large, "reduce_in_panel", 0, EIGH_THREADS, 0};
    const Kernel close = {&eigh_large, "close_panel", 0, EIGH_THREADS, 0};
    EighWork *work = &round->work;
    int end = work->top + EIGH_PANEL;
    size_t left = work->n - end, depth = PANEL_V_AGAIN - PANEL_V;
    gpuq_array vw = gpuq_transposed(block_of(round, SQUARE_BASIS, PANEL_V, end, depth, left));
    gpuq_array wv = block_of(round, SQUARE_BASIS, PANEL_W, end, depth, left);
    gpuq_array rest = block_of(round, SQUARE_WORK, end, end, left, left);

    for (work->step = work->top; work->step < end; work->step++)
        launch_grid(round, &reduce, EIGH_STRIPS(*work) + EIGH_DOTS(*work) + EIGH_TILES(*work), 1);
    launch_grid(round, &close, EIGH_STRIPS(*work), 1);
    gpuq_job_matmul(round->job, -1, &vw, &wv, 1, &rest);
}

static void tridiagonalise(Round *round, size_t cached_side)
{
    const Kernel mirror = {&eigh_large, "mirror", 0, EIGH_THREADS, 0};
    const Kernel reduce = {&eigh_large, "reduce_column", 0, EIGH_THREADS, 0};
    EighWork *work = &round->work;

    for (work->top = 0; work->top + cached_side < (size_t)work->n; work->top += EIGH_PANEL)
        reduce_panel(round);
    if (work->top > 0)
        launch_grid(round, &mirror, work->n - work->top, 1);
    for (work->step = work->top; work->step < work->n; work->step++)
        launch_grid(round, &reduce, MAX(1, divide_up(work->n - 1 - work->step, EIGH_BLOCK_ROWS)),
                    1);
}

/* Leaves `step` at the number of levels, which tells the basis that holds the eigenvectors. */
static void divide_and_conquer(Round *round)
{
    const Kernel multiply = {&eigh_large, "change_basis", 0, SMALL_THREADS, SLICES_BYTES(SMALL, 8)};
    EighWork *work = &round->work;
    size_t n = work->n;

    launch_threads(round, "tear", n);
    for (work->step = 0; 1 << work->step < work->n; work->step++) {
        size_t half = (size_t)1 << work->step, lanes = EIGH_ROOT_LANES(work->step);
        launch_threads(round, "sort_poles", n);
        launch_threads(round, "deflate", divide_up(n, 2 * half));
        launch_threads(round, "find_roots", n * lanes);
        launch_threads(round, "refit_weights", n * lanes);
        launch_threads(round, "form_vectors", n * lanes);
        launch_grid(round, &multiply,
                    divide_up(half, SMALL_M) * divide_up(MIN(2 * half, n), SMALL_N),
                    divide_up(n, half));
    }
}

/* X -= V' (T V) X, for each panel V of reflectors from the last to the first. */
static void apply_reflectors(const Round *round)
{
    const Kernel grams = {&eigh_large, "form_grams", 0, EIGH_THREADS, 0};
    const Kernel scale = {&eigh_large, "scale_panels", 0, EIGH_NARROW_THREADS, 0};
    size_t n = round->work.n, panels = divide_up(n - 1, EIGH_PANEL);
    size_t gram_side = EIGH_PANEL / EIGH_GRAM_SIDE; /* in warps */
    int basis = SQUARE_BASIS + round->work.step % 2,
        spare = SQUARE_BASIS + (round->work.step + 1) % 2;

    launch_grid(round, &grams, gram_side * gram_side * 32 / grams.threads, panels);
    launch_grid(round, &scale, round->work.side / scale.threads, panels);
    while (panels-- > 0) {
        size_t top = panels * EIGH_PANEL;
        gpuq_array v_transposed =
            gpuq_transposed(block_of(round, SQUARE_REFLECTORS, top, top, EIGH_PANEL, n - top));
        gpuq_array scaled = block_of(round, SQUARE_WORK, top, top, EIGH_PANEL, n - top);
        gpuq_array x = block_of(round, basis, top, 0, n - top, n);
        gpuq_array y = block_of(round, spare, 0, 0, EIGH_PANEL, n);
        gpuq_job_matmul(round->job, 1, &scaled, &x, 0, &y);
        gpuq_job_matmul(round->job, -1, &v_transposed, &y, 1, &x);
    }
}

/* The scratch memory for one large matrix. */
static size_t work_bytes_for(size_t n)
{
    return EIGH_WORK_ELEMENTS(roundup(n, EIGH_PANEL)) * sizeof(double);
}

static void plan_large(gpuq_job *job, const Problem *whole, gpuq_place not_finite,
                       EighLimits limits)
{
    size_t n = whole->a.rows, side = roundup(n, EIGH_PANEL), batch = whole->a.batch;
    size_t matrix_bytes = work_bytes_for(n);
    size_t rounds = divide_up(batch, MAX(1, limits.work_bytes / matrix_bytes));
    Round round = {.job = job, .not_finite = not_finite, .work = {.n = n, .side = side}};

    round.memory = plan_scratch(job, divide_up(batch, rounds) * matrix_bytes);
    round.largest = plan_scratch(job, batch * sizeof(uint64_t));
    for (size_t i = 0; i < rounds && job_error(job) == GPUQ_OK; i++) {
        round.problem = take_part(whole, i, rounds);
        launch_edge(&round, "measure", n);
        launch_edge(&round, "load", side);
        tridiagonalise(&round, limits.cached_side);
        divide_and_conquer(&round);
        if (whole->vectors.rows > 0)
            apply_reflectors(&round);
        launch_threads(&round, "order", n);
        launch_edge(&round, "store", whole->vectors.rows + 1);
        round.largest.offset_bytes += round.problem.a.batch * sizeof(uint64_t);
    }
}

gpuq_status eigh_plan(gpuq_job *job, const gpuq_array *a, const gpuq_array *values,
                      const gpuq_array *vectors, EighLimits limits)
{
    gpuq_status status = check(a, values, vectors);
    if (status != GPUQ_OK)
        return plan_refuse(job, status);
    if (job_error(job) != GPUQ_OK || array_count(a) == 0)
        return job_error(job);

    Problem problem = problem_of(a, values, vectors);
    bool in_place = array_is_same(a, &problem.vectors);
    problem.a = plan_bind(job, a, in_place ? USE_UPDATE : USE_READ);
    problem.values = plan_bind(job, &problem.values, USE_WRITE);
    problem.vectors = in_place ? problem.a : plan_bind(job, &problem.vectors, USE_WRITE);

    gpuq_place not_finite = gpuq_in_buffer(
        gpuq_buffer_verdict(job, GPUQ_INVALID, "elements of eigh's input that are NaN or infinite"),
        0);
    if (a->rows <= EIGH_WARP_LIMIT)
        plan_small(job, &problem, not_finite, limits.sweeps_per_value);
    else
        plan_large(job, &problem, not_finite, limits);
    return job_error(job);
}

gpuq_status gpuq_job_eigh(gpuq_job *job, const gpuq_array *a, const gpuq_array *values,
                          const gpuq_array *vectors)
{
    return eigh_plan(job, a, values, vectors, DEFAULT_LIMITS);
}

static gpuq_status add_steps(gpuq_job *job, const Problem *part)
{
    return gpuq_job_eigh(job, &part->a, &part->values,
                         part->vectors.rows > 0 ? &part->vectors : NULL);
}

static void spread(gpuq_group *group, const Problem *whole, size_t parts)
{
    gpuq_status status = GPUQ_OK;

    for (size_t i = 0; i < parts && status == GPUQ_OK; i++) {
        Problem part = take_part(whole, i, parts);
        bool in_place = array_is_same(&part.a, &part.vectors);
        gpuq_job *job = gpuq_group_add(group);
        part.a = plan_stage(group, job, &part.a, in_place ? USE_UPDATE : USE_READ);
        part.values = plan_stage(group, job, &part.values, USE_WRITE);
        part.vectors = in_place ? part.a : plan_stage(group, job, &part.vectors, USE_WRITE);
        status = group_note(group, add_steps(job, &part));
    }
}

static gpuq_status add_piece(Cut *cut, Problem piece)
{
    bool in_place = array_is_same(&piece.a, &piece.vectors);
    gpuq_job *job = cut_add_job(cut);

    piece.a = cut_bind(cut, job, &piece.a, in_place ? USE_UPDATE : USE_READ);
    piece.values = cut_bind(cut, job, &piece.values, USE_WRITE);
    piece.vectors = in_place ? piece.a : cut_bind(cut, job, &piece.vectors, USE_WRITE);

    gpuq_status status = job_error(job) ?: add_steps(job, &piece);
    if (status != GPUQ_OK || cut_job_bytes(job) <= cut->most_bytes)
        return status;
    return error_set(
        GPUQ_TOO_LARGE,
        "eigh cannot cut one matrix into pieces, and one of %zux%zu needs %zu bytes of "
        "device memory, but this user's job can have at most %zu on any GPU",
        piece.a.rows, piece.a.rows, cut_job_bytes(job), cut->most_bytes);
}

static void solve_in_pieces(Cut *cut, const Problem *whole)
{
    size_t n = whole->a.rows, batch = whole->a.batch;
    size_t arrays_bytes = (2 * n * n + n) * gpuq_type_size(whole->a.type);
    size_t matrix_bytes = arrays_bytes + (n > EIGH_WARP_LIMIT ? work_bytes_for(n) : 0);
    size_t pieces = divide_up(batch, MAX(1, cut->piece_bytes / matrix_bytes));
    gpuq_status status = GPUQ_OK;

    cut_allow_pieces_of(cut, arrays_bytes);
    for (size_t i = 0; i < pieces && status == GPUQ_OK; i++) {
        status = group_note(cut->group, add_piece(cut, take_part(whole, i, pieces)));
        cut_next_lane(cut);
    }
}

gpuq_status gpuq_group_eigh(gpuq_group *group, const gpuq_array *a, const gpuq_array *values,
                            const gpuq_array *vectors)
{
    gpuq_status status = group_note(group, check(a, values, vectors));
    if (status != GPUQ_OK)
        return status;

    Problem whole = problem_of(a, values, vectors);
    bool is_on_host = !array_is_on_device(a) && !array_is_on_device(values) &&
                      !array_is_on_device(&whole.vectors);
    GroupMark mark = group_mark(group);
    Cut cut;

    spread(group, &whole,
           is_on_host ? plan_parts(group, a->batch, 2 * array_bytes(a), PLAN_LEAST_BATCH_BYTES)
                      : 1);
    if (cut_begin(&cut, group, mark, is_on_host))
        solve_in_pieces(&cut, &whole);
    return group_note(group, GPUQ_OK);
}

gpuq_status gpuq_eigh(gpuq_client *client, const gpuq_array *a, const gpuq_array *values,
                      const gpuq_array *vectors)
{
    gpuq_group *group = gpuq_group_new(client);

    gpuq_group_eigh(group, a, values, vectors);
    return group_run_once(group);
}

gpuq_status gpuq_eigh_async(gpuq_client *client, const gpuq_array *a, const gpuq_array *values,
                            const gpuq_array *vectors, gpuq_group_callback callback,
                            void *user_data)
{
    gpuq_group *group = gpuq_group_new(client);

    gpuq_group_eigh(group, a, values, vectors);
    return group_submit_once(group, callback, user_data);
}
