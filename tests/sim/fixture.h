/* Tests of the simulated driver. It is configured once for each process, and a fault spoils that
 * process, so every test runs in a child of its own. */
#pragma once

#include "tests/sim/gpu.h"

/* The simulator, loaded but not initialised, with two GPUs of 64 and 32 MiB unless the test sets
 * GPUQ_SIM_DEVICES. */
extern Gpu sim;

/* The patterns are globs for the child's output, or NULL. */
void add_test(const char *path, void (*body)(void));
void add_test_printing(const char *path, void (*body)(void), const char *out, const char *err);

/* Runs `body` in a fork, which must come before the simulator's first call, and returns its wait
 * status. */
int run_forked(void (*body)(void));

/* Gives this process and its forks one GPUQ_SIM_STATE. */
void share_state(void);

/* A kernel of basic.cu, loaded on first use. */
CUfunction basic(const char *name);
CUresult launch(CUfunction function, unsigned blocks, unsigned threads, CUstream stream,
                void **arguments);

/* Starts a kernel that runs until the flag that is returned is set. */
_Atomic int *hold_stream(CUstream stream);
