#include "daemon/admission/handover.h"

#include "daemon/admission/load.h"
#include "daemon/admission/uses.h"
#include "daemon/base/list.h"
#include "daemon/base/log.h"
#include "daemon/scheduler/hazards.h"

#include <inttypes.h>
#include <math.h>

/* With their results, these keep the loop and the scheduler's lock for about 2 ms. */
#define CANCELS_PER_TURN 1024
#define MOST_HELD_BACK 128
/* How often a job that has started is looked at once it is past its queue limit. */
#define QUEUE_LIMIT_AGAIN_MS 250

static Module *module_at(const Job *job, uint32_t index)
{
    return (Module *)job->spec.assets[index];
}

/* ---- The limit on time in the queue --------------------------------------------------------- */

/* With the scheduler's lock. */
static void cancel(Scheduler *scheduler, Submission *submission, Status status, const char *message,
                   int64_t now_ns)
{
    if (submission->awaited)
        g_queue_unlink(&submission->awaited->waiters, &submission->wait_link);
    submission->awaited = NULL;
    submission->client->admission->deferred -= submission->is_deferred;
    submission->is_deferred = false;
    scheduler_cancel(scheduler, &submission->job, status, message, now_ns);
}

/* With the scheduler's lock. A job that was sent to a GPU in vain has not started either, if there
 * is now no GPU for it. */
static bool has_yet_to_start(const Scheduler *scheduler, const Job *job)
{
    if (!job->result.sent_ns)
        return true;
    for (unsigned i = 0; i < scheduler->gpu_count; i++) {
        if ((job->gpus & gpu_bit(i)) && !scheduler->gpus[i].sickness)
            return false;
    }
    return job->state != JOB_RUNNING;
}

static void on_queue_limit(void *data)
{
    Submission *submission = data;
    WorkerPool *workers = submission->client->admission->workers;
    g_autofree char *message =
        g_strdup_printf("the job did not start within its limit of %" PRIu64 " ms in the queue",
                        submission->job.spec.record->queue_limit_ms);
    Scheduler *scheduler = worker_pool_lock(workers);

    if (has_yet_to_start(scheduler, &submission->job))
        cancel(scheduler, submission, STATUS_EXPIRED, message, clock_now_ns());
    else
        timer_set(submission->client->admission->timers, &submission->queue_limit,
                  QUEUE_LIMIT_AGAIN_MS, on_queue_limit, submission);
    worker_pool_unlock(workers);
}

/* ---- Into the queue ------------------------------------------------------------------------- */

/* The most of a multiprocessor that a block may fill. Eight warps can take all its registers. */
static double block_share(const RecordStep *launch)
{
    double warps = ceil((double)launch->block[0] * launch->block[1] * launch->block[2] / 32);

    return MIN(warps / 8 + launch->shared_bytes / 65536.0, 1);
}

/* Jobs that launch the same kernels in the same order are taken to be alike. */
static void identify(Job *job)
{
    const RecordStep *step = record_first_step(job->spec.record);
    uint64_t signature = 0;
    Module *first = NULL;

    for (uint32_t i = 0; i < job->spec.record->step_count; i++, step = step_next(step)) {
        job->stateful |= step->kind == STEP_SYMBOL;
        if (step->kind != STEP_LAUNCH)
            continue;
        first = first ?: module_at(job, step->module);
        signature = (signature + job->spec.assets[step->module]->id) * 0x9e3779b97f4a7c15u +
                    g_str_hash(step_name(step));

        double blocks = (double)step->grid[0] * step->grid[1] * step->grid[2];
        job->threads += blocks * step->block[0] * step->block[1] * step->block[2];
        job->multiprocessors = MAX(job->multiprocessors, blocks * block_share(step));
        job->cooperative |= !!(step->flags & STEP_COOPERATIVE);
    }
    job->profile = first ? module_profile(first, signature) : NULL;
    job->on_trial = first && !job->profile;
}

static void fail_on_module(Scheduler *scheduler, Job *job, const Module *module, int64_t now_ns)
{
    g_autofree char *mismatch =
        g_strdup_printf("this %s is for %s, which the GPUs that the job may use cannot run",
                        module->image.format, module->image.targets);

    job->result.log = g_strdup(module->log);
    if (module->failure)
        scheduler_cancel(scheduler, job, module->failure->code, module->failure->message, now_ns);
    else
        scheduler_cancel(scheduler, job, STATUS_COMPILE_ERROR, mismatch, now_ns);
}

/* With the scheduler's lock. Queues the job, or has it wait for the next module that is not ready.
 */
static void advance(Scheduler *scheduler, Submission *submission, int64_t now_ns)
{
    Job *job = &submission->job;

    for (uint32_t i = 0; i < job->spec.record->module_count; i++) {
        Module *module = module_at(job, i);

        if (module->state != MODULE_SETTLED) {
            submission->awaited = module;
            list_append(&module->waiters, &submission->wait_link, submission);
            return;
        }
        if (!(job->gpus & module->gpus)) {
            fail_on_module(scheduler, job, module, now_ns);
            return;
        }
        job->gpus &= module->gpus;
        job->alone |= module->image.traits.prints || module->image.traits.allocates;
        job->stateful |= module->image.traits.stateful;
        job->reads_constants |= module->image.traits.has_constants;
    }
    job->alone |= (job->spec.record->flags & RECORD_INSPECT) || record_is_tuned(job->spec.record);
    job->alone |= job->spec.record->stack_units != 0;
    identify(job);
    load_add(submission);
    scheduler_enqueue(scheduler, job, now_ns);
}

static void take_in(Submission *submission, int64_t now_ns)
{
    uint64_t limit_ms = submission->job.spec.record->queue_limit_ms;

    job_accept(&submission->job, now_ns);
    if (limit_ms)
        timer_set(submission->client->admission->timers, &submission->queue_limit,
                  (int64_t)limit_ms, on_queue_limit, submission);
}

/* Gives up the scheduler's lock. A deferred job comes twice, and has its residents only the second
 * time. */
static void hand_over(Admission *admission, Scheduler *scheduler)
{
    int64_t now_ns = clock_now_ns();
    Submission *submission;

    while ((submission = list_pop(&admission->incoming))) {
        if (submission->job.result.accepted_ns)
            hazards_join(&submission->job);
        else
            take_in(submission, now_ns);
        if (!submission->is_deferred)
            advance(scheduler, submission, now_ns);
    }
    worker_pool_unlock(admission->workers);
}

void submissions_flush(Admission *admission)
{
    if (admission->incoming.length > 0)
        hand_over(admission, worker_pool_lock(admission->workers));
}

void submissions_flush_unless_busy(Admission *admission)
{
    if (admission->incoming.length == 0 || admission->incoming.length >= MOST_HELD_BACK) {
        submissions_flush(admission);
        return;
    }

    Scheduler *scheduler = worker_pool_try_lock(admission->workers);
    if (scheduler)
        hand_over(admission, scheduler);
}

void submissions_on_module(Module *module, void *data)
{
    Admission *admission = data;

    while (module->waiters.length > 0) {
        Scheduler *scheduler = worker_pool_lock(admission->workers);
        int64_t now_ns = clock_now_ns();
        Submission *submission;

        /* In turns, so that the workers are not kept from the lock by a long list. */
        for (int i = 0; i < 1024 && (submission = list_pop(&module->waiters)); i++) {
            submission->awaited = NULL;
            advance(scheduler, submission, now_ns);
        }
        worker_pool_unlock(admission->workers);
    }
}

/* ---- Out of it ------------------------------------------------------------------------------ */

Submission *submission_find(Client *client, uint64_t tag)
{
    Submission *submission;

    if (!client->by_tag) {
        client->by_tag = g_hash_table_new(g_int64_hash, g_int64_equal);
        list_for_each(submission, &client->submissions) {
            if (!submission->data)
                g_hash_table_replace(client->by_tag, &submission->tag, submission);
        }
    }
    return g_hash_table_lookup(client->by_tag, &tag);
}

void submission_cancel(Submission *submission, Status status, const char *message)
{
    Admission *admission = submission->client->admission;

    submissions_flush(admission);
    cancel(worker_pool_lock(admission->workers), submission, status, message, clock_now_ns());
    worker_pool_unlock(admission->workers);
}

/* Oldest first. Until their turn comes, the scheduler starts none of the rest. */
static void cancel_some(void *data)
{
    Client *client = data;
    Admission *admission = client->admission;
    Scheduler *scheduler = worker_pool_lock(admission->workers);
    int64_t now_ns = clock_now_ns();
    unsigned count = 0;
    Submission *submission;

    client->entity.cancelled_up_to = client->cancelling.last_id;
    list_for_each(submission, &client->submissions) {
        const Job *job = &submission->job;

        if (job->spec.id > client->cancelling.last_id || count == CANCELS_PER_TURN)
            break;
        /* Jobs that are yet to come count on the moves. */
        if (job->spec.moves && !client->closing && !admission->stopping)
            continue;
        count += job->state != JOB_ENDED && job->state != JOB_RUNNING;
        cancel(scheduler, submission, client->cancelling.status, client->cancelling.message,
               now_ns);
    }
    if (count < CANCELS_PER_TURN)
        client->entity.cancelled_up_to = 0;
    worker_pool_unlock(admission->workers);
    if (count == CANCELS_PER_TURN)
        timer_set(admission->timers, &client->cancelling.timer, 1, cancel_some, client);
}

void submissions_cancel(Client *client, Status status, const char *message)
{
    submissions_flush(client->admission);
    client->cancelling.last_id = client->admission->last_job_id;
    client->cancelling.status = status;
    g_strlcpy(client->cancelling.message, message, sizeof client->cancelling.message);
    cancel_some(client);
}

/* The executor describes the kernels; what the image itself says is added here. */
static void complete_inspection(Job *job)
{
    const Module *module = module_at(job, 0);
    g_autofree char *kernels = job->result.log;

    job->result.log =
        g_strdup_printf("{\"format\":\"%s\",\"target\":\"%s\",\"hash\":\"%s\",%s",
                        module->image.format, module->image.targets, module->key.hash, kernels + 1);
}

void submission_finish(Submission *submission, int64_t now_ns)
{
    Admission *admission = submission->client->admission;
    Job *job = &submission->job;

    if (job->result.status == STATUS_FAULT || job->result.status == STATUS_TIMEOUT)
        log_job(&(LoggedJob){.id = job->spec.id,
                             .uid = job->spec.entity->account->uid,
                             .status = status_name(job->result.status),
                             .kernel = submission_kernel(submission),
                             .message = job->result.message,
                             .gpu = job->result.device,
                             .gpu_uuid = admission_device_uuid(admission, job->result.device)});
    if (job->result.status == STATUS_OK && (job->spec.record->flags & RECORD_INSPECT))
        complete_inspection(job);
    admission->ended[job->result.status] += !job->spec.moves;
    submission->ended_ns = now_ns;
    admission->observe(submission, admission->data);
    submission->done(submission);
}

static void take_back(Submission *submission, int64_t now_ns)
{
    Client *client = submission->client;

    g_queue_unlink(&client->submissions, &submission->link);
    if (client->by_tag && g_hash_table_lookup(client->by_tag, &submission->tag) == submission)
        g_hash_table_remove(client->by_tag, &submission->tag);
    timer_cancel(&submission->queue_limit);
    client->admission->unfinished--;
    load_remove(submission);
    if (submission->has_demand) {
        submission_set_demand(submission, false);
        admission_note_change(client->admission);
    }
    if (submission->is_short)
        residents_pin(&submission->job, -1);
    if (submission->job.use_count > 0)
        residents_note_end(&submission->job);
    if (submission->waiter)
        client->admission->forget(submission->waiter);
    submission_finish(submission, now_ns);
}

/* The submissions are the workers' as much as ours, so each is answered with a stand-in, and
 * nothing is freed. */
void submissions_answer_all(Client *client, const char *reason)
{
    g_autofree char *excuse =
        g_strdup_printf("with --isolation thread, the daemon cannot outlive this: %s", reason);
    Submission *submission;

    list_for_each(submission, &client->submissions) {
        const Job *job = &submission->job;
        bool ended = job->state == JOB_ENDED;

        if (job->spec.clears || job->spec.moves)
            continue;

        Submission stand_in = {
            .job = {.spec.id = job->spec.id,
                    .result = {.device = job->result.device,
                               .status = ended ? job->result.status : STATUS_INTERRUPTED,
                               .message = g_strdup(ended ? job->result.message : excuse)}},
            .client = client,
            .tag = submission->tag,
            .done = submission->done,
            .data = submission->data};
        submission->done(g_memdup2(&stand_in, sizeof stand_in));
    }
}

const char *submissions_collect(Admission *admission)
{
    Scheduler *scheduler = worker_pool_try_lock(admission->workers);

    if (!scheduler)
        return NULL;

    const char *fatal = worker_pool_fatal(admission->workers);
    GQueue ended = scheduler->ended;
    bool gpus_changed = scheduler->gpus_changed;
    if (fatal)
        return fatal;
    g_queue_init(&scheduler->ended);
    if (gpus_changed) {
        admission->short_gpus |= scheduler->short_gpus;
        scheduler->short_gpus = 0;
        scheduler->gpus_changed = false;
    }
    worker_pool_unlock(admission->workers);
    if (gpus_changed) {
        admission_read_gpus(admission);
        admission_review(admission);
    }

    int64_t now_ns = clock_now_ns();
    while (ended.length > 0) {
        Submission *submission = list_pop(&ended);

        /* A worker has just written to them, and their lines cross while this one is dealt with. */
        if (ended.head)
            prefetch(ended.head, sizeof *submission);
        if (ended.head && ended.head->next)
            prefetch(ended.head->next, sizeof *submission);
        take_back(submission, now_ns);
    }
    return NULL;
}
