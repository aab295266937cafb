#include "daemon/admission/chunks.h"

#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/ipc/layout.h"

#include <inttypes.h>

/* Each shared chunk is as large as the connection's earlier ones together, up to this. */
#define SHARED_CHUNK_MAX_BYTES (UINT64_C(64) << 20)

typedef struct {
    uint64_t offset, size_bytes;
} Gap;

void chunk_set_leaving(Chunk *chunk, bool is_leaving)
{
    Admission *admission = chunk->admission;
    uint64_t change_bytes = is_leaving ? chunk->asset.size_bytes : -chunk->asset.size_bytes;

    if (chunk->is_leaving == is_leaving)
        return;
    chunk->is_leaving = is_leaving;
    chunk->quota->leaving_bytes += change_bytes;
    admission->gpus[chunk->gpu].space.leaving_bytes += change_bytes;
    if (is_leaving)
        list_append(&admission->leaving, &chunk->leaving_link, chunk);
    else
        g_queue_unlink(&admission->leaving, &chunk->leaving_link);
}

static void chunk_free(Asset *asset)
{
    Chunk *chunk = (Chunk *)asset;
    Admission *admission = chunk->admission;

    scheduler_forget_chunk(worker_pool_lock(admission->workers), asset, chunk->gpu, chunk->account);
    worker_pool_unlock(admission->workers);
    offload_close(admission->offload, asset->fd);
    chunk_set_leaving(chunk, false);
    chunk->quota->chunk_bytes -= asset->size_bytes;
    admission->gpus[chunk->gpu].space.chunk_bytes -= asset->size_bytes;
    g_queue_unlink(&admission->chunks, &chunk->link);
    if (chunk->shared)
        g_queue_unlink(chunk->shared, &chunk->shared_link);
    charge_refund(&chunk->descriptor);
    charge_refund(&chunk->bytes);
    g_array_unref(chunk->gaps);
    g_free(chunk);
    admission_note_change(admission);
}

static Chunk *chunk_new(Client *client, unsigned gpu, uint64_t size_bytes, GError **error)
{
    Account *account = client_account(client);
    Chunk *chunk = g_new0(Chunk, 1);

    chunk->asset = (Asset){.id = asset_next_id(),
                           .kind = ASSET_CHUNK,
                           .size_bytes = size_bytes,
                           .fd = -1,
                           .refs = 1,
                           .unused = chunk_free};
    client->first_chunk_id = client->first_chunk_id ?: chunk->asset.id;
    chunk->asset.owner = client->first_chunk_id;
    chunk->admission = client->admission;
    chunk->account = account;
    chunk->quota = client->quota;
    chunk->gpu = gpu;
    chunk->quota->chunk_bytes += size_bytes;
    client->admission->gpus[gpu].space.chunk_bytes += size_bytes;
    list_append(&client->admission->chunks, &chunk->link, chunk);
    chunk->gaps = g_array_new(false, false, sizeof(Gap));
    g_array_append_vals(chunk->gaps, &(Gap){0, size_bytes}, 1);
    if (account_charge(account, RESOURCE_RESIDENT_BYTES, size_bytes, &chunk->bytes, error) &&
        account_charge(account, RESOURCE_DESCRIPTORS, 1, &chunk->descriptor, error))
        return chunk;
    asset_unref(&chunk->asset);
    return NULL;
}

static Gap *find_gap(const Chunk *chunk, uint64_t size_bytes)
{
    for (guint i = 0; i < chunk->gaps->len; i++) {
        if (g_array_index(chunk->gaps, Gap, i).size_bytes >= layout_guarded_bytes(size_bytes))
            return &g_array_index(chunk->gaps, Gap, i);
    }
    return NULL;
}

static void chunk_take(Chunk *chunk, Resident *resident)
{
    uint64_t size_bytes = layout_guarded_bytes(resident->size_bytes);
    Gap *gap = find_gap(chunk, resident->size_bytes);

    resident->chunk = asset_ref(&chunk->asset);
    resident->offset = gap->offset + GUARD_BYTES;
    *gap = (Gap){gap->offset + size_bytes, gap->size_bytes - size_bytes};
    if (gap->size_bytes == 0)
        g_array_remove_index(chunk->gaps, gap - &g_array_index(chunk->gaps, Gap, 0));
}

void chunk_give_back(const Resident *resident)
{
    Chunk *chunk = (Chunk *)resident->chunk;
    Gap freed = {resident->offset - GUARD_BYTES, layout_guarded_bytes(resident->size_bytes)};
    guint i = 0;

    while (i < chunk->gaps->len) {
        Gap gap = g_array_index(chunk->gaps, Gap, i);

        if (gap.offset > freed.offset + freed.size_bytes)
            break;
        if (gap.offset + gap.size_bytes < freed.offset) {
            i++;
            continue;
        }
        freed = (Gap){MIN(gap.offset, freed.offset), gap.size_bytes + freed.size_bytes};
        g_array_remove_index(chunk->gaps, i);
    }
    g_array_insert_val(chunk->gaps, i, freed);
    asset_unref(&chunk->asset);
}

static uint64_t growth_bytes(const Client *client, unsigned gpu)
{
    int64_t spare_bytes = MIN(space_spare_bytes(client->quota),
                              space_spare_bytes(&client->admission->gpus[gpu].space));
    uint64_t held_bytes = 0;
    const Chunk *chunk;

    list_for_each(chunk, &client->chunks)
        held_bytes += chunk->gpu == gpu ? chunk->asset.size_bytes : 0;
    /* Room to grow into is not worth being refused for. */
    held_bytes = MIN(held_bytes, client->admission->devices->devices[gpu].memory_bytes / 64);
    held_bytes = MIN(held_bytes, (uint64_t)MAX(spare_bytes, 0) / 4);
    return round_up(MIN(held_bytes, SHARED_CHUNK_MAX_BYTES), LEDGER_GRAIN_BYTES);
}

static uint64_t own_chunk_bytes(uint64_t size_bytes)
{
    return round_up(layout_guarded_bytes(size_bytes), LEDGER_GRAIN_BYTES);
}

bool chunks_check_size(const Client *client, unsigned gpu, uint64_t size_bytes, GError **error)
{
    uint64_t capacity_bytes =
        ledger_capacity_bytes(client->admission->devices->devices[gpu].memory_bytes);

    if (size_bytes > capacity_bytes || own_chunk_bytes(size_bytes) > capacity_bytes)
        return fail(error, STATUS_TOO_LARGE,
                    "a resident of %" PRIu64
                    " bytes is too large for GPU %u, which can give at most %" PRIu64,
                    size_bytes, gpu, capacity_bytes);
    return account_could_grant(client_account(client), RESOURCE_RESIDENT_BYTES,
                               own_chunk_bytes(size_bytes), error);
}

/* A large resident's chunk is its own, so that freeing it frees the memory, and because a fenced
 * job paints all of the chunk that lies after it. */
static bool may_share(uint64_t size_bytes)
{
    return layout_guarded_bytes(size_bytes) <= SHARED_RESIDENT_MAX_BYTES;
}

static Chunk *find_shared(const Client *client, unsigned gpu, uint64_t size_bytes)
{
    Chunk *chunk;

    if (!may_share(size_bytes))
        return NULL;
    list_for_each(chunk, &client->chunks) {
        if (chunk->gpu == gpu && !chunk->is_leaving && find_gap(chunk, size_bytes))
            return chunk;
    }
    return NULL;
}

bool chunks_have_gap(const Client *client, unsigned gpu, uint64_t size_bytes)
{
    return find_shared(client, gpu, size_bytes) != NULL;
}

bool chunks_place(Client *client, Resident *resident, unsigned gpu, bool alone,
                  uint64_t shared_bytes, GError **error)
{
    if (!chunks_check_size(client, gpu, resident->size_bytes, error))
        return false;

    Chunk *chunk = alone ? NULL : find_shared(client, gpu, resident->size_bytes);
    if (chunk) {
        chunk_take(chunk, resident);
        return true;
    }

    uint64_t size_bytes = own_chunk_bytes(resident->size_bytes);
    if (!alone && may_share(resident->size_bytes))
        size_bytes = MAX(size_bytes, shared_bytes ?: growth_bytes(client, gpu));
    chunk = chunk_new(client, gpu, size_bytes, error);
    if (!chunk)
        return false;
    chunk_take(chunk, resident);
    asset_unref(&chunk->asset);
    return true;
}

bool chunk_reuse(Chunk *chunk, const Client *client, Resident *resident, bool alone)
{
    uint64_t size_bytes = resident->size_bytes;
    bool suits = chunk->shared ? !alone && may_share(size_bytes) && find_gap(chunk, size_bytes)
                               : chunk->asset.size_bytes == own_chunk_bytes(size_bytes);

    /* Only its owner's executors may have it mapped. */
    if (!suits || !chunk->is_made || chunk->asset.owner != client->first_chunk_id)
        return false;
    chunk_take(chunk, resident);
    return true;
}

uint64_t chunk_unmade_bytes(const Resident *resident)
{
    return chunk_of(resident)->is_made ? 0 : resident->chunk->size_bytes;
}

void chunk_note_made(Client *client, const Resident *resident, bool alone)
{
    Chunk *chunk = chunk_of(resident);

    chunk->is_made = true;
    if (!alone && !chunk->shared && may_share(resident->size_bytes)) {
        chunk->shared = &client->chunks;
        list_append(chunk->shared, &chunk->shared_link, chunk);
    }
}
