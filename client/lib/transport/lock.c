#include "client/lib/transport/lock.h"

#include "client/lib/transport/send.h"

#include <sys/eventfd.h>

static void release_regions(gpuq_client *client, Region *unwanted)
{
    for (Region *next; unwanted; unwanted = next) {
        next = unwanted->next_unwanted;
        client_release(client, unwanted->id);
        region_free(unwanted);
    }
}

void client_unlock(gpuq_client *client)
{
    Region *unwanted = memory_take_unwanted(&client->memory);
    bool bell_due = client->bell_due;

    client->bell_due = false;
    pthread_mutex_unlock(&client->lock);
    if (bell_due)
        client_send(client, "\n", -1);
    if (bell_due && client->doorbell >= 0)
        eventfd_write(client->doorbell, 1);
    if (unwanted)
        release_regions(client, unwanted);
}
