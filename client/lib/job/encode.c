#include "client/lib/job/encode.h"

#include "client/lib/job/relay.h"

#include <string.h>

static gpuq_status measure_step(gpuq_job *job, uint32_t index, uint64_t *size_bytes)
{
    gpuq_launch *step = job->steps.items[index];
    uint64_t argument_bytes = 0;

    for (uint32_t i = 0; i < step->arguments.count; i++) {
        Argument *argument = &step->arguments.items[i];

        if (argument->size_bytes == 0)
            return error_set(GPUQ_INVALID,
                             "argument %u of step %u is not set, though a later one is", i, index);
        argument->offset = argument_bytes;
        argument_bytes += argument->size_bytes;
    }
    step->head.argument_count = step->arguments.count;
    step->head.relocation_count = step->patches.count;
    step->head.size_bytes = step_bytes(step->patches.count, step->arguments.count,
                                       step->head.name_bytes, argument_bytes);
    /* A symbol is set from all of its buffer, which may have been resized since. */
    if (step->head.kind == STEP_SYMBOL)
        step->head.copy_bytes =
            job->buffers.items[step->patches.items[0].relocation.buffer]->size_bytes;
    *size_bytes += step->head.size_bytes;
    return GPUQ_OK;
}

gpuq_status job_measure(gpuq_job *job)
{
    uint64_t size_bytes = record_tables_bytes(job->modules.count, job->buffers.count);

    if (job->error != GPUQ_OK)
        return error_set(job->error, "%s", job->error_message ?: "this process is out of memory");
    for (uint32_t i = 0; i < job->steps.count; i++) {
        if (measure_step(job, i, &size_bytes))
            return GPUQ_INVALID;
    }
    for (uint32_t i = 0; i < job->buffers.count; i++)
        size_bytes += job->buffers.items[i]->label ? strlen(job->buffers.items[i]->label) + 1 : 0;
    if (size_bytes > RECORD_MAX_BYTES)
        return error_set(GPUQ_TOO_LARGE,
                         "the job's steps and arguments take %zu bytes, past the limit of %zu",
                         (size_t)size_bytes, RECORD_MAX_BYTES);

    job->head.size_bytes = size_bytes;
    job->head.module_count = job->modules.count;
    job->head.buffer_count = job->buffers.count;
    job->head.step_count = job->steps.count;
    return GPUQ_OK;
}

static Transfer encode_range(const gpuq_job *job, const HostRange *range)
{
    if (range->size_bytes == 0)
        return (Transfer){0};

    const Region *region = (range->block ?: job->staging)->region;
    size_t offset = range->block ? (size_t)(range->host - region->base)
                                 : block_offset(job->staging) + range->staging_offset;
    return (Transfer){region->id, offset, range->buffer_offset, range->size_bytes};
}

static RecordBuffer encode_buffer(const gpuq_job *job, const gpuq_buffer *buffer)
{
    /* A kernel may use its copy of an input as scratch, so no job may run twice on a relay. */
    if (buffer->cuda.relay)
        return (RecordBuffer){.kind = BUFFER_RESIDENT,
                              .access = ACCESS_WRITE,
                              .size_bytes = buffer->size_bytes,
                              .resident = buffer->cuda.relay->resident->id};

    bool replaces = buffer->access == ACCESS_WRITE &&
                    (buffer->replaces || buffer->source.size_bytes == buffer->size_bytes);

    return (RecordBuffer){.kind = buffer->kind,
                          .access = replaces ? ACCESS_REPLACE : buffer->access,
                          .status = buffer->verdict,
                          .size_bytes = buffer->size_bytes,
                          .resident = buffer->resident ? buffer->resident->id : 0,
                          .source = encode_range(job, &buffer->source),
                          .destination = encode_range(job, &buffer->destination)};
}

static void encode_step(const gpuq_launch *step, RecordStep *out)
{
    /* The padding at the end comes first, so that what follows can overwrite part of it. */
    memset((char *)out + step->head.size_bytes - 8, 0, 8);
    *out = step->head;
    for (uint32_t i = 0; i < step->patches.count; i++) {
        const Patch *patch = &step->patches.items[i];
        Relocation relocation = patch->relocation;

        if (step->head.kind == STEP_LAUNCH)
            relocation.at += step->arguments.items[patch->argument].offset;
        step_relocations(out)[i] = relocation;
    }
    *(char *)mempcpy(step_name(out), step->name.items, step->head.name_bytes) = '\0';
    for (uint32_t i = 0; i < step->arguments.count; i++) {
        const Argument *argument = &step->arguments.items[i];

        step_argument_sizes(out)[i] = argument->size_bytes;
        memcpy(step_arguments(out) + argument->offset,
               argument->size_bytes > ARGUMENT_INLINE_BYTES ? argument->heap : argument->bytes,
               argument->size_bytes);
    }
}

void job_encode(const gpuq_job *job, Record *record)
{
    *record = job->head;
    for (uint32_t i = 0; i < job->modules.count; i++)
        record_modules(record)[i] = job->modules.items[i]->id;

    RecordStep *step = record_first_step(record);
    for (uint32_t i = 0; i < job->steps.count; i++, step = step_next(step))
        encode_step(job->steps.items[i], step);

    char *label = (char *)step;
    for (uint32_t i = 0; i < job->buffers.count; i++) {
        const gpuq_buffer *buffer = job->buffers.items[i];

        record_buffers(record)[i] = encode_buffer(job, buffer);
        if (buffer->label) {
            record_buffers(record)[i].label_offset = label - (char *)record;
            label = stpcpy(label, buffer->label) + 1;
        }
    }
}
