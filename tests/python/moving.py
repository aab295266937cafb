"""What the tests of residents that move and spill share."""

import contextlib
import subprocess

import gpuq
import numpy as np
import pytest
from gpuq import In, InOut, Out, Scratch
from support import HERE, ON_GPU, PATIENCE_S, Daemon, wait_until

SOURCE = gpuq.Source.open(HERE / "moves.cu")
MIX, HOLD = SOURCE.kernel("mix"), SOURCE.kernel("hold")
WORDS, MIB = 8, 1 << 20
START = np.arange(WORDS, dtype="u4")

simulated = pytest.mark.skipif(ON_GPU, reason="it needs small GPUs, or one that fails")


def several(gpus, *settings, memory="512M", peers=False, environment=None):
    """A daemon with that many GPUs. On a real machine they are all its first."""
    flags = ["--set", "daemon.spares=1"] if ON_GPU else ["--simulate-memory", memory]
    flags += [word for setting in settings for word in ("--set", setting)]
    flags += [] if peers else ["--set", "daemon.peer_copies=off"]
    machine = {"GPUQ_TEST_SPLIT": str(gpus)} if ON_GPU else {"GPUQ_SIM_PEERS": "1"}
    return Daemon(gpus, flags, machine | (environment or {}))


@contextlib.contextmanager
def client_of(daemon):
    with daemon, gpuq.connect(daemon.socket) as gpu:
        yield gpu
        gpu.close(cancel=True)
    assert daemon.process.returncode == 0


def mix(to, a, b, salt=1, crashes=False, *more, kernel=MIX, **options):
    to = to if isinstance(to, Out) else InOut(to)
    salt, crashes = np.uint32(salt), np.int32(crashes)
    return kernel.job(to, In(a), In(b), salt, crashes, *more, grid=1, block=WORDS, **options)


def mixed(to, a, b, salt=1):
    return 3 * to + 5 * a + 7 * b + np.uint32(salt)


def hold(first, second=None, seconds=0, kernel=HOLD, **options):
    second = second or Scratch(1, "u1")
    return kernel.job(first, second, np.uint64(seconds * 1e9), **{"grid": 1, "block": 1} | options)


def ending(future):
    if future.cancelled():
        return "cancelled"
    error = future.exception(PATIENCE_S)
    return error.status if error else "ok"


def held_bytes(gpu):
    return [device["resident_bytes"] for device in gpu.request("status")["devices"]]


def cli(daemon, *words, code=0):
    done = subprocess.run(
        ["gpuq", "--socket", daemon.socket, *words],
        capture_output=True, text=True, check=False, timeout=PATIENCE_S,
    )  # fmt: skip
    assert done.returncode == code, done.stderr
    return done.stdout


def spilled_bytes(gpu):
    return sum(user["spilled_bytes"] for user in gpu.request("status")["users"])


def moved_bytes(gpu):
    return gpu.request("status")["moved_bytes"]


def health(gpu, device):
    return gpu.request("status")["devices"][device]["health"]


def noise(size_bytes, seed):
    return np.random.default_rng(seed).integers(0, 1 << 32, size_bytes // 4, "u4")


class Sickness:
    """Kernels on one simulated GPU fail as they do after an uncorrectable memory error."""

    def __init__(self, folder, device, *more_rules):
        self.path, self.device = folder / "sick", device
        rules = [f"{rule},device={device},while={self.path}" for rule in ("sick", *more_rules)]
        self.environment = {"GPUQ_SIM_FAULTS": ";".join(rules)}

    def begin(self, gpu):
        self.path.touch()
        self.canary = gpu.submit(hold(Scratch(1, "u1"), device=self.device))

    def wait_until_set_aside(self, gpu):
        wait_until(lambda: health(gpu, self.device) == "set_aside")
        self.canary.cancel()

    def end(self, gpu):
        self.path.unlink()
        wait_until(lambda: health(gpu, self.device) == "ok")
