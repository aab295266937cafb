"""Collecting licences where there are none to find. installed.py checks those of a real wheel."""

import subprocess
import sys

from support import HERE


def test_what_is_missing_is_named_and_does_not_stop_the_build(tmp_path):
    script = HERE.parents[1] / "client/python/collect_licences.py"
    command = [sys.executable, script, tmp_path / "out", tmp_path, tmp_path / "libown.so.1"]
    without_dpkg = {"PATH": str(tmp_path)}
    said = subprocess.run(command, env=without_dpkg, capture_output=True, text=True, check=True)
    assert said.stderr.count("WARNING") == 2 and "libown.so.1" in said.stderr
    assert (tmp_path / "out/INDEX.txt").read_text() == "libown.so.1: NOT FOUND\nCUB: NOT FOUND\n"
