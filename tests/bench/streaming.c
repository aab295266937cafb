/* A working set twice the quota of device memory, of which each job changes one block. The jobs
 * must run in order, so the daemon cannot finish with one block before it fetches the next. */
#include "tests/bench/graphs.h"

#define BLOCKS 16
/* About what a pass takes on PCIe 5. */
#define PASS_NS (40 * NS_PER_MS)

static size_t block_bytes(void)
{
    return bench.simulate ? 1 << 20 : 128 << 20;
}

/* Only the copies, both ways at once: the most that the bus can do. */
static Figures bus_alone(void)
{
    size_t size_bytes = block_bytes();

    open_context();

    char *in = memset(pinned_alloc(size_bytes), 1, size_bytes), *out = pinned_alloc(size_bytes);
    double rate = copy_both_ways(in, out, size_bytes, 2 * BLOCKS);
    if (memcmp(in, out, size_bytes) != 0)
        die("the direct copies are wrong");
    return (Figures){.value = rate};
}

typedef struct {
    gpuq_client *client;
    gpuq_module *module;
    gpuq_resident *blocks[BLOCKS], *order;
    /* Word i of a block should be slope * i + its offset. */
    uint32_t jobs, slope, offsets[BLOCKS], expected_order;
} Stream;

static void run_passes(Stream *stream, int64_t passes)
{
    for (int64_t i = 0; i < passes * BLOCKS; i++) {
        gpuq_job *job = gpuq_job_new(stream->client);
        gpuq_launch *launch = gpuq_job_launch(job, stream->module, "advance_block");
        uint32_t value = ++stream->jobs;

        gpuq_launch_grid(launch, block_bytes() / 16 / 256, 1, 1);
        gpuq_launch_block(launch, 256, 1, 1);
        gpuq_arg_u32(launch, 0, value);
        gpuq_arg_buffer(launch, 1,
                        gpuq_buffer_resident(job, stream->blocks[i % BLOCKS], GPUQ_WRITE), 0);
        gpuq_arg_buffer(launch, 2, gpuq_buffer_resident(job, stream->order, GPUQ_WRITE), 0);
        graphs_submit(job);
        stream->offsets[i % BLOCKS] = 3 * stream->offsets[i % BLOCKS] + value;
        stream->expected_order = 3 * stream->expected_order + value;
        if (i % BLOCKS == 0)
            stream->slope = 3 * stream->slope + 1;
    }
    require(gpuq_flush(stream->client));
}

static void check(const Stream *stream)
{
    uint32_t *words = gpuq_alloc(stream->client, block_bytes());

    require(gpuq_resident_download(stream->order, 0, words, sizeof *words));
    if (*words != stream->expected_order)
        die("the streaming jobs ran out of order");
    for (int block = 0; block < BLOCKS; block++) {
        require(gpuq_resident_download(stream->blocks[block], 0, words, block_bytes()));
        for (uint32_t i = 0; i < block_bytes() / 4; i++) {
            if (words[i] != stream->slope * i + stream->offsets[block])
                die("streamed block %d is wrong at word %u", block, i);
        }
    }
}

static double moved_bytes(gpuq_client *client)
{
    cJSON *status = daemon_status(client);
    uint64_t size_bytes = json_uint(status, "moved_bytes", 0);

    cJSON_Delete(status);
    return (double)size_bytes;
}

/* The bytes that crossed the bus, and those that would have if no block had ever been kept. */
static Figures through_the_quota(void)
{
    int64_t passes = MAX(bench.trial_ns / PASS_NS, 1);
    Stream stream = {0};

    stream.client = graphs_open_client(&stream.module);
    require(gpuq_resident_new(stream.client, sizeof(uint32_t), &stream.order));
    for (int i = 0; i < BLOCKS; i++)
        require(gpuq_resident_new(stream.client, block_bytes(), &stream.blocks[i]));
    daemon_settle(stream.client);
    /* As for the baseline, host memory is pinned beforehand. */
    run_passes(&stream, bench.simulate ? 1 : 8);

    double before_bytes = moved_bytes(stream.client);
    int64_t start_ns = trial_begin();
    run_passes(&stream, passes);

    double spent_ns = (double)(clock_now_ns() - start_ns);
    Figures figures = {.value = (moved_bytes(stream.client) - before_bytes) / spent_ns,
                       .second = 2.0 * BLOCKS * (double)block_bytes() * (double)passes / spent_ns};
    check(&stream);
    return figures;
}

void case_streaming(void)
{
    g_autofree char *flags = g_strdup_printf(
        "%s --set quotas.device_memory=%zu",
        bench.simulate ? "--simulate 1" : "--set daemon.devices=0", BLOCKS / 2 * block_bytes());

    daemon_stop();

    double bus = baseline_run(bus_alone, 1).value;
    daemon_start(flags);

    Figures queued = trial_run(through_the_quota, 1);
    daemon_stop();
    report_row((Row){"2 GiB through a quota of 1 GiB: on the bus", "GB/s", queued.value,
                     "copies both ways", bus, ">=0.8"});
    report_row((Row){"  counting the blocks that were kept", "GB/s", queued.second,
                     "copies both ways", bus, NULL});
}
