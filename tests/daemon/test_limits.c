/* Each limit lets in what it promises, refuses the next by name, and gives room back. */
#include "tests/daemon/raw.h"

#include "protocol/json.h"

#include <sys/socket.h>

#define DISTINCT_MODULES 10000

static void test_message_size(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    int padding = FRAME_MAX_REQUEST_BYTES - strlen("{\"op\":\"list\"}");
    g_autofree char *endless = g_strnfill(FRAME_MAX_REQUEST_BYTES + 2, ' ');

    assert_reply(conversation_ask(talk, "{\"op\":\"list\"%*s}", padding, ""), "ok", "");
    /* The refusal does not wait for the end of the line. */
    g_assert_cmpint(send(talk->fd, endless, strlen(endless), MSG_NOSIGNAL), ==, strlen(endless));
    assert_reply(conversation_hear(talk), "too_large", "1048576");
    g_assert_null(conversation_hear(talk));
}

static cJSON *ask_nested(Conversation *talk, size_t depth)
{
    g_autofree char *opening = g_strnfill(depth - 1, '['), *closing = g_strnfill(depth - 1, ']');

    return conversation_ask(talk, "{\"op\":\"list\",\"id\":%s%s}", opening, closing);
}

static void test_nesting(Fixture *f)
{
    assert_reply(ask_nested(f->daemon->monitor, JSON_MAX_DEPTH), "ok", "");
    assert_reply(ask_nested(f->daemon->monitor, JSON_MAX_DEPTH + 1), "too_large", "nested");
    assert_reply(ask_nested(f->daemon->monitor, 400000), "too_large", "nested");
}

static void test_sizes_are_refused_before_allocating(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    gint64 peak_bytes = process_memory_bytes(f->daemon->pid, "VmHWM");
    uint64_t sparse = take_number(offer_new_region(raw->talk, 512 * MIB), "region");
    RawJob job = raw_job(raw, 1);

    assert_reply(ask_for_module(raw->talk, sparse, 0, PROTOCOL_MAX_MODULE_BYTES + 1), "too_large",
                 "268435456");
    assert_reply(offer_new_region(raw->talk, (size_t)1 << 46), "too_large", "pinned_memory");
    assert_reply(conversation_ask(raw->talk, "{\"op\":\"resident\",\"size\":9007199254740991}"),
                 "too_large", "");
    job.buffer = (RecordBuffer){.size_bytes = RECORD_MAX_BUFFER_BYTES};
    assert_raw_job_ends(raw, job, GPUQ_TOO_LARGE, "device memory");
    job.buffer.size_bytes = UINT64_MAX;
    assert_raw_job_ends(raw, job, GPUQ_TOO_LARGE, "bytes in a buffer");
    g_assert_cmpint(process_memory_bytes(f->daemon->pid, "VmHWM"), <, peak_bytes + 4 * MIB);
}

static void test_record_counts(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    g_autofree RawJob *huge = g_malloc0(RECORD_MAX_BYTES + 8);
    RawJob job = raw_job(raw, 1);

    job.head.step_count = RECORD_MAX_STEPS + 1;
    assert_raw_job_ends(raw, job, GPUQ_TOO_LARGE, "steps");
    job.head.buffer_count = UINT32_MAX;
    assert_raw_job_ends(raw, job, GPUQ_TOO_LARGE, "buffers");
    job.head.module_count = RECORD_MAX_MODULES + 1;
    assert_raw_job_ends(raw, job, GPUQ_TOO_LARGE, "modules");
    *huge = raw_job(raw, 1);
    huge->head.size_bytes = RECORD_MAX_BYTES + 8;
    g_assert_nonnull(raw_submit(raw, huge, huge->head.size_bytes));
    assert_raw_ends(raw, GPUQ_TOO_LARGE, "bytes in a job's record");
}

static void test_largest_jobs_run(Fixture *f)
{
    g_autoptr(gpuq_job) wide = gpuq_job_new(f->peer->client), deep = gpuq_job_new(f->peer->client);
    uint32_t values[RECORD_MAX_BUFFERS] = {0}, total = 0;
    gpuq_buffer *counter = gpuq_buffer_out(deep, &total, sizeof total);

    for (int i = 0; i < RECORD_MAX_STEPS; i++) {
        gpuq_launch *launch = gpuq_job_launch(deep, f->peer->kernels, "increment");

        gpuq_arg_buffer(launch, 0, counter, 0);
        gpuq_arg_u32(launch, 1, 1);
    }
    assert_ok(gpuq_run(deep));
    g_assert_cmpuint(total, ==, RECORD_MAX_STEPS);
    gpuq_job_launch(deep, f->peer->kernels, "nothing");
    assert_fails(gpuq_run(deep), GPUQ_TOO_LARGE, G_STRINGIFY(RECORD_MAX_STEPS));

    for (int i = 0; i < RECORD_MAX_BUFFERS; i++) {
        gpuq_launch *launch = gpuq_job_launch(wide, f->peer->kernels, "increment");

        values[i] = i;
        gpuq_arg_buffer(launch, 0, gpuq_buffer_inout(wide, values + i, values + i, 4), 0);
        gpuq_arg_u32(launch, 1, 1);
    }
    assert_ok(gpuq_run(wide));
    for (int i = 0; i < RECORD_MAX_BUFFERS; i++)
        g_assert_cmpuint(values[i], ==, i + 1);
    gpuq_buffer_scratch(wide, 1);
    assert_fails(gpuq_run(wide), GPUQ_TOO_LARGE, G_STRINGIFY(RECORD_MAX_BUFFERS));
}

/* ---- Limits that are settings; `data` is the setting's name --------------------------------- */

static void test_connections(Fixture *f)
{
    g_autoptr(Conversation) last = conversation_new(f->daemon->socket);
    g_autoptr(Conversation) refused = conversation_new(f->daemon->socket);
    gpuq_client *client;

    assert_reply(conversation_hear(refused), "busy", f->data);
    g_assert_null(conversation_hear(refused));
    assert_fails(gpuq_connect(f->daemon->socket, &client), GPUQ_BUSY, f->data);
    assert_reply(conversation_ask(last, "{\"op\":\"list\"}"), "ok", "");
    g_clear_pointer(&last, conversation_free);
    daemon_await(f->daemon, "connections", 2);
    assert_ok(gpuq_connect(f->daemon->socket, &client));
    assert_ok(gpuq_close(client));
}

static cJSON *take_region(Raw *raw)
{
    return offer_new_region(raw->talk, 4 * MIB);
}

static cJSON *take_resident(Raw *raw)
{
    return conversation_ask(raw->talk, "{\"op\":\"resident\",\"size\":5000000}");
}

static void fill_and_free(Fixture *f, cJSON *(*take)(Raw *raw), const char *key)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    uint64_t handle = 0;
    cJSON *reply;

    for (int taken = 0; json_at(reply = take(raw), key); taken++) {
        g_assert_cmpint(taken, <, 64);
        handle = take_number(reply, key);
    }
    assert_reply(reply, "busy", f->data);
    assert_reply(ask_to_release(raw->talk, handle), "ok", "");
    assert_reply(take(raw), "ok", "");
}

static void test_regions(Fixture *f)
{
    fill_and_free(f, take_region, "region");
}

static void test_residents(Fixture *f)
{
    fill_and_free(f, take_resident, "resident");
}

static void test_queue(Fixture *f)
{
    g_autoptr(Raw) raw = raw_new(f->daemon);
    gpuq_job *nap = occupy_gpu(f->daemon, f->peer, "0");
    RawJob job = raw_job(raw, 1);

    job.buffer.source = (Transfer){0};
    for (int i = 0; i < 64; i++)
        raw_submit(raw, &job, sizeof job);
    raw_sync(raw);

    gint64 accepted = daemon_count(f->daemon, "users.*.jobs") - 1;
    g_assert_true(accepted > 8 && accepted < 32);
    for (gint64 i = accepted; i < 64; i++)
        assert_raw_ends(raw, GPUQ_BUSY, f->data);
    release_gpu(nap);
    for (gint64 i = 0; i < accepted; i++)
        assert_raw_ends(raw, GPUQ_OK, "");
    assert_raw_job_ends(raw, job, GPUQ_OK, "");
}

static void test_executors(Fixture *f)
{
    g_autoptr(GPtrArray) peers = g_ptr_array_new_with_free_func((GDestroyNotify)peer_free);
    g_autoptr(gpuq_options) options = gpuq_options_new();
    Trial trials[4];

    gpuq_options_private(options, true);
    for (size_t i = 0; i < G_N_ELEMENTS(trials); i++) {
        g_ptr_array_add(peers, peer_new(f->daemon, options));
        trial_submit(&trials[i], peers->pdata[i], MISCHIEF_NONE);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(trials); i++) {
        trial_finish(&trials[i]);
        g_assert_cmpuint(count_active(f->daemon, "shared"), <=, 2);
        g_assert_cmpuint(count_active(f->daemon, "trial"), <=, 2);
    }
}

/* ---- Modules -------------------------------------------------------------------------------- */

/* Together, their variables are several times the GPU's memory. */
static gpuq_module *numbered_module(gpuq_client *client, uint32_t number)
{
    g_autofree char *ptx = g_strdup_printf(".version 7.0\n.target sm_75\n.address_size 64\n"
                                           ".visible .global .u8 ballast[65536];\n"
                                           ".visible .entry tell(.param .u64 result) {\n"
                                           "  .reg .u64 %%p;\n"
                                           "  ld.param.u64 %%p, [result];\n"
                                           "  st.u32 [%%p], %u;\n"
                                           "  ret;\n"
                                           "}\n",
                                           number);
    gpuq_module *module;

    assert_ok(gpuq_module_load(client, ptx, strlen(ptx), &module));
    return module;
}

static void assert_tells(gpuq_client *client, gpuq_module *module, uint32_t number)
{
    g_autoptr(gpuq_job) job = gpuq_job_new(client);
    uint32_t told = 0;

    gpuq_arg_buffer(gpuq_job_launch(job, module, NULL), 0, gpuq_buffer_out(job, &told, 4), 0);
    assert_ok(gpuq_run(job));
    g_assert_cmpuint(told, ==, number);
}

static void test_distinct_modules(Fixture *f)
{
    gpuq_client *client = f->peer->client;
    g_autoptr(gpuq_module) first = numbered_module(client, 1);
    gint64 daemon_bytes = 0, executor_bytes = 0;

    assert_tells(client, first, 1);

    g_autoptr(GArray) executors = executors_in(f->daemon, "active");
    pid_t executor = g_array_index(executors, pid_t, 0);
    for (uint32_t number = 2; number <= DISTINCT_MODULES; number++) {
        g_autoptr(gpuq_module) module = numbered_module(client, number);

        assert_tells(client, module, number);
        /* By now every cache is full. */
        if (number == DISTINCT_MODULES / 5) {
            daemon_bytes = process_memory_bytes(f->daemon->pid, "RssAnon");
            executor_bytes = process_memory_bytes(executor, "RssAnon");
        }
    }
    assert_memory_is_level(f->daemon->pid, daemon_bytes, MIB);
    assert_memory_is_level(executor, executor_bytes, 4 * MIB);
    g_assert_cmpint(daemon_count(f->daemon, "modules.cached"), <=, 1024);

    gint64 misses = daemon_count(f->daemon, "modules.misses");
    assert_tells(client, first, 1);
    g_assert_cmpint(daemon_count(f->daemon, "modules.misses"), ==, misses + 1);

    g_autoptr(gpuq_job) large = job_of_kernel(f->peer, "nothing");
    gpuq_buffer_scratch(large, 160 * MIB);
    assert_ok(gpuq_run(large));
    g_assert_cmpint(daemon_count(f->daemon, "devices.*.restarts"), ==, 0);
}

static const struct {
    const char *key, *value;
    FixtureTest test;
} SETTINGS[] = {
    {"connections", "3", test_connections},   {"descriptors", "16", test_regions},
    {"pinned_memory", "128M", test_regions},  {"handles", "8", test_residents},
    {"device_memory", "32M", test_residents}, {"jobs", "16", test_queue},
    {"queued_bytes", "16K", test_queue},      {"executors", "2", test_executors},
};

static void add_settings(GStringChunk *texts, const char *section)
{
    for (size_t i = 0; i < G_N_ELEMENTS(SETTINGS); i++) {
        g_autofree char *name = g_strconcat(section, ".", SETTINGS[i].key, NULL);
        g_autofree char *flags =
            g_strdup_printf("--set quotas.spilled_memory=0 --set %s=%s", name, SETTINGS[i].value);
        g_autofree char *path = g_strconcat("/limits/", name, NULL);

        /* The machine's limit on that is its GPUs' size. */
        if (!g_str_equal(name, "limits.device_memory"))
            fixture_add_data(path,
                             DAEMON(.gpus = 1, .flags = g_string_chunk_insert(texts, flags),
                                    .simulator_only = true),
                             SETTINGS[i].test, g_string_chunk_insert(texts, name));
    }
}

int main(int argc, char **argv)
{
    const DaemonSpec *one = DAEMON(.gpus = 1, .simulator_only = true);
    g_autoptr(GStringChunk) texts = g_string_chunk_new(256);

    fixture_init(&argc, &argv);
    fixture_add("/limits/message-size", one, test_message_size);
    fixture_add("/limits/nesting", one, test_nesting);
    fixture_add("/limits/sizes", one, test_sizes_are_refused_before_allocating);
    fixture_add("/limits/record-counts", one, test_record_counts);
    fixture_add("/limits/largest-jobs", NULL, test_largest_jobs_run);
    add_settings(texts, "limits");
    add_settings(texts, "quotas");
    fixture_add("/limits/distinct-modules",
                DAEMON(.gpus = 1, .flags = "--simulate-memory 256M --set daemon.spares=0",
                       .simulator_only = true),
                test_distinct_modules);
    return fixture_run();
}
