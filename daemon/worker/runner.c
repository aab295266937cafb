#include "daemon/worker/runner.h"

#include "daemon/error.h"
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

static bool start_child(Runner *runner, const RunnerOptions *options, int wire_fd,
                        int worker_doorbell, GError **error)
{
    const Device *device = &runner->seat->gpu->device;
    g_auto(GStrv) environment = devices_environment(device);
    const char *arguments[] = {"executor",
                               options->library,
                               device->uuid,
                               options->simulated ? "simulated" : "real",
                               options->spin ? "spin" : "sleep",
                               NULL};

    runner->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    runner->output_fd = memfd_create("gpuqd-output", MFD_CLOEXEC);
    if (runner->doorbell < 0 || runner->output_fd < 0 ||
        fcntl(runner->output_fd, F_SETFL, O_APPEND) < 0)
        return fail_errno(error, "cannot create its descriptors");

    int fds[] = {wire_fd, runner->executor_socket, runner->doorbell, worker_doorbell};
    ChildSpec spec = {arguments, fds, G_N_ELEMENTS(fds), runner->output_fd, environment};
    bool started = child_start(&runner->child, &spec, error);
    close_fd(&runner->executor_socket);
    return started;
}

static bool start(Runner *runner, const RunnerOptions *options, int wire_fd, int worker_doorbell,
                  GError **error)
{
    int sockets[2];

    if (wire_fd < 0 || !(runner->wire = shm_map(wire_fd, sizeof(Wire))) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
        return fail_errno(error, "cannot create its rings");

    Wire *wire = runner->wire;
    runner->socket = sockets[0];
    runner->executor_socket = sockets[1];
    ring_init(&runner->commands, &wire->commands, wire->command_data, sizeof wire->command_data);
    ring_init(&runner->reports, &wire->reports, wire->report_data, sizeof wire->report_data);
    if (!options->in_thread)
        return start_child(runner, options, wire_fd, worker_doorbell, error);

    WireEnd end = {wire, runner->executor_socket, -1, worker_doorbell};
    runner->executor = executor_new(&end, runner->seat->gpu->device.uuid, options->simulated);
    return true;
}

Runner *runner_new(Seat *seat, const RunnerOptions *options, int worker_doorbell)
{
    Runner *runner = g_new(Runner, 1);
    int wire_fd = shm_create("gpuqd-wire", sizeof(Wire));

    *runner = (Runner){.seat = seat,
                       .gpu = seat->gpu->index,
                       .socket = -1,
                       .doorbell = -1,
                       .outbox = g_array_new(false, false, sizeof(Letter)),
                       .child.pidfd = -1,
                       .output_fd = -1,
                       .executor_socket = -1};
    runner->over = !start(runner, options, wire_fd, worker_doorbell, &runner->failure);
    close_fd(&wire_fd);
    return runner;
}

char *runner_reap(Runner *runner)
{
    if (runner->failure)
        return g_strdup_printf("did not start: %s", runner->failure->message);
    g_clear_pointer(&runner->executor, executor_free);
    return runner->child.pid ? child_reap(&runner->child) : NULL;
}

void runner_free(Runner *runner)
{
    close_fd(&runner->executor_socket);
    close_fd(&runner->output_fd);
    close_fd(&runner->doorbell);
    close_fd(&runner->socket);
    if (runner->wire)
        munmap(runner->wire, sizeof(Wire));
    g_array_unref(runner->outbox);
    g_clear_error(&runner->failure);
    g_free(runner);
}

static bool send_job(Runner *runner, const Job *job)
{
    const Record *record = job->record;
    JobCommand *command = ring_reserve(&runner->commands, COMMAND_JOB, command_job_bytes(record));

    if (!command)
        return false;
    *command =
        (JobCommand){.serial = job->serial,
                     .slot = job->slot,
                     .flags = (job->alone ? JOB_ALONE : 0) | (job->ordered ? JOB_ORDERED : 0) |
                              (job->clears ? JOB_CLEAR : 0) | (job->in_place ? JOB_IN_PLACE : 0) |
                              (runner->executor ? 0 : JOB_MAY_CRASH),
                     .estimate_ns = job->estimate_ns};
    memcpy(command_record(command), record, record->size_bytes);
    for (uint32_t i = 0; i < record->module_count; i++)
        command_modules(command)[i] = job->assets[i]->id;
    for (uint32_t i = 0; job->use_count > 0 && i < record->buffer_count; i++) {
        for (uint32_t j = 0; j < job->use_count; j++) {
            const Resident *resident = job->uses[j].resident;

            if (resident->id == record_buffers(record)[i].resident)
                command_placements(command)[i] = (Placement){resident->chunk->id, resident->offset};
        }
    }
    return true;
}

static bool send_plain(Runner *runner, uint32_t command, const void *data, size_t size_bytes)
{
    void *room = ring_reserve(&runner->commands, command, size_bytes);

    if (room)
        memcpy(room, data, size_bytes);
    return room != NULL;
}

static bool send_asset(Runner *runner, const Asset *asset)
{
    Attach attach = {asset->id, asset->size_bytes, ATTACH_REGION};
    Ring before = runner->commands;
    int image_fd = -1, fd = asset->fd;

    if (asset->kind == ASSET_CHUNK)
        attach.kind = fd < 0 ? ATTACH_NEW_CHUNK : ATTACH_CHUNK;
    if (asset->kind == ASSET_MODULE) {
        const void *image = g_bytes_get_data(asset->images[runner->gpu], &attach.size_bytes);

        attach.kind = ATTACH_MODULE;
        fd = image_fd = shm_create_from("gpuqd-module", image, attach.size_bytes);
    }

    bool sent = send_plain(runner, COMMAND_ATTACH, &attach, sizeof attach) &&
                (attach.kind == ATTACH_NEW_CHUNK ||
                 (fd >= 0 && frame_send(runner->socket, "", 1, &fd, 1) == 1));
    /* Nothing is published yet, so a command whose descriptor would not go can be taken back. */
    if (!sent)
        runner->commands = before;
    close_fd(&image_fd);
    return sent;
}

static bool send_letter(Runner *runner, const Letter *letter)
{
    if (letter->command == COMMAND_JOB)
        return send_job(runner, letter->job);
    if (letter->command == COMMAND_ATTACH)
        return send_asset(runner, letter->asset);
    return send_plain(runner, letter->command, &letter->id, sizeof letter->id);
}

void runner_flush(Runner *runner)
{
    guint sent = 0;

    while (sent < runner->outbox->len &&
           send_letter(runner, &g_array_index(runner->outbox, Letter, sent)))
        sent++;
    if (sent == 0)
        return;
    g_array_remove_range(runner->outbox, 0, sent);
    if (ring_publish(&runner->commands))
        eventfd_write(runner->doorbell, 1);
}

/* What was printed after the first `most_bytes` is dropped without a word. */
static char *take_output(Runner *runner, uint64_t most_bytes)
{
    struct stat info;

    if (runner->output_fd < 0 || fstat(runner->output_fd, &info) < 0 || info.st_size == 0)
        return NULL;

    size_t size_bytes = MIN((uint64_t)info.st_size, most_bytes);
    size_t kept_bytes = MIN(size_bytes, OUTPUT_MAX_BYTES);
    g_autofree char *text = g_malloc0(kept_bytes + 1);
    if (!shm_read(runner->output_fd, text, kept_bytes, 0) || ftruncate(runner->output_fd, 0) < 0)
        return NULL;
    g_autofree char *valid = g_utf8_make_valid(text, (gssize)kept_bytes);
    if (kept_bytes == size_bytes)
        return g_steal_pointer(&valid);
    return g_strdup_printf("%s\n[%zu more bytes were dropped]\n", valid, size_bytes - kept_bytes);
}

char *runner_take_output(Runner *runner)
{
    return take_output(runner, UINT64_MAX);
}

static void receive_chunk(Runner *runner, uint64_t id)
{
    int fds[FRAME_MAX_FDS];
    size_t count;

    frame_receive(runner->socket, &(char){0}, 1, fds, &count);
    if (count == 1 && !seat_chunk_made(runner->seat, id, fds[0]))
        close(fds[0]);
}

void runner_read_reports(Runner *runner, int64_t now_ns)
{
    RingMessage message;

    if (runner->failure || !ring_is_readable(&runner->reports))
        return;
    while (ring_next(&runner->reports, &message) == RING_MESSAGE) {
        if (message.type == REPORT_WARNING || message.type == REPORT_SAMPLES) {
            seat_finding(runner->seat, message.type, message.data, message.size_bytes);
            continue;
        }

        const Report *report = message.data;
        const char *text = (const char *)(report + 1), *log = text + strlen(text) + 1;
        bool alone = runner->seat->exclusive && message.type != REPORT_DYING;

        if (message.type == REPORT_CHUNK)
            receive_chunk(runner, report->value);
        else
            seat_report(runner->seat, message.type, report, text,
                        *log    ? g_strdup(log)
                        : alone ? take_output(runner, message.type == REPORT_SETTLED ? report->value
                                                                                     : UINT64_MAX)
                                : NULL,
                        now_ns);
    }
    ring_release(&runner->reports);
}
