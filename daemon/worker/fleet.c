#include "daemon/worker/internal.h"

/* Most jobs that are called off while running are about to end anyway, which costs nothing. */
#define CALL_OFF_GRACE_NS (100 * NS_PER_MS)

Fleet *fleet_new(const Policy *policy, const DeviceList *devices)
{
    Fleet *fleet = g_new0(Fleet, 1);

    fleet->policy = *policy;
    queue_init(&fleet->queue);
    fleet->gpu_count = devices->count;
    fleet->gpus = g_new0(Gpu, devices->count);
    for (unsigned i = 0; i < devices->count; i++)
        fleet->gpus[i] = (Gpu){.fleet = fleet,
                               .index = i,
                               .device = devices->devices[i],
                               .ledger.total_bytes = devices->devices[i].memory_bytes};
    return fleet;
}

void fleet_free(Fleet *fleet)
{
    for (Gpu *gpu = fleet->gpus; gpu < fleet->gpus + fleet->gpu_count; gpu++) {
        g_assert(gpu->seats.length == 0);
        g_assert(gpu->ledger.flight_bytes == 0 && gpu->ledger.resident_bytes == 0);
        g_free(gpu->sickness);
    }
    queue_clear(&fleet->queue);
    g_free(fleet->gpus);
    g_free(fleet);
}

void job_set_result(Job *job, Status status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_free(job->message);
    job->message = message;
    job->status = status;
}

void fleet_end(Fleet *fleet, Job *job, bool ran)
{
    const char *damage = order_damage(job);

    /* Whatever a job made of spoiled input is neither its answer nor its fault. */
    if (damage && job->status != STATUS_CANCELLED && job->status != STATUS_EXPIRED)
        job_set_result(job, STATUS_INTERRUPTED,
                       "a resident was damaged by %s; upload all of it to mend it", damage);
    order_leave(job, ran);
    job->state = JOB_ENDED;
    list_append(&fleet->ended, &job->link, job);
}

/* One idle GPU is enough to tell, since it tells the others if it leaves any job behind. */
static void announce(Fleet *fleet, GpuMask gpus)
{
    GpuMask hungry = gpus & fleet->hungry;
    GpuMask first = (hungry & fleet->pokes) ?: (hungry & fleet->awake) ?: hungry;

    fleet->pokes |= (first & -first) | (gpus & ~fleet->hungry & ~fleet->full);
}

void fleet_requeue(Fleet *fleet, Job *job)
{
    job->state = JOB_QUEUED;
    queue_push(&fleet->queue, job);
    announce(fleet, job->gpus);
}

void job_accept(Job *job, int64_t now_ns)
{
    job->state = JOB_COMPILING;
    job->accepted_ns = now_ns;
    job->device = -1;
    order_join(job);
}

void fleet_enqueue(Fleet *fleet, Job *job, int64_t now_ns)
{
    job->queued_ns = now_ns;
    fleet_requeue(fleet, job);
}

void fleet_call_off(Fleet *fleet, Job *job, Status status, const char *message, int64_t now_ns)
{
    if (job->state == JOB_ENDED || job->stop_at_ns || (job->seat && job->seat->condemned == job))
        return;
    job_set_result(job, status, "%s", message);
    if (job->state == JOB_RUNNING) {
        Gpu *gpu = job->seat->gpu;

        job->stop_at_ns = now_ns + CALL_OFF_GRACE_NS;
        gpu_check_by(gpu, job->stop_at_ns);
        fleet->pokes |= gpu_bit(gpu->index);
        return;
    }
    if (job->state == JOB_QUEUED)
        queue_remove(&fleet->queue, job);
    fleet_end(fleet, job, false);
    /* It may have been holding others back. */
    fleet->pokes |= job->gpus & fleet->queue.wanted;
}

void fleet_forget(Fleet *fleet, const Asset *asset)
{
    for (GpuMask gpus = asset->seen_by; gpus; gpus &= gpus - 1) {
        Seat *seat;

        list_for_each(seat, &fleet->gpus[__builtin_ctzll(gpus)].seats)
            seat_drop_asset(seat, asset->id);
    }
    fleet->pokes |= asset->seen_by;
}

void fleet_forget_chunk(Fleet *fleet, const Asset *chunk, unsigned gpu, Account *account)
{
    fleet_forget(fleet, chunk);
    if (chunk->fd >= 0) {
        fleet->gpus[gpu].ledger.resident_bytes -= chunk->size_bytes;
        account->device_bytes -= chunk->size_bytes;
    }
}

void fleet_close_domain(Fleet *fleet, uint64_t domain, int64_t now_ns)
{
    for (Gpu *gpu = fleet->gpus; gpu < fleet->gpus + fleet->gpu_count; gpu++) {
        Seat *seat;

        list_for_each(seat, &gpu->seats) {
            if (seat->state == SEAT_ACTIVE && seat->domain == domain) {
                seat_retire(seat, now_ns);
                fleet->pokes |= gpu_bit(gpu->index);
            }
        }
    }
}

void fleet_set_policy(Fleet *fleet, const Policy *policy)
{
    fleet->policy.executors = policy->executors;
    fleet->policy.user_executors = policy->user_executors;
    fleet->policy.executor_idle_ns = policy->executor_idle_ns;
    for (unsigned i = 0; i < fleet->gpu_count; i++) {
        gpu_check_by(&fleet->gpus[i], 0);
        fleet->pokes |= gpu_bit(i);
    }
}

void fleet_hurry(Fleet *fleet)
{
    fleet->hurrying = true;
    for (unsigned i = 0; i < fleet->gpu_count; i++) {
        gpu_check_by(&fleet->gpus[i], 0);
        fleet->pokes |= gpu_bit(i);
    }
}

void fleet_stop(Fleet *fleet)
{
    fleet->stopping = true;
    for (unsigned i = 0; i < fleet->gpu_count; i++)
        fleet->pokes |= gpu_bit(i);
}

void gpu_advance(Gpu *gpu, int64_t now_ns)
{
    int64_t elapsed_ns = now_ns - gpu->clocks_ns;
    unsigned busy = 0;
    Seat *seat;

    list_for_each(seat, &gpu->seats)
        busy += seat->flights.length > 0;
    list_for_each(seat, &gpu->seats) {
        if (seat->flights.length > 0)
            seat->clock_ns += elapsed_ns / busy;
    }
    gpu->busy_ns += busy ? elapsed_ns : 0;
    gpu->clocks_ns = now_ns;
}

void gpu_tick(Gpu *gpu, int64_t now_ns)
{
    Seat *seat;

    if (now_ns >= gpu->check_at_ns) {
        gpu->check_at_ns = NEVER_NS;
        list_for_each(seat, &gpu->seats)
            recovery_tick(seat, now_ns);
    }
    gpu_dispatch(gpu, now_ns);
    roster_tick(gpu, now_ns);
}
