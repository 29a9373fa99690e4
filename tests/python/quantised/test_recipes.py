"""torchao's tensor subclasses, and --quantise beside the recipe that it matches."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torchao.quantization as ao
from torch import nn
from torch.export import Dim

import ingot
from exports import assert_like_eager, loaded, saved

ROWS = ({0: Dim.DYNAMIC},)


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.hidden, self.head = nn.Embedding(2000, 256), nn.Linear(256, 256), nn.Linear(256, 2000)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.hidden(self.table(ids)).relu())


def by_groups(module, dtype):
    module = copy.deepcopy(module)
    recipe = ao.IntxWeightOnlyConfig(dtype, ao.PerGroup(32))
    ao.quantize_(module, recipe, lambda child, _: isinstance(child, nn.Linear | nn.Embedding))
    return module


def ids(count):
    return torch.randint(2000, (count,))


@pytest.mark.parametrize("bits", [4, 8])
def test_the_flag_gives_what_torchao_gives(tmp_path, capsys, bits):
    module, example = Words(), ids(5)
    model = loaded(saved(tmp_path, module, (example,), ROWS), tmp_path, quantise=f"int{bits}")
    quantised = by_groups(module, getattr(torch, f"int{bits}"))
    for count in (1, 40):
        assert_like_eager(model, quantised, ids(count), rtol=1e-4, atol=1e-4)
    size = (tmp_path / "model.so").stat().st_size
    assert size < (2000 + 256) * 256 * (bits + 1) / 8 + 350_000
    with torch.no_grad():
        change = 100 * (quantised(example) - module(example)).norm() / module(example).norm()
    report = capsys.readouterr().out
    assert f"{size / 1e6:.2f} MB in int{bits}" in report
    assert float(report.split("changes by ")[1].split("%")[0]) == pytest.approx(change.item(), rel=0.01)


def test_external_weights_are_the_fields_of_a_subclass(tmp_path):
    ingot.compile(
        saved(tmp_path, by_groups(Words(), torch.int4), (ids(5),), ROWS), tmp_path / "m.so", weights="external"
    )
    other = by_groups(Words(), torch.int4)
    assert_like_eager(ingot.load(tmp_path / "m.so", weights=other.state_dict()), other, ids(7), rtol=1e-4, atol=1e-4)
    with pytest.raises(ingot.Error, match="is not between -8 and 7"):
        ingot.load(tmp_path / "m.so", weights=by_groups(Words(), torch.int8).state_dict())


def test_ingot_export_takes_subclasses(tmp_path):
    module = by_groups(Words(), torch.int4)
    model = loaded(ingot.export(module, (ids(5),), dynamic_shapes=ROWS), tmp_path)
    assert_like_eager(model, module, ids(1), rtol=1e-4, atol=1e-4)


class Doubled(torch.Tensor):
    """Only its own Python code says what a linear layer does with it."""

    @staticmethod
    def __new__(cls, half):
        return torch.Tensor._make_wrapper_subclass(cls, half.shape, dtype=half.dtype)

    def __init__(self, half):
        self.half_of_it = half

    def __tensor_flatten__(self):
        return ["half_of_it"], None

    @staticmethod
    def __tensor_unflatten__(fields, *_):
        return Doubled(fields["half_of_it"])

    @classmethod
    def __torch_dispatch__(cls, function, _types, args, kwargs=None):
        if function is torch.ops.aten.detach.default:
            return Doubled(args[0].half_of_it)
        return function(*(2 * each.half_of_it if isinstance(each, Doubled) else each for each in args), **kwargs or {})


def test_an_unknown_subclass_is_refused_by_name(tmp_path):
    module = nn.Linear(4, 4)
    module.weight = nn.Parameter(Doubled(torch.randn(4, 4)), requires_grad=False)
    with pytest.raises(ingot.Error, match=r"weight 'weight': it is a \S*Doubled, a tensor subclass"):
        loaded(saved(tmp_path, module, (torch.randn(2, 4),)), tmp_path)


PACKER = """
import sys, torch, torchao.quantization as ao
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
module, x = torch.nn.Linear(128, 144), torch.randn(3, 128)
torch.nn.init.normal_(module.weight)
ao.quantize_(module, PrototypeInt4WeightOnlyConfig(32))
with torch.no_grad():
    torch.export.save(torch.export.export(module, (x,)), sys.argv[1] + "/model.pt2")
    torch.save((x, module(x)), sys.argv[1] + "/call.pt")
"""


@pytest.mark.parametrize("level", ["default", "avx2"])
def test_packed_int4_weights_are_read_in_the_order_of_the_machine_that_packed_them(tmp_path, level):
    subprocess.run(
        [sys.executable, "-c", PACKER, tmp_path], env=os.environ | {"ATEN_CPU_CAPABILITY": level}, check=True
    )
    x, expected = torch.load(tmp_path / "call.pt")
    torch.testing.assert_close(loaded(tmp_path / "model.pt2", tmp_path)(x), expected, rtol=1e-4, atol=1e-4)
