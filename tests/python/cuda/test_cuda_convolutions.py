"""The implicit GEMMs, in each of their tiles. Without a GPU they are only compiled."""

import re

import pytest
import torch
from torch import nn
from torch.export import Dim

import targets
from cuda_tools import compile_for_cuda, cuda_library, skip_without_gpu

LAYERS = {
    "many filters": lambda: nn.Conv2d(18, 72, 3, padding=1),
    "few filters": lambda: nn.Conv2d(40, 5, (3, 2), (1, 2), (2, 0), 2),
    "groups": lambda: nn.Conv2d(32, 256, (1, 3), groups=2),
}


@pytest.mark.parametrize("flags", [(), ("--tf32",)])
@pytest.mark.parametrize("name", LAYERS)
def test_float32(tmp_path, name, flags):
    """Sums of small whole numbers are exact, so that one wrong term shows."""
    torch.manual_seed(0)
    layer = LAYERS[name]()
    for parameter in layer.parameters():
        parameter.data = torch.randint(-3, 4, parameter.shape).float()
    module = nn.Sequential(layer, nn.ReLU())
    images = [torch.randint(-3, 4, (count, layer.in_channels, 23, 19)).float() for count in (2, 9, 31)]
    program = torch.export.export(module, (images[0],), dynamic_shapes=({0: Dim("images")},))
    library = cuda_library(program, tmp_path, flags=("--cost=direct_filters=0", "--emit-source", tmp_path, *flags))
    assert "GemmTile<f32" in (tmp_path / "kernels.cu").read_text()
    skip_without_gpu()
    model = targets.load(library)
    for x in images:
        assert torch.equal(model(x), module(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("filters", [128, 70])
def test_groups_of_few_channels_and_many_filters_are_products(tmp_path, dtype, filters):
    layer = nn.Conv2d(18, 3 * filters, 3, 2, groups=3).to(dtype)
    for parameter in layer.parameters():
        parameter.data = torch.randint(-2, 3, parameter.shape).to(dtype)
    x = torch.randint(-2, 3, (5, 18, 23, 19)).to(dtype)
    torch.export.save(torch.export.export(layer, (x,)), tmp_path / "model.pt2")
    done = compile_for_cuda(tmp_path / "model.pt2", tmp_path / "model.so", "--verbose")
    assert done.returncode == 0 and re.search(r"\]: (implicit GEMM|narrow implicit GEMM|im2col)", done.stderr)
    skip_without_gpu()
    assert torch.equal(targets.load(tmp_path / "model.so")(x), layer(x))


@pytest.mark.parametrize(("depth", "columns"), [(32, 128), (30, 21)])
def test_tall_shallow_products_are_pointwise_convolutions(tmp_path, depth, columns):
    module = nn.Sequential(nn.Linear(depth, columns), nn.ReLU()).bfloat16()
    for parameter in module.parameters():
        parameter.data = torch.randint(-2, 3, parameter.shape).bfloat16()
    inputs = [torch.randint(-2, 3, (count, 3001, depth)).bfloat16() for count in (3, 1, 40)]
    program = torch.export.export(module, (inputs[0],), dynamic_shapes=({0: Dim("count")},))
    library = cuda_library(program, tmp_path, flags=("--emit-source", tmp_path))
    assert "NarrowTile<" in (tmp_path / "kernels.cu").read_text()
    skip_without_gpu()
    for x in inputs:
        assert torch.equal(targets.load(library)(x), module(x))
