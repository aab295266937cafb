#include "client/lib/transport/client.h"

#include <poll.h>

gpuq_client *client_ref(gpuq_client *client)
{
    atomic_fetch_add_explicit(&client->refs, 1, memory_order_relaxed);
    return client;
}

gpuq_status client_check(const gpuq_client *client)
{
    if (!client)
        return error_set(GPUQ_INVALID, "the client is NULL");
    if (client->forked)
        return error_set(GPUQ_INVALID, "handles do not survive fork(); connect again in the child");
    return GPUQ_OK;
}

int gpuq_poll_fd(const gpuq_client *client)
{
    return client ? client->poll_fd : -1;
}

bool gpuq_is_connected(const gpuq_client *client)
{
    return client && !client->forked &&
           poll(&(struct pollfd){.fd = client->socket, .events = POLLRDHUP}, 1, 0) <= 0;
}

const char *gpuq_client_warning(const gpuq_client *client)
{
    if (!client || !client->ignores_visible_devices)
        return NULL;
    return "CUDA_VISIBLE_DEVICES does not limit where the daemon runs jobs; set GPUQ_DEVICES, "
           "with the indices or UUIDs that `gpuq status` shows";
}

size_t gpuq_device_count(const gpuq_client *client)
{
    return client ? client->device_count : 0;
}

const char *gpuq_device_uuid(const gpuq_client *client, size_t index)
{
    return index < gpuq_device_count(client) ? client->devices[index].uuid : NULL;
}

unsigned gpuq_device_sm(const gpuq_client *client, size_t index)
{
    return index < gpuq_device_count(client) ? client->devices[index].sm : 0;
}

bool gpuq_device_is_allowed(const gpuq_client *client, size_t index)
{
    return index < gpuq_device_count(client) && client->devices[index].is_allowed;
}

bool gpuq_is_simulated(const gpuq_client *client)
{
    return client && client->simulated;
}

gpuq_status client_find_device(const gpuq_client *client, const char *name, int32_t *index)
{
    for (size_t i = 0; i < client->device_count; i++) {
        if (device_is_named(name, i, client->devices[i].uuid)) {
            *index = (int32_t)i;
            return GPUQ_OK;
        }
    }
    return error_set(GPUQ_INVALID, "there is no GPU \"%.64s\"; the daemon has %zu", name,
                     client->device_count);
}
