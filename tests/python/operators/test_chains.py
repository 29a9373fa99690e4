"""Convolutions that run together in strips give the bits of those that run whole."""

import random
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from exports import saved
from targets import LEVELS_HERE

SMALL_CACHE = 96 << 10
DYNAMIC = ({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def inverted(channels, size=3, stride=1, dilation=1):
    wide = 4 * channels
    window = nn.Conv2d(wide, wide, size, stride, size // 2 * dilation, dilation, groups=wide)
    layers = nn.Conv2d(channels, wide, 1), nn.ReLU6(), window, nn.SiLU(), nn.Conv2d(wide, channels, 1)
    return (Residual if stride == 1 else nn.Sequential)(*layers)


class Shortcut(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.skip = nn.Conv2d(12, 16, 1), nn.Conv2d(16, 24, 1, 2)
        self.main = nn.Sequential(nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 24, 1))

    def forward(self, x):
        x = self.first(x).relu()
        return (self.skip(x) + self.main(x)).relu()


class Meddling(nn.Module):
    """Reads a result between two convolutions in some other way."""

    def __init__(self, meddle):
        super().__init__()
        self.meddle = meddle
        self.before, self.first, self.second = inverted(12), nn.Conv2d(12, 20, 1), nn.Conv2d(20, 20, 3, 1, 1)

    def forward(self, x):
        return self.meddle(self.first(self.before(x)).tanh(), self.second)


MODELS = {
    "inverted residuals": lambda: nn.Sequential(inverted(12, 3, 2), inverted(12, 5), inverted(12, dilation=2)),
    "shortcut": lambda: nn.Sequential(Shortcut(), nn.Conv2d(24, 16, 1)),
    "bottleneck": lambda: Residual(nn.Conv2d(12, 18, 1), nn.ReLU(), nn.Conv2d(18, 18, 3, 1, 1), nn.Conv2d(18, 12, 1)),
    "lines of padding alone": lambda: nn.Sequential(nn.Conv2d(12, 16, 1), nn.Conv2d(16, 16, 3, 1, (9, 1))),
    "skipped lines": lambda: nn.Sequential(nn.Conv2d(12, 32, 1), nn.Conv2d(32, 16, 2, (5, 1))),
    "returned too": lambda: Meddling(lambda x, conv: (x, conv(x))),
    "flipped": lambda: Meddling(lambda x, conv: conv(x) + x.flip(2)),
    "cropped": lambda: Meddling(lambda x, conv: conv(x[:, :, 2:])),
    "first line added": lambda: Meddling(lambda x, conv: conv(x) + x[:, :, :1]),
    "joined": lambda: Meddling(lambda x, conv: torch.cat([x, conv(x)], 1)),
    "in place": lambda: Meddling(lambda x, conv: x.add_(conv(x))),
}


def random_layers(seed):
    rng, layers, channels = random.Random(seed), [], 12
    for _ in range(rng.randint(3, 6)):
        size, dilation = rng.choice([1, 1, 2, 3, 3, 5]), rng.choice([1, 1, 1, 2])
        filters = rng.choice([channels, channels, 12, 16, 20, 32])
        groups = rng.choice([1, 2, channels]) if filters == channels else 1
        if filters == channels and size % 2 == 1 and rng.random() < 0.5:
            layers.append(Residual(nn.Conv2d(channels, filters, size, 1, "same", dilation, groups), nn.Tanh()))
        else:
            stride, padding = (rng.choice([1, 1, 1, 2]), 1), (rng.randint(size // 2, size + 1), size // 2 * dilation)
            layers.append(nn.Conv2d(channels, filters, size, stride, padding, dilation, groups, rng.random() < 0.7))
            layers.append(rng.choice([nn.Identity, nn.ReLU, nn.Hardswish])())
        channels = filters
    return nn.Sequential(*layers)


def assert_strips_change_nothing(folder, module, level):
    """Returns the program's text."""
    module.requires_grad_(False)
    archive = saved(folder, module, (torch.randn(2, 12, 64, 40),), DYNAMIC)
    for name, cache in (("whole", 0), ("chained", SMALL_CACHE)):
        options = ["--cpu", level, "--cost", f"chain_cache={cache}", "--cost", "band_work=0", "--emit-source", folder]
        subprocess.run(["ingot", "compile", archive, "-o", folder / f"{name}.so", *options], check=True)
    for batch, height, width in ((1, 301, 33), (3, 77, 18), (1, 40, 150), (2, 500, 9)):
        x = torch.randn(batch, 12, height, width)
        whole = ingot.load(folder / "whole.so", 1)(x)
        torch.testing.assert_close(whole, module(x))
        for threads in (1, 2, 5):
            torch.testing.assert_close(ingot.load(folder / "chained.so", threads)(x), whole, rtol=0, atol=0)
    return next(folder.glob("*scheduled.txt")).read_text()


@pytest.mark.parametrize("name", MODELS)
def test_models(tmp_path, name):
    torch.manual_seed(0)
    assert "link 2 of" in assert_strips_change_nothing(tmp_path, MODELS[name](), LEVELS_HERE[-1])


@pytest.mark.parametrize("seed", range(4))
def test_random_layers(tmp_path, seed):
    torch.manual_seed(seed)
    assert_strips_change_nothing(tmp_path, random_layers(seed), LEVELS_HERE[seed % len(LEVELS_HERE)])
