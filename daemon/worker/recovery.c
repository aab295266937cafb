/* What becomes of jobs in flight. A failure with several of them names no culprit, so they are
 * repeated one at a time, and only a job that fails alone is blamed. A job on an executor that is
 * dying is not answered, or repeated, until that executor is gone. */
#include "daemon/worker/internal.h"

#include <inttypes.h>

/* How often a job is sent, in all, to executors that die without its being to blame. */
#define MAX_ATTEMPTS 4
#define MAX_SHORTAGES 10
#define SHORTAGE_RETRY_NS (5 * NS_PER_MS)
/* Jobs in one batch end together, so the last may seem late through no fault of its own. Before
 * jobs that cannot be repeated are given up, each is allowed the others' time too, up to this. */
#define COMPANY_ALLOWANCE_NS (10 * NS_PER_S)
/* For the scans, copies and watches around each run of a job that is checked or timed. */
#define RIG_ALLOWANCE_NS (100 * NS_PER_MS)

static Progress progress_of(const Job *job)
{
    return job->seat->slots ? slot_get(&job->seat->slots[job->slot], job->serial) : PROGRESS_NONE;
}

static bool can_repeat(const Job *job, Progress progress)
{
    if (progress == PROGRESS_WRITING && job->in_place)
        return false;
    return progress < PROGRESS_LAUNCHED || job->clears || !order_writes(job);
}

static void end(Gpu *gpu, Job *job, bool ran)
{
    gpu->jobs_ended++;
    fleet_end(gpu->fleet, job, ran);
}

static void blame(Gpu *gpu, Job *job)
{
    if (job->program)
        job->program->proven = false;
    end(gpu, job, true);
}

/* Unless it has been called off in the meantime. */
static void repeat(Gpu *gpu, Job *job)
{
    if (job->stop_at_ns) {
        end(gpu, job, false);
        return;
    }
    order_displace(job);
    fleet_requeue(gpu->fleet, job);
}

static void interrupt(Gpu *gpu, Job *job, const char *cause)
{
    if (!job->stop_at_ns)
        job_set_result(job, STATUS_INTERRUPTED, "%s, and %s", cause,
                       order_writes(job) ? "a job that writes to a resident cannot be repeated"
                       : job->use_count  ? "a later job may already have changed its resident"
                                         : "the job may have begun to overwrite its own input");
    end(gpu, job, true);
}

/* ---- Reports -------------------------------------------------------------------------------- */

static void on_ended(Gpu *gpu, Job *job, const Report *report, const char *message)
{
    job->status = report->status;
    g_free(job->message);
    job->message = *message ? g_strdup(message) : NULL;
    if (report->status == STATUS_OK && report->launched_ns)
        job_learn(job, report->gpu_ns);
    end(gpu, job, report->launched_ns != 0);
}

static void on_guard(Seat *seat, Job *job, const Report *report, const char *message)
{
    Gpu *gpu = seat->gpu;
    bool ran_alone = report->value == 1 && job->serial > seat->company_serial;
    bool repeatable = can_repeat(job, PROGRESS_LAUNCHED) && !order_is_overtaken(job);

    /* A resident's broken guard is still there afterwards, so repeating would tell nothing new. */
    if (job->alone || (ran_alone && (!repeatable || job->use_count > 0))) {
        job_set_result(job, STATUS_FAULT, "%s", message);
        blame(gpu, job);
    } else if (repeatable) {
        job->alone = true;
        repeat(gpu, job);
    } else {
        interrupt(gpu, job, "a kernel that ran with it wrote out of bounds");
    }
}

static void on_no_memory(Gpu *gpu, Job *job, const Report *report, const char *message,
                         int64_t now_ns)
{
    gpu_note_shortage(gpu);
    if (report->launched_ns && !can_repeat(job, PROGRESS_LAUNCHED)) {
        interrupt(gpu, job, message);
    } else if (++job->shortages > MAX_SHORTAGES) {
        job_set_result(job, STATUS_TOO_LARGE, "%s, on each of %d tries", message, job->shortages);
        end(gpu, job, false);
    } else {
        job->alone = true;
        job->not_before_ns = now_ns + (SHORTAGE_RETRY_NS << (job->shortages - 1));
        repeat(gpu, job);
    }
}

static void on_job(Seat *seat, ReportKind kind, const Report *report, const char *message,
                   char *log, int64_t now_ns)
{
    Job *job = report->slot < WIRE_SLOTS ? seat->by_slot[report->slot] : NULL;
    Gpu *gpu = seat->gpu;

    g_assert(job);
    /* It got there before the kill did. */
    if (seat->condemned == job)
        seat->condemned = NULL;
    /* What a check's second run printed is dropped. */
    g_free(job->probe_until_ns ? log : job->log);
    job->log = job->probe_until_ns ? job->log : log;
    job->launched_ns = report->launched_ns;
    job->finished_ns = report->finished_ns;
    seat_land(seat, job, report->gpu_ns, now_ns);

    if (kind == REPORT_ENDED) {
        on_ended(gpu, job, report, message);
    } else if (kind == REPORT_GUARD) {
        on_guard(seat, job, report, message);
    } else if (kind == REPORT_NO_MEMORY) {
        on_no_memory(gpu, job, report, message, now_ns);
    } else {
        job->alone = true;
        repeat(gpu, job);
    }
}

static void on_memory(Seat *seat, ReportKind kind, uint64_t free_bytes, int64_t now_ns)
{
    Gpu *gpu = seat->gpu;
    bool trimmed = gpu->ledger.flight_bytes == 0;
    const Seat *other;

    /* A new executor knows nothing of what the others have cached. */
    list_for_each(other, &gpu->seats)
        trimmed &= kind == REPORT_MEMORY || other->state != SEAT_ACTIVE;
    if (trimmed)
        ledger_measure(&gpu->ledger, free_bytes);
    seat->surveying = false;
    if (seat->state == SEAT_STARTING)
        roster_note_ready(seat, now_ns);
}

static void note_dying(Seat *seat, Death death, const char *message, int64_t now_ns)
{
    if (seat->state == SEAT_STOPPING)
        return;
    seat->death = death;
    seat->death_message = g_strdup(message);
    roster_note_death(seat, now_ns);
    seat_kill(seat, now_ns);
}

void seat_report(Seat *seat, ReportKind kind, const Report *report, const char *message, char *log,
                 int64_t now_ns)
{
    if (kind == REPORT_READY || kind == REPORT_MEMORY)
        on_memory(seat, kind, report->value, now_ns);
    else if (kind == REPORT_DYING)
        note_dying(seat, report->value, message, now_ns);
    else if (kind == REPORT_SETTLED)
        tuning_settle(seat, report, g_steal_pointer(&log), now_ns);
    else
        on_job(seat, kind, report, message, g_steal_pointer(&log), now_ns);
    g_free(log);
}

/* ---- Deadlines ------------------------------------------------------------------------------ */

static int64_t timeout_ns(const Job *job)
{
    return (int64_t)job->record->timeout_ms * NS_PER_MS +
           (record_is_tuned(job->record) ? RIG_ALLOWANCE_NS : 0);
}

/* A job may have been stuck behind any other that has ended, so its time counts from then. */
static int64_t own_time_ns(const Job *job)
{
    return job->seat->clock_ns - MAX(job->seat_clock_ns, job->seat->progress_clock_ns);
}

/* Where that would end the daemon, a job that has been called off is left to finish. */
static bool must_be_stopped(const Job *job)
{
    const Fleet *fleet = job->seat->gpu->fleet;

    return job->stop_at_ns && (fleet->policy.can_kill || fleet->hurrying);
}

/* How much longer the job may stay in flight. */
static int64_t time_left_ns(const Job *job, int64_t now_ns)
{
    const Seat *seat = job->seat;
    int64_t left_ns = seat->gpu->fleet->policy.load_ns - own_time_ns(job);
    Progress progress = progress_of(job);

    if (job->probe_until_ns) {
        left_ns = job->probe_until_ns - now_ns;
    } else if (progress >= PROGRESS_LAUNCHED) {
        int64_t launched_ns = atomic_load(&seat->slots[job->slot].launched_ns);

        /* Its kernels are done by the time that it writes, so that is not held to its timeout. */
        left_ns = timeout_ns(job) - MIN(own_time_ns(job), now_ns - launched_ns) +
                  (progress == PROGRESS_WRITING ? seat->gpu->fleet->policy.load_ns : 0);
    } else if (seat->flights.length > 1 && list_first(&seat->flights) != job) {
        left_ns = NEVER_NS / 2;
    }
    if (must_be_stopped(job))
        left_ns = MIN(left_ns, job->stop_at_ns - now_ns);
    return left_ns;
}

static void condemn(Seat *seat, Job *job)
{
    Progress progress = progress_of(job);
    int64_t load_ms = seat->gpu->fleet->policy.load_ns / NS_PER_MS;

    seat->condemned = job;
    if (progress == PROGRESS_LAUNCHED)
        job_set_result(job, STATUS_TIMEOUT,
                       "the job was stopped at its limit of %" PRIu64 " ms on the GPU",
                       job->record->timeout_ms);
    else if (progress == PROGRESS_LOADING)
        job_set_result(job, STATUS_COMPILE_ERROR, "the module did not load within %" PRId64 " ms",
                       load_ms);
    else
        job_set_result(job, STATUS_INTERRUPTED, "its executor made no progress for %" PRId64 " ms",
                       load_ms);
}

/* Whether the job is on the ordered stream behind `head`'s batch, and so cannot have started. */
static bool is_behind(const Job *job, const Job *head)
{
    const Slot *slots = job->seat->slots;

    return head && job != head && job->ordered && progress_of(head) == PROGRESS_LAUNCHED &&
           (progress_of(job) < PROGRESS_LAUNCHED ||
            atomic_load(&slots[job->slot].launched_ns) !=
                atomic_load(&slots[head->slot].launched_ns));
}

/* While an executor gets memory ready for a later job, it cannot report those that are done. */
static bool is_holding_up_reports(const Job *job, int64_t now_ns)
{
    const Seat *seat = job->seat;

    return progress_of(job) == PROGRESS_PREPARING && job != list_first(&seat->flights) &&
           now_ns < job->sent_ns + seat->gpu->fleet->policy.load_ns;
}

void recovery_tick(Seat *seat, int64_t now_ns)
{
    int64_t soonest_ns = NEVER_NS, patience_ns = 0, allowance_ns = 0, shortest_ns = NEVER_NS;
    Job *job, *head = NULL, *oldest = list_first(&seat->flights);
    unsigned started = 0;

    if (seat->state != SEAT_ACTIVE || !oldest)
        return;
    list_for_each(job, &seat->flights) {
        if (is_holding_up_reports(job, now_ns))
            seat->progress_clock_ns = seat->clock_ns;
        head = !head && job->ordered ? job : head;
        started += !is_behind(job, head);
        allowance_ns = MIN(allowance_ns + timeout_ns(job), COMPANY_ALLOWANCE_NS);
        shortest_ns = MIN(shortest_ns, timeout_ns(job));
    }

    bool head_is_due = head && time_left_ns(head, now_ns) <= 0;
    list_for_each(job, &seat->flights) {
        int64_t left_ns = time_left_ns(job, now_ns);
        bool behind = is_behind(job, head);
        /* Nothing is gained by waiting for a job whose input is lost either way. */
        bool spared = behind ? !(head_is_due && order_depends(job, head)) : started > 1;

        if (!behind || must_be_stopped(job))
            soonest_ns = MIN(soonest_ns, left_ns);
        if (job->stop_at_ns || can_repeat(job, progress_of(job)))
            continue;
        patience_ns = MAX(patience_ns, spared ? left_ns + allowance_ns : behind ? 0 : left_ns);
    }

    int64_t wait_ns = MAX(soonest_ns, patience_ns);
    if (wait_ns > 0) {
        /* Sooner, if a job's launch could bring its deadline forward, or the seat is about to
         * stall. */
        wait_ns = MIN(wait_ns, MAX(shortest_ns / 4, NS_PER_MS));
        wait_ns = patience_ns > 0 ? MIN(wait_ns, STALL_NS) : wait_ns;
        gpu_check_by(seat->gpu, now_ns + MAX(wait_ns, 100 * NS_PER_US));
        if (now_ns < oldest->sent_ns + STALL_NS)
            gpu_check_by(seat->gpu, oldest->sent_ns + STALL_NS);
        return;
    }

    if (started == 1 && !must_be_stopped(oldest) && time_left_ns(oldest, now_ns) <= 0)
        condemn(seat, oldest);
    seat->death = DEATH_ORDERED;
    seat->death_message =
        g_strdup("its executor was ended to stop a job that was late or cancelled");
    roster_note_death(seat, now_ns);
    seat_kill(seat, now_ns);
}

/* ---- Deaths --------------------------------------------------------------------------------- */

static void settle_displaced(Seat *seat, Job *job, Progress progress, unsigned running)
{
    Gpu *gpu = seat->gpu;
    GpuMask others = job->gpus & ~gpu_bit(gpu->index);
    /* A job that had not been launched is above suspicion, unless none had. */
    bool suspect = progress >= PROGRESS_LAUNCHED || running == 0;

    job->alone |= suspect;
    job->attempts += suspect;
    if (seat->death == DEATH_HARDWARE && others)
        job->gpus = others;

    if (!can_repeat(job, progress)) {
        interrupt(gpu, job,
                  seat->death == DEATH_FAULT ? "a kernel crashed while several jobs were in flight"
                                             : seat->death_message);
    } else if (progress == PROGRESS_LOADING && seat->death != DEATH_HARDWARE && !job->stop_at_ns &&
               ++job->load_deaths > 1) {
        job_set_result(job, STATUS_COMPILE_ERROR, "the module crashed the driver's loader: %s",
                       seat->death_message);
        end(gpu, job, false);
    } else if (job->attempts >= MAX_ATTEMPTS && !job->stop_at_ns) {
        job_set_result(job, STATUS_INTERRUPTED, "it was displaced %d times, most lately because %s",
                       job->attempts, seat->death_message);
        end(gpu, job, false);
    } else {
        repeat(gpu, job);
    }
}

/* Where executors share a process, one's fault is reported to them all. */
static bool others_are_running(const Seat *seat)
{
    const Fleet *fleet = seat->gpu->fleet;

    for (unsigned i = 0; !fleet->policy.can_kill && i < fleet->gpu_count; i++) {
        const Seat *other;

        list_for_each(other, &fleet->gpus[i].seats) {
            if (other != seat && other->flights.length > 0)
                return true;
        }
    }
    return false;
}

void seat_gone(Seat *seat, const char *ending, const char *output, int64_t now_ns)
{
    g_autofree char *message = g_strdup_printf("an executor %s", ending ? ending : "exited");
    unsigned running = others_are_running(seat), flights = seat->flights.length;
    Job *job;

    note_dying(seat, DEATH_UNEXPLAINED, message, now_ns);
    list_for_each(job, &seat->flights)
        running += progress_of(job) == PROGRESS_LAUNCHED;

    while ((job = list_first(&seat->flights))) {
        Progress progress = progress_of(job);
        bool guilty = seat->death == DEATH_FAULT && running == 1 && progress == PROGRESS_LAUNCHED;

        if (progress >= PROGRESS_LAUNCHED) {
            job->launched_ns = atomic_load(&seat->slots[job->slot].launched_ns);
            job->finished_ns = seat->since_ns;
        }
        seat_land(seat, job, (seat->clock_ns - job->seat_clock_ns) / flights, now_ns);
        if (job->probe_until_ns) {
            tuning_abandon_probe(seat, job);
            end(seat->gpu, job, true);
            continue;
        }
        if (output && (guilty || flights == 1)) {
            g_free(job->log);
            job->log = g_strdup(output);
        }
        if (guilty)
            job_set_result(job, STATUS_FAULT, "%s", seat->death_message);
        if (guilty || job == seat->condemned)
            blame(seat->gpu, job);
        else
            settle_displaced(seat, job, progress, running);
    }
    seat->gpu->survey_at_ns = 0;
    seat_free(seat);
}
