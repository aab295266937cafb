/* The worker threads, one for each GPU, and the lock on the fleet that they share with the loop. */
#pragma once

#include "daemon/worker/runner.h"

typedef struct Crew Crew;

/* Both are called on worker threads. */
typedef struct {
    void (*wake_loop)(void *data);
    void (*executor_started)(int pidfd, void *data);
    void *data;
} CrewHooks;

Crew *crew_new(Fleet *fleet, const RunnerOptions *options, const CrewHooks *hooks, GError **error);
/* Every job has ended. Waits for each worker to stop its executors. */
void crew_free(Crew *crew);

Fleet *crew_lock(Crew *crew);
/* Wakes whoever has been given something to do. */
void crew_unlock(Crew *crew);

/* For the loop thread, without the lock: whether jobs have ended, or the crew has collapsed. */
bool crew_has_news(const Crew *crew);
/* Asks for `wake_loop` at the next news. False if there already is some. */
bool crew_await_news(Crew *crew);
void crew_stay_awake(Crew *crew);

/* With the lock. An executor in a worker's own thread has faulted or hung, so the process must end:
 * says why, or returns NULL. The jobs that have ended may still be on the GPU until then. */
const char *crew_collapse(const Crew *crew);
