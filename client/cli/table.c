#include "table.h"

#include "text.h"

#include <stdbool.h>

typedef struct {
    int width;
    bool right;
} Column;

struct Table {
    Column *columns;
    unsigned column_count;
    GPtrArray *cells;
};

Table *table_new(const char *const *headings)
{
    Table *table = g_new0(Table, 1);

    table->column_count = g_strv_length((char **)headings);
    table->columns = g_new0(Column, table->column_count);
    table->cells = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; i < table->column_count; i++) {
        table->columns[i].right = headings[i][0] == '>';
        table_cell(table, "%s", headings[i] + table->columns[i].right);
    }
    return table;
}

void table_free(Table *table)
{
    g_ptr_array_unref(table->cells);
    g_free(table->columns);
    g_free(table);
}

void table_cell(Table *table, const char *format, ...)
{
    Column *column = &table->columns[table->cells->len % table->column_count];
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    char *safe = text_escape_line(text);
    column->width = MAX(column->width, text_width(safe));
    g_ptr_array_add(table->cells, safe);
}

char **table_lines(const Table *table)
{
    GPtrArray *lines = g_ptr_array_new();
    g_autoptr(GString) line = g_string_new(NULL);

    for (unsigned i = 0; i < table->cells->len; i++) {
        const Column *column = &table->columns[i % table->column_count];
        const char *cell = table->cells->pdata[i];
        int gap = column->width - text_width(cell);

        g_string_append_printf(line, "%*s%s%*s  ", column->right ? gap : 0, "", cell,
                               column->right ? 0 : gap, "");
        if ((i + 1) % table->column_count == 0) {
            g_ptr_array_add(lines, g_strdup(g_strchomp(line->str)));
            g_string_truncate(line, 0);
        }
    }
    g_ptr_array_add(lines, NULL);
    return (char **)g_ptr_array_free(lines, false);
}

void table_print(const Table *table, FILE *stream)
{
    g_auto(GStrv) lines = table_lines(table);

    for (char **line = lines; *line; line++)
        fprintf(stream, "%s\n", *line);
}
