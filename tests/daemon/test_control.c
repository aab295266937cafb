/* Draining, resuming, listing and cancelling. */
#include "tests/support/fixture.h"

static void tell(const Peer *peer, const char *op)
{
    cJSON_Delete(peer_ask(peer, "{\"op\":\"%s\"}", op));
}

static void assert_hears(Conversation *talk, const char *id, const char *status)
{
    g_autoptr(cJSON) reply = conversation_hear(talk);

    g_assert_cmpstr(json_text_at(reply, "id"), ==, id);
    g_assert_cmpstr(json_text_at(reply, "status"), ==, status);
}

/* Answers come as they are ready, so one to a later request shows that the drain still waits. */
static void begin_drain(Conversation *talk)
{
    conversation_say(talk, "{\"op\":\"drain\",\"wait\":true,\"id\":\"drain\"}\n"
                           "{\"op\":\"status\",\"id\":\"later\"}");
    assert_hears(talk, "later", "ok");
}

static void test_draining_refuses_new_jobs_and_finishes_the_rest(Fixture *f)
{
    uint32_t value = 0;
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");
    g_autoptr(gpuq_job) accepted = submitted(job_increment(f->peer, &value, 1));
    g_autoptr(gpuq_job) late = job_of_kernel(f->peer, "nothing");

    daemon_await(f->daemon, "jobs.queued", 1);
    begin_drain(talk);
    g_assert_true(daemon_count(f->daemon, "draining"));
    assert_fails(gpuq_run(late), GPUQ_BUSY, "draining");

    release_gpu(nap);
    assert_hears(talk, "drain", "ok");
    g_assert_cmpint(daemon_count(f->daemon, "jobs.ended.ok"), ==, 1);
    assert_ends(accepted, GPUQ_OK, "");
    assert_fails(gpuq_run(late), GPUQ_BUSY, "draining");

    tell(f->peer, "resume");
    g_assert_false(daemon_count(f->daemon, "draining"));
    assert_ok(gpuq_run(late));
}

static void test_resuming_ends_a_waiting_drain(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    Conversation *gone = conversation_new(f->daemon->socket);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");

    begin_drain(talk);
    begin_drain(gone);
    conversation_free(gone);
    daemon_await(f->daemon, "connections", 3);
    tell(f->peer, "resume");
    assert_hears(talk, "drain", "interrupted");
    release_gpu(nap);
}

static void test_listed_jobs_can_be_cancelled_by_id(Fixture *f)
{
    g_autoptr(Peer) other = peer_new(f->daemon, NULL);
    g_autoptr(gpuq_job) running = occupy_gpu(f->daemon, f->peer, "0");
    g_autoptr(gpuq_job) queued = job_of_kernel(f->peer, "nothing");

    gpuq_job_priority(queued, -3);
    gpuq_job_pin(queued, "0");
    submitted(queued);
    daemon_await(f->daemon, "jobs.queued", 1);

    g_autoptr(cJSON) list = peer_ask(other, "{\"op\":\"list\"}");
    g_assert_cmpint(cJSON_GetArraySize(json_at(list, "jobs")), ==, 2);
    g_assert_cmpstr(json_text_at(list, "jobs.0.state"), ==, "running");
    g_assert_cmpstr(json_text_at(list, "jobs.0.kernel"), ==, "nap_alone");
    g_assert_cmpstr(json_text_at(list, "jobs.0.device"), ==, gpuq_device_uuid(other->client, 0));
    g_assert_cmpstr(json_text_at(list, "jobs.1.state"), ==, "queued");
    g_assert_cmpint(json_number_at(list, "jobs.1.priority"), ==, -3);

    for (int i = 1; i >= 0; i--) {
        gint64 id = json_number_at(list, i ? "jobs.1.job" : "jobs.0.job");
        g_autofree char *cancel =
            g_strdup_printf("{\"op\":\"cancel\",\"job\":%" G_GINT64_FORMAT "}", id);

        assert_ok(gpuq_request(other->client, cancel, NULL));
        assert_ends(i ? queued : running, GPUQ_CANCELLED, "cancelled by uid");
        g_assert_cmpint(gpuq_job_id(i ? queued : running), ==, id);
        assert_fails(gpuq_request(other->client, cancel, NULL), GPUQ_INVALID, "no unfinished job");
    }

    g_autoptr(cJSON) after = peer_ask(other, "{\"op\":\"list\"}");
    g_assert_null(json_at(after, "jobs.0"));
}

static void test_a_job_can_be_cancelled_while_it_compiles(Fixture *f)
{
    static const char PTX[] = ".version 7.0\n.target sm_75\n// STUCK\n.entry k() { ret; }\n";
    g_autoptr(gpuq_job) job = gpuq_job_new(f->peer->client);
    g_autoptr(gpuq_module) module = NULL;

    assert_ok(gpuq_module_load(f->peer->client, PTX, strlen(PTX), &module));
    gpuq_job_launch(job, module, NULL);
    submitted(job);
    daemon_await(f->daemon, "jobs.compiling", 1);

    g_autoptr(cJSON) list = peer_ask(f->peer, "{\"op\":\"list\"}");
    g_assert_cmpstr(json_text_at(list, "jobs.0.state"), ==, "compiling");
    assert_ok(gpuq_cancel(job));
    assert_ends(job, GPUQ_CANCELLED, "cancelled");
    assert_saxpy_works(f->peer->client, f->peer->kernels, 10);
}

static void test_the_status_counts_what_happened(Fixture *f)
{
    g_autoptr(gpuq_job) good = job_nap(f->peer, 20), bad = job_of_kernel(f->peer, "missing");

    assert_ok(gpuq_run(good));
    assert_ok(gpuq_run(good));
    assert_fails(gpuq_run(bad), GPUQ_INVALID, "missing");

    g_autoptr(cJSON) status = daemon_status(f->daemon);
    g_assert_cmpint(json_number_at(status, "jobs.ended.ok"), ==, 2);
    g_assert_cmpint(json_number_at(status, "jobs.ended.invalid"), ==, 1);
    g_assert_cmpint(json_number_at(status, "devices.0.jobs_ended"), ==, 3);
    g_assert_cmpint(json_number_at(status, "devices.0.busy_ms"), >=, 40);
    g_assert_cmpint(json_number_at(status, "users.0.gpu_ms"), >=, 39);
    g_assert_cmpint(json_number_at(status, "users.0.handles"), ==, 1);
    g_assert_cmpstr(json_text_at(status, "devices.0.health"), ==, "ok");
    g_assert_true(json_number_at(status, "simulated"));
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/control/draining-refuses-new-jobs-and-finishes-the-rest", SIMULATED(.gpus = 1),
                test_draining_refuses_new_jobs_and_finishes_the_rest);
    fixture_add("/control/resuming-ends-a-waiting-drain", SIMULATED(.gpus = 1),
                test_resuming_ends_a_waiting_drain);
    fixture_add("/control/listed-jobs-can-be-cancelled-by-id", SIMULATED(.gpus = 1),
                test_listed_jobs_can_be_cancelled_by_id);
    fixture_add("/control/a-job-can-be-cancelled-while-it-compiles",
                DAEMON(.gpus = 1, .faults = "hang,call=nvPTXCompilerCompile,marker=STUCK"),
                test_a_job_can_be_cancelled_while_it_compiles);
    fixture_add("/control/the-status-counts-what-happened", SIMULATED(.gpus = 1),
                test_the_status_counts_what_happened);
    return fixture_run();
}
