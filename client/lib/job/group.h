/* Owns a group: several jobs with one result and one callback. One application thread at a time
 * builds it, and the threads that finish its jobs end it. These are the calls that the built-ins
 * need beyond the public ones. */
#pragma once

#include "client/lib/gpuq.h"

/* Unless `status` is GPUQ_OK, remembers it with gpuq_last_error(), so that the group will not run.
 * Returns the group's first such error. `group` may be NULL. */
gpuq_status group_note(gpuq_group *group, gpuq_status status);
/* How many GPUs the group's next job could land on. */
size_t group_device_count(const gpuq_group *group);
gpuq_client *group_client(const gpuq_group *group);
/* The GPU that its next job will be pinned to, or NULL. */
const char *group_device(const gpuq_group *group);

/* Adds a job that is submitted only when `previous`, which has no other successor, has ended
 * GPUQ_OK and delivered its outputs. If that is NULL, it starts with the group. */
gpuq_job *group_add_after(gpuq_group *group, gpuq_job *previous);
/* If the group ends GPUQ_TOO_LARGE, its message ends with this text, which must last. */
void group_explain_too_large(gpuq_group *group, const char *reason);

typedef struct GroupMark {
    size_t job_count;
    const void *attachments;
} GroupMark;

/* Marks an idle group that has no error; takes back the jobs, attachments and error since then. */
GroupMark group_mark(const gpuq_group *group);
void group_rewind(gpuq_group *group, GroupMark mark);

/* Uncleared memory that lives as long as the group, or NULL after remembering the error. `after`,
 * unless it is NULL, is called with it whenever all the group's jobs have succeeded, and can still
 * fail the group, with error_set(). */
void *group_attach(gpuq_group *group, size_t size_bytes, gpuq_status (*after)(void *data));

/* Run or submit the group, and free it. */
gpuq_status group_run_once(gpuq_group *group);
gpuq_status group_submit_once(gpuq_group *group, gpuq_group_callback callback, void *user_data);
