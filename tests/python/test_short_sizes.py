"""Sizes 0 and 1 in files of torch.export, whose tracing takes sizes to be 2 or more."""

import pytest
import torch
import torchvision
from torch.export import Dim

import ingot
from exports import assert_like_eager, compiled

DYNAMIC = Dim.DYNAMIC


def test_short_slices_broadcast_only_as_they_did_at_export(tmp_path):
    def weigh(x):
        return x[:1] * x

    model = compiled(tmp_path, weigh, (torch.randn(5, 3),), ({0: DYNAMIC},))
    for rows in (0, 1, 7):
        assert_like_eager(model, weigh, torch.randn(rows, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[-2:].sum(0) / x[-2:].size(0),
        lambda x: x.flatten()[:5] / x.flatten()[:5].size(0),
        lambda x: x[:2].expand(4, *x[:2].shape) + 1,
        lambda x: torch.zeros(len(x.diagonal(1))).exp() + x.diagonal(1),
    ],
)
def test_a_size_that_the_file_has_wrong_is_refused(function, tmp_path, capsys):
    model = compiled(tmp_path, function, (torch.randn(5, 3),), [{0: DYNAMIC}])
    assert not capsys.readouterr().err
    assert_like_eager(model, function, torch.randn(2, 3))
    with pytest.raises(ingot.Error, match=r"(?s)to be always [25], but it is [13].*ingot.export.*exports.py:"):
        model(torch.randn(1, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x.squeeze().sigmoid() * y,
        lambda x, y: torch.where(x.squeeze(1).squeeze(0) > 0, y, 2.0),
        lambda x, y: (x.squeeze() + 1).view(-1, 1),
        lambda x, y: (x * y[:, None].expand(-1, 2)).squeeze().exp().sum(),
    ],
)
def test_a_squeezed_batch_of_one_is_taken_where_the_rank_cannot_show(function, tmp_path):
    model = compiled(tmp_path, function, (torch.randn(4, 1), torch.randn(4)), [{0: DYNAMIC}] * 2)
    for rows in (1, 3):
        assert_like_eager(model, function, torch.randn(rows, 1), torch.randn(rows))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x.squeeze().sigmoid() * y.sum(),
        lambda x, y: x.squeeze() * y.half(),  # Of rank 0, it would not decide the type.
        lambda x, y: x.squeeze().unsqueeze(0) + y,
        lambda x, y: x.expand(-1, 2).squeeze().softmax(0) * y[:, None],
        lambda x, y: x.expand(-1, 2).t().squeeze() * y,
    ],
)
def test_a_squeezed_batch_of_one_is_refused_where_it_can(function, tmp_path):
    model = compiled(tmp_path, function, (torch.randn(4, 1), torch.randn(4)), [{0: DYNAMIC}] * 2)
    assert_like_eager(model, function, torch.randn(3, 1), torch.randn(3))
    with pytest.raises(ingot.Error, match="compiled for .* != 1"):
        model(torch.randn(1, 1), torch.randn(1))


@pytest.mark.parametrize("core", [False, True])
def test_nms_may_keep_no_box_or_one(core, tmp_path):
    def best(boxes, scores):
        kept = torchvision.ops.nms(boxes, scores, 0.5)
        return boxes[kept[:50]], torch.cat([kept, kept])

    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]])
    model = compiled(tmp_path, best, (boxes, torch.rand(3)), [{0: DYNAMIC}] * 2, core=core)
    for count in range(4):
        assert_like_eager(model, best, boxes[:count], torch.rand(count))
