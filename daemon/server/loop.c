#include "daemon/server/loop.h"

#include "daemon/admission/backlog.h"
#include "daemon/admission/handover.h"
#include "daemon/admission/names.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/server/accept.h"
#include "daemon/server/channel.h"
#include "daemon/server/connections.h"
#include "daemon/server/drain.h"
#include "daemon/server/leases.h"
#include "daemon/server/real_use.h"
#include "daemon/server/supervision.h"
#include "daemon/server/telemetry.h"
#include "daemon/server/trace.h"
#include "daemon/server/usage.h"
#include "daemon/server/vigil.h"

#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

/* While it spins on the rings, the loop still looks at its sockets: after the first of these if it
 * has just sent jobs on their way, and so has time, and after the second in any case. */
#define SOCKET_POLL_NS (25 * NS_PER_US)
#define SOCKET_POLL_MOST_NS (100 * NS_PER_US)
/* With more jobs than this about, and for a while afterwards, the loop has enough to do itself. */
#define STAND_IN_JOBS 24
#define STAND_IN_PAUSE_NS NS_PER_MS
/* How long a stopping daemon waits for clients to make room for their last results. */
#define LAST_RESULTS_MS 1000

/* ---- Stopping ------------------------------------------------------------------------------- */

static void close_connections(uv_timer_t *timer)
{
    Server *server = timer->loop->data;
    Connection *connection;

    list_for_each(connection, &server->connections)
        connection_close(connection);
}

static void abort_jobs(uv_timer_t *timer)
{
    Server *server = timer->loop->data;
    Connection *connection;

    server->phase = SERVER_ABORTING;
    g_message("the grace period is over, with %zu jobs unfinished", server->admission.unfinished);
    list_for_each(connection, &server->connections)
        submissions_cancel(&connection->client, STATUS_INTERRUPTED,
                           "the daemon stopped before the job had finished");
    names_cancel_moves(&server->admission, STATUS_INTERRUPTED, "the daemon is stopping");
    detached_stop(server->detached, true);
    scheduler_hurry(worker_pool_lock(server->admission.workers));
    worker_pool_unlock(server->admission.workers);
}

static void begin_stop(Server *server, const char *reason)
{
    Connection *connection;

    g_message("stopping: %s", reason);
    supervision_stopping(server);
    /* Whatever a client has been told was accepted is in its ring by now. */
    list_for_each(connection, &server->connections)
        channel_catch_up(connection);
    server->phase = SERVER_FINISHING;
    server->admission.stopping = true;
    detached_stop(server->detached, false);
    accept_stop(server);
    listener_close(server->listener);
    uv_timer_start(&server->stop_timer, abort_jobs, server->config->grace_ns / NS_PER_MS, 0);
}

static void on_signal(uv_signal_t *handle, int number)
{
    Server *server = handle->loop->data;

    if (server->phase < SERVER_FINISHING)
        begin_stop(server, g_strsignal(number));
    else if (server->phase == SERVER_FINISHING)
        uv_timer_start(&server->stop_timer, abort_jobs, 0, 0);
}

static void on_idle_exit(uv_timer_t *timer)
{
    begin_stop(timer->loop->data, "nobody has used it for a while (daemon.idle_exit)");
}

static void update_phase(Server *server)
{
    bool unused = server->connections.length == 0 && server_is_drained(server);
    bool cannot_be_resumed = server->connections.length == 0 && server->admission.paused;
    Connection *connection;

    if (server->admission.unfinished > 0)
        usage_note_activity(server->usage);
    if (server->is_unreachable && (unused || cannot_be_resumed) && server->phase < SERVER_FINISHING)
        begin_stop(server, "its socket is gone");
    if (server->drain_waiters.length > 0 && server_is_drained(server)) {
        drain_announce(server);
        connections_settle(server);
    }
    /* Named residents would go with the daemon. */
    unused &= server->admission.residents.length == 0;
    if (server->phase == SERVER_SERVING && unused && server->config->idle_exit_ns) {
        server->phase = SERVER_IDLE;
        uv_timer_start(&server->stop_timer, on_idle_exit, server->config->idle_exit_ns / NS_PER_MS,
                       0);
    } else if (server->phase == SERVER_IDLE && !unused) {
        server->phase = SERVER_SERVING;
        uv_timer_stop(&server->stop_timer);
    } else if (server->phase >= SERVER_FINISHING && server->phase < SERVER_CLOSING &&
               server->admission.unfinished == 0 && detached_is_quiet(server->detached)) {
        server->phase = SERVER_CLOSING;
        detached_close(server->detached);
        uv_timer_start(&server->stop_timer, close_connections, LAST_RESULTS_MS, 0);
    }
    if (server->phase != SERVER_CLOSING)
        return;

    list_for_each(connection, &server->connections) {
        if (connection->undelivered.length == 0 && connection->output->len == 0)
            connection_close(connection);
    }
    connections_settle(server);
    if (server->connections.length == 0 &&
        module_cache_stats(server->admission.modules)->reads == 0 &&
        detached_is_quiet(server->detached))
        uv_stop(&server->loop);
}

/* ---- The rings ------------------------------------------------------------------------------ */

/* With the scheduler's lock. */
G_NORETURN static void die(Server *server, const char *reason)
{
    Connection *connection;

    server->phase = SERVER_CLOSING;
    list_for_each(connection, &server->connections) {
        if (connection->channel)
            channel_abandon(connection);
        submissions_answer_all(&connection->client, reason);
        channel_publish(connection);
    }
    g_warning("exiting, since with --isolation thread nothing less gets the GPU back: %s", reason);
    listener_close(server->listener);
    detached_record_culprit(server->detached);
    _exit(1);
}

static void note_work(Server *server, int64_t now_ns)
{
    server->worked_ns = now_ns;
    doze_note_work(&server->doze, now_ns);
}

/* Returns whether there were any. */
static bool pump_results(Server *server, int64_t now_ns)
{
    WorkerPool *workers = server->admission.workers;

    worker_pool_stand_in(workers, now_ns);
    if (!worker_pool_has_news(workers))
        return false;

    const char *fatal = submissions_collect(&server->admission);
    if (fatal)
        die(server, fatal);
    note_work(server, now_ns);
    connections_settle(server);
    return true;
}

/* Returns whether there were any. */
static bool pump_jobs(Server *server, int64_t now_ns)
{
    WorkerPool *workers = server->admission.workers;
    bool came = channels_poll(server, now_ns);

    if (server->admission.unfinished > STAND_IN_JOBS)
        server->busy_until_ns = now_ns + STAND_IN_PAUSE_NS;
    worker_pool_offer_to_stand_in(workers, now_ns >= server->busy_until_ns);
    came |= server->admission.incoming.length > 0;
    submissions_flush_unless_busy(&server->admission);
    if (came) {
        note_work(server, now_ns);
        worker_pool_stand_in(workers, now_ns);
    }
    connections_settle(server);
    return came;
}

static bool expects_more(const Server *server, int64_t now_ns)
{
    if (!server->spin)
        return false;
    return now_ns - server->worked_ns < SPIN_NS ||
           (server->admission.unfinished > 0 &&
            now_ns < worker_pool_expect_until_ns(server->admission.workers));
}

/* An active idle handle keeps libuv from sleeping; the work is done in before_poll(). */
static void keep_awake(uv_idle_t *idle G_GNUC_UNUSED)
{
}

/* libuv's own sleeps are whole milliseconds. */
static void nap(Server *server)
{
    struct pollfd watch = {.fd = uv_backend_fd(&server->loop), .events = POLLIN};
    struct timespec timeout = clock_timespec(DOZE_NAP_NS);

    if (worker_pool_await_news(server->admission.workers))
        ppoll(&watch, 1, &timeout, NULL);
}

static void before_poll(uv_prepare_t *prepare)
{
    Server *server = prepare->loop->data;
    WorkerPool *workers = server->admission.workers;
    int64_t began_ns = clock_now_ns(), now_ns = began_ns;

    worker_pool_stay_awake(workers);
    for (bool again = true; again;) {
        bool ended = pump_results(server, now_ns), came = pump_jobs(server, now_ns);

        if (!ended && !came)
            spin_pause();
        now_ns = clock_now_ns();
        again = now_ns - began_ns < (came ? SOCKET_POLL_NS : SOCKET_POLL_MOST_NS) &&
                (ended || came || expects_more(server, now_ns));
    }
    submissions_flush(&server->admission);
    connections_settle(server);
    channels_cool(server, server->spin ? now_ns - SPIN_NS : now_ns);
    update_phase(server);

    bool stays_awake = server->hot.length > 0 || expects_more(server, now_ns);
    bool dozes = !stays_awake && server->spin && doze_is_due(&server->doze, now_ns);
    if (!stays_awake)
        worker_pool_offer_to_stand_in(workers, false);
    if (dozes)
        nap(server);
    if (stays_awake || dozes || !worker_pool_await_news(workers))
        uv_idle_start(&server->spinner, keep_awake);
    else
        uv_idle_stop(&server->spinner);
}

static void on_wakeup(uv_async_t *async)
{
    offload_finish(((Server *)async->loop->data)->admission.offload);
}

/* ---- Starting and ending -------------------------------------------------------------------- */

static void wake_loop(void *server)
{
    uv_async_send(&((Server *)server)->wakeup);
}

static void on_executor_started(int pidfd, void *server)
{
    exit_monitor_watch(&((Server *)server)->exit_monitor, pidfd);
}

static void forget_module(Asset *asset, void *data)
{
    Admission *admission = data;

    scheduler_forget(worker_pool_lock(admission->workers), asset);
    worker_pool_unlock(admission->workers);
}

static void observe_job(const Submission *submission, void *data)
{
    Server *server = data;

    telemetry_record(server->telemetry, submission);
    usage_count_job(server->usage, submission);
    if (G_UNLIKELY(server->tracers.length > 0) && submission->job.result.accepted_ns)
        trace_record(server, submission);
}

static void run_timers(uv_timer_t *wakeup)
{
    timers_run(&((Server *)wakeup->loop->data)->timers);
}

static void run_timers_in(uint64_t delay_ms, void *server)
{
    uv_timer_start(&((Server *)server)->timers_wakeup, run_timers, delay_ms, 0);
}

static void start_handles(Server *server)
{
    uv_loop_t *loop = &server->loop;

    uv_async_init(loop, &server->wakeup, on_wakeup);
    uv_idle_init(loop, &server->spinner);
    uv_timer_init(loop, &server->timers_wakeup);
    uv_timer_init(loop, &server->stop_timer);
    uv_timer_init(loop, &server->accept_timer);
    timers_init(&server->timers, run_timers_in, server);
    uv_prepare_init(loop, &server->before_poll);
    uv_prepare_start(&server->before_poll, before_poll);
    uv_signal_init(loop, &server->terminate);
    uv_signal_start(&server->terminate, on_signal, SIGTERM);
    uv_signal_init(loop, &server->interrupt);
    uv_signal_start(&server->interrupt, on_signal, SIGINT);
    supervision_init(server);
    uv_poll_init(loop, &server->listening, server->listener->fd);
    accept_start(server);
}

static void close_handle(uv_handle_t *handle, void *unused G_GNUC_UNUSED)
{
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void serve(Server *server, const ServerSpec *spec)
{
    const Config *config = server->config;

    server->compilers = compilers_new(server->admission.offload, spec->executors.library,
                                      config->compilers, config->policy.load_ns);
    server->admission.modules =
        module_cache_new(&(ModuleCacheSpec){.offload = server->admission.offload,
                                            .compilers = server->compilers,
                                            .devices = server->devices,
                                            .simulated = spec->executors.simulated,
                                            .most_modules = config->cached_modules,
                                            .most_bytes = config->cached_module_bytes,
                                            .settled = submissions_on_module,
                                            .forget = forget_module,
                                            .data = &server->admission});
    server->usage = usage_new(&server->admission);
    server->real_use =
        real_use_new(&server->admission, &server->loop,
                     spec->executors.simulated ? spec->executors.library : NVML_LIBRARY);
    vigil_start(server);
    server->detached = detached_new(&server->admission);
    spec->ready(spec->data);
    supervision_ready(server);
    uv_run(&server->loop, UV_RUN_DEFAULT);

    supervision_stop(server);
    vigil_stop(server);
    real_use_free(server->real_use);
    timer_cancel(&server->drain_timer);
    names_clear(&server->admission);
    uv_prepare_stop(&server->before_poll);
    leases_end(server);
    backlog_clear(&server->admission);
    detached_free(server->detached);
    compilers_free(server->compilers);
    usage_free(server->usage);
    offload_finish(server->admission.offload);
    module_cache_free(server->admission.modules);
    worker_pool_free(server->admission.workers);
}

bool server_run(const ServerSpec *spec, GError **error)
{
    g_autofree Server *server = g_new(Server, 1);

    *server = (Server){.spec = spec,
                       .config = spec->config,
                       .devices = spec->devices,
                       .listener = spec->listener,
                       .started_ns = clock_now_ns(),

                       .spin = spec->executors.spin,
                       .spare_cores = spec->spare_cores};
    if (uv_loop_init(&server->loop) < 0)
        return fail(error, STATUS_BUSY, "cannot create an event loop");
    if (!exit_monitor_start(&server->exit_monitor, error)) {
        uv_loop_close(&server->loop);
        return false;
    }
    server->loop.data = server;
    admission_init(&server->admission, spec->config, spec->devices);
    backlog_init(&server->admission);
    server->admission.library = spec->executors.library;
    server->admission.timers = &server->timers;
    server->admission.observe = observe_job;
    server->admission.data = server;
    server->telemetry = telemetry_new();
    server->admission.offload = offload_new(wake_loop, server);
    start_handles(server);

    Scheduler *scheduler = scheduler_new(&spec->config->policy, spec->devices);
    server->admission.workers = worker_pool_new(
        scheduler, &spec->executors, &(WorkerHooks){wake_loop, on_executor_started, server}, error);
    if (server->admission.workers)
        serve(server, spec);

    uv_timer_stop(&server->timers_wakeup);
    timers_clear(&server->timers);
    scheduler_free(scheduler);
    exit_monitor_stop(&server->exit_monitor);
    /* One turn lets the last connections close, which offloads work; that must end before the
     * handle that they wake is closed. */
    uv_run(&server->loop, UV_RUN_NOWAIT);
    offload_free(server->admission.offload);
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    telemetry_free(server->telemetry);
    admission_clear(&server->admission);
    return !error || !*error;
}
