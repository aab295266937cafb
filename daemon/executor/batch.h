/* A batch: jobs that share one stream slot's slab and one graph launch. It belongs to the
 * executor's thread.
 *
 * Its launches are slab_open(), the jobs' kernels, and slab_close(). A job that writes a resident
 * which is not saved has a slab_close() of its own on each side, so that the marks show whether it
 * began, and so that it ends as soon as it is done. */
#pragma once

#include "daemon/executor/stream_slot.h"

/* Whether a resolved task can join those on a free stream slot, which has at least one. */
bool batch_has_room(const StreamSlots *slots, const StreamSlot *slot, const Task *task);
/* Fails only for the first task of a batch, if there is no memory for it. */
bool batch_add(StreamSlots *slots, StreamSlot *slot, Task *task, GError **error);
void batch_launch(StreamSlots *slots, StreamSlot *slot, int64_t now_ns);
/* What that does before the task's steps and after them, for those who launch these themselves. */
void batch_open(StreamSlots *slots, StreamSlot *slot, int64_t now_ns);
void batch_close(StreamSlots *slots, StreamSlot *slot);
/* True once its first task is over, as others may be. Their outcomes and times are then set. If the
 * context is dead, it still finds those that need nothing more of the driver. */
bool batch_poll(StreamSlots *slots, StreamSlot *slot, int64_t now_ns);
/* Frees the tasks, all of which have been reported, and so the stream slot. */
void batch_clear(StreamSlots *slots, StreamSlot *slot, int64_t now_ns);
