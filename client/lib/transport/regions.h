/* Memory that the daemon's executors can reach: sealed memfds, called regions, each passed once and
 * cut into blocks of one size. It holds gpuq_alloc() memory, modules' images, and the copies that
 * stand in for ordinary memory while a job runs. This module keeps the books and does no I/O. Any
 * thread calls it, with the client's lock. */
#pragma once

#include "client/lib/gpuq.h"

typedef struct Region Region;

typedef struct Block {
    Region *region;
    struct Block *next_free;
    size_t size_bytes; /* as asked for */
    unsigned refs;
    bool held; /* by the application, until gpuq_free() */
} Block;

struct Region {
    uint64_t id;
    char *base;
    size_t size_bytes, block_bytes;
    size_t block_count, carved, used; /* blocks past `carved` have never been handed out */
    Block *free;
    Region *next_unwanted;
    Block blocks[];
};

typedef struct {
    Region **regions; /* by address */
    size_t count, capacity;
    Region *latest;    /* the last to have given a block */
    size_t idle_bytes; /* in regions with no block in use */
    /* Those are kept up to this, since pinning one again costs more than filling it. */
    size_t most_idle_bytes;
    Region *unwanted;
} Memory;

static inline size_t block_offset(const Block *block)
{
    return (size_t)(block - block->region->blocks) * block->region->block_bytes;
}

static inline char *block_data(const Block *block)
{
    return block->region->base + block_offset(block);
}

void region_free(Region *region);
/* Takes an empty region. If that fails, the region becomes unwanted. */
gpuq_status memory_add_region(Memory *memory, Region *region);
/* Gives up empty regions, other than `keep`, until no more than `most_bytes` of them are left. */
void memory_trim(Memory *memory, size_t most_bytes, const Region *keep);
/* `region` must have room. */
Block *memory_take_block(Memory *memory, Region *region, size_t size_bytes);
void memory_unref(Memory *memory, Block *block);
/* The block in whose room `address` is, in use or not; NULL if that is in no region. */
Block *memory_find(const Memory *memory, const void *address);
void memory_clear(Memory *memory);

/* Regions to release once the lock is no longer held. */
static inline Region *memory_take_unwanted(Memory *memory)
{
    Region *unwanted = memory->unwanted;

    memory->unwanted = NULL;
    return unwanted;
}
