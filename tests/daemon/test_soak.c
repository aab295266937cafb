/* Usage: test_daemon_soak [SECONDS [PAUSE_MS]]
 *
 * Rounds of good jobs, bad kernels, cancellations, residents, detached jobs and clients that are
 * killed, with a pause after each. No job may be lost, and the daemon must not grow. */
#include "tests/daemon/mischief.h"

#include <signal.h>
#include <unistd.h>

#define JOBS_PER_ROUND 48
#define JOBS_PER_VICTIM 8
#define WARM_UP_ROUNDS 12
#define REPORT_PERIOD_US (INT64_C(60) * G_USEC_PER_SEC)

static guint64 duration_s = 3, pause_ms;

/* The jobs that have been submitted, by how they must end. */
typedef struct {
    gint64 ok, fault, timeout, cancelled;
    unsigned rounds;
} Tally;

static void run_trials(const Peer *peer, Tally *tally)
{
    Mischief mischief = tally->rounds % MISCHIEF_COUNT;
    int bad = g_test_rand_int_range(0, JOBS_PER_ROUND);
    Trial trials[JOBS_PER_ROUND];

    for (int i = 0; i < JOBS_PER_ROUND; i++)
        trial_submit(&trials[i], peer, i == bad ? mischief : MISCHIEF_NONE);
    for (int i = 0; i < JOBS_PER_ROUND; i++)
        trial_finish(&trials[i]);
    tally->ok += JOBS_PER_ROUND - 1;
    ++*(mischief == MISCHIEF_HANG ? &tally->timeout : &tally->fault);
}

static void use_resident(const Peer *peer, Tally *tally)
{
    g_autoptr(gpuq_resident) resident = NULL;
    g_autofree char *sent = g_malloc(256 * KIB), *received = g_malloc0(256 * KIB);

    fill_randomly(sent, 256 * KIB);
    assert_ok(gpuq_resident_new(peer->client, 256 * KIB, &resident));
    assert_ok(gpuq_resident_upload(resident, 0, sent, 256 * KIB));
    assert_ok(gpuq_resident_download(resident, 0, received, 256 * KIB));
    g_assert_cmpmem(received, 256 * KIB, sent, 256 * KIB);
    tally->ok += 3; /* making one is a job too */
}

static void run_detached(const Peer *peer, Tally *tally)
{
    g_autoptr(gpuq_job) job = job_nap(peer, 1);
    gpuq_result *result;
    uint64_t id;

    assert_ok(gpuq_detach(job, NULL, NULL, &id));
    assert_ok(gpuq_detached_wait(peer->client, id, PATIENCE_MS, &result));
    g_assert_cmpint(gpuq_result_status(result), ==, GPUQ_OK);
    gpuq_result_free(result);
    assert_ok(gpuq_detached_forget(peer->client, id));
    tally->ok++;
}

static void die_with_jobs_outstanding(void *daemon)
{
    Peer *peer = peer_new(daemon, NULL);

    for (int i = 0; i < JOBS_PER_VICTIM; i++)
        submitted(job_nap(peer, LONG_NAP_MS));
    /* A request is answered only after the jobs before it have been taken. */
    cJSON_Delete(peer_ask(peer, "{\"op\":\"trace\"}"));
    kill(getpid(), SIGKILL);
}

static void run_round(Daemon *daemon, Tally *tally)
{
    g_assert_cmpint(process_wait(child_start(geteuid(), die_with_jobs_outstanding, daemon)), ==,
                    128 + SIGKILL);

    g_autoptr(Peer) peer = peer_new(daemon, NULL);
    run_trials(peer, tally);
    use_resident(peer, tally);
    run_detached(peer, tally);
    release_gpu(submitted(job_nap(peer, LONG_NAP_MS)));
    tally->cancelled += JOBS_PER_VICTIM + 1;
    tally->rounds++;
}

static gint64 count_descriptors(const Daemon *daemon)
{
    g_autofree char *list = process_descriptors(daemon->pid);

    return count_occurrences(list, "\n");
}

static void report(const Daemon *daemon, const Tally *tally)
{
    g_test_message("%u rounds, %" G_GINT64_FORMAT " jobs; the daemon has %" G_GINT64_FORMAT
                   " KiB and %" G_GINT64_FORMAT " descriptors",
                   tally->rounds, tally->ok + tally->fault + tally->timeout + tally->cancelled,
                   process_memory_bytes(daemon->pid, "RssAnon") / (gint64)KIB,
                   count_descriptors(daemon));
}

/* The store keeps these open once it has been used. */
static void allow_for_store(Daemon *daemon)
{
    g_autofree char *list = process_descriptors(daemon->pid);

    daemon->own_descriptors += (int)count_occurrences(list, "/state");
}

static void test_soak(Fixture *f)
{
    Daemon *daemon = f->daemon;
    Tally tally = {0};

    g_clear_pointer(&f->peer, peer_free);
    while (tally.rounds < WARM_UP_ROUNDS)
        run_round(daemon, &tally);
    allow_for_store(daemon);
    daemon_assert_idle(daemon);

    gint64 memory_bytes = process_memory_bytes(daemon->pid, "RssAnon");
    gint64 until_us = g_get_monotonic_time() + (gint64)duration_s * G_USEC_PER_SEC;
    for (gint64 now_us, report_at_us = 0; (now_us = g_get_monotonic_time()) < until_us;) {
        if (now_us >= report_at_us) {
            report(daemon, &tally);
            report_at_us = now_us + REPORT_PERIOD_US;
        }
        run_round(daemon, &tally);
        g_usleep(pause_ms * 1000);
    }

    daemon_assert_idle(daemon);
    report(daemon, &tally);
    g_assert_cmpint(daemon_count(daemon, "jobs.ended.ok"), ==, tally.ok);
    g_assert_cmpint(daemon_count(daemon, "jobs.ended.fault"), ==, tally.fault);
    g_assert_cmpint(daemon_count(daemon, "jobs.ended.timeout"), ==, tally.timeout);
    g_assert_cmpint(daemon_count(daemon, "jobs.ended.cancelled"), ==, tally.cancelled);
    assert_never_set_aside(daemon);
    assert_memory_is_level(daemon->pid, memory_bytes, MIB);
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    if (argc > 3 ||
        (argc > 1 && !g_ascii_string_to_unsigned(argv[1], 10, 1, G_MAXINT32, &duration_s, NULL)) ||
        (argc > 2 && !g_ascii_string_to_unsigned(argv[2], 10, 0, 60000, &pause_ms, NULL))) {
        g_printerr("Usage: %s [SECONDS [PAUSE_MS]]\n", argv[0]);
        return 2;
    }
    fixture_add("/soak/nothing-is-lost-and-nothing-grows", SIMULATED(.gpus = 2), test_soak);
    return fixture_run();
}
