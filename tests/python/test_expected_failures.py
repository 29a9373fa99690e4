"""tests/acceptance/check.py fails unless each case does exactly what its list says."""

import subprocess
import sys
from pathlib import Path

CHECK = Path(__file__).parents[1] / "acceptance/check.py"
SUITE = """
import torch
from case import REGISTRY, Case, Fn

@torch.library.custom_op("mine::unknown", mutates_args=())
def unknown(x: torch.Tensor) -> torch.Tensor:
    return x + 1

unknown.register_fake(torch.empty_like)
functions = {"right": torch.neg, "listed": unknown, "unlisted": unknown, "mended": torch.neg}
functions["worse"] = lambda x: x + torch.compiler.is_exporting()
for name, function in functions.items():
    REGISTRY[f"mine.{name}"] = lambda function=function: Case(Fn(function), [(torch.ones(2),)])
"""


def test_only_the_listed_failures_are_excused(tmp_path):
    def check(*flags):
        command = [sys.executable, CHECK, "mine", "--suites", tmp_path, "--expected", listed, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, [line.split()[0] for line in done.stdout.splitlines()[:-1]]

    (tmp_path / "mine.py").write_text(SUITE)
    listed = tmp_path / "listed.txt"
    listed.write_text("[default]\nmine.listed refused\nmine.mended refused\nmine.worse refused\nother.case wrong\n")
    assert check() == (1, ["ok", "known", "FAIL", "FAIL", "FAIL"])
    assert check("--record") == (0, ["ok", "known", "known", "ok", "known"])
    assert [line.split()[:2] for line in listed.read_text().splitlines()[1:]] == [
        ["mine.listed", "refused"],
        ["mine.unlisted", "refused"],
        ["mine.worse", "wrong"],
        ["other.case", "wrong"],
    ]
