"""A future behaves the same whether or not anything watched it before its job ended."""

import asyncio
import concurrent.futures
import random
import signal
import sys
import threading
import weakref

import gpuq
import numpy as np
import pytest
from support import CRASH, PATIENCE_S, fill, nap, start_script, wait_until


def one():
    return np.zeros(1, np.int32)


@pytest.fixture(params=["watched", "unwatched"])
def submit(request, gpu):
    def submit(job):
        future = gpu.submit(job)
        if request.param == "watched":
            future.add_done_callback(lambda _: None)
        return future

    return submit


def test_one_that_has_succeeded_says_so_in_every_way(submit):
    future = submit(fill(one(), 7))
    result = future.result()
    called = []
    future.add_done_callback(called.append)
    assert result.outputs[0] == 7 and future.result() is result and called == [future]
    assert future.done() and future.exception(0) is None and not future.cancel()
    assert concurrent.futures.wait([future], 0).done == {future}
    assert "finished" in repr(future)


def test_one_that_has_failed_raises_one_error(submit):
    future = submit(CRASH.job(grid=1, block=1))
    with pytest.raises(gpuq.Fault) as raised:
        future.result()
    assert future.done() and future.exception(0) is raised.value and not future.cancel()


@pytest.mark.parametrize("timeout", [-1, 0, 0.01])
def test_a_wait_that_times_out_leaves_the_job_alone(submit, timeout):
    for wait in (gpuq.Future.result, gpuq.Future.exception):
        future = submit(nap())
        with pytest.raises(concurrent.futures.TimeoutError):
            wait(future, timeout)
        assert not future.done() and future.cancel()
        with pytest.raises(concurrent.futures.CancelledError):
            wait(future)


def test_cancelling_too_late_changes_nothing(gpu, submit):
    future = submit(nap())
    gpu.close(cancel=True)
    assert not future.cancel() and isinstance(future.exception(0), gpuq.Cancelled)


def test_inputs_and_residents_are_let_go_though_nobody_asks_for_the_result(gpu, submit):
    def resident_bytes():
        return sum(device["resident_bytes"] for device in gpu.request("status")["devices"])

    array, resident = np.ones(8, np.float32), gpu.resident(8, np.float32)
    held = weakref.ref(array)
    future = submit(gpuq.Job(gpuq.Copy(gpuq.InOut(resident), gpuq.In(array))))
    assert resident_bytes() > 0
    del array, resident
    wait_until(lambda: held() is None and resident_bytes() == 0)
    assert future.result().ok


def test_a_dropped_future_still_fills_its_output(gpu, submit):
    output = one()
    submit(fill(output, 3))
    gpu.flush()
    assert output == 3


def test_cancelling_a_task_as_it_begins_to_await_stops_the_job(submit):
    async def main():
        future = submit(nap())
        task = asyncio.ensure_future(future)
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and future.cancelled()

    asyncio.run(main())


def test_a_task_that_is_cancelled_again_still_outlasts_its_job(daemon, submit):
    async def main():
        future = submit(nap())
        task = asyncio.ensure_future(future)
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            for _ in range(10):
                await asyncio.sleep(0)
                task.cancel()
            assert future.done() or not task.done()
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        await asyncio.wait([task])
        assert task.cancelled() and future.cancelled()

    asyncio.run(main())


@pytest.mark.skipif(sys.version_info < (3, 11), reason="asyncio.wait() makes the tasks itself")
def test_asyncio_wait_is_told_to_use_tasks_and_does_not_hang(submit):
    async def main():
        future = submit(nap(0.05))
        with pytest.raises(TypeError, match="ensure_future"):
            await asyncio.wait([future], timeout=PATIENCE_S)
        tasks = {asyncio.ensure_future(future), asyncio.wrap_future(future)}
        assert await asyncio.wait(tasks, timeout=PATIENCE_S) == (tasks, set())

    asyncio.run(main())


def test_awaiting_in_a_callback_is_an_error_and_not_a_deadlock(gpu):
    seen = concurrent.futures.Future()

    async def main():
        with pytest.raises(gpuq.Invalid) as raised:
            await gpu.submit(nap())
        seen.set_result(raised.value)

    gpu.submit(nap()).add_done_callback(lambda _: asyncio.run(main()))
    gpu.request("cancel", all=True)
    assert "callback" in str(seen.result(PATIENCE_S))


def test_a_callback_that_exits_does_not_hide_a_cancellation(gpu, monkeypatch):
    monkeypatch.setattr(threading, "excepthook", lambda _: None)
    future = gpu.submit(nap())
    future.add_done_callback(sys.exit)

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.01)

    asyncio.run(main())
    assert concurrent.futures.wait([future], PATIENCE_S).done == {future}


@pytest.mark.parametrize(
    "waiting", ["future.result()", "concurrent.futures.wait([future])", "asyncio.run(main())"]
)
def test_a_forked_child_is_told_that_it_cannot_wait(daemon, waiting):
    script = f"""
        import asyncio, concurrent.futures, warnings
        async def main():
            await future
        warnings.simplefilter("ignore")
        future = gpuq.connect().submit(nap())
        if os.fork() == 0:
            try:
                {waiting}
            except gpuq.Invalid as error:
                print("fork" in str(error))
            sys.exit()
        print(os.wait()[1], future.cancel())
        """
    with start_script(script, daemon.socket) as process:
        assert process.communicate(timeout=PATIENCE_S) == ("True\n0 True\n", "")


def test_threads_that_meet_at_a_future_as_it_ends_agree(gpu):
    rounds, called, futures = 400, [], []
    meeting = threading.Barrier(3, lambda: futures.append(gpu.submit(fill(one(), len(futures)))))
    ways = [
        lambda future: None,
        gpuq.Future.done,
        gpuq.Future.cancel,
        gpuq.Future.exception,
        lambda future: concurrent.futures.wait([future], PATIENCE_S),
    ]

    def take_part(seed):
        choose = random.Random(seed).choice
        for index in range(rounds):
            meeting.wait(PATIENCE_S)
            future = futures[index]
            try:
                choose(ways)(future)
                assert future.result(PATIENCE_S).outputs[0] == index
                assert future.done() and not future.cancelled()
            except concurrent.futures.CancelledError:
                assert future.cancelled()
            future.add_done_callback(called.append)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            list(pool.map(take_part, range(3)))
    finally:
        sys.setswitchinterval(interval)
    gpu.flush()
    assert sorted(map(id, called)) == sorted(map(id, futures * 3))
    assert concurrent.futures.wait(futures, 0).done == set(futures)


@pytest.mark.parametrize("call", ["futures[0].done()", "concurrent.futures.wait(futures, 0)"])
def test_ctrl_c_in_any_call_leaves_no_future_locked(daemon, call):
    script = f"""
        import concurrent.futures, itertools, threading, traceback
        def interrupt(frame, event, _):
            # An Event can be left locked too, but that is the standard library's own affair.
            selves = [each.f_locals.get("self") for each, _ in traceback.walk_stack(frame)]
            in_event = threading.Event in map(type, selves)
            if event in ("call", "return") and not in_event and next(events) == count:
                raise KeyboardInterrupt
            return interrupt
        gpu = gpuq.connect()
        for count in itertools.count():
            futures, events = [gpu.submit(nap(0.002)) for _ in range(2)], itertools.count()
            sys.settrace(interrupt)
            try:
                {call}
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
            gpu.flush()
            assert all(future.result().ok for future in futures)
        print(count > 5)
        """
    with start_script(script, daemon.socket) as process:
        try:
            assert process.communicate(timeout=PATIENCE_S) == ("True\n", "")
        finally:
            process.kill()
