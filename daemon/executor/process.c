/* The loop around an executor that has a process to itself. */
#include "daemon/executor/executor.h"

#include "daemon/base/child.h"
#include "daemon/base/doze.h"
#include "daemon/confine/confine.h"
#include "daemon/device/driver.h"
#include "daemon/executor/locate/locate.h"
#include "protocol/shm.h"
#include "protocol/spin.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static void run(Executor *executor, bool spins)
{
    int64_t spin_until_ns = 0;
    Doze doze = {0};

    for (;;) {
        int64_t now_ns = clock_now_ns();
        ExecutorStep step = executor_step(executor, now_ns);

        if (step == EXECUTOR_ENDED)
            return;
        if (step == EXECUTOR_WORKED) {
            doze_note_work(&doze, now_ns);
            spin_until_ns = clock_now_ns() + SPIN_NS;
        } else if (spins && (now_ns < spin_until_ns || executor_expects_an_end(executor, now_ns))) {
            spin_pause();
        } else {
            int64_t until_ns = executor_deadline_ns(executor, now_ns);

            if (spins && doze_is_due(&doze, now_ns))
                until_ns = MIN(until_ns, now_ns + DOZE_NAP_NS);
            if (executor_sleep(executor, until_ns, now_ns))
                spin_until_ns = clock_now_ns() + SPIN_NS;
        }
    }
}

static ExecutorKind kind_named(const char *name)
{
    ExecutorKind kind = EXECUTOR_KIND_COUNT - 1;

    while (kind > 0 && !g_str_equal(executor_kind_name(kind), name))
        kind--;
    return kind;
}

static bool open_driver(Needs *needs, GError **error)
{
    needs->dump_directory = locate_directory();
    if (!confine_begin(needs, error))
        return false;
    child_watch_lifeline();
    return driver_open(needs->driver, error);
}

int executor_child_main(char **arguments)
{
    g_autoptr(GError) error = NULL;
    WireEnd end = {.wire = shm_map(CHILD_FIRST_FD, sizeof(Wire)),
                   .socket = CHILD_FIRST_FD + 1,
                   .own_doorbell = CHILD_FIRST_FD + 2,
                   .worker_doorbell = CHILD_FIRST_FD + 3};
    ExecutorKind kind = kind_named(arguments[4]);
    Needs needs = {.driver = arguments[0], .uses_gpu = true, .dumps_core = kind == EXECUTOR_LOCATE};

    if (!end.wire || (kind == EXECUTOR_LOCATE && !locate_begin(end.wire, &error)) ||
        !open_driver(&needs, &error)) {
        locate_remove_pipe();
        g_printerr("%s\n", error ? error->message : "cannot map the executor's rings");
        return 1;
    }
    prctl(PR_SET_TIMERSLACK, 1000);

    Executor *executor =
        executor_new(&end, kind, arguments[1], g_str_equal(arguments[2], "simulated"));
    if (!confine_finish(&needs, &error)) {
        g_printerr("%s\n", error->message);
        _exit(1);
    }
    run(executor, g_str_equal(arguments[3], "spin"));
    /* The driver's exit handlers could wait for a kernel that is still running. */
    if (!executor_can_be_freed(executor))
        _exit(1);
    executor_free(executor);
    munmap(end.wire, sizeof(Wire));
    return 0;
}
