/* Events, and the holds that wait for them. Any thread calls it, with the client's lock unless a
 * function says otherwise. hold.c acts on a hold once this has woken it. */
#pragma once

#include "client/lib/job/job.h"

/* One hold's interest in one event. */
typedef struct Watch {
    struct Watch *next;
    Hold *hold;
    bool is_turn;
} Watch;

struct gpuq_event {
    atomic_uint refs;
    const gpuq_client *client; /* only to compare; it may be gone once this has happened */
    atomic_bool happened;
    char *failure; /* the message for jobs that waited for it; NULL if all went well */
    bool failed;   /* even if there was no memory for that */
    Watch *watches, **watches_end;
};

/* A job that waits in this process: for the events that it was given, and for its turn behind the
 * held jobs that name its residents. It outlives a job that ends without running, so that such a
 * job ends at once but damages its residents in its turn. */
struct Hold {
    gpuq_client *client;
    unsigned refs; /* one until it is done, one for each watch, and one while it is in a queue */
    gpuq_job *job;
    gpuq_job *withdrawal; /* sent if the job is not; NULL if that writes no resident */
    size_t staged_bytes;
    unsigned events_left, turns_left;
    gpuq_event *cause; /* the first of those events to fail */
    gpuq_event *turn;
    ARRAY_OF(gpuq_resident *) residents;
    bool has_read_early, is_done;
    HoldQueue *queue;
    Hold *next;
    Watch watches[];
};

/* These four need no lock. */
gpuq_event *event_new(const gpuq_client *client);
gpuq_event *event_ref(gpuq_event *event);
gpuq_status events_add(Events *events, const gpuq_client *client, gpuq_event *event);
void events_clear(Events *events);

/* Says how the work ended, and drops a reference. `job_id` is 0 if the daemon gave it none. An
 * event that nobody else has seen needs no lock. */
void event_end(gpuq_event *event, gpuq_status status, uint64_t job_id, const char *message);
/* Counts the event among those that the hold waits for, unless it has happened. */
void event_watch(gpuq_event *event, Watch *watch);

/* Has the library's thread look at it. */
void hold_wake(Hold *hold);
/* Has that wait until holds_unstall(), for when staging memory has been freed. */
void hold_stall(Hold *hold);
void holds_unstall(gpuq_client *client);
/* The caller gets the queue's reference. */
Hold *hold_queue_take(HoldQueue *queue);
void hold_unref(Hold *hold);
