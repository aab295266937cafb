"""What becomes of a resident that a trusted kernel's stray write has reached."""

import gpuq
import numpy as np
import pytest
from gpuq import In, InOut, Out, Scratch
from moving import MIB, client_of, ending, hold, several, spilled_bytes
from support import PATIENCE_S, wait_until

# A card lets a kernel go from one resident to the next, and so must the simulator.
UNBOUNDED = {"GPUQ_SIM_FAULTS": "no-bounds"}
SOURCE = gpuq.Source(r"""
__device__ void nap(int ms) {
    for (int i = 0; i < ms; i++) __nanosleep(1000000);
}
__global__ void write_words(volatile int *words, int first, int count) {
    for (int i = 0; i < count; i++) words[first + i] = 666;
}
__global__ void slow_copy(const int *from, int *to, int ms) {
    nap(ms);
    *to = *from;
}
__global__ void crash_later(int ms) {
    nap(ms);
    if (ms) *(volatile int *)8 = 1;
}""")


def job(name, *arguments):
    arguments = [np.int32(each) if isinstance(each, int) else each for each in arguments]
    return SOURCE.kernel(name).job(*arguments, grid=1, block=1)


def test_a_rollback_does_not_hide_it():
    daemon = several(1, environment=UNBOUNDED)
    with client_of(daemon) as gpu, gpuq.connect(daemon.socket) as neighbour:
        first, second = (gpu.upload(np.ones(64, "i4")) for _ in range(2))
        seen = np.zeros(1, "i4")
        gpu.run(job("write_words", InOut(first), 0, 0))
        gpu.run(job("slow_copy", InOut(second), Out(seen), 0))
        with pytest.raises(gpuq.Fault):
            gpu.run(job("write_words", InOut(first), 64, 260))

        neighbour.run(job("crash_later", 0))
        neighbour.run(job("crash_later", 0))
        gpu.run(job("slow_copy", In(seen.copy()), Out(seen), 0))
        culprit = neighbour.submit(job("crash_later", 50))
        writer = gpu.submit(job("slow_copy", InOut(second), Out(seen), 400))
        assert (ending(culprit), ending(writer)) == ("fault", "interrupted")
        with pytest.raises(gpuq.Interrupted, match="damaged"):
            second.download()


def test_it_is_spilled_with_its_damage_and_cannot_be_recovered():
    words = 35 * MIB
    with client_of(several(1, "quotas.device_memory=200M")) as gpu:
        resident = gpu.resident(words, "i4")
        gpu.run(job("write_words", In(resident), 0, 0))
        with pytest.raises(gpuq.Fault):
            gpu.run(job("write_words", In(resident), words, 1))
        assert gpu.submit(hold(Scratch(140 * MIB, "u1"))).result(PATIENCE_S).ok
        wait_until(lambda: spilled_bytes(gpu) == resident.nbytes)
        with pytest.raises(gpuq.Interrupted, match="stray write"):
            resident.download()
        with pytest.raises(gpuq.Interrupted, match="cannot be recovered"):
            resident.recover()
        resident.upload(np.ones(words, "i4"))
        assert resident.download().all()


def test_recovering_does_not_claim_to_mend_it():
    with client_of(several(1)) as gpu:
        resident = gpu.resident(4, "i4")
        gpu.run(job("write_words", In(resident), 0, 0))
        with pytest.raises(gpuq.Fault):
            gpu.run(job("write_words", In(resident), 4, 1))
        for attempt in resident.download, resident.recover:
            with pytest.raises(gpuq.Interrupted, match="stray write"):
                attempt()
        resident.upload(np.ones(4, "i4"))
        resident.recover()
        assert resident.download().all()
