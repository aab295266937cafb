/* Opens a connection for jobs, and closes it once they have ended. Any thread calls it, but closing
 * is refused in a callback. */
#include "client/lib/job/callbacks.h"
#include "client/lib/job/embedded.h"
#include "client/lib/job/finish.h"
#include "client/lib/transport/call.h"
#include "client/lib/transport/dial.h"
#include "client/lib/transport/lock.h"
#include "client/lib/transport/options.h"
#include "client/lib/transport/registry.h"
#include "client/lib/transport/send.h"
#include "client/lib/transport/wait.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define DEFAULT_MAX_IN_FLIGHT 1024

static gpuq_status open_eventfds(gpuq_client *client)
{
    client->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (client->own_loop)
        client->poll_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (client->wake_fd < 0 || (client->own_loop && client->poll_fd < 0))
        return error_from_errno("cannot create an eventfd");
    return GPUQ_OK;
}

gpuq_status gpuq_connect_with(const gpuq_options *options, gpuq_client **result)
{
    if (!result)
        return error_set(GPUQ_INVALID, "there is nowhere to return the client");
    *result = NULL;
    if (options_check(options))
        return GPUQ_INVALID;

    gpuq_client *client = malloc(sizeof *client);
    if (!client)
        return error_no_memory();
    *client = (gpuq_client){.refs = 1,
                            .socket = -1,
                            .lifeline = -1,
                            .wake_fd = -1,
                            .poll_fd = -1,
                            .doorbell = -1,
                            .max_in_flight = options->max_in_flight ?: DEFAULT_MAX_IN_FLIGHT,
                            .own_loop = options->own_loop,
                            .foresee_result = jobs_foresee_result,
                            .on_result = jobs_on_result,
                            .on_loss = jobs_on_loss,
                            .send_lock = PTHREAD_MUTEX_INITIALIZER,
                            .embedded_lock = PTHREAD_MUTEX_INITIALIZER,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .arrived_end = &client->arrived};
    frame_reader_init(&client->frames, FRAME_MAX_REPLY_BYTES);

    gpuq_status status = open_eventfds(client) ?: client_dial(client, options);
    if (status != GPUQ_OK) {
        client_unref(client);
        return status;
    }
    /* Without it, only the first job after a pause is slower. */
    if (client->has_doorbell)
        client_call_for_fds(client, message_new("doorbell"), NULL, &client->doorbell, 1);
    registry_add(client);
    *result = client;
    return GPUQ_OK;
}

gpuq_status gpuq_connect(const char *socket_path, gpuq_client **client)
{
    return gpuq_connect_with(&(gpuq_options){.socket_path = (char *)socket_path}, client);
}

static void refuse_jobs(gpuq_client *client)
{
    client_lock(client);
    client->refusing = true;
    client_wake(client, &client->in_flight);
    client_unlock(client);
}

static gpuq_status close_client(gpuq_client *client, bool cancel)
{
    if (!client || client->forked)
        return GPUQ_OK;
    if (client_check_may_wait(client, cancel ? "gpuq_abort" : "gpuq_close"))
        return GPUQ_INVALID;

    /* Callbacks may go on submitting until the first flush is over; the second is for any other
     * thread that got a job in just then. */
    if (!cancel)
        gpuq_flush(client);
    refuse_jobs(client);
    if (cancel)
        client_tell(client, "cancel", "all", "true");

    /* A held job may have ended just before its withdrawal is sent. */
    for (bool has_holds = true; has_holds;) {
        client_lock(client);
        has_holds = client->holds > 0;
        client_unlock(client);
        gpuq_flush(client);
    }
    client_lock(client);
    client->lost = client->thread_must_stop = true;
    client_wake(client, NULL);
    client_unlock(client);
    shutdown(client->socket, SHUT_RDWR);
    if (client->has_thread)
        pthread_join(client->thread, NULL);
    client_drop_embedded(client);
    gpuq_cuda_trim(client);
    client_unref(client);
    return GPUQ_OK;
}

gpuq_status gpuq_close(gpuq_client *client)
{
    return close_client(client, false);
}

gpuq_status gpuq_abort(gpuq_client *client)
{
    return close_client(client, true);
}
