/* Whether a job fits on its GPU and in its user's quota, and evicting residents so that it does.
 * For the loop thread. */
#pragma once

#include "daemon/admission/placement.h"

/* Whether its buffers fit as things are, with no harm to a job in the window. */
bool room_is_there(const Unbound *job, unsigned gpu);

/* Forgets what was reserved, and makes room for the buffers of the jobs that the scheduler has.
 * Returns whether there are any such. */
bool room_begin_review(Admission *admission);

/* Best first. */
typedef enum {
    ROOM_THERE,
    ROOM_COMING,
    ROOM_BEHIND_OTHERS, /* nothing can be said until earlier jobs in the window have had theirs */
    ROOM_NONE,
} RoomAnswer;

/* For each job in the window in turn. If it goes on waiting, room_reserve() keeps what it has and
 * what it needs from the later ones. */
RoomAnswer room_make(const Unbound *job, unsigned gpu);
void room_reserve(const Unbound *job, unsigned gpu);

/* For a job that has no room since its small residents share chunks with others. If it would fit
 * without those, evicts its client's shared chunks, so that its own can come back side by side.
 * Sets `is_slow` if jobs are using the chunks, and the eviction may therefore be called off. */
bool room_repack(const Unbound *job, unsigned gpu, bool *is_slow);

/* Whether its buffers would not fit on the GPU even with its slack. */
bool room_is_out_of_reach(const Unbound *job, unsigned gpu);
/* For a job that has no room. The first fails if it could never have any, and the second if its
 * buffers do not fit in the quota. */
bool room_check_size(const Unbound *job, unsigned gpu, GError **error);
bool room_check_quota(const Unbound *job, GError **error);
