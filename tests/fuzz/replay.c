/* Stands in for libFuzzer: gives a target each file of a directory, whole and cut short. */
#include <glib.h>
#include <stdint.h>
#include <stdio.h>

int LLVMFuzzerInitialize(int *argc, char ***argv) __attribute__((weak));
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void replay(const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *contents = NULL;
    size_t size = 0;

    g_file_get_contents(path, &contents, &size, &error);
    g_assert_no_error(error);
    for (; size > 0; size = size * 3 / 4) {
        g_autofree uint8_t *exact = g_memdup2(contents, size); /* so that ASan sees its end */

        LLVMFuzzerTestOneInput(exact, size);
    }
}

int main(int argc, char **argv)
{
    g_autoptr(GDir) directory = argc == 2 ? g_dir_open(argv[1], 0, NULL) : NULL;
    unsigned count = 0;

    if (!directory) {
        fprintf(stderr, "Usage: %s DIRECTORY\n", argv[0]);
        return 2;
    }
    if (LLVMFuzzerInitialize)
        LLVMFuzzerInitialize(&argc, &argv);
    for (const char *name; (name = g_dir_read_name(directory)); count++) {
        g_autofree char *path = g_build_filename(argv[1], name, NULL);

        replay(path);
    }
    printf("replayed %u seeds\n", count);
    return count == 0;
}
