/* gpuq-bench runs gpuqd and each baseline in the same run, and checks what both compute. Every
 * trial runs in child processes, so that each starts clean and the program itself holds no context.
 */
#pragma once

#include "daemon/device/driver.h"
#include "gpuq.h"
#include "protocol/json.h"
#include "protocol/spin.h"

typedef struct {
    bool simulate;    /* try the benchmark itself out, at small sizes */
    int64_t trial_ns; /* how long a timed loop runs */
    unsigned turns;   /* how often a case takes its turn with its baselines */
    char *directory;  /* for temporary files */
    char *prefix;     /* above bin/, lib/ and share/ */
    char **daemon_flags;
    GPid daemon;
} Bench;

extern Bench bench;

/* ---- harness.c ------------------------------------------------------------------------------ */

G_NORETURN void die(const char *format, ...) G_GNUC_PRINTF(1, 2);
#define CU(call) cu_require(cu.call, #call)
void cu_require(CUresult result, const char *call);
void require(gpuq_status status);

/* A path under the build tree, such as "share/bench/workloads.ptx". */
char *bench_path(const char *relative);
char *workloads_path(void);
/* `flags` is split at spaces. Clients find the daemon through $GPUQ_SOCKET. */
void daemon_start(const char *flags);
/* With the default settings, on one GPU, unless one is running. */
void daemon_need(void);
void daemon_stop(void);
cJSON *daemon_status(gpuq_client *client);
/* Until no executor is starting or stopping. */
void daemon_settle(gpuq_client *client);

/* The workloads' module through the daemon; `options` may be NULL. */
gpuq_client *open_client(const gpuq_options *options, gpuq_module **module);
/* The same in a context of this process's own. */
CUmodule open_context(void);
CUfunction find_function(CUmodule module, const char *name);
void *pinned_alloc(size_t size_bytes);
/* In an open context, for one trial. Returns GB/s in all, and leaves `in`'s bytes in `out`. */
double copy_both_ways(const void *in, void *out, size_t size_bytes, int copies_to_a_wait);
/* Gives a launch of linger() as many threads as the GPU holds at once. */
void fill_gpu(gpuq_launch *launch);
gpuq_launch *linger_launch(gpuq_job *job, gpuq_module *module, int64_t ns, uint32_t value);
gpuq_job *linger_job(gpuq_client *client, gpuq_module *module, int64_t ns, uint32_t value,
                     uint32_t *out);

/* Sorts the values. */
double percentile(double *values, size_t count, double fraction);

typedef struct {
    double value, second, third;
} Figures;

typedef Figures (*Trial)(void);

/* Returns the sums of what the processes returned. It starts the daemon if need be. */
Figures trial_run(Trial trial, unsigned processes);
/* The same for a baseline. The daemon, if there is one, is idle meanwhile. */
Figures baseline_run(Trial trial, unsigned processes);
/* The same under a private MPS daemon, with gpuqd stopped; NaN if there is no MPS. */
Figures baseline_run_under_mps(Trial trial, unsigned processes);
/* Waits for the trial's other processes, and returns the time. */
int64_t trial_begin(void);

/* ---- report.c ------------------------------------------------------------------------------- */

typedef struct {
    const char *name, *unit;
    double value;
    const char *baseline_name; /* NULL for a figure that stands alone */
    double baseline;
    const char *goal; /* NULL, or what value / baseline should be, as ">=4" or "<=1.3" */
} Row;

/* A case reports the same rows in each of its turns. They are printed when it ends. */
void report_row(Row row);
void report_end_turn(void);
void report_end_case(void);
void report_begin(const cJSON *status);
void report_write_json(const char *path);

/* ---- The cases ------------------------------------------------------------------------------ */

void case_latency(void);
void case_pause(void);
void case_pipelined(void);
void case_users(void);
void case_overlap(void);
void case_sizes(void);
void case_mixed(void);
void case_processes(void);
void case_short_kernels(void);
void case_costs(void);
void case_bandwidth(void);
void case_malloc(void);
void case_modules(void);
void case_cli(void);
void case_crashes(void);
void case_hang(void);
void case_fairness(void);
void case_solver(void);
void case_streaming(void);
void case_metg(void);
void case_heat(void);
void case_timing(void);
void case_gpus(void);
void case_scale(void);

/* What a new CUDA process has to do for one job. */
int one_job_main(void);
