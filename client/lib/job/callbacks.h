/* Runs the callbacks of jobs that have arrived, and waits for them. It owns the library's thread,
 * and any thread that waits calls it too. */
#pragma once

#include "client/lib/job/job.h"

/* Refuses a call that would wait for jobs, if this thread is in one of the client's callbacks. */
gpuq_status client_check_may_wait(const gpuq_client *client, const char *function);
bool client_is_in_callback(const gpuq_client *client);
/* With the lock. */
gpuq_status client_start_thread(gpuq_client *client);
