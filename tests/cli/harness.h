/* Running the gpuq binary against a daemon of the test's own: on two simulated GPUs or, with
 * GPUQ_TEST_GPU=1, on the real ones. Every helper aborts the test if it fails. */
#pragma once

#include "client/cli/json.h"
#include "client/cli/npy.h"
#include "scratch.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    GPid pid;
    char *line;
    int out_fd, err_fd;
    /* After run_finish(). */
    int exit_code;
    char *out, *err;
} Run;

/* `line` is a shell command, in which gpuq is the one under test. */
Run *run_start(const char *line);
/* Waits until its standard error holds `part`; false if it ends first. */
bool run_await(Run *run, const char *part);
void run_finish(Run *run, int exit_code);
void run_free(Run *run);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Run, run_free)

/* Each runs a command and checks its exit code. `part` must be in its standard error. */
Run *run(int exit_code, const char *line);
void expect(int exit_code, const char *part, const char *line);
void expect_ok(const char *line);
/* Adds --json, and returns the one object that is printed, whose status is checked. */
cJSON *run_json(int exit_code, const char *status, const char *line);

typedef struct {
    Run *process;
    char *directory, *socket_path;
} Daemon;

/* With a real GPU asked for and none there, this ends the program as skipped. */
Daemon *daemon_start(const char *isolation);
/* It must exit cleanly, unless `signal` is SIGKILL. */
void daemon_stop(Daemon *daemon, int signal);
bool on_real_gpu(void);

/* Runs the tests, with $GPUQ_SOCKET naming a daemon that they share, and $DATA and $EXAMPLES the
 * folders of modules. If `why_skip` is given and returns a reason, they are skipped. */
int harness_run(const char *(*why_skip)(void));

/* Waits until `gpuq list` shows a job in this state, and returns its id. */
uint64_t await_job(const char *state);

/* Writes PTX whose only kernel, declared as in "idle()", sleeps for 8 seconds. */
void put_sleeper(const char *path, const char *declaration);
void put_floats(const char *path, const char *shape, const float *values);
void assert_floats(const char *path, const char *shape, const float *values);
