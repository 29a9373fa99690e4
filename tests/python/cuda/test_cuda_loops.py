"""How generated CUDA kernels are joined, branch and repeat. Without a GPU they are only compiled."""

import re

import pytest
import torch
from torch import nn
from torch._higher_order_ops import scan

import ingot
import targets
from cuda_tools import cuda_library, skip_without_gpu
from exports import Fn


class Cached(nn.Module):
    """Three unrelated results of different lengths, of which one overwrites state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(3, 10, 16))

    def forward(self, x, place):
        self.cache[:, place] = x[0, :48].view(3, 1, 16) + 1
        return x[:, :40] * 2, torch.cat([-x[:, 32:], x[:, :32]], 1), self.cache.sum(1)


def kernels_of(program, folder):
    library = cuda_library(program, folder, flags=("--emit-source", folder))
    return library, (folder / "kernels.cu").read_text()


def test_small_kernels_join(tmp_path):
    module, place = Cached(), torch.tensor([4])
    program = torch.export.export(module, (torch.randn(5, 64), place))
    library, _ = kernels_of(program, tmp_path)
    body = (tmp_path / "entry_0.5.scheduled.txt").read_text()
    assert ".where(" in body and len(re.findall(r"^  kernel", body, re.MULTILINE)) == 3
    skip_without_gpu()
    model, eager = targets.load(library), Cached()
    for _ in range(3):
        x, place = torch.randn(5, 64), place + 1
        torch.testing.assert_close(model(x, place), eager(x, place))


@pytest.mark.parametrize("function", [torch.special.i1e, torch.special.log_ndtr, torch.digamma])
def test_costly_choices_are_branches(tmp_path, function):
    x = torch.randn(3000) * 12
    library, source = kernels_of(torch.export.export(Fn(lambda x: function(x) + x.exp().clamp(max=1)), (x,)), tmp_path)
    assert re.search(r"^ *else \{", source, re.MULTILINE)
    skip_without_gpu()
    expected = function(x.double()) + x.exp().clamp(max=1)
    torch.testing.assert_close(targets.load(library)(x), expected.float())


def smoothed(table, ids):
    step = lambda level, row: (level * 0.5 + table.index_select(0, row[None])[0], level.sum())
    return scan(step, table[0] * 0, ids)


def test_a_counted_loop_reads_nothing_from_the_device(tmp_path):
    table, ids = torch.randn(7, 5), torch.randint(7, (3000,))
    program = torch.export.export(
        Fn(smoothed), (table, ids[:9]), dynamic_shapes=((None, {0: torch.export.Dim.DYNAMIC}),)
    )
    library, _ = kernels_of(program, tmp_path)
    wrapper = (tmp_path / "wrapper.cpp").read_text()
    assert "pace_queue(call)" in wrapper and "fetch(call" not in wrapper
    skip_without_gpu()
    model, expected = targets.load(library), program.module()(table, ids)
    for _ in range(3):  # Launched, recorded and replayed.
        torch.testing.assert_close(model(table, ids), expected)
    for place in 5, 2990:
        with pytest.raises(ingot.Error, match="index 7"):
            model(table, ids.index_fill(0, torch.tensor(place), 7))
    graph, arguments = torch.cuda.CUDAGraph(), (table.cuda(), ids.cuda())
    model.wait()
    with torch.cuda.graph(graph):
        results = model.model(*arguments)
    graph.replay()
    torch.testing.assert_close(results, expected, check_device=False)
