/* Submits a group's jobs, counts them off as they end, and ends the group with the last. */
#include "client/lib/job/callbacks.h"
#include "client/lib/job/enqueue.h"
#include "client/lib/job/group_state.h"
#include "client/lib/job/hold.h"
#include "client/lib/transport/lock.h"

#include <string.h>

static gpuq_status hand_out_events(gpuq_group *group)
{
    gpuq_status status = GPUQ_OK;

    for (size_t i = 0; i < group_jobs_to_run(group); i++) {
        gpuq_job *job = group->jobs[i];

        if (job->is_successor)
            continue;
        for (uint32_t j = 0; j < group->after.count && status == GPUQ_OK; j++)
            status = gpuq_job_after(job, group->after.items[j]);
    }
    return status;
}

/* For a job that will not be submitted in this run. */
static void end_unsent(gpuq_job *job)
{
    job_clear_result(job);
    job_note_refusal(job, job_error(job)
                              ?: error_set(GPUQ_CANCELLED, "its group ended before its turn"));
}

/* The run ends before it has begun, with gpuq_last_error(), and leaves nothing of the last. */
static gpuq_status end_unstarted(gpuq_group *group, gpuq_status status)
{
    pthread_mutex_lock(&group->lock);
    outcome_set(&group->outcome, status, gpuq_last_error());
    group->failed_job_id = 0;
    pthread_mutex_unlock(&group->lock);
    for (size_t i = 0; i < group_jobs_to_run(group); i++) {
        if (job_check_idle(group->jobs[i]) == GPUQ_OK)
            end_unsent(group->jobs[i]);
    }
    return outcome_report(&group->outcome);
}

static gpuq_status start(gpuq_group *group)
{
    if (group_check_idle(group))
        return GPUQ_INVALID;

    gpuq_status status = outcome_report(&group->build_error);
    /* A job that was built wrongly is found before any of the others has run. */
    for (size_t i = 0; status == GPUQ_OK && i < group->job_count; i++)
        status = job_error(group->jobs[i]);
    if (status != GPUQ_OK || (status = hand_out_events(group)))
        return end_unstarted(group, status);

    pthread_mutex_lock(&group->lock);
    group->outstanding = true;
    group->is_stopping = false;
    group->unfinished = group_jobs_to_run(group);
    group->failed_job_id = 0;
    outcome_set(&group->outcome, GPUQ_OK, "");
    pthread_mutex_unlock(&group->lock);

    events_clear(&group->after);
    return GPUQ_OK;
}

static void cancel_jobs(gpuq_group *group)
{
    pthread_mutex_lock(&group->lock);
    group->is_stopping = true;
    pthread_mutex_unlock(&group->lock);
    for (size_t i = 0; i < group_jobs_to_run(group); i++)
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

/* Ends a job, or NULL, that will not be submitted, and its successors. Returns how many. */
static size_t skip_from(gpuq_job *job)
{
    size_t count = 0;

    for (; job; job = job->successor, count++) {
        end_unsent(job);
        events_clear(&job->after);
    }
    return count;
}

static void on_job_end(gpuq_job *job, void *user_data);

/* As a held job, since that waits for staging memory, which a callback cannot. */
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

/* The application may be told that the group was accepted, and read what the job was to write. */
static void withdraw(const gpuq_job *job)
{
    gpuq_job *withdrawal = NULL;

    if (job_make_withdrawal(job, &withdrawal) == GPUQ_OK && withdrawal)
        gpuq_submit(withdrawal, NULL, NULL);
    gpuq_job_free(withdrawal);
}

/* Counts off the job at `index`, which was refused, and all that will now never be submitted. */
static bool count_off_refused(gpuq_group *group, size_t index, gpuq_status status)
{
    /* The others are cancelled first, since a withdrawal may have to wait for their room. */
    count_off(group, 0, status, 0, gpuq_last_error());
    /* If the first job is refused, so is the group, and that damages nothing. */
    if (index > 0) {
        for (size_t i = index; i < group_jobs_to_run(group); i++)
            withdraw(group->jobs[i]);
    }

    size_t count = 1 + skip_from(group->jobs[index]->successor);
    for (size_t i = index + 1; i < group_jobs_to_run(group); i++) {
        if (!group->jobs[i]->is_successor)
            count += skip_from(group->jobs[i]);
    }
    return count_off(group, count, GPUQ_OK, 0, "");
}

/* Submits a job that starts with the group. Once the last of them is submitted, the group may have
 * ended and begun again, or be gone. */
static gpuq_status submit_starter(gpuq_group *group, gpuq_job *job, bool is_last)
{
    gpuq_status status = gpuq_submit(job, on_job_end, group);

    /* Whoever stopped the group may have passed this job before it was outstanding. */
    if (status == GPUQ_OK && !is_last && is_stopping(group))
        gpuq_cancel(job);
    return status;
}

gpuq_status gpuq_group_submit(gpuq_group *group, gpuq_group_callback callback, void *user_data)
{
    gpuq_status status = start(group);
    if (status != GPUQ_OK)
        return status;

    size_t count = group_jobs_to_run(group), index = 0;
    while (group->jobs[count - 1]->is_successor)
        count--;
    group->callback = callback;
    group->user_data = user_data;
    group->references++;
    for (; index < count; index++) {
        gpuq_job *job = group->jobs[index];

        if (!job->is_successor && (status = submit_starter(group, job, index == count - 1)))
            break;
    }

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

    if (!group)
        return group_check_idle(group);
    if (group->job_count > 1 || group->after.count > 0) {
        if ((status = group_check_idle(group)))
            return status;
        if ((status = check_may_wait(group, __func__)))
            return end_unstarted(group, status);
        return gpuq_group_submit(group, NULL, NULL) ?: gpuq_group_wait(group, -1);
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

    for (size_t i = 0; i < group_jobs_to_run(group); i++) {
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
        return group_check_idle(group);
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
        return group_check_idle(group);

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
        group_check_idle(group);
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
