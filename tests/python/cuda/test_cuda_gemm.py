"""ingot's own GEMM kernels for CUDA, each at sizes around its tiles. Without a GPU they are only compiled."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
import targets
from cuda_tools import cuda_library, has_gpu, skip_without_gpu

# Costs under which small products go to the kernel that is meant for large ones.
STREAMING = ("--cost=streamed_weights=0", "--cost=streamed_gemv_weights=0")
PERSISTENT = ("--cost=tiled_gemm_rate=1", "--cost=large_gemm_start=1000000000")
NO_WARP_GROUPS = ("--cost=tiled_gemm_rate=1",)
GROUPS = 37


def signs(*shape):
    """Sums of these are exact, so that one wrong term shows."""
    return torch.randint(-1, 2, shape).float()


class Layer(nn.Module):
    def __init__(self, function, *shapes):
        super().__init__()
        self.function = function
        self.weights = nn.ParameterList(signs(*shape) / 16 for shape in shapes)

    def forward(self, *inputs):
        return self.function(*inputs, *self.weights)


def gated(x, gate, up, gate_bias, up_bias):
    return F.silu(F.linear(x, gate, gate_bias)) * F.linear(x, up, up_bias)


def with_residual(x, weight, bias):
    return (F.linear(x[:, 8:], weight, bias) + x[:, : len(weight)]).relu()


def normed(x, scale, gate, up, other):
    rms = F.rms_norm(x, scale.shape, scale * 16)
    gated = F.linear(rms, gate).sigmoid() * F.linear(rms, up)
    return gated, F.linear(F.layer_norm(x + gated[:, :1], scale.shape), other) + x[:, : len(other)]


def experts(x, order, ends, up, down):
    """Rows after the last group are zero, which eager leaves open."""
    is_unused = (torch.arange(order.shape[0]) >= ends[-1])[:, None]
    rows = x[order // 2].masked_fill((order % 5 == 0)[:, None], 0)
    gate, value = torch._grouped_mm(rows, up.mT, ends).chunk(2, -1)
    result = torch._grouped_mm(gate.relu() * value, down, ends)
    return result if torch.compiler.is_exporting() else result.masked_fill(is_unused, 0)


def rows_of(depth):
    return lambda rows: (signs(rows, depth),)


def routed(rows):
    ends = (torch.rand(GROUPS) ** 3 * rows * 2.2).clamp(max=2 * rows).int().sort().values
    return signs(rows, 136), torch.randperm(2 * rows), ends


GATED = gated, [(264, 200), (264, 200), (264,), (264,)], rows_of(200)
EXPERTS = experts, [(GROUPS, 272, 136), (GROUPS, 136, 264)], routed

# A function, its weights' shapes, its inputs, their rows, flags, and what the kernels' source must hold.
CASES = {
    "one row after a norm": (
        *(normed, [(4104,), (72, 4104), (72, 4104), (77, 4104)], rows_of(4104), [1], STREAMING),
        ["parts = 2.*has_prologue = true", "parts = 1.*has_prologue = true"],
    ),
    "few rows, split along the depth": (
        *(with_residual, [(203, 5600), (203,)], rows_of(5608), [5, 1, 8, 9, 32, 33, 64], STREAMING),
        ["StreamTiling{.rows = 8,", "StreamTiling{.rows = 32,", "StreamTiling{.rows = 64,"],
    ),
    "gated": (*GATED, [5, 0, 8, 9, 131], (), ["StreamingGemm.*parts = 2"]),
    "gated, persistent": (*GATED, [300, 9, 64, 65, 20_000], PERSISTENT, ["PersistentGemm.*parts = 2.*bias = true"]),
    "gated, by the library": (*GATED, [9, 3, 131], NO_WARP_GROUPS, ["parts = 2"]),
    "residual, persistent": (
        *(with_residual, [(72, 456), (72,)], rows_of(464), [300, 9, 40_000], PERSISTENT),
        ["PersistentTiling{.columns = 128"],
    ),
    "experts": (*EXPERTS, [9, 1, 100, 200, 5000], (), ["PersistentGemm.*parts = 2.*gathers = true"]),
    "experts without warp groups": (*EXPERTS, [9, 700], NO_WARP_GROUPS, ["StreamTiling{.rows = 64,.*gathers = true"]),
}


def compiled(layer, example, is_dynamic, flags, folder):
    dynamic = tuple({0: Dim.DYNAMIC} if is_dynamic and len(x) != GROUPS else None for x in example)
    program = torch.export.export(layer, example, dynamic_shapes=(dynamic,))
    # A later GPU runs sm_80's PTX, and has no warp groups then.
    architecture = "80" if flags is NO_WARP_GROUPS else None
    return cuda_library(program, folder, architecture, (*flags, f"--emit-source={folder}"))


@pytest.mark.parametrize("name", CASES)
def test_products_get_their_kernel_and_match_eager(name, tmp_path):
    function, shapes, make, counts, flags, expected = CASES[name]
    torch.manual_seed(0)
    dtype = torch.float16 if function is with_residual else torch.bfloat16
    layer = Layer(function, *shapes).to(dtype).requires_grad_(False)

    def inputs(rows):
        return tuple(x.to(dtype) if x.is_floating_point() else x for x in make(rows))

    library = compiled(layer, inputs(counts[0]), len(counts) > 1, flags, tmp_path)
    for pattern in expected:
        assert re.search(pattern, (tmp_path / "kernels.cu").read_text())
    assert "fetch(" not in (tmp_path / "wrapper.cpp").read_text(), "the host reads a value"
    if not has_gpu:
        return
    model = targets.load(library)
    for args in map(inputs, counts):
        first = model(*args)
        torch.testing.assert_close(first, layer(*args), rtol=2**-6, atol=2**-5)
        for _ in range(3):
            torch.testing.assert_close(model(*args), first, rtol=0, atol=0)
    if function is experts:
        x, order, ends = inputs(200)
        with pytest.raises(ingot.Error, match="a group ends at"):
            model(x, order, ends.flip(0) * 2 - 9)


def test_a_product_of_weights_is_not_joined_with_one_that_reads_it(tmp_path):
    layer, x = Layer(lambda x, edges, nodes: x @ (edges @ (edges @ nodes)), (24, 24), (24, 16)), signs(5, 24)
    library = cuda_library(torch.export.export(layer, (x,)), tmp_path)
    skip_without_gpu()
    torch.testing.assert_close(targets.load(library)(x), layer(x))
