/* Typed values as text, for jobs sent as JSON, whose numbers are not exact: "f32:1,2.5", "i64:-7"
 * or "bytes:0a0b". */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    const char *name;
    char kind; /* 'i', 'u', 'f', or 'x' for bytes */
    unsigned size_bytes;
} ValueType;

/* Reads "TYPE:" and moves `text` past it. */
const ValueType *values_type(const char **text, GError **error);
bool values_parse(const ValueType *type, const char *text, GByteArray *bytes, GError **error);
/* With the type in front. */
char *values_print(const ValueType *type, const guint8 *bytes, size_t size_bytes);
