/* The operations that control messages ask for. */
#include "daemon/server/request.h"

#include "daemon/error.h"
#include "daemon/list.h"
#include "daemon/server/detached/detached.h"
#include "daemon/server/holdings.h"
#include "daemon/server/telemetry.h"

#include <inttypes.h>
#include <unistd.h>

static bool reply_ok(Request *request)
{
    request_reply(request, reply_new(STATUS_OK, NULL));
    return true;
}

static cJSON *greeting(const Server *server)
{
    cJSON *reply = reply_new(STATUS_OK, NULL);

    json_add_uint(reply, "protocol", PROTOCOL_VERSION);
    cJSON_AddStringToObject(reply, "version", GPUQ_VERSION);
    cJSON_AddBoolToObject(reply, "simulated", server->config->simulate > 0);

    cJSON *devices = cJSON_AddArrayToObject(reply, "devices");
    for (unsigned i = 0; i < server->devices->count; i++)
        cJSON_AddItemToArray(devices, report_device(&server->devices->devices[i], i));
    return reply;
}

static bool handle_hello(Request *request, GError **error)
{
    Connection *connection = request->connection;
    bool is_private = false, wants_channel = false;
    int fds[2] = {-1, connection->server->warden.lifeline};
    uint64_t protocol = 0;

    if (connection->has_spoken)
        return fail(error, STATUS_INVALID, "a hello must be the first message");
    if (!request_require(request, "protocol", error) ||
        !request_uint(request, "protocol", &protocol, error) ||
        !request_bool(request, "private", &is_private, error) ||
        !request_bool(request, "channel", &wants_channel, error))
        return false;
    /* A client names the latest version that it speaks, and is told which one is in force. */
    if (protocol < 1)
        return fail(error, STATUS_INVALID, "there is no protocol 0; this daemon speaks %d",
                    PROTOCOL_VERSION);
    if (wants_channel && (fds[0] = channel_open(connection, error)) < 0)
        return false;

    if (is_private)
        connection_make_private(connection);
    request_reply_with_fds(request, greeting(connection->server), fds, wants_channel ? 2 : 0);
    if (wants_channel)
        close(fds[0]);
    return true;
}

static bool handle_region(Request *request, GError **error)
{
    int fd = frame_take_fd(&request->connection->reader);

    if (fd < 0 && fd != FD_REFUSED)
        return fail(error, STATUS_INVALID, "no descriptor came with the message");

    uint64_t id = region_add(request->connection, fd, error);
    if (id == 0)
        return false;

    cJSON *reply = reply_new(STATUS_OK, NULL);
    json_add_uint(reply, "region", id);
    request_reply(request, reply);
    return true;
}

static void on_module_loaded(uint64_t id, const char *hash, const GError *error, void *request)
{
    cJSON *reply = error ? reply_new(error->code, error->message) : reply_new(STATUS_OK, NULL);

    if (!error) {
        json_add_uint(reply, "module", id);
        cJSON_AddStringToObject(reply, "hash", hash);
    }
    request_reply(request, reply);
}

static bool handle_module(Request *request, GError **error)
{
    uint64_t region = 0, offset = 0, size_bytes = 0;

    return request_require(request, "region", error) && request_require(request, "size", error) &&
           request_uint(request, "region", &region, error) &&
           request_uint(request, "offset", &offset, error) &&
           request_uint(request, "size", &size_bytes, error) &&
           module_add(request->connection, region, offset, size_bytes, on_module_loaded, request,
                      error);
}

static bool handle_release(Request *request, GError **error)
{
    uint64_t id = 0;

    return request_require(request, "handle", error) &&
           request_uint(request, "handle", &id, error) &&
           holdings_release(request->connection, id, error) && reply_ok(request);
}

/* Another user's job is answered like one that does not exist, so that ids give nothing away. */
static Ticket *find_job(const Connection *asker, uint64_t id)
{
    const Connection *connection;
    Ticket *ticket;

    list_for_each(connection, &asker->server->connections) {
        if (!asker->is_admin && connection_account(connection) != connection_account(asker))
            continue;
        list_for_each(ticket, &connection->tickets) {
            if (ticket->job.id >= id) {
                if (ticket->job.id == id)
                    return ticket;
                break;
            }
        }
    }
    return NULL;
}

static bool handle_cancel(Request *request, GError **error)
{
    Connection *connection = request->connection;
    bool by_tag = json_get(request->message, "tag"), by_id = json_get(request->message, "job"),
         all = false;
    uint64_t number = 0;

    if (!request_uint(request, by_tag ? "tag" : "job", &number, error) ||
        !request_bool(request, "all", &all, error))
        return false;
    if (by_tag + by_id + all != 1)
        return fail(error, STATUS_INVALID, "a cancel takes one of \"job\", \"tag\" and \"all\"");
    if (all) {
        tickets_call_off(connection, STATUS_CANCELLED, "the job was cancelled");
        return reply_ok(request);
    }
    if (by_id && detached_cancel(request, number))
        return true;

    Ticket *ticket =
        by_tag ? g_hash_table_lookup(connection->by_tag, &number) : find_job(connection, number);
    if (!ticket && by_tag)
        return fail(error, STATUS_INVALID, "no unfinished job has the tag %" PRIu64, number);
    if (!ticket && connection->is_admin)
        return fail(error, STATUS_INVALID, "there is no unfinished job %" PRIu64, number);
    if (!ticket)
        return fail(error, STATUS_DENIED, "job %" PRIu64 " is not an unfinished job of this user's",
                    number);

    g_autofree char *message =
        g_strdup_printf("the job was cancelled by uid %u", connection_account(connection)->uid);
    ticket_call_off(ticket, STATUS_CANCELLED, by_tag ? "the job was cancelled" : message);
    return reply_ok(request);
}

static bool require_admin(const Request *request, GError **error)
{
    return request->connection->is_admin ||
           fail(error, STATUS_DENIED,
                "only root and the daemon's own user may drain and resume it");
}

static void answer_drain_waiters(Server *server, const Connection *only, Status status,
                                 const char *message)
{
    Request *request;

    list_for_each(request, &server->drain_waiters) {
        if (only && request->connection != only)
            continue;
        g_queue_unlink(&server->drain_waiters, &request->link);
        request_reply(request, reply_new(status, message));
    }
}

void requests_on_drained(Server *server)
{
    answer_drain_waiters(server, NULL, STATUS_OK, NULL);
}

void requests_abandon(Connection *connection)
{
    answer_drain_waiters(connection->server, connection, STATUS_CANCELLED,
                         "the connection is closing");
    detached_abandon(connection);
}

static bool handle_drain(Request *request, GError **error)
{
    Server *server = request->connection->server;
    bool wait = false;

    if (!require_admin(request, error) || !request_bool(request, "wait", &wait, error))
        return false;
    if (!server->draining)
        g_message("draining, as uid %u asked", connection_account(request->connection)->uid);
    server->draining = true;
    if (!wait || server_is_drained(server))
        return reply_ok(request);
    list_append(&server->drain_waiters, &request->link, request);
    return true;
}

static bool handle_resume(Request *request, GError **error)
{
    Server *server = request->connection->server;

    if (!require_admin(request, error))
        return false;
    if (server->draining)
        g_message("resuming, as uid %u asked", connection_account(request->connection)->uid);
    server->draining = false;
    answer_drain_waiters(server, NULL, STATUS_INTERRUPTED,
                         "the daemon was resumed before it had drained");
    return reply_ok(request);
}

const Operation OPERATIONS[] = {
    {"hello", handle_hello, " protocol private channel client "},
    {"region", handle_region, ""},
    {"module", handle_module, " region offset size "},
    {"resident", resident_create, " size beside device "},
    {"release", handle_release, " handle "},
    {"run", json_job_run,
     " ptx image kernel grid block shared args timeout timeout_ms priority device "},
    {"submit", detached_submit, " region offset size key note "},
    {"wait", detached_wait, " job timeout_ms "},
    {"fetch", detached_fetch, " job buffer region offset size "},
    {"forget", detached_forget, " job "},
    {"cancel", handle_cancel, " job tag all "},
    {"status", report_status, ""},
    {"list", report_jobs, ""},
    {"metrics", telemetry_report, ""},
    {"trace", trace_collect, ""},
    {"drain", handle_drain, " wait "},
    {"resume", handle_resume, ""},
    {NULL, NULL, NULL},
};
