#include "client/lib/compile/key.h"

#include "client/lib/compile/cache.h"
#include "client/lib/compile/helpers.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Raise it when attempt.c makes something else of the same replies, which no hash here would show.
 */
#define PRODUCT_REVISION 1

static const char *const VARIABLES[] = {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN",
                                        "CPATH", "CPLUS_INCLUDE_PATH"};

void key_add_compiler(Fields *key, const char *path)
{
    uint64_t helper = cache_hash(compile_helper, compile_helper_size);

    fields_add_text(key, TAG_OTHER, GPUQ_VERSION);
    fields_add_number(key, TAG_OTHER, PRODUCT_REVISION);
    fields_add(key, TAG_OTHER, &helper, sizeof helper);
    fields_add_text(key, TAG_COMPILER, path);
    fields_add_text(key, TAG_STAMP, path_stamp(path).text);
    for (size_t i = 0; i < sizeof VARIABLES / sizeof *VARIABLES; i++)
        fields_add_text(key, TAG_OTHER, getenv(VARIABLES[i]) ?: "");
}

void key_add_source(Fields *key, const Fields *description, const Includes *includes)
{
    char directory[PATH_MAX];

    fields_add_all(key, description);
    /* Relative paths start there, and line information holds the whole path. */
    if (fields_text(description, TAG_PATH)[0] != '/' || includes->computed ||
        fields_get(description, TAG_OPTION).size_bytes > 0)
        fields_add_text(key, TAG_OTHER, getcwd(directory, sizeof directory) ?: "");
    for (size_t i = 1; i < includes->file_count; i++) {
        const IncludedFile *file = &includes->files[i];

        fields_add_text(key, TAG_PATH, file->path);
        fields_add(key, TAG_TEXT, file->contents.data, file->contents.size_bytes);
    }
    for (size_t i = 0; i < includes->include_count; i++) {
        const Include *include = &includes->includes[i];

        fields_add_text(key, TAG_NAME, include->name);
        for (size_t j = 0; j < include->file_count; j++)
            fields_add_number(key, TAG_OTHER, (uint32_t)include->files[j]);
    }
}

bool key_covers_nvrtc(const Fields *description, const Includes *includes)
{
    FOR_FIELDS(option, description, TAG_OPTION)
        if (strstr(option.data, "pch")) /* a precompiled header */
            return false;
    return !includes->computed && !includes->unreadable && !includes->irregular;
}
