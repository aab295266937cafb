/* Control messages. Each is answered exactly once, now or later, and its connection stays until
 * then. */
#pragma once

#include "daemon/server/connection.h"

typedef struct {
    GList link; /* for whoever keeps it waiting */
    Connection *connection;
    cJSON *message;
} Request;

/* A handler that returns true has answered the request, or will. */
typedef bool (*RequestHandler)(Request *request, GError **error);

void request_handle(Connection *connection, const char *line, size_t size_bytes);

/* `message` may be NULL. */
cJSON *reply_new(Status status, const char *message);
/* Takes `reply`, and frees the request. */
void request_reply(Request *request, cJSON *reply);
void request_reply_with_fds(Request *request, cJSON *reply, const int *fds, size_t fd_count);

bool request_require(const Request *request, const char *key, GError **error);
/* These leave `value` as it is if the key is missing. */
bool request_uint(const Request *request, const char *key, uint64_t *value, GError **error);
bool request_bool(const Request *request, const char *key, bool *value, GError **error);
bool request_string(const Request *request, const char *key, const char **value, GError **error);

/* ---- handlers.c ----------------------------------------------------------------------------- */

typedef struct {
    const char *op;
    RequestHandler handle;
    const char *keys; /* those that it takes beside "op", "id" and "reply", each between spaces */
} Operation;

/* Ends with an empty entry. */
extern const Operation OPERATIONS[];

void requests_on_drained(Server *server);
/* Answers a closing connection's requests that would otherwise go on waiting. */
void requests_abandon(Connection *connection);

/* ---- report.c and json_job.c ---------------------------------------------------------------- */

cJSON *report_device(const Device *device, unsigned index);
cJSON *report_status_new(const Connection *asker);
bool report_status(Request *request, GError **error);
bool report_jobs(Request *request, GError **error);
bool json_job_run(Request *request, GError **error);
