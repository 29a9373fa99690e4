"""The weights that a library holds: shared between entry points, and of any size."""

import copy
import json
import os
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import ingot


def inspected(*paths):
    return json.loads(subprocess.run(["ingot", "inspect", "--json", *paths], capture_output=True, check=True).stdout)


class Adapted(nn.Module):
    """Its matrix comes from a product and a reduction of its weights."""

    def __init__(self, reduce=torch.amax):
        super().__init__()
        self.base, self.down, self.up = (nn.Parameter(torch.randn(size)) for size in [(64, 64), (64, 4), (4, 64)])
        self.reduce = reduce

    def forward(self, x):
        return x @ (self.base + self.down @ self.up - self.reduce(self.base, 0))


def test_entry_points_share_what_they_compute_alike_and_nothing_else(tmp_path):
    first = Adapted()
    reduced, changed = copy.deepcopy(first), copy.deepcopy(first)
    reduced.reduce = torch.amin
    changed.base.data[32, 32] += 1  # Both ends of the weight stay the same.
    modules = {"first": first, "single": first, "reduced": reduced, "changed": changed}
    paths = {name: tmp_path / f"{name}.pt2" for name in modules}
    for name, module in modules.items():
        x, shapes = (torch.ones(1, 64), None) if name == "single" else (torch.ones(5, 64), ({0: Dim.DYNAMIC},))
        torch.export.save(export(module, (x,), dynamic_shapes=shapes), paths[name])
    ingot.compile(paths, tmp_path / "m.so", cpu="v3")

    model, x = ingot.load(tmp_path / "m.so"), torch.randn(1, 64)
    for name, module in modules.items():
        assert_close(model.entries[name](x), module(x), rtol=1e-4, atol=1e-4)
    each = inspected(paths["first"])["weights_bytes"]
    assert model.signature["weights_bytes"] == inspected(*paths.values())["weights_bytes"] == 3 * each


class Large(nn.Module):
    """A table that passes 4 GiB by itself, and a packed matrix and a bias beside it."""

    def __init__(self):
        super().__init__()
        rows = 2**20 + 2**12
        self.register_buffer("table", torch.arange(rows).float()[:, None] / rows + torch.rand(1024))
        self.register_buffer("shift", torch.randn(64))
        self.head = nn.Linear(1024, 64)

    def forward(self, ids):
        return self.head(self.table[ids]) + self.shift[ids % 64, None]


class Deep(nn.Sequential):
    """Packed matrices that pass 4 GiB together."""

    def __init__(self):
        super().__init__(*(nn.Linear(8192, 8192) for _ in range(17)))
        for layer in self:
            layer.weight.data *= 3**0.5  # Every layer then counts in the result.


@pytest.mark.skipif("INGOT_LARGE_TESTS" not in os.environ, reason="takes 14 GiB of memory and 9 GiB of disk")
@pytest.mark.parametrize("kind", [Large, Deep])
def test_weights_past_4_gib(kind, tmp_path):
    module = kind()
    x = torch.tensor([0, 2**19, 2**20 - 1, 2**20, -1]) if kind is Large else torch.randn(3, 8192)
    with torch.no_grad():
        expected = module(x)
        torch.export.save(export(module, (x,)), tmp_path / "m.pt2")
    del module
    try:
        ingot.compile(tmp_path / "m.pt2", tmp_path / "m.so")
        model = ingot.load(tmp_path / "m.so")
        assert min(model.signature["weights_bytes"], (tmp_path / "m.pt2").stat().st_size) > 2**32
        assert_close(model(x), expected, rtol=1e-4, atol=1e-4)
    finally:
        for path in tmp_path.iterdir():
            path.unlink()
