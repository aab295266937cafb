#include "output.h"

#include "error.h"
#include "input.h"
#include "progress.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct Output {
    char *path;        /* as the user wrote it */
    char *destination; /* past symbolic links; NULL for a pipe or device, which is not replaced */
    char *temporary;   /* exists on disk while this is set */
    GBytes *header;
    const void *data;
    size_t size_bytes;
};

struct Outputs {
    GPtrArray *files;
};

static void remove_temporary(Output *output)
{
    if (output->temporary)
        unlink(output->temporary);
    g_clear_pointer(&output->temporary, g_free);
}

static void output_free(void *pointer)
{
    Output *output = pointer;

    g_clear_pointer(&output->header, g_bytes_unref);
    g_free(output->destination);
    g_free(output->path);
    g_free(output);
}

Outputs *outputs_new(void)
{
    Outputs *outputs = g_new0(Outputs, 1);

    outputs->files = g_ptr_array_new_with_free_func(output_free);
    return outputs;
}

void outputs_free(Outputs *outputs)
{
    g_ptr_array_unref(outputs->files);
    g_free(outputs);
}

/* ---- Checking ------------------------------------------------------------------------------- */

static int create_temporary(Output *output)
{
    g_autofree char *directory = g_path_get_dirname(output->destination);
    g_autofree char *name = g_build_filename(directory, ".gpuq-XXXXXX", NULL);
    int fd = g_mkstemp_full(name, O_WRONLY | O_CLOEXEC, 0666);

    if (fd >= 0)
        output->temporary = g_steal_pointer(&name);
    return fd;
}

/* Like realpath(), but the file, or the one that a link names, need not exist yet. Sets errno. */
static char *resolve(const char *path)
{
    enum {
        MAX_LINKS = 40
    };
    g_autofree char *current = g_strdup(path);

    for (int links = 0; links < MAX_LINKS; links++) {
        g_autofree char *parent = g_path_get_dirname(current);
        g_autofree char *name = g_path_get_basename(current);
        g_autofree char *target = g_file_read_link(current, NULL);
        char directory[PATH_MAX];

        if (!realpath(parent, directory))
            return NULL;
        if (!target)
            return g_build_filename(directory, name, NULL);
        g_free(current);
        current = g_path_is_absolute(target) ? g_steal_pointer(&target)
                                             : g_build_filename(directory, target, NULL);
    }
    errno = ELOOP;
    return NULL;
}

/* Or -1. These may lead to a regular file, but whoever opened it would not see a replacement. */
static int named_descriptor(const char *path)
{
    guint64 fd;

    if (g_str_equal(path, "/dev/stdout"))
        return STDOUT_FILENO;
    if (g_str_equal(path, "/dev/stderr"))
        return STDERR_FILENO;
    if ((g_str_has_prefix(path, "/dev/fd/") || g_str_has_prefix(path, "/proc/self/fd/")) &&
        g_ascii_string_to_unsigned(strrchr(path, '/') + 1, 10, 0, INT_MAX, &fd, NULL))
        return (int)fd;
    return -1;
}

/* Sets errno. */
static bool prepare(Output *output)
{
    struct stat file;

    if (stat(output->path, &file) == 0) {
        if (S_ISDIR(file.st_mode)) {
            errno = EISDIR;
            return false;
        }
        if (faccessat(AT_FDCWD, output->path, W_OK, AT_EACCESS) != 0)
            return false;
        if (!S_ISREG(file.st_mode) || named_descriptor(output->path) >= 0)
            return true;
    } else if (errno != ENOENT || !output->path[0] || g_str_has_suffix(output->path, "/")) {
        return false;
    }
    if (!(output->destination = resolve(output->path)))
        return false;

    int fd = create_temporary(output);
    if (fd < 0)
        return false;
    close(fd);
    remove_temporary(output);
    return true;
}

Output *outputs_add(Outputs *outputs, const char *path, GError **error)
{
    Output *output = g_new0(Output, 1);

    output->path = g_strdup(path);
    if (!prepare(output)) {
        fail_errno(error, "write", path);
        output_free(output);
        return NULL;
    }
    for (unsigned i = 0; output->destination && i < outputs->files->len; i++) {
        const Output *other = outputs->files->pdata[i];

        if (g_strcmp0(other->destination, output->destination) == 0) {
            fail_usage(error, "two outputs would be written to %s", path);
            output_free(output);
            return NULL;
        }
    }
    g_ptr_array_add(outputs->files, output);
    return output;
}

/* ---- Writing -------------------------------------------------------------------------------- */

void output_set_bytes(Output *output, const void *data, size_t size_bytes)
{
    g_clear_pointer(&output->header, g_bytes_unref);
    output->data = data;
    output->size_bytes = size_bytes;
}

void output_set(Output *output, const NpyArray *array, const void *data)
{
    NpyArray native = *array;
    size_t size_bytes = 0;

    native.swapped = false;
    npy_data_size(array, &size_bytes);
    output_set_bytes(output, data, size_bytes);
    if (path_is_npy(output->path))
        output->header = npy_header_format(&native);
}

char *output_place(const Output *output)
{
    return output->destination ? g_strdup(output->destination)
                               : g_canonicalize_filename(output->path, NULL);
}

GBytes *output_header(const Output *output)
{
    return output->header;
}

void output_set_header(Output *output, GBytes *header)
{
    g_clear_pointer(&output->header, g_bytes_unref);
    output->header = g_bytes_ref(header);
}

static bool write_all(int fd, const char *path, const char *data, size_t size_bytes)
{
    g_auto(Progress) progress = progress_start();

    for (size_t done = 0; done < size_bytes;) {
        ssize_t count = write(fd, data + done, MIN(size_bytes - done, PROGRESS_PIECE_BYTES));

        if (count < 0 && errno != EINTR)
            return false;
        done += MAX(count, 0);
        progress_transfer(&progress, "wrote", path, done, size_bytes);
    }
    return true;
}

static bool write_and_close(const Output *output, int fd, GError **error)
{
    size_t header_bytes = 0;
    const void *header = output->header ? g_bytes_get_data(output->header, &header_bytes) : NULL;

    if (fd < 0)
        return fail_errno(error, "write", output->path);
    if (!write_all(fd, output->path, header, header_bytes) ||
        !write_all(fd, output->path, output->data, output->size_bytes)) {
        fail_errno(error, "write", output->path);
        close(fd);
        return false;
    }
    return close(fd) == 0 || fail_errno(error, "write", output->path);
}

/* Opened anew, a file would have an offset of its own, and what is printed next would overwrite the
 * output; a socket cannot be opened at all. A pipe is opened anew, so that its writes block. */
static int open_stream(const char *path)
{
    int fd = named_descriptor(path);
    struct stat file;

    if (fd >= 0 && fstat(fd, &file) == 0 && (S_ISREG(file.st_mode) || S_ISSOCK(file.st_mode)))
        return fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
}

static bool write_stream(Output *output, GError **error)
{
    return write_and_close(output, open_stream(output->path), error);
}

static bool write_temporary(Output *output, GError **error)
{
    int fd = create_temporary(output);
    struct stat old;

    if (fd >= 0 && stat(output->destination, &old) == 0)
        fchmod(fd, old.st_mode & 0777);
    return write_and_close(output, fd, error);
}

static bool publish(Output *output, GError **error)
{
    if (rename(output->temporary, output->destination) != 0)
        return fail_errno(error, "write", output->path);
    g_clear_pointer(&output->temporary, g_free);
    return true;
}

static bool for_each(Outputs *outputs, bool streams, bool (*step)(Output *, GError **),
                     GError **error)
{
    for (unsigned i = 0; i < outputs->files->len; i++) {
        Output *output = outputs->files->pdata[i];

        if ((output->destination == NULL) == streams && !step(output, error))
            return false;
    }
    return true;
}

bool outputs_write(Outputs *outputs, GError **error)
{
    sigset_t fatal, previous;

    /* A pipe may block for ever, so signals are let through until those are done. */
    if (!for_each(outputs, true, write_stream, error))
        return false;

    sigemptyset(&fatal);
    sigaddset(&fatal, SIGHUP);
    sigaddset(&fatal, SIGINT);
    sigaddset(&fatal, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &fatal, &previous);
    bool ok = for_each(outputs, false, write_temporary, error) &&
              for_each(outputs, false, publish, error);
    for (unsigned i = 0; i < outputs->files->len; i++)
        remove_temporary(outputs->files->pdata[i]);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return ok;
}

static bool sync_path(const char *path, GError **error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = (fd >= 0 && fsync(fd) == 0) || fail_errno(error, "sync", path);

    if (fd >= 0)
        close(fd);
    return ok;
}

static bool sync_file(Output *output, GError **error)
{
    g_autofree char *directory = g_path_get_dirname(output->destination);

    return sync_path(output->destination, error) && sync_path(directory, error);
}

bool outputs_sync(Outputs *outputs, GError **error)
{
    return for_each(outputs, false, sync_file, error);
}
