/* A test as a conversation with a daemon of its own:
 *
 *     fixture_init(&argc, &argv);
 *     fixture_add("/jobs/saxpy", NULL, test_saxpy);
 *     fixture_add("/jobs/one-gpu", DAEMON(.gpus = 1, .flags = "--set daemon.spares=1"), test_one);
 *     return fixture_run();
 *
 * Teardown fails on a descriptor that the test or the daemon has leaked, on a charge or device
 * memory that is still held, and on all that daemon_stop() checks. A test may end the daemon
 * itself, with daemon_signal() or daemon_wait(), and may start it again. */
#pragma once

#include "tests/support/jobs.h"

#define DAEMON(...) (&(const DaemonSpec){__VA_ARGS__})
#define SIMULATED(...) DAEMON(.simulator_only = true, __VA_ARGS__)

typedef struct {
    Daemon *daemon;
    Peer *peer;
    const DaemonSpec *spec;
    const void *data;
} Fixture;

typedef void (*FixtureTest)(Fixture *fixture);

void fixture_init(int *argc, char ***argv);
/* A NULL `spec` means four simulated GPUs. On real ones, where a daemon is slow to start, such
 * tests share one: they must leave it running, and not expect its counters to start at 0. */
void fixture_add(const char *path, const DaemonSpec *spec, FixtureTest test);
void fixture_add_data(const char *path, const DaemonSpec *spec, FixtureTest test, const void *data);
int fixture_run(void);

/* Marks the test as skipped, and returns true, if such a daemon cannot be had here. */
bool skip_unless_possible(const DaemonSpec *spec);
