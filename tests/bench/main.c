#include "tests/bench/bench.h"

#include <ftw.h>
#include <stdio.h>

typedef struct {
    const char *name;
    void (*run)(void);
    bool once; /* it has no baseline to take turns with, or takes its own */
} Case;

/* clang-format off */
static const Case CASES[] = {
    {"latency", case_latency, false},
    {"pause", case_pause, false},
    {"pipelined", case_pipelined, false},
    {"mixed", case_mixed, false},
    {"users", case_users, false},
    {"overlap", case_overlap, false},
    {"sizes", case_sizes, false},
    {"bandwidth", case_bandwidth, false},
    {"malloc", case_malloc, false},
    {"solver", case_solver, false},
    {"metg", case_metg, false},
    {"streaming", case_streaming, false},
    {"cli", case_cli, false},
    {"costs", case_costs, true},
    {"fairness", case_fairness, true},
    {"timing", case_timing, true},
    {"hang", case_hang, true},
    {"crashes", case_crashes, true},
    {"modules", case_modules, false},
    {"processes", case_processes, false},
    {"short", case_short_kernels, false},
    {"gpus", case_gpus, false},
    {"heat", case_heat, false},
    {"scale", case_scale, true},
};
/* clang-format on */

static void find_directories(void)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *bin = g_path_get_dirname(program);

    bench.prefix = g_path_get_dirname(bin);
}

static int remove_entry(const char *path, const struct stat *info G_GNUC_UNUSED,
                        int type G_GNUC_UNUSED, struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

static void check_names(char **names)
{
    g_autoptr(GString) known = g_string_new(" ");

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++)
        g_string_append_printf(known, "%s ", CASES[i].name);
    for (char **name = names; *name; name++) {
        g_autofree char *word = g_strdup_printf(" %s ", *name);

        if (!strstr(known->str, word))
            die("there is no case \"%s\"; there are:%s", *name, known->str);
    }
}

static void run_cases(char **names)
{
    gpuq_client *client = NULL;

    daemon_need();
    require(gpuq_connect(NULL, &client));

    cJSON *status = daemon_status(client);
    gpuq_close(client);
    report_begin(status);
    cJSON_Delete(status);
    for (const Case *one = CASES; one < CASES + G_N_ELEMENTS(CASES); one++) {
        if (*names && !g_strv_contains((const char *const *)names, one->name))
            continue;
        for (unsigned turn = 0; turn < (one->once ? 1 : bench.turns); turn++) {
            one->run();
            report_end_turn();
        }
        report_end_case();
    }
    daemon_stop();
}

int main(int argc, char **argv)
{
    gboolean simulate = false, one_job = false;
    g_autofree char *json_path = NULL;
    double seconds = 0.3;
    int turns = 5;
    GOptionEntry entries[] = {
        {"json", 0, 0, G_OPTION_ARG_FILENAME, &json_path, "Write the figures as JSON too", "FILE"},
        {"seconds", 0, 0, G_OPTION_ARG_DOUBLE, &seconds,
         "How long each timed loop runs (default: 0.3)", "S"},
        {"turns", 0, 0, G_OPTION_ARG_INT, &turns,
         "How often each case takes turns with its baselines (default: 5)", "N"},
        {"simulate", 0, 0, G_OPTION_ARG_NONE, &simulate,
         "Try the benchmark out on the simulator, at small sizes", NULL},
        {"daemon-flag", 0, 0, G_OPTION_ARG_STRING_ARRAY, &bench.daemon_flags,
         "Give gpuqd another argument", "ARG"},
        {"one-job", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &one_job, NULL, NULL},
        {NULL, 0, 0, 0, NULL, NULL, NULL},
    };
    g_autoptr(GOptionContext) context =
        g_option_context_new("[CASE...] - time gpuqd beside direct driver calls");
    g_autoptr(GError) error = NULL;

    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, &error))
        die("%s", error->message);
    bench.simulate = simulate;
    bench.turns = MAX(turns, 1);
    bench.trial_ns = (int64_t)(seconds * NS_PER_S);
    find_directories();
    if (one_job)
        return one_job_main();
    check_names(argv + 1);

    bench.directory = g_dir_make_tmp("gpuq-bench-XXXXXX", &error);
    if (!bench.directory)
        die("%s", error->message);

    g_autofree char *socket = g_build_filename(bench.directory, "gpuqd.sock", NULL);
    g_setenv("GPUQ_SOCKET", socket, true);
    /* No compiled module is remembered from one run to the next, on either side. */
    g_setenv("CUDA_CACHE_DISABLE", "1", true);
    run_cases(argv + 1);
    report_write_json(json_path);
    return nftw(bench.directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0;
}
