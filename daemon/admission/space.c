#include "daemon/admission/space.h"

static int compare_sizes(const void *a, const void *b)
{
    return (GPOINTER_TO_SIZE(a) > GPOINTER_TO_SIZE(b)) -
           (GPOINTER_TO_SIZE(a) < GPOINTER_TO_SIZE(b));
}

void space_init(Space *space, const Account *account)
{
    *space = (Space){.account = account, .demands = g_tree_new(compare_sizes)};
}

void space_clear(Space *space)
{
    g_assert(space->chunk_bytes == 0 && space->leaving_bytes == 0);
    g_assert(g_tree_nnodes(space->demands) == 0);
    g_tree_unref(space->demands);
}

int64_t space_room_bytes(const Space *space)
{
    uint64_t limit_bytes = space->usable_bytes;

    if (space->account)
        limit_bytes = space->account->budget.limits[RESOURCE_RESIDENT_BYTES];
    return (int64_t)limit_bytes - (int64_t)(space->chunk_bytes + space->reserved_bytes);
}

int64_t space_spare_bytes(const Space *space)
{
    uint64_t buffer_bytes = space_demand_below(space, UINT64_MAX);

    if (space->is_awaited)
        buffer_bytes = MAX(buffer_bytes, space->headroom_bytes);
    return space_room_bytes(space) - (int64_t)buffer_bytes;
}

uint64_t space_demand_below(const Space *space, uint64_t bound_bytes)
{
    GTreeNode *above = g_tree_lower_bound(space->demands, GSIZE_TO_POINTER(bound_bytes));
    GTreeNode *node = above ? g_tree_node_previous(above) : g_tree_node_last(space->demands);

    return node ? GPOINTER_TO_SIZE(g_tree_node_key(node)) : 0;
}

void space_count_demand(Space *space, uint64_t size_bytes, int change)
{
    void *key = GSIZE_TO_POINTER(size_bytes);
    size_t jobs = GPOINTER_TO_SIZE(g_tree_lookup(space->demands, key)) + change;

    if (change > 0)
        space->headroom_bytes = MAX(space->headroom_bytes, size_bytes);
    if (jobs > 0)
        g_tree_insert(space->demands, key, GSIZE_TO_POINTER(jobs));
    else
        g_tree_remove(space->demands, key);
}
