/* gpuq top */
#include "client/cli/screen.h"
#include "client/cli/signals.h"
#include "client/cli/table.h"
#include "client/cli/text.h"
#include "client/cli/verbs.h"
#include "protocol/kernel_name.h"

#include <poll.h>
#include <unistd.h>

#define FIRST_INTERVAL_MS 250
#define KEY_WAIT_MS 200
#define WIDE_COLUMNS 100
#define WIDER_COLUMNS 120

/* Rates come from the difference between two of the daemon's answers. */
typedef struct {
    cJSON *before, *now;
    int64_t now_us;
    double elapsed_ms;
} Samples;

static void samples_clear(Samples *samples)
{
    cJSON_Delete(samples->before);
    cJSON_Delete(samples->now);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Samples, samples_clear)

static bool sample(Command *command, Samples *samples, GError **error)
{
    cJSON *status = command_request(command, "{\"op\":\"status\"}", error);
    int64_t now_us = g_get_monotonic_time();

    if (!status)
        return false;
    cJSON_Delete(samples->before);
    *samples = (Samples){samples->now, status, now_us, (double)(now_us - samples->now_us) / 1000};
    return true;
}

/* How fast one of a GPU's counters has risen, per millisecond. */
static double rate(const Samples *samples, const cJSON *device, const char *counter)
{
    const cJSON *earlier =
        cJSON_GetArrayItem(member(samples->before, "devices"), (int)member_number(device, "index"));
    double rise = earlier ? member_number(device, counter) - member_number(earlier, counter) : 0;

    return MAX(rise, 0) / samples->elapsed_ms;
}

/* ---- One frame ------------------------------------------------------------------------------ */

static void line_clear(void *line)
{
    g_free(((Line *)line)->text);
}

G_GNUC_PRINTF(3, 4) static void add_line(GArray *lines, Style style, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_array_append_vals(lines, &(Line){text_escape_line(text), style}, 1);
}

/* Returns the index of the line that holds the first row. */
static unsigned add_table(GArray *lines, const Table *table, int most_rows, Style style)
{
    g_auto(GStrv) rows = table_lines(table);
    int count = (int)g_strv_length(rows) - 1;
    int shown = count > most_rows ? MAX(most_rows - 1, 0) : count;
    unsigned first = lines->len + 2;

    add_line(lines, STYLE_PLAIN, "%s", "");
    for (int i = 0; i <= shown; i++)
        g_array_append_vals(lines, &(Line){g_strdup(rows[i]), i ? style : STYLE_HEADING}, 1);
    if (shown < count)
        add_line(lines, STYLE_PLAIN, "and %d more", count - shown);
    return first;
}

static void add_summary(GArray *lines, const cJSON *status)
{
    const cJSON *jobs = member(status, "jobs"), *count;
    double ended = 0, ok = member_number(member(jobs, "ended"), "ok");
    double connections = member_number(status, "connections");

    cJSON_ArrayForEach(count, member(jobs, "ended"))
        ended += count->valuedouble;
    add_line(lines, STYLE_TITLE, "gpuqd %s, up %s, %.0f connection%s%s%s%s",
             member_text(status, "version"),
             format_duration(member_number(status, "uptime_s") * 1000).text, connections,
             connections == 1 ? "" : "s",
             member_is_true(status, "simulated") ? ", simulated GPUs" : "",
             member_is_true(status, "draining") ? ", DRAINING" : "",
             member_is_true(status, "paused") ? ", PAUSED" : "");
    add_line(lines, STYLE_PLAIN,
             "Jobs: %.0f running, %.0f queued, %.0f compiling; ended %.0f ok, %.0f not",
             member_number(jobs, "running"), member_number(jobs, "queued"),
             member_number(jobs, "compiling"), ok, ended - ok);
}

static const char *health_of(const cJSON *device)
{
    const char *health = member_text(device, "health");

    return member_is_true(device, "draining") && g_str_equal(health, "ok") ? "draining" : health;
}

/* What NVML says of other programs, if it says anything. */
static void add_others(Table *table, const cJSON *device)
{
    if (member(device, "others_bytes"))
        table_cell(table, "%s", format_size(member_number(device, "others_bytes")).text);
    else
        table_cell(table, "-");
    if (member(device, "utilization_percent"))
        table_cell(table, "%.0f%%", member_number(device, "utilization_percent"));
    else
        table_cell(table, "-");
}

static void add_gpus(GArray *lines, const Samples *samples, int columns)
{
    static const char FULL[] = "####################", EMPTY[] = "....................";
    bool wide = columns >= WIDE_COLUMNS, has_others = columns >= WIDER_COLUMNS;
    g_autoptr(Table) table =
        table_new((const char *[]){">GPU", "NAME", "HEALTH", "LOAD", ">MEMORY", ">RUN", ">JOBS/S",
                                   has_others ? ">OTHERS" : NULL, ">UTIL", NULL});
    const cJSON *devices = member(samples->now, "devices"), *device;
    int cells = wide ? 20 : 8;

    cJSON_ArrayForEach(device, devices) {
        double load = MIN(rate(samples, device, "busy_ms"), 1);
        const char *name = member_text(device, "name");
        int filled = (int)(load * cells + 0.5);

        name += g_str_has_prefix(name, "NVIDIA ") ? strlen("NVIDIA ") : 0;
        table_cell(table, "%.0f", member_number(device, "index"));
        table_cell(table, "%.*s", (int)text_fit(name, wide ? 24 : 14), name);
        table_cell(table, "%s", health_of(device));
        table_cell(table, "%.*s%.*s %3.0f%%", filled, FULL, cells - filled, EMPTY, 100 * load);
        table_cell(table, "%.1f/%.1f GiB", member_number(device, "memory_used_bytes") / (1 << 30),
                   member_number(device, "memory_bytes") / (1 << 30));
        table_cell(table, "%.0f", member_number(device, "running"));
        table_cell(table, "%.0f", 1000 * rate(samples, device, "jobs_ended"));
        if (has_others)
            add_others(table, device);
    }

    unsigned row = add_table(lines, table, G_MAXINT, STYLE_PLAIN);
    cJSON_ArrayForEach(device, devices) {
        if (member_text(device, "reason")[0]) {
            g_array_index(lines, Line, row).style = STYLE_TROUBLE;
            add_line(lines, STYLE_TROUBLE, "GPU %.0f: %s", member_number(device, "index"),
                     member_text(device, "reason"));
        }
        row++;
    }
}

static int busiest_first(const void *a, const void *b)
{
    const cJSON *first = *(const cJSON *const *)a, *second = *(const cJSON *const *)b;
    double lead = member_number(second, "jobs") - member_number(first, "jobs");

    if (lead == 0)
        lead = member_number(second, "gpu_ms") - member_number(first, "gpu_ms");
    return (lead > 0) - (lead < 0);
}

static void add_users(GArray *lines, const cJSON *users, int most_rows)
{
    g_autoptr(Table) table = table_new(
        (const char *[]){"USER", ">JOBS", ">CONNECTIONS", ">GPU TIME", ">DEVICE", ">PINNED", NULL});
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    cJSON *user;

    cJSON_ArrayForEach(user, users)
        g_ptr_array_add(sorted, user);
    g_ptr_array_sort(sorted, busiest_first);
    for (guint i = 0; i < sorted->len; i++) {
        user = sorted->pdata[i];
        table_cell(table, "%s", format_user(member_number(user, "uid")).text);
        table_cell(table, "%.0f", member_number(user, "jobs"));
        table_cell(table, "%.0f", member_number(user, "connections"));
        table_cell(table, "%s", format_duration(member_number(user, "gpu_ms")).text);
        table_cell(table, "%s", format_size(member_number(user, "device_bytes")).text);
        table_cell(table, "%s", format_size(member_number(user, "pinned_bytes")).text);
    }
    add_table(lines, table, most_rows, STYLE_PLAIN);
}

static void add_failures(GArray *lines, const cJSON *failures, int most_rows, int columns)
{
    g_autoptr(Table) table =
        table_new((const char *[]){">AGO", ">JOB", "USER", "FAILURE", "KERNEL", "MESSAGE", NULL});
    const cJSON *failure;

    cJSON_ArrayForEach(failure, failures) {
        g_autofree char *kernel = kernel_name_plain(member_text(failure, "kernel"));

        table_cell(table, "%s", format_duration(member_number(failure, "age_ms")).text);
        table_cell(table, "%.0f", member_number(failure, "job"));
        table_cell(table, "%s", format_user(member_number(failure, "uid")).text);
        table_cell(table, "%s", member_text(failure, "status"));
        table_cell(table, "%.*s", (int)text_fit(kernel, columns / 5), kernel);
        table_cell(table, "%s", member_text(failure, "message"));
    }
    add_table(lines, table, most_rows, STYLE_TROUBLE);
}

/* Every GPU is shown, and users and failures share the rows that are left. */
static GArray *make_frame(const Samples *samples, int rows, int columns)
{
    const cJSON *failures = member(samples->now, "failures");
    GArray *lines = g_array_new(false, false, sizeof(Line));

    g_array_set_clear_func(lines, line_clear);
    add_summary(lines, samples->now);
    add_gpus(lines, samples, columns);
    add_users(lines, member(samples->now, "users"),
              MAX((rows - (int)lines->len) / (cJSON_GetArraySize(failures) ? 2 : 1) - 2, 1));
    if (cJSON_GetArraySize(failures) > 0)
        add_failures(lines, failures, rows - (int)lines->len - 2, columns);
    return lines;
}

/* ---- Showing it ----------------------------------------------------------------------------- */

static bool print_once(Command *command, Samples *samples, GError **error)
{
    g_usleep(FIRST_INTERVAL_MS * 1000);
    if (!sample(command, samples, error))
        return false;

    g_autoptr(GArray) lines = make_frame(samples, G_MAXINT, 200);
    for (guint i = 0; i < lines->len; i++)
        puts(g_array_index(lines, Line, i).text);
    return true;
}

static bool terminal_is_gone(void)
{
    struct pollfd input = {.fd = STDIN_FILENO};

    return poll(&input, 1, 0) > 0;
}

static bool watch(Command *command, Samples *samples, int64_t interval_ms, GError **error)
{
    for (int key = 0; key != 'q' && !signals_interrupted() && !terminal_is_gone();) {
        int64_t period_ms = samples->before ? interval_ms : MIN(interval_ms, FIRST_INTERVAL_MS);
        int64_t left_ms = period_ms - (g_get_monotonic_time() - samples->now_us) / 1000;
        int rows, columns;

        if (left_ms <= 0 && !sample(command, samples, error))
            return false;
        screen_size(&rows, &columns);

        g_autoptr(GArray) lines = make_frame(samples, rows, columns);
        screen_show(lines);
        key = screen_read_key((int)CLAMP(left_ms, 0, KEY_WAIT_MS));
    }
    return true;
}

static bool run(Command *command, GError **error)
{
    g_auto(Samples) samples = {0};
    uint64_t interval_ms = 1000;
    bool once = false;
    const Flag flags[] = {
        {"interval", 0, "TIME", flag_duration, &interval_ms, "between updates (default: 1s)"},
        {"once", 0, NULL, flag_switch, &once, "print one view as plain text, as into a pipe"},
        {0},
    };

    command_add_flags(command, flags);
    if (!command_parse(command, 0, 0, error) || !sample(command, &samples, error))
        return false;
    if (command->json) {
        print_json(samples.now);
        return true;
    }
    if (once || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return print_once(command, &samples, error);

    signals_catch(true);
    if (!screen_open(error))
        return false;

    bool watched = watch(command, &samples, MAX((int64_t)interval_ms, 10), error);
    screen_close();
    return watched;
}

const Verb verb_top = {
    .name = "top",
    .summary = "Watch the GPUs, the queue, users and recent failures",
    .usage = "[--interval TIME] [--once]",
    .details = "Press q to leave. A GPU's load is the share of time in which it had a job.\n",
    .run = run,
};
