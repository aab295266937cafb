#include "tests/support/fixture.h"

static void test_saxpy(Fixture *f)
{
    assert_saxpy_works(f->peer->client, f->peer->kernels, 1000);
}

static void test_occupy(Fixture *f)
{
    release_gpu(occupy_gpu(f->daemon, f->peer, "0"));
}

int main(int argc, char **argv)
{
    fixture_init(&argc, &argv);
    fixture_add("/jobs/saxpy", NULL, test_saxpy);
    fixture_add("/jobs/saxpy-in-thread", DAEMON(.flags = "--isolation thread"), test_saxpy);
    fixture_add("/jobs/cancel", NULL, test_occupy);
    return fixture_run();
}
