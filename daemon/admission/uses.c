#include "daemon/admission/uses.h"

#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/scheduler/hazards.h"

#include <inttypes.h>

Use use_new(ResidentCopy *copy, Access access)
{
    copy->refs++;
    copy->idle_ticks = 0;
    copy->is_being_rescued = false;
    resident_ref(copy->held);
    return (Use){.resident = &copy->resident, .access = access};
}

void use_clear(Use *use)
{
    HeldResident *held = copy_of(use)->held;

    copy_unref(copy_of(use));
    resident_unref(held);
}

/* An executor refuses a job, such as one whose kernel does not exist, before it does any of it. */
static bool may_have_run(const Job *job)
{
    bool refused = job->result.status == STATUS_INVALID && !job->result.launched_ns &&
                   job->attempts == 0 && job->shortages == 0;

    return job->result.sent_ns && !refused;
}

static void note_success(const Job *job, const Use *use)
{
    ResidentCopy *copy = copy_of(use);

    if (use->access == ACCESS_REPLACE && copy->torn_by < job->spec.id)
        copy->torn_by = 0;
    copy->has_stray_write = false;
    /* A writer that replaces the resident on another GPU may end before an earlier one. */
    if (!job->spec.moves && job->spec.id > copy->held->good_by) {
        copy->held->good = copy->gpu;
        copy->held->good_by = job->spec.id;
    }
}

/* No job uses any of its copies, so they are not the scheduler's. */
static bool recover(HeldResident *held, GError **error)
{
    ResidentCopy *good = resident_copy(held, held->good);

    if (good->has_stray_write)
        return fail(error, STATUS_INTERRUPTED, "%s", STRAY_WRITE_DAMAGE);
    if (!resident_latest(held)->resident.damage)
        return true;
    if (good->torn_by)
        return fail(error, STATUS_INTERRUPTED,
                    "the resident cannot be recovered, since job %" PRIu64
                    " may have changed part of it; upload all of it to mend it",
                    good->torn_by);
    hazards_mend(&good->resident);
    resident_note_write(held, held->good);
    return true;
}

static void answer_waiting(HeldResident *held)
{
    for (Request *request; held->jobs == 0 && (request = list_pop(&held->waiting));) {
        g_autoptr(GError) error = NULL;

        recover(held, &error);
        request_finish(request, error);
    }
}

void resident_recover(HeldResident *held, Request *request)
{
    list_append(&held->waiting, &request->link, request);
    answer_waiting(held);
}

void resident_forget_job(HeldResident *held)
{
    held->jobs--;
    answer_waiting(held);
}

void residents_pin(const Job *job, int change)
{
    for_each_use(use, job)
        copy_of(use)->pins += change;
}

/* No writer has been submitted since that move was. */
static void note_filled(ResidentCopy *copy, bool ok)
{
    HeldResident *held = copy->held;

    copy->filled_by = 0;
    copy->is_current = ok;
    held->failed_moves = ok ? 0 : held->failed_moves + 1;
    /* A spilled resident that has come back is no mere duplicate, to be dropped when it is idle. */
    if (ok && held->gpu == IN_HOST && held->good == IN_HOST && copy->gpu != IN_HOST) {
        copy->torn_by = held->host->torn_by;
        held->gpu = held->good = copy->gpu;
        held->is_displaced = false;
    }
    resident_settle_charge(held);
}

static void note_made(ResidentCopy *copy, const JobResult *result)
{
    if (result->status == STATUS_OK) {
        copy->is_unmade = false;
        chunk_note_made(copy->held->client, &copy->resident, resident_is_alone(copy->held));
    } else {
        copy->failure = g_strdup(result->message ?: status_name(result->status));
    }
}

static bool is_move_to_host(const Job *job)
{
    return job->spec.moves && job->use_count == 2 && job->uses[1].resident->is_in_host;
}

void residents_note_end(const Job *job)
{
    for_each_use(use, job) {
        ResidentCopy *copy = copy_of(use);
        bool ok = job->result.status == STATUS_OK;

        if (use_writes(use) && ok)
            note_success(job, use);
        if (use_writes(use) && !ok && may_have_run(job))
            copy->torn_by = MAX(copy->torn_by, job->spec.id);
        /* With several residents on the GPU, it is not known which. */
        if (job->result.found_stray && use == job->uses &&
            (job->use_count == 1 || is_move_to_host(job)))
            copy->has_stray_write = true;
        if (job->spec.clears)
            note_made(copy, &job->result);
        if (copy->filled_by == job->spec.id)
            note_filled(copy, ok);
        copy->jobs -= !job->spec.moves;
        copy->held->jobs--;
    }
    for_each_use(use, job)
        answer_waiting(copy_of(use)->held);
}
