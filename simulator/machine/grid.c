/* Schedules a grid's blocks. They run one after another while each ends within its turn; one that
 * does not is joined by the next, up to what the GPU holds, so blocks can wait for each other. */
#include "simulator/machine/dump.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum {
    LONGEST_SLEEP_NS = 10 * 1000 * 1000,
    QUIET_DIVISOR = 16,
    WORKSPACE_BYTES = 64,
};

#define NEVER INT64_MAX

typedef struct {
    bool live;
    int64_t ready_ns; /* When something can run again: 0, a time, or NEVER. */
} Outlook;

int64_t machine_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

void machine_sleep_ns(int64_t duration_ns)
{
    struct timespec left = {duration_ns / 1000000000, duration_ns % 1000000000};

    while (duration_ns > 0 && nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

static uint32_t shared_bytes(const Launch *launch)
{
    return launch->kernel->static_shared_bytes + launch->dynamic_shared_bytes;
}

uint32_t launch_resident_blocks(const Launch *launch)
{
    uint32_t by_threads = THREADS_PER_MULTIPROCESSOR / align_up(volume(launch->block), WARP_SIZE);
    uint32_t by_memory = SHARED_BYTES_PER_MULTIPROCESSOR / (SHARED_BASE + shared_bytes(launch));

    return MULTIPROCESSORS * MIN(MIN(by_threads, by_memory), BLOCKS_PER_MULTIPROCESSOR);
}

static void block_init(Block *block, Grid *grid, Cluster *cluster, uint32_t rank)
{
    const Launch *launch = grid->launch;
    uint32_t threads = volume(launch->block);
    uint64_t index = cluster->index;

    *block = (Block){.cluster = cluster, .rank = rank, .shared_bytes = shared_bytes(launch)};
    for (int axis = 0; axis < 3; axis++) {
        uint32_t width = launch->cluster[axis], clusters = launch->grid[axis] / width;

        block->id[axis] = index % clusters * width + rank % width;
        index /= clusters;
        rank /= width;
    }
    block->shared = memset(g_malloc(SHARED_BASE + block->shared_bytes), 0, SHARED_BASE);
    memset(block->shared + SHARED_BASE, JUNK_BYTE, block->shared_bytes);
    block->warp_count = (threads + WARP_SIZE - 1) / WARP_SIZE;
    block->warps = g_new0(Warp, block->warp_count);
    for (uint32_t i = 0; i < block->warp_count; i++) {
        Warp *warp = &block->warps[i];

        warp->grid = grid;
        warp->block = block;
        warp->index = i;
        warp->constants = launch->program->constant_rows;
        warp->live = ALL_LANES >> (WARP_SIZE - MIN(threads - i * WARP_SIZE, WARP_SIZE));
    }
}

static Cluster *cluster_new(Grid *grid, uint64_t index)
{
    uint32_t count = volume(grid->launch->cluster);
    Cluster *cluster = g_malloc(sizeof *cluster + count * sizeof(Block));

    *cluster = (Cluster){.index = index, .block_count = count};
    for (uint32_t rank = 0; rank < count; rank++)
        block_init(&cluster->blocks[rank], grid, cluster, rank);
    return cluster;
}

static void cluster_free(void *data)
{
    Cluster *cluster = data;

    for (Block *block = cluster->blocks; block < cluster->blocks + cluster->block_count; block++) {
        for (uint32_t i = 0; i < block->warp_count; i++)
            warp_clear(&block->warps[i]);
        g_free(block->warps);
        g_free(block->shared);
    }
    g_free(cluster);
}

static void warp_turn(Warp *warp, Outlook *outlook)
{
    if (warp->sleeping && warp->wake_ns <= machine_now_ns()) {
        warp->blocked &= ~warp->sleeping;
        warp->sleeping = 0;
    }
    if (warp->live & ~warp->blocked && warp_run(warp))
        outlook->ready_ns = 0;
    if (warp->sleeping)
        outlook->ready_ns = MIN(outlook->ready_ns, warp->wake_ns);
    outlook->live |= warp->live != 0;
}

static Outlook cluster_turn(const Grid *grid, Cluster *cluster)
{
    for (;;) {
        Outlook outlook = {.ready_ns = NEVER};
        bool released = false;

        for (uint32_t rank = 0; rank < cluster->block_count; rank++) {
            Block *block = &cluster->blocks[rank];

            for (uint32_t i = 0; i < block->warp_count && !grid->result; i++)
                warp_turn(&block->warps[i], &outlook);
            released |= block_settle_barriers(block);
        }
        released |= cluster_settle_barrier(cluster);
        if (!released || outlook.ready_ns == 0 || grid->result)
            return outlook;
    }
}

/* Gives each resident cluster a turn, retires those that end, and returns when to come back. */
static int64_t grid_turn(const Grid *grid, GPtrArray *resident)
{
    int64_t ready_ns = NEVER;

    for (unsigned i = 0; i < resident->len && !grid->result;) {
        Outlook outlook = cluster_turn(grid, resident->pdata[i]);

        if (outlook.live)
            i++;
        else
            g_ptr_array_remove_index(resident, i);
        ready_ns = MIN(ready_ns, outlook.live ? outlook.ready_ns : 0);
    }
    return ready_ns;
}

/* A kernel that only watches the clock or a flag between naps loses little if they lengthen as it
 * stays quiet, and the host is woken far less often. One that takes long naps anyway needs no help,
 * and its last, short one should end on time. */
static void rest(Grid *grid, int64_t ready_ns, int64_t *quiet_since_ns)
{
    int64_t now_ns = machine_now_ns();

    if (grid->busy || *quiet_since_ns == 0)
        *quiet_since_ns = now_ns;
    grid->busy = ready_ns != NEVER && ready_ns - now_ns >= MAX_NAP_NS / 2;

    int64_t least_ns = MIN((now_ns - *quiet_since_ns) / QUIET_DIVISOR, MAX_NAP_NS);

    machine_sleep_ns(CLAMP(ready_ns - now_ns, least_ns, LONGEST_SLEEP_NS));
}

static void schedule(Grid *grid, const _Atomic CUresult *stop)
{
    const Launch *launch = grid->launch;
    g_autoptr(GPtrArray) resident = g_ptr_array_new_with_free_func(cluster_free);
    uint64_t total = volume(launch->grid) / volume(launch->cluster), started = 0;
    uint32_t room = MAX(launch_resident_blocks(launch) / volume(launch->cluster), 1);
    int64_t quiet_since_ns = 0;
    bool stuck = false;

    while ((started < total || resident->len > 0) && !grid->result && !(grid->result = *stop)) {
        bool admits = started < total && resident->len < room;

        if (admits)
            g_ptr_array_add(resident, cluster_new(grid, started++));

        int64_t ready_ns = grid_turn(grid, resident);

        dump_on_request(resident);
        if (ready_ns == 0 || admits || grid->result)
            continue;
        /* A real GPU hangs here too. */
        if (ready_ns == NEVER && !stuck) {
            fprintf(stderr,
                    "simulated GPU: kernel %s is deadlocked: every thread waits at a barrier\n",
                    launch->kernel->name);
            stuck = true;
        }
        rest(grid, ready_ns, &quiet_since_ns);
    }
}

CUresult grid_run(const Launch *launch, const _Atomic CUresult *stop, GString *output)
{
    static _Atomic uint64_t launches;
    Grid grid = {.launch = launch, .output = output, .id = ++launches};

    /* Cooperative groups keep their grid barrier in memory that the driver provides. */
    if (launch->cooperative) {
        grid.workspace = space_allocate(launch->device, WORKSPACE_BYTES, "the grid's workspace");
        memset(grid.workspace->bytes, 0, WORKSPACE_BYTES);
    }
    schedule(&grid, stop);
    for (int i = 0; i < CACHED_REGIONS; i++)
        region_unref(grid.regions[i]);
    if (grid.workspace)
        space_remove(grid.workspace);
    return grid.result;
}
