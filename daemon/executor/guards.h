/* The guard bytes around a batch's buffers: setting them, and reading what became of them. */
#pragma once

#include "daemon/executor/batch.h"

/* Writes the pattern for this place in a slab; at most 4096 bytes. */
void guards_paint(char *slab, size_t offset, size_t size_bytes);
/* Guards each of a task's buffers, which have their addresses. */
void guards_set(Lane *lane, Task *task);
/* After the batch's event. If any guard was overwritten, every task's outcome is REPORT_GUARD. A
 * task whose resident had been written over before the batch began ends as interrupted. */
void guards_check(Lane *lane);
