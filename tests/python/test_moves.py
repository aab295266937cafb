"""Residents on several GPUs: moving, waiting for memory, recovering, draining and sharing."""

import json
import os
import subprocess
import sys

import gpuq
import ml_dtypes
import numpy as np
import pytest
from gpuq import In, InOut, Out, Scratch
from moving import (
    MIB,
    START,
    Sickness,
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
from support import HERE, jobs, wait_until, wait_until_running


@pytest.fixture(scope="module")
def daemon():
    with several(4) as daemon:
        yield daemon


@pytest.fixture
def small():
    """Nothing is spilled, so what does not fit must wait or be refused."""
    with client_of(several(2, "quotas.spilled_memory=0", memory="256M")) as gpu:
        yield gpu


# ---- Moving


def test_a_job_names_residents_that_are_anywhere(gpu):
    a, b = np.arange(6, dtype="f4").reshape(2, 3), np.ones((3, 2), "f4")
    assert (gpu.matmul(gpu.upload(a, device=1), gpu.upload(b, device=2)) == a @ b).all()


def test_every_byte_moves(gpu):
    before = moved_bytes(gpu)
    data = np.random.default_rng(1).integers(0, 256, 9 * MIB + 3, "u1")
    resident, empty = gpu.upload(data), gpu.resident(0, "u1")
    for device in range(4):
        gpu.run(hold(InOut(resident), InOut(empty), device=device))
        assert (resident.download() == data).all()
    assert moved_bytes(gpu) - before >= 3 * data.nbytes


def test_first_launches_that_read_one_large_resident_do_not_blame_each_other():
    with client_of(several(1, "daemon.spares=2")) as gpu:
        # This gives one of the trial executors other addresses.
        gpu.run(hold(In(gpu.resident(9 * MIB, "u1"))))
        shared = gpu.resident(5 * MIB, "u1")
        sources = [gpuq.Source.open(HERE / "moves.cu", defines={"VARIANT": i}) for i in range(6)]
        for source in sources:
            gpu.load(source)
        readers = [
            gpu.submit(hold(In(shared), seconds=0.2, kernel=source.kernel("hold")))
            for source in sources
        ]
        assert [ending(reader) for reader in readers] == ["ok"] * 6


def test_a_large_resident_has_no_neighbours_for_a_first_launch_to_overwrite():
    """Such a launch paints the rest of the resident's allocation, to find stray writes."""
    with client_of(several(1)) as gpu:
        # The last of the first nine opens an allocation of 8 MiB.
        sizes = [MIB - 4096] * 9 + [5 * MIB] + [MIB - 4096] * 2
        values = [noise(size, seed) for seed, size in enumerate(sizes)]
        residents = [gpu.upload(value) for value in values]
        gpu.run(hold(In(residents[9])))
        for resident, value in zip(residents, values, strict=True):
            assert (resident.download() == value).all()


def test_one_made_for_a_gpu_goes_home_and_leaves_no_copies(small):
    resident, zeros = small.upload(START, device=1), 0 * START
    small.run(mix(resident, zeros, zeros, device=0))
    wait_until(lambda: held_bytes(small)[0] == 0)
    assert small.run(mix(resident, zeros, zeros)).device == small.devices[1].uuid
    assert (resident.download() == 9 * START + 4).all()


@simulated
def test_a_copy_makes_way_for_a_new_resident(small):
    resident = small.resident(130 * MIB, "u1", device=0)
    small.run(hold(In(resident), device=1))
    assert small.resident(130 * MIB, "u1", device=1).nbytes == 130 * MIB


@simulated
def test_a_move_that_finds_no_room_loses_nothing(small):
    resident, filler = (small.resident(130 * MIB // 4, "u4", device=i) for i in range(2))
    resident.upload(START)
    with pytest.raises(gpuq.Interrupted, match=r"could not be moved.*GPU 1 has"):
        small.run(hold(In(resident), device=1))
    assert (resident.download(np.empty_like(START)) == START).all()
    with pytest.raises(gpuq.Interrupted, match="recover"):
        small.run(hold(InOut(resident), device=1))
    resident.recover()
    filler.free()
    small.run(mix(resident, START, START, device=1))
    assert (resident.download(np.empty_like(START)) == mixed(START, START, START)).all()


def test_the_stencil_example_agrees_with_numpy(daemon):
    output = subprocess.check_output(
        [sys.executable, HERE.parents[1] / "examples/heat.py", "--size=30", "--steps=40"],
        env=os.environ | {"GPUQ_SOCKET": daemon.socket},
        text=True,
    )
    assert output == "40 steps on 4 GPUs agree with NumPy\n"


# ---- Peers


def bytes_between_peers(gpu):
    """Moves a resident from GPU 0 to GPU 1 and back, and counts what of each went directly."""
    data, counts = noise(9 * MIB, 2), []
    resident = gpu.upload(data, device=0)
    for device in (1, 0):
        before = gpu.request("status")["peer_bytes"]
        gpu.run(mix(resident, START, START, device=device))
        data[: START.size] = mixed(data[: START.size], START, START)
        counts.append(gpu.request("status")["peer_bytes"] - before)
    assert (resident.download() == data).all()
    return counts


@pytest.mark.parametrize("peers", [True, False])
def test_peers_copy_directly_unless_that_is_turned_off(peers):
    with client_of(several(2, peers=peers)) as gpu:
        assert bytes_between_peers(gpu) == [9 * MIB * peers] * 2


@simulated
@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"GPUQ_SIM_PEERS": "0"}, [0, 0]),
        ({"GPUQ_SIM_FAULTS": "bad-peer"}, [0, 0]),
        ({"GPUQ_SIM_FAULTS": "bad-peer,device=1"}, [0, 9 * MIB]),
        ({"GPUQ_SIM_FAULTS": "crash,call=cuMemcpyDtoDAsync,device=1"}, [0, 0]),
    ],
)
def test_only_a_pair_whose_test_copy_is_right_copies_directly(machine, expected):
    with client_of(several(2, peers=True, environment=machine)) as gpu:
        assert bytes_between_peers(gpu) == expected


@simulated
def test_a_pair_that_later_cannot_map_goes_through_the_host(tmp_path):
    rule = f"fail,call=cuMemImportFromShareableHandle,device=1,error=1,nth=1,while={tmp_path}/full"
    with client_of(several(2, peers=True, environment={"GPUQ_SIM_FAULTS": rule})) as gpu:
        resident = gpu.upload(START, device=0)
        (tmp_path / "full").touch()
        with pytest.raises(gpuq.Interrupted, match="could not be moved"):
            gpu.run(hold(In(resident), device=1))
        assert bytes_between_peers(gpu) == [0, 9 * MIB]


@simulated
def test_one_gpu_can_be_presented_as_two():
    with client_of(several(1, peers=True, environment={"GPUQ_TEST_SPLIT": "2"})) as gpu:
        assert [device.uuid for device in gpu.devices] == [gpu.devices[0].uuid] * 2
        assert bytes_between_peers(gpu) == [9 * MIB] * 2


# ---- Choosing a GPU


@simulated
def test_long_readers_of_one_resident_spread_over_the_gpus(gpu):
    job = hold(In(gpu.upload(START)), seconds=0.05, grid=8, block=256)
    for _ in range(2):
        gpu.run(job)
    futures = [gpu.submit(job) for _ in range(16)]
    assert len({future.result().device for future in futures}) == 4


@simulated
def test_a_chain_of_writers_stays_where_its_resident_is(gpu):
    job = hold(InOut(gpu.upload(START)), seconds=0.02, grid=8, block=256)
    for _ in range(2):
        gpu.run(job)
    futures = [gpu.submit(job) for _ in range(16)]
    assert len({future.result().device for future in futures}) == 1


@simulated
def test_a_job_leaves_a_gpu_whose_queue_is_longer_than_the_move(gpu):
    resident = gpu.upload(START)
    long = hold(Scratch(1, "u1"), seconds=0.3, grid=8, block=256, device=resident.device)
    gpu.run(long)
    waiting = [gpu.submit(long) for _ in range(50)]
    out = np.empty_like(START)
    assert gpu.run(mix(Out(out), resident, resident)).device != resident.device
    assert (out == mixed(0, START, START)).all() and not waiting[-1].done()


def test_moves_are_not_counted_as_jobs():
    with client_of(several(2)) as gpu:
        resident = gpu.upload(START, device=0)
        before = gpu.request("status")["jobs"]["ended"]["ok"]
        for device in 1, 0, 1:
            gpu.run(hold(InOut(resident), device=device))
        assert moved_bytes(gpu) >= 3 * START.nbytes
        assert gpu.request("status")["jobs"]["ended"]["ok"] == before + 3


# ---- Waiting for memory


@pytest.mark.parametrize("mib", [16, 30])
def test_a_job_that_is_too_large_only_when_checked_says_so(mib):
    with client_of(several(1, "quotas.device_memory=48M")) as gpu:
        resident = gpu.resident(mib * MIB, "u1")
        gpu.run(hold(In(resident)))
        with pytest.raises(gpuq.TooLarge, match="that checking or timing it takes"):
            gpu.run(hold(In(resident), check=True))


@simulated
def test_jobs_that_wait_for_memory_block_neither_a_download_nor_what_makes_room(small):
    resident = small.resident(160 * MIB, "u1", device=0)
    waiting = [small.submit(hold(Scratch(120 * MIB, "u1"), device=0)) for _ in range(100)]
    assert resident.download(np.ones(4, "u1")).sum() == 0
    small.run(hold(InOut(resident), Scratch(4 * MIB, "u1"), device=0))
    assert not any(future.done() for future in waiting)
    resident.free()
    assert ending(waiting[0]) == ending(waiting[1]) == "ok"


@simulated
def test_a_small_job_passes_a_large_one_only_if_that_costs_it_nothing(small):
    first = small.submit(hold(Scratch(100 * MIB, "u1"), seconds=50, device=0))
    wait_until_running(small)
    large = small.submit(hold(Scratch(160 * MIB, "u1"), device=0))
    medium = small.submit(hold(Scratch(100 * MIB, "u1"), device=0))
    small.run(hold(Scratch(MIB, "u1"), device=0))
    assert not (first.done() or large.done() or medium.done())
    first.cancel()
    assert ending(large) == ending(medium) == "ok"


# ---- Recovering


def test_a_writer_that_never_ran_can_be_recovered_from(gpu):
    resident = gpu.upload(START)
    refused = gpu.submit(mix(resident, START, START, shared=1 << 30))
    resident.recover()
    assert ending(refused) == "invalid"
    assert (resident.download() == START).all()

    assert ending(gpu.submit(mix(resident, START, START, shared=1 << 30))) == "invalid"
    with pytest.raises(gpuq.Interrupted, match="recover"):
        resident.download()


def test_a_writer_that_crashed_cannot(gpu):
    resident = gpu.upload(START, device=0)
    assert ending(gpu.submit(mix(resident, START, START, crashes=True))) == "fault"
    with pytest.raises(gpuq.Interrupted, match="cannot be recovered"):
        resident.recover()
    resident.upload(START)
    assert ending(gpu.submit(mix(resident, START, START, shared=1 << 30))) == "invalid"
    resident.recover()
    assert (resident.download() == START).all()


def test_a_writer_that_was_refused_is_not_said_to_have_written():
    daemon = several(1)
    with client_of(daemon) as gpu:
        resident = gpu.upload(START)
        cli(daemon, "drain")
        assert ending(gpu.submit(mix(resident, START, START))) == "busy"
        with pytest.raises(gpuq.Interrupted, match="which was to write it and ended as busy"):
            resident.download()
        resident.recover()
        assert (resident.download() == START).all()


# ---- Draining


def test_data_can_be_saved_during_a_drain():
    with several(2) as daemon, gpuq.connect(daemon.socket) as gpu:
        resident = gpu.upload(START)
        assert "residents still held: 1" in cli(daemon, "drain", "--wait")
        assert (resident.download() == START).all()
        assert ending(gpu.submit(hold(In(resident)))) == "busy"
        resident.free()
        assert cli(daemon, "drain", "--wait") == ""


def test_a_gpu_that_is_drained_gives_up_its_residents():
    with several(2) as daemon, gpuq.connect(daemon.socket) as gpu:
        residents = [gpu.upload(START, device=0), gpu.upload(START + 1, device=0, name="kept")]
        assert cli(daemon, "drain", "--wait", "--device", "0") == ""
        assert held_bytes(gpu)[0] == 0
        with pytest.raises(gpuq.Busy, match="GPU 0 is draining, and takes no new residents"):
            gpu.upload(START, device=0)
        gpu.run(mix(*residents, START))
        cli(daemon, "resume")
        wait_until(lambda: held_bytes(gpu)[1] == 0)
        assert (residents[0].download() == mixed(START, START + 1, START)).all()


def test_the_last_gpu_to_be_drained_spills_its_residents():
    daemon = several(1)
    with client_of(daemon) as gpu:
        residents = [gpu.upload(START, device=0), gpu.upload(START + 1, name="kept")]
        assert cli(daemon, "drain", "--wait", "--device", "0") == ""
        assert held_bytes(gpu) == [0]
        assert (residents[1].download() == START + 1).all()
        cli(daemon, "resume")
        gpu.run(mix(*residents, START))
        assert (residents[0].download() == mixed(START, START + 1, START)).all()


def test_with_no_quota_for_a_second_copy_it_leaves_by_way_of_the_host():
    daemon = several(2, "quotas.device_memory=16M")
    with client_of(daemon) as gpu:
        data = noise(10 * MIB, 1)
        resident = gpu.upload(data, device=0)
        assert cli(daemon, "drain", "--wait", "--device", "0") == ""
        wait_until(lambda: held_bytes(gpu) == [0, 12 * MIB])
        assert (resident.download() == data).all()


# ---- A GPU that is set aside


@simulated
def test_a_gpu_that_is_set_aside_gives_up_its_residents(tmp_path):
    sickness = Sickness(tmp_path, 0)
    with client_of(several(2, environment=sickness.environment)) as gpu:
        values = [START, noise(9 * MIB, 1), np.arange(7, dtype="u1"), START[:0]]
        residents = [gpu.upload(value, device=0) for value in values]
        refused = gpu.upload(START, device=0)
        assert ending(gpu.submit(mix(refused, START, START, shared=1 << 30))) == "invalid"
        sickness.begin(gpu)
        sickness.wait_until_set_aside(gpu)

        assert gpu.run(mix(residents[0], START, START)).device == gpu.devices[1].uuid
        values[0] = mixed(START, START, START)
        wait_until(lambda: held_bytes(gpu)[0] == 0 and spilled_bytes(gpu) == START.nbytes)
        for resident, value in zip(residents, values, strict=True):
            assert (resident.download() == value).all()
        with pytest.raises(gpuq.Interrupted, match="damaged"):
            refused.download()
        refused.recover()
        assert (refused.download() == START).all()

        sickness.end(gpu)
        wait_until(lambda: held_bytes(gpu)[1] == 0)
        assert (residents[1].download() == values[1]).all()


@simulated
def test_one_that_cannot_be_read_keeps_them_until_it_works_again(tmp_path):
    tried = tmp_path / "tried"
    sickness = Sickness(tmp_path, 0, f"fail,call=cuMemcpyDtoHAsync,fired={tried}")
    with client_of(several(2, environment=sickness.environment)) as gpu:
        resident = gpu.upload(START, device=0)
        sickness.begin(gpu)
        sickness.wait_until_set_aside(gpu)
        waiting = gpu.submit(mix(resident, START, START))
        wait_until(tried.exists)
        assert held_bytes(gpu)[0] > 0 and not waiting.done()
        sickness.end(gpu)
        assert ending(waiting) == "ok"
        assert (resident.download() == mixed(START, START, START)).all()


# ---- Sharing


@pytest.mark.parametrize("dtype", ["f4", "u8", ml_dtypes.bfloat16, [("a", "i2"), ("b", "f8", 2)]])
def test_a_named_resident_outlives_its_connection(gpu, daemon, dtype):
    data = np.ones((2, 3), dtype)
    with gpuq.connect(daemon.socket, private=True) as first:
        first.upload(data, name="data/x")
    once, twice = gpu.open_resident("data/x"), gpu.open_resident("data/x")
    once.free()
    gpu.remove_resident("data/x")
    assert (twice.shape, twice.dtype) == (data.shape, data.dtype)
    assert (twice.download() == data).all()
    with pytest.raises(gpuq.Invalid, match="no resident named data/x"):
        gpu.open_resident("data/x")


def test_connections_take_turns_on_a_named_resident(gpu, daemon):
    ours = gpu.upload(START, name="turns")
    with gpuq.connect(daemon.socket, private=True) as other:
        theirs = other.open_resident("turns")
        gpu.submit(hold(InOut(ours), seconds=0.3, device=1))
        gpu.submit(mix(ours, START, START, 1, device=2))
        assert jobs(gpu) is not None  # by its answer, the daemon has both
        other.run(mix(theirs, START, START, 2, device=3))
    assert (ours.download() == mixed(mixed(START, START, START, 1), START, START, 2)).all()
    gpu.remove_resident("turns")


def test_a_connection_closes_while_its_residents_move(daemon, gpu):
    with gpuq.connect(daemon.socket) as leaving:
        resident = leaving.resident(20 * MIB, "u1")
        for device in [0, 1, 2, 3] * 3:
            leaving.submit(hold(InOut(resident), device=device))
        leaving.close(cancel=True)
    wait_until(lambda: not jobs(gpu) and sum(held_bytes(gpu)) == 0)


def test_names_are_checked_listed_and_removed(gpu, daemon):
    gpu.resident(1000, "u1", name="listed", device=2)
    for name, why in [("listed", "already"), ("", "letters"), ("a\x1b[2J", "letters")]:
        with pytest.raises(gpuq.Invalid, match=why):
            gpu.resident(1, "u1", name=name)
    (entry,) = json.loads(cli(daemon, "residents", "--json"))["residents"]
    assert (entry["name"], entry["size"], entry["gpu"]) == ("listed", 1000, 2)
    assert "listed" in cli(daemon, "residents")
    cli(daemon, "residents", "--remove", "listed")
    cli(daemon, "residents", "--remove", "listed", code=1)
    wait_until(lambda: held_bytes(gpu)[2] == 0)


def test_a_daemon_stops_cleanly_with_named_residents():
    with several(2) as daemon, gpuq.connect(daemon.socket) as gpu:
        gpu.run(hold(InOut(gpu.upload(START, name="x", device=0)), device=1))
    assert daemon.process.returncode == 0
