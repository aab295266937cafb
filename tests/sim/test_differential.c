/* Runs the same kernels on the simulator and on a real GPU, and compares their outputs bit for bit.
 * It also compares the simulator with recorded.txt, which holds digests of a real GPU's outputs,
 * so that most of the check remains where there is no GPU. For an approximate instruction it holds
 * the digest of a simulated output that was close enough. `--record FILE` writes that file. */
#include "tests/sim/cases.h"
#include "tests/sim/gpu.h"
#include "tests/sim/kernels/shape.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    BUFFER_BYTES = KERNEL_WORDS * 4,
    SHOWN_DIFFERENCES = 4,
};

G_STATIC_ASSERT(CASE_THREADS *CASE_INPUTS * sizeof(uint64_t) <= BUFFER_BYTES);

typedef union {
    uint64_t words[BUFFER_BYTES / 8];
    uint64_t case_inputs[CASE_THREADS][CASE_INPUTS];
    float singles[BUFFER_BYTES / 4];
    double doubles[BUFFER_BYTES / 8];
} Buffer;

typedef struct {
    Gpu gpu;
    CUmodule module;
    CUdeviceptr in, out;
    Buffer output;
} Side;

/* One launch. Its outputs are numbers of `number_bytes` each if they are approximate. */
typedef struct {
    const char *label, *kernel;
    Shape shape;
    Tolerance tolerance;
    unsigned number_bytes;
    bool is_case;
} Trial;

static Side simulated, real;
static bool has_gpu;
static Buffer input;
static GHashTable *recorded; /* Label to digest. */
static GHashTable *recording;

static void side_start(Side *side)
{
    gpu_start(&side->gpu);
    assert_ok(side->gpu.cu.MemAlloc(&side->in, BUFFER_BYTES));
    assert_ok(side->gpu.cu.MemAlloc(&side->out, BUFFER_BYTES));
}

static void side_run(Side *side, const Trial *trial)
{
    const Driver *driver = &side->gpu.cu;
    const Shape *shape = &trial->shape;
    CUfunction function = gpu_function(&side->gpu, side->module, trial->kernel);
    CUlaunchAttribute cooperative = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUlaunchConfig config = {
        shape->grid[0],      shape->grid[1],
        shape->grid[2],      shape->block[0],
        shape->block[1],     shape->block[2],
        shape->shared_bytes, NULL,
        &cooperative,        shape->flags & SHAPE_COOPERATIVE,
    };

    assert_ok(driver->FuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       shape->shared_bytes));
    assert_ok(driver->MemcpyHtoDAsync(side->in, &input, BUFFER_BYTES, NULL));
    assert_ok(driver->MemsetD8Async(side->out, 0, BUFFER_BYTES, NULL));
    assert_ok(driver->LaunchKernelEx(&config, function, (void *[]){&side->in, &side->out}, NULL));

    CUresult result = driver->CtxSynchronize();

    if (result != CUDA_SUCCESS)
        g_error("%s gave error %d on the %s GPU", trial->label, result,
                side == &real ? "real" : "simulated");
    gpu_download(&side->gpu, &side->output, side->out, BUFFER_BYTES);
}

static bool is_close(double a, double b, Tolerance tolerance)
{
    return a == b || (isnan(a) && isnan(b)) ||
           (isfinite(a - b) && fabs(a - b) <= tolerance.relative * fabs(b) + tolerance.absolute);
}

static bool word_agrees(const Trial *trial, size_t i)
{
    const Buffer *a = &simulated.output, *b = &real.output;

    if (trial->number_bytes == sizeof(double))
        return is_close(a->doubles[i], b->doubles[i], trial->tolerance);
    if (trial->number_bytes == sizeof(float))
        return is_close(a->singles[2 * i], b->singles[2 * i], trial->tolerance) &&
               is_close(a->singles[2 * i + 1], b->singles[2 * i + 1], trial->tolerance);
    return a->words[i] == b->words[i];
}

static void show_difference(const Trial *trial, size_t i)
{
    const uint64_t *inputs = input.case_inputs[i / CASE_RESULTS % CASE_THREADS];

    if (trial->is_case)
        g_print("#   %" PRIx64 ", %" PRIx64 ", %" PRIx64 ", %" PRIx64 " to %c:", inputs[0],
                inputs[1], inputs[2], inputs[3], "dqm"[i % CASE_RESULTS]);
    else
        g_print("#   at byte %zu:", 8 * i);
    g_print(" simulated %" PRIx64 ", real %" PRIx64 "\n", simulated.output.words[i],
            real.output.words[i]);
}

static void compare_with_gpu(const Trial *trial)
{
    g_autoptr(GArray) differences = g_array_new(false, false, sizeof(size_t));

    for (size_t i = 0; i < G_N_ELEMENTS(input.words); i++)
        if (!word_agrees(trial, i))
            g_array_append_val(differences, i);
    if (differences->len == 0)
        return;
    g_print("# %s differs in %u places\n", trial->label, differences->len);
    for (unsigned i = 0, shown = MIN(differences->len, SHOWN_DIFFERENCES); i < shown; i++)
        show_difference(trial, g_array_index(differences, size_t, i * differences->len / shown));
    g_test_fail();
}

static char *digest_of(const Buffer *buffer)
{
    uint64_t state = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(buffer->words); i++)
        state = random_next(&state) ^ buffer->words[i];
    return g_strdup_printf("%08" PRIx32, (uint32_t)random_next(&state));
}

static void compare_with_record(const Trial *trial)
{
    g_autofree char *digest = digest_of(&simulated.output);
    const char *expected = g_hash_table_lookup(recorded, trial->label);

    if (recording) {
        g_hash_table_insert(recording, g_strdup(trial->label),
                            digest_of(trial->number_bytes ? &simulated.output : &real.output));
    } else if (g_strcmp0(digest, expected) != 0) {
        g_print("# %s %s\n", trial->label, expected ? "differs from the record" : "has no record");
        g_test_fail();
    }
}

static void run_trial(const Trial *trial)
{
    side_run(&simulated, trial);
    if (has_gpu) {
        side_run(&real, trial);
        compare_with_gpu(trial);
    }
    /* What an approximate library function returns depends on the compiler's version. */
    if (trial->number_bytes == 0 || trial->is_case)
        compare_with_record(trial);
}

static void load_on_both(const char *ptx)
{
    simulated.module = gpu_load_text(&simulated.gpu, ptx);
    if (has_gpu)
        real.module = gpu_load_text(&real.gpu, ptx);
}

static void test_instructions(void)
{
    g_autofree char *source = read_module("instructions.txt");
    g_autoptr(GPtrArray) cases = cases_parse(source);
    g_autofree char *ptx = cases_to_ptx(cases);

    load_on_both(ptx);
    for (unsigned i = 0; i < cases->len; i++) {
        const Case *self = cases->pdata[i];
        g_autofree char *kernel = g_strdup_printf("case_%u", i);
        Trial trial = {
            .label = self->label,
            .kernel = kernel,
            .shape = {.grid = {CASE_BLOCKS, 1, 1}, .block = {CASE_BLOCK_THREADS, 1, 1}},
            .tolerance = self->tolerance,
            .is_case = true,
        };

        if (self->tolerance.relative > 0 || self->tolerance.absolute > 0)
            trial.number_bytes = strcmp(self->types[CASE_INPUTS], "f64") == 0 ? 8 : 4;
        case_fill_inputs(self, input.case_inputs);
        run_trial(&trial);
    }
    g_test_message("%u cases", cases->len);
}

static void run_kernel(CUfunction function)
{
    const Gpu *gpu = &simulated.gpu;
    Trial trial = {0};
    CUdeviceptr address;

    assert_ok(gpu->cu.FuncGetName(&trial.kernel, function));

    g_autofree char *variable = g_strconcat(trial.kernel, "_shape", NULL);

    assert_ok(gpu->cu.ModuleGetGlobal(&address, NULL, simulated.module, variable));
    gpu_download(gpu, &trial.shape, address, sizeof trial.shape);
    trial.label = trial.kernel;
    if (trial.shape.flags & SHAPE_APPROXIMATE_F32) {
        trial.number_bytes = sizeof(float);
        trial.tolerance = (Tolerance){1e-6, 1e-7};
    } else if (trial.shape.flags & SHAPE_APPROXIMATE_F64) {
        trial.number_bytes = sizeof(double);
        trial.tolerance = (Tolerance){1e-15, 1e-16};
    }
    run_trial(&trial);
}

static void test_kernels(const void *file)
{
    g_autofree char *ptx = read_module(file);
    uint64_t state = 0;
    unsigned count;

    for (size_t i = 0; i < G_N_ELEMENTS(input.words); i++)
        input.words[i] = random_next(&state);
    load_on_both(ptx);
    assert_ok(simulated.gpu.cu.ModuleGetFunctionCount(&count, simulated.module));
    g_assert_cmpuint(count, >, 0);

    g_autofree CUfunction *functions = g_new(CUfunction, count);

    assert_ok(simulated.gpu.cu.ModuleEnumerateFunctions(functions, count, simulated.module));
    for (unsigned i = 0; i < count; i++)
        run_kernel(functions[i]);
    g_test_message("%u kernels", count);
}

static void test_a_real_gpu_took_part(void)
{
    if (!has_gpu)
        g_test_skip("there is no GPU of compute capability 9.0");
}

static void read_record(void)
{
    g_autofree char *text = read_module("recorded.txt");
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    recorded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (char **line = lines; *line; line++) {
        const char *space = strchr(*line, ' ');

        if (space && **line != '#')
            g_hash_table_insert(recorded, g_strdup(space + 1), g_strndup(*line, space - *line));
    }
}

static void write_record(const char *path)
{
    g_autoptr(GList) labels = g_list_sort(g_hash_table_get_keys(recording), (GCompareFunc)strcmp);
    g_autoptr(GString) text = g_string_new(NULL);
    char name[256];

    assert_ok(real.gpu.cu.DeviceGetName(name, sizeof name, 0));
    g_string_printf(text, "# Digests of outputs on an %s, from test_sim_differential --record.\n",
                    name);
    for (const GList *label = labels; label; label = label->next)
        g_string_append_printf(text, "%s %s\n", (char *)g_hash_table_lookup(recording, label->data),
                               (char *)label->data);
    g_assert_true(g_file_set_contents(path, text->str, text->len, NULL));
}

int main(int argc, char **argv)
{
    static const char *const modules[] = {"scalar.ptx",         "scalar_debug.ptx", "parallel.ptx",
                                          "parallel_debug.ptx", "cub.ptx",          "cub_debug.ptx",
                                          "by_hand.ptx"};

    g_test_init(&argc, &argv, NULL);
    g_test_set_nonfatal_assertions();
    if ((has_gpu = gpu_find_real(&real.gpu)))
        side_start(&real);
    g_setenv("GPUQ_SIM_DEVICES", "268435456", true);
    g_unsetenv("CUDA_VISIBLE_DEVICES");
    gpu_load(&simulated.gpu, NULL);
    side_start(&simulated);
    read_record();
    if (argc == 3 && strcmp(argv[1], "--record") == 0) {
        if (!has_gpu)
            g_error("--record needs a GPU");
        recording = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    }

    g_test_add_func("/differential/instructions", test_instructions);
    for (size_t i = 0; i < G_N_ELEMENTS(modules); i++) {
        g_autofree char *path = g_strconcat("/differential/", modules[i], NULL);

        g_test_add_data_func(path, modules[i], test_kernels);
    }
    g_test_add_func("/differential/real-gpu", test_a_real_gpu_took_part);

    int status = g_test_run();

    if (recording && status == 0)
        write_record(argv[2]);
    return status;
}
