#include "daemon/log.h"

#include <stdio.h>

static GLogLevelFlags threshold;

/* Messages quote clients, so whatever could end a line or move a cursor is spelled out. */
static void append_escaped(GString *line, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    for (const char *c = valid; *c; c = g_utf8_next_char(c)) {
        gunichar point = g_utf8_get_char(c);

        if (g_unichar_isprint(point))
            g_string_append_unichar(line, point);
        else
            g_string_append_printf(line, point < 0x100 ? "\\x%02x" : "\\u%04x", point);
    }
}

static void write_line(const char *domain G_GNUC_UNUSED, GLogLevelFlags flags, const char *message,
                       void *unused G_GNUC_UNUSED)
{
    GLogLevelFlags level = flags & G_LOG_LEVEL_MASK;

    if (level > threshold)
        return;

    g_autoptr(GString) line = g_string_new("gpuqd: ");
    if (level <= G_LOG_LEVEL_WARNING)
        g_string_append(line, level == G_LOG_LEVEL_WARNING ? "warning: " : "error: ");
    append_escaped(line, message);
    g_string_append_c(line, '\n');
    fputs(line->str, stderr);
}

void log_init(GLogLevelFlags least_severe)
{
    threshold = least_severe;
    g_log_set_default_handler(write_line, NULL);
}
