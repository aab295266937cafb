#include "client/lib/job/group_state.h"

#include "client/lib/job/job.h"

#include <stdlib.h>
#include <string.h>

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
    for (size_t i = 0; i < group_jobs_to_run(group); i++)
        gpuq_job_free(group->jobs[i]);
    drop_attachments(group, NULL);
    pthread_mutex_destroy(&group->lock);
    events_clear(&group->after);
    free(group->after.items);
    free(group->device);
    free(group->jobs);
    free(group);
}

gpuq_status group_note(gpuq_group *group, gpuq_status status)
{
    if (group_check_idle(group) != GPUQ_OK)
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
    const gpuq_client *client = job_client(group->jobs[0]);
    size_t count = 0;

    for (size_t i = 0; i < gpuq_device_count(client); i++)
        count += gpuq_device_is_allowed(client, i);
    return group->device ? 1 : count;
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

void *group_attach(gpuq_group *group, size_t size_bytes, gpuq_status (*after)(void *data))
{
    Attachment *attachment = malloc(sizeof *attachment + size_bytes);

    if (!attachment)
        return note_out_of_memory(group);
    *attachment = (Attachment){group->attachments, after};
    group->attachments = attachment;
    return attachment->data;
}
