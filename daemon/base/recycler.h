/* Memory for what each job needs once. Jobs come and go hundreds at a time, which is more than the
 * C library keeps at hand, so a thread keeps what it frees here for its own next use. */
#pragma once

#include <stddef.h>

/* It is not cleared. */
void *recycler_take(size_t size_bytes);
/* For memory from recycler_take(), with the size that was asked for. */
void recycler_give(void *memory, size_t size_bytes);
