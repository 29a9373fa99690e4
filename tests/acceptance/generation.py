#!/usr/bin/env python3
"""Time a real language model's step by the conversations in it and the cache's capacity, and weigh its states."""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import ingot

sys.path.append(str(Path(__file__).parents[2] / "samples"))
from generate_text import NextTokenScores, example

POSITION, CAPACITIES, COUNTS = 100, (256, 8192), (1, 2, 4, 8, 32)


def load(options: argparse.Namespace, capacity: int) -> ingot.Model:
    library = options.folder / f"{options.dtype}.{options.quantise}.{capacity}.so"
    if not library.exists():
        original = AutoModelForCausalLM.from_pretrained(options.model, dtype=getattr(torch, options.dtype)).eval()
        ingot.compile(ingot.export(NextTokenScores(original, capacity), example(1)), library, quantise=options.quantise)
    return ingot.load(library)


def step_of(model: ingot.Model, count: int) -> Callable[[], Callable[[], object]]:
    """What makes a step of `count` conversations that are all at POSITION."""
    token, start = example(1)[0], model.with_state()
    for position in torch.arange(POSITION).split(1):
        start(token, position)
    inputs = token.expand(count, 1, 1), torch.full((count, 1), POSITION)
    return lambda: partial(model.batch, [start.state.copy() for _ in range(count)], *inputs)


def milliseconds(work: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def report_states(model: ingot.Model) -> None:
    nominal = sum(model.state[name].nbytes for name in model.state)
    before = resident_bytes()
    idle = [model.new_state() for _ in range(1000)]
    share = (resident_bytes() - before) / (len(idle) * nominal)
    print(f"\n{len(idle)} idle states of {nominal / 1e6:.0f} MB hold {100 * share:.5f}% of that")
    used = step_of(model, 1)().args[0][0]  # type: ignore[attr-defined]
    print(
        f"creating one takes {milliseconds(model.new_state):.3f} ms, and copying one {milliseconds(used.copy):.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--quantise", choices=["int8", "int4"])
    parser.add_argument("--folder", type=Path, default=Path("build/generation"), help="files found here are reused")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # Its idle workers would spin.
    options.folder.mkdir(parents=True, exist_ok=True)
    models = {capacity: load(options, capacity) for capacity in CAPACITIES}
    steps = {(capacity, count): step_of(model, count) for capacity, model in models.items() for count in COUNTS}
    rounds = [{key: milliseconds(make()) for key, make in steps.items()} for _ in range(5)]
    print(f"| Capacity | {' | '.join(map(str, COUNTS))} |\n|---|{'--:|' * len(COUNTS)}")
    for capacity in CAPACITIES:
        times = (statistics.median(each[capacity, count] for each in rounds) for count in COUNTS)
        print(f"| {capacity} | {' | '.join(f'{each:.1f}' for each in times)} |")
    report_states(models[CAPACITIES[-1]])


if __name__ == "__main__":
    main()
