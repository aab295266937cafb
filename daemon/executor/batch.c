#include "daemon/executor/batch.h"

#include "daemon/error.h"
#include "daemon/executor/guards.h"
#include "daemon/list.h"
#include "protocol/spin.h"

#include <inttypes.h>

/* A batch's jobs run one after another and end together, so a batch is kept short. */
#define BATCH_MAX_NS (128 * NS_PER_US)
#define BATCH_MAX_LAUNCHES (CHAIN_MAX_NODES - 2)
/* How often the driver is asked about a batch that has not said that it is closing. */
#define QUERY_INTERVAL_NS (100 * NS_PER_US)

bool batch_has_room(const Lane *lane, const Task *task)
{
    const Task *first = list_first(&lane->tasks);

    return !first->solo && !task->solo && lane->ordered == !!(task->command->flags & JOB_ORDERED) &&
           lane->launch_count + task->record->step_count <= BATCH_MAX_LAUNCHES &&
           lane->estimate_ns + task->command->estimate_ns <= BATCH_MAX_NS &&
           lane->slab_bytes + task->layout.slab_bytes <= SLAB_BYTES &&
           lane->argument.parcel_count + task->record->buffer_count <= SLAB_MAX_PARCELS;
}

static void set_progress(Lanes *lanes, const Task *task, Progress progress)
{
    slot_set(&lanes->slots[task->command->slot], task->command->serial, progress);
}

static bool allocate(Lanes *lanes, Lane *lane, Task *task, GError **error)
{
    Context *context = lanes->context;
    CUdeviceptr memory = 0;

    if (task->layout.pool_bytes == 0)
        return true;
    set_progress(lanes, task, PROGRESS_PREPARING);
    if (!context_attempt(
            context,
            cu.MemAllocFromPoolAsync(&memory, task->layout.pool_bytes, context->pool, lane->stream),
            STATUS_INTERRUPTED, "cannot allocate the job's buffers", error))
        return false;
    task->pool_memory = memory;
    return true;
}

static void pin(Lanes *lanes, const Task *task, Attachment *region)
{
    set_progress(lanes, task, PROGRESS_PREPARING);
    attachment_pin(region, lanes->context);
}

static CUdeviceptr reach(Lanes *lanes, const Task *task, Attachment *region,
                         const Transfer *transfer)
{
    if (attachment_earns_pin(region, transfer))
        pin(lanes, task, region);
    return attachment_reach(region, transfer);
}

/* Says where the slab's kernels are to find a small buffer's bytes, and where to leave them. */
static void route_small(Lanes *lanes, Lane *lane, Task *task, uint32_t index)
{
    const RecordBuffer *buffer = &record_buffers(task->record)[index];
    Binding *binding = &task->bindings[index];
    size_t offset = task->slab_offset + binding->place.offset;
    CUdeviceptr source = 0, destination = 0;

    binding->address = lane->slab + offset;
    if (binding->source)
        source = reach(lanes, task, binding->source, &buffer->source);
    if (binding->source && !source) {
        memcpy(lane->host_slab + offset, binding->source->host + buffer->source.region_offset,
               buffer->size_bytes);
        source = lane->host_slab_on_gpu + offset;
    }
    if (binding->destination && !(task->command->flags & JOB_IN_PLACE))
        destination = reach(lanes, task, binding->destination, &buffer->destination);
    binding->by_way_of_slab =
        !destination && (binding->destination || buffer->kind == BUFFER_VERDICT);

    Parcel *parcel = guards_add(lane, task, index);
    parcel->flags |= PARCEL_FILL;
    parcel->source = source;
    parcel->destination = binding->by_way_of_slab ? lane->host_slab_on_gpu + offset : destination;
    lane->largest_bytes = MAX(lane->largest_bytes, buffer->size_bytes);
}

/* A buffer outside the slab is left to the copy engines. */
static void route_large(Lanes *lanes, Lane *lane, Task *task, uint32_t index)
{
    Binding *binding = &task->bindings[index];

    if (binding->place.home == HOME_POOL)
        binding->address = task->pool_memory + binding->place.offset;
    if (binding->source)
        pin(lanes, task, binding->source);
    if (binding->destination)
        pin(lanes, task, binding->destination);
    lane->has_downloads |= binding->destination != NULL;
    guards_add(lane, task, index);
}

bool batch_add(Lanes *lanes, Lane *lane, Task *task, GError **error)
{
    if (lane->tasks.length == 0) {
        lane->ordered = task->command->flags & JOB_ORDERED;
        lane->stream = lane->ordered ? lanes->ordered_stream : lane->own_stream;
        lane->argument.parcel_count = 0;
        lane->slab_bytes = lane->largest_bytes = 0;
        lane->launch_count = 0;
        lane->estimate_ns = 0;
        lane->has_downloads = false;
    }
    if (!allocate(lanes, lane, task, error))
        return false;

    task->slab_offset = lane->slab_bytes;
    lane->slab_bytes += task->layout.slab_bytes;
    lane->launch_count += task->record->step_count;
    lane->estimate_ns += task->command->estimate_ns;
    list_append(&lane->tasks, &task->link, task);
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        if (task->bindings[i].place.home == HOME_SLAB)
            route_small(lanes, lane, task, i);
        else
            route_large(lanes, lane, task, i);
    }
    return true;
}

/* Fills the buffers that are outside the slab. */
static void upload(Context *context, Lane *lane, const Task *task)
{
    for (uint32_t i = 0; i < task->record->buffer_count && !context_is_dead(context); i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];
        const Binding *binding = &task->bindings[i];
        const Transfer *source = &buffer->source;
        bool zeroed = binding->place.home == HOME_POOL || (task->command->flags & JOB_CLEAR);

        if (binding->place.home == HOME_SLAB || buffer->size_bytes == 0)
            continue;
        if (binding->source)
            context_require(context,
                            cu.MemcpyHtoDAsync(binding->address + source->buffer_offset,
                                               binding->source->host + source->region_offset,
                                               source->size_bytes, lane->stream),
                            "cuMemcpyHtoDAsync");
        else if (zeroed)
            context_require(context,
                            cu.MemsetD8Async(binding->address, 0, buffer->size_bytes, lane->stream),
                            "cuMemsetD8Async");
    }
}

static void add_slab_kernel(Lanes *lanes, Lane *lane, CUfunction function)
{
    static const uint32_t SIZE = sizeof(SlabArgument);
    uint32_t pieces = (lane->largest_bytes + SLAB_PIECE_BYTES - 1) / SLAB_PIECE_BYTES;

    chains_add(lanes->chains,
               &(ChainNode){.function = function,
                            .grid = {MAX(lane->argument.parcel_count, 1), MAX(pieces, 1), 1},
                            .block = {SLAB_THREADS, 1, 1},
                            .argument_count = 1,
                            .argument_sizes = &SIZE,
                            .arguments = (char *)&lane->argument});
}

static void record_event(Context *context, Lane *lane)
{
    if (!context_is_dead(context))
        context_require(context, cu.EventRecord(lane->event, lane->stream), "cuEventRecord");
}

void batch_open(Lanes *lanes, Lane *lane, int64_t now_ns)
{
    Context *context = lanes->context;
    Task *task;

    lane->state = LANE_RUNNING;
    lane->launched_ns = lane->queried_ns = now_ns;
    lane->header->opened_ns = lane->header->closed_ns = 0;
    list_for_each(task, &lane->tasks) {
        atomic_store_explicit(&lanes->slots[task->command->slot].launched_ns, now_ns,
                              memory_order_relaxed);
        set_progress(lanes, task, PROGRESS_LAUNCHED);
        if (task->solo)
            upload(context, lane, task);
    }

    chains_begin(lanes->chains, lane->stream, lane->graphs);
    add_slab_kernel(lanes, lane, context->slab_open);
}

void batch_close(Lanes *lanes, Lane *lane)
{
    add_slab_kernel(lanes, lane, lanes->context->slab_close);
    chains_flush(lanes->chains);
    record_event(lanes->context, lane);
}

void batch_launch(Lanes *lanes, Lane *lane, int64_t now_ns)
{
    Task *task;

    batch_open(lanes, lane, now_ns);
    list_for_each(task, &lane->tasks) {
        if (!task_enqueue(task, lanes->context, lanes->chains, lane->stream, &task->error) &&
            task->error->code == STATUS_BUSY)
            task->outcome = REPORT_NO_MEMORY;
    }
    batch_close(lanes, lane);
}

static void read_verdicts(const Lane *lane, Task *task)
{
    for (uint32_t i = 0; i < task->record->buffer_count && !task->error; i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];
        uint64_t value;

        if (buffer->kind != BUFFER_VERDICT)
            continue;
        memcpy(&value, lane->host_slab + task->slab_offset + task->bindings[i].place.offset,
               sizeof value);
        if (value != 0)
            fail(&task->error, buffer->status, "%s: %" PRIu64, record_label(task->record, buffer),
                 value);
    }
}

/* Returns whether any copy is still on its way. */
static bool deliver(Lanes *lanes, Lane *lane, const Task *task)
{
    Context *context = lanes->context;
    bool copying = false;

    set_progress(lanes, task, PROGRESS_WRITING);
    /* The mark must be in memory before any output is, whenever this process is killed. */
    atomic_signal_fence(memory_order_seq_cst);
    for (uint32_t i = 0; i < task->record->buffer_count && !context_is_dead(context); i++) {
        const Transfer *destination = &record_buffers(task->record)[i].destination;
        const Binding *binding = &task->bindings[i];

        if (!binding->destination)
            continue;

        char *to = binding->destination->host + destination->region_offset;
        if (binding->by_way_of_slab) {
            memcpy(to, lane->host_slab + task->slab_offset + binding->place.offset,
                   destination->size_bytes);
        } else if (binding->place.home != HOME_SLAB) {
            context_require(context,
                            cu.MemcpyDtoHAsync(to, binding->address + destination->buffer_offset,
                                               destination->size_bytes, lane->stream),
                            "cuMemcpyDtoHAsync");
            copying = true;
        }
    }
    return copying;
}

static bool event_has_passed(Context *context, Lane *lane, int64_t now_ns)
{
    /* The stamp is only a hint that saves asking: after a fault it is never written. */
    bool closing = __atomic_load_n(&lane->header->closed_ns, __ATOMIC_RELAXED) != 0;

    if (!closing && now_ns - lane->queried_ns < QUERY_INTERVAL_NS)
        return false;
    lane->queried_ns = now_ns;

    CUresult result = cu.EventQuery(lane->event);
    return result != CUDA_ERROR_NOT_READY && context_require(context, result, "cuEventQuery");
}

bool batch_poll(Lanes *lanes, Lane *lane, int64_t now_ns)
{
    bool copying = false;
    Task *task;

    if (!event_has_passed(lanes->context, lane, now_ns))
        return false;
    if (lane->state == LANE_DOWNLOADING)
        return true;

    guards_check(lane);
    list_for_each(task, &lane->tasks) {
        if (task->outcome != REPORT_ENDED)
            continue;
        read_verdicts(lane, task);
        if (!task->error)
            copying |= deliver(lanes, lane, task);
    }
    if (copying) {
        lane->state = LANE_DOWNLOADING;
        record_event(lanes->context, lane);
    }
    return !copying;
}

int64_t batch_gpu_ns(const Lane *lane, const Task *task)
{
    int64_t span_ns = MAX((int64_t)(lane->header->closed_ns - lane->header->opened_ns), 0);

    if (lane->tasks.length == 1)
        return span_ns;
    return (int64_t)((double)span_ns * (double)task->command->estimate_ns /
                     (double)MAX(lane->estimate_ns, 1));
}

void batch_clear(Lanes *lanes, Lane *lane)
{
    Task *task;

    while ((task = list_pop(&lane->tasks))) {
        if (task->pool_memory)
            context_require(lanes->context, cu.MemFreeAsync(task->pool_memory, lane->own_stream),
                            "cuMemFreeAsync");
        task_free(task);
    }
    chains_release(lanes->chains, lane->graphs);
    lane->state = LANE_FREE;
}
