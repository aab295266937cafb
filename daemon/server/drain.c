#include "daemon/server/drain.h"

#include "daemon/admission/relocation.h"
#include "daemon/admission/submission.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/detached/requests.h"

/* In place of one GPU's index. */
#define WHOLE_DAEMON (-1)
#define LOOK_AGAIN_MS 50

bool server_is_drained(const Server *server)
{
    return server->admission.unfinished == 0 && detached_unfinished(server->detached) == 0;
}

static bool require_admin(const Request *request, GError **error)
{
    return request->client->is_admin ||
           fail(error, STATUS_DENIED,
                "only root and the daemon's own user may drain, pause and resume it");
}

static bool read_target(const Request *request, int *target, GError **error)
{
    const char *device = NULL;
    unsigned gpu = 0;

    *target = WHOLE_DAEMON;
    if (!request_string(request, "device", &device, error) ||
        (device && !admission_find_device(request->client->admission, device, &gpu, error)))
        return false;
    if (device)
        *target = (int)gpu;
    return true;
}

static int target_of(const Request *request)
{
    int target;

    read_target(request, &target, NULL);
    return target;
}

/* A drained daemon or GPU may still hold data that stopping it would lose. */
static cJSON *drained_reply(const Server *server, int target)
{
    cJSON *reply = reply_new(STATUS_OK, NULL);
    uint64_t count = 0, size_bytes = 0;
    const HeldResident *held;

    list_for_each(held, &server->admission.residents) {
        if (held->is_made && (target == WHOLE_DAEMON || held->copies[target])) {
            count++;
            size_bytes += held->size_bytes;
        }
    }
    json_add_uint(reply, "residents", count);
    json_add_uint(reply, "resident_bytes", size_bytes);
    return reply;
}

static void answer_waiter(Server *server, Request *request, Status status, const char *message)
{
    g_queue_unlink(&server->drain_waiters, &request->link);
    request_reply(request, status == STATUS_OK ? drained_reply(server, target_of(request))
                                               : reply_new(status, message));
}

void drain_announce(Server *server)
{
    Request *request;

    list_for_each(request, &server->drain_waiters) {
        if (target_of(request) == WHOLE_DAEMON)
            answer_waiter(server, request, STATUS_OK, NULL);
    }
}

static void tell_scheduler(Admission *admission)
{
    scheduler_hold(worker_pool_lock(admission->workers), admission->paused,
                   admission->draining_gpus);
    worker_pool_unlock(admission->workers);
}

/* With the scheduler's lock. */
static bool any_job_needs(const Server *server, unsigned gpu)
{
    GpuMask open = admission_open_gpus(&server->admission);
    const Connection *connection;
    const Submission *submission;

    list_for_each(connection, &server->connections) {
        list_for_each(submission, &connection->client.submissions) {
            if ((submission->job.gpus & gpu_bit(gpu)) && !(submission->job.gpus & open))
                return true;
        }
    }
    return detached_has_jobs_for(server->detached, gpu);
}

/* Its executors go as they fall idle, so with the last of them the daemon has let go of it. */
static bool gpu_is_drained(Server *server, unsigned gpu)
{
    const Scheduler *scheduler = worker_pool_lock(server->admission.workers);
    bool drained = scheduler->gpus[gpu].executors.length == 0 && !any_job_needs(server, gpu);

    worker_pool_unlock(server->admission.workers);
    return drained && !relocation_is_emptying(&server->admission, gpu);
}

static void look_at_gpus(void *data)
{
    Server *server = data;
    Request *request;

    list_for_each(request, &server->drain_waiters) {
        int target = target_of(request);

        if (target != WHOLE_DAEMON && gpu_is_drained(server, target))
            answer_waiter(server, request, STATUS_OK, NULL);
        else if (target != WHOLE_DAEMON)
            timer_set(&server->timers, &server->drain_timer, LOOK_AGAIN_MS, look_at_gpus, server);
    }
}

static void log_action(const Request *request, const char *action, int target)
{
    uid_t uid = client_account(request->client)->uid;

    if (target == WHOLE_DAEMON)
        g_message("%s, as uid %u asked", action, uid);
    else
        g_message("%s GPU %d, as uid %u asked", action, target, uid);
}

bool drain_begin(Request *request, GError **error)
{
    Server *server = connection_of(request->client)->server;
    Admission *admission = &server->admission;
    bool wait = false;
    int target;

    if (!require_admin(request, error) || !request_bool(request, "wait", &wait, error) ||
        !read_target(request, &target, error))
        return false;

    bool is_draining =
        target == WHOLE_DAEMON ? admission->draining : admission->draining_gpus & gpu_bit(target);
    if (!(wait && is_draining))
        log_action(request, "draining", target);
    if (target == WHOLE_DAEMON) {
        admission->draining = true;
    } else {
        admission->draining_gpus |= gpu_bit(target);
        tell_scheduler(admission);
        relocation_tend(admission);
    }
    if (!wait) {
        cJSON *reply = reply_new(STATUS_OK, NULL);

        cJSON_AddBoolToObject(reply, "paused", admission->paused);
        request_reply(request, reply);
        return true;
    }
    list_append(&server->drain_waiters, &request->link, request);
    if (target == WHOLE_DAEMON && server_is_drained(server))
        drain_announce(server);
    look_at_gpus(server);
    return true;
}

bool drain_pause(Request *request, GError **error)
{
    if (!require_admin(request, error))
        return false;
    log_action(request, "pausing", WHOLE_DAEMON);
    request->client->admission->paused = true;
    tell_scheduler(request->client->admission);
    return request_succeed(request);
}

bool drain_end(Request *request, GError **error)
{
    Server *server = connection_of(request->client)->server;
    Admission *admission = &server->admission;
    Request *waiter;
    int target;

    if (!require_admin(request, error) || !read_target(request, &target, error))
        return false;
    log_action(request, "resuming", target);
    if (target == WHOLE_DAEMON) {
        admission->draining = admission->paused = false;
        admission->draining_gpus = 0;
    } else {
        admission->draining_gpus &= ~gpu_bit(target);
    }
    tell_scheduler(admission);
    list_for_each(waiter, &server->drain_waiters) {
        if (target == WHOLE_DAEMON || target_of(waiter) == target)
            answer_waiter(server, waiter, STATUS_INTERRUPTED,
                          "the daemon was resumed before it had drained");
    }
    return request_succeed(request);
}

void drain_abandon(const Connection *connection)
{
    Request *request;

    list_for_each(request, &connection->server->drain_waiters) {
        if (connection_of(request->client) == connection)
            answer_waiter(connection->server, request, STATUS_CANCELLED,
                          "the connection is closing");
    }
}
