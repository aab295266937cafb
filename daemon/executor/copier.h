/* A child process with a context on one GPU, which copies chunks' bytes and runs no kernel. Its
 * calls block, each for a limited time. It belongs to the thread that started it. */
#pragma once

#include "daemon/base/child.h"
#include "daemon/device/devices.h"

typedef struct {
    Child child;
    int socket;
} Copier;

/* It does not wait for the context. Once a call has had no answer, every later one fails. */
bool copier_start(Copier *copier, const char *library, const Device *device);
void copier_stop(Copier *copier);

typedef struct {
    uint64_t resident;
    uint64_t chunk_bytes, offset, size_bytes;
} CopierRead;

/* Copies a resident into shared memory. Fails too if its guard bytes have been overwritten. */
bool copier_read(Copier *copier, const CopierRead *read, int chunk_fd, int host_fd);

/* Makes a chunk whose bytes follow from `seed`. Returns its descriptor, or -1. */
int copier_make_sample(Copier *copier, uint32_t seed);
/* Copies another GPU's sample to this one as a move would, and says whether it came out right. */
bool copier_check_sample(Copier *copier, int fd, uint32_t seed);

int copier_child_main(char **arguments);
