"""DLPack arrays as arguments, and residents as DLPack arrays."""

import concurrent.futures
import gc
import json
import os
import signal
import socket

import gpuq
import numpy as np
import pytest
from cuda_arrays import DeviceArray
from gpuq import In, InOut, Job, Out
from support import (
    CRASH,
    FILL,
    NAP,
    ON_GPU,
    PATIENCE_S,
    SAXPY,
    Daemon,
    jobs,
    start_script,
    wait_until,
)

X = np.arange(64, dtype=np.float32)
MIB = 1 << 20
several_gpus = pytest.mark.skipif(ON_GPU, reason="needs simulated GPUs")


class HostTensor:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def saxpy(x, y):
    return SAXPY.launch(np.int32(64), np.float32(2), x, y, grid=1, block=64)


def crash():
    return CRASH.launch(grid=1, block=1)


def host_bytes_moved(gpu):
    metrics = gpu.request("metrics")
    return metrics["input_bytes"] + metrics["output_bytes"]


def charged(gpu):
    return sum(device["resident_bytes"] for device in gpu.request("status")["devices"])


@pytest.fixture
def gpu(gpu):
    wait_until(lambda: charged(gpu) == 0)
    return gpu


# ---- On the host


def test_a_host_tensor_is_read_and_written_in_place(gpu):
    y = X.copy()
    marker = InOut(HostTensor(y))
    result = gpu.run(Job(saxpy(In(HostTensor(X)), marker)))
    assert np.array_equal(y, 3 * X) and np.shares_memory(result.outputs[0], y)


def test_a_built_in_follows_a_host_tensors_strides(gpu):
    a = X.reshape(8, 8)
    assert np.array_equal(gpu.matmul(HostTensor(a.T), HostTensor(a)), a.T @ a)


def test_a_host_tensor_that_cannot_serve_is_refused():
    with pytest.raises(gpuq.Invalid, match="not C-contiguous"):
        In(HostTensor(X[::2]))
    with pytest.raises(gpuq.Invalid, match="read-only"):
        Out(HostTensor(np.frombuffer(bytes(8), np.float32)))
    with pytest.raises(TypeError, match="unmarked array"):
        saxpy(HostTensor(X), None)


def test_the_driver_is_not_loaded_for_host_tensors(daemon):
    script = """
        class Tensor:
            __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__
        with gpuq.connect() as gpu:
            print(gpu.reduce("sum", gpu.upload(Tensor())))
        print("libcuda" in open("/proc/self/maps").read())
    """
    assert start_script(script, daemon.socket).communicate()[0].split() == ["528.0", "False"]


# ---- In CUDA memory


def test_a_cuda_array_never_visits_the_host(gpu):
    x, y, before = DeviceArray.of(X), DeviceArray.of(X), host_bytes_moved(gpu)
    job = Job(saxpy(In(x), InOut(y)))
    assert gpu.run(job).outputs == (y,)
    gpu.submit(job).result()
    assert np.array_equal(y.get(), 5 * X) and np.array_equal(x.get(), X)
    assert host_bytes_moved(gpu) == before


def test_an_output_starts_as_zeros_each_time(gpu):
    y = DeviceArray.of(X)
    for _ in range(2):
        gpu.run(Job(saxpy(In(DeviceArray.of(X)), Out(y))))
        assert np.array_equal(y.get(), 2 * X)


@pytest.mark.parametrize("options", [{}, {"check": True}])
def test_each_run_follows_the_work_on_the_arrays_stream(gpu, options):
    x, y = DeviceArray.of(X), DeviceArray.of(X)
    job = Job(saxpy(In(x), Out(y)), **options)
    gpu.run(job)
    x.set_first_late(21)
    y.set_first_late(-1)
    gpu.run(job)
    assert y.get()[0] == 42


def test_an_array_is_untouched_unless_the_job_ends_ok(gpu):
    x, y = In(DeviceArray.of(X)), DeviceArray.of(X)
    with pytest.raises(gpuq.Fault):
        gpu.run(Job(saxpy(x, InOut(y)), crash()))
    with pytest.raises(gpuq.CheckFailed):
        gpu.run(Job(saxpy(x, InOut(y, expect=X))))
    assert np.array_equal(y.get(), X)
    gpu.run(Job(saxpy(x, InOut(y, expect=DeviceArray.of(3 * X)))))
    gpu.run(Job(saxpy(x, InOut(y))))
    assert np.array_equal(y.get(), 5 * X)


def kill_its_executor(gpu):
    """Once the one job has run for a while."""
    wait_until(lambda: any(job["age_ms"] > 300 for job in jobs(gpu) if job["state"] == "running"))
    for device in gpu.request("status")["devices"]:
        for executor in device["executors"]:
            if (executor["state"], executor["kind"]) == ("active", "shared"):
                os.kill(executor["pid"], signal.SIGKILL)


@pytest.mark.parametrize("changes", [False, True])
def test_a_job_that_loses_its_executor_never_reads_a_later_input(gpu, changes):
    x, y = DeviceArray.of(X), DeviceArray.of(np.zeros(MIB, np.float32))

    def slow(seconds):
        return Job(saxpy(In(x), Out(y)), NAP.launch(np.uint64(seconds * 1e9), grid=1, block=1))

    gpu.run(slow(0))
    future = gpu.submit(slow(1))
    if changes:
        x.set(-X)
    kill_its_executor(gpu)
    if changes:
        assert "has changed" in str(future.exception(PATIENCE_S))
    else:
        assert future.result(PATIENCE_S).ok and np.array_equal(y.get()[:64], 2 * X)


def test_a_job_is_not_run_again_on_an_input_that_it_used_as_scratch(gpu):
    x, y = In(DeviceArray.of(np.resize(X, MIB))), 0 * X

    def scribbler(seconds):
        nap = NAP.launch(np.uint64(seconds * 1e9), grid=1, block=1)
        return Job(saxpy(x, Out(y)), saxpy(In(X), x), nap)

    gpu.run(scribbler(0))
    assert np.array_equal(y, 2 * X)
    future = gpu.submit(scribbler(1))
    kill_its_executor(gpu)
    assert isinstance(future.exception(PATIENCE_S), gpuq.Interrupted)


def test_a_job_behind_a_held_one_reads_its_input_when_it_is_submitted(gpu):
    x, resident = DeviceArray.of(X), gpu.resident(64, np.float32)
    gpu.run(Job(saxpy(In(x), InOut(0 * X))))
    first = gpu.submit(NAP.job(np.uint64(5e8), grid=1, block=1))
    gpu.submit(Job(saxpy(In(X), InOut(resident))), after=first)
    gpu.submit(Job(saxpy(In(x), InOut(resident))))
    x.set(-X)
    assert np.array_equal(resident.download(), 4 * X)


def test_a_write_past_the_end_is_a_fault(gpu):
    y = DeviceArray.of(np.zeros(8, np.int32))
    with pytest.raises(gpuq.Fault):
        gpu.run(FILL.job(InOut(y), np.int32(1), grid=1, block=9))
    assert not y.get().any()


def test_a_check_knows_inputs_from_outputs(gpu):
    with pytest.raises(gpuq.CheckFailed, match="changed its input"):
        gpu.check(Job(saxpy(In(X), In(DeviceArray.of(X)))))


def test_either_end_may_be_on_the_host(gpu):
    on_gpu, on_host = DeviceArray.of(0 * X), 0 * X
    gpu.run(Job(saxpy(In(X), InOut(X, to=on_gpu))))
    gpu.run(Job(saxpy(In(X), InOut(on_gpu, to=on_host))))
    assert np.array_equal(on_host, 5 * X) and np.array_equal(on_gpu.get(), 3 * X)


@several_gpus
@pytest.mark.parametrize(("device", "options"), [(1, {}), (2, {}), (0, {"device": 1})])
def test_an_array_on_another_gpu_goes_through_the_host(gpu, device, options):
    y = DeviceArray.of(X, device)
    gpu.run(Job(saxpy(In(DeviceArray.of(X)), InOut(y)), **options))
    assert np.array_equal(y.get(), 3 * X)


def test_built_ins_and_residents_take_cuda_arrays(gpu):
    a = X.reshape(8, 8)
    source, product = DeviceArray.of(a), DeviceArray.of(a)
    gpu.run(Job(gpuq.Matmul(gpuq.Transposed(source), source, out=product)))
    assert np.array_equal(product.get(), a.T @ a)

    before = host_bytes_moved(gpu)
    resident = gpu.upload(source)
    resident.upload(DeviceArray.of(-X[:2]), start=62)
    tail = resident.download(DeviceArray.of(X[:3]), start=61)
    assert list(tail.get()) == [61, 0, -1] and host_bytes_moved(gpu) == before


def test_uploading_a_cuda_array_mends_a_resident(gpu):
    resident = gpu.upload(X)
    with pytest.raises(gpuq.Fault):
        gpu.run(Job(saxpy(In(X), InOut(resident)), crash()))
    resident.upload(DeviceArray.of(-X))
    assert np.array_equal(resident.download(), -X)


def test_cuda_arrays_that_cannot_serve_are_refused(gpu):
    x = DeviceArray.of(X.reshape(8, 8))
    with pytest.raises(gpuq.Invalid, match="two outputs share memory"):
        gpu.run(Job(saxpy(Out(x), Out(x))))
    with pytest.raises(gpuq.Invalid, match="an earlier step writes"):
        Job(saxpy(In(X), Out(x)), saxpy(In(x), Out(X.copy())))
    marker, x.shape = In(x), (4, 8)
    with pytest.raises(gpuq.Invalid, match="changed its shape"):
        gpu.run(Job(saxpy(marker, Out(X.copy()))))
    x.strides = (1, 8)
    with pytest.raises(gpuq.Invalid, match="contiguous"):
        In(x)


def test_an_empty_cuda_array_is_an_argument(gpu):
    empty = DeviceArray.of(X[:0])
    assert gpu.run(SAXPY.job(np.int32(0), np.float32(2), In(empty), Out(empty), grid=1, block=1)).ok


def test_little_memory_is_kept_for_later_jobs(gpu):
    def run(count):
        gpu.run(FILL.job(Out(DeviceArray.of(np.zeros(count, "i4"))), np.int32(1), grid=1, block=1))

    for count in range(2 * MIB, 2 * MIB + 12):
        run(count)
    kept = charged(gpu)
    run(2 * MIB + 11)
    most_bytes = gpu.request("status")["devices"][0]["memory_bytes"] / 32 + 20 * MIB
    assert 0 < charged(gpu) == kept <= most_bytes


# ---- Residents, shared


@pytest.mark.parametrize("count", [64, 2 * MIB])
def test_a_resident_shares_its_memory(gpu, count):
    resident, neighbour = gpu.resident(count, np.float32, device=0), gpu.upload(X, device=0)
    gpu.submit(Job(NAP.launch(np.uint64(1e8), grid=1, block=1), saxpy(In(X), InOut(resident))))
    shared = DeviceArray.from_dlpack(resident)
    assert np.array_equal(shared.get()[:64], 2 * X) and shared.address % 256 == 0

    shared.set_first_late(40)
    gpu.run(Job(saxpy(In(X + 1), InOut(resident))))
    assert shared.get()[0] == 42 and np.array_equal(resident.download(), shared.get())
    assert np.array_equal(neighbour.download(), X)
    shared.release()


def test_a_job_waits_for_a_tensor_through_any_handle(gpu):
    shared = DeviceArray.from_dlpack(gpu.resident(64, np.float32, device=0, name="x"))
    again, y = gpu.open_resident("x"), 0 * X
    gpu.remove_resident("x")
    gpu.run(Job(saxpy(In(again), InOut(y))))
    shared.set_first_late(40)
    gpu.run(Job(saxpy(In(again), InOut(y))))
    assert y[0] == 80
    shared.release()


def test_jobs_that_race_with_the_first_export_are_not_lost(gpu):
    resident = gpu.resident(64, np.float32)
    add = Job(saxpy(In(X), InOut(resident)))
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        adding = pool.submit(lambda: [gpu.submit(add) for _ in range(200)])
        exports = [pool.submit(DeviceArray.from_dlpack, resident) for _ in range(2)]
    assert all(future.result().ok for future in adding.result())
    for export in exports:
        assert np.array_equal(export.result().get(), 400 * X)
        export.result().release()


def test_failing_to_share_a_damaged_resident_changes_nothing(gpu):
    DeviceArray.of(X)
    intact, torn = gpu.upload(X), gpu.upload(X)
    with pytest.raises(gpuq.Invalid):
        gpu.run(NAP.job(InOut(intact), grid=1, block=1 << 20))
    with pytest.raises(gpuq.Fault):
        gpu.run(Job(saxpy(In(X), InOut(torn)), crash()))
    for resident in intact, torn:
        with pytest.raises(gpuq.Interrupted, match="damaged"):
            resident.__dlpack__()

    with pytest.raises(gpuq.Interrupted, match="cannot be recovered"):
        torn.recover()
    intact.recover()
    shared = DeviceArray.from_dlpack(intact)
    assert np.array_equal(shared.get(), X)
    shared.release()
    intact.free()
    gc.collect()  # the exceptions' frames hold its mapping


def test_a_shared_resident_is_charged_until_it_is_unmapped(daemon, gpu):
    with gpuq.connect(daemon.socket) as other:
        resident = other.upload(X)
        shared = DeviceArray.from_dlpack(resident)
        resident.__dlpack__(max_version=(1, 0))  # one that nobody takes
        resident.free()
    wait_until(lambda: gpu.request("status")["connections"] == 1)
    assert charged(gpu) == 2 * MIB and np.array_equal(shared.get(), X)
    shared.release()
    assert charged(gpu) == 0


def test_a_clients_death_ends_its_charge(daemon, gpu):
    script = """
        from cuda_arrays import DeviceArray, driver
        driver()
        shared = DeviceArray.from_dlpack(gpuq.connect().upload(X))
        print(flush=True)
        input()
    """
    with start_script(script, daemon.socket) as child:
        assert child.stdout.readline() and charged(gpu) == 2 * MIB
        child.kill()
    wait_until(lambda: charged(gpu) == 0)


def test_shared_memory_outlives_a_fault_and_the_daemon():
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        resident = gpu.upload(X)
        shared = DeviceArray.from_dlpack(resident)
        with pytest.raises(gpuq.Fault):
            gpu.run(Job(saxpy(In(resident), InOut(resident)), crash()))
        with pytest.raises(gpuq.Interrupted, match="wrote to it"):
            resident.__dlpack__()
        resident.upload(-X)
    assert daemon.process.returncode == 0 and np.array_equal(shared.get(), -X)
    shared.release()


def test_what_dlpack_cannot_say_is_refused(gpu):
    DeviceArray.of(X)
    with pytest.raises(BufferError, match="no type"):
        gpu.resident(1, "i4,f4").__dlpack__()
    with pytest.raises(BufferError, match="only shared"):
        gpu.upload(X).__dlpack__(dl_device=(1, 0))


def test_a_client_exports_only_its_own_residents(daemon, gpu):
    theirs = gpu.request("resident", size=64)["resident"]
    with socket.socket(socket.AF_UNIX) as raw, raw.makefile() as answers:
        raw.connect(daemon.socket)
        raw.sendall(json.dumps({"op": "export", "resident": theirs}).encode() + b"\n")
        assert "has no resident" in answers.readline()
    # The library closes descriptors that nobody asked it for.
    before = os.listdir("/proc/self/fd")
    assert gpu.request("export", resident=theirs)["size"] == 2 * MIB
    assert len(os.listdir("/proc/self/fd")) <= len(before)
