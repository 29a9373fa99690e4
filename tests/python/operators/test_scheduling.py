"""Paths that the scheduler and the CPU back end choose by size or layout, held against eager."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
from exports import assert_like_eager, compiled, saved

AUTO = Dim.DYNAMIC


class AfterConvolution(nn.Module):
    """Its tensors have their channels last."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 12, 3, padding=1)
        self.norm = nn.GroupNorm(4, 12)

    def forward(self, x):
        y = self.convolution(x) + 30
        joined = torch.cat([self.norm(y), F.instance_norm(y), y], 1)
        larger = F.interpolate(F.pad(joined, (1, 1, 1, 1), mode="replicate"), scale_factor=2.0, mode="bilinear")
        return larger, y.var((1, 2, 3)), y.mean((2, 3)), y.softmax(1), F.channel_shuffle(y, 2)


def test_channels_last_statistics_and_resampling(tmp_path):
    torch.manual_seed(0)
    module = AfterConvolution().eval()
    model = compiled(tmp_path, module, (torch.randn(2, 3, 33, 35),), ({0: AUTO},))
    for batch in (1, 3):
        assert_like_eager(model, module, torch.randn(batch, 3, 33, 35), rtol=1e-4, atol=1e-4)


def test_results_past_the_cache_are_streamed_whole(tmp_path):
    def large(x, bias):
        return (x + bias).relu(), x.softmax(1), (2 * x).t().contiguous(), torch.var_mean(x[:, :100], 0)

    model = compiled(tmp_path, large, (torch.randn(9, 130), torch.randn(130)), ({0: AUTO, 1: AUTO}, {0: AUTO}))
    for rows, columns in ((2, 101), (4200, 1001), (3, 1_500_003)):
        assert_like_eager(model, large, torch.randn(rows, columns), torch.randn(columns))


def test_transposes_of_any_type_and_size(tmp_path):
    def turned(x, y, row):
        results = (x + y).t(), (x * row).t(), (x > y).t(), x.t().half(), x.t().double(), x.t() + y.t().flip(1)
        return [result.contiguous() for result in results]

    def arguments(rows, columns):
        return torch.randn(rows, columns), torch.randn(rows, columns), torch.randn(rows, 1)

    model = compiled(tmp_path, turned, arguments(9, 70), ({0: AUTO, 1: AUTO}, {0: AUTO, 1: AUTO}, {0: AUTO}))
    for sizes in (2, 1024), (131, 3), (67, 200), (2048, 2100):
        assert_like_eager(model, turned, *arguments(*sizes))


def test_layers_of_different_widths_share_their_code(tmp_path):
    widths = (80, 96, 48, 112, 64)
    layers = [
        nn.Sequential(nn.Linear(a, b), nn.GELU(), nn.LayerNorm(b)) for a, b in zip(widths, widths[1:], strict=False)
    ]
    module = nn.Sequential(*layers).eval()
    archive = saved(tmp_path, module, (torch.randn(5, 80),), ({0: AUTO},))
    ingot.compile(archive, tmp_path / "model.so", emit_source=tmp_path)
    assert len(re.findall("static void epilogue", (tmp_path / "kernels_0.cpp").read_text())) == 1
    assert_like_eager(ingot.load(tmp_path / "model.so"), module, torch.randn(7, 80), rtol=1e-4, atol=1e-4)


class TiedDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5003, 96)

    def forward(self, tokens):
        x = self.embedding(tokens)
        query = x.unflatten(-1, (6, 16)).transpose(1, 2)
        shared = query[:, :2, None].expand(-1, -1, 3, -1, -1).flatten(1, 2)
        seen = F.scaled_dot_product_attention(query, shared, shared, is_causal=True)
        return F.linear(seen.transpose(1, 2).flatten(2), self.embedding.weight)


def test_tied_weights_are_stored_once_and_heads_are_shared(tmp_path):
    module = TiedDecoder().eval()
    model = compiled(tmp_path, module, (torch.randint(5003, (2, 9)),), ({0: AUTO, 1: AUTO},))
    assert (tmp_path / "model.so").stat().st_size < 1.5 * module.embedding.weight.nbytes
    assert_like_eager(model, module, torch.tensor([[0, 15, 16, 5002, 77]]), rtol=1e-4, atol=1e-4)


class Logbook(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("entries", torch.zeros(8))

    def forward(self, place, table, key):
        self.entries.index_add_(0, place, torch.ones(1))
        return self.entries + table[key]


def test_a_bad_index_is_refused_before_an_earlier_write(tmp_path):
    place, table = torch.tensor([2]), torch.arange(4.0)
    module = Logbook()
    model = compiled(tmp_path, Logbook(), (place, table, torch.tensor([1])))
    with pytest.raises(ingot.Error, match="index 4 is out of bounds"):
        model(place, table, torch.tensor([4]))
    assert_like_eager(model, module, place, table, torch.tensor([3]))


def test_a_join_whose_parts_run_in_different_kernels(tmp_path):
    function = lambda x: F.pad(x[None], (1, 1), mode="replicate").var([1, 0, 2], correction=0)
    assert_like_eager(compiled(tmp_path, function, (torch.randn(3, 3),)), function, torch.randn(3, 3))


def test_transposed_indices_are_checked(tmp_path):
    def looked_up(x, indices):
        return x.gather(0, indices.t())

    x = torch.randn(50, 70)
    model = compiled(tmp_path, looked_up, (x, torch.randint(50, (70, 90))))
    indices = torch.randint(50, (70, 90))
    assert_like_eager(model, looked_up, x, indices)
    indices[69, 3] = 50
    with pytest.raises(ingot.Error, match="50"):
        model(x, indices)


def test_short_strides_tiny_products_and_bags(tmp_path):
    def mixed(x, matrices, ids):
        pooled = F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x.double(), 2)
        turned = x.flip(-1), (x > 0).flip(-1), x.half()[..., 1::2] + 1
        return *pooled, *turned, matrices @ matrices.mT, F.embedding_bag(ids, x[0, 0], torch.tensor([0, 1, 1, 13]))

    def inputs(batch, width):
        return torch.randn(batch, 3, 9, width), torch.randn(batch, 5, 3, 4), torch.randint(9, (30,))

    model = compiled(tmp_path, mixed, inputs(2, 40), ({0: AUTO, 3: Dim.AUTO}, {0: AUTO}, None))
    for batch, width in (1, 8), (3, 70):
        assert_like_eager(model, mixed, *inputs(batch, width))
