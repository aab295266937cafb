/* What the rig's two halves share. It belongs to the executor's thread. */
#pragma once

#include "daemon/executor/rig.h"
#include "daemon/executor/rig_kernels.h"

typedef enum {
    PHASE_RUNNING,
    PHASE_CLOSING,
    PHASE_SETTLED,
    PHASE_PROBING,
} Phase;

/* The scans of one buffer. */
typedef enum {
    SCAN_BEFORE,
    SCAN_AFTER,
    SCAN_CHANGED,
    SCAN_NONZERO,
    SCAN_UNTOUCHED,
    SCAN_COUNT,
} Scan;

/* In pinned memory. */
typedef struct {
    RigSignals signals;
    Tally tallies[RECORD_MAX_BUFFERS][SCAN_COUNT];
} RigHost;

struct Rig {
    Lanes *lanes;
    Context *context;
    GHashTable *attachments;
    CUmodule module;
    CUfunction compare, untouched, gate, watch;
    CUevent start, stop;
    RigHost *host;
    CUdeviceptr host_on_gpu;
    int multiprocessors, l2_bytes;

    /* For one job. */
    Lane *lane;
    Task *task;
    Record *record; /* as it came, since launching patches the task's own */
    Phase phase;
    uint32_t runs; /* that have been started */
    int64_t launched_ns;
    /* One allocation: the tallies, copies of buffers, and what is read to empty the L2 cache. */
    CUdeviceptr workspace, copies[RECORD_MAX_BUFFERS], filler;
    GArray *samples_ns;
    GQueue warnings;
};

static inline bool buffer_is_input(const RecordBuffer *buffer)
{
    return buffer->kind == BUFFER_TEMPORARY && buffer->source.size_bytes &&
           !buffer->destination.size_bytes;
}

static inline bool buffer_is_output(const RecordBuffer *buffer)
{
    return buffer->kind == BUFFER_TEMPORARY && !buffer->source.size_bytes &&
           buffer->destination.size_bytes;
}

static inline size_t rig_tallies_bytes(const Record *record)
{
    return (size_t)record->buffer_count * SCAN_COUNT * sizeof(Tally);
}

/* ---- rig.c: each puts work on the lane's stream, and a failure kills the context ------------- */

void rig_fill(Rig *rig, CUdeviceptr address, uint8_t byte, uint64_t size_bytes);
void rig_copy(Rig *rig, CUdeviceptr to, CUdeviceptr from, uint64_t size_bytes);
/* Runs rig_compare() or rig_untouched(). */
void rig_scan(Rig *rig, CUfunction kernel, CUdeviceptr address, CUdeviceptr reference,
              uint64_t byte, uint64_t size_bytes, CUdeviceptr tally);

/* ---- rig_checks.c --------------------------------------------------------------------------- */

void rig_warn(Rig *rig, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* These put work on the stream. The scans' tallies are in `host` once it is done. */
void checks_paint_margins(Rig *rig);
void checks_scan_run(Rig *rig);
void checks_poison_outputs(Rig *rig);
void checks_scan_probe(Rig *rig);

/* Gives the task its error, if the run did harm. */
void checks_judge_run(Rig *rig);
/* Whether a run on poisoned outputs is both needed and safe. Warns if it is only needed. */
bool checks_want_probe(Rig *rig);
void checks_judge_probe(Rig *rig);
