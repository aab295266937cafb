"""Clients that are limited to some GPUs, or whose daemon comes back with others."""

import contextlib
import os

import gpuq
import numpy as np
import pytest
from gpuq import In, Out
from support import ON_GPU, Daemon, fill

pytestmark = pytest.mark.skipif(ON_GPU, reason="they need several kinds of GPU")

# It is right only before Hopper.
SOURCE = gpuq.Source("""__global__ void k(const int *x, int *y) {
    y[threadIdx.x] = x[threadIdx.x] + N - N + (__CUDA_ARCH__ >= 900);
}""")
SMALL, LARGE = np.arange(4, dtype="i4"), np.arange(1 << 18, dtype="i4")


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def start(kinds):
            environment = {"GPUQ_SIM_ARCHITECTURES": kinds}
            return stack.enter_context(Daemon(len(kinds.split(",")), environment=environment))

        yield start


def restart(daemon, kinds):
    daemon.kill()
    daemon.environment["GPUQ_SIM_ARCHITECTURES"] = kinds
    daemon.start()


def sweep(gpu, x=SMALL, before_job=lambda _: None, **options):
    def job(source, variant):
        before_job(variant["N"])
        return source.kernel("k").job(In(x), Out(np.empty(4, "i4")), grid=1, block=4)

    options |= {"repeats": 1, "timeout": 30, "threads": 1}
    return gpuq.sweep(SOURCE, {"N": [1, 2, 3]}, job, x[:4], client=gpu, **options)


def statuses(table):
    return {row.status for row in table}


def restarter(daemon, kinds):
    """Restarts it once, between the first variant and the second."""
    left = {2}

    def before_job(number):
        if number in left:
            left.clear()
            restart(daemon, kinds)

    return before_job


def test_a_journal_tells_apart_the_gpus_that_clients_are_limited_to(start, tmp_path):
    daemon = start("75,90")
    for index, status in enumerate(["ok", "check_failed"]):
        with gpuq.connect(daemon.socket, devices=np.int64(index)) as gpu:
            assert [device.allowed for device in gpu.devices] == [index == 0, index == 1]
            assert statuses(sweep(gpu, journal=tmp_path / "journal")) == {status}


def test_a_journal_tells_apart_the_gpus_before_and_after_a_restart(start, tmp_path):
    daemon = start("75")
    with gpuq.connect(daemon.socket, reconnect=True) as gpu:
        assert statuses(sweep(gpu, journal=tmp_path / "journal")) == {"ok"}
        restart(daemon, "90")
        assert statuses(sweep(gpu, journal=tmp_path / "journal")) == {"check_failed"}


@pytest.mark.parametrize(("kinds", "devices"), [("75,75", 1), ("70,75", None)])
def test_a_sweeps_large_input_goes_to_a_gpu_that_it_can_use(start, kinds, devices):
    with gpuq.connect(start(kinds).socket, devices=devices) as gpu:
        assert {(row.status, row.device) for row in sweep(gpu, LARGE)} == {
            ("ok", gpu.devices[1].uuid)
        }


def test_a_sweep_goes_on_after_a_restart(start):
    daemon = start("75")
    with gpuq.connect(daemon.socket, reconnect=True) as gpu:
        assert statuses(sweep(gpu, LARGE, restarter(daemon, "75"))) == {"ok"}


def test_a_sweep_does_not_go_on_with_other_gpus(start):
    daemon = start("75")
    refused = pytest.raises(gpuq.Disconnected, match="other GPUs")
    with gpuq.connect(daemon.socket, reconnect=True) as gpu, refused:
        sweep(gpu, SMALL, restarter(daemon, "90"))


def test_a_client_reconnects_to_the_socket_and_the_gpus_that_it_began_with(start, monkeypatch):
    daemon = start("75,75")
    with monkeypatch.context() as patch:
        patch.chdir(daemon.folder.name)
        patch.setenv("GPUQ_SOCKET", os.path.basename(daemon.socket))
        patch.setenv("GPUQ_DEVICES", "1")
        gpu = gpuq.connect(reconnect=5, autostart=False)
    with gpu:
        restart(daemon, "75,75")
        assert gpu.run(fill(np.zeros(4, "i4"), 1)).device == gpu.devices[1].uuid
        assert not gpu.devices[0].allowed


def test_a_built_in_is_cut_for_the_gpus_that_it_may_use(start):
    with gpuq.connect(start("75,75").socket, devices=1) as gpu:
        batch = np.ones((256, 8, 8), "f4")
        assert np.array_equal(gpu.matmul(batch, batch), 8 * batch)
        assert gpu.request("usage")["users"][0]["jobs"] == 1
