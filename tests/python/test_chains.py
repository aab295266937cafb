"""Detached jobs that run after others."""

import contextlib
import itertools
import json
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import HERE, PATIENCE_S, Daemon, wait_until

MODULE = [str(HERE / "kernels.cu"), "--grid=1", "--block=4"]


class Machine(Daemon):
    def begin(self, *words):
        words = ["gpuq", "--socket", self.socket, *map(str, words)]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def gpuq(self, *words, code=0):
        process = self.begin(*words)
        said = process.communicate(timeout=PATIENCE_S)[0]
        assert process.returncode == code, said
        return said

    def add(self, x, y, to, *flags, code=0):
        """to = x + y"""
        words = "--kernel=saxpy", "i32:4", "f32:1", f"in:{x}", f"inout:{y}:{to}"
        return self.gpuq("submit", *MODULE, *words, *flags, code=code).strip()

    def nap(self):
        return self.gpuq("submit", *MODULE, "--kernel=nap", "u64:8000000000").strip()

    def listed(self):
        return {str(job["job"]): job for job in json.loads(self.gpuq("list", "--json"))["jobs"]}

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(f"{self.folder.name}/jobs.db")) as store, store:
            return store.execute(statement).fetchall()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("one.npy", np.ones(4, "f4"))
    with Machine() as machine:
        yield machine


@pytest.mark.parametrize("file", ["a.npy", "a.bin", "a.npz#x", "a.npz", "a.safetensors#x"])
def test_an_input_that_is_an_earlier_output_means_that_output(machine, file):
    np.save("a.npy", np.full(4, 100, "f4"))
    machine.gpuq("pause")
    first = machine.add("one.npy", "one.npy", file)
    second = machine.add(f"./{file}", "one.npy", "b.npy", "--after", first, "--priority=9")
    third = machine.add(file, "b.npy", "b.npy", "--after", second)
    assert machine.listed()[third]["reason"].startswith("it runs after job")
    machine.kill()
    machine.start()
    machine.gpuq("resume")
    machine.gpuq("wait", third)
    assert np.load("b.npy").tolist() == [5] * 4


def test_a_failure_interrupts_the_chain(machine):
    slow, other = machine.nap(), machine.nap()
    second = machine.add("one.npy", "one.npy", "a.npy", "--after", other, "--after", slow)
    third = machine.add("a.npy", "one.npy", "b.npy", "--after", second)
    machine.gpuq("cancel", slow)
    assert f"after job {second}, which ended interrupted" in machine.gpuq("wait", third, code=1)
    assert f"after job {slow}, which ended cancelled" in machine.gpuq("wait", second, code=1)
    late = machine.add("a.npy", "one.npy", "b.npy", "--after", second)
    assert "interrupted" in machine.gpuq("wait", late, code=1)
    assert not Path("b.npy").exists()
    machine.gpuq("cancel", other)


def test_a_job_is_kept_for_those_that_run_after_it(machine):
    first = machine.add("one.npy", "one.npy", "a.npy")
    machine.gpuq("wait", first)
    machine.gpuq("pause")
    second = machine.add("a.npy", "one.npy", "b.npy", "--after", first, "--key=k")
    assert machine.add("a.npy", "one.npy", "b.npy", "--after", first, "--key=k") == second
    assert "is kept until" in machine.gpuq("wait", "--forget", first, code=1)
    machine.gpuq("resume")
    machine.gpuq("wait", "--forget", second, first)
    assert np.load("b.npy").tolist() == [3] * 4
    assert "no detached job" in machine.add("a.npy", "a.npy", "c.npy", "--after", first, code=1)


@pytest.mark.parametrize("file", ["y.npy", "y.npz#y"])
def test_a_file_is_left_as_the_end_of_its_chain_wrote_it(machine, file):
    for order in itertools.permutations(range(3)):
        ids = [machine.add("one.npy", "one.npy", file)]
        ids += [machine.add("one.npy", file, file, "--after", ids[0])]
        ids += [machine.add("one.npy", file, file, "--after", ids[1])]
        machine.gpuq("wait", "--forget", *(ids[i] for i in order))
        y = np.load("y.npy") if file == "y.npy" else np.load("y.npz")["y"]
        assert y.tolist() == [4] * 4, order


@pytest.mark.parametrize("kind", ["npz", "safetensors"])
def test_each_job_of_a_chain_writes_its_own_array_of_an_archive(machine, kind):
    first = machine.add("one.npy", "one.npy", f"m.{kind}#a")
    second = machine.add("one.npy", f"m.{kind}#a", f"m.{kind}#b", "--after", first)
    machine.gpuq("wait", "--forget", second, first)
    machine.gpuq("wait", machine.add(f"m.{kind}#a", f"m.{kind}#b", "sum.npy"))
    assert np.load("sum.npy").tolist() == [5] * 4


def test_a_chain_that_cannot_be_forgotten_yet_can_be_collected_again(machine):
    first = machine.add("one.npy", "one.npy", "y.npy")
    second = machine.add("one.npy", "y.npy", "y.npy", "--after", first)
    machine.gpuq("wait", second)
    machine.gpuq("pause")
    third = machine.add("one.npy", "one.npy", "z.npy", "--after", first)
    said = machine.gpuq("wait", "--forget", "--json", "--timeout=1s", first, second, third, code=1)
    reports = sorted((each["job"], each["status"]) for each in map(json.loads, said.splitlines()))
    assert reports == [(int(first), "busy"), (int(second), "busy"), (int(third), "pending")]
    with machine.begin("wait", "--forget", first, second, third) as again:
        machine.gpuq("resume")
        said = again.communicate(timeout=PATIENCE_S)[0]
    assert again.returncode == 0, said
    assert np.load("y.npy").tolist() == [3] * 4
    for job in first, second, third:
        assert "no detached job" in machine.gpuq("wait", job, code=1)


def test_an_output_is_found_past_a_job_that_is_forgotten(machine):
    np.save("a.npy", np.full(4, 100, "f4"))
    first = machine.add("one.npy", "one.npy", "a.npy")
    second = machine.add("a.npy", "one.npy", "b.npy", "--after", first)
    third = machine.add("b.npy", "one.npy", "c.npy", "--after", second)
    machine.gpuq("wait", third)
    before = machine.add("a.npy", "one.npy", "d.npy", "--after", third, "--key=k")
    machine.gpuq("wait", "--forget", second)
    assert machine.add("a.npy", "one.npy", "d.npy", "--after", third, "--key=k") == before
    machine.gpuq("wait", machine.add("a.npy", "one.npy", "d.npy", "--after", third))
    assert np.load("d.npy").tolist() == [3] * 4


def test_a_file_whose_latest_writer_is_gone_is_read_with_a_warning(machine):
    first = machine.add("one.npy", "one.npy", "y.npy")
    second = machine.add("one.npy", "y.npy", "y.npy", "--after", first)
    third = machine.add("one.npy", "one.npy", "z.npy", "--after", first, "--after", second)
    machine.gpuq("wait", third)
    machine.gpuq("wait", "--forget", second)
    warning, job = machine.add("y.npy", "one.npy", "d.npy", "--after", third).splitlines()
    assert f"job {second}, which was to write y.npy, is no longer stored" in warning
    machine.gpuq("wait", job)
    assert np.load("d.npy").tolist() == [4] * 4


def test_an_output_is_not_read_in_another_form(machine):
    first = machine.add("one.npy", "one.npy", "a.npy")
    said = machine.add("raw:a.npy", "one.npy", "b.npy", "--after", first, code=2)
    assert "name it as that job did" in said


def test_damaged_dependencies_hold_the_job_and_those_after_it(machine):
    machine.gpuq("pause")
    first = machine.add("one.npy", "one.npy", "a.npy")
    second = machine.add("a.npy", "one.npy", "b.npy", "--after", first)
    third = machine.add("b.npy", "one.npy", "c.npy", "--after", second)
    machine.kill()
    machine.sql(f"UPDATE chunks SET data = zeroblob(32) WHERE kind = 6 AND job = {second}")
    machine.start()
    assert "is damaged" in machine.gpuq("wait", second, code=1)
    assert f"after job {second}, which is held" in machine.gpuq("wait", third, code=1)
    machine.gpuq("cancel", second)
    wait_until(lambda: third not in machine.listed())
    assert "which ended cancelled" in machine.gpuq("wait", third, code=1)


def test_a_migration_that_is_killed_leaves_the_old_format(machine):
    first = machine.add("one.npy", "one.npy", "a.npy")
    machine.gpuq("wait", first)
    np.save("large.npy", np.ones(32 << 20, "f4"))
    words = "--kernel=saxpy", "i32:4", "f32:1", "in:large.npy", "inout:a.npy:b.npy"
    submit = machine.begin("submit", *MODULE, *words, "--after", first)
    # The transaction has outgrown SQLite's cache, and has most of its writing still to do.
    wait_until(lambda: Path(machine.folder.name, "jobs.db").stat().st_size > 4 << 20)
    machine.kill()
    submit.communicate(timeout=PATIENCE_S)
    assert submit.returncode == 3

    machine.start()
    assert machine.listed() == {}
    assert machine.sql("PRAGMA user_version") == [(1,)]
    machine.gpuq("wait", machine.add("one.npy", "a.npy", "b.npy", "--after", first))
    assert np.load("b.npy").tolist() == [3] * 4
    assert machine.sql("PRAGMA user_version") == [(2,)]
    assert machine.sql("PRAGMA integrity_check") == [("ok",)]
