/* Emptying a chunk. While it is leaving, no job is given a copy in it, and each copy is dropped
 * once its jobs have ended and another copy is known to have its bytes. So an eviction that fails,
 * or is called off, loses nothing. For the loop thread. */
#pragma once

#include "daemon/admission/victims.h"

/* Begins to evict enough for the shortfall. */
VictimsAnswer eviction_make_room(Admission *admission, const Shortfall *shortfall);
/* For one chunk, whose memory is then freed and not handed on. */
bool eviction_can_take(Chunk *chunk);
void eviction_take(Chunk *chunk);
/* Begins to evict all that it can from GPUs that are set aside, if any other is open. */
void eviction_leave_sick_gpus(Admission *admission);

/* Does what can be done now for a chunk that is leaving, to which the caller holds a reference. It
 * may cease to be leaving. */
void eviction_advance(Chunk *chunk);
