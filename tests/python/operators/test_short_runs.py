"""Points, colours and small windows, whose vectors run along a longer axis than the last."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.export import Dim

from exports import assert_like_eager, compiled

ROWS = {0: Dim.DYNAMIC}


def moves(x):
    rolled, weights = x.roll(1, 1), torch.arange(x.shape[1]).to(x.dtype)
    planes = x.t().contiguous()
    joined = torch.stack([planes[0], planes[1], planes[0]], -1)
    return x * weights + rolled.flip(0), planes, joined, x[:, 0].repeat_interleave(3), x.amax(1), x.amin(0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.bfloat16, torch.float32, torch.int64])
@pytest.mark.parametrize("width", [3, 4])
def test_runs_of_any_type_keep_their_places(width, dtype, tmp_path):
    def points(count):
        return torch.randint(2 if dtype == torch.bool else 50, (count, width)).to(dtype)

    model = compiled(tmp_path, moves, (points(40),), (ROWS,))
    for count in 2, 5, 16, 27, 5003:
        assert_like_eager(model, moves, points(count), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_geometry(dtype, tmp_path):
    def geometry(x, turn):
        moved = x @ turn + turn[0]
        centred = moved - moved.mean(0)
        normals = F.normalize(torch.linalg.cross(x, centred), dim=1, eps=0.1)
        return normals, centred.T @ x / x.shape[0], x.softmax(1), x.cumsum(1), (x[:, None] - x[:2]).norm(dim=-1)

    torch.manual_seed(0)
    turn = torch.randn(3, 3, dtype=dtype)
    model = compiled(tmp_path, geometry, (torch.randn(40, 3, dtype=dtype), turn), (ROWS, None))
    for count in 3, 37, 70001:
        assert_like_eager(model, geometry, torch.randn(count, 3, dtype=dtype), turn, rtol=1e-4, atol=1e-4)


def test_small_windows_and_running_extremes(tmp_path):
    def windows(x):
        folded = F.fold(x[:, :, :63].repeat(1, 16, 1), (32, 40), 8, stride=4)
        return F.max_pool1d(x, 3), F.avg_pool1d(x, 5, 4, 2), folded, *x.cummax(2), *x.cummin(2), x[0].diag_embed()

    model = compiled(tmp_path, windows, (torch.randn(2, 4, 101),), (ROWS,))
    x = torch.randn(3, 4, 101)
    x[0, 0, 20], x[1, 2, 50] = torch.nan, -torch.inf
    assert_like_eager(model, windows, x, equal_nan=True)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_images_with_their_channels_last_are_resized(mode, tmp_path):
    def resized(pixels, features):
        image, planes = pixels.permute(0, 3, 1, 2), features.permute(0, 3, 1, 2)
        return (
            F.interpolate(image, (20, 33), mode=mode, antialias=True),
            F.interpolate(image.contiguous(), (50, 70), mode=mode),
            F.interpolate(planes, scale_factor=2.0, mode=mode),
            F.interpolate(planes, (7, 9), mode=mode, antialias=True),
        )

    def inputs(batch, height, width):
        return torch.randint(256, (batch, height, width, 3)).byte(), torch.randn(batch, height, width, 20)

    sizes = dict.fromkeys(range(3), Dim.AUTO)
    model = compiled(tmp_path, resized, inputs(2, 40, 44), (sizes, sizes))
    for shape in (2, 5, 6), (3, 90, 131):
        assert_like_eager(model, resized, *inputs(*shape), rtol=1e-4, atol=1e-4)


def test_boxes_and_pairs(tmp_path):
    def compared(boxes):
        return torchvision.ops.nms(boxes, boxes[:, 0], 0.3), torch.pdist(boxes)

    def boxes():
        corners = torch.rand(150, 2)
        return torch.cat([corners, corners + torch.rand(150, 2) / 3], 1)

    assert_like_eager(compiled(tmp_path, compared, (boxes(),)), compared, boxes())
