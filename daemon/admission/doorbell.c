#include "daemon/admission/doorbell.h"

#include "daemon/base/error.h"

#include <sys/eventfd.h>
#include <unistd.h>

typedef struct {
    Asset asset;
    Admission *admission;
    Charge descriptor;
} Doorbell;

static void doorbell_free(Asset *asset)
{
    Doorbell *doorbell = (Doorbell *)asset;

    scheduler_forget(worker_pool_lock(doorbell->admission->workers), asset);
    worker_pool_unlock(doorbell->admission->workers);
    doorbell->descriptor.account->doorbell = NULL;
    charge_refund(&doorbell->descriptor);
    close(asset->fd);
    g_free(doorbell);
}

static Asset *doorbell_new(Client *client, GError **error)
{
    Doorbell doorbell = {
        .asset = {.id = asset_next_id(), .kind = ASSET_DOORBELL, .unused = doorbell_free},
        .admission = client->admission};

    if (!account_charge(client_account(client), RESOURCE_DESCRIPTORS, 1, &doorbell.descriptor,
                        error))
        return NULL;
    doorbell.asset.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (doorbell.asset.fd >= 0)
        return g_memdup2(&doorbell, sizeof doorbell);
    fail_errno(error, "cannot create a doorbell");
    charge_refund(&doorbell.descriptor);
    return NULL;
}

int doorbell_hold(Client *client, GError **error)
{
    Account *account = client_account(client);

    if (!account->doorbell && !(account->doorbell = doorbell_new(client, error)))
        return -1;
    if (!client->entity.doorbell) {
        worker_pool_lock(client->admission->workers);
        client->entity.doorbell = asset_ref(account->doorbell);
        worker_pool_unlock(client->admission->workers);
    }
    return account->doorbell->fd;
}
