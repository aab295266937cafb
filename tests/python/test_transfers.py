"""Transfers that are large, interrupted or seen by other connections: all of one shows, or none."""

import contextlib
import signal
import threading

import gpuq
import numpy as np
import pytest
from gpuq import In, InOut, Scratch
from moving import MIB, START, Sickness, client_of, held_bytes, hold, mix, several, simulated
from support import PATIENCE_S, jobs, start_script, wait_until

# The library's pieces are of 64 MiB.
LARGE = 129 * MIB


@pytest.fixture(scope="module")
def daemon():
    with several(1) as daemon:
        yield daemon


def in_the_background(gpu, function, queued):
    """Starts `function`, and returns its thread once the daemon has that many jobs."""
    thread = threading.Thread(target=function)
    thread.start()
    wait_until(lambda: len(jobs(gpu)) == queued)
    return thread


def test_another_connection_sees_all_of_an_upload(gpu, daemon):
    ours = gpu.resident(LARGE, "u1", name="large")
    with gpuq.connect(daemon.socket) as other:
        theirs, seen = other.open_resident("large"), np.zeros(1, "u1")
        gpu.request("pause")
        uploader = in_the_background(gpu, lambda: ours.upload(np.ones(LARGE, "u1")), queued=1)
        reader = in_the_background(gpu, lambda: theirs.download(seen, LARGE - 1), queued=2)
        gpu.request("resume")
        uploader.join()
        reader.join()
    gpu.remove_resident("large")
    assert seen[0] == 1


def test_an_upload_that_stopped_half_way_cannot_be_recovered(gpu):
    resident, ones, errors = gpu.resident(LARGE, "u1"), np.ones(LARGE, "u1"), []

    def upload():
        with pytest.raises(gpuq.Busy) as refusal:
            resident.upload(ones)
        errors.append(refusal)

    reader = gpu.submit(hold(In(resident), seconds=8))
    uploader = in_the_background(gpu, upload, queued=2)
    gpu.request("drain")  # which runs the piece that it has, and refuses the next
    reader.cancel()
    uploader.join()
    gpu.request("resume")
    assert errors
    with pytest.raises(gpuq.Interrupted, match="cannot be recovered"):
        resident.recover()

    resident.upload(ones)
    with pytest.raises(gpuq.Invalid):
        gpu.run(hold(InOut(resident), block=1 << 20))
    resident.recover()
    assert resident.download().all()


@pytest.mark.parametrize("name", [None, "left"])
def test_an_upload_that_ctrl_c_left_is_not_overtaken(gpu, daemon, name):
    script = f"""
        with gpuq.connect() as gpu:
            resident = gpu.resident({LARGE}, "u1", name={name!r})
            again = gpu.open_resident("left") if resident.name else resident
            gpu.request("pause")
            try:
                resident.upload(np.ones({LARGE}, "u1"))
            except KeyboardInterrupt:
                gpu.request("resume")
            again.upload(np.full(1, 7, "u1"), {LARGE - 1})
            print(*again.download(start={LARGE - 2}))
            if resident.name:
                gpu.remove_resident("left")
        """
    with start_script(script, daemon.socket) as process:
        wait_until(lambda: gpu.request("status")["paused"] and jobs(gpu))
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_S) == ("1 7\n", "")


def test_a_name_comes_with_its_data(gpu, daemon):
    producer = start_script(
        """
        publish = gpuq.Resident._publish
        def stop_first(resident):
            print(flush=True)
            sys.stdin.readline()
            publish(resident)
        gpuq.Resident._publish = stop_first
        with gpuq.connect() as gpu:
            gpu.upload(np.ones(8), name="first")
            gpu.upload(np.ones(8), name="second")
        """,
        daemon.socket,
    )
    with producer:
        producer.stdout.readline()
        with pytest.raises(gpuq.Invalid, match="no resident named first"):
            gpu.open_resident("first")
        print(file=producer.stdin, flush=True)
        producer.stdout.readline()
        producer.kill()
    assert gpu.open_resident("first").download().all()
    assert [each["name"] for each in gpu.request("residents")["residents"]] == ["first"]
    gpu.remove_resident("first")
    wait_until(lambda: held_bytes(gpu) == [0])


def test_of_two_drafts_the_first_to_be_published_has_the_name(gpu):
    first, second = (gpu.request("resident", size=n, name="x", draft=True) for n in (1, 2))
    gpu.request("publish", resident=second["resident"])
    for draft, why in [(first, "already"), (second, "only once")]:
        with pytest.raises(gpuq.Invalid, match=why):
            gpu.request("publish", resident=draft["resident"])
    assert gpu.open_resident("x").nbytes == 2
    gpu.remove_resident("x")
    with pytest.raises(gpuq.Invalid, match="needs a name"):
        gpu.request("resident", size=1, draft=True)


@pytest.mark.parametrize("readers_before", [0, 3])
def test_a_held_writer_that_is_dropped_on_closing_damages(gpu, daemon, readers_before):
    ours = gpu.upload(START, name="dropped")
    gpu.request("pause")
    with gpuq.connect(daemon.socket) as other:
        theirs, first = other.open_resident("dropped"), other.submit(hold(Scratch(1, "u1")))
        for _ in range(readers_before):
            other.submit(hold(In(theirs)), after=first)
        other.submit(mix(theirs, START, START), after=first)
        other.close(cancel=True)
    gpu.request("resume")
    gpu.remove_resident("dropped")
    with pytest.raises(gpuq.Interrupted, match="damaged"):
        ours.download()


def test_only_a_named_resident_is_bound_by_the_quota_of_pinned_memory():
    data = np.arange(10 * MIB, dtype="u4")
    with client_of(several(1, "quotas.pinned_memory=32M")) as gpu:
        assert (gpu.upload(data).download() == data).all()
        named = gpu.upload(data, name="large")
        for transfer in named.download, lambda: named.upload(np.zeros_like(data)):
            with pytest.raises(gpuq.TooLarge, match="pinned_memory"):
                transfer()
        assert (named.download(start=data.size - 5) == data[-5:]).all()


def test_an_idle_connection_leaves_pinned_memory_for_the_others():
    data, daemon = np.ones(20 * MIB, "u1"), several(1, "quotas.pinned_memory=32M")
    with client_of(daemon) as gpu, gpuq.connect(daemon.socket) as other:
        gpu.resident(data.size, "u1", name="large").upload(data)
        gpu.request("status")  # by its answer, the daemon has heard of what was given back
        assert other.open_resident("large").download().all()


def test_a_built_in_leaves_room_for_other_pinned_memory():
    with client_of(several(1, "quotas.pinned_memory=16M")) as gpu:
        kept = gpu.empty(4 * MIB, "u1")
        for mib in (7, 13, 17):
            assert gpu.reduce("sum", np.ones(mib * MIB // 8)) == mib * MIB // 8
        del kept


# ---- A resident that only one GPU can hold


@contextlib.contextmanager
def unequal(**options):
    daemon = several(2, memory="64M,256M", **options)
    with client_of(daemon) as gpu:
        yield daemon, gpu, gpu.resident(48 * MIB, "u1", name="large")


@simulated
def test_its_job_is_busy_while_that_gpu_is_drained():
    with unequal() as (_, gpu, resident):
        gpu.request("drain", device="1", wait=True)
        with pytest.raises(gpuq.Busy, match="GPU 1 is draining"):
            gpu.run(hold(In(resident)))
        resident.upload(np.ones(4, "u1"))
        assert resident.download().sum() == 4


@simulated
def test_its_job_waits_while_that_gpu_is_set_aside(tmp_path):
    sickness = Sickness(tmp_path, 1)
    with unequal(environment=sickness.environment) as (_, gpu, resident):
        sickness.begin(gpu)
        sickness.wait_until_set_aside(gpu)
        waiting = gpu.submit(hold(In(resident)))
        wait_until(lambda: any(job["kernel"] == "hold" for job in jobs(gpu)))
        sickness.end(gpu)
        assert waiting.result(PATIENCE_S).ok


@simulated
def test_a_client_of_the_other_gpu_can_transfer_but_not_run():
    with unequal() as (daemon, _, resident), gpuq.connect(daemon.socket, devices=0) as limited:
        theirs = limited.open_resident("large")
        theirs.upload(np.ones(4, "u1"))
        assert theirs.download().sum() == resident.download().sum() == 4
        with pytest.raises(gpuq.TooLarge):
            limited.run(hold(In(theirs)))
