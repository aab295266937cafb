#include "daemon/executor/task.h"

#include "daemon/base/error.h"
#include "daemon/base/recycler.h"
#include "daemon/executor/locate/locate.h"

#include <inttypes.h>

Task *task_new(const JobCommand *command, size_t size_bytes, Order *order)
{
    const Record *record = command_record(command);
    size_t head_bytes = sizeof(Task) + record->buffer_count * sizeof(Binding) +
                        record->step_count * sizeof(Target) +
                        record->module_count * sizeof(LoadedModule *);
    Task *task = recycler_take(head_bytes + size_bytes);

    memset(task, 0, head_bytes);
    task->block_bytes = head_bytes + size_bytes;
    task->bindings = (Binding *)(task + 1);
    task->targets = (Target *)(task->bindings + record->buffer_count);
    task->modules = (LoadedModule **)(task->targets + record->step_count);
    task->command = memcpy((char *)task + head_bytes, command, size_bytes);
    task->record = command_record(task->command);
    task->outcome = REPORT_ENDED;
    claims_init(&task->claims, order, task->command);
    return task;
}

void task_free(Task *task)
{
    for (uint32_t i = 0; cu.SimViewDestroy && i < task->record->buffer_count; i++)
        cu.SimViewDestroy(task->bindings[i].view);
    claims_clear(&task->claims);
    g_clear_pointer(&task->rollbacks, g_ptr_array_unref);
    g_clear_error(&task->error);
    g_free(task->log);
    recycler_give(task, task->block_bytes);
}

bool task_visit_attachments(const Task *task, bool (*visit)(uint64_t id, void *data), void *data)
{
    for (uint32_t i = 0; i < task->record->module_count; i++) {
        if (!visit(command_modules(task->command)[i], data))
            return false;
    }
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];

        if ((buffer->source.size_bytes && !visit(buffer->source.region, data)) ||
            (buffer->destination.size_bytes && !visit(buffer->destination.region, data)) ||
            (buffer->kind == BUFFER_RESIDENT &&
             !visit(command_placements(task->command)[i].chunk, data)))
            return false;
    }
    return true;
}

static void bind_buffers(Task *task, GHashTable *attachments)
{
    layout_begin(&task->layout, task->record, task->command->flags & JOB_FENCED);
    for (uint32_t i = 0; i < task->record->buffer_count; i++) {
        const RecordBuffer *buffer = &record_buffers(task->record)[i];
        Binding *binding = &task->bindings[i];

        binding->place = layout_add(&task->layout, buffer);
        binding->slack_bytes = GUARD_BYTES;
        if (buffer->source.size_bytes)
            binding->source = g_hash_table_lookup(attachments, &buffer->source.region);
        if (buffer->destination.size_bytes)
            binding->destination = g_hash_table_lookup(attachments, &buffer->destination.region);
        if (buffer->kind == BUFFER_RESIDENT) {
            const Placement *placement = &command_placements(task->command)[i];

            binding->chunk = g_hash_table_lookup(attachments, &placement->chunk);
            binding->address = binding->chunk_address = binding->chunk->address + placement->offset;
        }
        task->solo |= buffer->access == ACCESS_REPLACE;
    }
    task->solo |= task->layout.pool_bytes || task->layout.dma_bytes || task->layout.fenced;
}

static bool find_symbol(const LoadedModule *module, Context *context, const RecordStep *step,
                        CUdeviceptr *address, GError **error)
{
    size_t size_bytes = 0;
    CUresult result = cu.ModuleGetGlobal(address, &size_bytes, module->handle, step_name(step));

    if (result == CUDA_ERROR_NOT_FOUND || (result == CUDA_ERROR_INVALID_VALUE && !step->name_bytes))
        return fail(error, STATUS_INVALID, "the module has no variable \"%.128s\"",
                    step_name(step));
    if (!context_attempt(context, result, STATUS_INTERRUPTED, "cuModuleGetGlobal", error))
        return false;
    return step->copy_bytes <= size_bytes ||
           fail(error, STATUS_INVALID, "the variable %.128s has %zu bytes, but was %s %" PRIu64,
                step_name(step), size_bytes, step->flags & STEP_READ_BACK ? "asked for" : "given",
                step->copy_bytes);
}

static bool resolve_step(Task *task, Context *context, GHashTable *attachments,
                         const RecordStep *step, Target *target, GError **error)
{
    task->solo |= step->kind != STEP_LAUNCH;
    if (step->kind == STEP_COPY)
        return true;

    const Attachment *module =
        g_hash_table_lookup(attachments, &command_modules(task->command)[step->module]);
    if (step->kind == STEP_SYMBOL)
        return find_symbol(module->module, context, step, &target->symbol, error);

    target->kernel = loaded_module_find(module->module, step_name(step), error);
    if (!target->kernel || !kernel_check(target->kernel, context, step, error))
        return false;
    task->solo |= !kernel_fits_graph(target->kernel, step);
    return true;
}

bool task_resolve(Task *task, Context *context, GHashTable *attachments, GError **error)
{
    const RecordStep *step = record_first_step(task->record);

    bind_buffers(task, attachments);
    for (uint32_t i = 0; i < task->record->step_count; i++, step = step_next(step)) {
        if (!resolve_step(task, context, attachments, step, &task->targets[i], error))
            return false;
    }
    task->resolved = true;
    return true;
}

static CUdeviceptr address_of(const Task *task, const Relocation *relocation)
{
    return task->bindings[relocation->buffer].address + relocation->buffer_offset;
}

/* The simulator can hold a kernel to each buffer's exact bytes, wherever the buffer lies. A write
 * that hits a guard is left for the guard to show, as on a card, unless its place is being sought.
 */
static CUdeviceptr view_of(const Task *task, uint32_t index)
{
    Binding *binding = &task->bindings[index];

    if (binding->view && binding->viewed == binding->address)
        return binding->view;

    g_autofree char *name = task_describe_buffer(task, index);
    /* A fenced buffer is held to its bytes when it is against an end of its fence. */
    bool is_exact = (task->record->flags & RECORD_CHECK) && binding->place.home != HOME_FENCE;
    SimViewSpec spec = {
        .address = binding->address,
        .size_bytes = record_buffers(task->record)[index].size_bytes,
        .read_slack_bytes = is_exact ? 0 : binding->slack_bytes,
        .guard_bytes = task->command->flags & JOB_LOCATE ? 0 : binding->slack_bytes,
        .name = name,
    };

    cu.SimViewDestroy(binding->view);
    binding->viewed = binding->address;
    binding->view = cu.SimViewCreate(&spec);
    return binding->view;
}

static CUdeviceptr kernel_address_of(const Task *task, const Relocation *relocation)
{
    if (!cu.SimViewCreate)
        return address_of(task, relocation);
    return view_of(task, relocation->buffer) + relocation->buffer_offset;
}

/* The bytes of each element type, in the order of CUtensorMapDataType. Packed types count as 1. */
static uint64_t element_bytes(unsigned data_type)
{
    static const uint8_t SIZES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

    return data_type < G_N_ELEMENTS(SIZES) ? SIZES[data_type] : 0;
}

static bool encode_tensor_map(const Task *task, Context *context, const Relocation *relocation,
                              char *bytes, GError **error)
{
    uint64_t room_bytes =
        record_buffers(task->record)[relocation->buffer].size_bytes - relocation->buffer_offset;
    _Alignas(128) CUtensorMap map;
    TensorMapSpec spec;

    memcpy(&spec, bytes, sizeof spec);
    if (spec.rank < 1 || spec.rank > TENSOR_MAP_MAX_RANK)
        return fail(error, STATUS_INVALID, "a tensor map's rank is from 1 to %d, not %u",
                    TENSOR_MAP_MAX_RANK, spec.rank);

    double extent_bytes = (double)spec.dims[0] * (double)element_bytes(spec.data_type);
    for (unsigned i = 1; i < spec.rank; i++)
        extent_bytes += ((double)spec.dims[i] - 1) * (double)spec.strides_bytes[i - 1];
    if (spec.interleave == 0 && extent_bytes > (double)room_bytes)
        return fail(error, STATUS_INVALID,
                    "a tensor map spans %.0f bytes, but its buffer has %" PRIu64, extent_bytes,
                    room_bytes);

    CUresult result = cu.TensorMapEncodeTiled(
        &map, spec.data_type, spec.rank, GSIZE_TO_POINTER(address_of(task, relocation)), spec.dims,
        spec.strides_bytes, spec.box, spec.element_strides, spec.interleave, spec.swizzle,
        spec.l2_promotion, spec.oob_fill);
    memcpy(bytes, &map, sizeof map);
    return context_attempt(context, result, STATUS_INVALID, "the tensor map was refused", error);
}

static bool relocate(const Task *task, Context *context, const RecordStep *step, GError **error)
{
    for (uint32_t i = 0; i < step->relocation_count; i++) {
        const Relocation *relocation = &step_relocations(step)[i];
        char *bytes = step_arguments(step) + relocation->at;

        if (relocation->kind == RELOCATE_ADDRESS)
            memcpy(bytes, &(CUdeviceptr){kernel_address_of(task, relocation)}, sizeof(CUdeviceptr));
        else if (!encode_tensor_map(task, context, relocation, bytes, error))
            return false;
    }
    return true;
}

static bool enqueue_launch(Context *context, GraphCache *cache, const RecordStep *step,
                           Kernel *kernel, GError **error)
{
    KernelLaunch node = {.function = kernel->function,
                         .grid = {step->grid[0], step->grid[1], step->grid[2]},
                         .block = {step->block[0], step->block[1], step->block[2]},
                         .shared_bytes = step->shared_bytes,
                         .argument_count = step->argument_count,
                         .argument_sizes = step_argument_sizes(step),
                         .arguments = step_arguments(step)};

    if (kernel_fits_graph(kernel, step)) {
        graph_cache_add(cache, &node);
        return true;
    }

    CUlaunchAttribute attributes[2];
    unsigned count = 0;
    if (step->cluster[0])
        attributes[count++] = (CUlaunchAttribute){
            .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            .value.clusterDim = {step->cluster[0], step->cluster[1], step->cluster[2]}};
    if (step->flags & STEP_COOPERATIVE)
        attributes[count++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    if (!context_attempt(context, graph_cache_launch(cache, &node, attributes, count),
                         STATUS_INVALID, "the driver refused the launch", error)) {
        g_prefix_error(error, "%.128s, with grid %u,%u,%u and block %u,%u,%u: ", kernel->name,
                       node.grid[0], node.grid[1], node.grid[2], node.block[0], node.block[1],
                       node.block[2]);
        return false;
    }
    kernel_note_accepted(kernel, step);
    return true;
}

static bool enqueue_copy(const Task *task, Context *context, CUstream stream,
                         const RecordStep *step, const Target *target, GError **error)
{
    const Relocation *relocations = step_relocations(step);
    CUdeviceptr to = address_of(task, &relocations[0]), from = target->symbol;

    if (step->kind == STEP_COPY) {
        from = address_of(task, &relocations[1]);
    } else if (!(step->flags & STEP_READ_BACK)) {
        from = to;
        to = target->symbol;
    }
    return step->copy_bytes == 0 ||
           context_attempt(context, cu.MemcpyDtoDAsync(to, from, step->copy_bytes, stream),
                           STATUS_INTERRUPTED, "cuMemcpyDtoDAsync", error);
}

static void prepare_to_locate(const Task *task, Context *context, const RecordStep *launch,
                              const Kernel *kernel)
{
    g_autofree Extent *buffers = g_new(Extent, task->record->buffer_count);

    for (uint32_t i = 0; i < task->record->buffer_count; i++)
        buffers[i] =
            (Extent){task->bindings[i].address, record_buffers(task->record)[i].size_bytes};
    locate_before_launch(context, task->command, buffers, kernel, launch);
}

bool task_enqueue_step(Task *task, uint32_t index, const RecordStep *step, Context *context,
                       GraphCache *cache, CUstream stream, GError **error)
{
    if (step->kind == STEP_LAUNCH && (task->command->flags & JOB_LOCATE))
        prepare_to_locate(task, context, step, task->targets[index].kernel);
    if (step->kind == STEP_LAUNCH)
        return relocate(task, context, step, error) &&
               enqueue_launch(context, cache, step, task->targets[index].kernel, error);
    graph_cache_flush(cache);
    return enqueue_copy(task, context, stream, step, &task->targets[index], error);
}

bool task_enqueue(Task *task, Context *context, GraphCache *cache, CUstream stream, GError **error)
{
    const RecordStep *step = record_first_step(task->record);

    for (uint32_t i = 0; i < task->record->step_count; i++, step = step_next(step)) {
        if (!task_enqueue_step(task, i, step, context, cache, stream, error))
            return false;
    }
    return true;
}

static uint32_t argument_at(const RecordStep *step, uint32_t at)
{
    uint32_t index = 0;

    for (uint32_t end = step_argument_sizes(step)[0]; end <= at;)
        end += step_argument_sizes(step)[++index];
    return index;
}

char *task_describe_buffer(const Task *task, uint32_t index)
{
    const RecordStep *step = record_first_step(task->record);
    uint64_t size_bytes = record_buffers(task->record)[index].size_bytes;

    for (uint32_t i = 0; i < task->record->step_count; i++, step = step_next(step)) {
        for (uint32_t j = 0; step->kind == STEP_LAUNCH && j < step->relocation_count; j++) {
            const Relocation *relocation = &step_relocations(step)[j];

            if (relocation->buffer == index)
                return g_strdup_printf("argument %u of %.128s (a buffer of %" PRIu64 " bytes)",
                                       argument_at(step, relocation->at),
                                       task->targets[i].kernel->name, size_bytes);
        }
    }
    return g_strdup_printf("buffer %u (of %" PRIu64 " bytes)", index, size_bytes);
}

char *task_describe_bytes(uint64_t count, int64_t first, int64_t last)
{
    if (count == 1)
        return g_strdup_printf("1 byte, at offset %" PRId64, first);
    return g_strdup_printf("%" PRIu64 " bytes, from offset %" PRId64 " to %" PRId64, count, first,
                           last);
}
