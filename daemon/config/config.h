/* The daemon's settings: defaults, then one file, then flags. The loop thread owns them, and
 * changes some when it is told to reload. */
#pragma once

#include "daemon/base/log.h"
#include "daemon/scheduler/account.h"
#include "daemon/scheduler/scheduler.h"

typedef enum {
    ISOLATION_PROCESS,
    ISOLATION_THREAD,
} Isolation;

typedef enum {
    SPIN_AUTO,
    SPIN_ON,
    SPIN_OFF,
} SpinChoice;

typedef enum {
    PEER_COPIES_AUTO,
    PEER_COPIES_OFF,
} PeerCopies;

typedef struct {
    char *socket, *socket_group, *state_dir;
    char *devices;         /* indices or UUIDs, with commas; NULL for all */
    uint64_t simulate;     /* how many GPUs; 0 for the real ones */
    char *simulate_memory; /* one size for all, or one for each, with commas */
    int isolation, confinement, spin, peer_copies, log_level;
    int64_t grace_ns, idle_exit_ns, retention_ns, driver_wait_ns;
    uint64_t log_rate; /* messages of one level in a minute */

    Policy policy;
    uint64_t compilers, cached_modules, cached_module_bytes, detached_runs;
    uint64_t limits[RESOURCE_COUNT], quotas[RESOURCE_COUNT];
    int64_t max_timeout_ns; /* 0: none */
    GHashTable *users;      /* by uid: the quotas that differ for one user */
} Config;

void config_init(Config *config);
void config_clear(Config *config);

/* A copy with that user's own quotas in place of the usual ones. It borrows from `config`. */
Config config_for_user(const Config *config, uid_t uid);

/* `name` is "section.key", or "quotas.USER.key". */
bool config_set(Config *config, const char *name, const char *value, GError **error);
/* An error begins with `origin` and the line's number. */
bool config_parse(Config *config, const char *origin, const char *text, size_t size_bytes,
                  GError **error);
bool config_read(Config *config, const char *path, GError **error);
/* Whether the settings agree with each other, once all have been given. */
bool config_check(const Config *config, GError **error);

/* Takes from `fresh` the settings that can change while the daemon runs. Names those that did in
 * `changed`, and the others that differ in `kept`. */
void config_update(Config *config, const Config *fresh, GString *changed, GString *kept);
