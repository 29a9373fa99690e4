#!/usr/bin/env python3
"""Time the first three calls of each of a case's shapes on a GPU, in microseconds until the results are ready.

The very first also opens libraries, and a shape's second call records its graph.
"""

import fcntl
import sys
import tempfile
import time
from pathlib import Path

import torch

import bench
from case import export
from engines import ingot
from harness import build, each, parser, select


def measure(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, open(bench.__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_SH)
        subject = build(name)
        program = export(subject)
        torch.export.save(program, Path(folder) / "model.pt2")
        run = ingot(program, Path(folder))
        fcntl.flock(turn, fcntl.LOCK_UN)
        fcntl.flock(turn, fcntl.LOCK_EX)
        rows = []
        for args in subject.calls:
            times = []
            for _ in range(3):
                torch.cuda.synchronize()
                start = time.perf_counter()
                run(*args)
                torch.cuda.synchronize()
                times.append(f"{(time.perf_counter() - start) * 1e6:.0f}")
            rows.append(f"{name} {list(args[0].shape)}  {'  '.join(times)}")
        return rows


def main() -> int:
    options = parser(__doc__)
    options.set_defaults(device="cuda")
    chosen = options.parse_args()
    failed = False
    for name, rows, error in each(measure, select(chosen), chosen):
        failed |= bool(error)
        print(f"FAIL {name}: {error}" if error else "\n".join(rows), flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
