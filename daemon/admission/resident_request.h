/* The requests that make and recover a resident. Making one chooses a GPU, and submits the job that
 * zeroes the memory. For the loop thread. */
#pragma once

#include "daemon/admission/request.h"
#include "daemon/admission/residents.h"
#include "daemon/admission/submission.h"

bool resident_create(Request *request, GError **error);
bool resident_request_recovery(Request *request, GError **error);
/* Submits a job on the GPU that the resident was made on. With `is_new` it makes a new resident's
 * memory and zeroes it; without, it only brings the resident there. */
void resident_touch(Client *client, uint64_t handle, bool is_new, SubmissionDone done, void *data);
