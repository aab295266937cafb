/* Choosing the chunks to evict. Stale copies go first, then duplicates, then the only copies of
 * their residents; and among those alike, the one whose next job in the backlog is furthest off.
 * For the loop thread. */
#pragma once

#include "daemon/admission/residents.h"

typedef struct {
    const Space *space;
    int64_t size_bytes;
    unsigned gpu; /* on which the room is wanted */
    uint64_t job; /* that wants it, or 0 */
    /* A job's spilled residents are about to come back, so others may take their share of the
     * quota.
     */
    const Account *account;
    uint64_t returning_bytes;
} Shortfall;

typedef enum {
    VICTIMS_FOUND,
    VICTIMS_LATER, /* moves that are under way have the host memory that it would take */
    VICTIMS_NONE,
} VictimsAnswer;

/* Adds the chunks to `victims`, which may be NULL. It spares those that are kept in this review,
 * and those that the job needs. */
VictimsAnswer victims_choose(Admission *admission, const Shortfall *shortfall, GPtrArray *victims);
/* For a job that had no room: adds the quota that keeps its user's residents from making way. */
void victims_explain(const Client *client, GError **error);
/* Whether nothing holds the chunk on its GPU. */
bool victim_is_free_to_go(const Chunk *chunk);
/* The same, and its user has the host memory for it. */
bool victim_is_possible(Chunk *chunk);

/* Its jobs are all that is left of it, and none of them is in the backlog. */
static inline bool resident_is_abandoned(const HeldResident *held)
{
    return held->client->closing || (held->refs == held->jobs && held->turns.length == 0);
}

/* A current copy on another GPU that is not about to go too, or NULL. */
ResidentCopy *copy_twin(const ResidentCopy *copy);
