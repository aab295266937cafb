/* What the simulator exports beyond the driver's API. A program finds these with dlsym(), and a
 * real driver has none of them. Any thread may call them, with no context.
 *
 * The simulator's core dump is a key file with one group, [stop], which describes one thread:
 * `kernel`, `crashed`, `block`, `thread`, `offset`, and the lists `files` and `lines`, from the
 * innermost call outwards. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A view is a second address for a buffer, far from every other, through which kernels reach only
 * that buffer, however closely it is packed with others. Copies cannot use it. */
typedef struct {
    uint64_t address;
    size_t size_bytes;
    /* A read that strays no further than this from either end is let through. */
    size_t read_slack_bytes;
    /* A write that strays no further than this is not a fault either. It is described on stderr,
     * and the byte that the first such write aimed at is complemented, whatever was to be stored,
     * so that a guard there is sure to show it. */
    size_t guard_bytes;
    const char *name; /* What reports call the buffer. */
} SimViewSpec;

/* Returns the view, which keeps the address's alignment up to 2 MiB, or 0 if it is too large. */
uint64_t gpuqSimViewCreate(const SimViewSpec *spec);
void gpuqSimViewDestroy(uint64_t view);

/* For a process that is about to confine itself. Opens the file that processes share, and names
 * each that the simulator may yet open or create. */
void gpuqSimListFiles(void (*visit)(const char *path, bool is_created, void *data), void *data);
