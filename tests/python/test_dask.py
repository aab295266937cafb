"""A real scheduler and two worker processes on loopback, each worker with a daemon of its own."""

import concurrent.futures
import contextlib
import os
import subprocess
import sys

import gpuq
import gpuq.dask
import numpy as np
import pytest
from support import (
    CRASH,
    CRASHES,
    HERE,
    NONE,
    PATIENCE_S,
    SAXPY,
    VARIANTS,
    WRONG,
    Daemon,
    X,
    nap,
    twice,
    wait_until,
    wait_until_running,
)

distributed = pytest.importorskip("distributed")


class Machine:
    def __init__(self, stack, scheduler):
        self.daemon = stack.enter_context(Daemon())
        path = os.pathsep.join([str(HERE), *sys.path])
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler]
        command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0", f"--name={self.daemon.socket}"]
        command += [f"--local-directory={self.daemon.folder.name}"]
        environment = os.environ | {"GPUQ_SOCKET": self.daemon.socket, "PYTHONPATH": path}
        self.worker = stack.enter_context(subprocess.Popen(command, env=environment))
        stack.callback(self.worker.kill)

    @property
    def gpu(self):
        return gpuq.connect(self.daemon.socket)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with contextlib.ExitStack() as stack:
        local = stack.enter_context(distributed.LocalCluster(n_workers=0, **options))
        machines = [Machine(stack, local.scheduler_address) for _ in range(2)]
        client = stack.enter_context(distributed.Client(local.scheduler_address))
        client.wait_for_workers(2, PATIENCE_S)
        yield client, machines


def test_jobs_return_their_outputs(cluster):
    client, _ = cluster
    y = np.ones_like(X)
    arrays = (gpuq.In(X), gpuq.InOut(y))
    jobs = [SAXPY.job(np.int32(32), np.float32(a), *arrays, grid=1, block=32) for a in range(8)]
    results = client.gather(client.map(gpuq.dask.run, jobs, pure=False))
    for a, result in enumerate(results):
        assert np.array_equal(result.outputs[0], a * X + 1)
    matrix = X.reshape(4, 8)
    product = gpuq.dask.submit(client, gpuq.Job(gpuq.Matmul(matrix, matrix.T))).result()
    assert np.array_equal(product.outputs[0], matrix @ matrix.T)


def test_a_fault_is_a_result_and_is_not_retried(cluster):
    client, machines = cluster
    daemon, gpu = machines[0].daemon, machines[0].gpu
    before = gpu.run(nap(0)).id
    future = gpuq.dask.submit(client, CRASH.job(grid=1, block=1), workers=[daemon.socket])
    result = future.result(PATIENCE_S)
    assert (future.status, result.status) == ("finished", "fault")
    assert gpu.run(nap(0)).id == before + 2
    with pytest.raises(gpuq.Fault):
        _ = result.outputs


def test_a_worker_finds_its_restarted_daemon(cluster):
    client, machines = cluster
    daemon = machines[1].daemon
    assert gpuq.dask.submit(client, nap(0), workers=[daemon.socket]).result(PATIENCE_S).ok
    daemon.kill()
    daemon.start()
    assert gpuq.dask.submit(client, nap(0), workers=[daemon.socket]).result(PATIENCE_S).ok


def test_a_task_of_ones_own_gets_a_connection_that_works(cluster):
    client, machines = cluster
    daemon = machines[1].daemon

    def task():
        return gpuq.dask.client().reduce("sum", X)

    for _ in range(2):
        future = client.submit(task, pure=False, workers=[daemon.socket])
        assert future.result(PATIENCE_S) == X.sum()
        daemon.kill()
        daemon.start()


def test_variants_that_found_no_daemon_are_named_and_tried_on_resuming(cluster, tmp_path):
    client, machines = cluster
    arguments = (VARIANTS, {"FLAW": [NONE], "UNROLL": [1]}, twice, 2 * X)
    options = {"repeats": 1, "timeout": 30, "client": client, "journal": tmp_path / "journal"}
    for machine in machines:
        machine.daemon.kill()
    try:
        assert [row.status for row in gpuq.sweep(*arguments, **options)] == ["disconnected"]
    finally:
        for machine in machines:
            machine.daemon.start()
    assert gpuq.sweep(*arguments, **options).best.ok


def test_every_variant_gets_one_row_though_a_machine_dies(cluster, tmp_path):
    client, (victim, _) = cluster
    journal = tmp_path / "journal"
    grid = [{"FLAW": NONE, "UNROLL": unroll} for unroll in range(14)]
    grid += [{"FLAW": flaw, "UNROLL": 1} for flaw in (CRASHES, WRONG)]

    def slowly(source, parameters):
        return gpuq.Job(*nap(0.03).steps, *twice(source, parameters).steps)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        options = {"client": client, "repeats": 1, "timeout": 30, "journal": journal}
        sweeping = pool.submit(gpuq.sweep, VARIANTS, grid, slowly, 2 * X, **options)
        wait_until(lambda: journal.exists() and journal.read_text().count("\n") > 2)
        wait_until_running(victim.gpu)
        victim.worker.kill()
        victim.daemon.kill()
        assert not sweeping.done()
        table = sweeping.result(5 * PATIENCE_S)

    statuses = {NONE: "ok", CRASHES: "fault", WRONG: "check_failed"}
    assert sorted(repr(row.parameters) for row in table) == sorted(map(repr, grid))
    assert all(row.status == statuses[row.parameters["FLAW"]] for row in table)
    assert journal.read_text().count("\n") == 1 + len(grid)
