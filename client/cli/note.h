/* The note that `gpuq submit` stores with a job, from which `gpuq wait` learns what files to write.
 */
#pragma once

#include "spec.h"

/* The spec has been built. */
char *note_new(const JobSpec *spec);
/* For one command: the files that it has written for jobs with --after, and for which. */
GHashTable *note_writers_new(void);
/* Reads the outputs that the result's note names, and writes their files, but for those that
 * `writers` has from a later job. A job that was not submitted by gpuq has none. With `sync`, they
 * are on the disk when it returns. */
bool note_write_files(uint64_t id, const gpuq_result *result, gpuq_client *client,
                      GHashTable *writers, bool sync, GError **error);
