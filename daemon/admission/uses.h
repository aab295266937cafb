/* Jobs' holds on residents, what each job leaves of them when it ends, and recovering from that.
 * For the loop thread. */
#pragma once

#include "daemon/admission/residents.h"

Use use_new(ResidentCopy *copy, Access access);
void use_clear(Use *use);
/* For each job with residents that was accepted, once it has ended. */
void residents_note_end(const Job *job);
/* For a job that ends in the backlog, or leaves it. */
void resident_forget_job(HeldResident *held);
/* Adds to the `pins` of the job's copies. */
void residents_pin(const Job *job, int change);
/* Answers once no job on it is left: `ok` if it is then, or can be put back to be, as the last
 * writer that ended `ok` left it. */
void resident_recover(HeldResident *held, Request *request);
