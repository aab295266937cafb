/* Residents live in chunks: device memory that an executor makes and exports as a descriptor, which
 * the daemon holds so that the memory outlives any executor. Small residents share a chunk with
 * others of their client. For the loop thread. */
#pragma once

#include "daemon/admission/client.h"

typedef struct {
    Asset asset;
    GList link; /* among admission's chunks */
    /* A lease can make it outlast its client. */
    Admission *admission;
    Account *account;
    Space *quota;
    unsigned gpu;
    bool is_made;
    GQueue *shared; /* its client's list, if more residents may be put in it */
    GList shared_link;
    GArray *gaps;  /* by offset */
    GQueue copies; /* of residents */
    Charge descriptor, bytes;

    /* See eviction.h. */
    bool is_leaving;
    bool is_stranded; /* it is leaving a GPU that is set aside */
    bool is_chosen;   /* while victims are being chosen */
    bool is_needed;   /* by the job for which that is being done */
    GList leaving_link;
    uint64_t leaves_for;     /* the job that is to have its room, or 0 */
    uint64_t kept_in_review; /* for an earlier job than the one that is being looked at */
    int64_t leaving_since_ns, stays_until_ns;
    unsigned reprieves;
} Chunk;

static inline Chunk *chunk_of(const Resident *resident)
{
    return (Chunk *)resident->chunk;
}

static inline bool chunk_is_shared(const Resident *resident)
{
    return chunk_of(resident)->shared != NULL;
}

/* Fails if the GPU, or the client's quota, could never hold a resident of that size. */
bool chunks_check_size(const Client *client, unsigned gpu, uint64_t size_bytes, GError **error);
/* Whether a resident of that size would need no new chunk. */
bool chunks_have_gap(const Client *client, unsigned gpu, uint64_t size_bytes);
/* Gives the resident its chunk and offset; with `alone`, in a new chunk. If the chunk is new, a job
 * must then make its memory, which allocates chunk_unmade_bytes(). A new chunk that is to be shared
 * has `shared_bytes`, or with 0, room to grow into. */
bool chunks_place(Client *client, Resident *resident, unsigned gpu, bool alone,
                  uint64_t shared_bytes, GError **error);
/* The same in a chunk that has been emptied, if that is as good as a new one. */
bool chunk_reuse(Chunk *chunk, const Client *client, Resident *resident, bool alone);
void chunk_give_back(const Resident *resident);

uint64_t chunk_unmade_bytes(const Resident *resident);
/* The memory has been made. Unless the resident is large or `alone`, others may be put beside it.
 */
void chunk_note_made(Client *client, const Resident *resident, bool alone);
/* No resident is put in a chunk that is leaving. */
void chunk_set_leaving(Chunk *chunk, bool is_leaving);
