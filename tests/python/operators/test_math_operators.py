"""Mathematical operators against eager. Each table is one export with dynamic sizes."""

import copy
from math import inf, log10, nan, sqrt

import pytest
import torch
import torch.nn.functional as F
from torch import nn, special
from torch.ao.quantization.fx import _decomposed  # noqa: F401 (it defines the quantized_decomposed operators)

import ingot
from exports import Fn
from tables import Table, check_limits, check_results, compiled


def each(owner, names, arity=1):
    """A row for each named function, on the table's first arguments."""
    return {name: lambda *args, name=name: getattr(owner, name)(*args[:arity]) for name in names.split()}


def all_pairs(values, dtype):
    def make(count):
        pairs = torch.cartesian_prod(*2 * [torch.tensor(values, dtype=dtype)])[:count]
        return pairs[:, 0].clone(), pairs[:, 1].clone()

    return make


def with_holes(rows, columns):
    x = torch.randn(rows, columns)
    x.view(-1)[3::23], x.view(-1)[5::11] = nan, -inf
    return (x,)


def scores(rows, classes):
    target = torch.randint(classes, (rows,))
    return torch.randn(rows, classes), torch.rand(rows, classes), target


def gamma_arguments(count):
    """Each point lies within a few deviations of its shape, where the expansions converge most slowly."""
    shapes = torch.logspace(-4, 4, count, dtype=torch.float64)
    points = shapes * (2 * torch.randn(count) / (1 + shapes.sqrt())).exp()
    points[:3] = torch.tensor([torch.finfo(torch.float64).max, 1e-300, 1e200], dtype=torch.float64)
    return shapes, points


def logarithms(rows, columns):
    x = torch.randn(rows, columns) * 30
    x[0, : columns // 2], x[1, columns // 3 :: 5], x[-1, -1] = -inf, inf, nan
    return (x,)


def with_scales(rows):
    return torch.randn(rows, 5), torch.rand(5).double() / 30 + 0.005, torch.randint(-20, 20, (5,))


EDGES = [nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 0.1, -7.25, 40.0]
FLOATS = {
    **each(torch, "sign signbit round frac rsqrt sigmoid sinc logit angle frexp nan_to_num isposinf isfinite"),
    **each(F, "relu relu6 elu celu selu silu mish softplus softshrink hardshrink hardsigmoid hardswish logsigmoid"),
    **each(torch, "floor_divide remainder fmod maximum fmin copysign xlogy logaddexp logaddexp2 pow", 2),
    **each(torch, "heaviside isclose nextafter le ne logical_xor", 2),
    "powers": lambda x, y: [x**exponent for exponent in (0, 2, 3, 5, -1, -2, 0.5, -0.5, 1.7)] + [2**x],
    "gelu": lambda x, y: [F.gelu(x.clamp(-50, 50), approximate=kind) for kind in ("none", "tanh")],
    "choices": lambda x, y: (x.clamp(y, y + 1), x.masked_fill(y > 0, 2), torch.where(x > y, 1, y), x == 0.1),
    "scaled": lambda x, y: (x.sub(y, alpha=2), x.addcmul(x, y, value=0.5), x.div(y, rounding_mode="trunc")),
}
INTEGERS = {
    **each(torch, "gcd lcm pow bitwise_left_shift bitwise_right_shift bitwise_xor true_divide atan2", 2),
    **each(torch, "abs sign square sum sqrt bitwise_not"),
    "division": lambda x, y: [op(x, y | 2) for op in (torch.floor_divide, torch.remainder, torch.fmod)],
    "promotion": lambda x, y: (x + 200, x * 0.5, x + y.byte(), x + torch.tensor(3), (x > 0) + (y > 0), (x > 0) * 2),
}
SPECIAL = {
    **each(special, "i0 i0e i1 i1e spherical_bessel_j0"),
    **each(special, "modified_bessel_k0 scaled_modified_bessel_k1 digamma log_ndtr entr"),
    **each(special, "gammainc gammaincc zeta", 2),
    "inverses": lambda x, y: (special.erfinv(x / 30), special.ndtri(x.exp() / 1e6), special.erfcx(x)),
    "gamma": lambda x, y: (special.polygamma(1, x), special.polygamma(4, x), special.multigammaln(x.abs() + 2, 3)),
    "polynomials": lambda x, y: (
        special.chebyshev_polynomial_u(x / 20, y),
        special.hermite_polynomial_he(x, 4),
        special.legendre_polynomial_p(x / 20, y),
    ),
}
# Eager itself is off by up to 3e-7 on these, even in float64.
OSCILLATING = each(special, "bessel_j0 bessel_j1 bessel_y0 bessel_y1 airy_ai")
REDUCTIONS = {
    **each(torch, "sum nansum nanmean prod argmax argmin count_nonzero any trace"),
    "extremes": lambda x: (x.max(1), x.min(0, keepdim=True), x.aminmax(dim=0), x.cummax(1), x.cummin(0)),
    "spread": lambda x: (x.var(1), torch.std_mean(x.nan_to_num(0, 0, 0), 0, correction=0)),
    "exponentials": lambda x: (x.logsumexp(1), x.softmax(0), x.log_softmax(1), (x * 200).logcumsumexp(1)),
    "norms": lambda x: [torch.linalg.vector_norm(x, order, 1) for order in (0, 1, 2, 3.5, inf, -inf, -1)],
    "norm of one": lambda x: torch.linalg.vector_norm(x[:, 0, None] * 1e25, dim=1),
    "scans": lambda x: (x.cumsum(0), x.cumprod(1), (x > 0).cumsum(1), x.diff(append=x), torch.trapezoid(x, dx=3)),
}
LOSSES = {
    **each(F, "mse_loss l1_loss huber_loss smooth_l1_loss soft_margin_loss binary_cross_entropy_with_logits", 2),
    **each(F, "poisson_nll_loss cross_entropy cosine_similarity pairwise_distance", 2),
    "classes": lambda x, p, t: [
        F.cross_entropy(x, t, p[0], ignore_index=1, reduction=how, label_smoothing=0.1) for how in ("none", "mean")
    ],
    "margins": lambda x, p, t: (F.multi_margin_loss(x, t, 2), F.multilabel_margin_loss(x, (p * 3).long() - 1)),
    "distances": lambda x, p, t: (torch.cdist(x, p[:1].repeat(30, 1)), torch.cdist(x, p, 1), F.pdist(x)),
}
PRODUCTS = {
    "matmul": lambda x, y: (x @ y.mT, x[0, 0] @ y.mT, x @ y[0, 0], x @ y[:1].mT, F.linear(x, y[0], y[0, :, 0])),
    "scaled": lambda x, y: (torch.baddbmm(x[:, :, :1], x, y.mT, beta=2, alpha=3), torch.addbmm(x[0, 0, 0], x, y.mT)),
    "einsum": lambda x, y: [torch.einsum(text, x, y) for text in ("bik,bjk->jbi", "...k,...k", "aik,bjk", "aij,aij->")],
    "diagonal": lambda x, y: torch.einsum("bii->bi", x @ y.mT),
    "others": lambda x, y: (
        torch.outer(x[0, 0], y[:, 0, 0]),
        torch.tensordot(x, y, ([0, 2], [0, 2])),
        (x @ y.mT).matrix_power(3),
    ),
    "integers": lambda x, y: (x * 9).long() @ (y * 9).long().mT,
    "attention": lambda x, y: (
        F.scaled_dot_product_attention(x, y, y, is_causal=True),
        F.scaled_dot_product_attention(x, y[:1], y[:1], x[0, :, :1] > 0, scale=0.3),
        F.scaled_dot_product_attention(x[None], y[None], y[None, ..., :2], x[:, None, :, 0]),
    ),
}
# Whether eager rounds a single number to 16 bits first depends on the operator, and on the side.
ROUNDING = {
    "sums": lambda x, s: (x - 4.3, 4.3 - x, x + s, s - x),
    "products": lambda x, s: (x * 0.3, x * s, s * x, x / 0.3, s / x, x // 0.3),
    "remainders": lambda x, s: (x % 0.3, x.fmod(0.3), x % s, torch.remainder(7.3, x)),
    "others": lambda x, s: (torch.xlogy(x, 1.01), F.hardshrink(x.clamp(max=0.1), 0.1)),
}
quantized = torch.ops.quantized_decomposed
INT8 = (-128, 127, torch.int8)
QUANTISATION = {
    "tensor": lambda x, scales, zeros: (
        levels := quantized.quantize_per_tensor(x, 0.013, 5, *INT8),
        quantized.dequantize_per_tensor(levels, 0.013, 5, *INT8),
    ),
    "from data": lambda x, scales, zeros: (
        levels := quantized.quantize_per_tensor.tensor(x, scales[:1], zeros[:1], *INT8),
        quantized.dequantize_per_tensor.tensor(levels, scales[:1], zeros[:1], *INT8),
    ),
    "channels": lambda x, scales, zeros: (
        levels := quantized.quantize_per_channel(x, scales, zeros, 1, *INT8),
        quantized.dequantize_per_channel(levels, scales, zeros, 1, *INT8),
        quantized.dequantize_per_channel(levels, scales, None, 1, *INT8, out_dtype=torch.float16),
    ),
    "fake": lambda x, scales, zeros: (
        torch.fake_quantize_per_tensor_affine(x, 0.013, 5, -128, 127),
        torch.fake_quantize_per_tensor_affine(x, scales[:1].float(), zeros[:1].int(), -128, 127),
        torch.fake_quantize_per_channel_affine(x, scales.float(), zeros.int(), 1, -128, 127),
        torch.fake_quantize_per_channel_affine(x, scales.float(), zeros / 3, 1, -128, 127),
    ),
}
OUT_FORMS = {
    "extremes": lambda x: (torch.max(x, -x, out=torch.empty_like(x)), torch.min(x, -x, out=torch.empty_like(x))),
    "wider": lambda x: (torch.cumsum(x.half(), 0, out=torch.empty_like(x)), torch.arange(1, 9, 3, out=torch.empty(3))),
}
GAMMA = {**each(special, "gammainc gammaincc", 2), "digamma": lambda shapes, points: points.digamma()}
LOGARITHMIC_SUMS = {
    "steep": lambda x: (x.logcumsumexp(1), x.logcumsumexp(0)),
    "level": lambda x: ((x / 30).logcumsumexp(1), (x / 30).double().logcumsumexp(1)),
}
WIDE_INTEGERS = [0, 6, -(2**63) + 1, 2**32, 2**32 - 1, -(3**39), 2**40 * 21, 7540113804746346429]
SPREAD_OUT = [-19.3, -8.1, -2.7, -0.4, 0.0, 0.003, 0.9, 1.5, 2.0, 3.7, 12.9, 13.1, 25.0]
# A table, the maker of its arguments, their dynamic axes, the sizes to call it with, and the tolerances.
TABLES = {
    "float32": (FLOATS, all_pairs(EDGES, torch.float32), [(0,), (0,)], [(169,), (1,)], 1e-5, 1e-7),
    "bfloat16": (FLOATS, all_pairs(EDGES, torch.bfloat16), [(0,), (0,)], [(169,)], 1e-2, 1e-4),
    "int8": (
        INTEGERS,
        all_pairs([-127, -9, -1, 0, 1, 2, 7, 8, 12, 127], torch.int8),
        [(0,), (0,)],
        [(100,)],
        1e-6,
        1e-8,
    ),
    "rounding": (ROUNDING, lambda: (torch.randn(40).bfloat16() * 5, torch.tensor(4.3)), [(), ()], [()], 0, 0),
    "quantisation": (QUANTISATION, with_scales, [(), (), ()], [(9,)], 1e-6, 0),
    "out": (OUT_FORMS, lambda: (torch.randn(40),), [()], [()], 1e-6, 1e-6),
    "special": (SPECIAL, all_pairs(SPREAD_OUT, torch.float64), [(0,), (0,)], [(169,)], 1e-8, 1e-10),
    "gamma": (GAMMA, gamma_arguments, [(0,), (0,)], [(2000,)], 1e-8, 1e-9),
    "long sums": (LOGARITHMIC_SUMS, logarithms, [(0, 1)], [(5, 37), (3, 20011), (300, 9)], 2e-6, 1e-5),
    "int64": (each(torch, "gcd lcm", 2), all_pairs(WIDE_INTEGERS, torch.int64), [(0,), (0,)], [(64,)], 0, 0),
    "oscillating": (OSCILLATING, lambda: (torch.tensor(SPREAD_OUT + EDGES).double(),), [()], [()], 0, 1e-6),
    "reductions": (REDUCTIONS, with_holes, [(0, 1)], [(5, 7), (1, 1), (9, 70)], 1e-5, 1e-7),
    "losses": (LOSSES, scores, [(0,), (0,), (0,)], [(6, 19), (3, 19), (25, 19)], 1e-4, 1e-6),
    "products": (
        PRODUCTS,
        lambda *size: torch.randn(2, *size).unbind(),
        [(0, 1, 2)] * 2,
        [(3, 4, 5), (2, 9, 17)],
        1e-4,
        1e-4,
    ),
}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", TABLES)
def test_results_match_eager(name, tmp_path):
    check_results(tmp_path, *TABLES[name])


def test_layers_match_eager_and_keep_their_statistics(tmp_path):
    torch.manual_seed(0)
    layers = {
        "layer": nn.LayerNorm(8),
        "rms": nn.RMSNorm(8),
        "group": nn.GroupNorm(2, 6),
        "instance": nn.InstanceNorm1d(6, affine=True, track_running_stats=True),
        "batch": nn.BatchNorm1d(6),
        "frozen": nn.BatchNorm1d(6).eval(),
        "lstm": nn.LSTM(8, 5, 2, bidirectional=True, proj_size=3),
        "gru": nn.GRU(8, 5, batch_first=True),
        "rnn": nn.RNN(8, 5, nonlinearity="relu", bias=False),
        "encoder": nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(),
    }
    rows = nn.ModuleDict(layers).requires_grad_(False)
    for parameter in rows.parameters():
        parameter.uniform_(-0.5, 0.5)
    eager = copy.deepcopy(rows)
    model = compiled(rows, (torch.randn(7, 6, 8),), [()], tmp_path)
    for _ in range(2):
        x = torch.randn(7, 6, 8)
        torch.testing.assert_close(model(x), Table(eager)(x), rtol=1e-4, atol=1e-5)


def test_grouped_product_follows_its_offsets(tmp_path):
    weights = torch.randn(3, 16, 8, dtype=torch.bfloat16)
    rows = {"grouped": lambda x, ends: torch._grouped_mm(x, weights, ends.int())}
    x = torch.randn(9, 16, dtype=torch.bfloat16)
    model = compiled(rows, (x, torch.tensor([2, 5, 9])), [(), ()], tmp_path)
    for ends in torch.tensor([[2, 5, 9], [0, 9, 9], [0, 0, 9]]):
        torch.testing.assert_close(model(x, ends), Table(rows)(x, ends))
    with pytest.raises(ingot.Error, match="a group ends at 2, before it starts"):
        model(x, torch.tensor([5, 2, 9]))


# An operator on a matrix and one number from data, a number that it takes, and one that it refuses.
LIMITS = {
    "divisor": (lambda x, k: x.long() // k, 1, 0, "division by zero"),
    "wrapped divisor": (lambda x, k: x.byte() % k, 255, 256, "division by zero"),
    "class": (lambda x, k: F.nll_loss(x[0], k), 2, 3, "target 3 is not one of the 3 classes"),
    "ignored class": (lambda x, k: F.cross_entropy(x[0], k, reduction="sum"), -100, -1, "target -1"),
    "probability": (lambda x, k: F.binary_cross_entropy(x / 11 * k, x / 11), 1, 2, "not between 0 and 1"),
    "fill": (lambda x, k: x.to(torch.int8).masked_fill(x > 3, k.item()), 127, 128, "128 does not fit in int8"),
}


def test_numbers_past_a_limit_are_refused(tmp_path):
    check_limits(tmp_path, LIMITS)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 6e-7), (torch.float64, 2e-15)])
def test_the_inverse_error_functions_over_their_whole_range(dtype, tolerance, tmp_path):
    small = torch.logspace(log10(torch.finfo(dtype).tiny), 0, 4001, dtype=torch.float64)
    x = torch.cat([small, 1 - small, torch.linspace(-1.01, 1.01, 4001)]).to(dtype)
    both = Fn(lambda x: (special.erfinv(x), special.ndtri(x)))
    ingot.compile(torch.export.export(both, (x,)), tmp_path / "model.so")
    inverse, quantile = (each.double() for each in ingot.load(tmp_path / "model.so")(x))
    # Eager's erfinv loses digits near 1, where its ndtri does not.
    wide = x.double()
    expected = torch.where(
        wide.abs() < 0.5, special.erfinv(wide), -wide.sign() * special.ndtri((1 - wide.abs()) / 2) / sqrt(2)
    )
    torch.testing.assert_close(
        (inverse, quantile), (expected, special.ndtri(wide)), rtol=tolerance, atol=0, equal_nan=True
    )
