#include "daemon/executor/locate/locate.h"

#include "daemon/base/error.h"
#include "daemon/executor/locate/sass.h"
#include "protocol/spin.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

/* Registers and code, but none of the GPU's memory. */
#define LIGHT_DUMP                                                                          \
    "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory," \
    "skip_constbank_memory"
#define LONGEST_HOLD_NS (UINT64_C(10) * NS_PER_S)
#define LATE_DUMP_US (200 * 1000)

/* The driver's settings and the signals are the process's, and so these are too. */
static struct {
    Wire *wire;
    bool simulated;
    int dump_fd, pipe_fd;
    char *directory, *pipe_path;
    GMutex lock; /* over `buffers` */
    GArray *buffers;
} process = {.pipe_fd = -1};

static bool read_dump(Stop *stop)
{
    GMappedFile *file = g_mapped_file_new_from_fd(process.dump_fd, true, NULL);
    size_t size_bytes = file ? g_mapped_file_get_length(file) : 0;

    if (size_bytes == 0)
        return false;
    if (process.simulated)
        return dump_read_simulated(g_mapped_file_get_contents(file), size_bytes, stop);
    g_mutex_lock(&process.lock);
    return dump_read(g_mapped_file_get_contents(file), size_bytes, process.buffers, stop);
}

/* The driver calls abort() from a thread of its own, between other calls, so this may do anything
 * that the thread could. It never returns, and so frees nothing. */
static void on_abort(int number G_GNUC_UNUSED)
{
    Stop stop;

    if (read_dump(&stop)) {
        process.wire->location = stop.location;
        atomic_store(&process.wire->located, stop.crashed ? LOCATED_CRASH : LOCATED_RUNNING);
    }
    _exit(0);
}

static void on_request(int number G_GNUC_UNUSED)
{
    if (write(process.pipe_fd, "1\n", 2) < 0)
        _exit(0);
}

static void turn_dumps_on(void)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", process.dump_fd);

    g_setenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1", true);
    g_setenv("CUDA_COREDUMP_GENERATION_FLAGS", LIGHT_DUMP, true);
    g_setenv("CUDA_COREDUMP_FILE", path, true);

    /* Without a pipe, only a crash can be located. */
    process.directory = g_dir_make_tmp("gpuqd-XXXXXX", NULL);
    if (!process.directory)
        return;
    process.pipe_path = g_build_filename(process.directory, "pipe", NULL);
    g_setenv("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", "1", true);
    g_setenv("CUDA_COREDUMP_PIPE", process.pipe_path, true);
}

bool locate_begin(Wire *wire, GError **error)
{
    process.dump_fd = memfd_create("gpuqd-dump", MFD_CLOEXEC);
    if (process.dump_fd < 0)
        return fail_errno(error, "cannot create a file for the core dump");
    process.wire = wire;
    process.buffers = g_array_new(false, false, sizeof(Extent));
    turn_dumps_on();
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = on_abort}, NULL);
    sigaction(LOCATE_SIGNAL, &(struct sigaction){.sa_handler = on_request, .sa_flags = SA_RESTART},
              NULL);
    return true;
}

const char *locate_directory(void)
{
    return process.directory;
}

void locate_remove_pipe(void)
{
    if (!process.pipe_path)
        return;
    unlink(process.pipe_path);
    rmdir(process.directory);
}

void locate_on_context(Context *context)
{
    if (!locate_is_on())
        return;
    /* The driver has made the pipe and is listening, so its name can go. */
    if (process.pipe_path)
        process.pipe_fd = open(process.pipe_path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    locate_remove_pipe();
    process.simulated = context->simulated;
    if (!context_is_dead(context))
        hold_prepare(context);
}

bool locate_is_on(void)
{
    return process.wire != NULL;
}

void locate_patch_image(void *image, size_t size_bytes)
{
    if (locate_is_on())
        sass_delay_exits(image, size_bytes);
}

/* A kernel that hangs is held until its dump is written. One that crashes must get that far within
 * its timeout, however slow the hold makes it. */
static uint64_t hold_duration_ns(const JobCommand *command)
{
    uint64_t timeout_ns = command_record(command)->timeout_ms * NS_PER_MS;

    if (command->flags & JOB_HUNG)
        return timeout_ns + LONGEST_HOLD_NS;
    return MIN(timeout_ns / 2, LONGEST_HOLD_NS);
}

void locate_before_launch(Context *context, const JobCommand *command, const Extent *buffers,
                          const Kernel *kernel, const RecordStep *launch)
{
    g_mutex_lock(&process.lock);
    g_array_set_size(process.buffers, 0);
    g_array_append_vals(process.buffers, buffers, command_record(command)->buffer_count);
    g_mutex_unlock(&process.lock);
    hold_before_launch(context, kernel, launch, hold_duration_ns(command));
}

void locate_await_dump(const Context *context)
{
    if (locate_is_on() && !context->simulated)
        g_usleep(LATE_DUMP_US);
}
