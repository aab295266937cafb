/* Takes results in, and finishes their jobs. Any thread calls it, with the client's lock. */
#pragma once

#include "client/lib/job/job.h"

/* A client's `foresee_result`, `on_result` and `on_loss`. */
void jobs_foresee_result(gpuq_client *client, const Result *result, size_t size_bytes);
void jobs_on_result(gpuq_client *client, const Result *result, size_t size_bytes);
void jobs_on_loss(gpuq_client *client);

/* For a job that has its result: has it finished by whoever waits for it. */
void job_arrive(gpuq_job *job);
/* For a job that has arrived: delivers its outputs, after which its status is final. */
void job_deliver(gpuq_job *job);
/* Then gives back all that it held. job_finish() also makes it idle. */
void job_settle(gpuq_job *job);
void job_finish(gpuq_job *job);

void client_count_in_flight(gpuq_client *client, const gpuq_job *job, int change);
void client_note_finished(gpuq_client *client, const gpuq_job *job);
