/* Printing. Names, messages and logs come from other programs and other users, so everything goes
 * through here, where control characters and bad UTF-8 are spelled out instead of obeyed. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <stdio.h>

/* Safe on one line: line breaks and tabs are spelled out too. */
char *text_escape_line(const char *text);
/* Keeps line breaks and tabs. */
char *text_escape_block(const char *text);
/* The same JSON value on one line, with whatever is not printable written as \uXXXX. */
char *text_escape_json(const char *json);

/* The columns that UTF-8 text takes on a terminal, and how many of its bytes fit in `columns`. */
int text_width(const char *text);
size_t text_fit(const char *text, int columns);

/* Each formats, escapes, and ends the line. */
void print_line(FILE *stream, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Prints nothing for empty text. */
void print_block(FILE *stream, const char *text);

/* Short text that is returned by value: printf("%s", format_size(n).text). */
typedef struct {
    char text[32];
} Label;

Label format_size(uint64_t size_bytes);
Label format_duration(double duration_ms);
/* The user's name, or the number if there is none. */
Label format_user(uint32_t uid);
