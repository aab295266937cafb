/* An executor's ear for its user's doorbell. A client rings that as it wakes the daemon, so that
 * the executor is awake by the time that the job reaches it. Nothing depends on a ring being heard,
 * or on its being true. It belongs to the executor's thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t id; /* of the doorbell, or 0 */
    int fd, epoll_fd;
    bool rang_in_vain; /* no command has followed the last ring, which was another executor's */
} Listening;

/* Takes `fd`, in place of any earlier doorbell. */
void listening_start(Listening *listening, uint64_t id, int fd);
void listening_stop(Listening *listening);

/* Before a sleep: a descriptor that becomes readable at the next ring, or -1. */
int listening_arm(Listening *listening);
