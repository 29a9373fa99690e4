"""Kernels whose shape on the CPU depends on the threads, the type or the layout."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import ingot
import targets
from test_complex import Rows, assert_near


def library_of(rows, example, folder, level):
    program = torch.export.export(Rows(rows), example, dynamic_shapes=[({0: Dim.AUTO},) * len(example)])
    ingot.compile(program, folder / "model.so", cpu=level)
    return folder / "model.so"


def test_scatters_and_scans_give_the_same_bits_on_any_threads_and_beside_other_calls(tmp_path):
    rows = {
        "sums": lambda x, index: x.new_zeros(300, 96).index_add(0, index, x),
        "few rows": lambda x, index: x.new_zeros(5, 96).index_add(0, index % 5, x / 99),
        "each column": lambda x, index: x.new_zeros(40, 96).scatter_add(0, (500 * x).long() % 40, x / 9),
        "means": lambda x, index: [
            x.new_ones(301, 96).scatter_reduce(0, places, x, "mean")
            for places in (index[:, None].expand(-1, 96), index[:, None].expand(-1, 50), index[:96].expand(99, -1))
        ],
        "last wins": lambda x, index: x.new_zeros(300, 96).index_put([index], x),
        "products": lambda x, index: (x[:, :, None] * x[:, None, :8]).sum(1),
        "each row": lambda x, index: x.new_zeros(x.shape[0], 7).scatter_add(1, (50 * x).long() % 7, x),
        "each plane": lambda x, index: x.view(-1, 8, 12).scatter(
            1, (50 * x).long().view(-1, 8, 12) % 8, x.view(-1, 8, 12)
        ),
        "counts": lambda x, index: (9 * x).long().abs().flatten()[5:].bincount(),
        "running products": lambda x, index: (1 + x[:25] / 9).cumprod(1),
        "running sums": lambda x, index: x[:26].double().cumsum(1),
        "histogram": lambda x, index: x.histc(16, -2, 2),
    }
    args = torch.randn(9000, 96), torch.randint(300, (9000,))
    library = library_of(rows, args, tmp_path, "x86-64-v3")
    alone = ingot.load(library, threads=1)(*args)
    expected = Rows(rows)(*args) | {"last wins": alone["last wins"]}  # Eager's threads race for that one.
    torch.testing.assert_close(alone, expected, rtol=1e-4, atol=1e-4)
    for threads, clients in ((3, 1), (8, 3), (70, 2), (4, 6)):
        with ThreadPoolExecutor(clients) as pool:
            for results in pool.map(ingot.load(library, threads), *([each] * 12 for each in args)):
                torch.testing.assert_close(results, alone, rtol=0, atol=0)


@pytest.mark.parametrize("level", targets.LEVELS_HERE)
@pytest.mark.parametrize(("kind", "width"), [(nn.LSTM, 40), (nn.LSTM, 250), (nn.GRU, 270)])
@torch.no_grad()
def test_recurrent_layers_give_the_same_bits_on_any_threads(kind, width, level, tmp_path):
    layer = kind(8, width, batch_first=True, bidirectional=True)
    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    program = ingot.export(layer, (torch.randn(3, 5, 8),), dynamic_shapes=shapes)
    ingot.compile(program, tmp_path / "model.so", cpu=level)
    for sizes in ((1, 70), (5, 1), (20, 6), (150, 3)):
        x = torch.randn(*sizes, 8)
        alone = ingot.load(tmp_path / "model.so", threads=1)(x)
        torch.testing.assert_close(alone, layer(x))
        for threads in (3, 70):
            torch.testing.assert_close(ingot.load(tmp_path / "model.so", threads)(x), alone, rtol=0, atol=0)


@pytest.mark.parametrize("level", targets.LEVELS_HERE)
@torch.no_grad()
def test_float64_products_and_convolutions(level, tmp_path):
    linear, plane, line = nn.Linear(500, 37), nn.Conv2d(4, 10, 3, 2, 1, groups=2), nn.Conv1d(20, 5, 3, dilation=2)
    weights = [[each.detach().double() for each in layer.parameters()] for layer in (linear, plane, line)]
    rows = {
        "linear": lambda x: F.linear(x, *weights[0]).tanh(),
        "computed": lambda x: x @ x.T,
        "batched": lambda x: x.view(-1, 20, 25) @ x.view(-1, 25, 20),
        "few rows": lambda x: x[:, :50].view(-1, 2, 25) @ x.view(-1, 20, 25).mT,
        "plane": lambda x: F.conv2d(x.view(-1, 4, 5, 25), *weights[1], 2, 1, groups=2),
        "line": lambda x: F.conv1d(x.view(-1, 20, 25), *weights[2], dilation=2),
    }
    model = ingot.load(library_of(rows, (torch.randn(3, 500).double(),), tmp_path, level))
    for count in (2, 7, 330):
        x = torch.randn(count, 500, dtype=torch.float64)
        assert_near(model(x), Rows(rows)(x), 1e-13)


@pytest.mark.parametrize("level", targets.LEVELS_HERE)
def test_even_and_odd_elements(level, tmp_path):
    def paired(x):
        return torch.stack([x[1:] > 0 if x.dtype == torch.bool else x[1:], x[:-1]], -1)

    types = torch.float32, torch.float64, torch.bfloat16, torch.int8, torch.bool
    rows = {str(dtype): lambda x, dtype=dtype: paired((4 * x).to(dtype)).flatten() for dtype in types}
    rows |= {"repeated": lambda x: x.repeat_interleave(2), "turned": lambda x: paired(x).flip(1) * x[:2]}
    model = ingot.load(library_of(rows, (torch.randn(50),), tmp_path, level))
    for count in range(3, 36):
        x = torch.randn(count)
        torch.testing.assert_close(model(x), Rows(rows)(x), rtol=0, atol=0)


@pytest.mark.parametrize("level", targets.LEVELS_HERE)
def test_computed_bfloat16_products_of_whole_numbers_are_exact(level, tmp_path):
    rows = {
        "turned": lambda x: x @ x.T,
        "plain": lambda x: x[:, :50] @ x[:1].view(50, 18),
        "odd strides": lambda x: x[:, 1:865].view(-1, 32, 27)[..., :26] @ x[:, 3:471].view(-1, 18, 26).mT,
        "shared right": lambda x: x.view(-1, 18, 50) @ x[0].view(50, 18),
        "shared left": lambda x: x[0].view(30, 30) @ x.view(-1, 30, 30).mT,
        "dynamic depth": lambda x: x.view(-1, 18).T @ x.view(-1, 18),
        "odd depth": lambda x: x.view(-1, 20, 45) @ x.view(-1, 45, 20),
        "any depth": lambda x: x[:, :20].T @ x[:, 20:50],
        "one row": lambda x: x[:, None, :30] @ x.view(-1, 30, 30),
        "one column": lambda x: x.view(-1, 30, 30) @ x[:, :30, None],
    }
    model = ingot.load(library_of(rows, (torch.ones(3, 900).bfloat16(),), tmp_path, level))
    for count in (2, 7, 330):
        x = torch.randint(-3, 4, (count, 900)).float()
        expected = {name: each.bfloat16() for name, each in Rows(rows)(x).items()}
        torch.testing.assert_close(model(x.bfloat16()), expected, rtol=0, atol=0)
