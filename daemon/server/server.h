/* The loop thread: sockets, connections and deadlines. It never blocks, reads bulk data or calls
 * CUDA. Everything declared in this directory belongs to it. */
#pragma once

#include "daemon/config.h"
#include "daemon/modules/cache.h"
#include "daemon/server/alarms.h"
#include "daemon/server/listener.h"
#include "daemon/server/warden.h"
#include "daemon/worker/crew.h"

#include <uv.h>

typedef struct {
    const Config *config;
    const DeviceList *devices;
    RunnerOptions runners;
    unsigned spare_cores; /* for clients to spin on */
    Listener *listener;
    /* Called once clients can be served. */
    void (*ready)(void *data);
    /* Called on SIGHUP. Returns whether `config` has changed. */
    bool (*reload)(void *data);
    void *data;
} ServerSpec;

typedef struct Shelf Shelf;
typedef struct Telemetry Telemetry;

typedef struct {
    const ServerSpec *spec;
    const Config *config;
    const DeviceList *devices;
    Listener *listener;
    int64_t started_ns;

    uv_loop_t loop;
    uv_poll_t listening;
    uv_async_t wakeup;
    uv_idle_t spinner;
    uv_prepare_t before_poll;
    uv_signal_t terminate, interrupt, hangup;
    uv_timer_t expiry_timer, stop_timer, accept_timer, heartbeat;
    Alarms alarms;

    Warden warden;
    Errands *errands;
    Compilers *compilers;
    ModuleCache *modules;
    Crew *crew;
    Shelf *shelf; /* detached jobs */

    Budget machine;
    GHashTable *accounts; /* by uid */
    GQueue connections;
    GQueue hot;     /* those whose rings are being watched */
    GQueue touched; /* those with results to publish, or that may be ready to go */
    unsigned spare_cores, spinners;
    bool spin;
    int64_t worked_ns;

    uint64_t last_job_id;
    GQueue incoming;     /* tickets not yet given to the fleet */
    GSequence *expiries; /* tickets with a limit on their time in the queue */
    size_t unfinished;   /* tickets that have not ended */
    uint64_t ended[STATUS_COUNT];
    Telemetry *telemetry;
    GQueue tracers;

    bool draining;
    GQueue drain_waiters; /* requests */
    enum {
        SERVER_SERVING,
        SERVER_IDLE, /* with no client, and counting down to its exit */
        SERVER_FINISHING,
        SERVER_ABORTING,
        SERVER_CLOSING,
    } phase;
} Server;

/* Serves until told to stop. */
bool server_run(const ServerSpec *spec, GError **error);

/* Fails while it is draining or stopping. */
bool server_takes_jobs(const Server *server, GError **error);
/* No job that it has accepted is left for it to run. */
bool server_is_drained(const Server *server);

Account *server_account(Server *server, uid_t uid);
/* Sets `gpu` from a user's index or UUID. */
bool server_find_device(const Server *server, const char *name, unsigned *gpu, GError **error);
