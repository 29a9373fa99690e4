"""The implicit GEMM in float32, in each of its tiles. Without a GPU it is only compiled."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import targets
from cuda_tools import cuda_library, skip_without_gpu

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
