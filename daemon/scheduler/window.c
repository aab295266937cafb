#include "daemon/scheduler/window.h"

#include "daemon/scheduler/inflight.h"
#include "daemon/scheduler/profiles.h"

/* Past the window, a second job may wait behind the first if neither is longer than this, and a
 * third if it is mostly copies, so that both directions of the bus stay busy. */
#define PIPELINE_NS (25 * NS_PER_MS)
#define PIPELINE_DMA_BYTES (1 << 20)
/* A job at least this long that fits beside those in flight goes in the background. It delays
 * nobody, and so is not counted in the window. */
#define BACKGROUND_NS (100 * NS_PER_US)
/* A move's estimate is for a fast bus, all its own. It may take this many times as long. */
#define MOVE_LATENESS 16

bool executor_is_stalled(const ExecutorState *executor, int64_t now_ns)
{
    const Job *oldest = list_first(&executor->inflight);

    if (!oldest)
        return false;

    int64_t expected_ns = oldest->attempt.background ? 2 * oldest->attempt.estimate_ns : 0;
    if (oldest->spec.moves)
        expected_ns = MOVE_LATENESS * oldest->attempt.estimate_ns;
    return executor->draining ||
           gpu_is_due(executor->gpu, oldest->result.sent_ns + STALL_NS + expected_ns, now_ns);
}

bool job_is_light(const Gpu *gpu, const Job *job)
{
    return 2 * job_parts(job, &gpu->device) <= GPU_PARTS &&
           job->spec.dma_bytes < PIPELINE_DMA_BYTES;
}

bool window_suits_background(const Round *round, const Job *job, ExecutorKind kind,
                             int64_t estimate_ns)
{
    return estimate_ns >= BACKGROUND_NS && kind == EXECUTOR_SHARED && job_is_light(round->gpu, job);
}

/* Contexts take turns on a GPU, so each domain has all of it to fill. */
bool window_background_has_room(const Round *round, const Job *job, int64_t estimate_ns)
{
    uint64_t domain = job->spec.entity->domain;
    unsigned parts = inflight_background_parts(job, &round->gpu->device, estimate_ns);
    const SchedEntity *earlier = round->background_reserved_for;
    const ExecutorState *executor;

    list_for_each(executor, &round->gpu->executors) {
        if (executor->state == EXECUTOR_ACTIVE && executor->domain == domain &&
            !executor_is_stalled(executor, round->now_ns))
            parts += executor->background_parts;
    }
    return parts <= GPU_PARTS && !(earlier && earlier->domain == domain);
}

bool window_has_room(const Round *round, const Job *job, int64_t estimate_ns)
{
    bool mostly_copies = job->spec.dma_bytes >= PIPELINE_DMA_BYTES &&
                         (!job->profile || 2 * job->profile->gpu_ns < estimate_ns);
    bool all_short =
        estimate_ns <= PIPELINE_NS && round->load_ns <= round->foreground * PIPELINE_NS;
    unsigned pipeline_depth = mostly_copies ? 3 : 2;

    return round->foreground == 0 || round->load_ns + estimate_ns <= WINDOW_NS ||
           (all_short && round->foreground < pipeline_depth);
}

static bool is_upload(const Job *move)
{
    return record_buffers(move->spec.record)->destination.size_bytes == 0;
}

/* The copy engines take waiting copies in any order. With many in flight, the one that the next job
 * needs may come last, and the other direction idles meanwhile. So each gets only enough to keep it
 * busy. */
bool window_bus_has_room(const Round *round, const Job *move)
{
    const ExecutorState *executor;
    const Job *job;
    unsigned count = 0;
    int64_t load_ns = 0;

    if (move->spec.dma_bytes < PIPELINE_DMA_BYTES)
        return true;
    list_for_each(executor, &round->gpu->executors) {
        if (executor->state != EXECUTOR_ACTIVE || executor->domain != move->spec.entity->domain ||
            executor_is_stalled(executor, round->now_ns))
            continue;
        list_for_each(job, &executor->inflight) {
            if (job->spec.moves && is_upload(job) == is_upload(move)) {
                count++;
                load_ns += job_copying_ns(job);
            }
        }
    }
    return count < 2 || load_ns + job_copying_ns(move) <= WINDOW_NS;
}
