/* How long each GPU's queue is, by the estimates of the unfinished jobs that can run nowhere else.
 * A daemon with one GPU keeps no count. For the loop thread. */
#pragma once

#include "daemon/admission/submission.h"

/* With the scheduler's lock, once the job's kernels are known. */
void load_add(Submission *submission);
void load_remove(Submission *submission);

int64_t load_queue_ns(const Admission *admission, unsigned gpu);
/* How long a new job must wait, on any GPU, for those that it conflicts with. */
int64_t load_hazards_ns(const Admission *admission, const Use *uses, uint32_t count);
