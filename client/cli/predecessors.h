/* The detached jobs that `gpuq submit --after` names, and the files that they and their own
 * predecessors are to write. An input that is one of those files means that output. */
#pragma once

#include "array_name.h"
#include "command.h"
#include "npy.h"

/* An output of a stored job. */
typedef struct {
    uint64_t job;
    unsigned buffer;
    char *path, *member;
    FileFormat format; /* FORMAT_RAW if the file will be the output's bytes alone */
    NpyArray array;
    size_t size_bytes;
    bool is_gone; /* its job is no longer stored, and only the path and member are known */
} Promise;

typedef struct {
    GArray *ids;      /* of uint64_t, as given */
    GArray *promises; /* of Promise, for each file the latest job's */
    Command *command; /* that fetched them */
} Predecessors;

void predecessors_init(Predecessors *predecessors);
void predecessors_clear(Predecessors *predecessors);
FlagParser flag_predecessor; /* Predecessors */

/* Asks the daemon for the promises, if there are any ids. */
bool predecessors_fetch(Predecessors *predecessors, Command *command, GError **error);
/* For the note of the job that runs after them. It depends on nothing but their notes, so that a
 * repeated submit is the same job. */
cJSON *predecessors_to_json(const Predecessors *predecessors);
/* Whether that stored job was submitted with --after. False, with `error` set, if it cannot be
 * asked about. */
bool job_has_predecessors(Command *command, uint64_t id, GError **error);
/* `text` is in the notation of array_name.h. Sets `promise` to NULL if it is none of theirs. */
bool predecessors_find(const Predecessors *predecessors, const char *text, const Promise **promise,
                       GError **error);
