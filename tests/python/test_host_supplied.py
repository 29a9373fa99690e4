"""What a host gives when it creates a model: external weights and custom operators."""

import subprocess

import pytest
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.export import Dim, export
from torch.testing import assert_close

import ingot

ROWS = ({0: Dim.DYNAMIC},)


class Network(torch.nn.Module):
    """Weights that are tied, transposed, equal at export, folded, packed and mutated, and one that stays inside."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(64, 32)
        self.first, self.second = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)
        self.norm = torch.nn.BatchNorm1d(32)
        self.head = torch.nn.Linear(32, 64, bias=False)
        self.head.weight = self.embed.weight
        self.second.weight = torch.nn.Parameter(self.first.weight.detach().T.contiguous().T)
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("inside", torch.arange(32.0), persistent=False)

    def forward(self, ids):
        x = self.first(self.embed(ids)).relu() + self.inside.sqrt()
        return self.head(self.norm(self.second(x))) + self.calls.add_(1)


def retrained():
    network = Network().eval()
    for tensor in network.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) * 0.3 + 0.1)
    return network


@pytest.fixture(scope="module")
def external(tmp_path_factory):
    path, network = tmp_path_factory.mktemp("external") / "network.so", Network().eval()
    entries = {
        "forward": export(network, (torch.arange(3),), dynamic_shapes=ROWS),
        "one": export(network, (torch.arange(1),)),
    }
    ingot.compile(entries, path, weights="external")
    return path


def without(network, name):
    return {key: value.contiguous() for key, value in network.state_dict().items() if key != name}


@pytest.mark.parametrize("dropped", [None, "embed.weight", "head.weight"])
def test_new_weights_are_a_new_model(external, tmp_path, dropped):
    networks, models = [retrained(), retrained()], []
    for network in networks:
        if dropped:
            save_file(without(network, dropped), tmp_path / "weights.safetensors", {"note": 'a "quoted" word'})
        models.append(
            ingot.load(external, weights=tmp_path / "weights.safetensors" if dropped else network.state_dict())
        )
    for network, model in zip(networks, models, strict=True):
        for entry, ids in (("forward", torch.arange(9) * 7), ("one", torch.tensor([5]))):
            assert_close(model.entries[entry](ids), network(ids), rtol=1e-4, atol=1e-4)


def test_the_library_holds_none_of_the_state_dict(external):
    signature = ingot.load(external, weights=retrained().state_dict()).signature
    assert signature["weights_bytes"] <= 32 * 4
    assert [entry["name"] for entry in signature["entries"]] == ["forward", "one"]
    assert {"name": "embed.weight", "tied_names": ["head.weight"], "dtype": "float32", "shape": [64, 32]} in signature[
        "external_weights"
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"first.bias": None}, "the weights lack first.bias"),
        ({"first.bias": torch.ones(31)}, r"weight first.bias has shape \[31\] but must have shape \[32\]"),
        ({"first.bias": torch.ones(32).half()}, "weight first.bias is float16 but must be float32"),
        ({"head.weight": torch.ones(64, 32)}, "head.weight was tied to embed.weight"),
    ],
)
def test_wrong_weights_are_refused(external, changes, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.load(external, weights=retrained().state_dict() | changes)


def test_missing_damaged_and_unwanted_weights_are_refused(external, library, tmp_path):
    path = tmp_path / "weights.safetensors"
    for model, weights, message in [
        (external, None, "no weights"),
        (external, path, "No such file"),
        (library, {}, "holds its weights"),
    ]:
        with pytest.raises(ingot.Error, match=message):
            ingot.load(model, weights=weights)
    save_file(without(retrained(), "head.weight"), path)
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[:5],
        whole[:200],
        whole[:-1],
        whole.replace(b"[32]", b"[33]"),
        whole.replace(b"]}", b"] "),
    ):
        path.write_bytes(damaged)
        with pytest.raises(ingot.Error, match="damaged or cut short"):
            ingot.load(external, weights=path)


def test_the_command_line_takes_a_weights_file(external, tmp_path):
    network, ids = retrained(), torch.arange(4)
    save_file(without(network, "head.weight"), tmp_path / "weights")
    save_file({"ids": ids}, tmp_path / "in")
    save_file({"y": network(ids).detach()}, tmp_path / "out")
    subprocess.run(
        ["ingot", "run", external, "--weights-file=weights", "--input=in", "--expect=out"], cwd=tmp_path, check=True
    )


@pytest.mark.parametrize("options", [{"weights": "external"}, {"custom_ops": ["sample::halve"]}])
def test_cuda_refuses_both_by_name(options, tmp_path):
    with pytest.raises(ingot.Error, match="(external weights|custom operators) work only with --device cpu"):
        ingot.compile(export(torch.nn.Linear(2, 2), (torch.ones(2),)), tmp_path / "m.so", device="cuda", **options)
    assert not (tmp_path / "m.so").exists()


def mix(
    parts: list[Tensor], gain: float, mode: str, axes: list[int], bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    assert (mode, axes, bias) == ("süm", [1], None)
    total = (parts[0] + parts[1]) * gain
    return total.double().sum(axes), total > 0, total.bfloat16().T.contiguous()


def halve(x: Tensor) -> Tensor:
    return x / 2


for function in (mix, halve):
    torch.library.custom_op(f"sample::{function.__name__}", function, mutates_args=()).register_fake(function)


class Mixer(torch.nn.Module):
    def forward(self, x):
        total, signs, narrow = torch.ops.sample.mix([x.T.abs(), x.T], 1.5, "süm", [1], None)
        return total + 1, signs, narrow, torch.ops.sample.halve(x) + torch.ops.sample.halve(torch.ones(3))


@pytest.fixture(scope="module")
def mixer(tmp_path_factory):
    path, program = (
        tmp_path_factory.mktemp("custom") / "mixer.so",
        export(Mixer(), (torch.randn(4, 3),), dynamic_shapes=ROWS),
    )
    with pytest.raises(ingot.Error, match="with --custom-op sample::halve"):
        ingot.compile(program, path)
    ingot.compile(program, path, custom_ops=["sample::mix", "sample::halve"])
    return path


@pytest.mark.parametrize("rows", [0, 1, 37])
def test_custom_operators(mixer, rows):
    x = torch.randn(rows, 3)
    model = ingot.load(mixer, operators={"sample::mix": mix, "sample::halve": torch.ops.sample.halve})
    assert_close(model(x), Mixer()(x))
    assert model.signature["custom_operators"] == ["sample::halve", "sample::mix"]


def raising(error):
    def function(x):
        raise error

    return function


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (None, "needs a function for the custom operator sample::halve"),
        (lambda x: 1 / 0, "sample::halve failed: ZeroDivisionError"),
        (raising(OSError("no file \udcff")), r"OSError: no file \\udcff"),
        (lambda x: x.double(), r"result 0 is float64\[2, 3\] but must be float32\[2, 3\]"),
        (lambda x: x.div_(2), "must not mutate its argument 'x'"),
    ],
)
def test_a_bad_custom_operator_is_an_error(mixer, function, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.load(mixer, operators={"sample::mix": mix} | ({"sample::halve": function} if function else {}))(
            torch.ones(2, 3)
        )


def test_an_interrupt_in_a_custom_operator_stays_an_interrupt(mixer):
    model = ingot.load(mixer, operators={"sample::mix": mix, "sample::halve": raising(KeyboardInterrupt())})
    with pytest.raises(KeyboardInterrupt):
        model(torch.ones(2, 3))


def test_a_custom_operator_that_uses_its_own_calls_state_is_refused(tmp_path):
    class Tally(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(torch.ops.sample.halve(x)) + 0

    def meddle(x):
        if uses:
            uses.pop()()
        return halve(x)

    x = torch.ones(3)
    ingot.compile(export(Tally(), (x,)), tmp_path / "tally.so", custom_ops=["sample::halve"])
    model = ingot.load(tmp_path / "tally.so", operators={"sample::halve": meddle})
    uses = [lambda: model(x), model.state.reset, model.state.copy, lambda: model.state["total"]]
    while uses:
        with pytest.raises(ingot.Error, match="cannot use the state of the call that runs it"):
            model(x)
    assert_close(model(x), x / 2)
