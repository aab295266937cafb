#include "daemon/server/alarms.h"

void alarms_init(Alarms *alarms, uv_loop_t *loop)
{
    uv_timer_init(loop, &alarms->timer);
    alarms->timer.data = alarms;
    alarms->set = g_sequence_new(NULL);
}

void alarms_clear(Alarms *alarms)
{
    uv_timer_stop(&alarms->timer);
    g_sequence_free(alarms->set);
}

static int compare_alarms(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    const Alarm *first = a, *second = b;

    return (first->due_ms > second->due_ms) - (first->due_ms < second->due_ms);
}

static void on_timer(uv_timer_t *timer)
{
    Alarms *alarms = timer->data;

    while (!g_sequence_is_empty(alarms->set)) {
        Alarm *alarm = g_sequence_get(g_sequence_get_begin_iter(alarms->set));

        if (alarm->due_ms > uv_now(timer->loop)) {
            uv_timer_start(timer, on_timer, alarm->due_ms - uv_now(timer->loop), 0);
            return;
        }
        alarm_cancel(alarm);
        alarm->ring(alarm->data);
    }
}

void alarm_set(Alarms *alarms, Alarm *alarm, int64_t delay_ms, void (*ring)(void *data), void *data)
{
    delay_ms = MAX(delay_ms, 0);
    alarm_cancel(alarm);
    *alarm = (Alarm){.due_ms = uv_now(alarms->timer.loop) + delay_ms, .ring = ring, .data = data};
    alarm->place = g_sequence_insert_sorted(alarms->set, alarm, compare_alarms, NULL);
    if (g_sequence_iter_is_begin(alarm->place))
        uv_timer_start(&alarms->timer, on_timer, delay_ms, 0);
}

void alarm_cancel(Alarm *alarm)
{
    g_clear_pointer(&alarm->place, g_sequence_remove);
}
