/* Jobs that the scheduler cannot have yet, because device memory must first be made or freed for
 * them, or because they follow such a job. They hold no memory, and other jobs pass them.
 *
 * Each client's first few are in the window, in the order in which they came there. A review goes
 * through the window, and gives each job what the earlier ones leave, evicting residents if that is
 * too little. The earlier may evict what the later have been given, and never the reverse, so the
 * first always gets its turn. The rest of the backlog tells which residents are needed last.
 * For the loop thread. */
#pragma once

#include "daemon/admission/submission.h"

void backlog_init(Admission *admission);
/* No client is left. */
void backlog_clear(Admission *admission);

/* For a job that has passed every check, and names residents or allocates device memory. Binds it
 * or defers it; either way the caller then adds it to the incoming. */
void backlog_admit(Submission *submission);
