"""Work, memory, generated source and stack grow no faster than the job. Costs are counted, never timed."""

import copy
import json
import re
import subprocess
import sys

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
from exports import assert_like_eager, compiled, saved

AUTO = Dim.DYNAMIC


def counted(folder, unit):
    """The "bytes" or "flops" of all steps of one call with the example's inputs."""
    command = ["ingot", "bench", folder / "model.pt2", "--trace", folder / "trace.json", "--runs", "1"]
    subprocess.run(command, check=True, capture_output=True)
    return sum(event["args"][unit] for event in json.loads((folder / "trace.json").read_text())["traceEvents"])


def with_source(folder, *args, **options):
    ingot.compile(saved(folder, *args, **options), folder / "model.so", cpu="x86-64-v3", emit_source=folder)
    return ingot.load(folder / "model.so")


def added(table, i, x):
    table[i] += x


def averaged(table, i, x):
    table[i] = 0.9 * table[i] + 0.1 * x


def exchanged(table, i, x):
    old = table[i]
    table[i] = x
    return old * table[i + 1]


def rotated(table, i, x):
    table[i] = table[i.roll(1)].flip(1) + x


def shifted(table, i, x):
    table[1:4] = table[:3].clone()
    table[5] += table[6] * x[0]


def kept_for_a_product(table, i, x):
    old = table[:3].clone()
    first = x @ old.t()
    table[1] = x[0]
    return first @ old


def linked(table, i, x):
    table[table[i, 0].abs().long() % 2 + 2 * torch.arange(3)] = table[i] + x


def through_views(table, i, x):
    table[2000:].view(-1, 4)[i] += x[:, :4]


def scaled_twice(table, i, x):
    table.index_copy_(0, i, table.index_select(0, i) * x)
    table.scatter_add_(0, i[:, None].expand(-1, 8), table[i + 1])


UPDATES = [added, averaged, exchanged, rotated, shifted, kept_for_a_product, linked, through_views, scaled_twice]


class Tables(nn.Module):
    """Updates a few rows in each way, both of a buffer and of an input."""

    def __init__(self):
        super().__init__()
        for update in UPDATES:
            self.register_buffer(update.__name__, torch.randn(20_000, 8))

    def forward(self, i, x, given):
        pairs = zip(UPDATES * 2, [*self.buffers(), *given], strict=True)
        return [result for update, table in pairs if (result := update(table, i, x)) is not None]


@pytest.mark.parametrize("core", [False, True])
def test_updating_rows_costs_those_rows(core, tmp_path):
    torch.manual_seed(0)
    module = Tables()
    given = [torch.randn(20_000, 8) for _ in UPDATES]
    archive = saved(tmp_path, copy.deepcopy(module), (torch.tensor([7, 1, 0]), torch.randn(3, 8), given), core=core)
    ingot.compile(archive, tmp_path / "model.so", cpu="x86-64-v3")
    model = ingot.load(tmp_path / "model.so", memory_limit=given[0].nbytes // 10)
    for rows in [7, 1, 0], [2, 3, 4], [19_998, 0, 1]:
        assert_like_eager(model, module, torch.tensor(rows), torch.randn(3, 8), given)
    with pytest.raises(ingot.Error, match="out of bounds"):
        model(torch.tensor([1, 2, 19_999]), torch.randn(3, 8), given)
    torch.testing.assert_close(dict(model.state), dict(module.named_buffers()))
    assert counted(tmp_path, "bytes") < given[0].nbytes // 10


def test_repeated_rows_are_read_before_any_is_written(tmp_path):
    def update(table, i):
        table[i] += 1
        table.index_add_(0, i, table[i])

    model = compiled(tmp_path, update, (torch.randn(4, 5), torch.arange(6) % 4), ({0: AUTO}, {0: AUTO}))
    assert_like_eager(model, update, torch.randn(9, 5), torch.tensor([3, 3, 0, 3, 8]))
    ingot.load(tmp_path / "model.so", memory_limit=4096)(torch.zeros(100_000, 5), torch.tensor([3, 3]))


class CountsThenBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("counts", torch.zeros(8))

    def forward(self, place, table, key):
        self.counts[place] += 1
        return torch.cond(table.sum() > 0, lambda: table * 2, lambda: table * 3)[key] + self.counts


def test_a_refusal_after_a_branch_leaves_state_unchanged(tmp_path):
    place, table = torch.tensor([2]), torch.arange(4.0)
    model = compiled(tmp_path, CountsThenBranches(), (place, table, torch.tensor([1])))
    with pytest.raises(ingot.Error, match="index 4 is out of bounds"):
        model(place, table, torch.tensor([4]))
    assert_like_eager(model, CountsThenBranches(), place, table, torch.tensor([3]))


STEPS = 6


def recurrences(x, weight):
    assigned, added, projected, flat, kept = (x * (n + 2) for n in range(5))
    history = []
    for i in range(1, STEPS):
        assigned[:, i] = x[:, i] + 0.5 * assigned[:, i - 1]
        added[:, i : i + 1] += added[:, i - 1 : i].flip(2) / 2
        projected.transpose(0, 1)[i] = torch.tanh(projected[:, i - 1] @ weight)
        flat.flatten(1)[:, 8 * i : 8 * i + 8] = flat[:, i - 1] / 2 + flat[:, i].roll(1, 0)
        history.append(kept[:, i].clone())
        kept[:, i] = kept[:, i - 1] - x[:, i]
    return assigned, added, projected, flat, kept, torch.stack(history)


@pytest.mark.parametrize("core", [False, True])
def test_recurrences_in_place_are_linear(core, tmp_path):
    torch.manual_seed(0)
    x, weight = torch.randn(5, 500, 8), torch.randn(8, 8) / 4
    model = compiled(tmp_path, recurrences, (x, weight), ({0: AUTO}, None), core=core)
    assert_like_eager(model, recurrences, torch.randn(3, 500, 8), weight)
    # Each of the five is read and written once to start it, and once to return it.
    assert counted(tmp_path, "bytes") < 22 * x.nbytes


def test_isin_sorts_a_large_set(tmp_path):
    def found(x, members):
        as_integers = x.nan_to_num(0, 9, -9).long(), members.nan_to_num(1, 8, -8).long()
        return torch.isin(x, members), torch.isin(*as_integers, invert=True), torch.isin(x.half(), members.half())

    def numbers(count):
        special = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0, -0.0])
        values = torch.randint(-count - 1, count + 1, (count,)).float()
        return torch.where(torch.rand(count) < 0.3, special[torch.randint(5, (count,))], values)

    torch.manual_seed(0)
    count = 20_000
    for dynamic in [{0: Dim(name, min=0)} for name in "ab"], [{0: Dim(name, min=0, max=count)} for name in "ab"]:
        model = compiled(tmp_path, found, (numbers(count), numbers(count)), dynamic)
        for sizes in (count, count), (300, 0), (0, 5), (50, 1), (50, 2), (50, 3), (1, 999), (200, 7):
            assert_like_eager(model, found, *map(numbers, sizes), equal_nan=True)
        assert counted(tmp_path, "flops") < count * count


def test_a_multilabel_margin_visits_only_the_listed_classes(tmp_path):
    classes = 3000
    x, target = torch.randn(4, classes), torch.randint(classes, (4, classes))
    target[0, 0] = target[1, 3] = target[2, 9] = -1
    target[2, :2] = 5
    model = compiled(tmp_path, lambda *args: F.multilabel_margin_loss(*args, reduction="none"), (x, target))
    expected = F.multilabel_margin_loss(x.double(), target, reduction="none")
    torch.testing.assert_close(model(x, target), expected.float())
    assert counted(tmp_path, "flops") < classes * classes


def source_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*.cpp"))


def test_source_is_linear_in_the_parts_of_a_join(tmp_path):
    def joined(*parts):
        return torch.cat(parts), torch.cat([part.t() * 2 for part in reversed(parts)], 1)

    sizes = []
    for count in 24, 48:
        folder = tmp_path / str(count)
        folder.mkdir()
        example = tuple(torch.randn(2 + n, 16) for n in range(count))
        model = with_source(folder, joined, example, [{0: AUTO}] * count)
        assert_like_eager(model, joined, *(torch.randn(2 + 7 * n % 23, 16) for n in range(count)))
        sizes.append(source_bytes(folder))
    assert sizes[1] < 2.2 * sizes[0]


def test_a_long_pointwise_chain_is_cut_into_short_kernels(tmp_path):
    def chain(x):
        for n in range(300):
            x = torch.tanh(x * 1.5 + n % 2 / 8)
        return x

    model = with_source(tmp_path, chain, (torch.randn(100),))
    assert_like_eager(model, chain, torch.randn(100))
    source = "".join(path.read_text() for path in tmp_path.glob("kernels_*.cpp"))
    assert 0 < max(len(re.findall(r"= tanh\(", kernel)) for kernel in source.split("static void work")) <= 100


ON_A_SMALL_STACK = """
import sys, threading, numpy, ingot
model = ingot.load(sys.argv[1] + "/model.so", threads=1)
inputs = numpy.load(sys.argv[1] + "/inputs.npz").values()
threading.stack_size(128 << 10)
threading.Thread(target=lambda: numpy.savez(sys.argv[1] + "/outputs.npz", *model(*inputs))).start()
"""


class Demanding(nn.Module):
    """Many steps and live values, many accumulators in one kernel, many transposed loads, and each library kernel."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3, groups=16))

    def forward(self, sequence, square, image):
        sums = sum((square[:60] + n).sum(0) for n in range(40))
        turned = square[:80, :80] + sum(square[n : n + 80, :80].t() for n in range(8))
        attended = [F.scaled_dot_product_attention(query, image, image) for query in (image, image[:, :, :1])]
        return *sequence.cumsum(0).unbind(), sums, turned, self.convolutions(image), *attended, square.sort()[0]


def test_a_call_fits_a_small_stack(tmp_path):
    torch.manual_seed(0)
    module = Demanding()
    args = torch.randn(1100, 2), torch.randn(100, 600, dtype=torch.float64), torch.randn(1, 16, 20, 20)
    with_source(tmp_path, module, args)
    # The wrapper is not optimised, so a function's frame is as long as its text.
    functions = re.findall(r"^bool part_.*?^}", (tmp_path / "wrapper.cpp").read_text(), re.DOTALL | re.MULTILINE)
    assert max(map(len, functions)) < 16_000
    numpy.savez(tmp_path / "inputs.npz", *args)
    subprocess.run([sys.executable, "-c", ON_A_SMALL_STACK, tmp_path], check=True)
    results = [torch.from_numpy(each) for each in numpy.load(tmp_path / "outputs.npz").values()]
    torch.testing.assert_close(results, list(module(*args)), rtol=1e-4, atol=1e-4)
