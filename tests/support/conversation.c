#include "tests/support/conversation.h"

#include "tests/support/process.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

Conversation *conversation_new(const char *socket_path)
{
    Conversation *conversation = g_new(Conversation, 1);
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    *conversation =
        (Conversation){socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), g_string_new("")};
    g_strlcpy(address.sun_path, socket_path, sizeof address.sun_path);
    g_assert_no_errno(connect(conversation->fd, (struct sockaddr *)&address, sizeof address));
    return conversation;
}

void conversation_free(Conversation *conversation)
{
    close(conversation->fd);
    g_string_free(conversation->unread, true);
    g_free(conversation);
}

G_GNUC_PRINTF(2, 0)
static void say(Conversation *conversation, const char *format, va_list arguments)
{
    g_autoptr(GString) line = g_string_new("");

    g_string_vprintf(line, format, arguments);
    g_string_append_c(line, '\n');
    g_assert_cmpint(send(conversation->fd, line->str, line->len, MSG_NOSIGNAL), ==, line->len);
}

void conversation_say(Conversation *conversation, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    say(conversation, format, arguments);
    va_end(arguments);
}

cJSON *conversation_hear(Conversation *conversation)
{
    GString *unread = conversation->unread;
    const char *end;

    while (!(end = strchr(unread->str + strspn(unread->str, "\n"), '\n'))) {
        struct pollfd readable = {.fd = conversation->fd, .events = POLLIN};
        char chunk[65536];

        g_assert_cmpint(poll(&readable, 1, PATIENCE_MS), ==, 1);

        ssize_t size_bytes = read(conversation->fd, chunk, sizeof chunk);
        if (size_bytes <= 0)
            return NULL;
        g_string_append_len(unread, chunk, size_bytes);
    }

    cJSON *message = cJSON_ParseWithLength(unread->str, end - unread->str);
    if (!message)
        g_error("the daemon said something that is not JSON: %s", unread->str);
    g_string_erase(unread, 0, end + 1 - unread->str);
    return message;
}

cJSON *conversation_ask(Conversation *conversation, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    say(conversation, format, arguments);
    va_end(arguments);

    cJSON *reply = conversation_hear(conversation);
    g_assert_nonnull(reply);
    return reply;
}

cJSON *json_at(const cJSON *root, const char *path)
{
    g_auto(GStrv) steps = g_strsplit(path, ".", -1);
    cJSON *item = (cJSON *)root;

    for (char **step = steps; item && *step; step++)
        item = cJSON_IsArray(item) ? cJSON_GetArrayItem(item, (int)g_ascii_strtoll(*step, NULL, 10))
                                   : cJSON_GetObjectItemCaseSensitive(item, *step);
    return item;
}

static const cJSON *require(const cJSON *root, const char *path, int types)
{
    const cJSON *item = json_at(root, path);

    if (!item || !(item->type & types))
        g_error("\"%s\" is missing or of the wrong type in %s", path, cJSON_PrintUnformatted(root));
    return item;
}

gint64 json_number_at(const cJSON *root, const char *path)
{
    const char *star = strstr(path, ".*.");

    if (!star) {
        const cJSON *item = require(root, path, cJSON_Number | cJSON_True | cJSON_False);

        return cJSON_IsNumber(item) ? (gint64)item->valuedouble : cJSON_IsTrue(item);
    }

    g_autofree char *array = g_strndup(path, star - path);
    gint64 sum = 0;
    for (const cJSON *item = require(root, array, cJSON_Array)->child; item; item = item->next)
        sum += json_number_at(item, star + 3);
    return sum;
}

const char *json_text_at(const cJSON *root, const char *path)
{
    return require(root, path, cJSON_String)->valuestring;
}
