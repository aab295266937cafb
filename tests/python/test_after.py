"""Jobs that are held until others have ended."""

import random

import gpuq
import numpy as np
import pytest
from support import CRASH, FILL, NAP, PATIENCE_S, SAXPY, Daemon, fill, nap

N = 8


def add(x, y, factor=1):
    """y += factor x"""
    arguments = np.int32(N), np.float32(factor), gpuq.In(x), gpuq.InOut(y)
    return SAXPY.job(*arguments, grid=1, block=N)


def ones():
    return np.ones(N, "f4")


def test_inputs_are_read_when_the_job_is_let_go(gpu):
    x, y, z = ones(), ones(), ones()
    first = gpu.submit(add(x, y), after=gpu.submit(nap(0.1)))
    gpu.submit(add(y, z, 10), after=[first]).result(PATIENCE_S)
    assert z.tolist() == [21] * N


def test_a_chain_may_be_longer_than_the_bound(daemon):
    x, y = ones(), ones()
    with gpuq.connect(daemon.socket, max_in_flight=3) as gpu:
        last = ()
        for _ in range(200):
            last = gpu.submit(add(x, y), after=last)
    assert y.tolist() == [201] * N


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_failure_is_named_all_along_a_chain(gpu, has_ended):
    y = ones()
    last = crash = gpu.submit(CRASH.job(grid=1, block=1))
    if has_ended:
        crash.exception(PATIENCE_S)
    for _ in range(3):
        last = gpu.submit(add(ones(), y), after=[last])
    error = last.exception(PATIENCE_S)
    assert isinstance(error, gpuq.Interrupted)
    assert f"after job {crash.exception().result.id}, which ended fault" in error.message
    assert y.tolist() == [1] * N


def test_a_held_job_is_cancelled_without_waiting(gpu):
    slow = gpu.submit(nap())
    held = gpu.submit(add(ones(), ones()), after=slow)
    behind = gpu.submit(add(ones(), ones()), after=[slow, held])
    assert held.cancel()
    assert "which ended cancelled" in behind.exception(PATIENCE_S).message
    assert not slow.done()


def test_a_held_job_keeps_its_place_on_a_resident(gpu):
    y = gpu.upload(ones())
    gpu.submit(add(ones(), y), after=gpu.submit(nap(0.1)))
    gpu.submit(add(y, y))
    assert y.download().tolist() == [4] * N


@pytest.mark.parametrize("held, later", [(0, 1), (1, 0), (1, 2)])
def test_it_does_so_through_every_handle_of_a_named_one(gpu, held, later):
    handles = [gpu.upload(ones(), name="y"), gpu.open_resident("y"), gpu.open_resident("y")]
    gpu.open_resident("y").free()
    gpu.request("pause")
    gpu.submit(add(ones(), handles[held]), after=gpu.submit(add(ones(), ones())))
    gpu.submit(add(handles[later], handles[later]))
    gpu.request("resume")
    assert handles[later].download().tolist() == [4] * N
    gpu.remove_resident("y")


def test_a_writer_that_never_runs_damages_its_resident_in_its_turn(gpu):
    y, seen = gpu.upload(ones()), ones()
    reader = gpu.submit(add(y, seen), after=gpu.submit(nap(0.2)))
    gpu.submit(add(ones(), y), after=gpu.submit(NAP.job(grid=1, block=1)))
    with pytest.raises(gpuq.Interrupted, match="waited for other jobs"):
        y.download()
    assert reader.result(PATIENCE_S).outputs[0].tolist() == [2] * N


def test_recovering_waits_for_a_writer_that_is_held(gpu):
    y = gpu.upload(ones())
    writer = gpu.submit(add(ones(), y), after=gpu.submit(nap(timeout=0.2)))
    y.recover()
    assert y.download().tolist() == [1] * N
    assert isinstance(writer.exception(PATIENCE_S), gpuq.Interrupted)


def test_built_ins_with_gaps_wait_and_are_waited_for(gpu):
    wide, product = np.zeros((4, 16), "f4"), np.zeros((4, 16), "f4")
    a = np.arange(16, dtype="f4").reshape(4, 4)
    last = gpu.submit(nap(0.1))
    last = gpu.submit(gpuq.Job(gpuq.Matmul(a, a, out=wide[:, :4])), after=last)
    last = gpu.submit(gpuq.Job(gpuq.Matmul(wide[:, :4], a, out=product[:, :4])), after=last)
    total = gpu.submit(gpuq.Job(gpuq.Reduce("sum", product)), after=last)
    assert total.result(PATIENCE_S).outputs[0] == (a @ a @ a).sum()


def test_jobs_let_go_together_share_the_quota_of_pinned_memory():
    with Daemon(flags=["--set", "quotas.pinned_memory=64M"]) as d, gpuq.connect(d.socket) as gpu:
        large, gate = np.zeros(5 << 20, "i4"), gpu.submit(nap(0.1))
        job = FILL.job(gpuq.In(large), np.int32(0), grid=1, block=1)
        for future in [gpu.submit(job, after=gate) for _ in range(12)]:
            future.result(PATIENCE_S)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_graph_gives_its_serial_result(gpu, seed):
    chance = random.Random(seed)
    arrays, serial = [ones() for _ in range(6)], [ones() for _ in range(6)]
    users, failed, futures = {}, set(), []
    for _ in range(80):
        x, y = chance.sample(range(6), 2)
        after = [users[i] for i in (x, y) if i in users]
        is_wrong = len(futures) > 60 and chance.random() < 0.1
        job = NAP.job(grid=1, block=1) if is_wrong else add(arrays[x], arrays[y], -1)
        users[x] = users[y] = future = gpu.submit(job, after=after)
        futures.append(future)
        if is_wrong or failed.intersection(after):
            failed.add(future)
        else:
            serial[y] -= serial[x]
    assert {future for future in futures if future.exception(PATIENCE_S)} == failed
    assert np.array_equal(arrays, serial)


def test_held_jobs_end_with_their_connection():
    with Daemon() as daemon:
        for end, error in [("close", gpuq.Cancelled), ("kill", gpuq.Disconnected)]:
            gpu = gpuq.connect(daemon.socket)
            y = gpu.upload(ones())
            held = gpu.submit(add(ones(), y), after=gpu.submit(nap()))
            behind = gpu.submit(add(y, ones()))
            daemon.kill() if end == "kill" else gpu.close(cancel=True)
            assert isinstance(held.exception(PATIENCE_S), error)
            assert isinstance(behind.exception(PATIENCE_S), error)
            gpu.close()


def test_what_cannot_be_waited_for_is_refused(gpu, daemon):
    job = fill(np.zeros(4, "i4"), 1)
    with pytest.raises(TypeError, match="futures of submit"):
        gpu.submit(job, after=[job])
    with gpuq.connect(daemon.socket) as other:
        slow = other.submit(nap())
        with pytest.raises(gpuq.Invalid, match="another connection"):
            gpu.submit(job, after=slow)
        slow.cancel()
