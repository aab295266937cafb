/* Control messages by hand, without the library, and the JSON that comes back. */
#pragma once

#include <cJSON.h>
#include <glib.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cJSON, cJSON_Delete)

typedef struct {
    int fd;
    GString *unread;
} Conversation;

Conversation *conversation_new(const char *socket_path);
void conversation_free(Conversation *conversation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Conversation, conversation_free)

/* Sends the text and a newline. */
void conversation_say(Conversation *conversation, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* The next message, or NULL once the daemon has hung up. */
cJSON *conversation_hear(Conversation *conversation);
cJSON *conversation_ask(Conversation *conversation, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* A path is keys and indices with dots between: "devices.0.health". NULL if nothing is there. */
cJSON *json_at(const cJSON *root, const char *path);
/* A "*" sums over an array, as in "devices.*.restarts". True counts as 1. */
gint64 json_number_at(const cJSON *root, const char *path);
const char *json_text_at(const cJSON *root, const char *path);

#define assert_contains(text, part)                                                   \
    do {                                                                              \
        const char *whole_ = (text), *part_ = (part);                                 \
        if (!whole_ || !strstr(whole_, part_))                                        \
            g_error(G_STRLOC ": expected \"%s\" in \"%s\"", part_, whole_ ?: "NULL"); \
    } while (0)
