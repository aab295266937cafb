#include "daemon/admission/export.h"

#include "daemon/admission/admit.h"
#include "daemon/admission/moves.h"
#include "daemon/admission/resident_handles.h"
#include "daemon/admission/resident_request.h"
#include "daemon/admission/turns.h"
#include "daemon/base/list.h"
#include "daemon/scheduler/hazards.h"

/* The move of one resident. It holds a reference to each end. */
typedef struct {
    Request *request;
    ExportReady ready;
    HeldResident *from, *to;
    uint64_t from_handle, to_handle;
} Move;

/* After a move that went well, or that another request overtook, the request starts again. */
static void move_end(Move *move, Status status, const char *message)
{
    g_autoptr(GError) error = NULL;

    g_hash_table_remove(move->request->client->residents, &move->to_handle);
    resident_unref(move->from);
    g_clear_pointer(&move->to, resident_unref);
    if (status != STATUS_OK)
        request_reply(move->request, reply_new(status, message));
    else if (!export_prepare(move->request, move->ready, &error))
        request_finish(move->request, error);
    g_free(move);
}

/* The copy has failed. If nothing has followed it, the old place still has the last good bytes. */
static void switch_back(Move *move, const Job *copy)
{
    Client *client = move->request->client;
    const HeldResident *to = move->to;
    bool is_unused = to->jobs == 0 && to->good_by < copy->spec.id && !to->is_exported;

    if (!is_unused || resident_find(client, move->from_handle, NULL) != to)
        return;

    /* Writers that came after the copy have failed with it. */
    g_autoptr(GRefString) damage = hazards_describe("the job that was to share it", &copy->result);
    resident_take_over(client, move->from_handle, move->from);
    turns_spoil(move->from, damage);
}

static void on_copied(Submission *submission)
{
    Move *move = submission->data;

    if (submission->job.result.status != STATUS_OK)
        switch_back(move, &submission->job);
    move_end(move, submission->job.result.status, submission->job.result.message);
    submission_free(submission);
}

/* The copy follows the jobs that have the old place, and comes before those given the new. */
static void copy_and_switch(Move *move)
{
    Client *client = move->request->client;
    CopyRecord record =
        copy_record(move->to_handle, move->from_handle, move->from->size_bytes, move->to->origin);

    /* Its zeros are nothing to recover to. */
    resident_copy(move->to, move->to->good)->torn_by = client->admission->last_job_id;
    if (submission_submit(client, &record, sizeof record, on_copied, move))
        resident_take_over(client, move->from_handle, move->to);
}

static void on_made(Submission *submission)
{
    Move *move = submission->data;
    Client *client = submission->client;
    const JobResult *result = &submission->job.result;
    bool is_still_wanted = resident_find(client, move->from_handle, NULL) == move->from;

    if (result->status == STATUS_OK && is_still_wanted)
        copy_and_switch(move);
    else
        move_end(move, result->status, result->message);
    submission_free(submission);
}

/* No job has run elsewhere since, so the copy that was brought is the one that counts. */
static void on_returned(Submission *submission)
{
    Move *move = submission->data;
    HeldResident *held = move->from;
    const JobResult *result = &submission->job.result;

    if (result->status != STATUS_OK) {
        held->is_fixed = held->is_exported;
    } else if (held->gpu != held->origin && resident_is_on(held, held->origin)) {
        held->good = held->origin;
        resident_note_write(held, held->origin);
    }
    move_end(move, result->status, result->message);
    submission_free(submission);
}

/* By a job in the backlog that came before the resident was fixed. */
static bool may_be_written_away(const HeldResident *held)
{
    const Turn *turn;

    list_for_each(turn, &held->turns) {
        if (turn->writes && turn->waiter &&
            turn->waiter->job.submission->job.gpus != gpu_bit(held->origin))
            return true;
    }
    return false;
}

bool export_prepare(Request *request, ExportReady ready, GError **error)
{
    Client *client = request->client;
    HeldResident *held = resident_of_request(request, error);

    if (!held)
        return false;

    uint64_t handle = json_uint(request->message, "resident", 0);
    Move move = {.request = request, .ready = ready, .from = held, .from_handle = handle};
    if (held->gpu != held->origin || held->good != held->origin || may_be_written_away(held)) {
        held->is_fixed = true;
        resident_ref(held);
        resident_touch(client, handle, false, on_returned, g_memdup2(&move, sizeof move));
        return true;
    }
    if (!chunk_is_shared(&held->copies[held->origin]->resident)) {
        held->is_fixed = held->is_exported = true;
        resident_note_write(held, held->origin);
        ready(request, held);
        return true;
    }

    move.to = resident_new(client, held->origin, held->size_bytes, true, error);
    if (!move.to)
        return false;
    move.to->is_fixed = true;
    move.to_handle = resident_handle_new(client, move.to)->id;
    resident_ref(held);
    resident_touch(client, move.to_handle, true, on_made, g_memdup2(&move, sizeof move));
    return true;
}
