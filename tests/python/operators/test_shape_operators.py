"""Operators that make, move and select elements, against eager. Each table is one export with dynamic sizes."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
import torchvision

from tables import check_limits, check_results

aten = torch.ops.aten


def matrix(rows, columns):
    """Distinct values, so that no order depends on ties."""
    return torch.randperm(rows * columns).view(rows, columns) / 4 - 3


def with_indices(rows, columns, count):
    return matrix(rows, columns), torch.randint(rows, (count,))


def with_holes(*shape):
    x = torch.randperm(torch.Size(shape).numel()).view(shape) / 8
    x.view(-1)[1::7], x.view(-1)[2::5] = nan, -inf
    return x


def with_shifts(count):
    return torch.randn(count, 4, 7, 9), torch.randn(count, 36, 7, 9) * 2


def boxes(count):
    corners = torch.rand(count, 2) * 12 - 2
    return torch.randn(2, 3, 9, 11), torch.cat([corners, corners + torch.rand(count, 2) * 9], 1), torch.rand(count)


VIEWS = {
    "slices": lambda x: (x[1:], x[-3:], x[:-1, ::2], x[2:5], x[-100:100], x[4:2], x[:, -2:1]),
    "reshapes": lambda x: (x.t().flatten(), x[None].expand(2, -1, -1).movedim(0, 2), x.view(torch.int16) + 0),
    "diagonals": lambda x: (x.diagonal(1), x.diag_embed(-1, 0, 2), x.tril(-1), x.triu(2)),
    "joins": lambda x: (torch.cat([x, x.long(), torch.zeros(0)]), torch.stack([x, -x], 2), x.repeat(2, 1, 3)),
    "blocks": lambda x: torch.block_diag(x, x.t()),
    "turns": lambda x: (x.roll((5, -2), (0, 1)), x.flip(0), x.rot90(3)),
    "padding": lambda x: F.pad(x, (2, 1, 0, 3), value=7),
    "writes": lambda x: (x.slice_scatter(-x[:, ::2], 1, step=2), x.repeat_interleave(3, 1)),
    "unsafe pieces": lambda x: ((y := x + 1).unsafe_chunk(1)[0][0].zero_(), y),
    "ranges": lambda x: (torch.arange(x.size(0), -4, -3), torch.arange(0.5, x.size(1) + 1, 0.75), torch.eye(*x.shape)),
    "constants": lambda x: (
        torch.arange(0.5, 3.7, dtype=torch.int64),
        torch.hann_window(7),
        torch.kaiser_window(6),
        torch.triu_indices(4, 6, 1),
    ),
}
INDICES = {
    "read": lambda x, i: (
        x[i],
        x[-1 - i, :1],
        x[:, None][i, :, i * 0],
        x.index_select(0, i),
        x.take(i),
        F.one_hot(i, 40),
    ),
    "gather": lambda x, i: x.gather(0, i[:, None].expand(-1, x.size(1))),
    "put": lambda x, i: (x.index_put((i,), x[i] * 2, accumulate=True), x.index_fill(0, i, 9), x.index_add(0, i, x[i])),
    "reduce": lambda x, i: [x.index_reduce(0, i, x[i] + 1, how, include_self=False) for how in ("mean", "amax")],
    "masks": lambda x, i: (x[x > 0], x[x[:, 0] > 0], x.index_put((x < 0,), torch.tensor(5.0)), (x > 1).nonzero()),
    "refill": lambda x, i: x.masked_scatter(x > 0, -x),
    "distinct": lambda x, i: (i.unique(return_inverse=True, return_counts=True), i.unique_consecutive()),
    "distinct rows": lambda x, i: (x[i] > 0).long().unique(dim=0, return_inverse=True),
    "counts": lambda x, i: (i.bincount(minlength=2), torch.repeat_interleave(i)),
    "renormalised": lambda x, i: [F.embedding(i, x + 0, max_norm=1, norm_type=p) for p in (0, 2, inf, -inf)],
    "bags": lambda x, i: [F.embedding_bag(i, x, torch.tensor([0, 0]), mode=mode) for mode in ("sum", "mean", "max")],
}
ORDER = {
    "sort": lambda x: (x.sort(dim=0, stable=True), x.argsort(dim=1, descending=True, stable=True), x.topk(1).values),
    "median": lambda x: (x.median(1).values, x.nanmedian(0).values, x.nanmedian(), x.kthvalue(1).values),
    "quantile": lambda x: x.clamp(min=-1).nanquantile(torch.tensor([0, 0.3, 1]), dim=1),
    "mode": lambda x: (x > 1).long().mode(1).values,
    # Eager's choice among ties is an accident of its algorithm, but each index must name the value.
    "ties": lambda x: [
        (found.values, tied.gather(1, found.indices))
        for tied in [(x > 1).long()]
        for found in (tied.mode(1, True), tied.kthvalue(1, 1, True), tied.topk(1))
    ],
    "search": lambda x: (torch.searchsorted(x.sort(1).values, x), torch.bucketize(x, torch.arange(5.0), right=True)),
    "members": lambda x: (torch.isin(x, x[0]), x.histc(4, 0, 4)),
}
KERNEL = torch.arange(72.0).cos().view(4, 2, 3, 3)
IMAGES = {
    "convolution": lambda x: (
        F.conv2d(x, KERNEL, groups=2, padding="same"),
        F.conv1d(x[0], KERNEL[:, :1, 0, :1].expand(4, x.size(2), 1)),
    ),
    "transposed": lambda x: (
        F.conv_transpose2d(x, KERNEL, None, 2, 1, 1, 2),
        F.conv_transpose2d(x, KERNEL, None, 3, dilation=2),
    ),
    "columns": lambda x: F.fold(F.unfold(x, 3, padding=1, stride=2), x.shape[2:], 3, padding=1, stride=2),
    "average": lambda x: (F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.adaptive_avg_pool2d(x, (3, 4))),
    "uneven windows": lambda x: (
        F.adaptive_avg_pool2d(x, (2 * x.size(2) + 1, 23)),
        F.adaptive_avg_pool2d(x[..., :3], (2, 2)),
        F.adaptive_avg_pool2d(x.transpose(2, 3), (3, 4)),
        *F.adaptive_max_pool2d(x[..., :3].round(), (3, 7), return_indices=True),
    ),
    "wide pools": lambda x: (
        F.avg_pool2d(x, (7, 5), 1, (3, 2), count_include_pad=False),
        F.avg_pool2d(x, (9, 8), (2, 1), 4, ceil_mode=True),
        F.avg_pool3d(x[None], (3, 3, 4), 1, 1),
        *F.max_pool2d(x.round(), (5, 7), 1, (2, 3), (1, 1), return_indices=True),
    ),
    "padding": lambda x: [F.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")],
    "shuffle": lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2).flip(3), 2),
    "resize": lambda x: [
        F.interpolate(x, scale_factor=(1.7, 2), mode=mode) for mode in ("nearest", "bilinear", "bicubic")
    ],
    "antialias": lambda x: F.interpolate(x, (3, 7), mode="bicubic", antialias=True),
    "sample": lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "bilinear", "reflection", align_corners=False),
}
DEFORMED = {
    "masked": lambda x, shifts: torchvision.ops.deform_conv2d(
        x, shifts, KERNEL, KERNEL[:, 0, 0, 0], padding=1, mask=shifts[:, :18].sigmoid()
    ),
    "strided": lambda x, shifts: torchvision.ops.deform_conv2d(
        x, shifts[:, :12, ::2], KERNEL[:, :, :, :2], stride=(2, 1), padding=(1, 1), dilation=(1, 2)
    ),
}
BYTES = {
    f"{mode} {antialias}": lambda x, mode=mode, antialias=antialias: F.interpolate(
        x, (7, 13), mode=mode, antialias=antialias
    )
    for mode in ("bilinear", "bicubic")
    for antialias in (False, True)
}
ALL = [True] * 3
GRADIENTS = {
    "convolution": lambda x: aten.convolution_backward(x.sin(), x, KERNEL, [4], [1], [2], [2], False, [0], 2, ALL),
    "transposed": lambda x: aten.convolution_backward(
        x, x[..., ::2, ::2], KERNEL, [4], [2], [1], [1], True, [0], 2, ALL
    ),
    "average": lambda x: aten.avg_pool2d_backward(x[..., ::2, ::2], x, [3], [2], [1], False, False, None),
    "adaptive": lambda x: aten._adaptive_avg_pool2d_backward(x[..., :3, :4], x),
    "maximum": lambda x: aten.max_pool2d_with_indices_backward(
        x, x, [3], [1], [1], [1], False, aten.max_pool2d_with_indices(x, 3, 1, 1)[1]
    ),
    "embedding": lambda x: aten.embedding_dense_backward(x, x.argmax(3), 12, 1, True),
    "layer": lambda x: aten.native_layer_norm_backward(
        x.sin(), x, [7], x.mean(3, True), x.amax(3, True), x[0, 0, 0], x[0, 0, 1], ALL
    ),
    "group": lambda x: aten.native_group_norm_backward(
        x.sin(), x, x[:, :2, 0, 0].clone(), x[:, 2:, 0, 0].clone(), torch.arange(4.0), 2, 4, 35, 2, ALL
    ),
}
MAXIMA = {
    "sliding": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "adaptive": lambda x: F.adaptive_max_pool2d(x, (2, 3), return_indices=True),
}
BOXES = {
    "nms": lambda x, boxes, scores: torchvision.ops.nms(boxes, scores, 0.2),
    "roi_align": lambda x, boxes, scores: [
        torchvision.ops.roi_align(x, [boxes, boxes], 3, 0.9, n, n > 0) for n in (0, 2)
    ],
}
# A table, the maker of its arguments, their dynamic axes, and the sizes to call it with.
TABLES = {
    "views": (VIEWS, lambda *size: (matrix(*size),), [(0, 1)], [(9, 12), (7, 9), (8, 35)]),
    "indices": (INDICES, with_indices, [(0, 1), (0,)], [(7, 3, 9), (1, 1, 1), (4, 5, 0), (33, 17, 50)]),
    "order": (ORDER, lambda *size: (with_holes(*size),), [(0, 1)], [(5, 6), (1, 1), (19, 33)]),
    "images": (IMAGES, lambda n, *size: (torch.randn(n, 4, *size),), [(0, 2, 3)], [(2, 6, 9), (1, 5, 5), (3, 11, 20)]),
    "deformed": (DEFORMED, with_shifts, [(0,), (0,)], [(2,), (1,), (3,)]),
    "bytes": (BYTES, lambda *size: (torch.randint(256, (2, 3, *size)).byte(),), [(2, 3)], [(16, 9), (7, 40), (3, 13)]),
    "gradients": (GRADIENTS, lambda: (torch.randn(2, 4, 5, 7),), [()], [()]),
    "maxima": (MAXIMA, lambda *size: (with_holes(2, *size),), [(1, 2)], [(6, 9), (5, 5), (11, 20)]),
    "boxes": (BOXES, boxes, [(), (0,), (0,)], [(12,), (5,), (70,)]),
}


@pytest.mark.parametrize("name", TABLES)
def test_results_match_eager(name, tmp_path):
    check_results(tmp_path, *TABLES[name])


# An operator on a matrix and one number from data, the last number that it takes, and the first that it refuses.
LIMITS = {
    "select": (lambda x, k: x.select(0, k.item()), -4, -5, "out of range"),
    "narrow": (lambda x, k: aten.narrow(x, 0, k.item(), 2), 2, 3, ""),
    "scatter": (lambda x, k: x.scatter(1, k.view(1, 1), 1.0), 0, -1, "index -1 is out of bounds"),
    "take": (lambda x, k: x.take(k), 11, 12, "index 12 is out of bounds"),
    "one_hot": (lambda x, k: F.one_hot(k, 3), 2, 3, "index 3 is out of bounds"),
    "masked_scatter": (lambda x, k: x.masked_scatter(x < k, x[0]), 3, 4, "selects 4 elements"),
    "bag": (lambda x, k: F.embedding_bag(torch.arange(4), x, torch.arange(2) * k), 4, 5, "bag at offset"),
    "bincount": (lambda x, k: k.view(1).bincount(), 0, -1, "negative value -1"),
    "unpool": (lambda x, k: aten.max_unpool2d(x[None, :1, :1], k.view(1, 1, 1), [2, 2]), 3, 4, "index 4"),
}


def test_numbers_past_a_limit_are_refused(tmp_path):
    check_limits(tmp_path, LIMITS)


def test_same_padding_of_a_dynamic_window(tmp_path):
    """PyTorch guards this padding against overflow, with a bound that is itself the largest int64."""
    rows = {"same": lambda x, weight: F.conv1d(x, weight, padding="same", dilation=3)}
    make = lambda length, window: (torch.randn(2, 3, length), torch.randn(4, 3, window))
    check_results(tmp_path, rows, make, [(2,), (2,)], [(20, 5), (31, 7)])
