#include "client/lib/job/hold.h"

#include "client/lib/job/cuda_transfer.h"
#include "client/lib/job/encode.h"
#include "client/lib/job/enqueue.h"
#include "client/lib/job/finish.h"
#include "client/lib/job/staging.h"
#include "client/lib/transport/lock.h"

#include <stdlib.h>

bool job_follows_held(const gpuq_job *job)
{
    bool follows = false;

    client_lock(job->client);
    for (uint32_t i = 0; i < job->buffers.count && !follows; i++)
        follows = job->buffers.items[i]->resident && job->buffers.items[i]->resident->line->turn;
    client_unlock(job->client);
    return follows;
}

/* ---- Letting go, on the library's thread and with the lock ---------------------------------- */

/* Frees what can only be freed without the lock. */
static void hold_clear(Hold *hold)
{
    for (uint32_t i = 0; i < hold->residents.count; i++)
        gpuq_resident_free(hold->residents.items[i]);
    free(hold->residents.items);
    gpuq_job_free(hold->withdrawal);
}

static gpuq_job *part_from_job(Hold *hold)
{
    gpuq_job *job = hold->job;

    hold->job = NULL;
    job->hold = NULL;
    return job;
}

/* The job ends with gpuq_last_error(), and the daemon never sees it. */
static void end_unsent(Hold *hold, gpuq_status status)
{
    gpuq_job *job = part_from_job(hold);

    job_note_refusal(job, status);
    job->cancelled = true; /* so that it is not sent again */
    job_arrive(job);
}

static gpuq_status check_still_wanted(const Hold *hold)
{
    gpuq_status status = job_check_wanted(hold->job);

    if (status != GPUQ_OK || !hold->cause)
        return status;
    return error_set(GPUQ_INTERRUPTED, "%s", hold->cause->failure ?: "an earlier job failed");
}

/* What a job that is not held does before it takes the lock. */
static gpuq_status read_early_inputs(Hold *hold)
{
    gpuq_job *job = hold->job;

    if (hold->has_read_early || !job->uses_cuda)
        return GPUQ_OK;
    hold->has_read_early = true;
    client_unlock(hold->client);

    gpuq_status status = job_send_cuda(job);
    client_lock(hold->client);
    if (status != GPUQ_OK || !job->uses_cuda)
        return status;

    /* Its CUDA buffers may now be on the host. */
    job_unpin_memory(job);
    status = job_pin_memory(job);
    hold->staged_bytes = job->staged_bytes;
    job->staged_bytes = 0;
    return status;
}

/* GPUQ_WOULD_BLOCK means that other jobs must first give up their staging memory. */
static gpuq_status send_job(Hold *hold)
{
    gpuq_client *client = hold->client;
    gpuq_job *job = hold->job;
    gpuq_status status = read_early_inputs(hold);

    if (status != GPUQ_OK)
        return status;
    if (hold->staged_bytes && client->staged_bytes &&
        client->staged_bytes + hold->staged_bytes > MOST_STAGED_BYTES)
        return GPUQ_WOULD_BLOCK;

    client->staged_bytes += job->staged_bytes = hold->staged_bytes;
    status = job_enqueue(job);
    if (status == GPUQ_OK) {
        client->awaited++;
        part_from_job(hold);
        return GPUQ_OK;
    }
    client->staged_bytes -= job->staged_bytes;
    job->staged_bytes = 0;
    return status == GPUQ_BUSY && client->staged_bytes ? GPUQ_WOULD_BLOCK : status;
}

static bool never_again(gpuq_job *job)
{
    (void)job;
    return false;
}

/* It can fail only if the connection is gone, or for want of a slot's memory. */
static void send_withdrawal(Hold *hold)
{
    gpuq_client *client = hold->client;
    gpuq_job *job = hold->withdrawal;

    if (!job || job_enqueue(job) != GPUQ_OK)
        return;
    hold->withdrawal = NULL; /* whoever finishes it drops the reference */
    job->outstanding = true;
    job->send_again = never_again;
    client->unfinished++;
    client->awaited++;
    client_count_in_flight(client, job, +1);
}

static void pass_turn(Hold *hold)
{
    gpuq_client *client = hold->client;

    for (uint32_t i = 0; i < hold->residents.count; i++) {
        ResidentLine *line = hold->residents.items[i]->line;

        if (line->turn == hold->turn)
            line->turn = NULL;
    }
    hold->is_done = true;
    client->holds--;
    event_end(hold->turn, GPUQ_OK, 0, NULL);
    client_unlock(client);
    hold_clear(hold);
    client_lock(client);
    hold->refs--; /* the caller has another */
}

static void advance(Hold *hold)
{
    gpuq_status status = hold->job ? check_still_wanted(hold) : GPUQ_OK;

    if (status != GPUQ_OK)
        end_unsent(hold, status);
    if (hold->turns_left > 0 || (hold->job && hold->events_left > 0))
        return;

    status = hold->job ? send_job(hold) : GPUQ_INTERRUPTED;
    if (status == GPUQ_WOULD_BLOCK) {
        hold_stall(hold);
        return;
    }
    if (hold->job)
        end_unsent(hold, status);
    if (status != GPUQ_OK)
        send_withdrawal(hold);
    pass_turn(hold);
}

static void advance_first(gpuq_client *client)
{
    Hold *hold = hold_queue_take(&client->woken_holds);

    if (!hold->is_done)
        advance(hold);
    hold_unref(hold);
}

/* ---- Beginning ------------------------------------------------------------------------------ */

static gpuq_status note_resident(Hold *hold, const gpuq_buffer *buffer)
{
    if (!array_reserve(&hold->residents, hold->residents.count + 1))
        return error_no_memory();
    atomic_fetch_add(&buffer->resident->refs, 1);
    hold->residents.items[hold->residents.count++] = buffer->resident;
    return GPUQ_OK;
}

gpuq_status job_make_withdrawal(const gpuq_job *job, gpuq_job **withdrawal)
{
    for (uint32_t i = 0; i < job->buffers.count; i++) {
        const gpuq_buffer *buffer = job->buffers.items[i];

        if (!buffer->resident || (buffer->access == ACCESS_READ && buffer->source.size_bytes == 0))
            continue;
        if (!*withdrawal && !(*withdrawal = gpuq_job_new(job->client)))
            return gpuq_last_status();
        (*withdrawal)->head.flags = RECORD_WITHDRAWN;
        gpuq_buffer_resident(*withdrawal, buffer->resident, GPUQ_WRITE);
    }
    return *withdrawal ? job_measure(*withdrawal) : GPUQ_OK;
}

/* The referee's steps are laid out when the job is submitted, over where its buffers are then. */
static gpuq_status check_may_be_held(const gpuq_job *job)
{
    for (uint32_t i = 0; job->expects && job->head.repeats > 0 && i < job->buffers.count; i++) {
        if (job->buffers.items[i]->cuda.device)
            return error_set(GPUQ_INVALID,
                             "a timed job with CUDA buffers and expected values cannot wait for "
                             "other jobs; submit it once they have ended");
    }
    return GPUQ_OK;
}

gpuq_status hold_prepare(gpuq_job *job)
{
    if (check_may_be_held(job))
        return GPUQ_INVALID;

    Hold *hold = calloc(1, sizeof *hold + (job->after.count + job->buffers.count) * sizeof(Watch));
    if (!hold)
        return error_no_memory();
    hold->client = job->client;
    hold->refs = 1;
    hold->has_read_early = job->after.count == 0;
    hold->turn = event_new(job->client);

    gpuq_status status =
        hold->turn ? job_make_withdrawal(job, &hold->withdrawal) : gpuq_last_status();
    for (uint32_t i = 0; i < job->buffers.count && status == GPUQ_OK; i++) {
        if (job->buffers.items[i]->resident)
            status = note_resident(hold, job->buffers.items[i]);
    }
    if (status == GPUQ_OK)
        job->hold = hold;
    else
        hold_discard(hold);
    return status;
}

void hold_discard(Hold *hold)
{
    hold_clear(hold);
    gpuq_event_free(hold->turn);
    free(hold);
}

void hold_start(gpuq_job *job, size_t staged_bytes)
{
    gpuq_client *client = job->client;
    Hold *hold = job->hold;
    Watch *watch = hold->watches;

    hold->job = job;
    hold->staged_bytes = staged_bytes;
    for (uint32_t i = 0; i < job->after.count; i++) {
        *watch = (Watch){.hold = hold};
        event_watch(job->after.items[i], watch++);
    }
    events_clear(&job->after);
    for (uint32_t i = 0; i < hold->residents.count; i++) {
        ResidentLine *line = hold->residents.items[i]->line;

        *watch = (Watch){.hold = hold, .is_turn = true};
        if (line->turn && line->turn != hold->turn)
            event_watch(line->turn, watch++);
        line->turn = hold->turn;
    }
    job->accepted = true;
    client->holds++;
    client->advance_hold = advance_first;
    client_count_in_flight(client, job, +1);
    hold_wake(hold);
}
