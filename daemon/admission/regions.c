#include "daemon/admission/regions.h"

#include "daemon/base/error.h"
#include "protocol/shm.h"

#include <inttypes.h>
#include <sys/stat.h>

typedef struct {
    Asset asset;
    Admission *admission;
    ino_t inode;
    Charge descriptor, bytes;
} Region;

static void region_free(Asset *asset)
{
    Region *region = (Region *)asset;
    Admission *admission = region->admission;

    scheduler_forget(worker_pool_lock(admission->workers), asset);
    worker_pool_unlock(admission->workers);
    offload_close(admission->offload, asset->fd);
    charge_refund(&region->descriptor);
    charge_refund(&region->bytes);
    g_free(region);
}

static gboolean is_same_memory(void *id G_GNUC_UNUSED, void *region, void *other)
{
    return ((Region *)region)->inode == ((Region *)other)->inode;
}

Asset *region_new(Client *client, int fd, GError **error)
{
    Account *account = client_account(client);
    Region *region = g_new0(Region, 1);
    Asset *asset = &region->asset;
    Refusal refusal;

    *asset = (Asset){
        .id = asset_next_id(), .kind = ASSET_REGION, .fd = fd, .refs = 1, .unused = region_free};
    region->admission = client->admission;
    if (!(shm_check(fd, &asset->size_bytes, &refusal) || fail_refusal(error, &refusal)) ||
        !account_charge(account, RESOURCE_DESCRIPTORS, 1, &region->descriptor, error) ||
        !account_charge(account, RESOURCE_PINNED_BYTES, asset->size_bytes, &region->bytes, error)) {
        asset_unref(asset);
        return NULL;
    }
    return asset;
}

uint64_t region_register(Client *client, int fd, GError **error)
{
    Asset *asset = region_new(client, fd, error);
    Region *region = (Region *)asset;
    struct stat info;

    if (!asset)
        return 0;
    region->inode = fstat(fd, &info) == 0 ? info.st_ino : 0;
    client->has_aliases |= g_hash_table_find(client->regions, is_same_memory, region) != NULL;
    g_hash_table_insert(client->regions, &asset->id, asset);
    return asset->id;
}

Asset *region_find(Client *client, uint64_t id, uint64_t offset, uint64_t size_bytes,
                   GError **error)
{
    Asset *region = g_hash_table_lookup(client->regions, &id);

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
