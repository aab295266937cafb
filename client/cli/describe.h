/* The command line of `gpuq run`, for it and for the verbs that take the same. */
#pragma once

#include "spec.h"

#define DESCRIBE_USAGE "MODULE [--kernel NAME] --grid X[,Y[,Z]] --block X[,Y[,Z]] [FLAG]... ARG..."

/* Adds the launch's and the job's flags to those that the verb has added, parses the command line,
 * and fills `spec`. */
bool describe_job(Command *command, JobSpec *spec, GError **error);
