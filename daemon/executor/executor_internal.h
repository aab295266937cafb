/* What the parts of an executor share. All of it belongs to the thread that steps it. */
#pragma once

#include "daemon/base/list.h"
#include "daemon/executor/executor.h"
#include "daemon/executor/instrument/instrument.h"
#include "daemon/executor/listening.h"

struct Executor {
    WireEnd end;
    Ring commands, reports;
    Context context;
    StreamSlots slots;
    Instrument *instrument;
    GHashTable *attachments; /* by id */
    Zones zones;
    Listening listening;

    GQueue waiting;       /* tasks */
    GPtrArray *rollbacks; /* for the next task, or NULL */
    GPtrArray *garbage;   /* attachments that can be freed only on an idle context */
    int64_t trim_at_ns;

    /* A job with claims was handed back, so those that may depend on it must be too. The next job
     * that is alone shows that the worker has seen them all. */
    bool returning;
    bool survey_wanted, stop_wanted, ended;
};

static inline bool slot_is_on_instrument(const StreamSlot *slot)
{
    return record_is_tuned(((const Task *)list_first(&slot->tasks))->record);
}

/* reports.c. The worker sees none until they are published, which report_memory() and
 * report_death() do themselves. */
void report_add(Executor *executor, ReportKind kind, const Report *head, const char *message,
                const char *log);
void report_bytes(Executor *executor, ReportKind kind, const void *data, size_t size_bytes);
void report_task(Executor *executor, const Task *task, Report head);
void report_memory(Executor *executor, ReportKind kind);
void report_death(Executor *executor);
void reports_publish(Executor *executor);
/* The driver prints what kernels have printed only in a synchronising call, so this waits for any
 * that are running. */
void report_flush_printed(Executor *executor);

/* start.c. Launches one batch of the jobs that are waiting now; it never waits for more. Returns
 * whether any job left the queue. */
bool start_batch(Executor *executor, int64_t now_ns);

/* finish.c. Reports the batches that are over. Returns whether any stream slot moved on. */
bool finish_batches(Executor *executor, int64_t now_ns);
