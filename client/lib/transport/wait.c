#include "client/lib/transport/wait.h"

#include "client/lib/transport/lock.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define RESULTS_FORESEEN 16

static void wake(gpuq_client *client, Waiter *waiter)
{
    if (atomic_exchange(&waiter->woken, true))
        return;
    if (waiter == client->reader)
        eventfd_write(client->wake_fd, 1);
    else if (waiter->sleeping)
        pthread_cond_signal(&waiter->condition);
}

/* A NULL key wakes them all. */
void client_wake(gpuq_client *client, const void *key)
{
    for (Waiter *waiter = client->waiters; waiter; waiter = waiter->next) {
        if (!key || waiter->key == key)
            wake(client, waiter);
    }
}

static void await_hangup(int fd)
{
    while (poll(&(struct pollfd){.fd = fd}, 1, -1) < 0)
        continue;
}

static void foresee_results(gpuq_client *client)
{
    Ring ahead = client->results;
    RingMessage message;

    for (int i = 0; i < RESULTS_FORESEEN && ring_next(&ahead, &message) == RING_MESSAGE; i++) {
        if (i == 0)
            ring_prefetch(&ahead, RESULTS_FORESEEN * round_up(sizeof(Result), RING_ALIGN));
        if (message.type == CHANNEL_RESULT)
            client->foresee_result(client, message.data, message.size_bytes);
    }
}

/* Returns whether there were any. */
static bool read_results(gpuq_client *client)
{
    RingMessage message;
    RingRead read;

    if (!ring_is_readable(&client->results))
        return false;
    for (unsigned count = 0;; count++) {
        if (count % RESULTS_FORESEEN == 0)
            foresee_results(client);
        if ((read = ring_next(&client->results, &message)) != RING_MESSAGE)
            break;
        /* Loaded after the result, since the daemon stores it before: see ChannelState. */
        if (atomic_load(&client->channel->state) == CHANNEL_DYING)
            await_hangup(client->lifeline);
        if (message.type == CHANNEL_RESULT)
            client->on_result(client, message.data, message.size_bytes);
    }
    client->bell_due |= ring_release(&client->results);
    if (read == RING_CORRUPT)
        shutdown(client->socket, SHUT_WR);
    return read != RING_CORRUPT;
}

/* Jobs may not be given up until nothing can write to their memory: the daemon has said so, or it
 * is gone and so are all of its executors. */
static void await_quiet(gpuq_client *client)
{
    shutdown(client->socket, SHUT_WR);
    await_hangup(client->socket);
    if (atomic_load(&client->channel->state) != CHANNEL_CLOSED)
        await_hangup(client->lifeline);
}

static void on_end(gpuq_client *client)
{
    if (!client->lost) {
        pthread_mutex_unlock(&client->lock);
        await_quiet(client);
        client_lock(client);
    }
    read_results(client);
    client->lost = true;
    client->on_loss(client);
    client_wake(client, NULL);
}

/* Gives a line from the daemon to the call that it answers. */
static void deliver_reply(gpuq_client *client, const char *line, size_t size_bytes)
{
    Refusal refusal;
    cJSON *reply = json_parse(line, size_bytes, &refusal);
    uint64_t id = json_uint(reply, "id", 0);

    for (Call *call = client->calls; call; call = call->next) {
        if (call->id == id && !call->reply) {
            uint64_t fd_count = json_uint(reply, "descriptors", 0);

            while (call->fd_count < fd_count && call->fd_count < FRAME_MAX_FDS)
                call->fds[call->fd_count++] = frame_take_fd(&client->frames);
            call->reply = reply;
            client_wake(client, call);
            return;
        }
    }
    cJSON_Delete(reply);
}

static void read_socket(gpuq_client *client, Waiter *waiter, int64_t now_ns)
{
    struct pollfd watches[] = {{.fd = client->socket, .events = POLLIN},
                               {.fd = client->wake_fd, .events = POLLIN}};
    struct timespec timeout = clock_timespec(waiter->deadline_ns - now_ns);
    FrameRead read = FRAME_AGAIN;
    const char *line;
    size_t size_bytes;

    if (!ring_await_message(&client->results) && read_results(client))
        return;
    client->reader = waiter;
    client_unlock(client);
    if (ppoll(watches, 2, waiter->deadline_ns == NEVER_NS ? NULL : &timeout, NULL) > 0) {
        if (watches[0].revents)
            read = frame_read(&client->frames, client->socket);
        if (watches[1].revents)
            eventfd_read(client->wake_fd, &(eventfd_t){0});
    }
    client_lock(client);

    /* It is awake, so what follows need not wake it. */
    atomic_store(&waiter->woken, true);
    ring_stay_awake(&client->results);
    while (frame_next(&client->frames, &line, &size_bytes))
        deliver_reply(client, line, size_bytes);
    if (read == FRAME_DATA)
        client_wake(client, &client->jobs);
    if (read != FRAME_DATA && read != FRAME_AGAIN)
        on_end(client);
    read_results(client);
    client->reader = NULL;
}

/* Without the lock. Both loads are relaxed hints: the spinner takes the lock before it acts. */
static bool has_news(const gpuq_client *client, const Waiter *waiter, uint64_t position)
{
    return atomic_load_explicit(&waiter->woken, memory_order_relaxed) ||
           (!waiter->passive && ring_has_news(&client->channel->results, position));
}

static void spin(gpuq_client *client, Waiter *waiter)
{
    int64_t until_ns =
        waiter->spin_until_ns < waiter->deadline_ns ? waiter->spin_until_ns : waiter->deadline_ns;
    uint64_t position = client->results.position;

    client->spinning++;
    client_unlock(client);
    while (!has_news(client, waiter, position) && clock_now_ns() < until_ns)
        spin_pause();
    client_lock(client);
    client->spinning--;
    if (!waiter->passive)
        read_results(client);
}

static void sleep_on_condition(gpuq_client *client, Waiter *waiter)
{
    struct timespec deadline = clock_timespec(waiter->deadline_ns);

    waiter->sleeping = true;
    if (waiter->deadline_ns == NEVER_NS)
        pthread_cond_wait(&waiter->condition, &client->lock);
    else
        pthread_cond_clockwait(&waiter->condition, &client->lock, CLOCK_MONOTONIC, &deadline);
    waiter->sleeping = false;
}

void waiter_begin(gpuq_client *client, Waiter *waiter, const void *key, int64_t deadline_ns)
{
    *waiter = (Waiter){.next = client->waiters,
                       .key = key,
                       .deadline_ns = deadline_ns,
                       .condition = PTHREAD_COND_INITIALIZER};
    client->waiters = waiter;
}

bool waiter_pause(gpuq_client *client, Waiter *waiter)
{
    if (!waiter->passive && read_results(client))
        return true;

    int64_t now_ns = clock_now_ns();
    if (now_ns >= waiter->deadline_ns)
        return false;
    waiter->spin_until_ns = waiter->spin_until_ns ?: spin_until_ns(now_ns, client->last_job_ns);
    atomic_store_explicit(&waiter->woken, false, memory_order_relaxed);

    bool has_spare_core =
        client->spinning < atomic_load_explicit(&client->channel->spinners, memory_order_relaxed);
    bool socket_needs_reader = !client->reader && !client->lost;
    if (now_ns < waiter->spin_until_ns && has_spare_core) {
        spin(client, waiter);
    } else if (!waiter->passive && socket_needs_reader) {
        read_socket(client, waiter, now_ns);
    } else if (client->bell_due) {
        /* Unlocking rings the daemon's bell, which waiting on a condition would not. */
        client_unlock(client);
        client_lock(client);
    } else {
        sleep_on_condition(client, waiter);
    }
    return true;
}

void waiter_end(gpuq_client *client, Waiter *waiter)
{
    Waiter **link = &client->waiters;

    while (*link != waiter)
        link = &(*link)->next;
    *link = waiter->next;
    pthread_cond_destroy(&waiter->condition);

    /* If any waiter is asleep, one must be reading. */
    for (Waiter *other = client->waiters; other && !client->reader; other = other->next) {
        if (other->sleeping && !other->passive) {
            wake(client, other);
            break;
        }
    }
}
