#include "client/lib/transport/regions.h"

#include "client/lib/error.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* How many regions start at or before `address`. */
static size_t rank_of(const Memory *memory, const void *address)
{
    size_t low = 0, high = memory->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if ((uintptr_t)memory->regions[middle]->base <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Block *memory_find(const Memory *memory, const void *address)
{
    size_t rank = rank_of(memory, address);
    Region *region = rank ? memory->regions[rank - 1] : NULL;
    size_t offset = region ? (uintptr_t)address - (uintptr_t)region->base : 0;

    return region && offset < region->size_bytes ? &region->blocks[offset / region->block_bytes]
                                                 : NULL;
}

void region_free(Region *region)
{
    if (region->base)
        munmap(region->base, region->size_bytes);
    free(region);
}

static void discard(Memory *memory, Region *region)
{
    region->next_unwanted = memory->unwanted;
    memory->unwanted = region;
}

gpuq_status memory_add_region(Memory *memory, Region *region)
{
    size_t rank = rank_of(memory, region->base);

    if (memory->count == memory->capacity) {
        Region **regions =
            reallocarray(memory->regions, 2 * memory->capacity + 8, sizeof(Region *));

        if (!regions) {
            discard(memory, region);
            return error_no_memory();
        }
        memory->regions = regions;
        memory->capacity = 2 * memory->capacity + 8;
    }
    memmove(memory->regions + rank + 1, memory->regions + rank,
            (memory->count++ - rank) * sizeof(Region *));
    memory->regions[rank] = region;
    memory->idle_bytes += region->size_bytes;
    return GPUQ_OK;
}

void memory_trim(Memory *memory, size_t most_bytes, const Region *keep)
{
    size_t kept = 0;

    for (size_t i = 0; i < memory->count; i++) {
        Region *region = memory->regions[i];

        if (region->used == 0 && region != keep && memory->idle_bytes > most_bytes) {
            memory->idle_bytes -= region->size_bytes;
            discard(memory, region);
        } else {
            memory->regions[kept++] = region;
        }
    }
    memory->count = kept;
    memory->latest = NULL;
}

Block *memory_take_block(Memory *memory, Region *region, size_t size_bytes)
{
    Block *block = region->free ?: &region->blocks[region->carved++];
    region->free = block->next_free;
    if (region->used++ == 0)
        memory->idle_bytes -= region->size_bytes;
    *block = (Block){.region = region, .size_bytes = size_bytes, .refs = 1};
    memory->latest = region;
    return block;
}

void memory_unref(Memory *memory, Block *block)
{
    Region *region = block->region;

    if (--block->refs > 0)
        return;
    block->next_free = region->free;
    region->free = block;
    if (--region->used == 0)
        memory->idle_bytes += region->size_bytes;

    size_t most_bytes = memory->most_idle_bytes;
    if (memory->idle_bytes > most_bytes)
        memory_trim(memory, most_bytes, region->size_bytes <= most_bytes ? region : NULL);
}

void memory_clear(Memory *memory)
{
    for (size_t i = 0; i < memory->count; i++)
        region_free(memory->regions[i]);
    free(memory->regions);
}
