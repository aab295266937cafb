#include "tests/support/fixture.h"

#include <unistd.h>

typedef struct {
    DaemonSpec spec;
    bool may_share;
    FixtureTest test;
    const void *data;
} Case;

static Daemon *shared_daemon;

void fixture_init(int *argc, char ***argv)
{
    g_test_init(argc, argv, NULL);
    test_image("kernels.ptx");
    test_image("printing.ptx");
}

bool skip_unless_possible(const DaemonSpec *spec)
{
    const char *reason = NULL;

    if (on_real_gpu() && (spec->simulator_only || spec->faults))
        reason = "it needs the simulator";
    else if (!on_real_gpu() && spec->gpu_only)
        reason = "it needs a real GPU, and GPUQ_TEST_GPU=1";
    else if (spec->other_users && geteuid() != 0)
        reason = "only root can act as other users";
    if (reason)
        g_test_skip(reason);
    return reason != NULL;
}

static Daemon *started(const DaemonSpec *spec)
{
    Daemon *daemon = daemon_new();

    daemon_start(daemon, spec);
    return daemon;
}

static bool holds_no_more_than(const char *before)
{
    g_autofree char *now = process_descriptors(getpid());

    return count_occurrences(now, "\n") <= count_occurrences(before, "\n");
}

static void run_case(const void *data)
{
    const Case *entry = data;
    bool shares = entry->may_share && on_real_gpu();

    if (skip_unless_possible(&entry->spec))
        return;
    if (shares && !shared_daemon)
        shared_daemon = started(&entry->spec);

    g_autofree char *descriptors = process_descriptors(getpid());
    Daemon *daemon = shares ? shared_daemon : started(&entry->spec);
    Fixture fixture = {daemon, peer_new(daemon, NULL), &entry->spec, entry->data};

    entry->test(&fixture);
    g_clear_pointer(&fixture.peer, peer_free);
    if (daemon->monitor)
        daemon_assert_idle(daemon);
    if (!shares)
        daemon_free(daemon);
    await_true(holds_no_more_than(descriptors));
}

void fixture_add_data(const char *path, const DaemonSpec *spec, FixtureTest test, const void *data)
{
    Case entry = {spec ? *spec : (DaemonSpec){0}, !spec, test, data};

    g_test_add_data_func_full(path, g_memdup2(&entry, sizeof entry), run_case, g_free);
}

void fixture_add(const char *path, const DaemonSpec *spec, FixtureTest test)
{
    fixture_add_data(path, spec, test, NULL);
}

int fixture_run(void)
{
    int code = g_test_run();

    g_clear_pointer(&shared_daemon, daemon_free);
    return code;
}
