/* The rig runs a job that is checked or timed. Such a job is alone on its executor. Its batch opens
 * and closes as any other does, and in between the rig runs its steps, once or many times.
 *
 *   rig.c           the order of events          rig_checks.c   what is looked for, and the words
 *   rig_internal.h  what they share              rig.cu         the kernels */
#pragma once

#include "daemon/executor/batch.h"

typedef struct Rig Rig;

/* The context must be idle for both. The kernels are loaded by the first job that needs them. */
Rig *rig_new(Lanes *lanes, GHashTable *attachments);
void rig_free(Rig *rig);

/* Makes room for a resolved task, before it joins a lane. */
bool rig_prepare(Rig *rig, const Task *task, GError **error);
/* Gives that room back. */
void rig_release(Rig *rig);
/* In place of batch_launch(). */
void rig_launch(Rig *rig, Lane *lane, int64_t now_ns);

typedef enum {
    RIG_WAITING,
    RIG_WORKED,
    /* The job has succeeded, and its outputs are delivered. Report that before polling again: what
     * follows may crash or hang through no fault of the job's. */
    RIG_SETTLED,
    RIG_OVER,
} RigStep;

/* In place of batch_poll(). */
RigStep rig_poll(Rig *rig, int64_t now_ns);

/* What has been found since the last call; for g_free(), or NULL. */
char *rig_take_warning(Rig *rig);
/* None unless every repeat has run and the job has succeeded. */
const uint64_t *rig_samples_ns(const Rig *rig, size_t *count);
