"""Products of bytes with bytes, and quantised convolutions, for CUDA. Without a GPU they are only compiled."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import targets
from cuda_tools import compile_for_cuda, skip_without_gpu
from exports import saved

FLOAT8 = torch.float8_e4m3fn
ROWS = ({0: Dim.DYNAMIC},)
# For Ampere, its PTX runs here, and with it the conversions that need no float8 instruction.
ARCHITECTURES = ["80", "90"]


class Weights(nn.Module):
    def __init__(self, function, *tensors):
        super().__init__()
        self.function = function
        self.tensors = nn.ParameterList(nn.Parameter(tensor, requires_grad=False) for tensor in tensors)

    def forward(self, x):
        return self.function(x, *self.tensors)


def build(folder, module, example, architecture="90"):
    """Returns what --verbose says."""
    flags = "--cuda-arch", architecture, "--cost=streamed_weights=0", "--verbose"
    done = compile_for_cuda(saved(folder, module, (example,), ROWS), folder / "model.so", *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def run(folder, module, make_input, **tolerances):
    skip_without_gpu()
    model = targets.load(folder / "model.so")
    for x in map(make_input, (1, 8, 9, 33, 64, 65, 301)):
        torch.testing.assert_close(model(x), module(x), **tolerances)


def scaled(x, weight, scales, dtype=torch.bfloat16):
    step = x.abs().amax(1, keepdim=True) / 4
    codes = (x / step).to(FLOAT8)
    if torch.compiler.is_exporting():
        return torch._scaled_mm(codes, weight.t(), step, scales, out_dtype=dtype)
    return (codes.float() @ weight.float().t() * step * scales).to(dtype)  # Older CPU builds take only one scale.


def gated(x, gate, up, scales):
    return scaled(x, gate, scales).relu() * scaled(x, up, scales)


def whole_float8(*shape):
    return torch.randint(-4, 5, shape).to(FLOAT8)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("columns", "depth"), [(272, 1040), (16, 8192)])
def test_float8_products_of_whole_numbers_are_exact(tmp_path, architecture, columns, depth):
    def make_input(rows):
        return whole_float8(rows, depth).float() * 2.0 ** torch.randint(-3, 3, (rows, 1))

    scales = 2.0 ** torch.randint(-3, 3, (1, columns))
    module = Weights(gated, whole_float8(columns, depth), whole_float8(columns, depth), scales)
    assert build(tmp_path, module, make_input(5), architecture).count(": float8 GEMM") == 1
    run(tmp_path, module, make_input, rtol=2**-7, atol=0)


def test_a_float32_result_keeps_float32_sums(tmp_path):
    weight = torch.randn(48, 512).to(FLOAT8)
    module = Weights(lambda x, *rest: scaled(x, *rest, torch.float32), weight, torch.ones(1, 48))
    assert ": float8 GEMM" not in build(tmp_path, module, torch.randn(5, 512))
    run(tmp_path, module, lambda rows: torch.randn(rows, 512), rtol=1e-5, atol=1e-4)


def integers(x, weight):
    return torch._int_mm(x, weight.t())


def dequantised(x, weight):
    return F.linear((x.view(torch.uint8).float() - 37) * 0.25, weight.float() * 0.5)


@pytest.mark.parametrize("function", [integers, dequantised])
@pytest.mark.parametrize(("columns", "depth"), [(272, 400), (19, 70)])
def test_int8_products_are_exact(tmp_path, function, columns, depth):
    def make_input(rows):
        return torch.randint(-128, 128, (rows, depth), dtype=torch.int8)

    module = Weights(function, make_input(columns))
    assert ": integer GEMM" in build(tmp_path, module, make_input(5))
    run(tmp_path, module, make_input, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("groups", [1, 32])
def test_convolutions_keep_four_bits(tmp_path, dtype, groups):
    def convolve(x, codes):
        return F.conv2d(x, codes.to(dtype) / 8, padding=1, groups=groups)

    def make_input(rows):
        return (torch.randint(-1, 2, (rows % 5, 1024, 6, 5)) * (torch.rand(1024, 1, 1) < 0.2)).to(dtype)

    def size_with(codes):
        build(tmp_path, Weights(convolve, codes), make_input(2))
        return (tmp_path / "model.so").stat().st_size

    codes = torch.randint(-8, 8, (1024, 1024 // groups, 3, 3), dtype=torch.int8)
    assert size_with(codes.to(dtype)) - size_with(codes) > 0.8 * codes.numel() * (dtype.itemsize - 0.5)
    run(tmp_path, Weights(convolve, codes), make_input)
