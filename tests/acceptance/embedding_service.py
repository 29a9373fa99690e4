#!/usr/bin/env python3
"""MiniLM as a service meets it: many clients on one model beside ONNX Runtime, or one batch of uneven sentences."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.export import Dim

import ingot
from engines import ort


class Embedder(torch.nn.Module):
    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden, weights = self.encoder(input_ids=ids, attention_mask=mask)[0], mask[..., None].float()
        return torch.nn.functional.normalize((hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def batch_of(lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mask = (torch.arange(int(lengths.max())) < lengths[:, None]).long()
    return torch.randint(1000, 20000, mask.shape) * mask, mask


def latencies(run: Callable[..., object], request: tuple[Any, ...], seconds: float) -> list[float]:
    times = [time.perf_counter()]
    while times[-1] < times[0] + seconds:
        run(*request)
        times.append(time.perf_counter())
    return [end - start for start, end in zip(times, times[1:], strict=False)]


def serve(engines: dict[str, Callable[..., object]], clients: int) -> None:
    request, seconds, rounds = batch_of(torch.tensor([32])), 0.5, 3
    all_times: dict[str, list[float]] = {name: [] for name in engines}
    with ThreadPoolExecutor(clients) as pool:
        for _ in range(rounds):
            for name, run in engines.items():
                time.sleep(0.1)
                for times in pool.map(latencies, [run] * clients, [request] * clients, [seconds] * clients):
                    all_times[name] += times[1:]
    for name, times in all_times.items():
        rate, slowest = clients / statistics.mean(times), statistics.quantiles(times, n=100)[98]
        print(f"{clients} clients, {name}: {rate:.0f} requests a second, 99th percentile {1e3 * slowest:.1f} ms")


def pad(module: Embedder, model: ingot.Model) -> None:
    lengths = (torch.randn(64) * 0.6 + 3).exp().round().long().clamp(4, 128)
    uneven, even = batch_of(lengths), batch_of(lengths.sum().div(64).round().long().expand(64))
    torch.testing.assert_close(model(*uneven), module(*uneven), rtol=0, atol=1e-5)
    time.sleep(0.3)
    batches = {"uneven": uneven, "even": even, "full": batch_of(lengths.max().expand(64))}
    rounds = [{name: min(latencies(model, batch, 0.3)) for name, batch in batches.items()} for _ in range(5)]
    times = {name: statistics.median(each[name] for each in rounds) for name in batches}
    for name, (_, mask) in batches.items():
        print(f"{name}: {int(mask.sum())} tokens of {mask.numel()} in {1e3 * times[name]:.1f} ms")
    ratio = times["uneven"] / times["even"] * int(even[1].sum()) / int(lengths.sum())
    print(f"a real token of the uneven batch costs {ratio:.2f} times one of the even batch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="*", default=[], help="without it, the uneven batch is timed")
    parser.add_argument("--random", action="store_true", help="take random weights, and download nothing")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.manual_seed(0)
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    module = Embedder(
        transformers.BertModel(transformers.BertConfig(**sizes))
        if options.random
        else transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ).eval()
    axes = {0: Dim.AUTO, 1: Dim.AUTO}
    program = torch.export.export(module, batch_of(torch.tensor([9, 5, 7])), dynamic_shapes=(axes, axes))
    with tempfile.TemporaryDirectory() as folder:
        ingot.compile(program, Path(folder, "model.so"))
        model = ingot.load(Path(folder, "model.so"))
        if not options.clients:
            return pad(module, model)
        engines: dict[str, Callable[..., object]] = {"ingot": model, "ONNX Runtime": ort(program, Path(folder))}
        for clients in options.clients:
            serve(engines, clients)


if __name__ == "__main__":
    main()
