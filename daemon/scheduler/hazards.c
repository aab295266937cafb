#include "daemon/scheduler/hazards.h"

#include "daemon/base/list.h"

#include <inttypes.h>

/* A job that waited on the GPU behind such a move would keep runnable ones out of the window. */
#define LONG_MOVE_BYTES (32 << 20)

static Use *use_at(const GList *link)
{
    return link ? link->data : NULL;
}

GRefString *hazards_describe(const char *writer, const JobResult *result)
{
    g_autofree char *text = g_strdup_printf(
        "a resident was damaged by %s, which %s it and ended as %s (%.300s); upload all of it to "
        "mend it, or recover it if that job never ran",
        writer, result->sent_ns ? "wrote to" : "was to write", status_name(result->status),
        result->message);

    return g_ref_string_new(text);
}

/* What a job that has failed leaves on the residents that it writes. */
static GRefString *describe_job(const Job *job)
{
    g_autofree char *text = NULL;

    if (!job->spec.moves) {
        text = g_strdup_printf("job %" PRIu64, job->spec.id);
        return hazards_describe(text, &job->result);
    }
    if (hazards_damage(job))
        return g_ref_string_new(hazards_damage(job));
    text = g_strdup_printf("a resident could not be moved to the job's GPU (%.300s); recover it if "
                           "a job was to write it there",
                           job->result.message);
    return g_ref_string_new(text);
}

void hazards_join(Job *job)
{
    for_each_use(use, job) {
        Resident *resident = use->resident;

        use->job = job;
        use->writer = resident->last_writer;
        if (use_writes(use))
            resident->last_writer = use;
        /* If it fails to replace the resident, it leaves damage of its own. */
        if (use->access == ACCESS_REPLACE && !resident->is_lost)
            g_clear_pointer(&resident->damage, g_ref_string_release);
        use->damage = resident->damage ? g_ref_string_acquire(resident->damage) : NULL;
        list_append(&resident->uses, &use->link, use);
    }
}

static bool can_lead(const Use *use, const Job *job)
{
    const Job *earlier = use->job;
    bool is_long_move = earlier->spec.moves && earlier->spec.dma_bytes >= LONG_MOVE_BYTES;

    /* An executor knows nothing of the order of the uses of host memory, or of other GPUs' jobs. */
    return earlier->state == JOB_RUNNING && !use->resident->is_in_host &&
           earlier->gpus == job->gpus && !is_long_move;
}

/* Returns false if the earlier job is a blocker. */
static bool follow(Hazard *hazard, const Job *job, const Use *use)
{
    Job *earlier = use->job;

    if (!can_lead(use, job) ||
        (hazard->leader && hazard->leader->attempt.executor != earlier->attempt.executor)) {
        hazard->blocker = earlier;
        return false;
    }
    if (!hazard->leader)
        hazard->leader = earlier;
    return true;
}

/* Nothing before the nearest writer need be looked at, since that one has waited for it. */
static bool follow_conflicts(Hazard *hazard, const Use *use)
{
    Use *earlier = use_at(use->link.prev);

    /* Only the first job may roll a resident back, and readers need that done too. */
    if (use->resident->rollback && earlier) {
        hazard->blocker = earlier->job;
        return false;
    }
    for (; use_writes(use) && earlier && earlier != use->writer;
         earlier = use_at(earlier->link.prev)) {
        if (!follow(hazard, use->job, earlier))
            return false;
    }
    return !use->writer || follow(hazard, use->job, use->writer);
}

Hazard hazards_find(const Job *job)
{
    Hazard hazard = {0};

    for_each_use(use, job) {
        if (!follow_conflicts(&hazard, use))
            break;
    }
    return hazard;
}

const char *hazards_damage(const Job *job)
{
    for_each_use(use, job) {
        if (use->damage)
            return use->damage;
    }
    return NULL;
}

bool hazards_writes(const Job *job)
{
    for_each_use(use, job) {
        if (use_writes(use))
            return true;
    }
    return false;
}

bool hazards_needs_rollback(const Job *job)
{
    for_each_use(use, job) {
        if (use->resident->rollback)
            return true;
    }
    return false;
}

void hazards_note_rollback(const Job *job)
{
    for_each_use(use, job)
        g_clear_pointer(&use->resident->rollback, g_bytes_unref);
}

/* The first cause is kept, since later ones only follow from it. What is damaged already has
 * passed that on as far as this would go. */
static void spread_damage(const Use *use, GRefString *cause)
{
    for (Use *later = use_at(use->link.next); later; later = use_at(later->link.next)) {
        if (use->resident->is_lost && later->damage)
            continue;
        if (!use->resident->is_lost && (later->access == ACCESS_REPLACE || later->damage))
            return;
        later->damage = g_ref_string_acquire(cause);
    }
    if (!use->resident->damage)
        use->resident->damage = g_ref_string_acquire(cause);
}

static void leave_as_writer(Use *use)
{
    for (Use *later = use_at(use->link.next); later && later->writer == use;
         later = use_at(later->link.next))
        later->writer = use->writer;
    if (use->resident->last_writer == use)
        use->resident->last_writer = use->writer;
}

void hazards_leave(Job *job)
{
    g_autoptr(GRefString) damage = NULL;

    if (job->result.status != STATUS_OK && hazards_writes(job))
        damage = describe_job(job);
    if (damage && job->spec.clears)
        job->uses[0].resident->is_lost = true;
    for_each_use(use, job) {
        if (use_writes(use) && damage)
            spread_damage(use, damage);
        if (use_writes(use))
            leave_as_writer(use);
        g_queue_unlink(&use->resident->uses, &use->link);
        g_clear_pointer(&use->damage, g_ref_string_release);
    }
}

void hazards_spoil(Resident *resident, GRefString *damage)
{
    if (!resident->damage)
        resident->damage = g_ref_string_acquire(damage);
}

void hazards_mend(Resident *resident)
{
    g_assert(resident->uses.length == 0 && !resident->is_lost);
    g_clear_pointer(&resident->damage, g_ref_string_release);
}

void hazards_clear(Resident *resident)
{
    g_assert(resident->uses.length == 0 && !resident->last_writer);
    g_clear_pointer(&resident->damage, g_ref_string_release);
    g_clear_pointer(&resident->rollback, g_bytes_unref);
}
