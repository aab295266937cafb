/* The minimum effective task granularity of a stencil graph, as Task Bench defines it: the wall
 * time for each task, times the tasks that can run at once, when tasks have become so short that
 * only half of the peak throughput is left. The peak is the best that direct launches reach, for
 * both sides. */
#include "tests/bench/graphs.h"

#include <math.h>

#define WIDTH 8
#define RUNS 3
#define CELL_BYTES (2 * sizeof(uint32_t))

static struct {
    bool fills_gpu; /* or else a task is one warp, and a whole step can run at once */
    unsigned streams;
    double peak; /* rounds for each nanosecond; 0 if it is yet to be found */
} shape;

static unsigned step_count(void)
{
    return bench.simulate ? 2 : 64;
}

static unsigned grid_size(void)
{
    return shape.fills_gpu && !bench.simulate ? 264 : 1;
}

static unsigned block_size(void)
{
    return shape.fills_gpu && !bench.simulate ? 1024 : 32;
}

static unsigned neighbour(unsigned i, int side)
{
    return CLAMP((int)i + side, 0, WIDTH - 1);
}

/* Moves the cells on by one run of the graph, and compares. */
static void check_run(const uint32_t *found)
{
    static uint32_t cells[WIDTH];

    for (unsigned step = 0; step < step_count(); step++) {
        uint32_t old[WIDTH];

        memcpy(old, cells, sizeof old);
        for (unsigned i = 0; i < WIDTH; i++)
            cells[i] = 3 * old[neighbour(i, -1)] + 5 * old[i] + 7 * old[neighbour(i, 1)] + 1;
    }
    if (memcmp(cells, found, sizeof cells) != 0)
        die("the stencil graph's answer is wrong");
}

/* Runs the graph and reads its last step. Returns the time of the first. */
typedef int64_t (*RunGraph)(uint32_t rounds, uint32_t *found);

static double time_per_task_ns(RunGraph run, uint32_t rounds)
{
    double times_ns[RUNS];
    uint32_t found[WIDTH];

    for (int i = 0; i < RUNS; i++) {
        times_ns[i] = (double)run(rounds, found) / (WIDTH * step_count());
        check_run(found);
    }
    return percentile(times_ns, RUNS, 0.5);
}

/* Halves the tasks until efficiency falls below a half, and interpolates. Gives the granularity in
 * microseconds, which is infinite if no task was efficient, and the best throughput. */
static Figures sweep(RunGraph run)
{
    uint32_t longest = shape.fills_gpu ? 1 << 11 : 1 << 17;
    double scale = shape.fills_gpu ? 1.0 / NS_PER_US : (double)WIDTH / NS_PER_US;
    double best = 0, last_efficiency = 0, last_ns = INFINITY;

    for (uint32_t rounds = bench.simulate ? 256 : longest; rounds > 0; rounds /= 2) {
        double task_ns = time_per_task_ns(run, rounds);

        best = MAX(best, rounds / task_ns);

        double efficiency = rounds / task_ns / MAX(shape.peak, best);
        if (efficiency < 0.5 && last_efficiency > 0)
            last_ns +=
                (task_ns - last_ns) * (last_efficiency - 0.5) / (last_efficiency - efficiency);
        if (efficiency < 0.5)
            break;
        last_efficiency = efficiency;
        last_ns = task_ns;
    }
    return (Figures){.value = last_ns * scale, .second = best};
}

/* ---- Streams and events --------------------------------------------------------------------- */

static struct {
    CUfunction function;
    CUdeviceptr cells;
    CUstream streams[WIDTH];
    CUevent done[2][WIDTH];
} direct;

static CUdeviceptr cell_at(unsigned step, unsigned i)
{
    return direct.cells + (size_t)256 * (step % 2 * WIDTH + i);
}

static void launch_task(uint32_t rounds, unsigned step, unsigned i)
{
    CUstream stream = direct.streams[i * shape.streams / WIDTH];
    CUdeviceptr cells[] = {cell_at(step, neighbour(i, -1)), cell_at(step, i),
                           cell_at(step, neighbour(i, 1)), cell_at(step + 1, i)};
    bool is_awaited = false;

    for (int side = -1; side <= 1; side += 2) {
        if (direct.streams[neighbour(i, side) * shape.streams / WIDTH] == stream)
            continue;
        is_awaited = true;
        if (step > 0)
            CU(StreamWaitEvent(stream, direct.done[(step - 1) % 2][neighbour(i, side)], 0));
    }
    CU(LaunchKernel(direct.function, grid_size(), 1, 1, block_size(), 1, 1, 0, stream,
                    (void *[]){&rounds, &cells[0], &cells[1], &cells[2], &cells[3]}, NULL));
    if (is_awaited)
        CU(EventRecord(direct.done[step % 2][i], stream));
}

static int64_t run_directly(uint32_t rounds, uint32_t *found)
{
    int64_t start_ns = clock_now_ns();

    for (unsigned step = 0; step < step_count(); step++) {
        for (unsigned i = 0; i < WIDTH; i++)
            launch_task(rounds, step, i);
    }
    CU(CtxSynchronize());

    int64_t spent_ns = clock_now_ns() - start_ns;
    for (unsigned i = 0; i < WIDTH; i++)
        CU(MemcpyDtoHAsync(&found[i], cell_at(0, i), sizeof *found, NULL));
    CU(CtxSynchronize());
    return spent_ns;
}

/* The better of one stream, which needs no events, and one for each column. */
static Figures direct_graph(void)
{
    direct.function = find_function(graphs_open_context(), "stencil_task");
    CU(MemAlloc(&direct.cells, (size_t)256 * 2 * WIDTH));
    CU(MemsetD8Async(direct.cells, 0, (size_t)256 * 2 * WIDTH, NULL));
    CU(CtxSynchronize());
    for (unsigned i = 0; i < WIDTH; i++) {
        CU(StreamCreate(&direct.streams[i], CU_STREAM_NON_BLOCKING));
        CU(EventCreate(&direct.done[0][i], CU_EVENT_DISABLE_TIMING));
        CU(EventCreate(&direct.done[1][i], CU_EVENT_DISABLE_TIMING));
    }
    shape.streams = WIDTH;

    Figures many = sweep(run_directly);
    shape.peak = many.second;
    shape.streams = 1;

    Figures one = sweep(run_directly);
    return (Figures){.value = MIN(many.value, one.value), .second = MAX(many.second, one.second)};
}

/* ---- Jobs ----------------------------------------------------------------------------------- */

static struct {
    gpuq_client *client;
    gpuq_module *module;
    gpuq_resident *cells[2][WIDTH];
} queued;

static void submit_task(uint32_t rounds, unsigned step, unsigned i)
{
    gpuq_job *job = gpuq_job_new(queued.client);
    gpuq_launch *launch = gpuq_job_launch(job, queued.module, "stencil_task");
    gpuq_resident *const *old = queued.cells[step % 2];

    gpuq_launch_grid(launch, grid_size(), 1, 1);
    gpuq_launch_block(launch, block_size(), 1, 1);
    gpuq_arg_u32(launch, 0, rounds);
    for (int side = -1; side <= 1; side++)
        gpuq_arg_buffer(launch, 2 + side,
                        gpuq_buffer_resident(job, old[neighbour(i, side)], GPUQ_READ), 0);
    gpuq_arg_buffer(launch, 4,
                    gpuq_buffer_resident(job, queued.cells[(step + 1) % 2][i], GPUQ_WRITE), 0);
    graphs_submit(job);
}

static int64_t run_as_jobs(uint32_t rounds, uint32_t *found)
{
    int64_t start_ns = clock_now_ns();

    for (unsigned step = 0; step < step_count(); step++) {
        for (unsigned i = 0; i < WIDTH; i++)
            submit_task(rounds, step, i);
    }
    require(gpuq_flush(queued.client));

    int64_t spent_ns = clock_now_ns() - start_ns;
    for (unsigned i = 0; i < WIDTH; i++)
        require(gpuq_resident_download(queued.cells[0][i], 0, &found[i], sizeof *found));
    return spent_ns;
}

static Figures queued_graph(void)
{
    queued.client = graphs_open_client(&queued.module);
    for (unsigned i = 0; i < 2 * WIDTH; i++)
        require(gpuq_resident_new(queued.client, CELL_BYTES, &queued.cells[i / WIDTH][i % WIDTH]));
    /* The kernel's first launch is on trial. */
    time_per_task_ns(run_as_jobs, 1);
    daemon_settle(queued.client);
    return sweep(run_as_jobs);
}

static void compare(bool fills_gpu, const char *name, const char *goal)
{
    shape.fills_gpu = fills_gpu;
    shape.peak = 0;

    Figures baseline = baseline_run(direct_graph, 1);
    shape.peak = baseline.second;

    double granularity_us = trial_run(queued_graph, 1).value;
    report_row((Row){name, "us", granularity_us, .goal = goal});
    report_row(
        (Row){"  beside streams and events", "us", granularity_us, "direct", baseline.value, NULL});
}

void case_metg(void)
{
    compare(true, "METG, stencil 8 wide: tasks that fill the GPU", "<=20");
    compare(false, "METG, the same: one warp each, 8 at once", NULL);
}
