/* One line on standard error that says how a slow step is getting on, and is wiped when it ends.
 * Nothing is shown for a quick step, or unless this is the foreground job of a terminal. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A transfer that reports after each piece of this size stays responsive. */
#define PROGRESS_PIECE_BYTES ((size_t)16 << 20)

typedef struct {
    int64_t start_us, due_us;
    bool shown;
} Progress;

Progress progress_start(void);
/* Call these as often as is convenient. The first adds the time that has passed. */
void progress_wait(Progress *progress, const char *format, ...) G_GNUC_PRINTF(2, 3);
void progress_transfer(Progress *progress, const char *action, const char *path,
                       uint64_t done_bytes, uint64_t size_bytes);
/* Leaves errno as it is. */
void progress_clear(Progress *progress);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Progress, progress_clear)
