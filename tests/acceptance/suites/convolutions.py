"""Convolutions of random shapes, to find those that fall between the kernels. CONVOLUTIONS_SEED picks which."""

import math
import os
import random
from collections.abc import Callable
from functools import partial

import torch
from blocks import rows, scale
from torch import nn

from case import REGISTRY, Case

COUNT = 120
CHANNELS = [1, 2, 3, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512]
WINDOWS = {
    1: [(size,) for size in (1, 3, 5, 7, 11, 16, 31)],
    2: [(size, size) for size in (1, 2, 3, 3, 3, 4, 5, 7)] + [(1, 7), (7, 1), (3, 1)],
    3: [(size,) * 3 for size in (1, 2, 3, 3, 5)] + [(1, 3, 3), (3, 1, 1)],
}
SIDES = {1: [100, 1000, 8000, 48000], 2: [7, 14, 28, 56, 112, 256], 3: [8, 16, 32, 64]}


def build(layer: Callable[[], nn.Module], batch: int, sizes: list[int]) -> Case:
    return rows(layer(), torch.randn(batch * scale(), *sizes))


def drawn(choice: Callable) -> dict[str, Callable[[], Case]]:
    """One case, or none if its groups do not divide or it is too small or too large to time."""
    rank, is_transposed, channels = choice([1, 2, 2, 2, 3]), choice([False] * 4 + [True]), choice(CHANNELS)
    filters, groups = choice(CHANNELS + [channels] * 3), choice([1, 1, 1, 1, 2, 4, 8, 32, channels, channels])
    window, stride = choice(WINDOWS[rank]), choice([1, 1, 1, 2, 2] + [4] * (rank == 1))
    dilation = choice([1, 1, 1, 1, 2, 4]) if stride == 1 and not is_transposed else 1
    batch, side = choice([2, 2, 8]), choice(SIDES[rank])
    inputs = batch * side**rank
    outputs = inputs * stride ** (rank if is_transposed else -rank)
    elements = inputs * channels + outputs * filters
    work = 2 * min(inputs, outputs) * filters * channels / groups * math.prod(window) + 60 * elements
    if channels % groups or filters % groups or not 1e8 < work < 2e9 or elements > 1.2e7:
        return {}
    kind = f"Conv{'Transpose' * is_transposed}{rank}d"
    padding = [(size - 1) // 2 * dilation for size in window]
    layer = partial(getattr(nn, kind), channels, filters, window, stride, padding, groups=groups, dilation=dilation)
    name = f"{kind}_{channels}_to_{filters}_g{groups}_k{'x'.join(map(str, window))}_s{stride}_d{dilation}"
    return {f"convolutions.{name}": partial(build, layer, batch, [channels, *[side] * rank])}


cases: dict[str, Callable[[], Case]] = {}
generator = random.Random(int(os.getenv("CONVOLUTIONS_SEED", "0")))
while len(cases) < COUNT:
    cases |= drawn(generator.choice)
REGISTRY.update(cases)
