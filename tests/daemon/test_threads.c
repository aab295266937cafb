/* What gpuq.h promises about threads and callbacks. These run under ThreadSanitizer too, which does
 * not understand GLib's locks, so they use none. */
#include "tests/support/fixture.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#define THREADS 4

typedef struct {
    atomic_int calls;
    gpuq_status status;
    pthread_t thread;
} Note;

static void take_note(gpuq_job *job, void *data)
{
    Note *note = data;

    note->status = gpuq_job_status(job);
    note->thread = pthread_self();
    note->calls++;
}

static void submit_and_forget(gpuq_job *job, gpuq_callback callback, void *data)
{
    assert_ok(gpuq_submit(job, callback, data));
    gpuq_job_free(job);
}

static pthread_t start_thread(void *(*function)(void *), void *data)
{
    pthread_t thread;

    g_assert_cmpint(pthread_create(&thread, NULL, function, data), ==, 0);
    return thread;
}

static Peer *peer_with(const Fixture *f, size_t max_in_flight, bool own_loop)
{
    g_autoptr(gpuq_options) options = gpuq_options_new();

    assert_ok(gpuq_options_max_in_flight(options, max_in_flight));
    assert_ok(gpuq_options_own_loop(options, own_loop));
    return peer_new(f->daemon, options);
}

static void test_callbacks_come_once_on_one_other_thread(Fixture *f)
{
    Note notes[500] = {0};

    /* The daemon refuses every tenth at once. */
    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++)
        submit_and_forget(job_of_kernel(f->peer, i % 10 ? "nothing" : "\n"), take_note, &notes[i]);
    assert_ok(gpuq_flush(f->peer->client));
    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++) {
        g_assert_cmpint(notes[i].calls, ==, 1);
        g_assert_cmpint(notes[i].status, ==, i % 10 ? GPUQ_OK : GPUQ_INVALID);
        g_assert_true(pthread_equal(notes[i].thread, notes[0].thread));
    }
    g_assert_false(pthread_equal(notes[0].thread, pthread_self()));
    g_assert_cmpint(gpuq_poll_fd(f->peer->client), ==, -1);
}

static void test_callbacks_can_run_in_the_callers_loop(Fixture *f)
{
    g_autoptr(Peer) peer = peer_with(f, 4, true);
    struct pollfd due = {.fd = gpuq_poll_fd(peer->client), .events = POLLIN};
    Note notes[50] = {0}, last = {0};

    g_assert_cmpint(poll(&due, 1, 0), ==, 0);
    /* Past the bound, with nobody dispatching. */
    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++)
        submit_and_forget(job_of_kernel(peer, "nothing"), take_note, &notes[i]);
    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++)
        g_assert_cmpint(notes[i].calls, ==, 0);

    for (size_t ran = 0; ran < G_N_ELEMENTS(notes); ran += gpuq_dispatch(peer->client))
        g_assert_cmpint(poll(&due, 1, PATIENCE_MS), ==, 1);
    g_assert_cmpint(poll(&due, 1, 0), ==, 0);
    g_assert_cmpuint(gpuq_dispatch(peer->client), ==, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++) {
        g_assert_cmpint(notes[i].calls, ==, 1);
        g_assert_true(pthread_equal(notes[i].thread, pthread_self()));
    }

    submit_and_forget(job_nap(peer, 10), take_note, &last);
    assert_ok(gpuq_close(g_steal_pointer(&peer->client)));
    g_assert_cmpint(last.calls, ==, 1);
    g_assert_true(pthread_equal(last.thread, pthread_self()));
}

typedef struct {
    const Peer *peer;
    uint32_t value;
    Note extras[100];
} Chain;

static void submit_again(gpuq_job *job, void *data)
{
    Chain *chain = data;

    g_assert_cmpint(gpuq_job_status(job), ==, GPUQ_OK);
    submit_and_forget(job_of_kernel(chain->peer, "nothing"), take_note,
                      &chain->extras[chain->value - 1]);
    if (chain->value < G_N_ELEMENTS(chain->extras))
        assert_ok(gpuq_submit(job, submit_again, chain));
    else
        gpuq_job_free(job);
}

static void test_callbacks_may_submit_past_the_bound(Fixture *f)
{
    for (int own_loop = 0; own_loop < 2; own_loop++) {
        g_autoptr(Peer) peer = peer_with(f, 1, own_loop);
        Chain chain = {.peer = peer};

        assert_ok(gpuq_submit(job_increment(peer, &chain.value, 1), submit_again, &chain));
        assert_ok(gpuq_close(peer->client));
        peer->client = NULL;
        g_assert_cmpuint(chain.value, ==, G_N_ELEMENTS(chain.extras));
        for (size_t i = 0; i < G_N_ELEMENTS(chain.extras); i++)
            g_assert_cmpint(chain.extras[i].calls, ==, 1);
    }
}

typedef struct {
    const Peer *peer;
    gpuq_resident *resident;
    bool tried;
} Attempt;

static void try_everything(gpuq_job *job, void *data)
{
    Attempt *attempt = data;
    gpuq_client *client = attempt->peer->client;
    g_autoptr(gpuq_job) other = job_of_kernel(attempt->peer, "nothing");

    assert_fails(gpuq_run(other), GPUQ_INVALID, "a callback must not");
    assert_fails(gpuq_flush(client), GPUQ_INVALID, "a callback must not");
    assert_fails(gpuq_close(client), GPUQ_INVALID, "a callback must not");
    assert_fails(gpuq_abort(client), GPUQ_INVALID, "a callback must not");
    assert_fails(gpuq_resident_upload(attempt->resident, 0, "x", 1), GPUQ_INVALID, "callback");
    assert_fails(gpuq_wait(submitted(other), -1), GPUQ_INVALID, "a callback must not");
    assert_ok(gpuq_wait(job, -1));

    /* These wait for the daemon but for no job, and would deadlock if a lock were held. */
    void *memory = gpuq_alloc(client, 5 * MIB);
    g_assert_nonnull(memory);
    gpuq_free(memory);
    gpuq_module_free(module_from_image(client, "kernels.ptx"));
    assert_ok(gpuq_request(client, "{\"op\":\"status\"}", NULL));
    attempt->tried = true;
}

static void test_blocking_in_a_callback_is_an_error(Fixture *f)
{
    for (int own_loop = 0; own_loop < 2; own_loop++) {
        g_autoptr(Peer) peer = peer_with(f, 8, own_loop);
        Attempt attempt = {.peer = peer};

        assert_ok(gpuq_resident_new(peer->client, 1, &attempt.resident));
        submit_and_forget(job_of_kernel(peer, "nothing"), try_everything, &attempt);
        assert_ok(gpuq_flush(peer->client));
        g_assert_true(attempt.tried);
        gpuq_resident_free(attempt.resident);
    }
}

typedef struct {
    gpuq_job *job;
    gpuq_status status;
    atomic_bool returned;
} Submission;

static void *submit_blocking(void *data)
{
    Submission *submission = data;

    submission->status = gpuq_submit(submission->job, NULL, NULL);
    submission->returned = true;
    return NULL;
}

static void test_submit_blocks_at_the_bound_and_cancel_gets_through(Fixture *f)
{
    g_autoptr(Peer) peer = peer_with(f, 2, false);
    gpuq_job *running = occupy_gpu(f->daemon, peer, "0");
    g_autoptr(gpuq_job) queued = job_of_kernel(peer, "nothing");
    g_autoptr(gpuq_job) third = job_of_kernel(peer, "nothing");
    Submission submission = {.job = third};
    Note never = {0};

    gpuq_job_pin(queued, "0");
    submitted(queued);
    assert_fails(gpuq_try_submit(third, take_note, &never), GPUQ_WOULD_BLOCK, "2 jobs");

    pthread_t thread = start_thread(submit_blocking, &submission);
    g_assert_cmpint(gpuq_wait(queued, 50), ==, GPUQ_PENDING);
    g_assert_false(submission.returned);

    assert_ok(gpuq_cancel(queued));
    assert_ends(queued, GPUQ_CANCELLED, "cancelled");
    pthread_join(thread, NULL);
    g_assert_cmpint(submission.status, ==, GPUQ_OK);
    release_gpu(running);
    assert_ends(third, GPUQ_OK, "");
    g_assert_cmpint(never.calls, ==, 0);
}

static void linger_and_take_note(gpuq_job *job, void *data)
{
    g_usleep(20 * G_TIME_SPAN_MILLISECOND);
    take_note(job, data);
}

static void test_waiting_and_closing_outlast_callbacks(Fixture *f)
{
    g_autoptr(gpuq_job) job = job_of_kernel(f->peer, "nothing");
    Note notes[4] = {0};

    assert_ok(gpuq_submit(job, linger_and_take_note, &notes[0]));
    assert_ok(gpuq_wait(job, -1));
    g_assert_cmpint(notes[0].calls, ==, 1);

    for (size_t i = 1; i < G_N_ELEMENTS(notes); i++)
        submit_and_forget(job_nap(f->peer, 10), linger_and_take_note, &notes[i]);
    assert_ok(gpuq_close(g_steal_pointer(&f->peer->client)));
    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++) {
        g_assert_cmpint(notes[i].calls, ==, 1);
        g_assert_cmpint(notes[i].status, ==, GPUQ_OK);
    }
}

/* A gate holds the library's thread in a callback, so that later jobs arrive together. */
typedef struct {
    atomic_bool entered, open;
} Gate;

static void wait_at_gate(gpuq_job *job G_GNUC_UNUSED, void *data)
{
    Gate *gate = data;

    gate->entered = true;
    await_true(gate->open);
}

static void test_jobs_that_arrive_together_end_one_by_one(Fixture *f)
{
    g_autoptr(gpuq_job) first = job_of_kernel(f->peer, "nothing");
    g_autoptr(gpuq_job) second = job_of_kernel(f->peer, "nothing");
    g_autoptr(gpuq_job) third = job_of_kernel(f->peer, "nothing");
    g_autoptr(gpuq_job) follower = job_of_kernel(f->peer, "nothing");
    gpuq_job *jobs[] = {first, second, third};
    Gate ahead = {0}, gates[3] = {{.open = true}, {0}, {.open = true}};

    submit_and_forget(job_of_kernel(f->peer, "nothing"), wait_at_gate, &ahead);
    await_true(ahead.entered);
    for (size_t i = 0; i < G_N_ELEMENTS(jobs); i++) {
        assert_ok(gpuq_submit(jobs[i], wait_at_gate, &gates[i]));
        await_true(daemon_count(f->daemon, "jobs.ended.ok") == (gint64)i + 2);
    }
    ahead.open = true;

    assert_ok(gpuq_wait(first, -1));
    await_true(gates[1].entered);
    g_assert_cmpint(gpuq_wait(second, 1), ==, GPUQ_PENDING);
    g_assert_cmpint(gpuq_job_status(third), ==, GPUQ_PENDING);
    assert_fails(gpuq_submit(third, NULL, NULL), GPUQ_INVALID, "outstanding");

    gpuq_event *event = gpuq_job_event(third);
    assert_ok(gpuq_job_after(follower, event));
    gpuq_event_free(event);
    assert_ok(gpuq_submit(follower, NULL, NULL));
    gates[1].open = true;
    assert_ends(follower, GPUQ_OK, "");
    assert_ok(gpuq_wait(third, -1));
    g_assert_true(gates[2].entered);
}

static void test_abort_cancels_first(Fixture *f)
{
    g_autoptr(Peer) peer = peer_with(f, 11, false);
    g_autoptr(gpuq_job) running = occupy_gpu(f->daemon, peer, "0");
    g_autoptr(gpuq_job) blocked = job_of_kernel(peer, "nothing");
    Submission submission = {.job = blocked};
    Note notes[10] = {0};

    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++)
        submit_and_forget(job_nap(peer, LONG_NAP_MS), take_note, &notes[i]);

    pthread_t thread = start_thread(submit_blocking, &submission);
    g_assert_cmpint(gpuq_wait(running, 20), ==, GPUQ_PENDING);
    assert_ok(gpuq_abort(g_steal_pointer(&peer->client)));
    pthread_join(thread, NULL);

    g_assert_cmpint(submission.status, !=, GPUQ_OK);
    g_assert_cmpint(gpuq_job_status(running), ==, GPUQ_CANCELLED);
    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++) {
        g_assert_cmpint(notes[i].calls, ==, 1);
        g_assert_cmpint(notes[i].status, ==, GPUQ_CANCELLED);
    }
}

/* Every kind of call, on a connection that other threads are using too. */
static void *use_everything(void *data)
{
    const Peer *peer = data;

    for (uint32_t round = 0; round < 60; round++) {
        uint32_t *shared = gpuq_alloc(peer->client, 64 << round % 12), ordinary = round;
        gpuq_job *first = job_increment(peer, shared, 1);
        gpuq_job *second = job_increment(peer, &ordinary, 1);
        gpuq_resident *resident;

        *shared = round;
        submitted(first);
        assert_ok(gpuq_run(second));
        assert_ok(gpuq_request(peer->client, "{\"op\":\"list\"}", NULL));
        assert_ok(gpuq_resident_new(peer->client, sizeof ordinary, &resident));
        assert_ok(gpuq_resident_upload(resident, 0, &ordinary, sizeof ordinary));
        assert_ends(first, GPUQ_OK, "");
        g_assert_cmpuint(*shared, ==, round + 1);
        *shared = 0;
        assert_ok(gpuq_resident_download(resident, 0, shared, sizeof *shared));
        g_assert_cmpuint(*shared, ==, round + 1);

        gpuq_resident_free(resident);
        gpuq_job_free(first);
        gpuq_job_free(second);
        gpuq_free(shared);
    }
    return NULL;
}

static void test_threads_share_a_connection(Fixture *f)
{
    for (int own_loop = 0; own_loop < 2; own_loop++) {
        g_autoptr(Peer) peer = peer_with(f, 3, own_loop);
        pthread_t threads[THREADS];

        for (int i = 0; i < THREADS; i++)
            threads[i] = start_thread(use_everything, peer);
        for (int i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
    }
}

static void test_a_chain_may_be_longer_than_the_bound(Fixture *f)
{
    for (int own_loop = 0; own_loop < 2; own_loop++) {
        g_autoptr(Peer) peer = peer_with(f, 3, own_loop);
        gpuq_event *previous = NULL;
        uint32_t value = 0;

        for (int i = 0; i < 20; i++) {
            g_autoptr(gpuq_job) job = job_increment(peer, &value, 1);

            if (previous)
                assert_ok(gpuq_job_after(job, previous));
            gpuq_event_free(previous);
            assert_ok(gpuq_submit(job, NULL, NULL));
            previous = gpuq_job_event(job);
        }
        gpuq_event_free(previous);
        assert_ok(gpuq_flush(peer->client));
        g_assert_cmpuint(value, ==, 20);
    }
}

static void *free_job(void *job)
{
    gpuq_job_free(job);
    return NULL;
}

static void *free_module(void *module)
{
    gpuq_module_free(module);
    return NULL;
}

static void *free_memory(void *memory)
{
    gpuq_free(memory);
    return NULL;
}

static void *close_client(void *client)
{
    assert_ok(gpuq_close(client));
    return NULL;
}

static void test_any_thread_frees_any_handle_in_any_order(Fixture *f)
{
    for (int round = 0; round < 30; round++) {
        g_autofree Peer *peer = peer_new(f->daemon, NULL);
        uint32_t *value = gpuq_alloc(peer->client, sizeof *value);
        gpuq_job *job = job_increment(peer, value, 1);
        Note note = {0};

        assert_ok(gpuq_submit(job, take_note, &note));

        pthread_t threads[] = {start_thread(close_client, peer->client),
                               start_thread(free_job, job), start_thread(free_memory, value),
                               start_thread(free_module, peer->kernels)};
        for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
            pthread_join(threads[i], NULL);
        g_assert_cmpint(note.calls, ==, 1);
        g_assert_cmpint(note.status, ==, GPUQ_OK);
    }
}

static void test_a_cancel_that_races_the_result_ends_the_job_once(Fixture *f)
{
    uint32_t value = 0, succeeded = 0;
    g_autoptr(gpuq_job) job = job_increment(f->peer, &value, 1);
    Note note = {0};

    for (int round = 1; round <= 200; round++) {
        assert_ok(gpuq_submit(job, take_note, &note));
        g_usleep(round % 20 * 20);
        assert_ok(gpuq_cancel(job));

        gpuq_status status = gpuq_wait(job, PATIENCE_MS);
        g_assert_true(status == GPUQ_OK || status == GPUQ_CANCELLED);
        succeeded += status == GPUQ_OK;
        g_assert_cmpuint(value, ==, succeeded);
        g_assert_cmpint(note.calls, ==, round);
        /* A cancel that came late must not strike the job's next run. */
        assert_ok(gpuq_run(job));
        succeeded++;
    }
}

static void *fail_differently(void *unused G_GNUC_UNUSED)
{
    assert_fails(gpuq_flush(NULL), GPUQ_INVALID, "the client is NULL");
    return NULL;
}

static void test_each_thread_has_its_own_last_error(void)
{
    gpuq_run(NULL);
    pthread_join(start_thread(fail_differently, NULL), NULL);
    assert_contains(gpuq_last_error(), "the job is NULL");
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/callbacks/come-once-on-one-other-thread", NULL,
                test_callbacks_come_once_on_one_other_thread);
    fixture_add("/callbacks/can-run-in-the-callers-loop", NULL,
                test_callbacks_can_run_in_the_callers_loop);
    fixture_add("/callbacks/may-submit-past-the-bound", NULL,
                test_callbacks_may_submit_past_the_bound);
    fixture_add("/callbacks/blocking-in-one-is-an-error", NULL,
                test_blocking_in_a_callback_is_an_error);
    fixture_add("/callbacks/waiting-and-closing-outlast-them", NULL,
                test_waiting_and_closing_outlast_callbacks);
    fixture_add("/callbacks/of-jobs-that-arrive-together-come-one-by-one", SIMULATED(.gpus = 1),
                test_jobs_that_arrive_together_end_one_by_one);
    fixture_add("/threads/submit-blocks-at-the-bound-and-cancel-gets-through", NULL,
                test_submit_blocks_at_the_bound_and_cancel_gets_through);
    fixture_add("/threads/abort-cancels-first", NULL, test_abort_cancels_first);
    fixture_add("/threads/share-a-connection", NULL, test_threads_share_a_connection);
    fixture_add("/threads/a-chain-may-be-longer-than-the-bound", NULL,
                test_a_chain_may_be_longer_than_the_bound);
    fixture_add("/threads/free-any-handle-in-any-order", NULL,
                test_any_thread_frees_any_handle_in_any_order);
    fixture_add("/threads/a-cancel-that-races-the-result-ends-the-job-once",
                DAEMON(.gpus = 1, .simulator_only = true),
                test_a_cancel_that_races_the_result_ends_the_job_once);
    g_test_add_func("/threads/each-has-its-own-last-error",
                    test_each_thread_has_its_own_last_error);
    return fixture_run();
}
