#include "daemon/admission/admission.h"

#include "daemon/base/error.h"

static void quota_free(void *space)
{
    space_clear(space);
    g_free(space);
}

void admission_init(Admission *admission, const Config *config, const DeviceList *devices)
{
    *admission = (Admission){
        .config = config,
        .devices = devices,
        .machine.limits = config->limits,
        .quotas = g_hash_table_new_full(NULL, NULL, NULL, quota_free),
        .keepers = g_hash_table_new(NULL, NULL),
        .accounts = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)account_free)};
    for (unsigned i = 0; i < devices->count; i++) {
        space_init(&admission->gpus[i].space, NULL);
        admission->gpus[i].space.usable_bytes =
            ledger_capacity_bytes(devices->devices[i].memory_bytes);
        admission->gpus[i].peers = devices->devices[i].peers;
        admission->unusable_gpus |= devices->devices[i].obstacle ? gpu_bit(i) : 0;
    }
    admission->sick_gpus = admission->unusable_gpus;
}

void admission_clear(Admission *admission)
{
    for (unsigned i = 0; i < admission->devices->count; i++)
        space_clear(&admission->gpus[i].space);
    g_hash_table_unref(admission->quotas);
    g_hash_table_unref(admission->keepers);
    g_hash_table_unref(admission->accounts);
}

static void read_memory(Space *space, const Gpu *gpu)
{
    const Ledger *ledger = &gpu->ledger;
    unsigned executors = MAX(gpu->executors.length, 1);
    uint64_t each_bytes =
        MIN(ledger->other_bytes / executors, ledger_context_bytes(ledger->total_bytes));

    /* After a shortage it says that nothing is free, until it has been measured again. */
    if (ledger->other_bytes == ledger->total_bytes)
        return;

    uint64_t free_bytes = ledger->total_bytes - ledger->other_bytes;
    uint64_t margin_bytes = MIN(ledger_context_bytes(ledger->total_bytes), free_bytes);
    space->usable_bytes = free_bytes - margin_bytes;
    space->slack_bytes = margin_bytes + (executors - 1) * each_bytes;
}

void admission_read_gpus(Admission *admission)
{
    const Scheduler *scheduler = worker_pool_lock(admission->workers);

    admission->sick_gpus = 0;
    for (const Gpu *gpu = scheduler->gpus; gpu < scheduler->gpus + scheduler->gpu_count; gpu++) {
        read_memory(&admission->gpus[gpu->index].space, gpu);
        admission->gpus[gpu->index].unseen_bytes = gpu->ledger.unseen_bytes;
        admission->sick_gpus |= gpu->sickness ? gpu_bit(gpu->index) : 0;
    }
    worker_pool_unlock(admission->workers);
}

uint64_t admission_free_bytes(const Admission *admission, unsigned gpu)
{
    const GpuPlan *plan = &admission->gpus[gpu];

    return MAX(space_room_bytes(&plan->space) - plan->unseen_bytes, 0);
}

void admission_review(Admission *admission)
{
    if (!admission->reviewing.place)
        timer_set(admission->timers, &admission->reviewing, 0, admission->review, admission);
}

bool admission_gpus_take_jobs(const Admission *admission, GpuMask gpus, GError **error)
{
    GpuMask draining = gpus & admission->draining_gpus;

    /* If all are merely set aside, the job waits for one to work again. */
    return !draining || (gpus & admission_open_gpus(admission)) ||
           fail(error, STATUS_BUSY, "GPU %d is draining, and the job can run on no other",
                __builtin_ctzll(draining));
}

bool admission_takes_jobs(const Admission *admission, GError **error)
{
    if (admission->stopping)
        return fail(error, STATUS_BUSY, "the daemon is stopping");
    return !admission->draining ||
           fail(error, STATUS_BUSY,
                "the daemon is draining, and takes no new jobs until it is resumed");
}

static void set_quotas(Account *account, const Config *config)
{
    Config own = config_for_user(config, account->uid);

    memcpy(account->quotas, own.quotas, sizeof account->quotas);
    account->budget.limits = account->quotas;
    account->max_timeout_ms = own.max_timeout_ns / NS_PER_MS;
    account->most_executors = own.policy.user_executors;
    account->most_device_bytes = own.quotas[RESOURCE_RESIDENT_BYTES];
}

void admission_reload(Admission *admission)
{
    GHashTableIter iter;
    void *account;

    scheduler_set_policy(worker_pool_lock(admission->workers), &admission->config->policy);
    g_hash_table_iter_init(&iter, admission->accounts);
    while (g_hash_table_iter_next(&iter, NULL, &account))
        set_quotas(account, admission->config);
    worker_pool_unlock(admission->workers);
}

Account *admission_account(Admission *admission, uid_t uid)
{
    Account *account = g_hash_table_lookup(admission->accounts, GUINT_TO_POINTER(uid));

    if (!account) {
        account = account_new(uid, admission->config->quotas, &admission->machine);
        set_quotas(account, admission->config);
        g_hash_table_insert(admission->accounts, GUINT_TO_POINTER(uid), account);
    }
    return account;
}

Space *admission_quota(Admission *admission, const Account *account)
{
    Space *space = g_hash_table_lookup(admission->quotas, account);

    if (!space) {
        space_init(space = g_new(Space, 1), account);
        g_hash_table_insert(admission->quotas, (Account *)account, space);
    }
    return space;
}

bool admission_find_device(const Admission *admission, const char *name, unsigned *gpu,
                           GError **error)
{
    for (*gpu = 0; *gpu < admission->devices->count; ++*gpu) {
        if (device_is_named(name, *gpu, admission->devices->devices[*gpu].uuid))
            return true;
    }
    return fail(error, STATUS_INVALID, "there is no GPU \"%.64s\"; the daemon has %u", name,
                admission->devices->count);
}

bool admission_find_devices(const Admission *admission, const char *names, GpuMask *gpus,
                            GError **error)
{
    g_auto(GStrv) each = g_strsplit(names, ",", -1);
    unsigned gpu;

    *gpus = 0;
    for (char **name = each; *name; name++) {
        if (!admission_find_device(admission, g_strstrip(*name), &gpu, error))
            return false;
        *gpus |= gpu_bit(gpu);
    }
    return *gpus || fail(error, STATUS_INVALID, "the list of GPUs is empty");
}

const char *admission_device_uuid(const Admission *admission, int gpu)
{
    return gpu >= 0 ? admission->devices->devices[gpu].uuid : "";
}
