/* Work that would block the loop thread, done elsewhere and finished back on it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Errands Errands;
typedef void (*ErrandFunc)(void *data);

/* `wake` is called from any thread when errands_finish() has something to do. */
Errands *errands_new(ErrandFunc wake, void *wake_data);
/* Every errand has been finished. */
void errands_free(Errands *errands);

/* Calls `work` on a pooled thread, and then `done` from errands_finish(). */
void errands_run(Errands *errands, ErrandFunc work, ErrandFunc done, void *data);
/* From any thread: has errands_finish() call `done`. */
void errands_post(Errands *errands, ErrandFunc done, void *data);
void errands_finish(Errands *errands);

/* Closing a descriptor can take as long as freeing gigabytes, or as long as its sender likes. */
void errands_close(Errands *errands, int fd);
