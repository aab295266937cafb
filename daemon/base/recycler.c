#include "daemon/base/recycler.h"

#include "protocol/spin.h"

#include <glib.h>

#define GRAIN_BYTES 16
#define LARGEST_BYTES 2048
#ifdef __SANITIZE_ADDRESS__
#define MOST_KEPT_BYTES 0 /* or a use after free would go unseen */
#else
#define MOST_KEPT_BYTES (512 << 10)
#endif

typedef struct Kept {
    struct Kept *next;
} Kept;

static _Thread_local Kept *kept[LARGEST_BYTES / GRAIN_BYTES + 1];
static _Thread_local size_t kept_bytes;

static size_t grains_of(size_t size_bytes)
{
    return (MAX(size_bytes, 1) - 1) / GRAIN_BYTES + 1;
}

static void free_all(void)
{
    for (size_t grains = 0; grains < G_N_ELEMENTS(kept); grains++) {
        for (Kept *next; kept[grains]; kept[grains] = next) {
            next = kept[grains]->next;
            g_free(kept[grains]);
        }
    }
    kept_bytes = 0;
}

void *recycler_take(size_t size_bytes)
{
    size_t grains = grains_of(size_bytes);
    Kept *memory = size_bytes <= LARGEST_BYTES ? kept[grains] : NULL;

    /* Sizes that are no longer asked for must not hold the room for ever. */
    if (!memory && size_bytes <= LARGEST_BYTES && kept_bytes > MOST_KEPT_BYTES / 2)
        free_all();
    if (!memory)
        return g_malloc(grains * GRAIN_BYTES);
    kept[grains] = memory->next;
    kept_bytes -= grains * GRAIN_BYTES;
    /* Another thread may have read the next one, whose lines then cross before they are wanted. */
    if (memory->next)
        prefetch(memory->next, size_bytes);
    return memory;
}

void recycler_give(void *memory, size_t size_bytes)
{
    size_t grains = grains_of(size_bytes);

    if (size_bytes > LARGEST_BYTES || kept_bytes + grains * GRAIN_BYTES > MOST_KEPT_BYTES) {
        g_free(memory);
        return;
    }
    ((Kept *)memory)->next = kept[grains];
    kept[grains] = memory;
    kept_bytes += grains * GRAIN_BYTES;
}
