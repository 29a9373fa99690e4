"""What an export assumes about its inputs is enforced, in words that name the input."""

import collections
import dataclasses
import json
import subprocess

import pytest
import torch
from torch.export import Dim

import ingot
from exports import assert_like_eager, compiled, saved

DYNAMIC = Dim.DYNAMIC


class Shaped(torch.nn.Module):
    def forward(self, odd, ids, mask, patches):
        return odd.sum() + ids.sum(1) * mask, patches.view(-1, 7).sum(1)


def shaped(odd=9, batch=4, length=8, mask=4, patches=21):
    return torch.randn(odd), torch.randn(batch, length), torch.randn(mask), torch.randn(patches)


@pytest.fixture(scope="module")
def shaped_model(tmp_path_factory):
    batch = Dim("batch", max=64)
    dynamic = ({0: 2 * batch + 1}, {0: batch}, {0: batch}, {0: 7 * Dim("images", min=3, max=10)})
    return compiled(tmp_path_factory.mktemp("shaped"), Shaped(), shaped(), dynamic)


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"batch": 65}, "ids.0 is 65 but must be at most 64"),
        ({"length": 9}, "ids.1 is 9 but must be 8"),
        ({"mask": 1}, "mask.0 is 1 but must equal ids.0, which is 4"),
        ({"odd": 8}, r"odd.0 is 8 but must equal 2\*ids.0 \+ 1, which is 9"),
        ({"patches": 22}, "patches.0 is 22 but must be a multiple of 7"),
        ({"patches": 14}, "patches.0 is 14 but must be at least 21"),
        ({"patches": 77}, "patches.0 is 77 but must be at most 70"),
    ],
)
def test_wrong_size_is_refused_by_name(shaped_model, sizes, words):
    with pytest.raises(ingot.Error, match=words):
        shaped_model(*shaped(**sizes))
    assert_like_eager(shaped_model, Shaped(), *shaped(odd=3, batch=1, mask=1, patches=70))


def test_bench_sets_a_size_through_the_dimension_that_it_is_derived_from(tmp_path):
    archive = saved(tmp_path, torch.neg, (torch.ones(9),), [{0: 2 * Dim("half", max=99) + 1}])
    report = lambda *words: json.loads(subprocess.check_output(["ingot", *words, archive, "--json"]))
    (dimension,) = report("inspect")["entries"][0]["dimensions"]
    assert report("bench", "--runs=1", f"--dim={dimension['name']}=10")["inputs"][0]["shape"] == [21]


Pair = collections.namedtuple("Pair", ["left", "right"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Box:
    item: torch.Tensor


torch.export.register_dataclass(Box, serialized_type_name="tests.Box")


class Branching(torch.nn.Module):
    """Branches on a size that it reaches through each kind of container."""

    def forward(self, plain, pair, *rest, table, box):
        leaves = plain, pair.right, rest[1][0], table["a b"], box.item
        return {"sums": [x.sum() if x.size(0) % 3 == 1 else x.mean() for x in leaves], "none": None, "three": 3}


def branching(*sizes):
    a, b, c, d, e = map(torch.randn, sizes)
    return (a, Pair(torch.ones(2), b), "text", [c]), {"table": {"a b": d}, "box": Box(e)}


@pytest.mark.parametrize("strict", [False, True])
def test_branch_on_a_size_is_guarded_wherever_the_input_is(strict, tmp_path):
    args, kwargs = branching(4, 7, 10, 13, 16)
    rows = {0: DYNAMIC}
    dynamic = {"plain": rows, "pair": Pair(None, rows), "rest": (None, [rows]), "table": {"a b": rows}, "box": [rows]}
    torch.export.save(
        torch.export.export(Branching(), args, kwargs, dynamic_shapes=dynamic, strict=strict), tmp_path / "m.pt2"
    )
    ingot.compile(tmp_path / "m.pt2", tmp_path / "m.so")
    model = ingot.load(tmp_path / "m.so")
    args, kwargs = branching(1, 4, 4, 7, 31)
    torch.testing.assert_close(model(*args, **kwargs), Branching()(*args, **kwargs))
    for wrong in range(5):
        args, kwargs = branching(*(5 if i == wrong else 4 for i in range(5)))
        with pytest.raises(ingot.Error, match=r"exported for .*% 3.* is 5"):
            model(*args, **kwargs)


class Cache:
    def __init__(self, keys):
        self.keys = keys


torch.utils._pytree.register_pytree_node(
    Cache,
    lambda cache: ([cache.keys], None),
    lambda values, _: Cache(*values),
    flatten_with_keys_fn=lambda cache: ([(torch.utils._pytree.GetAttrKey("keys"), cache.keys)], None),
    serialized_type_name="tests.Cache",
)


def test_guard_reaches_into_a_class_that_records_no_keys(tmp_path):
    function = lambda cache: cache.keys.view(2, -1)
    model = compiled(tmp_path, function, (Cache(torch.randn(6)),), [[{0: DYNAMIC}]])
    assert model([torch.ones(10)]).shape == (2, 5)
    with pytest.raises(ingot.Error, match="args_0_keys.0 is 7"):
        model([torch.ones(7)])


class Counted(torch.nn.Module):
    def forward(self, x, count, limit):
        n = limit.item()
        torch._check(n <= 10)
        torch._assert_async((x >= 0).all(), "x is negative {}")
        return x * (count // n), count + 1


def test_numbers_are_inputs_and_assertions_name_their_line(tmp_path):
    x = torch.rand(3)
    model = compiled(tmp_path, Counted(), (x, 9, torch.tensor(2)), (None, DYNAMIC, None))
    assert_like_eager(model, Counted(), x, 100, torch.tensor(-7))
    refused = {
        r"(?s)<= 10, but .* is 11.*test_guards.py:\d+": (x, 9, torch.tensor(11)),
        r"(?s)division by zero.*count // n": (x, 9, torch.tensor(0)),
        "x is negative": (-x, 9, torch.tensor(2)),
    }
    for words, args in refused.items():
        with pytest.raises(ingot.Error, match=words):
            model(*args)


def test_strides_of_the_example_are_not_demanded(tmp_path):
    function = lambda x: (x.flatten() + 1, x.t().reshape(-1))
    model = compiled(tmp_path, function, (torch.randn(9, 12)[1:, ::2],), [{0: DYNAMIC, 1: DYNAMIC}])
    for x in torch.randn(3, 5), torch.randn(4, 7).t():
        assert_like_eager(model, function, x)


def test_a_bound_beyond_int64_is_no_bound(tmp_path):
    function = lambda x: ((x > 0).nonzero() > 1).nonzero()
    model = compiled(tmp_path, function, (torch.randn(4, 5, 3),), [{0: DYNAMIC, 1: DYNAMIC}])
    assert_like_eager(model, function, torch.randn(6, 2, 3))
