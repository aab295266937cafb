/* What every verb that runs a job shares: its flags, waiting for it, and reporting its end. */
#pragma once

#include "command.h"

typedef struct {
    uint64_t timeout_ms; /* 0: the library's default */
    int32_t priority;
    bool has_priority;
    const char *device;
    uint64_t stack_bytes, heap_bytes; /* 0: the default */
} JobOptions;

/* --timeout, --priority and --device, which go to `options`, and --queue-limit and --private. */
void job_add_flags(Command *command, JobOptions *options);
/* Once, if CUDA_VISIBLE_DEVICES suggests that the user means other GPUs than the job may get. */
void job_warn_of_placement(Command *command, const JobOptions *options);
/* An empty job with these options. The command is connected. */
gpuq_job *job_new(Command *command, const JobOptions *options);

/* Runs the job to its end, waiting out `busy`; SIGINT and SIGTERM cancel it. True means that it has
 * ended, with any status. False means that it was never accepted. */
bool job_run(Command *command, gpuq_job *job, GError **error);

/* The object that --json prints for a job that has ended, to which a verb may add. */
cJSON *job_outcome(const Command *command, const gpuq_job *job);
/* Prints the job's log and how it ended, or job_outcome(), and raises the exit code. */
void job_report(Command *command, const gpuq_job *job);

/* How a job ended, whether it was attached or not. The texts are borrowed. */
typedef struct {
    uint64_t id;
    gpuq_status status;
    const char *message, *log, *device;
    bool simulated;
    /* One of the two, for its warnings and samples. */
    const gpuq_job *job;
    const gpuq_result *result;
    uint64_t time_ns[GPUQ_STAGE_FINISH + 1];
} JobEnd;

void job_report_end(Command *command, const JobEnd *end);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(gpuq_job, gpuq_job_free)
