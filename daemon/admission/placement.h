/* Choosing the GPU of a job that names residents or allocates memory, and giving it the residents'
 * copies there. For the loop thread. */
#pragma once

#include "daemon/admission/residents.h"
#include "daemon/admission/submission.h"

/* A job that has passed every other check. It has its residents, but none of their copies. */
typedef struct {
    Submission *submission;
    Use *uses;
    uint32_t use_count;
} Unbound;

/* Takes the job's uses, and frees it from the client's handles, which may go while it waits. */
Unbound placement_begin(Submission *submission);

/* One of `gpus`; or IN_HOST, for a transfer whose resident is there and can stay. */
unsigned placement_choose(const Unbound *job, GpuMask gpus);
/* Whether it only moves one resident's bytes to or from its client. */
bool placement_is_transfer(const Unbound *job);
/* The new chunks that its residents need there. */
uint64_t placement_missing_bytes(const Unbound *job, unsigned gpu);
/* The least that its residents can take, with the small ones in a chunk to themselves. */
uint64_t placement_packed_bytes(const Unbound *job);
/* The part of placement_missing_bytes() that is for small residents. */
uint64_t placement_shared_bytes(const Unbound *job, unsigned gpu);
/* Whether each of its residents has memory there, and can be copied to it. */
bool placement_is_ready(const Unbound *job, unsigned gpu);
/* For a job that is ready: submits the moves, and gives the job its uses back. */
bool placement_bind(const Unbound *job, unsigned gpu, GError **error);
