#include "client/lib/transport/registry.h"

#include "client/lib/transport/lock.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;
static gpuq_client *process_clients;

static void close_descriptors(gpuq_client *client)
{
    int *fds[] = {&client->socket, &client->lifeline, &client->wake_fd, &client->poll_fd,
                  &client->doorbell};

    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++) {
        if (*fds[i] >= 0)
            close(*fds[i]);
        *fds[i] = -1;
    }
}

static void before_fork(void)
{
    pthread_mutex_lock(&process_lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&process_lock);
}

/* A child that kept the socket would keep its parent's jobs alive after the parent had died. */
static void after_fork_in_child(void)
{
    for (gpuq_client *client = process_clients; client; client = client->next_in_process) {
        client->forked = true;
        close_descriptors(client);
    }
    after_fork();
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

void registry_add(gpuq_client *client)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&process_lock);
    client->next_in_process = process_clients;
    process_clients = client;
    pthread_mutex_unlock(&process_lock);
}

static void registry_remove(gpuq_client *client)
{
    gpuq_client **link = &process_clients;

    pthread_mutex_lock(&process_lock);
    while (*link && *link != client)
        link = &(*link)->next_in_process;
    if (*link)
        *link = client->next_in_process;
    pthread_mutex_unlock(&process_lock);
}

gpuq_client *client_owning(const void *address)
{
    gpuq_client *owner = NULL;

    pthread_mutex_lock(&process_lock);
    for (gpuq_client *client = process_clients; client && !owner;
         client = client->next_in_process) {
        if (client->forked)
            continue;
        client_lock(client);

        const Block *block = memory_find(&client->memory, address);
        /* Memory that the application holds keeps its client alive. */
        if (block && block->held)
            owner = client_ref(client);
        pthread_mutex_unlock(&client->lock);
    }
    pthread_mutex_unlock(&process_lock);
    return owner;
}

void client_unref(gpuq_client *client)
{
    if (client->forked || atomic_fetch_sub(&client->refs, 1) > 1)
        return;
    registry_remove(client);
    if (client->idle_helpers)
        client->free_helpers(client->idle_helpers);
    memory_clear(&client->memory);
    if (client->channel)
        munmap(client->channel, sizeof *client->channel);
    while (client->frames.fd_count > 0)
        close(frame_take_fd(&client->frames));
    frame_reader_clear(&client->frames);
    close_descriptors(client);
    pthread_mutex_destroy(&client->lock);
    pthread_mutex_destroy(&client->embedded_lock);
    pthread_mutex_destroy(&client->send_lock);
    free(client->slots);
    free(client);
}
