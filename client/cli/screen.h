/* The whole terminal, through ncurses. That is loaded only here, so that no other verb pays for it
 * at its start. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    STYLE_PLAIN,
    STYLE_TITLE,
    STYLE_HEADING,
    STYLE_TROUBLE,
} Style;

typedef struct {
    char *text; /* safe to print */
    Style style;
} Line;

bool screen_open(GError **error);
/* Gives the terminal back as it was. */
void screen_close(void);
void screen_size(int *rows, int *columns);
/* Shows as much as fits of an array of Line. */
void screen_show(const GArray *lines);
/* Returns a key, or 0 after `timeout_ms` or once the terminal's size has changed. */
int screen_read_key(int timeout_ms);
