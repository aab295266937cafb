/* Each allocation is a region of its own, so that accesses are checked against it. */
#include "simulator/machine/heap.h"
#include "simulator/machine/space.h"

#include <pthread.h>

enum {
    DEFAULT_BYTES = 8 << 20, /* The driver's default. */
    OVERHEAD_BYTES = 64,
    UNIT_BYTES = 1279019,
    UNITS_IN_NEXT = 24,
};

struct Heap {
    pthread_mutex_t lock;
    GHashTable *regions; /* By address. */
    uint64_t size_bytes, used_bytes;
    bool was_used;
};

/* A running kernel may still hold a reference. */
static void revoke_region(void *data)
{
    Region *region = data;

    region->readable = region->writable = false;
    space_remove(region);
}

Heap *heap_new(void)
{
    Heap *heap = g_new0(Heap, 1);

    heap->size_bytes = DEFAULT_BYTES;
    pthread_mutex_init(&heap->lock, NULL);
    heap->regions = g_hash_table_new_full(NULL, NULL, NULL, revoke_region);
    return heap;
}

void heap_free(Heap *heap)
{
    g_hash_table_unref(heap->regions);
    pthread_mutex_destroy(&heap->lock);
    g_free(heap);
}

bool heap_resize(Heap *heap, uint64_t size_bytes)
{
    pthread_mutex_lock(&heap->lock);

    bool is_new = !heap->was_used;

    if (is_new)
        heap->size_bytes = size_bytes;
    pthread_mutex_unlock(&heap->lock);
    return is_new;
}

/* As driver 580 does: whole units, of the largest kind that the heap has room for. */
static uint64_t largest_block_bytes(const Heap *heap)
{
    uint64_t usable_bytes = heap->size_bytes - heap->size_bytes / 32, unit_bytes = UNIT_BYTES;

    while (unit_bytes * UNITS_IN_NEXT <= usable_bytes)
        unit_bytes *= UNITS_IN_NEXT;
    return usable_bytes < unit_bytes ? usable_bytes : usable_bytes - usable_bytes % unit_bytes;
}

uint64_t heap_allocate(Heap *heap, int device, uint64_t size)
{
    uint64_t address = 0;

    pthread_mutex_lock(&heap->lock);

    bool fits =
        size > 0 && size <= largest_block_bytes(heap) && heap->used_bytes + size < heap->size_bytes;
    Region *region = fits ? space_allocate(device, size, "a block from malloc") : NULL;

    heap->was_used = true;
    if (region) {
        address = region->base;
        heap->used_bytes += size + OVERHEAD_BYTES;
        g_hash_table_insert(heap->regions, (void *)address, region);
    }
    pthread_mutex_unlock(&heap->lock);
    return address;
}

bool heap_release(Heap *heap, uint64_t address)
{
    pthread_mutex_lock(&heap->lock);

    const Region *region = g_hash_table_lookup(heap->regions, (void *)address);

    if (region)
        heap->used_bytes -= region->size + OVERHEAD_BYTES;

    bool found = g_hash_table_remove(heap->regions, (void *)address);

    pthread_mutex_unlock(&heap->lock);
    return found;
}
