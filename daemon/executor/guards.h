/* A batch's parcels, and what became of the guard bytes around them. */
#pragma once

#include "daemon/executor/batch.h"

/* Returns the parcel for one of a task's buffers, which has its address, with its guards arranged.
 */
Parcel *guards_add(Lane *lane, Task *task, uint32_t index);
/* After the batch's event. If any guard was overwritten, every task's outcome is REPORT_GUARD. A
 * task whose resident had been written over before the batch began ends as interrupted. */
void guards_check(Lane *lane);
