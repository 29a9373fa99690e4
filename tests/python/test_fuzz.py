"""A short, seeded run of each fuzzer. tests/fuzz/run.sh makes long ones, with coverage and sanitizers."""

import runpy
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SEEDS = runpy.run_path(ROOT / "tests/fuzz/seeds.py")
RUNS = {"archive": 1000, "graph": 500, "onnx": 2000, "signature": 500}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    SEEDS["write_seeds"](folder)
    return folder


@pytest.mark.parametrize("parser", SEEDS["PARSERS"])
def test_a_parser_takes_or_refuses_damaged_seeds(corpus, parser, tmp_path):
    runs = RUNS.get(parser, 5000)
    options = [f"--parser={parser}", f"-runs={runs}", "-seed=1", "-keep_seed=1", "-timeout=20"]
    # A child inherits pytest's peak memory, which libFuzzer would hold against its limit. A grandchild does not.
    command = ["timeout", "300", ROOT / "build/bin/ingot_fuzz_quick", *options, corpus / parser]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and f"Done {runs} runs" in done.stderr, done.stderr[-3000:]
