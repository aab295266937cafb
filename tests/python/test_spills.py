"""Residents that exceed device memory, and that make way for jobs."""

import json

import gpuq
import numpy as np
import pytest
from cuda_arrays import driver
from gpuq import In, InOut, Out, Scratch
from moving import (
    MIB,
    MIX,
    START,
    WORDS,
    cli,
    client_of,
    ending,
    held_bytes,
    hold,
    mix,
    mixed,
    moved_bytes,
    noise,
    several,
    simulated,
    spilled_bytes,
)
from support import jobs, wait_until

# With its guards, a block takes a chunk of 10 MiB, so that the quota holds four.
BLOCK, QUOTA = 9 * MIB, "quotas.device_memory=40M"


@pytest.fixture(scope="module")
def daemon():
    with several(2, QUOTA) as daemon:
        yield daemon


@pytest.fixture
def gpu(daemon):
    with gpuq.connect(daemon.socket, devices=[0]) as gpu:
        wait_until(lambda: not any(held_bytes(gpu)))
        # A kernel's first launch works on copies, which would take room of their own.
        gpu.run(hold(Scratch(1, "u1")))
        gpu.run(mix(Out(np.empty_like(START)), START, START))
        yield gpu
        gpu.close(cancel=True)


def blocks(gpu, count, size_bytes=BLOCK, **options):
    values = [noise(size_bytes, seed) for seed in range(count)]
    return [gpu.upload(value, **options) for value in values], values


def step(gpu, resident, value, **options):
    value[:WORDS] = mixed(value[:WORDS], START, START)
    return gpu.submit(mix(resident, START, START, **options))


def assert_hold(residents, values):
    for resident, value in zip(residents, values, strict=True):
        assert (resident.download() == value).all()


def cost_of(gpu, job):
    before = moved_bytes(gpu)
    gpu.run(job)
    return moved_bytes(gpu) - before


def paused(daemon, gpu, submit):
    """The daemon has all of the jobs before any ends."""
    cli(daemon, "pause")
    try:
        futures = submit()
        jobs(gpu)
    finally:
        cli(daemon, "resume")
    return futures


def states(gpu):
    return [job["state"] for job in jobs(gpu) if job["kernel"] != "(move)"]


# ---- More than fits


@pytest.mark.parametrize("sizes", [[BLOCK] * 8, [MIB] * 80, [3, 17 * MIB, 5 * MIB, 11 * MIB] * 3])
def test_pipelined_jobs_stream_through_twice_the_quota(gpu, sizes):
    values = [noise(max(size, 4 * WORDS), seed) for seed, size in enumerate(sizes)]
    residents = [gpu.upload(value) for value in values]
    assert spilled_bytes(gpu) >= sum(sizes) - 40 * MIB
    total, expected, futures = gpu.upload(START), START, []
    for _ in range(3):
        for resident, value in zip(residents, values, strict=True):
            futures += [step(gpu, resident, value), gpu.submit(mix(total, resident, START))]
            expected = mixed(expected, value[:WORDS], START)
    assert {ending(future) for future in futures} == {"ok"}
    assert held_bytes(gpu)[0] <= 40 * MIB
    assert_hold([*residents, total], [*values, expected])


@simulated
@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_residents_exceed_the_gpu(isolation):
    with client_of(several(1, f"daemon.isolation={isolation}", memory="128M")) as gpu:
        residents, values = blocks(gpu, 8, 31 * MIB)
        futures = [step(gpu, *pair) for pair in [*zip(residents, values, strict=True)] * 2]
        assert {ending(future) for future in futures} == {"ok"}
        assert_hold(residents, values)


def test_a_new_one_with_no_room_is_zeros_and_is_transferred_in_place(gpu):
    residents, _ = blocks(gpu, 4)
    before, data = moved_bytes(gpu), noise(MIB, 9)
    spilled = gpu.resident(BLOCK // 4, "u4")
    assert spilled_bytes(gpu) == BLOCK
    spilled.upload(data, start=1024)
    expected = np.zeros(BLOCK // 4, "u4")
    expected[1024 : 1024 + data.size] = data
    assert (spilled.download() == expected).all()
    assert (spilled.download(np.empty(5, "u4"), start=1025) == data[1:6]).all()
    assert moved_bytes(gpu) == before
    gpu.run(hold(InOut(spilled)))
    assert (spilled.download() == expected).all() and len(residents) == 4


def test_a_named_one_is_listed_as_spilled_and_serves_other_connections(daemon, gpu):
    residents, values = blocks(gpu, 4)
    gpu.upload(values[0], name="cold")
    (entry,) = json.loads(cli(daemon, "residents", "--json"))["residents"]
    assert entry["spilled"] and "spilled" in cli(daemon, "residents")
    with gpuq.connect(daemon.socket, private=True) as other:
        theirs, value = other.open_resident("cold"), values[0].copy()
        assert ending(step(other, theirs, value)) == "ok"
        assert_hold([theirs, *residents], [value, *values])
    gpu.remove_resident("cold")


def test_the_quota_of_host_memory_holds_and_still_lets_them_take_turns():
    with client_of(several(1, QUOTA, "quotas.spilled_memory=18M")) as gpu:
        residents, values = blocks(gpu, 6)
        with pytest.raises(gpuq.Busy, match=r"device_memory.*spilled_memory"):
            gpu.resident(BLOCK, "u1")
        with pytest.raises(gpuq.Busy, match=r"device_memory.*spilled_memory"):
            gpu.run(hold(Scratch(BLOCK, "u1")))
        futures = [step(gpu, *pair) for pair in [*zip(residents, values, strict=True)] * 3]
        assert {ending(future) for future in futures} == {"ok"}
        assert spilled_bytes(gpu) <= 18 * MIB
        assert_hold(residents, values)


def test_an_eviction_that_would_run_out_of_descriptors_is_not_begun():
    with client_of(several(1, "quotas.device_memory=4M", "quotas.descriptors=50")) as gpu:
        residents, values = blocks(gpu, 100, 4000)
        with pytest.raises(gpuq.Busy, match=r"device_memory.*quotas.descriptors"):
            gpu.run(hold(Scratch(3 * MIB, "u1")))
        assert moved_bytes(gpu) == 0
        assert_hold(residents, values)


def test_they_take_turns_with_little_pinned_memory_to_spare():
    with client_of(several(1, QUOTA, "quotas.pinned_memory=40M")) as gpu:
        residents = [gpu.resident(BLOCK // 4, "u4") for _ in range(6)]
        values = [0 * START for _ in residents]
        for _ in range(3):
            futures = [step(gpu, *pair) for pair in zip(residents, values, strict=True)]
            assert {ending(future) for future in futures} == {"ok"}
        for resident, value in zip(residents, values, strict=True):
            assert (resident.download(np.empty_like(START)) == value).all()


def test_spare_host_copies_make_way_for_a_clients_memory():
    with client_of(several(1, QUOTA, "quotas.pinned_memory=90M")) as gpu:
        residents = [gpu.resident(30 * MIB, "u1") for _ in range(2)]
        for resident in residents * 2:
            gpu.run(hold(InOut(resident)))
        assert gpu.empty(45 * MIB, "u1").nbytes == 45 * MIB


@pytest.mark.parametrize("size_bytes", [25 * MIB, 20 * MIB])
def test_a_job_whose_residents_cannot_fit_together_is_too_large(gpu, size_bytes):
    residents, values = blocks(gpu, 2, size_bytes)
    with pytest.raises(gpuq.TooLarge, match="device_memory"):
        gpu.run(hold(*map(In, residents)))
    assert_hold(residents, values)


@pytest.mark.parametrize("stride", [5, 10])
def test_a_job_gathers_small_residents_from_more_allocations_than_fit(gpu, stride):
    residents, values = blocks(gpu, 200, 300_000)
    futures = []
    for first in range(3):
        chosen = range(first, len(residents), stride)
        launches = [
            MIX.launch(InOut(residents[i]), In(START), In(START), np.uint32(1), np.int32(0),
                       grid=1, block=WORDS)
            for i in chosen
        ]  # fmt: skip
        futures.append(gpu.submit(gpuq.Job(*launches)))
        for i in chosen:
            values[i][:WORDS] = mixed(values[i][:WORDS], START, START)
    assert {ending(future) for future in futures} == {"ok"}
    assert_hold(residents, values)


# ---- Making way


def test_a_small_residents_neighbours_make_way_for_its_job(gpu):
    residents, values = blocks(gpu, 100, 300_000)
    for resident in residents[::33]:
        gpu.run(hold(InOut(resident), Scratch(37 * MIB, "u1")))
    assert_hold(residents, values)


def test_residents_make_way_for_a_jobs_buffers(gpu):
    residents, values = blocks(gpu, 4)
    gpu.run(hold(Scratch(25 * MIB, "u1"), In(residents[0])))
    assert spilled_bytes(gpu) == 3 * BLOCK
    gpu.run(hold(Scratch(35 * MIB, "u1")))
    assert spilled_bytes(gpu) == 4 * BLOCK
    assert_hold(residents, values)


@simulated
def test_they_make_way_on_the_gpu_too():
    with client_of(several(1, memory="256M")) as gpu:
        (resident,), (value,) = blocks(gpu, 1, 150 * MIB)
        gpu.run(hold(Scratch(120 * MIB, "u1")))
        assert ending(step(gpu, resident, value)) == "ok"
        assert_hold([resident], [value])


def test_a_mapped_resident_never_moves(gpu):
    driver()
    mapped = gpu.resident(25 * MIB, "u1")
    mapped.__dlpack_device__()
    residents, values = blocks(gpu, 3)
    futures = [step(gpu, *pair) for pair in [*zip(residents, values, strict=True)] * 2]
    assert {ending(future) for future in futures} == {"ok"}
    assert spilled_bytes(gpu) == 2 * BLOCK
    with pytest.raises(gpuq.Busy, match="device_memory"):
        gpu.run(hold(Scratch(20 * MIB, "u1")))
    assert_hold(residents, values)


@pytest.mark.parametrize("size_bytes", [4000, BLOCK])
def test_a_spilled_one_comes_back_to_be_mapped(gpu, size_bytes):
    driver()
    (resident,), (value,) = blocks(gpu, 1, size_bytes)
    gpu.run(hold(Scratch(39 * MIB, "u1")))
    others, values = blocks(gpu, 4)
    resident.__dlpack_device__()
    assert ending(step(gpu, resident, value)) == "ok"
    assert spilled_bytes(gpu) == BLOCK
    assert_hold([resident, *others], [value, *values])


def test_stale_copies_go_first_then_duplicates_then_sole_copies(daemon):
    with gpuq.connect(daemon.socket) as gpu:
        wait_until(lambda: not any(held_bytes(gpu)))
        residents, _ = blocks(gpu, 2, device=0)
        for use, resident in zip((In, InOut), residents, strict=True):
            gpu.run(hold(use(resident), device=1))
        # Those on GPU 0 are a duplicate and a stale copy.
        assert cost_of(gpu, hold(Scratch(BLOCK, "u1"), device=0)) == 0
        assert cost_of(gpu, hold(Scratch(2 * BLOCK, "u1"), device=0)) == 0
        assert spilled_bytes(gpu) == 0
        gpu.run(hold(Scratch(3 * BLOCK, "u1"), device=0))
        assert spilled_bytes(gpu) == BLOCK


def test_one_that_was_only_read_is_not_written_back(gpu):
    residents, _ = blocks(gpu, 2, 30 * MIB)
    gpu.run(hold(In(residents[1])))
    assert cost_of(gpu, hold(In(residents[0]))) == 30 * MIB
    assert cost_of(gpu, hold(InOut(residents[1]))) == 30 * MIB
    assert cost_of(gpu, hold(In(residents[0]))) == 60 * MIB


def test_the_one_that_is_needed_last_is_evicted(daemon, gpu):
    """Evicting the one that was used least lately would move all of them in every pass."""
    order = gpu.upload(START)
    residents = [gpu.resident(5 * MIB // 4, "u4") for _ in range(7)]
    before = moved_bytes(gpu)
    chain = [hold(InOut(resident), InOut(order)) for resident in residents] * 10
    futures = paused(daemon, gpu, lambda: [gpu.submit(job) for job in chain])
    assert {ending(future) for future in futures} == {"ok"}
    assert moved_bytes(gpu) - before < len(chain) * 5 * MIB


# ---- While a job waits


def test_it_blocks_no_download_free_or_small_job(gpu):
    (busy, freed, spilled), values = blocks(gpu, 3, 17 * MIB)
    running = gpu.submit(hold(InOut(busy), seconds=50))
    wait_until(lambda: states(gpu) == ["running"])
    waiting = gpu.submit(hold(Scratch(30 * MIB, "u1")))
    assert_hold([freed, spilled], values[1:])
    freed.free()
    gpu.run(mix(Out(np.empty_like(START)), START, START))
    assert not (running.done() or waiting.done())
    assert sorted(states(gpu)) == ["queued", "running"]
    running.cancel()
    assert ending(waiting) == "ok"


def test_it_does_not_wait_for_a_long_job_if_other_residents_can_go(gpu):
    (busy, idle, spilled), _ = blocks(gpu, 3, 17 * MIB)
    running = gpu.submit(hold(In(busy), seconds=50))
    after = gpu.submit(hold(InOut(busy)))
    gpu.run(hold(InOut(spilled)))
    assert not (running.done() or after.done()) and idle.nbytes == spilled_bytes(gpu)


def test_a_stream_of_small_jobs_does_not_starve_it(gpu):
    (resident,), (value,) = blocks(gpu, 1, 20 * MIB)
    stream = [
        gpu.submit(hold(InOut(resident), Scratch(MIB, "u1"), seconds=0.002)) for _ in range(8)
    ]
    waiting = gpu.submit(hold(Scratch(30 * MIB, "u1")))

    def keep_streaming():
        assert ending(stream.pop(0)) == "ok"
        stream.append(gpu.submit(hold(InOut(resident), Scratch(MIB, "u1"), seconds=0.02)))
        return waiting.done()

    wait_until(keep_streaming)
    assert {ending(future) for future in [waiting, *stream]} == {"ok"}
    assert_hold([resident], [value])


def waiting_chain(gpu):
    """A long job, and a spilled resident that cannot come back while it runs."""
    (busy, spilled), (_, value) = blocks(gpu, 2, 25 * MIB)
    running = gpu.submit(hold(In(busy), seconds=50))
    wait_until(lambda: states(gpu) == ["running"])
    return running, spilled, value


@pytest.mark.parametrize("how", ["cancelled", "expired", "too_large"])
def test_a_writer_that_ends_there_spoils_only_the_jobs_after_it(gpu, how):
    running, spilled, value = waiting_chain(gpu)
    before = step(gpu, spilled, value)
    options = {"expired": {"queue_limit": 0.05}, "too_large": {"heap": 60 * MIB}}.get(how, {})
    writer = gpu.submit(mix(spilled, START, START, **options))
    after = gpu.submit(hold(In(spilled)))
    if how == "cancelled":
        writer.cancel()
    assert ending(writer) == how and not before.done()
    running.cancel()
    assert (ending(before), ending(after)) == ("ok", "interrupted")
    spilled.recover()
    assert_hold([spilled], [value])


def test_its_resident_may_be_freed_and_its_connection_closed(daemon, gpu):
    running, spilled, value = waiting_chain(gpu)
    out = np.empty_like(START)
    reader = gpu.submit(mix(Out(out), spilled, spilled))
    spilled.free()
    with gpuq.connect(daemon.socket) as leaving:
        theirs = leaving.resident(25 * MIB, "u1")
        for _ in range(50):
            leaving.submit(hold(InOut(theirs)))
        leaving.close(cancel=True)
    wait_until(lambda: len(states(gpu)) == 2)
    running.cancel()
    assert ending(reader) == "ok"
    assert (out == mixed(0, value[:WORDS], value[:WORDS])).all()


def test_a_daemon_stops_while_it_waits():
    daemon = several(1, QUOTA, "daemon.grace=0")
    with daemon, gpuq.connect(daemon.socket) as gpu:
        running, spilled, value = waiting_chain(gpu)
        waiting = step(gpu, spilled, value)
        wait_until(lambda: len(states(gpu)) == 2)
        daemon.process.terminate()
        assert (ending(running), ending(waiting)) == ("interrupted", "interrupted")
        assert daemon.process.wait() == 0


# ---- Failures


def test_damage_and_what_can_be_recovered_survive_eviction(gpu):
    (refused, crashed), values = blocks(gpu, 2, 17 * MIB)
    assert ending(gpu.submit(mix(refused, START, START, shared=1 << 30))) == "invalid"
    assert ending(gpu.submit(mix(crashed, START, START, crashes=True))) == "fault"
    gpu.run(hold(Scratch(35 * MIB, "u1")))
    for resident in (refused, crashed):
        with pytest.raises(gpuq.Interrupted, match="damaged"):
            resident.download()
        with pytest.raises(gpuq.Interrupted, match="damaged"):
            gpu.run(hold(In(resident)))
    refused.recover()
    with pytest.raises(gpuq.Interrupted, match="cannot be recovered"):
        crashed.recover()
    crashed.upload(values[1])
    for resident, value in zip((refused, crashed), values, strict=True):
        assert ending(step(gpu, resident, value)) == "ok"
    assert_hold([refused, crashed], values)


@simulated
@pytest.mark.parametrize("call", ["cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync", "cuMemHostRegister"])
def test_an_executor_that_dies_in_a_move_loses_nothing(tmp_path, call):
    armed, fired = tmp_path / "armed", tmp_path / "fired"
    faults = {
        "GPUQ_SIM_FAULTS": f"die,call={call},nth=2,while={armed},fired={fired};late-copy,ms=2"
    }
    with client_of(several(1, QUOTA, environment=faults)) as gpu:
        residents, values = blocks(gpu, 8)
        gpu.run(hold(In(residents[0])))
        armed.touch()
        futures = [gpu.submit(hold(In(resident))) for resident in residents * 2]
        assert {ending(future) for future in futures} == {"ok"} and fired.exists()
        assert_hold(residents, values)
