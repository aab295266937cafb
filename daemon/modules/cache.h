/* The modules that the daemon holds, ready for each GPU, by user and hash. Those that no job is
 * using are evicted past a limit. A client's handle keeps only the hash and a range of the client's
 * own shared memory, from which an evicted module is read again. It belongs to the loop thread. */
#pragma once

#include "daemon/modules/asset.h"
#include "daemon/modules/compilers.h"
#include "daemon/modules/profile.h"

#define HASH_TEXT_BYTES 65

typedef struct {
    uid_t uid;
    char hash[HASH_TEXT_BYTES]; /* SHA-256 */
    uint64_t region;            /* 0, but for a second copy that only this region's jobs use */
} ModuleKey;

/* The region is borrowed. */
typedef struct {
    ModuleKey key;
    Asset *region;
    uint64_t offset, size_bytes;
    GRefString *only_kernel; /* set with the hash, and released by the source's owner */
    GpuMask gpus;            /* likewise set: those that it has code for */
    /* Those of a fatbin's kernels, which it may hold compressed; only while `done` is called. */
    const char *symbols;
} ModuleSource;

typedef enum {
    MODULE_READING,
    MODULE_READ,
    MODULE_COMPILING,
    MODULE_SETTLED, /* ready for the GPUs in `gpus`; if there are none, `failure` says why */
} ModuleState;

typedef struct ModuleCache ModuleCache;

typedef struct {
    Asset asset;
    GList link; /* among the unused */
    ModuleCache *cache;
    ModuleKey key;
    bool listed; /* in the cache's table */
    ModuleState state;
    uint64_t read_from; /* a region, while it is being read */
    Image image;
    unsigned compilations;
    atomic_bool unwanted; /* they are all that holds it */

    GpuMask gpus;
    GError *failure;
    char *log;
    GQueue waiters; /* the cache's user's */
    GHashTable *profiles;
} Module;

typedef struct {
    Offload *offload;
    Compilers *compilers;
    const DeviceList *devices;
    bool simulated;
    uint64_t most_modules, most_bytes;
    void (*settled)(Module *module, void *data);
    void (*forget)(Asset *asset, void *data);
    void *data;
} ModuleCacheSpec;

typedef struct {
    uint64_t modules, bytes, hits, misses;
    uint64_t reads; /* in progress */
} ModuleCacheStats;

ModuleCache *module_cache_new(const ModuleCacheSpec *spec);
void module_cache_free(ModuleCache *cache);
const ModuleCacheStats *module_cache_stats(const ModuleCache *cache);

/* Reads, checks and hashes an image off the loop thread, and then calls `done` with the hash in
 * `source`, which must last until then, or with an error. */
void module_cache_load(ModuleCache *cache, ModuleSource *source,
                       void (*done)(const GError *error, void *data), void *data);
/* Returns a reference, for module_release(), to a module that is settled or on its way to that. */
Module *module_cache_use(ModuleCache *cache, const ModuleSource *source);
void module_release(Module *module);
/* What is known of jobs with this signature, or NULL if the module has too many to remember. */
KernelProfile *module_profile(Module *module, uint64_t signature);
