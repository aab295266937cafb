#include "daemon/config/config.h"

#include "daemon/base/error.h"

#include <inttypes.h>
#include <pwd.h>
#include <sys/resource.h>
#include <unistd.h>

#define UNLIMITED (UINT64_C(1) << 62)
#define CENTURY_NS (36500 * (86400 * NS_PER_S))
#define KIB (UINT64_C(1) << 10)
#define MIB (KIB << 10)
#define GIB (MIB << 10)

typedef enum {
    KIND_TEXT,
    KIND_CHOICE,
    KIND_COUNT,
    KIND_SIZE,
    KIND_SIZES,
    KIND_DURATION,
} Kind;

typedef struct {
    const char *name;
    Kind kind;
    size_t offset;
    uint64_t least, most;
    const char *choices;
    bool live; /* a reload changes it */
} Setting;

#define AT(member) .offset = offsetof(Config, member)
#define LIVE .live = true
#define POSITIVE .least = 1, .most = UNLIMITED

static const Setting SETTINGS[] = {
    {"daemon.socket", KIND_TEXT, AT(socket)},
    {"daemon.socket_group", KIND_TEXT, AT(socket_group)},
    {"daemon.state_dir", KIND_TEXT, AT(state_dir)},
    {"daemon.devices", KIND_TEXT, AT(devices)},
    {"daemon.simulate", KIND_COUNT, AT(simulate), .least = 1, .most = PROTOCOL_MAX_DEVICES},
    {"daemon.simulate_memory", KIND_SIZES, AT(simulate_memory), .least = 64 * MIB,
     .most = 1024 * GIB},
    {"daemon.isolation", KIND_CHOICE, AT(isolation), .choices = "process, thread"},
    {"daemon.confinement", KIND_CHOICE, AT(confinement), .choices = "auto, required, off"},
    {"daemon.spares", KIND_COUNT, AT(policy.spares), .most = 16},
    {"daemon.spin", KIND_CHOICE, AT(spin), .choices = "auto, on, off"},
    {"daemon.peer_copies", KIND_CHOICE, AT(peer_copies), .choices = "auto, off"},
    {"daemon.grace", KIND_DURATION, AT(grace_ns), .most = CENTURY_NS, LIVE},
    {"daemon.idle_exit", KIND_DURATION, AT(idle_exit_ns), .most = CENTURY_NS},
    {"daemon.retention", KIND_DURATION, AT(retention_ns), .least = NS_PER_S, .most = CENTURY_NS},
    {"daemon.driver_wait", KIND_DURATION, AT(driver_wait_ns), .most = CENTURY_NS},
    {"daemon.log_rate", KIND_COUNT, AT(log_rate), POSITIVE, LIVE},
    {"daemon.log_level", KIND_CHOICE, AT(log_level), .choices = "warning, info, debug", LIVE},

    {"limits.executors", KIND_COUNT, AT(policy.executors), .least = 1, .most = 256, LIVE},
    {"limits.executor_idle", KIND_DURATION, AT(policy.executor_idle_ns), .least = NS_PER_MS,
     .most = CENTURY_NS, LIVE},
    {"limits.compile_time", KIND_DURATION, AT(policy.load_ns), .least = NS_PER_MS,
     .most = 86400 * NS_PER_S},
    {"limits.compilers", KIND_COUNT, AT(compilers), .least = 1, .most = 1024},
    {"limits.cached_modules", KIND_COUNT, AT(cached_modules), .most = UNLIMITED},
    {"limits.module_cache", KIND_SIZE, AT(cached_module_bytes), .most = UNLIMITED},
    {"limits.connections", KIND_COUNT, AT(limits[RESOURCE_CONNECTIONS]), POSITIVE, LIVE},
    {"limits.descriptors", KIND_COUNT, AT(limits[RESOURCE_DESCRIPTORS]), POSITIVE, LIVE},
    {"limits.handles", KIND_COUNT, AT(limits[RESOURCE_HANDLES]), POSITIVE, LIVE},
    {"limits.jobs", KIND_COUNT, AT(limits[RESOURCE_JOBS]), POSITIVE, LIVE},
    {"limits.queued_bytes", KIND_SIZE, AT(limits[RESOURCE_QUEUED_BYTES]), POSITIVE, LIVE},
    {"limits.pinned_memory", KIND_SIZE, AT(limits[RESOURCE_PINNED_BYTES]), POSITIVE, LIVE},
    {"limits.spilled_memory", KIND_SIZE, AT(limits[RESOURCE_SPILLED_BYTES]), .most = UNLIMITED,
     LIVE},
    {"limits.stored_bytes", KIND_SIZE, AT(limits[RESOURCE_STORED_BYTES]), POSITIVE, LIVE},
    {"limits.detached_runs", KIND_COUNT, AT(detached_runs), .least = 1, .most = 100, LIVE},

    {"quotas.executors", KIND_COUNT, AT(policy.user_executors), .least = 1, .most = 256, LIVE},
    {"quotas.connections", KIND_COUNT, AT(quotas[RESOURCE_CONNECTIONS]), POSITIVE, LIVE},
    {"quotas.descriptors", KIND_COUNT, AT(quotas[RESOURCE_DESCRIPTORS]), POSITIVE, LIVE},
    {"quotas.handles", KIND_COUNT, AT(quotas[RESOURCE_HANDLES]), POSITIVE, LIVE},
    {"quotas.jobs", KIND_COUNT, AT(quotas[RESOURCE_JOBS]), POSITIVE, LIVE},
    {"quotas.queued_bytes", KIND_SIZE, AT(quotas[RESOURCE_QUEUED_BYTES]), POSITIVE, LIVE},
    {"quotas.pinned_memory", KIND_SIZE, AT(quotas[RESOURCE_PINNED_BYTES]), POSITIVE, LIVE},
    {"quotas.device_memory", KIND_SIZE, AT(quotas[RESOURCE_RESIDENT_BYTES]), POSITIVE},
    {"quotas.spilled_memory", KIND_SIZE, AT(quotas[RESOURCE_SPILLED_BYTES]), .most = UNLIMITED,
     LIVE},
    {"quotas.stored_bytes", KIND_SIZE, AT(quotas[RESOURCE_STORED_BYTES]), POSITIVE, LIVE},
    {"quotas.max_timeout", KIND_DURATION, AT(max_timeout_ns), .most = CENTURY_NS, LIVE},
};

#define QUOTAS "quotas."

/* By the setting's index. Every quota is a number of 8 bytes. */
typedef struct {
    uint64_t is_set[G_N_ELEMENTS(SETTINGS)], values[G_N_ELEMENTS(SETTINGS)];
} UserQuotas;

void config_init(Config *config)
{
    uint64_t memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    /* The rest are the daemon's own: its executors', compilers' and those on their way in or out.
     */
    uint64_t descriptors = MIN(files.rlim_max, 1 << 20) / 4 * 3;

    *config = (Config){
        .users = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .grace_ns = 30 * NS_PER_S,
        .retention_ns = 7 * 86400 * NS_PER_S,
        .detached_runs = 3,
        .log_level = LEVEL_INFO,
        .log_rate = 6000,
        .policy = {.spares = 2,
                   .executors = 8,
                   .user_executors = 6,
                   .executor_idle_ns = 600 * NS_PER_S,
                   .load_ns = 120 * NS_PER_S},
        .compilers = MAX(g_get_num_processors(), 2),
        .cached_modules = 1024,
        .cached_module_bytes = 256 * MIB,
        .limits = {[RESOURCE_CONNECTIONS] = 8192,
                   [RESOURCE_DESCRIPTORS] = descriptors,
                   [RESOURCE_HANDLES] = 1 << 22,
                   [RESOURCE_JOBS] = 1 << 23,
                   [RESOURCE_QUEUED_BYTES] = memory_bytes / 4,
                   [RESOURCE_PINNED_BYTES] = memory_bytes / 4 * 3,
                   [RESOURCE_SPILLED_BYTES] = memory_bytes / 2,
                   [RESOURCE_STORED_BYTES] = 64 * GIB,
                   [RESOURCE_RESIDENT_BYTES] = UNLIMITED},
        .quotas = {[RESOURCE_CONNECTIONS] = 4096,
                   [RESOURCE_DESCRIPTORS] = descriptors / 4 * 3,
                   [RESOURCE_HANDLES] = 1 << 20,
                   [RESOURCE_JOBS] = 1 << 21,
                   [RESOURCE_QUEUED_BYTES] = memory_bytes / 8,
                   [RESOURCE_PINNED_BYTES] = memory_bytes / 2,
                   [RESOURCE_SPILLED_BYTES] = memory_bytes / 4,
                   [RESOURCE_STORED_BYTES] = 16 * GIB,
                   [RESOURCE_RESIDENT_BYTES] = UNLIMITED},
    };
}

void config_clear(Config *config)
{
    for (const Setting *setting = SETTINGS; setting < SETTINGS + G_N_ELEMENTS(SETTINGS);
         setting++) {
        if (setting->kind == KIND_TEXT || setting->kind == KIND_SIZES)
            g_clear_pointer(&G_STRUCT_MEMBER(char *, config, setting->offset), g_free);
    }
    g_clear_pointer(&config->users, g_hash_table_unref);
}

Config config_for_user(const Config *config, uid_t uid)
{
    const UserQuotas *own = g_hash_table_lookup(config->users, GUINT_TO_POINTER(uid));
    Config copy = *config;

    for (size_t i = 0; own && i < G_N_ELEMENTS(SETTINGS); i++) {
        if (own->is_set[i])
            G_STRUCT_MEMBER(uint64_t, &copy, SETTINGS[i].offset) = own->values[i];
    }
    return copy;
}

static gboolean differs_in(void *uid, void *quotas, void *other_users)
{
    const UserQuotas *other = g_hash_table_lookup(other_users, uid);

    return !other || memcmp(quotas, other, sizeof *other) != 0;
}

static void update_users(Config *config, const Config *fresh, GString *changed)
{
    if (!g_hash_table_find(config->users, differs_in, fresh->users) &&
        !g_hash_table_find(fresh->users, differs_in, config->users))
        return;
    g_string_append_printf(changed, "%susers' own quotas", changed->len ? ", " : "");
    g_hash_table_unref(config->users);
    config->users = g_hash_table_ref(fresh->users);
}

void config_update(Config *config, const Config *fresh, GString *changed, GString *kept)
{
    update_users(config, fresh, changed);
    for (const Setting *setting = SETTINGS; setting < SETTINGS + G_N_ELEMENTS(SETTINGS);
         setting++) {
        void *now = G_STRUCT_MEMBER_P(config, setting->offset);
        const void *next = G_STRUCT_MEMBER_P(fresh, setting->offset);
        size_t size_bytes = setting->kind == KIND_CHOICE ? sizeof(int) : sizeof(uint64_t);
        GString *names = setting->live ? changed : kept;

        if (setting->kind == KIND_TEXT || setting->kind == KIND_SIZES
                ? g_strcmp0(*(char **)now, *(char *const *)next) == 0
                : memcmp(now, next, size_bytes) == 0)
            continue;
        g_string_append_printf(names, "%s%s", names->len ? ", " : "", setting->name);
        if (setting->live)
            memcpy(now, next, size_bytes);
    }
}

static bool parse_duration(const Setting *setting, const char *text, uint64_t *duration_ns,
                           NumberError *reason)
{
    uint64_t duration_ms;

    if (!number_parse_duration(text, setting->least / NS_PER_MS, setting->most / NS_PER_MS,
                               &duration_ms, reason))
        return false;
    *duration_ns = duration_ms * NS_PER_MS;
    return true;
}

static bool parse_number(const Setting *setting, const char *text, uint64_t *value, GError **error)
{
    NumberError reason;
    bool parsed;

    if (setting->kind == KIND_COUNT)
        parsed = number_parse_unsigned(text, setting->least, setting->most, value, &reason);
    else if (setting->kind == KIND_DURATION)
        parsed = parse_duration(setting, text, value, &reason);
    else
        parsed = number_parse_size(text, setting->least, setting->most, value, &reason);
    return parsed || fail_number(error, &reason);
}

static bool parse_choice(const Setting *setting, const char *text, int *value, GError **error)
{
    g_auto(GStrv) choices = g_strsplit(setting->choices, ", ", -1);

    for (int i = 0; choices[i]; i++) {
        if (g_str_equal(text, choices[i])) {
            *value = i;
            return true;
        }
    }
    return fail(error, STATUS_INVALID, "expected one of %s, not \"%.64s\"", setting->choices, text);
}

static bool apply(Config *config, const Setting *setting, const char *text, GError **error)
{
    void *member = G_STRUCT_MEMBER_P(config, setting->offset);
    uint64_t number = 0;

    if (!*text)
        return fail(error, STATUS_INVALID, "the value is missing");
    if (setting->kind == KIND_CHOICE)
        return parse_choice(setting, text, member, error);
    if (setting->kind != KIND_TEXT && setting->kind != KIND_SIZES)
        return parse_number(setting, text, member, error);

    g_auto(GStrv) sizes = g_strsplit(setting->kind == KIND_SIZES ? text : "", ",", -1);
    for (char **size = sizes; *size; size++) {
        if (!parse_number(setting, g_strstrip(*size), &number, error))
            return false;
    }
    g_free(*(char **)member);
    *(char **)member = g_strdup(text);
    return true;
}

static bool fail_unknown(const char *name, GError **error)
{
    const char *dot = strchr(name, '.');
    size_t section_bytes = dot ? (size_t)(dot - name) + 1 : 0;
    g_autoptr(GString) known = g_string_new("");

    for (const Setting *setting = SETTINGS; dot && setting < SETTINGS + G_N_ELEMENTS(SETTINGS);
         setting++) {
        if (strncmp(setting->name, name, section_bytes) == 0)
            g_string_append_printf(known, "%s%s", known->len ? ", " : "",
                                   setting->name + section_bytes);
    }
    if (known->len == 0)
        return fail(error, STATUS_INVALID,
                    "\"%.64s\" is not in one of the sections daemon, limits and quotas", name);
    return fail(error, STATUS_INVALID, "unknown key \"%.64s\"; that section has: %s", name,
                known->str);
}

static const Setting *find_setting(const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(SETTINGS); i++) {
        if (g_str_equal(name, SETTINGS[i].name))
            return &SETTINGS[i];
    }
    fail_unknown(name, error);
    return NULL;
}

static bool find_user(const char *name, uid_t *uid, GError **error)
{
    guint64 number = 0;

    if (g_ascii_string_to_unsigned(name, 10, 0, G_MAXUINT32 - 1, &number, NULL)) {
        *uid = number;
        return true;
    }

    const struct passwd *entry = getpwnam(name);
    *uid = entry ? entry->pw_uid : 0;
    return entry || fail(error, STATUS_INVALID, "there is no user \"%.64s\"", name);
}

/* `name` is "USER.key". A user's name may have dots of its own. */
static bool set_for_user(Config *config, const char *name, const char *text, GError **error)
{
    const char *key = strrchr(name, '.') + 1;
    g_autofree char *user = g_strndup(name, key - 1 - name);
    g_autofree char *usual_name = g_strconcat(QUOTAS, key, NULL);
    const Setting *setting = find_setting(usual_name, error);
    uint64_t value = 0;
    uid_t uid = 0;

    if (!setting || !find_user(user, &uid, error) || !parse_number(setting, text, &value, error))
        return false;

    UserQuotas *own = g_hash_table_lookup(config->users, GUINT_TO_POINTER(uid));
    if (!own)
        g_hash_table_insert(config->users, GUINT_TO_POINTER(uid), own = g_new0(UserQuotas, 1));
    own->is_set[setting - SETTINGS] = true;
    own->values[setting - SETTINGS] = value;
    return true;
}

bool config_set(Config *config, const char *name, const char *value, GError **error)
{
    bool is_for_user = g_str_has_prefix(name, QUOTAS) && strchr(name + strlen(QUOTAS), '.');
    const Setting *setting = is_for_user ? NULL : find_setting(name, error);

    if (!is_for_user && !setting)
        return false;
    if (setting ? apply(config, setting, value, error)
                : set_for_user(config, name + strlen(QUOTAS), value, error))
        return true;
    g_prefix_error(error, "%.128s: ", name);
    return false;
}

/* GKeyFile would do for the syntax, but it cannot say on which line a key stands. */
typedef struct {
    Config *config;
    char *section;
    GHashTable *seen;
} Parser;

static void strip_comment(char *text)
{
    for (char *c = text; *c; c++) {
        if ((*c == '#' || *c == ';') && (c == text || g_ascii_isspace(c[-1]))) {
            *c = '\0';
            return;
        }
    }
}

/* What stands after the equals sign. Inside quotes, nothing is a comment. */
static char *read_value(char *text, GError **error)
{
    bool quoted = *g_strchug(text) == '"' || *text == '\'';
    char *end = quoted ? strchr(text + 1, *text) : NULL;

    strip_comment(end ? end + 1 : text);
    g_strchomp(text);
    if (!quoted)
        return text;
    if (!end || end[1]) {
        fail(error, STATUS_INVALID,
             end ? "text follows the closing quote" : "the quote is not closed");
        return NULL;
    }
    *end = '\0';
    return text + 1;
}

static bool parse_line(Parser *parser, char *line, GError **error)
{
    char *equals = strchr(line, '=');
    g_autofree char *rest = g_strdup(equals ? equals + 1 : "");

    strip_comment(line);
    g_strstrip(line);
    if (!*line)
        return true;
    if (*line == '[' && g_str_has_suffix(line, "]")) {
        g_free(parser->section);
        parser->section = g_strstrip(g_strndup(line + 1, strlen(line) - 2));
        return g_str_has_prefix(parser->section, QUOTAS) ||
               g_strv_contains((const char *[]){"daemon", "limits", "quotas", NULL},
                               parser->section) ||
               fail(error, STATUS_INVALID,
                    "unknown section [%.64s]; there are [daemon], [limits], [quotas] and "
                    "[quotas.USER]",
                    parser->section);
    }

    equals = strchr(line, '=');
    if (!equals)
        return fail(error, STATUS_INVALID,
                    "expected \"key = value\" or \"[section]\", not \"%.64s\"", line);
    *equals = '\0';
    if (!parser->section)
        return fail(error, STATUS_INVALID, "\"%.64s\" stands before any section, such as [daemon]",
                    g_strstrip(line));

    char *name = g_strconcat(parser->section, ".", g_strstrip(line), NULL);
    if (!g_hash_table_add(parser->seen, name))
        return fail(error, STATUS_INVALID, "%.64s is set twice", name);

    const char *value = read_value(rest, error);
    return value && config_set(parser->config, name, value, error);
}

bool config_parse(Config *config, const char *origin, const char *text, size_t size_bytes,
                  GError **error)
{
    if (memchr(text, '\0', size_bytes))
        return fail(error, STATUS_INVALID, "%s is not UTF-8 text; was it saved as UTF-16?", origin);

    g_autofree char *copy = g_strndup(text, size_bytes);
    g_auto(GStrv) lines = g_strsplit(copy + (g_str_has_prefix(copy, "\xef\xbb\xbf") ? 3 : 0),
                                     strchr(copy, '\n') ? "\n" : "\r", -1);
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Parser parser = {config, NULL, seen};
    bool parsed = true;

    for (int i = 0; parsed && lines[i]; i++) {
        parsed = parse_line(&parser, lines[i], error);
        if (!parsed)
            g_prefix_error(error, "%s:%d: ", origin, i + 1);
    }
    g_free(parser.section);
    return parsed;
}

bool config_read(Config *config, const char *path, GError **error)
{
    g_autofree char *text = NULL;
    gsize size_bytes;

    return g_file_get_contents(path, &text, &size_bytes, error) &&
           config_parse(config, path, text, size_bytes, error);
}

bool config_check(const Config *config, GError **error)
{
    if (!config->simulate_memory)
        return true;
    if (!config->simulate)
        return fail(error, STATUS_INVALID, "--simulate-memory needs --simulate");

    g_auto(GStrv) sizes = g_strsplit(config->simulate_memory, ",", -1);
    guint count = g_strv_length(sizes);

    return count == 1 || count == config->simulate ||
           fail(error, STATUS_INVALID, "%u memory sizes were given for %" PRIu64 " simulated GPUs",
                count, config->simulate);
}
