"""Flash attention with each kind of score and mask, at sizes that reach each of a device's kernels."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import ingot
import targets
from cuda_tools import cuda_library
from tables import Table

TARGET = targets.chosen_target(targets.LEVELS_HERE[-1])
DTYPES = [torch.float32, torch.bfloat16, torch.float16] if TARGET == "cuda" else [torch.float32]
HEADS, KEY_HEADS = 4, 2
LOWEST = torch.finfo(torch.bfloat16).min


def sdpa(q, k, v, mask=None, **options):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


def spelled_out(q, k, v, change):
    k, v = (x.repeat_interleave(HEADS // KEY_HEADS, 1) for x in (k, v))
    return change(q @ k.mT * q.shape[3] ** -0.5).softmax(-1) @ v


def ahead(q, k):
    """How far each key lies after each query, if the last of both are level."""
    return torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None] - (k.shape[2] - q.shape[2])


def slopes(q, k):
    return (-ahead(q, k).abs() * 2.0 ** -torch.arange(2, 2 + HEADS)[:, None, None]).to(q.dtype)


def within(k, lengths):
    return (torch.arange(k.shape[2]) < lengths[:, None])[:, None, None]


def same_document(q, k, lengths):
    documents = torch.arange(k.shape[2]) // (lengths[:, None] + 1)
    return (documents[:, k.shape[2] - q.shape[2] :, None] == documents[:, None])[:, None]


def relative(q, k, bias):
    return bias[:, 0, :9][:, ahead(q, k).clamp(-4, 4) + 4]


def buckets(q, k):
    return (ahead(q, k).abs() + 1.5).log2().long().clamp(max=8)


def gated(q, k, bias):
    return q[..., :1].sigmoid() * bias[:, 0, :9][:, buckets(q, k)]


def looked_up(q, k):
    return q[..., :9].gather(3, buckets(q, k).expand(*q.shape[:3], -1))


PLAIN = {
    "plain": lambda q, k, v, lengths, bias: sdpa(q, k, v),
    "causal": lambda q, k, v, lengths, bias: sdpa(q, k, v, is_causal=True),
    "padded": lambda q, k, v, lengths, bias: sdpa(q, k, v, within(k, lengths)),
    "biased": lambda q, k, v, lengths, bias: sdpa(q, k, v, bias),
}
FORMULAS = {
    "window": lambda q, k, v, lengths, bias: sdpa(q, k, v, (ahead(q, k) <= 0) & (ahead(q, k) > -100)),
    "window by head": lambda q, k, v, lengths, bias: sdpa(
        q, k, v, ahead(q, k) > -1 - 150 * torch.arange(HEADS)[:, None, None]
    ),
    "documents": lambda q, k, v, lengths, bias: sdpa(q, k, v, same_document(q, k, lengths) & (ahead(q, k) <= 0)),
    "scattered": lambda q, k, v, lengths, bias: sdpa(q, k, v, bias > 1),
    "alibi": lambda q, k, v, lengths, bias: sdpa(q, k, v, slopes(q, k)),
    "relative": lambda q, k, v, lengths, bias: sdpa(q, k, v, relative(q, k, bias), scale=-0.1),
    "gated": lambda q, k, v, lengths, bias: sdpa(q, k, v, gated(q, k, bias)),
    "looked up": lambda q, k, v, lengths, bias: sdpa(q, k, v, looked_up(q, k) + bias[0].tanh()),
    "capped": lambda q, k, v, lengths, bias: spelled_out(
        q, k, v, lambda s: ((s / 2).tanh() * 2).masked_fill(ahead(q, k) > 0, -torch.inf)
    ),
    "softly filled": lambda q, k, v, lengths, bias: spelled_out(
        q, k, v, lambda s: s.masked_fill(~within(k, lengths), -2)
    ),
    "nan without keys": lambda q, k, v, lengths, bias: spelled_out(
        q, k, v, lambda s: s.masked_fill(~within(k, lengths), -torch.inf)
    ),
}
# Float16 cannot hold these.
FILLS = {
    "filled": lambda q, k, v, lengths, bias: spelled_out(q, k, v, lambda s: s.masked_fill(~within(k, lengths), -1e9)),
    "added": lambda q, k, v, lengths, bias: spelled_out(
        q, k, v, lambda s: s + torch.where(within(k, lengths) & (ahead(q, k) <= 0), 0, LOWEST).to(s.dtype)
    ),
}

# Batch, queries and keys.
PROMPTS = [(2, 10, 20), (1, 2, 9), (3, 64, 65), (2, 130, 131), (1, 7, 1500), (3, 700, 900)]
STEPS = [(2, 1, 20), (1, 1, 300), (3, 1, 5000), (70, 1, 700)]


def arguments(size, widths, dtype):
    batch, queries, keys = size
    shapes = (HEADS, queries, widths[0]), (KEY_HEADS, keys, widths[0]), (KEY_HEADS, keys, widths[1])
    lengths = torch.randint(1, keys + 1, (batch,)) * (torch.arange(batch) != 2)
    q, k, v = (torch.randn(batch, *shape).to(dtype) for shape in shapes)
    return q, k, v, lengths, torch.randn(HEADS, queries, keys).to(dtype)


def exported(rows, example):
    axes = (0, 2), (0, 2), (0, 2), (0,), (1, 2)
    shapes = [{axis: Dim.AUTO for axis in own if x.shape[axis] > 1} for own, x in zip(axes, example, strict=True)]
    return torch.export.export(Table(rows), example, dynamic_shapes=(tuple(shapes),))


def with_rolled_queries(row, shift, q, *rest):
    return row(q.roll(shift, 3), *rest)


def check(rows, sizes, widths, dtype, folder):
    torch.manual_seed(0)
    # Rows that shared their product would have to store it.
    rows = {name: partial(with_rolled_queries, row, shift) for shift, (name, row) in enumerate(rows.items())}
    torch.export.save(exported(rows, arguments(sizes[0], widths, dtype)), folder / "model.pt2")
    ingot.compile(folder / "model.pt2", folder / "model.so", emit_source=folder, **targets.compile_options(TARGET))
    assert "lowered matmul" not in (folder / "entry_0.3.lowered.txt").read_text()
    model = targets.load(folder / "model.so")
    tolerance = 2e-5 if dtype == torch.float32 else 3 * torch.finfo(dtype).eps
    for size in sizes:
        args = arguments(size, widths, dtype)
        expected = Table(rows)(*(x.double() if x.is_floating_point() else x for x in args))
        torch.testing.assert_close(
            model(*args), expected, rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=False
        )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("sizes", [PROMPTS, STEPS], ids=["prompts", "steps"])
def test_scores_and_masks_are_compiled_in(sizes, dtype, tmp_path):
    check(PLAIN | FORMULAS | ({} if dtype == torch.float16 else FILLS), sizes, (64, 64), dtype, tmp_path)


@pytest.mark.parametrize("name", ["gated", "looked up"])
def test_a_bias_finds_each_distances_bucket_once(name, tmp_path):
    check({name: FORMULAS[name]}, PROMPTS[:1], (64, 64), torch.float32, tmp_path)
    lines = (tmp_path / "entry_0.5.scheduled.txt").read_text().splitlines()
    assert any("log2(" in line for line in lines)
    assert not any("log2(" in line and ("exp(" in line or "tanh(" in line or "%" in line) for line in lines)


WIDTHS = [(20, 36), (128, 128), (192, 128), (256, 256), (512, 512)] if TARGET == "cuda" else [(20, 36)]


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("widths", WIDTHS, ids=str)
def test_heads_of_any_width(widths, dtype, tmp_path):
    if dtype == torch.float32 and widths[0] > 256:
        widths = 256, 8
    check(PLAIN, PROMPTS, widths, dtype, tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_step_reads_narrow_keys(dtype, tmp_path):
    check(PLAIN, STEPS, (72, 104), dtype, tmp_path)


@pytest.mark.parametrize("architecture", ["80", "90"])
def test_the_gpu_stores_no_square_of_scores_or_of_masks(architecture, tmp_path):
    program = exported({"documents": FORMULAS["documents"]}, arguments(PROMPTS[0], (256, 256), torch.bfloat16))
    cuda_library(program, tmp_path, architecture, [f"--emit-source={tmp_path}"])
    source = (tmp_path / "kernels.cu").read_text()
    assert "bool may_show(" in source
    assert ".has_bias = true" not in source
    assert ("HopperFlashAttention" in source) == (architecture == "90")
