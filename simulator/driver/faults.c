#include "simulator/driver/faults.h"
#include "protocol/simulator.h"
#include "simulator/driver/ledger.h"
#include "simulator/machine/grid.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum {
    ACTION_FAIL,
    ACTION_SLOW,
    ACTION_DIE,
    ACTION_CRASH,
    ACTION_HANG,
    ACTION_SICK,
    ACTION_LATE_COPY,
    ACTION_LATE_ERROR,
    ACTION_STRICT,
    ACTION_NO_BOUNDS,
    ACTION_BAD_PEER,
    ACTION_COUNT,
} Action;

static const char *const action_names[ACTION_COUNT] = {
    "fail",      "slow",       "die",    "crash",     "hang",     "sick",
    "late-copy", "late-error", "strict", "no-bounds", "bad-peer",
};

/* Read-only once loaded. */
typedef struct {
    Action action;
    char *call, *kernel, *marker, *while_path, *fired_path;
    int64_t nth, device, error, delay_ms;
} Rule;

static Rule rules[MAX_FAULT_RULES];
static int rule_count;
static bool valid;

static bool parse_setting(Rule *rule, const char *setting)
{
    const struct {
        const char *key;
        char **text;
        int64_t *number;
    } fields[] = {
        {"call=", &rule->call, NULL},        {"marker=", &rule->marker, NULL},
        {"while=", &rule->while_path, NULL}, {"fired=", &rule->fired_path, NULL},
        {"nth=", NULL, &rule->nth},          {"device=", NULL, &rule->device},
        {"error=", NULL, &rule->error},      {"ms=", NULL, &rule->delay_ms},
        {"kernel=", &rule->kernel, NULL},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        if (!g_str_has_prefix(setting, fields[i].key))
            continue;

        const char *value = setting + strlen(fields[i].key);

        if (fields[i].number)
            return g_ascii_string_to_signed(value, 10, 0, INT32_MAX, fields[i].number, NULL);
        g_free(*fields[i].text);
        *fields[i].text = g_strdup(value);
        return *value;
    }
    return false;
}

static bool parse_rule(Rule *rule, const char *text)
{
    g_auto(GStrv) words = g_strsplit(text, ",", -1);
    Action action = 0;

    while (action < ACTION_COUNT && strcmp(words[0], action_names[action]) != 0)
        action++;
    *rule = (Rule){
        .action = action,
        .nth = -1,
        .device = -1,
        .error = action == ACTION_SICK ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_ERROR_UNKNOWN,
        .delay_ms = 20,
    };
    for (char **word = words + 1; *word; word++)
        if (!parse_setting(rule, *word))
            return false;
    return action < ACTION_COUNT && rule->nth != 0 && rule->error != 0;
}

static void load_once(void)
{
    const char *text = g_getenv("GPUQ_SIM_FAULTS");
    g_auto(GStrv) entries = g_strsplit(text ? text : "", ";", -1);
    int count = 0;

    for (char **entry = entries; *entry; entry++) {
        if (!*g_strstrip(*entry))
            continue;
        if (count == MAX_FAULT_RULES || !parse_rule(&rules[count++], *entry)) {
            fprintf(stderr, "simulated GPU: bad rule in GPUQ_SIM_FAULTS: %s\n", *entry);
            return;
        }
    }
    valid = count == 0 || ledger_open();
    rule_count = valid ? count : 0;
}

bool faults_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load_once);
    return valid;
}

void gpuqSimListFiles(void (*visit)(const char *path, bool is_created, void *data), void *data)
{
    const char *state = g_getenv("GPUQ_SIM_STATE");

    if (ledger_open() && state)
        visit(state, false, data);
    faults_load();
    for (int i = 0; i < rule_count; i++)
        if (rules[i].fired_path)
            visit(rules[i].fired_path, true, data);
}

/* Counts an occasion for the rule, if this is one, and says whether the rule acts on it. */
static bool fires(const Rule *rule, int device)
{
    if ((rule->device >= 0 && rule->device != device) ||
        (rule->while_path && access(rule->while_path, F_OK) != 0) ||
        (rule->nth > 0 && ++*ledger_fault_counter(rule - rules) != (uint64_t)rule->nth))
        return false;
    /* Unlike open(), this needs no right to the contents of the directory's files. */
    if (rule->fired_path)
        mknod(rule->fired_path, S_IFREG | 0666, 0);
    return true;
}

static const Rule *find_firing(Action action, int device)
{
    for (int i = 0; i < rule_count; i++)
        if (rules[i].action == action && fires(&rules[i], device))
            return &rules[i];
    return NULL;
}

/* cuMemAlloc also names cuMemAlloc_v2. */
static bool names(const char *wanted, const char *name)
{
    size_t length = strlen(wanted);

    return strncmp(wanted, name, length) == 0 && (!name[length] || name[length] == '_');
}

static void crash(void)
{
    sigset_t none;

    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGSEGV, SIG_DFL);
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    raise(SIGSEGV);
}

CUresult faults_at_call(const char *name, int device, const char *ptx)
{
    /* A rule for every call leaves NVML alone, so that watching a daemon changes no count. */
    bool is_cuda = !g_str_has_prefix(name, "nvml");

    faults_load();
    for (const Rule *rule = rules; rule < rules + rule_count; rule++) {
        if (rule->action > ACTION_HANG || !(rule->call ? names(rule->call, name) : is_cuda) ||
            !rule->marker != !ptx || (ptx && !strstr(ptx, rule->marker)) || !fires(rule, device))
            continue;
        if (rule->action == ACTION_SLOW) {
            machine_sleep_ns(rule->delay_ms * 1000 * 1000);
            continue;
        }
        if (rule->action == ACTION_FAIL)
            return rule->error;
        if (rule->action == ACTION_DIE)
            kill(getpid(), SIGKILL);
        if (rule->action == ACTION_CRASH)
            crash();
        for (;;)
            pause();
    }
    return CUDA_SUCCESS;
}

CUresult faults_at_kernel(int device, const char *name)
{
    for (const Rule *rule = rules; rule < rules + rule_count; rule++) {
        if (rule->action == ACTION_SICK && (!rule->kernel || g_str_equal(rule->kernel, name)) &&
            fires(rule, device))
            return (CUresult)rule->error;
    }
    return CUDA_SUCCESS;
}

static void delay(Action action, int device)
{
    const Rule *rule = find_firing(action, device);

    if (rule)
        machine_sleep_ns(rule->delay_ms * 1000 * 1000);
}

void faults_delay_copy(int device)
{
    delay(ACTION_LATE_COPY, device);
}

void faults_delay_error(int device)
{
    delay(ACTION_LATE_ERROR, device);
}

bool faults_garble_peer_copy(int device)
{
    return find_firing(ACTION_BAD_PEER, device);
}

bool faults_are_strict(int device)
{
    return find_firing(ACTION_STRICT, device);
}

bool faults_ignore_bounds(void)
{
    return find_firing(ACTION_NO_BOUNDS, -1);
}
