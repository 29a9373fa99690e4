#!/usr/bin/env python3
"""Compile seeded random programs, hold them against PyTorch eager at several sizes, and shrink those that fail."""

import argparse
import gc
import logging
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("acceptance", "python"))

import torch

from generate import generate
from judge import MISRECORDED, NO_FAULT, UNEXPORTABLE, Setting, judge, shrink
from targets import LEVELS_HERE, TARGETS, chosen_target

COUNTED_AS = {None: "passed", UNEXPORTABLE: "skipped", MISRECORDED: "misrecorded"}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--batch", type=int, default=10, help="programs in one export")
    parser.add_argument("--core", action="store_true", help="apply run_decompositions() before saving")
    parser.add_argument("--target", choices=TARGETS, default=chosen_target(LEVELS_HERE[-1]))
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the file of each failing program")
    return parser.parse_args()


def run(options: argparse.Namespace, folder: Path) -> Counter[str]:
    count: Counter[str] = Counter()
    setting = Setting(options.core, options.target)
    seeds = range(options.seed, options.seed + options.count)
    for start in range(0, len(seeds), options.batch):
        programs = [generate(seed) for seed in seeds[start : start + options.batch]]
        for program, verdict in zip(programs, judge(programs, folder, setting), strict=True):
            count[COUNTED_AS.get(verdict, "failed")] += 1
            if verdict is None or verdict in NO_FAULT:
                continue
            if not options.no_shrink:
                program, verdict = shrink(program, verdict, folder, setting)
            print(f"FAIL seed {program.seed}: {verdict}\n{program.source()}\n", flush=True)
            if options.keep:
                (options.keep / str(program.seed)).mkdir(parents=True, exist_ok=True)
                judge([program], options.keep / str(program.seed), setting)
    return count


def main() -> int:
    options = parse_options()
    warnings.simplefilter("ignore")
    logging.disable()  # Export logs each program that it cannot trace.
    torch.set_num_threads(1)
    torch.fx.config.do_not_emit_stack_traces = True
    gc.set_threshold(200_000)  # Otherwise export spends much of its time collecting.
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        count = run(options, Path(folder))
    print(", ".join(f"{count[word]} {word}" for word in ("passed", "failed", "skipped", "misrecorded")))
    return 0 if count["passed"] and not count["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())
