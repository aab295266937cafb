#include "json.h"

#include "text.h"

#include <inttypes.h>

const cJSON *member(const cJSON *object, const char *name)
{
    return cJSON_GetObjectItemCaseSensitive(object, name);
}

const char *member_text(const cJSON *object, const char *name)
{
    const cJSON *value = member(object, name);

    return cJSON_IsString(value) ? value->valuestring : "";
}

double member_number(const cJSON *object, const char *name)
{
    const cJSON *value = member(object, name);

    return cJSON_IsNumber(value) ? value->valuedouble : 0;
}

bool member_is_true(const cJSON *object, const char *name)
{
    return cJSON_IsTrue(member(object, name));
}

void member_add_integer(cJSON *object, const char *name, uint64_t value)
{
    char digits[24];

    g_snprintf(digits, sizeof digits, "%" PRIu64, value);
    cJSON_AddRawToObject(object, name, digits);
}

char *format_json(const cJSON *value)
{
    char *text = cJSON_Print(value);

    if (!text)
        g_error("out of memory");

    g_autofree char *valid = g_utf8_make_valid(text, -1);
    cJSON_free(text);
    return g_strconcat(valid, "\n", NULL);
}

void print_json(const cJSON *value)
{
    char *text = cJSON_PrintUnformatted(value);

    if (!text)
        g_error("out of memory");

    g_autofree char *safe = text_escape_json(text);
    puts(safe);
    cJSON_free(text);
}
