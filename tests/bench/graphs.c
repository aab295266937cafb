#include "tests/bench/graphs.h"

#define MODULE_PATH "share/bench/graphs.fatbin"

gpuq_client *graphs_open_client(gpuq_module **module)
{
    g_autofree char *path = bench_path(MODULE_PATH);
    gpuq_client *client = open_client(NULL, module);

    require(gpuq_module_open(client, path, module));
    return client;
}

CUmodule graphs_open_context(void)
{
    g_autofree char *path = bench_path(MODULE_PATH), *image = NULL;
    CUmodule module;

    open_context();
    if (!g_file_get_contents(path, &image, NULL, NULL))
        die("cannot read %s", path);
    CU(ModuleLoadDataEx(&module, image, 0, NULL, NULL));
    return module;
}

void graphs_submit(gpuq_job *job)
{
    require(gpuq_submit(job, NULL, NULL));
    gpuq_job_free(job);
}
