/* What makes an executor's process one that locates. It runs one failed job again with the driver's
 * core dump on. The driver writes a dump when the kernel crashes, or when the worker sends
 * LOCATE_SIGNAL, and then aborts. The process reads the dump itself, so that a bad one costs
 * nothing but this process, leaves the place in its wire, and exits.
 *
 * The executor's thread calls these, and in any other kind of process they do nothing.
 */
#pragma once

#include "daemon/executor/locate/dump.h"
#include "daemon/executor/locate/hold.h"

/* Before the driver is opened. */
bool locate_begin(Wire *wire, GError **error);
/* Where the driver will make its pipe, or NULL. */
const char *locate_directory(void);
/* If the driver could not be opened. */
void locate_remove_pipe(void);
/* Once the context has been made, or has failed to be. */
void locate_on_context(Context *context);

/* With dumps on a crash can look like a success, so no job may end `ok`, or be timed. */
bool locate_is_on(void);
/* Before a module is loaded. */
void locate_patch_image(void *image, size_t size_bytes);
/* Only for a job with JOB_LOCATE. `buffers` says where each of the job's now lies. */
void locate_before_launch(Context *context, const JobCommand *command, const Extent *buffers,
                          const Kernel *kernel, const RecordStep *launch);
/* Before the job is reported. The dump of a kernel that has just ended may be yet to come. */
void locate_await_dump(const Context *context);
