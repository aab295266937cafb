#include "daemon/server/supervision.h"

#include "daemon/base/service.h"

#include <inttypes.h>

#define STATUS_PERIOD_MS 5000
/* What a stop takes beyond its grace period: ending executors, and the last results. */
#define STOP_MARGIN_NS (30 * NS_PER_S)

static const char *activity(const Admission *admission)
{
    if (admission->stopping)
        return "Stopping";
    if (admission->paused)
        return "Paused";
    return admission->draining ? "Draining" : "Serving";
}

/* It takes the scheduler's lock, so that a worker stuck with it starves the watchdog too. */
static char *describe(Server *server)
{
    const Scheduler *scheduler = worker_pool_lock(server->admission.workers);
    unsigned working = 0;

    for (unsigned i = 0; i < scheduler->gpu_count; i++)
        working += !scheduler->gpus[i].sickness;
    worker_pool_unlock(server->admission.workers);
    return g_strdup_printf("%s: %u of %u %sGPUs working, %u connections, %zu jobs",
                           activity(&server->admission), working, server->devices->count,
                           server->config->simulate ? "simulated " : "", server->connections.length,
                           server->admission.unfinished);
}

static void on_heartbeat(uv_timer_t *timer)
{
    g_autofree char *status = describe(timer->loop->data);

    service_notify("WATCHDOG=1\nSTATUS=%s", status);
}

static void on_hangup(uv_signal_t *handle, int number G_GNUC_UNUSED)
{
    Server *server = handle->loop->data;

    if (server->phase >= SERVER_FINISHING || !server->admission.workers)
        return;
    service_notify("RELOADING=1\nMONOTONIC_USEC=%" PRId64, g_get_monotonic_time());
    if (server->spec->reload(server->spec->data)) {
        admission_reload(&server->admission);
        detached_reload(server->detached);
    }
    service_notify("READY=1");
}

void supervision_init(Server *server)
{
    uv_timer_init(&server->loop, &server->heartbeat);
    uv_signal_init(&server->loop, &server->hangup);
    uv_signal_start(&server->hangup, on_hangup, SIGHUP);
}

void supervision_ready(Server *server)
{
    g_autofree char *status = describe(server);
    uint64_t watchdog_ms = service_watchdog_ms();
    uint64_t period_ms =
        watchdog_ms ? MIN(watchdog_ms / 3 + 1, STATUS_PERIOD_MS) : STATUS_PERIOD_MS;

    if (service_notify("READY=1\nSTATUS=%s", status))
        uv_timer_start(&server->heartbeat, on_heartbeat, period_ms, period_ms);
}

void supervision_stopping(const Server *server)
{
    service_notify("STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRId64,
                   (server->config->grace_ns + STOP_MARGIN_NS) / NS_PER_US);
}

void supervision_stop(Server *server)
{
    uv_timer_stop(&server->heartbeat);
}
