"""The tuning example."""

import os
import subprocess
import sys

import pytest
from support import HERE


def test_the_example_tunes_and_plots(daemon, tmp_path):
    pytest.importorskip("matplotlib")
    script, plot = HERE.parents[1] / "examples/tune_matmul.py", tmp_path / "plot.png"
    output = subprocess.check_output(
        [sys.executable, script, "--quick", "--plot", plot],
        env=os.environ | {"GPUQ_SOCKET": daemon.socket},
        text=True,
    )
    assert "3 ok, 1 invalid" in output
    assert plot.read_bytes().startswith(b"\x89PNG")
