/* What the fleet does differently for jobs that are checked or timed. A timed job waits for its GPU
 * to fall quiet, and then keeps every other job off it. Both are bounded, so that neither side can
 * starve the other, and a job that did not get its way is told so. */
#include "daemon/worker/internal.h"

/* What has been on the GPU for this long is not waited for. */
#define QUIET_WAIT_NS (5 * NS_PER_S)
#define RESERVATION_NS (10 * NS_PER_S)
/* A second run on poisoned outputs is taken to hang after this, plus some times the first's. */
#define PROBE_BASE_NS (2 * NS_PER_S)
#define PROBE_RUNS 10

static void warn(Job *job, const char *warning)
{
    g_autofree char *earlier = job->warnings;

    job->warnings = g_strconcat(earlier ?: "", warning, "\n", NULL);
}

/* A timed job is alone on its executor. */
static Job *timed_job(const Seat *seat)
{
    Job *job = list_first(&seat->flights);

    return job && job->record->repeats > 0 && !job->probe_until_ns ? job : NULL;
}

bool gpu_is_reserved(Gpu *gpu, int64_t now_ns)
{
    const Seat *seat;

    list_for_each(seat, &gpu->seats) {
        const Job *job = timed_job(seat);

        if (job && seat->state == SEAT_ACTIVE && now_ns < job->sent_ns + RESERVATION_NS) {
            gpu_check_by(gpu, job->sent_ns + RESERVATION_NS);
            return true;
        }
    }
    return false;
}

/* An executor uses the GPU as it starts and as it ends, too. */
bool gpu_is_falling_quiet(Gpu *gpu, int64_t now_ns)
{
    const Seat *seat;

    list_for_each(seat, &gpu->seats) {
        const Job *oldest = list_first(&seat->flights);
        int64_t until_ns = (oldest ? oldest->sent_ns : seat->since_ns) + QUIET_WAIT_NS;

        if ((oldest || seat->state == SEAT_STARTING || seat->state == SEAT_STOPPING) &&
            now_ns < until_ns) {
            gpu_check_by(gpu, until_ns);
            return true;
        }
    }
    return false;
}

static void note_company(Job *job)
{
    if (job && !job->had_company) {
        job->had_company = true;
        warn(job, "another job ran on the GPU meanwhile, so the times may be too long");
    }
}

void tuning_note_flight(Seat *seat, Job *job)
{
    const Seat *other;

    if (record_is_tuned(job->record)) {
        g_clear_pointer(&job->warnings, g_free);
        g_clear_pointer(&job->samples_ns, g_bytes_unref);
        job->had_company = false;
    }
    for (uint32_t i = 0; (job->record->flags & RECORD_CHECK) && i < job->record->module_count; i++)
        seat_drop_asset(seat, job->assets[i]->id);
    list_for_each(other, &seat->gpu->seats) {
        if (other != seat && other->flights.length > 0) {
            note_company(timed_job(other));
            note_company(timed_job(seat));
        }
    }
}

void seat_finding(Seat *seat, ReportKind kind, const void *data, size_t size_bytes)
{
    Job *job = list_first(&seat->flights);

    g_assert(job);
    if (kind == REPORT_WARNING) {
        warn(job, data);
    } else {
        g_clear_pointer(&job->samples_ns, g_bytes_unref);
        job->samples_ns = g_bytes_new(data, size_bytes);
    }
}

void tuning_settle(Seat *seat, const Report *report, char *log, int64_t now_ns)
{
    Job *job = list_first(&seat->flights);

    g_free(job->log);
    job->log = log;
    job->probe_until_ns =
        now_ns + PROBE_BASE_NS + PROBE_RUNS * (report->gpu_ns / record_runs(job->record));
    gpu_check_by(seat->gpu, job->probe_until_ns);
}

void tuning_abandon_probe(const Seat *seat, Job *job)
{
    g_clear_pointer(&job->message, g_free);
    job->status = STATUS_OK;
    warn(job, seat->death == DEATH_FAULT ? UNTOLD_WARNING
                  "a second run, on outputs that did not start as zeros, crashed"
                                         : UNTOLD_WARNING
                  "a second run, on outputs that did not start as zeros, did not finish");
}
