"""Sorts, selections, scans and compaction, at sizes on both sides of each change of method."""

import math

import pytest
import torch
from torch.export import Dim

import targets
from cuda_tools import compile_for_cuda
from tables import Table, compiled

SIZES = [(3, 40), (300, 41), (5, 256), (3, 257), (600, 2049), (2, 4097), (2, 8192), (3, 8193), (2, 70_001)]
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def draws(dtype, rows, length):
    """Mostly distinct values; a few values, the type's oddities among them; and a row that only rises."""
    wide = torch.randn(rows, length) if dtype.is_floating_point else torch.randint(-(2**62), 2**62, (rows, length))
    yield wide.to(dtype)
    odd = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40] if dtype.is_floating_point else [0, 1, 768]
    yield torch.tensor(odd).to(dtype)[torch.randint(len(odd), (rows, length))]
    yield wide.to(dtype).sort().values


def stable(x, places, descending=False):
    values, positions = x.sort(stable=True, descending=descending)
    return [values[:, places], positions[:, places]]


def lower_median_of_numbers(x):
    numbers = (x == x).sum(1, keepdim=True)
    place = (numbers.where(numbers > 0, x.shape[1]) - 1) // 2
    return [each.gather(1, place)[:, 0] for each in x.sort(stable=True)]


# Each operator, and what a stable sort says that it gives. Eager itself breaks ties in any way.
ORDERINGS = {
    "sort": (lambda x: x.sort(), lambda x: stable(x, slice(None))),
    "values": (lambda x: x.sort(descending=True).values, lambda x: stable(x, slice(None), descending=True)[:1]),
    "top": (lambda x: x.topk(7), lambda x: stable(x, slice(7), descending=True)),
    "bottom": (lambda x: x.topk(x.shape[1] // 5, largest=False), lambda x: stable(x, slice(x.shape[1] // 5))),
    "kth": (lambda x: x.kthvalue(30), lambda x: stable(x, 29)),
    "median": (lambda x: x.nanmedian(1), lower_median_of_numbers),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8], ids=str)
def test_order_is_stable_and_keeps_every_bit(tmp_path, dtype):
    torch.manual_seed(0)
    rows = {name: row for name, (row, _) in ORDERINGS.items()}
    model = compiled(rows, (next(draws(dtype, *SIZES[0])),), [(0, 1)], tmp_path)
    for size in SIZES:
        for x in draws(dtype, *size):
            for name, results in model(x).items():
                for got, want in zip(results, ORDERINGS[name][1](x), strict=True):
                    is_same = got.view(BITS[got.itemsize]) == want.view(BITS[want.itemsize])
                    assert (is_same | (got.isnan() & want.isnan())).all(), (name, size)


# Small integers, so that every grouping of a sum gives the same result.
FOLDS = {
    "integers": lambda x: x.cumsum(1),
    "floats": lambda x: x.float().cumsum(1),
    "widened": lambda x: x.bfloat16().float().cumsum(1),
    "halves": lambda x: x.half().cumsum(1),
    "flags": lambda x: (x > 0).cumsum(1),
    "unaligned": lambda x: x.flatten()[1:].cumsum(0),
    "signs": lambda x: (x % 2 * 2 - 1).double().cumprod(1),
    "peaks": lambda x: x.to(torch.int16).cummax(1),
    "down": lambda x: x.cumsum(0),
    "down_wide": lambda x: (x[:, 0][:, None] + torch.arange(300)).float().cumsum(0),
    "between": lambda x: (x[:, :39, None] * torch.arange(9)).cumsum(1),
    "sparse": lambda x: (x == 3).nonzero(),
    "dense": lambda x: x[x != 3],
    "none": lambda x: x[x > 3],
    "distinct": lambda x: (x * torch.arange(x.shape[1])).unique(return_inverse=True, return_counts=True),
}


def test_scans_and_compaction_are_exact(tmp_path):
    torch.manual_seed(0)
    model = compiled(FOLDS, (torch.randint(-3, 4, SIZES[0]),), [(0, 1)], tmp_path)
    for size in SIZES:
        x = torch.randint(-3, 4, size)
        torch.testing.assert_close(model(x), Table(FOLDS)(x), rtol=0, atol=0)


def test_a_long_running_sum_is_accurate_and_the_same_on_every_run_and_number_of_threads(tmp_path):
    torch.manual_seed(0)
    x = torch.randn(1, 3_000_001) * torch.logspace(-6, 6, 3_000_001)
    first = compiled({"sum": lambda x: x.cumsum(1)}, (x,), [(1,)], tmp_path)(x)["sum"][0]
    torch.testing.assert_close(first, x.double().cumsum(1).float(), rtol=2e-7, atol=1e-9)
    for threads in (1, 3, 8):
        assert torch.equal(targets.load(tmp_path / "model.so", threads)(x)["sum"][0], first)


def test_every_kernel_compiles_for_the_oldest_gpu(tmp_path):
    rows = {"top": ORDERINGS["bottom"][0], **{name: FOLDS[name] for name in ("halves", "down_wide", "sparse")}}
    shapes = (({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},),)
    program = torch.export.export(Table(rows), (torch.randn(SIZES[0]),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    done = compile_for_cuda(tmp_path / "model.pt2", tmp_path / "model.so", "--cuda-arch", "sm_80", "--verbose")
    assert done.returncode == 0, done.stderr
    for kernel in ("radix sort", "row scan", "column scan", "compaction"):
        assert f": {kernel}" in done.stderr
