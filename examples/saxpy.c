/* Runs one kernel. Usage: example_saxpy [saxpy.ptx] */
#include <gpuq.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    float x[4] = {1, 2, 3, 4}, y[4] = {10, 20, 30, 40};
    gpuq_client *client;
    gpuq_module *module;

    if (gpuq_connect(NULL, &client) != GPUQ_OK ||
        gpuq_module_open(client, argc > 1 ? argv[1] : "saxpy.ptx", &module) != GPUQ_OK) {
        fprintf(stderr, "%s\n", gpuq_last_error());
        return 1;
    }

    gpuq_job *job = gpuq_job_new(client);
    gpuq_launch *launch = gpuq_job_launch(job, module, "saxpy");
    gpuq_launch_block(launch, 4, 1, 1);
    gpuq_arg_i32(launch, 0, 4);
    gpuq_arg_f32(launch, 1, 2);
    gpuq_arg_buffer(launch, 2, gpuq_buffer_in(job, x, sizeof x), 0);
    gpuq_arg_buffer(launch, 3, gpuq_buffer_inout(job, y, y, sizeof y), 0);
    if (gpuq_run(job) == GPUQ_OK)
        printf("y = %g %g %g %g\n", y[0], y[1], y[2], y[3]);
    else
        fprintf(stderr, "%s\n", gpuq_last_error());

    gpuq_job_free(job);
    gpuq_module_free(module);
    gpuq_close(client);
    return y[0] == 12 && y[1] == 24 && y[2] == 36 && y[3] == 48 ? 0 : 1;
}
