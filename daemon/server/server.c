#include "daemon/server/server.h"

#include "daemon/error.h"
#include "daemon/list.h"
#include "daemon/server/detached/detached.h"
#include "daemon/server/supervision.h"
#include "daemon/server/telemetry.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

/* While it spins on the rings, the loop still looks at its sockets this often. */
#define SOCKET_POLL_NS (25 * NS_PER_US)
#define ACCEPTS_PER_TURN 64
#define ACCEPT_RETRY_MS 100
/* How long a stopping daemon waits for clients to make room for their last results. */
#define LAST_RESULTS_MS 1000

bool server_takes_jobs(const Server *server, GError **error)
{
    if (server->phase >= SERVER_FINISHING)
        return fail(error, STATUS_BUSY, "the daemon is stopping");
    return !server->draining ||
           fail(error, STATUS_BUSY,
                "the daemon is draining, and takes no new jobs until it is resumed");
}

bool server_is_drained(const Server *server)
{
    return server->unfinished == 0 && detached_unfinished(server) == 0;
}

Account *server_account(Server *server, uid_t uid)
{
    Account *account = g_hash_table_lookup(server->accounts, GUINT_TO_POINTER(uid));

    if (!account) {
        account = account_new(uid, server->config->quotas, &server->machine);
        g_hash_table_insert(server->accounts, GUINT_TO_POINTER(uid), account);
    }
    return account;
}

bool server_find_device(const Server *server, const char *name, unsigned *gpu, GError **error)
{
    for (*gpu = 0; *gpu < server->devices->count; ++*gpu) {
        if (device_is_named(name, *gpu, server->devices->devices[*gpu].uuid))
            return true;
    }
    return fail(error, STATUS_INVALID, "there is no GPU \"%.64s\"; the daemon has %u", name,
                server->devices->count);
}

/* ---- Accepting ------------------------------------------------------------------------------ */

static void on_listening(uv_poll_t *poll, int status, int events);

static void listen_again(uv_timer_t *timer)
{
    uv_poll_start(&((Server *)timer->loop->data)->listening, UV_READABLE, on_listening);
}

static void on_listening(uv_poll_t *poll, int status G_GNUC_UNUSED, int events G_GNUC_UNUSED)
{
    Server *server = poll->loop->data;

    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(server->listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
            uv_poll_stop(poll);
            uv_timer_start(&server->accept_timer, listen_again, ACCEPT_RETRY_MS, 0);
        }
        if (fd < 0)
            return;
        connection_accept(server, fd);
    }
}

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
    g_message("the grace period is over, with %zu jobs unfinished", server->unfinished);
    list_for_each(connection, &server->connections)
        tickets_call_off(connection, STATUS_INTERRUPTED,
                         "the daemon stopped before the job had finished");
    detached_stop(server, true);
    fleet_hurry(crew_lock(server->crew));
    crew_unlock(server->crew);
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
    detached_stop(server, false);
    uv_timer_stop(&server->accept_timer);
    uv_poll_stop(&server->listening);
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
    Connection *connection;

    if (server->drain_waiters.length > 0 && server_is_drained(server)) {
        requests_on_drained(server);
        connections_settle(server);
    }
    if (server->phase == SERVER_SERVING && unused && server->config->idle_exit_ns) {
        server->phase = SERVER_IDLE;
        uv_timer_start(&server->stop_timer, on_idle_exit, server->config->idle_exit_ns / NS_PER_MS,
                       0);
    } else if (server->phase == SERVER_IDLE && !unused) {
        server->phase = SERVER_SERVING;
        uv_timer_stop(&server->stop_timer);
    } else if (server->phase >= SERVER_FINISHING && server->phase < SERVER_CLOSING &&
               server->unfinished == 0 && detached_is_quiet(server)) {
        server->phase = SERVER_CLOSING;
        uv_timer_start(&server->stop_timer, close_connections, LAST_RESULTS_MS, 0);
    }
    if (server->phase != SERVER_CLOSING)
        return;

    list_for_each(connection, &server->connections) {
        if (connection->undelivered.length == 0 && connection->output->len == 0)
            connection_close(connection);
    }
    connections_settle(server);
    if (server->connections.length == 0 && module_cache_stats(server->modules)->reads == 0 &&
        detached_is_quiet(server))
        uv_stop(&server->loop);
}

/* ---- The rings ------------------------------------------------------------------------------ */

G_NORETURN static void die(Server *server, const char *reason)
{
    g_warning("exiting, since with --isolation thread nothing less gets the GPU back: %s", reason);
    listener_close(server->listener);
    detached_collapse(server);
    _exit(1);
}

/* Moves jobs in and results out, once. Returns whether there were any. */
static bool pump(Server *server, int64_t now_ns)
{
    bool ended = crew_has_news(server->crew);

    if (ended) {
        const char *collapse = tickets_collect(server);

        if (collapse)
            die(server, collapse);
        server->worked_ns = now_ns;
        connections_settle(server);
    }

    bool came = channels_poll(server, now_ns);
    if (came)
        server->worked_ns = now_ns;
    tickets_flush(server);
    connections_settle(server);
    return ended || came;
}

/* An active idle handle keeps libuv from sleeping; the work is done in before_poll(). */
static void keep_awake(uv_idle_t *idle G_GNUC_UNUSED)
{
}

static void before_poll(uv_prepare_t *prepare)
{
    Server *server = prepare->loop->data;
    int64_t spin_ns = server->spin ? SPIN_NS : 0;
    int64_t now_ns = clock_now_ns(), until_ns = now_ns + SOCKET_POLL_NS;
    bool worked;

    crew_stay_awake(server->crew);
    do {
        worked = pump(server, now_ns);
        if (!worked)
            spin_pause();
        now_ns = clock_now_ns();
    } while (now_ns < until_ns && (worked || now_ns - server->worked_ns < spin_ns));
    channels_cool(server, now_ns - spin_ns);
    update_phase(server);

    if (server->hot.length > 0 || now_ns - server->worked_ns < spin_ns ||
        !crew_await_news(server->crew))
        uv_idle_start(&server->spinner, keep_awake);
    else
        uv_idle_stop(&server->spinner);
}

static void on_wakeup(uv_async_t *async)
{
    errands_finish(((Server *)async->loop->data)->errands);
}

/* ---- Starting and ending -------------------------------------------------------------------- */

static void wake_loop(void *server)
{
    uv_async_send(&((Server *)server)->wakeup);
}

static void on_executor_started(int pidfd, void *server)
{
    warden_watch(&((Server *)server)->warden, pidfd);
}

static void forget_module(Asset *asset, void *data)
{
    Server *server = data;

    fleet_forget(crew_lock(server->crew), asset);
    crew_unlock(server->crew);
}

static void start_handles(Server *server)
{
    uv_loop_t *loop = &server->loop;

    uv_async_init(loop, &server->wakeup, on_wakeup);
    uv_idle_init(loop, &server->spinner);
    uv_timer_init(loop, &server->expiry_timer);
    uv_timer_init(loop, &server->stop_timer);
    uv_timer_init(loop, &server->accept_timer);
    alarms_init(&server->alarms, loop);
    uv_prepare_init(loop, &server->before_poll);
    uv_prepare_start(&server->before_poll, before_poll);
    uv_signal_init(loop, &server->terminate);
    uv_signal_start(&server->terminate, on_signal, SIGTERM);
    uv_signal_init(loop, &server->interrupt);
    uv_signal_start(&server->interrupt, on_signal, SIGINT);
    supervision_init(server);
    uv_poll_init(loop, &server->listening, server->listener->fd);
    uv_poll_start(&server->listening, UV_READABLE, on_listening);
}

static void close_handle(uv_handle_t *handle, void *unused G_GNUC_UNUSED)
{
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void serve(Server *server, const ServerSpec *spec)
{
    const Config *config = server->config;

    server->compilers = compilers_new(server->errands, spec->runners.library, config->compilers,
                                      config->policy.load_ns);
    server->modules = module_cache_new(&(ModuleCacheSpec){.errands = server->errands,
                                                          .compilers = server->compilers,
                                                          .devices = server->devices,
                                                          .simulated = spec->runners.simulated,
                                                          .most_modules = config->cached_modules,
                                                          .most_bytes = config->cached_module_bytes,
                                                          .settled = tickets_on_module,
                                                          .forget = forget_module,
                                                          .data = server});
    detached_start(server);
    spec->ready(spec->data);
    supervision_ready(server);
    uv_run(&server->loop, UV_RUN_DEFAULT);

    supervision_stop(server);
    uv_prepare_stop(&server->before_poll);
    detached_free(server);
    compilers_free(server->compilers);
    errands_finish(server->errands);
    module_cache_free(server->modules);
    crew_free(server->crew);
}

bool server_run(const ServerSpec *spec, GError **error)
{
    g_autofree Server *server = g_new(Server, 1);

    *server = (Server){.spec = spec,
                       .config = spec->config,
                       .devices = spec->devices,
                       .listener = spec->listener,
                       .started_ns = clock_now_ns(),
                       .machine.limits = spec->config->limits,
                       .spin = spec->runners.spin,
                       .spare_cores = spec->spare_cores};
    if (uv_loop_init(&server->loop) < 0)
        return fail(error, STATUS_BUSY, "cannot create an event loop");
    if (!warden_start(&server->warden, error)) {
        uv_loop_close(&server->loop);
        return false;
    }
    server->loop.data = server;
    server->accounts = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)account_free);
    server->telemetry = telemetry_new();
    server->expiries = g_sequence_new(NULL);
    server->errands = errands_new(wake_loop, server);
    start_handles(server);

    Fleet *fleet = fleet_new(&spec->config->policy, spec->devices);
    server->crew = crew_new(fleet, &spec->runners,
                            &(CrewHooks){wake_loop, on_executor_started, server}, error);
    if (server->crew)
        serve(server, spec);

    alarms_clear(&server->alarms);
    fleet_free(fleet);
    warden_stop(&server->warden);
    /* One turn lets the last connections close, which takes errands; those must end before the
     * handle that they wake is closed. */
    uv_run(&server->loop, UV_RUN_NOWAIT);
    errands_free(server->errands);
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    telemetry_free(server->telemetry);
    g_sequence_free(server->expiries);
    g_hash_table_unref(server->accounts);
    return !error || !*error;
}
