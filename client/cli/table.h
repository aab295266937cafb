/* Text in aligned columns. */
#pragma once

#include <glib.h>
#include <stdio.h>

typedef struct Table Table;

/* `headings` ends with NULL. One that starts with '>' heads a column that is aligned right. */
Table *table_new(const char *const *headings);
void table_free(Table *table);
/* Fills the next cell, row by row. The text is escaped. */
void table_cell(Table *table, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* The heading and then each row, for g_strfreev(). */
char **table_lines(const Table *table);
void table_print(const Table *table, FILE *stream);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)
