#include "daemon/server/channel.h"

#include "daemon/admission/admit.h"
#include "daemon/admission/handover.h"
#include "daemon/base/error.h"
#include "daemon/base/list.h"
#include "protocol/shm.h"

#include <sys/mman.h>
#include <unistd.h>

/* What one connection may submit before the others get a turn. */
#define JOBS_PER_TURN 64
#define BYTES_PER_TURN (256 << 10)
/* A refused job is charged to no quota, so this bounds what a client that never reads can cost. */
#define MAX_UNDELIVERED 4096

int channel_open(Connection *connection, GError **error)
{
    int fd = shm_create("gpuq-channel", sizeof(Channel));
    Channel *channel = fd >= 0 ? shm_map(fd, sizeof(Channel)) : NULL;

    if (!channel) {
        fail_errno(error, "cannot create the connection's rings");
        if (fd >= 0)
            close(fd);
        return -1;
    }
    connection->channel = channel;
    ring_init(&connection->jobs, &channel->jobs, channel->job_data, sizeof channel->job_data);
    ring_init(&connection->results, &channel->results, channel->result_data,
              sizeof channel->result_data);
    ring_await_message(&connection->jobs);
    return fd;
}

/* Shares the spare cores among the clients that are active. */
static void allow_spinners(Server *server, Connection *newcomer)
{
    unsigned spinners = server->spare_cores / MAX(server->hot.length, 1);
    Connection *connection;

    if (spinners != server->spinners) {
        list_for_each(connection, &server->hot)
            atomic_store_explicit(&connection->channel->spinners, spinners, memory_order_relaxed);
    } else if (newcomer) {
        atomic_store_explicit(&newcomer->channel->spinners, spinners, memory_order_relaxed);
    }
    server->spinners = spinners;
}

static void set_hot(Connection *connection, bool hot)
{
    Server *server = connection->server;

    if (connection->hot == hot)
        return;
    connection->hot = hot;
    if (hot)
        list_append(&server->hot, &connection->hot_link, connection);
    else
        g_queue_unlink(&server->hot, &connection->hot_link);
    allow_spinners(server, hot ? connection : NULL);
}

void channel_close(Connection *connection)
{
    if (!connection->channel)
        return;
    set_hot(connection, false);
    while (connection->undelivered.length > 0)
        submission_free(list_pop(&connection->undelivered));
    atomic_store(&connection->channel->state, CHANNEL_CLOSED);
    munmap(connection->channel, sizeof(Channel));
}

static bool write_result(Connection *connection, const Submission *submission)
{
    const Job *job = &submission->job;
    size_t message_bytes =
        job->result.message ? strnlen(job->result.message, RESULT_MAX_MESSAGE_BYTES) : 0;
    size_t log_bytes = job->result.log ? strnlen(job->result.log, RESULT_MAX_LOG_BYTES) : 0;
    size_t warning_bytes = job->result.warnings ? strlen(job->result.warnings) : 0,
           sample_bytes = 0;
    const void *samples =
        job->result.samples_ns ? g_bytes_get_data(job->result.samples_ns, &sample_bytes) : "";
    size_t location_bytes = job->result.location ? sizeof(Location) : 0;
    size_t profile_bytes = 0;
    const void *profile =
        job->result.profile ? g_bytes_get_data(job->result.profile, &profile_bytes) : "";
    size_t size_bytes = sizeof(Result) + message_bytes + log_bytes + warning_bytes + sample_bytes +
                        profile_bytes + location_bytes;
    Result *result = ring_reserve(&connection->results, CHANNEL_RESULT, size_bytes);

    /* The client may have made room just before it could see the request for a wake-up. */
    if (!result) {
        ring_await_room(&connection->results);
        result = ring_reserve(&connection->results, CHANNEL_RESULT, size_bytes);
    }
    if (!result)
        return false;

    *result = (Result){.tag = submission->tag,
                       .job_id = job->spec.id,
                       .header_bytes = sizeof *result,
                       .status = job->result.status,
                       .device = job->result.device,
                       .message_bytes = message_bytes,
                       .log_bytes = log_bytes,
                       .location_bytes = location_bytes,
                       .warning_bytes = warning_bytes,
                       .sample_count = sample_bytes / sizeof(uint64_t),
                       .profile_bytes = profile_bytes};
    ring_prefetch_room(&connection->results, 2 * sizeof *result);
    submission_stages(submission, result->stage_ns);
    if (job->result.location)
        memcpy((char *)result + size_bytes - location_bytes, job->result.location, location_bytes);

    char *out = mempcpy(result + 1, job->result.message ?: "", message_bytes);
    out = mempcpy(out, job->result.log ?: "", log_bytes);
    out = mempcpy(out, job->result.warnings ?: "", warning_bytes);
    out = mempcpy(out, samples, sample_bytes);
    memcpy(out, profile, profile_bytes);
    return true;
}

void channel_abandon(Connection *connection)
{
    const Submission *submission;

    atomic_store(&connection->channel->state, CHANNEL_DYING);
    while ((submission = list_pop(&connection->undelivered)))
        write_result(connection, submission);
}

/* Its charges stand until its result is in the ring. */
static void deliver(Submission *submission)
{
    Connection *connection = connection_of(submission->client);

    if (connection->undelivered.length == 0 && write_result(connection, submission))
        submission_free(submission);
    else
        list_append(&connection->undelivered, &submission->link, submission);
    connection_touch(connection);
}

void channel_publish(Connection *connection)
{
    Submission *submission;

    if (!connection->channel)
        return;
    while ((submission = list_first(&connection->undelivered)) &&
           write_result(connection, submission))
        submission_free(list_pop(&connection->undelivered));
    if (ring_publish(&connection->results))
        connection_ring(connection);
    /* A result is often answered with another job. */
    if (connection->server->spin && !connection->client.closing) {
        ring_stay_awake(&connection->jobs);
        connection->active_ns = connection->server->worked_ns;
        set_hot(connection, true);
    }
}

static bool is_backed_up(const Connection *connection)
{
    return connection->undelivered.length >= MAX_UNDELIVERED;
}

static bool is_readable(const Connection *connection)
{
    return !connection->client.closing && !is_backed_up(connection) &&
           ring_is_readable(&connection->jobs);
}

static void read_jobs(Connection *connection, size_t most_jobs, size_t most_bytes)
{
    RingMessage message;
    size_t bytes = 0;

    for (size_t i = 0; i < most_jobs && bytes < most_bytes && !is_backed_up(connection); i++) {
        RingRead read = ring_next(&connection->jobs, &message);

        if (read == RING_EMPTY)
            break;

        /* A record too short for its tag could not even be refused. */
        bool is_job = read == RING_MESSAGE && message.type == CHANNEL_JOB &&
                      message.size_bytes >= sizeof(uint64_t);
        if (!is_job) {
            g_info("uid %u wrote something other than a job to its ring",
                   connection_account(connection)->uid);
            connection_close(connection);
            return;
        }
        ring_prefetch(&connection->jobs, 2 * (size_t)message.size_bytes);
        submission_submit(&connection->client, message.data, message.size_bytes, deliver, NULL);
        bytes += message.size_bytes + RING_ALIGN;
    }
    if (ring_release(&connection->jobs))
        connection_ring(connection);
}

void channel_wake(Connection *connection)
{
    if (!connection->channel)
        return;
    connection->active_ns = connection->server->worked_ns = clock_now_ns();
    ring_stay_awake(&connection->jobs);
    set_hot(connection, true);
    if (connection->undelivered.length > 0)
        connection_touch(connection);
}

void channel_catch_up(Connection *connection)
{
    if (connection->channel && is_readable(connection))
        read_jobs(connection, SIZE_MAX, sizeof connection->channel->job_data);
    submissions_flush(&connection->server->admission);
}

bool channels_poll(Server *server, int64_t now_ns)
{
    Connection *connection;
    bool any = false;

    list_for_each(connection, &server->hot) {
        if (!is_readable(connection))
            continue;
        read_jobs(connection, JOBS_PER_TURN, BYTES_PER_TURN);
        connection->active_ns = now_ns;
        any = true;
    }
    return any;
}

void channels_cool(Server *server, int64_t since_ns)
{
    Connection *connection;

    list_for_each(connection, &server->hot) {
        if (connection->active_ns > since_ns)
            continue;

        /* A job that came just before the request for a wake-up rang no bell, and keeps it hot. */
        bool will_ring = ring_await_message(&connection->jobs);
        if (will_ring || !is_readable(connection))
            set_hot(connection, false);
    }
}
