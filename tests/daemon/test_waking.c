/* How a sleeping daemon and its executors are woken, and that they do fall asleep. */
#include "daemon/base/doze.h"
#include "tests/daemon/raw.h"

#include <sys/eventfd.h>

#define SPINNING SIMULATED(.gpus = 1, .flags = "--set daemon.spin=on")
#define LOOKS_AT_REST 20

/* How often a process's first thread has gone to sleep, and so has been woken. */
static gint64 count_sleeps(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", pid);
    g_autofree char *text = NULL;
    const char *label = "\nvoluntary_ctxt_switches:";

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    return g_ascii_strtoll(strstr(text, label) + strlen(label), NULL, 10);
}

static bool is_at_rest(pid_t pid, gint64 *sleeps, int *looks)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", pid);
    g_autofree char *text = NULL;
    gint64 before = *sleeps;

    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    *sleeps = count_sleeps(pid);
    *looks = *sleeps == before && strstr(text, "S (sleeping)") ? *looks + 1 : 0;
    return *looks >= LOOKS_AT_REST;
}

/* Returns its count of sleeps. */
static gint64 await_rest(pid_t pid)
{
    gint64 sleeps = 0;
    int looks = 0;

    await_true(is_at_rest(pid, &sleeps, &looks));
    return sleeps;
}

static pid_t shared_executor(Daemon *daemon)
{
    g_autoptr(cJSON) status = daemon_status(daemon);

    for (const cJSON *one = json_at(status, "devices.0.executors")->child; one; one = one->next) {
        if (g_str_equal(json_text_at(one, "kind"), "shared") &&
            g_str_equal(json_text_at(one, "state"), "active"))
            return (pid_t)json_number_at(one, "pid");
    }
    g_assert_not_reached();
}

static int ask_for_doorbell(Conversation *talk)
{
    int fds[FRAME_MAX_FDS];
    size_t count;
    char first;

    conversation_say(talk, "{\"op\":\"doorbell\"}");
    g_assert_cmpint(poll(&(struct pollfd){talk->fd, POLLIN, 0}, 1, PATIENCE_MS), ==, 1);
    g_assert_cmpint(frame_receive(talk->fd, &first, 1, fds, &count), ==, 1);
    g_string_append_c(talk->unread, first);
    assert_reply(conversation_hear(talk), "ok", "");
    g_assert_cmpuint(count, ==, 1);
    return fds[0];
}

static void run_jobs(const Peer *peer, int count)
{
    g_autoptr(gpuq_job) job = job_of_kernel(peer, "nothing");

    for (int i = 0; i < count; i++)
        assert_ok(gpuq_run(job));
}

/* Its jobs are submitted by hand, since the library's own ring could come after its job. */
static void test_a_ring_wakes_the_executor_once_for_each_job(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    int doorbell = ask_for_doorbell(raw->talk);
    RawJob job = raw_job(raw, 1);

    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 3; i++) {
            raw_submit(raw, &job, sizeof job);
            g_assert_cmpint(raw_await(raw, NULL), ==, STATUS_OK);
        }

        pid_t executor = shared_executor(f->daemon);
        gint64 sleeps = await_rest(executor);
        eventfd_write(doorbell, 1);
        await_true(count_sleeps(executor) > sleeps);

        sleeps = await_rest(executor);
        eventfd_write(doorbell, 1);
        g_assert_cmpint(await_rest(executor), ==, sleeps);
    }
    close(doorbell);
}

static void test_no_job_depends_on_the_doorbell(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    int doorbell = ask_for_doorbell(talk);
    eventfd_t count = 0;

    run_jobs(f->peer, 3);
    await_rest(shared_executor(f->daemon));
    eventfd_read(doorbell, &count);
    g_assert_cmpint(eventfd_write(doorbell, UINT64_MAX - 1), ==, 0);
    await_rest(shared_executor(f->daemon));
    run_jobs(f->peer, 3);
    close(doorbell);
}

static void test_the_library_rings_for_a_daemon_that_is_asleep(Fixture *f)
{
    /* The doorbell is made again once its last holder has gone. */
    for (int round = 0; round < 2; round++) {
        g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
        int doorbell = ask_for_doorbell(talk);
        eventfd_t count = 0;

        run_jobs(f->peer, 3);
        await_rest(f->daemon->pid);
        eventfd_read(doorbell, &count);
        run_jobs(f->peer, 1);
        g_assert_cmpint(eventfd_read(doorbell, &count), ==, 0);

        close(doorbell);
        g_clear_pointer(&talk, conversation_free);
        peer_free(f->peer);
        daemon_assert_idle(f->daemon);
        f->peer = peer_new(f->daemon, NULL);
    }
}

static void test_a_daemon_that_does_not_spin_has_no_doorbell(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    g_autoptr(cJSON) hello = conversation_ask(talk, "{\"op\":\"hello\",\"protocol\":1}");

    g_assert_true(cJSON_IsFalse(json_at(hello, "doorbell")));
    assert_reply(conversation_ask(talk, "{\"op\":\"doorbell\"}"), "invalid", "no doorbells");
}

static void test_dozing_ends_after_jobs_with_pauses(Fixture *f)
{
    g_autoptr(gpuq_job) nap = job_nap(f->peer, 4);

    for (int i = 0; i < 20; i++)
        assert_ok(gpuq_run(nap));
    await_rest(shared_executor(f->daemon));
    await_rest(f->daemon->pid);
}

static void test_a_doze_lasts_twice_the_last_short_pause(void)
{
    int64_t now_ns = NS_PER_S;
    Doze doze = {0};

    doze_note_work(&doze, now_ns);
    g_assert_false(doze_is_due(&doze, now_ns));

    doze_note_work(&doze, now_ns += 5 * NS_PER_MS);
    doze_note_work(&doze, now_ns += SPIN_NS / 2);
    g_assert_true(doze_is_due(&doze, now_ns + 9 * NS_PER_MS));
    g_assert_false(doze_is_due(&doze, now_ns + 10 * NS_PER_MS));

    doze_note_work(&doze, now_ns += DOZE_LONGEST_PAUSE_NS + 1);
    g_assert_false(doze_is_due(&doze, now_ns));
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/doorbell/wakes-the-executor-once-for-each-job", SPINNING,
                test_a_ring_wakes_the_executor_once_for_each_job);
    fixture_add("/doorbell/no-job-depends-on-it", SPINNING, test_no_job_depends_on_the_doorbell);
    fixture_add("/doorbell/the-library-rings-it", SPINNING,
                test_the_library_rings_for_a_daemon_that_is_asleep);
    fixture_add("/doorbell/none-without-spinning",
                SIMULATED(.gpus = 1, .flags = "--set daemon.spin=off"),
                test_a_daemon_that_does_not_spin_has_no_doorbell);
    fixture_add("/doze/ends", SPINNING, test_dozing_ends_after_jobs_with_pauses);
    g_test_add_func("/doze/lasts-twice-the-last-short-pause",
                    test_a_doze_lasts_twice_the_last_short_pause);
    return fixture_run();
}
