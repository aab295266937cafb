#include "progress.h"

#include "text.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define QUIET_US 1000000
#define REDRAW_US 200000
#define WIPE "\r\033[K"

Progress progress_start(void)
{
    int64_t now_us = g_get_monotonic_time();

    return (Progress){.start_us = now_us, .due_us = now_us + QUIET_US};
}

static bool is_due(Progress *progress)
{
    int64_t now_us = g_get_monotonic_time();

    if (now_us < progress->due_us)
        return false;
    progress->due_us = now_us + REDRAW_US;
    return tcgetpgrp(STDERR_FILENO) == getpgrp() && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

/* A line that wrapped could not be wiped. */
static void draw(Progress *progress, const char *text)
{
    g_autofree char *safe = text_escape_line(text);
    struct winsize window = {0};

    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, WIPE "%.*s", (int)text_fit(safe, (window.ws_col ?: 80) - 1), safe);
    progress->shown = true;
}

void progress_wait(Progress *progress, const char *format, ...)
{
    va_list arguments;

    if (!is_due(progress))
        return;
    va_start(arguments, format);
    g_autofree char *what = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autofree char *text =
        g_strdup_printf("gpuq: %s, %d s", what,
                        (int)((g_get_monotonic_time() - progress->start_us) / G_USEC_PER_SEC));
    draw(progress, text);
}

void progress_transfer(Progress *progress, const char *action, const char *path,
                       uint64_t done_bytes, uint64_t size_bytes)
{
    if (size_bytes <= PROGRESS_PIECE_BYTES || !is_due(progress))
        return;

    g_autofree char *text = g_strdup_printf("gpuq: %s %.0f%% of %s: %s", action,
                                            100.0 * (double)done_bytes / (double)size_bytes,
                                            format_size(size_bytes).text, path);
    draw(progress, text);
}

void progress_clear(Progress *progress)
{
    int saved = errno;

    if (progress->shown)
        fputs(WIPE, stderr);
    progress->shown = false;
    errno = saved;
}
