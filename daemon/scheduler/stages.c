#include "daemon/scheduler/stages.h"

#include "daemon/ipc/layout.h"
#include "daemon/scheduler/hazards.h"

static const ProgressSlot *slot_of(const Job *job)
{
    return &job->attempt.executor->tracking->slots[job->attempt.slot];
}

static unsigned stream_slot_of(const Job *job)
{
    return slot_of(job)->stream_slot % STREAM_SLOT_COUNT;
}

static JobStage stage_on_stream(const Job *job)
{
    uint64_t mark = mark_count(&job->attempt.executor->tracking->marks[stream_slot_of(job)]);

    if (mark >= slot_of(job)->ends_at)
        return STAGE_DONE;
    return mark >= slot_of(job)->begins_at ? STAGE_RUNNING : STAGE_ENQUEUED;
}

JobStage job_stage(const Job *job)
{
    switch (slot_get(slot_of(job), job->attempt.serial)) {
    case PROGRESS_LOADING:
        return STAGE_LOADING;
    case PROGRESS_LAUNCHED:
        return stage_on_stream(job);
    case PROGRESS_WRITING:
        return STAGE_WRITING;
    default:
        return STAGE_SENT;
    }
}

int64_t job_launched_ns(const Job *job)
{
    int64_t launched_ns = slot_of(job)->launched_ns;

    return CLAMP(launched_ns, job->result.sent_ns, NEVER_NS / 4);
}

bool jobs_share_marks(const Job *job, const Job *other)
{
    return stream_slot_of(job) == stream_slot_of(other) &&
           slot_of(job)->ends_at == slot_of(other)->ends_at;
}

/* ---- What has become of residents ----------------------------------------------------------- */

/* Its kernels get a copy, which is written back only when they have succeeded. */
static bool works_on_copy(const Use *use)
{
    const Job *job = use->job;

    return job->attempt.fenced && layout_fences_resident(job->spec.record, use->resident->id);
}

/* For a use whose job is in flight. */
static bool may_have_written(const Use *use)
{
    return use_writes(use) &&
           job_stage(use->job) >= (works_on_copy(use) ? STAGE_WRITING : STAGE_RUNNING);
}

/* Doing it twice is the same as doing it once: it replaces the resident, or only uploads. */
static bool is_idempotent(const Use *use)
{
    return use->access == ACCESS_REPLACE || use->job->spec.record->step_count == 0;
}

/* The resident as it was before the batch of a writer that has begun, or NULL. */
static const char *find_save(const Use *use)
{
    const Tracking *tracking = use->job->attempt.executor->tracking;
    const SaveTable *table = &tracking->save_tables[stream_slot_of(use->job)];
    bool is_spoiled = tracking->marks[stream_slot_of(use->job)].saves_are_spoiled;
    uint32_t count = use->job->attempt.saved && !is_spoiled ? table->count : 0;

    for (uint32_t i = 0; i < MIN(count, SAVE_MAX_COUNT); i++) {
        uint32_t offset = table->saves[i].offset;

        if (table->saves[i].resident == use->resident->id &&
            offset + use->resident->size_bytes <= sizeof *tracking)
            return (const char *)tracking + offset;
    }
    return NULL;
}

/* A writer is sent only after all that is before it, so those in flight are at the list's head. */
#define for_each_use_in_flight(use, resident)                                                   \
    for (const Use *use = list_first(&(resident)->uses); use && use->job->state == JOB_RUNNING; \
         use = use->link.next ? use->link.next->data : NULL)

static const Use *first_to_have_written(const Resident *resident)
{
    for_each_use_in_flight(use, resident)
    {
        if (may_have_written(use))
            return use;
    }
    return NULL;
}

/* An earlier writer that cannot be repeated need not be considered: it leaves damage. */
static bool use_survives_death(const Use *own)
{
    const Use *first = first_to_have_written(own->resident);
    bool reached = false;

    if (!first || own->resident->rollback || find_save(first))
        return true;
    for_each_use_in_flight(use, own->resident)
    {
        if (!reached && use->access == ACCESS_REPLACE)
            return true;
        reached |= use == own;
        if (reached && may_have_written(use) && !(use == own && is_idempotent(use)))
            return false;
    }
    return true;
}

bool job_survives_death(const Job *job)
{
    if (job->spec.in_place && job_stage(job) == STAGE_WRITING)
        return false;
    for_each_use(use, job) {
        if (!use_survives_death(use))
            return false;
    }
    return true;
}

/* A job that follows it on the GPU and conflicts with it is not held back. */
static bool is_followed(const Use *use)
{
    for (const GList *link = use->link.next; link; link = link->next) {
        const Use *later = link->data;

        if (later->job->state == JOB_RUNNING && (use_writes(use) || use_writes(later)))
            return true;
        if (use_writes(later))
            return false;
    }
    return false;
}

bool job_can_run_again(const Job *job)
{
    for_each_use(use, job) {
        if (is_followed(use) || (use_writes(use) && !works_on_copy(use) && !is_idempotent(use)))
            return false;
    }
    return true;
}

void stages_take_rollbacks(const ExecutorState *executor)
{
    const Job *job;

    list_for_each(job, &executor->inflight) {
        for_each_use(use, job) {
            Resident *resident = use->resident;
            const char *save = use == first_to_have_written(resident) ? find_save(use) : NULL;

            if (save && !resident->rollback)
                resident->rollback = g_bytes_new(save, resident->size_bytes);
        }
    }
}
