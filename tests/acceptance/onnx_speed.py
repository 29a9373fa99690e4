#!/usr/bin/env python3
"""Compare ONNX files with ONNX Runtime: their outputs, and their speed. Each input file is one call's .npz."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import ingot


def median_seconds(runners: list[Callable[[], Any]], seconds: float) -> list[float]:
    """They take turns, so that a busy machine slows them alike."""
    times: list[list[float]] = [[] for _ in runners]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times[0]) < 6:
        for run, own in zip(runners, times, strict=True):
            for _ in range(3):
                start = time.perf_counter()
                run()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def difference(ours: torch.Tensor, theirs: Any) -> float:
    """The largest, as a share of the largest element."""
    return float(np.abs(ours.numpy() - theirs).max() / np.abs(theirs).max()) if ours.shape == theirs.shape else np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=1)
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = arguments.threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or its idle threads slow ingot's.
    peer = onnxruntime.InferenceSession(arguments.model, options)
    with tempfile.TemporaryDirectory() as folder:
        ingot.compile(arguments.model, Path(folder, "model.so"))
        model = ingot.load(Path(folder, "model.so"), threads=arguments.threads)
    for path in arguments.inputs:
        arrays = dict(np.load(path))
        tensors = [torch.from_numpy(arrays[each.name]) for each in peer.get_inputs()]
        expected, results = peer.run(None, arrays), model(*tensors)
        error = max(map(difference, results if len(expected) > 1 else [results], expected))
        ours, theirs = median_seconds([partial(model, *tensors), partial(peer.run, None, arrays)], arguments.seconds)
        print(f"{path.stem}: difference {error:.0e}, {ours * 1e3:.3f} ms, speedup {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
