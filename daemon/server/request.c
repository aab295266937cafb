#include "daemon/server/request.h"

#include "daemon/error.h"

cJSON *reply_new(Status status, const char *message)
{
    cJSON *reply = cJSON_CreateObject();

    cJSON_AddStringToObject(reply, "status", status_name(status));
    if (message)
        cJSON_AddStringToObject(reply, "message", message);
    return reply;
}

void request_reply_with_fds(Request *request, cJSON *reply, const int *fds, size_t fd_count)
{
    Connection *connection = request->connection;
    const cJSON *id = json_get(request->message, "id");
    uint64_t number;

    if (json_to_uint(id, &number))
        json_add_uint(reply, "id", number);
    else if (id)
        cJSON_AddItemToObject(reply, "id", cJSON_Duplicate(id, true));

    connection->requests--;
    if (cJSON_IsFalse(json_get(request->message, "reply")))
        cJSON_Delete(g_steal_pointer(&reply));
    connection_send(connection, reply, fds, fd_count);
    cJSON_Delete(request->message);
    g_free(request);
}

void request_reply(Request *request, cJSON *reply)
{
    request_reply_with_fds(request, reply, NULL, 0);
}

bool request_require(const Request *request, const char *key, GError **error)
{
    return json_get(request->message, key) || fail(error, STATUS_INVALID, "\"%s\" is missing", key);
}

bool request_uint(const Request *request, const char *key, uint64_t *value, GError **error)
{
    const cJSON *item = json_get(request->message, key);

    return !item || json_to_uint(item, value) ||
           fail(error, STATUS_INVALID, "\"%s\" must be a whole number from 0 to 2^53 - 1", key);
}

bool request_bool(const Request *request, const char *key, bool *value, GError **error)
{
    const cJSON *item = json_get(request->message, key);

    if (cJSON_IsBool(item))
        *value = cJSON_IsTrue(item);
    return !item || cJSON_IsBool(item) ||
           fail(error, STATUS_INVALID, "\"%s\" must be true or false", key);
}

bool request_string(const Request *request, const char *key, const char **value, GError **error)
{
    const cJSON *item = json_get(request->message, key);

    if (item && cJSON_IsString(item))
        *value = item->valuestring;
    return !item || cJSON_IsString(item) ||
           fail(error, STATUS_INVALID, "\"%s\" must be a string", key);
}

static bool check_keys(const Request *request, const Operation *operation, GError **error)
{
    for (const cJSON *item = request->message->child; item; item = item->next) {
        g_autofree char *word = g_strdup_printf(" %.64s ", item->string);

        if (strchr(item->string, ' ') ||
            (!strstr(" op id reply ", word) && !strstr(operation->keys, word)))
            return fail(error, STATUS_INVALID, "\"%s\" takes no \"%.64s\"%s%s", operation->op,
                        item->string, *operation->keys ? "; its keys are:" : "", operation->keys);
    }
    return true;
}

static bool dispatch(Request *request, GError **error)
{
    g_autoptr(GString) known = NULL;
    const char *op = "";

    if (!request_require(request, "op", error) || !request_string(request, "op", &op, error))
        return false;
    for (const Operation *operation = OPERATIONS; operation->op; operation++) {
        if (g_str_equal(op, operation->op))
            return check_keys(request, operation, error) && operation->handle(request, error);
    }

    known = g_string_new("");
    for (const Operation *operation = OPERATIONS; operation->op; operation++)
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", operation->op);
    return fail(error, STATUS_INVALID, "there is no op \"%.64s\"; there are: %s", op, known->str);
}

void request_handle(Connection *connection, const char *line, size_t size_bytes)
{
    Request *request = g_new0(Request, 1);
    g_autoptr(GError) error = NULL;
    Refusal refusal;

    connection->requests++;
    request->connection = connection;
    request->message = json_parse(line, size_bytes, &refusal);
    if (!request->message)
        request_reply(request, reply_new(refusal.status, refusal.message));
    else if (!dispatch(request, &error))
        request_reply(request, reply_new(error->code, error->message));
    connection->has_spoken = true;
}
