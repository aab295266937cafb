#include "protocol/text.h"

#include <stdint.h>

/* Returns the code point at `*cursor` and moves past it, or returns -1. */
static int32_t decode(const unsigned char **cursor, const unsigned char *end)
{
    static const int32_t SMALLEST[] = {0, 0x80, 0x800, 0x10000};
    int32_t point = *(*cursor)++;

    if (point < 0x80)
        return point;
    if (point < 0xc0 || point > 0xf4)
        return -1;

    int more = point >= 0xf0 ? 3 : point >= 0xe0 ? 2 : 1;
    point &= 0x3f >> more;
    for (int i = 0; i < more; i++) {
        if (*cursor == end || (**cursor & 0xc0) != 0x80)
            return -1;
        point = point << 6 | (*(*cursor)++ & 0x3f);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < SMALLEST[more] || point > 0x10ffff || surrogate ? -1 : point;
}

static bool check(const char *text, size_t size_bytes, bool allow_controls)
{
    const unsigned char *cursor = (const unsigned char *)text;
    const unsigned char *end = cursor + size_bytes;

    while (cursor < end) {
        int32_t point = decode(&cursor, end);
        bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);

        if (point <= 0 || (control && !allow_controls))
            return false;
    }
    return true;
}

bool text_is_utf8(const char *text, size_t size_bytes)
{
    return check(text, size_bytes, true);
}

bool text_is_plain(const char *text, size_t size_bytes)
{
    return check(text, size_bytes, false);
}
