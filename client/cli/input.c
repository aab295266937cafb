#include "input.h"

#include "error.h"
#include "progress.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* So that a stream with no end, such as /dev/zero, is an error before memory runs out. */
#define MAX_STREAM_BYTES ((size_t)1 << 30)

bool path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');

    return dot && g_ascii_strcasecmp(dot, extension) == 0;
}

bool path_is_npy(const char *path)
{
    return path_has_extension(path, ".npy");
}

static GBytes *read_to_end(int fd, const char *path, GError **error)
{
    enum {
        CHUNK_BYTES = 1 << 16
    };
    g_autoptr(GString) contents = g_string_new(NULL);

    for (;;) {
        size_t length = contents->len;
        ssize_t count =
            read(fd, g_string_set_size(contents, length + CHUNK_BYTES)->str + length, CHUNK_BYTES);

        if (count < 0 && errno != EINTR) {
            fail_errno(error, "read", path);
            return NULL;
        }
        g_string_truncate(contents, length + MAX(count, 0));
        if (count == 0)
            return g_string_free_to_bytes(g_steal_pointer(&contents));
        if (contents->len > MAX_STREAM_BYTES) {
            fail_usage(error,
                       "%s: it is longer than 1 GiB, the most that a module, a job file or "
                       "a pipe may hold",
                       path);
            return NULL;
        }
    }
}

GBytes *read_file(const char *path, GError **error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        fail_errno(error, "read", path);
        return NULL;
    }

    GBytes *contents = read_to_end(fd, path, error);
    close(fd);
    return contents;
}

static bool read_range(const Input *input, size_t offset, void *data, size_t size_bytes,
                       GError **error)
{
    if (input->contents && size_bytes > 0) {
        memcpy(data, (const char *)g_bytes_get_data(input->contents, NULL) + offset, size_bytes);
        return true;
    }

    g_auto(Progress) progress = progress_start();
    for (size_t done = 0; done < size_bytes;) {
        ssize_t count = pread(input->fd, (char *)data + done,
                              MIN(size_bytes - done, PROGRESS_PIECE_BYTES), offset + done);

        if (count == 0)
            return fail_usage(error, "%s: it became shorter while it was being read", input->path);
        if (count < 0 && errno != EINTR)
            return fail_errno(error, "read", input->path);
        done += MAX(count, 0);
        progress_transfer(&progress, "read", input->path, done, size_bytes);
    }
    return true;
}

static bool read_header(Input *input, size_t file_bytes, GError **error)
{
    uint8_t prefix[NPY_PREFIX_BYTES];
    size_t known_bytes = MIN(file_bytes, sizeof prefix);

    if (!read_range(input, 0, prefix, known_bytes, error))
        return false;
    if (!npy_header_size(prefix, known_bytes, &input->header_bytes, error))
        return fail_within(error, "%s", input->path);

    /* A header that claims more than the file holds is refused on its prefix alone. */
    known_bytes = input->header_bytes <= file_bytes ? input->header_bytes : known_bytes;
    g_autofree void *header = g_malloc(known_bytes);
    if (!read_range(input, 0, header, known_bytes, error))
        return false;
    if (!npy_header_parse(header, known_bytes, &input->array, error))
        return fail_within(error, "%s", input->path);

    size_t found_bytes = file_bytes - input->header_bytes;
    npy_data_size(&input->array, &input->size_bytes);
    if (found_bytes != input->size_bytes)
        return fail_usage(
            error, "%s: %s: its header describes %zu bytes of data, and %zu follow", input->path,
            found_bytes < input->size_bytes ? "it is truncated" : "it holds more than one array",
            input->size_bytes, found_bytes);
    return true;
}

Input *input_open(const char *path, GError **error)
{
    g_autoptr(Input) input = g_new0(Input, 1);
    struct stat file;

    input->path = g_strdup(path);
    input->is_npy = path_is_npy(path);
    input->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (input->fd < 0 || fstat(input->fd, &file) != 0) {
        fail_errno(error, "read", path);
        return NULL;
    }

    size_t file_bytes = file.st_size;
    if (!S_ISREG(file.st_mode) || file_bytes == 0) { /* files in /proc claim to be empty */
        if (!(input->contents = read_to_end(input->fd, path, error)))
            return NULL;
        file_bytes = g_bytes_get_size(input->contents);
    }
    if (!input->is_npy) {
        input->array = (NpyArray){.type = npy_type_named("u8"), .rank = 1, .shape = {file_bytes}};
        input->size_bytes = file_bytes;
    } else if (!read_header(input, file_bytes, error)) {
        return NULL;
    }
    return g_steal_pointer(&input);
}

void input_free(Input *input)
{
    if (input->fd >= 0)
        close(input->fd);
    g_clear_pointer(&input->contents, g_bytes_unref);
    g_free(input->path);
    g_free(input);
}

bool input_read(const Input *input, void *data, GError **error)
{
    if (!read_range(input, input->header_bytes, data, input->size_bytes, error))
        return false;
    if (input->array.swapped)
        npy_swap(input->array.type, data, input->size_bytes);
    return true;
}
