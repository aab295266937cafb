#include "daemon/admission/turns.h"

#include "daemon/admission/handover.h"
#include "daemon/admission/uses.h"
#include "daemon/base/list.h"
#include "daemon/scheduler/hazards.h"

static Turn *turn_at(const GList *link)
{
    return link ? link->data : NULL;
}

static bool can_follow(const Turn *earlier, bool writes)
{
    return !earlier || (!writes && !earlier->writes && earlier->is_clear);
}

bool turns_conflict(const Unbound *job)
{
    for_each_use(use, job) {
        if (!can_follow(turn_at(copy_of(use)->held->turns.tail), use_writes(use)))
            return true;
    }
    return false;
}

static void append(Turn *turn, HeldResident *held)
{
    const Turn *last = turn_at(held->turns.tail);

    turn->held = held;
    turn->is_clear = can_follow(last, turn->writes);
    turn->priority = last ? MIN(turn->priority, last->priority) : turn->priority;
    list_append(&held->turns, &turn->link, turn);
}

void turns_join(Waiter *waiter)
{
    const Unbound *job = &waiter->job;

    waiter->priority = job->submission->job.spec.record->priority;
    waiter->turns = g_new(Turn, job->use_count);
    for (uint32_t i = 0; i < job->use_count; i++) {
        Turn *turn = &waiter->turns[i];

        *turn = (Turn){
            .waiter = waiter, .priority = waiter->priority, .writes = use_writes(&job->uses[i])};
        append(turn, copy_of(&job->uses[i])->held);
        turn->held->jobs++;
        waiter->priority = turn->priority;
        waiter->blockers += !turn->is_clear;
    }
    for (uint32_t i = 0; i < job->use_count; i++)
        waiter->turns[i].priority = waiter->priority;
}

static void spoil_now(HeldResident *held, GRefString *damage)
{
    Admission *admission = held->client->admission;

    resident_note_write(held, held->gpu);
    submissions_flush(admission);
    worker_pool_lock(admission->workers);
    hazards_spoil(&resident_latest(held)->resident, damage);
    worker_pool_unlock(admission->workers);
}

static void offer_retry(Waiter *waiter)
{
    Admission *admission = waiter->job.submission->client->admission;

    if (waiter->blockers > 0 || waiter->cleared_link.data)
        return;
    list_append(&admission->cleared, &waiter->cleared_link, waiter);
    admission_review(admission);
}

/* The turn before this one has gone. */
static void clear_from(Turn *turn)
{
    while (turn && !turn->is_clear && can_follow(turn_at(turn->link.prev), turn->writes)) {
        Turn *next = turn_at(turn->link.next);

        if (turn->waiter) {
            turn->is_clear = true;
            turn->waiter->blockers--;
            offer_retry(turn->waiter);
        } else {
            spoil_now(turn->held, turn->damage);
            g_queue_unlink(&turn->held->turns, &turn->link);
            g_ref_string_release(turn->damage);
            g_free(turn);
        }
        turn = next;
    }
}

static Turn *damage_turn_new(HeldResident *held, int32_t priority, GRefString *damage)
{
    Turn *turn = g_new(Turn, 1);

    *turn = (Turn){.link.data = turn,
                   .held = held,
                   .damage = g_ref_string_acquire(damage),
                   .priority = priority,
                   .writes = true};
    return turn;
}

void turns_leave(Waiter *waiter, GRefString *damage)
{
    for (uint32_t i = 0; i < waiter->job.use_count; i++) {
        Turn *turn = &waiter->turns[i];
        HeldResident *held = turn->held;

        if (damage && turn->writes)
            g_queue_insert_after_link(&held->turns, &turn->link,
                                      &damage_turn_new(held, turn->priority, damage)->link);

        Turn *next = turn_at(turn->link.next);
        g_queue_unlink(&held->turns, &turn->link);
        clear_from(next);
        resident_forget_job(held);
    }
    if (waiter->cleared_link.data)
        g_queue_unlink(&waiter->job.submission->client->admission->cleared, &waiter->cleared_link);
    g_free(waiter->turns);
}

void turns_spoil(HeldResident *held, GRefString *damage)
{
    const Turn *last = turn_at(held->turns.tail);

    if (!last)
        spoil_now(held, damage);
    else if (last->waiter)
        append(damage_turn_new(held, last->priority, damage), held);
}

const Waiter *turn_predecessor(const Turn *turn)
{
    const Turn *earlier = turn_at(turn->link.prev);

    while (earlier && !earlier->waiter)
        earlier = turn_at(earlier->link.prev);
    return earlier ? earlier->waiter : NULL;
}

uint64_t turns_next_job(const HeldResident *held)
{
    const Turn *first = list_first(&held->turns);

    return first ? first->waiter->job.submission->job.spec.id : UINT64_MAX;
}

void turns_retry(const HeldResident *held)
{
    for (Turn *turn = list_first(&held->turns); turn && turn->is_clear;
         turn = turn_at(turn->link.next))
        offer_retry(turn->waiter);
}
