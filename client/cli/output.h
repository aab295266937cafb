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
/* The absolute path that it is written to, for g_free(). */
char *output_place(const Output *output);
/* What is written before its data, or NULL. Setting the data drops it. */
GBytes *output_header(const Output *output);
void output_set_header(Output *output, GBytes *header);
bool outputs_write(Outputs *outputs, GError **error);
/* Waits until the files that have been written are on the disk. */
bool outputs_sync(Outputs *outputs, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Outputs, outputs_free)
