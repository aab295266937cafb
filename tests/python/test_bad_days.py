"""The daemon runs short of something, or something is taken from under it."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import gpuq
import numpy as np
import pytest
from support import (
    FILL,
    HERE,
    ON_GPU,
    PATIENCE_S,
    Daemon,
    nap,
    small,
    wait_until,
    wait_until_running,
)


def fill_first(array, value):
    return FILL.job(gpuq.Out(array), np.int32(value), grid=1, block=1)


def test_with_no_descriptor_left_one_allocation_is_refused():
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        gpu.run(nap(0.001))
        running = gpu.submit(nap(0.5))
        wait_until_running(gpu)
        pid, limit = daemon.process.pid, resource.RLIMIT_NOFILE
        usual = resource.prlimit(pid, limit)
        resource.prlimit(pid, limit, (3, usual[1]))
        with pytest.raises(gpuq.Busy, match="descriptors"):
            gpu.empty(64 << 20, "u1")
        resource.prlimit(pid, limit, usual)
        assert running.result(PATIENCE_S).ok
        assert gpu.empty(64 << 20, "u1").size


def test_with_no_descriptor_left_a_new_connection_is_told_so():
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        gpu.run(small())
        pid, limit = daemon.process.pid, resource.RLIMIT_NOFILE
        usual = resource.prlimit(pid, limit)
        most = max(map(int, os.listdir(f"/proc/{pid}/fd"))) + 1
        resource.prlimit(pid, limit, (most, usual[1]))
        with contextlib.ExitStack() as stack:
            # Each that is accepted keeps one of the daemon's descriptors.
            for _ in range(most):
                stack.enter_context(socket.socket(socket.AF_UNIX)).connect(daemon.socket)
            with pytest.raises(gpuq.Busy, match="descriptors"):
                gpuq.connect(daemon.socket)
            resource.prlimit(pid, limit, usual)

        def is_served():
            with contextlib.suppress(gpuq.Busy), gpuq.connect(daemon.socket) as other:
                return other.run(small()).ok

        # It may still be turning away those that were waiting.
        wait_until(is_served)


@pytest.mark.skipif(ON_GPU, reason="only a simulated GPU can be made to fail")
def test_the_queue_limit_holds_when_the_pinned_gpu_fails(tmp_path):
    environment = {"GPUQ_SIM_FAULTS": f"sick,device=1,while={tmp_path}/sick"}
    with Daemon(2, environment=environment) as daemon, gpuq.connect(daemon.socket) as gpu:
        gpu.run(small(device=1))
        (tmp_path / "sick").touch()
        with pytest.raises(gpuq.Expired):
            gpu.run(small(device=1, queue_limit=0.5))


@pytest.mark.skipif(ON_GPU, reason="only a simulated GPU can be made to fail")
def test_a_stored_job_says_that_its_gpu_is_set_aside(tmp_path):
    environment = {"GPUQ_SIM_FAULTS": f"sick,device=1,while={tmp_path}/sick"}
    with Daemon(2, environment=environment) as daemon, gpuq.connect(daemon.socket) as gpu:
        (tmp_path / "sick").touch()
        stored = gpu.detach(small(device=1))
        wait_until(lambda: "set aside" in gpu.request("list")["jobs"][0]["reason"])
        (tmp_path / "sick").unlink()
        assert stored.result(PATIENCE_S).ok


@pytest.mark.skipif(ON_GPU, reason="only a simulated GPU can be made to fail")
def test_a_gpu_that_others_have_filled_is_set_aside_until_there_is_room(tmp_path):
    (tmp_path / "full").touch()
    fault = f"fail,call=cuCtxCreate,error=2,while={tmp_path}/full"
    with (
        Daemon(environment={"GPUQ_SIM_FAULTS": fault}) as daemon,
        gpuq.connect(daemon.socket) as gpu,
    ):
        wait_until(lambda: "no room" in gpu.request("status")["devices"][0]["reason"])
        waiting = gpu.submit(small())
        (tmp_path / "full").unlink()
        assert waiting.result(PATIENCE_S).ok
        assert gpu.request("status")["devices"][0]["health"] == "ok"


@pytest.mark.skipif(ON_GPU, reason="only a simulated GPU can be made to lack them")
def test_a_gpu_without_memory_pools_runs_jobs_of_many_sizes():
    environment = {"GPUQ_SIM_FAULTS": "fail,call=cuMemPoolCreate,error=801"}
    with Daemon(environment=environment) as daemon, gpuq.connect(daemon.socket) as gpu:
        outputs = [np.zeros((1 << 17) + i // 2 * 1024, "i4") for i in range(140)]
        gpu.run(small())
        for future in [gpu.submit(fill_first(output, i)) for i, output in enumerate(outputs)]:
            assert future.result(PATIENCE_S).ok
        assert [output[0] for output in outputs] == list(range(140))
        # The second fits only once the first has been given back.
        for mebibytes in (500, 600):
            gpu.run(FILL.job(gpuq.Scratch(mebibytes << 20, "u1"), np.int32(1), grid=1, block=1))


def executors_cpu_s(gpu):
    return cpu_s(executor["pid"] for executor in gpu.request("status")["devices"][0]["executors"])


def cpu_s(pids):
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


@pytest.mark.skipif(ON_GPU, reason="a card takes too long to compile so many kernels")
def test_a_plain_name_costs_no_more_in_a_large_module():
    count, costs_s = 8000, []
    entries = "".join(f".visible .entry _Z5k{i:04}v(){{ret;}}\n" for i in range(count))
    module = gpuq.Module(f".version 7.8\n.target sm_70\n.address_size 64\n{entries}".encode())
    for name in ("_Z5k{:04}v", "k{:04}"):
        with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
            for i in range(count):
                gpu.submit(module.kernel(name.format(i)).job(grid=1, block=1))
            gpu.flush()
            costs_s.append(executors_cpu_s(gpu))
    assert costs_s[1] < 2 * costs_s[0] + 0.3


def test_rising_priorities_on_a_resident_cost_no_more_than_equal_ones():
    count, costs_s = 20_000, []
    for rise in 0, 1:
        with Daemon() as daemon, gpuq.connect(daemon.socket, max_in_flight=count) as gpu:
            buffer = gpuq.InOut(gpu.resident(1, "i4"))
            gpu.request("pause")
            for i in range(count):
                gpu.submit(FILL.job(buffer, np.int32(i), grid=1, block=1, priority=rise * i))
            wait_until(lambda: gpu.request("status")["jobs"]["queued"] == count)
            costs_s.append(cpu_s([daemon.process.pid]))
            gpu.close(cancel=True)
    assert costs_s[1] < 3 * costs_s[0] + 0.3


def monitors(daemon):
    tasks = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    pids = [int(pid) for task in tasks for pid in task.read_text().split()]
    return [pid for pid in pids if name_of(pid) == "gpuqd-monitor"]


def name_of(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""


def test_a_killed_exit_monitor_is_replaced(capfd):
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        gpu.run(small())
        (first,) = monitors(daemon)
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: monitors(daemon) not in ([], [first]))
        (second,) = monitors(daemon)
        # The socket, the daemon, the lifeline and stdin, and then the executors.
        wait_until(lambda: len(os.listdir(f"/proc/{second}/fd")) > 4)

        lost = gpu.submit(nap())
        wait_until_running(gpu)
        daemon.kill()
        with pytest.raises(gpuq.Disconnected):
            lost.result(PATIENCE_S)
    assert "the exit monitor was killed by signal 9" in capfd.readouterr().err


def submit(socket, folder, elements=4):
    words = [
        HERE / "kernels.cu",
        "--kernel=fill",
        "--grid=1",
        "--block=4",
        f"out:y.npy:i32:{elements}",
    ]
    command = ["gpuq", "--socket", socket, "submit", *words, "i32:1"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_a_daemon_that_has_lost_its_socket_is_named_and_leaves(tmp_path):
    flags = ["--state-dir", str(tmp_path / "state")]
    with Daemon(flags=flags) as first, gpuq.connect(first.socket) as gpu:
        assert submit(first.socket, tmp_path).returncode == 0
        shutil.rmtree(first.folder.name)
        with Daemon(flags=flags) as second:
            assert f"pid {first.process.pid}" in submit(second.socket, tmp_path).stderr
            assert gpu.run(small()).ok
            gpu.close()
            assert first.process.wait(PATIENCE_S) == 0
            assert submit(second.socket, tmp_path).returncode == 0


def test_a_job_whose_output_could_not_be_stored_is_refused(tmp_path):
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        gpu.run(small())
        # This stands in for a full disk.
        pid, limit = daemon.process.pid, resource.RLIMIT_FSIZE
        usual = resource.prlimit(pid, limit)
        resource.prlimit(pid, limit, (48 << 20, usual[1]))
        gpu.request("pause")
        assert submit(daemon.socket, tmp_path, 7 << 20).returncode == 0
        refused = submit(daemon.socket, tmp_path, 7 << 20)
        assert refused.returncode == 1
        assert "cannot set aside" in refused.stderr
        resource.prlimit(pid, limit, usual)
        gpu.request("resume")
        gpu.request("drain", wait=True)
        assert not Path(daemon.folder.name, "reserve").exists()
