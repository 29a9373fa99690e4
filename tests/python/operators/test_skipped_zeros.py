"""Products that skip the zeros after a rectifier give the bits of those that multiply them."""

import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from exports import saved
from targets import LEVELS_HERE

# Layers, and the sizes of their input after the batch.
LAYERS = {
    "linear": (lambda: [nn.Linear(200, 293)], (200,)),
    "deep linear": (lambda: [nn.Linear(4500, 64)], (4500,)),
    "linear on many rows": (lambda: [nn.Linear(1000, 136)], (61, 1000)),
    "strided pointwise": (lambda: [nn.Conv2d(72, 200, 1, 2)], (72, 9, 10)),
    "narrow image": (lambda: [nn.Conv2d(64, 192, 3, 1, 1)], (64, 7, 7)),
    "odd channels": (lambda: [nn.Conv2d(21, 130, 3, 1, 1)], (21, 12, 15)),
    "groups, dilated": (lambda: [nn.Conv2d(72, 140, 3, (2, 1), 2, 2, groups=2)], (72, 9, 17)),
    "long line": (lambda: [nn.Conv1d(40, 64, 5)], (40, 700)),
    "volume": (lambda: [nn.Conv3d(16, 72, 3, 1, 1)], (16, 3, 4, 11)),
    "pooled": (lambda: [nn.MaxPool2d(2), nn.Conv2d(128, 128, 3, 1, 1)], (128, 6, 28)),
    "chain": (lambda: [nn.Conv2d(64, 128, 1), nn.ReLU6(), nn.Conv2d(128, 64, (3, 1))], (64, 90, 40)),
}


def compiled(archive, *options):
    """The library, and whether it looks for zeros."""
    folder = archive.with_name("-".join(["library", *options]))
    command = ["ingot", "compile", archive, "-o", folder.with_suffix(".so"), "--emit-source", folder, *options]
    subprocess.run(command, check=True)
    return folder.with_suffix(".so"), any("most_density = *" in path.read_text() for path in folder.glob("*.cpp"))


@pytest.mark.parametrize(("number", "name"), list(enumerate(LAYERS)))
def test_skipping_changes_no_bit(tmp_path, number, name):
    torch.manual_seed(0)
    layers, sizes = LAYERS[name]
    module = nn.Sequential(nn.ReLU(), *layers()).requires_grad_(False)
    archive = saved(tmp_path, module, (torch.randn(2, *sizes),), ({0: Dim.AUTO},))
    level = f"--cpu={LEVELS_HERE[number % len(LEVELS_HERE)]}"
    (seldom, _), (always, skips) = (compiled(archive, level, f"--cost=sparse_percent={n}") for n in (1, 100))
    assert skips
    for batch, shift in ((1, 0), (2, -1.5), (3, 1), (5, -9), (11, 0)):
        x = torch.randn(batch, *sizes) + shift
        if batch == 11:
            x[3].view(-1)[5], x[7].view(-1)[-1] = torch.nan, torch.inf
        full = ingot.load(seldom, 1)(x)
        torch.testing.assert_close(full, module(x), equal_nan=True)
        for threads in (1, 2, 7):
            torch.testing.assert_close(ingot.load(always, threads)(x), full, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("weight", [torch.inf, -torch.inf, torch.nan])
@pytest.mark.parametrize("name", ["linear", "strided pointwise"])
def test_zero_times_a_weight_that_is_not_finite_is_nan(tmp_path, name, weight):
    layers, sizes = LAYERS[name]
    module = nn.Sequential(nn.ReLU(), *layers()).requires_grad_(False)
    module[1].weight[3, 5] = weight
    x = -torch.rand(4, *sizes)
    library, _ = compiled(saved(tmp_path, module, (x,)))
    assert module(x)[:, 3].isnan().all()
    torch.testing.assert_close(ingot.load(library)(x), module(x), equal_nan=True)


@pytest.mark.parametrize("activation", [nn.Hardswish, nn.Hardsigmoid, nn.GELU])
def test_other_activations_are_not_searched_for_zeros(tmp_path, activation):
    module = nn.Sequential(activation(), nn.Linear(128, 128))
    assert not compiled(saved(tmp_path, module, (torch.randn(4, 128),)))[1]


def test_external_weights_are_judged_when_they_are_loaded(tmp_path):
    module, x = nn.Sequential(nn.ReLU(), nn.Linear(128, 128)).requires_grad_(False), -torch.rand(4, 128)
    library, skips = compiled(saved(tmp_path, module, (x,)), "--weights=external")
    module[1].weight[3, 5] = torch.inf
    assert skips
    torch.testing.assert_close(ingot.load(library, weights=module.state_dict())(x), module(x), equal_nan=True)
