"""A quick slice of `tests/acceptance/check.py --engine fenced`: a kernel that leaves its buffers crashes."""

import subprocess
import sys
from pathlib import Path


def test_kernels_stay_inside_their_buffers():
    command = [sys.executable, Path(__file__).parents[2] / "acceptance/check.py", "--engine=fenced"]
    done = subprocess.run([*command, "models.mlp", "field.idle_lanes*"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
