#include "daemon/server/real_use.h"

#include "daemon/base/child.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "protocol/shm.h"
#include "protocol/spin.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* However often clients ask, NVML is read no more often than this: it takes the driver's locks. */
#define FRESH_NS (100 * NS_PER_MS)
#define ANSWER_LIMIT_MS 2000
/* Long enough that `gpuq top` keeps one process. */
#define LINGER_MS 3000

typedef struct {
    GList link;
    Request *request;
    RequestHandler handler;
} Waiter;

/* The child. Letting go of the GPUs can take it a while, so it is reaped only once it is gone. */
typedef struct {
    uv_poll_t answers, exit;
    unsigned closing; /* of those */
    Child child;
    int socket, sheet_fd;
    GaugeSheet *sheet;
} Gauge;

struct RealUse {
    Admission *admission;
    uv_loop_t *loop;
    const char *library;

    Gauge *gauge;
    enum {
        GAUGE_IDLE,
        GAUGE_ASKED,
        GAUGE_LATE,
        GAUGE_ENDING
    } state;
    Timer timer;
    GQueue waiters;

    int64_t fresh_until_ns;
    GpuMask measured;
    GpuUse gpus[PROTOCOL_MAX_DEVICES];
    char failure[sizeof((GaugeSheet *)0)->failure];
};

/* ---- Making sense of a reading -------------------------------------------------------------- */

static uint64_t listed_bytes(const GaugeReading *reading, pid_t pid)
{
    for (unsigned i = 0; i < reading->process_count; i++) {
        if (reading->processes[i].pid == (uint32_t)pid)
            return reading->processes[i].used_bytes;
    }
    return 0;
}

/* Only NVML knows what an executor has cached. For one that it does not list, there is the ledger.
 */
static uint64_t own_bytes(const Gpu *gpu, const GaugeReading *reading)
{
    uint64_t size_bytes = gpu->ledger.resident_bytes;
    bool is_complete = true;
    const ExecutorState *executor;

    list_for_each(executor, &gpu->executors) {
        uint64_t held_bytes = listed_bytes(reading, executor->pid);

        is_complete &= held_bytes > 0 || executor->inflight.length == 0;
        size_bytes += held_bytes ?: ledger_context_bytes(gpu->ledger.total_bytes);
    }
    return is_complete ? size_bytes : size_bytes + gpu->ledger.flight_bytes;
}

static GpuUse interpret(Gpu *gpu, const GaugeReading *reading)
{
    uint64_t total_bytes = gpu->ledger.total_bytes;
    uint64_t free_bytes = MIN(reading->free_bytes, total_bytes);
    GpuUse use = {.used_bytes = total_bytes - free_bytes, .busy_percent = reading->busy_percent};

    use.others_bytes = use.used_bytes - MIN(own_bytes(gpu, reading), use.used_bytes);
    use.is_full =
        free_bytes < ledger_context_bytes(total_bytes) && use.others_bytes > total_bytes / 2;
    ledger_glimpse(&gpu->ledger, free_bytes);
    return use;
}

/* `sheet` is NULL if there is none, and then what was last seen is no longer believed. */
static void take_in(RealUse *use, const GaugeSheet *sheet, const char *failure)
{
    Scheduler *scheduler = worker_pool_lock(use->admission->workers);

    use->measured = 0;
    for (unsigned i = 0; i < scheduler->gpu_count; i++) {
        scheduler->gpus[i].ledger.unseen_bytes = 0;
        if (!sheet || !sheet->gpus[i].is_known)
            continue;
        use->gpus[i] = interpret(&scheduler->gpus[i], &sheet->gpus[i]);
        use->measured |= gpu_bit(i);
    }
    worker_pool_unlock(use->admission->workers);
    g_strlcpy(use->failure, failure, sizeof use->failure);
    use->fresh_until_ns = clock_now_ns() + FRESH_NS;
}

static void serve_waiters(RealUse *use)
{
    Waiter *waiter;

    while ((waiter = list_pop(&use->waiters))) {
        g_autoptr(GError) error = NULL;

        if (waiter->request->client->closing)
            fail(&error, STATUS_DISCONNECTED, "the connection is closing");
        if (error || !waiter->handler(waiter->request, &error))
            request_finish(waiter->request, error);
        g_free(waiter);
    }
}

/* ---- The child ------------------------------------------------------------------------------ */

static void gauge_free(Gauge *gauge)
{
    if (gauge->sheet)
        munmap(gauge->sheet, sizeof *gauge->sheet);
    if (gauge->sheet_fd >= 0)
        close(gauge->sheet_fd);
    if (gauge->socket >= 0)
        close(gauge->socket);
    g_free(gauge);
}

static void on_closed(uv_handle_t *poll)
{
    Gauge *gauge = poll->data;

    if (--gauge->closing == 0)
        gauge_free(gauge);
}

/* Says how it ended, as child_reap() does. */
static char *stop_gauge(RealUse *use)
{
    Gauge *gauge = g_steal_pointer(&use->gauge);

    timer_cancel(&use->timer);
    use->state = GAUGE_IDLE;
    child_kill(&gauge->child);
    gauge->answers.data = gauge->exit.data = gauge;
    gauge->closing = 2;
    uv_close((uv_handle_t *)&gauge->answers, on_closed);
    uv_close((uv_handle_t *)&gauge->exit, on_closed);
    return child_reap(&gauge->child);
}

static void on_unused(void *data)
{
    RealUse *use = data;

    use->state = GAUGE_ENDING;
    child_kill(&use->gauge->child);
}

/* It is left to answer when it can, since a process that is stuck in the driver cannot be ended. */
static void on_late(void *data)
{
    RealUse *use = data;

    if (use->state == GAUGE_ASKED)
        use->state = GAUGE_LATE;
    take_in(use, NULL, "NVML has not answered for " G_STRINGIFY(ANSWER_LIMIT_MS) " ms");
    serve_waiters(use);
}

static void ask(RealUse *use);

static void on_answer(uv_poll_t *poll, int status G_GNUC_UNUSED, int events G_GNUC_UNUSED)
{
    RealUse *use = poll->data;
    ssize_t size_bytes = recv(use->gauge->socket, &(char){0}, 1, MSG_DONTWAIT);

    if (size_bytes < 0 && errno == EAGAIN)
        return;
    if (size_bytes != 1) {
        uv_poll_stop(poll);
        return;
    }
    use->state = GAUGE_IDLE;
    take_in(use, use->gauge->sheet, use->gauge->sheet->failure);
    timer_set(use->admission->timers, &use->timer, LINGER_MS, on_unused, use);
    serve_waiters(use);
}

static void on_gone(uv_poll_t *poll, int status G_GNUC_UNUSED, int events G_GNUC_UNUSED)
{
    RealUse *use = poll->data;
    bool was_ended = use->state == GAUGE_ENDING;
    g_autofree char *ending = stop_gauge(use);
    g_autofree char *failure =
        g_strconcat("the process that reads NVML ", ending ?: "exited", NULL);
    if (was_ended && use->waiters.length > 0) {
        ask(use);
    } else if (use->waiters.length > 0) {
        take_in(use, NULL, failure);
        serve_waiters(use);
    }
}

static bool spawn_gauge(Gauge *gauge, const char *library, GError **error)
{
    const char *arguments[] = {"gauge", library, NULL};
    int sockets[2];

    gauge->sheet_fd = shm_create("gpuqd-gauge", sizeof *gauge->sheet);
    if (gauge->sheet_fd < 0 || !(gauge->sheet = shm_map(gauge->sheet_fd, sizeof *gauge->sheet)) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
        return fail_errno(error, "cannot create the descriptors for reading NVML");
    gauge->socket = sockets[0];

    int fds[] = {sockets[1], gauge->sheet_fd};
    ChildSpec spec = {.arguments = arguments, .fds = fds, .fd_count = 2, .output_fd = -1};
    bool started = child_start(&gauge->child, &spec, error);
    close(sockets[1]);
    return started;
}

static bool start_gauge(RealUse *use, GError **error)
{
    Gauge *gauge = g_new(Gauge, 1);

    *gauge = (Gauge){.socket = -1, .sheet_fd = -1};
    if (!spawn_gauge(gauge, use->library, error)) {
        gauge_free(gauge);
        return false;
    }
    uv_poll_init(use->loop, &gauge->answers, gauge->socket);
    uv_poll_init(use->loop, &gauge->exit, gauge->child.pidfd);
    gauge->answers.data = gauge->exit.data = use;
    uv_poll_start(&gauge->answers, UV_READABLE, on_answer);
    uv_poll_start(&gauge->exit, UV_READABLE, on_gone);
    use->gauge = gauge;
    return true;
}

static void ask(RealUse *use)
{
    const DeviceList *list = use->admission->devices;
    g_autoptr(GError) error = NULL;

    if (!use->gauge && !start_gauge(use, &error)) {
        take_in(use, NULL, error->message);
        serve_waiters(use);
        return;
    }
    for (unsigned i = 0; i < list->count; i++) {
        GaugeReading *reading = &use->gauge->sheet->gpus[i];

        reading->is_known = false;
        g_strlcpy(reading->uuid, list->devices[i].uuid, sizeof reading->uuid);
    }
    /* If it is gone, on_gone() follows. */
    send(use->gauge->socket, "", 1, MSG_NOSIGNAL);
    use->state = GAUGE_ASKED;
    timer_set(use->admission->timers, &use->timer, ANSWER_LIMIT_MS, on_late, use);
}

/* ---- For requests --------------------------------------------------------------------------- */

RealUse *real_use_new(Admission *admission, uv_loop_t *loop, const char *library)
{
    RealUse *use = g_new(RealUse, 1);

    *use = (RealUse){.admission = admission, .loop = loop, .library = library};
    return use;
}

void real_use_free(RealUse *use)
{
    g_assert(use->waiters.length == 0);
    if (use->gauge)
        g_free(stop_gauge(use));
    g_free(use);
}

bool real_use_refresh(RealUse *use, Request *request, RequestHandler handler, GError **error)
{
    if (use->state == GAUGE_LATE || clock_now_ns() < use->fresh_until_ns)
        return handler(request, error);

    Waiter *waiter = g_new0(Waiter, 1);
    waiter->request = request;
    waiter->handler = handler;
    list_append(&use->waiters, &waiter->link, waiter);
    if (use->state == GAUGE_IDLE)
        ask(use);
    else if (use->state == GAUGE_ENDING && use->waiters.length == 1)
        timer_set(use->admission->timers, &use->timer, ANSWER_LIMIT_MS, on_late, use);
    return true;
}

const GpuUse *real_use_of(const RealUse *use, unsigned gpu)
{
    return use->measured & gpu_bit(gpu) ? &use->gpus[gpu] : NULL;
}

const char *real_use_failure(const RealUse *use)
{
    return use->failure;
}
