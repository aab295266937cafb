/* Control messages and small jobs, sent by hand. */
#include "tests/support/fixture.h"

#define SAXPY                                                                        \
    "\"kernel\":\"saxpy\",\"grid\":1,\"block\":[4,1],\"args\":[\"i32:4\",\"f32:2\"," \
    "\"in:f32:1,2,3,4\",\"inout:f32:10,20,30,0.5\"]"

/* The start of a request to run one of the test kernels, up to a comma. */
static char *run_prefix(void)
{
    cJSON *text = cJSON_CreateString(g_bytes_get_data(test_image("kernels.ptx"), NULL));
    char *quoted = cJSON_PrintUnformatted(text);
    char *prefix = g_strdup_printf("{\"op\":\"run\",\"ptx\":%s,", quoted);

    cJSON_free(quoted);
    cJSON_Delete(text);
    return prefix;
}

static void assert_refused(Conversation *talk, const char *request, const char *status,
                           const char *part)
{
    g_autoptr(cJSON) reply = conversation_ask(talk, "%s", request);

    assert_contains(json_text_at(reply, "message"), part);
    g_assert_cmpstr(json_text_at(reply, "status"), ==, status);
}

static void assert_saxpy_reply(const cJSON *reply)
{
    g_assert_cmpstr(json_text_at(reply, "message"), ==, "");
    g_assert_cmpstr(json_text_at(reply, "status"), ==, "ok");
    g_assert_cmpstr(json_text_at(reply, "outputs.0"), ==, "f32:12,24,36,8.5");
    g_assert_true(g_str_has_prefix(json_text_at(reply, "device"), "GPU-"));
}

static void test_a_hello_settles_the_version(Fixture *f)
{
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    g_autoptr(Conversation) ancient = conversation_new(f->daemon->socket);
    g_autoptr(cJSON) reply = conversation_ask(talk, "{\"op\":\"hello\",\"protocol\":99}");

    g_assert_cmpstr(json_text_at(reply, "status"), ==, "ok");
    g_assert_cmpint(json_number_at(reply, "protocol"), ==, 1);
    g_assert_cmpstr(json_text_at(reply, "version"), ==, gpuq_version());
    g_assert_cmpstr(json_text_at(reply, "devices.0.uuid"), ==,
                    gpuq_device_uuid(f->peer->client, 0));
    assert_refused(talk, "{\"op\":\"hello\",\"protocol\":1}", "invalid", "first message");
    assert_refused(ancient, "{\"op\":\"hello\",\"protocol\":0}", "invalid", "speaks 1");
}

static void test_a_job_runs_from_text_or_base64(Fixture *f)
{
    GBytes *fatbin = test_image("kernels.fatbin");
    g_autofree char *image =
        g_base64_encode(g_bytes_get_data(fatbin, NULL), g_bytes_get_size(fatbin));
    g_autofree char *prefix = run_prefix();
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    g_autoptr(cJSON) first = conversation_ask(talk, "%s" SAXPY ",\"id\":\"mine\"}", prefix);
    g_autoptr(cJSON) second =
        conversation_ask(talk, "{\"op\":\"run\",\"image\":\"%s\"," SAXPY "}\r", image);

    assert_saxpy_reply(first);
    assert_saxpy_reply(second);
    g_assert_cmpstr(json_text_at(first, "id"), ==, "mine");
}

static void test_values_come_back_exactly(Fixture *f)
{
    static const char *const VALUES[] = {"u64:18446744073709551615,9007199254740993",
                                         "i64:-9223372036854775808",
                                         "i8:-128,127",
                                         "bytes:00ff10",
                                         "u16:65535",
                                         "f16:-0.5,65504,inf",
                                         "bf16:1.5,-inf"};
    g_autofree char *prefix = run_prefix();
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);

    for (size_t i = 0; i < G_N_ELEMENTS(VALUES); i++) {
        g_autoptr(cJSON) reply =
            conversation_ask(talk,
                             "%s\"kernel\":\"add_bytes\",\"grid\":1,\"block\":1,"
                             "\"args\":[\"inout:%s\",\"out:u8:2\",\"u32:1\"]}",
                             prefix, VALUES[i]);

        g_assert_cmpstr(json_text_at(reply, "outputs.0"), ==, VALUES[i]);
        g_assert_cmpstr(json_text_at(reply, "outputs.1"), ==, "u8:0,0");
    }

    g_autoptr(cJSON) reply =
        conversation_ask(talk,
                         "%s\"kernel\":\"increment\",\"grid\":1,\"block\":1,"
                         "\"args\":[\"inout:f64:0.30000000000000004\",\"u32:0\"]}",
                         prefix);
    g_assert_cmpfloat(g_ascii_strtod(json_text_at(reply, "outputs.0") + 4, NULL), ==, 0.1 + 0.2);
}

static void test_numbers_are_spelt_as_for_the_cli(Fixture *f)
{
    g_autofree char *prefix = run_prefix();
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    g_autoptr(cJSON) sized =
        conversation_ask(talk,
                         "%s\"kernel\":\"add_bytes\",\"grid\":1,\"block\":2,\"shared\":\"1K\","
                         "\"args\":[\"inout:u8:+1, 0XF\",\"scratch:1.5KiB\",\"u32:0x2\"]}",
                         prefix);
    g_autoptr(cJSON) timed =
        conversation_ask(talk,
                         "%s\"kernel\":\"nap\",\"grid\":1,\"block\":1,\"timeout\":\"0.05s\","
                         "\"args\":[\"u64:8000000000\"]}",
                         prefix);

    g_assert_cmpstr(json_text_at(sized, "outputs.0"), ==, "u8:1,15");
    g_assert_cmpstr(json_text_at(timed, "status"), ==, "timeout");
}

static void test_pipelined_requests_keep_their_ids(Fixture *f)
{
    g_autofree char *prefix = run_prefix();
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);
    bool answered[40] = {false};

    for (size_t i = 0; i < G_N_ELEMENTS(answered); i++)
        conversation_say(talk,
                         "%s\"id\":%zu,\"kernel\":\"increment\",\"grid\":1,\"block\":1,"
                         "\"args\":[\"inout:u32:%zu\",\"u32:1\"]}",
                         prefix, i, 100 * i);
    for (size_t i = 0; i < G_N_ELEMENTS(answered); i++) {
        g_autoptr(cJSON) reply = conversation_hear(talk);
        size_t id = json_number_at(reply, "id");
        g_autofree char *expected = g_strdup_printf("u32:%zu", 100 * id + 1);

        g_assert_cmpuint(id, <, G_N_ELEMENTS(answered));
        g_assert_false(answered[id]);
        g_assert_cmpstr(json_text_at(reply, "outputs.0"), ==, expected);
        answered[id] = true;
    }
}

static void test_wrong_requests_are_explained(Fixture *f)
{
    static const char *const REQUESTS[][2] = {
        {"hello", "JSON"},
        {"{}", "\"op\" is missing"},
        {"{\"op\":\"stat\"}", "there is no op \"stat\"; there are: hello"},
        {"{\"op\":\"status\",\"verbose\":true}", "takes no \"verbose\""},
        {"{\"op\":\"run\",\"grid\":1,\"block\":1}", "one of \"ptx\""},
    };
    static const char *const JOBS[][2] = {
        {"\"block\":1", "\"grid\" must be a number"},
        {"\"grid\":[1,1,1,1],\"block\":1", "\"grid\" must be a number"},
        {"\"grid\":1.5,\"block\":1", "\"grid\" must be a number"},
        {"\"grid\":1,\"block\":1,\"args\":[4]", "array of strings"},
        {"\"grid\":1,\"block\":1,\"args\":[\"int:4\"]", "argument 0: expected a type"},
        {"\"grid\":1,\"block\":1,\"args\":[\"null\",\"u8:256\"]",
         "argument 1: expected an integer from 0 to 255"},
        {"\"grid\":1,\"block\":1,\"args\":[\"u32:-1\"]", "got '-1'"},
        {"\"grid\":1,\"block\":1,\"args\":[\"f32:2,5\"]", "got '2,5'"},
        {"\"grid\":1,\"block\":1,\"args\":[\"in:u8:1,,2\"]", "got ''"},
        {"\"grid\":1,\"block\":1,\"shared\":\"1X\"", "\"shared\": expected a size"},
        {"\"grid\":1,\"block\":1,\"timeout\":\"30\"", "\"timeout\": expected a time"},
        {"\"grid\":1,\"block\":1,\"timeout\":\"1s\",\"timeout_ms\":1", "one of \"timeout\""},
        {"\"grid\":1,\"block\":1,\"device\":\"99\"", "there is no GPU \"99\""},
        {"\"grid\":1,\"block\":1,\"kernel\":\"nap\"", "nap takes 1 argument"},
    };
    g_autofree char *prefix = run_prefix();
    g_autoptr(Conversation) talk = conversation_new(f->daemon->socket);

    for (size_t i = 0; i < G_N_ELEMENTS(REQUESTS); i++)
        assert_refused(talk, REQUESTS[i][0], "invalid", REQUESTS[i][1]);
    for (size_t i = 0; i < G_N_ELEMENTS(JOBS); i++) {
        g_autofree char *request = g_strconcat(prefix, JOBS[i][0], "}", NULL);

        assert_refused(talk, request, "invalid", JOBS[i][1]);
    }

    g_autofree char *large =
        g_strconcat(prefix, "\"grid\":1,\"block\":1,\"args\":[\"out:f64:8193\"]}", NULL);
    assert_refused(talk, large, "too_large", "at most 65536 bytes");

    g_autoptr(cJSON) reply = conversation_ask(talk, "%s" SAXPY "}", prefix);
    assert_saxpy_reply(reply);
}

/* socat shuts its side of the socket at the end of its input, and the answer must still come. A
 * file's last line need not end in a newline. */
static void test_socat_gets_its_answer_after_half_closing(Fixture *f)
{
    g_autofree char *socat = g_find_program_in_path("socat");
    g_autofree char *prefix = run_prefix();
    g_autofree char *path = daemon_path(f->daemon, "request.json");
    g_autofree char *command =
        g_strdup_printf("socat -t 60 'OPEN:%s!!STDOUT' 'UNIX-CONNECT:%s'", path, f->daemon->socket);

    if (!socat) {
        g_test_skip("socat is not installed");
        return;
    }
    for (int newline = 1; newline >= 0; newline--) {
        g_autofree char *request = g_strconcat(prefix, SAXPY "}", newline ? "\n" : "", NULL);
        g_autofree char *output = NULL;
        int status;

        g_assert_true(g_file_set_contents(path, request, -1, NULL));
        g_assert_true(g_spawn_command_line_sync(command, &output, NULL, &status, NULL));
        g_assert_cmpint(status, ==, 0);

        g_autoptr(cJSON) reply = cJSON_Parse(output);
        g_assert_nonnull(reply);
        assert_saxpy_reply(reply);
    }
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/json/a-hello-settles-the-version", NULL, test_a_hello_settles_the_version);
    fixture_add("/json/a-job-runs-from-text-or-base64", NULL, test_a_job_runs_from_text_or_base64);
    fixture_add("/json/values-come-back-exactly", NULL, test_values_come_back_exactly);
    fixture_add("/json/numbers-are-spelt-as-for-the-cli", NULL,
                test_numbers_are_spelt_as_for_the_cli);
    fixture_add("/json/pipelined-requests-keep-their-ids", NULL,
                test_pipelined_requests_keep_their_ids);
    fixture_add("/json/wrong-requests-are-explained", NULL, test_wrong_requests_are_explained);
    fixture_add("/json/socat-gets-its-answer-after-half-closing", NULL,
                test_socat_gets_its_answer_after_half_closing);
    return fixture_run();
}
