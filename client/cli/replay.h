/* Saving a job that failed as a folder: a job file, with the modules and inputs as they were sent.
 */
#pragma once

#include "spec.h"

/* Fails if the folder could not be made, or holds something. Call it before spec_build(). */
bool replay_prepare(JobSpec *spec, const char *folder, GError **error);
/* The folder appears whole or not at all. Returns the path of its job file. */
char *replay_save(const JobSpec *spec, const Command *command, const gpuq_job *job,
                  const char *folder, GError **error);
