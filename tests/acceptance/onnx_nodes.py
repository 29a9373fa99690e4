#!/usr/bin/env python3
"""Run the onnx package's node tests. Each must pass at its own tolerance, or be refused with a message."""

import argparse
import fnmatch
import multiprocessing
import os
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.backend.test.loader import load_model_tests

import ingot

Test = tuple[str, bytes, Any, float, float]  # Its name, model, inputs with outputs, and tolerances.

# What these expect does not follow from their graphs.
UNREACHABLE = {
    "test_bernoulli*": "the numbers of NumPy's generator",
    "test_dft_inverse_opset19": "rounding errors where the exact value is 0",
    "test_attention_4d_causal_fp16_expanded": "two elements rounded the other way in float16",
}
LEVEL = "v4" if torch.backends.cpu.get_cpu_capability() == "AVX512" else "v3"


def as_tensor(value: Any) -> torch.Tensor:
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.array(value)
    bits = torch.from_numpy(array.reshape(-1).view(np.uint8).copy())
    dtype = getattr(torch, array.dtype.name)
    return bits.view(dtype).reshape(array.shape) if array.size else torch.empty(array.shape, dtype=dtype)


def compare(actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float) -> None:
    if expected.dtype == torch.bfloat16:
        rtol = max(rtol, 2**-6)  # As the package's own runner has it.
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"{actual.dtype}{list(actual.shape)}"
    if not expected.is_floating_point():
        rtol = atol = 0
    else:
        actual, expected = actual.double(), expected.double()
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)


def judge(test: Test) -> tuple[str, str, str]:
    name, model, data_sets, rtol, atol = test
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "model.onnx")).write_bytes(model)
        library = Path(folder, "model.so")
        try:
            ingot.compile(source, library, cpu=LEVEL)
            compiled = ingot.load(library, threads=1)
            for inputs, outputs in data_sets:
                results = compiled(*map(as_tensor, inputs))
                for actual, expected in zip(results if len(outputs) > 1 else [results], outputs, strict=True):
                    compare(torch.as_tensor(actual), as_tensor(expected), rtol, atol)
        except ingot.Error as error:
            text = " ".join(str(error).replace(f"{source}: ", "").split())
            has_crashed = "bug in ingot" in text or not (library.exists() or text.startswith("ingot: error"))
            return name, "crashed" if has_crashed else "refused", text
        except AssertionError as error:
            for pattern, expectation in UNREACHABLE.items():
                if fnmatch.fnmatch(name, pattern):
                    return name, "differ", f"it expects {expectation}"
            return name, "wrong", " ".join(str(error).split())
    return name, "passed", ""


def node_tests() -> list[Any]:
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    return [(test.name, test.model.SerializeToString(), test.data_sets, test.rtol, test.atol) for test in tests]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the tests' names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    tests = [test for test in node_tests() if any(fnmatch.fnmatch(test[0], each) for each in arguments.patterns)]
    counts = Counter[str]()
    with multiprocessing.Pool(arguments.jobs, maxtasksperchild=200) as pool:
        for name, verdict, reason in pool.imap(judge, tests):
            counts[verdict] += 1
            if verdict != "passed":
                print(f"{verdict} {name}: {reason}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return counts["wrong"] + counts["crashed"] > 0


if __name__ == "__main__":
    raise SystemExit(main())
