#include "daemon/modules/cache.h"

#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "protocol/shm.h"

#define MAX_PROGRAMS 16384

struct ModuleCache {
    ModuleCacheSpec spec;
    GHashTable *modules; /* by key */
    GQueue unused;       /* least lately used first */
    ModuleCacheStats stats;
};

/* One image being read on another thread. */
typedef struct {
    ModuleCache *cache;
    ModuleSource source;
    Image image;
    GError *error;

    Module *module; /* if it is being read again; otherwise the next three say whom to tell */
    ModuleSource *loaded;
    void (*done)(const GError *error, void *data);
    void *data;
} Reading;

static guint key_hash(const void *data)
{
    const ModuleKey *key = data;
    guint64 start;

    memcpy(&start, key->hash, sizeof start);
    return (guint)((start ^ key->uid) * 0x9e3779b97f4a7c15u >> 32);
}

static gboolean key_equal(const void *a, const void *b)
{
    const ModuleKey *first = a, *second = b;

    return first->uid == second->uid && first->region == second->region &&
           memcmp(first->hash, second->hash, HASH_TEXT_BYTES) == 0;
}

static void unlist(Module *module)
{
    if (module->listed)
        g_hash_table_remove(module->cache->modules, &module->key);
    module->listed = false;
}

static void module_free(Module *module)
{
    ModuleCache *cache = module->cache;

    unlist(module);
    cache->spec.forget(&module->asset, cache->spec.data);
    cache->stats.modules--;
    cache->stats.bytes -= module->asset.size_bytes;
    for (unsigned i = 0; i < cache->spec.devices->count; i++)
        g_clear_pointer(&module->asset.images[i], g_bytes_unref);
    g_free(module->asset.images);
    image_clear(&module->image);
    g_hash_table_unref(module->profiles);
    g_clear_error(&module->failure);
    g_free(module->log);
    g_free(module);
}

static void on_unused(Asset *asset)
{
    Module *module = (Module *)asset;
    ModuleCache *cache = module->cache;

    if (!module->listed) {
        module_free(module);
        return;
    }
    list_append(&cache->unused, &module->link, module);
    while (cache->unused.length > 0 && (cache->stats.modules > cache->spec.most_modules ||
                                        cache->stats.bytes > cache->spec.most_bytes))
        module_free(list_pop(&cache->unused));
}

static Module *module_new(ModuleCache *cache, const ModuleKey *key)
{
    Module *module = g_new0(Module, 1);

    module->asset = (Asset){.id = asset_next_id(),
                            .kind = ASSET_MODULE,
                            .fd = -1,
                            .images = g_new0(GBytes *, cache->spec.devices->count),
                            .refs = 1,
                            .unused = on_unused};
    module->cache = cache;
    module->key = *key;
    module->listed = true;
    module->profiles = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_hash_table_insert(cache->modules, &module->key, module);
    cache->stats.modules++;
    return module;
}

static bool same_route(const Route *a, const Route *b)
{
    return a->code == b->code && (!a->is_ptx || a->arch.sm == b->arch.sm);
}

static bool is_first_route(const Image *image, unsigned index)
{
    for (unsigned i = 0; i < index; i++) {
        if (same_route(&image->routes[i], &image->routes[index]))
            return false;
    }
    return image->routes[index].code != NULL;
}

static void measure(Module *module)
{
    uint64_t size_bytes = module->log ? strlen(module->log) : 0;

    for (unsigned i = 0; i < module->image.route_count; i++) {
        if (is_first_route(&module->image, i))
            size_bytes += g_bytes_get_size(module->asset.images[i] ?: module->image.routes[i].code);
    }
    module->cache->stats.bytes += size_bytes - module->asset.size_bytes;
    module->asset.size_bytes = size_bytes;
}

static void settle(Module *module)
{
    module->state = MODULE_SETTLED;
    measure(module);
    for (unsigned i = 0; i < module->image.route_count; i++)
        g_clear_pointer(&module->image.routes[i].code, g_bytes_unref);
    module->cache->spec.settled(module, module->cache->spec.data);
}

static void provide(Module *module, const Route *route, GBytes *image)
{
    for (unsigned i = 0; i < module->image.route_count; i++) {
        if (same_route(&module->image.routes[i], route)) {
            module->asset.images[i] = g_bytes_ref(image);
            module->gpus |= gpu_bit(i);
        }
    }
}

static void on_compiled(void *data)
{
    g_autofree Compilation *compilation = data;
    Module *module = compilation->data;

    if (!compilation->cubin && !compilation->error) {
        /* A job may have come for it since it was skipped. */
        if (!module->unwanted) {
            compilers_submit(module->cache->spec.compilers, g_steal_pointer(&compilation));
            return;
        }
        unlist(module);
    } else if (compilation->cubin) {
        provide(module, &(Route){compilation->ptx, true, compilation->arch}, compilation->cubin);
        g_bytes_unref(compilation->cubin);
    } else {
        g_clear_error(&module->failure);
        g_free(module->log);
        module->failure = compilation->error;
        module->log = compilation->log;
        if (compilation->may_pass_later)
            unlist(module);
    }
    if (--module->compilations == 0)
        settle(module);
    asset_unref(&module->asset);
}

static void build(Module *module)
{
    const ModuleCacheSpec *spec = &module->cache->spec;

    module->state = MODULE_COMPILING;
    for (unsigned i = 0; i < module->image.route_count; i++) {
        const Route *route = &module->image.routes[i];

        if (!is_first_route(&module->image, i))
            continue;
        if (!route->is_ptx) {
            provide(module, route, route->code);
            continue;
        }

        Compilation compilation = {.uid = module->key.uid,
                                   .ptx = route->code,
                                   .arch = route->arch,
                                   .device = &spec->devices->devices[i],
                                   .done = on_compiled,
                                   .unwanted = &module->unwanted,
                                   .data = asset_ref(&module->asset)};
        module->compilations++;
        compilers_submit(spec->compilers, g_memdup2(&compilation, sizeof compilation));
    }
    if (module->compilations == 0)
        settle(module);
}

static void read_image(void *data)
{
    Reading *reading = data;
    ModuleSource *source = &reading->source;
    char *copy = g_try_malloc(source->size_bytes + 1);

    if (!copy || !shm_read(source->region->fd, copy, source->size_bytes, source->offset)) {
        fail_errno(&reading->error, "cannot read the module");
        g_free(copy);
        return;
    }

    g_autoptr(GBytes) bytes = g_bytes_new_take(copy, source->size_bytes);
    g_autofree char *hash = g_compute_checksum_for_bytes(G_CHECKSUM_SHA256, bytes);
    if (reading->module && !g_str_equal(hash, source->key.hash)) {
        fail(&reading->error, STATUS_INVALID,
             "the module's bytes in the client's memory have changed since it was loaded");
        return;
    }
    g_strlcpy(source->key.hash, hash, sizeof source->key.hash);
    image_read(&reading->image, bytes, reading->cache->spec.devices, reading->cache->spec.simulated,
               &reading->error);
}

static void take_image(Module *module, Reading *reading)
{
    module->image = reading->image;
    reading->image = (Image){0};
    module->state = MODULE_READ;
    measure(module);
}

static GpuMask gpus_with_code(const Image *image)
{
    GpuMask gpus = 0;

    for (unsigned i = 0; i < image->route_count; i++)
        gpus |= image->routes[i].code ? gpu_bit(i) : 0;
    return gpus;
}

static void on_read(void *data)
{
    g_autofree Reading *reading = data;
    Module *module = reading->module;

    if (module && reading->error) {
        module->failure = g_steal_pointer(&reading->error);
        unlist(module);
        settle(module);
    } else if (module) {
        take_image(module, reading);
        build(module);
    } else {
        GString *symbols = g_steal_pointer(&reading->image.traits.symbols);
        g_autofree char *text = symbols ? g_string_free(symbols, false) : NULL;

        reading->loaded->symbols = text;
        reading->loaded->gpus = gpus_with_code(&reading->image);
        if (!reading->error)
            reading->loaded->only_kernel =
                g_ref_string_new_intern(reading->image.traits.only_kernel);
        if (!reading->error &&
            !g_hash_table_contains(reading->cache->modules, &reading->source.key))
            take_image(module = module_new(reading->cache, &reading->source.key), reading);
        reading->loaded->key = reading->source.key;
        reading->done(reading->error, reading->data);
    }
    if (module)
        module_release(module);
    reading->cache->stats.reads--;
    asset_unref(reading->source.region);
    image_clear(&reading->image);
    g_clear_error(&reading->error);
}

static void start_reading(const Reading *reading)
{
    reading->cache->stats.reads++;
    asset_ref(reading->source.region);
    offload_run(reading->cache->spec.offload, read_image, on_read,
                g_memdup2(reading, sizeof *reading));
}

void module_cache_load(ModuleCache *cache, ModuleSource *source,
                       void (*done)(const GError *error, void *data), void *data)
{
    start_reading(&(Reading){
        .cache = cache, .source = *source, .loaded = source, .done = done, .data = data});
}

Module *module_cache_use(ModuleCache *cache, const ModuleSource *source)
{
    ModuleKey key = source->key;
    Module *module = g_hash_table_lookup(cache->modules, &key);

    /* No job is left to depend on another client's having kept its bytes as they were. */
    if (module && module->state == MODULE_READING && module->read_from != source->region->id) {
        key.region = source->region->id;
        module = g_hash_table_lookup(cache->modules, &key);
    }
    if (!module) {
        cache->stats.misses++;
        module = module_new(cache, &key);
        module->read_from = source->region->id;
        /* Jobs are listed and stored under this name before the image has been read again. */
        g_strlcpy(module->image.traits.only_kernel, source->only_kernel,
                  sizeof module->image.traits.only_kernel);
        start_reading(&(Reading){.cache = cache, .source = *source, .module = module});
    } else if (module->asset.refs == 0) {
        g_queue_unlink(&cache->unused, &module->link);
    }
    asset_ref(&module->asset);
    if (module->state == MODULE_COMPILING)
        module->unwanted = false;
    if (module->state == MODULE_READ) {
        cache->stats.misses++;
        build(module);
    } else if (module->state == MODULE_SETTLED) {
        cache->stats.hits++;
    }
    return module;
}

void module_release(Module *module)
{
    if (module->state == MODULE_COMPILING && module->asset.refs == module->compilations + 1)
        module->unwanted = true;
    asset_unref(&module->asset);
}

KernelProfile *module_profile(Module *module, uint64_t signature)
{
    KernelProfile *program = g_hash_table_lookup(module->profiles, GSIZE_TO_POINTER(signature));

    if (!program && g_hash_table_size(module->profiles) < MAX_PROGRAMS)
        g_hash_table_insert(module->profiles, GSIZE_TO_POINTER(signature),
                            program = g_new0(KernelProfile, 1));
    return program;
}

ModuleCache *module_cache_new(const ModuleCacheSpec *spec)
{
    ModuleCache *cache = g_new0(ModuleCache, 1);

    cache->spec = *spec;
    cache->modules = g_hash_table_new(key_hash, key_equal);
    return cache;
}

void module_cache_free(ModuleCache *cache)
{
    while (cache->unused.length > 0)
        module_free(list_pop(&cache->unused));
    g_assert(cache->stats.modules == 0 && cache->stats.bytes == 0);
    g_hash_table_unref(cache->modules);
    g_free(cache);
}

const ModuleCacheStats *module_cache_stats(const ModuleCache *cache)
{
    return &cache->stats;
}
