/* An executor: one CUDA context with its streams, memory and modules, driven by one step function
 * over the rings in wire.h. No step waits for a running kernel. Whoever calls it, a child process
 * or the worker thread itself, has opened the driver first. */
#pragma once

#include "daemon/ipc/wire.h"

typedef struct Executor Executor;

/* Reports REPORT_READY or REPORT_DYING. The wire and its descriptors stay the caller's. */
Executor *executor_new(const WireEnd *end, ExecutorKind kind, const char *uuid, bool simulated);
/* Releases everything in order, which is only possible if executor_can_be_freed(). */
void executor_free(Executor *executor);
/* Otherwise work may still be on the GPU, and only the end of the process will stop it. */
bool executor_can_be_freed(const Executor *executor);

typedef enum {
    EXECUTOR_WORKED,
    EXECUTOR_WAITING,
    EXECUTOR_ENDED, /* it was told to stop, or has reported that it is dying */
} ExecutorStep;

ExecutorStep executor_step(Executor *executor, int64_t now_ns);
/* When to step again if no command comes first. */
int64_t executor_deadline_ns(const Executor *executor, int64_t now_ns);

/* Whether a batch should end so soon that it is worth spinning for. */
bool executor_expects_an_end(const Executor *executor, int64_t now_ns);
/* For one in a process of its own: sleeps until a command comes, or `until_ns`. True if it was
 * woken by a client, whose job is then on its way. */
bool executor_sleep(Executor *executor, int64_t until_ns, int64_t now_ns);

/* The child process of `--isolation process`. Its arguments are the driver's library, the GPU's
 * UUID, "simulated" or "real", "spin" or "sleep", and its kind; its descriptors are the wire, the
 * socket, its own doorbell and the worker's. */
int executor_child_main(char **arguments);
