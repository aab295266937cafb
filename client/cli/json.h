/* Reading the daemon's answers, where a missing member reads as zero or empty, and printing. */
#pragma once

#include <cJSON.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(cJSON, cJSON_Delete)

const cJSON *member(const cJSON *object, const char *name);
const char *member_text(const cJSON *object, const char *name);
double member_number(const cJSON *object, const char *name);
bool member_is_true(const cJSON *object, const char *name);

/* Exact, where cJSON's own numbers are doubles. */
void member_add_integer(cJSON *object, const char *name, uint64_t value);
/* Indented, for a file. */
char *format_json(const cJSON *value);
/* One line on standard output. */
void print_json(const cJSON *value);
