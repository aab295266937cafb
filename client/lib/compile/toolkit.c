#include "client/lib/compile/toolkit.h"

#include "client/lib/compile/files.h"
#include "client/lib/error.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    NEWEST_MAJOR = 13,
    OLDEST_MAJOR = 12,
};

/* Where a toolkit's files are, below a prefix or a Python's site-packages. CUDA 12's wheels each
 * have a folder of their own. */
static const char *const LAYOUTS[] = {"", "/nvidia/cu13", "/nvidia/cuda_nvrtc"};

static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);

    return value && value[0] ? value : NULL;
}

/* ---- Where to look, in order ---------------------------------------------------------------- */

static void add_root(Fields *roots, const char *root)
{
    if (root && !fields_contain(roots, TAG_DIRECTORY, root))
        fields_add_text(roots, TAG_DIRECTORY, root);
}

static void add_environment(Fields *roots, const char *prefix)
{
    char pattern[PATH_MAX];
    glob_t found;

    if (!prefix || !path_format(pattern, "%s/lib/python3*/site-packages", prefix))
        return;
    add_root(roots, prefix);
    if (glob(pattern, GLOB_ONLYDIR, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            add_root(roots, found.gl_pathv[i]);
    globfree(&found);
}

/* The parent of the directory that holds a program. */
static bool prefix_of(const char *program, char prefix[PATH_MAX])
{
    char directory[PATH_MAX];

    if (!realpath(program, prefix))
        return false;
    path_directory(prefix, directory);
    path_directory(directory, prefix);
    return true;
}

static void add_programs_on_path(Fields *roots)
{
    char program[PATH_MAX], prefix[PATH_MAX];

    for (const char *at = variable("PATH"); at && *at; at += *at == ':') {
        int length = (int)strcspn(at, ":");

        if (at[0] == '/' && path_format(program, "%.*s/nvcc", length, at) &&
            prefix_of(program, prefix))
            add_root(roots, prefix);
        at += length;
    }
}

static void list_roots(Fields *roots, const Fields *directories)
{
    char prefix[PATH_MAX];

    add_root(roots, variable("CUDA_HOME"));
    add_root(roots, variable("CUDA_PATH"));
    FOR_FIELDS(directory, directories, TAG_DIRECTORY)
        add_root(roots, directory.data);
    add_environment(roots, variable("VIRTUAL_ENV"));
    add_environment(roots, variable("CONDA_PREFIX"));
    /* The wheel's gpuq is in its environment's bin/. The system's own prefix comes last. */
    if (prefix_of("/proc/self/exe", prefix) && strcmp(prefix, "/usr") != 0)
        add_environment(roots, prefix);
    add_programs_on_path(roots);
    add_root(roots, GPUQ_CUDA_ROOT);
    add_root(roots, "/usr/local/cuda");
}

/* ---- What a place holds --------------------------------------------------------------------- */

static bool find_library(const char *root, const char *name, unsigned major, char path[PATH_MAX])
{
    for (int wide = 1; wide >= 0; wide--)
        if (path_format(path, "%s/%s/%s.so.%u", root, wide ? "lib64" : "lib", name, major) &&
            access(path, R_OK) == 0)
            return true;
    return false;
}

/* nvcc's release is told by the runtime that comes with it. */
static bool is_too_new(const char *root, unsigned newest_major)
{
    char path[PATH_MAX];

    for (unsigned major = NEWEST_MAJOR; major > newest_major; major--)
        if (find_library(root, "libcudart", major, path))
            return true;
    return false;
}

static void search_root(Toolkit *toolkit, const char *root, unsigned newest_major)
{
    char path[PATH_MAX];

    for (unsigned major = newest_major; !toolkit->nvrtc[0] && major >= OLDEST_MAJOR; major--)
        if (find_library(root, "libnvrtc", major, path) && !realpath(path, toolkit->nvrtc))
            toolkit->nvrtc[0] = '\0';
    if (!toolkit->nvcc[0] && path_format(path, "%s/bin/nvcc", root) && access(path, X_OK) == 0 &&
        !is_too_new(root, newest_major))
        path_format(toolkit->nvcc, "%s", path);
}

/* Loading NVRTC leaves the process as it was. It is compiling that does not. */
static void ask_loader(Toolkit *toolkit, unsigned newest_major)
{
    for (unsigned major = newest_major; !toolkit->nvrtc[0] && major >= OLDEST_MAJOR; major--) {
        char soname[PATH_MAX];
        struct link_map *map;

        path_format(soname, "libnvrtc.so.%u", major);

        void *library = dlopen(soname, RTLD_LAZY | RTLD_NODELETE);
        if (!library)
            continue;
        if (dlinfo(library, RTLD_DI_LINKMAP, &map) == 0)
            path_format(toolkit->nvrtc, "%s", map->l_name);
        dlclose(library);
    }
}

static void search(Toolkit *toolkit, const Fields *roots, unsigned newest_major)
{
    char root[PATH_MAX];

    FOR_FIELDS(place, roots, TAG_DIRECTORY)
        for (size_t i = 0; i < sizeof LAYOUTS / sizeof *LAYOUTS; i++)
            if (path_format(root, "%s%s", place.data, LAYOUTS[i]))
                search_root(toolkit, root, newest_major);
    if (!toolkit_nvrtc_is_named())
        ask_loader(toolkit, newest_major);
}

static void take_named(const char *name, char path[PATH_MAX])
{
    if (variable(name) && !realpath(variable(name), path))
        path[0] = '\0';
}

void toolkit_find(Toolkit *toolkit, const Fields *directories, unsigned newest_major)
{
    Fields roots = {0};

    toolkit->nvrtc[0] = toolkit->nvcc[0] = '\0';
    list_roots(&roots, directories);
    if (newest_major >= OLDEST_MAJOR && newest_major < NEWEST_MAJOR)
        search(toolkit, &roots, newest_major);
    search(toolkit, &roots, NEWEST_MAJOR);
    take_named("GPUQ_NVRTC", toolkit->nvrtc);
    take_named("GPUQ_NVCC", toolkit->nvcc);
    fields_clear(&roots);
}

/* ---- When one is missing -------------------------------------------------------------------- */

bool toolkit_nvrtc_is_named(void)
{
    return variable("GPUQ_NVRTC") != NULL;
}

static gpuq_status explain(const char *compiler, const char *name)
{
    if (variable(name))
        return error_set(GPUQ_SYSTEM_ERROR, "%s was not found at $%s: %s", compiler, name,
                         variable(name));
    return error_set(GPUQ_SYSTEM_ERROR,
                     "%s was not found: install a CUDA toolkit, or `pip install '.[cuda]'` in "
                     "gpuqd's repository, or set $%s to its path",
                     compiler, name);
}

gpuq_status toolkit_explain_no_nvrtc(void)
{
    return explain("NVRTC", "GPUQ_NVRTC");
}

gpuq_status toolkit_explain_no_nvcc(void)
{
    return explain("nvcc", "GPUQ_NVCC");
}
