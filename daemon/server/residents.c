/* Residents live in chunks: device memory that an executor makes and exports as a descriptor, which
 * the daemon holds so that the memory outlives any executor. Small residents share a chunk with
 * others of their connection. Making a resident is a job, which zeroes it. */
#include "daemon/server/holdings.h"

#include "daemon/error.h"
#include "daemon/executor/layout.h"
#include "daemon/list.h"
#include "daemon/queue/order.h"
#include "daemon/server/ticket.h"

#include <inttypes.h>

/* Each shared chunk is as large as the connection's earlier ones together, up to this. */
#define SHARED_CHUNK_MAX_BYTES (UINT64_C(64) << 20)
#define SHARED_RESIDENT_MAX_BYTES (UINT64_C(4) << 20)

typedef struct {
    uint64_t offset, size_bytes;
} Gap;

typedef struct {
    Asset asset;
    GList link;
    bool listed; /* it exists, and more residents may be put in it */
    Connection *connection;
    unsigned gpu;
    GArray *gaps; /* by offset */
    Charge descriptor, bytes;
} Chunk;

static void chunk_free(Asset *asset)
{
    Chunk *chunk = (Chunk *)asset;
    Connection *connection = chunk->connection;
    Server *server = connection->server;

    fleet_forget_chunk(crew_lock(server->crew), asset, chunk->gpu, connection_account(connection));
    crew_unlock(server->crew);
    errands_close(server->errands, asset->fd);
    if (chunk->listed)
        g_queue_unlink(&connection->chunks, &chunk->link);
    charge_refund(&chunk->descriptor);
    charge_refund(&chunk->bytes);
    g_array_unref(chunk->gaps);
    g_free(chunk);
}

static Chunk *chunk_new(Connection *connection, unsigned gpu, uint64_t size_bytes, GError **error)
{
    Account *account = connection_account(connection);
    Chunk *chunk = g_new0(Chunk, 1);

    chunk->asset = (Asset){.id = asset_next_id(),
                           .kind = ASSET_CHUNK,
                           .size_bytes = size_bytes,
                           .fd = -1,
                           .refs = 1,
                           .unused = chunk_free};
    chunk->connection = connection;
    chunk->gpu = gpu;
    chunk->gaps = g_array_new(false, false, sizeof(Gap));
    g_array_append_vals(chunk->gaps, &(Gap){0, size_bytes}, 1);
    if (account_charge(account, RESOURCE_RESIDENT_BYTES, size_bytes, &chunk->bytes, error) &&
        account_charge(account, RESOURCE_DESCRIPTORS, 1, &chunk->descriptor, error))
        return chunk;
    asset_unref(&chunk->asset);
    return NULL;
}

static bool chunk_take(Chunk *chunk, Resident *resident)
{
    uint64_t size_bytes = layout_guarded_bytes(resident->size_bytes);

    for (guint i = 0; i < chunk->gaps->len; i++) {
        Gap *gap = &g_array_index(chunk->gaps, Gap, i);

        if (gap->size_bytes < size_bytes)
            continue;
        resident->chunk = asset_ref(&chunk->asset);
        resident->offset = gap->offset + GUARD_BYTES;
        *gap = (Gap){gap->offset + size_bytes, gap->size_bytes - size_bytes};
        if (gap->size_bytes == 0)
            g_array_remove_index(chunk->gaps, i);
        return true;
    }
    return false;
}

static void chunk_give_back(Chunk *chunk, const Resident *resident)
{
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

void resident_ref(HeldResident *held)
{
    held->refs++;
}

void resident_unref(HeldResident *held)
{
    if (--held->refs > 0)
        return;
    resident_clear_order(&held->resident);
    if (held->resident.chunk)
        chunk_give_back((Chunk *)held->resident.chunk, &held->resident);
    charge_refund(&held->charge);
    g_free(held);
}

HeldResident *resident_find(Connection *connection, uint64_t id, GError **error)
{
    HeldResident *held = g_hash_table_lookup(connection->residents, &id);

    if (!held)
        fail(error, STATUS_INVALID, "this connection has no resident %" PRIu64, id);
    return held;
}

/* The GPU with the most room, among those that could ever hold it, and healthy if any is. */
static unsigned roomiest_gpu(Server *server, uint64_t size_bytes)
{
    const Fleet *fleet = crew_lock(server->crew);
    int64_t best_score = INT64_MIN;
    unsigned best = 0;

    for (const Gpu *gpu = fleet->gpus; gpu < fleet->gpus + fleet->gpu_count; gpu++) {
        const Ledger *ledger = &gpu->ledger;
        int64_t score = (int64_t)ledger_idle_room_bytes(ledger);

        if (gpu->sickness)
            score = -1;
        if (ledger_capacity_bytes(ledger->total_bytes) < size_bytes)
            score = INT64_MIN + 1 + (int64_t)ledger->total_bytes;
        if (score > best_score) {
            best_score = score;
            best = gpu->index;
        }
    }
    crew_unlock(server->crew);
    return best;
}

static bool choose_gpu(Request *request, uint64_t size_bytes, unsigned *gpu, GError **error)
{
    Connection *connection = request->connection;
    const char *device = NULL;
    uint64_t beside = 0;

    if (!request_uint(request, "beside", &beside, error) ||
        !request_string(request, "device", &device, error))
        return false;
    if (beside && device)
        return fail(error, STATUS_INVALID, "\"beside\" and \"device\" cannot both be given");
    if (device)
        return server_find_device(connection->server, device, gpu, error);

    const HeldResident *other = beside ? resident_find(connection, beside, error) : NULL;
    *gpu = other ? other->gpu : roomiest_gpu(connection->server, size_bytes);
    return !beside || other;
}

static uint64_t chunk_size_bytes(const Connection *connection, unsigned gpu, uint64_t needed_bytes)
{
    const Budget *budget = &connection_account(connection)->budget;
    uint64_t held_bytes = 0;
    const Chunk *chunk;

    list_for_each(chunk, &connection->chunks)
        held_bytes += chunk->gpu == gpu ? chunk->asset.size_bytes : 0;
    /* Room to grow into is not worth being refused for. */
    held_bytes = MIN(held_bytes, connection->server->devices->devices[gpu].memory_bytes / 64);
    held_bytes =
        MIN(held_bytes,
            (budget->limits[RESOURCE_RESIDENT_BYTES] - budget->used[RESOURCE_RESIDENT_BYTES]) / 4);
    if (needed_bytes <= SHARED_RESIDENT_MAX_BYTES)
        needed_bytes = MAX(needed_bytes, MIN(held_bytes, SHARED_CHUNK_MAX_BYTES));
    return round_up(needed_bytes, LEDGER_GRAIN_BYTES);
}

static bool place(Connection *connection, HeldResident *held, GError **error)
{
    uint64_t needed_bytes = layout_guarded_bytes(held->resident.size_bytes);
    uint64_t capacity_bytes =
        ledger_capacity_bytes(connection->server->devices->devices[held->gpu].memory_bytes);
    Chunk *chunk;

    if (round_up(needed_bytes, LEDGER_GRAIN_BYTES) > capacity_bytes)
        return fail(error, STATUS_TOO_LARGE,
                    "a resident of %" PRIu64
                    " bytes is too large for GPU %u, which can give at most %" PRIu64,
                    held->resident.size_bytes, held->gpu, capacity_bytes);
    list_for_each(chunk, &connection->chunks) {
        if (chunk->gpu == held->gpu && chunk_take(chunk, &held->resident))
            return true;
    }

    chunk = chunk_new(connection, held->gpu, chunk_size_bytes(connection, held->gpu, needed_bytes),
                      error);
    if (!chunk)
        return false;
    chunk_take(chunk, &held->resident);
    asset_unref(&chunk->asset);
    return true;
}

typedef struct {
    Request *request;
    HeldResident *held;
} Creation;

static void on_cleared(Ticket *ticket)
{
    g_autofree Creation *creation = ticket->data;
    Connection *connection = ticket->connection;
    const Resident *resident = &creation->held->resident;
    Chunk *chunk = (Chunk *)resident->chunk;
    cJSON *reply = reply_new(ticket->job.status, ticket->job.message);

    if (ticket->job.status == STATUS_OK) {
        json_add_uint(reply, "resident", resident->id);
        json_add_uint(reply, "gpu", chunk->gpu);
        /* A large resident's chunk is its own, so that freeing it frees the memory. */
        if (!chunk->listed &&
            layout_guarded_bytes(resident->size_bytes) <= SHARED_RESIDENT_MAX_BYTES) {
            list_append(&connection->chunks, &chunk->link, chunk);
            chunk->listed = true;
        }
    } else {
        g_hash_table_remove(connection->residents, &resident->id);
    }
    resident_unref(creation->held);
    ticket_free(ticket);
    request_reply(creation->request, reply);
}

static void clear(Request *request, HeldResident *held)
{
    const Chunk *chunk = (Chunk *)held->resident.chunk;
    struct {
        Record head;
        RecordBuffer buffer;
    } record = {{.version = RECORD_VERSION,
                 .size_bytes = sizeof record,
                 .timeout_ms = RECORD_DEFAULT_TIMEOUT_MS,
                 .priority = INT32_MAX,
                 .device = -1,
                 .buffer_count = 1},
                {.kind = BUFFER_RESIDENT,
                 .access = ACCESS_REPLACE,
                 .size_bytes = held->resident.size_bytes,
                 .resident = held->resident.id}};
    Creation *creation = g_memdup2(&(Creation){request, held}, sizeof(Creation));
    Ticket *ticket =
        ticket_submit(request->connection, &record, sizeof record, on_cleared, creation);

    if (ticket) {
        ticket->job.clears = true;
        ticket->job.device_bytes = chunk->listed ? 0 : chunk->asset.size_bytes;
    }
}

bool resident_create(Request *request, GError **error)
{
    Connection *connection = request->connection;
    uint64_t size_bytes = 0;
    unsigned gpu = 0;

    if (!request_require(request, "size", error) ||
        !request_uint(request, "size", &size_bytes, error) ||
        !choose_gpu(request, size_bytes, &gpu, error))
        return false;

    HeldResident *held = g_new(HeldResident, 1);
    *held = (HeldResident){
        .resident = {.id = asset_next_id(), .size_bytes = size_bytes}, .gpu = gpu, .refs = 1};
    if (!account_charge(connection_account(connection), RESOURCE_HANDLES, 1, &held->charge,
                        error) ||
        !place(connection, held, error)) {
        resident_unref(held);
        return false;
    }
    resident_ref(held);
    g_hash_table_insert(connection->residents, &held->resident.id, held);
    clear(request, held);
    return true;
}
