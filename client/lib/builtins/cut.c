#include "client/lib/builtins/cut.h"

#include "client/lib/job/enqueue.h"
#include "client/lib/job/staging.h"
#include "client/lib/transport/lock.h"

enum {
    LANES_PER_GPU = 2, /* so that one piece's copies overlap another's kernels */
    SHARES = 4,        /* a piece leaves most of a GPU or a quota to the user's other work */
    LEAST_PIECE_BYTES = 64 << 10,
};

/* Of the GPUs that the group's next job could land on. */
typedef struct Room {
    size_t gpu_count, least_bytes, most_bytes;
} Room;

static Room room_of(const gpuq_group *group)
{
    const gpuq_client *client = group_client(group);
    const char *pinned = group_device(group);
    Room room = {.least_bytes = SIZE_MAX};

    for (size_t i = 0; i < client->device_count; i++) {
        const ClientDevice *device = &client->devices[i];

        if (device->max_job_bytes == 0 || (pinned && !device_is_named(pinned, i, device->uuid)))
            continue;
        room.gpu_count++;
        room.least_bytes = MIN(room.least_bytes, device->max_job_bytes);
        room.most_bytes = MAX(room.most_bytes, device->max_job_bytes);
    }
    return room;
}

size_t cut_job_bytes(const gpuq_job *job)
{
    size_t size_bytes = 0;

    for (uint32_t i = 0; job && i < job->buffers.count; i++)
        size_bytes += job->buffers.items[i]->size_bytes;
    return size_bytes;
}

static bool fits(const gpuq_job *job, const Room *room)
{
    /* The rest of the quota is for the rounding of blocks, and for the user's other memory. */
    size_t most_staged_bytes = job->client->max_pinned_bytes / 2;
    size_t size_bytes = cut_job_bytes(job);

    if (size_bytes > room->most_bytes)
        return false;
    /* A buffer is staged at most twice: on its way in, and on its way out. */
    if (size_bytes <= most_staged_bytes / 2)
        return true;
    client_lock(job->client);
    size_t staged_bytes = job_bytes_to_stage(job);
    client_unlock(job->client);
    return staged_bytes <= most_staged_bytes;
}

static bool all_fit(const gpuq_group *group, GroupMark mark, const Room *room)
{
    for (size_t i = mark.job_count; i < gpuq_group_size(group); i++)
        if (!fits(gpuq_group_job(group, i), room))
            return false;
    return true;
}

/* For all the lanes together. Past MOST_STAGED_BYTES, the last lanes would wait for the first. */
static size_t staging_bytes(const gpuq_group *group)
{
    return MIN(MOST_STAGED_BYTES, group_client(group)->max_pinned_bytes / SHARES);
}

bool cut_begin(Cut *cut, gpuq_group *group, GroupMark mark, bool is_on_host)
{
    Room room = room_of(group);

    /* With no GPU to cut for, the job's own refusal says what is wrong. */
    if (room.gpu_count == 0 || all_fit(group, mark, &room))
        return false;
    if (!is_on_host) {
        group_explain_too_large(
            group, "a built-in is cut into pieces only if all its arrays are in host memory");
        return false;
    }
    group_rewind(group, mark);

    size_t lanes = MIN(LANES_PER_GPU * room.gpu_count, CUT_MAX_LANES);
    lanes = MIN(lanes, group_client(group)->max_in_flight);

    size_t piece_bytes = MIN(room.least_bytes / SHARES, staging_bytes(group) / lanes);
    *cut = (Cut){.group = group,
                 .piece_bytes = MAX(piece_bytes, LEAST_PIECE_BYTES),
                 .most_bytes = room.most_bytes,
                 .lane_count = lanes};
    return true;
}

void cut_allow_pieces_of(Cut *cut, size_t size_bytes)
{
    size_t lanes = MIN(cut->lane_count, staging_bytes(cut->group) / size_bytes);

    cut->lane_count = MAX(lanes, 1);
}

gpuq_job *cut_add_job(Cut *cut)
{
    gpuq_job **last = &cut->last_in_lane[cut->lane];

    return *last = group_add_after(cut->group, *last);
}

void cut_next_lane(Cut *cut)
{
    cut->lane = (cut->lane + 1) % cut->lane_count;
}

gpuq_array cut_bind(Cut *cut, gpuq_job *job, const gpuq_array *array, Use use)
{
    if (array_span_bytes(array) <= array_bytes(array))
        return plan_bind(job, array, use);
    return plan_bind_packed(cut->group, job, array, use);
}
