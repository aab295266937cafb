/* The worker's end of one executor, wherever that runs: in a child process, or in the worker's own
 * thread. Only starting and stopping differ. A runner belongs to its worker's thread. */
#pragma once

#include "daemon/child.h"
#include "daemon/executor/executor.h"
#include "daemon/worker/fleet.h"

typedef struct {
    const char *library;
    bool simulated;
    bool in_thread;
    bool spin;
} RunnerOptions;

typedef struct {
    Seat *seat;
    unsigned gpu;
    Wire *wire;
    Ring commands, reports;
    int socket, doorbell;
    GArray *outbox; /* of Letter */

    Child child;
    int output_fd; /* the child's stdout and stderr */

    Executor *executor; /* in this thread */
    int executor_socket;

    GError *failure; /* it could not be started */
    bool killed;
    bool over; /* it has exited, or stepped for the last time, or never began */
} Runner;

/* Never fails: a runner that could not start is `over` at once. */
Runner *runner_new(Seat *seat, const RunnerOptions *options, int worker_doorbell);
/* For one that is `over`. Says how it ended, or returns NULL if that was well. */
char *runner_reap(Runner *runner);
void runner_free(Runner *runner);

/* Sends as much of the outbox as there is room for. */
void runner_flush(Runner *runner);
/* Feeds the executor's reports to the fleet, whose lock is held. */
void runner_read_reports(Runner *runner, int64_t now_ns);
/* What the child has printed since the last call, or NULL. */
char *runner_take_output(Runner *runner);
