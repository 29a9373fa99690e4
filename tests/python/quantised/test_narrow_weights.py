"""Weights of fewer than 32 bits stay so, and each kernel that reads them gives eager's results."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops.out_dtype import out_dtype
from torch.export import Dim
from torch.nn import functional as F

import ingot
import targets
from exports import saved

ROWS = ({0: Dim.DYNAMIC},)
ON_GPU = targets.chosen_target(None) == "cuda"
TARGETS = [targets.chosen_target(None)] if targets.chosen_target(None) else targets.LEVELS_HERE


class Weights(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return self.function(x, **dict(self.named_buffers()))


def formats(columns, depth, dtype):
    """For each format, its bits for a weight, a function that gives the matrix, and that function's tensors."""
    group = next((size for size in (128, 96, 32) if depth % size == 0), depth)

    def codes(low, high, each=1):
        return torch.randint(low, high, (columns, depth // each), dtype=torch.int8)

    def factors(each=group):
        return (0.5 + torch.rand(columns, depth // each)).to(dtype) / 64

    def spread(each):
        return each.repeat_interleave(depth // each.shape[1], 1)

    def scaled(q, s):
        return q.to(dtype) * spread(s)

    def with_zeros(q, z, s):
        return (q.to(dtype) - spread(z).to(dtype)) * spread(s)

    def with_offsets(q, s, o):
        return (q.float() * spread(s) + spread(o)).to(dtype)

    def from_table(q, s, t):
        return t[q.long()] * spread(s)

    normal = torch.randn(columns, depth)
    return {
        "float16": (16, lambda w: w.to(dtype), {"w": normal.half()}),
        "bfloat16": (16, lambda w: w.to(dtype), {"w": normal.bfloat16()}),
        "e4m3": (8, scaled, {"q": (50 * normal).to(torch.float8_e4m3fn), "s": factors(depth)}),
        "e5m2": (8, scaled, {"q": normal.to(torch.float8_e5m2), "s": factors()}),
        "int8": (8, scaled, {"q": codes(-128, 128), "s": factors(depth)}),
        "int8 with zeros": (8, with_zeros, {"q": codes(-128, 128), "z": codes(-9, 9, group), "s": factors()}),
        "int4": (4, scaled, {"q": codes(-8, 8), "s": factors()}),
        "int4 with zeros": (4, with_zeros, {"q": codes(0, 16), "z": codes(0, 16, group), "s": factors()}),
        "int4 with fractions": (4, with_zeros, {"q": codes(0, 16), "z": 300 * factors(), "s": factors()}),
        "int4 with offsets": (4, with_offsets, {"q": codes(0, 16), "s": factors(), "o": -8 * factors()}),
        "table": (4, from_table, {"q": codes(0, 16), "s": factors(), "t": torch.randn(16).to(dtype)}),
    }


FORMATS = list(formats(2, 2, torch.float32))


class EachFormat(nn.Module):
    def __init__(self, apply, columns, depth, dtype):
        super().__init__()
        self.apply_matrix = apply
        self.formats = nn.ModuleList(
            Weights(lambda _, matrix=matrix, **given: matrix(**given), **tensors)
            for _, matrix, tensors in formats(columns, depth, dtype).values()
        )

    def forward(self, x):
        return [self.apply_matrix(x, matrix(x)) for matrix in self.formats]


def load(archive, folder, target, **options):
    ingot.compile(archive, folder / "model.so", **targets.compile_options(target), **options)
    return targets.load(folder / "model.so")


def assert_within_own_terms(ours, x, matrix, apply, name):
    """The contract for sums. A narrow type rounds each weight, and then the result."""
    exact, terms = apply(x.double(), matrix.double()), apply(x.double().abs(), matrix.double().abs())
    bound = terms * (2e-6 if x.dtype == torch.float32 else 2 * torch.finfo(x.dtype).eps)
    assert ((ours.double() - exact).abs() <= bound + (1e-7 if x.dtype == torch.float16 else 0)).all(), name


def check_layers(model, layers, inputs):
    for x in inputs:
        for name, ours, matrix in zip(FORMATS, model(x), layers.formats, strict=True):
            assert_within_own_terms(ours, x, matrix(x), layers.apply_matrix, f"{name} at {list(x.shape)}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, *([torch.float16] if ON_GPU else [])], ids=str)
@pytest.mark.parametrize(("columns", "depth"), [(200, 1120), (32, 5248), (16, 864), (19, 70), (1, 3)])
def test_products(tmp_path, target, dtype, columns, depth):
    torch.manual_seed(0)
    layers = EachFormat(F.linear, columns, depth, dtype)
    model = load(saved(tmp_path, layers, (torch.randn(5, depth).to(dtype),), ROWS), tmp_path, target)
    inputs = [torch.randn(rows, depth).to(dtype) for rows in (1, 2, 3, 4, 5, 7, 12, 16, 20, 37, 100, 150, 300)]
    if dtype != torch.float16:
        inputs[1][0, depth // 2] = 1e20  # It must not reach the outputs whose weight for it is zero.
    check_layers(model, layers, inputs)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("channels", "groups"), [(32, 1), (5, 2)])
def test_convolutions(tmp_path, target, dtype, channels, groups):
    def convolve(x, matrix):
        return F.conv2d(x, matrix.view(40, channels, 3, 3), padding=1, groups=groups)

    torch.manual_seed(0)
    layers = EachFormat(convolve, 40, 9 * channels, dtype)
    inputs = [torch.randn(n, channels * groups, 2, 2).to(dtype) for n in (3, 1, 50)]
    check_layers(load(saved(tmp_path, layers, (inputs[0],), ROWS), tmp_path, target), layers, inputs)


USES = {
    "product": (F.linear, lambda dtype: torch.randn(3, 2048).to(dtype)),
    "embedding": (F.embedding, lambda _: torch.randint(2048, (3,))),
    "tied": (lambda ids, w: F.linear(F.embedding(ids, w), w), lambda _: torch.randint(2048, (3,))),
    "convolution": (lambda x, w: F.conv1d(x, w[..., None]), lambda dtype: torch.randn(3, 2048, 2).to(dtype)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", ["bfloat16", "e4m3", "int8", "int4", "int4 with zeros"])
def test_a_library_is_about_as_large_as_its_weights(tmp_path, use, name):
    bits, matrix, tensors = formats(2048, 2048, torch.float32)[name]
    apply, make_input = USES[use]
    module, x = Weights(lambda x, **given: apply(x, matrix(**given)), **tensors), make_input(torch.float32)
    model = load(saved(tmp_path, module, (x,), ROWS), tmp_path, "x86-64-v3")
    torch.testing.assert_close(model(x), module(x), rtol=1e-4, atol=1e-4 * module(x).abs().max())
    own = 2048 * 2048 * bits / 8 + sum(tensor.nbytes for key, tensor in tensors.items() if key not in "qw")
    assert (tmp_path / "model.so").stat().st_size < 1.05 * own + 400_000


def gptq(x, words, zeros, scales, groups):
    shifts = torch.arange(0, 32, 4, dtype=torch.int32)
    codes = ((words[:, None] >> shifts[:, None]) & 15).flatten(0, 1)
    return x @ ((codes - (((zeros[..., None] >> shifts) & 15).flatten(1) + 1)[groups]) * scales[groups])


def awq(x, words, zeros, scales):
    shifts = 4 * torch.tensor([0, 4, 1, 5, 2, 6, 3, 7], dtype=torch.int32)
    codes, points = (((each[..., None] >> shifts) & 15).flatten(1) for each in (words, zeros))
    return x @ ((codes - points.repeat_interleave(128, 0)) * scales.repeat_interleave(128, 0))


@pytest.mark.parametrize("unpack", [gptq, awq])
def test_weights_that_the_model_unpacks_stay_packed(tmp_path, unpack):
    def words(*shape):
        return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)

    tensors = {"words": words(2048, 256), "zeros": words(16, 256), "scales": torch.rand(16, 2048) / 100}
    if unpack is gptq:
        tensors |= {"words": words(256, 2048), "groups": torch.randperm(2048) // 128}
    module, x = Weights(unpack, **tensors), torch.randn(3, 2048)
    model = load(saved(tmp_path, module, (x,), ROWS), tmp_path, "x86-64-v3")
    torch.testing.assert_close(model(x), module(x), rtol=1e-4, atol=1e-4)
    assert (tmp_path / "model.so").stat().st_size < 1.05 * sum(each.nbytes for each in tensors.values()) + 400_000


def integer_product(x, w):
    return torch._int_mm(x, w.t())


def test_a_product_with_a_wider_result_is_an_integer_product(tmp_path):
    x, weight = torch.randint(-128, 128, (2, 5, 40), dtype=torch.int8)
    module = Weights(lambda x, w: out_dtype(torch.ops.aten.mm.default, torch.int32, x, w.t()), w=weight)
    assert torch.equal(load(saved(tmp_path, module, (x,)), tmp_path, "x86-64-v3")(x), x.int() @ weight.int().t())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("columns", "depth"), [(200, 2100), (19, 70), (1, 3)])
def test_integer_products_are_exact_and_never_saturate(tmp_path, target, columns, depth):
    def extremes(*shape):
        values = torch.randint(-128, 128, shape, dtype=torch.int8)
        values[0], values[-1, ::2] = -128, 127
        return values

    module = Weights(integer_product, w=extremes(columns, depth))
    model = load(saved(tmp_path, module, (extremes(5, depth),), ROWS), tmp_path, target)
    for x in (extremes(rows, depth) for rows in (1, 2, 5, 17, 33, 150)):
        assert torch.equal(model(x), (x.long() @ module.w.long().t()).int())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("channels", "groups", "window"), [(3, 1, 3), (32, 2, 3), (64, 1, 1), (6, 2, 3)])
def test_integer_convolutions_pad_with_the_zero_point(tmp_path, target, channels, groups, window):
    def convolve(x, w, s):
        return F.conv2d((x.float() - 37) * 0.25, w.float() * s, stride=2, padding=window // 2, groups=groups)

    weight = torch.randint(-128, 128, (48, channels, window, window), dtype=torch.int8)
    module = Weights(convolve, w=weight, s=2.0 ** torch.randint(-4, 0, (48, 1, 1, 1)))
    inputs = [torch.randint(256, (n, channels * groups, 9, 7), dtype=torch.uint8) for n in (3, 1, 20)]
    model = load(saved(tmp_path, module, (inputs[0],), ROWS), tmp_path, target)
    for x in inputs:
        assert torch.equal(model(x), module(x))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_every_float8_weight_keeps_its_value(tmp_path, target, dtype):
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    weight = torch.cat([every.view(torch.uint8)[:, None], torch.zeros(256, 63, dtype=torch.uint8)], 1).view(dtype)
    module = Weights(lambda x, w: F.linear(x, w.bfloat16()), w=weight)
    model = load(saved(tmp_path, module, (torch.ones(5, 64).bfloat16(),), ROWS), tmp_path, target)
    for rows in (1, 200):
        expected = every.bfloat16().expand(rows, -1)
        torch.testing.assert_close(model(torch.ones(rows, 64).bfloat16()), expected, rtol=0, atol=0, equal_nan=True)
