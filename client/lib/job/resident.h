/* Owns a resident's handle. Any thread calls it, without the client's lock. */
#pragma once

#include "client/lib/transport/client.h"

/* Where the jobs that are held line up for a resident. A client's handles with one name share it,
 * under its lock. */
typedef struct {
    const char *name; /* NULL, or its key in the client's `named_lines` */
    size_t handles;
    gpuq_event *turn; /* when the last of those jobs is sent; or NULL */
} ResidentLine;

struct gpuq_resident {
    atomic_uint refs;
    gpuq_client *client;
    uint64_t id, identity;         /* of the handle, and of the resident */
    size_t size_bytes, device;     /* the GPU that it was made on */
    struct cJSON *note;            /* or NULL */
    gpuq_mapping *_Atomic mapping; /* NULL until it is mapped */
    ResidentLine *line;
    atomic_bool is_shared; /* other connections may have it too */
};

/* Either may be NULL. A named resident can have several handles. */
static inline bool resident_is_same(const gpuq_resident *a, const gpuq_resident *b)
{
    return a && b && a->client == b->client && a->identity == b->identity;
}

static inline bool resident_ranges_overlap(const gpuq_resident *a, size_t a_offset,
                                           const gpuq_resident *b, size_t b_offset,
                                           size_t size_bytes)
{
    return resident_is_same(a, b) && a_offset < b_offset + size_bytes &&
           b_offset < a_offset + size_bytes;
}
