#include "client/lib/job/event.h"

#include "client/lib/transport/lock.h"
#include "client/lib/transport/wait.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAILURE_PREFIX "it was to run after "

/* ---- Queues of holds ------------------------------------------------------------------------ */

void hold_unref(Hold *hold)
{
    if (--hold->refs > 0)
        return;
    gpuq_event_free(hold->cause);
    free(hold);
}

static void queue_append(HoldQueue *queue, Hold *hold)
{
    if (hold->queue || hold->is_done)
        return;
    hold->refs++;
    hold->queue = queue;
    hold->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = hold;
    queue->last = hold;
}

Hold *hold_queue_take(HoldQueue *queue)
{
    Hold *hold = queue->first;

    queue->first = hold->next;
    hold->queue = NULL;
    return hold;
}

void holds_unstall(gpuq_client *client)
{
    while (client->stalled_holds.first) {
        Hold *hold = hold_queue_take(&client->stalled_holds);

        queue_append(&client->woken_holds, hold);
        hold_unref(hold);
    }
    client_wake(client, &client->thread);
}

void hold_wake(Hold *hold)
{
    gpuq_client *client = hold->client;

    if (hold->queue == &client->stalled_holds) {
        holds_unstall(client);
    } else {
        queue_append(&client->woken_holds, hold);
        client_wake(client, &client->thread);
    }
}

void hold_stall(Hold *hold)
{
    queue_append(&hold->client->stalled_holds, hold);
}

/* ---- Events --------------------------------------------------------------------------------- */

gpuq_event *event_new(const gpuq_client *client)
{
    gpuq_event *event = malloc(sizeof *event);

    if (event)
        *event = (gpuq_event){.refs = 1, .client = client, .watches_end = &event->watches};
    else
        error_no_memory();
    return event;
}

gpuq_event *event_ref(gpuq_event *event)
{
    if (event)
        atomic_fetch_add(&event->refs, 1);
    return event;
}

void gpuq_event_free(gpuq_event *event)
{
    if (!event || atomic_fetch_sub(&event->refs, 1) > 1)
        return;
    free(event->failure);
    free(event);
}

/* Along a chain, every job names the one that really failed. */
static char *describe_failure(gpuq_status status, uint64_t job_id, const char *message)
{
    char name[32] = "a job", *text;

    if (status == GPUQ_INTERRUPTED && strncmp(message, FAILURE_PREFIX, strlen(FAILURE_PREFIX)) == 0)
        return strdup(message);
    if (job_id)
        snprintf(name, sizeof name, "job %" PRIu64, job_id);
    if (asprintf(&text, FAILURE_PREFIX "%s, which ended %s: %s", name, gpuq_status_name(status),
                 message) < 0)
        return NULL;
    return text;
}

static void note_failure(gpuq_event *event, Hold *hold)
{
    if (event->failed && !hold->cause)
        hold->cause = event_ref(event);
}

void event_end(gpuq_event *event, gpuq_status status, uint64_t job_id, const char *message)
{
    event->failed = status != GPUQ_OK;
    if (event->failed)
        event->failure = describe_failure(status, job_id, message ?: "");
    atomic_store(&event->happened, true);
    while (event->watches) {
        Watch *watch = event->watches;
        Hold *hold = watch->hold;
        unsigned *left = watch->is_turn ? &hold->turns_left : &hold->events_left;

        event->watches = watch->next;
        note_failure(event, hold);
        if (--*left == 0 || event->failed)
            hold_wake(hold);
        hold_unref(hold);
    }
    gpuq_event_free(event);
}

void event_watch(gpuq_event *event, Watch *watch)
{
    Hold *hold = watch->hold;

    if (event->happened) {
        note_failure(event, hold);
        return;
    }
    ++*(watch->is_turn ? &hold->turns_left : &hold->events_left);
    hold->refs++;
    *event->watches_end = watch;
    event->watches_end = &watch->next;
}

gpuq_status events_add(Events *events, const gpuq_client *client, gpuq_event *event)
{
    if (!event)
        return error_set(GPUQ_INVALID, "the event to run after is NULL");
    if (!event->happened && event->client != client)
        return error_set(GPUQ_INVALID, "a job cannot wait for one of another connection");
    if (!array_reserve(events, events->count + 1))
        return error_no_memory();
    events->items[events->count++] = event_ref(event);
    return GPUQ_OK;
}

void events_clear(Events *events)
{
    while (events->count > 0)
        gpuq_event_free(events->items[--events->count]);
}

gpuq_event *gpuq_job_event(gpuq_job *job)
{
    gpuq_event *event = NULL;

    if (!job) {
        error_set(GPUQ_INVALID, "the job is NULL");
        return NULL;
    }
    if (client_check(job->client))
        return NULL;

    client_lock(job->client);
    /* One that still waits for room could be kept out for ever by the jobs that wait for it. */
    if (job->outstanding ? !job->accepted : job->result.status == GPUQ_PENDING)
        error_set(GPUQ_INVALID, "the job has not been submitted, so nothing can run after it yet");
    else if (job->outstanding && !job->settled)
        event = event_ref(job->event = job->event ?: event_new(job->client));
    else if ((event = event_new(job->client)))
        event_end(event_ref(event), job->result.status, job->result.job_id, job->message);
    client_unlock(job->client);
    return event;
}

gpuq_status gpuq_job_after(gpuq_job *job, gpuq_event *event)
{
    if (job_check_idle(job))
        return GPUQ_INVALID;
    return job_remember(job, events_add(&job->after, job->client, event));
}
