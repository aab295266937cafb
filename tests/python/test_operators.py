"""What an operator does to a shared machine, and what a client can ask of one."""

import os
import re
import subprocess

import gpuq
import numpy as np
import pytest
from machine import FILL, reload
from support import FILL as FILL_KERNEL
from support import (
    HERE,
    ON_GPU,
    PATIENCE_S,
    jobs,
    nap,
    small,
    wait_until,
    wait_until_running,
)

pytestmark = pytest.mark.skipif(ON_GPU, reason="they need two GPUs")


def test_max_timeout_refuses_a_longer_request_and_shortens_the_default(start):
    _, gpu = start("--set", "quotas.max_timeout=300ms")
    for seconds in (1, 60):
        with pytest.raises(gpuq.TooLarge, match=r"300 ms \(quotas.max_timeout\)"):
            gpu.run(small(timeout=seconds))
    gpu.run(small(timeout=0.3))
    with pytest.raises(gpuq.Timeout, match="300 ms"):
        gpu.run(nap())


def test_max_timeout_bounds_all_the_runs_of_a_timed_job(start):
    _, gpu = start("--set", "quotas.max_timeout=1s")
    with pytest.raises(gpuq.Timeout, match=r"together .* 1000 ms \(quotas.max_timeout\)"):
        gpu.bench(nap(0.1), 1000)
    assert gpu.bench(nap(0.01), 2).median > 0


def test_a_submit_with_a_key_can_be_repeated_while_its_gpu_drains(start):
    machine, gpu = start()
    first = gpu.detach(small(device=1), key="once")
    machine.gpuq("drain", "--device", 1, "--wait")
    assert gpu.detach(small(device=1), key="once").id == first.id
    with pytest.raises(gpuq.Busy, match="GPU 1 is draining"):
        gpu.detach(small(device=1), key="another")


def test_the_doctor_leaves_out_the_gpus_that_it_may_not_use(start):
    machine, _ = start()
    assert "unset GPUQ_DEVICES" in machine.gpuq("doctor", GPUQ_DEVICES="1")


def test_a_paused_daemon_that_nobody_can_reach_exits_and_leaves_its_jobs(start):
    machine, gpu = start()
    machine.gpuq("pause")
    stored = machine.submit()
    gpu.close()
    os.unlink(machine.socket)
    assert machine.process.wait(PATIENCE_S) == 0
    machine.start()
    machine.gpuq("wait", stored)


def test_one_users_quotas_replace_the_usual_ones_and_are_reloaded(start, tmp_path):
    settings = tmp_path / "gpuqd.conf"
    usual = "[quotas]\nmax_timeout = 1s\n[quotas.nobody]\nmax_timeout = 1ms\n"
    settings.write_text(f"{usual}[quotas.{os.getuid()}]\nmax_timeout = 1h\ndevice_memory = 4M\n")
    machine, gpu = start("--config", str(settings))
    gpu.run(small(timeout=600))
    with pytest.raises(gpuq.TooLarge, match="device_memory"):
        gpu.resident(8 << 20, "u1")

    reload(machine, settings, usual)
    gpu.resident(8 << 20, "u1")
    with pytest.raises(gpuq.TooLarge, match="max_timeout"):
        gpu.run(small(timeout=600))


def large(mib):
    return FILL_KERNEL.job(gpuq.Out(np.zeros(mib << 18, "i4")), np.int32(1), grid=1, block=1)


@pytest.mark.parametrize(
    ("quota", "make"),
    [
        ("max_timeout = 1s", lambda: small(timeout=600)),
        ("device_memory = 8M", lambda: large(20)),
    ],
)
def test_a_submit_with_a_key_can_be_repeated_after_a_quota_is_lowered(start, tmp_path, quota, make):
    (settings := tmp_path / "gpuqd.conf").touch()
    machine, gpu = start("--config", str(settings))
    first = gpu.detach(make(), key="once")
    assert first.result(PATIENCE_S).ok
    reload(machine, settings, f"[quotas.{os.getuid()}]\n{quota}\n")
    assert gpu.detach(make(), key="once").id == first.id
    for key in "another", None:
        with pytest.raises(gpuq.TooLarge, match=quota.split()[0]):
            gpu.detach(make(), key=key)


def test_a_stored_job_with_no_timeout_gets_the_limit_that_holds_when_it_starts(start, tmp_path):
    (settings := tmp_path / "gpuqd.conf").write_text("[quotas]\nmax_timeout = 20s\n")
    machine, gpu = start("--config", str(settings))
    machine.gpuq("pause")
    earlier = gpu.detach(small())
    first = gpu.detach(nap(), key="once", after=earlier)
    reload(machine, settings, "[quotas]\nmax_timeout = 300ms\n")
    assert gpu.detach(nap(), key="once", after=earlier).id == first.id
    machine.gpuq("resume")
    with pytest.raises(gpuq.Timeout, match="300 ms"):
        first.result(PATIENCE_S)


def test_a_stored_job_is_held_while_its_timeout_is_past_the_limit(start, tmp_path):
    (settings := tmp_path / "gpuqd.conf").touch()
    machine, gpu = start("--config", str(settings))
    machine.gpuq("pause")
    stored = gpu.detach(small(timeout=3600))
    reload(machine, settings, "[quotas]\nmax_timeout = 1m\n")
    machine.restart()
    assert "max_timeout" in machine.gpuq("wait", stored.id, code=1)
    reload(machine, settings, "")
    machine.gpuq("wait", stored.id)


def test_a_queued_job_that_is_past_a_lowered_quota_ends(start, tmp_path):
    (settings := tmp_path / "gpuqd.conf").touch()
    machine, gpu = start("--config", str(settings))
    machine.gpuq("pause")
    too_large, fitting = gpu.submit(large(20)), gpu.submit(large(4))
    wait_until(lambda: len(jobs(gpu)) == 2)
    reload(machine, settings, f"[quotas.{os.getuid()}]\ndevice_memory = 8M\n")
    machine.gpuq("resume")
    with pytest.raises(gpuq.TooLarge, match="device_memory has been lowered"):
        too_large.result(PATIENCE_S)
    assert fitting.result(PATIENCE_S).ok


@pytest.mark.parametrize(
    "quota", ["pinned_memory = 16M", "device_memory = 8M", "queued_bytes = 64"]
)
def test_stored_jobs_are_held_only_while_their_quota_is_lowered(start, tmp_path, quota):
    (settings := tmp_path / "gpuqd.conf").touch()
    machine, gpu = start("--config", str(settings))
    machine.gpuq("pause")
    first = gpu.detach(large(20), after=gpu.detach(small()))
    second = gpu.detach(small(), after=first)
    reload(machine, settings, f"[quotas.{os.getuid()}]\n{quota}\n")
    machine.gpuq("resume")
    for stored in first, second:
        with pytest.raises(gpuq.Interrupted, match="is held"):
            stored.result(PATIENCE_S)
    reload(machine, settings, "")
    assert second.result(PATIENCE_S).ok and first.result(PATIENCE_S).ok


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("[quotas.no-such-user]\njobs = 1", "no user"), ("[quotas.root]\nspares = 1", "unknown key")],
)
def test_a_wrong_section_for_a_user_is_refused_with_its_line(tmp_path, text, complaint):
    (tmp_path / "conf").write_text(text)
    command = ["gpuqd", "--config", "conf", "--socket", "socket", "--simulate", "1"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert re.search(f"conf:2: .*{complaint}", done.stderr)


def test_the_sample_settings_limit_timeouts(start):
    _, gpu = start("--config", str(HERE.parent.parent / "packaging/gpuqd.conf"))
    with pytest.raises(gpuq.TooLarge, match="max_timeout"):
        gpu.run(small(timeout=86400))


def test_a_pause_takes_jobs_and_starts_none(start):
    machine, gpu = start()
    machine.gpuq("pause")
    future = gpu.submit(small())
    detached = machine.submit()
    wait_until(lambda: [job["reason"] for job in jobs(gpu)] == ["the daemon is paused"] * 2)
    assert re.search(rf"queued .* {os.getpid()} +fill +the daemon is paused", machine.gpuq("list"))
    assert "paused" in machine.gpuq("status")
    assert f"job {detached}" in machine.gpuq("wait", detached, "--timeout=100ms", code=1)
    assert not future.done()

    machine.gpuq("resume")
    assert future.result(PATIENCE_S).ok
    assert f"ok: job {detached}" in machine.gpuq("wait", detached)
    assert re.search(r"^\d{4}-\d\d-\d\dT\S+ gpuqd: pausing, as uid", machine.log.read_text(), re.M)


def test_a_drained_gpu_finishes_its_own_jobs_and_is_let_go(start):
    machine, gpu = start()
    accepted = [gpu.submit(nap(0.3, device=1)) for _ in range(2)]
    wait_until_running(gpu)
    machine.gpuq("drain", "--device=1", "--wait")
    assert all(future.result(0).ok for future in accepted)

    assert {f.result().device for f in [gpu.submit(nap(0.01)) for _ in range(20)]} == {
        gpu.devices[0].uuid
    }
    assert gpu.resident(4, "u1").device == gpu.devices[0].uuid
    with pytest.raises(gpuq.Busy, match="GPU 1 is draining"):
        gpu.run(small(device=1))
    drained = gpu.request("status")["devices"][1]
    assert (drained["draining"], drained["executors"]) == (True, [])
    assert drained["memory_used_bytes"] == 0

    machine.gpuq("resume", "--device=1")
    assert gpu.run(small(device=1)).ok


def test_the_doctor_and_top_say_what_is_paused_or_drained(start):
    machine, _ = start()
    machine.gpuq("drain", "--device=1")
    assert "Fix: gpuq resume --device 1" in machine.gpuq("doctor")
    assert re.search(r"^ +1 .* draining ", machine.gpuq("top", "--once"), re.M)
    machine.gpuq("pause")
    assert machine.gpuq("doctor", code=1).count("the daemon is paused") == 2


def test_all_of_a_users_jobs_can_be_cancelled(start):
    machine, gpu = start()
    running = gpu.submit(nap())
    wait_until_running(gpu)
    machine.gpuq("pause")
    queued, detached = gpu.submit(small()), machine.submit()
    assert machine.ask("cancel", "--user", os.getuid())["jobs"] == 3
    for future in (running, queued):
        with pytest.raises(gpuq.Cancelled):
            future.result(PATIENCE_S)
    assert "cancelled" in machine.gpuq("wait", detached, code=1)
    assert "cancelling 3 jobs" in machine.log.read_text()
    assert "no user" in machine.gpuq("cancel", "--user", "no-such-user", code=2)


def test_a_job_says_which_job_it_follows(start):
    _, gpu = start()
    resident = gpu.resident(4, "i4")
    writer = gpuq.Job(*nap().steps, gpuq.Copy(gpuq.InOut(resident), gpuq.In(np.zeros(4, "i4"))))
    gpu.submit(writer)
    gpu.submit(writer)
    wait_until(
        lambda: (
            [job["reason"] for job in jobs(gpu)]
            == ["", f"it must follow job {jobs(gpu)[0]['job']}"]
        )
    )


def test_finished_jobs_are_found_by_listing_or_by_key_after_a_restart(start):
    machine, _ = start()
    good = machine.submit("--key=good")
    machine.gpuq("wait", good)
    bad = int(machine.gpuq("submit", FILL[0], "--kernel=crash", "--grid=1", "--block=1"))
    machine.gpuq("wait", bad, code=1)
    for _ in range(2):
        assert machine.ask("list")["jobs"] == []
        listed = [
            (j["job"], j["status"], j.get("key")) for j in machine.ask("list", "--all")["jobs"]
        ]
        assert listed == [(good, "ok", "good"), (bad, "fault", None)]
        assert machine.ask("wait", "--key=good")["job"] == good
        machine.restart()
    machine.gpuq("wait", "--key=good", "--forget")
    assert "no detached job with the key" in machine.gpuq("wait", "--key=good", code=1)


def test_usage_counts_running_jobs_and_outlasts_the_daemon(start):
    machine, gpu = start()
    gpu.run(small())
    future = gpu.submit(nap(30))
    wait_until(lambda: machine.ask("usage")["users"][0]["gpu_ms"] > 300)
    assert not future.done()
    gpu.close(cancel=True)

    (before,) = machine.ask("usage")["users"]
    assert (before["uid"], before["jobs"]) == (os.getuid(), 2)
    machine.restart()
    assert machine.ask("usage")["users"] == [before]
    machine.gpuq("run", *FILL)
    assert f'gpuq_user_jobs_total{{uid="{os.getuid()}"}} 3' in machine.gpuq("metrics")


def test_a_client_can_be_limited_to_some_gpus(start):
    machine, gpu = start(devices=[1])
    second = gpu.devices[1].uuid
    assert {f.result().device for f in [gpu.submit(nap(0.01)) for _ in range(20)]} == {second}
    assert gpu.resident(4, "u1").device == second
    with pytest.raises(gpuq.Invalid, match="limited"):
        gpu.run(small(device=0))
    with pytest.raises(gpuq.Invalid, match="no GPU"):
        gpuq.connect(machine.socket, devices="0,7")
    assert machine.ask("wait", machine.submit(GPUQ_DEVICES=second))["device"] == second


def test_its_detached_jobs_go_to_one_of_them_that_can_take_them(start):
    machine, gpu = start("--simulate", "3", "--simulate-memory", "64M,256M,256M", devices=[0, 1])
    second = gpu.devices[1].uuid
    for key in "ab":
        assert gpu.detach(large(60), key=key).result(PATIENCE_S).device == second
    before = [gpu.detach(small(), key=key).id for key in "cd"]
    machine.gpuq("drain", "--device=0", "--wait")
    for key in "ef":
        assert gpu.detach(small(), key=key).result(PATIENCE_S).device == second
    assert [gpu.detach(small(), key=key).id for key in "cd"] == before


def test_cuda_visible_devices_is_mentioned_where_it_would_have_mattered(start, monkeypatch):
    machine, _ = start()
    assert "GPUQ_DEVICES" in machine.gpuq("run", *FILL, CUDA_VISIBLE_DEVICES="1")
    assert "warning" not in machine.gpuq("run", *FILL, CUDA_VISIBLE_DEVICES="0,1")
    assert "warning" not in machine.gpuq("run", *FILL, "--device=1", CUDA_VISIBLE_DEVICES="1")
    assert "warning" not in machine.gpuq("run", *FILL, CUDA_VISIBLE_DEVICES="1", GPUQ_DEVICES="1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with pytest.warns(RuntimeWarning, match="GPUQ_DEVICES"):
        gpuq.connect(machine.socket).close()


@pytest.mark.parametrize("verb", ["reduce sum {a}", "matmul {a} {a} -o {b}", "eigh {a} -o {b}"])
def test_the_built_ins_mention_cuda_visible_devices_too(start, tmp_path, verb):
    machine, _ = start()
    np.save(tmp_path / "a.npy", np.eye(2, dtype="f4"))
    words = verb.format(a=tmp_path / "a.npy", b=tmp_path / "b.npy").split()
    assert "GPUQ_DEVICES" in machine.gpuq(*words, CUDA_VISIBLE_DEVICES="1")
    assert "warning" not in machine.gpuq(*words, "--device=1", CUDA_VISIBLE_DEVICES="1")


def test_a_drain_says_that_the_daemon_is_paused(start):
    machine, _ = start()
    machine.gpuq("pause")
    assert "is paused" in machine.gpuq("drain", "--wait")
    assert machine.log.read_text().count("draining") == 1
