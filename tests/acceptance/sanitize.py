#!/usr/bin/env python3
"""Make each case's calls under NVIDIA's compute-sanitizer, which must find no bad access and no race.

The calls go through the command line: it starts quickly, and gives each tensor an allocation of its own.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.utils._pytree import tree_leaves

from case import export
from harness import as_tensor, build, each, parser, select

TOOLS = {"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "RACECHECK SUMMARY: 0 hazards"}


def sanitize(name: str) -> int:
    """Returns the number of runs."""
    subject = build(name)
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: str) -> subprocess.CompletedProcess[str]:
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

        torch.export.save(export(subject), Path(folder) / "model.pt2")
        run("ingot", "compile", "model.pt2", "-o", "model.so", "--device", "cuda").check_returncode()
        inputs = json.loads(run("ingot", "inspect", "model.so", "--json").stdout)["entries"][0]["inputs"]
        calls = [(args, 0) for args in subject.calls] + [(args, 1) for args in subject.refused]
        for number, (args, status) in enumerate(calls):
            leaves = zip(inputs, tree_leaves(args), strict=True)
            tensors = {leaf["name"]: as_tensor(value).cpu().contiguous() for leaf, value in leaves}
            save_file(tensors, Path(folder) / "in.safetensors")
            for tool, clean in TOOLS.items():
                done = run("compute-sanitizer", "--tool", tool, "ingot", "run", "model.so", "--input", "in.safetensors")
                if done.returncode != status or clean not in done.stdout:
                    raise AssertionError(f"call {number}, {tool}: status {done.returncode}: {done.stdout}{done.stderr}")
        return len(calls) * len(TOOLS)


def main() -> int:
    options = parser(__doc__)
    options.set_defaults(device="cuda")
    chosen = options.parse_args()
    names, failed = select(chosen), 0
    for name, runs, error in each(sanitize, names, chosen):
        failed += bool(error)
        print(f"FAIL {name}: {error}" if error else f"clean {name}: {runs} runs", flush=True)
    print(f"{len(names) - failed} clean, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
