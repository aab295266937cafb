/* Launches that need a real GPU of sm_90: clusters, cooperative grids and tensor maps. */
#include "harness.h"

#define KERNEL "gpuq run \"$DATA/modern.cubin\" --kernel "

static void test_clusters_have_their_size(void)
{
    const uint32_t expected[] = {400, 401, 402, 403, 400, 401, 402, 403};

    expect_ok(KERNEL "ranks --grid 8 --block 1 --cluster 4 out:y.bin:u32:8");
    assert_file("y.bin", expected, sizeof expected);
    cJSON_Delete(run_json(1, "invalid", KERNEL "ranks --grid 7 --block 1 --cluster 4 scratch:32"));
}

static void test_a_cooperative_grid_synchronises(void)
{
    const uint32_t expected[] = {128, 128, 128, 128};

    expect_ok(KERNEL "count --grid 4 --block 32 --cooperative scratch:4 out:y.bin:u32:4");
    assert_file("y.bin", expected, sizeof expected);
    cJSON_Delete(run_json(1, "invalid",
                          KERNEL "count --grid 1000000 --block 32 --cooperative "
                                 "scratch:4 scratch:4M"));
}

static void test_a_tensor_map_loads_its_box(void)
{
#define TILE KERNEL "tile --grid 1 --block 1 --buffer m=in:m.npy "
    float matrix[6 * 16];

    for (int i = 0; i < 6 * 16; i++)
        matrix[i] = i;
    put_floats("m.npy", "6x16", matrix);
    expect_ok(TILE "tensormap:@m:f32:6x16:2x4 i32:3 i32:8 out:y.npy:f32:2x4");
    assert_floats("y.npy", "2x4", (const float[]){56, 57, 58, 59, 72, 73, 74, 75});
    expect_ok(TILE "tensormap:@m+64:f32:3x10:2x4:strides=128:l2=128 i32:1 i32:8 out:y.npy:f32:2x4");
    assert_floats("y.npy", "2x4", (const float[]){56, 57, 0, 0, 88, 89, 0, 0});
}

static const char *lacks_sm_90(void)
{
    g_autoptr(cJSON) status = run_json(0, "ok", "gpuq status");
    const cJSON *device;

    cJSON_ArrayForEach(device, member(status, "devices"))
        if (member_number(device, "sm") == 90)
            return NULL;
    return "no GPU is of sm_90";
}

int main(int argc, char **argv)
{
    g_setenv("GPUQ_TEST_GPU", "1", true);
    g_test_init(&argc, &argv, NULL);
    scratch_test_add("/modern/clusters-have-their-size", test_clusters_have_their_size);
    scratch_test_add("/modern/a-cooperative-grid-synchronises",
                     test_a_cooperative_grid_synchronises);
    scratch_test_add("/modern/a-tensor-map-loads-its-box", test_a_tensor_map_loads_its_box);
    return harness_run(lacks_sm_90);
}
