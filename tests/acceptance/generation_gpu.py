#!/usr/bin/env python3
"""Time a step at Llama 3.2 1B's sizes on a GPU, beside a copy and beside torch.compile with CUDA graphs."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import ingot

sys.path.append(str(Path(__file__).with_name("suites")))
from production import Llama

CAPACITY, POSITION = 2048, 200


def llama(slots: int) -> torch.nn.Module:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = Llama(16, 128256, 2048, 8192, slots=slots, context=CAPACITY).bfloat16().eval()
    for cache in model.blocks.buffers():
        cache.zero_()
    return model


def seconds(work: Callable[[], object], repeats: int = 20) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def show_costs_of_states(model: ingot.Model, tokens: torch.Tensor) -> None:
    """The conversations then grow from their first position, and take pages as they go."""
    states: list[ingot.State] = []
    free = torch.cuda.mem_get_info()[0]
    megabytes = lambda: (free - torch.cuda.mem_get_info()[0]) / len(states) / 1e6
    creating = seconds(lambda: states.append(model.new_state()), len(tokens))
    print(f"a new state: {1e6 * creating:.0f} us and {megabytes():.1f} MB")
    positions = torch.zeros_like(tokens) - 1
    step = seconds(lambda: model.batch(states, tokens[:, None], positions.add_(1)), 2 * POSITION)
    print(f"their first {2 * POSITION} steps: {1e6 * step:.0f} us each, and then {megabytes():.1f} MB for a state")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=64)
    count = parser.parse_args().conversations
    torch.set_grad_enabled(False)
    tokens = torch.randint(128256, (count, 1), device="cuda")
    positions = torch.randint(POSITION // 2, POSITION * 3 // 2, (count,), device="cuda")
    single, one = llama(1), (tokens[:1], torch.full_like(positions[:1], POSITION))
    with tempfile.TemporaryDirectory() as folder:
        ingot.compile(torch.export.export(single, one), Path(folder, "step.so"), device="cuda")
        model = ingot.load(Path(folder, "step.so"))
    peer = llama(count)
    for own, given in zip(peer.state_dict().values(), single.state_dict().values(), strict=True):
        own.copy_(given)
    for buffer in peer.buffers():  # Else CUDA graphs refuse to update the cache.
        torch._dynamo.mark_static_address(buffer)
    source = torch.empty(1 << 30, dtype=torch.uint8, device="cuda").random_()
    works = {
        "copy": partial(torch.empty_like(source).copy_, source),
        "one": partial(model, *one),
        "many": partial(model.batch, [model.new_state() for _ in tokens], tokens[:, None], positions[:, None]),
        "peer": partial(torch.compile(peer, mode="reduce-overhead", dynamic=False), tokens, positions),
    }
    ours, theirs = works["many"]().flatten(1).float(), works["peer"]().float()
    if not (ours - theirs).norm() < 0.1 * theirs.norm():
        raise SystemExit("ingot and torch.compile disagree")
    rounds = [{name: seconds(work) for name, work in works.items()} for _ in range(7)]
    times = {name: statistics.median(each[name] for each in rounds[2:]) for name in works}
    copy_rate = 2 * source.nbytes / times["copy"]
    share = sum(weight.nbytes for weight in single.parameters()) / times["one"] / copy_rate
    print(f"1 conversation: {1e6 * times['one']:.0f} us, {share:.0%} of a copy's {copy_rate / 1e12:.2f} TB/s")
    print(
        f"{count} conversations: {1e6 * times['many']:.0f} us, against {1e6 * times['peer']:.0f} for torch.compile;",
        f"speedup {times['peer'] / times['many']:.2f}",
    )
    show_costs_of_states(model, tokens)


if __name__ == "__main__":
    main()
