#include "client/lib/job/group.h"

#include "client/lib/job/callbacks.h"
#include "client/lib/job/enqueue.h"
#include "client/lib/job/event.h"
#include "client/lib/transport/lock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Attachment {
    struct Attachment *next;
    void (*before)(void *data);
    gpuq_status (*after)(void *data);
    max_align_t data[];
} Attachment;

typedef struct Outcome {
    gpuq_status status;
    char message[1024];
} Outcome;

struct gpuq_group {
    atomic_size_t references; /* the handle's, and one for each call or run that is under way */

    /* These belong to the thread that builds the group, and do not change while it runs. */
    gpuq_job **jobs; /* the first exists from the start, and keeps the client alive */
    size_t job_count, job_capacity;
    Attachment *attachments;
    char *device;
    const char *too_large_reason;
    Outcome build_error;
    gpuq_group_callback callback;
    void *user_data;
    Events after;
    bool has_gathered; /* the library's thread's, while the jobs are held */

    pthread_mutex_t lock; /* guards the rest */
    bool outstanding;
    bool is_stopping; /* it has failed or been cancelled, so no successor may start */
    size_t unfinished;
    Outcome outcome;
    uint64_t failed_job_id;
    gpuq_event *event; /* the end of this run, if that has been asked for */
};

static void outcome_set(Outcome *outcome, gpuq_status status, const char *message)
{
    outcome->status = status;
    snprintf(outcome->message, sizeof outcome->message, "%s", message);
}

static gpuq_status outcome_report(const Outcome *outcome)
{
    return outcome->status == GPUQ_OK ? GPUQ_OK
                                      : error_set(outcome->status, "%s", outcome->message);
}

/* A group that was given no job runs its first, empty. */
static size_t jobs_to_run(const gpuq_group *group)
{
    return group->job_count > 0 ? group->job_count : 1;
}

gpuq_group *gpuq_group_new(gpuq_client *client)
{
    gpuq_job *first = gpuq_job_new(client);
    if (!first)
        return NULL;

    gpuq_group *group = calloc(1, sizeof *group);
    if (!group || !(group->jobs = malloc(sizeof *group->jobs))) {
        free(group);
        gpuq_job_free(first);
        error_no_memory();
        return NULL;
    }
    group->references = 1;
    group->jobs[0] = first;
    group->job_capacity = 1;
    group->outcome.status = GPUQ_PENDING;
    pthread_mutex_init(&group->lock, NULL);
    return group;
}

static void drop_attachments(gpuq_group *group, const Attachment *first_kept)
{
    while (group->attachments != first_kept) {
        Attachment *attachment = group->attachments;
        group->attachments = attachment->next;
        free(attachment);
    }
}

void gpuq_group_free(gpuq_group *group)
{
    if (!group || --group->references > 0)
        return;
    for (size_t i = 0; i < jobs_to_run(group); i++)
        gpuq_job_free(group->jobs[i]);
    drop_attachments(group, NULL);
    pthread_mutex_destroy(&group->lock);
    events_clear(&group->after);
    free(group->after.items);
    free(group->device);
    free(group->jobs);
    free(group);
}

/* ---- Building ------------------------------------------------------------------------------- */

static gpuq_status check_idle(gpuq_group *group)
{
    if (!group)
        return error_set(GPUQ_INVALID, "the group is NULL");

    pthread_mutex_lock(&group->lock);
    bool outstanding = group->outstanding;
    pthread_mutex_unlock(&group->lock);
    return outstanding ? error_set(GPUQ_INVALID, "the group is outstanding") : GPUQ_OK;
}

gpuq_status group_note(gpuq_group *group, gpuq_status status)
{
    if (check_idle(group) != GPUQ_OK)
        return GPUQ_INVALID;
    if (status != GPUQ_OK && group->build_error.status == GPUQ_OK)
        outcome_set(&group->build_error, status, gpuq_last_error());
    return outcome_report(&group->build_error);
}

static void *note_out_of_memory(gpuq_group *group)
{
    group_note(group, error_no_memory());
    return NULL;
}

gpuq_job *gpuq_group_add(gpuq_group *group)
{
    if (group_note(group, GPUQ_OK) != GPUQ_OK)
        return NULL;
    if (group->job_count == group->job_capacity) {
        gpuq_job **jobs = reallocarray(group->jobs, 2 * group->job_capacity, sizeof *jobs);
        if (!jobs)
            return note_out_of_memory(group);
        group->jobs = jobs;
        group->job_capacity *= 2;
    }

    gpuq_job *job =
        group->job_count == 0 ? group->jobs[0] : gpuq_job_new(job_client(group->jobs[0]));
    if (!job)
        return note_out_of_memory(group);
    group->jobs[group->job_count++] = job;
    if (group->device)
        group_note(group, gpuq_job_pin(job, group->device));
    return job;
}

size_t gpuq_group_size(const gpuq_group *group)
{
    return group ? group->job_count : 0;
}

gpuq_job *gpuq_group_job(const gpuq_group *group, size_t index)
{
    return index < gpuq_group_size(group) ? group->jobs[index] : NULL;
}

gpuq_status gpuq_group_pin(gpuq_group *group, const char *device)
{
    gpuq_status status = group_note(group, GPUQ_OK);
    if (status != GPUQ_OK)
        return status;

    free(group->device);
    group->device = device ? strdup(device) : NULL;
    if (device && !group->device)
        note_out_of_memory(group);
    return group->build_error.status;
}

gpuq_status gpuq_group_after(gpuq_group *group, gpuq_event *event)
{
    return group_note(group, GPUQ_OK)
               ?: group_note(group, events_add(&group->after, job_client(group->jobs[0]), event));
}

size_t group_device_count(const gpuq_group *group)
{
    return group->device ? 1 : gpuq_device_count(job_client(group->jobs[0]));
}

gpuq_client *group_client(const gpuq_group *group)
{
    return job_client(group->jobs[0]);
}

const char *group_device(const gpuq_group *group)
{
    return group->device;
}

gpuq_job *group_add_after(gpuq_group *group, gpuq_job *previous)
{
    gpuq_job *job = gpuq_group_add(group);

    if (job && previous) {
        previous->successor = job;
        job->is_successor = true;
    }
    return job;
}

void group_explain_too_large(gpuq_group *group, const char *reason)
{
    group->too_large_reason = reason;
}

GroupMark group_mark(const gpuq_group *group)
{
    return (GroupMark){group->job_count, group->attachments};
}

void group_rewind(gpuq_group *group, GroupMark mark)
{
    while (group->job_count > mark.job_count) {
        if (--group->job_count == 0)
            gpuq_job_reset(group->jobs[0]);
        else
            gpuq_job_free(group->jobs[group->job_count]);
    }
    drop_attachments(group, mark.attachments);
    outcome_set(&group->build_error, GPUQ_OK, "");
}

void *group_attach(gpuq_group *group, size_t size_bytes, void (*before)(void *data),
                   gpuq_status (*after)(void *data))
{
    Attachment *attachment = malloc(sizeof *attachment + size_bytes);

    if (!attachment)
        return note_out_of_memory(group);
    *attachment = (Attachment){group->attachments, before, after};
    group->attachments = attachment;
    return attachment->data;
}

/* ---- Running -------------------------------------------------------------------------------- */

static void gather(void *data)
{
    gpuq_group *group = data;

    for (Attachment *each = group->attachments; each && !group->has_gathered; each = each->next)
        if (each->before)
            each->before(each->data);
    group->has_gathered = true;
}

/* Each job waits for the group's events, and the first to be let go gathers the inputs of all. */
static gpuq_status hand_out_events(gpuq_group *group)
{
    gpuq_status status = GPUQ_OK;

    for (size_t i = 0; i < jobs_to_run(group); i++) {
        gpuq_job *job = group->jobs[i];

        if (job->is_successor)
            continue;
        job->on_release = group->after.count > 0 ? gather : NULL;
        for (uint32_t j = 0; j < group->after.count && status == GPUQ_OK; j++)
            status = gpuq_job_after(job, group->after.items[j]);
    }
    return status;
}

static gpuq_status start(gpuq_group *group)
{
    gpuq_status status = group_note(group, GPUQ_OK);

    /* A job that was built wrongly is found before any of the others has run. */
    for (size_t i = 0; status == GPUQ_OK && i < group->job_count; i++)
        status = job_error(group->jobs[i]);
    if (status != GPUQ_OK || (status = hand_out_events(group)))
        return status;

    pthread_mutex_lock(&group->lock);
    group->outstanding = true;
    group->is_stopping = false;
    group->unfinished = jobs_to_run(group);
    group->failed_job_id = 0;
    outcome_set(&group->outcome, GPUQ_OK, "");
    pthread_mutex_unlock(&group->lock);

    group->has_gathered = false;
    if (group->after.count == 0)
        gather(group);
    events_clear(&group->after);
    return GPUQ_OK;
}

static void cancel_jobs(gpuq_group *group)
{
    pthread_mutex_lock(&group->lock);
    group->is_stopping = true;
    pthread_mutex_unlock(&group->lock);
    for (size_t i = 0; i < jobs_to_run(group); i++)
        gpuq_cancel(group->jobs[i]);
}

/* Counts jobs that have ended or will not run, and says whether they were the last. */
static bool count_off(gpuq_group *group, size_t jobs, gpuq_status status, uint64_t job_id,
                      const char *message)
{
    pthread_mutex_lock(&group->lock);
    bool is_first_failure = status != GPUQ_OK && group->outcome.status == GPUQ_OK;
    if (is_first_failure) {
        outcome_set(&group->outcome, status, message);
        group->failed_job_id = job_id;
        /* The group cannot end, and be changed or freed, until these jobs are counted. */
        pthread_mutex_unlock(&group->lock);
        cancel_jobs(group);
        pthread_mutex_lock(&group->lock);
    }
    bool is_last = (group->unfinished -= jobs) == 0;
    pthread_mutex_unlock(&group->lock);
    return is_last;
}

/* For whoever counted off the last job. */
static gpuq_status finish(gpuq_group *group)
{
    Outcome outcome = group->outcome;
    bool succeeded = outcome.status == GPUQ_OK;

    if (outcome.status == GPUQ_TOO_LARGE && group->too_large_reason) {
        size_t length = strlen(outcome.message);

        snprintf(outcome.message + length, sizeof outcome.message - length, "; %s",
                 group->too_large_reason);
    }
    for (Attachment *each = group->attachments; each && succeeded; each = each->next) {
        gpuq_status status = each->after ? each->after(each->data) : GPUQ_OK;
        if (status != GPUQ_OK)
            outcome_set(&outcome, status, gpuq_last_error());
    }
    pthread_mutex_lock(&group->lock);
    if (group->event) {
        gpuq_client *client = job_client(group->jobs[0]);

        client_lock(client);
        event_end(group->event, outcome.status, group->failed_job_id, outcome.message);
        client_unlock(client);
    }
    group->event = NULL;
    group->outcome = outcome;
    group->outstanding = false;
    pthread_mutex_unlock(&group->lock);
    return outcome_report(&outcome);
}

static bool is_stopping(gpuq_group *group)
{
    pthread_mutex_lock(&group->lock);
    bool stopping = group->is_stopping;
    pthread_mutex_unlock(&group->lock);
    return stopping;
}

/* Ends a job that will not be submitted, if it is not NULL, and its successors. Returns how many.
 */
static size_t skip_from(gpuq_job *job)
{
    size_t count = 0;

    for (; job; job = job->successor, count++) {
        job_clear_result(job);
        job_note_refusal(job, error_set(GPUQ_CANCELLED, "its group ended before its turn"));
    }
    return count;
}

static void on_job_end(gpuq_job *job, void *user_data);

/* As a held job, which waits for staging memory where a callback's would be refused or add to it.
 */
static gpuq_status submit_after(gpuq_group *group, gpuq_job *next, gpuq_job *ended)
{
    gpuq_event *event = gpuq_job_event(ended);
    gpuq_status status = event ? gpuq_job_after(next, event) : gpuq_last_status();

    gpuq_event_free(event);
    return status ?: gpuq_submit(next, on_job_end, group);
}

/* The job is not counted off until afterwards, so the group cannot end meanwhile. */
static void submit_successor(gpuq_group *group, gpuq_job *job)
{
    gpuq_job *next = job->successor;
    Outcome refusal;

    if (gpuq_job_status(job) != GPUQ_OK) {
        count_off(group, skip_from(next), GPUQ_OK, 0, "");
    } else if (is_stopping(group)) {
        count_off(group, skip_from(next), GPUQ_CANCELLED, 0, "the group was cancelled");
    } else if ((refusal.status = submit_after(group, next, job))) {
        outcome_set(&refusal, refusal.status, gpuq_last_error());
        count_off(group, 1 + skip_from(next->successor), refusal.status, 0, refusal.message);
    } else if (is_stopping(group)) {
        /* Whoever stopped the group may have passed this job before it was outstanding. */
        gpuq_cancel(next);
    }
}

static void on_job_end(gpuq_job *job, void *user_data)
{
    gpuq_group *group = user_data;

    if (job->successor)
        submit_successor(group, job);
    if (!count_off(group, 1, gpuq_job_status(job), gpuq_job_id(job), gpuq_job_message(job)))
        return;

    gpuq_group_callback callback = group->callback;
    void *callback_data = group->user_data;
    finish(group);
    if (callback)
        callback(group, callback_data);
    gpuq_group_free(group);
}

/* Counts off the job at `index`, which was refused, and all that will now never be submitted. */
static bool count_off_refused(gpuq_group *group, size_t index, gpuq_status status)
{
    Outcome refusal;
    size_t count = 0;

    outcome_set(&refusal, status, gpuq_last_error());
    for (size_t i = index; i < jobs_to_run(group); i++) {
        if (!group->jobs[i]->is_successor)
            count += 1 + skip_from(group->jobs[i]->successor);
    }
    return count_off(group, count, status, 0, refusal.message);
}

gpuq_status gpuq_group_submit(gpuq_group *group, gpuq_group_callback callback, void *user_data)
{
    gpuq_status status = start(group);
    if (status != GPUQ_OK)
        return status;

    /* Once the last job that is no successor is submitted, the group may be gone. */
    size_t count = jobs_to_run(group), index = 0;
    while (group->jobs[count - 1]->is_successor)
        count--;
    group->callback = callback;
    group->user_data = user_data;
    group->references++;
    while (index < count && (group->jobs[index]->is_successor ||
                             !(status = gpuq_submit(group->jobs[index], on_job_end, group))))
        index++;

    /* If a job was refused while others are still out, their callback reports it. */
    if (index == count || !count_off_refused(group, index, status))
        return GPUQ_OK;
    status = finish(group);
    group->references--;
    return status;
}

static gpuq_status check_may_wait(const gpuq_group *group, const char *function)
{
    return client_check_may_wait(job_client(group->jobs[0]), function);
}

gpuq_status gpuq_group_run(gpuq_group *group)
{
    gpuq_status status;

    if (gpuq_group_size(group) > 1 || (group && group->after.count > 0)) {
        /* This fails at once where waiting is not allowed, and so before anything is submitted. */
        if ((status = check_idle(group)) || (status = check_may_wait(group, __func__)) ||
            (status = gpuq_group_submit(group, NULL, NULL)))
            return status;
        return gpuq_group_wait(group, -1);
    }
    if ((status = start(group)))
        return status;
    group->references++;
    status = gpuq_run(group->jobs[0]);
    count_off(group, 1, status, gpuq_job_id(group->jobs[0]), gpuq_last_error());
    status = finish(group);
    gpuq_group_free(group);
    return status;
}

/* The group's callback runs inside that of its last job, so this waits for it too. A successor
 * comes later in the group, and is submitted inside the callback of the job before it. */
static void wait_for_jobs(gpuq_group *group, int64_t timeout_ms)
{
    int64_t start_ns = clock_now_ns();

    for (size_t i = 0; i < jobs_to_run(group); i++) {
        int64_t left_ms = timeout_ms - (clock_now_ns() - start_ns) / 1000000;
        if (left_ms < 0)
            left_ms = 0;
        if (gpuq_wait(group->jobs[i], timeout_ms < 0 ? -1 : left_ms) == GPUQ_PENDING &&
            timeout_ms >= 0 && group->jobs[i]->successor)
            return;
    }
}

gpuq_status gpuq_group_wait(gpuq_group *group, int64_t timeout_ms)
{
    gpuq_status status = gpuq_group_status(group);

    if (!group)
        return check_idle(group);
    if (status == GPUQ_PENDING && timeout_ms != 0 && check_may_wait(group, __func__))
        return GPUQ_INVALID;

    group->references++;
    wait_for_jobs(group, timeout_ms);
    pthread_mutex_lock(&group->lock);
    if (group->outstanding || group->outcome.status == GPUQ_PENDING)
        status = error_set(GPUQ_PENDING, "the group has not ended");
    else
        status = outcome_report(&group->outcome);
    pthread_mutex_unlock(&group->lock);
    gpuq_group_free(group);
    return status;
}

gpuq_status gpuq_group_cancel(gpuq_group *group)
{
    if (!group)
        return check_idle(group);

    group->references++;
    cancel_jobs(group);
    gpuq_group_free(group);
    return GPUQ_OK;
}

gpuq_status gpuq_group_status(const gpuq_group *group)
{
    if (!group)
        return GPUQ_INVALID;

    pthread_mutex_t *lock = (pthread_mutex_t *)&group->lock;
    pthread_mutex_lock(lock);
    gpuq_status status = group->outstanding ? GPUQ_PENDING : group->outcome.status;
    pthread_mutex_unlock(lock);
    return status;
}

gpuq_event *gpuq_group_event(gpuq_group *group)
{
    gpuq_event *event = NULL;

    if (!group) {
        check_idle(group);
        return NULL;
    }

    const gpuq_client *client = job_client(group->jobs[0]);
    const Outcome *outcome = &group->outcome;
    pthread_mutex_lock(&group->lock);
    if (group->outstanding)
        event = event_ref(group->event = group->event ?: event_new(client));
    else if (outcome->status == GPUQ_PENDING)
        error_set(GPUQ_INVALID,
                  "the group has not been submitted, so nothing can run after it yet");
    else if ((event = event_new(client)))
        event_end(event_ref(event), outcome->status, group->failed_job_id, outcome->message);
    pthread_mutex_unlock(&group->lock);
    return event;
}

const char *gpuq_group_message(const gpuq_group *group)
{
    return group && gpuq_group_status(group) != GPUQ_PENDING ? group->outcome.message : "";
}

gpuq_status group_run_once(gpuq_group *group)
{
    gpuq_status status = gpuq_group_run(group);

    gpuq_group_free(group);
    return status;
}

gpuq_status group_submit_once(gpuq_group *group, gpuq_group_callback callback, void *user_data)
{
    gpuq_status status = gpuq_group_submit(group, callback, user_data);

    gpuq_group_free(group);
    return status;
}
