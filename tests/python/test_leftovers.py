"""No job finds what an earlier one left: in its module's variables, the heap or the stack."""

import json
import subprocess
from pathlib import Path

import gpuq
import numpy as np
import pytest
from gpuq import In, Out, SetSymbol, Source
from support import ON_GPU, Daemon, fill

ONE = {"grid": 1, "block": 1}

VARIABLES = Source("""
__device__ int counter = 7;
static __device__ char odd[13] = "abc";
__device__ int zeros[64], large[1 << 16], large_with_value[1 << 15] = {5};
__device__ int *pointer = &counter;
__global__ void use(int *y) {
    static int calls;
    y[0] = (*pointer)++;
    y[1] = odd[1]++ + odd[12]++;
    y[2] = zeros[63]++;
    y[3] = large[(1 << 16) - 1]++;
    y[4] = large_with_value[0]++;
    y[5] = calls++;
    pointer = zeros;
}""")
AS_DEFINED = [7, ord("b"), 0, 0, 5, 0]

CONSTANTS = Source("""
__constant__ int scale[2] = {3, 4};
__global__ void read(int *y, long long nap_ns) {
    for (long long slept = 0; slept < nap_ns; slept += 100000) __nanosleep(100000);
    y[0] = scale[y[0]];
    y[1] = scale[1];
}""")

HEAP = Source("""
__global__ void take(unsigned long long *got, unsigned long long size, int keep) {
    void *block = malloc(size);
    *got = (unsigned long long)block;
    if (!keep) free(block);
}""").kernel("take")

RECURSION = """
__device__ __noinline__ int down(int n) {
    volatile int frame[8];
    frame[n & 7] = n;
    return n ? down(n - 1) + frame[n & 7] : 0;
}
__global__ void sum(int *y, int n) { *y = down(n); }"""


def use(**options):
    return VARIABLES.kernel("use").launch(Out(np.zeros(6, "i4")), **ONE, **options)


def read(*steps, nap_ns=0):
    launch = CONSTANTS.kernel("read").launch(Out(np.zeros(2, "i4")), np.int64(nap_ns), **ONE)
    return gpuq.Job(*steps, launch, device=0)


def take(size, keep=False, **options):
    got = Out(np.zeros(1, "u8"))
    return HEAP.job(got, np.uint64(size), np.int32(keep), **ONE, device=0, **options)


def descend(depth, **options):
    kernel = Source(RECURSION).kernel("sum")
    return kernel.job(Out(np.zeros(1, "i4")), np.int32(depth), **ONE, device=0, **options)


def test_jobs_in_flight_together_each_start_from_the_image(gpu):
    futures = [gpu.submit(gpuq.Job(use())) for _ in range(100)]
    assert [list(future.result().outputs[0]) for future in futures] == [AS_DEFINED] * 100


def test_a_jobs_later_steps_see_what_its_earlier_ones_wrote(gpu):
    first, second = gpu.run(gpuq.Job(use(), use())).outputs
    assert list(first) == AS_DEFINED
    assert second[5] == 1


def test_each_timed_run_starts_from_the_image(gpu):
    assert list(gpu.run(gpuq.Job(use(), bench=4, check=True)).outputs[0]) == AS_DEFINED


def test_a_device_variable_is_set_for_one_job(gpu):
    setting = SetSymbol(VARIABLES, "counter", In(np.int32([40])))
    assert gpu.run(gpuq.Job(setting, use(), device=0)).outputs[0][0] == 40
    assert list(gpu.run(gpuq.Job(use(), device=0)).outputs[0]) == AS_DEFINED


def test_a_constant_is_set_for_one_job_whatever_runs_beside_it(gpu):
    def expected(index):
        return [index if index % 3 == 0 else 3, 4]

    def job(index):
        setting = [SetSymbol(CONSTANTS, "scale", In(np.int32([index])))] * (index % 3 == 0)
        return read(*setting, nap_ns=index % 4 * 500_000)

    futures = [gpu.submit(job(index)) for index in range(120)]
    assert [list(f.result().outputs[0]) for f in futures] == [expected(i) for i in range(120)]


def test_a_constant_does_not_outlast_a_checks_second_run(gpu):
    setting = SetSymbol(CONSTANTS, "scale", In(np.int32([0, 9])))
    assert list(gpu.check(read(setting)).outputs[0]) == [0, 9]
    assert list(gpu.check(read()).outputs[0]) == [3, 4]


def test_variables_that_one_ptx_statement_declares_are_all_restored(gpu):
    module = gpuq.Module(b"""
        .version 8.0
        .target sm_75
        .address_size 64
        .global .align 4 .u32 a[2] = {1, 2}, b, c = 9;
        .visible .entry k(.param .u64 .ptr .global y) {
            .reg .b32 %r<3>;
            .reg .b64 %y;
            ld.param.u64 %y, [y];
            atom.global.add.u32 %r0, [a+4], 1;
            atom.global.add.u32 %r1, [b], 1;
            atom.global.add.u32 %r2, [c], 1;
            st.global.u32 [%y], %r0;
            st.global.u32 [%y+4], %r1;
            st.global.u32 [%y+8], %r2;
            ret;
        }""")
    job = module.kernel("k").job(Out(np.zeros(3, "i4")), **ONE, device=0)
    assert [list(gpu.run(job).outputs[0]) for _ in range(4)] == [[2, 0, 9]] * 4


def test_a_leaked_heap_is_not_the_next_jobs(gpu):
    futures = [gpu.submit(take(6 << 20, keep=True)) for _ in range(6)]
    assert all(future.result().outputs[0][0] for future in futures)


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_the_heap_has_the_size_that_each_job_asks_for(isolation):
    sizes = [(8 << 20, 0), (20 << 20, 0), (20 << 20, 20 << 20), (100 << 20, 100 << 20)] * 2
    with Daemon(flags=["--isolation", isolation]) as daemon, gpuq.connect(daemon.socket) as gpu:
        got = [bool(gpu.run(take(size, heap=heap)).outputs[0][0]) for size, heap in sizes]
    assert got == [True, False, True, True] * 2


@pytest.mark.parametrize("mebibytes", [1, 29, 30, 36, 59] + [703] * ON_GPU)
def test_a_heap_has_room_for_one_block_whatever_units_the_driver_cuts_it_in(gpu, mebibytes):
    assert gpu.run(take(mebibytes << 20, heap=mebibytes << 20)).outputs[0][0]


def test_jobs_that_free_their_heap_keep_their_executor():
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        assert all(gpu.run(take(8 << 20)).outputs[0][0] for _ in range(10))
        assert gpu.request("status")["devices"][0]["restarts"] == 0


def test_a_kernel_that_leaks_is_not_timed_on_a_heap_that_has_run_out(gpu):
    assert gpu.run(take(3 << 20, bench=5)).outputs[0][0]
    with pytest.raises(gpuq.CheckFailed, match="does not free"):
        gpu.run(take(3 << 20, keep=True, bench=5))


def test_a_larger_stack_is_for_one_job(gpu):
    for _ in range(3):
        assert gpu.run(descend(200, stack=32 << 10)).outputs[0][0] == 20100
    with pytest.raises(gpuq.Fault):
        gpu.run(descend(200))


@pytest.mark.parametrize("options", [{"stack": 1 << 20}, {"heap": 1 << 40}])
def test_a_stack_or_heap_past_the_limit_is_refused(gpu, options):
    with pytest.raises(gpuq.TooLarge, match=next(iter(options))):
        gpu.run(descend(1, **options))


def test_a_heap_counts_as_the_jobs_device_memory():
    flags = ["--set", "quotas.device_memory=96M"]
    with Daemon(flags=flags) as daemon, gpuq.connect(daemon.socket) as gpu:
        with pytest.raises(gpuq.Error, match="device_memory"):
            gpu.run(take(1, heap=100 << 20))
        assert gpu.run(take(1, heap=32 << 20)).outputs[0][0]


def test_the_command_line_and_a_saved_job_carry_the_stack(daemon, tmp_path):
    def gpuq_run(*words):
        command = ["gpuq", "--socket", daemon.socket, "run", *words]
        return subprocess.run(command, cwd=tmp_path, check=False).returncode

    (tmp_path / "sum.cu").write_text(RECURSION)
    launch = ["sum.cu", "--grid", "1", "--block", "1", "out:y.npy:i32:1"]
    assert gpuq_run(*launch, "i32:200", "--stack", "2K", "--heap", "9M", "--save-failed", "saved")

    (path,) = tmp_path.glob("saved/**/job.json")
    saved = json.loads(path.read_text())
    assert (saved["stack"], saved["heap"]) == (2048, 9 << 20)
    assert gpuq_run(path)
    assert gpuq_run(path, "--stack", "32K") == 0


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_the_drivers_variables_are_dropped_but_for_harmless_ones(isolation):
    dropped = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1", "CUDA_LAUNCH_BLOCKING": "1"}
    environment = dropped | {"CUDA_CACHE_DISABLE": "1"}
    flags = ["--isolation", isolation]
    with Daemon(flags=flags, environment=environment) as daemon, gpuq.connect(daemon.socket) as gpu:
        gpu.run(fill(np.zeros(4, "i4"), 1))
        tasks = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
        children = [pid for task in tasks for pid in task.read_text().split()]
        assert children
        for pid in children:
            names = Path(f"/proc/{pid}/environ").read_text()
            assert "CUDA_CACHE_DISABLE" in names
            assert not any(name in names for name in dropped)


@pytest.mark.skipif(ON_GPU, reason="only the simulator's compiler can be killed at will")
def test_a_compiler_that_is_killed_costs_a_retry(tmp_path):
    faults = f"die,call=nvPTXCompilerCompile,nth=1,fired={tmp_path}/fired"
    with (
        Daemon(environment={"GPUQ_SIM_FAULTS": faults}) as daemon,
        gpuq.connect(daemon.socket) as gpu,
    ):
        assert list(gpu.run(fill(np.zeros(2, "i4"), 3)).outputs[0]) == [3, 3]
    assert (tmp_path / "fired").exists()
