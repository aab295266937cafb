/* The files that a command writes. Each is checked when it is added, before any work is done. They
 * are written beside their destinations and renamed only once all are complete. */
#pragma once

#include "npy.h"

typedef struct Outputs Outputs;
typedef struct Output Output; /* freed with its Outputs */

Outputs *outputs_new(void);
void outputs_free(Outputs *outputs);

/* Fails if `path` could not be written, or has been added already. */
Output *outputs_add(Outputs *outputs, const char *path, GError **error);
/* `data` is in this machine's byte order, and is borrowed until outputs_write(). It gets a header
 * if the path ends in .npy. */
void output_set(Output *output, const NpyArray *array, const void *data);
void output_set_bytes(Output *output, const void *data, size_t size_bytes);
bool outputs_write(Outputs *outputs, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outputs, outputs_free)
