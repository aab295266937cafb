/* Bytes arrive on a socket in pieces. The same lines come out however they are cut, and each is
 * refused with a message or is JSON whose strings are whole. */
#include "protocol/frame.h"
#include "protocol/json.h"
#include "protocol/text.h"

#include <glib.h>
#include <sys/socket.h>
#include <unistd.h>

#define LIMIT_BYTES 3000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_tree(const cJSON *parent, int depth)
{
    g_assert_true(!parent->child || depth <= JSON_MAX_DEPTH);
    for (const cJSON *item = parent->child; item; item = item->next) {
        if (cJSON_IsObject(parent))
            g_assert_true(json_get(parent, item->string) == item);
        if (cJSON_IsString(item))
            g_assert_true(g_utf8_validate(item->valuestring, -1, NULL));
        json_to_uint(item, &(uint64_t){0});
        check_tree(item, depth + 1);
    }
}

static void check_json(const char *line, size_t size_bytes)
{
    g_autofree char *copy = g_memdup2(line, size_bytes);
    Refusal refusal = {0};
    cJSON *root = json_parse(copy, size_bytes, &refusal);

    g_assert_cmpint(text_is_utf8(copy, size_bytes), ==,
                    g_utf8_validate_len(copy, size_bytes, NULL));
    g_assert_true(root || (refusal.status != STATUS_OK && *refusal.message));
    if (root)
        check_tree(root, 1);
    cJSON_Delete(root);
}

static GString *read_lines(const uint8_t *data, size_t size, size_t piece_bytes, bool parse)
{
    GString *lines = g_string_new("");
    FrameRead read = FRAME_AGAIN;
    FrameReader reader;
    const char *line;
    size_t size_bytes;
    int sockets[2];

    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets));
    frame_reader_init(&reader, LIMIT_BYTES);
    for (size_t sent = 0; sent < size && read == FRAME_AGAIN; sent += piece_bytes) {
        frame_send(sockets[0], data + sent, MIN(piece_bytes, size - sent), NULL, 0);
        while ((read = frame_read(&reader, sockets[1])) == FRAME_DATA) {
            while (frame_next(&reader, &line, &size_bytes)) {
                g_assert_true(size_bytes > 0 && size_bytes <= LIMIT_BYTES);
                g_string_append_c(g_string_append_len(lines, line, (gssize)size_bytes), '\n');
                if (parse)
                    check_json(line, size_bytes);
            }
        }
    }
    frame_reader_clear(&reader);
    close(sockets[0]);
    close(sockets[1]);
    return lines;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GString) whole = read_lines(data, size, 16384, true);
    g_autoptr(GString) cut = read_lines(data, size, 1 + size / 7, false);

    g_assert_true(g_string_equal(whole, cut));
    return 0;
}
