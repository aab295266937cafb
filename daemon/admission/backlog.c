#include "daemon/admission/backlog.h"

#include "daemon/admission/eviction.h"
#include "daemon/admission/handover.h"
#include "daemon/admission/moves.h"
#include "daemon/admission/relocation.h"
#include "daemon/admission/rescue.h"
#include "daemon/admission/room.h"
#include "daemon/admission/turns.h"
#include "daemon/admission/uses.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/scheduler/hazards.h"

#include <inttypes.h>

/* For each client and GPU: enough for an upload, a kernel and a download, and one to spare. */
#define WINDOW_JOBS 4
/* Other programs' memory, and evictions that take too long, announce themselves to nobody. */
#define WATCH_MS 100
#define STARTS_PER_REVIEW 1024
/* Failing to make memory has the GPU measured again, after which eviction may help. */
#define MAX_FAILURES 2
/* Earlier jobs' residents may get in between a job's own as they come back. */
#define MAX_PACKINGS 3
/* Jobs as long as this are worth knowing about before the next is placed. */
#define WEIGHTY_NS (10 * NS_PER_US)

static Admission *admission_of(const Waiter *waiter)
{
    return waiter->job.submission->client->admission;
}

static void review(void *data);

static void watch(Admission *admission)
{
    if (!admission->watching.place)
        timer_set(admission->timers, &admission->watching, WATCH_MS, review, admission);
}

/* ---- Leaving without a wait ----------------------------------------------------------------- */

static bool bind_job(const Unbound *job, unsigned gpu, GError **error)
{
    Submission *submission = job->submission;
    Admission *admission = submission->client->admission;

    if (!placement_bind(job, gpu, error))
        return false;
    if (submission->job.spec.device_bytes == 0)
        return true;
    submission->demand_gpu = gpu;
    submission_set_demand(submission, true);
    if (admission->chunks.length > 0)
        watch(admission);
    return true;
}

static unsigned choose_gpu(const Unbound *job, GpuMask gpus)
{
    const Client *client = job->submission->client;

    /* A job's length is learnt as the scheduler is given it. */
    if (job->use_count > 0 && (gpus & (gpus - 1)) && client->last_load_ns >= WEIGHTY_NS)
        submissions_flush(client->admission);
    return placement_choose(job, gpus);
}

/* If it needs nothing that the window might. */
static bool bind_at_once(const Unbound *job)
{
    unsigned gpu = choose_gpu(job, job->submission->job.gpus);

    return placement_is_ready(job, gpu) && room_is_there(job, gpu) && bind_job(job, gpu, NULL);
}

/* ---- In and out ----------------------------------------------------------------------------- */

static int compare_waiters(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    const Waiter *first = a, *second = b;

    if (first->priority != second->priority)
        return first->priority > second->priority ? -1 : 1;
    return first->job.submission->job.spec.id < second->job.submission->job.spec.id ? -1 : 1;
}

static void leave_line(Waiter *waiter)
{
    Client *client = waiter->job.submission->client;

    g_clear_pointer(&waiter->place, g_sequence_remove);
    if (!g_sequence_is_empty(client->backlog))
        return;
    g_clear_pointer(&client->backlog, g_sequence_free);
    g_queue_unlink(&client->admission->backlogged, &client->backlog_link);
}

static void count_in_window(const Waiter *waiter, int change)
{
    waiter->job.submission->client->in_window += change;
    for (uint32_t i = 0; i < waiter->job.use_count; i++)
        waiter->turns[i].held->in_window += change;
}

static void forget_gpu(Waiter *waiter)
{
    if (waiter->has_gpu)
        admission_of(waiter)->gpus[waiter->gpu].expected_ns -= waiter->expected_ns;
    waiter->has_gpu = false;
}

static void waiter_free(Waiter *waiter, GRefString *damage)
{
    Admission *admission = admission_of(waiter);

    forget_gpu(waiter);
    if (waiter->place) {
        leave_line(waiter);
    } else {
        g_queue_unlink(&admission->window, &waiter->window_link);
        count_in_window(waiter, -1);
    }
    turns_leave(waiter, damage);
    waiter->job.submission->waiter = NULL;
    admission_review(admission);
    g_free(waiter);
}

/* Its job has ended. */
static void forget(Waiter *waiter)
{
    Unbound unbound = waiter->job;
    const Job *job = &unbound.submission->job;
    g_autofree char *writer = g_strdup_printf("job %" PRIu64, job->spec.id);
    g_autoptr(GRefString) damage = hazards_describe(writer, &job->result);

    waiter_free(waiter, damage);
    for_each_use(use, &unbound)
        use_clear(use);
}

static unsigned window_jobs(const Client *client)
{
    return WINDOW_JOBS * __builtin_popcountll(client->gpus);
}

static void defer(const Unbound *job)
{
    Submission *submission = job->submission;
    Client *client = submission->client;
    Waiter *waiter = g_new(Waiter, 1);

    *waiter = (Waiter){.job = *job};
    turns_join(waiter);
    if (!client->backlog) {
        client->backlog = g_sequence_new(NULL);
        list_append(&client->admission->backlogged, &client->backlog_link, client);
    }
    waiter->place = g_sequence_insert_sorted(client->backlog, waiter, compare_waiters, NULL);
    submission->waiter = waiter;
    submission->is_deferred = true;
    client->admission->deferred++;
    if (client->in_window < window_jobs(client))
        admission_review(client->admission);
}

void backlog_admit(Submission *submission)
{
    Unbound job = placement_begin(submission);

    if (turns_conflict(&job) || !bind_at_once(&job))
        defer(&job);
}

/* It has been bound. */
static void release(Waiter *waiter)
{
    Submission *submission = waiter->job.submission;
    Admission *admission = admission_of(waiter);

    submission->is_deferred = false;
    admission->deferred--;
    list_append(&admission->incoming, &submission->wait_link, submission);
    waiter_free(waiter, NULL);
}

static void give_up(Waiter *waiter, const GError *error)
{
    submission_cancel(waiter->job.submission, error->code, error->message);
    forget(waiter);
}

/* ---- The window ----------------------------------------------------------------------------- */

static bool follows_only_the_window(const Waiter *waiter)
{
    for (uint32_t i = 0; i < waiter->job.use_count; i++) {
        const Waiter *earlier = turn_predecessor(&waiter->turns[i]);

        if (earlier && earlier->place)
            return false;
    }
    return true;
}

static void fill_window(Admission *admission)
{
    Client *client;

    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        list_for_each(client, &admission->backlogged) {
            Waiter *waiter = g_sequence_get(g_sequence_get_begin_iter(client->backlog));

            if (client->in_window >= window_jobs(client) || !follows_only_the_window(waiter))
                continue;
            leave_line(waiter);
            list_append(&admission->window, &waiter->window_link, waiter);
            count_in_window(waiter, +1);
            has_grown = true;
        }
    }
}

/* The job that it must wait for will leave their resident on that job's own GPU. */
static unsigned choose_for_waiter(const Waiter *waiter, GpuMask gpus)
{
    for (uint32_t i = 0; i < waiter->job.use_count; i++) {
        const Turn *turn = &waiter->turns[i];
        const Waiter *earlier = turn->is_clear ? NULL : turn_predecessor(turn);

        if (earlier && earlier->has_gpu && !turn->held->has_home && (gpus & gpu_bit(earlier->gpu)))
            return earlier->gpu;
    }
    return choose_gpu(&waiter->job, gpus);
}

/* It keeps to one GPU, since room is being made there, unless that closes or proves hopeless. */
static unsigned settle_gpu(Waiter *waiter)
{
    Admission *admission = admission_of(waiter);
    GpuMask allowed = waiter->job.submission->job.gpus;
    GpuMask gpus = allowed & admission_open_gpus(admission) ?: allowed;

    gpus = gpus & ~waiter->hopeless ?: gpus;
    if (waiter->has_gpu && (gpus & gpu_bit(waiter->gpu)) && !placement_is_transfer(&waiter->job))
        return waiter->gpu;
    forget_gpu(waiter);

    unsigned gpu = choose_for_waiter(waiter, gpus);
    if (gpu == IN_HOST)
        return gpu;
    waiter->has_gpu = true;
    waiter->gpu = gpu;
    waiter->expected_ns = waiter->job.submission->client->last_load_ns;
    admission->gpus[gpu].expected_ns += waiter->expected_ns;
    return gpu;
}

/* Returns whether it has another GPU to try. */
static bool try_elsewhere(Waiter *waiter)
{
    Admission *admission = admission_of(waiter);
    GpuMask open = waiter->job.submission->job.gpus & admission_open_gpus(admission);
    bool is_news = !(waiter->hopeless & gpu_bit(waiter->gpu));

    waiter->hopeless |= gpu_bit(waiter->gpu);
    /* After the last, it goes back to the one that it likes best. */
    if (!is_news || (open & ~gpu_bit(waiter->gpu)) == 0)
        return false;
    forget_gpu(waiter);
    admission_review(admission);
    return true;
}

/* Drops the copies whose memory could not be made. Fails if that has happened too often. */
static bool check_making(Waiter *waiter, GError **error)
{
    for_each_use(use, &waiter->job) {
        HeldResident *held = copy_of(use)->held;
        const ResidentCopy *copy = held->copies[waiter->gpu];

        if (!copy || !copy->failure)
            continue;

        g_autofree char *failure = g_strdup(copy->failure);
        resident_drop_copy(held, waiter->gpu);
        if (++waiter->failures >= MAX_FAILURES && !try_elsewhere(waiter))
            return fail(error, STATUS_INTERRUPTED,
                        "a resident could not be moved to the job's GPU (%.300s); recover it if "
                        "the job was to write it",
                        failure);
        break;
    }
    return true;
}

static bool is_making(const Waiter *waiter)
{
    for_each_use(use, &waiter->job) {
        const ResidentCopy *copy = copy_of(use)->held->copies[waiter->gpu];

        if (copy && copy->is_unmade)
            return true;
    }
    return false;
}

/* A new chunk for a small resident may have room for the next, which therefore waits for it. */
static bool make_copies(const Waiter *waiter, GError **error)
{
    bool has_filled_gaps = false;

    for_each_use(use, &waiter->job) {
        HeldResident *held = copy_of(use)->held;

        if (held->copies[waiter->gpu])
            continue;

        /* Each was counted as having the gap that the others have now taken. */
        bool has_gap = resident_has_gap(held, waiter->gpu);
        if (has_filled_gaps && !has_gap) {
            admission_review(admission_of(waiter));
            break;
        }
        has_filled_gaps |= has_gap;

        uint64_t shared_bytes =
            waiter->is_packed ? placement_shared_bytes(&waiter->job, waiter->gpu) : 0;
        if (!move_make_copy(held, waiter->gpu, shared_bytes, error)) {
            g_prefix_error(error, "a resident cannot be moved to GPU %u: ", waiter->gpu);
            return false;
        }
        if (held->copies[waiter->gpu]->is_unmade && resident_would_share(held))
            break;
    }
    return true;
}

/* With no room to be had, it is tried all the same: the GPU may have more than was last measured,
 * and otherwise the quota or the scheduler says what is lacking. */
static bool proceed(Waiter *waiter, bool has_room, GError **error)
{
    const Unbound *job = &waiter->job;
    Submission *submission = job->submission;
    unsigned gpu = waiter->gpu;

    if (!has_room && !room_check_size(job, gpu, error))
        return submission_explain_size(submission, error);
    if (!make_copies(waiter, error))
        return false;
    if (waiter->blockers > 0 || !placement_is_ready(job, gpu))
        return true;
    if ((!has_room && !room_check_quota(job, error)) || !bind_job(job, gpu, error))
        return false;
    submission->is_short = !has_room && room_is_out_of_reach(job, gpu);
    if (submission->is_short)
        residents_pin(&submission->job, +1);
    release(waiter);
    return true;
}

static bool try_repacking(Waiter *waiter)
{
    bool is_slow = false;

    if (waiter->packings == MAX_PACKINGS || !room_repack(&waiter->job, waiter->gpu, &is_slow))
        return false;
    waiter->is_packed = true;
    waiter->packings += !is_slow;
    return true;
}

/* Its small residents would get in among those of an earlier job, which has no room for them. */
static bool would_spoil_packing(const Waiter *waiter)
{
    const Client *client = waiter->job.submission->client;

    if (client->packing_in_review != client->admission->reviews)
        return false;
    for_each_use(use, &waiter->job) {
        const HeldResident *held = copy_of(use)->held;

        if (resident_would_share(held) && !held->copies[waiter->gpu])
            return true;
    }
    return false;
}

/* Fails if the job must end. */
static bool serve(Waiter *waiter, GError **error)
{
    const Unbound *job = &waiter->job;
    Submission *submission = job->submission;

    /* A transfer goes wherever the jobs before it leave its resident. */
    if (!submission->is_deferred || (waiter->blockers > 0 && placement_is_transfer(job)))
        return true;
    if (settle_gpu(waiter) == IN_HOST) {
        bind_job(job, IN_HOST, NULL);
        release(waiter);
        return true;
    }
    if (!check_making(waiter, error))
        return false;
    if (!waiter->has_gpu || would_spoil_packing(waiter))
        return true;

    unsigned gpu = waiter->gpu;
    RoomAnswer room = is_making(waiter) ? ROOM_COMING : room_make(job, gpu);
    if (room == ROOM_BEHIND_OTHERS || (room == ROOM_NONE && try_elsewhere(waiter)))
        return true;
    if (room == ROOM_NONE && try_repacking(waiter))
        room = ROOM_COMING;
    if (room != ROOM_COMING && !proceed(waiter, room == ROOM_THERE, error)) {
        if (room == ROOM_NONE)
            victims_explain(submission->client, error);
        return false;
    }
    if (!submission->waiter)
        return true;
    room_reserve(job, gpu);
    if (waiter->is_packed)
        submission->client->packing_in_review = submission->client->admission->reviews;
    return true;
}

/* ---- A review ------------------------------------------------------------------------------- */

/* Reusing it spares the executor making and mapping memory, for which it would have to be idle. */
static void offer_chunk(Chunk *chunk)
{
    Waiter *waiter;

    list_for_each(waiter, &chunk->admission->window) {
        if (waiter->job.submission->job.spec.id != chunk->leaves_for || !waiter->has_gpu ||
            waiter->gpu != chunk->gpu || (waiter->is_packed && chunk->shared))
            continue;
        for_each_use(use, &waiter->job) {
            HeldResident *held = copy_of(use)->held;

            if (held->copies[chunk->gpu] || !resident_add_copy_in(held, chunk))
                continue;
            move_note_scattered(held);
            chunk_set_leaving(chunk, false);
            chunk->reprieves = 0;
            return;
        }
    }
}

static void advance_evictions(Admission *admission)
{
    Chunk *chunk;

    eviction_leave_sick_gpus(admission);
    list_for_each(chunk, &admission->leaving) {
        asset_ref(&chunk->asset);
        eviction_advance(chunk);
        if (chunk->asset.refs == 1)
            offer_chunk(chunk);
        asset_unref(&chunk->asset);
    }
    rescue_start(admission);
}

/* Returns whether it got to the end of them. */
static bool retry_cleared(Admission *admission)
{
    Waiter *waiter;

    for (unsigned i = 0; i < STARTS_PER_REVIEW && (waiter = list_pop(&admission->cleared)); i++) {
        waiter->cleared_link.data = NULL;
        if (waiter->job.submission->is_deferred && bind_at_once(&waiter->job))
            release(waiter);
    }
    return admission->cleared.length == 0;
}

static void serve_window(Admission *admission)
{
    Waiter *waiter;

    list_for_each(waiter, &admission->window) {
        g_autoptr(GError) error = NULL;

        if (!serve(waiter, &error))
            give_up(waiter, error);
    }
}

static bool has_chunks_on_sick_gpus(const Admission *admission)
{
    for (GpuMask gpus = admission->sick_gpus; gpus; gpus &= gpus - 1) {
        if (admission->gpus[__builtin_ctzll(gpus)].space.chunk_bytes > 0)
            return true;
    }
    return false;
}

static void review(void *data)
{
    Admission *admission = data;

    timer_cancel(&admission->reviewing);
    submissions_flush(admission);
    admission_read_gpus(admission);
    advance_evictions(admission);

    bool is_through = retry_cleared(admission);
    bool has_demands = room_begin_review(admission);
    fill_window(admission);
    serve_window(admission);
    submissions_flush(admission);
    relocation_tend(admission);

    /* A long run of reviews must leave time for the clients. */
    if (admission->reviewing.place && (!is_through || admission->reviews % 64 == 0))
        timer_set(admission->timers, &admission->reviewing, 1, review, admission);
    if (admission->window.length > 0 || admission->leaving.length > 0 ||
        (admission->chunks.length > 0 && has_demands) || has_chunks_on_sick_gpus(admission))
        watch(admission);
}

void backlog_init(Admission *admission)
{
    admission->review = review;
    admission->forget = forget;
}

void backlog_clear(Admission *admission)
{
    g_assert(admission->window.length == 0 && admission->backlogged.length == 0);
    rescue_stop(admission);
    timer_cancel(&admission->reviewing);
    timer_cancel(&admission->watching);
    timer_cancel(&admission->tending);
}
