#include "daemon/scheduler/account.h"

#include "daemon/base/error.h"

#include <inttypes.h>

static const struct {
    const char *noun, *setting;
} RESOURCES[RESOURCE_COUNT] = {
    [RESOURCE_CONNECTIONS] = {"connections", "connections"},
    [RESOURCE_DESCRIPTORS] = {"descriptors", "descriptors"},
    [RESOURCE_HANDLES] = {"modules and residents", "handles"},
    [RESOURCE_JOBS] = {"jobs", "jobs"},
    [RESOURCE_QUEUED_BYTES] = {"bytes of queued jobs", "queued_bytes"},
    [RESOURCE_PINNED_BYTES] = {"bytes of pinned memory", "pinned_memory"},
    [RESOURCE_RESIDENT_BYTES] = {"bytes of device memory", "device_memory"},
    [RESOURCE_STORED_BYTES] = {"bytes of detached jobs and their results", "stored_bytes"},
    [RESOURCE_SPILLED_BYTES] = {"bytes of spilled residents", "spilled_memory"},
};

Account *account_new(uid_t uid, const uint64_t *quotas, Budget *machine)
{
    Account *account = g_new0(Account, 1);

    account->uid = uid;
    account->budget.limits = quotas;
    account->machine = machine;
    return account;
}

void account_free(Account *account)
{
    for (int i = 0; i < RESOURCE_COUNT; i++)
        g_assert(account->budget.used[i] == 0);
    g_assert(account->device_bytes == 0 && RB_EMPTY(&account->priority_queues));
    g_free(account);
}

static bool has_room(const Budget *budget, const char *section, Resource resource, uint64_t amount,
                     GError **error)
{
    uint64_t limit = budget->limits[resource], used = budget->used[resource];

    if (used <= limit && amount <= limit - used)
        return true;
    if (amount > limit)
        return fail(error, STATUS_TOO_LARGE,
                    "%" PRIu64 " %s are past the limit of %" PRIu64 " (%s.%s)", amount,
                    RESOURCES[resource].noun, limit, section, RESOURCES[resource].setting);
    return fail(error, STATUS_BUSY,
                "%" PRIu64 " of %" PRIu64
                " %s are in use (%s.%s), which leaves no room for %" PRIu64 " more",
                used, limit, RESOURCES[resource].noun, section, RESOURCES[resource].setting,
                amount);
}

bool account_charge(Account *account, Resource resource, uint64_t amount, Charge *charge,
                    GError **error)
{
    if (!has_room(&account->budget, "quotas", resource, amount, error) ||
        !has_room(account->machine, "limits", resource, amount, error))
        return false;
    account_impose(account, resource, amount, charge);
    return true;
}

bool account_has_room(const Account *account, Resource resource, uint64_t amount, GError **error)
{
    return amount == 0 || (has_room(&account->budget, "quotas", resource, amount, error) &&
                           has_room(account->machine, "limits", resource, amount, error));
}

bool account_could_grant(const Account *account, Resource resource, uint64_t amount, GError **error)
{
    return has_room(&(Budget){.limits = account->budget.limits}, "quotas", resource, amount,
                    error) &&
           has_room(&(Budget){.limits = account->machine->limits}, "limits", resource, amount,
                    error);
}

void account_impose(Account *account, Resource resource, uint64_t amount, Charge *charge)
{
    account->budget.used[resource] += amount;
    account->machine->used[resource] += amount;
    *charge = (Charge){account, resource, amount};
}

void charge_refund(Charge *charge)
{
    if (!charge->account)
        return;
    charge->account->budget.used[charge->resource] -= charge->amount;
    charge->account->machine->used[charge->resource] -= charge->amount;
    *charge = (Charge){0};
}
