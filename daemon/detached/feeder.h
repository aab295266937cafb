/* From the store to the queue. A feeder has one user's jobs for one choice of GPU. It reads in only
 * enough of them to keep those GPUs busy, and starts a run for each. For the loop thread. */
#pragma once

#include "daemon/detached/table.h"

/* For a job that is in the store: makes its entry, and has it run unless it has ended. */
void feeder_adopt(DetachedTable *table, const StoredJob *job);
/* Ends a job wherever it is, and answers `request`, if any, once that is stored. */
void feeder_end(Entry *entry, Status status, const char *message, Request *request);
/* The settings have changed, so a job that is held may now be able to run. */
void feeders_retry_held(DetachedTable *table);
void feeders_stop(DetachedTable *table, bool running_too);
/* With the scheduler's lock, just before the process ends: records the job that is to blame. */
void feeders_record_culprit(DetachedTable *table);
