"""Seeded random graphs of readers and writers on four GPUs, against their serial result."""

import gc
import os
import random
import re

import gpuq
import numpy as np
import pytest
from gpuq import Out, Scratch
from moving import (
    MIB,
    SOURCE,
    WORDS,
    Sickness,
    client_of,
    ending,
    held_bytes,
    mix,
    mixed,
    noise,
    several,
    simulated,
    spilled_bytes,
)
from support import ON_GPU, jobs, wait_until

GPUS, SICK = 4, 1
UNEQUAL = "96M,128M,160M,112M"
# A card is spared most of the crashes.
SEEDS = range(int(os.environ.get("GPUQ_TEST_SEEDS", "2" if ON_GPU else "4")))
MIX_WITH_SCRATCH = SOURCE.kernel("mix_with_scratch")


class Graph:
    """Runs random jobs, and keeps what running them one at a time would give."""

    def __init__(self, gpu, other, seed, sizes):
        self.gpu, self.other, self.rng = gpu, other, random.Random(seed)
        self.harm = 0.03 * (seed % 3)
        self.places = [None, None, *range(GPUS)]
        self.values = [noise(size, seed + i) for i, size in enumerate(sizes)]
        self.residents = [
            gpu.upload(value, device=self.rng.choice(self.places), name=f"r{i}" if i % 2 else None)
            for i, value in enumerate(self.values)
        ]
        self.sent, self.damaged = [], set()
        self.most_spilled_bytes = 0

    def submit(self, count, scratch_sizes=(1,)):
        rng = self.rng
        for salt in range(count):
            to, a, b = rng.sample(range(len(self.residents)), 3)
            to, out = (None, np.empty(WORDS, "u4")) if rng.random() < 0.4 else (to, None)
            how = rng.choice(["crash", "cancel", "refuse"]) if rng.random() < self.harm else None
            job = mix(
                Out(out) if to is None else self.residents[to], self.residents[a],
                self.residents[b], salt, how == "crash", Scratch(rng.choice(scratch_sizes), "u1"),
                kernel=MIX_WITH_SCRATCH, device=rng.choice(self.places),
                priority=rng.randint(-1, 1), **({"shared": 1 << 30} if how == "refuse" else {}),
            )  # fmt: skip
            self.sent.append((self.gpu.submit(job), how, to, a, b, salt, out))
            if how == "cancel":
                self.sent[-1][0].cancel()

    def check_job(self, future, sabotaged, to, a, b, salt, out):
        status = ending(future)
        if {to, a, b} & self.damaged:
            assert status in ("interrupted", "cancelled", "invalid")
        elif not sabotaged and status != "ok":
            # A crash can take with it a job that shares its executor.
            error = str(future.exception())
            assert re.search("cannot be repeated|may already have changed", error), error

        a, b = self.values[a][:WORDS], self.values[b][:WORDS]
        if status != "ok":
            self.damaged |= {to} - {None}
        elif to is None:
            assert (out == mixed(0, a, b, salt)).all()
        else:
            self.values[to][:WORDS] = mixed(self.values[to][:WORDS], a, b, salt)

    def check(self):
        for entry in self.sent:
            self.check_job(*entry)
        self.most_spilled_bytes = max(self.most_spilled_bytes, spilled_bytes(self.gpu))
        for i, resident in enumerate(self.residents):
            view = self.other.open_resident(resident.name) if resident.name else resident
            if i in self.damaged:
                with pytest.raises(gpuq.Interrupted):
                    view.download()
                try:
                    view.recover()
                except gpuq.Interrupted:
                    view.upload(self.values[i])
            assert (view.download() == self.values[i]).all()
            if resident.name:
                view.free()
        self.sent, self.damaged = [], set()

    def finish(self):
        """Nothing is left behind, in any kind of memory."""
        for resident in self.residents:
            if resident.name:
                self.gpu.remove_resident(resident.name)
            resident.free()
        gc.collect()  # A failed job is in a cycle with its error, and holds its residents.
        wait_until(lambda: not jobs(self.gpu) and not any(held_bytes(self.gpu)))
        wait_until(lambda: spilled_bytes(self.gpu) == 0)


@pytest.fixture
def graph(request):
    def make(daemon, seed, sizes):
        context = client_of(daemon)
        gpu = context.__enter__()
        request.addfinalizer(lambda: context.__exit__(None, None, None))
        other = gpuq.connect(daemon.socket, private=True)
        request.addfinalizer(other.close)
        return Graph(gpu, other, seed, sizes)

    return make


def sizes_of(seed, count, choices):
    return random.Random(seed).choices(choices, k=count)


SMALL = [4 * WORDS, 4000, 5 * MIB]
LARGE = [4 * WORDS, MIB, 3 * MIB, 9 * MIB, 9 * MIB, 9 * MIB, 13 * MIB]


@pytest.mark.parametrize("seed", SEEDS)
def test_with_room_for_all(graph, seed):
    graph = graph(several(GPUS, peers=seed % 2), seed, sizes_of(seed, 8, SMALL))
    for _ in range(5):
        graph.submit(40)
        graph.check()
    assert graph.most_spilled_bytes == 0
    graph.finish()


@pytest.mark.parametrize("seed", SEEDS)
def test_past_a_quota(graph, seed):
    daemon = several(GPUS, "quotas.device_memory=64M", memory=UNEQUAL, peers=seed % 2)
    graph = graph(daemon, seed, [13 * MIB] * 3 + sizes_of(seed, 13, LARGE))
    for _ in range(3):
        graph.submit(40, scratch_sizes=[1, 1, 1, MIB, 12 * MIB])
        graph.check()
        assert sum(held_bytes(graph.gpu)) <= 64 * MIB
    assert graph.most_spilled_bytes > 0
    graph.finish()


@simulated
@pytest.mark.parametrize("seed", SEEDS)
def test_past_the_gpus_with_one_that_falls_sick(graph, seed, tmp_path):
    sickness = Sickness(tmp_path, SICK)
    daemon = several(GPUS, memory=UNEQUAL, peers=seed % 2, environment=sickness.environment)
    graph = graph(daemon, seed, [13 * MIB] * 28 + sizes_of(seed, 12, LARGE))
    gpu, scratch_sizes = graph.gpu, [1, 1, 1, MIB, 12 * MIB]

    # Among its jobs.
    graph.submit(30, scratch_sizes)
    ending(graph.sent[10][0])
    sickness.begin(gpu)
    graph.submit(10, scratch_sizes)
    sickness.wait_until_set_aside(gpu)
    sickness.end(gpu)
    graph.check()

    # For longer, while the others carry on with its residents.
    sickness.begin(gpu)
    sickness.wait_until_set_aside(gpu)
    graph.places.remove(SICK)
    graph.submit(40, scratch_sizes)
    graph.check()
    wait_until(lambda: held_bytes(gpu)[SICK] == 0)
    sickness.end(gpu)

    graph.places.append(SICK)
    graph.submit(40, scratch_sizes)
    graph.check()
    assert graph.most_spilled_bytes > 0
    graph.finish()
