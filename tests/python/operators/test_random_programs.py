"""A quick slice of tests/random_programs."""

import subprocess
import sys
from pathlib import Path

import pytest

from targets import LEVELS_HERE


@pytest.mark.parametrize("level", LEVELS_HERE)
def test_random_programs_agree_with_eager(level):
    command = [sys.executable, Path(__file__).parents[2] / "random_programs/run.py", "--no-shrink"]
    done = subprocess.run([*command, "--count", "30", "--target", level], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
