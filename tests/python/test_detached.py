"""Detached jobs, from Python."""

import contextlib
import sqlite3
import time

import gpuq
import ml_dtypes
import numpy as np
import pytest
from support import CRASH, FILL, PATIENCE_S, Daemon, fill, nap, wait_until, wait_until_running


def test_a_built_in_outlives_its_client_and_its_daemon():
    a = np.arange(12, dtype="f8").reshape(3, 4)
    with Daemon() as daemon:
        with gpuq.connect(daemon.socket) as gpu:
            gpu.request("pause")
            job = gpuq.Job(gpuq.Matmul(a, a.T, out=np.zeros((3, 3), order="F")), gpuq.Eigh(a @ a.T))
            stored = gpu.detach(job, key="night")
            assert gpu.detach(job, key="night").id == stored.id
        daemon.kill()
        daemon.start()
        with gpuq.connect(daemon.socket) as gpu:
            gpu.request("resume")
            product, values, vectors = gpu.open_detached("night").result(PATIENCE_S).outputs
    assert np.array_equal(product, a @ a.T)
    assert np.allclose(vectors * values @ vectors.T, a @ a.T)


@pytest.mark.parametrize("dtype", ["i4", ml_dtypes.bfloat16, "c8", [("a", "i2"), ("b", "i2")]])
def test_outputs_are_new_arrays_of_the_same_kind(gpu, dtype):
    array = np.zeros((2, 2), dtype)
    job = FILL.job(gpuq.Out(array), np.int32(0x01010101), grid=1, block=array.nbytes // 4)
    (output,) = gpu.detach(job).result(PATIENCE_S).outputs
    assert (output.dtype, output.shape) == (array.dtype, array.shape)
    assert (set(output.tobytes()), set(array.tobytes())) == ({1}, {0})


def test_waiting_cancelling_and_forgetting(gpu):
    slow = gpu.detach(nap())
    later = gpu.detach(fill(np.zeros(4, "i4"), 1), after=slow)
    with pytest.raises(TimeoutError):
        later.result(0.01)
    assert not slow.done()
    assert slow.cancel()
    assert not slow.cancel()
    with pytest.raises(gpuq.Interrupted, match=f"after job {slow.id}, which ended cancelled"):
        later.result(PATIENCE_S)
    later.forget()
    with pytest.raises(gpuq.Error, match="no detached job"):
        gpu.open_detached(later.id)


def test_errors_are_raised(gpu):
    with pytest.raises(gpuq.Fault):
        gpu.detach(CRASH.job(grid=1, block=1)).result(PATIENCE_S)
    with pytest.raises(gpuq.Invalid, match="resident"):
        gpu.detach(gpuq.Job(gpuq.Reduce("sum", gpu.resident(4, "i4"))))
    with pytest.raises(gpuq.Invalid, match="to run after"):
        gpu.detach(nap(), after=[10**9])


@pytest.mark.parametrize("compare", [{}, {"compare": np.array_equal}])
def test_a_comparison_is_refused_and_not_dropped(gpu, compare):
    out = gpuq.Out(np.zeros(4, "i4"), expect=np.full(4, 7, "i4"), **compare)
    with pytest.raises(gpuq.Invalid, match="compared with expected values"):
        gpu.detach(FILL.job(out, np.int32(1), grid=1, block=4))


def test_a_job_that_had_started_does_not_expire_after_an_orderly_stop():
    with Daemon(flags=["--set", "daemon.grace=1ms"]) as daemon:
        with gpuq.connect(daemon.socket) as gpu:
            gpu.run(nap(0.001))
            stored = gpu.detach(nap(queue_limit=600))
            wait_until_running(gpu)
        daemon.process.terminate()
        daemon.process.wait()
        with contextlib.closing(sqlite3.connect(f"{daemon.folder.name}/jobs.db")) as store, store:
            store.execute("UPDATE jobs SET submitted_ms = submitted_ms - 3600000")
        daemon.start()
        with gpuq.connect(daemon.socket) as gpu:
            wait_until(lambda: gpu.open_detached(stored.id).done() or is_running(gpu))
            assert gpu.open_detached(stored.id).cancel()


def is_running(gpu):
    return gpu.request("status")["jobs"]["running"] > 0


def test_a_job_that_expires_names_its_whole_limit():
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        gpu.request("pause")
        with pytest.raises(gpuq.Expired, match="its limit of 500 ms"):
            gpu.detach(nap(queue_limit=0.5)).result(PATIENCE_S)


def test_cancelling_a_job_as_it_ends_says_which_came_first(gpu):
    for i in range(60):
        stored = gpu.detach(fill(np.zeros(4, "i4"), 1))
        time.sleep(i / 5000)
        if stored.cancel():
            with pytest.raises(gpuq.Cancelled):
                stored.result(PATIENCE_S)
        else:
            assert stored.result(PATIENCE_S).ok
        stored.forget()
