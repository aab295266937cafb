"""Clients that go on after their daemon has restarted, perhaps with another store."""

import contextlib
import os
import select
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import gpuq
import numpy as np
import pytest
from machine import FILL, reload
from support import (
    ON_GPU,
    PATIENCE_S,
    Daemon,
    fill,
    nap,
    small,
    wait_until,
    wait_until_running,
)

pytestmark = pytest.mark.skipif(ON_GPU, reason="they need two GPUs")


def test_a_client_that_asks_to_goes_on_after_a_restart(start):
    machine, gpu = start(reconnect=True)
    shared, resident = gpu.empty(4, "i4"), gpu.resident(4, "i4")
    lost = gpu.submit(nap())
    wait_until_running(gpu)
    machine.kill()
    machine.start()
    assert list(gpu.run(fill(shared, 5)).outputs[0]) == [5] * 4
    assert gpu.submit(small()).result(PATIENCE_S).ok
    with pytest.raises(gpuq.Disconnected):
        lost.result(PATIENCE_S)
    with pytest.raises(gpuq.Invalid, match="connection has ended"):
        resident.download()


def test_a_client_stops_waiting_for_a_daemon_that_stays_away(start):
    machine, gpu = start(reconnect=0.2)
    lost = gpu.submit(nap())
    machine.kill()
    # A child that was just starting may keep the socket open a moment longer.
    assert isinstance(lost.exception(PATIENCE_S), gpuq.Disconnected)
    began = time.monotonic()
    with pytest.raises(gpuq.Disconnected):
        gpu.run(small())
    assert time.monotonic() - began >= 0.2


def test_gpuq_wait_goes_on_after_a_restart(start):
    machine, gpu = start()
    first = gpu.open_detached(machine.submit())
    assert first.result(PATIENCE_S).ok
    machine.gpuq("pause")
    words = machine.words("wait", first.id, machine.submit(), "--reconnect")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as waiter:
        # Once it has reported on the first job, it is connected.
        assert b"job %d" % first.id in waiter.stdout.readline()
        machine.restart()
        assert waiter.wait(PATIENCE_S) == 0


def replace_store(machine, fill_store):
    """Other jobs get into the new store before any client of the old one can return."""
    machine.kill()
    folder = Path(machine.folder.name)
    with Daemon(2) as other, gpuq.connect(other.socket) as gpu:
        fill_store(gpu)
        other.kill()
        (folder / "jobs.db-journal").unlink()
        shutil.copy(Path(other.folder.name) / "jobs.db", folder)
    machine.start()


def test_a_handle_does_not_take_another_stores_job_for_its_own(start):
    machine, gpu = start(reconnect=True)
    mine = gpu.detach(small())
    machine.restart()
    assert mine.result(PATIENCE_S).ok
    replace_store(machine, lambda other: other.detach(small()).result(PATIENCE_S))
    uses = mine.result, mine.done, mine.cancel, mine.forget, lambda: gpu.detach(small(), after=mine)
    for use in uses:
        with pytest.raises(gpuq.Invalid, match="another store"):
            use()
    assert gpu.open_detached(mine.id).result(PATIENCE_S).ok


@pytest.mark.parametrize("is_chain", [False, True])
def test_gpuq_wait_does_not_take_another_stores_jobs_for_its_own(start, is_chain):
    machine, _ = start()
    first = machine.submit()
    second = machine.submit(*["--after", first] * is_chain)
    machine.gpuq("wait", first, second)
    machine.gpuq("pause")
    third = machine.submit()
    words = machine.words("wait", first, second, third, "--reconnect", "--forget")
    (machine.directory / "y.npy").unlink()
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as waiter:
        wait_until((machine.directory / "y.npy").exists)
        replace_store(machine, lambda other: [other.detach(small()).result() for _ in range(3)])
        assert "another store" in waiter.communicate(timeout=PATIENCE_S)[1]
    assert waiter.returncode != 0
    assert len(machine.ask("list", "--all")["jobs"]) == 3


def test_gpuq_wait_keeps_its_time_limit_while_it_cannot_connect(start, tmp_path):
    (settings := tmp_path / "gpuqd.conf").touch()
    machine, _ = start("--config", str(settings))
    reload(machine, settings, "[quotas]\nconnections = 1\n")
    assert "pending: its time limit" in machine.gpuq("wait", 1, "--timeout=100ms", code=1)


@contextlib.contextmanager
def cutting_at(machine, op, meanwhile):
    """A socket that leads to the daemon, and hangs up once, on the first message with that `op`."""
    path, cuts = f"{machine.folder.name}/relay", [op.encode()]

    def relay(client):
        with client, socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(machine.socket)
            while True:
                source = select.select([client, daemon], [], [])[0][0]
                data, fds, *_ = socket.recv_fds(source, 1 << 16, 8)
                if source is client and cuts and b'"%s"' % cuts[0] in data:
                    cuts.clear()
                    meanwhile()
                    return
                if not data:
                    return
                socket.send_fds(daemon if source is client else client, [data], fds)
                for fd in fds:
                    os.close(fd)

    def serve(listener):
        with contextlib.suppress(OSError):
            while True:
                relay(listener.accept()[0])

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        yield path
        listener.shutdown(socket.SHUT_RDWR)
    assert not cuts


def test_gpuq_wait_looks_at_a_chain_again_if_the_daemon_goes_at_once(start):
    machine, _ = start()
    first = machine.submit()
    second = int(machine.gpuq("submit", *FILL[:-1], "i32:2", "--after", first))
    with cutting_at(machine, "outputs", machine.restart) as path:
        words = ["gpuq", "--socket", path, "wait", str(second), str(first), "--reconnect"]
        subprocess.run(words, check=True, timeout=PATIENCE_S)
    assert list(np.load(machine.directory / "y.npy")) == [2] * 4


def test_a_handle_is_whole_if_the_daemon_goes_as_it_gives_the_id(start):
    machine, _ = start()
    with (
        cutting_at(machine, "find", machine.restart) as path,
        gpuq.connect(path, reconnect=True) as gpu,
    ):
        assert gpu.detach(small()).result(PATIENCE_S).ok


def test_a_submit_with_a_key_can_be_repeated_once_its_predecessor_is_forgotten(start):
    machine, gpu = start(reconnect=True)
    first = gpu.detach(small())
    second = gpu.detach(small(), key="once", after=first)
    assert second.result(PATIENCE_S).ok
    first.forget()
    machine.restart()
    assert gpu.detach(small(), key="once", after=first).id == second.id
