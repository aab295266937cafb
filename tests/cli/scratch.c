#include "scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

char *build_path(const char *relative)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *path = g_build_filename(self, "..", "..", relative, NULL);

    return g_canonicalize_filename(path, NULL);
}

static int remove_entry(const char *path, const struct stat *file G_GNUC_UNUSED,
                        int type G_GNUC_UNUSED, struct FTW *walk G_GNUC_UNUSED)
{
    return remove(path);
}

void remove_tree(const char *path)
{
    g_assert_no_errno(nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS));
}

static void run_in_scratch(const void *test)
{
    g_autofree char *directory = g_dir_make_tmp("gpuq-cli-XXXXXX", NULL);

    g_assert_no_errno(chdir(directory));
    ((void (*)(void))test)();
    g_assert_no_errno(chdir("/"));
    remove_tree(directory);
}

void scratch_test_add(const char *name, void (*test)(void))
{
    g_test_add_data_func(name, (const void *)test, run_in_scratch);
}

void put_file(const char *path, const void *data, size_t size_bytes)
{
    FILE *file = fopen(path, "wbe");

    g_assert_nonnull(file);
    g_assert_cmpuint(fwrite(data, 1, size_bytes, file), ==, size_bytes);
    g_assert_no_errno(fclose(file));
}

void put_text(const char *path, const char *text)
{
    put_file(path, text, strlen(text));
}

GBytes *get_file(const char *path)
{
    g_autoptr(GError) error = NULL;
    char *contents = NULL;
    size_t size_bytes = 0;

    g_file_get_contents(path, &contents, &size_bytes, &error);
    g_assert_no_error(error);
    return g_bytes_new_take(contents, size_bytes);
}

void assert_file(const char *path, const void *data, size_t size_bytes)
{
    g_autoptr(GBytes) found = get_file(path);

    g_assert_cmpmem(g_bytes_get_data(found, NULL), g_bytes_get_size(found), data, size_bytes);
}

void assert_same_files(const char *path, const char *other)
{
    g_autoptr(GBytes) expected = get_file(other);

    assert_file(path, g_bytes_get_data(expected, NULL), g_bytes_get_size(expected));
}

bool exists(const char *path)
{
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

unsigned count_files(const char *directory)
{
    g_autoptr(GDir) entries = g_dir_open(directory, 0, NULL);
    unsigned count = 0;

    g_assert_nonnull(entries);
    while (g_dir_read_name(entries))
        count++;
    return count;
}
