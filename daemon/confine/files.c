#include "daemon/confine/files.h"

#include "daemon/confine/landlock.h"
#include "protocol/simulator.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <link.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOOK (RIGHT_READ | RIGHT_LIST)
#define USE (RIGHT_READ | RIGHT_WRITE | RIGHT_TRUNCATE)
#define DEVICE (USE | RIGHT_IOCTL)
#define SHARE (USE | RIGHT_MAKE_FILE | RIGHT_REMOVE_FILE)

#define MPS_DIRECTORY "/tmp/nvidia-mps"
#define SANITIZER_PREFIX "NV_SANITIZER_"

static const char *const SYSTEM_LIBRARIES[] = {"/lib", "/lib64", "/usr/lib", "/usr/lib64"};

typedef struct {
    const char *path;
    uint64_t rights;
} Allowance;

static const Allowance FOR_ALL[] = {
    {"/etc/ld.so.cache", RIGHT_READ},
    {"/etc/localtime", RIGHT_READ},
    {"/dev/null", DEVICE},
    {"/dev/urandom", RIGHT_READ},
    {"/dev/zero", USE},
    /* Landlock guards another process's memory, descriptors and environment as it does tracing. */
    {"/proc", LOOK},
    {"/proc/self/exe", RIGHT_READ},
    {"/sys", LOOK},
};

static const Allowance FOR_GPU[] = {
    {"/dev/dxg", DEVICE},
    {"/etc/nvidia", LOOK},
    {"/usr/share/nvidia", LOOK},
};

static void allow_each(const Ruleset *ruleset, const Allowance *allowances, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ruleset_allow(ruleset, allowances[i].path, allowances[i].rights);
}

static void allow_matching(const Ruleset *ruleset, const char *directory, const char *pattern,
                           uint64_t rights, bool takes_directories)
{
    DIR *entries = opendir(directory);
    struct stat info;

    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        if (fnmatch(pattern, entry->d_name, 0) != 0)
            continue;

        int fd = openat(dirfd(entries), entry->d_name, O_PATH | O_CLOEXEC);
        if (fd < 0)
            continue;
        if (fstat(fd, &info) == 0 && (takes_directories || !S_ISDIR(info.st_mode)))
            ruleset_allow_fd(ruleset, fd, rights);
        close(fd);
    }
    if (entries)
        closedir(entries);
}

/* ---- Libraries ------------------------------------------------------------------------------ */

static bool is_the_systems(const char *directory)
{
    for (size_t i = 0; i < G_N_ELEMENTS(SYSTEM_LIBRARIES); i++) {
        size_t length = strlen(SYSTEM_LIBRARIES[i]);

        if (g_str_has_prefix(directory, SYSTEM_LIBRARIES[i]) &&
            (directory[length] == '/' || directory[length] == '\0'))
            return true;
    }
    return false;
}

static int note_directory(struct dl_phdr_info *object, size_t size G_GNUC_UNUSED, void *directories)
{
    if (strchr(object->dlpi_name, '/'))
        g_hash_table_add(directories, g_path_get_dirname(object->dlpi_name));
    return 0;
}

/* The driver loads more of its libraries as it needs them, from beside itself or from the search
 * path. Such a directory may be someone's home, so only the libraries in it are allowed. */
static void allow_libraries(const Ruleset *ruleset)
{
    g_autoptr(GHashTable) directories =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_auto(GStrv) search_path = g_strsplit(g_getenv("LD_LIBRARY_PATH") ?: "", ":", -1);
    GHashTableIter iter;
    void *directory;

    for (size_t i = 0; i < G_N_ELEMENTS(SYSTEM_LIBRARIES); i++)
        ruleset_allow(ruleset, SYSTEM_LIBRARIES[i], RIGHT_READ);
    for (char **entry = search_path; *entry; entry++)
        g_hash_table_add(directories, g_strdup(*entry));
    dl_iterate_phdr(note_directory, directories);
    for (g_hash_table_iter_init(&iter, directories);
         g_hash_table_iter_next(&iter, &directory, NULL);) {
        if (!is_the_systems(directory))
            allow_matching(ruleset, directory, "lib*.so*", RIGHT_READ, false);
    }
}

/* ---- What the driver works with ------------------------------------------------------------- */

/* The driver names its threads by writing there, and cuInit fails if it cannot. A rule is bound to
 * an inode, and /proc makes a new one for a directory that it has forgotten; so it stays open. */
static void allow_naming_threads(const Ruleset *ruleset)
{
    ruleset_allow_fd(ruleset, open("/proc/self/task", O_PATH | O_CLOEXEC), USE);
}

/* Returns -1 if no MPS server is there. Anyone may make the usual directory, so it counts only if
 * it is root's or this user's. */
static int open_mps_directory(void)
{
    const char *chosen = g_getenv("CUDA_MPS_PIPE_DIRECTORY");
    int fd =
        open(chosen ?: MPS_DIRECTORY, O_PATH | O_DIRECTORY | O_CLOEXEC | (chosen ? 0 : O_NOFOLLOW));
    struct stat info;

    if (fd < 0)
        return -1;

    bool is_trusted =
        chosen || (fstat(fd, &info) == 0 && (info.st_uid == 0 || info.st_uid == geteuid()));
    if (is_trusted && fstatat(fd, "control", &info, 0) == 0)
        return fd;
    close(fd);
    return -1;
}

/* Some drivers share memory with the server by name. */
static void allow_mps(const Ruleset *ruleset, int directory)
{
    ruleset_allow_fd(ruleset, directory, USE | RIGHT_CONNECT);
    ruleset_allow(ruleset, "/dev/shm", SHARE);
}

static bool is_under_sanitizer(void)
{
    for (char **setting = environ; *setting; setting++) {
        if (g_str_has_prefix(*setting, SANITIZER_PREFIX))
            return true;
    }
    return false;
}

static void allow_dumps(const Ruleset *ruleset, const char *directory)
{
    g_autofree char *parent = g_path_get_dirname(directory);

    ruleset_allow(ruleset, directory, SHARE | RIGHT_MAKE_FIFO);
    ruleset_allow(ruleset, parent, RIGHT_REMOVE_DIRECTORY);
}

/* ---- The simulator -------------------------------------------------------------------------- */

static void *driver;

static void allow_for_simulator(const char *path, bool is_created, void *ruleset)
{
    g_autofree char *directory = g_path_get_dirname(path);

    if (ruleset)
        ruleset_allow(ruleset, is_created ? directory : path, is_created ? RIGHT_MAKE_FILE : USE);
}

static void ask_simulator(Ruleset *ruleset)
{
    typeof(gpuqSimListFiles) *list_files = driver ? dlsym(driver, "gpuqSimListFiles") : NULL;

    if (list_files)
        list_files(allow_for_simulator, ruleset);
}

void files_preload(const Needs *needs)
{
    /* Whoever opens it next says why it cannot be had. */
    driver = needs->driver ? dlopen(needs->driver, RTLD_NOW | RTLD_LOCAL) : NULL;
    ask_simulator(NULL);
}

bool files_restrict(const Needs *needs, GError **error)
{
    int mps = needs->uses_gpu ? open_mps_directory() : -1;
    bool has_peers = mps >= 0 || needs->dumps_core || is_under_sanitizer();
    g_auto(Ruleset) ruleset = {.fd = -1};
    bool is_made = ruleset_init(&ruleset, has_peers, error);

    if (is_made && mps >= 0)
        allow_mps(&ruleset, mps);
    if (mps >= 0)
        close(mps);
    if (!is_made)
        return false;
    allow_each(&ruleset, FOR_ALL, G_N_ELEMENTS(FOR_ALL));
    allow_libraries(&ruleset);
    ask_simulator(&ruleset);
    if (needs->uses_gpu) {
        allow_each(&ruleset, FOR_GPU, G_N_ELEMENTS(FOR_GPU));
        allow_matching(&ruleset, "/dev", "nvidia*", DEVICE | RIGHT_LIST, true);
        allow_naming_threads(&ruleset);
    }
    if (needs->dump_directory)
        allow_dumps(&ruleset, needs->dump_directory);
    return ruleset_enforce(&ruleset, error);
}
