/* From a record to a job: every id is looked up among the connection's own, every range is checked
 * against what it names, and the job is charged for before anything is allocated for it. For the
 * loop thread. */
#pragma once

#include "daemon/admission/submission.h"

/* Checks a private copy of a record, and either refuses the job or adds it to the incoming. Returns
 * the submission if it was accepted; it is the scheduler's after submissions_flush(). */
Submission *submission_submit(Client *client, const void *record, size_t size_bytes,
                              SubmissionDone done, void *data);
/* The same for a job that has its id already. */
Submission *submission_submit_as(Client *client, uint64_t id, const void *record, size_t size_bytes,
                                 SubmissionDone done, void *data);
/* Whether all that a private and sound record names exists. If so, `excess` is set if it asks for
 * more time or device memory than it may have. Either way, `kernel` receives a copy of what
 * submission_kernel() would say, and `gpus` those that could run it. */
bool submission_check(Client *client, Record *record, char **kernel, GpuMask *gpus, GError **excess,
                      GError **error);
