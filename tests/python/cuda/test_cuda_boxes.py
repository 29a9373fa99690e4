"""Non-maximum suppression for CUDA. Without a GPU it is only compiled."""

import pytest
import torch
import torchvision
from torch.export import Dim

import targets
from cuda_tools import cuda_library, skip_without_gpu
from programs import Function


def scattered(count, dtype):
    corners = torch.rand(count, 2, dtype=dtype)
    return torch.cat([corners, corners + torch.rand_like(corners) / 5], 1), torch.rand(count, dtype=dtype)


def chain(count, dtype):
    """Each box's fate depends on that of the one before."""
    left = torch.arange(count, dtype=dtype)
    return torch.stack([left, left * 0, left + 2, left * 0 + 1], 1), -left


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_same_boxes_survive(dtype, tmp_path):
    module = Function(lambda boxes, scores: [torchvision.ops.nms(boxes, scores, most) for most in (0.3, 0.0)])
    rows = {0: Dim.DYNAMIC}
    cuda_library(torch.export.export(module, scattered(9, dtype), dynamic_shapes=(rows, rows)), tmp_path)
    skip_without_gpu()
    model = targets.load(tmp_path / "model.so")
    for count in (2, 32, 33, 512, 700, 5000):
        for boxes, scores in (scattered(count, dtype), chain(count, dtype)):
            torch.testing.assert_close(model(boxes, scores), module(boxes, scores))
