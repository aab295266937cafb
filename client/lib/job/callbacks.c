#include "client/lib/job/callbacks.h"

#include "client/lib/job/finish.h"
#include "client/lib/job/staging.h"
#include "client/lib/transport/lock.h"
#include "client/lib/transport/thread.h"
#include "client/lib/transport/wait.h"

#include <errno.h>
#include <sys/eventfd.h>

/* Passing the lock between cores costs more than finishing a small job, so the library's thread
 * finishes this many for each turn that it takes. */
#define CALLBACKS_AT_ONCE 32
/* A job that stages more is not worth keeping the callbacks before it waiting for. */
#define PLAIN_STAGED_BYTES (32 << 10)

/* The callbacks that this thread is in, innermost first. */
typedef struct Frame {
    const gpuq_client *client;
    struct Frame *outer;
} Frame;

static _Thread_local Frame *frames;

bool client_is_in_callback(const gpuq_client *client)
{
    for (const Frame *frame = frames; frame; frame = frame->outer) {
        if (frame->client == client)
            return true;
    }
    return false;
}

gpuq_status client_check_may_wait(const gpuq_client *client, const char *function)
{
    if (client_is_in_callback(client))
        return error_set(GPUQ_INVALID, "%s would wait for jobs, which a callback must not do",
                         function);
    return GPUQ_OK;
}

/* ---- Running callbacks ---------------------------------------------------------------------- */

static gpuq_job *take_arrived(gpuq_client *client)
{
    gpuq_job *job = client->arrived;

    client->arrived = job->next_arrived;
    if (!client->arrived) {
        client->arrived_end = &client->arrived;
        if (client->own_loop)
            eventfd_read(client->poll_fd, &(eventfd_t){0});
    }
    return job;
}

/* Whether its status is final, and nothing is left to deliver but a few staged bytes. */
static bool is_plain(const gpuq_job *job)
{
    return !job->uses_cuda && !job->expects && !job->judged && !job->event &&
           job->staged_bytes <= PLAIN_STAGED_BYTES;
}

/* With the lock. Takes the plain jobs at the head of those that have arrived, and delivers them. */
static size_t deliver_plain(gpuq_client *client, gpuq_job **jobs, size_t most)
{
    bool any_staged = false;
    size_t count = 0;

    while (count < most && client->arrived && is_plain(client->arrived)) {
        gpuq_job *job = jobs[count++] = take_arrived(client);

        job_prefetch_buffers(job);
        any_staged |= job->staging != NULL;
    }
    if (!any_staged)
        return count;
    client_unlock(client);
    for (size_t i = 0; i < count; i++) {
        if (jobs[i]->staging && jobs[i]->result.status == GPUQ_OK)
            job_unstage_outputs(jobs[i]);
    }
    client_lock(client);
    return count;
}

/* Without the lock, for a job that is settled. It stays outstanding until now, so that an earlier
 * callback cannot submit it again before its own has seen its result. */
static void call_back(gpuq_client *client, gpuq_job *job)
{
    gpuq_callback callback = job->callback;
    void *user_data = job->user_data;
    Frame frame = {client, frames};

    atomic_store_explicit(&job->outstanding, false, memory_order_release);
    frames = &frame;
    if (callback)
        callback(job, user_data);
    frames = frame.outer;

    /* gpuq_wait() raises `watchers` and then loads `callbacks`, so one side sees the other. */
    atomic_fetch_sub(&job->callbacks, 1);
    if (atomic_load(&job->watchers) > 0) {
        client_lock(client);
        client_wake(client, job);
        client_unlock(client);
    }
    gpuq_job_free(job);
}

/* With the lock. Deals with up to `most` jobs that have arrived, and returns how many. */
static size_t run_callbacks(gpuq_client *client, size_t most)
{
    gpuq_job *jobs[CALLBACKS_AT_ONCE];

    if (!client->arrived)
        return 0;

    size_t count = deliver_plain(client, jobs, most);
    if (count == 0) {
        jobs[count++] = take_arrived(client);
        if (jobs[0]->send_again(jobs[0]))
            return 1;
        job_deliver(jobs[0]);
    }
    for (size_t i = 0; i < count; i++) {
        atomic_fetch_add(&jobs[i]->callbacks, 1);
        job_settle(jobs[i]);
    }
    client_unlock(client);
    for (size_t i = 0; i < count; i++)
        call_back(client, jobs[i]);
    client_lock(client);
    client->unfinished -= count;
    if (client->unfinished == 0)
        client_wake(client, &client->unfinished);
    return count;
}

/* The library's thread reads results while any are due, lets held jobs go, and runs the callbacks
 * unless the application does. */
static void *serve(void *data)
{
    gpuq_client *client = data;
    Waiter waiter;

    pthread_setname_np(pthread_self(), "gpuq-callbacks");
    client_lock(client);
    while (!client->thread_must_stop || client->woken_holds.first) {
        if (client->woken_holds.first) {
            client->advance_hold(client);
            continue;
        }
        if (!client->own_loop && run_callbacks(client, CALLBACKS_AT_ONCE))
            continue;
        waiter_begin(client, &waiter, &client->thread, NEVER_NS);
        waiter.passive = client->awaited == 0;
        while (!client->thread_must_stop && (client->own_loop || !client->arrived) &&
               !client->woken_holds.first && waiter.passive == (client->awaited == 0))
            waiter_pause(client, &waiter);
        waiter_end(client, &waiter);
    }
    client_unlock(client);
    return NULL;
}

gpuq_status client_start_thread(gpuq_client *client)
{
    if (!client->has_thread && (errno = thread_start(&client->thread, serve, client)) != 0)
        return error_from_errno("cannot start the library's thread");
    client->has_thread = true;
    return GPUQ_OK;
}

size_t gpuq_dispatch(gpuq_client *client)
{
    size_t due = 0, ran = 0;

    if (client_check(client) || !client->own_loop || client_is_in_callback(client))
        return 0;
    client_lock(client);
    /* Only those that are due now, so that callbacks that submit cannot keep the loop here. */
    for (const gpuq_job *job = client->arrived; job; job = job->next_arrived)
        due++;
    for (size_t count = 1; ran < due && count > 0; ran += count)
        count = run_callbacks(client, 1);
    client_unlock(client);
    return ran;
}

/* ---- Waiting for them ----------------------------------------------------------------------- */

/* With no callback to run, and none to come before it, a job need not wait for the library's thread
 * to wake. */
static bool waiter_may_finish(const gpuq_job *job)
{
    return job && job->outstanding && job->client->unfinished == 1 && !job->blocking &&
           !job->callback && is_plain(job);
}

/* With the lock. Waits for `job` to be finished, or for every job if that is NULL. */
static bool await_finished(gpuq_client *client, const gpuq_job *job, int64_t deadline_ns)
{
    bool finished;
    Waiter waiter;

    waiter_begin(client, &waiter, job ? (const void *)job : &client->unfinished, deadline_ns);
    waiter.passive = !waiter_may_finish(job);
    while (!(finished = job ? !job->outstanding && job->callbacks == 0 : client->unfinished == 0)) {
        bool ran = (client->own_loop || waiter_may_finish(job)) && run_callbacks(client, 1);

        if (ran ? deadline_ns != NEVER_NS && clock_now_ns() >= deadline_ns && job->outstanding
                : !waiter_pause(client, &waiter))
            break;
    }
    waiter_end(client, &waiter);
    return finished;
}

gpuq_status gpuq_wait(gpuq_job *job, int64_t timeout_ms)
{
    if (!job)
        return error_set(GPUQ_INVALID, "the job is NULL");
    if (client_check(job->client))
        return GPUQ_INVALID;

    gpuq_client *client = job->client;
    if (client_is_in_callback(client))
        return job->outstanding && timeout_ms != 0 ? client_check_may_wait(client, __func__)
                                                   : gpuq_job_status(job);

    bool forever = timeout_ms < 0 || (uint64_t)timeout_ms > RECORD_MAX_TIME_MS;
    atomic_fetch_add(&job->refs, 1);
    atomic_fetch_add(&job->watchers, 1);
    client_lock(client);

    gpuq_status status =
        await_finished(client, job, forever ? NEVER_NS : clock_now_ns() + timeout_ms * NS_PER_MS)
            ? job->result.status
            : GPUQ_PENDING;
    if (status != GPUQ_OK)
        error_set(status, "%s", status == GPUQ_PENDING ? "the job has not ended, or was never submitted" : job->message ?: "");
    client_unlock(client);
    atomic_fetch_sub(&job->watchers, 1);
    gpuq_job_free(job);
    return status;
}

gpuq_status gpuq_flush(gpuq_client *client)
{
    if (client_check(client) || client_check_may_wait(client, __func__))
        return GPUQ_INVALID;
    client_lock(client);
    await_finished(client, NULL, NEVER_NS);
    client_unlock(client);
    return GPUQ_OK;
}
