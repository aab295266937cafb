"""Cards that are old, limited or set up in unusual ways. Only the simulator can be made so."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpuq
import numpy as np
import pytest
from support import CRASH, FILL, ON_GPU, PATIENCE_S, Daemon, fill, jobs, nap, wait_until

pytestmark = pytest.mark.skipif(ON_GPU, reason="a card's settings are left alone")

EXCLUSIVE = {"GPUQ_SIM_ATTRIBUTES": "20=3"}
PROHIBITED = {"GPUQ_SIM_ATTRIBUTES": "20=2"}
NO_MAPPING = {"GPUQ_SIM_ATTRIBUTES": "102=0"}
OLD_PTX = b".version 7.8\n.target sm_70\n.address_size 64\n.visible .entry idle() { ret; }\n"
NEW_PTX = OLD_PTX.replace(b"sm_70", b"sm_90").replace(b"idle()", b"idle(.param .u64 unused)")


def device(gpu, index=0):
    return gpu.request("status")["devices"][index]


def cli(daemon, *arguments):
    command = ["gpuq", *arguments, "--socket", daemon.socket]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def complaint(daemon, subject="GPU 0"):
    checks = json.loads(cli(daemon, "doctor", "--json"))["checks"]
    (found,) = [check for check in checks if check["check"] == subject and check["result"] != "ok"]
    return found


def assert_fills(gpu, value, **options):
    values = np.zeros(4, "i4")
    gpu.run(fill(values, value, **options))
    assert list(values) == [value] * 4


def test_in_exclusive_mode_every_kind_of_job_gets_its_turn():
    with Daemon(environment=EXCLUSIVE) as daemon, gpuq.connect(daemon.socket) as gpu:
        resident = gpu.resident(4, "i4")
        gpu.run(FILL.job(gpuq.InOut(resident), np.int32(7), grid=1, block=4))
        assert_fills(gpu, 1)
        with pytest.raises(gpuq.Fault):
            gpu.run(CRASH.job(grid=1, block=1, check=True))
        with pytest.raises(gpuq.Timeout):
            gpu.run(nap(timeout=0.1))
        assert_fills(gpu, 2, check=True)
        assert list(resident.download()) == [7] * 4
        assert device(gpu)["health"] == "ok"
        assert len(device(gpu)["executors"]) <= 1
        assert "nvidia-smi -c DEFAULT" in complaint(daemon)["fix"]


def test_in_exclusive_mode_a_busy_domain_lets_another_in():
    with (
        Daemon(environment=EXCLUSIVE) as daemon,
        gpuq.connect(daemon.socket) as gpu,
        gpuq.connect(daemon.socket, private=True) as other,
        ThreadPoolExecutor() as threads,
    ):
        gpu.run(nap(0.02))
        guest = threads.submit(assert_fills, other, 3)
        ahead = gpu.submit(nap(0.02))

        def keep_busy():
            nonlocal ahead
            ahead, behind = gpu.submit(nap(0.02)), ahead
            assert behind.result(PATIENCE_S).ok
            return guest.done()

        wait_until(keep_busy)
        guest.result()


def test_a_gpu_that_another_program_holds_is_set_aside_until_that_ends(tmp_path):
    (tmp_path / "state").touch()
    shared = EXCLUSIVE | {"GPUQ_SIM_STATE": str(tmp_path / "state")}
    with Daemon(environment=shared) as holder:
        with gpuq.connect(holder.socket) as gpu:
            assert_fills(gpu, 1)
        with Daemon(environment=shared) as daemon, gpuq.connect(daemon.socket) as gpu:
            wait_until(lambda: "another has it" in device(gpu)["reason"])
            assert "nvidia-smi -c DEFAULT" in complaint(daemon)["fix"]
            holder.process.terminate()
            assert_fills(gpu, 2)


@pytest.mark.parametrize(
    ("environment", "reason", "fix"),
    [
        (PROHIBITED, "allows no program", "nvidia-smi -c DEFAULT"),
        (NO_MAPPING, "virtual memory management", "--isolation thread"),
        ({"GPUQ_SIM_GRANULARITY": str(4 << 20)}, "units of 2 MiB", "daemon.devices"),
        ({"GPUQ_SIM_ARCHITECTURES": "70"}, "older than Turing", "daemon.devices"),
        ({"GPUQ_SIM_FAULTS": "fail,call=cuCtxCreate,error=2"}, "no room", "fill it"),
    ],
)
def test_the_doctor_repeats_the_reason_with_its_fix(environment, reason, fix):
    with Daemon(environment=environment) as daemon, gpuq.connect(daemon.socket) as gpu:
        wait_until(lambda: device(gpu)["health"] == "set_aside")
        found = complaint(daemon)
        assert reason in found["message"]
        assert fix in found["fix"]


def test_an_old_card_is_left_alone_and_costs_only_the_jobs_pinned_to_it():
    with (
        Daemon(2, environment={"GPUQ_SIM_ARCHITECTURES": "70,90"}) as daemon,
        gpuq.connect(daemon.socket) as gpu,
    ):
        for value in range(4):
            assert_fills(gpu, value)
        assert gpu.reduce("sum", gpu.upload(np.ones(8, "f4"))) == 8
        with pytest.raises(gpuq.Error, match="older than Turing"):
            gpu.run(gpuq.Module(OLD_PTX).kernel().job(grid=1, block=1, device=0))
        assert device(gpu)["executors"] == []


def test_an_old_cards_memory_does_not_count():
    flags, cards = ["--simulate-memory", "1G,128M"], {"GPUQ_SIM_ARCHITECTURES": "70,90"}
    with Daemon(2, flags, cards) as daemon, gpuq.connect(daemon.socket) as gpu:
        with pytest.raises(gpuq.TooLarge):
            gpu.run(FILL.job(gpuq.Scratch(200 << 20, "u1"), np.int32(1), grid=1, block=1))
        with pytest.raises(gpuq.TooLarge):
            gpu.resident(200 << 20, "u1")
        assert gpu.reduce("sum", np.ones(25 << 20)) == 25 << 20


def test_a_job_goes_with_its_resident_to_a_card_that_has_its_code():
    kernel = gpuq.Module(NEW_PTX).kernel()
    with (
        Daemon(2, environment={"GPUQ_SIM_ARCHITECTURES": "75,90"}) as daemon,
        gpuq.connect(daemon.socket) as gpu,
    ):
        job = kernel.job(gpuq.InOut(gpu.resident(1, "i4", device=0)), grid=1, block=1)
        assert gpu.run(job).device == gpu.devices[1].uuid
        gpu.request("drain", device="1", wait=True)
        for submit in gpu.run, gpu.detach:
            with pytest.raises(gpuq.Busy, match="GPU 1 is draining"):
                submit(kernel.job(gpuq.Scratch(1, "i4"), grid=1, block=1))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("flags", "environment", "size_bytes"),
    [([], {"GPUQ_SIM_ARCHITECTURES": "75,90"}, 4), (["--simulate-memory=64M,512M"], {}, 100 << 20)],
)
def test_a_drain_waits_for_a_stored_job_that_no_other_card_can_run(
    flags, environment, size_bytes, restarts
):
    job = gpuq.Module(NEW_PTX).kernel().job(gpuq.Scratch(size_bytes, "u1"), grid=1, block=1)
    with (
        Daemon(2, flags, environment) as daemon,
        gpuq.connect(daemon.socket, reconnect=True) as gpu,
    ):
        gpu.request("pause")
        stored = gpu.detach(job, after=gpu.detach(nap(0.7, device=0)))
        if restarts:
            daemon.kill()
            daemon.start()
        gpu.request("resume")
        gpu.request("drain", device="1", wait=True)
        assert stored.done()


@pytest.mark.parametrize(
    "environment", [{"GPUQ_SIM_ARCHITECTURES": "70,90"}, {"GPUQ_SIM_FAULTS": "sick,device=0"}]
)
def test_draining_the_only_card_that_works_finishes_its_jobs(environment):
    with Daemon(2, environment=environment) as daemon, gpuq.connect(daemon.socket) as gpu:
        wait_until(lambda: device(gpu)["health"] == "set_aside")
        resident = gpu.upload(np.arange(4))
        stored = [gpu.detach(nap(0.05)) for _ in range(8)]
        futures = [gpu.submit(nap(0.05)) for _ in range(20)]
        gpu.request("drain", device="1", wait=True)
        assert jobs(gpu) == []
        assert all(each.result(PATIENCE_S).ok for each in futures + stored)
        assert list(resident.download()) == [0, 1, 2, 3]
        for refused in lambda: gpu.run(nap(0)), lambda: gpu.resident(1, "u1"):
            with pytest.raises(gpuq.Busy, match="GPU 1 is draining"):
                refused()


def test_an_old_card_does_not_keep_tensor_cores_from_the_others():
    # Simulated GPUs are never given those kernels, so here the simulator passes for the driver, and
    # the job is only looked at.
    driver = Path(shutil.which("gpuqd")).parents[1] / "share/tests/driver"
    environment = {"LD_LIBRARY_PATH": str(driver), "GPUQ_SIM_DEVICES": f"{1 << 30},{1 << 30}"}
    a = np.ones((512, 512), "f2")
    with Daemon(None, environment=environment | {"GPUQ_SIM_ARCHITECTURES": "70,80"}) as daemon:
        cli(daemon, "pause")
        with gpuq.connect(daemon.socket) as gpu:
            gpu.submit(gpuq.Job(gpuq.Matmul(a, a)))
            wait_until(lambda: jobs(gpu))
            assert "hmma" in jobs(gpu)[0]["kernel"]
            gpu.close(cancel=True)


@pytest.mark.parametrize(
    ("flags", "environment"),
    [(["--isolation", "thread"], NO_MAPPING), ([], {"GPUQ_SIM_GRANULARITY": str(64 << 10)})],
)
def test_a_card_that_differs_harmlessly_is_used(flags, environment):
    with Daemon(1, flags, environment) as daemon, gpuq.connect(daemon.socket) as gpu:
        assert_fills(gpu, 1)


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_displays_watchdog_is_a_timeout_and_not_a_crash(tmp_path, is_trusted):
    fault = f"sick,kernel=nap,error=702,while={tmp_path}/display"
    with (
        Daemon(environment={"GPUQ_SIM_FAULTS": fault}) as daemon,
        gpuq.connect(daemon.socket) as gpu,
    ):
        if is_trusted:
            gpu.run(nap(0))
        (tmp_path / "display").touch()
        with pytest.raises(gpuq.Timeout, match="watchdog"):
            gpu.run(nap(0))
        assert_fills(gpu, 1)


def test_status_shows_where_each_gpu_is():
    with Daemon(2) as daemon:
        assert "0000:01:00.0" in cli(daemon, "status")
