/* Any number of deadlines on one timer. An alarm lives in the thing that it is for. */
#pragma once

#include <glib.h>
#include <uv.h>

typedef struct {
    uv_timer_t timer;
    GSequence *set;
} Alarms;

/* A zeroed one is not set. */
typedef struct {
    GSequenceIter *place;
    uint64_t due_ms;
    void (*ring)(void *data);
    void *data;
} Alarm;

/* The timer is closed along with its loop. */
void alarms_init(Alarms *alarms, uv_loop_t *loop);
void alarms_clear(Alarms *alarms);

/* Replaces whatever it was set to. It never rings from inside this call. */
void alarm_set(Alarms *alarms, Alarm *alarm, int64_t delay_ms, void (*ring)(void *data),
               void *data);
void alarm_cancel(Alarm *alarm);
