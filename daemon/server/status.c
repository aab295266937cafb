#include "daemon/server/status.h"

#include "daemon/base/list.h"
#include "daemon/detached/requests.h"
#include "daemon/server/real_use.h"
#include "daemon/server/telemetry.h"
#include "daemon/server/usage.h"
#include "daemon/server/waiting.h"

#include <inttypes.h>
#include <unistd.h>

#define MAX_LISTED_JOBS 10000

static const char *const EXECUTOR_STATES[] = {[EXECUTOR_STARTING] = "starting",
                                              [EXECUTOR_SPARE] = "spare",
                                              [EXECUTOR_ACTIVE] = "active",
                                              [EXECUTOR_STOPPING] = "stopping"};
static const char *const JOB_STATES[] = {[JOB_COMPILING] = "compiling",
                                         [JOB_QUEUED] = "queued",
                                         [JOB_BLOCKED] = "queued",
                                         [JOB_RUNNING] = "running"};

static bool may_see(const Connection *asker, const Account *account)
{
    return client_may_see(&asker->client, account->uid);
}

static cJSON *append_object(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();

    cJSON_AddItemToArray(array, object);
    return object;
}

cJSON *report_device(const Device *device, unsigned index)
{
    cJSON *object = cJSON_CreateObject();

    json_add_uint(object, "index", index);
    cJSON_AddStringToObject(object, "uuid", device->uuid);
    cJSON_AddStringToObject(object, "name", device->name);
    cJSON_AddStringToObject(object, "pci_address", device->pci_address);
    json_add_uint(object, "sm", device->sm);
    json_add_uint(object, "memory_bytes", device->memory_bytes);
    return object;
}

/* The scheduler's state is copied, so that no JSON is made under its lock. */
typedef struct {
    pid_t pid;
    ExecutorPhase state;
    ExecutorKind kind;
    const Account *account;
} ExecutorCopy;

typedef struct {
    Gpu gpu; /* with a `sickness` of its own; of its other pointers, only `remedy` may be followed
              */
    bool draining;
    size_t running;
    GArray *executors; /* of ExecutorCopy */
} GpuCopy;

static GpuCopy copy_gpu(const Gpu *gpu)
{
    GpuCopy copy = {*gpu, gpu_is_draining(gpu), 0, g_array_new(false, false, sizeof(ExecutorCopy))};
    const ExecutorState *executor;

    copy.gpu.sickness = g_strdup(gpu->sickness);
    list_for_each(executor, &gpu->executors) {
        ExecutorCopy entry = {executor->pid, executor->state, executor->kind, executor->account};

        g_array_append_val(copy.executors, entry);
        copy.running += executor->inflight.length;
    }
    return copy;
}

static void add_health(cJSON *object, const Gpu *gpu, const GpuUse *use)
{
    const char *health = "ok", *remedy = "";
    g_autofree char *reason = NULL;

    if (gpu->sickness) {
        health = "set_aside";
        reason = g_strdup(gpu->sickness);
        remedy = gpu->remedy;
    } else if (use && use->is_full) {
        health = "full";
        reason = g_strdup_printf(
            "other programs hold %" PRIu64 " MiB of it, and %" PRIu64 " MiB are free",
            use->others_bytes >> 20, (gpu->ledger.total_bytes - use->used_bytes) >> 20);
        remedy = "end the programs that fill it, which `nvidia-smi` lists";
    }
    cJSON_AddStringToObject(object, "health", health);
    cJSON_AddStringToObject(object, "reason", reason ?: "");
    cJSON_AddStringToObject(object, "remedy", remedy);
}

/* Without NVML, executors do the measuring, and their last measure includes themselves. */
static void add_use(cJSON *object, const Gpu *gpu, const GpuUse *use)
{
    uint64_t counted_bytes =
        gpu->executors.length ? ledger_used_bytes(&gpu->ledger) : gpu->ledger.resident_bytes;

    json_add_uint(object, "memory_used_bytes", use ? use->used_bytes : counted_bytes);
    if (use)
        json_add_uint(object, "others_bytes", use->others_bytes);
    if (use && use->busy_percent >= 0)
        json_add_uint(object, "utilization_percent", use->busy_percent);
}

/* Frees what the copy holds. */
static void add_gpu(cJSON *array, GpuCopy *copy, const Connection *asker, int64_t now_ns)
{
    const Gpu *gpu = &copy->gpu;
    const GpuUse *use = real_use_of(asker->server->real_use, gpu->index);
    cJSON *object = report_device(&gpu->device, gpu->index);
    cJSON *list = cJSON_CreateArray();
    int64_t uncounted_ns = copy->running ? MAX(now_ns - gpu->clocks_ns, 0) : 0;

    for (guint i = 0; i < copy->executors->len; i++) {
        const ExecutorCopy *executor = &g_array_index(copy->executors, ExecutorCopy, i);
        cJSON *entry = append_object(list);

        json_add_uint(entry, "pid", executor->pid);
        cJSON_AddStringToObject(entry, "state", EXECUTOR_STATES[executor->state]);
        cJSON_AddStringToObject(entry, "kind", executor_kind_name(executor->kind));
        if (executor->account && may_see(asker, executor->account))
            json_add_uint(entry, "uid", executor->account->uid);
    }
    add_health(object, gpu, use);
    cJSON_AddBoolToObject(object, "one_context", gpu->one_context);
    cJSON_AddBoolToObject(object, "draining", copy->draining);
    add_use(object, gpu, use);
    json_add_uint(object, "resident_bytes", gpu->ledger.resident_bytes);
    json_add_uint(object, "running", copy->running);
    json_add_uint(object, "jobs_ended", gpu->jobs_ended);
    json_add_uint(object, "busy_ms", (gpu->busy_ns + uncounted_ns) / NS_PER_MS);
    json_add_uint(object, "restarts", gpu->restarts);
    cJSON_AddItemToObject(object, "executors", list);
    cJSON_AddItemToArray(array, object);
    g_array_unref(copy->executors);
    g_free(gpu->sickness);
}

static int compare_uids(const void *a, const void *b)
{
    uid_t first = ((const Account *)a)->uid, second = ((const Account *)b)->uid;

    return (first > second) - (first < second);
}

static void *copy_account(const void *account, void *unused G_GNUC_UNUSED)
{
    return g_memdup2(account, sizeof(Account));
}

static void add_users(cJSON *array, const GList *accounts, const Connection *asker)
{
    for (const GList *link = accounts; link; link = link->next) {
        const Account *account = link->data;
        const uint64_t *used = account->budget.used;

        if (!may_see(asker, account))
            continue;

        cJSON *user = append_object(array);
        json_add_uint(user, "uid", account->uid);
        json_add_uint(user, "connections", used[RESOURCE_CONNECTIONS]);
        json_add_uint(user, "descriptors", used[RESOURCE_DESCRIPTORS]);
        json_add_uint(user, "handles", used[RESOURCE_HANDLES]);
        json_add_uint(user, "jobs", used[RESOURCE_JOBS]);
        json_add_uint(user, "gpu_ms", account->gpu_ns / NS_PER_MS);
        json_add_uint(user, "device_bytes", account->device_bytes);
        json_add_uint(user, "pinned_bytes", used[RESOURCE_PINNED_BYTES]);
        json_add_uint(user, "spilled_bytes", used[RESOURCE_SPILLED_BYTES]);
        json_add_uint(user, "queued_bytes", used[RESOURCE_QUEUED_BYTES]);
        json_add_uint(user, "stored_bytes", used[RESOURCE_STORED_BYTES]);
    }
}

static void add_scheduler(cJSON *reply, const Connection *asker)
{
    Server *server = asker->server;
    cJSON *jobs = cJSON_AddObjectToObject(reply, "jobs");
    cJSON *devices = cJSON_AddArrayToObject(reply, "devices");
    g_autoptr(GList) accounts =
        g_list_sort(g_hash_table_get_values(server->admission.accounts), compare_uids);
    unsigned gpu_count = server->admission.devices->count;
    g_autofree GpuCopy *gpus = g_new(GpuCopy, gpu_count);
    uint64_t ended[STATUS_COUNT];
    size_t running = 0;
    const Job *job;

    memcpy(ended, server->admission.ended, sizeof ended);

    const Scheduler *scheduler = worker_pool_lock(server->admission.workers);
    size_t queued = scheduler_queued_count(scheduler) + server->admission.deferred;
    size_t uncollected = scheduler->ended.length;
    GList *account_copies = g_list_copy_deep(accounts, copy_account, NULL);
    for (unsigned i = 0; i < gpu_count; i++)
        gpus[i] = copy_gpu(&scheduler->gpus[i]);
    list_for_each(job, &scheduler->ended)
        ended[job->result.status] += !job->spec.moves;
    worker_pool_unlock(server->admission.workers);

    for (unsigned i = 0; i < gpu_count; i++) {
        running += gpus[i].running;
        add_gpu(devices, &gpus[i], asker, clock_now_ns());
    }
    json_add_uint(jobs, "compiling", server->admission.unfinished - queued - running - uncollected);
    json_add_uint(jobs, "queued", queued);
    json_add_uint(jobs, "running", running);
    add_users(cJSON_AddArrayToObject(reply, "users"), account_copies, asker);
    g_list_free_full(account_copies, g_free);

    cJSON *by_status = cJSON_AddObjectToObject(jobs, "ended");
    for (Status status = 0; status < STATUS_COUNT; status++) {
        if (status != STATUS_DISCONNECTED)
            json_add_uint(by_status, status_name(status), ended[status]);
    }
}

static void add_confinement(cJSON *object, const Confinement *confinement)
{
    for (Layer layer = 0; layer < LAYER_COUNT; layer++) {
        cJSON *entry = cJSON_AddObjectToObject(object, layer_name(layer));

        cJSON_AddBoolToObject(entry, "in_force", confinement_has(confinement, layer));
        cJSON_AddStringToObject(entry, "reason", confinement->lacks[layer].reason);
        cJSON_AddStringToObject(entry, "remedy", confinement->lacks[layer].remedy);
    }
}

static cJSON *report_status_new(const Connection *asker)
{
    const Server *server = asker->server;
    const ModuleCacheStats *stats = module_cache_stats(server->admission.modules);
    cJSON *reply = reply_new(STATUS_OK, NULL);

    cJSON_AddStringToObject(reply, "version", GPUQ_VERSION);
    json_add_uint(reply, "pid", getpid());
    json_add_uint(reply, "uptime_s", (clock_now_ns() - server->started_ns) / NS_PER_S);
    cJSON_AddStringToObject(reply, "isolation",
                            server->config->isolation == ISOLATION_THREAD ? "thread" : "process");
    add_confinement(cJSON_AddObjectToObject(reply, "confinement"), server->spec->confinement);
    cJSON_AddStringToObject(reply, "nvml_error", real_use_failure(server->real_use));
    cJSON_AddBoolToObject(reply, "simulated", server->config->simulate > 0);
    cJSON_AddBoolToObject(reply, "spinning", server->spin);
    cJSON_AddBoolToObject(reply, "draining",
                          server->admission.draining || server->admission.stopping);
    cJSON_AddBoolToObject(reply, "paused", server->admission.paused);
    json_add_uint(reply, "connections", server->connections.length);
    json_add_uint(reply, "moved_bytes", server->admission.moved_bytes);
    json_add_uint(reply, "peer_bytes", server->admission.peer_bytes);
    add_scheduler(reply, asker);
    telemetry_add_failures(asker, cJSON_AddArrayToObject(reply, "failures"));
    detached_report(server->detached, reply);

    cJSON *modules = cJSON_AddObjectToObject(reply, "modules");
    json_add_uint(modules, "cached", stats->modules);
    json_add_uint(modules, "cached_bytes", stats->bytes);
    json_add_uint(modules, "hits", stats->hits);
    json_add_uint(modules, "misses", stats->misses);
    return reply;
}

static bool answer_status(Request *request, GError **error G_GNUC_UNUSED)
{
    request_reply(request, report_status_new(connection_of(request->client)));
    return true;
}

static bool answer_metrics(Request *request, GError **error G_GNUC_UNUSED)
{
    const Connection *asker = connection_of(request->client);
    cJSON *reply = report_status_new(asker);

    telemetry_add_metrics(asker->server->telemetry, reply);
    usage_report(asker->server->usage, request->client, cJSON_AddArrayToObject(reply, "usage"));
    request_reply(request, reply);
    return true;
}

bool report_status(Request *request, GError **error)
{
    return real_use_refresh(connection_of(request->client)->server->real_use, request,
                            answer_status, error);
}

bool report_metrics(Request *request, GError **error)
{
    return real_use_refresh(connection_of(request->client)->server->real_use, request,
                            answer_metrics, error);
}

bool report_usage(Request *request, GError **error G_GNUC_UNUSED)
{
    cJSON *reply = reply_new(STATUS_OK, NULL);

    usage_report(connection_of(request->client)->server->usage, request->client,
                 cJSON_AddArrayToObject(reply, "users"));
    request_reply(request, reply);
    return true;
}

typedef struct {
    const Submission *submission;
    JobState state;
    int device;
    char *reason;
} Listing;

static void add_job(cJSON *array, const Listing *listing, int64_t now_ns)
{
    const Submission *submission = listing->submission;
    const DeviceList *devices = submission->client->admission->devices;
    g_autofree char *kernel = g_strndup(submission_kernel(submission), 256);
    cJSON *object = append_object(array);

    json_add_uint(object, "job", submission->job.spec.id);
    json_add_uint(object, "uid", client_account(submission->client)->uid);
    cJSON_AddStringToObject(object, "state",
                            JOB_STATES[submission->is_deferred ? JOB_BLOCKED : listing->state]);
    cJSON_AddStringToObject(object, "kernel", kernel);
    cJSON_AddNumberToObject(object, "priority", submission->job.spec.record->priority);
    json_add_uint(object, "age_ms", (now_ns - submission->job.result.accepted_ns) / NS_PER_MS);
    cJSON_AddStringToObject(object, "device",
                            listing->state == JOB_RUNNING ? devices->devices[listing->device].uuid
                                                          : "");
    cJSON_AddBoolToObject(object, "detached", false);
    json_add_uint(object, "pid", submission->client->pid);
    cJSON_AddStringToObject(object, "reason", listing->reason);
    g_free(listing->reason);
}

static int compare_listings(const void *a, const void *b)
{
    uint64_t first = ((const Listing *)a)->submission->job.spec.id,
             second = ((const Listing *)b)->submission->job.spec.id;

    return (first > second) - (first < second);
}

bool report_jobs(Request *request, GError **error)
{
    Server *server = connection_of(request->client)->server;
    g_autoptr(GArray) listings = g_array_new(false, false, sizeof(Listing));
    const Connection *connection;
    size_t omitted = 0, busy = 0;
    bool all = false;

    if (!request_bool(request, "all", &all, error))
        return false;
    list_for_each(connection, &server->connections)
        busy += connection->client.submissions.length > 0 &&
                may_see(connection_of(request->client), connection_account(connection));

    /* Each connection's oldest, so that one long queue does not hide the others. */
    const Scheduler *scheduler = worker_pool_lock(server->admission.workers);
    list_for_each(connection, &server->connections) {
        size_t room = may_see(connection_of(request->client), connection_account(connection))
                          ? connection->client.submissions.length
                          : 0;
        size_t shown = MIN(room, MAX(MAX_LISTED_JOBS / MAX(busy, 1), 1));

        omitted += room - shown;
        for (const GList *link = connection->client.submissions.head; shown-- > 0;
             link = link->next) {
            const Submission *submission = link->data;

            if (submission->job.state != JOB_ENDED)
                g_array_append_vals(listings,
                                    &(Listing){submission, submission->job.state,
                                               submission->job.result.device,
                                               waiting_reason(scheduler, submission)},
                                    1);
        }
    }
    worker_pool_unlock(server->admission.workers);

    cJSON *reply = reply_new(STATUS_OK, NULL);
    cJSON *jobs = cJSON_AddArrayToObject(reply, "jobs");
    int64_t now_ns = clock_now_ns();
    g_array_sort(listings, compare_listings);
    for (guint i = 0; i < listings->len; i++)
        add_job(jobs, &g_array_index(listings, Listing, i), now_ns);
    omitted += detached_list(server->detached, request->client, MAX_LISTED_JOBS, jobs);
    if (all)
        omitted += detached_list_ended(server->detached, request->client, MAX_LISTED_JOBS, jobs);
    json_add_uint(reply, "omitted", omitted);
    detached_report(server->detached, reply);
    request_reply(request, reply);
    return true;
}
