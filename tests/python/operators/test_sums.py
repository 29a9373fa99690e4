"""The contract for sums: in every product and convolution, an element's error is relative to its own terms.

Structured inputs go through a layer for each kernel, and are held against the same sums in float64.
"""

import copy

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
import targets


class Computed(nn.Module):
    """A function of the input alone, so that no operand is packed at compile time."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Twice(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x, x)


def scaled_product(x):
    return torch.baddbmm(x[:, :, :24], x, x.mT, alpha=2.0**-6, beta=2)


# A layer, and the sizes of its input after the batch.
LAYERS = {
    "linear": (lambda: nn.Linear(320, 136), (320,)),
    "linear on many rows": (lambda: nn.Linear(512, 768), (33, 512)),
    "linear of odd sizes": (lambda: nn.Linear(77, 3), (5, 77)),
    "product": (lambda: Computed(lambda x: x @ x.mT), (24, 96)),
    "product with a vector": (lambda: Computed(lambda x: x[:, 1:] @ x[:, :1].mT), (24, 96)),
    "tiny products": (lambda: Computed(lambda x: x @ x), (4, 4)),
    "scaled product": (lambda: Computed(scaled_product), (24, 96)),
    "bilinear": (lambda: Twice(nn.Bilinear(6, 6, 8)), (6,)),
    "window": (lambda: nn.Conv2d(32, 40, 3, padding=1), (32, 13, 14)),
    "strided window": (lambda: nn.Conv2d(16, 136, 3, 2, 1), (16, 8, 8)),
    "pointwise": (lambda: nn.Conv2d(64, 136, 1), (64, 5, 6)),
    "line": (lambda: nn.Conv1d(24, 32, 5, dilation=2), (24, 30)),
    "volume": (lambda: nn.Conv3d(16, 16, 3, padding=1), (16, 4, 6, 6)),
    "groups": (lambda: nn.Conv2d(64, 64, 3, groups=2), (64, 9, 10)),
    "narrow groups": (lambda: nn.Conv2d(32, 32, 3, groups=8), (32, 9, 10)),
    "depthwise": (lambda: nn.Conv2d(24, 24, 7, padding=3, groups=24), (24, 12, 15)),
    "thin": (lambda: nn.Conv2d(3, 2, 3), (3, 9, 10)),
    "wide planes": (lambda: nn.Conv2d(4, 8, 5, padding=2), (4, 9, 40)),
    "strided planes": (lambda: nn.Conv2d(4, 8, 5, 2, 2), (4, 19, 40)),
    "transposed": (lambda: nn.ConvTranspose2d(32, 16, 4, 2, 1), (32, 6, 7)),
}


class Layers(nn.Module):
    """The parameters are small whole numbers. Of every four filters, one is sparse and one is not negative."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(make() for make, _ in LAYERS.values())
        for parameter in self.requires_grad_(False).parameters():
            parameter.copy_(torch.randint_like(parameter, -3, 4))
            parameter[0::4] *= torch.rand_like(parameter[0::4]) < 0.1
            parameter[1::4].abs_()

    def forward(self, inputs):
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]


def whole_numbers(shape, _huge):
    return torch.randint(-6, 7, shape).float()


def mostly_zeros(shape, _huge):
    x = torch.rand(shape) * (torch.rand(shape) < 0.02)
    x[..., : shape[-1] // 2] = 0
    return x


def a_few_huge(shape, huge):
    return torch.where(torch.rand(shape) < 0.002, huge, torch.randn(shape) / 8)


def far_from_zero(shape, _huge):
    return torch.randn(shape) / 8 + 3


TARGETS = [targets.chosen_target(None)] if targets.chosen_target(None) else targets.LEVELS_HERE
SETTINGS = [(torch.float32, target) for target in TARGETS] + [
    (torch.bfloat16, TARGETS[0]),
    (torch.float16, TARGETS[-1]),
]


@pytest.fixture(scope="module", params=SETTINGS, ids=str)
def built(request, tmp_path_factory):
    dtype, target = request.param
    torch.manual_seed(0)
    eager, path = Layers().to(dtype), tmp_path_factory.mktemp("sums") / "m.so"
    example = [torch.ones(2, *sizes, dtype=dtype) for _, sizes in LAYERS.values()]
    program = torch.export.export(eager, (example,), dynamic_shapes=([{0: Dim.DYNAMIC}] * len(LAYERS),))
    ingot.compile(program, path, **targets.compile_options(target))
    exact, magnitudes = copy.deepcopy(eager).double(), copy.deepcopy(eager).double()
    for parameter in magnitudes.parameters():
        parameter.abs_()
    return dtype, targets.load(path), exact, magnitudes


@pytest.mark.parametrize("structure", [whole_numbers, mostly_zeros, a_few_huge, far_from_zero])
def test_an_error_is_relative_to_the_elements_own_terms(built, structure):
    dtype, model, exact, magnitudes = built
    torch.manual_seed(1)
    for batch in (1, 3, 8, 17, 70):
        huge = 60.0 if dtype == torch.float16 else 1e15
        inputs = [structure((batch, *sizes), huge).to(dtype) for _, sizes in LAYERS.values()]
        sums, terms = exact([x.double() for x in inputs]), magnitudes([x.double().abs() for x in inputs])
        for name, got, want, size in zip(LAYERS, model(inputs), sums, terms, strict=True):
            # Sums are made in float32, and rounded once. Whole numbers have nothing to lose before that.
            slack = 0 if structure is whole_numbers else 2.0**-19 * size
            is_within = ((want - slack).to(dtype) <= got) & (got <= (want + slack).to(dtype))
            assert is_within.all(), f"{name} at a batch of {batch}"
