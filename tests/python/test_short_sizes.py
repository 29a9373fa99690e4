"""Sizes that tracing takes to be constant, and that an input with a size of 1 makes shorter."""

import pytest
import torch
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

    # The file holds the shape as a constant 2, so stretching one row to it would give a wrong result.
    (folder := tmp_path / "baked").mkdir()
    model = compiled(folder, lambda x: x[:2].expand(4, *x[:2].shape) + 1, (torch.randn(5, 3),), ({0: DYNAMIC},))
    with pytest.raises(ingot.Error, match="must be equal, but are 1 and 2"):
        model(torch.randn(1, 3))


def test_a_size_that_export_baked_in_draws_a_warning(tmp_path, capsys):
    compiled(tmp_path, lambda x: x[:1] + x[:, :2].sum(), (torch.randn(5, 4),), [{0: DYNAMIC}])
    assert not capsys.readouterr().err
    compiled(tmp_path, lambda x: x.flatten()[:7] / x.flatten()[:7].size(0), (torch.randn(5, 4),), [{0: DYNAMIC}])
    warning = capsys.readouterr().err
    assert warning.count("to be always 7") == 1 and "at exports.py:" in warning


def with_diagonal(function):
    """The diagonal has min(2, n) elements for an `x` of n by 3."""
    return lambda x, w: function(x.diagonal(1), w)


def operands(rows):
    return torch.randn(rows, 3), torch.randn(4, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda d, w: w * d,
        lambda d, w: torch.where(w > 0, d.relu(), d),
        lambda d, w: w.copy_(d),
        lambda d, w: torch.addcmul(w, w, d, value=3),
    ],
)
def test_a_short_size_of_one_is_broadcast(function, tmp_path):
    model = compiled(tmp_path, with_diagonal(function), operands(5), [{0: DYNAMIC}, None])
    for rows in (1, 2, 7):
        assert_like_eager(model, with_diagonal(function), *operands(rows))
    with pytest.raises(ingot.Error, match="cannot be broadcast"):
        model(*operands(0))


@pytest.mark.parametrize(
    "function",
    [
        lambda d, w: torch.zeros(len(d)).exp() + d,
        lambda d, w: w[:, : len(d)] * d,
        lambda d, w: w.topk(len(d)).values * d,
        lambda d, w: torch.stack([w.sum()] * len(d)) * d,
        lambda d, w: torch.tensor([3.0] * len(d)) * d,
        lambda d, w: (y := d * w) / y.size(1),
    ],
)
def test_a_short_size_is_not_broadcast_where_the_file_may_be_wrong_about_it(function, tmp_path, capsys):
    model = compiled(tmp_path, with_diagonal(function), operands(5), [{0: DYNAMIC}, None])
    assert "to be always 2" in capsys.readouterr().err
    assert_like_eager(model, with_diagonal(function), *operands(2))
    with pytest.raises(ingot.Error, match="must be equal, but are|export took a size of 1 to equal 2"):
        model(*operands(1))
