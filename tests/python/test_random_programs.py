"""A quick slice of tests/random_programs."""

import subprocess
import sys
from pathlib import Path


def test_random_programs_agree_with_eager():
    script = Path(__file__).parents[1] / "random_programs/run.py"
    done = subprocess.run([sys.executable, script, "--count", "30", "--no-shrink"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
