#include "client/lib/job/finish.h"

#include "client/lib/job/cuda_transfer.h"
#include "client/lib/job/event.h"
#include "client/lib/job/expect.h"
#include "client/lib/job/location.h"
#include "client/lib/job/referee.h"
#include "client/lib/job/staging.h"
#include "client/lib/job/tuning.h"
#include "client/lib/transport/lock.h"
#include "client/lib/transport/wait.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

void client_count_in_flight(gpuq_client *client, const gpuq_job *job, int change)
{
    client->in_flight += change;
    client->staged_bytes += change * job->staged_bytes;
    if (change < 0)
        client_wake(client, &client->in_flight);
    if (change < 0 && client->stalled_holds.first)
        holds_unstall(client);
}

void client_note_finished(gpuq_client *client, const gpuq_job *job)
{
    client_wake(client, job);
    if (--client->unfinished == 0)
        client_wake(client, &client->unfinished);
}

/* ---- Arrival -------------------------------------------------------------------------------- */

/* An application that runs the callbacks itself may be the one that is waiting for room, so there
 * a job makes room as soon as it has arrived. */
static bool makes_room_on_arrival(const gpuq_job *job)
{
    return job->client->own_loop && !job->blocking;
}

void job_arrive(gpuq_job *job)
{
    gpuq_client *client = job->client;

    job->arrived = true;
    if (job->blocking) {
        client_wake(client, job);
        return;
    }
    if (makes_room_on_arrival(job))
        client_count_in_flight(client, job, -1);
    if (client->own_loop && !client->arrived) {
        eventfd_write(client->poll_fd, 1);
        client_wake(client, NULL);
    } else if (!client->arrived) {
        client_wake(client, &client->thread);
    }
    job->next_arrived = NULL;
    *client->arrived_end = job;
    client->arrived_end = &job->next_arrived;
}

static void arrive(gpuq_client *client, uint32_t slot)
{
    gpuq_job *job = client->slots[slot].job;

    client->slots[slot] = (JobSlot){NULL, client->first_free_slot};
    client->first_free_slot = slot + 1;
    client->awaited -= !job->blocking;
    job_arrive(job);
}

static gpuq_job *job_in_slot(const gpuq_client *client, const Result *result, size_t size_bytes)
{
    uint32_t slot = size_bytes >= RESULT_LEAST_BYTES ? result->tag % JOB_SLOT_LIMIT : UINT32_MAX;

    return slot < client->slot_count ? client->slots[slot].job : NULL;
}

void jobs_foresee_result(gpuq_client *client, const Result *result, size_t size_bytes)
{
    const gpuq_job *job = job_in_slot(client, result, size_bytes);

    if (job)
        job_prefetch_state(job);
}

void jobs_on_result(gpuq_client *client, const Result *result, size_t size_bytes)
{
    gpuq_job *job = job_in_slot(client, result, size_bytes);

    if (!job || job->head.tag != result->tag)
        return;
    /* An older daemon's header is shorter. */
    size_t header_bytes = result->header_bytes < size_bytes ? result->header_bytes : size_bytes;
    job->result = (Result){0};
    memcpy(&job->result, result, header_bytes < sizeof *result ? header_bytes : sizeof *result);
    client->last_job_ns =
        (int64_t)(job->result.stage_ns[STAGE_PREPARE] + job->result.stage_ns[STAGE_RUN]);

    uint64_t location_at = (uint64_t)result->header_bytes + result->message_bytes +
                           result->log_bytes + result->warning_bytes +
                           result->sample_count * sizeof(uint64_t) + job->result.profile_bytes;
    if (location_at + job->result.location_bytes <= size_bytes) {
        const char *text = (const char *)result + result->header_bytes;

        job->message = result->message_bytes ? strndup(text, result->message_bytes) : NULL;
        job->log =
            result->log_bytes ? strndup(text + result->message_bytes, result->log_bytes) : NULL;
        if (result->warning_bytes || result->sample_count || job->result.profile_bytes)
            job_take_findings(job, text + result->message_bytes + result->log_bytes);
        if (job->result.location_bytes >= sizeof(Location))
            job->location = location_new((const char *)result + location_at);
    }
    arrive(client, job->head.tag % JOB_SLOT_LIMIT);
}

void jobs_on_loss(gpuq_client *client)
{
    for (uint32_t slot = 0; slot < client->slot_count; slot++) {
        gpuq_job *job = client->slots[slot].job;

        if (!job)
            continue;
        job->result.status = GPUQ_DISCONNECTED;
        job->message = strdup("the daemon went away before the job had ended");
        arrive(client, slot);
    }
}

/* ---- Finishing ------------------------------------------------------------------------------ */

void job_deliver(gpuq_job *job)
{
    gpuq_client *client = job->client;

    if ((job->staging || job->expects) && job->result.status == GPUQ_OK) {
        client_unlock(client);
        job_unstage_outputs(job);
        referee_collect(job);
        if (job->expects && job->result.status == GPUQ_OK)
            job_compare_outputs(job);
        client_lock(client);
    }
    if (job->judged && job->result.status == GPUQ_OK)
        job_fail_if_unwritten(job);
    else if (job->judged)
        job_doubt_poison(job);
    if (job->uses_cuda) {
        int64_t began_ns = clock_now_ns();

        client_unlock(client);
        job_deliver_cuda(job);
        job_release_cuda(job);
        client_lock(client);
        /* A thread in gpuq_wait() waits for those copies too. */
        client->last_job_ns += clock_now_ns() - began_ns;
    }
}

void job_settle(gpuq_job *job)
{
    job_unpin_memory(job);
    referee_detach(job);
    if (!makes_room_on_arrival(job))
        client_count_in_flight(job->client, job, -1);
    if (job->event)
        event_end(job->event, job->result.status, job->result.job_id, job->message);
    job->event = NULL;
    job->settled = true;
}

void job_finish(gpuq_job *job)
{
    job_settle(job);
    atomic_store_explicit(&job->outstanding, false, memory_order_release);
}
