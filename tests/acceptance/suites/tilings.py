"""Sizes on both sides of each choice that a back end makes: alignment, threads for a row, tiles and libraries."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.export import Dim

from case import Case, Fn, case

AUTO = Dim.DYNAMIC
BOTH = {0: AUTO, 1: AUTO}


def matrices(function: Callable[..., object], *shapes: tuple[int, int], dynamic: object = BOTH) -> Case:
    return Case(Fn(function), [(torch.randn(shape),) for shape in shapes], (dynamic,))


@case
def rows_of_any_width() -> Case:
    widths = (5, 77), (3, 3), (300, 8), (9, 1001), (2, 4099), (1, 70_001)
    return matrices(lambda x: (x.softmax(1), x * x[:1], x[:, 1:].exp().sum(1), x.argmax(1)), *widths)


@case
def long_rows_with_infinities() -> Case:
    def call(width):
        x = torch.randn(5, width) * 30
        x[0, : width // 2], x[1], x[2, -1], x[3, 1] = -torch.inf, -torch.inf, torch.inf, torch.nan
        return (x,)

    return Case(Fn(lambda x: x.logsumexp(1)), [call(n) for n in (9, 20_011)], ({1: AUTO},))


@case
def rows_of_fixed_width() -> Case:
    def norms(x):
        turned = torch.cat([-x[:, 64:128], x[:, :64]], 1)
        joined = torch.cat([x[:, :5], x[:, 100:131].sin()], 1).softmax(1)
        return F.layer_norm(x + 1, (768,)), turned * x[:, 128:256], joined, x.flip(1) / x.abs().amax(1, keepdim=True)

    return matrices(norms, (7, 768), (1, 768), (70, 768), dynamic={0: AUTO})


@case
def columns_of_any_height() -> Case:
    return matrices(lambda x: (x.sum(0), x.amax(0), x.softmax(0)), (5, 77), (3, 1), (100, 64), (3001, 9))


@case
def long_reductions() -> Case:
    shapes = (5, 72), (2, 72), (4001, 72)
    return matrices(lambda x: (*torch.var_mean(x + 3, dim=0), x.square().sum()), *shapes, dynamic={0: AUTO})


@case
def transposes() -> Case:
    def turn(x, y):
        return (x + 1).t().contiguous(), y + x.t()

    calls = [(torch.randn(n, 72), torch.randn(72, n)) for n in (9, 1, 64, 112, 131, 337)]
    return Case(Fn(turn), calls, ({0: AUTO}, {1: AUTO}))


@case
def scans_and_sorts() -> Case:
    def order(x):
        return x.cumsum(1), *x.sort(dim=1, descending=True, stable=True), x.topk(3, dim=1).values

    calls = [(torch.randint(-99, 99, shape),) for shape in ((4, 33), (2, 3), (1, 9001))]
    return Case(Fn(order), calls, (BOTH,))


@case
def sorts_of_narrow_keys() -> Case:
    def order(x):
        keys = x, x.double(), (x * 9).to(torch.int8), x > 0
        return [key.argsort(dim=1, descending=i % 2 == 1, stable=True) for i, key in enumerate(keys)]

    def call(rows, length):
        x = torch.randint(-40, 40, (rows, length)) / 4
        return (x.where(x != 1, -0.0),)

    return Case(Fn(order), [call(4, 33), call(2, 3), call(3, 200), call(1, 9001)], (BOTH,))


@case
def tiny_rows_matrices_and_filters() -> Case:
    def small(x, weight, ids):
        image = F.conv2d(x[None, None].flatten(3), weight, padding=1)
        return x.sum(-1), x.flatten(1).softmax(1), x @ x.mT, image, x.gather(0, ids[:, None, None].expand(-1, 3, 3))

    calls = [(torch.randn(n, 3, 3), torch.randn(2, 1, 3, 3), torch.randint(n, (7,))) for n in (5, 2, 300)]
    return Case(Fn(small), calls, ({0: AUTO}, None, None))


@case
def linear_layers() -> Case:
    layers = nn.Sequential(nn.Linear(13, 200), nn.GELU(), nn.Linear(200, 515), nn.Linear(515, 3, bias=False))
    return Case(layers, [(torch.randn(n, 13),) for n in (5, 1, 131)], ({0: AUTO},))


@case
def sibling_layers() -> Case:
    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.query, self.key, self.value = nn.Linear(72, 72), nn.Linear(72, 24, bias=False), nn.Linear(72, 24)
            self.out = nn.Linear(72, 72)

        def forward(self, x):
            return self.out(self.query(x)) + x, self.key(x) * self.value(x)

    return Case(Block(), [(torch.randn(2, n, 72),) for n in (5, 1, 131)], ({1: AUTO},))


@case
def batched_products() -> Case:
    def multiply(x, y):
        return x @ y.mT, x.mT @ y, x[0, :1] @ y.mT

    calls = [(torch.randn(b, n, 12), torch.randn(b, n, 12)) for b, n in ((3, 5), (1, 1), (2, 17))]
    return Case(Fn(multiply), calls, (BOTH, BOTH))


@case
def convolutions() -> Case:
    layers = nn.Sequential(
        nn.Conv2d(3, 24, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(24, 24, 3, padding=1, groups=24),
        nn.Conv2d(24, 96, (3, 2), padding=(2, 0), dilation=2),
        nn.MaxPool2d(2),
        nn.Conv2d(96, 10, 1, groups=2),
    )
    calls = [(torch.randn(shape),) for shape in ((2, 3, 20, 23), (1, 3, 16, 16), (3, 3, 32, 19))]
    return Case(layers, calls, ({0: AUTO, 2: AUTO, 3: AUTO},))


@case
def attention() -> Case:
    def attend(q, k, visible):
        v = k[..., :24].cos()
        return (
            F.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True),
            F.scaled_dot_product_attention(k, k, k, is_causal=True),
            F.scaled_dot_product_attention(q[:, :1, :1], k, v, k[:, :, None, :, 0]),
        )

    def call(queries, keys):
        visible = (torch.rand(queries, keys) < 0.7) | (torch.arange(keys) == keys - 1)
        return torch.randn(2, 2, queries, 40), torch.randn(2, 1, keys, 40), visible

    return Case(Fn(attend), [call(5, 9), call(1, 1), call(70, 131)], ({2: AUTO}, {2: AUTO}, BOTH))


@case
def attention_behind_a_mask() -> Case:
    """Features fill one slab, or reach into a second, and the mask hides whole tiles of keys."""

    def attend(x, visible):
        narrow = x[..., :64]
        return (
            F.scaled_dot_product_attention(narrow, narrow.cos(), x, visible),
            F.scaled_dot_product_attention(x, x.sin(), narrow, is_causal=True),
        )

    def call(heads, length):
        place = torch.arange(length)
        visible = (place // 64 % 2 == 1) | (place == length - 1)
        return torch.randn(1, heads, length, 80), visible.expand(length, length).clone()

    return Case(Fn(attend), [call(3, 70), call(2, 200)], ({1: AUTO, 2: AUTO}, BOTH))


@case
def wide_integers_wrap() -> Case:
    """A compiler that takes signed overflow for impossible would simplify each of these."""

    def overflow(x):
        return x + 1 > x, (x * 6).div(3, rounding_mode="trunc"), x * x >= 0, -x < 0, x - 5 < x, (x * 7).double()

    def call(n):
        limits = [torch.iinfo(dtype) for dtype in (torch.int32, torch.int64)]
        rows = [torch.tensor([each.max, each.min, each.max // 3, 3**19, -7]).repeat(n)[:n] for each in limits]
        return rows[0].int(), rows[1]

    return Case(Fn(lambda x, y: (*overflow(x), *overflow(y))), [call(n) for n in (5, 1, 70)], ({0: AUTO}, {0: AUTO}))


@case
def transforms_in_shared_memory() -> Case:
    def transform(x):
        wide = x.float()
        rows, planes = torch.fft.rfft(wide), torch.fft.fft2(wide.unflatten(1, (20, 30)))
        return rows.real, torch.fft.irfft(rows, 75), planes.imag

    return matrices(transform, (3, 600), (41, 600), dynamic={0: AUTO})


@case
def factorisations_by_crews() -> Case:
    def factorise(x):
        wide = x.double()
        gram = wide @ wide.t()
        regular = gram + torch.eye(x.shape[0], device=x.device)
        corner = gram[:12, :12] + 0
        return (
            torch.linalg.inv(regular),
            torch.linalg.cholesky(regular),
            torch.linalg.qr(wide)[1].abs(),
            torch.linalg.eigvalsh(corner),
        )

    return matrices(factorise, (33, 13), (190, 13), dynamic={0: Dim("rows", min=14, max=1000)})


@case
def boxes_and_narrow_recurrence() -> Case:
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.GRU(4, 21, bidirectional=True)

        def forward(self, x):
            corners = x[:, :2].float()
            boxes = torch.cat([corners, corners + x[:, 2:].float().abs()], 1)
            scores = -torch.arange(x.shape[0], device=x.device).float()
            return torchvision.ops.nms(boxes, scores, 0.3), self.layer(x[:9, None])[0]

    return Case(Both(), [(torch.randn(n, 4),) for n in (40, 600)], ({0: Dim("boxes", min=10)},))
