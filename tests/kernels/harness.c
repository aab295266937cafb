#include "tests/kernels/harness.h"

#include <dlfcn.h>
#include <stdio.h>

#include "tests/support/daemon.h"

enum {
    EXIT_SKIPPED = 77
};

gpuq_client *client;

bool harness_is_fast(void)
{
    return on_real_gpu();
}

int harness_run(void)
{
    if (on_real_gpu() && !dlopen("libcuda.so.1", RTLD_LAZY)) {
        printf("1..0 # SKIP no NVIDIA driver\n");
        return EXIT_SKIPPED;
    }

    g_autoptr(Daemon) daemon = daemon_new();
    daemon_start(daemon, &(DaemonSpec){.gpus = 2, .flags = g_getenv("GPUQ_TEST_FLAGS")});
    assert_ok(gpuq_connect(daemon->socket, &client));

    int result = g_test_run();
    assert_ok(gpuq_close(client));
    daemon_assert_idle(daemon);
    return result;
}
