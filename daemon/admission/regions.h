/* Host memory that executors can be given. For the loop thread. */
#pragma once

#include "daemon/admission/client.h"

/* A region is a client's shared memory. Takes `fd`, and returns the region's id or 0. */
uint64_t region_register(Client *client, int fd, GError **error);
/* The same for memory of the daemon's own, which the client pays for but cannot name. */
Asset *region_new(Client *client, int fd, GError **error);
/* The region, if it has this range. */
Asset *region_find(Client *client, uint64_t id, uint64_t offset, uint64_t size_bytes,
                   GError **error);
