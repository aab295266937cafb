/* Lines and descriptors on a socket, and the JSON in those lines. */
#include "protocol/frame.h"
#include "protocol/json.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <sys/socket.h>
#include <unistd.h>

#define LIMIT_BYTES 5000

typedef struct {
    int sender, receiver;
    FrameReader reader;
    GString *lines; /* each followed by '|' */
} Fixture;

static void set_up(Fixture *f, gconstpointer unused G_GNUC_UNUSED)
{
    int sockets[2];

    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
    *f = (Fixture){.sender = sockets[0], .receiver = sockets[1], .lines = g_string_new("")};
    frame_reader_init(&f->reader, LIMIT_BYTES);
}

static void tear_down(Fixture *f, gconstpointer unused G_GNUC_UNUSED)
{
    while (f->reader.fd_count > 0)
        g_assert_no_errno(close(frame_take_fd(&f->reader)));
    frame_reader_clear(&f->reader);
    g_string_free(f->lines, true);
    close(f->sender);
    close(f->receiver);
}

/* Sends, and then reads for as long as there is anything to read. */
static FrameRead pass(Fixture *f, const char *text, size_t size_bytes, size_t fd_count)
{
    int fds[FRAME_MAX_FDS] = {f->sender, f->sender, f->sender, f->sender};
    const char *line;
    FrameRead read;

    g_assert_cmpint(frame_send(f->sender, text, size_bytes, fds, fd_count), ==, size_bytes);
    while ((read = frame_read(&f->reader, f->receiver)) == FRAME_DATA) {
        while (frame_next(&f->reader, &line, &size_bytes))
            g_string_append_c(g_string_append_len(f->lines, line, (gssize)size_bytes), '|');
    }
    return read;
}

static void test_lines_survive_any_split(Fixture *f, gconstpointer unused G_GNUC_UNUSED)
{
    static const char TEXT[] = "\none\r\n\r\n\ntwo\rhalves\n \n";

    for (size_t cut = 1; cut < strlen(TEXT); cut++) {
        g_string_truncate(f->lines, 0);
        g_assert_cmpint(pass(f, TEXT, cut, 0), ==, FRAME_AGAIN);
        g_assert_cmpint(frame_is_partial(&f->reader), ==, TEXT[cut - 1] != '\n');
        g_assert_cmpint(pass(f, TEXT + cut, strlen(TEXT) - cut, 0), ==, FRAME_AGAIN);
        g_assert_cmpstr(f->lines->str, ==, "one|two\rhalves| |");
    }
}

static void test_limit_is_exact(Fixture *f, gconstpointer unused G_GNUC_UNUSED)
{
    g_autofree char *text = g_strnfill(LIMIT_BYTES + 1, 'x');

    g_assert_cmpint(pass(f, text, LIMIT_BYTES, 0), ==, FRAME_AGAIN);
    g_assert_cmpint(pass(f, "\n", 1, 0), ==, FRAME_AGAIN);
    g_assert_cmpuint(f->lines->len, ==, LIMIT_BYTES + 1);
    g_assert_cmpuint(f->reader.capacity, <, LIMIT_BYTES);
    g_assert_cmpint(pass(f, text, LIMIT_BYTES + 1, 0), ==, FRAME_TOO_LONG);
}

static void test_descriptors_are_bounded(Fixture *f, gconstpointer unused G_GNUC_UNUSED)
{
    g_assert_cmpint(frame_take_fd(&f->reader), ==, -1);
    g_assert_cmpint(pass(f, "a", 1, FRAME_MAX_FDS), ==, FRAME_AGAIN);
    g_assert_cmpint(fcntl(f->reader.fds[0], F_GETFD), ==, FD_CLOEXEC);
    g_assert_cmpint(pass(f, "b", 1, FRAME_MAX_FDS), ==, FRAME_TOO_MANY_FDS);
    g_assert_cmpuint(f->reader.fd_count, ==, 2 * FRAME_MAX_FDS);
}

static void test_hanging_up_raises_no_signal(Fixture *f, gconstpointer unused G_GNUC_UNUSED)
{
    g_assert_no_errno(shutdown(f->sender, SHUT_RDWR));
    g_assert_cmpint(frame_read(&f->reader, f->receiver), ==, FRAME_END);
    g_assert_cmpint(frame_send(f->receiver, "x", 1, NULL, 0), ==, -1);
    g_assert_cmpint(errno, ==, EPIPE);
}

static Status verdict_on(const char *text, size_t size_bytes)
{
    /* With no NUL after it, so that a sanitizer sees a read past the end. */
    g_autofree char *copy = g_memdup2(text, size_bytes);
    Refusal refusal = {STATUS_OK, ""};
    cJSON *root = json_parse(copy ?: "", size_bytes, &refusal);

    g_assert_cmpint(root == NULL, ==, *refusal.message != '\0');
    cJSON_Delete(root);
    return refusal.status;
}

static void test_json_is_strict(void)
{
    static const char *const REFUSED[] = {"",
                                          "[]",
                                          "1",
                                          "{",
                                          "{}x",
                                          "{}{}",
                                          "{\"a\":1,}",
                                          "{\"a\":1,\"a\":1}",
                                          "{\"a\":1,\"\\u0061\":2}",
                                          "{\"x\":[{\"a\":1,\"a\":2}]}",
                                          "{\"a\":\"b\\u0000c\"}",
                                          "{\"a\":\"\\\\\\u0000\"}",
                                          "{\"a\":\"b\\u00zzc\"}",
                                          "{\"a\":\"\\ud800\"}",
                                          "{\"a\":\"\xff\"}",
                                          "{\"a\":\"\xc0\x80\"}",
                                          "{\"a\":\"\xed\xa0\x80\"}",
                                          "{\"a\":\"\xf4\x90\x80\x80\"}",
                                          "{\"a\":NaN}",
                                          "{\"a\":\"\\"};
    static const char *const ACCEPTED[] = {"{}",
                                           " {} \t\r",
                                           "{\"a\":1,\"A\":2}",
                                           "{\"a\":\"\\\\u0000\"}",
                                           "{\"a\":\"\\\"[[[[[[[[[[[[[[[[[[[[\"}",
                                           "{\"\xf0\x9f\x98\x80\":\"\\ud83d\\ude00\"}"};

    for (size_t i = 0; i < G_N_ELEMENTS(REFUSED); i++) {
        if (verdict_on(REFUSED[i], strlen(REFUSED[i])) != STATUS_INVALID)
            g_test_fail_printf("%s was not refused", REFUSED[i]);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(ACCEPTED); i++) {
        if (verdict_on(ACCEPTED[i], strlen(ACCEPTED[i])) != STATUS_OK)
            g_test_fail_printf("%s was refused", ACCEPTED[i]);
    }
    g_assert_cmpint(verdict_on("{}\0", 3), ==, STATUS_INVALID);
    g_assert_cmpint(verdict_on("{\"a\0b\":1}", 9), ==, STATUS_INVALID);
}

static void test_json_keys_are_limited(void)
{
    g_autoptr(GString) text = g_string_new("{");

    for (int keys = 1; keys <= JSON_MAX_KEYS + 1; keys++) {
        g_string_append_printf(text, "\"%d\":0}", keys);
        g_assert_cmpint(verdict_on(text->str, text->len), ==,
                        keys <= JSON_MAX_KEYS ? STATUS_OK : STATUS_TOO_LARGE);
        text->str[text->len - 1] = ',';
    }
}

static void test_json_integers_are_exact(void)
{
    static const char TEXT[] = "{\"most\":9007199254740991,\"bad\":[9007199254740992,-1,0.5,1e999,"
                               "\"1\",true,null]}";
    cJSON *root = json_parse(TEXT, strlen(TEXT), &(Refusal){0}), *written = cJSON_CreateObject();

    g_assert_cmpuint(json_uint(root, "most", 0), ==, JSON_MAX_INTEGER);
    g_assert_cmpuint(json_uint(root, "MOST", 7), ==, 7);
    for (const cJSON *item = json_get(root, "bad")->child; item; item = item->next)
        g_assert_false(json_to_uint(item, &(uint64_t){0}));

    json_add_uint(written, "n", JSON_MAX_INTEGER);
    g_autofree char *printed = cJSON_PrintUnformatted(written);
    g_assert_cmpstr(printed, ==, "{\"n\":9007199254740991}");
    cJSON_Delete(written);
    cJSON_Delete(root);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/frame/splits", Fixture, NULL, set_up, test_lines_survive_any_split, tear_down);
    g_test_add("/frame/limit", Fixture, NULL, set_up, test_limit_is_exact, tear_down);
    g_test_add("/frame/descriptors", Fixture, NULL, set_up, test_descriptors_are_bounded,
               tear_down);
    g_test_add("/frame/hang-up", Fixture, NULL, set_up, test_hanging_up_raises_no_signal,
               tear_down);
    g_test_add_func("/json/strict", test_json_is_strict);
    g_test_add_func("/json/keys", test_json_keys_are_limited);
    g_test_add_func("/json/integers", test_json_integers_are_exact);
    return g_test_run();
}
