/* The graph of examples/heat.py on simulated GPUs. Its kernels sleep in proportion to their rows,
 * so that what is measured is the daemon: how much of four GPUs is left after the halos have moved.
 */
#include "tests/bench/graphs.h"

#include <math.h>

#define SIZE 32
#define MOST_GPUS 4
/* The whole plate takes 40 ms. */
#define ROW_NS (40 * NS_PER_MS / SIZE)
#define WARMUP_STEPS 4

typedef struct {
    gpuq_resident *cells, *top, *bottom;
} Strip;

static struct {
    int gpus, steps;
    gpuq_client *client;
    gpuq_module *module;
    Strip strips[2][MOST_GPUS];
    gpuq_resident *cold;
    float plate[SIZE][SIZE];
} heat;

static gpuq_resident *upload(int gpu, const float *values, int rows)
{
    g_autofree char *device = g_strdup_printf("%d", gpu);
    size_t size_bytes = sizeof(float) * SIZE * rows;
    gpuq_resident *resident;

    require(gpuq_resident_new_on(heat.client, device, size_bytes, &resident));
    require(gpuq_resident_upload(resident, 0, values, size_bytes));
    return resident;
}

static void submit_strip(int i)
{
    const Strip *old = heat.strips[heat.steps % 2], *next = &heat.strips[(heat.steps + 1) % 2][i];
    gpuq_resident *arguments[] = {old[i].cells,
                                  i > 0 ? old[i - 1].bottom : heat.cold,
                                  i + 1 < heat.gpus ? old[i + 1].top : heat.cold,
                                  next->cells,
                                  next->top,
                                  next->bottom};
    g_autofree char *device = g_strdup_printf("%d", i);
    gpuq_job *job = gpuq_job_new(heat.client);
    gpuq_launch *launch = gpuq_job_launch(job, heat.module, "diffuse_slowly");

    gpuq_job_pin(job, device);
    gpuq_launch_block(launch, SIZE, 1, 1);
    gpuq_arg_u64(launch, 0, ROW_NS);
    gpuq_arg_i32(launch, 1, SIZE / heat.gpus);
    for (unsigned k = 0; k < G_N_ELEMENTS(arguments); k++)
        gpuq_arg_buffer(launch, 2 + k,
                        gpuq_buffer_resident(job, arguments[k], k < 3 ? GPUQ_READ : GPUQ_WRITE), 0);
    graphs_submit(job);
}

static void run_steps(int64_t count)
{
    for (; count > 0; count--, heat.steps++) {
        for (int i = 0; i < heat.gpus; i++)
            submit_strip(i);
    }
    require(gpuq_flush(heat.client));
}

static void step_on_host(void)
{
    float old[SIZE + 2][SIZE + 2] = {{0}};

    for (int row = 0; row < SIZE; row++)
        memcpy(&old[row + 1][1], heat.plate[row], sizeof heat.plate[row]);
    for (int row = 1; row <= SIZE; row++) {
        for (int i = 1; i <= SIZE; i++)
            heat.plate[row - 1][i - 1] +=
                0.2f * (old[row - 1][i] + old[row + 1][i] + old[row][i - 1] + old[row][i + 1] -
                        4 * old[row][i]);
    }
}

static void check(void)
{
    float found[SIZE][SIZE] = {{0}};

    for (int step = 0; step < heat.steps; step++)
        step_on_host();
    for (int i = 0; i < heat.gpus; i++)
        require(gpuq_resident_download(heat.strips[heat.steps % 2][i].cells, 0,
                                       found[i * SIZE / heat.gpus], sizeof found / heat.gpus));
    for (int i = 0; i < SIZE * SIZE; i++) {
        if (!(fabsf(found[i / SIZE][i % SIZE] - heat.plate[i / SIZE][i % SIZE]) < 1e-5))
            die("the plate is wrong at cell %d", i);
    }
}

static Figures steps_each_second(void)
{
    int64_t steps = MAX(4 * bench.trial_ns / (SIZE * ROW_NS), 2);
    int rows = SIZE / heat.gpus;

    heat.client = graphs_open_client(&heat.module);
    for (int i = 0; i < SIZE * SIZE; i++)
        heat.plate[i / SIZE][i % SIZE] = (float)(i * 37 % 101) / 101;
    heat.cold = upload(0, (float[SIZE]){0}, 1);
    for (int i = 0; i < 2 * heat.gpus; i++) {
        int gpu = i / 2, first = gpu * rows;

        heat.strips[i % 2][gpu] =
            (Strip){upload(gpu, heat.plate[first], rows), upload(gpu, heat.plate[first], 1),
                    upload(gpu, heat.plate[first + rows - 1], 1)};
    }
    run_steps(WARMUP_STEPS);
    daemon_settle(heat.client);

    int64_t start_ns = trial_begin();
    run_steps(steps);

    double rate = (double)steps * NS_PER_S / (double)(clock_now_ns() - start_ns);
    check();
    return (Figures){.value = rate};
}

static double run_on(int gpus)
{
    g_autofree char *flags = g_strdup_printf("--simulate %d", gpus);

    heat.gpus = gpus;
    daemon_stop();
    daemon_start(flags);

    double rate = trial_run(steps_each_second, 1).value;
    daemon_stop();
    return rate;
}

void case_heat(void)
{
    double one = run_on(1);

    report_row((Row){"simulated: heat stencil of 40 ms on 4 GPUs", "steps/s", run_on(MOST_GPUS),
                     "1 GPU", one, ">=3.5"});
}
