/* Gives a job to the daemon, once there is room, and cancels it. Any thread calls it. */
#include "client/lib/job/argument_types.h"
#include "client/lib/job/callbacks.h"
#include "client/lib/job/cuda_transfer.h"
#include "client/lib/job/encode.h"
#include "client/lib/job/enqueue.h"
#include "client/lib/job/expect.h"
#include "client/lib/job/finish.h"
#include "client/lib/job/hold.h"
#include "client/lib/job/referee.h"
#include "client/lib/job/staging.h"
#include "client/lib/transport/lock.h"
#include "client/lib/transport/registry.h"
#include "client/lib/transport/send.h"
#include "client/lib/transport/wait.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    SUBMIT_AND_WAIT,
    SUBMIT_WHEN_THERE_IS_ROOM,
    SUBMIT_IF_THERE_IS_ROOM,
} SubmitMode;

static bool has_room(const gpuq_client *client, const gpuq_job *job, size_t most_staged_bytes)
{
    return client->in_flight == 0 ||
           (client->in_flight < client->max_in_flight &&
            (job->staged_bytes == 0 || client->staged_bytes == 0 ||
             client->staged_bytes + job->staged_bytes <= most_staged_bytes));
}

/* Only held jobs are in flight, and they may be waiting for a dispatch by this very thread. */
static bool room_needs_dispatch(const gpuq_client *client)
{
    return client->own_loop && client->arrived && client->in_flight <= client->holds;
}

static gpuq_status await_room(gpuq_job *job, SubmitMode mode, size_t most_staged_bytes)
{
    gpuq_client *client = job->client;
    gpuq_status status = job_check_wanted(job);
    Waiter waiter;

    if (status != GPUQ_OK || has_room(client, job, most_staged_bytes))
        return status;
    if (mode == SUBMIT_IF_THERE_IS_ROOM)
        return error_set(GPUQ_WOULD_BLOCK, "%zu jobs are in flight already", client->in_flight);
    if (client_is_in_callback(client))
        return GPUQ_OK;

    waiter_begin(client, &waiter, &client->in_flight, NEVER_NS);
    /* Room is made by whoever finishes jobs, and that thread is reading already. */
    waiter.passive = true;
    while ((status = job_check_wanted(job)) == GPUQ_OK &&
           !has_room(client, job, most_staged_bytes) && !room_needs_dispatch(client))
        waiter_pause(client, &waiter);
    waiter_end(client, &waiter);
    return status;
}

static gpuq_status send_when_there_is_room(gpuq_job *job, SubmitMode mode)
{
    gpuq_client *client = job->client;

    for (size_t most_staged_bytes = MOST_STAGED_BYTES;; most_staged_bytes = client->staged_bytes) {
        gpuq_status status = await_room(job, mode, most_staged_bytes);

        if (status != GPUQ_OK)
            return status;

        bool others_staged = client->staged_bytes > 0;
        client_count_in_flight(client, job, +1);
        status = job_enqueue(job);
        if (status != GPUQ_OK)
            client_count_in_flight(client, job, -1);
        /* A quota that this client's own staging has filled is a bound like the others. */
        if (status != GPUQ_BUSY || !others_staged || client->own_loop ||
            client_is_in_callback(client))
            return status;
    }
}

/* With the lock. */
static gpuq_status start(gpuq_job *job, SubmitMode mode)
{
    gpuq_client *client = job->client;
    gpuq_status status = job_pin_memory(job) ?: job_check_wanted(job);

    if (status == GPUQ_OK && !job->blocking)
        status = client_start_thread(client);
    status = status ?: send_when_there_is_room(job, mode);
    if (status == GPUQ_OK && !job->blocking && client->awaited++ == 0)
        client_wake(client, &client->thread);
    return status;
}

/* With the lock. A job that lost its relays to another's fault goes again by way of the host, where
 * the daemon can repeat it. Its place in the bound is kept. False if the job has ended. */
static bool send_again(gpuq_job *job)
{
    gpuq_client *client = job->client;
    bool made_room = client->own_loop && !job->blocking;

    if (!job_lost_its_relays(job) || job->cancelled)
        return false;
    job->sent = job->arrived = false;
    job_unpin_memory(job);
    client_unlock(client);
    job_clear_result(job);

    gpuq_status status = job_reroute_cuda(job) ?: job_check_types(job);
    client_lock(client);
    status = status ?: job_pin_memory(job) ?: job_enqueue(job);
    if (status != GPUQ_OK) {
        job->arrived = true;
        job_note_refusal(job, status);
        return false;
    }
    if (made_room)
        client_count_in_flight(client, job, +1);
    if (!job->blocking && client->awaited++ == 0)
        client_wake(client, &client->thread);
    return true;
}

/* What is known to be doubtful before the job runs is said whatever becomes of it. */
static gpuq_status examine(gpuq_job *job)
{
    gpuq_status status = job->error ? job_error(job) : job_check_types(job);

    if (job->after_stored.count > 0)
        return error_set(GPUQ_INVALID, "a job that runs after a detached job must be detached too");
    if (status != GPUQ_OK || !job->expects)
        return status;
    if (job_settle_expectations(job))
        return GPUQ_INVALID;
    /* That looks at the inputs, which the jobs that it waits for may still be writing. */
    if (job->after.count == 0)
        job_doubt_tolerances(job);
    return referee_attach(job);
}

static void await_result(gpuq_job *job)
{
    Waiter waiter;

    waiter_begin(job->client, &waiter, job, NEVER_NS);
    while (!job->arrived)
        waiter_pause(job->client, &waiter);
    waiter_end(job->client, &waiter);
}

/* With the lock. Whoever finishes the job drops the reference that this takes. */
static void make_outstanding(gpuq_job *job, bool blocking, gpuq_callback callback, void *user_data)
{
    atomic_fetch_add(&job->refs, 1);
    atomic_store_explicit(&job->outstanding, true, memory_order_relaxed);
    job->accepted = job->sent = job->arrived = job->cancelled = job->settled = false;
    job->blocking = blocking;
    job->callback = callback;
    job->user_data = user_data;
    job->send_again = send_again;
    job->client->unfinished++;
}

/* With the lock. Until it is let go, it takes a place in the bound but no staging memory. */
static gpuq_status start_held(gpuq_job *job, SubmitMode mode)
{
    gpuq_status status = job_pin_memory(job) ?: client_start_thread(job->client);
    size_t staged_bytes = job->staged_bytes;

    job->staged_bytes = 0;
    status = status ?: await_room(job, mode, MOST_STAGED_BYTES);
    if (status == GPUQ_OK)
        hold_start(job, staged_bytes);
    return status;
}

static gpuq_status submit_held(gpuq_job *job, SubmitMode mode, gpuq_callback callback,
                               void *user_data)
{
    gpuq_client *client = job->client;
    /* One that only keeps its place on a resident reads its CUDA inputs now, like any other. */
    gpuq_status status = job->after.count == 0 ? job_send_cuda(job) : GPUQ_OK;

    status = status ?: examine(job) ?: job_measure(job) ?: hold_prepare(job);
    if (status != GPUQ_OK) {
        job_note_refusal(job, status);
        referee_detach(job);
        job_release_cuda(job);
        return status;
    }
    client_lock(client);
    make_outstanding(job, false, callback, user_data);
    status = start_held(job, mode);
    if (status == GPUQ_OK && mode == SUBMIT_AND_WAIT) {
        atomic_fetch_add(&job->refs, 1);
        client_unlock(client);
        status = gpuq_wait(job, -1);
    } else if (status == GPUQ_OK) {
        client_unlock(client);
        return GPUQ_OK;
    } else {
        Hold *hold = job->hold;

        job->hold = NULL;
        job_note_refusal(job, status);
        job_unpin_memory(job);
        referee_detach(job);
        client_unlock(client);
        job_release_cuda(job);
        client_lock(client);
        atomic_store_explicit(&job->outstanding, false, memory_order_release);
        client_note_finished(client, job);
        client_unlock(client);
        hold_discard(hold);
    }
    gpuq_job_free(job);
    return status;
}

static gpuq_status submit(gpuq_job *job, SubmitMode mode, gpuq_callback callback, void *user_data)
{
    if (job_check_idle(job) ||
        (mode == SUBMIT_AND_WAIT && client_check_may_wait(job->client, "gpuq_run")))
        return GPUQ_INVALID;

    gpuq_client *client = job->client;
    job_prefetch_state(job);
    job_prefetch_buffers(job);
    job_clear_result(job);
    if (job_must_be_held(job))
        return submit_held(job, mode, callback, user_data);

    gpuq_status status = job_send_cuda(job) ?: examine(job) ?: job_measure(job);
    if (status != GPUQ_OK) {
        job_note_refusal(job, status);
        referee_detach(job);
        job_release_cuda(job);
        return status;
    }

    client_lock(client);
    make_outstanding(job, mode == SUBMIT_AND_WAIT, callback, user_data);
    status = start(job, mode);
    job->accepted = status == GPUQ_OK;
    if (status == GPUQ_OK && mode != SUBMIT_AND_WAIT) {
        client_unlock(client);
        return GPUQ_OK;
    }
    if (status == GPUQ_OK) {
        do
            await_result(job);
        while (send_again(job));
        job_deliver(job);
        status = job->result.status;
        if (status != GPUQ_OK)
            error_set(status, "%s", job->message ?: "");
        job_finish(job);
    } else {
        job_note_refusal(job, status);
        job_unpin_memory(job);
        referee_detach(job);
        if (job->uses_cuda) {
            client_unlock(client);
            job_release_cuda(job);
            client_lock(client);
        }
        atomic_store_explicit(&job->outstanding, false, memory_order_release);
    }
    client_note_finished(client, job);
    client_unlock(client);
    gpuq_job_free(job);
    return status;
}

gpuq_status gpuq_run(gpuq_job *job)
{
    return submit(job, SUBMIT_AND_WAIT, NULL, NULL);
}

/* Once the job is in the ring it can end, be freed and take the client with it, all before the
 * submitting thread has finished waking the daemon. */
static gpuq_status submit_holding_client(gpuq_job *job, SubmitMode mode, gpuq_callback callback,
                                         void *user_data)
{
    if (job_check_idle(job))
        return GPUQ_INVALID;

    gpuq_client *client = client_ref(job->client);
    gpuq_status status = submit(job, mode, callback, user_data);
    client_unref(client);
    return status;
}

gpuq_status gpuq_submit(gpuq_job *job, gpuq_callback callback, void *user_data)
{
    return submit_holding_client(job, SUBMIT_WHEN_THERE_IS_ROOM, callback, user_data);
}

gpuq_status gpuq_try_submit(gpuq_job *job, gpuq_callback callback, void *user_data)
{
    return submit_holding_client(job, SUBMIT_IF_THERE_IS_ROOM, callback, user_data);
}

gpuq_status gpuq_cancel(gpuq_job *job)
{
    char tag[24] = "";

    if (!job)
        return error_set(GPUQ_INVALID, "the job is NULL");
    if (client_check(job->client))
        return GPUQ_INVALID;

    gpuq_client *client = client_ref(job->client);
    client_lock(client);
    if (job->outstanding && !job->arrived && !job->cancelled) {
        job->cancelled = true;
        if (job->sent)
            snprintf(tag, sizeof tag, "%" PRIu64, job->head.tag);
        else if (job->accepted && job->hold)
            hold_wake(job->hold);
        else
            client_wake(client, NULL);
    }
    client_unlock(client);
    if (tag[0])
        client_tell(client, "cancel", "tag", tag);
    client_unref(client);
    return GPUQ_OK;
}
