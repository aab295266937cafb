#include "daemon/worker/executor_proxy.h"

#include "daemon/base/error.h"
#include "protocol/frame.h"
#include "protocol/shm.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define OUTPUT_MAX_BYTES (64 << 10)

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static bool start_child(ExecutorProxy *proxy, const ExecutorOptions *options, int wire_fd,
                        int worker_doorbell, GError **error)
{
    const Device *device = &proxy->state->gpu->device;
    g_auto(GStrv) environment = devices_environment(device);
    const char *arguments[] = {"executor",
                               options->library,
                               device->uuid,
                               options->simulated ? "simulated" : "real",
                               options->spin ? "spin" : "sleep",
                               executor_kind_name(proxy->state->kind),
                               NULL};

    Sanitizer tool = executor_kind_sanitizer(proxy->state->kind);
    g_auto(GStrv) wrapper = tool ? sanitizer_command(tool, error) : NULL;

    if (tool && !wrapper)
        return false;
    /* A context with one hardware queue starts and ends several times as fast. Locating has a
     * second, for the kernel that holds multiprocessors. */
    if (proxy->state->kind != EXECUTOR_SHARED)
        environment = g_environ_setenv(environment, "CUDA_DEVICE_MAX_CONNECTIONS",
                                       proxy->state->kind == EXECUTOR_LOCATE ? "2" : "1", true);
    proxy->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    proxy->output_fd = memfd_create("gpuqd-output", MFD_CLOEXEC);
    if (proxy->doorbell < 0 || proxy->output_fd < 0 ||
        fcntl(proxy->output_fd, F_SETFL, O_APPEND) < 0)
        return fail_errno(error, "cannot create its descriptors");

    int fds[] = {wire_fd, proxy->executor_socket, proxy->doorbell, worker_doorbell};
    ChildSpec spec = {arguments, fds, G_N_ELEMENTS(fds), proxy->output_fd, environment, wrapper};
    bool started = child_start(&proxy->child, &spec, error);
    close_fd(&proxy->executor_socket);
    return started;
}

static bool start(ExecutorProxy *proxy, const ExecutorOptions *options, int wire_fd,
                  int worker_doorbell, GError **error)
{
    int sockets[2];

    if (wire_fd < 0 || !(proxy->wire = shm_map(wire_fd, sizeof(Wire))) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
        return fail_errno(error, "cannot create its rings");

    Wire *wire = proxy->wire;
    proxy->socket = sockets[0];
    proxy->executor_socket = sockets[1];
    ring_init(&proxy->commands, &wire->commands, wire->command_data, sizeof wire->command_data);
    ring_init(&proxy->reports, &wire->reports, wire->report_data, sizeof wire->report_data);
    if (!options->in_thread)
        return start_child(proxy, options, wire_fd, worker_doorbell, error);

    WireEnd end = {wire, proxy->executor_socket, -1, worker_doorbell};
    proxy->in_thread =
        executor_new(&end, proxy->state->kind, proxy->state->gpu->device.uuid, options->simulated);
    return true;
}

ExecutorProxy *proxy_new(ExecutorState *state, const ExecutorOptions *options, int worker_doorbell)
{
    ExecutorProxy *proxy = g_new(ExecutorProxy, 1);
    int wire_fd = shm_create("gpuqd-wire", sizeof(Wire));

    *proxy = (ExecutorProxy){.state = state,
                             .gpu = state->gpu->index,
                             .socket = -1,
                             .doorbell = -1,
                             .outbox = g_array_new(false, false, sizeof(Command)),
                             .inbox = g_array_new(false, false, sizeof(InboxEntry)),
                             .inbox_bytes = g_byte_array_new(),
                             .child.pidfd = -1,
                             .output_fd = -1,
                             .executor_socket = -1};
    proxy->over = !start(proxy, options, wire_fd, worker_doorbell, &proxy->failure);
    close_fd(&wire_fd);
    return proxy;
}

char *proxy_reap(ExecutorProxy *proxy)
{
    if (proxy->failure)
        return g_strdup_printf("did not start: %s", proxy->failure->message);
    g_clear_pointer(&proxy->in_thread, executor_free);
    return proxy->child.pid ? child_reap(&proxy->child) : NULL;
}

void proxy_free(ExecutorProxy *proxy)
{
    close_fd(&proxy->executor_socket);
    close_fd(&proxy->output_fd);
    close_fd(&proxy->doorbell);
    close_fd(&proxy->socket);
    if (proxy->wire)
        munmap(proxy->wire, sizeof(Wire));
    g_array_unref(proxy->outbox);
    g_array_unref(proxy->inbox);
    g_byte_array_unref(proxy->inbox_bytes);
    g_clear_error(&proxy->failure);
    g_free(proxy->held.message);
    g_free(proxy);
}

static uint32_t flag_if(bool condition, uint32_t flag)
{
    return condition ? flag : 0;
}

static uint32_t job_flags(const ExecutorProxy *proxy, const Job *job)
{
    return flag_if(job->attempt.alone, JOB_ALONE) | flag_if(job->stateful, JOB_STATEFUL) |
           flag_if(job->spec.clears, JOB_CLEAR) | flag_if(job->spec.in_place, JOB_IN_PLACE) |
           flag_if(!proxy->in_thread, JOB_MAY_CRASH) | flag_if(job->attempt.fenced, JOB_FENCED) |
           flag_if(job->locate_until_ns, JOB_LOCATE) | flag_if(job->attempt.saved, JOB_SAVE) |
           flag_if(job->reads_constants, JOB_READS_CONSTANTS) |
           flag_if(job->locate_until_ns && job->result.status == STATUS_TIMEOUT, JOB_HUNG);
}

static bool send_job(ExecutorProxy *proxy, const Job *job)
{
    const Record *record = job->spec.record;
    JobCommand *command = ring_reserve(&proxy->commands, COMMAND_JOB, command_job_bytes(record));

    if (!command)
        return false;
    *command = (JobCommand){.serial = job->attempt.serial,
                            .slot = job->attempt.slot,
                            .flags = job_flags(proxy, job),
                            .estimate_ns = job->attempt.estimate_ns};
    proxy->sent_serial = job->attempt.serial;
    ring_prefetch_room(&proxy->commands, command_job_bytes(record));
    memcpy(command_record(command), record, record->size_bytes);
    for (uint32_t i = 0; i < record->module_count; i++)
        command_modules(command)[i] = job->spec.assets[i]->id;
    for (uint32_t i = 0; job->use_count > 0 && i < record->buffer_count; i++) {
        for (uint32_t j = 0; j < job->use_count; j++) {
            const Resident *resident = job->uses[j].resident;

            if (resident->id == record_buffers(record)[i].resident)
                command_placements(command)[i] = (Placement){resident->chunk->id, resident->offset};
        }
    }
    return true;
}

static bool send_plain(ExecutorProxy *proxy, uint32_t command, const void *data, size_t size_bytes)
{
    void *room = ring_reserve(&proxy->commands, command, size_bytes);

    if (room)
        memcpy(room, data, size_bytes);
    return room != NULL;
}

static bool send_asset(ExecutorProxy *proxy, const Asset *asset)
{
    Attach attach = {asset->id, asset->size_bytes, ATTACH_REGION, asset->owner};
    Ring before = proxy->commands;
    int image_fd = -1, fd = asset->fd;

    if (asset->kind == ASSET_DOORBELL)
        attach.kind = ATTACH_DOORBELL;
    if (asset->kind == ASSET_CHUNK)
        attach.kind = fd < 0 ? ATTACH_NEW_CHUNK : ATTACH_CHUNK;
    if (asset->kind == ASSET_MODULE) {
        const void *image = g_bytes_get_data(asset->images[proxy->gpu], &attach.size_bytes);

        attach.kind = ATTACH_MODULE;
        fd = image_fd = shm_create_from("gpuqd-module", image, attach.size_bytes);
    }

    bool sent = send_plain(proxy, COMMAND_ATTACH, &attach, sizeof attach) &&
                (attach.kind == ATTACH_NEW_CHUNK ||
                 (fd >= 0 && frame_send(proxy->socket, "", 1, &fd, 1) == 1));
    /* Nothing is published yet, so a command whose descriptor would not go can be taken back. */
    if (!sent)
        proxy->commands = before;
    close_fd(&image_fd);
    return sent;
}

static bool send_rollback(ExecutorProxy *proxy, const Resident *resident)
{
    Rollback *rollback =
        ring_reserve(&proxy->commands, COMMAND_ROLLBACK, sizeof *rollback + resident->size_bytes);

    if (!rollback)
        return false;
    rollback->resident = resident->id;
    if (resident->size_bytes > 0)
        memcpy(rollback + 1, g_bytes_get_data(resident->rollback, NULL), resident->size_bytes);
    return true;
}

static bool send_command(ExecutorProxy *proxy, const Command *command)
{
    if (command->type == COMMAND_JOB)
        return send_job(proxy, command->job);
    if (command->type == COMMAND_ROLLBACK)
        return send_rollback(proxy, command->resident);
    if (command->type == COMMAND_ATTACH)
        return send_asset(proxy, command->asset);
    return send_plain(proxy, command->type, &command->id, sizeof command->id);
}

void proxy_flush(ExecutorProxy *proxy)
{
    guint sent = 0;

    while (sent < proxy->outbox->len &&
           send_command(proxy, &g_array_index(proxy->outbox, Command, sent)))
        sent++;
    if (sent == 0)
        return;
    g_array_remove_range(proxy->outbox, 0, sent);
    if (ring_publish(&proxy->commands))
        eventfd_write(proxy->doorbell, 1);
}

char *proxy_take_output(ExecutorProxy *proxy, uint64_t most_bytes)
{
    struct stat info;

    if (proxy->output_fd < 0 || fstat(proxy->output_fd, &info) < 0 || info.st_size == 0)
        return NULL;

    size_t size_bytes = MIN((uint64_t)info.st_size, most_bytes);
    size_t kept_bytes = MIN(size_bytes, OUTPUT_MAX_BYTES);
    g_autofree char *text = g_malloc0(kept_bytes + 1);
    if (!shm_read(proxy->output_fd, text, kept_bytes, 0) || ftruncate(proxy->output_fd, 0) < 0)
        return NULL;
    g_autofree char *valid = g_utf8_make_valid(text, (gssize)kept_bytes);
    if (kept_bytes == size_bytes)
        return g_steal_pointer(&valid);
    return g_strdup_printf("%s\n[%zu more bytes were dropped]\n", valid, size_bytes - kept_bytes);
}
