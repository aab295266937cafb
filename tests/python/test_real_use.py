"""GPUs that other programs use. The other program is a second daemon on the same simulated GPUs."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import gpuq
import numpy as np
import pytest
from support import FILL, ON_GPU, PATIENCE_S, Daemon, fill, wait_until

pytestmark = pytest.mark.skipif(ON_GPU, reason="it needs several simulated GPUs")

MIB = 1 << 20
SMALL = ["--simulate-memory=512M"]
# Or the other program would keep in host memory what should fill the GPU.
NO_SPILLING = "--set=quotas.spilled_memory=0"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "gpus").touch()
    with contextlib.ExitStack() as stack:

        def start(*flags, gpus=2, **environment):
            environment["GPUQ_SIM_STATE"] = str(tmp_path / "gpus")
            daemon = stack.enter_context(Daemon(gpus, [*SMALL, *flags], environment))
            return daemon, stack.enter_context(gpuq.connect(daemon.socket))

        yield start


def devices(gpu):
    return gpu.request("status")["devices"]


def cli(daemon, *arguments):
    command = ["gpuq", *arguments, "--socket", daemon.socket]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def checks(daemon):
    return {
        check["check"]: check for check in json.loads(cli(daemon, "doctor", "--json"))["checks"]
    }


def fill_first_gpu(rival):
    first = rival.resident(8 * MIB, "u1", device=0)
    free_bytes = 512 * MIB - devices(rival)[0]["memory_used_bytes"]
    return [first, rival.resident(free_bytes - 12 * MIB, "u1", device=0)]


def gauges(daemon):
    pid = daemon.process.pid
    found = []
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{child}/comm").read_text() == "gpuqd-gauge\n":
                found.append(int(child))
    return found


def await_spares(gpu):
    wait_until(
        lambda: all([e["state"] for e in d["executors"]] == ["spare"] * 2 for d in devices(gpu))
    )


@pytest.mark.parametrize("spares", [0, 1])
def test_an_idle_daemon_shows_a_gpu_that_another_program_fills_and_frees(start, spares):
    daemon, gpu = start(f"--set=daemon.spares={spares}")
    if spares:
        await_spares(gpu)
    other, rival = start("--set=daemon.spares=0", NO_SPILLING)
    held = fill_first_gpu(rival)

    wait_until(lambda: devices(gpu)[0]["health"] == "full")
    full, free = devices(gpu)
    assert full["memory_used_bytes"] > 480 * MIB
    assert full["others_bytes"] >= sum(resident.nbytes for resident in held)
    assert (free["health"], free["others_bytes"]) == ("ok", 0)
    assert "GPU 0: other programs hold" in cli(daemon, "status")
    assert "GPU 0: other programs hold" in cli(daemon, "top", "--once")
    assert f'gpuq_gpu_healthy{{gpu="0",uuid="{full["uuid"]}"}} 0' in cli(daemon, "metrics")
    found = checks(daemon)["GPU 0"]
    assert "is full" in found["message"] and "nvidia-smi" in found["fix"]
    # The same memory is the other daemon's own.
    assert devices(rival)[0]["health"] == "ok"

    other.kill()
    wait_until(lambda: devices(gpu)[0]["others_bytes"] == 0)
    assert devices(gpu)[0]["health"] == "ok"


@pytest.mark.parametrize("spares", [0, 1])
def test_a_new_resident_goes_to_the_free_neighbour(start, spares):
    daemon, gpu = start(f"--set=daemon.spares={spares}")
    if spares:
        await_spares(gpu)
    _, rival = start("--set=daemon.spares=0", NO_SPILLING)
    held = fill_first_gpu(rival)
    # Whatever was read before the GPU was filled is out of date once this has gone.
    wait_until(lambda: not gauges(daemon))
    resident = gpu.resident(16 * MIB, "i4")
    assert resident.device == gpu.devices[1].uuid != held[0].device
    gpu.run(FILL.job(gpuq.InOut(resident), np.int32(3), grid=1, block=4))
    assert list(resident.download()[:4]) == [3] * 4


def test_a_limited_clients_stored_jobs_go_to_the_free_neighbour(start):
    daemon, gpu = start("--set=daemon.spares=0", gpus=3)
    _, rival = start("--set=daemon.spares=0", NO_SPILLING, gpus=3)
    held = fill_first_gpu(rival)
    job = FILL.job(gpuq.Scratch(80 * MIB, "u1"), np.int32(3), grid=1, block=4)
    with gpuq.connect(daemon.socket, devices=[0, 1]) as limited:
        stored = [limited.detach(job) for _ in range(4)]
        assert {each.result(PATIENCE_S).device for each in stored} == {gpu.devices[1].uuid}
    assert held[0].device == gpu.devices[0].uuid


def test_a_stored_job_that_waits_for_memory_says_on_which_gpu(start):
    daemon, gpu = start("--set=daemon.spares=0", NO_SPILLING)
    held = gpu.resident(300 * MIB, "u1", device=1)
    job = FILL.job(gpuq.Scratch(300 * MIB, "u1"), np.int32(3), grid=1, block=4, device=1)
    stored = gpu.detach(job)
    assert "on GPU 1" in cli(daemon, "list")
    del held
    assert stored.result(PATIENCE_S).ok


def test_what_executors_have_cached_is_not_put_down_to_others(start):
    _, gpu = start("--set=daemon.spares=0")
    for _ in range(3):
        gpu.run(FILL.job(gpuq.Scratch(400 * MIB), np.int32(1), grid=1, block=4, device=0))
    seen = []
    wait_until(lambda: seen.append(devices(gpu)[0]) or seen[-1]["memory_used_bytes"] < 200 * MIB)
    assert {device["health"] for device in seen} == {"ok"}


def test_utilization_is_shown_only_where_it_is_known(start):
    daemon, gpu = start(GPUQ_SIM_UTILIZATION="85")
    assert [device.get("utilization_percent") for device in devices(gpu)] == [85, None]
    samples = [line for line in cli(daemon, "metrics").splitlines() if "utilization_ratio{" in line]
    assert [line.split()[-1] for line in samples] == ["0.85"]
    assert " 85%\n" in cli(daemon, "top", "--once")


def test_a_gpu_that_was_drained_for_another_program_shows_that_programs_use(start):
    _, gpu = start()
    gpu.request("drain", device="0", wait=True)
    _, rival = start("--set=daemon.spares=0", NO_SPILLING)
    held = rival.resident(100 * MIB, "u1", device=0)
    assert devices(gpu)[0]["others_bytes"] >= held.nbytes


def test_nothing_measures_unless_someone_asks(start):
    daemon, gpu = start()
    gpu.run(fill(np.zeros(4, "i4"), 1))
    assert gauges(daemon) == []
    devices(gpu)
    assert len(gauges(daemon)) == 1
    wait_until(lambda: not gauges(daemon))
    assert "others_bytes" in devices(gpu)[0]


@pytest.mark.parametrize(
    ("fault", "reason", "measured"),
    [
        ("fail,call=nvmlInit", "nvmlInit: Unknown Error", [False, False]),
        ("crash,call=nvmlInit", "was killed by signal 11", [False, False]),
        ("hang,call=nvmlDeviceGetMemoryInfo", "has not answered", [False, False]),
        ("fail,call=nvmlDeviceGetMemoryInfo,device=0,error=15", "GPU is lost", [False, True]),
    ],
)
def test_when_nvml_fails_all_else_goes_on_and_the_doctor_says_so(start, fault, reason, measured):
    daemon, gpu = start(GPUQ_SIM_FAULTS=fault)
    assert list(gpu.upload(np.arange(3)).download()) == [0, 1, 2]
    assert ["others_bytes" in device for device in devices(gpu)] == measured
    found = checks(daemon)
    assert found["nvml"]["result"] == "warning" and reason in found["nvml"]["message"]
    assert found["GPU 0"]["result"] == "ok"


def test_a_gauge_that_is_killed_is_replaced(start):
    daemon, gpu = start()
    devices(gpu)
    (first,) = gauges(daemon)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: "others_bytes" in devices(gpu)[0] and gauges(daemon) not in ([], [first]))
