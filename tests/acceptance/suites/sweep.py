"""Every family of operators at a realistic size, one case each, to find where ingot is slower than eager."""

import torch
from blocks import First, rows, scale
from torch import fft, linalg, nn
from torch.nn import functional as F

from case import REGISTRY, TARGET


def normal(count, *sizes):
    return torch.randn(count * scale(), *sizes)


def matrix():
    return (normal(1024, 1024),)


def images():
    return (normal(8, 64, 56, 56),)


def wide(x):
    """For the operators that eager lacks in 16 bits."""
    return x.float() if x.itemsize == 2 else x


def ids(most, count, *sizes):
    return torch.randint(most, (count * scale(), *sizes))


def interleaved_rotary(x):
    even, odd, angles = x[..., ::2], x[..., 1::2], x[:1, :64]
    return torch.stack(
        [even * angles.cos() - odd * angles.sin(), odd * angles.cos() + even * angles.sin()], -1
    ).flatten(1)


def layer(make, *sizes):
    return lambda: rows(make(), normal(*sizes))


FUNCTIONS = {
    "arithmetic": (lambda x: x * x + x / 3, matrix),
    "exponential": (torch.exp, matrix),
    "logarithm": (lambda x: x.abs().log(), matrix),
    "sine": (torch.sin, matrix),
    "tanh": (torch.tanh, matrix),
    "gelu": (F.gelu, matrix),
    "power": (lambda x: x.abs() ** 1.7, matrix),
    "arctangent": (lambda x: torch.atan2(x, x + 1), matrix),
    "inverse_erf": (lambda x: (wide(x) / 8).erfinv(), matrix),
    "row_sums": (lambda x: x.sum(1), matrix),
    "column_maxima": (lambda x: x.amax(0), matrix),
    "argmax": (lambda x: x.argmax(1), matrix),
    "softmax": (lambda x: x.softmax(1), matrix),
    "layer_norm": (lambda x: F.layer_norm(x, [1024]), matrix),
    "running_sums": (lambda x: x.cumsum(1), matrix),
    "sort": (lambda x: x.sort().values, matrix),
    "top_k": (lambda x: x.topk(10).values, matrix),
    "median": (lambda x: x.median(1).values, matrix),
    "masked_select": (lambda x: x[x > 0], matrix),
    "transpose": (lambda x: x.t().contiguous(), matrix),
    "join": (lambda x: torch.cat([x, x.flip(1)], 1), matrix),
    "interleaved_rotary": (interleaved_rotary, lambda: (normal(8192, 128),)),
    "gather": (lambda x, index: x.gather(1, index), lambda: (*matrix(), ids(1024, 1024, 512))),
    "embedding": (F.embedding, lambda: (ids(30000, 4096), torch.randn(30000, 384))),
    "scatter_rows": (
        lambda x, index: x.new_zeros(5000, 128, dtype=wide(x).dtype).index_add(0, index, wide(x)),
        lambda: (normal(50000, 128), ids(5000, 50000)),
    ),
    "bincount": (lambda index: index.bincount(minlength=1000), lambda: (ids(1000, 1 << 20),)),
    "search": (lambda x, edges: torch.bucketize(x, edges), lambda: (*matrix(), torch.linspace(-3, 3, 256))),
    "batched_products": (lambda x: x @ x.mT, lambda: (normal(32, 128, 64),)),
    "tiny_products": (lambda x: x @ x, lambda: (normal(50000, 4, 4),)),
    "points": (lambda x: F.normalize(linalg.cross(x @ x[:3], x), dim=1), lambda: (normal(300000, 3),)),
    "integer_division": (lambda a, b: a // (b + 1), lambda: (ids(1 << 30, 1024, 1024), ids(1000, 1024, 1024))),
    "running_maxima": (lambda x: x.cummax(1).values, matrix),
    "distances": (lambda x: torch.cdist(wide(x), wide(x[:512]) + 1), lambda: (normal(2048, 128),)),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), lambda: (normal(2, 8, 512, 64),)),
    "max_pool": (lambda x: F.max_pool2d(x, 3, 2, 1), images),
    "average_pool": (lambda x: F.avg_pool2d(x, 2), images),
    "group_norm": (lambda x: F.group_norm(x, 8), images),
    "nearest_resize": (lambda x: F.interpolate(x, scale_factor=2), images),
    "bilinear_resize": (lambda x: F.interpolate(x, (80, 80), mode="bilinear"), images),
    "reflection": (lambda x: F.pad(x, (2, 2, 2, 2), "reflect"), images),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), images),
    "grid_sample": (
        lambda x: F.grid_sample(wide(x), wide(x[:, :2]).permute(0, 2, 3, 1).tanh(), align_corners=False),
        images,
    ),
    "fourier": (lambda x: fft.rfft(wide(x)).abs(), matrix),
    "spectrogram": (
        lambda x: torch.stft(wide(x), 400, 160, window=wide(x[0, :400]), return_complex=True).abs(),
        lambda: (normal(2, 160000),),
    ),
    "systems": (
        lambda x: linalg.solve(wide(x) + 30 * torch.eye(128, device=TARGET.device), wide(x)),
        lambda: (normal(8, 128, 128),),
    ),
    "eigenvalues": (lambda x: linalg.eigvalsh(wide(x)), lambda: (normal(64, 32, 32),)),
    "small_inverses": (
        lambda x: linalg.inv(wide(x) + 9 * torch.eye(3, device=TARGET.device)),
        lambda: (normal(10000, 3, 3),),
    ),
}
LAYERS = {
    "linear": layer(lambda: nn.Linear(768, 768), 512, 768),
    "linear_of_few_rows": layer(lambda: nn.Linear(2048, 2048), 2, 2048),
    "convolution": layer(lambda: nn.Conv2d(64, 64, 3, padding=1), 4, 64, 56, 56),
    "few_filters": layer(lambda: nn.Conv2d(64, 3, 3, padding=1), 2, 64, 128, 128),
    "depthwise": layer(lambda: nn.Conv2d(96, 96, 7, padding=3, groups=96), 4, 96, 56, 56),
    "depthwise_volume": layer(lambda: nn.Conv3d(32, 32, 3, padding=1, groups=32), 2, 32, 16, 28, 28),
    "transposed": layer(lambda: nn.ConvTranspose2d(64, 32, 4, 2, 1), 4, 64, 32, 32),
    "gru": layer(lambda: First(nn.GRU(128, 256, batch_first=True)), 8, 50, 128),
}

for name, (function, arguments) in FUNCTIONS.items():
    REGISTRY[f"sweep.{name}"] = lambda function=function, arguments=arguments: rows(function, *arguments())
REGISTRY.update({f"sweep.{name}": build for name, build in LAYERS.items()})
