#include "daemon/admission/handles.h"

#include "daemon/admission/resident_handles.h"
#include "daemon/base/error.h"

#include <inttypes.h>
#include <sys/stat.h>

typedef struct {
    uint64_t id;
    ModuleSource source;
    Charge charge;

    /* While it is being read. */
    Client *client;
    ModuleLoaded done;
    void *data;
} HeldModule;

static void region_unref(void *region)
{
    asset_unref(region);
}

uint64_t region_add(Client *client, int fd, GError **error)
{
    Account *account = client_account(client);
    struct stat info;
    Charge trial = {0};

    if (fstat(fd, &info) == 0 &&
        !account_charge(account, RESOURCE_PINNED_BYTES, info.st_size, &trial, NULL))
        residents_drop_host_copies(client->admission, account);
    charge_refund(&trial);
    return region_register(client, fd, error);
}

static void held_module_free(void *data)
{
    HeldModule *held = data;

    asset_unref(held->source.region);
    g_clear_pointer(&held->source.only_kernel, g_ref_string_release);
    charge_refund(&held->charge);
    g_free(held);
}

static void on_module_loaded(const GError *error, void *data)
{
    HeldModule *held = data;

    if (!error)
        g_hash_table_insert(held->client->modules, &held->id, held);
    held->done(held->id, &held->source, error, held->data);
    if (error)
        held_module_free(held);
}

bool module_add(Client *client, uint64_t region, uint64_t offset, uint64_t size_bytes,
                ModuleLoaded done, void *data, GError **error)
{
    Account *account = client_account(client);
    HeldModule held = {
        .source = {.key.uid = account->uid, .offset = offset, .size_bytes = size_bytes},
        .client = client,
        .done = done,
        .data = data};

    if (size_bytes > PROTOCOL_MAX_MODULE_BYTES)
        return fail(error, STATUS_TOO_LARGE,
                    "a module of %" PRIu64 " bytes is past the limit of %zu", size_bytes,
                    PROTOCOL_MAX_MODULE_BYTES);
    held.source.region = region_find(client, region, offset, size_bytes, error);
    if (!held.source.region || !account_charge(account, RESOURCE_HANDLES, 1, &held.charge, error))
        return false;
    held.id = asset_next_id();
    asset_ref(held.source.region);

    HeldModule *kept = g_memdup2(&held, sizeof held);
    module_cache_load(client->admission->modules, &kept->source, on_module_loaded, kept);
    return true;
}

const ModuleSource *module_find(Client *client, uint64_t id, GError **error)
{
    const HeldModule *held = g_hash_table_lookup(client->modules, &id);

    if (!held)
        fail(error, STATUS_INVALID, "this connection has no module %" PRIu64, id);
    return held ? &held->source : NULL;
}

void client_init(Client *client, Admission *admission, uid_t uid)
{
    *client = (Client){
        .admission = admission,
        .gpus = admission_all_gpus(admission),
        .regions = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, region_unref),
        .modules = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, held_module_free),
        .residents =
            g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, resident_handle_free)};
    entity_init(&client->entity, admission_account(admission, uid), uid);
    client->quota = admission_quota(admission, client_account(client));
}

void client_make_private(Client *client)
{
    client->is_private = true;
    /* Numbered above every uid. */
    client->entity.domain = UINT32_MAX + asset_next_id();
}

void client_clear(Client *client)
{
    WorkerPool *workers = client->admission->workers;

    g_assert(client->submissions.length == 0);
    timer_cancel(&client->cancelling.timer);
    g_hash_table_unref(client->residents);
    g_hash_table_unref(client->modules);
    g_hash_table_unref(client->regions);
    g_clear_pointer(&client->by_tag, g_hash_table_unref);
    g_clear_pointer(&client->entity.doorbell, asset_unref);
    if (client->is_private) {
        scheduler_close_domain(worker_pool_lock(workers), client->entity.domain, clock_now_ns());
        worker_pool_unlock(workers);
    }
    entity_clear(&client->entity);
}

bool handles_release(Client *client, uint64_t id, GError **error)
{
    return g_hash_table_remove(client->regions, &id) || g_hash_table_remove(client->modules, &id) ||
           g_hash_table_remove(client->residents, &id) ||
           fail(error, STATUS_INVALID, "this connection has no region, module or resident %" PRIu64,
                id);
}
