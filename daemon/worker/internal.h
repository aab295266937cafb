/* What the parts of the fleet's state machine share. */
#pragma once

#include "daemon/list.h"
#include "daemon/queue/order.h"
#include "daemon/worker/fleet.h"

/* An executor whose oldest flight has been out for this long gets no more jobs, and no longer keeps
 * other domains off its GPU. */
#define STALL_NS (50 * NS_PER_MS)
/* A seat's window starts small and grows while jobs come back on time, since an estimate is only
 * as good as the last job's likeness to the next. */
#define FIRST_WINDOW 4

static inline void gpu_check_by(Gpu *gpu, int64_t at_ns)
{
    gpu->check_at_ns = MIN(gpu->check_at_ns, at_ns);
}

static inline void seat_post(Seat *seat, Letter letter)
{
    g_array_append_val(seat->mail, letter);
}

/* fleet.c. The job is in no list. `ran` says that it may have touched its residents. */
void job_set_result(Job *job, Status status, const char *format, ...) G_GNUC_PRINTF(3, 4);
void fleet_end(Fleet *fleet, Job *job, bool ran);
void fleet_requeue(Fleet *fleet, Job *job);

/* flights.c */
bool seat_needs_idle_for(const Seat *seat, const Job *job);
void seat_send(Seat *seat, Job *job, int64_t now_ns);
/* Takes a job out of flight, and counts `gpu_ns` against its owner. */
void seat_land(Seat *seat, Job *job, int64_t gpu_ns, int64_t now_ns);
void seat_drop_asset(Seat *seat, uint64_t id);
int64_t job_estimate_ns(const Job *job);
void job_learn(const Job *job, int64_t gpu_ns);

/* dispatch.c */
void gpu_dispatch(Gpu *gpu, int64_t now_ns);
/* An allocation failed, so the ledger is wrong. */
void gpu_note_shortage(Gpu *gpu);

/* roster.c */
/* The executor for a job's domain, or NULL while one is being found. */
Seat *roster_seat_for(Gpu *gpu, const Job *job, int64_t now_ns);
/* Ends one unused executor, other than `keep`, if ending them all might free `short_bytes`. */
bool roster_shed(Gpu *gpu, const Seat *keep, uint64_t short_bytes, int64_t now_ns);
void roster_tick(Gpu *gpu, int64_t now_ns);
void roster_note_ready(Seat *seat, int64_t now_ns);
/* Before the seat's state changes. */
void roster_note_death(Seat *seat, int64_t now_ns);
void seat_retire(Seat *seat, int64_t now_ns);
void seat_kill(Seat *seat, int64_t now_ns);
void seat_free(Seat *seat);

/* recovery.c */
void recovery_tick(Seat *seat, int64_t now_ns);

/* tuning.c */
/* Whether a timed job has the GPU, which is then to start nothing else. */
bool gpu_is_reserved(Gpu *gpu, int64_t now_ns);
/* Whether there is work on the GPU that a timed job should wait for. */
bool gpu_is_falling_quiet(Gpu *gpu, int64_t now_ns);
/* For every job that has just been added to a seat's flights, before it is supplied. */
void tuning_note_flight(Seat *seat, Job *job);
/* A REPORT_SETTLED. Takes `log`. */
void tuning_settle(Seat *seat, const Report *report, char *log, int64_t now_ns);
/* Gives a job that had settled its result, once its executor has gone. */
void tuning_abandon_probe(const Seat *seat, Job *job);
