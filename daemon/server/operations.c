#include "daemon/server/operations.h"

#include "daemon/admission/doorbell.h"
#include "daemon/admission/handles.h"
#include "daemon/admission/handover.h"
#include "daemon/admission/json_job.h"
#include "daemon/admission/names.h"
#include "daemon/admission/resident_request.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/detached/requests.h"
#include "daemon/detached/submit.h"
#include "daemon/ipc/layout.h"
#include "daemon/scheduler/ledger.h"
#include "daemon/server/cancel.h"
#include "daemon/server/channel.h"
#include "daemon/server/drain.h"
#include "daemon/server/leases.h"
#include "daemon/server/real_use.h"
#include "daemon/server/status.h"
#include "daemon/server/trace.h"

#include <inttypes.h>
#include <unistd.h>

static uint64_t most_granted(const Account *account, Resource resource)
{
    uint64_t most = MIN(account->budget.limits[resource], account->machine->limits[resource]);

    return MIN(most, JSON_MAX_INTEGER);
}

/* Past this, a job is too_large for the GPU. The library cuts its built-ins' work by it. */
static uint64_t max_job_bytes(const Account *account, const Device *device)
{
    uint64_t most_bytes = MIN(ledger_capacity_bytes(device->memory_bytes),
                              most_granted(account, RESOURCE_RESIDENT_BYTES));

    return layout_room_bytes(most_bytes - most_bytes % LEDGER_GRAIN_BYTES);
}

/* An executor that is woken early spins until its job comes, in a process of its own. */
static bool has_doorbells(const Server *server)
{
    return server->spin && server->config->isolation != ISOLATION_THREAD;
}

static cJSON *greeting(const Connection *connection, GpuMask gpus)
{
    const Server *server = connection->server;
    const Account *account = connection_account(connection);
    cJSON *reply = reply_new(STATUS_OK, NULL);

    json_add_uint(reply, "protocol", PROTOCOL_VERSION);
    cJSON_AddStringToObject(reply, "version", GPUQ_VERSION);
    cJSON_AddBoolToObject(reply, "simulated", server->config->simulate > 0);
    cJSON_AddBoolToObject(reply, "doorbell", has_doorbells(server));
    json_add_uint(reply, "max_timeout_ms", account->max_timeout_ms);
    json_add_uint(reply, "max_pinned_bytes", most_granted(account, RESOURCE_PINNED_BYTES));
    json_add_uint(reply, "driver_version", server->devices->driver_version);

    cJSON *devices = cJSON_AddArrayToObject(reply, "devices");
    for (unsigned i = 0; i < server->devices->count; i++) {
        const Device *device = &server->devices->devices[i];
        cJSON *report = report_device(device, i);

        cJSON_AddBoolToObject(report, "allowed", (gpus & gpu_bit(i)) != 0);
        json_add_uint(report, "max_job_bytes",
                      (gpus & gpu_bit(i)) && !device->obstacle ? max_job_bytes(account, device)
                                                               : 0);
        cJSON_AddItemToArray(devices, report);
    }
    return reply;
}

static bool handle_hello(Request *request, GError **error)
{
    Connection *connection = connection_of(request->client);
    bool is_private = false, wants_channel = false;
    int fds[2] = {-1, connection->server->exit_monitor.lifeline};
    const char *devices = NULL;
    GpuMask gpus = request->client->gpus;
    uint64_t protocol = 0;

    if (connection->has_spoken)
        return fail(error, STATUS_INVALID, "a hello must be the first message");
    if (!request_require(request, "protocol", error) ||
        !request_uint(request, "protocol", &protocol, error) ||
        !request_bool(request, "private", &is_private, error) ||
        !request_bool(request, "channel", &wants_channel, error) ||
        !request_string(request, "devices", &devices, error) ||
        (devices && !admission_find_devices(request->client->admission, devices, &gpus, error)))
        return false;
    /* A client names the latest version that it speaks, and is told which one is in force. */
    if (protocol < 1)
        return fail(error, STATUS_INVALID, "there is no protocol 0; this daemon speaks %d",
                    PROTOCOL_VERSION);
    if (wants_channel && (fds[0] = channel_open(connection, error)) < 0)
        return false;

    request->client->gpus = gpus;
    if (is_private)
        client_make_private(request->client);
    connection_answer(request, greeting(connection, gpus), fds, wants_channel ? 2 : 0);
    if (wants_channel)
        close(fds[0]);
    return true;
}

static bool handle_doorbell(Request *request, GError **error)
{
    if (!has_doorbells(connection_of(request->client)->server))
        return fail(error, STATUS_INVALID, "this daemon has no doorbells, as its hello says");

    int fd = doorbell_hold(request->client, error);
    if (fd < 0)
        return false;

    cJSON *reply = reply_new(STATUS_OK, NULL);
    json_add_uint(reply, "descriptors", 1);
    connection_answer(request, reply, &fd, 1);
    return true;
}

static bool handle_region(Request *request, GError **error)
{
    int fd = frame_take_fd(&connection_of(request->client)->reader);

    if (fd == FRAME_FD_DROPPED)
        return fail(error, STATUS_BUSY, "the daemon is out of descriptors (RLIMIT_NOFILE)");
    if (fd < 0 && fd != FD_REFUSED)
        return fail(error, STATUS_INVALID, "no descriptor came with the message");

    uint64_t id = region_add(request->client, fd, error);
    if (id == 0)
        return false;

    cJSON *reply = reply_new(STATUS_OK, NULL);
    json_add_uint(reply, "region", id);
    request_reply(request, reply);
    return true;
}

static void on_module_loaded(uint64_t id, const ModuleSource *source, const GError *error,
                             void *request)
{
    cJSON *reply = error ? reply_new(error->code, error->message) : reply_new(STATUS_OK, NULL);

    if (!error) {
        json_add_uint(reply, "module", id);
        cJSON_AddStringToObject(reply, "hash", source->key.hash);
        if (source->symbols)
            cJSON_AddStringToObject(reply, "symbols", source->symbols);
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
           module_add(request->client, region, offset, size_bytes, on_module_loaded, request,
                      error);
}

static bool handle_release(Request *request, GError **error)
{
    uint64_t id = 0;

    return request_require(request, "handle", error) &&
           request_uint(request, "handle", &id, error) &&
           handles_release(request->client, id, error) && request_succeed(request);
}

/* One that could go to several GPUs must not be sent to one that another program has filled. */
static bool handle_resident(Request *request, GError **error)
{
    Server *server = connection_of(request->client)->server;
    bool is_placed = server->devices->count == 1 || json_get(request->message, "device") ||
                     json_get(request->message, "beside");

    if (is_placed)
        return resident_create(request, error);
    return real_use_refresh(server->real_use, request, resident_create, error);
}

static bool store_job(Request *request, GError **error)
{
    return detached_submit(connection_of(request->client)->server->detached, request, error);
}

/* Nor must the job of a client that is limited to some GPUs, which is pinned to one of them. */
static bool handle_submit(Request *request, GError **error)
{
    Server *server = connection_of(request->client)->server;
    GpuMask gpus = request->client->gpus;

    if (gpus == admission_all_gpus(&server->admission) || __builtin_popcountll(gpus) == 1)
        return store_job(request, error);
    return real_use_refresh(server->real_use, request, store_job, error);
}

typedef struct {
    const char *op;
    const char *keys; /* those that it takes beside "op", "id" and "reply", each between spaces */
    RequestHandler handle;
    DetachedHandler handle_detached; /* in place of that */
} Operation;

static const Operation OPERATIONS[] = {
    {"hello", " protocol private channel client devices ", .handle = handle_hello},
    {"doorbell", "", .handle = handle_doorbell},
    {"region", "", .handle = handle_region},
    {"module", " region offset size ", .handle = handle_module},
    {"resident", " size beside device name note draft ", .handle = handle_resident},
    {"publish", " resident ", .handle = names_publish},
    {"open", " name ", .handle = names_open},
    {"remove", " name uid ", .handle = names_remove},
    {"residents", "", .handle = names_list},
    {"recover", " resident ", .handle = resident_request_recovery},
    {"export", " resident ", .handle = lease_grant},
    {"release", " handle ", .handle = handle_release},
    {"run",
     " ptx image kernel grid block shared stack heap args timeout timeout_ms priority device ",
     .handle = json_job_run},
    {"submit", " region offset size key note after ", .handle = handle_submit},
    {"outputs", " job ", .handle_detached = detached_outputs},
    {"wait", " job timeout_ms ", .handle_detached = detached_wait},
    {"fetch", " job buffer region offset size ", .handle_detached = detached_fetch},
    {"forget", " job ", .handle_detached = detached_forget},
    {"find", " key job ", .handle_detached = detached_find},
    {"cancel", " job tag uid all ", .handle = cancel_jobs},
    {"status", "", .handle = report_status},
    {"list", " all ", .handle = report_jobs},
    {"usage", "", .handle = report_usage},
    {"metrics", "", .handle = report_metrics},
    {"trace", "", .handle = trace_collect},
    {"drain", " wait device ", .handle = drain_begin},
    {"pause", "", .handle = drain_pause},
    {"resume", " device ", .handle = drain_end},
    {0},
};

static bool perform(Request *request, const Operation *operation, GError **error)
{
    if (operation->handle)
        return operation->handle(request, error);
    return operation->handle_detached(connection_of(request->client)->server->detached, request,
                                      error);
}

static void answer(Request *request, cJSON *reply)
{
    connection_answer(request, reply, NULL, 0);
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
            return check_keys(request, operation, error) && perform(request, operation, error);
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
    request->client = &connection->client;
    request->answer = answer;
    request->message = json_parse(line, size_bytes, &refusal);
    if (!request->message)
        request_reply(request, reply_new(refusal.status, refusal.message));
    else if (!dispatch(request, &error))
        request_reply(request, reply_new(error->code, error->message));
    connection->has_spoken = true;
}
