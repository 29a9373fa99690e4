"""Holds a table of operators against eager, with one export for all its rows."""

import subprocess

import pytest
import torch
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import ingot
import targets


class Table(torch.nn.Module):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def forward(self, *args):
        return {name: tree_leaves(row(*args)) for name, row in self.rows.items()}


def compiled(rows, example, dynamic, folder, costs=()):
    """With `costs`, it is for the CPU whatever the target."""
    shapes = tuple(dict.fromkeys(axes, Dim.DYNAMIC) for axes in dynamic)
    torch.export.save(torch.export.export(Table(rows), example, dynamic_shapes=(shapes,)), folder / "model.pt2")
    if costs:
        flags = [f"--cost={each}" for each in costs]
        subprocess.run(["ingot", "compile", "model.pt2", "-o", "model.so", "--cpu=v3", *flags], cwd=folder, check=True)
    else:
        options = targets.compile_options(targets.chosen_target(targets.LEVELS_HERE[-1]))
        ingot.compile(folder / "model.pt2", folder / "model.so", **options)
    return targets.load(folder / "model.so")


def check_results(folder, rows, make, dynamic, sizes, rtol=1e-4, atol=1e-4, costs=()):
    """`make` gives the rows' arguments for each of `sizes`, and `dynamic` lists each argument's dynamic axes."""
    torch.manual_seed(0)
    model = compiled(rows, make(*sizes[0]), dynamic, folder, costs)
    for size in sizes:
        args = make(*size)
        torch.testing.assert_close(model(*args), Table(rows)(*args), rtol=rtol, atol=atol, equal_nan=True)


def check_limits(folder, limits):
    """Each limit is an operator on a 4 x 3 matrix and a number, a number it takes, one it refuses, and the message."""
    rows = {name: lambda x, ks, at=at, row=row: row[0](x, ks[at]) for at, (name, row) in enumerate(limits.items())}
    x, allowed = torch.arange(12.0).view(4, 3), torch.tensor([row[1] for row in limits.values()])
    model = compiled(rows, (x, allowed), [(), ()], folder)
    torch.testing.assert_close(model(x, allowed), Table(rows)(x, allowed))
    for at, (_, _, refused, message) in enumerate(limits.values()):
        with pytest.raises(ingot.Error, match=message or None):
            model(x, allowed.index_fill(0, torch.tensor(at), refused))
