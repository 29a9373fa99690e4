"""ONNX Runtime is the oracle. tests/acceptance/onnx_nodes.py has the specification's own tests."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import ingot
from cuda_tools import compile_for_cuda, skip_without_gpu
from onnx_cases import CASES, Case, floats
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


def test_a_spelt_out_logarithm_of_a_sum_keeps_small_terms(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21]> g (float[4, 2] x) => (float[4] y) <int64[1] axes = {1}> {
        terms = Exp(x) total = ReduceSum<keepdims = 0>(terms, axes) y = Log(total)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    ingot.compile(tmp_path / "model.onnx", tmp_path / "model.so")
    x = torch.tensor([[0, -20], [-30, -31], [0, 0], [100, 1]]).float()
    expected = torch.cat([x[:3].double().logsumexp(1).float(), torch.tensor([torch.inf])])
    torch.testing.assert_close(ingot.load(tmp_path / "model.so")(x), expected, rtol=1e-6, atol=0)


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
        ("exported attention on a cache", ": flash attention"),
        ("grouped queries", ": flash attention"),
    ],
)
def test_an_operator_reaches_its_kernel(files, name, kernel):
    done = subprocess.run(["ingot", "inspect", "--verbose", files[name]], capture_output=True, text=True, check=True)
    assert kernel in done.stderr


def test_the_phase_of_an_absent_frequency_is_zero(tmp_path):
    text = """(float[n, 8, 1] x) => (float[?, ?] phase, float[?, ?, ?] other) {
        z = DFT <onesided = 1> (x)  re = Gather <axis = 2> (z, zero)  im = Gather <axis = 2> (z, one)
        ratio = Div (im, re)  phase = Atan (ratio)  plain = Div (x, x)  other = Atan (plain) }"""
    onnx.save(Case(text, [], {"zero": np.int64(0), "one": np.int64(1)}).model(), tmp_path / "model.onnx")
    ingot.compile(tmp_path / "model.onnx", tmp_path / "model.so")
    x = torch.stack([torch.zeros(8, 1), torch.ones(8, 1), torch.from_numpy(floats(8, 1))])
    phase, other = ingot.load(tmp_path / "model.so")(x)
    z = torch.fft.rfft(x[..., 0])
    torch.testing.assert_close(phase, (z * z.real.sign()).angle().where(z != 0, 0))
    torch.testing.assert_close(other, (x / x).atan(), equal_nan=True)
