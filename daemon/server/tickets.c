/* Accepted jobs: waiting for their modules, handing them to the fleet, and taking them back. */
#include "daemon/server/ticket.h"

#include "daemon/list.h"
#include "daemon/log.h"
#include "daemon/server/telemetry.h"

#include <inttypes.h>

static Module *module_at(const Job *job, uint32_t index)
{
    return (Module *)job->assets[index];
}

/* ---- The limit on time in the queue --------------------------------------------------------- */

static int64_t expiry_ns(const Ticket *ticket)
{
    return ticket->job.accepted_ns + (int64_t)ticket->job.record->queue_limit_ms * NS_PER_MS;
}

static int compare_expiries(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return (expiry_ns(a) > expiry_ns(b)) - (expiry_ns(a) < expiry_ns(b));
}

/* With the fleet's lock. */
static void call_off(Fleet *fleet, Ticket *ticket, Status status, const char *message,
                     int64_t now_ns)
{
    if (ticket->awaited)
        g_queue_unlink(&ticket->awaited->waiters, &ticket->wait_link);
    ticket->awaited = NULL;
    fleet_call_off(fleet, &ticket->job, status, message, now_ns);
}

static void on_expiry(uv_timer_t *timer)
{
    Server *server = timer->loop->data;
    Fleet *fleet = crew_lock(server->crew);
    int64_t now_ns = clock_now_ns();

    while (!g_sequence_is_empty(server->expiries)) {
        Ticket *ticket = g_sequence_get(g_sequence_get_begin_iter(server->expiries));

        if (expiry_ns(ticket) > now_ns) {
            uv_timer_start(timer, on_expiry, (expiry_ns(ticket) - now_ns) / NS_PER_MS + 1, 0);
            break;
        }
        g_clear_pointer(&ticket->expiry, g_sequence_remove);
        if (!ticket->job.sent_ns) {
            g_autofree char *message = g_strdup_printf(
                "the job did not start within its limit of %" PRIu64 " ms in the queue",
                ticket->job.record->queue_limit_ms);

            call_off(fleet, ticket, STATUS_EXPIRED, message, now_ns);
        }
    }
    crew_unlock(server->crew);
}

static void watch_expiry(Server *server, Ticket *ticket)
{
    ticket->expiry = g_sequence_insert_sorted(server->expiries, ticket, compare_expiries, NULL);
    if (g_sequence_iter_is_begin(ticket->expiry))
        uv_timer_start(&server->expiry_timer, on_expiry, ticket->job.record->queue_limit_ms, 0);
}

/* ---- Into the queue ------------------------------------------------------------------------- */

/* Jobs that launch the same kernels in the same order are taken to be alike. */
static void identify(Job *job)
{
    const RecordStep *step = record_first_step(job->record);
    uint64_t signature = 0;
    Module *first = NULL;

    for (uint32_t i = 0; i < job->record->step_count; i++, step = step_next(step)) {
        job->ordered |= step->kind == STEP_SYMBOL;
        if (step->kind != STEP_LAUNCH)
            continue;
        first = first ?: module_at(job, step->module);
        signature = (signature + job->assets[step->module]->id) * 0x9e3779b97f4a7c15u +
                    g_str_hash(step_name(step));
        job->threads += (double)step->grid[0] * step->grid[1] * step->grid[2] * step->block[0] *
                        step->block[1] * step->block[2];
    }
    job->program = first ? module_program(first, signature) : NULL;
    job->alone |= first && !job->program;
}

static void fail_on_module(Fleet *fleet, Job *job, const Module *module, int64_t now_ns)
{
    g_autofree char *mismatch =
        g_strdup_printf("this %s is for %s, which the GPUs that the job may use cannot run",
                        module->image.format, module->image.targets);

    job->log = g_strdup(module->log);
    if (module->failure)
        fleet_call_off(fleet, job, module->failure->code, module->failure->message, now_ns);
    else
        fleet_call_off(fleet, job, STATUS_COMPILE_ERROR, mismatch, now_ns);
}

/* With the fleet's lock. Queues the job, or has it wait for the next module that is not ready. */
static void advance(Fleet *fleet, Ticket *ticket, int64_t now_ns)
{
    Job *job = &ticket->job;

    for (uint32_t i = 0; i < job->record->module_count; i++) {
        Module *module = module_at(job, i);

        if (module->state != MODULE_SETTLED) {
            ticket->awaited = module;
            list_append(&module->waiters, &ticket->wait_link, ticket);
            return;
        }
        if (!(job->gpus & module->gpus)) {
            fail_on_module(fleet, job, module, now_ns);
            return;
        }
        job->gpus &= module->gpus;
        job->alone |= module->image.traits.prints;
        job->ordered |= module->image.traits.stateful;
    }
    job->ordered |= job->use_count > 0;
    job->alone |= (job->record->flags & RECORD_INSPECT) || record_is_tuned(job->record);
    identify(job);
    fleet_enqueue(fleet, job, now_ns);
}

void tickets_flush(Server *server)
{
    Ticket *ticket;

    if (server->incoming.length == 0)
        return;

    int64_t now_ns = clock_now_ns();
    Fleet *fleet = crew_lock(server->crew);
    while ((ticket = list_pop(&server->incoming))) {
        job_accept(&ticket->job, now_ns);
        if (ticket->job.record->queue_limit_ms)
            watch_expiry(server, ticket);
        advance(fleet, ticket, now_ns);
    }
    crew_unlock(server->crew);
}

void tickets_on_module(Module *module, void *data)
{
    Server *server = data;

    while (module->waiters.length > 0) {
        Fleet *fleet = crew_lock(server->crew);
        int64_t now_ns = clock_now_ns();
        Ticket *ticket;

        /* In turns, so that the workers are not kept from the lock by a long list. */
        for (int i = 0; i < 1024 && (ticket = list_pop(&module->waiters)); i++) {
            ticket->awaited = NULL;
            advance(fleet, ticket, now_ns);
        }
        crew_unlock(server->crew);
    }
}

/* ---- Out of it ------------------------------------------------------------------------------ */

void ticket_call_off(Ticket *ticket, Status status, const char *message)
{
    Server *server = ticket->connection->server;

    tickets_flush(server);
    call_off(crew_lock(server->crew), ticket, status, message, clock_now_ns());
    crew_unlock(server->crew);
}

void tickets_call_off(Connection *connection, Status status, const char *message)
{
    Server *server = connection->server;
    int64_t now_ns = clock_now_ns();
    Ticket *ticket;

    tickets_flush(server);

    Fleet *fleet = crew_lock(server->crew);
    list_for_each(ticket, &connection->tickets)
        call_off(fleet, ticket, status, message, now_ns);
    crew_unlock(server->crew);
}

/* The executor describes the kernels; what the image itself says is added here. */
static void complete_inspection(Job *job)
{
    const Module *module = module_at(job, 0);
    g_autofree char *kernels = job->log;

    job->log =
        g_strdup_printf("{\"format\":\"%s\",\"target\":\"%s\",\"hash\":\"%s\",%s",
                        module->image.format, module->image.targets, module->key.hash, kernels + 1);
}

void ticket_finish(Ticket *ticket, int64_t now_ns)
{
    Server *server = ticket->connection->server;
    Job *job = &ticket->job;

    if (job->status == STATUS_FAULT || job->status == STATUS_TIMEOUT)
        log_job(&(LoggedJob){
            .id = job->id,
            .uid = job->tenant->account->uid,
            .status = status_name(job->status),
            .kernel = ticket_kernel(ticket),
            .message = job->message,
            .gpu = job->device,
            .gpu_uuid = job->device >= 0 ? server->devices->devices[job->device].uuid : ""});
    if (job->status == STATUS_OK && (job->record->flags & RECORD_INSPECT))
        complete_inspection(job);
    server->ended[job->status]++;
    ticket->ended_ns = now_ns;
    telemetry_record(server->telemetry, ticket);
    ticket->done(ticket);
}

static void take_back(Ticket *ticket, int64_t now_ns)
{
    prefetch(ticket, sizeof *ticket);

    Connection *connection = ticket->connection;

    g_queue_unlink(&connection->tickets, &ticket->link);
    if (g_hash_table_lookup(connection->by_tag, &ticket->tag) == ticket)
        g_hash_table_remove(connection->by_tag, &ticket->tag);
    g_clear_pointer(&ticket->expiry, g_sequence_remove);
    connection->server->unfinished--;
    connection_touch(connection);
    ticket_finish(ticket, now_ns);
}

/* The process is about to end with jobs still on the GPU. Their tickets are the workers' as much as
 * ours, so each client is answered with a stand-in, and nothing is freed. */
static void answer_everything(Server *server, const char *reason)
{
    Connection *connection;
    Ticket *ticket;

    list_for_each(connection, &server->connections) {
        if (connection->channel)
            channel_abandon(connection);
        list_for_each(ticket, &connection->tickets) {
            const Job *job = &ticket->job;
            bool ended = job->state == JOB_ENDED;
            Ticket stand_in = {
                .job = {.id = job->id,
                        .device = job->device,
                        .status = ended ? job->status : STATUS_INTERRUPTED,
                        .message =
                            ended
                                ? g_strdup(job->message)
                                : g_strdup_printf(
                                      "with --isolation thread, the daemon cannot outlive this: %s",
                                      reason)},
                .connection = connection,
                .tag = ticket->tag,
                .done = ticket->done,
                .data = ticket->data};

            if (!job->clears)
                ticket->done(g_memdup2(&stand_in, sizeof stand_in));
        }
        channel_publish(connection);
    }
}

const char *tickets_collect(Server *server)
{
    Fleet *fleet = crew_lock(server->crew);
    const char *collapse = crew_collapse(server->crew);
    GQueue ended = fleet->ended;

    if (collapse) {
        server->phase = SERVER_CLOSING;
        answer_everything(server, collapse);
        return collapse;
    }
    g_queue_init(&fleet->ended);
    crew_unlock(server->crew);

    int64_t now_ns = clock_now_ns();
    while (ended.length > 0)
        take_back(list_pop(&ended), now_ns);
    return NULL;
}
