#include "daemon/admission/resident_handles.h"

#include "daemon/base/error.h"

#include <inttypes.h>

ResidentHandle *resident_handle_new(Client *client, HeldResident *held)
{
    ResidentHandle *handle = g_new(ResidentHandle, 1);

    *handle = (ResidentHandle){.id = asset_next_id(), .held = held};
    resident_ref(held);
    g_hash_table_insert(client->residents, &handle->id, handle);
    return handle;
}

void resident_handle_free(void *handle)
{
    resident_unref(((ResidentHandle *)handle)->held);
    charge_refund(&((ResidentHandle *)handle)->charge);
    g_free(handle);
}

void resident_take_over(Client *client, uint64_t id, HeldResident *heir)
{
    ResidentHandle *handle = g_hash_table_lookup(client->residents, &id);

    heir->is_made = true;
    resident_ref(heir);
    resident_unref(handle->held);
    handle->held = heir;
}

HeldResident *resident_find(Client *client, uint64_t id, GError **error)
{
    const ResidentHandle *handle = g_hash_table_lookup(client->residents, &id);

    if (!handle)
        fail(error, STATUS_INVALID, "this connection has no resident %" PRIu64, id);
    return handle ? handle->held : NULL;
}

HeldResident *resident_of_request(const Request *request, GError **error)
{
    uint64_t id = 0;

    if (!request_require(request, "resident", error) ||
        !request_uint(request, "resident", &id, error))
        return NULL;

    HeldResident *held = resident_find(request->client, id, error);
    if (!held || held->is_made)
        return held;
    fail(error, STATUS_INVALID, "resident %" PRIu64 " is still being made", id);
    return NULL;
}
