#!/usr/bin/env python3
"""Measure what ingot costs beside the kernels: a call, a load, and a compile's memory and growth with depth."""

import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import torch
from torch import nn

import ingot
from case import Case, Fn, export
from suites import models

# Each runs in a process of its own, which has loaded nothing yet.
LOAD = "import ingot, sys, time; t = time.perf_counter(); ingot.load(sys.argv[1]); print(time.perf_counter() - t)"
COMPILE = """import resource, subprocess, sys, time
t = time.perf_counter()
subprocess.run(["ingot", "compile", sys.argv[1], "-o", sys.argv[2]], check=True)
print(time.perf_counter() - t, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""


def numbers_from(script: str, *arguments: Path) -> list[float]:
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", script, *arguments]).split()]


def compiled(subject: Case, library: Path) -> tuple[float, float]:
    """Returns the compiler's seconds and peak bytes."""
    torch.export.save(export(subject), library.with_suffix(".pt2"))
    seconds, peak = numbers_from(COMPILE, library.with_suffix(".pt2"), library)
    return seconds, peak


def report_call(library: Path) -> None:
    x = torch.ones(4)
    compiled(Case(Fn(lambda x: x + 1), [(x,)], ({0: models.AUTO},)), library)
    native = json.loads(subprocess.check_output(["ingot", "bench", library, "--json"]))["latency_us"]["p50"]
    model = ingot.load(library)
    python = statistics.median(timeit.repeat(lambda: model(x), number=1000, repeat=100)) * 1e3
    print(f"a trivial call: {native:.2f} us through the C ABI, {python:.2f} us from Python")


def report_bert(library: Path) -> None:
    subject = models.bert_base()
    weights = sum(weight.nbytes for weight in subject.module.parameters())
    _, peak = compiled(subject, library)
    load = statistics.median(numbers_from(LOAD, library)[0] for _ in range(5))
    print(
        f"BERT-base: {weights / 1e6:.0f} MB of weights, compiles in {peak / 1e6:.0f} MB, loads in {load * 1e3:.1f} ms"
    )


def report_depth(library: Path) -> None:
    for depth in (12, 120):
        layers = nn.Sequential(*(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(depth)))
        seconds, _ = compiled(Case(layers, [(torch.randn(2, 9, 64),)], ({0: models.AUTO, 1: models.AUTO},)), library)
        print(f"{depth} encoder layers compile in {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for report in (report_call, report_bert, report_depth):
            report(Path(folder) / f"{report.__name__}.so")
