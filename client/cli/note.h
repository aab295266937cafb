/* The note that `gpuq submit` stores with a job, from which `gpuq wait` learns what files to write.
 */
#pragma once

#include "spec.h"

/* The spec has been built. */
char *note_new(const JobSpec *spec);
/* Reads the outputs that the result's note names, and writes their files. A job that was not
 * submitted by gpuq has none. With `sync`, they are on the disk when it returns. */
bool note_write_files(const gpuq_result *result, gpuq_client *client, bool sync, GError **error);
