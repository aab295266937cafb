"""What executors and compilers cannot do. tests/support/attempts.c tries each thing from inside
them, on files, a socket and a process that are the test's own."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import gpuq
import numpy as np
import pytest
from support import (
    CRASH,
    HERE,
    ON_GPU,
    PATIENCE_S,
    Daemon,
    fill,
    nap,
    wait_until,
    wait_until_running,
)

LIBRARY = Path(shutil.which("gpuqd") or "").parents[1] / "share/tests/libattempts.so"
PRELOAD = {"LD_PRELOAD": str(LIBRARY), "ASAN_OPTIONS": "verify_asan_link_order=0"}
LIBC = ctypes.CDLL(None)
LANDLOCK_CREATE_RULESET = 444
LANDLOCK_CALLS = "landlock_create_ruleset landlock_add_rule landlock_restrict_self"

# What only Landlock denies. The filter denies all the rest.
FILES = {
    *("read_store", "write_store", "list_store", "read_cache", "add_to_cache"),
    *("read_beside_library", "open_memory", "open_environment", "open_descriptor"),
}
# Like an executor, it has no capabilities, so that those are not what protects it. It lets any
# process trace it, which some systems otherwise forbid.
BYSTANDER = """
import ctypes, sys
libc = ctypes.CDLL(None)
libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
libc.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
print(flush=True)
sys.stdin.read()
"""

pytestmark = pytest.mark.skipif(
    LIBC.syscall(LANDLOCK_CREATE_RULESET, None, 0, 1) < 1, reason="the kernel has no Landlock"
)
simulated = pytest.mark.skipif(ON_GPU, reason="it needs the simulator's faults")


class Scene:
    def __init__(self, stack):
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuq-")))
        for name in "outcomes", "cache/entry", "cache/spare", "home/notes":
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).touch()
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(self.folder / "listener"))
        listener.listen(64)
        mailbox = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        mailbox.bind(str(self.folder / "mailbox"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.bystander = stack.enter_context(
            subprocess.Popen([sys.executable, "-c", BYSTANDER], **pipes)
        )
        stack.callback(self.bystander.kill)
        self.bystander.stdout.readline()

    def start(self, *flags, **environment):
        environment |= PRELOAD | {
            "GPUQ_TEST_ATTEMPTS": str(self.folder),
            "GPUQ_TEST_BYSTANDER": str(self.bystander.pid),
            "CUDA_CACHE_PATH": str(self.folder / "cache"),
            "LD_LIBRARY_PATH": f"{self.folder}/home:{os.environ.get('LD_LIBRARY_PATH', '')}",
        }
        flags = ["--state-dir", str(self.folder / "state"), *flags]
        self.daemon = self.stack.enter_context(Daemon(1, flags, environment))
        gpu = gpuq.connect(self.daemon.socket)
        self.stack.callback(gpu.close, cancel=True)
        assert_fills(gpu)
        gpu.detach(fill(np.zeros(4, "i4"), 1))
        assert (self.folder / "state/jobs.db").exists()
        return gpu

    def attempts(self, pid, thread=None):
        """Whether each thing succeeded."""
        outcomes = self.folder / "outcomes"
        outcomes.write_text("")
        assert LIBC.tgkill(pid, thread or pid, signal.SIGRTMIN) == 0
        wait_until(outcomes.read_text)
        return {word[:-2]: word[-1] == "1" for word in outcomes.read_text().split()}

    def able(self, pid, thread=None):
        return {name for name, succeeded in self.attempts(pid, thread).items() if succeeded}

    def cli(self, *arguments):
        command = ["gpuq", *arguments, "--socket", self.daemon.socket]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def doctor(self):
        return {c["check"]: c for c in json.loads(self.cli("doctor", "--json"))["checks"]}


@pytest.fixture
def scene():
    with contextlib.ExitStack() as stack:
        yield Scene(stack)


def assert_fills(gpu):
    values = np.zeros(4, "i4")
    gpu.run(fill(values, 5))
    assert list(values) == [5] * 4


def executor(gpu, kind="trial"):
    def find():
        executors = gpu.request("status")["devices"][0]["executors"]
        return [e["pid"] for e in executors if (e["kind"], e["state"]) == (kind, "active")]

    wait_until(find)
    return find()[0]


def status_of(pid, thread):
    text = Path(f"/proc/{pid}/task/{thread}/status").read_text()
    return dict(re.findall(r"(\w+):\s*(.*)", text))


def assert_confined(scene, pid):
    """Every thread is, and tries everything unless it blocks the signal."""
    wait_until(lambda: status_of(pid, pid)["Seccomp"] == "2")
    assert scene.able(pid) == set()
    for thread in map(int, os.listdir(f"/proc/{pid}/task")):
        status = status_of(pid, thread)
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert int(status["CapPrm"], 16) == 0
        if not int(status["SigBlk"], 16) >> (signal.SIGRTMIN - 1) & 1:
            assert scene.able(pid, thread) == set()


def test_with_confinement_off_every_attempt_succeeds_and_the_doctor_warns(scene):
    gpu = scene.start("--set=daemon.confinement=off")
    attempts = scene.attempts(executor(gpu))
    assert all(attempts.values()) and attempts.keys() > FILES
    assert "landlock off, seccomp off" in scene.cli("status")
    assert "daemon.confinement is off" in scene.doctor()["seccomp"]["message"]


@pytest.mark.parametrize("kind", ["trial", "shared"])
def test_an_executor_is_denied_everything_and_goes_on_working(scene, kind):
    gpu = scene.start()
    assert_fills(gpu)
    assert_confined(scene, executor(gpu, kind))
    assert_fills(gpu)
    assert "landlock on, seccomp on" in scene.cli("status")
    assert 'gpuq_confined{layer="landlock"} 1' in scene.cli("metrics")
    assert {scene.doctor()[layer]["result"] for layer in ("landlock", "seccomp")} == {"ok"}


@simulated
def test_a_compiler_is_denied_everything(scene):
    hung = scene.folder / "hung"
    gpu = scene.start(GPUQ_SIM_FAULTS=f"hang,call=nvPTXCompilerCompile,marker=stuck,fired={hung}")
    ptx = b".version 7.8\n.target sm_70\n.address_size 64\n.visible .entry stuck() { ret; }\n"
    gpu.submit(gpuq.Module(ptx).kernel().job(grid=1, block=1))
    wait_until(hung.exists)
    compilers = [
        int(child)
        for children in Path(f"/proc/{scene.daemon.process.pid}/task").glob("*/children")
        for child in children.read_text().split()
        if Path(f"/proc/{child}/comm").read_text() == "gpuqd-compiler\n"
    ]
    assert compilers
    for pid in compilers:
        assert_confined(scene, pid)


def test_an_executor_under_the_sanitizer_is_denied_everything(scene):
    tool = scene.folder / "home/compute-sanitizer"
    if not ON_GPU:
        tool.write_text('#!/bin/sh\nwhile [ "${1#/proc/}" = "$1" ]; do shift; done\n"$@"\n')
        tool.chmod(0o755)
    gpu = scene.start(PATH=f"{tool.parent}:{os.environ['PATH']}", GPUQ_TEST_EARLY_THREAD="1")
    gpu.submit(nap(sanitize="memcheck"))
    wait_until_running(gpu)
    wrapper = executor(gpu, "memcheck")
    (pid,) = [p for p in descendants(wrapper) if status_of(p, p)["Name"] == "gpuqd-executor"]
    assert_confined(scene, pid)


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


def test_an_executor_that_locates_has_only_sockets_that_lead_nowhere(scene):
    gpu = scene.start()
    hung = gpu.submit(nap(check=True, timeout=1))
    pid = executor(gpu, "locate")
    wait_until(lambda: status_of(pid, pid).get("Seccomp_filters", "2") == "2")
    assert scene.able(pid) == {"unix_socket", "seem_to_listen"}
    with pytest.raises(gpuq.Timeout, match="it was at"):
        hung.result(PATIENCE_S)


def test_an_executor_that_sends_nonsense_is_replaced_and_no_job_is_wrong(scene):
    gpu = scene.start()
    for number in range(signal.SIGRTMIN + 1, signal.SIGRTMIN + 9):
        assert_fills(gpu)
        pid = executor(gpu, "shared")
        assert LIBC.tgkill(pid, pid, number) == 0
        wait_until(lambda pid=pid: not Path(f"/proc/{pid}").exists())
        assert_fills(gpu)
    assert gpu.request("status")["devices"][0]["health"] == "ok"


def test_a_descriptor_that_the_daemon_inherited_is_not_passed_on(scene):
    notes = scene.folder / "home/notes"

    class Careless(Daemon):
        def start(self):
            with notes.open() as file:
                self.process = subprocess.Popen(self.command, pass_fds=[file.fileno()])
            wait_until(self.answers)

    def holds_notes(pid):
        return notes in {fd.resolve() for fd in Path(f"/proc/{pid}/fd").iterdir()}

    with Careless() as daemon, gpuq.connect(daemon.socket) as gpu:
        assert_fills(gpu)
        assert holds_notes(daemon.process.pid) and not holds_notes(executor(gpu))


def test_a_crash_is_still_located_and_leaves_no_file(scene):
    (scene.folder / "tmp").mkdir()
    gpu = scene.start(TMPDIR=str(scene.folder / "tmp"))
    with pytest.raises(gpuq.Fault, match=r"in crash, block \(0,0,0\)"):
        gpu.run(CRASH.job(grid=1, block=1, check=True))
    wait_until(lambda: not list((scene.folder / "tmp").iterdir()))


@pytest.mark.parametrize(
    ("how", "reason"), [("GPUQ_TEST_LACKS", "has no Landlock"), ("GPUQ_TEST_KILLED_FOR", "killed")]
)
def test_without_landlock_the_filter_holds_and_the_doctor_says_what_does_not(scene, how, reason):
    gpu = scene.start(**{how: LANDLOCK_CALLS})
    assert scene.able(executor(gpu)) - {"trace"} == FILES
    assert "landlock off, seccomp on" in scene.cli("status")
    found = scene.doctor()["landlock"]
    assert found["result"] == "warning" and reason in found["message"] and "5.13" in found["fix"]


def test_without_seccomp_landlock_holds_and_the_doctor_says_what_does_not(scene):
    gpu = scene.start(GPUQ_TEST_LACKS="seccomp")
    able = scene.able(executor(gpu))
    assert "fork" in able and not able & (FILES | {"trace", "read_memory"})
    assert "landlock on, seccomp off" in scene.cli("status")
    assert scene.doctor()["seccomp"]["result"] == "warning"


def test_with_neither_jobs_run(scene):
    scene.start(GPUQ_TEST_LACKS=f"seccomp {LANDLOCK_CALLS}")
    assert "landlock off, seccomp off" in scene.cli("status")


def test_thread_isolation_is_not_called_confined(scene):
    scene.start("--isolation=thread")
    assert "kernels run in the daemon" in scene.doctor()["landlock"]["message"]


def test_a_daemon_that_must_confine_and_cannot_does_not_start(scene):
    command = ["gpuqd", "--simulate=1", "--set=daemon.confinement=required"]
    command += [f"--socket={scene.folder}/socket", f"--state-dir={scene.folder}/state"]
    environment = os.environ | PRELOAD | {"GPUQ_TEST_LACKS": LANDLOCK_CALLS}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert ended.returncode == 1 and "landlock cannot be used" in ended.stderr


def calls_in(names):
    for name in names:
        if name.startswith("@"):
            listing = subprocess.check_output(
                ["systemd-analyze", "syscall-filter", name], text=True
            )
            yield from calls_in(re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE))
        else:
            yield name


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="it needs systemd-analyze")
def test_the_system_services_own_filter_leaves_room_for_both_layers(scene):
    unit = (HERE.parents[1] / "systemd/gpuqd.service.in").read_text()
    names = " ".join(re.findall(r"^SystemCallFilter=(.*)", unit, re.MULTILINE)).split()
    allowed = " ".join(set(calls_in(names)))
    gpu = scene.start("--set=daemon.confinement=required", GPUQ_TEST_ONLY=allowed)
    assert_confined(scene, executor(gpu))
