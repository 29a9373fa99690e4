"""The products of four layers of Llama 3 8B's sizes, with their norms and gates, at each width of the weights.

They are for --dtype bfloat16, and for comparing with each other. Codes are random, and dequantised by the model.
"""

import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

from case import Case, case

WIDTH, HIDDEN, KEYS, LAYERS = 4096, 14336, 1024, 4


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, kind: torch.dtype | None, levels: int, group: int) -> None:
        super().__init__()
        self.kind = kind
        if kind is None:
            self.weight = nn.Parameter(torch.randn(outputs, inputs) / inputs**0.5)
            return
        codes = torch.randint(-levels, levels, (outputs, inputs), dtype=torch.int8)
        self.register_buffer("codes", codes.to(kind).view(torch.int8))
        self.register_buffer(
            "scales", (0.5 + torch.rand(outputs, inputs // (group or inputs), 1)) / levels / inputs**0.5
        )

    def forward(self, x):
        if self.kind is None:
            return F.linear(x, self.weight)
        groups = self.codes.view(self.kind).to(x.dtype).unflatten(1, (self.scales.shape[1], -1))
        return F.linear(x, (groups * self.scales).flatten(1))


class Float8Linear(Linear):
    """It quantises each row of its input too."""

    def forward(self, x):
        step = x.abs().amax(1, keepdim=True).float() / torch.finfo(self.kind).max
        weight, scales = self.codes.view(self.kind).t(), self.scales.float().view(1, -1)
        return torch._scaled_mm((x / step).to(self.kind), weight, step, scales, out_dtype=x.dtype)


class Layer(nn.Module):
    def __init__(self, linear: type[Linear], *form) -> None:
        super().__init__()
        self.before, self.after = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.query, self.out = linear(WIDTH, WIDTH, *form), linear(WIDTH, WIDTH, *form)
        self.key, self.value = linear(WIDTH, KEYS, *form), linear(WIDTH, KEYS, *form)
        self.gate, self.up = linear(WIDTH, HIDDEN, *form), linear(WIDTH, HIDDEN, *form)
        self.down = linear(HIDDEN, WIDTH, *form)

    def forward(self, x):
        normed = self.before(x)
        mixed = self.query(normed).sigmoid() * (self.key(normed) + self.value(normed)).repeat(1, WIDTH // KEYS)
        x = x + self.out(mixed)
        normed = self.after(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


def layers(*form) -> Case:
    module = nn.Sequential(*(Layer(*form) for _ in range(LAYERS)))
    return Case(module, [(torch.randn(rows, WIDTH),) for rows in (8, 1, 16, 64, 2048)], ({0: Dim.DYNAMIC},))


@case
def unquantised() -> Case:
    return layers(Linear, None, 0, 0)


@case
def int4() -> Case:
    return layers(Linear, torch.int8, 8, 128)


@case
def int8() -> Case:
    return layers(Linear, torch.int8, 128, 0)


@case
def float8() -> Case:
    return layers(Linear, torch.float8_e4m3fn, 16, 0)


@case
def float8_dynamic() -> Case:
    return layers(Float8Linear, torch.float8_e4m3fn, 16, 0)
