#include "protocol/json.h"

#include "protocol/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* cJSON reads digits that are not hexadecimal as a NUL too. */
static bool is_escaped_character(const char *digits, size_t room_bytes)
{
    for (size_t i = 0; i < 4; i++) {
        if (i == room_bytes || !isxdigit((unsigned char)digits[i]))
            return false;
    }
    return memcmp(digits, "0000", 4) != 0;
}

/* The checks that must come before cJSON, which recurses and cuts strings at a NUL. */
static bool check_text(const char *text, size_t size_bytes, Refusal *refusal)
{
    bool in_string = false;
    int depth = 0;

    if (!text_is_utf8(text, size_bytes))
        return refuse(refusal, STATUS_INVALID, "the message is not UTF-8 text");
    for (size_t i = 0; i < size_bytes; i++) {
        if (text[i] == '"') {
            in_string = !in_string;
        } else if (in_string && text[i] == '\\') {
            if (size_bytes - i > 1 && text[i + 1] == 'u' &&
                !is_escaped_character(text + i + 2, size_bytes - i - 2))
                return refuse(refusal, STATUS_INVALID,
                              "a string holds \\u0000, or a \\u without four hexadecimal digits");
            i++;
        } else if (!in_string) {
            depth += (text[i] == '{' || text[i] == '[') - (text[i] == '}' || text[i] == ']');
            if (depth > JSON_MAX_DEPTH)
                return refuse(refusal, STATUS_TOO_LARGE,
                              "the message is nested more than %d levels deep", JSON_MAX_DEPTH);
        }
    }
    return true;
}

static bool check_keys(const cJSON *parent, Refusal *refusal)
{
    int keys = 0;

    for (const cJSON *item = parent->child; item; item = item->next) {
        if (!check_keys(item, refusal))
            return false;
        if (!cJSON_IsObject(parent))
            continue;
        if (++keys > JSON_MAX_KEYS)
            return refuse(refusal, STATUS_TOO_LARGE, "an object has more than %d keys",
                          JSON_MAX_KEYS);
        if (json_get(parent, item->string) != item)
            return refuse(refusal, STATUS_INVALID, "the key \"%.64s\" appears twice", item->string);
    }
    return true;
}

static bool check_tree(const cJSON *root, const char *rest, const char *end, Refusal *refusal)
{
    if (!cJSON_IsObject(root))
        return refuse(refusal, STATUS_INVALID, "the message is not a JSON object");
    for (; rest < end; rest++) {
        if (!strchr(" \t\r\n", *rest))
            return refuse(refusal, STATUS_INVALID, "text follows the JSON object");
    }
    return check_keys(root, refusal);
}

cJSON *json_parse(const char *text, size_t size_bytes, Refusal *refusal)
{
    const char *rest = text;

    if (!check_text(text, size_bytes, refusal))
        return NULL;

    cJSON *root = cJSON_ParseWithLengthOpts(text, size_bytes, &rest, false);
    if (!root) {
        refuse(refusal, STATUS_INVALID, "the message is not JSON, near byte %td", rest - text + 1);
        return NULL;
    }
    if (!check_tree(root, rest, text + size_bytes, refusal)) {
        cJSON_Delete(root);
        return NULL;
    }
    return root;
}

const char *json_string(const cJSON *object, const char *key)
{
    return cJSON_GetStringValue(json_get(object, key));
}

bool json_to_uint(const cJSON *item, uint64_t *value)
{
    if (!item || !cJSON_IsNumber(item))
        return false;

    double number = item->valuedouble;
    if (!(number >= 0 && number <= (double)JSON_MAX_INTEGER) || (double)(uint64_t)number != number)
        return false;
    *value = (uint64_t)number;
    return true;
}

uint64_t json_uint(const cJSON *object, const char *key, uint64_t fallback)
{
    json_to_uint(json_get(object, key), &fallback);
    return fallback;
}

bool json_add_uint(cJSON *object, const char *key, uint64_t value)
{
    char digits[24];

    snprintf(digits, sizeof digits, "%" PRIu64, value);
    return cJSON_AddRawToObject(object, key, digits) != NULL;
}
