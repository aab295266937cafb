/* Blocking transfers to, from and between residents, which are ordinary jobs, and recovering or
 * publishing one. Any thread calls it, but not from a callback. */
#include "client/lib/job/callbacks.h"
#include "client/lib/job/event.h"
#include "client/lib/transport/call.h"
#include "client/lib/transport/lock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PIECE_BYTES ((size_t)64 << 20)

/* Pieces need less staging memory. But another connection's job could come between two of them, or
 * find the resident half written after this process was killed. */
static size_t piece_bytes(const gpuq_resident *to, const gpuq_resident *from, size_t size_bytes)
{
    size_t quota_bytes = (to ?: from)->client->max_pinned_bytes;

    if ((to && to->is_shared) || (from && from->is_shared))
        return size_bytes;
    return MIN(size_bytes, MIN(PIECE_BYTES, MAX(quota_bytes / 2, 1)));
}

static gpuq_status check_range(const gpuq_resident *resident, size_t offset, size_t size_bytes,
                               const char *function)
{
    if (!resident)
        return error_set(GPUQ_INVALID, "the resident is NULL");
    if (!range_fits(offset, size_bytes, resident->size_bytes))
        return error_set(GPUQ_INVALID, "%zu bytes at offset %zu do not fit in a resident of %zu",
                         size_bytes, offset, resident->size_bytes);
    return client_check(resident->client) ?: client_check_may_wait(resident->client, function);
}

static gpuq_status run_once(gpuq_job *job)
{
    gpuq_status status = job ? gpuq_run(job) : error_no_memory();

    gpuq_job_free(job);
    return status;
}

static gpuq_buffer *add_written(gpuq_job *job, gpuq_resident *resident, bool replaces)
{
    gpuq_buffer *buffer = gpuq_buffer_resident(job, resident, GPUQ_WRITE);

    if (buffer)
        buffer->replaces = replaces;
    return buffer;
}

/* Writing all of a resident mends it with the first piece; if a later one fails, that damages it
 * again. */
static gpuq_status upload_piece(gpuq_resident *resident, size_t offset, const char *source,
                                size_t size_bytes, bool replaces)
{
    gpuq_job *job = gpuq_job_new(resident->client);

    gpuq_buffer_upload(add_written(job, resident, replaces), offset, source, size_bytes);
    return run_once(job);
}

static gpuq_status download_piece(gpuq_resident *resident, size_t offset, char *destination,
                                  size_t size_bytes)
{
    gpuq_job *job = gpuq_job_new(resident->client);

    gpuq_buffer_download(gpuq_buffer_resident(job, resident, GPUQ_READ), offset, destination,
                         size_bytes);
    return run_once(job);
}

/* Has the daemon count a resident that is only half written as damaged, past recovery. */
static void give_up_writing(gpuq_resident *resident, gpuq_status status)
{
    char *reason = strdup(gpuq_last_error());
    gpuq_job *job = gpuq_job_new(resident->client);

    if (add_written(job, resident, false))
        job->head.flags = RECORD_WITHDRAWN | RECORD_HALF_WRITTEN;
    run_once(job);
    error_set(status, "%s", reason ?: "");
    free(reason);
}

/* From a resident or host memory to a resident or host memory; between residents, by way of `host`.
 */
static gpuq_status transfer(gpuq_resident *to, size_t to_offset, gpuq_resident *from,
                            size_t from_offset, char *host, size_t size_bytes, size_t most_bytes)
{
    gpuq_status status = GPUQ_OK;
    size_t done = 0;

    if (!host && size_bytes > 0)
        return error_set(GPUQ_INVALID, "the host memory is NULL");
    do {
        size_t piece = MIN(size_bytes - done, most_bytes);
        char *place = done && !(to && from) ? host + done : host;

        if (from)
            status = download_piece(from, from_offset + done, place, piece);
        if (to && status == GPUQ_OK)
            status = upload_piece(to, to_offset + done, place, piece,
                                  done == 0 && size_bytes == to->size_bytes);
        if (to && status != GPUQ_OK && done > 0)
            give_up_writing(to, status);
        done += piece;
    } while (status == GPUQ_OK && done < size_bytes);
    return status;
}

gpuq_status gpuq_resident_upload(gpuq_resident *resident, size_t offset, const void *source,
                                 size_t size_bytes)
{
    return check_range(resident, offset, size_bytes, __func__)
               ?: transfer(resident, offset, NULL, 0, (char *)source, size_bytes,
                           piece_bytes(resident, NULL, size_bytes));
}

gpuq_status gpuq_resident_download(gpuq_resident *resident, size_t offset, void *destination,
                                   size_t size_bytes)
{
    return check_range(resident, offset, size_bytes, __func__)
               ?: transfer(NULL, 0, resident, offset, destination, size_bytes,
                           piece_bytes(NULL, resident, size_bytes));
}

/* They may be too large for that, or mapped on different GPUs. This asks with a job that only reads
 * them, since a refused copy would damage its destination. */
static bool can_meet(gpuq_resident *to, gpuq_resident *from)
{
    gpuq_job *job = gpuq_job_new(to->client);

    gpuq_buffer_resident(job, to, GPUQ_READ);
    gpuq_buffer_resident(job, from, GPUQ_READ);

    gpuq_status status = run_once(job);
    return status != GPUQ_INVALID && status != GPUQ_TOO_LARGE;
}

/* One job brings both to one GPU, which is worth it only if others could see the two steps. */
static bool copies_in_one_job(gpuq_resident *to, gpuq_resident *from)
{
    if (to->client != from->client)
        return false;
    return to->device == from->device || ((to->is_shared || from->is_shared) && can_meet(to, from));
}

gpuq_status gpuq_resident_copy(gpuq_resident *to, size_t to_offset, gpuq_resident *from,
                               size_t from_offset, size_t size_bytes)
{
    if (check_range(to, to_offset, size_bytes, __func__) ||
        check_range(from, from_offset, size_bytes, __func__))
        return GPUQ_INVALID;
    if (resident_ranges_overlap(to, to_offset, from, from_offset, size_bytes))
        return error_set(GPUQ_INVALID, "the two ranges of the resident overlap");

    if (copies_in_one_job(to, from)) {
        gpuq_job *job = gpuq_job_new(to->client);

        gpuq_job_copy(job, add_written(job, to, size_bytes == to->size_bytes), to_offset,
                      gpuq_buffer_resident(job, from, GPUQ_READ), from_offset, size_bytes);
        return run_once(job);
    }

    size_t most_bytes = piece_bytes(to, from, size_bytes);
    char *host = gpuq_alloc(from->client, most_bytes);
    gpuq_status status =
        host ? transfer(to, to_offset, from, from_offset, host, size_bytes, most_bytes)
             : gpuq_last_status();
    gpuq_free(host);
    return status;
}

/* Returns once the daemon has heard of every job on the resident that is held here now. */
static gpuq_status await_held_jobs(const gpuq_resident *resident)
{
    client_lock(resident->client);
    gpuq_event *turn = event_ref(resident->line->turn);
    client_unlock(resident->client);
    if (!turn)
        return GPUQ_OK;

    gpuq_job *empty = gpuq_job_new(resident->client);
    gpuq_status status = empty ? gpuq_job_after(empty, turn) : error_no_memory();
    /* It matters only when this job ends, not how. */
    if (status == GPUQ_OK)
        gpuq_run(empty);
    gpuq_job_free(empty);
    gpuq_event_free(turn);
    return status;
}

static gpuq_status ask(gpuq_resident *resident, const char *op)
{
    cJSON *message = message_new(op);

    json_add_uint(message, "resident", resident->id);
    return client_call(resident->client, message, -1, NULL);
}

gpuq_status gpuq_resident_recover(gpuq_resident *resident)
{
    gpuq_status status = check_range(resident, 0, 0, __func__) ?: await_held_jobs(resident);

    return status ?: ask(resident, "recover");
}

gpuq_status gpuq_resident_publish(gpuq_resident *resident)
{
    gpuq_status status = check_range(resident, 0, 0, __func__);
    char first_byte;

    /* A download waits for the writers, and fails if one of them has. */
    status = status ?: download_piece(resident, 0, &first_byte, MIN(resident->size_bytes, 1));
    status = status ?: ask(resident, "publish");
    if (status == GPUQ_OK)
        resident->is_shared = true;
    return status;
}
