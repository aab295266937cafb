/* The table, and the same as JSON. */
#include "tests/bench/bench.h"

#include <math.h>
#include <stdio.h>

static cJSON *document, *rows;

void report_begin(const cJSON *status)
{
    const char *card = json_string(cJSON_GetArrayItem(json_get(status, "devices"), 0), "name");

    document = cJSON_CreateObject();
    cJSON_AddStringToObject(document, "card", card);
    cJSON_AddNumberToObject(document, "cores", g_get_num_processors());
    rows = cJSON_AddArrayToObject(document, "rows");
    printf("%s, %u cores%s\n\n", card, g_get_num_processors(),
           bench.simulate ? "; these times say nothing about a GPU" : "");
    printf("%-46s %10s %-7s %10s %-20s %7s  %s\n", "case", "gpuqd", "", "baseline", "", "ratio",
           "goal");
}

static bool meets(const char *goal, double ratio)
{
    double bound = g_ascii_strtod(goal + 2, NULL);

    return *goal == '>' ? ratio >= bound : ratio <= bound;
}

static int decimals(double value)
{
    return value >= 1000 ? 0 : value >= 10 ? 1 : 2;
}

void report_row(Row row)
{
    double ratio = row.baseline_name ? row.value / row.baseline : row.value;
    cJSON *object = cJSON_CreateObject();

    cJSON_AddItemToArray(rows, object);
    cJSON_AddStringToObject(object, "case", row.name);
    cJSON_AddStringToObject(object, "unit", row.unit);
    cJSON_AddNumberToObject(object, "value", row.value);
    printf("%-46s %10.*f %-7s", row.name, decimals(row.value), row.value, row.unit);
    if (row.baseline_name) {
        cJSON_AddStringToObject(object, "baseline_name", row.baseline_name);
        cJSON_AddNumberToObject(object, "baseline", row.baseline);
        cJSON_AddNumberToObject(object, "ratio", ratio);
        printf(" %10.*f %-20s %7.2f", decimals(row.baseline), row.baseline, row.baseline_name,
               ratio);
    }
    if (row.goal) {
        cJSON_AddStringToObject(object, "goal", row.goal);
        printf("%*s  %s %s", row.baseline_name ? 0 : 40, "", row.goal,
               isnan(ratio)             ? "not run"
               : meets(row.goal, ratio) ? "met"
                                        : "MISSED");
    }
    printf("\n");
    fflush(stdout);
}

void report_write_json(const char *path)
{
    g_autofree char *text = cJSON_Print(document);
    g_autoptr(GError) error = NULL;

    if (path && !g_file_set_contents(path, text, -1, &error))
        die("%s", error->message);
    cJSON_Delete(document);
}
