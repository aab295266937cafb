#include "daemon/admission/residents.h"

#include "daemon/admission/regions.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "daemon/ipc/layout.h"
#include "daemon/scheduler/hazards.h"
#include "daemon/scheduler/supply.h"
#include "protocol/shm.h"

/* ---- Copies --------------------------------------------------------------------------------- */

static void copy_init(ResidentCopy *copy, HeldResident *held, unsigned gpu)
{
    *copy = (ResidentCopy){.resident = {.id = asset_next_id(), .size_bytes = held->size_bytes},
                           .held = held,
                           .gpu = gpu,
                           .refs = 1};
}

void copy_unref(ResidentCopy *copy)
{
    if (--copy->refs <= 1 && copy != &copy->held->unbound)
        admission_note_change(copy->held->client->admission);
    if (copy->refs > 0)
        return;
    hazards_clear(&copy->resident);
    if (copy->resident.chunk) {
        g_queue_unlink(&chunk_of(&copy->resident)->copies, &copy->link);
        chunk_give_back(&copy->resident);
    }
    if (copy->region)
        asset_unref(copy->region);
    g_free(copy->failure);
    g_free(copy);
}

/* Takes a copy that has been given its place in a chunk. */
static ResidentCopy *keep_copy(const ResidentCopy *placed)
{
    ResidentCopy *copy = g_memdup2(placed, sizeof *placed);

    g_assert(!copy->held->copies[copy->gpu]);
    list_append(&chunk_of(&copy->resident)->copies, &copy->link, copy);
    return copy->held->copies[copy->gpu] = copy;
}

static ResidentCopy *add_copy(HeldResident *held, unsigned gpu, bool alone, uint64_t shared_bytes,
                              GError **error)
{
    ResidentCopy copy;

    copy_init(&copy, held, gpu);
    if (!chunks_place(held->client, &copy.resident, gpu, alone, shared_bytes, error))
        return NULL;
    return keep_copy(&copy);
}

ResidentCopy *resident_add_copy(HeldResident *held, unsigned gpu, uint64_t shared_bytes,
                                GError **error)
{
    return add_copy(held, gpu, resident_is_alone(held), shared_bytes, error);
}

bool resident_add_copy_in(HeldResident *held, Chunk *emptied)
{
    ResidentCopy copy;

    copy_init(&copy, held, emptied->gpu);
    return chunk_reuse(emptied, held->client, &copy.resident, resident_is_alone(held)) &&
           keep_copy(&copy);
}

bool resident_add_host_copy(HeldResident *held, int fd, GError **error)
{
    g_assert(!held->host);
    if (fd < 0)
        fd = shm_create("gpuq-resident", MAX(held->size_bytes, 1));
    if (fd < 0)
        return fail_errno(error, "cannot make host memory for a resident");

    Asset *region = region_new(held->client, fd, error);
    if (!region)
        return false;
    copy_init(held->host = g_new(ResidentCopy, 1), held, IN_HOST);
    held->host->region = region;
    held->host->resident.is_in_host = true;
    return true;
}

void resident_drop_copy(HeldResident *held, unsigned gpu)
{
    g_assert(gpu != held->gpu && gpu != held->good);
    g_clear_pointer(gpu == IN_HOST ? &held->host : &held->copies[gpu], copy_unref);
    resident_settle_charge(held);
}

bool resident_would_share(const HeldResident *held)
{
    return !resident_is_alone(held) &&
           layout_guarded_bytes(held->size_bytes) <= SHARED_RESIDENT_MAX_BYTES;
}

static bool is_spilled(const HeldResident *held)
{
    for (unsigned i = 0; i < held->client->admission->devices->count; i++) {
        if (resident_is_on(held, i) && !copy_is_leaving(held->copies[i]))
            return false;
    }
    return true;
}

void resident_settle_charge(HeldResident *held)
{
    if (!is_spilled(held))
        charge_refund(&held->spilled);
    else if (!held->spilled.account)
        account_impose(client_account(held->client), RESOURCE_SPILLED_BYTES, held->size_bytes,
                       &held->spilled);
}

static void outdate(ResidentCopy *copy)
{
    if (copy) {
        copy->is_current = false;
        copy->filled_by = 0;
    }
}

void resident_note_write(HeldResident *held, unsigned gpu)
{
    for (unsigned i = 0; i < held->client->admission->devices->count; i++)
        outdate(held->copies[i]);
    outdate(held->host);
    held->gpu = gpu;
    held->is_displaced &= gpu == IN_HOST;
    resident_latest(held)->is_current = true;
    resident_settle_charge(held);
}

/* ---- Spare copies --------------------------------------------------------------------------- */

bool copy_is_spare(const HeldResident *held, unsigned gpu)
{
    if (!resident_copy(held, gpu) || gpu == held->gpu || gpu == held->good)
        return false;
    if (gpu == IN_HOST)
        return !held->spilled.account;

    bool is_open = admission_open_gpus(held->client->admission) & gpu_bit(gpu);
    bool is_awaited_home = held->has_home && gpu == held->origin && held->gpu != IN_HOST;
    return !(is_awaited_home && is_open) && held->in_window == 0;
}

bool residents_drop_host_copies(Admission *admission, const Account *account)
{
    const uint64_t *used = admission->machine.used, *limits = admission->machine.limits;
    bool limit_is_nearer =
        limits[RESOURCE_PINNED_BYTES] + account->budget.used[RESOURCE_PINNED_BYTES] <
        account->budget.limits[RESOURCE_PINNED_BYTES] + used[RESOURCE_PINNED_BYTES];
    bool has_more = false;
    HeldResident *held;

    list_for_each(held, &admission->scattered) {
        if (!held->host || held->spilled.account ||
            !(limit_is_nearer || client_account(held->client) == account))
            continue;
        if (copy_is_spare(held, IN_HOST) && copy_is_at_rest(held->host))
            resident_drop_copy(held, IN_HOST);
        else
            has_more |= held->jobs > held->turns.length;
    }
    return has_more;
}

bool residents_have_room(const Client *client, unsigned gpu, uint64_t size_bytes, bool alone)
{
    int64_t needed_bytes = (int64_t)round_up(layout_guarded_bytes(size_bytes), LEDGER_GRAIN_BYTES);

    return (!alone && chunks_have_gap(client, gpu, size_bytes)) ||
           (space_spare_bytes(client->quota) >= needed_bytes &&
            space_spare_bytes(&client->admission->gpus[gpu].space) >= needed_bytes);
}

/* Returns whether there is then room for a new resident. */
static bool drop_spares(Client *client, unsigned gpu, uint64_t size_bytes, bool alone)
{
    Admission *admission = client->admission;
    HeldResident *held;

    list_for_each(held, &admission->scattered) {
        if (residents_have_room(client, gpu, size_bytes, alone))
            return true;
        for (unsigned i = 0; i < admission->devices->count; i++) {
            bool helps = i == gpu || held->client->quota == client->quota;

            if (helps && copy_is_spare(held, i) && copy_is_at_rest(held->copies[i]))
                resident_drop_copy(held, i);
        }
    }
    return residents_have_room(client, gpu, size_bytes, alone);
}

/* ---- Residents ------------------------------------------------------------------------------ */

bool resident_start_spilled(HeldResident *held, GError **error)
{
    Admission *admission = held->client->admission;
    Account *account = client_account(held->client);

    if (!account_has_room(account, RESOURCE_SPILLED_BYTES, MAX(held->size_bytes, 1), error))
        return false;
    if (!resident_add_host_copy(held, -1, NULL)) {
        residents_drop_host_copies(admission, account);
        if (!resident_add_host_copy(held, -1, error))
            return false;
    }
    held->good = IN_HOST;
    resident_note_write(held, IN_HOST);
    resident_drop_copy(held, held->origin);
    /* What filled the GPU may have gone since it was measured. */
    supply_survey_if_idle(&worker_pool_lock(admission->workers)->gpus[held->origin],
                          clock_now_ns());
    worker_pool_unlock(admission->workers);
    return true;
}

void residents_blame_spilling(GError **error, const GError *reason)
{
    if (!reason || !error || (*error)->code != STATUS_BUSY)
        return;

    g_autoptr(GError) refusal = g_steal_pointer(error);
    fail(error, STATUS_BUSY, "%s; nor can more be spilled: %s", refusal->message, reason->message);
}

/* With no room and no leave to spill, the GPU is tried all the same, and says why it cannot. */
static bool find_first_place(HeldResident *held, bool alone, GError **error)
{
    g_autoptr(GError) reason = NULL;

    if (!chunks_check_size(held->client, held->origin, held->size_bytes, error))
        return false;
    admission_read_gpus(held->client->admission);

    /* It could only come back to the same room later. */
    bool is_first = held->client->quota->chunk_bytes == 0 &&
                    held->client->admission->gpus[held->origin].space.chunk_bytes == 0;
    if (!drop_spares(held->client, held->origin, held->size_bytes, alone) && !is_first &&
        resident_start_spilled(held, &reason))
        return true;
    if (!add_copy(held, held->origin, alone, 0, error)) {
        residents_blame_spilling(error, reason);
        return false;
    }
    resident_note_write(held, held->origin);
    return true;
}

HeldResident *resident_new(Client *client, unsigned gpu, uint64_t size_bytes, bool alone,
                           GError **error)
{
    Admission *admission = client->admission;
    HeldResident *held = g_malloc0(sizeof *held + admission->devices->count * sizeof(void *));

    held->client = client;
    held->size_bytes = size_bytes;
    held->refs = 1;
    held->origin = held->good = gpu;
    copy_init(&held->unbound, held, IN_HOST);
    list_append(&admission->residents, &held->link, held);
    if (!account_charge(client_account(client), RESOURCE_HANDLES, 1, &held->charge, error) ||
        !find_first_place(held, alone, error)) {
        resident_unref(held);
        return NULL;
    }
    return held;
}

void resident_ref(HeldResident *held)
{
    held->refs++;
}

void resident_unref(HeldResident *held)
{
    if (--held->refs > 0)
        return;

    Admission *admission = held->client->admission;
    for (unsigned i = 0; i < admission->devices->count; i++)
        g_clear_pointer(&held->copies[i], copy_unref);
    g_clear_pointer(&held->host, copy_unref);
    g_queue_unlink(&admission->residents, &held->link);
    if (held->scattered_link.data)
        g_queue_unlink(&admission->scattered, &held->scattered_link);
    charge_refund(&held->charge);
    charge_refund(&held->spilled);
    g_free(held->name);
    g_free(held->note);
    g_free(held);
}
