/* Job files: a job of several steps, as JSON. docs/cli.md describes the format. */
#pragma once

#include "spec.h"

enum {
    JOB_FILE_VERSION = 1
};

bool path_is_job_file(const char *path);
/* The file's options give way to those that flags have set in `spec` and `command` already. */
bool job_file_read(const char *path, JobSpec *spec, Command *command, GError **error);
