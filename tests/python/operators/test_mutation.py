"""Writes reach what they reach in eager, and nothing else."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import ingot
from exports import assert_like_eager, compiled


def older_views_see_the_write(x):
    row, column, before = x[1], x.t()[2], x + 0
    x.mul_(2)
    column.add_(1)
    return row, column, before


def unbound_rows_are_views(x):
    first, second, *_ = x.unbind(1)
    first.copy_(second)
    second.zero_()
    return x.sum()


def swapped_through_a_copy(x):
    x[0], x[1] = x[1].clone(), x[0].clone()
    return x


def in_a_region(x):
    with torch.enable_grad():
        row = x[0]
    return row.neg_()


def into_out(x):
    total = torch.empty_like(x)
    torch.add(x, 1, out=total)
    torch.mul(total[0], 2, out=x[1])
    return total


def assigned_by_index(x):
    x[torch.tensor([0, 2]), 1:] = 7
    x.t()[1][x[:, 0] > 0] = -1
    return x.flatten()[::3].index_add_(0, torch.tensor([1, 1]), torch.ones(2))


WRITES = [
    older_views_see_the_write,
    unbound_rows_are_views,
    swapped_through_a_copy,
    into_out,
    assigned_by_index,
    lambda x: x.reshape(-1).add_(1),  # A view,
    lambda x: x.t().reshape(-1).add_(1),  # and a copy.
    lambda x: x[:, ::2].flatten().add_(1),
    lambda x: x[:, :3].flatten().add_(1),
    lambda x: x.contiguous().add_(1),
    lambda x: x.t().contiguous().add_(1),
    lambda x: (y := x.t() * 2, y.t().reshape(-1).add_(1), y.reshape(-1).add_(1)),  # Eager keeps y column-major.
    lambda x: x.to(torch.float32).add_(1),
    lambda x: x.to(torch.float32, copy=True).add_(1),
    lambda x: x.double().add_(1),
    lambda x: x.clone().add_(1),
    lambda x: torch.einsum("ii->i", x[:3, :3]).zero_(),
    lambda x: torch.einsum("ba", x)[1].add_(1),
    lambda x: torch.einsum("...j->j", x).add_(1),
    lambda x: torch.einsum("ij,ij->ij", x, x).add_(1),
    lambda x: torch.cartesian_prod(x[0]).add_(1),
    lambda x: x.detach()[1:].unsqueeze_(0).transpose_(1, 2)[0, 0].fill_(3),
    lambda x: (x.t() + 1).as_strided((3, 2), (2, 3), 1),
    lambda x: torch.as_strided_scatter(x, x[0, :3], (3,), (4,), 2),
    lambda x: x.long().add_(x[0].int()).bitwise_and_(5).pow_(2),
    lambda x: x.half().mul_(x),
    lambda x: x[1:].view(torch.int16)[:, 1::2].bitwise_and_(0x7FFF),
    lambda x: (bits := x.view(torch.int32), x.mul_(2), bits + 1),
    lambda x: torch.tensor([1.0, 2.0]).add_(x[0, 0]),
]
# PyTorch refuses to decompose these, or changes their meaning.
UNDECOMPOSABLE = [
    in_a_region,
    lambda x: F.dropout(x, training=False).add_(1),
    lambda x: x[2:].as_strided((2, 2), (1, 7)).mul_(3),
]


@pytest.mark.parametrize("core", [False, True])
def test_writes_match_eager(core, tmp_path):
    writes = WRITES if core else WRITES + UNDECOMPOSABLE
    function = lambda *inputs: [write(x) for write, x in zip(writes, inputs, strict=True)]
    inputs = lambda rows: tuple(torch.randn(rows, 6) for _ in writes)
    model = compiled(tmp_path, function, inputs(5), None if core else [{0: Dim.AUTO}] * len(writes), core=core)
    for rows in 5, 5 if core else 19:
        assert_like_eager(model, function, *inputs(rows))


def test_as_strided_stays_within_a_sliced_example(tmp_path):
    function = lambda x, step: x.as_strided((2,), (step,))
    x = torch.randn(4, 8)[1:, ::2]
    model = compiled(tmp_path, function, (x, 10), [None, Dim.DYNAMIC])
    assert_like_eager(model, function, x, 18)
    with pytest.raises(ingot.Error, match="outside its input"):
        model(x, 3)


def test_bad_index_is_refused_before_an_earlier_write(tmp_path):
    function = lambda x, rows, picks: (x.index_fill_(0, rows, 1).sum(), torch.arange(4.0).exp()[picks + 1])
    x, zero = torch.zeros(3, 2), torch.tensor([0])
    model = compiled(tmp_path, function, (x, zero, zero.clone()))
    with pytest.raises(ingot.Error, match="4"):
        model(x, zero, zero + 3)
    assert not x.any()
    assert_like_eager(model, function, x, zero + 1, zero + 2)


class Stateful(torch.nn.Module):
    def __init__(self, overlaps):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(3)
        self.register_buffer("cache", torch.zeros(3, 4).t())
        self.register_buffer("old", torch.ones(3), persistent=False)
        self.register_buffer("new", torch.arange(3.0))
        self.register_buffer("row", self.cache[1] if overlaps else torch.ones(3))
        self.register_buffer("fixed", torch.randn(3, 3))

    def forward(self, x, position):
        self.cache[:, 1:].index_add_(0, position, x[:1, 1:])
        old = self.old.clone()
        self.old.copy_(self.new)
        self.new.copy_(old)
        return self.norm(x) + self.row * self.new, self.fixed.t().contiguous().mul_(2), self.cache.sum(0)


@pytest.mark.parametrize(("core", "overlaps"), [(False, False), (False, True), (True, False)])
def test_written_buffers_are_state_and_others_are_not(core, overlaps, tmp_path):
    module, call = Stateful(overlaps), lambda position: (torch.randn(5, 3), torch.tensor([position]))
    model = compiled(tmp_path, copy.deepcopy(module), call(0), core=core)
    assert set(model.state) == {
        "cache",
        "old",
        "new",
        "norm.running_mean",
        "norm.running_var",
        "norm.num_batches_tracked",
    }
    for position in 1, 3, 1:
        assert_like_eager(model, module, *call(position))
    torch.testing.assert_close(model.state["norm.running_var"], module.norm.running_var)


def test_a_write_that_hangs_on_misrecorded_strides_is_refused(tmp_path):
    def clear(x, is_contiguous):
        windows = x[x > 0].unfold(0, 2, 1)
        doubled = (windows.contiguous() if is_contiguous else windows) * 2
        doubled.flatten()[1:].zero_()
        return doubled

    x = torch.tensor([1.0, -1, 2, 3, 4])
    with pytest.raises(ingot.Error, match=r"Call .contiguous\(\) on the windows"):
        compiled(tmp_path, lambda x: clear(x, False), (x,))
    assert_like_eager(compiled(tmp_path, lambda x: clear(x, True), (x,)), lambda x: clear(x, True), x)


def read_with_strides(y):
    return y.relu().as_strided((5, 4), (7, 2))


def read_with_strides_in_a_region(y):
    with torch.autocast("cpu", enabled=False):
        return read_with_strides(y)


def written_through_a_reshape(y):
    y.flatten(1).zero_()
    return y


def written_under_a_reshape(y):
    flat = y.flatten(1)
    y.zero_()
    return flat


class AfterConvolution(torch.nn.Module):
    """Eager's result has its channels last, and export records a row-major one."""

    def __init__(self, function):
        super().__init__()
        self.function, self.convolve = function, torch.nn.Conv3d(16, 16, 3).to(memory_format=torch.channels_last_3d)

    def forward(self, x):
        return self.function(self.convolve(x))


@pytest.mark.parametrize(
    "function", [read_with_strides, read_with_strides_in_a_region, written_through_a_reshape, written_under_a_reshape]
)
def test_what_hangs_on_a_convolutions_misrecorded_strides_is_refused(tmp_path, function):
    x = torch.randn(2, 16, 6, 8, 8)
    with pytest.raises(ingot.Error, match=r"channels-last convolution. Call .clone\(memory_format"):
        compiled(tmp_path, AfterConvolution(function), (x,))
    mended = AfterConvolution(lambda y: function(y.clone(memory_format=torch.contiguous_format)))
    assert_like_eager(compiled(tmp_path, mended, (x,)), mended, x)


def test_writes_that_no_layout_decides_follow_a_channels_last_convolution(tmp_path):
    x, module = torch.randn(2, 16, 6, 8, 8), AfterConvolution(lambda y: y.relu_().flatten(1).add_(1).t().mul_(2))
    assert_like_eager(compiled(tmp_path, module, (x,)), module, x)


def test_scatters_add_16_bit_floats_in_float32(tmp_path):
    function = lambda total, places, terms: total.scatter_add(0, places, terms)
    args = torch.zeros(2).bfloat16(), torch.zeros(1000, dtype=torch.int64), torch.ones(1000).bfloat16()
    assert compiled(tmp_path, function, args)(*args).tolist() == [1000, 0]
