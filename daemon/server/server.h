/* The state of the loop thread, which never blocks, reads bulk data or calls CUDA. Everything
 * declared in this directory belongs to it. From the top down:
 *
 *   loop.c         starting, turning and stopping      connections.c  accepting and freeing them
 *   input.c        reading a connection's lines        operations.c   what each request does
 *   channel.c      a connection's rings                connection.c   writing to one, and closing
 */
#pragma once

#include "daemon/admission/admission.h"
#include "daemon/base/doze.h"
#include "daemon/detached/detached.h"
#include "daemon/server/exit_monitor.h"
#include "daemon/server/spec.h"

#include <uv.h>

/*   SERVING <-> IDLE
 *      |         |   a signal, or daemon.idle_exit
 *      +---------+-> FINISHING -> ABORTING -> CLOSING
 *                        +----------------------^     once no job is left */
typedef enum {
    SERVER_SERVING,
    SERVER_IDLE,      /* with no client, and counting down to its exit */
    SERVER_FINISHING, /* it takes no new jobs, and has a grace period for the rest */
    SERVER_ABORTING,  /* the grace period is over, and the rest have been cancelled */
    SERVER_CLOSING,   /* clients are reading their last results */
} ServerPhase;

typedef struct Server {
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
    uv_timer_t timers_wakeup, stop_timer, accept_timer, heartbeat;
    int spare_fd; /* given up to tell clients that there is no other; or -1 */
    Timers timers;

    ExitMonitor exit_monitor;
    Compilers *compilers;
    Admission admission;
    DetachedTable *detached;

    GQueue connections;
    GQueue hot;     /* those whose rings are being watched */
    GQueue touched; /* those with results to publish, or that may be ready to go */
    unsigned spare_cores, spinners;
    int64_t busy_until_ns; /* and so not standing in for the workers */
    bool spin;
    int64_t worked_ns;
    Doze doze;

    struct Telemetry *telemetry;
    GQueue tracers;
    GQueue leases;

    struct Usage *usage;
    struct RealUse *real_use;

    uv_signal_t child_signal;
    uv_fs_event_t socket_directory;
    Timer monitor_timer;
    bool is_unreachable; /* its socket has been removed */

    Timer drain_timer;
    GQueue drain_waiters; /* requests */
    ServerPhase phase;
} Server;
