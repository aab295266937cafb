#include "text.h"

#include <pwd.h>
#include <stdbool.h>
#include <string.h>

/* Format characters include those that reverse the direction of text. */
static bool is_harmless(gunichar character)
{
    GUnicodeType type = g_unichar_type(character);

    return type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT &&
           type != G_UNICODE_LINE_SEPARATOR && type != G_UNICODE_PARAGRAPH_SEPARATOR;
}

static char *escape(const char *text, bool keep_lines)
{
    GString *safe = g_string_new(NULL);

    while (*text) {
        gunichar character = g_utf8_get_char_validated(text, -1);

        if (!g_unichar_validate(character)) {
            g_string_append_printf(safe, "\\x%02x", (unsigned char)*text++);
            continue;
        }
        text = g_utf8_next_char(text);
        if (keep_lines && character == '\r' && *text == '\n')
            continue;
        if (is_harmless(character) || (keep_lines && (character == '\n' || character == '\t')))
            g_string_append_unichar(safe, character);
        else if (character < 0x80)
            g_string_append_printf(safe, "\\x%02x", character);
        else
            g_string_append_printf(safe, "\\u%04x", character);
    }
    return g_string_free(safe, false);
}

char *text_escape_line(const char *text)
{
    return escape(text, false);
}

char *text_escape_block(const char *text)
{
    return escape(text, true);
}

char *text_escape_json(const char *json)
{
    g_autofree char *valid = g_utf8_make_valid(json, -1);
    GString *safe = g_string_new(NULL);

    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);

        if (character < ' ')
            continue; /* in JSON, these stand only between values */
        if (is_harmless(character))
            g_string_append_unichar(safe, character);
        else if (character < 0x10000)
            g_string_append_printf(safe, "\\u%04x", character);
        else
            g_string_append_printf(safe, "\\u%04x\\u%04x", 0xd7c0 + (character >> 10),
                                   0xdc00 + (character & 0x3ff));
    }
    return g_string_free(safe, false);
}

static int character_width(const char *text)
{
    gunichar character = g_utf8_get_char(text);

    return g_unichar_iszerowidth(character) ? 0 : g_unichar_iswide(character) ? 2 : 1;
}

int text_width(const char *text)
{
    int width = 0;

    for (; *text; text = g_utf8_next_char(text))
        width += character_width(text);
    return width;
}

size_t text_fit(const char *text, int columns)
{
    const char *end = text;

    while (*end && (columns -= character_width(end)) >= 0)
        end = g_utf8_next_char(end);
    return end - text;
}

void print_line(FILE *stream, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autofree char *safe = text_escape_line(text);
    fprintf(stream, "%s\n", safe);
}

void print_block(FILE *stream, const char *text)
{
    g_autofree char *safe = text_escape_block(text);

    if (safe[0])
        fprintf(stream, "%s%s", safe, g_str_has_suffix(safe, "\n") ? "" : "\n");
}

Label format_size(uint64_t size_bytes)
{
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = size_bytes;
    size_t unit = 0;
    Label label;

    for (; size >= 1024 && unit + 1 < G_N_ELEMENTS(UNITS); unit++)
        size /= 1024;
    g_snprintf(label.text, sizeof label.text, "%.*f %s", unit > 0, size, UNITS[unit]);
    return label;
}

Label format_duration(double duration_ms)
{
    static const struct {
        double below_ms, scale_ms;
        int decimals;
        const char *name;
    } UNITS[] = {
        {1, 1e-3, 0, "us"},       {1e3, 1, 1, "ms"},          {120e3, 1e3, 1, "s"},
        {7200e3, 60e3, 1, "min"}, {172800e3, 3600e3, 1, "h"}, {G_MAXDOUBLE, 86400e3, 1, "d"},
    };
    size_t unit = 0;
    Label label = {"0 s"};

    while (unit + 1 < G_N_ELEMENTS(UNITS) && duration_ms >= UNITS[unit].below_ms)
        unit++;
    if (duration_ms != 0)
        g_snprintf(label.text, sizeof label.text, "%.*f %s", UNITS[unit].decimals,
                   duration_ms / UNITS[unit].scale_ms, UNITS[unit].name);
    return label;
}

Label format_user(uint32_t uid)
{
    const struct passwd *user = getpwuid(uid);
    Label label;

    if (user && strlen(user->pw_name) < sizeof label.text)
        g_strlcpy(label.text, user->pw_name, sizeof label.text);
    else
        g_snprintf(label.text, sizeof label.text, "%u", uid);
    return label;
}
