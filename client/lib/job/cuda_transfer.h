/* Moves the bytes of a job's CUDA buffers, each through a relay or else through host memory. The
 * thread that submits or finishes the job calls it, without the client's lock. */
#pragma once

#include "client/lib/job/job.h"

/* Reads the sources, and waits for this process's work on mapped residents. Whatever it returns,
 * job_release_cuda() must follow. */
gpuq_status job_send_cuda(gpuq_job *job);
/* For a job that has lost its relays: gives it the same sources by way of the host. */
gpuq_status job_reroute_cuda(gpuq_job *job);
/* Writes the destinations if the job has ended GPUQ_OK, and fails the job if that cannot be done.
 */
void job_deliver_cuda(gpuq_job *job);
void job_release_cuda(gpuq_job *job);
/* Whether the daemon gave the job up only because it took a relay for a resident, whose contents
 * the job might have changed. Its sources are as they were, so it can be sent again. */
bool job_lost_its_relays(const gpuq_job *job);
