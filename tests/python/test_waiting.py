"""Futures, await, Ctrl-C, and the end of a client, a daemon or the interpreter."""

import asyncio
import concurrent.futures
import gc
import os
import signal
import threading
from pathlib import Path

import gpuq
import numpy as np
import pytest
from support import (
    CRASH,
    PATIENCE_S,
    Daemon,
    fill,
    jobs,
    nap,
    start_script,
    wait_until,
    wait_until_running,
)


def one():
    return np.zeros(1, np.int32)


def test_many_threads_get_their_own_answers_through_a_small_window(daemon):
    with gpuq.connect(daemon.socket, max_in_flight=4) as gpu:

        def work(start):
            futures = [gpu.submit(fill(one(), start + i)) for i in range(100)]
            assert gpu.run(fill(one(), -start)).outputs[0] == -start
            return [future.result().outputs[0][0] for future in futures]

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(work, range(0, 400, 100)))
    assert np.array_equal(np.ravel(answers), range(400))


def test_futures_work_with_the_standard_functions(gpu):
    good, bad = gpu.submit(fill(one(), 1)), gpu.submit(CRASH.job(grid=1, block=1))
    assert set(concurrent.futures.as_completed([good, bad], PATIENCE_S)) == {good, bad}
    assert good.exception() is None and not good.cancel()
    assert isinstance(bad.exception(), gpuq.Fault)
    assert bad.exception().result.status == "fault"


def test_cancel_stops_a_running_kernel(gpu):
    future = gpu.submit(nap())
    wait_until_running(gpu)
    with pytest.raises(concurrent.futures.TimeoutError):
        future.result(0.01)
    assert future.cancel() and future.cancelled()
    assert concurrent.futures.wait([future], PATIENCE_S).done == {future}
    assert jobs(gpu) == []


def test_other_threads_run_while_one_waits(gpu):
    def cancel_it():
        wait_until_running(gpu)
        gpu.close(cancel=True)

    (thread := threading.Thread(target=cancel_it)).start()
    with pytest.raises(gpuq.Cancelled):
        gpu.run(nap())
    thread.join()


def test_await_gives_results_errors_and_cancellation(gpu):
    async def main():
        results = await asyncio.gather(*(gpu.submit(fill(one(), i)) for i in range(20)))
        assert [result.outputs[0] for result in results] == list(range(20))
        with pytest.raises(gpuq.Fault):
            await gpu.submit(CRASH.job(grid=1, block=1))
        future = gpu.submit(nap())
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.1)
        assert future.cancelled()

    asyncio.run(main())


def test_leaving_the_block_waits_for_jobs_that_callbacks_submit(daemon):
    values = np.zeros((10, 1), np.int32)
    with gpuq.connect(daemon.socket) as gpu:

        def chain(index):
            if index < 10:
                gpu.submit(fill(values[index], 1)).add_done_callback(lambda _: chain(index + 1))

        gpu.submit(nap(0.2)).add_done_callback(lambda _: chain(0))
    assert values.all()
    with pytest.raises(gpuq.Disconnected, match="closed"):
        gpu.run(nap())


def test_an_exception_in_the_block_cancels(daemon):
    with pytest.raises(KeyError), gpuq.connect(daemon.socket) as gpu:
        futures = [gpu.submit(nap()) for _ in range(5)]
        raise KeyError
    assert all(isinstance(future.exception(0), gpuq.Cancelled) for future in futures)


def test_a_callback_that_waits_is_an_error_and_not_a_deadlock(gpu):
    seen = concurrent.futures.Future()

    def callback(_):
        try:
            gpu.run(fill(one(), 1))
            gpu.submit(nap()).result()
        except gpuq.Invalid as error:
            seen.set_result(error)

    first = gpu.submit(nap())
    first.add_done_callback(callback)
    gpu.request("cancel", all=True)
    assert "callback" in str(seen.result(PATIENCE_S))


def test_a_dropped_client_finishes_its_jobs_and_then_its_thread(daemon):
    before = set(threading.enumerate())
    future = gpuq.connect(daemon.socket).submit(nap(0.2))
    gc.collect()
    assert future.result().ok
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_dropping_a_client_does_not_wait_for_callbacks_but_exiting_does(daemon):
    script = """
        import threading
        gpu, lock, called = gpuq.connect(), threading.Lock(), threading.Event()
        def callback(_):
            called.set()
            with lock:
                time.sleep(0.1)
                print("finished")
        with lock:
            gpu.submit(nap()).add_done_callback(callback)
            gpu.request("cancel", all=True)
            called.wait()
            del gpu
        """
    with start_script(script, daemon.socket) as process:
        try:
            assert process.communicate(timeout=PATIENCE_S) == ("finished\n", "")
        finally:
            process.kill()


def test_each_thread_that_closes_a_client_waits_for_its_jobs(gpu):
    futures = [gpu.submit(nap()) for _ in range(3)]
    wait_until_running(gpu)

    def close(_):
        gpu.close(cancel=True)
        return all(future.done() for future in futures)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(close, range(4)))


@pytest.mark.parametrize(
    "waiting",
    [
        "gpu.run(nap())",
        "gpu.submit(nap()).result()",
        "gpu.submit(nap()); gpu.close()",
        "with gpu: [gpu.submit(nap()) for _ in range(3)]",
        "asyncio.run(main())",
    ],
)
def test_ctrl_c_cancels(daemon, gpu, waiting):
    script = f"""
        import asyncio
        gpu = gpuq.connect(max_in_flight=1)
        async def main():
            await gpu.submit(nap())
        try:
            {waiting}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            input()
        """
    with start_script(script, daemon.socket) as process:
        wait_until_running(gpu)
        wait_until(lambda: ") S " in Path(f"/proc/{process.pid}/stat").read_text())
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        assert jobs(gpu) == []
        assert process.communicate("\n", PATIENCE_S) == ("", "")


def test_a_signals_handler_may_close_the_client_that_run_is_waiting_on(daemon, gpu):
    script = """
        import signal
        gpu = gpuq.connect()
        signal.signal(signal.SIGTERM, lambda *_: print("closed", gpu.close()))
        print(gpu.run(nap(2)).status)
        """
    with start_script(script, daemon.socket) as process:
        wait_until_running(gpu)
        process.terminate()
        assert process.communicate(timeout=PATIENCE_S) == ("closed None\nok\n", "")


def slow_source():
    """It takes NVRTC's front end a while."""
    lines = (
        f"template <int N> struct T{i} {{ int x[N]; }}; T{i}<{i + 1}> *t{i}();"
        for i in range(10**5)
    )
    return "\n".join(lines)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def compiler_of(pid):
    def compiling():
        maps = {child: Path(f"/proc/{child}/maps").read_text() for child in children(pid)}
        return [child for child in maps if "libnvrtc-builtins" in maps[child]]

    wait_until(compiling)
    return compiling()[0]


@pytest.mark.parametrize("victim", ["interpreter", "compiler"])
def test_ctrl_c_stops_a_compilation_and_a_killed_compiler_is_started_again(daemon, victim):
    script = """
        gpu = gpuq.connect()
        try:
            gpu.load(gpuq.Source(sys.stdin.read()))
            print("compiled", gpu.run(nap(0)).ok)
        except KeyboardInterrupt:
            print("KeyboardInterrupt", gpu.run(nap(0)).ok)
        """
    with start_script(script, daemon.socket) as process:
        process.stdin.write(slow_source())
        process.stdin.close()
        compiler = compiler_of(process.pid)
        if victim == "interpreter":
            process.send_signal(signal.SIGINT)
        else:
            os.kill(compiler, signal.SIGKILL)
        caught = "KeyboardInterrupt" if victim == "interpreter" else "compiled"
        assert process.stdout.read() == f"{caught} True\n"
    assert not Path(f"/proc/{compiler}").exists()


def test_a_compiler_that_has_left_is_replaced(gpu):
    before = set(children(os.getpid()))
    gpu.load(gpuq.Source("__global__ void first() {}"))
    (compiler,) = set(children(os.getpid())) - before
    os.kill(compiler, signal.SIGKILL)
    assert gpu.run(nap(0)).ok


def test_the_interpreter_exits_cleanly_with_jobs_outstanding(daemon):
    script = """
        gpu = gpuq.connect()
        kept = gpu.empty(4, np.int32), gpu.resident(4, np.int32)
        for _ in range(3):
            gpu.submit(nap()).add_done_callback(lambda future: print(future.exception().status))
        """
    with start_script(script, daemon.socket) as process:
        assert process.communicate(timeout=PATIENCE_S) == ("cancelled\n" * 3, "")
    assert process.returncode == 0


def test_a_forked_child_is_refused_and_leaves_its_parent_alone(daemon):
    script = """
        import warnings
        warnings.simplefilter("ignore")
        gpu = gpuq.connect()
        future = gpu.submit(nap(0.5))
        if os.fork() == 0:
            try:
                gpu.run(nap())
            except gpuq.Invalid as error:
                print("fork" in str(error), gpuq.connect().run(nap(0)).ok)
            sys.exit()
        print(os.wait()[1], future.result().ok)
        """
    with start_script(script, daemon.socket) as process:
        assert process.communicate(timeout=PATIENCE_S) == ("True True\n0 True\n", "")


def test_every_future_ends_when_the_daemon_dies():
    with Daemon() as daemon, gpuq.connect(daemon.socket) as gpu:
        futures = [gpu.submit(nap()) for _ in range(5)]
        daemon.kill()
        assert all(isinstance(f.exception(PATIENCE_S), gpuq.Disconnected) for f in futures)
        with pytest.raises(gpuq.Disconnected, match="no daemon"):
            gpuq.connect(daemon.socket)
