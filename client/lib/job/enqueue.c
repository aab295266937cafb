#include "client/lib/job/enqueue.h"

#include "client/lib/job/encode.h"
#include "client/lib/job/staging.h"
#include "client/lib/transport/lock.h"
#include "client/lib/transport/memory.h"
#include "client/lib/transport/wait.h"

#include <string.h>

gpuq_status job_check_wanted(const gpuq_job *job)
{
    if (job->client->lost)
        return error_set(GPUQ_DISCONNECTED, "the connection to the daemon is gone");
    /* A named resident outlasts the client, so the daemon must hear of each writer that is given
     * up. */
    if (job->client->refusing && !(job->head.flags & RECORD_WITHDRAWN))
        return error_set(GPUQ_CANCELLED, "the client is closing");
    return job->cancelled ? error_set(GPUQ_CANCELLED, "the job was cancelled") : GPUQ_OK;
}

static gpuq_status stage(gpuq_job *job)
{
    gpuq_client *client = job->client;
    gpuq_status status =
        job->staged_bytes ? memory_alloc(client, job->staged_bytes, &job->staging) : GPUQ_OK;

    if (job->staging) {
        client_unlock(client);
        job_stage_inputs(job);
        client_lock(client);
    }
    return status;
}

static bool has_free_slot(gpuq_client *client)
{
    uint32_t old_count = client->slot_count;

    if (client->first_free_slot)
        return true;
    if (old_count >= JOB_SLOT_LIMIT / 2 ||
        !array_grow((void **)&client->slots, &client->slot_count, old_count + 1, sizeof(JobSlot)))
        return false;
    for (uint32_t i = old_count; i + 1 < client->slot_count; i++)
        client->slots[i].next_free = i + 2;
    client->first_free_slot = old_count + 1;
    return true;
}

static gpuq_status try_reserve(gpuq_job *job, Record **record)
{
    gpuq_client *client = job->client;
    gpuq_status status = job_check_wanted(job);

    *record = NULL;
    if (status != GPUQ_OK)
        return status;
    if (!has_free_slot(client))
        return error_no_memory();
    *record = ring_reserve(&client->jobs, CHANNEL_JOB, job->head.size_bytes);
    return GPUQ_OK;
}

/* The daemon empties the ring whatever the GPUs are doing, so this is never a long wait. */
static gpuq_status reserve(gpuq_job *job, Record **record)
{
    gpuq_client *client = job->client;
    gpuq_status status = try_reserve(job, record);
    Waiter waiter;

    if (status != GPUQ_OK || *record)
        return status;
    waiter_begin(client, &waiter, &client->jobs, NEVER_NS);
    waiter.spin_until_ns = 1;
    for (;;) {
        ring_await_room(&client->jobs);
        status = try_reserve(job, record);
        if (status != GPUQ_OK || *record)
            break;
        waiter_pause(client, &waiter);
    }
    waiter_end(client, &waiter);
    return status;
}

gpuq_status job_enqueue(gpuq_job *job)
{
    gpuq_client *client = job->client;
    Record *record = NULL;
    gpuq_status status = stage(job) ?: reserve(job, &record);

    if (status != GPUQ_OK)
        return status;

    uint32_t slot = client->first_free_slot - 1;
    client->first_free_slot = client->slots[slot].next_free;
    client->slots[slot].job = job;
    /* A late cancel must not find the slot's next job, and the tag must be exact in JSON. */
    job->head.tag = (++client->submissions * JOB_SLOT_LIMIT + slot) & JSON_MAX_INTEGER;
    job->sent = true;
    job_encode(job, record);
    client->bell_due |= ring_publish(&client->jobs);
    ring_prefetch_room(&client->jobs, job->head.size_bytes);
    return GPUQ_OK;
}

gpuq_status job_note_refusal(gpuq_job *job, gpuq_status status)
{
    if (status != GPUQ_WOULD_BLOCK) {
        job->result.status = status;
        job->message = strdup(gpuq_last_error());
    }
    return status;
}
