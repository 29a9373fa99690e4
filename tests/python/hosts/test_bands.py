"""Calls whose independent rows run in bands."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from exports import saved

WIDTH = 256


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, WIDTH)
        self.layers = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, 3))

    def forward(self, ids, x):
        scores = self.layers(self.words(ids) + x)
        return scores, scores.sum(2) > 0


def inputs(rows, length=40):
    return torch.randint(50, (rows, length)), torch.randn(rows, length, WIDTH)


def library_of(folder, rows):
    torch.manual_seed(0)
    module, sizes = Scorer().requires_grad_(False), {0: rows, 1: Dim("length")}
    ingot.compile(saved(folder, module, inputs(6), (sizes, sizes)), folder / "model.so")
    return module, folder / "model.so"


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    return library_of(tmp_path_factory.mktemp("bands"), Dim("rows", max=3000))


@pytest.mark.parametrize(("rows", "length"), [(2, 300), (3, 300), (7, 200), (9, 40), (67, 40), (2999, 3)])
def test_any_threads_and_clients_give_the_same_bits(scorer, rows, length):
    module, library = scorer
    args = inputs(rows, length)
    alone = ingot.load(library, threads=1)(*args)
    torch.testing.assert_close(alone[0], module(*args)[0])
    assert torch.equal(alone[1], alone[0].sum(2) > 0)
    for threads, clients in ((2, 1), (3, 1), (6, 1), (8, 3), (70, 2)):
        with ThreadPoolExecutor(clients) as pool:
            for results in pool.map(ingot.load(library, threads), *([each] * 4 for each in args)):
                torch.testing.assert_close(results, alone, rtol=0, atol=0)


def test_workspace_follows_the_bands_and_counts_against_the_limit(scorer):
    module, library = scorer
    args = inputs(400)
    hidden_bytes = 4 * args[1].nbytes
    results = ingot.load(library, threads=2, memory_limit=hidden_bytes // 4)(*args)
    torch.testing.assert_close(results[0], module(*args)[0])
    with pytest.raises(ingot.Error, match="memory limit of 400000"):
        ingot.load(library, threads=2, memory_limit=400_000)(*args)


def test_refusals_are_those_of_the_whole_call(scorer):
    module, library = scorer
    model, (ids, x) = ingot.load(library, threads=3), inputs(64)
    with pytest.raises(ingot.Error, match=r"3001.*3000"):
        model(*inputs(3001, 1))
    with pytest.raises(ingot.Error, match="index 77"):
        model(ids.index_fill(0, torch.tensor(61), 77), x)
    torch.testing.assert_close(model(ids, x)[0], module(ids, x)[0])


def test_a_guard_that_refuses_small_bands_leaves_larger_ones(tmp_path):
    module, library = library_of(tmp_path, Dim("rows", min=5))
    for rows in (5, 8, 22):
        args = inputs(rows, 300)
        torch.testing.assert_close(ingot.load(library, threads=2)(*args)[0], module(*args)[0])
