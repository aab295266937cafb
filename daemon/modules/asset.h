/* The things that an executor must be given before a job can use them: clients' regions, modules,
 * and chunks of resident memory. The loop thread makes and frees them. */
#pragma once

#include "daemon/device/devices.h"
#include "protocol/spin.h"

typedef enum {
    ASSET_REGION,
    ASSET_MODULE,
    ASSET_CHUNK,
    ASSET_DOORBELL, /* no job needs one; see doorbell.h */
} AssetKind;

/* Only the loop thread counts references, and a job holds one until it is freed. */
typedef struct Asset Asset;
struct Asset {
    uint64_t id; /* never used twice */
    AssetKind kind;
    uint64_t size_bytes;
    int fd;          /* a region's, and a chunk's once an executor has made it; otherwise -1 */
    uint64_t owner;  /* a chunk's: a number for the client whose residents it holds */
    GBytes **images; /* a module's, one for each GPU that can run it */
    GpuMask seen_by; /* under the scheduler's lock */
    /* Every job changes the count, while the workers read the rest. */
    char apart[CACHE_APART_BYTES];
    unsigned refs;
    void (*unused)(Asset *asset);
};

/* Also numbers the handles that clients hold. For the loop thread only. */
uint64_t asset_next_id(void);

static inline Asset *asset_ref(Asset *asset)
{
    asset->refs++;
    return asset;
}

static inline void asset_unref(Asset *asset)
{
    if (--asset->refs == 0)
        asset->unused(asset);
}
