#include "daemon/scheduler/supply.h"

#include "daemon/scheduler/hazards.h"

/* What one executor keeps loaded. Past either limit, the half that was used least lately goes. */
#define EXECUTOR_MAX_MODULES 256
#define EXECUTOR_MAX_MODULE_BYTES ((uint64_t)256 << 20)
/* Unloading and unpinning wait this long for an idle context, and then hold new jobs back. */
#define GARBAGE_WAIT_NS (100 * NS_PER_MS)

typedef struct {
    uint64_t id;
    uint64_t module_bytes; /* 0 for anything else */
    uint64_t used_serial;
} HeldAsset;

bool supply_needs_idle(const ExecutorState *executor, const Job *job, int64_t now_ns)
{
    if (executor->garbage_since_ns && now_ns - executor->garbage_since_ns > GARBAGE_WAIT_NS)
        return true;
    for (uint32_t i = 0; i < job->spec.asset_count; i++) {
        const Asset *asset = job->spec.assets[i];

        if (asset->kind != ASSET_REGION && !g_hash_table_contains(executor->assets, &asset->id))
            return true;
    }
    return hazards_needs_rollback(job);
}

void supply_drop(ExecutorState *executor, uint64_t id)
{
    const HeldAsset *held = g_hash_table_lookup(executor->assets, &id);

    if (!held || executor->state != EXECUTOR_ACTIVE)
        return;
    executor->module_count -= held->module_bytes > 0;
    executor->module_bytes -= held->module_bytes;
    g_hash_table_remove(executor->assets, &id);
    executor_post(executor, (Command){COMMAND_DETACH, .id = id});
    if (executor->inflight.length > 0 && !executor->garbage_since_ns)
        executor->garbage_since_ns = executor->used_ns;
}

/* An executor that was told to make a chunk, and could not, would try again for the next job that
 * names it. By then another may have made it, and there would be two. */
void supply_note_return(ExecutorState *executor, const Job *job)
{
    if (job->spec.clears && job->uses[0].resident->chunk->fd < 0)
        supply_drop(executor, job->uses[0].resident->chunk->id);
}

void supply_survey_if_idle(Gpu *gpu, int64_t now_ns)
{
    ExecutorState *executor;

    list_for_each(executor, &gpu->executors) {
        if (now_ns < gpu->survey_at_ns || executor->inflight.length > 0 || executor->surveying)
            return;
    }
    list_for_each(executor, &gpu->executors) {
        if (executor->state != EXECUTOR_ACTIVE)
            continue;
        executor->surveying = true;
        executor_post(executor, (Command){.type = COMMAND_SURVEY});
        gpu->survey_at_ns = now_ns + SURVEY_INTERVAL_NS;
        gpu->scheduler->pokes |= gpu_bit(gpu->index);
    }
}

static int compare_use(const void *a, const void *b)
{
    const HeldAsset *first = a, *second = b;

    return (first->used_serial > second->used_serial) - (first->used_serial < second->used_serial);
}

/* The executor has nothing in flight, since a module is about to be loaded. */
static void evict_modules(ExecutorState *executor)
{
    g_autoptr(GList) held_assets =
        g_list_sort(g_hash_table_get_values(executor->assets), compare_use);

    for (const GList *link = held_assets; link; link = link->next) {
        const HeldAsset *held = link->data;

        if (executor->module_count <= EXECUTOR_MAX_MODULES / 2 &&
            executor->module_bytes <= EXECUTOR_MAX_MODULE_BYTES / 2)
            break;
        if (held->module_bytes > 0 && held->used_serial < executor->serial)
            supply_drop(executor, held->id);
    }
}

/* Returns whether the executor has to load a module for it. */
static bool supply_asset(ExecutorState *executor, Asset *asset)
{
    unsigned gpu = executor->gpu->index;
    HeldAsset *held = g_hash_table_lookup(executor->assets, &asset->id);
    bool is_new = !held;

    if (is_new) {
        held = g_new0(HeldAsset, 1);
        held->id = asset->id;
        if (asset->kind == ASSET_MODULE) {
            held->module_bytes = g_bytes_get_size(asset->images[gpu]);
            executor->module_count++;
            executor->module_bytes += held->module_bytes;
        }
        g_hash_table_insert(executor->assets, &held->id, held);
        asset->seen_by |= gpu_bit(gpu);
        executor_post(executor, (Command){COMMAND_ATTACH, .asset = asset});
    }
    held->used_serial = executor->serial;
    return is_new && asset->kind == ASSET_MODULE;
}

void supply_job(ExecutorState *executor, const Job *job)
{
    Asset *doorbell = job->spec.entity->doorbell;
    bool was_idle = executor->inflight.length == 1, loading = false;

    if (doorbell && was_idle && executor->kind == EXECUTOR_SHARED)
        supply_asset(executor, doorbell);
    for (uint32_t i = 0; i < job->spec.asset_count; i++)
        loading |= supply_asset(executor, job->spec.assets[i]);
    if (loading && (executor->module_count > EXECUTOR_MAX_MODULES ||
                    executor->module_bytes > EXECUTOR_MAX_MODULE_BYTES))
        evict_modules(executor);
    for_each_use(use, job) {
        if (use->resident->rollback)
            executor_post(executor, (Command){COMMAND_ROLLBACK, .resident = use->resident});
    }
}
