"""ONNX Runtime is the oracle. tests/acceptance/onnx_nodes.py has the specification's own tests."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import ingot
from cuda_tools import compile_for_cuda, skip_without_gpu
from onnx_cases import CASES
from targets import OnGpu


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    paths = {name: folder / f"{number}.onnx" for number, name in enumerate(CASES)}
    for name, path in paths.items():
        onnx.save(CASES[name].model(), path)
    return paths


def assert_matches(model, files, name):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    oracle = onnxruntime.InferenceSession(files[name], options)
    for inputs in CASES[name].calls:
        expected = oracle.run(None, dict(zip([each.name for each in oracle.get_inputs()], inputs, strict=True)))
        results = model(*map(torch.from_numpy, inputs))
        for actual, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
            tolerance = 2e-5 * np.nanmax(np.abs(wanted), initial=1) if actual.is_floating_point() else 0
            torch.testing.assert_close(actual, torch.from_numpy(wanted), rtol=0, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize("name", CASES)
def test_a_model_matches_onnx_runtime_at_each_size(files, name, tmp_path):
    ingot.compile(files[name], tmp_path / "model.so")
    assert_matches(ingot.load(tmp_path / "model.so"), files, name)


def test_the_models_on_a_gpu(files, tmp_path):
    first, *others = (f"{name.replace(' ', '_')}={path}" for name, path in files.items())
    done = compile_for_cuda(first, tmp_path / "all.so", "--cuda-arch", "80", *others)
    assert done.returncode == 0, done.stderr
    skip_without_gpu()
    entries = ingot.load(tmp_path / "all.so").entries
    for name in CASES:
        assert_matches(OnGpu(entries[name.replace(" ", "_")]), files, name)


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("integer product", ": integer GEMM"),
        ("integer convolution", ": integer convolution"),
        ("int4 by blocks", ": narrow GEMM"),
        ("packed product", ": narrow GEMM"),
        ("exported attention", ": flash attention"),
        ("grouped queries", ": flash attention"),
    ],
)
def test_an_operator_reaches_its_kernel(files, name, kernel):
    done = subprocess.run(["ingot", "inspect", "--verbose", files[name]], capture_output=True, text=True, check=True)
    assert kernel in done.stderr
