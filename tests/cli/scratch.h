/* Files for the command line's tests. Every helper aborts the test if it fails. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* A path in the build tree that holds this program, such as "share/cli/saxpy.ptx". */
char *build_path(const char *relative);

/* Adds a test that runs in a new, empty current directory. */
void scratch_test_add(const char *name, void (*test)(void));
void remove_tree(const char *path);

void put_file(const char *path, const void *data, size_t size_bytes);
void put_text(const char *path, const char *text);
GBytes *get_file(const char *path);
void assert_file(const char *path, const void *data, size_t size_bytes);
void assert_same_files(const char *path, const char *other);
bool exists(const char *path);
unsigned count_files(const char *directory);

#define assert_contains(text, part)                                   \
    do {                                                              \
        if (!strstr(text, part))                                      \
            g_error("%s: '%s' is not in '%s'", G_STRLOC, part, text); \
    } while (0)
