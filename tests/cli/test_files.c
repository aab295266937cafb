/* Reading and writing .npy and raw files. The samples in npy/ were written by NumPy. */
#include "client/cli/input.h"
#include "client/cli/output.h"
#include "scratch.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static char *sample(const char *name)
{
    g_autofree char *relative = g_strdup_printf("share/cli/npy/%s.npy", name);

    return build_path(relative);
}

static Input *open_ok(const char *path)
{
    g_autoptr(GError) error = NULL;
    Input *input = input_open(path, &error);

    g_assert_no_error(error);
    return input;
}

static void assert_refused(const char *path, const char *reason)
{
    g_autoptr(GError) error = NULL;

    g_assert_null(input_open(path, &error));
    assert_contains(error->message, path);
    assert_contains(error->message, reason);
}

static void copy_array(const char *from, const char *to)
{
    g_autoptr(Input) input = open_ok(from);
    g_autoptr(Outputs) outputs = outputs_new();
    g_autofree void *data = g_malloc(input->size_bytes);

    g_assert_true(input_read(input, data, NULL));
    output_set(outputs_add(outputs, to, NULL), &input->array, data);
    g_assert_true(outputs_write(outputs, NULL));
}

static void put_npy(const char *path, const char *dictionary, size_t data_bytes)
{
    g_autoptr(GString) file = g_string_new_len("\x93NUMPY\2\0", 8);
    uint32_t length = GUINT32_TO_LE(strlen(dictionary));

    g_string_append_len(file, (const char *)&length, sizeof length);
    g_string_append(file, dictionary);
    g_string_append_printf(file, "%*s", (int)data_bytes, "");
    put_file(path, file->str, file->len);
}

static void test_copies_are_what_numpy_writes(void)
{
    static const char *const PAIRS[][2] = {
        {"big_f2", "little_f2"},    {"big_f4", "little_f4"},   {"big_f8", "little_f8"},
        {"big_i2", "little_i2"},    {"big_u8", "little_u8"},   {"big_c8", "little_c8"},
        {"little_f8", "little_f8"}, {"version2", "little_f4"}, {"version3", "little_f4"},
        {"bool", "bool"},           {"bf16", "bf16"},          {"scalar", "scalar"},
        {"empty", "empty"},         {"fortran", "fortran"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(PAIRS); i++) {
        g_autofree char *from = sample(PAIRS[i][0]), *expected = sample(PAIRS[i][1]);

        copy_array(from, "copy.npy");
        assert_same_files("copy.npy", expected);
    }
}

static void test_values_shape_and_order_are_read(void)
{
    g_autofree char *big = sample("big_f4"), *fortran = sample("fortran");
    g_autoptr(Input) input = open_ok(fortran);
    const float rows[] = {0, 1, 2, 3, 4, 5}, columns[] = {0, 3, 1, 4, 2, 5};

    g_assert_cmpstr(input->array.type->name, ==, "f32");
    g_assert_true(input->array.fortran_order);
    g_assert_true(input->array.rank == 2 && input->array.shape[0] == 2 &&
                  input->array.shape[1] == 3);
    g_assert_no_errno(symlink(big, "UPPER.NPY"));
    copy_array("UPPER.NPY", "rows.bin");
    assert_file("rows.bin", rows, sizeof rows);
    copy_array(fortran, "columns.bin");
    assert_file("columns.bin", columns, sizeof columns);
}

static void test_any_spelling_of_a_header_is_read(void)
{
    g_autofree char *padded =
        g_strdup_printf("{'descr':'<f4','fortran_order':False,'shape':(6,1)}%100001s\n", "");
    const char *const headers[] = {
        padded,
        "{\"shape\": (6, 1,), \"descr\": \"=f4\", \"fortran_order\": False}",
        "{u'descr': u'<f4', 'fortran_order': False, 'shape': (6L, 1L), }\r\n",
        "{'descr': 'f4',\n\t'fortran_order': True, 'shape': ( 6 , 1 )}",
    };

    for (size_t i = 0; i < G_N_ELEMENTS(headers); i++) {
        put_npy("x.npy", headers[i], 24);

        g_autoptr(Input) input = open_ok("x.npy");
        g_assert_cmpuint(input->array.shape[0], ==, 6);
        g_assert_cmpuint(input->size_bytes, ==, 24);
        g_assert_false(input->array.fortran_order || input->array.swapped);
    }
}

static void test_arrays_of_other_things_are_refused_by_name(void)
{
    static const char *const KINDS[] = {"object", "structured", "string", "datetime"};

    for (size_t i = 0; i < G_N_ELEMENTS(KINDS); i++) {
        g_autofree char *path = sample(KINDS[i]);
        g_autofree char *reason = g_strdup_printf("%s array", KINDS[i]);

        assert_refused(path, reason);
    }
}

static void test_damage_is_named(void)
{
    static const struct {
        const char *header, *reason;
    } CASES[] = {
        {"{'descr':'<f4','fortran_order':False,'shape':(3,)}", "12 bytes of data, and 8 follow"},
        {"{'descr':'<f4','fortran_order':False,'shape':(1,)}", "more than one array"},
        {"{'descr':'<f4','fortran_order':False,'shape':(-2,)}", "a length"},
        {"{'descr':'<f4','fortran_order':False,'shape':(4611686018427387906,)}", "too large"},
        {"{'descr':'<f3','fortran_order':False,'shape':(2,)}", "'<f3', is unknown"},
        {"{'descr':'<f4','fortran_order':0,'shape':(2,)}", "True or False"},
        {"{'descr':'<f4','shape':(2,)}", "once each"},
        {"{'descr':'<f4','shape':(2,),'shape':(2,)}", "once each"},
        {"{'descr':'<f4','fortran_order':False,'shape':(2,)} x", "padding"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        put_npy("x.npy", CASES[i].header, 8);
        assert_refused("x.npy", CASES[i].reason);
    }
    put_text("x.npy", "");
    assert_refused("x.npy", "empty");
    put_text("x.npy", "PK\3\4 and an archive");
    assert_refused("x.npy", ".npz");
    put_text("x.npy", "1.0, 2.0, 3.0, 4.0");
    assert_refused("x.npy", "not a .npy file");
    put_file("x.npy", "\x93NUMPY\4\0\4\0\0\0{}  ", 16);
    assert_refused("x.npy", "version 4.0");
    assert_refused("absent.npy", "No such file");
    assert_refused(".", "Is a directory");
}

static void test_every_truncation_is_refused(void)
{
    g_autofree char *path = sample("version3");
    g_autoptr(GBytes) whole = get_file(path);

    for (size_t size = 1; size < g_bytes_get_size(whole); size++) {
        put_file("x.npy", g_bytes_get_data(whole, NULL), size);
        assert_refused("x.npy", "truncated");
    }
}

static void test_pipes_are_read_and_written(void)
{
    int in[2], out[2];
    char received[8];

    g_assert_no_errno(pipe(in));
    g_assert_no_errno(pipe(out));
    g_assert_cmpint(write(in[1], "abc", 3), ==, 3);
    close(in[1]);

    g_autofree char *from = g_strdup_printf("/dev/fd/%d", in[0]);
    g_autofree char *to = g_strdup_printf("/dev/fd/%d", out[1]);
    copy_array(from, to);

    ssize_t count = read(out[0], received, sizeof received);
    g_assert_cmpmem(received, count, "abc", 3);
    close(in[0]);
    close(out[0]);
    close(out[1]);
}

/* As a shell's redirection or a service manager gives them. */
static void test_a_descriptor_is_written_where_it_stands(void)
{
    int sockets[2];

    put_file("x.bin", "abc", 3);
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));

    const int ends[][2] = {{creat("log", 0600), open("log", O_RDONLY)}, {sockets[0], sockets[1]}};
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        g_autofree char *to = g_strdup_printf("/dev/fd/%d", ends[i][0]);
        char received[8];

        g_assert_cmpint(write(ends[i][0], "<", 1), ==, 1);
        copy_array("x.bin", to);
        g_assert_cmpint(write(ends[i][0], ">", 1), ==, 1);

        ssize_t count = read(ends[i][1], received, sizeof received);
        g_assert_cmpmem(received, count, "<abc>", 5);
        close(ends[i][0]);
        close(ends[i][1]);
    }
}

static void test_unwritable_outputs_are_found_early(void)
{
    static const char *const CASES[][2] = {
        {"absent/y.bin", "No such file"}, {".", "Is a directory"},    {"absent/", "No such file"},
        {"/proc/y.bin", "cannot write"},  {"./y.bin", "two outputs"},
    };
    g_autoptr(Outputs) outputs = outputs_new();

    g_assert_nonnull(outputs_add(outputs, "y.bin", NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autoptr(GError) error = NULL;

        g_assert_null(outputs_add(outputs, CASES[i][0], &error));
        assert_contains(error->message, CASES[i][1]);
    }
    g_assert_cmpuint(count_files("."), ==, 0);
}

static void test_links_and_modes_survive_replacement(void)
{
    struct stat file;

    put_text("new.bin", "new");
    put_text("old.bin", "old contents");
    g_assert_no_errno(chmod("old.bin", 0600));
    g_assert_no_errno(symlink("old.bin", "link.bin"));
    g_assert_no_errno(symlink("future.bin", "dangling.bin"));
    copy_array("new.bin", "link.bin");
    copy_array("new.bin", "dangling.bin");

    assert_file("old.bin", "new", 3);
    assert_file("future.bin", "new", 3);
    g_assert_true(g_file_test("link.bin", G_FILE_TEST_IS_SYMLINK));
    g_assert_no_errno(stat("old.bin", &file));
    g_assert_cmpuint(file.st_mode & 0777, ==, 0600);
}

static void test_a_failed_write_changes_no_file(void)
{
    static const char LARGE[4096];
    g_autoptr(Outputs) outputs = outputs_new();
    g_autoptr(GError) error = NULL;
    struct rlimit usual;

    put_text("first.bin", "old");
    output_set_bytes(outputs_add(outputs, "first.bin", NULL), "new", 3);
    output_set_bytes(outputs_add(outputs, "second.bin", NULL), LARGE, sizeof LARGE);

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, usual.rlim_max});
    bool written = outputs_write(outputs, &error);
    setrlimit(RLIMIT_FSIZE, &usual);

    g_assert_false(written);
    assert_contains(error->message, "cannot write second.bin");
    assert_file("first.bin", "old", 3);
    g_assert_cmpuint(count_files("."), ==, 1);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    scratch_test_add("/files/copies-are-what-numpy-writes", test_copies_are_what_numpy_writes);
    scratch_test_add("/files/values-shape-and-order-are-read",
                     test_values_shape_and_order_are_read);
    scratch_test_add("/files/any-spelling-of-a-header-is-read",
                     test_any_spelling_of_a_header_is_read);
    scratch_test_add("/files/arrays-of-other-things-are-refused-by-name",
                     test_arrays_of_other_things_are_refused_by_name);
    scratch_test_add("/files/damage-is-named", test_damage_is_named);
    scratch_test_add("/files/every-truncation-is-refused", test_every_truncation_is_refused);
    scratch_test_add("/files/pipes-are-read-and-written", test_pipes_are_read_and_written);
    scratch_test_add("/files/a-descriptor-is-written-where-it-stands",
                     test_a_descriptor_is_written_where_it_stands);
    scratch_test_add("/files/unwritable-outputs-are-found-early",
                     test_unwritable_outputs_are_found_early);
    scratch_test_add("/files/links-and-modes-survive-replacement",
                     test_links_and_modes_survive_replacement);
    scratch_test_add("/files/a-failed-write-changes-no-file", test_a_failed_write_changes_no_file);
    return g_test_run();
}
