/* The order of events in a checked or timed job. One run is on the GPU at a time, so that each has
 * the job's timeout to itself. */
#include "daemon/executor/rig_internal.h"

#include "daemon/list.h"
#include "protocol/spin.h"

#define GATE_LIMIT_NS (20 * NS_PER_MS)
/* Longer than two of a GPU's time slices. */
#define WATCH_NS (5 * NS_PER_MS)
#define SUSPICIOUS_PAUSE_NS (50 * NS_PER_US)
/* The cache does not evict in strict order, so this many times its size is read. */
#define FILLER_CACHES 4
#define SCAN_BLOCKS_PER_MULTIPROCESSOR 8
#define SCAN_WORDS_PER_THREAD 16

extern const char rig_fatbin[], rig_ptx[];

/* ---- Setting up ----------------------------------------------------------------------------- */

Rig *rig_new(Lanes *lanes, GHashTable *attachments)
{
    Rig *rig = g_new0(Rig, 1);

    rig->lanes = lanes;
    rig->context = lanes->context;
    rig->attachments = attachments;
    rig->samples_ns = g_array_new(false, false, sizeof(uint64_t));
    return rig;
}

static void unload(Rig *rig)
{
    if (rig->stop)
        cu.EventDestroy(g_steal_pointer(&rig->stop));
    if (rig->start)
        cu.EventDestroy(g_steal_pointer(&rig->start));
    if (rig->host)
        cu.MemFreeHost(g_steal_pointer(&rig->host));
    if (rig->module)
        cu.ModuleUnload(g_steal_pointer(&rig->module));
}

void rig_free(Rig *rig)
{
    rig_release(rig);
    unload(rig);
    g_array_unref(rig->samples_ns);
    g_free(rig);
}

static CUresult load_kernel(Rig *rig, CUfunction *kernel, const char *name)
{
    return cu.ModuleGetFunction(kernel, rig->module, name) ?: cu.FuncLoad(*kernel);
}

static CUresult load(Rig *rig)
{
    CUdevice device = rig->context->device;
    CUresult result = cu.ModuleLoadDataEx(
        &rig->module, rig->context->simulated ? rig_ptx : rig_fatbin, 0, NULL, NULL);

    result = result ?: load_kernel(rig, &rig->compare, "rig_compare");
    result = result ?: load_kernel(rig, &rig->untouched, "rig_untouched");
    result = result ?: load_kernel(rig, &rig->gate, "rig_gate");
    result = result ?: load_kernel(rig, &rig->watch, "rig_watch");
    result =
        result ?: cu.MemHostAlloc((void **)&rig->host, sizeof(RigHost), CU_MEMHOSTALLOC_DEVICEMAP);
    result = result ?: cu.MemHostGetDevicePointer(&rig->host_on_gpu, rig->host, 0);
    result = result ?: cu.EventCreate(&rig->start, CU_EVENT_DEFAULT);
    result = result ?: cu.EventCreate(&rig->stop, CU_EVENT_DEFAULT);
    result = result
                 ?: cu.DeviceGetAttribute(&rig->multiprocessors,
                                          CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    result =
        result ?: cu.DeviceGetAttribute(&rig->l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device);
    if (result != CUDA_SUCCESS)
        unload(rig);
    return result;
}

static uint64_t filler_bytes(const Rig *rig, const Record *record)
{
    return record->flags & RECORD_FLUSH_L2 ? FILLER_CACHES * (uint64_t)rig->l2_bytes : 0;
}

static CUresult allocate(Rig *rig, const Record *record)
{
    /* One more, for the scan whose only purpose is to read the filler. */
    uint64_t tallies_bytes = round_up(rig_tallies_bytes(record) + sizeof(Tally), GUARD_BYTES);
    CUstream stream = rig->lanes->ordered_stream;
    CUdeviceptr next = 0;
    CUresult result = cu.MemAllocFromPoolAsync(
        &next, tallies_bytes + layout_copies_bytes(record) + filler_bytes(rig, record),
        rig->context->pool, stream);

    if (result != CUDA_SUCCESS)
        return result;
    rig->workspace = next;
    next += tallies_bytes;
    for (uint32_t i = 0; i < record->buffer_count; i++) {
        rig->copies[i] = next;
        next += layout_copy_bytes(record, &record_buffers(record)[i]);
    }
    rig->filler = next;
    /* The stream is idle, and the job may be given another. */
    return cu.StreamSynchronize(stream);
}

bool rig_prepare(Rig *rig, const Task *task, GError **error)
{
    CUresult result = rig->module ? CUDA_SUCCESS : load(rig);

    return context_attempt(rig->context, result ?: allocate(rig, task->record), STATUS_INTERRUPTED,
                           "cannot make room to check or time the job", error);
}

void rig_release(Rig *rig)
{
    if (rig->workspace)
        context_require(rig->context, cu.MemFreeAsync(rig->workspace, rig->lanes->ordered_stream),
                        "cuMemFreeAsync");
    rig->workspace = 0;
    rig->lane = NULL;
    rig->task = NULL;
    g_clear_pointer(&rig->record, g_free);
    g_queue_clear_full(&rig->warnings, g_free);
    g_array_set_size(rig->samples_ns, 0);
}

/* ---- Work for the stream -------------------------------------------------------------------- */

void rig_fill(Rig *rig, CUdeviceptr address, uint8_t byte, uint64_t size_bytes)
{
    if (size_bytes > 0)
        context_require(rig->context,
                        cu.MemsetD8Async(address, byte, size_bytes, rig->lane->stream),
                        "cuMemsetD8Async");
}

void rig_copy(Rig *rig, CUdeviceptr to, CUdeviceptr from, uint64_t size_bytes)
{
    if (size_bytes > 0)
        context_require(rig->context, cu.MemcpyDtoDAsync(to, from, size_bytes, rig->lane->stream),
                        "cuMemcpyDtoDAsync");
}

static void launch(Rig *rig, CUfunction kernel, unsigned blocks, unsigned threads, void **arguments)
{
    context_require(
        rig->context,
        cu.LaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, rig->lane->stream, arguments, NULL),
        "cuLaunchKernel");
}

void rig_scan(Rig *rig, CUfunction kernel, CUdeviceptr address, CUdeviceptr reference,
              uint64_t byte, uint64_t size_bytes, CUdeviceptr tally)
{
    uint64_t blocks = MIN(size_bytes / sizeof(uint64_t) / SCAN_WORDS_PER_THREAD / RIG_THREADS + 1,
                          (uint64_t)rig->multiprocessors * SCAN_BLOCKS_PER_MULTIPROCESSOR);

    if (size_bytes > 0)
        launch(rig, kernel, blocks, RIG_THREADS,
               (void *[]){&address, &reference, &byte, &size_bytes, &tally});
}

static void mark(Rig *rig, CUevent event)
{
    context_require(rig->context, cu.EventRecord(event, rig->lane->stream), "cuEventRecord");
}

/* The simulator's clock pauses whenever its thread does. */
static void watch_for_others(Rig *rig)
{
    if (rig->record->repeats > 0 && !rig->context->simulated)
        launch(rig, rig->watch, 1, 1, (void *[]){&rig->host_on_gpu, &(uint64_t){WATCH_NS}});
}

static bool starts_as_zeros(const RecordBuffer *buffer)
{
    return buffer->kind != BUFFER_RESIDENT && buffer->source.size_bytes == 0;
}

/* Copies aside the buffers that start with contents, or else the outputs. */
static void save_buffers(Rig *rig, bool outputs)
{
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(rig->record)[i];

        if (layout_copy_bytes(rig->record, buffer) && starts_as_zeros(buffer) == outputs)
            rig_copy(rig, rig->copies[i], rig->task->bindings[i].address, buffer->size_bytes);
    }
}

/* An input that the first run left alone is not touched, and so stays in the cache as it would. */
static void restore_buffers(Rig *rig)
{
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(rig->record)[i];
        CUdeviceptr address = rig->task->bindings[i].address;

        if (starts_as_zeros(buffer))
            rig_fill(rig, address, 0, buffer->size_bytes);
        else if (buffer_is_input(buffer) ? rig->host->tallies[i][SCAN_CHANGED].count > 0
                                         : buffer->access != ACCESS_READ)
            rig_copy(rig, address, rig->copies[i], buffer->size_bytes);
    }
}

/* By reading, since lines that were written would be stored back at the timed run's expense. */
static void flush_l2(Rig *rig)
{
    rig_scan(rig, rig->compare, rig->filler, 0, 0, filler_bytes(rig, rig->record),
             rig->workspace + rig_tallies_bytes(rig->record));
}

/* Launches are made one by one, never as a graph, so that every run is made in the same way. */
static void enqueue_steps(Rig *rig, uint32_t from, uint32_t to, GError **error)
{
    const RecordStep *step = record_first_step(rig->task->record);

    for (uint32_t i = 0; i < to && !*error; i++, step = step_next(step)) {
        if (i >= from)
            task_enqueue_step(rig->task, i, step, rig->context, rig->lanes->chains,
                              rig->lane->stream, error);
        chains_flush(rig->lanes->chains);
    }
}

static uint32_t count_leading_symbols(const Record *record)
{
    const RecordStep *step = record_first_step(record);
    uint32_t count = 0;

    for (; count < record->step_count && step->kind == STEP_SYMBOL; step = step_next(step))
        count++;
    return count;
}

/* The gate keeps the GPU from starting the clock before the last launch has been made. */
static void enqueue_run(Rig *rig, bool timed, GError **error)
{
    uint32_t untimed_steps = count_leading_symbols(rig->record);
    uint64_t run = ++rig->runs;

    memcpy(rig->task->record, rig->record, rig->record->size_bytes);
    enqueue_steps(rig, 0, untimed_steps, error);
    if (timed) {
        flush_l2(rig);
        launch(rig, rig->gate, 1, 1,
               (void *[]){&rig->host_on_gpu, &run, &(uint64_t){GATE_LIMIT_NS}});
        mark(rig, rig->start);
    }
    enqueue_steps(rig, untimed_steps, rig->record->step_count, error);
    if (timed)
        mark(rig, rig->stop);
    __atomic_store_n(&rig->host->signals.released_run, run, __ATOMIC_RELEASE);
}

/* ---- The order of events -------------------------------------------------------------------- */

static void start_run(Rig *rig, int64_t now_ns)
{
    Task *task = rig->task;
    uint32_t runs = record_runs(rig->record);

    rig->lane->launched_ns = now_ns;
    atomic_store(&rig->lanes->slots[task->command->slot].launched_ns, now_ns);
    if (rig->runs > 0)
        restore_buffers(rig);
    enqueue_run(rig, rig->record->repeats > 0 && rig->runs >= rig->record->warmups, &task->error);
    if (task->error && task->error->code == STATUS_BUSY)
        task->outcome = REPORT_NO_MEMORY;
    if (rig->runs == 1 || (rig->runs == runs && (rig->record->flags & RECORD_CHECK)))
        checks_scan_run(rig);
    if (rig->runs == runs)
        watch_for_others(rig);
    mark(rig, rig->lane->event);
}

void rig_launch(Rig *rig, Lane *lane, int64_t now_ns)
{
    rig->lane = lane;
    rig->task = list_first(&lane->tasks);
    rig->record = g_memdup2(rig->task->record, rig->task->record->size_bytes);
    rig->phase = PHASE_RUNNING;
    rig->runs = 0;
    rig->launched_ns = now_ns;
    rig->host->signals = (RigSignals){0};

    batch_open(rig->lanes, lane, now_ns);
    chains_flush(rig->lanes->chains);
    checks_paint_margins(rig);
    save_buffers(rig, false);
    rig_fill(rig, rig->filler, 0, filler_bytes(rig, rig->record));
    watch_for_others(rig);
    start_run(rig, now_ns);
}

static bool stream_is_done(Rig *rig)
{
    CUresult result = cu.EventQuery(rig->lane->event);

    return result != CUDA_ERROR_NOT_READY && context_require(rig->context, result, "cuEventQuery");
}

static void take_sample(Rig *rig)
{
    float elapsed_ms = 0;

    if (context_require(rig->context, cu.EventElapsedTime(&elapsed_ms, rig->start, rig->stop),
                        "cuEventElapsedTime"))
        g_array_append_vals(rig->samples_ns, &(uint64_t){(uint64_t)(elapsed_ms * 1e6 + 0.5)}, 1);
}

static void finish_run(Rig *rig, int64_t now_ns)
{
    uint64_t pause_ns = rig->host->signals.longest_pause_ns;

    if (rig->record->repeats > 0 && rig->runs > rig->record->warmups)
        take_sample(rig);
    if (!rig->task->error && (rig->record->flags & RECORD_CHECK))
        checks_judge_run(rig);
    if (!rig->task->error && rig->runs < record_runs(rig->record)) {
        start_run(rig, now_ns);
        return;
    }
    if (pause_ns >= SUSPICIOUS_PAUSE_NS)
        rig_warn(rig,
                 "another program is using the GPU, and took it away for %.2f ms at a time; the "
                 "times may be too long",
                 (double)pause_ns / NS_PER_MS);
    rig->phase = PHASE_CLOSING;
    batch_close(rig->lanes, rig->lane);
}

/* Poison that a kernel takes for an index sends its writes anywhere. */
static void shield_others(Rig *rig, bool shielded)
{
    GHashTableIter iter;
    void *attachment;

    g_hash_table_iter_init(&iter, rig->attachments);
    while (g_hash_table_iter_next(&iter, NULL, &attachment))
        attachment_shield(attachment, rig->context, shielded);
}

static void start_probe(Rig *rig)
{
    g_autoptr(GError) error = NULL;

    rig->phase = PHASE_PROBING;
    shield_others(rig, true);
    if (context_is_dead(rig->context))
        return;
    save_buffers(rig, true);
    restore_buffers(rig);
    checks_poison_outputs(rig);
    enqueue_run(rig, false, &error);
    if (error)
        rig_warn(rig, UNTOLD_WARNING "a second run did not start: %s", error->message);
    else
        checks_scan_probe(rig);
    mark(rig, rig->lane->event);
}

static RigStep poll_closing(Rig *rig, int64_t now_ns)
{
    if (!batch_poll(rig->lanes, rig->lane, now_ns))
        return RIG_WAITING;
    rig->lane->launched_ns = rig->launched_ns;
    if (rig->task->error || !(rig->record->flags & RECORD_CHECK) || !checks_want_probe(rig))
        return RIG_OVER;
    rig->phase = PHASE_SETTLED;
    return RIG_SETTLED;
}

RigStep rig_poll(Rig *rig, int64_t now_ns)
{
    if (rig->phase == PHASE_CLOSING)
        return poll_closing(rig, now_ns);
    if (!stream_is_done(rig))
        return RIG_WAITING;
    if (rig->phase == PHASE_PROBING) {
        checks_judge_probe(rig);
        shield_others(rig, false);
        return RIG_OVER;
    }
    if (rig->phase == PHASE_SETTLED)
        start_probe(rig);
    else
        finish_run(rig, now_ns);
    return RIG_WORKED;
}

char *rig_take_warning(Rig *rig)
{
    return g_queue_pop_head(&rig->warnings);
}

const uint64_t *rig_samples_ns(const Rig *rig, size_t *count)
{
    *count = rig->task->error ? 0 : rig->samples_ns->len;
    return (const uint64_t *)(void *)rig->samples_ns->data;
}
