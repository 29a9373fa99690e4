"""Layers with constant weights reach the CPU kernel that suits them, and agree with eager."""

import re
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot


def linear(change=lambda weight: None):
    layer = nn.Linear(300, 130)
    with torch.no_grad():
        change(layer.weight)
    return layer


# Each row is a layer, the sizes of its input after the batch, and the kernel that --verbose names for it.
LAYERS = {
    "linear": (linear, (20, 300), "packed GEMM"),
    "selection": (lambda: linear(nn.init.eye_), (20, 300), "packed GEMM"),
    "strided": (lambda: nn.Conv2d(16, 130, 3, 2, 1), (16, 8, 8), "GEMM convolution"),
    "uneven padding": (lambda: nn.Conv2d(17, 20, 3, padding=(1, 2)), (17, 13, 14), "GEMM convolution"),
    "same size": (lambda: nn.Conv2d(16, 33, 3, padding="same"), (16, 7, 7), "GEMM convolution"),
    "groups": (lambda: nn.Conv2d(32, 48, 3, groups=2), (32, 13, 12), "GEMM convolution"),
    "depthwise": (lambda: nn.Conv2d(19, 19, (3, 5), 2, 2, groups=19), (19, 9, 20), "depthwise convolution"),
    "depthwise line": (lambda: nn.Conv1d(9, 9, 4, padding=3, dilation=2, groups=9), (9, 30), "depthwise convolution"),
    "multiplier": (lambda: nn.Conv2d(7, 21, 3, groups=7), (7, 9, 12), "depthwise convolution"),
    "groups of 8": (lambda: nn.Conv2d(40, 40, 3, 1, 1, groups=5), (40, 9, 11), "depthwise convolution"),
    "groups of 4": (lambda: nn.Conv2d(12, 12, 3, 2, 1, groups=3), (12, 9, 20), "depthwise convolution"),
    "groups of 2": (lambda: nn.Conv1d(22, 22, 5, dilation=2, groups=11), (22, 30), "depthwise convolution"),
    "volume": (
        lambda: nn.Conv3d(4, 6, (3, 2, 3), (2, 1, 2), (2, 0, 1), (2, 1, 1), 2),
        (4, 7, 5, 6),
        "GEMM convolution",
    ),
    "padded volume": (lambda: nn.Conv3d(6, 16, 3, padding=1), (6, 3, 12, 12), "GEMM convolution"),
    "along time": (lambda: nn.Conv3d(20, 24, (3, 1, 1), (2, 1, 1), (2, 0, 0)), (20, 7, 3, 5), "GEMM convolution"),
    "within planes": (lambda: nn.Conv3d(20, 140, (1, 3, 2), (1, 2, 1), (0, 1, 1)), (20, 3, 7, 5), "GEMM convolution"),
    "deep volume": (lambda: nn.Conv3d(17, 16, 3, padding=1), (17, 4, 3, 12), "volume convolution"),
    "grouped volume": (
        lambda: nn.Conv3d(32, 70, (3, 2, 4), (2, 1, 2), (3, 0, 1), (2, 1, 1), 2),
        (32, 5, 4, 25),
        "volume convolution",
    ),
    "wide planes": (lambda: nn.Conv2d(5, 10, (7, 4), padding="same", groups=5), (5, 11, 70), "convolution along rows"),
    "wide volume": (
        lambda: nn.Conv3d(4, 6, (3, 2, 3), 1, (2, 0, 1), groups=2),
        (4, 3, 6, 40),
        "convolution along rows",
    ),
    "large window": (lambda: nn.Conv2d(40, 3, (7, 5), padding=(3, 1)), (40, 13, 45), "convolution along rows"),
    "wavelets": (lambda: nn.Conv2d(3, 12, 2, 2, groups=3), (3, 20, 50), "convolution by a table of taps"),
    "strided volume": (
        lambda: nn.Conv3d(4, 10, (3, 2, 3), (2, 1, 3), (2, 0, 1), (2, 3, 1), groups=2),
        (4, 7, 12, 40),
        "convolution by a table of taps",
    ),
    "long lines": (lambda: nn.Conv1d(3, 7, 5, padding=9, dilation=4), (3, 333), "convolution along rows"),
    "few filters": (lambda: nn.Conv2d(4, 3, 3, (1, 2), 1), (4, 9, 19), "composed"),
    "few lone filters": (lambda: nn.Conv2d(3, 3, 5, padding=2, groups=3), (3, 9, 11), "composed"),
}


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(make() for make, _, _ in LAYERS.values())

    def forward(self, inputs):
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]


def inputs_of(batch):
    return [torch.randn(batch, *sizes) for _, sizes, _ in LAYERS.values()]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    torch.manual_seed(0)
    folder, eager = tmp_path_factory.mktemp("kernels"), Layers().requires_grad_(False)
    shapes = ([{0: Dim.DYNAMIC}] * len(LAYERS),)
    torch.export.save(torch.export.export(eager, (inputs_of(2),), dynamic_shapes=shapes), folder / "m.pt2")
    command = ["ingot", "compile", "m.pt2", "-o", "m.so", "--verbose"]
    log = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    return eager, ingot.load(folder / "m.so"), log


def test_each_layer_has_its_kernel(built):
    _, _, log = built
    chosen = {int(layer): kernel for layer, kernel in re.findall(r"layers\.(\d+)/.*\]: ([^;\n]+)", log)}
    assert chosen == {layer: kernel for layer, (_, _, kernel) in enumerate(LAYERS.values())}


def test_a_choice_says_why_faster_kernels_declined(built):
    _, _, log = built
    line = next(line for line in log.splitlines() if f"layers.{list(LAYERS).index('groups')}/" in line)
    assert "not depthwise convolution, as it has no groups of 1, 2, 4 or 8 channels" in line


@pytest.mark.parametrize("batch", [0, 1, 3])
def test_results(built, batch):
    eager, model, _ = built
    inputs = inputs_of(batch)
    torch.testing.assert_close(model(inputs), eager(inputs), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_value_that_is_not_finite_spreads_as_in_eager(built, value):
    eager, model, _ = built
    inputs = inputs_of(2)
    for x in inputs:
        x.view(-1)[x.numel() // 3] = value
    torch.testing.assert_close(model(inputs), eager(inputs), rtol=1e-5, atol=2e-5, equal_nan=True)


def test_a_selection_stays_exact_beside_huge_values(built):
    eager, model, _ = built
    inputs = inputs_of(2)
    row = list(LAYERS).index("selection")
    inputs[row][..., ::7] *= 1e7
    assert torch.equal(model(inputs)[row], inputs[row][..., :130] + eager.layers[row].bias)
