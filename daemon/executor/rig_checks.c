/* What a checked job is examined for, and how that is put into words. */
#include "daemon/executor/rig_internal.h"

#include "daemon/error.h"

#include <inttypes.h>

#define MAX_WARNINGS 32

void rig_warn(Rig *rig, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (rig->warnings.length < MAX_WARNINGS)
        g_queue_push_tail(&rig->warnings, g_strdup_vprintf(format, args));
    else if (rig->warnings.length == MAX_WARNINGS)
        g_queue_push_tail(&rig->warnings, g_strdup("further warnings were dropped"));
    va_end(args);
}

static const RecordBuffer *buffer_at(const Rig *rig, uint32_t index)
{
    return &record_buffers(rig->record)[index];
}

static CUdeviceptr tally_of(const Rig *rig, uint32_t index, Scan scan)
{
    return rig->workspace + ((size_t)index * SCAN_COUNT + scan) * sizeof(Tally);
}

static void fetch_tallies(Rig *rig)
{
    if (rig->record->buffer_count > 0)
        context_require(rig->context,
                        cu.MemcpyDtoHAsync(rig->host->tallies, rig->workspace,
                                           rig_tallies_bytes(rig->record), rig->lane->stream),
                        "cuMemcpyDtoHAsync");
}

/* ---- Margins: what lies beyond the guards that every buffer has ----------------------------- */

/* From the buffer's first byte. */
static int64_t margin_offset(const Rig *rig, uint32_t index, Scan side)
{
    const RecordBuffer *buffer = buffer_at(rig, index);

    return side == SCAN_BEFORE
               ? -(int64_t)(layout_margin_bytes(rig->record, buffer) + GUARD_BYTES)
               : (int64_t)(buffer->size_bytes + GUARD_AFTER_BYTES(buffer->size_bytes));
}

/* It differs between neighbours, and is of moderate size as any floating-point type. */
static uint8_t margin_byte(uint32_t index)
{
    return 0x3b + index % 5;
}

void checks_paint_margins(Rig *rig)
{
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        for (Scan side = SCAN_BEFORE; side <= SCAN_AFTER; side++)
            rig_fill(rig, rig->task->bindings[i].address + margin_offset(rig, i, side),
                     margin_byte(i), layout_margin_bytes(rig->record, buffer_at(rig, i)));
    }
}

/* ---- The real run --------------------------------------------------------------------------- */

void checks_scan_run(Rig *rig)
{
    rig_fill(rig, rig->workspace, 0, rig_tallies_bytes(rig->record));
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        const RecordBuffer *buffer = buffer_at(rig, i);
        CUdeviceptr address = rig->task->bindings[i].address;

        for (Scan side = SCAN_BEFORE; side <= SCAN_AFTER; side++)
            rig_scan(rig, rig->compare, address + margin_offset(rig, i, side), 0, margin_byte(i),
                     layout_margin_bytes(rig->record, buffer), tally_of(rig, i, side));
        if (buffer_is_input(buffer))
            rig_scan(rig, rig->compare, address, rig->copies[i], 0, buffer->size_bytes,
                     tally_of(rig, i, SCAN_CHANGED));
        if (buffer_is_output(buffer) && (rig->record->flags & RECORD_CHECK))
            rig_scan(rig, rig->compare, address, 0, 0, buffer->size_bytes,
                     tally_of(rig, i, SCAN_NONZERO));
    }
    fetch_tallies(rig);
}

/* As in "12 bytes, from offset 4 to 19". */
static char *describe_bytes(const Tally *tally, int64_t base)
{
    int64_t first = base + (int64_t)~tally->first_inverted;

    if (tally->count == 1)
        return g_strdup_printf("1 byte, at offset %" PRId64, first);
    return g_strdup_printf("%llu bytes, from offset %" PRId64 " to %" PRId64, tally->count, first,
                           base + (int64_t)tally->last);
}

static void list_harm(const Rig *rig, Scan scan, const char *deed, GString *list)
{
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        const Tally *tally = &rig->host->tallies[i][scan];

        if (tally->count == 0)
            continue;

        g_autofree char *buffer = task_describe_buffer(rig->task, i);
        g_autofree char *bytes =
            describe_bytes(tally, scan == SCAN_CHANGED ? 0 : margin_offset(rig, i, scan));
        g_string_append_printf(list, "%sthe kernel %s %s: %s", list->len ? "; " : "", deed, buffer,
                               bytes);
    }
}

void checks_judge_run(Rig *rig)
{
    g_autoptr(GString) list = g_string_new(NULL);

    list_harm(rig, SCAN_BEFORE, "wrote out of bounds, before the start of", list);
    list_harm(rig, SCAN_AFTER, "wrote out of bounds, past the end of", list);

    bool strayed = list->len > 0;
    list_harm(rig, SCAN_CHANGED, "changed its input,", list);
    if (list->len > 0)
        fail(&rig->task->error, strayed ? STATUS_FAULT : STATUS_CHECK_FAILED, "%s", list->str);
    if (strayed)
        rig->task->outcome = REPORT_GUARD;
}

/* ---- The probe: a second run, which tells bytes set to zero from bytes left alone ----------- */

static bool has_zeros(const Rig *rig, uint32_t index)
{
    return buffer_is_output(buffer_at(rig, index)) &&
           rig->host->tallies[index][SCAN_NONZERO].count < buffer_at(rig, index)->size_bytes;
}

bool checks_want_probe(Rig *rig)
{
    const char *obstacle = NULL;
    bool needed = false;

    if (!(rig->task->command->flags & JOB_MAY_CRASH))
        obstacle = "could crash, and end a daemon that has --isolation thread";
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        needed |= has_zeros(rig, i);
        if (buffer_at(rig, i)->access >= ACCESS_WRITE)
            obstacle = "could spoil the resident that the job writes";
    }
    if (needed && obstacle)
        rig_warn(rig, UNTOLD_WARNING "a second run %s", obstacle);
    return needed && !obstacle;
}

void checks_poison_outputs(Rig *rig)
{
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        if (has_zeros(rig, i))
            rig_fill(rig, rig->task->bindings[i].address, RIG_POISON,
                     buffer_at(rig, i)->size_bytes);
    }
}

void checks_scan_probe(Rig *rig)
{
    rig_fill(rig, rig->workspace, 0, rig_tallies_bytes(rig->record));
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        if (has_zeros(rig, i))
            rig_scan(rig, rig->untouched, rig->task->bindings[i].address, rig->copies[i],
                     RIG_POISON, buffer_at(rig, i)->size_bytes, tally_of(rig, i, SCAN_UNTOUCHED));
    }
    fetch_tallies(rig);
}

void checks_judge_probe(Rig *rig)
{
    for (uint32_t i = 0; i < rig->record->buffer_count; i++) {
        const Tally *tally = &rig->host->tallies[i][SCAN_UNTOUCHED];

        if (tally->count == 0)
            continue;

        g_autofree char *buffer = task_describe_buffer(rig->task, i);
        g_autofree char *bytes = describe_bytes(tally, 0);
        if (tally->unlike)
            rig_warn(rig, UNTOLD_WARNING "a second run wrote other parts of %s", buffer);
        else
            rig_warn(rig, "part of the output that is %s was never written: %s", buffer, bytes);
    }
}
