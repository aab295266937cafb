#include "daemon/server/holdings.h"

#include "daemon/error.h"
#include "protocol/shm.h"

#include <inttypes.h>
#include <sys/stat.h>

typedef struct {
    Asset asset;
    Server *server;
    ino_t inode;
    Charge descriptor, bytes;
} Region;

typedef struct {
    uint64_t id;
    ModuleSource source;
    Charge charge;

    /* While it is being read. */
    Connection *connection;
    ModuleLoaded done;
    void *data;
} HeldModule;

static void region_free(Asset *asset)
{
    Region *region = (Region *)asset;
    Server *server = region->server;

    fleet_forget(crew_lock(server->crew), asset);
    crew_unlock(server->crew);
    errands_close(server->errands, asset->fd);
    charge_refund(&region->descriptor);
    charge_refund(&region->bytes);
    g_free(region);
}

static void region_unref(void *region)
{
    asset_unref(region);
}

static gboolean is_same_memory(void *id G_GNUC_UNUSED, void *region, void *other)
{
    return ((Region *)region)->inode == ((Region *)other)->inode;
}

uint64_t region_add(Connection *connection, int fd, GError **error)
{
    Account *account = connection_account(connection);
    Region *region = g_new0(Region, 1);
    Asset *asset = &region->asset;
    Refusal refusal;

    *asset = (Asset){
        .id = asset_next_id(), .kind = ASSET_REGION, .fd = fd, .refs = 1, .unused = region_free};
    region->server = connection->server;
    if (!(shm_check(fd, &asset->size_bytes, &refusal) || fail_refusal(error, &refusal)) ||
        !account_charge(account, RESOURCE_DESCRIPTORS, 1, &region->descriptor, error) ||
        !account_charge(account, RESOURCE_PINNED_BYTES, asset->size_bytes, &region->bytes, error)) {
        asset_unref(asset);
        return 0;
    }

    struct stat info;
    region->inode = fstat(fd, &info) == 0 ? info.st_ino : 0;
    connection->has_aliases |=
        g_hash_table_find(connection->regions, is_same_memory, region) != NULL;
    g_hash_table_insert(connection->regions, &asset->id, asset);
    return asset->id;
}

Asset *region_find(Connection *connection, uint64_t id, uint64_t offset, uint64_t size_bytes,
                   GError **error)
{
    Asset *region = g_hash_table_lookup(connection->regions, &id);

    if (!region)
        fail(error, STATUS_INVALID, "this connection has no region %" PRIu64, id);
    else if (!range_fits(offset, size_bytes, region->size_bytes))
        fail(error, STATUS_INVALID,
             "%" PRIu64 " bytes at offset %" PRIu64 " are outside region %" PRIu64
             ", which has %" PRIu64,
             size_bytes, offset, id, region->size_bytes);
    else
        return region;
    return NULL;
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
        g_hash_table_insert(held->connection->modules, &held->id, held);
    held->done(held->id, held->source.key.hash, error, held->data);
    if (error)
        held_module_free(held);
}

bool module_add(Connection *connection, uint64_t region, uint64_t offset, uint64_t size_bytes,
                ModuleLoaded done, void *data, GError **error)
{
    Account *account = connection_account(connection);
    HeldModule held = {
        .source = {.key.uid = account->uid, .offset = offset, .size_bytes = size_bytes},
        .connection = connection,
        .done = done,
        .data = data};

    if (size_bytes > PROTOCOL_MAX_MODULE_BYTES)
        return fail(error, STATUS_TOO_LARGE,
                    "a module of %" PRIu64 " bytes is past the limit of %zu", size_bytes,
                    PROTOCOL_MAX_MODULE_BYTES);
    held.source.region = region_find(connection, region, offset, size_bytes, error);
    if (!held.source.region || !account_charge(account, RESOURCE_HANDLES, 1, &held.charge, error))
        return false;
    held.id = asset_next_id();
    asset_ref(held.source.region);

    HeldModule *kept = g_memdup2(&held, sizeof held);
    module_cache_load(connection->server->modules, &kept->source, on_module_loaded, kept);
    return true;
}

const ModuleSource *module_find(Connection *connection, uint64_t id, GError **error)
{
    const HeldModule *held = g_hash_table_lookup(connection->modules, &id);

    if (!held)
        fail(error, STATUS_INVALID, "this connection has no module %" PRIu64, id);
    return held ? &held->source : NULL;
}

void holdings_init(Connection *connection)
{
    connection->regions = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, region_unref);
    connection->modules =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, held_module_free);
    connection->residents =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)resident_unref);
}

void holdings_clear(Connection *connection)
{
    g_hash_table_unref(connection->residents);
    g_hash_table_unref(connection->modules);
    g_hash_table_unref(connection->regions);
}

bool holdings_release(Connection *connection, uint64_t id, GError **error)
{
    return g_hash_table_remove(connection->regions, &id) ||
           g_hash_table_remove(connection->modules, &id) ||
           g_hash_table_remove(connection->residents, &id) ||
           fail(error, STATUS_INVALID, "this connection has no region, module or resident %" PRIu64,
                id);
}
