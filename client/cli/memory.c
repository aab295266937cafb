#include "memory.h"

#include "error.h"

/* Below this, a copy costs less than sharing and pinning pages that are used once. */
enum {
    SHARE_FROM_BYTES = 256 << 10
};

bool memory_init(Memory *memory, gpuq_client *client, size_t size_bytes, GError **error)
{
    memory->data = size_bytes >= SHARE_FROM_BYTES ? gpuq_alloc(client, size_bytes) : NULL;
    memory->shared = memory->data != NULL;

    /* If sharing was refused, the job's own status will say why, and whether to wait. */
    if (!memory->data && !(memory->data = g_try_malloc(MAX(size_bytes, 1)))) {
        g_set_error(error, STATUS_ERROR, GPUQ_TOO_LARGE,
                    "a buffer of %zu bytes does not fit in this machine's memory", size_bytes);
        return false;
    }
    return true;
}

void memory_clear(Memory *memory)
{
    if (memory->shared)
        gpuq_free(memory->data);
    else
        g_free(memory->data);
    *memory = (Memory){0};
}
