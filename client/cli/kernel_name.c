/* The C++ library's demangler is not used here: these names come from other users, and a short one
 * can make it print gigabytes. They may also have been cut short. */
#include "kernel_name.h"

#include <glib.h>
#include <string.h>

/* Appends one "<length><identifier>", and returns what follows it, or NULL if there is none. */
static const char *take_identifier(const char *text, GString *name)
{
    char *start;

    text += *text == 'L'; /* static */
    if (!g_ascii_isdigit(*text))
        return NULL;

    size_t length = g_ascii_strtoull(text, &start, 10);
    length = strnlen(start, MIN(length, G_MAXINT));
    if (length > 0 && !g_str_has_prefix(start, "_GLOBAL__N")) /* an anonymous namespace */
        g_string_append_printf(name, "%s%.*s", name->len ? "::" : "", (int)length, start);
    return start + length;
}

char *kernel_name_plain(const char *symbol)
{
    g_autoptr(GString) name = g_string_new(NULL);

    if (g_str_has_prefix(symbol, "_ZN")) {
        for (const char *rest = symbol + strlen("_ZN"); rest;)
            rest = take_identifier(rest, name);
    } else if (g_str_has_prefix(symbol, "_Z")) {
        take_identifier(symbol + strlen("_Z"), name);
    }
    return g_strdup(name->len ? name->str : symbol);
}
