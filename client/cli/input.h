/* A file that a job reads. Opening checks it and finds its size, so that the data can then be read
 * once, straight into the memory that the GPU copies from. */
#pragma once

#include "npy.h"

typedef struct {
    char *path;
    bool is_npy;
    NpyArray array;    /* as in the file; a raw file is a vector of u8 */
    size_t size_bytes; /* of the data */

    /* Private. */
    int fd;
    size_t header_bytes;
    GBytes *contents; /* of a pipe, whose size is known only at its end */
} Input;

/* `extension` is as ".npy", and matches in either case. */
bool path_has_extension(const char *path, const char *extension);
bool path_is_npy(const char *path);

Input *input_open(const char *path, GError **error);
void input_free(Input *input);
/* Reads `size_bytes` of data, and puts them in this machine's byte order. */
bool input_read(const Input *input, void *data, GError **error);

/* A whole file or pipe. A NUL follows the bytes. */
GBytes *read_file(const char *path, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Input, input_free)
