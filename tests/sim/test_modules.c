/* Module images, the compilers, and what they say about PTX that cannot run. */
#include "tests/sim/fixture.h"

#include <dlfcn.h>
#include <string.h>

#define HEADER ".version 8.0\n.target sm_90\n.address_size 64\n"
/* The body is on line 5. */
#define KERNEL(body) HEADER ".entry k(.param .u64 p) { .reg .b32 r<2>; .reg .b64 rd;\n" body "\n}"

#define COMPILER(name, ...) ((int (*)(__VA_ARGS__))dlsym(sim.library, "nvPTXCompiler" #name))

/* Returns the image, or NULL with the log. */
static char *compile(const char *ptx, const char *option, char **log)
{
    void *compiler;
    char *image = NULL;
    size_t size;

    g_assert_cmpint(COMPILER(Create, void **, size_t, const char *)(&compiler, strlen(ptx), ptx),
                    ==, 0);
    if (COMPILER(Compile, void *, int, const char **)(compiler, 1, &option) == 0) {
        g_assert_cmpint(COMPILER(GetCompiledProgramSize, void *, size_t *)(compiler, &size), ==, 0);
        image = g_malloc(size);
        g_assert_cmpint(COMPILER(GetCompiledProgram, void *, void *)(compiler, image), ==, 0);
    } else {
        g_assert_cmpint(COMPILER(GetErrorLogSize, void *, size_t *)(compiler, &size), ==, 0);
        *log = g_malloc(size + 1);
        g_assert_cmpint(COMPILER(GetErrorLog, void *, char *)(compiler, *log), ==, 0);
    }
    g_assert_cmpint(COMPILER(Destroy, void **)(&compiler), ==, 0);
    return image;
}

static void assert_refused(const char *ptx, const char *option, const char *pattern)
{
    g_autofree char *log = NULL;
    g_autofree char *image = compile(ptx, option, &log);

    if (image || !g_pattern_match_simple(pattern, log))
        g_error("expected '%s', got '%s'", pattern, image ? "no error" : log);
}

static void test_errors_name_their_line_and_cause(void)
{
    static const char *const cases[][2] = {
        {"hello", "line 1: syntax error: expected '.version', found 'hello'"},
        {"", "line 1: *but the text ends"},
        {".version 8.7\n.target sm_120\n", "line 2: .target sm_120 cannot run on this device*"},
        {".version 8.0\n.target sm_90\n.address_size 32", "line 3: only .address_size 64*"},
        {KERNEL("add.u32 r0, r1 1;"), "line 5: syntax error: expected ',', found '1'"},
        {KERNEL("add.u32 r2, r1, 1;"), "line 5: unknown symbol 'r2'"},
        {KERNEL("add.u32 r0, rd, 1;"), "line 5: arguments mismatch: 'rd' is .b64*"},
        {KERNEL("add.u8 r0, r1, 1;"), "line 5: *does not support the instruction 'add.u8'"},
        {KERNEL("tex.1d.v4.f32.s32 r0;"), "line 5: *the instruction 'tex.1d.v4.f32.s32'"},
        {KERNEL("wgmma.fence.sync.aligned;"),
         "*tensor-core instruction 'wgmma.fence.sync.aligned'"},
        {KERNEL("cp.async.bulk.commit_group;"),
         "*bulk-copy instruction 'cp.async.bulk.commit_group'"},
        {KERNEL("ld.global.v2.u32 {r0}, [rd];"), "line 5: *1 elements where 2 are needed"},
        {KERNEL("ld.shared.u64 rd, [p];"), "line 5: 'p' is not in the instruction's state space"},
        {KERNEL("bra nowhere;"), "line 5: label 'nowhere' is not defined"},
        {KERNEL("a: a: ret;"), "line 5: 'a' is defined twice"},
        {KERNEL("mov.u32 r0, 1 / 0;"), "line 5: division by zero*"},
        {KERNEL("mov.u32 r0, 0f12;"), "line 5: *'0f12' is not a number"},
        {KERNEL("/* ret;"), "line 5: *never closed"},
        {KERNEL("\x1b[2J"), "line 5: syntax error: unexpected character 0x1b"},
        {KERNEL(".shared .b8 s[49153]; mov.u32 r0, s;"), "line 4: *too much shared data (49153*"},
        {KERNEL(".local .b8 l[600000];"), "line 5: *local memory past 524288 bytes"},
        {HEADER ".entry k(.param .b8 p[32765]) {}", "line 4: *parameters past 32764 bytes"},
        {HEADER ".const .b8 c[65537];", "*too much constant data*"},
        {HEADER ".global .b8 g[1] = {1, 2};", "line 4: 'g' has too many initial values"},
        {HEADER ".extern .func f();\n.entry k() { call f; }", "line 5: unresolved extern*'f'"},
        {HEADER ".func f() {}\n.entry k() { call f, (1); }", "line 5: *does not match*'f'"},
    };
    g_autofree char *braces = g_strnfill(100000, '{');
    g_autofree char *nested = g_strconcat(HEADER ".entry k()", braces, NULL);

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_refused(cases[i][0], "--gpu-name=sm_90", cases[i][1]);
    assert_refused(nested, "--gpu-name=sm_90", "*nested more than 64 deep");
    assert_refused(KERNEL(""), "--gpu-name=sm_80", "*sm_90 cannot be compiled for sm_80");
}

/* Runs the module's `count` kernel twice, and checks its global variable. */
static void assert_runs(const char *image)
{
    CUmodule module = gpu_load_text(&sim, image);
    CUdeviceptr address;
    size_t size;
    int counter;

    for (int i = 0; i < 2; i++)
        assert_ok(launch(gpu_function(&sim, module, "count"), 1, 1, NULL, NULL));
    assert_ok(sim.cu.ModuleGetGlobal(&address, &size, module, "counter"));
    g_assert_cmpuint(size, ==, sizeof counter);
    gpu_download(&sim, &counter, address, sizeof counter);
    g_assert_cmpint(counter, ==, 42);
}

static void test_the_compiler_needs_no_initialisation(void)
{
    g_autofree char *plain = read_module("basic.ptx");
    g_autoptr(GString) ptx = g_string_new(plain);
    g_autofree char *log = NULL;

    g_string_replace(ptx, "\n", "\r\n", 0);

    g_autofree char *image = compile(ptx->str, "--gpu-name=sm_90", &log);

    g_assert_cmpstr(log, ==, NULL);
    gpu_start(&sim);
    assert_runs(image);
}

static size_t fatbin_size(const char *image)
{
    uint64_t content_bytes;

    memcpy(&content_bytes, image + 8, sizeof content_bytes);
    return 16 + content_bytes;
}

static void test_fatbins_load_and_link_however_compressed(void)
{
    static const char *const files[] = {"default.fatbin", "speed.fatbin", "none.fatbin"};
    char log[256];
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};

    gpu_start(&sim);
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *image = read_module(files[i]);
        void *values[] = {log, (void *)sizeof log}, *linked;
        size_t size = fatbin_size(image);
        CUlinkState link;

        assert_runs(image);
        assert_ok(sim.cu.LinkCreate(2, options, values, &link));
        assert_cu(
            sim.cu.LinkAddData(link, CU_JIT_INPUT_FATBINARY, image, size - 1, "", 0, NULL, NULL),
            CUDA_ERROR_INVALID_IMAGE);
        g_assert_cmpstr(log, ==, "the fatbin is truncated");
        assert_ok(sim.cu.LinkAddData(link, CU_JIT_INPUT_FATBINARY, image, size, "", 0, NULL, NULL));
        assert_ok(sim.cu.LinkComplete(link, &linked, &size));
        assert_runs(linked);
        assert_ok(sim.cu.LinkDestroy(link));
    }
}

static void test_a_cubin_is_refused_by_name(void)
{
    g_autofree char *image = read_module("basic.cubin");
    char log[256];
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    CUmodule module;

    gpu_start(&sim);
    assert_cu(
        sim.cu.ModuleLoadDataEx(&module, image, 2, options, (void *[]){log, (void *)sizeof log}),
        CUDA_ERROR_NO_BINARY_FOR_GPU);
    g_assert_nonnull(strstr(log, "cannot run a cubin"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/modules/errors", test_errors_name_their_line_and_cause);
    add_test("/modules/compiler", test_the_compiler_needs_no_initialisation);
    add_test("/modules/fatbins", test_fatbins_load_and_link_however_compressed);
    add_test("/modules/cubin", test_a_cubin_is_refused_by_name);
    return g_test_run();
}
