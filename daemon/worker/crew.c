#include "daemon/worker/crew.h"

#include "daemon/error.h"
#include "daemon/list.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

/* How often a worker that never sleeps looks for executors that have exited. */
#define EXIT_POLL_NS NS_PER_MS
#define CLOGGED_RETRY_NS (100 * NS_PER_US)

typedef struct {
    _Alignas(128) atomic_bool poked;
    atomic_bool asleep;

    /* The rest is its thread's own. */
    _Alignas(128) Crew *crew;
    Gpu *gpu;
    GThread *thread;
    int doorbell;
    GPtrArray *runners;
    GPtrArray *unstarted; /* seats */
    GArray *watches;      /* of struct pollfd */
    int64_t check_at_ns, worked_ns, polled_ns;
    bool finished;
} Worker;

struct Crew {
    pthread_mutex_t lock;
    Fleet *fleet;
    char *collapse;
    RunnerOptions options;
    CrewHooks hooks;
    _Alignas(128) atomic_bool has_news;
    atomic_bool loop_asleep;
    Worker workers[PROTOCOL_MAX_DEVICES];
};

#define runner_at(worker, i) ((Runner *)(worker)->runners->pdata[i])

/* ---- The lock ------------------------------------------------------------------------------- */

Fleet *crew_lock(Crew *crew)
{
    if (crew->options.spin)
        spin_lock_mutex(&crew->lock);
    else
        pthread_mutex_lock(&crew->lock);
    return crew->fleet;
}

void crew_unlock(Crew *crew)
{
    Fleet *fleet = crew->fleet;
    GpuMask pokes = fleet->pokes;
    bool news = fleet->ended.length > 0 || crew->collapse;

    fleet->pokes = 0;
    if (atomic_load_explicit(&crew->has_news, memory_order_relaxed) != news)
        atomic_store(&crew->has_news, news);
    pthread_mutex_unlock(&crew->lock);

    for (; pokes; pokes &= pokes - 1) {
        Worker *worker = &crew->workers[__builtin_ctzll(pokes)];

        atomic_store(&worker->poked, true);
        if (atomic_load(&worker->asleep) && atomic_exchange(&worker->asleep, false))
            eventfd_write(worker->doorbell, 1);
    }
    if (news && atomic_load(&crew->loop_asleep) && atomic_exchange(&crew->loop_asleep, false))
        crew->hooks.wake_loop(crew->hooks.data);
}

bool crew_has_news(const Crew *crew)
{
    return atomic_load_explicit(&crew->has_news, memory_order_relaxed);
}

bool crew_await_news(Crew *crew)
{
    atomic_store(&crew->loop_asleep, true);
    return !atomic_load(&crew->has_news);
}

void crew_stay_awake(Crew *crew)
{
    atomic_store(&crew->loop_asleep, false);
}

const char *crew_collapse(const Crew *crew)
{
    return crew->collapse;
}

/* ---- A turn of the fleet's state machine ---------------------------------------------------- */

/* With the lock, which is given up for good: the loop thread is about to end the process. */
G_NORETURN static void collapse(Worker *worker, Seat *seat, int64_t now_ns)
{
    Crew *crew = worker->crew;

    if (!crew->collapse) {
        crew->collapse = g_strdup(seat->condemned ? seat->condemned->message : seat->death_message ?: "an executor did not stop");
        seat_gone(seat, NULL, NULL, now_ns);
    }
    crew_unlock(crew);
    for (;;)
        pause();
}

static void bury(Runner *runner, const char *ending, int64_t now_ns)
{
    g_autofree char *output = runner_take_output(runner);
    const Seat *seat = runner->seat;
    bool explained =
        seat->state == SEAT_STOPPING && (runner->killed || seat->death_message || !ending);

    if (!explained)
        g_warning("an executor of GPU %u %s%s%.2000s", runner->gpu, ending ? ending : "exited",
                  output ? " after printing: " : "", output ? output : "");
    else if (seat->death == DEATH_UNEXPLAINED || seat->death == DEATH_NO_MEMORY)
        g_warning("an executor of GPU %u gave up: %s", runner->gpu, seat->death_message);
    seat_gone(runner->seat, ending, output, now_ns);
}

static void collect_wishes(Worker *worker, int64_t now_ns)
{
    Seat *seat;

    list_for_each(seat, &worker->gpu->seats) {
        Runner *runner = seat->runner;

        if (!runner) {
            g_ptr_array_add(worker->unstarted, seat);
            continue;
        }
        g_array_append_vals(runner->outbox, seat->mail->data, seat->mail->len);
        g_array_set_size(seat->mail, 0);
        if (!seat->kill_wanted || runner->killed)
            continue;
        if (runner->executor && !(runner->over && executor_can_be_freed(runner->executor)))
            collapse(worker, seat, now_ns);
        child_kill(&runner->child);
        runner->killed = true;
    }
}

static void take_turn(Worker *worker, Runner *gone, const char *ending)
{
    Gpu *gpu = worker->gpu;

    atomic_store(&worker->poked, false);

    Fleet *fleet = crew_lock(worker->crew);
    int64_t now_ns = clock_now_ns();
    fleet->awake |= gpu_bit(gpu->index);
    gpu_advance(gpu, now_ns);
    for (guint i = 0; i < worker->runners->len; i++) {
        Runner *runner = runner_at(worker, i);

        runner->seat->clogged = runner->outbox->len > 0;
        runner_read_reports(runner, now_ns);
    }
    if (gone)
        bury(gone, ending, now_ns);
    gpu_tick(gpu, now_ns);
    collect_wishes(worker, now_ns);
    worker->check_at_ns = gpu->check_at_ns;
    worker->finished = fleet->stopping && gpu->seats.length == 0;
    crew_unlock(worker->crew);

    if (gone) {
        g_ptr_array_remove(worker->runners, gone);
        runner_free(gone);
    }
}

static void start_runners(Worker *worker)
{
    Crew *crew = worker->crew;

    for (guint i = 0; i < worker->unstarted->len; i++) {
        Seat *seat = worker->unstarted->pdata[i];
        Runner *runner = runner_new(seat, &crew->options, worker->doorbell);

        if (runner->child.pid)
            crew->hooks.executor_started(runner->child.pidfd, crew->hooks.data);
        g_ptr_array_add(worker->runners, runner);
        crew_lock(crew);
        seat->runner = runner;
        seat->slots = runner->wire ? runner->wire->slots : NULL;
        seat->pid = runner->child.pid ?: getpid();
        crew_unlock(crew);
    }
    g_ptr_array_set_size(worker->unstarted, 0);
}

/* ---- The thread ----------------------------------------------------------------------------- */

/* Sends what is waiting, and steps the executors that live in this thread. */
static bool drive(Worker *worker, int64_t now_ns)
{
    bool worked = false;

    for (guint i = 0; i < worker->runners->len; i++) {
        Runner *runner = runner_at(worker, i);

        if (runner->over || runner->killed)
            continue;
        if (runner->outbox->len > 0) {
            runner_flush(runner);
            if (runner->outbox->len > 0 || runner->seat->clogged)
                worker->check_at_ns =
                    MIN(worker->check_at_ns, now_ns + (runner->outbox->len ? CLOGGED_RETRY_NS : 0));
        }
        if (runner->executor) {
            ExecutorStep step = executor_step(runner->executor, now_ns);

            worked |= step == EXECUTOR_WORKED;
            runner->over = step == EXECUTOR_ENDED;
        }
    }
    return worked;
}

static bool has_reports(const Runner *runner)
{
    return !runner->failure && ring_is_readable(&runner->reports);
}

/* Takes a turn if there is any reason to. */
static bool attend(Worker *worker, int64_t now_ns)
{
    bool news = atomic_load_explicit(&worker->poked, memory_order_relaxed);

    for (guint i = 0; i < worker->runners->len; i++) {
        Runner *runner = runner_at(worker, i);

        news |= has_reports(runner);
        /* Its last reports come first, since one in this thread may have died beyond freeing. */
        if (runner->over && !has_reports(runner)) {
            g_autofree char *ending = runner_reap(runner);

            take_turn(worker, runner, ending);
            return true;
        }
    }
    if (news || now_ns >= worker->check_at_ns)
        take_turn(worker, NULL, NULL);
    return news;
}

static void watch(Worker *worker, int64_t timeout_ns)
{
    struct timespec timeout = clock_timespec(timeout_ns);
    guint count = worker->runners->len;

    g_array_set_size(worker->watches, count + 1);

    struct pollfd *watches = (struct pollfd *)(void *)worker->watches->data;
    for (guint i = 0; i < count; i++)
        watches[i] = (struct pollfd){.fd = runner_at(worker, i)->child.pidfd, .events = POLLIN};
    watches[count] = (struct pollfd){.fd = worker->doorbell, .events = POLLIN};
    if (ppoll(watches, count + 1, timeout_ns == NEVER_NS ? NULL : &timeout, NULL) <= 0)
        return;
    for (guint i = 0; i < count; i++)
        runner_at(worker, i)->over |= watches[i].revents != 0;
    if (watches[count].revents)
        eventfd_read(worker->doorbell, &(eventfd_t){0});
}

static void nap(Worker *worker, int64_t now_ns)
{
    int64_t until_ns = worker->check_at_ns;

    /* Workers that never spin are all alike, and whichever went last is the warmest. */
    if (worker->crew->options.spin) {
        crew_lock(worker->crew)->awake &= ~gpu_bit(worker->gpu->index);
        crew_unlock(worker->crew);
    }
    atomic_store(&worker->asleep, true);

    bool quiet = !atomic_load(&worker->poked);
    for (guint i = 0; i < worker->runners->len; i++) {
        Runner *runner = runner_at(worker, i);

        quiet = quiet && !runner->over && ring_await_message(&runner->reports);
        if (runner->executor)
            until_ns = MIN(until_ns, executor_deadline_ns(runner->executor, now_ns));
    }
    if (quiet)
        watch(worker, until_ns == NEVER_NS ? NEVER_NS : until_ns - now_ns);

    atomic_store(&worker->asleep, false);
    for (guint i = 0; i < worker->runners->len; i++) {
        if (!runner_at(worker, i)->failure)
            ring_stay_awake(&runner_at(worker, i)->reports);
    }
}

static void *work(void *data)
{
    Worker *worker = data;
    int64_t spin_ns = worker->crew->options.spin ? SPIN_NS : 0;

    prctl(PR_SET_TIMERSLACK, 1000);
    while (!worker->finished) {
        int64_t now_ns = clock_now_ns();
        bool worked = attend(worker, now_ns);

        worked |= drive(worker, now_ns);
        if (worker->unstarted->len > 0) {
            start_runners(worker);
            atomic_store(&worker->poked, true);
        }
        if (worked)
            worker->worked_ns = now_ns;
        if (!worked && now_ns - worker->worked_ns >= spin_ns && !worker->finished) {
            nap(worker, now_ns);
        } else if (now_ns - worker->polled_ns >= EXIT_POLL_NS) {
            watch(worker, 0);
            worker->polled_ns = now_ns;
        } else if (!worked) {
            spin_pause();
        }
    }
    return NULL;
}

Crew *crew_new(Fleet *fleet, const RunnerOptions *options, const CrewHooks *hooks, GError **error)
{
    Crew *crew = g_aligned_alloc0(1, sizeof *crew, _Alignof(Crew));

    pthread_mutex_init(&crew->lock, NULL);
    crew->fleet = fleet;
    crew->options = *options;
    crew->hooks = *hooks;
    for (unsigned i = 0; i < fleet->gpu_count; i++) {
        crew->workers[i].doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (crew->workers[i].doorbell < 0) {
            fail_errno(error, "cannot create an eventfd");
            while (i-- > 0)
                close(crew->workers[i].doorbell);
            g_aligned_free(crew);
            return NULL;
        }
    }
    for (unsigned i = 0; i < fleet->gpu_count; i++) {
        Worker *worker = &crew->workers[i];
        g_autofree char *name = g_strdup_printf("gpuqd-gpu%u", i);

        worker->crew = crew;
        worker->gpu = &fleet->gpus[i];
        worker->runners = g_ptr_array_new();
        worker->unstarted = g_ptr_array_new();
        worker->watches = g_array_new(false, false, sizeof(struct pollfd));
        worker->thread = g_thread_new(name, work, worker);
    }
    return crew;
}

void crew_free(Crew *crew)
{
    unsigned count = crew->fleet->gpu_count;

    fleet_stop(crew_lock(crew));
    crew_unlock(crew);
    for (unsigned i = 0; i < count; i++)
        g_thread_join(crew->workers[i].thread);
    for (Worker *worker = crew->workers; worker < crew->workers + count; worker++) {
        g_array_unref(worker->watches);
        g_ptr_array_unref(worker->unstarted);
        g_ptr_array_unref(worker->runners);
        close(worker->doorbell);
    }
    pthread_mutex_destroy(&crew->lock);
    g_aligned_free(crew);
}
